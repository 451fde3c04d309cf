"""Centres and orthogonalises a design's columns, on a scale that extreme covariates do not set."""

import numpy as np
from scipy.linalg import solve_triangular

from jaxmix.data.formulas import Design

MAX_STANDARD_SCORE = 4.0
MAX_TRIMMING_ROUNDS = 50
MIN_TYPICAL_FRACTION = 0.5


def compute_whitening(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """The centre of the columns after the intercept, and a triangular matrix that whitens them.

    Both are those of the rows at which no numeric covariate is extreme. The result depends only on
    the space that the columns span, up to a rotation.
    """
    columns, is_typical, min_ratio = design.matrix[:, 1:], np.ones(len(design.matrix), bool), 1.0
    for values in design.numeric_values:
        is_kept = _find_typical_values(values)
        is_typical, min_ratio = (
            is_typical & is_kept,
            min(min_ratio, values[is_kept].std() / values.std()),
        )
    factor = _compute_root_covariance(columns)
    if not is_typical.all() and is_typical.sum() > max(columns.shape[1], 1):
        columns = columns[is_typical]
        # A power or a spline may almost vanish on the typical rows. Its scale shrinks little more
        # than that of any covariate.
        relative = solve_triangular(factor, _compute_root_covariance(columns).T, trans="T").T
        _, ratio, rotation = np.linalg.svd(relative)
        factor = _triangularize(np.maximum(ratio, min_ratio / 10)[:, None] * rotation @ factor)
    return columns.mean(axis=0), solve_triangular(factor, np.eye(len(factor)))


def _find_typical_values(values: np.ndarray) -> np.ndarray:
    """Drop values far from the mean, and repeat, while most of them and some variation remain."""
    is_kept = np.ones(len(values), bool)
    for _ in range(MAX_TRIMMING_ROUNDS):
        kept = values[is_kept]
        is_near = is_kept & (np.abs(values - kept.mean()) <= MAX_STANDARD_SCORE * kept.std())
        is_degenerate = is_near.mean() < MIN_TYPICAL_FRACTION or not np.ptp(values[is_near])
        if is_near.sum() == len(kept) or is_degenerate:
            break
        is_kept = is_near
    return is_kept


def _compute_root_covariance(columns: np.ndarray) -> np.ndarray:
    return _triangularize((columns - columns.mean(axis=0)) / np.sqrt(len(columns)))


def _triangularize(matrix: np.ndarray) -> np.ndarray:
    """The upper triangular R, with no negative diagonal entry, for which R'R = matrix' matrix."""
    factor = np.linalg.qr(matrix, mode="r")
    return np.where(factor.diagonal() < 0, -1, 1)[:, None] * factor
