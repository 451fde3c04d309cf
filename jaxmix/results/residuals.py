"""Goodness of fit along each covariate, from the probability integral transform (PIT).

Under the model, the fitted CDF at each observation is uniform whatever its covariates. A value that
is rounded, censored or binned is spread evenly over its interval of the CDF, which errs towards
passing, as does the use of the same data to fit and to test.
"""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from jaxmix.data.dates import to_covariate_values
from jaxmix.data.indexing import select_evenly
from jaxmix.data.rows import Rows
from jaxmix.predictive.predictive import Predictive

if TYPE_CHECKING:
    from jaxmix.results.goodness import Counts

DRAW_COUNT, MAX_ROWS = 16, 100_000
MAX_PIT_BINS, MIN_EXPECTED_COUNT = 8, 20
MAX_TABLES, PERMUTATION_COUNT = 256, 4000


def check_row_residuals(
    predictive: Predictive, rows: Rows, covariates: dict[str, np.ndarray]
) -> dict[str, float]:
    """For each covariate, the p-value of Pearson's test that the PIT is independent of it.

    Args:
        predictive: With a group for each row.
        covariates: From `encode_covariates`.
    """
    index = np.flatnonzero(rows.frequency > 0)
    index = index[select_evenly(min(MAX_ROWS, len(index)), len(index))]
    family, frequency = predictive.family, rows.frequency[index]
    ends = np.column_stack([rows.y, rows.y]) if rows.ends is None else rows.ends
    if not family.discrete:
        ends = ends + rows.exact[:, None] * np.array([-0.5, 0.5]) * rows.step
    draws = predictive.over_draws(select_evenly(DRAW_COUNT, predictive.draws)).over_rows(index)
    upper = family.link_interval(ends[index]).T
    edges = np.stack([np.full(upper.shape, -np.inf), upper], axis=1)
    cdf = np.exp(draws.evaluate("log_mass", edges)[..., 0]).mean(axis=0)

    size = int(np.clip(np.sqrt(frequency.sum() / MIN_EXPECTED_COUNT), 2, MAX_PIT_BINS))
    counts, p_values = frequency[:, None] * _spread_over_bins(cdf[:, 0], cdf[:, 1], size), {}
    for name, values in covariates.items():
        group = _group_by_quantile(values[index], frequency, size)
        table = np.column_stack([np.bincount(group, column) for column in counts.T])
        table = table[:, table.any(axis=0)]
        expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
        degrees = max((len(table) - 1) * (table.shape[1] - 1), 1)
        p_values[name] = float(chdtrc(degrees, ((table - expected) ** 2 / expected).sum()))
    return p_values


def check_table_residuals(
    counts: "Counts", covariates: dict[str, np.ndarray], rng: np.random.Generator
) -> dict[str, float]:
    """For each covariate, the p-value of a permutation test for serial correlation along it.

    A table's residuals are the departures of its PIT's histogram from the uniform one. Correlation
    between neighbouring tables shows a wrong trend even where overdispersion absorbs its size.
    """
    tables = counts.bins.tables
    starts = np.cumsum([table.cells()[2].sum() for table in tables])[:-1]
    parts = (
        np.split(counts.observed, starts),
        np.split(np.exp(counts.log_share).mean(axis=0), starts),
    )
    index = np.flatnonzero([table.total > 0 for table in tables])
    index, histograms = index[select_evenly(min(MAX_TABLES, len(index)), len(index))], []
    for observed, share in ((parts[0][i], parts[1][i]) for i in index):
        bins = _spread_over_bins(share.cumsum() - share, share.cumsum(), MAX_PIT_BINS)
        histograms.append(observed @ bins / observed.sum())
    residual = histograms - np.median(histograms, axis=0)
    # With unit lengths, small and large tables are exchangeable.
    residual /= np.linalg.norm(residual, axis=1, keepdims=True) + 1e-300
    similarity = residual @ residual.T

    def compute_correlation(order: np.ndarray) -> np.ndarray:
        return similarity[order[..., :-1], order[..., 1:]].sum(axis=-1)

    orders = rng.permuted(np.tile(np.arange(len(index)), (PERMUTATION_COUNT, 1)), axis=1)
    null = compute_correlation(orders) + 1e-9
    return {
        name: float((null >= compute_correlation(values[index].argsort(stable=True))).mean())
        for name, values in covariates.items()
    }


def encode_covariates(
    table: pd.DataFrame, numeric: set[str], names: list[str]
) -> dict[str, np.ndarray]:
    """The columns `names` as numbers. Categories are numbered in order of appearance."""
    return {
        n: to_covariate_values(table[n]) if n in numeric else pd.factorize(table[n])[0]
        for n in names
    }


def _spread_over_bins(lower: np.ndarray, upper: np.ndarray, size: int) -> np.ndarray:
    """(interval, bin): the fraction of each interval in each of `size` equal bins of (0, 1)."""
    width = np.maximum(upper - lower, 1e-12)[:, None]
    below = ((np.arange(1, size) / size - lower[:, None]) / width).clip(0, 1)
    return np.diff(below, prepend=0, append=1, axis=1)


def _group_by_quantile(values: np.ndarray, frequency: np.ndarray, size: int) -> np.ndarray:
    """Up to `size` groups of about equal frequency, numbered from 0. Equal values stay together."""
    inverse = np.unique(values, return_inverse=True)[1]
    share = np.bincount(inverse, frequency) / frequency.sum()
    group = (size * (share.cumsum() - share / 2)).astype(int)
    return np.unique(group, return_inverse=True)[1][inverse]
