"""Each observation's component and predictive density, for the fitted data or for new data."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from jaxmix.data.bins import Bins, Tables
from jaxmix.data.indexing import split_into_blocks
from jaxmix.data.rows import Data, Rows
from jaxmix.errors import InputError
from jaxmix.execution.devices import map_in_threads
from jaxmix.predictive.predictive import Predictive
from jaxmix.readers.rows import read_rows, to_dataset
from jaxmix.results.goodness import beside_covariates, cell_shares

if TYPE_CHECKING:
    from jaxmix.results.fit import Fit

MIN_DRAWS, MAX_DRAWS, ROWS_PER_BLOCK = 128, 512, 4096
MAX_EVALUATIONS = 20_000_000
"""Rows times draws. Very many rows make a narrow posterior, which fewer draws average well."""
MAX_DENSITY_DRAWS = 2048


def to_new_data(fit: "Fit", data: Any) -> Data:
    """A data set as it is, values as rows, or a table with the fit's own column of y as rows."""
    if isinstance(data := to_dataset(data), Bins | Tables | Rows):
        return data
    if not isinstance(fit.data, Rows):
        raise InputError("new data must be values, or come from read_bins or read_rows")
    return read_rows(data, y=fit.data.name)


def classify(fit: "Fit", data: Data) -> pd.DataFrame:
    components = pd.RangeIndex(fit.model.k, name="component")
    if isinstance(data, Rows):
        memberships = compute_row_memberships(fit, data, np.arange(len(data)))
        return pd.DataFrame(memberships, _build_index(data), components)
    predictive, parts = fit._each_row(data).thinned(MAX_DRAWS), []
    for i, table in enumerate(data.tables):
        with np.errstate(invalid="ignore"):
            log_mass = predictive.over_rows([i]).log_mass_parts(table.lower, table.upper)[:, 0]
            parts.append(softmax(log_mass, axis=-1).mean(axis=0))
    return pd.DataFrame(np.vstack(parts), _build_index(data), components)


def compute_row_memberships(fit: "Fit", rows: Rows, index: np.ndarray) -> np.ndarray:
    """(index, component), averaged over the draws. NaN for a row that the fit cannot give."""
    draw_count = np.clip(MAX_EVALUATIONS // len(fit.data), MIN_DRAWS, MAX_DRAWS)
    predictive = fit._each_row(rows).thinned(int(draw_count))

    def compute_block(block: np.ndarray) -> np.ndarray:
        return predictive.own_membership(rows, block).mean(axis=0)

    memberships = _map_blocks(compute_block, index)
    return np.where(_is_possible(predictive, rows)[index, None], memberships, np.nan)


def compute_log_predictive_density(fit: "Fit", data: Data) -> pd.Series:
    predictive = fit._each_row(data).thinned(MAX_DENSITY_DRAWS)

    def average_draws(log_density: np.ndarray) -> np.ndarray:
        return logsumexp(log_density, axis=0) - np.log(len(log_density))

    if isinstance(data, Rows):
        index = np.arange(len(data))
        values = _map_blocks(lambda i: average_draws(predictive.own_log_likelihood(data, i)), index)
        values = np.where(_is_possible(predictive, data), values, -np.inf)
    else:
        cells = (cell_shares(predictive.over_rows([i]), t) for i, t in enumerate(data.tables))
        values = np.concatenate([average_draws(share[:, index]) for _, share, index in cells])
    return pd.Series(values, _build_index(data), name="log_predictive_density")


def _map_blocks(function: Callable[[np.ndarray], np.ndarray], index: np.ndarray) -> np.ndarray:
    def compute_block(block: np.ndarray) -> np.ndarray:
        # A value outside the family's support has no link; `_is_possible` marks it.
        with np.errstate(invalid="ignore", divide="ignore"):
            return function(block)

    return np.concatenate(map_in_threads(compute_block, split_into_blocks(index, ROWS_PER_BLOCK)))


def _is_possible(predictive: Predictive, rows: Rows) -> np.ndarray:
    return ~rows.exact | predictive.is_in_support(rows.y)


def _build_index(data: Data) -> pd.Index:
    if isinstance(data, Rows):
        return data.covariates.index.rename("row")
    edges = pd.DataFrame({"lower": data.lower, "upper": data.upper})
    return pd.MultiIndex.from_frame(beside_covariates(data, edges))
