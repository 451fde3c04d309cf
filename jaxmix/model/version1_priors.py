"""The default priors of `prior_version=1`, which fits saved by the first release keep.

They are independent normals on centred and scaled columns, truncated at the limits for open bins.
"""

from typing import Any

import numpy as np

from jaxmix.model.default_priors import PRIOR_CONFIG, compute_scale_prior
from jaxmix.model.preprocessing import DataSummary
from jaxmix.model.prior_densities import NormalPrior


def build_version1_prior(
    parameter: str, summary: DataSummary, k: int, term_count: int
) -> NormalPrior:
    """For the coefficients of "weight", "loc" or "scale"."""
    config, (low, high) = PRIOR_CONFIG, summary.value_range
    values: Any = {
        "weight": (np.zeros_like(low), config.gate_scale, config.gate_scale),
        "loc": ((low + high) / 2, (high - low) / 2, config.loc_slope_scale * summary.sd),
        "scale": (*compute_scale_prior(summary, summary.sd, k)[:2], config.scale_slope_scale),
    }[parameter]
    mean, sd, slope_sd = (a[:, None] for a in np.broadcast_arrays(*values))
    is_intercept = np.arange(term_count) == 0
    return NormalPrior(np.where(is_intercept, mean, 0.0), np.where(is_intercept, sd, slope_sd))
