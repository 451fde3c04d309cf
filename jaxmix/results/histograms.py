"""Any data as counts in bins, to be drawn or set against a fit."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from jaxmix.data.bins import Binned, Bins
from jaxmix.data.indexing import split_into_blocks
from jaxmix.data.rows import Rows

if TYPE_CHECKING:
    from jaxmix.results.fit import Fit

LOG_SPAN = 15
ROWS_AT_ONCE = 16_384
ROWS_IN_A_CURVE = 256
"""The kinds of row over which a histogram's curve, or its expectation, is averaged in a draw."""


def suits_log(fit: "Fit") -> bool:
    """Whether the data are best cut up, and shown, on a logarithmic axis."""
    summary, family = fit.problem.summary, fit.problem.family
    ends = np.quantile(
        summary.value[0], [0.01, 0.99], weights=summary.share[0], method="inverted_cdf"
    )
    return family.positive and not family.discrete and bool(np.ptp(ends) > np.log(LOG_SPAN))


def histogram(fit: "Fit", log: bool) -> Binned:
    """A row that is known only to an interval is spread over it as the fit would have it."""
    data = fit.data
    if not isinstance(data, Rows):
        return data
    bins = data.histogram(log and data.y.min() > 0, is_discrete=fit.problem.family.discrete)
    if data.ends is None:
        return bins
    edges, exact = np.r_[-np.inf, bins.lower, bins.upper[-1], np.inf], data.exact
    count = np.histogram(data.y[exact], edges, weights=data.frequency[exact])[0]
    best = fit._each_row().over_draws(np.array([fit.record.result.log_density.argmax()]))
    vague, family = np.flatnonzero(~exact), fit.problem.family
    for rows in split_into_blocks(vague, ROWS_AT_ONCE):
        ends = family.link_interval(data.ends[rows]).T
        cuts = family.link_edge(edges)[:, None].clip(*ends)
        logs = best.over_rows(rows).evaluate("log_mass", np.stack([cuts[:-1], cuts[1:]], axis=1))
        mass = np.exp(logs[0, ..., 0] - logs[0].max(axis=1))
        count += data.frequency[rows] @ (mass / mass.sum(axis=1, keepdims=True))
    return Bins(edges[:-1], edges[1:], np.diff(np.cumsum(count).round(), prepend=0))


def pooled(data: Binned) -> tuple[Bins, sparse.csr_array]:
    """The tables as one, and the matrix that takes their bins to its own.

    Where edges differ, a closed bin is shared out evenly, and an open one goes to the nearest cell.
    """
    if isinstance(data, Bins):
        return data, sparse.eye_array(len(data), format="csr")
    lower, upper = data.lower, data.upper
    edges = np.unique([lower, upper])
    first, last = np.searchsorted(edges, lower), np.searchsorted(edges, upper)
    first = np.where(np.isinf(lower), last - 1, first)
    span = np.where(np.isinf(upper), 1, last - first)
    source = np.arange(len(span)).repeat(span)
    cell = (first - np.cumsum(span) + span)[source] + np.arange(len(source))
    with np.errstate(invalid="ignore"):
        part = np.where(span[source] > 1, np.diff(edges)[cell] / (upper - lower)[source], 1)
    gather = sparse.csr_array((part, (source, cell)), (len(span), len(edges) - 1))
    return Bins(edges[:-1], edges[1:], data.count @ gather), gather
