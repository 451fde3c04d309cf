"""Exact leave-one-out scores, for the individuals whose Pareto k is too high for PSIS."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logsumexp

from jaxmix.data.bins import Bins
from jaxmix.data.rows import Data, Rows
from jaxmix.errors import InputError
from jaxmix.results.goodness import cell_shares
from jaxmix.results.scores import HIGH_K, Score, sum_with_se

if TYPE_CHECKING:
    from jaxmix.results.fit import Fit

MAX_REFITS = 8


def refine_loo(fit: "Fit") -> Score:
    """`fit.loo()`, with the worst rows or bins scored by fits to the data without one of them.

    Their Pareto k becomes 0. It stays as it was where that fit fails, and for tables that are
    overdispersed, are several, or have individuals of known component.
    """
    score, data = fit.loo(), fit.data
    pointwise, pareto_k = score.pointwise.copy(), score.pareto_k.copy()
    is_plain_table = isinstance(data, Bins) and data.known is None and not fit.overdispersed
    is_high = (pareto_k > HIGH_K) & (score.count > 0) & (is_plain_table or isinstance(data, Rows))
    for index in sorted(np.flatnonzero(is_high).tolist(), key=lambda i: -pareto_k[i])[:MAX_REFITS]:
        try:
            refit = fit._refit_multinomial(_remove_individual(data, index))
        except InputError:
            continue
        if refit.converged:
            log_likelihood = _compute_log_likelihood(refit, index)
            pointwise[index] = logsumexp(log_likelihood, b=1 / len(log_likelihood))
            pareto_k[index] = 0
    elpd, se = sum_with_se(pointwise, score.count, score.design_effect)
    p = score.p + score.elpd - elpd
    return replace(score, elpd=elpd, se=se, p=p, pointwise=pointwise, pareto_k=pareto_k)


def _remove_individual(data: Data, index: int) -> Data:
    """The row or bin stays, with a count that is lower by one, so the design is the same."""
    count = data.frequency if isinstance(data, Rows) else data.count
    return replace(data, count=count - (np.arange(len(data)) == index))


def _compute_log_likelihood(fit: "Fit", index: int) -> np.ndarray:
    """Of an individual in that row or bin, for each draw."""
    if isinstance(fit.data, Bins):
        _, log_share, cell_index = cell_shares(fit._each_row(), fit.data)
        return log_share[:, cell_index[index]]
    assert isinstance(fit.data, Rows)
    return fit._each_row().own_log_likelihood(fit.data, np.array([index]))[:, 0]
