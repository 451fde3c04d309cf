"""Draws as tables of estimates."""

from collections.abc import Hashable, Sequence
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from jaxmix.errors import InputError
from jaxmix.inference.diagnostics import compute_diagnostics

SAMPLE_DIMS = ("chain", "draw")
ESTIMATES = ["mean", "sd", "median", "lower", "upper", "exists"]


class Estimates(NamedTuple):
    names: list[str]
    rows: np.ndarray
    """One of `ESTIMATES` for each name."""
    note: str = ""


def as_draws(name: str, values: np.ndarray, coords: dict[str, Any]) -> xr.DataArray:
    """Values (chains, draws, ...), with the labels of their further dimensions."""
    coords = {dim: range(n) for dim, n in zip(SAMPLE_DIMS, values.shape, strict=False)} | coords
    return xr.DataArray(values, {dim: np.asarray(c) for dim, c in coords.items()}, name=name)


def summarize(draws: xr.DataArray | xr.Dataset, prob: float = 0.95) -> pd.DataFrame:
    """The mean, sd, median and central interval (`lower`, `upper`) of draws, one row a quantity.

    Draws that are NaN, such as a crossing that does not exist, are left out, and a column `exists`
    then gives the share that remain. A column `note` says where the prior drives a quantity.
    """
    found = estimates(draws, prob)
    return estimates_table([found], found.names)


def estimates(draws: xr.DataArray | xr.Dataset, prob: float) -> Estimates:
    if not isinstance(draws, xr.DataArray | xr.Dataset) or not set(SAMPLE_DIMS) <= set(draws.dims):
        raise InputError("summarize takes draws over (chain, draw), as the methods of a Fit give")
    names, values = flatten(draws)
    values = values.reshape(-1, len(names))
    count, levels = (~np.isnan(values)).sum(axis=0), [0.5, *interval(prob)]
    with np.errstate(all="ignore"):
        mean = np.nansum(values, axis=0) / count
        sd = np.sqrt(np.nansum((values - mean) ** 2, axis=0) / (count - 1).clip(min=0))
        # NaN sorts last. NumPy's own quantiles would make NaN of an infinite draw.
        place, ranked = np.outer(levels, count - 1).clip(min=0), np.sort(values, axis=0)
        low, high = (
            np.take_along_axis(ranked, f(place).astype(int), 0) for f in (np.floor, np.ceil)
        )
        quantiles = np.where(low == high, low, low * (1 - place % 1) + high * (place % 1))
    sd = np.where(np.isinf(mean), np.inf, np.where(ranked[0] == ranked[-1], 0, sd))
    rows = np.column_stack([mean, sd, *quantiles, count / len(values)])
    return Estimates(names, rows, draws.attrs.get("note", ""))


def estimates_table(parts: list[Estimates], index: Any) -> pd.DataFrame:
    table = pd.DataFrame(np.vstack([part.rows for part in parts]), index, ESTIMATES)
    if any(part.note for part in parts):
        table["note"] = [part.note for part in parts for _ in part.names]
    return table if (table["exists"] < 1).any() else table.drop(columns="exists")


def widen(found: dict[Hashable, Estimates]) -> pd.DataFrame:
    """The `estimates` of many data sets with a row each: "gini", "gini_sd", "gini_lower", ..."""
    partial = any((part.rows[:, -1] < 1).any() for part in found.values())
    suffixes = {0: "", 1: "_sd", 3: "_lower", 4: "_upper"} | ({5: "_exists"} if partial else {})
    rows = [
        {
            name + suffix + bracket + index: row[i]
            for label, row in zip(labels, values.tolist(), strict=True)
            for name, bracket, index in [label.partition("[")]
            for i, suffix in suffixes.items()
        }
        | ({labels[0].partition("[")[0] + "_note": note} if note else {})
        for labels, values, note in found.values()
    ]
    return pd.DataFrame(rows, name_index(list(found)))


def name_index(names: Sequence[Hashable]) -> pd.Index:
    return pd.Index(names, name="name", tupleize_cols=False)


def interval(prob: float) -> tuple[float, float]:
    if not isinstance(prob, Real) or not 0 < prob < 1:
        raise InputError(f"prob must be between 0 and 1, not {prob!r}")
    return (1 - prob) / 2, (1 + prob) / 2


def with_diagnostics(draws: xr.Dataset, prob: float) -> pd.DataFrame:
    """`summarize`, with ESS and R-hat. They are NaN for a quantity that is fixed."""
    values = flatten(draws)[1]
    varies = values.min(axis=(0, 1)) < values.max(axis=(0, 1))
    finite = np.moveaxis(np.nan_to_num(values).clip(-1e300, 1e300), 2, 0)
    r_hat, bulk, tail = np.where(varies, compute_diagnostics(np.ascontiguousarray(finite)), np.nan)
    table = summarize(draws, prob).assign(ess_bulk=bulk, ess_tail=tail, r_hat=r_hat)
    # A parameter that a component's family lacks has no row.
    return table[table["exists"] > 0].drop(columns="exists") if "exists" in table else table


def flatten(draws: xr.DataArray | xr.Dataset) -> tuple[list[str], np.ndarray]:
    """Names such as "loc[0]", and the values as (chains, draws, names)."""
    names, columns = [], []
    for array in draws.values() if isinstance(draws, xr.Dataset) else [draws]:
        array = array.transpose(*SAMPLE_DIMS, ...)
        labels = [array[dim].to_numpy() for dim in array.dims[2:]]
        names += element_names(str(array.name or "value"), labels)
        columns.append(array.to_numpy().reshape(*array.shape[:2], -1))
    return names, np.concatenate(columns, axis=2, dtype=float)


def element_names(name: str, labels: list) -> list[str]:
    if not labels:
        return [name]
    shown = [[f"{x:.10g}" if isinstance(x, float) else str(x) for x in axis] for axis in labels]
    return [f"{name}[{', '.join(index)}]" for index in product(*shown)]
