"""The Markov kernels, which are BlackJAX's: independence steps, and local steps between them.

BlackJAX is imported inside the functions, because importing it starts the JAX backend.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmix.inference.density import compute_log_density
from jaxmix.inference.proposal import MixtureProposal, Points, select_component
from jaxmix.model.targets import MixtureTarget
from jaxmix.special import log

MAX_NUTS_DOUBLINGS = 6


class LocalStepInfo(NamedTuple):
    """One chain's local step, in coordinates whitened about where it began."""

    offset: Array
    log_density: Array
    acceptance_rate: Array
    is_divergent: Array
    gradient: Array | None = None
    """Of the log density. If it is given at the start, HMC need not compute it there."""


def _run_hmc(
    key: Array, density: Callable, start: LocalStepInfo, step_size: Array, step_count: Array
) -> LocalStepInfo:
    from blackjax.mcmc import hmc

    if start.gradient is None:
        state = hmc.init(start.offset, density)
    else:
        state = hmc.HMCState(start.offset, start.log_density, start.gradient)
    metric = jnp.ones_like(start.offset)
    state, info = hmc.build_kernel()(key, state, density, step_size, metric, step_count)
    gradient = None if start.gradient is None else state.logdensity_grad
    return LocalStepInfo(
        state.position, state.logdensity, info.acceptance_rate, info.is_divergent, gradient
    )


def _run_nuts(
    key: Array, density: Callable, start: LocalStepInfo, step_size: Array, step_count: Array
) -> LocalStepInfo:
    import blackjax

    state, metric = blackjax.nuts.init(start.offset, density), jnp.ones_like(start.offset)
    kernel = blackjax.nuts.build_kernel()
    state, info = kernel(key, state, density, step_size, metric, MAX_NUTS_DOUBLINGS)
    return LocalStepInfo(state.position, state.logdensity, info.acceptance_rate, info.is_divergent)


def _run_random_walk(
    key: Array, density: Callable, start: LocalStepInfo, step_size: Array, step_count: Array
) -> LocalStepInfo:
    from blackjax.mcmc import random_walk

    def run_step(index: Array, current: LocalStepInfo) -> LocalStepInfo:
        state = random_walk.RWState(current.offset, current.log_density)
        state, info = random_walk.build_additive_step()(
            jax.random.fold_in(key, index), state, density, random_walk.normal(step_size)
        )
        acceptance_rate = current.acceptance_rate + info.acceptance_rate / step_count
        return LocalStepInfo(
            state.position, state.logdensity, acceptance_rate, current.is_divergent
        )

    return jax.lax.fori_loop(0, step_count, run_step, start)


class LocalKernel(NamedTuple):
    run: Callable[..., LocalStepInfo]
    target_acceptance_rate: float
    get_step_size: Callable[[int], float]
    """From the dimension, for a standard normal target."""
    trajectory_length: float
    """In sds."""
    get_max_step_count: Callable[[int], int]
    """From the dimension."""


_HMC = LocalKernel(_run_hmc, 0.8, lambda d: 1.3 * d**-0.25, 1.6, lambda d: 16)
KERNELS = {
    "auto": _HMC,
    "hmc": _HMC,
    "nuts": _HMC._replace(run=_run_nuts, target_acceptance_rate=0.85),
    "rwm": LocalKernel(_run_random_walk, 0.27, lambda d: 2.38 * d**-0.5, math.inf, lambda d: 2 * d),
}


class LocalStepConfig(NamedTuple):
    kernel: str
    fixed_step_size_ratio: float | None
    """If set, the number of integration steps suits a step size of this fraction of the ideal one,
    and not the tuned one. Under `vmap`, a loop whose length varies runs to the longest."""


class LocalState(NamedTuple):
    points: Points
    densities: Array
    """The proposal's `compute_component_densities` at the points."""
    log_step_size: Array
    gradient: Array | None = None
    """(dimension, chain): of the tempered log density, if it is carried between HMC steps."""


def run_independence_sampler(
    key: Array, log_weight: Array, candidate_log_weights: Array, unroll: int
) -> Array:
    """Independence Metropolis-Hastings, which needs only the log importance weights.

    Args:
        log_weight: (chain,): at the chains' current positions.
        candidate_log_weights: (step, chain).

    Returns:
        (step, chain): after each step, 1 + the step whose candidate is held, or 0 if none is.
    """
    from blackjax.mcmc import random_walk

    def run_chain_step(
        key: Array, state: random_walk.RWState, index: Array, weight: Array
    ) -> tuple:
        return random_walk.build_irmh()(key, state, lambda _: weight, lambda _: index)[0]

    def run_step(state: random_walk.RWState, inputs: tuple) -> tuple[random_walk.RWState, Array]:
        keys, index, weights = inputs
        state = jax.vmap(run_chain_step, (0, 0, None, 0))(keys, state, index, weights)
        return state, state.position

    shape = candidate_log_weights.shape
    inputs = jax.random.split(key, shape), jnp.arange(1, shape[0] + 1), candidate_log_weights
    initial = random_walk.RWState(jnp.zeros(shape[1], int), log_weight)
    return jax.lax.scan(run_step, initial, inputs, unroll=unroll)[1]


def run_local_step(
    key: Array,
    state: LocalState,
    target: MixtureTarget,
    proposal: MixtureProposal,
    inverse_temperature: Array | float,
    learning_rate: Array | float,
    config: LocalStepConfig,
    is_gradient_known: Array | bool = True,
) -> tuple[LocalState, Array]:
    """Each chain picks a proposal component by its responsibility, and moves in that one's metric.

    The move is reversible for the tempered target. A second test, on the responsibility before and
    after, makes the pair of choice and move reversible too, and keeps the components in order.

    Args:
        is_gradient_known: If not, the step has length 0 and only computes `state.gradient`. That
            spares the program a second copy of the gradient's code.

    Returns:
        The state, with tuned step sizes; and which chains diverged.
    """
    chains, densities, log_step_size, gradient = state
    kernel, (dimension, chain_count) = KERNELS[config.kernel], chains.position.shape
    keys = jax.random.split(key, chain_count + 1)
    choice, jitter, threshold = jax.random.uniform(keys[-1], (3, chain_count))
    component = select_component(densities, choice)
    # Jitter breaks resonances, and the short steps get a chain out of narrow regions.
    base_size, max_count = kernel.get_step_size(dimension), kernel.get_max_step_count(dimension)
    step_size = base_size * jnp.exp(log_step_size[component]) * 1.2 * jnp.sqrt(jnp.sqrt(jitter))
    step_size, learning_rate = step_size * is_gradient_known, learning_rate * is_gradient_known
    if config.fixed_step_size_ratio is None:
        mean_size = base_size * jnp.exp((proposal.weight * log_step_size).sum())
        step_count = (kernel.trajectory_length / mean_size).clip(2, max_count).round().astype(int)
        step_count = jnp.where(is_gradient_known, step_count, 1)
    else:
        length = kernel.trajectory_length / (base_size * config.fixed_step_size_ratio)
        step_count = round(min(max(length, 2), max_count))  # type: ignore[assignment]

    def move_chain(
        key: Array, point: Points, gradient: Array | None, component: Array, step_size: Array
    ) -> tuple[Array, Array | None, LocalStepInfo]:
        factor = proposal.cholesky_factor[component]

        def unwhiten(offset: Array) -> Array:
            return point.position + (factor * offset).sum(axis=1)

        def compute_density(offset: Array) -> Array:
            return inverse_temperature * compute_log_density(target, unwhiten(offset))

        origin, tempered = jnp.zeros_like(point.position), inverse_temperature * point.log_density
        whitened = None if gradient is None else (factor * gradient[:, None]).sum(axis=0)
        start = LocalStepInfo(origin, tempered, jnp.zeros(()), jnp.bool(False), whitened)
        info = kernel.run(key, compute_density, start, step_size, step_count)
        if info.gradient is not None:
            gradient = (proposal.whitening[component, :, 1:] * info.gradient[:, None]).sum(axis=0)
        return unwhiten(info.offset), gradient, info

    move_chains = jax.vmap(move_chain, in_axes=(0, -1, -1, 0, 0), out_axes=(1, 1, 0))
    position, new_gradient, info = move_chains(keys[:-1], chains, gradient, component, step_size)
    new_densities = proposal.compute_component_densities(position)
    total, new_total = densities.sum(axis=0), new_densities.sum(axis=0)
    before, after = (d[component, np.arange(chain_count)] for d in (densities, new_densities))
    is_accepted = target.is_ordered(position) & (threshold * (before / total) < after / new_total)
    chains = Points(
        jnp.where(is_accepted, position, chains.position),
        jnp.where(is_accepted, info.log_density / inverse_temperature, chains.log_density),
        log(jnp.where(is_accepted, new_total, total)),
    )
    # Each component learns from its own chains and, more slowly, from all of them.
    influence = 0.1 + (component == np.arange(len(log_step_size))[:, None])
    error = (influence * (info.acceptance_rate - kernel.target_acceptance_rate)).sum(axis=1)
    log_step_size += learning_rate * error / (1 + influence.sum(axis=1))
    densities, gradient = jax.tree.map(
        lambda new, old: jnp.where(is_accepted, new, old),
        (new_densities, new_gradient),
        (densities, gradient),
    )
    return LocalState(chains, densities, log_step_size, gradient), info.is_divergent
