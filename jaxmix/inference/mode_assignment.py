"""Which of the posterior's separate modes each draw is in.

A draw belongs to the proposal component with the highest density there. Components are in one mode
if they share enough draws, or if the optimiser takes their means to the same point.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxmix.arrays import Array, get_namespace, run_for_loop, take_rows
from jaxmix.inference.bfgs import OptimizationResult
from jaxmix.inference.chains import Draws
from jaxmix.inference.config import EngineConfig
from jaxmix.inference.draws import flatten_draws
from jaxmix.inference.modes import find_duplicate_modes, sort_components, split_points
from jaxmix.inference.proposal import MixtureProposal, ProposalComponents
from jaxmix.model.transform import ParameterTransform
from jaxmix.special import barrier


class Responsibilities(NamedTuple):
    component: Array
    """(draw,): the most responsible one."""
    overlap: Array
    """(component, component): the number of draws that each two share."""


def compute_responsibilities(
    components: ProposalComponents, draws: Draws, *, student_t_weight: float
) -> Responsibilities:
    """For one data set, in JAX."""
    proposal = MixtureProposal.from_components(components, student_t_weight)
    densities = proposal.compute_component_densities(flatten_draws(draws.position))
    responsibility = barrier(densities / densities.sum(axis=0))
    return Responsibilities(jnp.argmax(densities, axis=0), responsibility @ responsibility.T)


def split_component_means(
    components: ProposalComponents, *, point_count: int, part_size: int | None
) -> Array:
    """As starts for the optimiser, repeated to fill `point_count`."""
    return split_points(
        components.mean.mT[..., np.arange(point_count) % components.mean.shape[1]], part_size
    )


def assign_modes(
    transform: ParameterTransform,
    responsibilities: Responsibilities,
    result: OptimizationResult | None = None,
    *,
    config: EngineConfig,
) -> tuple[Array, Array]:
    """Number the modes by their share of the draws, for a batch in NumPy or JAX.

    Args:
        result: Where the optimiser took the components' means. The ordering of the components can
            cut one mode in two, and both pieces lead to its peak.

    Returns:
        Each draw's mode, (dataset, draw); and each mode's share, (dataset, mode).
    """
    component, overlap = responsibilities
    xp, mass, slot = get_namespace(overlap), overlap.sum(axis=1), np.arange(overlap.shape[1])
    is_linked = (slot[:, None] == slot) & xp.ones(overlap.shape, bool)
    if result is not None:
        peaks, is_used = sort_components(transform, result), mass > 0.5
        is_duplicate = find_duplicate_modes(peaks, config.search)[:, : len(slot), : len(slot)]
        is_linked |= is_duplicate & is_used[:, None] & is_used[..., None]
    group = _merge_groups(is_linked, overlap, config.convergence.min_mode_overlap)
    draw_count = (component[:, None] == slot[:, None]).sum(axis=2)
    share = ((group[:, None] == slot[:, None]) * draw_count[:, None]).sum(axis=2) / component.shape[
        1
    ]
    order = xp.argsort(-share, axis=1, stable=True)
    mode = take_rows(take_rows(xp.argsort(order, axis=1), group), component)
    return mode.astype(np.int8), take_rows(share, order)


def _merge_groups(is_linked: Array, overlap: Array, min_overlap: float) -> Array:
    """Each component's group, after rounds in which a group joins the one that it overlaps most.

    The overlap must be `min_overlap` of the group's own draws. A light component on the path
    between two modes therefore joins one of them, and does not join them to each other.
    """
    xp, slot = get_namespace(overlap), np.arange(overlap.shape[1])
    round_count = len(slot).bit_length() - 1

    def close_transitively(is_linked: Array) -> Array:
        def square(_: Array, matrix: Array) -> Array:
            return (matrix @ matrix > 0).astype(np.float32)

        return run_for_loop(xp, round_count, square, (is_linked | is_linked.mT).astype(np.float32))

    def run_round(_: Array, is_same: Array) -> Array:
        shared = is_same @ overlap @ is_same
        between, mass = shared * (1 - is_same), is_same @ overlap.sum(axis=2, keepdims=True)
        is_joined = (slot == between.argmax(axis=2)[..., None]) & (between > min_overlap * mass)
        return close_transitively(is_joined | (is_same > 0))

    return run_for_loop(xp, round_count, run_round, close_transitively(is_linked)).argmax(axis=1)
