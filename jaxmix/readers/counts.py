"""A table's counts, from columns that may be blank, cumulative or percentages."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxmix.data.columns import coerce_to_floats, raise_for_invalid_rows
from jaxmix.errors import InputError

_NO_COUNT = re.compile(r"[-\u2013\u2014.:x*]*")


@dataclass
class CountReader:
    """`columns` are added together. The others are as in `read_bins`."""

    columns: list[pd.Series]
    is_percent: bool
    missing: str
    cumulative: bool
    shares: bool

    @cached_property
    def _parts(self) -> np.ndarray:
        return np.array([coerce_to_floats(column) for column in self.columns])

    @cached_property
    def values(self) -> np.ndarray:
        """For every row; NaN where a cell is not a number."""
        return self._parts.sum(axis=0)

    @cached_property
    def _is_plain(self) -> np.ndarray:
        """Whether each row is a count that needs no conversion and no other check."""
        is_whole = (
            (self._parts >= 0) & np.isfinite(self._parts) & (self._parts == self._parts.round())
        )
        return is_whole.all(axis=0) & (not self.cumulative and not self.is_percent)

    def is_blank(self, row: int) -> bool:
        return all(pd.isna(column.iloc[row]) for column in self.columns)

    def has_digits(self, row: int) -> bool:
        """In a cell that is not a number."""
        cells = (str(column.iloc[row]) for column in self.columns)
        return bool(np.isnan(self.values[row]) and any(re.match(r"\d", cell) for cell in cells))

    def read_counts(
        self, rows: np.ndarray, total: Any, dropped_count: float
    ) -> tuple[np.ndarray, float]:
        """For rows in order of class. Also what cumulative percentages leave beyond them."""
        count, remainder, name = self.values[rows], 0.0, self.columns[0].name
        if total is None and self._is_plain[rows].all() and count.any():
            return count, remainder
        parts = zip(self.columns, self._parts, strict=True)
        count = np.sum([self._fill_missing(c, part[rows], rows) for c, part in parts], axis=0)
        if self.cumulative:
            is_rising = count[-1] >= count[0]
            remainder = max(round(100 - count[-1], 10), 0) if is_rising and self.is_percent else 0
            count = np.diff(count, prepend=0) if is_rising else -np.diff(count, append=0)
            if (count < 0).any():
                raise InputError(f"column {name!r} both rises and falls, so it is not cumulative")
        if not count.any():
            raise InputError("all the counts are zero")
        if total is not None:
            scaled = _convert_percentages(np.append(count, remainder), dropped_count, total)
            return scaled[:-1], scaled[-1]
        if not self.shares and (self.is_percent or (count % 1).any()):
            i = np.argmax(count % 1 != 0)
            value = (
                "percentages" if self.is_percent else f"{count[i]:g}, which is not a whole number,"
            )
            may_be_thousands = not self.is_percent and ((count * 100).round(6) % 1).any()
            raise InputError(
                f"column {name!r} has {value} in row {self.columns[0].index[rows[i]]}; give the "
                "sample size with total= (--total), or with none, pass shares=True (--shares)"
                + '; if the point is for thousands, pass decimal="," (--decimal ,)'
                * bool(may_be_thousands)
            )
        return count, remainder

    def _fill_missing(self, column: pd.Series, count: np.ndarray, rows: np.ndarray) -> np.ndarray:
        for row in rows[~np.isfinite(count)]:
            if not (pd.isna(cell := column.iloc[row]) or _NO_COUNT.fullmatch(str(cell))):
                raise_for_invalid_rows(column.iloc[[row]], np.ones(1, bool))
            if self.missing != "zero":
                raise InputError(
                    f"column {column.name!r} is blank or missing in row {column.index[row]}; "
                    'if that means none, pass missing="zero" (--missing zero)'
                )
        if (count < 0).any():
            row = column.index[rows[np.argmax(count < 0)]]
            raise InputError(
                f"column {column.name!r} has the negative count {count[count < 0][0]:g} "
                f"in row {row}"
            )
        return np.nan_to_num(count)


def _convert_percentages(share: np.ndarray, dropped_share: float, total: Any) -> np.ndarray:
    """Percentages or fractions, which may miss their whole by their rounding."""
    if not isinstance(total, int | float | np.number) or not 1 <= total < 2**53 or float(total) % 1:
        raise InputError(f"total must be a whole number from 1 up, not {total!r}")
    whole = share.sum() + dropped_share
    if not (abs(whole - 100) <= 5 or abs(whole - 1) <= 0.05):
        raise InputError(f"with total=, the values must sum to 100 or to 1, not to {whole:g}")
    return np.diff(np.round(np.cumsum(share) * total / whole), prepend=0)
