"""Observations one a row, with the columns that formulas may use."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from jaxmix.data.bins import Bins, Tables


@dataclass(frozen=True, eq=False)
class Rows:
    """The values `y` of the column `name`, and the other columns. Made by `read_rows`."""

    name: str
    y: np.ndarray
    """For a row that is known only to an interval, its middle or its finite end."""
    covariates: pd.DataFrame
    count: np.ndarray | None = None
    """How many observations each row stands for, if not one."""
    ends: np.ndarray | None = None
    """(rows, 2), if any row is known only to an interval. They are equal for an exact row."""
    notes: tuple[str, ...] = ()
    """What was assumed in reading the table."""

    def __len__(self) -> int:
        return len(self.y)

    @property
    def frequency(self) -> np.ndarray:
        return np.ones(len(self)) if self.count is None else self.count

    @property
    def total(self) -> int:
        return len(self) if self.count is None else int(self.count.sum())

    @property
    def exact(self) -> np.ndarray:
        return np.ones(len(self), bool) if self.ends is None else self.ends[:, 0] == self.ends[:, 1]

    def histogram(self, log: bool = False, is_discrete: bool = False) -> Bins:
        """The values in bins of equal width, or of about equal width in the log of y.

        Each edge lies half-way between two values that could have been recorded, which with
        `is_discrete` are the integers.
        """
        low, high = self.y.min(), self.y.max()
        step = self.step if self.ends is None else min(self.step, (high - low) / 10)
        low, step = (np.floor(low), 1) if is_discrete else (low, step)
        count = np.clip(2 * self.total ** (1 / 3), 10, 80)
        if log:
            steps = np.round((np.geomspace(low, high, int(count) + 1) - low) / step)
            steps = np.unique(np.append(steps[:-1], steps[-1] + 1))
        else:
            width = np.ceil((high - low) / count / step)
            steps = width * np.arange(((high - low) / step + 0.5) // width + 2)
        edges = low + step * (steps - 0.5)
        # A step too fine for floating point must not leave the outermost values out.
        edges[0], edges[-1] = min(edges[0], low), max(edges[-1], high)
        return Bins(edges[:-1], edges[1:], np.histogram(self.y, edges, weights=self.count)[0])

    @cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct exact values, and how often each occurs."""
        if self.count is None and self.ends is None:
            values, count = np.unique(self.y, return_counts=True)
        else:
            values, inverse = np.unique(self.y[self.exact], return_inverse=True)
            count = np.bincount(inverse, self.frequency[self.exact])
        if not len(values):
            return values, count
        # Values that differ by floating-point error alone are one value.
        first = np.flatnonzero(np.diff(values, prepend=-np.inf) > 1e-14 * np.abs(values).max())
        return values[first], np.add.reduceat(count, first)

    @property
    def step(self) -> float:
        """The finest step to which the values were rounded."""
        values, count = self.distinct
        tied = count > 1
        # Where nearly every row is tied, a few typed with more digits must not hide the step. The
        # commonest value is left out of that test: it may be a heap of zeros.
        if tied.sum() >= 8 and count[~tied].sum() <= 0.01 * (count.sum() - count.max()):
            values = values[tied]
        return float(np.diff(values).min()) if len(values) > 1 else 1.0

    def __repr__(self) -> str:
        return f"<Rows: {len(self):,} values of {self.name!r}; beside {list(self.covariates)}>"


Data = Bins | Tables | Rows
