"""Tables as cells that cover the whole line, padded to a few sizes."""

from typing import NamedTuple, Self

import jax
import numpy as np

from jaxmix.arrays import Array
from jaxmix.data.bins_batch import BinArrays
from jaxmix.families import Family
from jaxmix.model.known_mean import KnownMean
from jaxmix.model.preprocessing import compact_rows

MAX_UNMERGED_CELLS = 48
"""Up to this many cells, tables with the same edges have one size, whichever bins are empty."""


class Cells(NamedTuple):
    """Arrays are (table, cell, ...). A padding cell lies at infinity, is empty and is not seen."""

    edges: Array
    """(table, cell + 1), on the link scale."""
    counts: Array
    is_seen: Array
    """In a target, None if every cell is."""
    known: Array | None
    mean: KnownMean | None

    def resize(self, cell_count: int) -> Self:
        """Add or remove padding cells."""
        change = cell_count - self.counts.shape[1]

        def resize_array(values: np.ndarray, fill: float = 0) -> np.ndarray:
            if values.ndim == 1 or change <= 0:
                return values if values.ndim == 1 else values[:, : values.shape[1] + change]
            padding = np.full((len(values), change, *values.shape[2:]), fill, values.dtype)
            return np.concatenate([values, padding], axis=1)

        resized = jax.tree.map(resize_array, self._replace(edges=None))
        return resized._replace(edges=resize_array(self.edges, np.inf))


class CellInfo(NamedTuple):
    """Arrays are (table,)."""

    padded_size: np.ndarray
    is_complete: np.ndarray
    """Whether values could have been recorded anywhere in the family's support."""
    has_gap: np.ndarray
    """Whether some interval is unseen, even one outside the family's support."""


def build_cells(bins: BinArrays, family: Family, merge: bool = True) -> tuple[Cells, CellInfo]:
    """Cut the line at every edge. With `merge`, each run of empty cells becomes one."""
    table_count, bin_count = bins.counts.shape
    # The odd candidates are the bins, and the even ones the intervals beside them.
    cuts = np.stack([bins.lower, bins.upper], axis=2).reshape(len(bins.lower), -1)
    cuts = np.pad(cuts, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
    candidate = np.arange(2 * bin_count + 1)[None]
    is_seen = candidate % 2 == 1
    is_seen[:, [0, -1]] = bins.outside == "empty"
    has_width = cuts[:, :-1] < cuts[:, 1:]
    has_gap = (has_width & ~is_seen).any(axis=1)
    exists = has_width & (family.link_edge(cuts[:, 1:]) > -np.inf)
    is_complete, possible_count = (is_seen | ~exists).all(axis=1), exists.sum(axis=1)

    length = possible_count.max()
    source = compact_rows(exists, candidate, 0, length)
    lower = compact_rows(exists, cuts[:, :-1], np.inf, length)
    is_seen = compact_rows(exists, is_seen, False, length)
    bin_index, is_bin = (source - 1) // 2, source % 2 == 1
    counts = np.take_along_axis(bins.counts, bin_index, 1) * is_bin
    is_empty = (counts == 0) & merge
    is_kept = np.broadcast_to(lower < np.inf, counts.shape).copy()
    is_kept[:, 1:] &= ~(is_empty[:, 1:] & is_empty[:, :-1] & (is_seen[:, 1:] == is_seen[:, :-1]))

    edges = compact_rows(is_kept, lower, np.inf, length + 1)
    counts, known = compact_rows(is_kept, counts, 0, length), None
    if bins.known is not None:
        known = np.take_along_axis(bins.known, bin_index[..., None], 1) * is_bin[..., None]
        known = compact_rows(is_kept, known, 0, length)
    cells = Cells(
        family.link_edge(edges),
        counts / counts.sum(axis=1, keepdims=True) if bins.shares else counts,
        compact_rows(is_kept, is_seen, False, length),
        known,
        None if bins.mean is None else KnownMean.from_cells(bins, edges, counts, family),
    )
    size = np.maximum(is_kept.sum(axis=1), np.minimum(possible_count, MAX_UNMERGED_CELLS))
    flags = (np.broadcast_to(flag, table_count) for flag in (is_complete, has_gap))
    return cells, CellInfo(compute_padded_size(size, 8), *flags)


def compute_padded_size(count: Array, min_step: int) -> Array:
    """Round up to a multiple of `min_step`, and to one of two sizes for each doubling."""
    return count + -count % np.maximum(min_step, 2 ** np.frexp(count)[1] // 4)
