"""A batch's summary table, from arrays. Its index is each data set's position in the batch."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxmix.errors import InputError
from jaxmix.execution.preparation import Failure
from jaxmix.inference.config import SamplerConfig
from jaxmix.model.reporting import get_parameter_labels, sort_parameters
from jaxmix.model.specification import Specification
from jaxmix.posterior.batch import MIN_MODE_SHARE, PosteriorBatch
from jaxmix.results.record import describe_failure
from jaxmix.results.summary import element_names, name_index

STATUS_COLUMNS = [
    "status",
    "message",
    "identified",
    "modes",
    "mode_shares",
    "r_hat",
    "ess",
    "overdispersed",
    "poor",
]


def summarize_posteriors(
    posterior: PosteriorBatch, model: Specification, options: SamplerConfig
) -> pd.DataFrame:
    diagnostics, is_converged = posterior.convergence.diagnostics, posterior.is_converged
    message, ess = np.full(len(posterior), "", object), diagnostics.ess
    for row in np.flatnonzero(~is_converged):
        code, r_hat = posterior.status_code[row], diagnostics.r_hat[row]
        message[row] = describe_failure(model, code, r_hat, ess[row], options)
    columns = {
        "status": np.array(["not converged", "ok"], object)[is_converged.astype(int)],
        "message": message,
        "identified": posterior.is_identified,
        "modes": (posterior.mode_shares >= MIN_MODE_SHARE).sum(axis=1),
        "mode_shares": _format_shares(posterior.mode_shares),
        "r_hat": diagnostics.r_hat,
        "ess": ess,
        "overdispersed": "concentration" in posterior.mean,
        "poor": np.where(np.isnan(posterior.poor), np.array(None), posterior.poor > 0),
    }
    if options.precision == "float32":
        columns["precision"] = np.where(np.isnan(posterior.float32_error), "float64", "float32")
    for name, mean in sort_parameters(posterior.mean).items():
        labels = list(get_parameter_labels(name, model.k, posterior.terms).values())
        for prefix, values in ((name, mean), (f"{name}_sd", posterior.sd[name])):
            flat = values.reshape(len(values), -1).T
            columns |= zip(element_names(prefix, labels), flat, strict=True)
    return pd.DataFrame(columns, posterior.dataset_index)


def describe_error(failure: Failure) -> str:
    return str(failure.error) if isinstance(failure.error, InputError) else repr(failure.error)


def create_failed_row(message: Any) -> dict[str, Any]:
    """With an array of messages, the columns of many rows."""
    return {
        "status": "failed",
        "message": message,
        "identified": False,
        "modes": 0,
        "mode_shares": "",
        "overdispersed": False,
    }


def label_summary(table: pd.DataFrame, names: Sequence[Hashable]) -> pd.DataFrame:
    """With `names` as its index, and the status columns first."""
    columns = list(dict.fromkeys([*STATUS_COLUMNS, *table.columns]))
    return table.reindex(columns=columns).astype({"poor": "boolean"}).set_axis(name_index(names))


def _format_shares(shares: np.ndarray) -> np.ndarray:
    """Each row's reported shares, which come first, as text such as "0.77 0.23"."""
    text = np.full(len(shares), "1.00", object)
    if len(rows := np.flatnonzero(shares[:, 0] < 1)):
        words = np.where(shares[rows] >= MIN_MODE_SHARE, np.strings.mod("%.2f ", shares[rows]), "")
        text[rows] = np.strings.rstrip(words.astype(object).sum(axis=1).astype(str))
    return text
