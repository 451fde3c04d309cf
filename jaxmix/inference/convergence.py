"""Whether draws have converged, and the signs that they missed some of the posterior's mass."""

from enum import IntEnum
from typing import NamedTuple

import jax
import numpy as np

from jaxmix.arrays import Array
from jaxmix.inference.config import ConvergenceConfig
from jaxmix.inference.diagnostics import Diagnostics, compute_worst_diagnostics
from jaxmix.inference.draws import flatten_draws
from jaxmix.model.invariants import CdfGrid
from jaxmix.model.reporting import ParameterReporter, Parameters


class StatusCode(IntEnum):
    OK = 0
    CHAIN_ABOVE_BEST_MODE = 1
    BEST_MODE_UNCONFIRMED = 2


STATUS_MESSAGES = {
    StatusCode.CHAIN_ABOVE_BEST_MODE: "a chain climbed above the best mode that the search found",
    StatusCode.BEST_MODE_UNCONFIRMED: "the search reached its best mode too seldom to trust it",
}


class ConvergenceInfo(NamedTuple):
    diagnostics: Diagnostics
    """The worst over the parameters or, where they are not identified, over the CDF."""
    required_length_ratio: Array
    """By what factor the chains are too short; at most 1 if they have converged."""


def diagnose_parameters(reporter: ParameterReporter, parameters: Parameters) -> Diagnostics:
    return compute_worst_diagnostics(reporter.select_free_parameters(parameters))


def compute_cdf_draws(grid: CdfGrid, parameters: Parameters) -> Array:
    """(quantile, chain, draw), for one data set in JAX."""
    cdf = grid.compute_cdf(jax.tree.map(flatten_draws, parameters))
    return cdf.reshape(-1, *next(iter(parameters.values())).shape[-2:])


def compute_required_length_ratio(
    diagnostics: Diagnostics, ess: int, config: ConvergenceConfig
) -> np.ndarray:
    # R-hat's excess over 1 falls in inverse proportion to the number of draws.
    ratio = np.maximum(ess / diagnostics.ess, (diagnostics.r_hat - 1) / (config.max_r_hat - 1))
    return np.where(np.isnan(ratio), np.inf, ratio)
