"""Where, along a covariate, two components' weights are equal."""

import numpy as np


def crossing_grid(observed: np.ndarray, points: int = 257) -> np.ndarray:
    """Points over the observed range: evenly spaced, and more where the data are dense."""
    even = np.linspace(0, 1, points)
    return np.unique(
        [np.linspace(observed.min(), observed.max(), points), np.quantile(observed, even)]
    )


def first_crossing(difference: np.ndarray, design: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """The first root along `grid` of each difference of logits; NaN where there is none.

    `difference` is (n, terms) and `design` is (grid, terms). Roots are interpolated, which is
    exact for a formula that is linear in the covariate.
    """
    found = np.full(len(difference), np.nan)
    for start in range(0, len(difference), 2048):
        logit = difference[start : start + 2048] @ design.T
        changes = (logit[:, :-1] > 0) != (logit[:, 1:] > 0)
        draw = np.flatnonzero(changes.any(axis=1))
        left = changes[draw].argmax(axis=1)
        before, after = logit[draw, left], logit[draw, left + 1]
        found[start + draw] = grid[left] + np.diff(grid)[left] * before / (before - after)
    return found
