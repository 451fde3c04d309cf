"""The number of components, chosen from fits with several."""

import os
from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from jaxmix.results import text
from jaxmix.results.batch import Batch, FitSource
from jaxmix.results.batch_summary import label_summary
from jaxmix.results.comparison import plot_comparison, rank
from jaxmix.results.fit import Fit
from jaxmix.results.summary import name_index

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Choice:
    """The smallest k that is within noise of the best. Made by `Mixture.choose_k`.

    Attributes:
        fits: The `Fit` for each k that the data can support.
        table: Their comparison, as `compare` gives it.
        k, fit: The chosen ones.
    """

    def __init__(self, fits: Mapping[int, Fit], criterion: str) -> None:
        self.fits = dict(sorted(fits.items()))
        self.table = rank(self.fits, criterion).rename_axis("k")
        self.k = int(self.table["chosen"].idxmax())
        self.fit = self.fits[self.k]

    def plot(self, axes: Any = None) -> "Figure":
        """Each k's shortfall from the best."""
        return plot_comparison(self.table.sort_index(), axes)

    def report(self, path: str | os.PathLike) -> None:
        """Write one self-contained HTML page, with the comparison and the chosen fit."""
        from jaxmix.results import report

        report.write(path, report.of_comparison(self.table.sort_index()) + report.of_fit(self.fit))

    def __repr__(self) -> str:
        return text.as_text(text.comparison_sections(self.table.sort_index()))

    def _repr_html_(self) -> str:
        from jaxmix.results import report

        return report.for_notebook(report.of_comparison(self.table.sort_index()))


class BatchChoice(Mapping[Hashable, Choice]):
    """Maps each data set's name to its `Choice`. Made by `Mixture.choose_k_many`.

    Attributes:
        batches: The `Batch` for each k.
        table: The comparisons, indexed by the data set's name and by k.
        k: Each data set's chosen k; missing where none could be fitted.
        batch: Each data set's chosen fit. Its summary has a column `k`.
    """

    def __init__(self, batches: Mapping[int, Batch], criterion: str) -> None:
        self.batches, self._criterion = dict(sorted(batches.items())), criterion
        self.table = rank(self.batches, criterion).rename_axis(["name", "k"])
        self._first = self.batches[min(batches)]
        self._chosen: dict[Hashable, int] = dict(self.table.index[self.table["chosen"]].tolist())
        index = name_index(list(self._first))
        self.k = pd.Series([self._chosen.get(n) for n in self._first], index, "Int64", name="k")

    @cached_property
    def batch(self) -> Batch:
        chosen, names = self.k.to_numpy(int, na_value=0), list(self._first)
        tables = [self._first._table.reset_index(drop=True)[chosen == 0]]
        for k, batch in self.batches.items():
            table = batch._only(names)._table.reset_index(drop=True)[chosen == k]
            tables.append(table.assign(k=k)[["k", *table.columns]])
        tables = sorted(filter(len, tables), key=lambda table: table.index[0])
        table = label_summary(pd.concat(tables).sort_index(), names)
        table = table.astype({"k": "Int64"}) if "k" in table else table
        return Batch(names, table, _ChosenFitSource(self.batches, self._chosen))

    def report(self, path: str | os.PathLike) -> None:
        """Write one self-contained HTML page, with each data set's chosen fit."""
        self.batch.report(path)

    def __getitem__(self, name: Hashable) -> Choice:
        """Where no k could be fitted, this raises the smallest one's error."""
        fitted = [k for k, batch in self.batches.items() if batch.status(name) != "failed"]
        return Choice({k: self.batches[k][name] for k in fitted or self.batches}, self._criterion)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._first)

    def __len__(self) -> int:
        return len(self._first)

    def tally(self) -> str:
        counts = self.k.value_counts().sort_index()
        return "chose " + ", ".join(f"k = {k} for {n:,}" for k, n in counts.items())

    def __repr__(self) -> str:
        return f"{self.batch}; {self.tally()}"


class _ChosenFitSource(FitSource):
    def __init__(self, batches: Mapping[int, Batch], chosen: Mapping[Hashable, int]) -> None:
        self._batches, self._chosen = batches, chosen

    def get_fit(self, name: Hashable) -> Fit:
        return self._batches[self._chosen[name]][name]
