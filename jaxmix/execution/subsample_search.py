"""The search on subsamples of many rows, with the tests that a subsample's mode must pass."""

import itertools
from dataclasses import replace

import numpy as np
from scipy.linalg import eigvalsh

from jaxmix.arrays import concatenate_datasets, take_datasets
from jaxmix.execution.search import ModeSearch, assign_rows
from jaxmix.inference.modes import Modes, create_empty_modes
from jaxmix.model.row_target import RowBlocks, RowTarget
from jaxmix.model.subsampling import WeightedRows, draw_subsamples

NEWTON_TOLERANCE = 0.05
"""The predicted increase, in nats, below which Newton's method has converged."""


def run_first_search(search: ModeSearch, max_rounds_without_improvement: int) -> None:
    """Search ever larger subsamples until one has a single mode that holds for all the rows.

    Data sets for which none does, and all other kinds of data, are searched in full.
    """
    context = search.context
    accepted = create_empty_modes(len(context.seed), context.dimension, search.config)
    if (rows := context.problem.rows) is not None:
        generators = map(np.random.default_rng, context.derive_seeds("subsample").tolist())
        pairs = zip(rows, generators, strict=True)
        pending = dict(enumerate(draw_subsamples(r, context.dimension, rng) for r, rng in pairs))
        for level in itertools.count():
            drawn = {i: sample for i, source in pending.items() if (sample := next(source, None))}
            if not drawn:
                break
            index, found = _search_subsamples(search, drawn, level)
            assign_rows(accepted, index, take_datasets(found, index))
            pending = {i: pending[i] for i in drawn if i not in index}
    search.set_modes(accepted)
    remaining = np.flatnonzero(accepted.count[:, 0] == 0)
    search.run_rounds(remaining, max_rounds_without_improvement, "full")
    search.search_narrow_components()


def _search_subsamples(
    search: ModeSearch, drawn: dict[int, WeightedRows], level: int
) -> tuple[np.ndarray, Modes]:
    """The data sets whose subsample's mode holds, and every data set's candidate for it."""
    context, config, index = search.context, search.config, np.array(list(drawn))
    target = _build_subsample_target(context.problem.target, context.problem.rows, drawn)  # type: ignore[arg-type]
    context.workspace.set_field("subsample", target.to_precision(context.precision))
    rough_search = ModeSearch(context, "subsample")
    rough_search.set_modes()
    rough_search.run_rounds(index, 1, f"subsample {level}")
    index = index[rough_search.is_confirmed[index]]
    # A subsample with several high modes cannot say which is best.
    index = index[rough_search.measure_curvature(index).dominant_mode_count[index] == 1]
    rough = context.workspace.get_field("modes", context.all_indices)

    ratio = context.problem.target.sample_size / target.sample_size
    candidates = create_empty_modes(len(ratio), context.dimension, config)
    candidates.position[:, 0], candidates.count[:, 0] = (
        rough.position[:, 0],
        config.min_best_mode_count,
    )
    candidates.log_density[:, 0] = rough.log_density[:, 0] * ratio
    candidates.covariance[:, 0] = rough.covariance[:, 0] / ratio[:, None, None]
    index = _refine_modes_newton(search, candidates, index)

    def is_consistent(i: int) -> bool:
        # Where the subsample's curvature is the prior's, more data may split its mode.
        scales = eigvalsh(rough.covariance[i, 0], ratio[i] * candidates.covariance[i, 0])
        # Rows that the subsample lacks may fit so badly that another mode would be better.
        heights, gap = rough.log_density[i], config.max_log_density_gap
        deficit = heights[0] - candidates.log_density[i, 0] / ratio[i]
        lead = heights[0] - heights[heights < heights[0] - gap].max(initial=-np.inf)
        is_similar = np.abs(np.log(scales)).max() < np.log(config.max_curvature_ratio)
        return is_similar and deficit < min(3 * np.sqrt(target.sample_size[i]), lead - gap)

    return index[[is_consistent(i) for i in index.tolist()]], candidates


def _build_subsample_target(
    target: RowTarget, rows: np.ndarray, drawn: dict[int, WeightedRows]
) -> RowTarget:
    """In the shapes of `target`, to share its programs. Other data sets get placeholders."""
    sources = [i if i in drawn else next(iter(drawn)) for i in range(len(rows))]
    k, block_size = target.transform.k, target.sizes.row_block
    blocks = [RowBlocks.from_rows(drawn[i], rows[i], k, block_size) for i in sources]
    sample_size = np.array([drawn[i].count.sum() for i in sources])
    return replace(target, exact=concatenate_datasets(blocks), sample_size=sample_size)


def _refine_modes_newton(search: ModeSearch, modes: Modes, index: np.ndarray) -> np.ndarray:
    """Move each data set's one mode to its peak in place. Returns those that got there smoothly."""
    context, converged, previous = search.context, [index[:0]], np.full(len(index), -np.inf)
    for _ in range(search.config.newton_steps):
        if not len(index):
            break
        search.set_modes(modes)
        search.measure_curvature(index)
        measured = context.workspace.get_field("modes", index)
        gradient = context.workspace.get_field("mode_mass", index).best_gradient
        step = (measured.covariance[:, 0] * gradient[:, None]).sum(axis=2)
        height, increase = measured.log_density[:, 0].copy(), (gradient * step).sum(axis=1) / 2
        measured.position[:, 0] += step
        measured.log_density[:, 0] += increase
        assign_rows(modes, index, measured)
        first, second = measured.position[:, 0].T[
            context.problem.target.transform.get_ordered_pairs()
        ]
        is_rising, is_done = height > previous, increase < NEWTON_TOLERANCE
        converged.append(index[is_rising & is_done & (first <= second).all(axis=0)])
        index, previous = index[is_rising & ~is_done], height[is_rising & ~is_done]
    return np.sort(np.concatenate(converged))
