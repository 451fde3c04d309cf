"""Finds light, narrow clusters among rows, which random starts and subsamples both miss."""

from typing import NamedTuple

import numpy as np

from jaxmix.arrays import Array

MAX_PEAKS = 4
MIN_WINDOW, MAX_WINDOW_COUNT = 8, 2000
"""The observations in the smallest window, and the most windows that tile the data."""
MAX_PEAK_SHARE = 1 / 16
SIDE_WINDOWS = 4
"""The windows on each side that give the background's density."""
MIN_DENSITY_RATIO = 3.0


class Peaks(NamedTuple):
    """Arrays are (dataset, peak), on the standardised link scale."""

    value: Array
    width: Array
    share: Array
    """0 for padding, which comes last."""


def find_narrow_peaks(value: np.ndarray, count: np.ndarray, min_width: np.ndarray) -> Peaks:
    """A scan for windows that are denser than both their sides by more than chance allows.

    Args:
        value: One data set's, in increasing order.
        count, min_width: For each value, its observations and the width that it was rounded to.
    """
    cumulative, total = np.cumsum(count), count.sum()
    size, candidates = max(MIN_WINDOW, total / MAX_WINDOW_COUNT), [np.zeros((0, 4))]
    offsets = np.array([-SIDE_WINDOWS, 0, 0.5, 1, 1 + SIDE_WINDOWS])[:, None]
    while size <= MAX_PEAK_SHARE * total:
        ranks = (np.arange(0.5, total - size, size / 4) + size * offsets).clip(0.5, total - 0.5)
        index = np.searchsorted(cumulative, ranks)
        ends, side_count = value[index], np.diff(ranks, axis=0)[[0, -1]]
        widths = np.maximum(np.diff(ends[[0, 1, 3, 4]], axis=0), min_width[index[2]] + 1e-300)
        background = (side_count / widths[[0, 2]]).max(axis=0)
        ratio = size / widths[1] / background
        # The binomial log-likelihood ratio of the window's count against one side's.
        pooled = (1 + SIDE_WINDOWS * ratio) / (1 + SIDE_WINDOWS)
        score = size * (np.log(pooled) + SIDE_WINDOWS * np.log(pooled / ratio))
        is_peak = (ratio > MIN_DENSITY_RATIO) & (score > np.log(total))
        columns = ends[2], widths[1], np.full(len(score), size / total), score
        candidates.append(np.column_stack(columns)[is_peak])
        size *= 2

    remaining, peaks = np.concatenate(candidates), np.zeros((3, 1, MAX_PEAKS))
    for slot in range(MAX_PEAKS):
        if len(remaining):
            peaks[:, 0, slot] = best = remaining[remaining[:, 3].argmax(), :3]
            remaining = remaining[np.abs(remaining[:, 0] - best[0]) > remaining[:, 1] + best[1]]
    return Peaks(*peaks)
