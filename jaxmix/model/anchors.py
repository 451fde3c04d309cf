"""A fixed-size summary of each data set, at whose entries initial components are placed."""

from dataclasses import dataclass, field
from typing import Self

import jax
import numpy as np

from jaxmix.arrays import Array, take_rows
from jaxmix.model.blocks import STATIC
from jaxmix.model.peaks import Peaks, find_narrow_peaks
from jaxmix.model.preprocessing import DataSummary, compact_rows

MAX_ANCHORS = 512
"""For rows, and for tables with covariates. A single table keeps all its occupied bins."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Anchors:
    """Arrays are (dataset, anchor, ...), in increasing order of `value`, followed by padding."""

    value: Array
    """Standardised, as is `width`."""
    width: Array
    share: Array
    """0 for padding."""
    design_rows: Array
    """(dataset, anchor, term - 1): the location's standardised columns."""
    least_squares: Array
    """(dataset, term - 1): the slopes of a regression on those columns."""
    peaks: Peaks | None
    """Only for rows."""
    is_histogram: bool = field(metadata=STATIC)
    """Whether the anchors are the occupied bins of one table."""

    @classmethod
    def from_tables(cls, summary: DataSummary, length: int) -> Self:
        """For data sets of one table each, with at most `length` occupied bins."""
        entries = summary.standardize(summary.value), summary.width / summary.sd[:, None]
        value, width, share = (
            compact_rows(summary.share > 0, values, 0, length)
            for values in (*entries, summary.share)
        )
        return cls(value, width, share, np.zeros((*value.shape, 0)), value[:, :0], None, True)

    @classmethod
    def from_entries(
        cls,
        summary: DataSummary,
        design: np.ndarray,
        design_row: np.ndarray,
        min_width: np.ndarray | None = None,
    ) -> Self:
        """For one data set, whose entries have the rows `design_row` of the location's `design`.

        Of many entries, three quarters are taken at even quantiles, and the rest at even values,
        which keeps the outliers. Rows give each entry's `min_width`, on the link scale, and are
        searched for narrow peaks.
        """
        value, share = summary.standardize(summary.value)[0], summary.share[0]
        columns, slopes = np.zeros((len(value), 0)), np.zeros(0)
        if design.shape[1] > 1:
            columns, root = design[design_row, 1:], np.sqrt(share)
            slopes = np.linalg.lstsq(root[:, None] * (columns - share @ columns), root * value)[0]
        index = np.argsort(value)
        index = index[share[index] > 0]
        cumulative, peaks = np.cumsum(share[index]), None
        if min_width is not None:
            exact = index[summary.width[0, index] == 0]
            count = share[exact] * summary.sample_size
            peaks = find_narrow_peaks(value[exact], count, min_width[exact] / summary.sd)
        if len(index) > MAX_ANCHORS:
            levels = (np.arange(3 * MAX_ANCHORS // 4) + 0.5) / (3 * MAX_ANCHORS // 4)
            grid = np.linspace(value[index[0]], value[index[-1]], MAX_ANCHORS // 4)
            kept = np.union1d(
                np.searchsorted(cumulative, levels), np.searchsorted(value[index], grid)
            )
            index, cumulative = index[kept], cumulative[kept]

        def pad(values: np.ndarray) -> np.ndarray:
            return compact_rows(np.ones((1, len(index)), bool), values[None], 0, MAX_ANCHORS)

        width, share = summary.width[0, index] / summary.sd, np.diff(cumulative, prepend=0)
        value, columns = pad(value[index]), pad(columns[index])
        return cls(value, pad(width), pad(share), columns, slopes[None], peaks, is_histogram=False)

    @property
    def count(self) -> Array:
        """(dataset, 1)"""
        return (self.share > 0).sum(axis=1, keepdims=True)

    def select_by_weight(self, weight: Array, level: Array) -> Array:
        """The anchors at the quantiles `level` (dataset, n) of `weight` (dataset, anchor)."""
        cumulative = weight.cumsum(axis=1)
        return (cumulative[..., None] < (level * cumulative[:, -1:])[:, None]).sum(axis=1)

    def select_by_value(self, fraction: Array) -> Array:
        """The first anchors beyond each `fraction` (dataset, n) of the data's range."""
        low, high = self.value[:, :1], take_rows(self.value, self.count - 1)
        is_below = self.value[..., None] < (low + fraction * (high - low))[:, None]
        return (is_below & (self.share > 0)[..., None]).sum(axis=1)
