"""The saved form of a fit: ArviZ's groups in netCDF, and the rest as JSON in an attribute."""

import hashlib
import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from jaxmix import __version__
from jaxmix.errors import InputError
from jaxmix.model.encoding import decode_model, encode_model
from jaxmix.model.specification import Specification
from jaxmix.results.data_encoding import decode_data, encode_data
from jaxmix.results.files import write_atomically
from jaxmix.results.fit import Fit
from jaxmix.results.format1 import FORMAT, check_format, decode_record, encode_metadata
from jaxmix.results.netcdf import netcdf_bytes
from jaxmix.results.tree import fit_groups

GROUPS = ("posterior", "sample_stats", "observed_data", "constant_data")


def save_fit(fit: Fit, path: Path) -> None:
    model, data = encode_model(fit.model), encode_data(fit.model, fit.data)[0]
    metadata = encode_metadata(model, data, fit.record, fit._prior_descriptions)
    attributes = {
        "jaxmix_format": FORMAT,
        "jaxmix_version": __version__,
        "jaxmix": json.dumps(metadata),
    }
    groups = fit_groups(fit)
    arrays = {f"{g}/{name}": a for g, group in groups.items() for name, (_, a) in group.items()}
    attributes["jaxmix_checksum"] = _compute_checksum(attributes["jaxmix"], arrays)
    write_atomically(path, netcdf_bytes(groups, attributes))


def _compute_checksum(metadata: Any, arrays: dict[str, np.ndarray]) -> str:
    """Of the metadata and every array of numbers, by its path in the file."""
    digest = hashlib.sha256(metadata.encode())
    for name in sorted(arrays):
        if arrays[name].dtype.kind in "biuf":
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(arrays[name], "<f8").data)
    return digest.hexdigest()


def load_fit(path: Path, kind: type[Specification]) -> Fit:
    with open(path, "rb") as handle:
        try:
            with h5py.File(handle, "r") as file:
                check_format(file.attrs["jaxmix_format"], path)
                return _read(file, kind)
        except InputError:
            raise
        except (OSError, RuntimeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is damaged, or is not a whole fit saved by jaxmix ({error})"
            ) from error


def _read(file: h5py.File, kind: type[Specification]) -> Fit:
    def read_array(name: str) -> np.ndarray:
        dataset = file[name]
        if dataset.file != file or dataset.external or dataset.is_virtual:
            raise ValueError(f"{name} refers to another file")
        return dataset[()].astype(bool) if "dtype" in dataset.attrs else dataset[()]

    names = [f"{group}/{name}" for group in GROUPS if group in file for name in file[group]]
    arrays = {name: read_array(name) for name in names if file[name].dtype.kind != "O"}
    expected = file.attrs.get("jaxmix_checksum")
    if expected is not None and expected != _compute_checksum(file.attrs["jaxmix"], arrays):
        raise ValueError("its checksum does not match")
    metadata = json.loads(file.attrs["jaxmix"])
    model, data = decode_model(kind, metadata["model"]), decode_data(metadata["data"], arrays.get)
    parameters = {n: arrays[f"posterior/{n}"] for n, v in file["posterior"].items() if v.ndim > 1}
    sample_stats = {name: arrays[f"sample_stats/{name}"] for name in ("lp", "diverging", "mode")}
    return Fit(model, data, decode_record(metadata, parameters, sample_stats))
