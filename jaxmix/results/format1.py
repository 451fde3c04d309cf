"""The schema of format 1, and its conversion to and from the objects in memory.

The keys here are fixed by files that users hold. Optional ones may be added; any other change
needs a new format number and a migration. `tests/format_1` has files written by the first release.

A fit is a netCDF-4 file with the groups of `tree.fit_groups`, and a `FitMetadata` as JSON in its
attribute "jaxmix". An optional attribute "jaxmix_checksum" covers both. A batch is a directory with
a `Manifest`, a journal of `[name, JournalRow]` lines and a file for each fit. A choice of k is a
directory with a batch in each of k1, k2, etc.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np

from jaxmix.errors import InputError
from jaxmix.inference.config import SamplerConfig
from jaxmix.inference.convergence import ConvergenceInfo, StatusCode
from jaxmix.inference.diagnostics import Diagnostics
from jaxmix.posterior.batch import SamplingResult
from jaxmix.results.record import Record

FORMAT = 1
MANIFEST, FITS, JOURNAL, SUMMARY = "batch.json", "fits", "journal.jsonl", "summary.csv"
COMPARISON = "comparison.csv"
_DOUBTS = {
    StatusCode.OK: "",
    StatusCode.CHAIN_ABOVE_BEST_MODE: "a chain climbed above the best mode that the search found",
    StatusCode.BEST_MODE_UNCONFIRMED: "the search reached its best mode too seldom to trust it",
}
"""These are keys in files, so they stay as they are when the messages change."""


class Settings(TypedDict):
    ess: int
    chains: int
    draws: int | None
    kernel: str
    precision: NotRequired[str]
    brief: NotRequired[bool]
    seed: NotRequired[int]
    """Only in a `Manifest`."""


class FitMetadata(TypedDict):
    model: dict[str, Any]
    """From `model.encoding.encode_model`. "prior_version" is left out if it is 1."""
    data: dict[str, Any]
    """From `data_encoding.encode_data`."""
    settings: Settings
    seed: int
    priors: dict[str, str]
    identified: bool
    doubt: str
    rounding: NotRequired[float | None]
    """The float32 error, if the likelihood was in float32."""
    verdict: tuple[tuple[float, float, float], float] | None
    """R-hat, bulk ESS and tail ESS; then the required length ratio."""


class Manifest(TypedDict):
    jaxmix_format: int
    model: dict[str, Any]
    settings: Settings
    data: str
    """A SHA-256 digest of the data sets."""
    names: list[Any]
    """From `names.encode_name`. The first release wrote only text and numbers."""


JournalRow = dict[str, Any]
"""A row of `Batch.summary`, by column. A failed data set has no diagnostics or estimates, and the
first release wrote no "overdispersed" or "poor"."""


def check_format(number: Any, path: Path) -> None:
    if number > FORMAT:
        raise InputError(
            f"{path} has format {number}, from a newer jaxmix; this one reads {FORMAT}"
        )


def has_first_release_defaults(manifest: Manifest) -> bool:
    """Such a run resumes with them, since the same call no longer means the same model."""
    return "prior_version" not in manifest["model"] and manifest["model"]["overdispersed"] != "auto"


def encode_settings(options: SamplerConfig) -> Settings:
    return {
        "ess": options.ess,
        "chains": options.chains,
        "draws": options.draws,
        "kernel": options.kernel,
        "precision": options.precision,
        "brief": options.allow_early_stop,
    }


def encode_metadata(
    model: dict[str, Any], data: dict[str, Any], record: Record, priors: dict[str, str]
) -> FitMetadata:
    result, verdict = record.result, None
    if result.convergence is not None:
        diagnostics, ratio = result.convergence
        verdict = (diagnostics.r_hat, diagnostics.ess_bulk, diagnostics.ess_tail), ratio
    return {
        "model": model,
        "data": data,
        "settings": encode_settings(record.options),
        "seed": record.seed,
        "priors": priors,
        "identified": result.is_identified,
        "doubt": _DOUBTS[result.status_code],
        "rounding": result.float32_error,
        "verdict": verdict,
    }


def decode_record(
    metadata: FitMetadata, parameters: dict[str, np.ndarray], sample_stats: Mapping[str, np.ndarray]
) -> Record:
    settings, convergence = metadata["settings"], None
    if metadata["verdict"] is not None:
        (r_hat, bulk, tail), ratio = metadata["verdict"]
        convergence = ConvergenceInfo(Diagnostics(r_hat=r_hat, ess_bulk=bulk, ess_tail=tail), ratio)
    result = SamplingResult(
        parameters=parameters,
        is_identified=metadata["identified"],
        log_density=sample_stats["lp"],
        is_divergent=sample_stats["diverging"],
        mode=sample_stats["mode"],
        convergence=convergence,
        status_code={text: code for code, text in _DOUBTS.items()}[metadata["doubt"]],
        float32_error=metadata.get("rounding"),
    )
    options = SamplerConfig(
        ess=settings["ess"],
        chains=settings["chains"],
        draws=settings["draws"],
        kernel=settings["kernel"],
        precision=settings.get("precision", "float64"),
        allow_early_stop=settings.get("brief", False),
    )
    return Record(result, options, metadata["seed"], priors=metadata["priors"])
