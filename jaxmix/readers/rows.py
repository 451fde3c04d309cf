"""From a table with one observation a row to `Rows`."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxmix.data.columns import describe_columns, find_column, to_floats, to_list
from jaxmix.data.rows import Rows
from jaxmix.errors import InputError
from jaxmix.readers.groups import Groups, join_group_columns
from jaxmix.readers.numerals import NumberFormat, parse_column
from jaxmix.readers.tables import SourceOptions, load_source

_SUMMARY = re.compile(r"(?i)(grand )?(totals?|totaal|sum|summe|gesamt|mean|average):?")
_SIDES = {"left": -1} | dict.fromkeys(["0", "0.0", "false", "no", "none", "exact"], 0)
_SIDES |= dict.fromkeys(["1", "1.0", "true", "yes", "right"], 1)
_LIMIT = re.compile(r"(?:(<=?|≤)|(>=?|≥))\s*(.+)")


def read_rows(
    source: Any,
    *,
    y: str | None = None,
    by: str | Sequence[str] | None = None,
    count: str | None = None,
    lower: str | None = None,
    upper: str | None = None,
    censored: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    sheet: str | int | None = None,
    rows: str | tuple[int, int] | None = None,
    where: Any = None,
) -> Any:
    """Read a table with one observation a row, as `Rows`. No row is dropped: a gap is an error.

    Args:
        source: A file, a mapping of columns, or a pandas, Polars or Arrow table.
        y: The column to model. It may be left out if there is only one. Cells such as "<0.5" and
            ">256" are censored.
        by: A column that splits the table, or several. The result then maps its values to `Rows`.
        count: Frequency weights: how many observations each row stands for.
        lower, upper: The ends of an interval that holds the value. A blank is an open end, and
            equal ends are an exact value. `y` stands in for one that is not named. With both
            named, `y` is not needed, and holds the exact values if it is given.
        censored: True, 1 or "right" where the value is above `y`, and "left" where it is below.
        encoding, decimal, sheet, rows, where: As for `read_bins`.
    """
    options = SourceOptions(encoding, decimal, sheet, rows, where)
    loaded = load_source(source, options, to_list(by), (y, count, lower, upper, censored))
    table, notes = loaded.table, loaded.notes
    last = table.iloc[-1].dropna()
    word = str(last.iloc[0]) if loaded.is_from_text and len(last) else ""
    if _SUMMARY.fullmatch(word) and (table[last.index[0]] == word).sum() == 1:
        table, notes = _drop_last_row(table), (*notes, f"skipped the row '{word}'")
    if y is None and table.shape[1] == 1:
        y = table.columns[0]
    if y is None and None in (lower, upper):
        raise InputError(f"name the column to model with y= (--y); {describe_columns(table)}")
    if censored and (lower or upper):
        raise InputError("censored says what lower and upper would; give one or the others")
    roles = {"y": y, "count": count, "lower": lower, "upper": upper, "censored": censored}
    names = {role: find_column(table, name) for role, name in roles.items() if name is not None}
    roles_table = pd.DataFrame({role: table[name] for role, name in names.items()})
    if (
        "y" in names
        and names.keys() <= {"y", "count"}
        and (limits := _split_limits(table[names["y"]], loaded.number_format))
    ):
        roles_table["y"], roles_table["censored"] = limits
        notes += ("cells with < or > are censored",)

    def read(index: np.ndarray | slice) -> Rows:
        part = table.iloc[index]
        columns = {role: c.iloc[index].rename(names.get(role)) for role, c in roles_table.items()}
        values, ends = _read_values(**{role: c for role, c in columns.items() if role != "count"})
        frequency = _read_frequencies(columns["count"]) if count else None
        others = part.drop(columns=list(set(names.values())), errors="ignore")
        return Rows(names.get("y", "value"), values, others, frequency, ends, notes)

    table, by = join_group_columns(table, to_list(by))
    return read(slice(None)) if by is None else Groups(table[by], read)


def to_dataset(data: Any) -> Any:
    """A list, array or Series of values as `Rows`. Anything else is returned as it is."""
    is_array = hasattr(data, "__array__") and not hasattr(data, "columns")
    if not (is_array or isinstance(data, list | range)):
        return data
    values = np.asarray(data, None if is_array else object)
    if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
        raise InputError(f"an array of values must have one column, not the shape {values.shape}")
    return read_rows({str(getattr(data, "name", None) or "y"): values.ravel()})


def _split_limits(
    column: pd.Series, number_format: NumberFormat
) -> tuple[pd.Series, np.ndarray] | None:
    """If any cell is like "<0.5": the column without those signs, and each row's censoring."""
    if column.dtype.kind not in "OU":
        return None
    codes, cells = pd.factorize(column)
    matches = [_LIMIT.fullmatch(cell.strip()) if isinstance(cell, str) else None for cell in cells]
    if not any(matches):
        return None
    bare = np.array(
        [*(m[3] if m else c for m, c in zip(matches, cells, strict=True)), None], object
    )
    sides = np.array([*("left" if m and m[1] else "right" if m else "no" for m in matches), "no"])
    return parse_column(pd.Series(bare[codes], column.index), number_format), sides[codes]


def _drop_last_row(table: pd.DataFrame) -> pd.DataFrame:
    """A column that only the last row's word kept from being numbers becomes numbers."""
    if len(table) == 1:
        raise InputError("the table has no rows")
    return table.iloc[:-1].infer_objects()


def _read_frequencies(column: pd.Series) -> np.ndarray:
    count = to_floats(column)
    if (is_invalid := (count < 0) | (count % 1 != 0)).any():
        raise InputError(
            f"column {column.name!r} is {count[is_invalid][0]:g} in row "
            f"{column.index[is_invalid][0]}, but a frequency is a whole number from 0 up"
        )
    if not count.any():
        raise InputError("all the counts are zero")
    return count


def _read_values(
    y: Any = None, lower: Any = None, upper: Any = None, censored: Any = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """From the columns, each row's value and its ends."""
    if censored is not None:
        side = censored.astype(str).str.strip().str.lower().map(_SIDES)
        if (is_invalid := side.isna()).any():
            raise InputError(
                f"column {censored.name!r} has '{censored[is_invalid].iloc[0]}' in row "
                f"{censored.index[is_invalid][0]}, not 0, 1, true, false, no, yes, left or right"
            )
        low, high = (
            np.where(side < 0, -np.inf, to_floats(y)),
            np.where(side > 0, np.inf, to_floats(y)),
        )
    elif lower is None and upper is None:
        return to_floats(y), None
    else:
        low = to_floats(y if lower is None else lower, blank=-np.inf)
        high = to_floats(y if upper is None else upper, blank=np.inf)
        if not any(column is None for column in (y, lower, upper)):
            exact = y.notna().to_numpy()
            low[exact] = high[exact] = to_floats(y[exact])
    if (is_invalid := (low > high) | (np.isinf(low) & np.isinf(high))).any():
        row = (upper if y is None else y).index[is_invalid][0]
        raise InputError(f"row {row} needs a finite end, and a lower end that is not the higher")
    middle = (np.where(np.isinf(low), high, low) + np.where(np.isinf(high), low, high)) / 2
    return middle, None if (low == high).all() else np.column_stack([low, high])
