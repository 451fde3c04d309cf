"""Checks and summarises data on the link scale, for standardisation, default priors and starts.

Every function handles a batch of data sets. Rows, and tables with covariates, are a batch of one.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from jaxmix.data.bins import describe_bin
from jaxmix.data.bins_batch import BinArrays
from jaxmix.data.rows import Rows
from jaxmix.errors import InputError, TooFewData
from jaxmix.families import Family
from jaxmix.model.heaping import compute_heaping_step

# For values recorded to a step h. At h / sqrt(12), a spike on one value still beats the truth.
MIN_SD_IN_STEPS = 0.6
MIN_CLOSED_VARIANCE = 0.01
"""Of the closed entries, as a fraction of the variance that is extrapolated from them."""
MAX_MAGNITUDE, MAX_TOTAL_COUNT = 1e100, 1e13
"""Beyond these, variances overflow, and rounding in float64 distorts the likelihood."""
NOMINAL_SAMPLE_SIZE = 1000
"""What the search and the default priors assume for a table of shares, which has none."""


@dataclass(frozen=True)
class DataSummary:
    """Arrays are (dataset, entry) or (dataset,). An entry is a row or a bin."""

    value: np.ndarray
    share: np.ndarray
    """0 for an entry that is empty or outside the family's support. Its value and width are 0."""
    width: np.ndarray
    """0 for an exact value."""
    sample_size: np.ndarray
    open_side: np.ndarray
    """-1 for an entry that is open below, 1 for one that is open above, and otherwise 0."""
    open_edge: np.ndarray | None = None
    """The lower edge of an open top bin, unless known means tell what lies in it."""
    open_share: np.ndarray | None = None
    min_sd: float = 0.0
    """The lower bound on a component's sd, in the data's units."""

    @cached_property
    def mean(self) -> np.ndarray:
        return (self.share * self.value).sum(axis=1)

    @cached_property
    def sd(self) -> np.ndarray:
        variance = (self.value - self.mean[:, None]) ** 2 + self.width**2 / 12
        return np.sqrt((self.share * variance).sum(axis=1))

    @cached_property
    def value_range(self) -> tuple[np.ndarray, np.ndarray]:
        is_used, half_width = self.share > 0, self.width / 2
        low = np.where(is_used, self.value - half_width, np.inf).min(axis=1)
        return low, np.where(is_used, self.value + half_width, -np.inf).max(axis=1)

    @cached_property
    def extrapolated(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The ends of the range and the sd, widened by what the open entries leave possible.

        The closed entries are taken for the middle of a normal, and the open ones for its tails.
        """
        low, high = self.value_range
        if not self.open_side.any():
            return low, high, self.sd
        below, above = ((self.share * (self.open_side == side)).sum(axis=1) for side in (-1, 1))
        closed = replace(self, share=self.share * (self.open_side == 0))
        with np.errstate(divide="ignore", invalid="ignore"):
            mass = closed.share.sum(axis=1)
            closed = replace(closed, share=closed.share / mass[:, None])
            ends = ndtri([below, 1 - above]).clip(-40, 40)
            density = np.exp(-(ends**2) / 2) / np.sqrt(2 * np.pi) / mass
            shift = density[0] - density[1]
            variance = 1 + ends[0] * density[0] - ends[1] * density[1] - shift**2
            sd = closed.sd / np.sqrt(variance.clip(min=MIN_CLOSED_VARIANCE))
            mean = closed.mean - shift * sd
        low = np.where(below > 0, np.fmin(low, mean - 2 * sd), low)
        return low, np.where(above > 0, np.fmax(high, mean + 2 * sd), high), np.fmax(self.sd, sd)

    @cached_property
    def median_width(self) -> np.ndarray:
        if not self.width.any():
            return np.zeros(len(self.width))
        widths = np.sort(np.where(self.share > 0, self.width, np.inf), axis=1)
        count = (self.share > 0).sum(axis=1, keepdims=True)
        return np.take_along_axis(widths, np.hstack([count - 1, count]) // 2, 1).mean(axis=1)

    def standardize(self, linked: np.ndarray) -> np.ndarray:
        """For (dataset, ...)."""
        shape = (-1, *[1] * (linked.ndim - 1))
        return (linked - self.mean.reshape(shape)) / self.sd.reshape(shape)


def find_bin_errors(
    bins: BinArrays, family: Family, k: int, component_families: tuple[Family, ...]
) -> dict[int, InputError]:
    """The first error of each table that the model cannot be fitted to, by index."""
    errors: dict[int, InputError] = {}

    def record(is_invalid: np.ndarray, error: InputError | Callable[[int], InputError]) -> None:
        for index in np.flatnonzero(np.broadcast_to(is_invalid, len(bins.counts))).tolist():
            errors.setdefault(index, error if isinstance(error, InputError) else error(index))

    def describe_impossible_bin(index: int) -> InputError:
        edges = np.broadcast_arrays(bins.lower, bins.upper, is_impossible)[:2]
        name = describe_bin(*(e[index, is_impossible[index].argmax()] for e in edges))
        return InputError(f"the bin {name} has a count, but {_describe_support(family)}")

    is_occupied = bins.counts > 0
    is_impossible = is_occupied & (family.link_edge(bins.lower) == family.link_edge(bins.upper))
    record(is_impossible.any(axis=1), describe_impossible_bin)
    record(~is_occupied.any(axis=1), InputError("all the counts are zero"))
    record(bins.counts.sum(axis=1) > MAX_TOTAL_COUNT, _create_count_error())
    for edges in (bins.lower, bins.upper):
        linked = np.abs(family.link_edge(edges))
        record(
            ((linked > MAX_MAGNITUDE) & (linked < np.inf)).any(axis=1), _create_magnitude_error()
        )
    occupied_count = _count_distinct(bins.lower, is_occupied)
    record(
        occupied_count < max(k, 2),
        lambda index: _create_variety_error(occupied_count[index], "occupied bin", k),
    )
    for linked in get_link_families(family, component_families).values():
        lower, upper = linked.link_edge(bins.lower), linked.link_edge(bins.upper)
        message = "the data cannot support this model: no bin has two finite edges"
        record(~_is_closed(lower, upper).any(axis=1), InputError(message))
        if linked is not family:
            supported_count = _count_distinct(upper, is_occupied & (lower < upper))
            record(supported_count < 2, _create_support_error(linked))
    return errors


def get_link_families(family: Family, component_families: tuple[Family, ...]) -> dict[bool, Family]:
    """A family for each link that the model uses, by whether that link is the log."""
    return {f.positive: f for f in reversed((family, *component_families))}


def summarize_bins(
    bins: BinArrays, family: Family, table_count: int, has_open_top: bool
) -> DataSummary:
    """For tables without errors. Each row of `bins` concatenates `table_count` tables."""
    lower, upper = family.link_edge(bins.lower), family.link_edge(bins.upper)
    is_closed, total = _is_closed(lower, upper), bins.counts.sum(axis=1)
    # An open bin is treated as twice as wide as the outermost closed one.
    first = np.where(is_closed, lower, np.inf).argmin(axis=1)
    last = lower.shape[1] - 1 - np.where(is_closed, lower, -np.inf)[:, ::-1].argmax(axis=1)
    row = np.arange(len(lower))
    outer_widths = (2 * (upper[row, end] - lower[row, end])[:, None] for end in (first, last))
    value, width = compute_midpoints_and_widths(lower, upper, *outer_widths)
    open_edge = open_share = None
    if has_open_top:
        is_open = np.isposinf(upper) & np.isfinite(lower)
        open_edge = np.broadcast_to(np.where(is_open, lower, -np.inf).max(axis=1), total.shape)
        open_share = (bins.counts * is_open).sum(axis=1) / total
    size = np.full(len(total), float(NOMINAL_SAMPLE_SIZE * table_count)) if bins.shares else total
    entries = _mask_entries(value, bins.counts, width)
    return DataSummary(*entries, size, _get_open_side(lower, upper), open_edge, open_share)


def compute_midpoints_and_widths(
    lower: np.ndarray, upper: np.ndarray, bottom_width: np.ndarray, top_width: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Intervals that are open below or above get `bottom_width` or `top_width`."""
    lower = np.where(np.isinf(lower), upper - bottom_width, lower)
    upper = np.where(np.isposinf(upper), lower + top_width, upper)
    with np.errstate(invalid="ignore"):
        return (lower + upper) / 2, upper - lower


def summarize_rows(
    rows: Rows, family: Family, k: int, must_cover: bool, detect_heaping: bool
) -> DataSummary:
    """A batch of one. Rows outside the family's support are an error if it `must_cover` them."""
    value, width = family.link(rows.y), np.zeros(len(rows))
    is_impossible, open_side = np.zeros(len(rows), bool), np.zeros(len(rows), np.int8)
    if family.positive:
        is_impossible = np.isinf(value) | (family.discrete and rows.y % 1 != 0)
    if rows.ends is not None:
        lower, upper = family.link_interval(rows.ends).T
        open_side = _get_open_side(lower, upper)
        open_width = np.std(value[np.isfinite(value)]) if np.isfinite(value).any() else np.ones(())
        midpoint, width = compute_midpoints_and_widths(lower, upper, open_width, open_width)
        is_impossible = np.where(rows.exact, is_impossible, lower == upper)
        value, width = np.where(rows.exact, value, midpoint), np.where(rows.exact, 0, width)
    if must_cover and is_impossible.any():
        index = np.argmax(is_impossible)
        raise InputError(
            f"column {rows.name!r} is {rows.y[index]:g} in row {rows.covariates.index[index]}, but "
            + _describe_support(family)
        )
    magnitude = np.abs(value[np.isfinite(value)]).max(initial=0)
    if magnitude > MAX_MAGNITUDE or 0 < magnitude < 1 / MAX_MAGNITUDE:
        raise _create_magnitude_error()
    if rows.frequency.sum() > MAX_TOTAL_COUNT:
        raise _create_count_error()
    is_plain = rows.ends is None and rows.count is None
    distinct_count = len(rows.distinct[0] if is_plain else np.unique(rows.y[rows.frequency > 0]))
    if distinct_count < max(k, 2):
        raise _create_variety_error(distinct_count, "distinct value", k)
    is_used = np.isfinite(value) & (rows.frequency > 0)
    if not is_used.all() and len(np.unique(value[is_used])) < 2:
        raise _create_support_error(family)
    step = rows.step
    if detect_heaping:
        step = max(step, compute_heaping_step(*rows.distinct, step))
    min_sd = MIN_SD_IN_STEPS * step * (len(rows.distinct[0]) > 1)
    entries = _mask_entries(value[None], rows.frequency[None], width[None])
    return DataSummary(*entries, np.array([rows.total], float), open_side[None], min_sd=min_sd)


def compact_rows(is_kept: np.ndarray, values: np.ndarray, fill: float, length: int) -> np.ndarray:
    """Move the kept entries of each row of `values` (row, entry, ...) to its front, and pad it."""
    values = np.broadcast_to(values, is_kept.shape + values.shape[2:])
    result = np.full((len(values), length, *values.shape[2:]), fill, values.dtype)
    result[np.arange(length) < is_kept.sum(axis=1, keepdims=True)] = values[is_kept]
    return result


def _mask_entries(
    value: np.ndarray, count: np.ndarray, width: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    is_used = np.isfinite(value) & (count > 0)
    value, count, width = (np.where(is_used, array, 0.0) for array in (value, count, width))
    return value, count / count.sum(axis=1, keepdims=True), width


def _get_open_side(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    return np.isposinf(upper).astype(np.int8) - np.isneginf(lower)


def _is_closed(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    return np.isfinite(lower) & np.isfinite(upper) & (lower < upper)


def _count_distinct(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    if (values[:, 1:] > values[:, :-1]).all():
        return mask.sum(axis=1)
    ordered = np.sort(np.where(mask, values, np.nan), axis=1)
    return mask.any(axis=1) + (ordered[:, 1:] > ordered[:, :-1]).sum(axis=1)


def _describe_support(family: Family) -> str:
    support = "a whole number from 0 up" if family.discrete else "always above 0"
    return f"a {family.name} is {support}"


def _create_magnitude_error() -> InputError:
    limits = f"{1 / MAX_MAGNITUDE:g} to {MAX_MAGNITUDE:g}"
    return InputError(f"the values' magnitude is beyond the limits of {limits}; rescale them")


def _create_count_error() -> InputError:
    return InputError(
        f"the total count is above the limit of {MAX_TOTAL_COUNT:g}; rescale the counts"
    )


def _create_support_error(family: Family) -> InputError:
    return InputError(f"the data have too few values above 0 for a {family.name} component")


def _create_variety_error(count: int, noun: str, k: int) -> TooFewData:
    return TooFewData(
        f"the data cannot support this model: they have {count} {noun}{'s' * int(count > 1)}, "
        f"and k = {k} needs at least {max(k, 2)}"
    )
