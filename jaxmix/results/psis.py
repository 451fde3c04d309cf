"""Pareto-smoothed importance sampling (Vehtari and others, 2024), for many observations at once.

ArviZ gives the same numbers one observation at a time, which is slow for many rows.
"""

import numpy as np


def leave_one_out(log_likelihood: np.ndarray, efficiency: float) -> tuple[np.ndarray, np.ndarray]:
    """Each observation's log predictive density without it, and its Pareto k.

    `log_likelihood` is (observations, draws), and `efficiency` the ESS of one draw.
    """
    draws, least = log_likelihood.shape[1], log_likelihood.min(axis=1, keepdims=True)
    length = int(np.ceil(min(draws / 5, 3 * np.sqrt(draws / efficiency))))
    ratio = np.exp(least - log_likelihood)
    ratio.partition(draws - length - 1, axis=1)
    body, tail = ratio[:, :-length], np.sort(ratio[:, -length:], axis=1)
    cut = body[:, -1:]
    with np.errstate(all="ignore"):
        shape, size = _fit_pareto(tail - cut)
        survival = np.log1p(-(np.arange(length) + 0.5) / length)
        smooth = np.minimum(cut + size * np.expm1(-shape * survival) / shape, 1)
        fitted = np.isfinite(shape) & (length > 4) & (tail[:, :1] > 0)
        smooth = np.where(fitted, smooth, tail)
        # An unsmoothed ratio times its likelihood is the same for every draw.
        kept = draws - length + np.where(fitted, smooth / tail, 1).sum(axis=1)
    elpd = least[:, 0] + np.log(kept / (body.sum(axis=1) + smooth.sum(axis=1)))
    # With no fit, equal ratios are harmless and anything else is not.
    return elpd, np.where(fitted, shape, np.where(cut > 1 - 1e-9, 0, np.inf))[:, 0]


def _fit_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Zhang and Stephens's (2009) shape and scale for each sorted row, as columns."""
    n = excess.shape[1]
    points = 30 + int(np.sqrt(n))
    quartile = excess[:, max(0, int(n / 4 + 0.5) - 1), None]
    grid = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    rate = 1 / excess[:, -1:] + grid / (3 * quartile)
    # The grid only weighs the rates, for which float32 is enough, and three times as fast.
    both = (-rate * quartile).astype(np.float32), (excess / quartile).astype(np.float32)
    terms = np.einsum("rg,rn->rgn", *both)
    shape = np.einsum("rgn->rg", np.log1p(terms, out=terms)).astype(float) / n
    profile = n * (np.log(-rate / shape) - shape - 1)
    weight = np.exp(profile - profile.max(axis=1, keepdims=True))
    rate = (rate * weight).sum(axis=1, keepdims=True) / weight.sum(axis=1, keepdims=True)
    shape = np.log1p(-rate * excess).mean(axis=1, keepdims=True)
    # A weak prior draws the shape towards 0.5.
    return (n * shape + 5) / (n + 10), -shape / rate
