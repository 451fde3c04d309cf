"""Means that are equally spaced, or that follow von Bertalanffy's growth curve.

Both run from the first mean to the last, which the data determine far better than the curve's own
parameters. Arguments are (..., point), in NumPy or JAX.
"""

import numpy as np

from jaxmix.arrays import Array, get_namespace


def interpolate_means(first: Array, last: Array, k: int, rate: Array | None) -> Array:
    """(..., component, point). With no growth rate the steps are equal."""
    xp, step = get_namespace(first), np.arange(k)[:, None]
    fraction = step / (k - 1)
    if rate is not None:
        fraction = xp.expm1(-rate[..., None, :] * step) / xp.expm1(-rate[..., None, :] * (k - 1))
    return first[..., None, :] + (last - first)[..., None, :] * fraction


def compute_curve_parameters(
    first: Array, last: Array, k: int, rate: Array | None
) -> dict[str, Array]:
    """Component j has the mean asymptote * (1 - exp(-growth_rate * (j + 1 - age_zero)))."""
    if rate is None:
        return {"spacing": (last - first) / (k - 1)}
    xp = get_namespace(first)
    remaining_growth = (first - last) / xp.expm1(-rate * (k - 1))
    asymptote = first + remaining_growth
    fraction = xp.where(asymptote > 0, remaining_growth / asymptote, xp.nan)
    return {"asymptote": asymptote, "age_zero": 1 + xp.log(fraction) / rate}
