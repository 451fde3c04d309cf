"""From a table's parsed classes and counts to the checked `Bins` of each of its data sets."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxmix.data.bins import Bins, Tables, describe_bin
from jaxmix.data.columns import InvalidCell, raise_for_invalid_rows, to_floats, to_search_key
from jaxmix.errors import InputError
from jaxmix.readers.classes import NominalClasses
from jaxmix.readers.counts import CountReader
from jaxmix.readers.edges import (
    compute_edges_around_midpoints,
    compute_edges_between_cuts,
    fill_gaps,
    resolve_rounding,
)
from jaxmix.readers.groups import Groups
from jaxmix.readers.labels import format_cell, is_date
from jaxmix.readers.subtotals import find_subtotals, matches_sum

TOTAL = re.compile(
    r"(?i)\b(sub)?tota+le?s?\b|gesamt|^\W*(sum|summe|all|alle|ensemble)\W*$|^all (?!other)\D*$"
)


class Binning(NamedTuple):
    """What depends only on a data set's sequence of classes. Positions are among its rows."""

    template: Bins
    """With the edges and the notes."""
    rows: np.ndarray
    """Those that give the counts, in increasing order of class."""
    slots: np.ndarray
    """The bin of each. The other bins are empty."""
    non_classes: list[int]
    subtotals: list[tuple[int, np.ndarray]]


@dataclass
class BinReader:
    """The whole table is parsed once, and each distinct sequence of classes is resolved once."""

    table: pd.DataFrame
    classes: NominalClasses
    counts: CountReader
    notes: tuple[str, ...]
    rounding: str
    outside: str
    total: Any
    dropped: set[str]
    known: list[str]
    mean: Any
    is_grouped: bool
    _binnings: dict[bytes, Binning] = field(default_factory=dict)

    @cached_property
    def _is_dropped(self) -> np.ndarray:
        return np.array([to_search_key(cell) in self.dropped for cell in self.classes.cells])

    @cached_property
    def is_class(self) -> np.ndarray:
        """For each distinct class."""
        return ~(np.isnan(self.classes.lower) | np.isnan(self.classes.upper) | self._is_dropped)

    @cached_property
    def _closed_classes(self) -> np.ndarray | None:
        """Those of all the groups, each of which may leave out its empty ones."""
        edges = np.column_stack([self.classes.lower, self.classes.upper])
        return np.unique(edges[np.isfinite(edges).all(axis=1)], axis=0) if self.is_grouped else None

    def read_tables(self, rows: np.ndarray, names: list[str]) -> Tables:
        covariates, tables = self.table[names].iloc[rows], []
        for name in names:
            raise_for_invalid_rows(covariates[name], covariates[name].isna().to_numpy())
        codes = covariates.groupby(names, sort=False, observed=True).ngroup()
        for index in Groups(codes, lambda index: index).values():
            try:
                tables.append(self.read_bins(rows[index]))
            except InputError as error:
                values = ", ".join(f"{name} {covariates[name].iloc[index[0]]}" for name in names)
                raise InputError(f"{values}: {error}") from error
        return Tables(tuple(tables), covariates.drop_duplicates())

    def read_bins(self, rows: np.ndarray) -> Bins:
        mean, total = self._get_scalar(self.mean, rows), self._get_scalar(self.total, rows)
        key = self.classes.codes[rows].tobytes()
        if self.classes.role in ("lower", "upper"):
            key += np.isnan(self.counts.values[rows]).tobytes()
        if key not in self._binnings:
            self._binnings[key] = self._resolve_classes(rows)
        template, positions, slots, non_classes, subtotals = self._binnings[key]
        notes, dropped_count = self._check_skipped(rows, rows[positions], non_classes)
        for position, parts in subtotals:
            self._check_subtotal(rows[position], rows[parts])
        rows, count, known = rows[positions], np.zeros(len(template)), None
        count[slots], remainder = self.counts.read_counts(rows, total, dropped_count)
        if self.known:
            known = np.zeros((len(template), len(self.known)))
            known[slots] = np.transpose(
                [to_floats(self.table[n].iloc[rows], 0) for n in self.known]
            )
        if remainder and self.classes.role == "upper" and template.upper[-1] < np.inf:
            edges = np.append(template.lower, template.upper[-1]), np.append(template.upper, np.inf)
            template = Bins(
                *edges, count := np.append(count, remainder), self.outside, notes=template.notes
            )
        return template.with_counts(
            count, self.counts.shares, known, mean, (*template.notes, *notes)
        )

    def _get_scalar(self, given: Any, rows: np.ndarray) -> Any:
        """A column's may be repeated in every row, written once, or left blank."""
        if not isinstance(given, str):
            return given
        values = np.unique(to_floats(self.table[given].iloc[rows].dropna()))
        if len(values) > 1:
            raise InputError(f"column {given!r} must hold one value for each table")
        return float(values[0]) if len(values) else None

    def _resolve_classes(self, rows: np.ndarray) -> Binning:
        codes, role, notes = self.classes.codes[rows], self.classes.role, list(self.notes)
        positions, non_classes = (np.flatnonzero(self.is_class[codes] == b) for b in (True, False))
        # A cell that is not understood is a likelier cause than the gap which it leaves.
        self._check_skipped(
            rows, rows[positions], non_classes.tolist(), only_invalid=len(positions) > 0
        )
        if not len(positions):
            raise InputError("the table has no rows with a class of numbers")
        lower, upper, is_strict = (a[codes] for a in self.classes[1:4])
        positions = self._sort_classes(rows, positions, lower, upper)
        subtotals = []
        if role == "classes" and not self.counts.cumulative:
            nested = find_subtotals(lower[positions], upper[positions], is_strict[positions])
            subtotals = [(int(positions[index]), positions[parts]) for index, parts in nested]
            positions = np.delete(positions, [index for index, _ in nested])
            notes += [f"skipped {len(nested)} subtotal{'s' * (len(nested) > 1)}"] * bool(nested)
        lower, upper, is_strict = lower[positions], upper[positions], is_strict[positions]

        if role == "midpoint":
            lower, upper = compute_edges_around_midpoints(lower)
        elif role != "classes":
            cuts, end = (upper, 0) if role == "upper" else (lower, -1)
            lower, upper = compute_edges_between_cuts(cuts, role)
            notes.append(f"each class reaches from its {role} edge to the next class")
            if (
                len(cuts) > 1
                and np.isfinite(cuts[end])
                and self.counts.is_blank(rows[positions[end]])
            ):
                # An outermost edge with no count closes the table.
                positions, lower, upper = (np.delete(a, end) for a in (positions, lower, upper))
        if (is_infinite := np.isposinf(lower) | np.isneginf(upper)).any():
            row = self.table.index[rows[positions[is_infinite.argmax()]]]
            raise InputError(f"row {row}: the class lies wholly at infinity")
        if self.rounding != "exact" and role == "classes":
            lower, upper, more = resolve_rounding(
                lower, upper, is_strict, self.rounding, self._closed_classes
            )
            notes += more
        elif self.rounding != "exact":
            lower, upper, more = fill_gaps(lower, upper)
            notes += more
        sides = ["below"] * bool(np.isinf(lower).any()) + ["above"] * bool(np.isinf(upper).any())
        notes.append("open " + " and ".join(sides) if sides else "closed at both ends")
        template = Bins(lower, upper, np.zeros(len(lower)), self.outside, notes=tuple(notes))
        slots = np.searchsorted(template.lower, lower[: len(positions)])
        return Binning(template, positions, slots, non_classes.tolist(), subtotals)

    def _sort_classes(
        self, rows: np.ndarray, positions: np.ndarray, lower: np.ndarray, upper: np.ndarray
    ) -> np.ndarray:
        if len(reversed_edges := positions[lower[positions] > upper[positions]]):
            i = reversed_edges[0]
            raise InputError(
                f"row {self.table.index[rows[i]]}: the lower edge {lower[i]:.10g} is above the "
                f"upper edge {upper[i]:.10g}"
            )
        keys = lower[positions], upper[positions]
        positions = positions[np.lexsort(keys if self.classes.role == "upper" else keys[::-1])]
        lower, upper = lower[positions], upper[positions]
        if (is_repeated := (lower[1:] == lower[:-1]) & (upper[1:] == upper[:-1])).any():
            i = np.argmax(is_repeated)
            raise InputError(
                f"the bin {describe_bin(lower[i], upper[i])} appears more than once; if a column "
                "tells the tables apart, name it with by= (--by)"
                f"{', which takes several' if self.is_grouped else ''}"
                ", or select one with where= or rows= (--where, --rows)"
            )
        return positions

    def _check_subtotal(self, row: int, parts: np.ndarray) -> None:
        total, counts = self.counts.values[row], np.nan_to_num(self.counts.values[parts])
        if not matches_sum(np.nan_to_num(total), counts):
            code = self.classes.codes[row]
            name = describe_bin(self.classes.lower[code], self.classes.upper[code])
            raise InputError(
                f"row {self.table.index[row]}: the bin {name} overlaps {len(parts)} finer ones, "
                f"but has {total:.10g} and not their sum {counts.sum():.10g}; correct it, or "
                "leave it out with drop= (--drop)"
            )

    def _check_skipped(
        self,
        rows: np.ndarray,
        class_rows: np.ndarray,
        non_classes: list[int],
        only_invalid: bool = False,
    ) -> tuple[list[str], float]:
        """Each such row must be a total, empty or dropped. Returns notes and the count dropped."""
        if not non_classes:
            return [], 0.0
        skipped = rows[non_classes]
        counts, codes = np.nan_to_num(self.counts.values[skipped]), self.classes.codes[skipped]
        class_sum, dropped_count = (
            np.nansum(self.counts.values[class_rows]),
            counts[self._is_dropped[codes]].sum(),
        )
        sums = (
            (class_sum, class_sum + dropped_count, (class_sum + counts.sum()) / 2)
            if len(class_rows) > 1
            else ()
        )
        notes = []
        for row, code, count in zip(skipped, codes, counts, strict=True):
            cell, number = self.classes.cells[code], self.table.index[row]
            text = "" if pd.isna(cell) else format_cell(cell)
            if self._is_dropped[code]:
                pass
            elif isinstance(cell, InvalidCell) and not TOTAL.search(text):
                raise InputError(f"row {number} has {cell.cause}")
            elif is_date(text):
                raise InputError(
                    f"row {number}: '{text}' is a date, perhaps made from a class by a "
                    "spreadsheet; format the column as text and type it again"
                )
            elif TOTAL.search(text) or (count in sums and not re.search(r"\d", text)):
                if count and count not in sums and not self.counts.cumulative:
                    notes.append(
                        f"the classes sum to {class_sum:.10g}, but '{text}' has {count:.10g}"
                    )
            elif re.search(r"\d", text) or (
                not only_invalid and (count or self.counts.has_digits(row))
            ):
                raise InputError(
                    f"row {number}: '{text}' is not a class of numbers; say what it means with "
                    "relabel= (--relabel), or leave it out with drop= (--drop)"
                )
            notes.append(f"skipped '{text}'" if text else "skipped a row with no class")
        return list(dict.fromkeys(notes)), dropped_count
