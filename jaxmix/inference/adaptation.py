"""Fits a mixture proposal to the posterior. JAX, one data set. Nothing drawn here is kept.

The Laplace approximations at the modes miss curved ridges, and broad regions that have no peak of
their own. So particles explore the tempered posterior, whose valleys are shallow, and the proposal
follows them by weighted EM as the inverse temperature rises.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmix.inference.config import AdaptationConfig
from jaxmix.inference.kernels import LocalState, LocalStepConfig, run_local_step
from jaxmix.inference.proposal import (
    MAX_PROPOSAL_COMPONENTS,
    MixtureProposal,
    Points,
    ProposalComponents,
    compute_log_weight,
    compute_quadratic_features,
    draw_candidates,
)
from jaxmix.model.targets import MixtureTarget
from jaxmix.prng import create_key
from jaxmix.special import barrier

POINTS_PER_BLOCK = 256
CLIPPED_WEIGHT_COUNT = 8
"""Clipping the largest importance weights trades a little bias for much less noise."""
EM_STUDENT_T_WEIGHT = 1e-3
"""With it, a point far from every component still goes to the nearest."""
PREVIOUS_DRAW_WEIGHT = 0.6


class AdaptationSchedule(NamedTuple):
    """The same for all the data sets of a call."""

    heating_round_count: Array
    """The rounds until the final inverse temperature is reached."""
    round_count: Array
    steps_per_snapshot: Array


class AdaptationState(NamedTuple):
    components: ProposalComponents
    particles: Points
    """Those that the proposal covers worst come first."""
    history: Array
    """(round, dimension, point)"""
    sample_weight: Array
    """(round, point): each point's worth in independent draws."""


class PreviousAttempt(NamedTuple):
    components: ProposalComponents
    position: Array
    """(dimension, draw): some of its draws, of which the first is the highest."""


def reweight_components(
    seed: Array, target: MixtureTarget, components: ProposalComponents, *, config: AdaptationConfig
) -> ProposalComponents:
    """Move the weights towards the components' shares of the untempered posterior."""
    proposal = MixtureProposal.from_components(components, config.student_t_weight)
    candidates = draw_candidates(create_key(seed), target, proposal, config.candidate_count)
    weight = _exponentiate_weights(compute_log_weight(candidates))
    densities = proposal.compute_component_densities(candidates.position)
    share = densities @ (weight / weight.sum() / densities.sum(axis=0))
    rate = config.reweighting_rate
    return components._replace(weight=(1 - rate) * components.weight + rate * share)


def run_adaptation(
    seed: Array,
    target: MixtureTarget,
    at_modes: ProposalComponents,
    previous: PreviousAttempt | None = None,
    *,
    has_previous: Array,
    schedule: AdaptationSchedule,
    local_step: LocalStepConfig | None,
    config: AdaptationConfig,
) -> ProposalComponents:
    """Rounds of importance sampling, local steps of the particles, and EM.

    Args:
        at_modes: The components from `initialize_proposal`.
        previous: A failed attempt, which is used if `has_previous`.
        local_step: None leaves out the local steps, and with them most of the compile time.
    """
    dimension, particle_count = at_modes.mean.shape[1], min(target.batch_size, config.max_particles)
    snapshot_count, block_count = 0, 3
    if local_step is not None:
        snapshot_count = max(2, config.snapshots_per_dimension * dimension // particle_count)
        block_count = 1 + -(-snapshot_count * particle_count // POINTS_PER_BLOCK)
    fixed, start = at_modes.select_largest(config.fixed_component_count), at_modes
    history = jnp.zeros((config.history_length, dimension, block_count * POINTS_PER_BLOCK))
    sample_weight = jnp.zeros_like(history[:, 0])
    if previous is not None:
        start = previous.components.concatenate(at_modes, jnp.where(has_previous, 0.2, 1.0))
        index = np.arange(history.shape[2]) % previous.position.shape[1]
        history = history.at[0].set(previous.position[:, index])
        sample_weight = sample_weight.at[0].set(PREVIOUS_DRAW_WEIGHT * has_previous)
    adaptive = start.select_largest(MAX_PROPOSAL_COMPONENTS - config.fixed_component_count)
    particles = Points(jnp.zeros((dimension, particle_count)), *jnp.zeros((2, particle_count)))
    components = adaptive.concatenate(fixed, config.fixed_component_weight)
    step_count = snapshot_count * schedule.steps_per_snapshot

    def run_round(index: Array, state: AdaptationState) -> AdaptationState:
        draw_key, step_key = jax.random.split(jax.random.fold_in(create_key(seed), index))
        low, high = config.initial_inverse_temperature, config.final_inverse_temperature
        remaining = jnp.maximum(1 - (index + 1e-9) / (schedule.heating_round_count + 1e-9), 0)
        beta, slot = high - (high - low) * remaining, (index + has_previous) % config.history_length
        proposal = MixtureProposal.from_components(state.components, config.student_t_weight)
        candidates = draw_candidates(draw_key, target, proposal, config.candidate_count)
        kept_count = jnp.where(index > 0, particle_count // 2 * bool(snapshot_count), 0)
        state = _resample_candidates(
            step_key, state, proposal, candidates, beta, slot, snapshot_count, kept_count
        )

        def move_particles(
            step: Array, carry: tuple[LocalState, Array]
        ) -> tuple[LocalState, Array]:
            """Step 0 computes the gradient at the new particles and temperature."""
            assert local_step is not None
            key, rate = jax.random.fold_in(step_key, step), config.learning_rate
            moved, _ = run_local_step(
                key, carry[0], target, proposal, beta, rate, local_step, step > 0
            )
            snapshot = jnp.maximum(step - 1, 0) // schedule.steps_per_snapshot
            start = slot, 0, snapshot * particle_count
            return moved, jax.lax.dynamic_update_slice(carry[1], moved.points.position[None], start)

        if local_step is not None:
            position, log_step_size = state.particles.position, state.components.log_step_size
            densities = proposal.compute_component_densities(position)
            carry = (
                LocalState(state.particles, densities, log_step_size, 0 * position),
                state.history,
            )
            moved, history = jax.lax.fori_loop(0, 1 + step_count, move_particles, carry)
            components = state.components._replace(log_step_size=moved.log_step_size)
            state = AdaptationState(components, moved.points, history, state.sample_weight)
        new_count = (
            config.new_component_count if local_step else config.new_component_count_untempered
        )
        used_blocks = jnp.minimum(index + has_previous + 1, config.history_length) * block_count
        is_heating = index < schedule.heating_round_count
        sizes = (
            new_count,
            used_blocks,
            jnp.where(is_heating, config.heating_em_steps, config.em_steps),
        )
        return _update_components(state, proposal, fixed, beta, *sizes, config)

    initial = AdaptationState(components, particles, history, sample_weight)
    final = jax.lax.fori_loop(0, schedule.round_count, run_round, initial)
    return final.components.select_largest(MAX_PROPOSAL_COMPONENTS)


def _exponentiate_weights(log_weight: Array) -> Array:
    """With a maximum of 1, or all tiny if no point has any density."""
    return jnp.exp(log_weight - jnp.maximum(log_weight.max(), -1e300)) + 1e-100


def _resample_candidates(
    key: Array,
    state: AdaptationState,
    proposal: MixtureProposal,
    candidates: Points,
    beta: Array,
    slot: Array,
    snapshot_count: int,
    kept_count: Array,
) -> AdaptationState:
    """Record candidates by their importance weights, and restart particles from them."""
    from blackjax.smc.resampling import systematic

    def resample(key: Array, weight: Array, count: int) -> Array:
        return systematic(key, weight / weight.sum(), count)

    keys, particle_count = jax.random.split(key, 3), len(state.particles.log_density)
    log_weight = beta * candidates.log_density - candidates.log_proposal
    weight = _exponentiate_weights(log_weight)
    largest = jax.lax.top_k(log_weight.astype(jnp.float32), CLIPPED_WEIGHT_COUNT)[1]
    clipped = jnp.minimum(weight, weight[largest[-1]])
    size, offset = state.history.shape[2], particle_count * snapshot_count
    recorded = candidates.position[:, resample(keys[0], clipped, size - offset)]
    worth = clipped.sum() ** 2 / (clipped**2).sum() / (size - offset)
    history = state.history.at[slot, :, offset:].set(recorded)
    sample_weight = state.sample_weight.at[slot].set(jnp.where(np.arange(size) < offset, 1, worth))

    # Light components get more than their share of the particles.
    pool = candidates.take(resample(keys[1], weight, POINTS_PER_BLOCK))
    densities = proposal.compute_component_densities(pool.position)
    responsibility = densities / densities.sum(axis=0)
    preference = ((responsibility.mean(axis=1) + 1e-3)[:, None] ** -0.5 * responsibility).sum(0)
    # Every other one goes in each half, so that either half is a fair sample.
    new = pool.take(resample(keys[2], preference, particle_count).reshape(-1, 2).T.ravel())
    is_kept = np.arange(particle_count) < kept_count
    particles = jax.tree.map(lambda old, new: jnp.where(is_kept, old, new), state.particles, new)
    return AdaptationState(state.components, particles, history, sample_weight)


def _update_components(
    state: AdaptationState,
    proposal: MixtureProposal,
    fixed: ProposalComponents,
    beta: Array,
    new_count: int,
    used_blocks: Array,
    em_step_count: Array,
    config: AdaptationConfig,
) -> AdaptationState:
    """Add components at the particles with the largest importance weights, and refit all by EM."""
    particles, adaptive_count = state.particles, MAX_PROPOSAL_COMPONENTS - len(fixed.weight)
    particles = particles.take(jnp.argsort(particles.log_proposal - beta * particles.log_density))
    means = particles.position[:, : 3 * new_count : 3]
    parents = state.components.take(proposal.compute_component_densities(means).argmax(axis=0))
    new = ProposalComponents(
        jnp.ones(new_count), means.T, 0.7 * parents.covariance, parents.log_step_size
    )
    adaptive = state.components.take(slice(adaptive_count)).select_largest(
        adaptive_count - new_count
    )
    adaptive = new.concatenate(adaptive, 1 - config.new_component_weight)

    points = state.history.reshape(*state.history.shape[:2], -1, POINTS_PER_BLOCK).swapaxes(1, 2)
    points = points.reshape(-1, *points.shape[2:])
    sample_weight = state.sample_weight.reshape(-1, POINTS_PER_BLOCK)
    adaptive = jax.lax.fori_loop(
        0,
        em_step_count,
        lambda _, c: run_em_step(c, points, sample_weight, used_blocks),
        adaptive,
    )
    weight = jnp.where(adaptive.weight > config.min_component_weight, adaptive.weight, 0)
    log_step_size = state.components.log_step_size[adaptive_count:]
    fixed = fixed._replace(covariance=fixed.covariance / beta, log_step_size=log_step_size)
    components = adaptive._replace(weight=weight).concatenate(fixed, config.fixed_component_weight)
    return state._replace(components=components, particles=particles)


def run_em_step(
    components: ProposalComponents, points: Array, sample_weight: Array, block_count: Array
) -> ProposalComponents:
    """On the first `block_count` blocks of `points` (block, dimension, point).

    A component with few points stays near where it was.
    """
    proposal = MixtureProposal.from_components(components, EM_STUDENT_T_WEIGHT)
    dimension = points.shape[1]
    prior_sample_size, (row, column) = dimension + 2.0, np.triu_indices(dimension + 1)

    def add_block(index: Array, sums: Array) -> Array:
        densities = proposal.compute_component_densities(points[index])
        responsibility = barrier(densities * barrier(sample_weight[index] / densities.sum(axis=0)))
        features = compute_quadratic_features(barrier(proposal.extend_points(points[index])))
        return sums + responsibility @ features.T

    sums = jax.lax.fori_loop(0, block_count, add_block, jnp.zeros((len(proposal.weight), len(row))))
    feature = np.zeros((dimension + 1, dimension + 1), int)
    feature[row, column] = feature[column, row] = np.arange(len(row))
    # The old mean counts as one more point, so that no component is ever empty.
    old = proposal.extend_points(components.mean.T).T
    moments = sums[:, feature] + old[:, None] * old[..., None]
    total, mean = moments[:, :1, :1], moments[:, :1, 1:] / moments[:, :1, :1]
    scatter = moments[:, 1:, 1:] - total * mean * mean.mT
    return ProposalComponents(
        sums[:, 0] / sums[:, 0].sum(),
        proposal.origin + mean[:, 0],
        (scatter + prior_sample_size * components.covariance) / (total + prior_sample_size),
        components.log_step_size,
    )
