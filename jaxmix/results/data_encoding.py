"""A data set as JSON values and ArviZ's groups of arrays, and back."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxmix.data.bins import Bins, Tables, get_table_indices
from jaxmix.data.dates import holds_dates, to_timestamps
from jaxmix.data.rows import Data, Rows
from jaxmix.model.specification import Specification
from jaxmix.results.netcdf import Group


def encode_data(model: Specification, data: Data) -> tuple[dict[str, Any], dict[str, Group]]:
    """Rows keep only the covariates that the model uses."""
    about: dict[str, Any]
    if isinstance(data, Rows):
        about, observed = (
            {"kind": "rows", "name": data.name, "notes": data.notes},
            {"y": (("row",), data.y)},
        )
        constant = {"count": (("row",), data.count), "ends": (("row", "end"), data.ends)}
        names, dim = [name for name in model.covariates if name in data.covariates], "row"
    else:
        about = {"kind": "bins" if isinstance(data, Bins) else "tables", "outside": data.outside}
        about |= {
            "notes": data.notes,
            "shares": data.shares,
            "means": [t.mean for t in data.tables],
        }
        observed = {"count": (("bin",), data.count)}
        constant = {
            "lower": (("bin",), data.lower),
            "upper": (("bin",), data.upper),
            "known": (("bin", "component"), data.known),
            "table_of": (("bin",), None if isinstance(data, Bins) else get_table_indices(data)),
        }
        names, dim = list(data.covariates), "table"
    kept: Group = {name: (dims, a) for name, (dims, a) in constant.items() if a is not None}
    about["covariates"] = []
    for i, name in enumerate(names):
        column, described = data.covariates[name], dict[str, Any](name=name)
        if name in model.get_time_covariates(data.covariates):
            described["time"], column = (
                True,
                to_timestamps(column).dt.as_unit("us").astype(np.int64),
            )
        elif column.dtype.kind not in "biuf":
            levels = column.astype("category").cat.remove_unused_categories().cat
            described["levels"] = [plain_value(level) for level in levels.categories.tolist()]
            described["categorical"] = isinstance(column.dtype, pd.CategoricalDtype)
            column = levels.codes
        about["covariates"].append(described)
        kept[f"covariate_{i}"] = (dim,), column.to_numpy()
    return about, {"observed_data": dict(observed), "constant_data": kept}


def plain_value(value: Any) -> Any:
    """A name or a category as JSON holds it."""
    value = value.item() if isinstance(value, np.number) else value
    return value if isinstance(value, str | int | float) else str(value)


def decode_data(about: dict[str, Any], array: Callable[[str], Any]) -> Data:
    """`array` gives None for one that is absent."""

    def covariates(rows: int) -> pd.DataFrame:
        table = pd.DataFrame(index=pd.RangeIndex(1, rows + 1))
        for i, column in enumerate(about.get("covariates", [])):
            values = array(f"constant_data/covariate_{i}")
            if "levels" in column:
                values = pd.Categorical.from_codes(values, column["levels"])
                # The first release took dates as categories, which they must stay.
                is_category = column["categorical"] or holds_dates(pd.Series(column["levels"]))
                values = values if is_category else values.astype(object)
            elif column.get("time"):
                values = values.astype("datetime64[us]")
            table[column["name"]] = values
        return table

    names = ("count", "ends", "lower", "upper", "known", "table_of")
    count, ends, lower, upper, known, table_of = (array(f"constant_data/{n}") for n in names)
    if about["kind"] == "rows":
        y = array("observed_data/y")
        return Rows(
            about["name"], y, covariates(len(y)), count, ends, tuple(about.get("notes", ()))
        )
    count, means, tables = array("observed_data/count"), about.get("means", [None]), []
    cuts = [0, len(count)] if table_of is None else np.searchsorted(table_of, range(len(means) + 1))
    for mean, some in zip(means, map(slice, cuts[:-1], cuts[1:]), strict=True):
        options = {
            "mean": mean,
            "shares": about.get("shares", False),
            "notes": tuple(about["notes"]),
        }
        options["known"] = None if known is None else known[some]
        tables.append(Bins(lower[some], upper[some], count[some], about["outside"], **options))
    return tables[0] if about["kind"] == "bins" else Tables(tuple(tables), covariates(len(tables)))
