"""Quantities of a table's own individuals, for which the mixture only fills in the bins."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxmix.data.bins import Bins
from jaxmix.errors import InputError
from jaxmix.predictive.predictive import Predictive
from jaxmix.results.quantities import Quantities

MOST_STRETCH = 20


class WithinBins(Quantities):
    """Made by `Fit.within_bins`. Each draw has shares from the Bayesian bootstrap of the counts.

    If the table's mean is known, an open top bin is stretched so that each draw has that mean.
    """

    @cached_property
    def _cells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if not isinstance(self.data, Bins):
            raise InputError("within_bins needs a fit to one table of bins")
        (edges, count, _), draws = self.data.cells(), self.record.result.mode.size
        shares = np.broadcast_to(count, (draws, len(count)))
        if not self.data.shares:
            shares = np.random.default_rng(self.record.seed).gamma(shares)
        shares, stretch = shares / shares.sum(axis=1, keepdims=True), np.ones(draws)
        if self.data.mean is not None and count[-1] and not self.problem.family.discrete:
            # The mean is linear in the stretch.
            whole = super()._predictive()
            once, twice = (
                replace(whole, cells=(edges, shares, n * stretch)).mean() for n in (1, 2)
            )
            stretch = (1 + (self.data.mean - once) / (twice - once))[:, 0].clip(
                1 / MOST_STRETCH, MOST_STRETCH
            )
        return edges, shares, stretch

    def mode_count(self, at: Any = None) -> Any:
        raise InputError("within_bins has steps at the edges, so count the modes of the fit itself")

    def _predictive(self, at: Any = None, component: int | None = None) -> Predictive:
        if component is not None:
            raise InputError("a table's shares are those of the whole mixture, not of a component")
        return replace(super()._predictive(at), support=None, cells=self._cells)
