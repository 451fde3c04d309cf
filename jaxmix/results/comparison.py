"""Fits of the same data, ranked by how well they predict."""

import warnings
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from jaxmix.data.rows import Data, Rows
from jaxmix.errors import ConvergenceWarning, InputError
from jaxmix.execution.devices import map_in_threads
from jaxmix.model.specification import PARAMETERS
from jaxmix.results.batch import Batch
from jaxmix.results.fit import Fit
from jaxmix.results.scores import sum_with_se

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CRITERIA = ("auto", "loo", "waic", "evidence")
NOISE_IN_SES, LEAST_NOISE = 2, 4.0
"""A standard error of a difference is too small where the models predict nearly alike."""


def compare(fits: Mapping[Any, Any], criterion: str = "auto") -> pd.DataFrame:
    """Fits of the same data, best first, by "loo", "waic" or "evidence".

    By default that is PSIS-LOO, or the evidence if any fit is overdispersed. Where
    `overdispersed="auto"` kept the multinomial for some fits, the others are scored under it too.

    `diff` is a fit's shortfall from the best, with its standard error. `chosen` marks the fit with
    the fewest parameters among those within noise of the best: 2 standard errors, or 4 nats. Fits
    that are `poor` are passed over for any that is not, and is within noise or has the best's
    formulas. `weight` is proportional to exp(-`diff`).
    `pareto_k` is the largest. Of the individuals for which it is above 0.7, LOO scores `refits` by
    fitting without each, and `high_k` counts the others.

    Given batches, it compares each data set's fits, and the index has the data set's name first.
    """
    table = rank(fits, criterion)
    warn_if_doubtful(table)
    return table


def in_doubt(table: pd.DataFrame) -> pd.Index:
    """The fits that did not converge, of those that a choice rests on.

    Those are the chosen one, and the best unless it leads the chosen by a mere trifle.
    """
    of_data = table.index.get_level_values(0) if table.index.nlevels > 1 else np.zeros(len(table))
    shortfall = table["diff"].where(table["chosen"])
    lead = shortfall.groupby(np.asarray(of_data), sort=False).transform("max")
    decides = table["chosen"] | ((table["diff"] == 0) & (lead > LEAST_NOISE / 2))
    return table.index[decides & (table["status"] != "ok")]


def doubt(table: pd.DataFrame) -> str:
    """Why a choice cannot be trusted; empty if it can."""
    count = len(in_doubt(table))
    return f"{count:,} of the best or chosen fits did not converge" if count else ""


def warn_if_doubtful(table: pd.DataFrame) -> None:
    if cause := doubt(table):
        warnings.warn(f"{cause}; see the comparison's column 'status'", ConvergenceWarning, 3)
    if "high_k" in table and table["high_k"][table["chosen"] | (table["diff"] == 0)].any():
        message = "the score of a best or chosen fit is unreliable; see the column 'high_k'"
        warnings.warn(message, ConvergenceWarning, 3)


def check_criterion(criterion: str) -> None:
    if criterion not in CRITERIA:
        raise InputError(f"criterion must be one of {', '.join(CRITERIA)}, not {criterion!r}")


def rank(fits: Mapping[Any, Any], criterion: str) -> pd.DataFrame:
    check_criterion(criterion)
    values = list(fits.values()) if isinstance(fits, Mapping) else []
    if values and all(isinstance(fit, Fit) for fit in values):
        rows = _rows(fits, criterion)
        index = pd.Index(list(rows), name="model", tupleize_cols=False)
        return pd.DataFrame(list(rows.values()), index)
    if not values or not all(isinstance(batch, Batch) for batch in values):
        raise InputError(
            'compare takes a dict of fits, or of batches, such as {"a": fit, "b": fit}'
        )
    if any(set(batch) != set(values[0]) for batch in values):
        raise InputError("batches of different data sets cannot be compared")

    def one(name: Hashable) -> dict[tuple, dict]:
        fitted = {key: b[name] for key, b in fits.items() if b.status(name) != "failed"}
        rows = _rows(fitted, criterion) if fitted else {}
        rows |= {key: {"chosen": False, "status": "failed"} for key in fits if key not in rows}
        return {(name, key): row for key, row in rows.items()}

    rows = {key: row for some in map_in_threads(one, values[0]) for key, row in some.items()}
    index = pd.MultiIndex.from_tuples(list(rows), names=["name", "model"])
    columns = max(rows.values(), key=len) | {"diff": None}
    return pd.DataFrame(list(rows.values()), index, list(columns))


def _rows(fits: Mapping[Any, Fit], criterion: str) -> dict[Any, dict[str, Any]]:
    first = next(iter(fits))
    for name, fit in fits.items():
        if not _same(fit.data, fits[first].data):
            raise InputError(f"{name!r} and {first!r} are fits of different data")
    is_automatic = {name: fit.model.overdispersed == "auto" for name, fit in fits.items()}
    if any(is_automatic[name] and not fit.overdispersed for name, fit in fits.items()):
        # Overdispersion would excuse a model that lacks a real component.
        fits = {name: fit._multinomial if is_automatic[name] else fit for name, fit in fits.items()}
    if criterion == "auto":
        criterion = "evidence" if any(fit.overdispersed for fit in fits.values()) else "loo"
    rows = _by_evidence(fits) if criterion == "evidence" else _by_prediction(fits, criterion)
    order = sorted(rows, key=lambda name: rows[name]["diff"])
    unit = rows[order[0]].get("design_effect", 1)
    weights = dict(zip(order, softmax([-rows[name]["diff"] / unit for name in order]), strict=True))

    def is_close(name: Any, leader: Any) -> bool:
        noise = max(NOISE_IN_SES * rows[name]["se_diff"], LEAST_NOISE * unit)
        return rows[name]["diff"] - rows[leader]["diff"] <= noise

    # With other formulas, a fit far behind may pass only because its test sees less.
    formulas = {name: [*map(fit.model.formula, PARAMETERS)] for name, fit in fits.items()}
    rivals = [n for n in order if is_close(n, order[0]) or formulas[n] == formulas[order[0]]]
    eligible = [name for name in rivals if not fits[name].goodness().poor] or rivals
    close = [name for name in eligible if is_close(name, eligible[0])]
    simplest = min(close, key=lambda name: fits[name].problem.dimension)
    for name, row in rows.items():
        fit = fits[name]
        sound = row.pop("converged", True) and fit.converged
        row.pop("design_effect", None)
        row |= {"weight": weights[name], "poor": fit.goodness().poor, "identified": fit.identified}
        row["modes"] = len(fit.record.result.get_mode_shares())
        row |= {"criterion": criterion, "chosen": name == simplest}
        row["status"] = "ok" if sound else "not converged"
    return {name: rows[name] for name in order}


def _by_prediction(fits: Mapping[Any, Fit], criterion: str) -> dict[Any, dict[str, Any]]:
    all_scores = {
        name: fit._scores | ({"loo": fit._refined_loo} if criterion == "loo" else {})
        for name, fit in fits.items()
    }
    best = max((scores[criterion] for scores in all_scores.values()), key=lambda score: score.elpd)
    rows: dict[Any, dict[str, Any]] = {}
    for name, by_kind in all_scores.items():
        own, scores = by_kind[criterion], by_kind.items()
        row = {
            f"{part}_{kind}": getattr(s, part) for kind, s in scores for part in ("elpd", "se", "p")
        }
        row["design_effect"], difference = best.design_effect, best.pointwise - own.pointwise
        row["diff"], row["se_diff"] = sum_with_se(difference, own.count, best.design_effect)
        psis, high_k = fits[name].loo().totals(), own.totals()["high_k"]
        refits = psis["high_k"] - high_k
        rows[name] = row | {"pareto_k": psis["pareto_k"], "refits": refits, "high_k": high_k}
    return rows


def _by_evidence(fits: Mapping[Any, Fit]) -> dict[Any, dict[str, Any]]:
    found = {name: fit.evidence() for name, fit in fits.items()}
    best = max(found.values())
    return {
        name: own.totals()
        | {"diff": best.log_evidence - own.log_evidence}
        | {"se_diff": 0.0 if own is best else float(np.hypot(own.se, best.se))}
        for name, own in found.items()
    }


def _same(one: Data, other: Data) -> bool:
    """Covariates may differ, since they are what the models condition on."""

    def parts(data: Data) -> list[Any]:
        if isinstance(data, Rows):
            return [data.y, data.frequency, data.ends]
        return [x for t in data.tables for x in (t.lower, *t.cells(), t.known, t.mean, t.shares)]

    first, second = parts(one), parts(other)
    return len(first) == len(second) and all(map(np.array_equal, first, second))


def plot_comparison(table: pd.DataFrame, axes: Any = None) -> "Figure":
    """Each fit's shortfall from the best, for a table from `compare`."""
    from jaxmix.results import pictures

    return pictures.one(axes, pictures.comparison, table)
