"""A model joined to a batch of data sets of one shape: the arrays that the engine works on."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmix.arrays import Array, concatenate_datasets, take_datasets
from jaxmix.data.bins import Bins, Tables, get_table_indices
from jaxmix.data.bins_batch import BinArrays
from jaxmix.data.formulas import CONSTANT, Design, build_design
from jaxmix.data.rows import Data, Rows
from jaxmix.errors import InputError
from jaxmix.families import Family, get_family
from jaxmix.model.anchors import Anchors
from jaxmix.model.binned_target import BinnedTarget
from jaxmix.model.blocks import STATIC, Coefficients
from jaxmix.model.cells import Cells, build_cells, compute_padded_size
from jaxmix.model.initialization import LinkConversion
from jaxmix.model.invariants import CdfGrid
from jaxmix.model.layout import Layout
from jaxmix.model.preprocessing import (
    NOMINAL_SAMPLE_SIZE,
    DataSummary,
    find_bin_errors,
    get_link_families,
    summarize_bins,
    summarize_rows,
)
from jaxmix.model.reporting import ParameterReporter
from jaxmix.model.row_target import RowBlocks, RowTarget
from jaxmix.model.specification import PARAMETERS, Specification
from jaxmix.model.subsampling import WeightedRows
from jaxmix.model.targets import EvaluationSizes, MixtureTarget, to_likelihood_scale

MAX_TOTAL_BINS = 200_000
_WHOLE_LINE = np.array([[-np.inf, np.inf]])
_GAP_MESSAGE = (
    "a known mean needs a complete table: with values unseen, it would be the mean of another "
    "distribution than the mixture"
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ProblemBatch:
    """Every array has a leading data-set axis."""

    target: MixtureTarget
    anchors: Anchors
    links: LinkConversion | None
    reporter: ParameterReporter
    cdf_grid: CdfGrid
    rows: Array | None
    """Objects: the `WeightedRows` that the search may subsample, if all rows are exact."""
    unmerged_cells: Cells | None
    """Those of the goodness-of-fit test, for the multinomial likelihood."""
    is_undecided: bool = field(metadata=STATIC)
    """Whether that test is still to decide the likelihood."""
    terms: Coefficients = field(metadata=STATIC)
    """The names of each design's columns."""

    @property
    def overdispersed(self) -> bool | str:
        """As in the model, but False for rows."""
        if self.is_undecided:
            return "auto"
        return "concentration" in self.target.transform.global_parameters

    @property
    def is_single_table(self) -> bool:
        return isinstance(self.target, BinnedTarget) and self.target.is_table is None

    def get_bucket_key(self) -> Hashable:
        """Equal for batches that can be concatenated, and that the engine treats alike."""
        leaves, structure = jax.tree.flatten(self)
        return structure, tuple(leaf.shape[1:] for leaf in leaves), self.target.cost


class PreparedData(NamedTuple):
    """The layout of a batch, from which its arrays are built."""

    layout: Layout
    summary: DataSummary
    """On the link scale of the whole mixture."""


def prepare_tables(
    model: Specification, bins: BinArrays, sizes: EvaluationSizes
) -> tuple[list[tuple[np.ndarray, ProblemBatch]], dict[int, InputError]]:
    """Join a model to data sets of one table each, with no Python call for each valid one.

    Returns:
        A batch for each shape with its indices into `bins`, and the errors by index.

    Raises:
        InputError: If the model suits none of the tables.
    """
    model = _check_binned(model, bins, ())
    family, batches = get_family(model.family), []
    errors = find_bin_errors(bins, family, model.k, model.families)
    index = np.setdiff1d(np.arange(len(bins.counts)), list(errors), assume_unique=True)
    if not len(index):
        return [], errors
    bins = bins.take_tables(index)
    cells, info = build_cells(bins, family)
    is_invalid = info.has_gap & (bins.mean is not None)
    errors |= dict.fromkeys(index[is_invalid].tolist(), InputError(_GAP_MESSAGE))
    has_open_top = _has_open_top(bins, family) & (bins.mean is None)
    shape_code = 4 * info.padded_size + 2 * info.is_complete + has_open_top
    for code in np.unique(shape_code[~is_invalid]).tolist():
        rows = np.flatnonzero((shape_code == code) & ~is_invalid)
        group, cell_count, is_complete = bins.take_tables(rows), code // 4, bool(code & 2)
        prepared = _prepare_binned(model, group, _get_constant_designs(), 1, bool(code & 1))
        group_cells = take_datasets(cells, rows).resize(cell_count)
        target = _build_binned_target(prepared, group, group_cells, is_complete, sizes)
        anchors = Anchors.from_tables(prepared.summary, cell_count)
        unmerged = None
        if model.overdispersed is not True:
            unmerged, unmerged_info = build_cells(group, family, merge=False)
            unmerged = unmerged.resize(unmerged_info.padded_size.max())
        batches.append((index[rows], _assemble_batch(prepared, target, anchors, group, unmerged)))
    return batches, errors


def prepare_layout(model: Specification, data: Data) -> PreparedData:
    """Check one data set against the model, and resolve its designs and priors."""
    if not isinstance(data, Bins | Tables | Rows):
        raise InputError(
            f"the data must come from read_bins, read_rows or Bins, not {type(data).__name__}"
        )
    family = get_family(model.family)
    if isinstance(data, Rows):
        if model.overdispersed is True:
            raise InputError(
                "overdispersion is the scatter of a table's counts, but these are rows"
            )
        designs = _build_designs(model, data)
        summarize = partial(summarize_rows, data, detect_heaping=model.prior_version > 1)
        summaries = {family.positive: summarize(family, model.k, must_cover=True)}
        for is_log, linked in get_link_families(family, model.families).items():
            if is_log not in summaries:
                summaries[is_log] = summarize(linked, 0, must_cover=False)
        return _build_layout(model, designs, summaries, is_labeled=False, table_count=1)
    bins = _concatenate_tables(data)
    model = _check_binned(model, bins, tuple(data.covariates))
    designs = _build_designs(model, data)
    if errors := find_bin_errors(bins, family, model.k, model.families):
        raise errors[0]
    has_open_top = _has_open_top(bins, family).item() and any(t.mean is None for t in data.tables)
    return _prepare_binned(model, bins, designs, len(data.tables), has_open_top)


def prepare_dataset(model: Specification, data: Data, sizes: EvaluationSizes) -> ProblemBatch:
    """A batch of one, for any kind of data set."""
    if isinstance(data, Bins):
        batches, errors = prepare_tables(model, BinArrays.from_bins([data]), sizes)
        if errors:
            raise errors[0]
        return batches[0][1]
    prepared = prepare_layout(model, data)
    design = prepared.layout.standard_designs.loc
    if isinstance(data, Rows):
        summary, family = prepared.summary, get_family(model.family)
        min_width = 2 * summary.min_sd * np.exp(-summary.value[0] * family.positive)
        anchors = Anchors.from_entries(summary, design, np.arange(len(data)), min_width)
        target, exact_rows = _build_row_target(prepared, data, sizes)
        rows = None if data.ends is not None else np.array([exact_rows], object)
        return _assemble_batch(prepared, target, anchors, None, None, rows)
    anchors = Anchors.from_entries(prepared.summary, design, get_table_indices(data))
    bins, family, unmerged = _concatenate_tables(data), get_family(model.family), None
    cells, is_complete, table_index = _stack_table_cells(data, family, merge=True)
    binned = _build_binned_target(prepared, bins, cells, is_complete, sizes, table_index)
    if prepared.layout.model.overdispersed == "auto":
        unmerged = _stack_table_cells(data, family, merge=False)[0]
    return _assemble_batch(prepared, binned, anchors, bins, unmerged)


def _check_binned(
    model: Specification, bins: BinArrays, covariates: tuple[str, ...]
) -> Specification:
    """Returns the model to fit, which for shares is the overdispersed one."""
    if (bin_count := bins.counts.shape[1]) > MAX_TOTAL_BINS:
        raise InputError(f"one model takes at most {MAX_TOTAL_BINS:,} bins, not {bin_count:,}")
    if missing := [name for name in model.covariates if name not in covariates]:
        raise InputError(f"formulas need covariates; read the bins with covariates={missing}")
    if bins.shares and not model.overdispersed:
        raise InputError(
            "these are shares or fractional counts, with no sample size, so their scatter must be "
            "learned: leave out overdispersed=False (--no-overdispersed)"
        )
    if bins.known is not None and bins.known.shape[2] != model.k:
        raise InputError(f"known has {bins.known.shape[2]} columns, but k is {model.k}")
    return model.with_overdispersion(True) if bins.shares else model


def _concatenate_tables(data: Bins | Tables) -> BinArrays:
    known = None if data.known is None else data.known[None]
    lower, upper, counts = (values[None] for values in (data.lower, data.upper, data.count))
    return BinArrays(lower, upper, counts, data.outside, data.shares, known)


def _get_constant_designs() -> dict[str, Design]:
    return dict.fromkeys(PARAMETERS, CONSTANT)


def _build_designs(model: Specification, data: Data) -> dict[str, Design]:
    if not model.covariates:
        return _get_constant_designs()
    return {p: build_design(model.formula(p), data.covariates) for p in PARAMETERS}


def _has_open_top(bins: BinArrays, family: Family) -> np.ndarray:
    return (np.isposinf(bins.upper) & np.isfinite(family.link_edge(bins.lower))).any(axis=1)


def _prepare_binned(
    model: Specification,
    bins: BinArrays,
    designs: dict[str, Design],
    table_count: int,
    has_open_top: bool,
) -> PreparedData:
    summaries = {
        is_log: summarize_bins(bins, linked, table_count, has_open_top)
        for is_log, linked in get_link_families(get_family(model.family), model.families).items()
    }
    return _build_layout(model, designs, summaries, bins.known is not None, table_count)


def _build_layout(
    model: Specification,
    designs: dict[str, Design],
    summaries: dict[bool, DataSummary],
    is_labeled: bool,
    table_count: int,
) -> PreparedData:
    """`summaries` are by whether their link is the log."""
    summary = summaries[get_family(model.family).positive]
    by_component = [summaries[family.positive] for family in model.families]
    layout = Layout(model, designs, by_component, is_labeled, summary.sample_size / table_count)
    return PreparedData(layout, summary)


def _build_binned_target(
    prepared: PreparedData,
    bins: BinArrays,
    cells: Cells,
    is_complete: bool,
    sizes: EvaluationSizes,
    table_index: np.ndarray | None = None,
) -> BinnedTarget:
    """`cells` have a leading data-set axis. `table_index` pads a data set of several tables."""
    layout, summary = prepared
    family, sample_size = get_family(layout.model.family), summary.sample_size
    cells = _to_target_layout(cells, family, summary)
    if is_complete and not bins.shares:
        cells = cells._replace(is_seen=None)
    columns, is_table, table_count = None, None, 1
    if table_index is not None:
        designs = layout.standard_designs
        columns = Coefficients(*(d[table_index % len(d)].T[None, ..., None] for d in designs))
        is_table = (table_index == np.arange(len(table_index)))[None, :, None]
        table_count = int(is_table.sum())
    if layout.model.overdispersed is True:
        sample_size = np.minimum(sample_size, NOMINAL_SAMPLE_SIZE * table_count)
    return BinnedTarget(
        layout.transform,
        family,
        sizes,
        "float64",
        sample_size,
        cells,
        columns,
        is_table,
        bins.shares,
    )


def _to_target_layout(cells: Cells, family: Family, summary: DataSummary) -> Cells:
    cells = cells._replace(edges=to_likelihood_scale(cells.edges, family, summary))
    return jax.tree.map(lambda values: values[..., None], cells)


def _stack_table_cells(
    data: Tables, family: Family, merge: bool
) -> tuple[Cells, bool, np.ndarray | None]:
    """Also returns whether all the tables are complete, and the index that pads them."""
    built = []
    has_means = any(table.mean is not None for table in data.tables)
    for table in data.tables:
        mean = np.array([table.mean], float) if has_means else None
        built.append(build_cells(BinArrays.from_bins([table])._replace(mean=mean), family, merge))
        if table.mean is not None and built[-1][1].has_gap.item():
            raise InputError(_GAP_MESSAGE)
    info = concatenate_datasets([table_info for _, table_info in built])
    cells = concatenate_datasets([table.resize(info.padded_size.max()) for table, _ in built])
    table_index = None
    if len(built) > 1:
        table_index = np.arange(compute_padded_size(len(built), 4)) % len(built)
        cells = jax.tree.map(lambda values: np.moveaxis(values[table_index], 0, -1)[None], cells)
    return cells, bool(info.is_complete.all()), table_index


def _build_row_target(
    prepared: PreparedData, data: Rows, sizes: EvaluationSizes
) -> tuple[RowTarget, WeightedRows | None]:
    """Also returns the exact rows."""
    layout, summary = prepared
    family = get_family(layout.model.family)

    def select_rows(linked: np.ndarray, index: Any) -> WeightedRows | None:
        designs = Coefficients(*(d[index] if len(d) > 1 else d for d in layout.standard_designs))
        y = to_likelihood_scale(linked[index], family, summary)
        return WeightedRows.from_values(y, data.frequency[index], designs) if len(y) else None

    is_counted, is_plain = data.frequency > 0, data.ends is None and data.count is None
    exact = select_rows(family.link(data.y), slice(None) if is_plain else is_counted & data.exact)
    intervals = None
    if data.ends is not None:
        intervals = select_rows(family.link_interval(data.ends), is_counted & ~data.exact)
    exact_blocks, interval_blocks = (
        None if rows is None else RowBlocks.from_rows(rows, rows, layout.model.k, sizes.row_block)
        for rows in (exact, intervals)
    )
    target = RowTarget(
        layout.transform,
        family,
        sizes,
        "float64",
        summary.sample_size,
        exact_blocks,
        interval_blocks,
    )
    return target, exact


def _assemble_batch(
    prepared: PreparedData,
    target: MixtureTarget,
    anchors: Anchors,
    bins: BinArrays | None,
    unmerged_cells: Cells | None,
    rows: np.ndarray | None = None,
) -> ProblemBatch:
    (layout, summary), support, links = prepared, _WHOLE_LINE, None
    if bins is not None and bins.outside == "unseen":
        support = np.column_stack([bins.lower.min(axis=1), bins.upper.max(axis=1)])
    if any(is_log_link := tuple(other is not summary for other in layout.summaries)):
        logs = layout.summaries[is_log_link.index(True)]
        min_value = np.exp(np.where(logs.share > 0, logs.value, np.inf).min(axis=1))
        mean, sd, min_value = (
            a[:, None, None, None] for a in (summary.mean, summary.sd, min_value)
        )
        links = LinkConversion(mean, sd, min_value, is_log_link)
    if unmerged_cells is not None:
        unmerged_cells = unmerged_cells._replace(known=None, mean=None)
        unmerged_cells = _to_target_layout(unmerged_cells, target.family, summary)
    return ProblemBatch(
        target,
        anchors,
        links,
        ParameterReporter.from_layout(layout, bins is not None and bins.shares),
        CdfGrid.from_anchors(anchors, summary, layout, target.family, support),
        rows,
        unmerged_cells,
        unmerged_cells is not None and layout.model.overdispersed == "auto",
        Coefficients(*(layout.designs[parameter].terms for parameter in PARAMETERS)),
    )
