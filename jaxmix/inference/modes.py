"""The mode search's bookkeeping: starts for a round, and the distinct modes that they reach."""

from typing import NamedTuple

import numpy as np

from jaxmix.arrays import Array, get_namespace, take_rows
from jaxmix.inference.bfgs import OptimizationResult
from jaxmix.inference.config import EngineConfig, SearchConfig
from jaxmix.model.anchors import Anchors
from jaxmix.model.initialization import LinkConversion, draw_initial_positions, draw_peak_positions
from jaxmix.model.transform import ParameterTransform
from jaxmix.prng import RandomStream


class Modes(NamedTuple):
    """Arrays are (dataset, mode, ...), with the highest mode first."""

    position: Array
    log_density: Array
    """-inf in an unused slot."""
    covariance: Array
    count: Array
    """How many starts have reached each."""


class SearchInfo(NamedTuple):
    """Arrays are (dataset,)."""

    best_log_density: Array
    best_mode_count: Array
    recurring_mode_count: Array
    """The modes that more than one start has reached."""
    high_mode_count: Array
    """The modes that are high enough to hold mass."""


def create_empty_modes(dataset_count: int, dimension: int, config: SearchConfig) -> Modes:
    shape = dataset_count, config.max_modes
    covariance = np.zeros((*shape, 1, 1)) + np.eye(dimension)
    position, log_density = np.zeros((*shape, dimension)), np.full(shape, -np.inf)
    return Modes(position, log_density, covariance, np.zeros(shape, int))


def split_points(points: Array, part_size: int | None) -> Array:
    """From (dataset, dimension, point) to (dataset, part, dimension, `part_size`), with padding.

    Parts can run on separate cores. A `part_size` of None gives one part.
    """
    dataset_count, dimension, count = points.shape
    part_size = part_size or count
    if count % part_size:
        points = points[..., np.arange(count + -count % part_size) % count]
    return points.reshape(dataset_count, dimension, -1, part_size).swapaxes(1, 2)


def join_parts(values: Array) -> Array:
    """From (dataset, part, ..., point) to (dataset, point, ...)."""
    moved = get_namespace(values).moveaxis(values, -1, 2)
    return moved.reshape(len(moved), moved.shape[1] * moved.shape[2], *moved.shape[3:])


def draw_starts(
    seed: Array,
    transform: ParameterTransform,
    anchors: Anchors,
    links: LinkConversion | None,
    modes: Modes | None = None,
    *,
    start_count: int,
    part_size: int | None,
    config: EngineConfig,
) -> Array:
    """Once a mode is known, most starts are known modes with one component moved."""
    xp, stream = get_namespace(seed), RandomStream(seed)
    parents, has_parent = None, xp.zeros((len(seed), start_count), bool)
    if modes is not None:
        mode_count = xp.isfinite(modes.log_density).sum(axis=1, keepdims=True)
        rank = xp.minimum((-xp.log2(stream.draw_uniform(start_count))).astype(int), mode_count - 1)
        parents = take_rows(modes.position, rank).mT
        is_perturbed = np.arange(start_count) < config.search.perturbed_fraction * start_count
        has_parent = is_perturbed & (mode_count > 0)
    arguments = transform, anchors, links, parents, has_parent, config.initialization
    return split_points(draw_initial_positions(stream, *arguments), part_size)


def draw_peak_starts(
    seed: Array,
    transform: ParameterTransform,
    anchors: Anchors,
    links: LinkConversion | None,
    modes: Modes,
    *,
    start_count: int,
    part_size: int | None,
) -> Array:
    """The best mode, with one component moved to one of the data's narrow peaks."""
    assert anchors.peaks is not None
    parents = get_namespace(seed).repeat(modes.position[:, 0, :, None], start_count, axis=2)
    starts = draw_peak_positions(RandomStream(seed), transform, anchors.peaks, links, parents)
    return split_points(starts, part_size)


def merge_modes(
    transform: ParameterTransform,
    result: OptimizationResult,
    modes: Modes | None = None,
    *,
    config: SearchConfig,
) -> tuple[Modes, SearchInfo]:
    """Add the optimiser's end points to the known modes, and keep the highest distinct ones."""
    candidates = sort_components(transform, result)
    xp, known_count = get_namespace(candidates.position), 0
    if modes is not None:
        known_count = modes.count.shape[1]
        candidates = Modes(
            *(xp.concat(pair, axis=1) for pair in zip(modes, candidates, strict=True))
        )
    index = np.arange(candidates.count.shape[1])
    # A known mode, whose covariance may be measured, gives way only to a clearly higher point.
    priority = candidates.log_density + 0.01 * (index < known_count)
    is_duplicate = find_duplicate_modes(candidates, config)
    leader = xp.where(is_duplicate, priority[..., None], -np.inf).argmax(axis=1)
    for _ in range(2):
        leader = take_rows(leader, leader)
    count = ((leader[:, None] == index[:, None]) * candidates.count[:, None]).sum(axis=2)
    log_density = xp.where(leader == index, candidates.log_density, -np.inf)

    slot = np.arange(config.max_modes)
    kept = xp.argsort(-log_density, axis=1, stable=True)[:, slot % len(index)]
    log_density = xp.where(slot < len(index), take_rows(log_density, kept), -np.inf)
    position, covariance = (
        take_rows(a, kept) for a in (candidates.position, candidates.covariance)
    )
    merged = Modes(
        position, log_density, covariance, take_rows(count, kept) * (log_density > -np.inf)
    )
    return merged, summarize_search(merged, config)


def compute_min_log_scale(transform: ParameterTransform, modes: Modes) -> Array:
    """Of the best mode's components, standardised."""
    return transform.unpack(modes.position[:, 0, :, None]).standard.scale[:, :, 0, 0].min(axis=1)


def summarize_search(modes: Modes, config: SearchConfig) -> SearchInfo:
    best = modes.log_density[:, :1]
    return SearchInfo(
        best[:, 0],
        (modes.count * (modes.log_density > best - config.duplicate_tolerance)).sum(axis=1),
        (modes.count > 1).sum(axis=1),
        (modes.log_density > best - config.max_log_density_gap).sum(axis=1),
    )


def sort_components(transform: ParameterTransform, result: OptimizationResult) -> Modes:
    """The optimiser's end points, each with its components in order."""
    xp = get_namespace(result.position)
    position, log_density, _, covariance = map(join_parts, result)
    is_valid = xp.isfinite(log_density + position.sum(axis=2) + covariance.sum(axis=(2, 3)))
    position = xp.where(is_valid[..., None], position, 0)
    covariance = xp.where(is_valid[..., None, None], covariance, np.eye(position.shape[2]))
    order = transform.compute_order(position.mT)
    position, covariance = permute_normals(transform, position, covariance, order)
    return Modes(position, xp.where(is_valid, log_density, -np.inf), covariance, is_valid * 1)


def permute_normals(
    transform: ParameterTransform, mean: Array, covariance: Array, order: Array
) -> tuple[Array, Array]:
    """Relabel normals (dataset, n, dimension[, dimension]) by `order` (dataset, component, n)."""
    xp, (dataset_count, count, dimension) = get_namespace(mean), mean.shape
    repeated_order = xp.repeat(order, dimension, axis=2)
    for _ in range(2):
        columns = covariance.reshape(dataset_count, count * dimension, dimension).mT
        covariance = transform.permute(columns, repeated_order).mT.reshape(covariance.shape).mT
    return transform.permute(mean.mT, order).mT, covariance


def find_duplicate_modes(modes: Modes, config: SearchConfig) -> Array:
    """(dataset, mode, mode): whether the first is within one of its own sds of the second.

    Equal heights are not enough: symmetric data have distinct modes of one height.
    """
    xp = get_namespace(modes.position)
    height = xp.maximum(modes.log_density, -1e300)
    position = modes.position.mT
    variance = xp.abs(xp.diagonal(modes.covariance, axis1=2, axis2=3)).mT
    is_near = ((position[..., None] - position[:, :, None]) ** 2 <= variance[..., None]).all(axis=1)
    return is_near & (xp.abs(height[..., None] - height[:, None]) < config.duplicate_tolerance)
