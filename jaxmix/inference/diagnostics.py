"""Rank-normalised split R-hat, and bulk and tail ESS (Vehtari and others, 2021).

These give the same numbers as ArviZ and BlackJAX, in NumPy or JAX. They rank each quantity once for
all three, and on a CPU take a twentieth of the time of `blackjax.diagnostics`.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

from jaxmix.arrays import (
    Array,
    accumulate_maximum,
    gather_rows,
    get_namespace,
    map_over_blocks,
    scatter_rows,
    sort_rows,
)

MIN_DRAWS = 8
SHORT_LAG_COUNT = 21
VALUES_PER_BLOCK = 2**14


class Diagnostics(NamedTuple):
    r_hat: Array
    ess_bulk: Array
    ess_tail: Array

    @property
    def ess(self) -> Array:
        return np.minimum(self.ess_bulk, self.ess_tail)


def compute_worst_diagnostics(draws: Array) -> Diagnostics:
    """Over the quantities of each data set, for (dataset, quantity, chain, draw)."""
    flat = compute_diagnostics(draws.reshape(-1, *draws.shape[2:]))
    r_hat, bulk, tail = (values.reshape(draws.shape[:2]) for values in flat)
    return Diagnostics(r_hat.max(axis=1), bulk.min(axis=1), tail.min(axis=1))


def compute_diagnostics(draws: Array) -> Diagnostics:
    """For each quantity of (quantity, chain, draw). They are NaN for too few draws."""
    count, chain_count, draw_count = draws.shape
    if draw_count < MIN_DRAWS:
        return Diagnostics(*get_namespace(draws).full((3, count), np.nan))
    block_size = max(1, VALUES_PER_BLOCK // (chain_count * draw_count))
    with np.errstate(divide="ignore", invalid="ignore"):
        return map_over_blocks(_compute_block, draws, block_size, 0)


def _compute_block(draws: Array) -> Diagnostics:
    xp, count, half = get_namespace(draws), len(draws), draws.shape[2] // 2
    is_odd = draws.shape[2] % 2 == 1
    split = xp.concat([draws[..., :half], draws[..., -half:]], axis=2) if is_odd else draws
    flat, shape = split.reshape(count, -1), (count, -1, half)
    order, ordered = sort_rows(flat)
    scores = _compute_normal_scores(order, ordered)
    middle = flat.shape[1] // 2
    median = (ordered[:, middle - 1] + ordered[:, middle]) / 2
    # With the lower half reversed, the distances from the median are two sorted runs to merge.
    order, distance = (
        xp.concat([values[:, middle - 1 :: -1], values[:, middle:]], axis=1)
        for values in (order, xp.abs(ordered - median[:, None]))
    )
    merged = xp.argsort(distance, axis=1, stable=True)
    folded_scores = _compute_normal_scores(
        gather_rows(order, merged), gather_rows(distance, merged)
    )
    if is_odd:
        ordered = xp.sort(draws.reshape(count, -1), axis=1)
    low, high = (ordered[:, (ordered.shape[1] - 1) * n // 20, None] for n in (1, 19))
    series = xp.concat([scores, flat <= low, flat <= high]).reshape(3 * count, -1, half)
    bulk, lower_tail, upper_tail = _compute_ess(series).reshape(3, count)
    r_hat = xp.maximum(*(_compute_r_hat(s.reshape(shape)) for s in (scores, folded_scores)))
    return Diagnostics(r_hat, bulk, xp.minimum(lower_tail, upper_tail))


@cache
def _get_score_table(size: int) -> np.ndarray:
    """By twice the zero-based rank. Tied draws share their mean rank, so ranks go in halves."""
    return scipy.special.ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))


def _compute_normal_scores(order: Array, ordered: Array) -> Array:
    """Of the ranks within each row, given the permutation that sorts it and the sorted row."""
    xp, size = get_namespace(ordered), ordered.shape[1]
    rank = np.arange(size, dtype=np.int32)
    is_new = ordered[:, 1:] != ordered[:, :-1]
    start = xp.zeros((len(ordered), 1), bool)
    first = accumulate_maximum(xp.concat([start, is_new], axis=1) * rank)
    last = (
        size - 1 - accumulate_maximum(xp.concat([start, is_new[:, ::-1]], axis=1) * rank)[:, ::-1]
    )
    scores = xp.take(xp.asarray(_get_score_table(size)), first + last, mode="clip")
    return scatter_rows(scores, order)


def _compute_r_hat(split: Array) -> Array:
    length, mean = split.shape[2], split.mean(axis=2)
    # Normal scores are centred, so the difference of squares loses no digits.
    squares = get_namespace(split).vecdot(split, split) - length * mean**2
    within = squares.mean(axis=1) / (length - 1)
    return get_namespace(split).sqrt(mean.var(axis=1, ddof=1) / within + (length - 1) / length)


def _compute_ess(split: Array) -> Array:
    """NumPy first tries a few lags, which suffice for most chains and need no Fourier transform."""
    length = split.shape[2]
    if get_namespace(split) is not np or length <= SHORT_LAG_COUNT:
        return _estimate_ess(split, length)[0]
    ess, needs_more_lags = _estimate_ess(split, SHORT_LAG_COUNT)
    if needs_more_lags.any():
        ess[needs_more_lags] = _estimate_ess(split[needs_more_lags], length)[0]
    return ess


def _sum_lagged_products(split: Array, mean: Array, lag_count: int) -> Array:
    """(quantity, lag): over the chains and draws of the centred `split`."""
    xp, (count, chain_count, length) = get_namespace(split), split.shape
    if lag_count < length:
        padded = np.zeros((count, chain_count, length + lag_count))
        np.subtract(split, mean, out=padded[..., :length])
        flat = padded.reshape(count, -1)
        lagged = sliding_window_view(flat, flat.shape[1] - lag_count + 1, axis=1)
        return np.vecdot(lagged[:, :1], lagged)
    fft_length = scipy.fft.next_fast_len(2 * length, real=True)
    spectrum = xp.fft.rfft(split - mean, fft_length)
    return xp.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(axis=1), fft_length)[:, :length]


def _estimate_ess(split: Array, lag_count: int) -> tuple[Array, Array]:
    """Also returns whether the autocorrelation was still positive at the last lag."""
    xp, (count, chain_count, length) = get_namespace(split), split.shape
    mean = split.mean(axis=2, keepdims=True)
    covariance = _sum_lagged_products(split, mean, lag_count) / (length * chain_count)
    variance = covariance[:, :1] + mean.var(axis=1, ddof=1)
    rho = 1 - (covariance[:, :1] * length / (length - 1) - covariance) / variance
    rho = xp.where(np.arange(lag_count) == 0, 1, rho)

    # Geyer's rule: sum pairs of autocorrelations while they are positive, and make them decrease.
    pair_count = (lag_count - 1) // 2
    pairs = rho[:, : 2 * pair_count : 2] + rho[:, 1 : 2 * pair_count : 2]
    decreasing = -accumulate_maximum(-pairs)
    is_summed = (decreasing > 0) & (np.arange(pair_count) < pair_count - 1)
    row, stop = np.arange(count), is_summed.sum(axis=1)
    last = xp.where((rho[row, 2 * stop] > 0) | (pairs[row, stop] >= 0), rho[row, 2 * stop], 0)
    time, size = 2 * (decreasing * is_summed).sum(axis=1) - 1 + last, chain_count * length
    ess = xp.where(variance[:, 0] > 0, size / xp.maximum(time, 1 / np.log10(size)), size)
    return ess, decreasing[:, -1] > 0
