"""A batch on disk, written as it goes, so that an interrupted run can be taken up again.

batch.json      the names, and what the run was made with
fits/NAME.nc    each finished fit
journal.jsonl   a line for each finished data set, added once its fit is on the disk
summary.csv     the journal as a table, brought up to date every few seconds
"""

import hashlib
import json
import re
import time
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxmix.errors import InputError
from jaxmix.execution.job import Job
from jaxmix.execution.preparation import Failure
from jaxmix.model.encoding import decode_model, encode_model
from jaxmix.model.specification import Specification
from jaxmix.posterior.batch import PosteriorBatch
from jaxmix.results.batch import Batch, FitSource
from jaxmix.results.batch_summary import (
    create_failed_row,
    describe_error,
    label_summary,
    summarize_posteriors,
)
from jaxmix.results.data_encoding import encode_data
from jaxmix.results.files import remove_partial_files, write_atomically, write_csv
from jaxmix.results.fit import Fit, create_fit
from jaxmix.results.format1 import (
    COMPARISON,
    FITS,
    FORMAT,
    JOURNAL,
    MANIFEST,
    SUMMARY,
    JournalRow,
    Manifest,
    check_format,
    encode_settings,
    has_first_release_defaults,
)
from jaxmix.results.names import decode_name, encode_name
from jaxmix.results.saving import load_fit, save_fit

_ADVICE = "choose a new directory"


class DirectoryReader(FitSource):
    """The batch in a directory. Its fits are read when they are asked for."""

    def __init__(
        self, path: Path, model_type: type[Specification], names: Sequence[Hashable] | None = None
    ) -> None:
        self.path, self._model_type = path.resolve(), model_type
        self.names = (
            list(map(decode_name, _read_manifest(path)["names"])) if names is None else names
        )
        self.rows: dict[Hashable, JournalRow] = {}
        by_text = {str(name): name for name in self.names}
        journal = self.path / JOURNAL
        for line in journal.read_bytes().splitlines() if journal.exists() else []:
            try:
                text, row = json.loads(line)
            except ValueError:
                continue  # A kill or a full disk cut this line short.
            if text in by_text and (row["status"] == "failed" or self._get_path(text).exists()):
                self.rows[by_text[text]] = {"overdispersed": "concentration" in row} | row

    def build_batch(self) -> Batch:
        missing = create_failed_row("the run stopped before this data set; run it again to resume")
        table = pd.DataFrame([self.rows.get(name, missing) for name in self.names])
        return Batch(self.names, label_summary(table, self.names), self)

    def get_fit(self, name: Hashable) -> Fit:
        return load_fit(self._get_path(name), self._model_type)

    def _get_path(self, name: Hashable) -> Path:
        """A name that is not safe, and distinct, on every file system is simplified and hashed."""
        text = str(name)
        stem = re.sub(r"[^a-z0-9]+", "_", text.lower())[:64]
        if stem != text or re.fullmatch(r"|con|prn|aux|nul|com\d|lpt\d", stem):
            stem += "-" + hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]
        return self.path / FITS / f"{stem}.nc"


class DirectoryStore(DirectoryReader):
    """Writes the results of `job` to a new directory, or to the one that the same run began."""

    def __init__(self, path: Path, job: Job, datasets: Mapping, names: Sequence[Hashable]) -> None:
        if len({str(name) for name in names}) < len(names):
            raise InputError("two data sets have names that read the same, so their files would")
        job, manifest = _build_manifest(path, job, datasets, names)
        if not (path / MANIFEST).exists():
            if taken := [n for n in (FITS, JOURNAL, SUMMARY) if (path / n).exists()]:
                raise InputError(f"{path} has a {taken[0]} that is not jaxmix's; {_ADVICE}")
            if find_choice_directories(path):
                raise InputError(f"{path} holds a choice of k; {_ADVICE}")
            path.mkdir(parents=True, exist_ok=True)
            write_atomically(path / MANIFEST, json.dumps(manifest).encode())
        (path / FITS).mkdir(exist_ok=True)
        remove_partial_files(path)
        remove_partial_files(path / FITS)
        super().__init__(path, type(job.model), names)
        self.job, self.datasets, self._next_summary_time = job, datasets, 0.0

    def get_unfinished(self) -> np.ndarray:
        """Failures are tried again, since their cause may have passed. So are damaged files."""

        def is_finished(name: Hashable) -> bool:
            with suppress(InputError):
                is_saved = name in self.rows and self.rows[name]["status"] != "failed"
                return is_saved and self.get_fit(name) is not None
            return False

        return np.flatnonzero([not is_finished(name) for name in self.names])

    def add_result(self, result: PosteriorBatch | Failure) -> None:
        names = [self.names[position] for position in result.dataset_index.tolist()]
        if isinstance(result, Failure):
            for name in names:
                self._append_row(name, create_failed_row(describe_error(result)))
            return
        rows = summarize_posteriors(result, self.job.model, self.job.options).to_dict("records")
        for index, (name, row) in enumerate(zip(names, rows, strict=True)):
            save_fit(create_fit(self.job, self.datasets[name], result, index), self._get_path(name))
            self._append_row(name, row)

    def close(self) -> None:
        self._write_summary()

    def _append_row(self, name: Hashable, row: JournalRow) -> None:
        with open(self.path / JOURNAL, "ab") as journal:
            # Each entry begins a line, in case the one before it was cut short.
            journal.write(b"\n" + json.dumps([str(name), row]).encode())
        self.rows[name] = row
        if (start := time.monotonic()) > self._next_summary_time:
            self._write_summary()
            self._next_summary_time = start + max(3, 100 * (time.monotonic() - start))

    def _write_summary(self) -> None:
        names = [name for name in self.names if name in self.rows]
        table = pd.DataFrame([self.rows[name] for name in names])
        write_csv(self.path / SUMMARY, label_summary(table, names))


def find_choice_directories(path: Path) -> dict[int, Path]:
    """The batches that `choose_k_many` wrote under `path`, by k."""
    directories = (d for d in path.glob("k*") if d.name[1:].isdecimal())
    return {int(d.name[1:]): d for d in directories if (d / MANIFEST).exists()}


def check_choice_directory(path: Path, job: Job, datasets: Mapping) -> None:
    """Refuse a directory that holds anything but an earlier run of this choice of k."""
    if (path / MANIFEST).exists():
        raise InputError(f"{path} holds a batch with one k; {_ADVICE}")
    directories = find_choice_directories(path)
    if (path / COMPARISON).exists():
        with open(path / COMPARISON, "rb") as file:
            if not directories or not file.read(7) == b"name,k,":
                raise InputError(f"{path} has a {COMPARISON} that is not jaxmix's; {_ADVICE}")
    for k, directory in directories.items():
        _build_manifest(directory, replace(job, model=job.model.with_k(k)), datasets, [])


def _build_manifest(
    path: Path, job: Job, datasets: Mapping, names: Sequence[Hashable]
) -> tuple[Job, Manifest]:
    """The job as it runs in `path`, and its manifest, which must match any that is there."""
    existing: Any = _read_manifest(path) if (path / MANIFEST).exists() else None
    if existing and has_first_release_defaults(existing):
        model = job.model.with_overdispersion(job.model.overdispersed is True)
        job = replace(job, model=replace(model, prior_version=1))
        existing["model"] = encode_model(decode_model(type(model), existing["model"]))
    manifest: Manifest = {
        "jaxmix_format": FORMAT,
        "model": encode_model(job.model),
        "settings": encode_settings(job.options) | {"seed": job.seed},
        "data": _compute_digest(job.model, datasets),
        "names": list(map(encode_name, names)),
    }
    for part, value in manifest.items():
        if existing and part in ("model", "settings", "data") and existing[part] != value:
            other = "another" if part == "model" else "other"
            raise InputError(f"{path} was made with {other} {part}; {_ADVICE}, or delete this one")
    return job, manifest


def _read_manifest(path: Path) -> Manifest:
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        found = int(manifest["jaxmix_format"])
    except (FileNotFoundError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is not a batch written by jaxmix: see its {MANIFEST}") from error
    check_format(found, path)
    return manifest


def _compute_digest(model: Specification, datasets: Mapping) -> str:
    """Of the data as they were read, in whatever order the data sets come."""
    digest = hashlib.sha256()
    for name in sorted(datasets, key=str):
        try:
            about, groups = encode_data(model, datasets[name])
            about.pop("notes", None)
            arrays = {key: array for group in groups.values() for key, (_, array) in group.items()}
        except Exception:
            about, arrays = {"kind": "unreadable"}, {}
        digest.update(
            json.dumps([str(name), about, {k: a.shape for k, a in arrays.items()}]).encode()
        )
        for array in arrays.values():
            digest.update(np.asarray(array, float).tobytes())
    return digest.hexdigest()
