"""The default priors, scaled from the summaries of a batch of data sets.

Each is centred on what the data suggest, and has tails that informative data overrule. Coefficient
priors apply to whitened columns and are spherical, so they do not depend on which of several
equivalent sets of columns a formula makes.
"""

from dataclasses import dataclass

import numpy as np

from jaxmix.families import Family
from jaxmix.model.preprocessing import DataSummary
from jaxmix.model.prior_densities import ComponentDefault, GateDefault, NormalPrior, SoftLimit


@dataclass(frozen=True)
class DefaultPriorConfig:
    weight_concentration: float = 2.0
    """Above 1, so that a component which the data do not need is not pushed to a weight of 0."""
    gate_scale: float = 6.0
    """Real traffic gates have slopes of 4 to 11 for each sd of the covariate."""
    loc_slope_scale: float = 2.5
    """In sds of y."""
    scale_slope_scale: float = 1.0
    scale_tail_rate: float = 1.5
    """The density of a log scale falls at this rate in its tails. Above 1, it keeps a component
    from collapsing onto one value. It shifts the estimate from n values by rate / sqrt(2 n) sds."""
    narrow_limit_sd: float = 0.5
    wide_limit_sd: float = 0.3
    """Of the log scale beyond its soft limits."""
    loc_limit_sd: float = 0.5
    """In sds of y."""


PRIOR_CONFIG = DefaultPriorConfig()


def build_default_prior(
    parameter: str, summary: DataSummary, family: Family, k: int, is_free_in_open_bin: bool
) -> GateDefault | ComponentDefault:
    """For the coefficients of "weight", "loc" or "scale".

    Args:
        is_free_in_open_bin: False if ties or covariates determine a component in an open bin.
    """
    config, (low, high, sd) = PRIOR_CONFIG, summary.extrapolated
    if parameter == "weight":
        return GateDefault(np.full_like(sd, config.gate_scale))
    upper = compute_open_bin_limit(parameter, summary, family, k) if is_free_in_open_bin else None
    if parameter == "loc":
        limit = None if upper is None else SoftLimit(upper, config.loc_limit_sd * sd)
        return ComponentDefault(
            (low + high) / 2, (high - low) / 2, config.loc_slope_scale * sd, None, None, limit
        )
    mean, log_sd, resolution = compute_scale_prior(summary, sd, k)
    rate, slope_scale, narrow_sd, wide_sd = (
        np.full_like(sd, value)
        for value in (
            config.scale_tail_rate,
            config.scale_slope_scale,
            config.narrow_limit_sd,
            config.wide_limit_sd,
        )
    )
    # Bins say nothing of scales far below their width, so there the prior must.
    narrow = SoftLimit(np.log(resolution), narrow_sd) if resolution.all() else None
    wide = None if upper is None else SoftLimit(upper, wide_sd)
    return ComponentDefault(mean, log_sd, slope_scale, rate, narrow, wide)


def compute_scale_prior(summary: DataSummary, sd: np.ndarray, k: int) -> tuple[np.ndarray, ...]:
    """The mean and sd of a normal for the log scale, and the least scale that the bins resolve.

    Its central 95% lies between a narrow component and twice `sd`.
    """
    resolution = np.minimum(summary.median_width / 4, sd / 8)
    low, high = np.log(np.maximum(resolution, sd / (8 * k))), np.log(2 * sd)
    return (low + high) / 2, (high - low) / 4, resolution


def compute_open_bin_limit(
    parameter: str, summary: DataSummary, family: Family, k: int
) -> np.ndarray | None:
    """Beyond which a location, or the log of a scale, is implausible; (dataset,).

    Counts do not say how far an open top bin reaches. With a heavy tail, a component that is very
    wide or lies far inside that bin fits as well as any other, and multiplies the mean many times.
    """
    if summary.open_edge is None or summary.open_share is None or family.widest is None or k == 1:
        return None
    if parameter == "scale":
        return np.log(family.widest * np.maximum(1, summary.sd))
    return summary.open_edge + summary.sd * (0.5 + 4 * summary.open_share)


def build_global_prior(name: str, table_size: np.ndarray) -> NormalPrior:
    """For the log of "growth_rate" or "concentration", which belong to no component."""
    if name == "growth_rate":
        return NormalPrior(
            np.full((len(table_size), 1), np.log(0.25)), np.ones((len(table_size), 1))
        )
    # 95% lies between 10 and a concentration at which no overdispersion would show.
    low, high = np.log(10), np.log(100 * np.maximum(table_size, 10))[:, None]
    return NormalPrior((low + high) / 2, (high - low) / 4)
