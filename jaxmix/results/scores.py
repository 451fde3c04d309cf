"""How well a fit predicts an individual that it has not seen: PSIS-LOO and WAIC."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import log_softmax

from jaxmix.data.bins import Bins
from jaxmix.data.indexing import find_distinct_rows, select_evenly, split_into_blocks
from jaxmix.data.rows import Rows
from jaxmix.errors import InputError
from jaxmix.execution.attempt import OutputConfig
from jaxmix.execution.backends import LocalBackend
from jaxmix.execution.devices import get_device, map_in_threads
from jaxmix.execution.job import Job
from jaxmix.inference.config import ENGINE_CONFIG, SamplerConfig
from jaxmix.model.binned_target import compute_saturated_log_likelihood
from jaxmix.predictive.predictive import Predictive
from jaxmix.results.goodness import cell_shares
from jaxmix.results.psis import leave_one_out

if TYPE_CHECKING:
    from jaxmix.results.fit import Fit

HIGH_K = 0.7
LEAST_DRAWS, FEW_DRAWS, MOST_DRAWS = 25, 256, 4096
MOST_NUMBERS, LITTLE_VARIANCE = 8_000_000, 0.01
ROWS_AT_ONCE, ROWS_IN_CACHE = 1024, 128


@dataclass(frozen=True)
class Score:
    """Arrays have an entry for each row, or for each bin, which stands for `count` individuals."""

    elpd: float
    """The expected log predictive density, summed over the individuals. Higher is better."""
    se: float
    p: float
    """The effective number of parameters."""
    pointwise: np.ndarray = field(repr=False)
    count: np.ndarray = field(repr=False)
    pareto_k: np.ndarray = field(repr=False)
    """Above 0.7, the estimate for that individual cannot be trusted."""
    design_effect: float = field(default=1.0, repr=False)
    """The individuals for each effective observation; above 1 if the fit is overdispersed."""

    def totals(self) -> dict[str, float]:
        """With the largest Pareto k, and the number of individuals for which it is too high."""
        return {
            "elpd": self.elpd,
            "se": self.se,
            "p": self.p,
            "pareto_k": float(self.pareto_k[self.count > 0].max()),
            "high_k": int(self.count @ (self.pareto_k > HIGH_K)),
        }


class Evidence(NamedTuple):
    log_evidence: float
    """The log marginal likelihood. Higher is better. It depends on the priors' width."""
    se: float
    """Its Monte Carlo error."""
    converged: bool

    def totals(self) -> dict[str, float]:
        return self._asdict()


def sum_with_se(values: np.ndarray, count: np.ndarray, design_effect: float) -> tuple[float, float]:
    total = count @ values
    return float(total), float(np.sqrt(design_effect * count @ (values - total / count.sum()) ** 2))


def score(fit: "Fit") -> dict[str, Score]:
    data, draws = fit.data, min(fit.record.result.mode.size, MOST_DRAWS)
    if draws < LEAST_DRAWS:
        raise InputError(f"LOO and WAIC need at least {LEAST_DRAWS} draws")
    efficiency = float(np.fmin(1, fit.diagnostics["ess_bulk"] / draws))
    some = select_evenly(draws, fit.record.result.mode.size)
    each = fit._each_row().over_draws(some[fit.record.result.log_density.ravel()[some].argsort()])
    if isinstance(data, Rows):
        count, found = data.frequency, _of_rows(each, data, fit.problem.row_kinds[0], efficiency)
    else:
        tables = [_of_table(each.over_rows([i]), t, efficiency) for i, t in enumerate(data.tables)]
        count, found = (np.hstack(parts) for parts in zip(*tables, strict=True))
    _, within, loo, variance, pareto_k = found
    design_effect, result = 1.0, {}
    if fit.overdispersed:
        # The ratios then leave out one effective observation, which stands for many individuals.
        size = np.median(fit.record.result.parameters["effective_size"])
        design_effect = float(fit.problem.row_frequency.mean() / size)
    for name, pointwise in {"loo": loo, "waic": within - variance}.items():
        elpd, se = sum_with_se(pointwise, count, design_effect)
        p = float(count @ (within - pointwise)) / design_effect
        result[name] = Score(elpd, se, p, pointwise, count, pareto_k, design_effect)
    return result


def _of_rows(each: Predictive, rows: Rows, kinds: np.ndarray, efficiency: float) -> np.ndarray:
    """Among many rows, most hardly sway the fit, and a few of the draws score them well.

    The draws come in order of density. An even sample then has the same mean log-likelihood as
    all of them, so that the rows' errors cancel in the total.
    """
    kind, examples = find_distinct_rows(np.c_[rows.y if rows.ends is None else rows.ends, kinds])

    def by(draws: Predictive, examples: np.ndarray) -> np.ndarray:
        def block(some: np.ndarray) -> np.ndarray:
            own = min(1, efficiency * each.draws / draws.draws)
            return _pointwise(draws.own_log_likelihood(rows, some).T, own)

        return np.hstack(map_in_threads(block, split_into_blocks(examples, ROWS_AT_ONCE)))

    few = min(each.draws, max(FEW_DRAWS, MOST_NUMBERS // len(examples)))
    found = by(each.over_draws(((np.arange(few) + 0.5) * each.draws / few).astype(int)), examples)
    again = ~((found[3] < LITTLE_VARIANCE) & (found[4] < 0.5))
    if few < each.draws and again.any():
        exact, count = by(each, examples[again]), np.bincount(kind, rows.frequency)
        # The errors that these rows lose would have cancelled those of the others.
        lost = count[again] @ (found[0, again] - exact[0])
        found[:3] += lost / max(1, count[~again].sum())
        found[:, again] = exact
    return found[:, kind]


def _of_table(predictive: Predictive, bins: Bins, efficiency: float) -> tuple[np.ndarray, ...]:
    """After the bins come the individuals of known component, by bin and by component."""
    _, log_share, places = cell_shares(predictive, bins)
    count, log_likelihood = bins.count, log_share[:, places]
    if bins.known is not None:
        with np.errstate(invalid="ignore"):
            labels = log_softmax(predictive.log_mass_parts(bins.lower, bins.upper)[:, 0], axis=2)
        labelled = (log_likelihood[..., None] + labels).reshape(len(labels), -1)
        count = np.append(count - bins.known.sum(axis=1), bins.known)
        log_likelihood = np.hstack([log_likelihood, labelled])
    found = np.zeros((5, len(count)))
    found[:, count > 0] = _pointwise(log_likelihood.T[count > 0], efficiency)
    return count, found


def evidence(fit: "Fit") -> Evidence:
    if isinstance(fit.data, Rows):
        raise InputError("the evidence is for binned data; compare fits to rows by LOO")
    options, backend = (
        SamplerConfig(400, 4, None, "auto"),
        LocalBackend([get_device(fit.record.device)]),
    )
    model = fit.model.with_overdispersion(fit.overdispersed)
    output = OutputConfig(keep_draws=False, estimate_evidence=True)
    posterior = Job(model, options, fit.record.seed, backend).fit_dataset(fit.data, output)
    assert posterior.evidence is not None
    value, error = (values.item() for values in posterior.evidence)
    value += fit.problem.compute_log_prior_constant() + compute_saturated_log_likelihood(fit.data)
    is_reliable = bool(posterior.is_converged.item() and error < ENGINE_CONFIG.evidence.max_error)
    return Evidence(value, error, is_reliable)


def _pointwise(log_likelihood: np.ndarray, efficiency: float) -> np.ndarray:
    """The mean log-likelihood, the log predictive density, LOO's, the variance, and LOO's k."""
    found = []
    for some in map(np.ascontiguousarray, split_into_blocks(log_likelihood, ROWS_IN_CACHE)):
        top = some.max(axis=1)
        centred = some - top[:, None]
        mean = centred.mean(axis=1)
        variance = np.einsum("nd,nd->n", centred, centred) / some.shape[1] - mean**2
        within = top + np.log(np.exp(centred, out=centred).mean(axis=1))
        loo, pareto_k = leave_one_out(some, efficiency)
        found.append([top + mean, within, loo, variance, pareto_k])
    return np.hstack(found)
