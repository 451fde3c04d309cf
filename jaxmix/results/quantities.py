"""What follows from a posterior's draws, as draws."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxmix.data.bins import Bins
from jaxmix.data.dates import to_covariate_values
from jaxmix.data.rows import Data, Rows
from jaxmix.errors import InputError, PriorWarning
from jaxmix.model.problem import MixtureProblem
from jaxmix.model.specification import Specification, checked_seed, whole_number
from jaxmix.predictive.predictive import Predictive
from jaxmix.readers.tables import load_table
from jaxmix.results import open_ends
from jaxmix.results.crossing import crossing_grid, first_crossing
from jaxmix.results.record import Record
from jaxmix.results.summary import as_draws


class Quantities:
    """Each method gives a `DataArray` over (chain, draw, ...), for `summarize` to reduce.

    They average over the observed covariates, unless `at` gives a table of covariate values; the
    result then has a dimension `at`, with one entry for each of its rows. With `component`, they
    describe that component alone. One that rests on an open bin warns, and has a `note`.
    """

    _quiet = False
    """Set where the notes are shown in a table instead."""

    def __init__(self, model: Specification, data: Data, record: Record) -> None:
        self.model, self.data, self.record = model, data, record

    @cached_property
    def problem(self) -> MixtureProblem:
        model = self.model.with_overdispersion(True) if self.overdispersed else self.model
        return MixtureProblem(model, self.data)

    @property
    def overdispersed(self) -> bool:
        """Whether the likelihood is the Dirichlet-multinomial, or for shares the Dirichlet."""
        return self.record.result.is_overdispersed

    def weights(self, at: Any = None) -> xr.DataArray:
        """The mixing weights, over (chain, draw, component)."""
        return self._grouped("weight", self._predictive(at).weights(), at, self._components)

    def density(self, y: Any, at: Any = None, *, component: int | None = None) -> xr.DataArray:
        """The density at a number, or at each of a list of them."""
        return self._curve("density", "y", y, at, component)

    def cdf(self, y: Any, at: Any = None, *, component: int | None = None) -> xr.DataArray:
        """The share at or below `y`."""
        return self._curve("cdf", "y", y, at, component)

    def sf(self, y: Any, at: Any = None, *, component: int | None = None) -> xr.DataArray:
        """The share above `y`. Unlike 1 - `cdf`, it keeps its relative accuracy in the tail."""
        return self._curve("sf", "y", y, at, component)

    def quantile(self, q: Any, at: Any = None, *, component: int | None = None) -> xr.DataArray:
        """The value below which a share `q` lies."""
        return self._curve("quantile", "q", q, at, component)

    def mean(self, at: Any = None, *, component: int | None = None) -> xr.DataArray:
        """The mean of y."""
        return self._moment("mean", at, component)

    def sd(self, at: Any = None, *, component: int | None = None) -> xr.DataArray:
        """The standard deviation of y."""
        return self._moment("sd", at, component)

    def gini(self, at: Any = None, *, component: int | None = None) -> xr.DataArray:
        """Half the mean gap between two values, over the mean. NaN unless the mean is above 0."""
        return self._moment("gini", at, component)

    def mode_count(self, at: Any = None) -> xr.DataArray:
        """The number of peaks of the density of y."""
        return self._grouped("mode_count", self._predictive(at).mode_count(), at)

    def membership(self, y: Any, at: Any = None) -> xr.DataArray:
        """The chance that a value `y` came from each component, along a last dimension."""
        return self._curve("membership", "y", y, at, None, self._components)

    def boundaries(self, at: Any = None) -> xr.DataArray:
        """The value of y above which each component is less likely than the next.

        A draw in which that never happens gives NaN. With more than two components there is a
        dimension `pair`, labelled "0-1", "1-2" and so on.
        """
        if self.model.k < 2:
            raise InputError("a boundary needs at least 2 components")
        pairs = {"pair": [f"{j}-{j + 1}" for j in range(self.model.k - 1)]}
        found = self._grouped("boundary", self._predictive(at).boundaries(), at, pairs)
        return found if self.model.k > 2 else found.squeeze("pair", drop=True)

    def crossing(self, covariate: str) -> xr.DataArray:
        """The first value in a covariate's observed range at which two weights are equal.

        Other covariates are at their averages. A draw with no such value gives NaN. With more than
        two components there is a dimension `pair`, labelled "0-1", "0-2" and so on.
        """
        if covariate not in self.gate_covariates:
            raise InputError(
                f"{covariate!r} is not a numeric covariate of the weights; "
                f"those are {self.gate_covariates or 'none'}"
            )
        grid = crossing_grid(to_covariate_values(self._covariates[covariate]))
        design = self.problem.designs["weight"].build_matrix_along(
            covariate, grid, self._covariates
        )
        coef, pairs = self._predictive().coefficients[0], list(combinations(range(self.model.k), 2))
        found = [first_crossing(coef[:, j] - coef[:, i], design, grid) for i, j in pairs]
        if len(pairs) == 1:
            return self._as_draws("crossing", found[0])
        labels = {"pair": [f"{i}-{j}" for i, j in pairs]}
        return self._as_draws("crossing", np.stack(found, axis=-1), labels)

    def _named_crossing(self, covariate: str) -> xr.DataArray:
        """To stand in one table with those along other covariates."""
        draws = self.crossing(covariate)
        return draws.rename(f"crossing_{covariate}") if len(self.gate_covariates) > 1 else draws

    @property
    def gate_covariates(self) -> list[str]:
        """The numeric covariates of the weights, along which they may cross."""
        return self.problem.designs["weight"].numeric

    def predict(
        self, at: Any = None, *, n: int | None = None, component: int | None = None, seed: int = 0
    ) -> xr.DataArray:
        """A new value of y for each draw; with `n`, that many along a dimension `new`."""
        count = 1 if n is None else whole_number("n", n, 1, 10**6)
        rng = np.random.default_rng(checked_seed(seed))
        values, _ = self._predictive(at, component).simulate(count, rng)
        found = self._grouped("predicted", values, at, {"new": range(count)})
        return found.squeeze("new", drop=True) if n is None else found

    @property
    def _components(self) -> dict[str, Any]:
        return {"component": range(self.model.k)}

    @property
    def _covariates(self) -> pd.DataFrame:
        if isinstance(self.data, Bins):
            raise InputError("at= needs a fit with covariates, but these data are one table")
        return self.data.covariates

    def _predictive(self, at: Any = None, component: int | None = None) -> Predictive:
        """Pooled over the observed covariates, unless `at` gives others."""
        problem, data, support = self.problem, self.data, None
        if not isinstance(data, Rows) and data.outside == "unseen":
            support = (data.lower.min(), data.upper.max())
        kind, examples = problem.row_kinds
        matrices = tuple(design.matrix for design in problem.designs.values())
        found = Predictive.of(
            problem.family, self.record.result.parameters, matrices, None, support
        )
        share = np.bincount(kind, problem.row_frequency) / data.total
        found = replace(found, device=self.record.device).over_rows(examples, share)
        if component is not None:
            found = replace(found, component=whole_number("component", component, 0, found.k - 1))
        if at is None:
            return found
        known, table = self._covariates, load_table(at)
        designs = (design.build_matrix(table, known) for design in self.problem.designs.values())
        return found.for_each(len(table), designs)

    def _each_row(self, data: Data | None = None) -> Predictive:
        """With a group for each row or table of `data`, by default those that were fitted."""
        table, fitted = (self.data if data is None else data).covariates, self.data.covariates
        is_fitted = data is None or data is self.data
        designs = self.problem.designs.values()
        matrices = (d.matrix if is_fitted else d.build_matrix(table, fitted) for d in designs)
        return self._predictive().for_each(len(table), matrices)

    def _along(self, covariate: str) -> tuple[np.ndarray, Predictive]:
        """A grid over a covariate's range, and a group for each of its points."""
        known = self._covariates
        grid = crossing_grid(to_covariate_values(known[covariate]))
        designs = tuple(
            d.build_matrix_along(covariate, grid, known) for d in self.problem.designs.values()
        )
        return grid, replace(self._predictive(), designs=designs, share=None)

    def _curve(
        self, name: str, dim: str, values: Any, at: Any, component: Any, more: dict | None = None
    ) -> xr.DataArray:
        try:
            points = np.asarray(values, float)
        except (TypeError, ValueError):
            points = np.array(np.nan)
        if points.ndim > 1 or points.size == 0 or np.isnan(points).any():
            raise InputError(f"{dim} must be a number or a list of numbers")
        if dim == "q" and ((points < 0) | (points > 1)).any():
            raise InputError("q must be between 0 and 1")
        predictive = self._predictive(at, component)
        found = getattr(predictive, name)(points.reshape(-1))
        draws = self._grouped(name, found, at, {dim: points.reshape(-1), **(more or {})})
        y = np.median(found[::8], axis=0) if dim == "q" else points
        unseen = name != "membership" and open_ends.inside(self.data, predictive, y)
        return self._noted(draws if points.ndim else draws.squeeze(dim), unseen)

    def _moment(self, name: str, at: Any, component: int | None) -> xr.DataArray:
        predictive = self._predictive(at, component)
        # Side by side, the check's programs compile while the quantity's do.
        with ThreadPoolExecutor(1) as beside:
            driven = beside.submit(open_ends.mean_rests_on, self.data, predictive)
            draws = self._grouped(name, getattr(predictive, name)(), at)
        return self._noted(draws, driven.result())

    def _noted(self, draws: xr.DataArray, driven: bool) -> xr.DataArray:
        if driven:
            draws.attrs["note"] = open_ends.NOTE
            if not self._quiet:
                warnings.warn(f"the {draws.name} is {open_ends.NOTE}", PriorWarning, 4)
        return draws

    def _grouped(
        self, name: str, values: np.ndarray, at: Any, coords: dict | None = None
    ) -> xr.DataArray:
        if at is None:
            return self._as_draws(name, values[:, 0], coords)
        return self._as_draws(name, values, {"at": range(values.shape[1]), **(coords or {})})

    def _as_draws(self, name: str, values: np.ndarray, coords: dict | None = None) -> xr.DataArray:
        """For values (chains times draws, ...)."""
        chains = len(self.record.result.mode)
        return as_draws(name, values.reshape(chains, -1, *values.shape[1:]), coords or {})
