"""A few weighted rows of covariates that stand for very many in an average."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Condensed(NamedTuple):
    designs: tuple[np.ndarray, ...]
    share: np.ndarray
    lost: float
    """The variance of the features that lies off the cells' principal axes."""


class _Cell(NamedTuple):
    priority: float
    first: int
    rows: np.ndarray
    scores: np.ndarray
    """Each row's place along the cell's axes, in sds. The principal axis is last."""
    lost: float


def condense(
    designs: Sequence[np.ndarray], share: np.ndarray, features: np.ndarray, most: int
) -> Condensed:
    """At most `most` rows, for an average of something that is smooth in the rows' `features`.

    The rows are cut into cells of like features, and each cell becomes the two points of Gauss's
    rule along its principal axis. They keep the cell's mean of every column, so a small change of
    the coefficients moves the average as it would on all the rows. They also lean along the other
    axes, at random, which keeps the variance there on average.
    """

    def cell(rows: np.ndarray) -> _Cell:
        # Taken from one of their own, equal rows leave no rounding error to split on.
        own, weight = features[rows] - features[rows[0]], share[rows]
        own -= weight @ own / weight.sum()
        variance, axes = np.linalg.eigh(own.T * (weight / weight.sum()) @ own)
        variance *= variance > 1e-20 + 1e-8 * variance[-1]
        scores = own @ (axes / np.sqrt(np.where(variance, variance, np.inf)))
        squares = variance * weight.sum()
        return _Cell(-squares[-1], rows[0], rows, scores, squares[:-1].sum())

    cells = [cell(np.flatnonzero(share))]
    while 2 * len(cells) < most and cells[0].priority:
        widest = heapq.heappop(cells)
        above = widest.scores[:, -1] > 0
        for side in (above, ~above):
            heapq.heappush(cells, cell(widest.rows[side]))

    points, shares = [], []
    signs = np.random.default_rng(0).choice([-1, 1], (len(cells), features.shape[1]))
    signs[:, -1] = 1
    for own, sign in zip(cells, signs, strict=True):
        weight = share[own.rows] / share[own.rows].sum()
        skew = weight @ own.scores[:, -1] ** 3
        nodes = skew / 2 + np.array([-1, 1]) * np.sqrt(1 + skew**2 / 4)
        blend = weight * (1 + np.outer(nodes, own.scores @ sign))
        points.append([blend @ design[own.rows] for design in designs if len(design) > 1])
        shares.append(share[own.rows].sum() * np.abs(nodes[::-1]) / np.ptp(nodes))
    found = map(np.vstack, zip(*points, strict=True))
    designs = tuple(next(found) if len(design) > 1 else design for design in designs)
    return Condensed(designs, np.concatenate(shares), sum(own.lost for own in cells))
