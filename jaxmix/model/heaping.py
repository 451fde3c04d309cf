"""Finds a coarse step to which some values were rounded, as reported weights and ages are."""

import numpy as np
from scipy.special import pdtrc

NEIGHBOR_COUNT = 5
"""On each side of a value, the distinct values from which its expected count is estimated."""
MIN_HEAP_RATIO, MAX_HEAP_P_VALUE = 3, 1e-3
MIN_HEAP_COUNT, MIN_REGULAR_FRACTION = 3, 0.75


def compute_heaping_step(values: np.ndarray, count: np.ndarray, step: float) -> float:
    """The heaps' spacing times the root of their share of the observations; 0 if there are none.

    Args:
        values, count: The distinct values in increasing order, and how often each occurs.
        step: The finest step to which they were rounded.
    """
    index = np.flatnonzero(count >= MIN_HEAP_RATIO)
    if len(values) <= 2 * NEIGHBOR_COUNT or len(index) < MIN_HEAP_COUNT:
        return 0.0
    first = (index - NEIGHBOR_COUNT).clip(0, len(values) - 1 - 2 * NEIGHBOR_COUNT)
    window = first[:, None] + np.arange(2 * NEIGHBOR_COUNT + 1)
    typical, span = np.median(count[window], axis=1), np.ptp(values[window], axis=1)
    expected = typical * np.minimum(2 * NEIGHBOR_COUNT * step / span, 1)
    is_heap = count[index] >= MIN_HEAP_RATIO * typical
    heaps = index[is_heap & (pdtrc(count[index] - 1, expected) < MAX_HEAP_P_VALUE)]
    if len(heaps) < MIN_HEAP_COUNT:
        return 0.0

    gaps = np.diff(values[heaps])
    spacing = np.quantile(gaps, 0.5, method="lower")
    is_regular = np.abs(gaps - spacing * np.round(gaps / spacing)) <= 0.02 * spacing + step
    # Evenly spaced narrow components also have peaks, but no values between them.
    others = np.delete(np.arange(len(values)), heaps)
    phase = (values[others] - values[heaps[len(heaps) // 2]]) / spacing
    distance = np.average(np.abs(phase - np.round(phase)), weights=count[others])
    if is_regular.mean() < MIN_REGULAR_FRACTION or distance < 0.2:
        return 0.0
    return float(spacing * np.sqrt(count[heaps].sum() / count.sum()))
