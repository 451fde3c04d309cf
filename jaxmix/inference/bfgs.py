"""The optimiser: many starts at once, by Adam and then by BFGS, with one gradient a step.

Adam's bounded steps carry a start into a nearby basin. BFGS then copes with the very unequal
curvatures of a large table. Each start shortens or lengthens its own step, so none waits for
another's line search. The start axis is last throughout.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxmix.inference.config import OptimizerConfig
from jaxmix.inference.density import compute_value_and_gradient
from jaxmix.model.targets import MixtureTarget


class OptimizationResult(NamedTuple):
    position: Array
    """(dimension, start), as is `gradient`."""
    log_density: Array
    gradient: Array
    covariance: Array
    """BFGS's estimate of the inverse curvature, (dimension, dimension, start)."""


class BFGSState(NamedTuple):
    current: OptimizationResult
    trial_position: Array
    step_size: Array
    """The step to `trial_position`, as a fraction of the full one."""
    is_converged: Array
    adam_state: optax.OptState
    step_index: Array


def maximize_log_density(
    starts: Array,
    target: MixtureTarget,
    *,
    step_count: Array,
    use_adam: Array,
    config: OptimizerConfig,
) -> OptimizationResult:
    """Take at most `step_count` steps from `starts` (dimension, start).

    The first step only evaluates the starts.
    """
    dimension, count = starts.shape
    adam = optax.scale_by_adam(b1=0.6, b2=0.9)
    variance = jnp.full(count, jnp.minimum(1, 30 / target.sample_size))
    covariance = jnp.eye(dimension)[..., None] * variance
    first_step = jnp.where(use_adam, 0, config.adam_steps)
    initial = BFGSState(
        OptimizationResult(starts, jnp.full(count, -jnp.inf), jnp.zeros_like(starts), covariance),
        starts,
        jnp.ones(count),
        jnp.zeros(count, bool),
        adam.init(starts),
        first_step,
    )
    return jax.lax.while_loop(
        lambda state: (state.step_index < first_step + step_count) & ~state.is_converged.all(),
        lambda state: _run_step(state, target, adam, config),
        initial,
    ).current


def evaluate_gradients(points: Array, target: MixtureTarget) -> OptimizationResult:
    """The first step of `maximize_log_density`, without the covariance."""
    return OptimizationResult(points, *compute_value_and_gradient(target, points), jnp.zeros(0))


def _run_step(
    state: BFGSState,
    target: MixtureTarget,
    adam: optax.GradientTransformation,
    config: OptimizerConfig,
) -> BFGSState:
    current, is_bfgs = state.current, state.step_index > config.adam_steps
    value, gradient = compute_value_and_gradient(target, state.trial_position)
    step, gradient_change = state.trial_position - current.position, current.gradient - gradient
    is_sufficient = value >= current.log_density + 1e-4 * (current.gradient * step).sum(axis=0)
    is_accepted = jnp.isfinite(value + gradient.sum(axis=0)) & (is_sufficient | ~is_bfgs)

    curvature = (step * gradient_change).sum(axis=0)
    is_informative = is_accepted & is_bfgs & (curvature > 1e-12)
    rho = jnp.where(is_informative, 1 / curvature, 0)
    gradient_change = jnp.where(is_informative, gradient_change, 0)
    image = (current.covariance * gradient_change[:, None]).sum(axis=0)
    half = rho * (0.5 * (1 + rho * (gradient_change * image).sum(axis=0)) * step - image)
    current = OptimizationResult(
        jnp.where(is_accepted, state.trial_position, current.position),
        jnp.where(is_accepted, value, current.log_density),
        jnp.where(is_accepted, gradient, current.gradient),
        current.covariance + half * step[:, None] + step * half[:, None],
    )

    direction = (current.covariance * current.gradient[:, None]).sum(axis=0)
    # Where the density curves upward BFGS learns nothing, so the step must grow by itself.
    longer = jnp.where(is_informative, jnp.minimum(3 * state.step_size, 1), 3 * state.step_size)
    step_size = jnp.where(is_bfgs, jnp.where(is_accepted, longer, state.step_size / 4), 1)
    step_size = jnp.minimum(step_size, config.max_step / (jnp.abs(direction).max(axis=0) + 1e-30))
    update, adam_state = adam.update(current.gradient, state.adam_state)
    is_adam = state.step_index < config.adam_steps
    step = jnp.where(is_adam, config.adam_learning_rate * update, step_size * direction)
    predicted_increase = (current.gradient * direction).sum(axis=0)
    has_stopped = is_bfgs & ((predicted_increase < config.tolerance) | (step_size < 1e-12))
    return BFGSState(
        current,
        current.position + step,
        step_size,
        state.is_converged | has_stopped,
        adam_state,
        state.step_index + 1,
    )
