"""How well a fit reproduces its counts, or the histogram of its rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import log_softmax, logsumexp, xlogy

from jaxmix.data.bins import Binned, Bins, get_table_indices
from jaxmix.data.indexing import select_evenly
from jaxmix.data.rows import Rows
from jaxmix.inference.config import ENGINE_CONFIG
from jaxmix.predictive.predictive import Predictive
from jaxmix.results.histograms import ROWS_IN_A_CURVE, histogram, suits_log
from jaxmix.results.summary import interval
from jaxmix.simulation import scatter

if TYPE_CHECKING:
    from jaxmix.results.fit import Fit

DRAWS, MOST_NUMBERS = 1024, 4_000_000
SCREENING_P_VALUE = 0.05
"""A deviance with a larger chi-square p-value at the best draw is far from failing the test."""


class Goodness(NamedTuple):
    deviance: float
    """Of the expected counts; for an overdispersed model, scaled to the effective sample size."""
    df: int
    """The bins, less one for each table and less the parameters."""
    p_value: float
    """The share of draws whose replicate has a deviance at least as large as the data's."""
    covariate: str | None = None
    """Of the model's covariates, that along which the residuals vary most."""
    covariate_p_value: float | None = None
    """Of the test along that covariate, times the number of covariates."""

    @property
    def poor(self) -> bool:
        """Whether either test fails."""
        return self.has_poor_deviance or self.has_poor_trend

    @property
    def has_poor_deviance(self) -> bool:
        return self.p_value < ENGINE_CONFIG.convergence.poor_fit_p_value

    @property
    def has_poor_trend(self) -> bool:
        p_value = 1 if self.covariate_p_value is None else self.covariate_p_value
        return p_value < ENGINE_CONFIG.convergence.poor_fit_p_value

    @property
    def excess(self) -> float:
        """The scatter of the counts about the fit, in units of what sampling would give."""
        return (self.deviance / max(self.df, 1)) ** 0.5


@dataclass(frozen=True)
class Counts:
    """Over the cells that could have been observed, some of which lie beyond the bins."""

    bins: Binned
    observed: np.ndarray
    total: np.ndarray
    """Of each cell's table."""
    log_share: np.ndarray
    """(draws, cells)"""
    replicated: np.ndarray
    places: np.ndarray
    """The cell of each bin."""
    information: np.ndarray
    """What a count in each cell is worth, against an independent observation."""

    @classmethod
    def of(cls, fit: "Fit", some: Any = None, rng: np.random.Generator | None = None) -> "Counts":
        """For some of the draws; by default, enough to judge the fit by."""
        bins, rng = histogram(fit, suits_log(fit)), rng or np.random.default_rng(fit.record.seed)
        if some is None:
            draws = int(np.clip(MOST_NUMBERS // len(bins), 256, DRAWS))
            some = select_evenly(draws, fit.record.result.mode.size)
        each = (fit._predictive() if isinstance(fit.data, Rows) else fit._each_row()).over_draws(
            some
        )
        concentration = fit.record.result.parameters.get("concentration")
        parts, first = [], 0
        for i, table in enumerate(bins.tables):
            own = each if isinstance(fit.data, Rows) else each.over_rows([i])
            observed, log_share, places = cell_shares(own, table)
            share, worth, total = np.exp(log_share), 1.0, table.total
            if concentration is not None:
                share, usual = (
                    scatter(share, concentration.ravel()[some], rng),
                    np.median(concentration),
                )
                worth = (1 + usual) / (total + (0 if table.shares else usual))
            new = total * share if table.shares else rng.multinomial(total, share)
            ones = np.ones(len(observed))
            parts.append((observed, total * ones, log_share, new, first + places, worth * ones))
            first += len(observed)
        return cls(bins, *(np.hstack(part) for part in zip(*parts, strict=True)))

    @property
    def expected(self) -> np.ndarray:
        """(draws, bins)"""
        return (self.total * np.exp(self.log_share))[:, self.places]

    def table(self, prob: float) -> pd.DataFrame:
        bins, expected, new = self.bins, self.expected, self.replicated[:, self.places]
        columns = {
            "lower": bins.lower,
            "upper": bins.upper,
            "observed": bins.count.astype(new.dtype),
        }
        columns["expected"] = expected.mean(axis=0)
        ends = np.quantile(expected, interval(prob), axis=0)
        columns |= zip(["expected_lower", "expected_upper"], ends, strict=True)
        ends = np.quantile(new, interval(prob), axis=0, method="inverted_cdf")
        columns |= zip(["predicted_lower", "predicted_upper"], ends, strict=True)
        return beside_covariates(bins, pd.DataFrame(columns))

    def goodness(self, parameters: int) -> Goodness:
        def deviance(count: np.ndarray, log_share: np.ndarray) -> np.ndarray:
            own = xlogy(count, count / self.total) - count * np.where(count > 0, log_share, 0)
            return 2 * own @ self.information

        mean = logsumexp(self.log_share, axis=0) - np.log(len(self.log_share))
        own, new = (deviance(count, self.log_share) for count in (self.observed, self.replicated))
        df = max(0, len(self.bins) - len(self.bins.tables) - parameters)
        return Goodness(float(deviance(self.observed, mean)), df, float((new >= own).mean()))


def beside_covariates(bins: Binned, table: pd.DataFrame) -> pd.DataFrame:
    """A table with a row for each bin, after the covariates that tell its table."""
    covariates = bins.covariates.iloc[get_table_indices(bins)].reset_index(drop=True)
    renamed = covariates.rename(columns={name: f"{name}_covariate" for name in table})
    return pd.concat([renamed, table], axis=1) if covariates.shape[1] else table


def cell_shares(predictive: Predictive, bins: Bins) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each seen cell's count, its log share in each draw, and the cell of each bin."""
    edges, count, seen = bins.cells()
    lower, upper = edges[:-1][seen], edges[1:][seen]
    pooled = predictive.condensed(ROWS_IN_A_CURVE) if predictive.draws > 1 else predictive
    log_mass = pooled.log_mass(lower, upper)[:, 0]
    if predictive.draws > 1 and predictive.rows > ROWS_IN_A_CURVE:
        # One draw on all the rows gives the offset, which hardly differs in the others.
        exact, rough = np.exp(predictive.thinned(1).log_mass(lower, upper)[0, 0]), np.exp(log_mass)
        with np.errstate(divide="ignore"):
            log_mass = np.log(np.maximum(rough - rough[0] + exact, exact / 10))
    return count[seen], log_softmax(log_mass, axis=1), np.searchsorted(lower, bins.lower)


def replicate(fit: "Fit", rng: np.random.Generator, draws: int) -> xr.DataArray:
    """For the first `draws` of each chain."""
    chains, length = fit.record.result.mode.shape
    some = (length * np.arange(chains)[:, None] + np.arange(draws)).ravel()
    if isinstance(fit.data, Rows):
        values, _ = fit._each_row().over_draws(some).simulate(1, rng)
        return fit._as_draws("y", values[..., 0], {"row": range(len(fit.data))})
    counts = Counts.of(fit, some, rng)
    return fit._as_draws(
        "count", counts.replicated[:, counts.places], {"bin": range(len(fit.data))}
    )
