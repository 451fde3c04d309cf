"""Counts in intervals."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jaxmix.errors import InputError

MAX_BINS = 20_000


@dataclass(frozen=True, eq=False, init=False)
class Bins:
    """Counts of values between edges that are taken literally. The ends may be infinite.

    With `outside="empty"` the table is complete: nothing fell beyond its ends. With "unseen",
    values beyond the ends could not be recorded, so the mixture is truncated there. A gap
    between two bins is always unseen. The bins are kept in increasing order.

    `known` is (bins, components): how many of each bin's count are known to be of each component.
    `mean` is the mean of the table's values. `shares` says that the counts are only proportions,
    such as masses or percentages, which is taken for granted if they are not whole numbers.
    """

    lower: np.ndarray
    upper: np.ndarray
    count: np.ndarray
    outside: str
    known: np.ndarray | None
    mean: float | None
    shares: bool
    notes: tuple[str, ...] = field(repr=False)
    """What was assumed in reading the table."""

    def __init__(
        self,
        lower: Any,
        upper: Any,
        count: Any,
        outside: str = "empty",
        *,
        known: Any = None,
        mean: float | None = None,
        shares: bool = False,
        notes: tuple[str, ...] = (),
    ) -> None:
        check_outside(outside)
        try:
            table = np.array([lower, upper, count], dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError("lower, upper and count must be numbers, equally many") from error
        if table.ndim != 2 or table.size == 0:
            raise InputError("lower, upper and count must each be a non-empty list of numbers")
        check_bin_count(table.shape[1])
        order = np.argsort(table[0], kind="stable")
        table = table[:, order]
        _validate_bins(*table)
        table.flags.writeable = False
        self.__dict__.update(lower=table[0], upper=table[1], count=table[2], outside=outside)
        self.__dict__.update(shares=bool(shares or (table[2] % 1).any()), notes=notes)
        self.__dict__["known"] = None if known is None else _validate_known(self, known, order)
        self.__dict__["mean"] = None if mean is None else _validate_mean(self, mean)

    def with_counts(
        self,
        count: np.ndarray,
        shares: bool,
        known: Any,
        mean: float | None,
        notes: tuple[str, ...],
    ) -> "Bins":
        """The same bins with other counts, in their order, which the caller has validated."""
        bins, count.flags.writeable = object.__new__(Bins), False
        bins.__dict__.update(self.__dict__, count=count, shares=shares, notes=notes)
        if known is not None:
            bins.__dict__["known"] = _validate_known(bins, known, np.arange(len(count)))
        if mean is not None:
            bins.__dict__["mean"] = _validate_mean(bins, mean)
        return bins

    def __len__(self) -> int:
        return len(self.count)

    @property
    def total(self) -> Any:
        return float(self.count.sum()) if self.shares else int(self.count.sum())

    @property
    def tables(self) -> tuple["Bins", ...]:
        """As for `Tables`, of which this is the case of one."""
        return (self,)

    @property
    def covariates(self) -> pd.DataFrame:
        return pd.DataFrame(index=[1])

    def cells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The whole line cut at every edge: edges (n + 1), counts (n) and which cells are seen."""
        edges = np.unique(np.concatenate([[-np.inf], self.lower, self.upper, [np.inf]]))
        at = np.searchsorted(edges, self.lower)
        count, seen = np.zeros(len(edges) - 1), np.zeros(len(edges) - 1, dtype=bool)
        count[at], seen[at] = self.count, True
        if self.outside == "empty":
            seen[[0, -1]] = True
        return edges, count, seen


@dataclass(frozen=True, eq=False)
class Tables:
    """Several tables for one model, with a row of covariates each. Made by `read_bins`.

    `lower`, `upper` and `count` run through all the tables in turn.
    """

    tables: tuple[Bins, ...]
    covariates: pd.DataFrame

    def __post_init__(self) -> None:
        if (
            len(
                {
                    (table.shares, table.outside, getattr(table.known, "shape", ())[1:])
                    for table in self.tables
                }
            )
            > 1
        ):
            raise InputError("the tables of one model must agree in shares, outside and known")
        if len(self.covariates) != len(self.tables):
            raise InputError("the covariates must have one row for each table")

    @classmethod
    def from_bins(cls, tables: Iterable[Bins]) -> "Tables":
        """With no covariates."""
        tables = tuple(tables)
        return cls(tables, pd.DataFrame(index=range(len(tables))))

    def _concatenate(self, name: str) -> np.ndarray:
        return np.concatenate([getattr(table, name) for table in self.tables])

    lower = property(lambda self: self._concatenate("lower"))
    upper = property(lambda self: self._concatenate("upper"))
    count = property(lambda self: self._concatenate("count"))
    known = property(
        lambda self: None if self.tables[0].known is None else self._concatenate("known")
    )
    total = property(lambda self: sum(table.total for table in self.tables))
    outside = property(lambda self: self.tables[0].outside)
    shares = property(lambda self: self.tables[0].shares)
    notes = property(lambda self: tuple(dict.fromkeys(n for t in self.tables for n in t.notes)))

    def __len__(self) -> int:
        return sum(map(len, self.tables))

    def __repr__(self) -> str:
        return f"<{len(self.tables):,} tables, by {list(self.covariates)}>"


Binned = Bins | Tables


def get_table_indices(data: Binned) -> np.ndarray:
    """The table of each bin."""
    return np.arange(len(data.tables)).repeat([len(table) for table in data.tables])


def _validate_known(bins: Bins, known: Any, order: np.ndarray) -> np.ndarray:
    try:
        known = np.array(known, float)
    except (TypeError, ValueError):
        known = np.zeros(0)
    if known.ndim != 2 or len(known) != len(bins) or not ((known >= 0) & (known % 1 == 0)).all():
        raise InputError("known must hold a whole count for each bin and each component")
    known = known[order]
    if not bins.shares and (over := known.sum(axis=1) > bins.count).any():
        i = np.argmax(over)
        raise InputError(
            f"the bin {describe_bin(bins.lower[i], bins.upper[i])} has {known[i].sum():g} of known "
            f"component, but a count of {bins.count[i]:g}, which must include them"
        )
    if known[bins.count == 0].any():
        raise InputError("an empty bin cannot hold individuals of known component")
    return known


def _validate_mean(bins: Bins, mean: Any) -> float:
    is_occupied = bins.count > 0
    with np.errstate(invalid="ignore"):
        low, high = (
            bins.count[is_occupied] @ e[is_occupied] / bins.total for e in (bins.lower, bins.upper)
        )
    if not isinstance(mean, Real) or not low < float(mean) < high:
        raise InputError(f"these counts need a mean from {describe_bin(low, high)}, not {mean}")
    return float(mean)


def check_bin_count(bin_count: int) -> None:
    if bin_count > MAX_BINS:
        raise InputError(f"a table may have up to {MAX_BINS:,} bins, not {bin_count:,}")


def check_outside(outside: str) -> None:
    if outside not in ("empty", "unseen"):
        raise InputError(f'outside must be "empty" or "unseen", not {outside!r}')


def describe_bin(lower: float, upper: float) -> str:
    return f"{lower:.10g} to {upper:.10g}"


def compute_edge_tolerance(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """How far apart floating point alone may set the edges of each two neighbouring bins."""
    edges = [lower[..., :-1], upper[..., :-1], upper[..., 1:]]
    return 1e-13 * np.abs(np.nan_to_num(edges, posinf=0, neginf=0)).max(axis=0)


def _validate_bins(lower: np.ndarray, upper: np.ndarray, count: np.ndarray) -> None:
    for bad, problem in [
        (~(lower < upper), "needs a lower edge that is below its upper edge"),
        (~np.isfinite(count), "has the count {:g}, which is not a finite number"),
        (count < 0, "has the negative count {:g}"),
    ]:
        if bad.any():
            i = np.argmax(bad)
            name = describe_bin(lower[i], upper[i])
            raise InputError(f"the bin {name} {problem.format(count[i])}")
    # Edges computed as `left + width` miss the next bin by a rounding error.
    touching = np.isclose(upper[:-1], lower[1:], rtol=0, atol=compute_edge_tolerance(lower, upper))
    upper[:-1][touching] = lower[1:][touching]
    if (overlap := upper[:-1] > lower[1:]).any():
        i = np.argmax(overlap)
        first, second = (describe_bin(lower[j], upper[j]) for j in (i, i + 1))
        raise InputError(f"the bins {first} and {second} overlap")
