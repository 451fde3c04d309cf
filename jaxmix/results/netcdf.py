"""Groups of arrays as a netCDF-4 file.

A netCDF-4 file is an HDF5 file whose dimensions are dimension scales. Written with h5py it takes a
few milliseconds; through xarray it takes longer than a small fit does.
"""

import io
from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np

Group = dict[str, tuple[tuple[str, ...], np.ndarray]]
"""Each variable's dimensions and values. Every dimension has a variable of its own name."""


def netcdf_bytes(groups: Mapping[str, Group], attributes: Mapping[str, Any]) -> bytes:
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", track_order=True) as file:
        file.attrs.update(attributes)
        for group_name, variables in groups.items():
            group = file.create_group(group_name, track_order=True)
            written = {name: _write(group, name, values) for name, (_, values) in variables.items()}
            for name, (dims, _) in variables.items():
                if dims == (name,):
                    written[name].make_scale(name)
            for name, (dims, _) in variables.items():
                for axis, dim in enumerate(dims if dims != (name,) else ()):
                    h5py.h5ds.attach_scale(written[name].id, written[dim].id, axis)
    return buffer.getvalue()


def _write(group: h5py.Group, name: str, values: np.ndarray) -> h5py.Dataset:
    if values.dtype.kind == "U":
        return group.create_dataset(name, data=values.tolist(), dtype=h5py.string_dtype())
    if values.dtype.kind != "b":
        return group.create_dataset(name, data=values)
    # netCDF has no booleans; this is xarray's convention for them.
    dataset = group.create_dataset(name, data=values.astype(np.int8))
    dataset.attrs["dtype"] = "bool"
    return dataset
