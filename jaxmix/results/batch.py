"""The fits of one model to many data sets."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import batched, compress, islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxmix.data.columns import to_list
from jaxmix.errors import InputError
from jaxmix.posterior.batch import PosteriorBatch
from jaxmix.results.batch_posterior import stack_posterior_batches, stack_posteriors
from jaxmix.results.batch_quantities import BatchQuantities
from jaxmix.results.fit import Fit
from jaxmix.results.summary import widen

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PANELS, MOST_PANELS = 24, 200
FITS_PER_BLOCK = 4096
"""Draws that were not kept are computed again for this many data sets at a time."""


class FitSource:
    """Where a batch gets the fits of the data sets that did not fail."""

    def get_fit(self, name: Hashable) -> Fit:
        raise NotImplementedError

    def restore_draws(self, names: Sequence[Hashable]) -> "FitSource":
        """A source that has the draws of `names` at hand."""
        return self

    def get_posteriors(self, names: Sequence[Hashable]) -> list[PosteriorBatch] | None:
        """The draws as arrays, indexed by position in `names`, if the source holds them so."""
        return None


class Batch(BatchQuantities):
    """Maps each data set's name to its `Fit`. Made by `Mixture.fit_many`.

    Looking up a data set that failed raises its error. Its methods for quantities are described in
    `BatchQuantities`.
    """

    def __init__(self, names: Sequence[Hashable], table: pd.DataFrame, source: FitSource) -> None:
        self._names, self._table, self._source = names, table, source

    def summary(self) -> pd.DataFrame:
        """One row a data set: its status, its diagnostics, and each parameter's mean and sd."""
        return self._table.copy()

    @property
    def converged(self) -> np.ndarray:
        """Whether each data set's status is "ok", in the batch's order."""
        return (self._table["status"] == "ok").to_numpy(bool, copy=True)

    @property
    def identified(self) -> np.ndarray:
        """Whether each data set's components can be told apart. False for one that failed."""
        return self._table["identified"].to_numpy(bool, copy=True)

    @cached_property
    def posterior(self) -> xr.Dataset:
        """The draws, over (dataset, chain, draw, component) and any terms; NaN for a failure.

        `concentration` and `effective_size` are NaN for a table that was fitted as a multinomial.

        Raises:
            InputError: If the data sets have different terms, or none could be fitted.
        """
        is_fitted, index = self._statuses != "failed", self._table.index
        if not (names := list(compress(self._names, is_fitted))):
            raise InputError("no data set of this batch could be fitted; summary() has the causes")
        if (posteriors := self._source.get_posteriors(names)) is not None:
            return stack_posterior_batches(posteriors, np.flatnonzero(is_fitted), index)
        each = (self._source.get_fit(name).posterior for name in names)
        return stack_posteriors(each, np.flatnonzero(is_fitted), index)

    def status(self, name: Hashable) -> str:
        """One of "ok", "not converged" and "failed"."""
        if name not in self:
            raise KeyError(f"{name!r} is not among the names, which begin {[*islice(self, 3)]}")
        return self._statuses[self._positions[name]]

    @cached_property
    def _statuses(self) -> np.ndarray:
        return self._table["status"].to_numpy(object)

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return dict(zip(self._names, range(len(self._names)), strict=True))

    def _split_into_blocks(self) -> Iterator["Batch"]:
        for names in batched(self._names, FITS_PER_BLOCK):
            block = self._only(names)
            fitted = list(compress(names, block._statuses != "failed"))
            yield Batch(names, block._table, self._source.restore_draws(fitted))

    def plot(
        self, names: Iterable[Hashable] | None = None, axes: Any = None, *, log: bool | None = None
    ) -> "Figure":
        """A small panel for each of the named fits.

        By default there are up to 24, and those that did not converge come first.
        """
        from jaxmix.results import pictures

        return pictures.multiples(self, self._panels(names), axes, pictures.distribution, log)

    def plot_gate(
        self, covariate: str, names: Iterable[Hashable] | None = None, axes: Any = None
    ) -> "Figure":
        """As `plot`, with the weights against a covariate, and their crossings."""
        from jaxmix.results import pictures

        return pictures.multiples(self, self._panels(names), axes, pictures.gate, covariate)

    def _panels(self, names: Any) -> list[Any]:
        names = self._to_show() if names is None else to_list(names)
        if not 0 < len(names) <= MOST_PANELS:
            raise InputError(f"a figure takes from 1 to {MOST_PANELS} fits, not {len(names):,}")
        return names

    def _to_show(self) -> list[Hashable]:
        fitted = [name for name in self if self.status(name) != "failed"]
        return sorted(fitted, key=lambda name: self.status(name) == "ok")[:PANELS]

    def report(self, path: str | os.PathLike) -> None:
        """Write one self-contained HTML page, with the summary, the checks and some pictures."""
        from jaxmix.results import report

        table = beside_status(self.summary(), self._widened({}, 0.95))
        report.write(path, report.of_batch(self, self._with_goodness(table), 0.95))

    def _with_goodness(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table with a row for each data set, and now the columns of `goodness` too."""
        if "p_value" in table or self._example() is None:
            return table
        return beside_status(table, [self.goodness().drop(columns="status")])

    def _describe_poor_fits(self, table: pd.DataFrame | None = None) -> str:
        """Empty if the column "poor" of `table`, by default the summary, marks none."""
        if not (count := (self._table if table is None else table)["poor"].eq(True).sum()):
            return ""
        return (
            f"The model does not fit {count:,} of the {len(self):,} data sets, whose intervals are "
            "too narrow. The column 'poor' marks them."
        )

    def _describe_caveats(self) -> list[str]:
        """What the summary's columns say of the fits beyond their status."""
        table = self._table[self._statuses != "failed"]
        counts = {
            "components that are not identified (column 'identified')": ~table["identified"].astype(
                bool
            ),
            "several modes (column 'modes')": table["modes"] > 1,
            "the overdispersed likelihood (column 'overdispersed')": table["overdispersed"],
        }
        return [f"Fits with {text}: {mask.sum():,}." for text, mask in counts.items() if mask.any()]

    def _example(self) -> Fit | None:
        """Where each data set has its own k, one with the largest."""
        fitted = [name for name in self if self.status(name) != "failed"]
        if fitted and "k" in self._table:
            return self[self._names[self._table["k"].fillna(0).argmax()]]
        return self[fitted[0]] if fitted else None

    def _widened(self, quantities: dict[str, Callable], prob: float) -> list[pd.DataFrame]:
        """Columns for each quantity, and for a gate's crossings."""

        def others(fit: Fit | None) -> list[str]:
            names = fit.gate_covariates if fit else []
            return [name for name in names if f"crossing={name}" not in quantities]

        def crossings(fit: Fit) -> xr.Dataset:
            return xr.Dataset({own.name: own for own in map(fit._named_crossing, others(fit))})

        calls = [*quantities.values(), *[crossings] * bool(others(self._example()))]
        return [widen(self._estimates(call, prob)) for call in calls]

    def _only(self, names: Iterable[Hashable]) -> "Batch":
        names = list(names)
        return Batch(names, self._table.iloc[[self._positions[n] for n in names]], self._source)

    def within_bins(self) -> BatchQuantities:
        """`Fit.within_bins` for each data set."""
        return Batch(self._names, self._table, _WithinBinsSource(self._source))

    def _repr_html_(self) -> str:
        from jaxmix.results import report

        return report.batch_for_notebook(self)

    def __getitem__(self, name: Hashable) -> Fit:
        if self.status(name) == "failed":
            message = self._table["message"].iloc[self._positions[name]]
            raise InputError(f"{name!r} could not be fitted: {message}")
        return self._source.get_fit(name)

    def __contains__(self, name: object) -> bool:
        return name in self._positions

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        counts = self._table["status"].value_counts()
        statuses = ", ".join(f"{count:,} {status}" for status, count in counts.items())
        return f"Batch of {len(self):,} data sets: {statuses}"


class _WithinBinsSource(FitSource):
    def __init__(self, source: FitSource) -> None:
        self._source = source

    def get_fit(self, name: Hashable) -> Any:
        return self._source.get_fit(name).within_bins()

    def restore_draws(self, names: Sequence[Hashable]) -> FitSource:
        return _WithinBinsSource(self._source.restore_draws(names))


def beside_status(summary: pd.DataFrame, answers: list[pd.DataFrame]) -> pd.DataFrame:
    """The column "poor" of the full goodness-of-fit test replaces the summary's."""
    summary = summary.drop(columns=[name for a in answers for name in a if name == "poor"])
    answers = [answer.reindex(summary.index) for answer in answers]
    return pd.concat([summary.iloc[:, :2], *answers, summary.iloc[:, 2:]], axis=1)
