"""Classes that are the sums of finer ones in the same table."""

import numpy as np


def find_subtotals(
    lower: np.ndarray, upper: np.ndarray, is_strict: np.ndarray
) -> list[tuple[int, np.ndarray]]:
    """Each class that contains two or more of the finest classes, with the indices of those."""
    order = np.lexsort((-upper, lower))
    low, high = lower[order], upper[order]
    is_container = np.append((high[1:] <= high[:-1]) & (low[1:] < high[:-1]), False)
    finest, subtotals = order[~is_container], []
    for index in order[is_container].tolist():
        first, last = (
            np.searchsorted(lower[finest], lower[index]),
            np.searchsorted(upper[finest], upper[index], "right"),
        )
        parts = finest[first:last]
        if is_strict[index]:
            parts = parts[(upper[parts] > lower[index]) & (lower[parts] < upper[index])]
        if len(parts) > 1:
            subtotals.append((index, parts))
    return subtotals


def matches_sum(total: float, parts: np.ndarray) -> bool:
    """Within the rounding of published figures, to fives for privacy or to their last digit."""
    values = np.append(parts, total)
    step = 0.1 if (values % 1).any() else 0 if (values % 5).any() or total < 100 else 5
    return bool(abs(total - parts.sum()) <= step * np.sqrt(len(values)) * 2 + 1e-3 * abs(total))
