"""A fit's quantities and checks for every data set of a batch, as one table each."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from jaxmix.errors import InputError
from jaxmix.execution.devices import map_in_threads
from jaxmix.readers.tables import load_table
from jaxmix.results.fit import Fit
from jaxmix.results.summary import (
    ESTIMATES,
    Estimates,
    estimates,
    estimates_table,
    interval,
    name_index,
)

T = TypeVar("T")


class BatchQuantities(Mapping[Hashable, Fit]):
    """Each method takes the arguments of `Fit`'s own, and gives estimates in place of draws.

    The table is that of `summarize`, with each data set's `status`. It is indexed by name, and also
    by quantity where a fit has several. A data set that failed has a row of missing values.
    """

    def status(self, name: Hashable) -> str:
        raise NotImplementedError

    def _split_into_blocks(self) -> Iterator["BatchQuantities"]:
        """Parts of the batch, each with its draws at hand."""
        raise NotImplementedError

    def summarize(
        self, quantity: Callable[[Fit], xr.DataArray | xr.Dataset], prob: float = 0.95
    ) -> pd.DataFrame:
        """Estimates of any function from a fit to draws."""
        found = self._estimates(quantity, prob)
        missing = Estimates([""], np.full((1, len(ESTIMATES)), np.nan))
        parts = [found.get(name, missing) for name in self]
        names = [name for name, part in zip(self, parts, strict=True) for _ in part.names]
        index = name_index(names)
        if len(names) > len(self):
            labels = [label for part in parts for label in part.names]
            index = pd.MultiIndex.from_arrays([index, labels], names=["name", "quantity"])
        table = estimates_table(parts, index)
        return table.assign(status=[self.status(n) if n in found else "failed" for n in names])

    def _estimates(self, quantity: Callable, prob: float) -> dict[Hashable, Estimates]:
        interval(prob)
        return self._each(lambda fit: estimates(quantity(fit), prob))

    def weights(self, at: Any = None, *, prob: float = 0.95) -> pd.DataFrame:
        return self._ask(Fit.weights, prob, at)

    def density(
        self, y: Any, at: Any = None, *, component: Any = None, prob: float = 0.95
    ) -> pd.DataFrame:
        return self._ask(Fit.density, prob, at, y=y, component=component)

    def cdf(
        self, y: Any, at: Any = None, *, component: Any = None, prob: float = 0.95
    ) -> pd.DataFrame:
        return self._ask(Fit.cdf, prob, at, y=y, component=component)

    def sf(
        self, y: Any, at: Any = None, *, component: Any = None, prob: float = 0.95
    ) -> pd.DataFrame:
        return self._ask(Fit.sf, prob, at, y=y, component=component)

    def quantile(
        self, q: Any, at: Any = None, *, component: Any = None, prob: float = 0.95
    ) -> pd.DataFrame:
        return self._ask(Fit.quantile, prob, at, q=q, component=component)

    def mean(self, at: Any = None, *, component: Any = None, prob: float = 0.95) -> pd.DataFrame:
        return self._ask(Fit.mean, prob, at, component=component)

    def sd(self, at: Any = None, *, component: Any = None, prob: float = 0.95) -> pd.DataFrame:
        return self._ask(Fit.sd, prob, at, component=component)

    def gini(self, at: Any = None, *, component: Any = None, prob: float = 0.95) -> pd.DataFrame:
        return self._ask(Fit.gini, prob, at, component=component)

    def mode_count(self, at: Any = None, *, prob: float = 0.95) -> pd.DataFrame:
        return self._ask(Fit.mode_count, prob, at)

    def membership(self, y: Any, at: Any = None, *, prob: float = 0.95) -> pd.DataFrame:
        return self._ask(Fit.membership, prob, at, y=y)

    def boundaries(self, at: Any = None, *, prob: float = 0.95) -> pd.DataFrame:
        return self._ask(Fit.boundaries, prob, at)

    def crossing(self, covariate: str, *, prob: float = 0.95) -> pd.DataFrame:
        return self.summarize(lambda fit: fit.crossing(covariate), prob)

    def predict(
        self, at: Any = None, *, component: Any = None, seed: int = 0, prob: float = 0.95
    ) -> pd.DataFrame:
        return self._ask(Fit.predict, prob, at, component=component, seed=seed)

    def goodness(self) -> pd.DataFrame:
        """`Fit.goodness` for each data set, and whether the fit is `poor`."""

        def row(fit: Fit) -> dict[str, Any]:
            found = fit.goodness()
            columns = {name: value for name, value in found._asdict().items() if value is not None}
            return columns | {"poor": found.poor}

        return self._rows_of(row)

    def loo(self) -> pd.DataFrame:
        return self._rows_of(lambda fit: fit.loo().totals())

    def waic(self) -> pd.DataFrame:
        return self._rows_of(lambda fit: fit.waic().totals())

    def evidence(self) -> pd.DataFrame:
        return self._rows_of(lambda fit: fit.evidence().totals())

    def expected_counts(self, prob: float = 0.95) -> pd.DataFrame:
        return pd.concat(self._each(lambda fit: fit.expected_counts(prob)), names=["name", "bin"])

    def classify(self) -> pd.DataFrame:
        return pd.concat(self._each(Fit.classify), names=["name"])

    def _ask(self, method: Callable, prob: float, at: Any, **arguments: Any) -> pd.DataFrame:
        at = None if at is None else load_table(at)
        return self.summarize(lambda fit: method(fit, at=at, **arguments), prob)

    def _rows_of(self, row: Callable[[Fit], dict[str, Any]]) -> pd.DataFrame:
        found = self._each(row)
        table = pd.DataFrame([found.get(name, {}) for name in self], name_index(list(self)))
        return table.assign(status=[self.status(n) if n in found else "failed" for n in self])

    def _each(self, function: Callable[[Fit], T]) -> dict[Hashable, T]:
        """A question that one fit cannot answer is an error only if none can."""

        def attempt(block: BatchQuantities, name: Hashable) -> T | InputError:
            try:
                fit = block[name]
                fit._quiet = True
                return function(fit)
            except InputError as error:
                return error

        answers: dict[Hashable, T | InputError] = {}
        for block in self._split_into_blocks():
            answers |= zip(block, map_in_threads(partial(attempt, block), block), strict=True)
        found = {n: answer for n, answer in answers.items() if not isinstance(answer, InputError)}
        if not found:
            errors = (answers[n] for n in sorted(self, key=lambda n: self.status(n) == "failed"))
            raise InputError(str(next(errors, "the batch is empty")))
        return found
