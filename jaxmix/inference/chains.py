"""Runs a group of chains with a fixed proposal. JAX, one data set."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmix.arrays import Array, get_namespace
from jaxmix.inference.kernels import (
    LocalState,
    LocalStepConfig,
    run_independence_sampler,
    run_local_step,
)
from jaxmix.inference.laplace import LaplaceProposal
from jaxmix.inference.proposal import (
    MAX_PROPOSAL_COMPONENTS,
    MixtureProposal,
    Points,
    ProposalComponents,
    compute_log_weight,
    draw_candidates,
)
from jaxmix.model.targets import MixtureTarget
from jaxmix.prng import create_key, fold_seed
from jaxmix.special import barrier


class ChainConfig(NamedTuple):
    """The static sizes of a call. `block_steps` and `period` are powers of two."""

    capacity: int
    """The most draws in each chain."""
    block_steps: int
    """The steps whose candidates are evaluated together."""
    period: int
    """The independence steps before each local step."""
    local_step: LocalStepConfig | None
    unroll: int


class ImportanceSums(NamedTuple):
    """Of all the candidates' importance weights, each divided by exp(`log_scale`)."""

    log_scale: Array
    total: Array
    total_of_squares: Array
    count: Array


class ChainState(NamedTuple):
    seed: Array
    points: Points
    """A chain with no density is not yet initialised."""
    divergence_count: Array
    log_step_size_change: Array
    """What tuning has added to the proposal components' own."""
    student_t_weight: Array
    uses_independence_steps: Array
    importance: ImportanceSums


class Draws(NamedTuple):
    position: Array
    """(dimension, chain, draw)"""
    log_density: Array
    divergence_count: Array
    """(chain, draw): the running total, which stays valid when the draws are thinned."""


def initialize_chains(
    seed: Array,
    student_t_weight: Array,
    uses_independence_steps: Array,
    *,
    dimension: int,
    group_count: int,
    chain_count: int,
) -> ChainState:
    """(dataset, group, ...), in NumPy or JAX. Each group of `chain_count` chains runs by itself."""
    xp, shape = get_namespace(seed), (len(seed), group_count)
    zeros = xp.zeros((*shape, chain_count))
    return ChainState(
        fold_seed(seed[:, None], np.arange(group_count, dtype=np.uint64)),
        Points(xp.zeros((*shape, dimension, chain_count)), zeros - np.inf, zeros),
        zeros.astype(np.int32),
        xp.zeros((*shape, MAX_PROPOSAL_COMPONENTS)),
        xp.broadcast_to(student_t_weight[:, None], shape),
        xp.broadcast_to(uses_independence_steps[:, None], shape),
        ImportanceSums(xp.full(shape, -1e300, float), *(xp.zeros(shape) for _ in range(3))),
    )


def run_chains(
    state: ChainState,
    target: MixtureTarget,
    source: LaplaceProposal | ProposalComponents,
    *,
    draw_count: Array,
    thinning: Array,
    local_step_count: Array,
    learning_rate: Array,
    config: ChainConfig,
) -> tuple[ChainState, Draws, ImportanceSums]:
    """Record every `thinning`th step, a power of two, until there are `draw_count` draws.

    Args:
        source: The proposal. Only components support local steps.
        local_step_count: After each `config.period` independence steps.
        learning_rate: Of the step sizes; 0 freezes the kernel.

    Returns:
        The state; `config.capacity` draws, of which the first `draw_count` are valid; and the
        importance sums so far, scaled by the proposal's normalising constant.
    """
    proposal: Any = source
    if isinstance(source, ProposalComponents):
        proposal = MixtureProposal.from_components(source, state.student_t_weight)
    (dimension, chain_count), steps = state.points.position.shape, config.block_steps
    chain = np.arange(chain_count)

    def run_period(state: ChainState, inputs: tuple[Array, Array]) -> tuple[ChainState, Array]:
        """Also returns the chains after each step, as (dimension + 2, step, chain)."""
        (independence_key, local_key), candidates = jax.random.split(inputs[0]), inputs[1]
        weights = compute_log_weight(_unstack_points(candidates))
        weights = jnp.where(state.uses_independence_steps, weights, -jnp.inf)
        held = run_independence_sampler(
            independence_key, compute_log_weight(state.points), weights, config.unroll
        )
        pool = jnp.concat([_stack_points(state.points)[:, None], candidates], axis=1)
        trace, previous_count = pool[:, held, chain], state.divergence_count
        state = state._replace(points=_unstack_points(trace[:, -1]))

        def move_chains(index: Array, state: ChainState) -> ChainState:
            assert isinstance(source, ProposalComponents) and config.local_step is not None
            densities = proposal.compute_component_densities(state.points.position)
            log_step_size = source.log_step_size + state.log_step_size_change
            key, start = (
                jax.random.fold_in(local_key, index),
                LocalState(state.points, densities, log_step_size),
            )
            moved, is_divergent = run_local_step(
                key, start, target, proposal, 1.0, learning_rate, config.local_step
            )
            return state._replace(
                points=moved.points,
                log_step_size_change=moved.log_step_size - source.log_step_size,
                divergence_count=state.divergence_count + is_divergent,
            )

        if config.local_step is None:
            return state, trace
        state = jax.lax.fori_loop(0, local_step_count, move_chains, state)
        # The recorded points carry the divergence count in place of the proposal's density.
        last = _stack_points(state.points._replace(log_proposal=state.divergence_count))[:, None]
        is_count = (np.arange(dimension + 2) == dimension + 1)[:, None, None]
        is_last = (np.arange(config.period) == config.period - 1)[:, None]
        return state, jnp.where(is_last, last, jnp.where(is_count, previous_count, trace))

    def run_block(block: Array, carry: tuple[ChainState, Array]) -> tuple[ChainState, Array]:
        state, buffer = carry
        block_key = jax.random.fold_in(create_key(state.seed), block)
        candidate_key, start_key, step_key = jax.random.split(block_key, 3)
        candidates = draw_candidates(candidate_key, target, proposal, steps * chain_count)
        state = _add_importance_weights(state, candidates)
        stacked = barrier(_stack_points(candidates)).reshape(dimension + 2, steps, chain_count)
        state = _start_chains(start_key, state, stacked)
        by_period = stacked.reshape(dimension + 2, -1, config.period, chain_count).swapaxes(0, 1)
        keys = jax.random.split(step_key, len(by_period))
        state, trace = jax.lax.scan(run_period, state, (keys, by_period))
        # Entries beyond those that this block completes are overwritten by the next.
        recorded = jnp.minimum((np.arange(steps) + 1) * thinning, steps) - 1
        window, start = (
            trace.swapaxes(0, 1).reshape(stacked.shape)[:, recorded],
            block * steps // thinning,
        )
        return state, jax.lax.dynamic_update_slice_in_dim(buffer, window, start, 1)

    buffer = jnp.zeros((dimension + 2, config.capacity + steps, chain_count))
    block_count = (draw_count * thinning + steps - 1) // steps
    state, buffer = jax.lax.fori_loop(0, block_count, run_block, (state, buffer))
    position, log_density, count = _unstack_points(buffer[:, : config.capacity].mT)
    count = count.astype(np.int32) if config.local_step else jnp.zeros(count.shape, np.int32)
    return (
        state._replace(seed=fold_seed(state.seed, jnp.uint64(2**40))),
        Draws(position, log_density, count),
        state.importance._replace(log_scale=state.importance.log_scale + proposal.log_normalizer),
    )


def _stack_points(points: Points) -> Array:
    """One array moves in one kernel, where three would take three."""
    return jnp.concat([points.position, points.log_density[None], points.log_proposal[None]])


def _unstack_points(stacked: Array) -> Points:
    return Points(stacked[:-2], stacked[-2], stacked[-1])


def _add_importance_weights(state: ChainState, candidates: Points) -> ChainState:
    sums, log_weight = state.importance, compute_log_weight(candidates)
    log_scale = jnp.maximum(sums.log_scale, log_weight.max())
    weight, decay = jnp.exp(log_weight - log_scale), jnp.exp(sums.log_scale - log_scale)
    total, squares = (
        decay * sums.total + weight.sum(),
        decay**2 * sums.total_of_squares + (weight**2).sum(),
    )
    return state._replace(
        importance=ImportanceSums(log_scale, total, squares, sums.count + len(weight))
    )


def _start_chains(key: Array, state: ChainState, candidates: Array) -> ChainState:
    """Put each uninitialised chain at one of its own `candidates`, chosen by importance weight."""
    log_weight = compute_log_weight(_unstack_points(candidates))
    step = (log_weight + jax.random.gumbel(key, log_weight.shape, jnp.float32)).argmax(axis=0)
    start, is_new = candidates[:, step, np.arange(len(step))], state.points.log_density == -jnp.inf
    stacked = jnp.where(is_new, start, _stack_points(state.points))
    return state._replace(points=_unstack_points(stacked))
