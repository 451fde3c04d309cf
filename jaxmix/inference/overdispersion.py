"""Whether a multinomial fit would fail the goodness-of-fit test, judged at its mode.

The test compares the data's deviance with a replicate's, over the posterior. There the data's
deviance is that at the mode plus a chi-square with a degree of freedom for each parameter. A
replicate's has nearly the moments of independent Poisson cells, conditioned on each table's total.
JAX, one data set.
"""

from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import gammaln, ndtri, xlogy

from jaxmix.inference.modes import Modes
from jaxmix.likelihood.binned import seen_log_mass
from jaxmix.model.binned_target import BinnedTarget
from jaxmix.model.cells import Cells

MIN_EXPECTED_COUNT = 0.01
"""A stray count far from every component is no overdispersion, and would stretch an overdispersed
fit's components out to itself. This floor bounds what it adds to the deviance."""
LOG_EXPECTED_COUNTS = np.linspace(-16, 4, 321)
"""The grid of `compute_deviance_moments`. Beyond its ends the moments are close to their limits."""


@cache
def compute_deviance_moments() -> np.ndarray:
    """(3, grid): a Poisson count's deviance's mean, variance, and covariance with the count."""
    count, log_mean = np.arange(160)[:, None], LOG_EXPECTED_COUNTS
    mean = np.exp(log_mean)
    mass = np.exp(count * log_mean - mean - gammaln(count + 1))
    deviance = 2 * (xlogy(count, count / mean) - count + mean)
    centered = deviance - (mass * deviance).sum(axis=0)
    return (mass * np.array([deviance, centered**2, centered * count])).sum(axis=1)


class DevianceCheck(NamedTuple):
    is_poor: Array
    is_overdispersed: Array
    """Whether it is poor for more than a few stray counts."""


def check_deviance(
    target: BinnedTarget, cells: Cells, modes: Modes, *, p_value: float
) -> DevianceCheck:
    """Whether the posterior predictive p-value of the deviance would be below `p_value`.

    Args:
        cells: The data's own, in the target's layout but with no empty cells merged.
    """
    log_mass = target.compute_cell_log_mass(modes.position[0, :, None], cells.edges)
    counts = cells.counts if target.is_table is None else cells.counts * target.is_table
    total, grid = counts.sum(axis=0), LOG_EXPECTED_COUNTS
    log_expected = jnp.log(total) + log_mass - seen_log_mass(log_mass, cells.is_seen)
    log_ratios = (
        jnp.log(counts) - log_expected.clip(min=floor)
        for floor in (-np.inf, np.log(MIN_EXPECTED_COUNT))
    )
    deviances = [2 * jnp.where(counts > 0, counts * ratio, 0).sum() for ratio in log_ratios]

    index = ((log_expected - grid[0]) / (grid[1] - grid[0])).clip(0, len(grid) - 1).round()
    moments = jnp.asarray(compute_deviance_moments())[:, index.astype(int)]
    mean, variance, covariance = (moments * cells.is_seen).sum(axis=1)
    table_count = (total > 0).sum()
    mean = mean.sum() - table_count
    variance = (variance - covariance**2 / total.clip(min=1)).sum() - 2 * table_count

    # The Cornish-Fisher expansion of the quantile, with the third cumulants of chi-squares.
    parameter_count, variance = mean.clip(0, target.transform.dimension), variance.clip(min=2)
    third_cumulant, z = 4 * variance - 8 * parameter_count, -ndtri(p_value)
    variance += 2 * parameter_count
    excess = z * jnp.sqrt(variance) + (z**2 - 1) * third_cumulant / (6 * variance)
    return DevianceCheck(*(value > mean - parameter_count + excess for value in deviances))
