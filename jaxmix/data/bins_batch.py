"""Many tables of counts as arrays."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from jaxmix.data.bins import Bins, check_bin_count, check_outside, compute_edge_tolerance
from jaxmix.errors import InputError


class BinArrays(NamedTuple):
    """Valid tables with the same number of bins, each in increasing order."""

    lower: np.ndarray
    """(table, bin), or (1, bin) if the tables share their edges. Likewise `upper`."""
    upper: np.ndarray
    counts: np.ndarray
    """(table, bin)"""
    outside: str
    shares: bool
    known: np.ndarray | None = None
    """(table, bin, component)"""
    mean: np.ndarray | None = None
    """(table,); NaN where it is not known."""

    @classmethod
    def from_bins(cls, tables: Sequence[Bins]) -> Self:
        """Stack tables that have the same `get_stacking_key`."""
        first = tables[0]
        return cls(
            np.array([table.lower for table in tables]),
            np.array([table.upper for table in tables]),
            np.array([table.count for table in tables]),
            first.outside,
            first.shares,
            None if first.known is None else np.array([table.known for table in tables]),
            None if first.mean is None else np.array([table.mean for table in tables]),
        )

    def take_tables(self, index: np.ndarray) -> Self:
        lower, upper = (e if len(e) == 1 else e[index] for e in (self.lower, self.upper))
        known, mean = (None if a is None else a[index] for a in (self.known, self.mean))
        return type(self)(lower, upper, self.counts[index], self.outside, self.shares, known, mean)


def get_stacking_key(bins: Bins) -> Hashable:
    """Equal for tables that fit in one `BinArrays`."""
    known_shape = None if bins.known is None else bins.known.shape
    return len(bins), bins.outside, bins.shares, known_shape, bins.mean is None


class BinsBatch(Mapping[Hashable, Bins]):
    """Many tables with the same number of bins, as a mapping from name to `Bins`.

    `Mixture.fit_many` processes it as arrays, with no Python call for each table. A table with
    invalid counts or edges fails alone there, and raises its `InputError` when it is looked up.

    Args:
        lower, upper: The edges, taken literally as in `Bins`. Each is (bin,) if the tables share
            it, or (table, bin).
        count: The counts, (table, bin). All three may be NumPy or JAX arrays, and are copied.
        outside: "empty" or "unseen"; see `Bins`.
        names: A distinct name for each table. The default is 0, 1, 2 and so on.
    """

    def __init__(
        self,
        lower: Any,
        upper: Any,
        count: Any,
        *,
        outside: str = "empty",
        names: Iterable[Hashable] | None = None,
    ) -> None:
        check_outside(outside)
        self.outside, self.count = outside, _copy_as_floats("count", count)
        if self.count.ndim != 2 or not self.count.shape[1]:
            raise InputError(f"count must have the shape (table, bin), not {self.count.shape}")
        table_count, bin_count = self.count.shape
        check_bin_count(bin_count)
        self.lower, self.upper = _copy_as_floats("lower", lower), _copy_as_floats("upper", upper)
        for name, edges in (("lower", self.lower), ("upper", self.upper)):
            if edges.shape not in ((bin_count,), self.count.shape):
                raise InputError(
                    f"{name} must have the shape {(bin_count,)} or {self.count.shape} to match "
                    f"count, not {edges.shape}"
                )
        if self.lower.ndim == self.upper.ndim == 1:
            # Invalid shared edges would fail every table, so they are reported at once.
            Bins(self.lower, self.upper, np.zeros(bin_count))
        self.names: Sequence[Hashable] = range(table_count)
        if names is not None:
            self.names = names.tolist() if hasattr(names, "tolist") else list(names)
            if len(self.names) != table_count or len(self._indices) != table_count:
                raise InputError(
                    f"names must hold a distinct name for each of the {table_count:,} tables, but "
                    f"has {len(self._indices):,} distinct names among {len(self.names):,}"
                )

    @cached_property
    def _indices(self) -> dict[Hashable, int]:
        return dict(zip(self.names, range(len(self.names)), strict=True))

    def split_tables(
        self, index: np.ndarray
    ) -> tuple[list[tuple[np.ndarray, BinArrays]], np.ndarray]:
        """Validate the tables at `index`.

        Returns:
            The valid tables with their indices, as one group of counts and one of shares; and the
            indices of the invalid tables.
        """
        edges = (e[None] if e.ndim == 1 else e[index] for e in (self.lower, self.upper))
        lower, upper = np.broadcast_arrays(*edges)
        order = np.argsort(lower, axis=1, kind="stable")
        lower, upper, counts = (
            np.take_along_axis(values, order, 1) for values in (lower, upper, self.count[index])
        )
        with np.errstate(invalid="ignore"):
            is_valid = ((lower < upper) & (counts >= 0) & (counts < np.inf)).all(axis=1)
            is_touching = np.abs(upper[:, :-1] - lower[:, 1:]) <= compute_edge_tolerance(
                lower, upper
            )
        upper[:, :-1] = np.where(is_touching, lower[:, 1:], upper[:, :-1])
        is_valid &= (upper[:, :-1] <= lower[:, 1:]).all(axis=1)
        has_shares, groups = (counts != np.floor(counts)).any(axis=1), []
        for shares in (False, True):
            if len(rows := np.flatnonzero(is_valid & (has_shares == shares))):
                arrays = BinArrays(lower, upper, counts, self.outside, shares)
                groups.append((index[rows], arrays.take_tables(rows)))
        return groups, index[~is_valid]

    def __getitem__(self, name: Hashable) -> Bins:
        index = self._indices[name]
        lower, upper = (e if e.ndim == 1 else e[index] for e in (self.lower, self.upper))
        return Bins(lower, upper, self.count[index], self.outside)

    def __contains__(self, name: object) -> bool:
        return name in self._indices

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.count)

    def __repr__(self) -> str:
        return f"<BinsBatch of {len(self):,} tables with {self.count.shape[1]:,} bins each>"


def _copy_as_floats(name: str, values: Any) -> np.ndarray:
    try:
        array = np.array(values, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers") from error
    array.flags.writeable = False
    return array
