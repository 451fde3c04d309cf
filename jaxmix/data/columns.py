"""Finds a data frame's columns and converts them, with errors that name the column and the row."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxmix.errors import InputError

MAX_ROWS = 50_000_000


@dataclass(frozen=True)
class InvalidCell:
    """A cell that has no certain value. It is an error only where its value is needed."""

    text: str
    cause: str
    """What follows "has" in the error's message."""

    def __str__(self) -> str:
        return self.text


def normalize_text(text: str) -> str:
    """With one Unicode form for each accent, and plain spaces."""
    if text.isascii():
        return text.strip()
    return re.sub(r"[^\S\x00-\x7f]", " ", unicodedata.normalize("NFC", text)).strip()


def to_search_key(value: Any) -> str:
    """Equal for names that differ only in letter case, spacing or line breaks."""
    text = f"{value:.15g}" if isinstance(value, float) else str(value)
    return " ".join(normalize_text(text).casefold().split())


def find_column(table: pd.DataFrame, name: str) -> str:
    """The column called `name`, in any letter case or spacing if there is no exact match."""
    if name in table:
        return name
    key = to_search_key(name)
    matches = [column for column in table if to_search_key(column) == key]
    if len(matches) == 1:
        return matches[0]
    raise create_missing_column_error(table, name)


def create_missing_column_error(table: pd.DataFrame, name: str) -> InputError:
    close = difflib.get_close_matches(str(name), list(table), n=1)
    hint = f"did you mean {close[0]!r}?" if close else describe_columns(table)
    return InputError(f"there is no column {name!r}; {hint}")


def describe_columns(table: pd.DataFrame) -> str:
    names = ", ".join(repr(name) for name in table.columns[:12])
    return f"the columns are {names or 'none'}{', ...' if table.shape[1] > 12 else ''}"


def to_list(names: Any) -> list:
    """For an argument that takes none, one or several values."""
    if names is None:
        return []
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def coerce_to_floats(column: pd.Series) -> np.ndarray:
    """NaN for what is not a number."""
    return pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan, copy=True)


def to_floats(column: pd.Series, blank: float | None = None) -> np.ndarray:
    """Every cell must be a finite number, unless `blank` is the value of an empty one."""
    if column.dtype.kind in "mMc":
        raise InputError(f"column {column.name!r} holds {column.dtype} values, not plain numbers")
    if column.dtype in (np.float64, np.int64) and np.isfinite(column.to_numpy()).all():
        return column.to_numpy(float, copy=True)
    values = coerce_to_floats(column)
    if blank is None:
        raise_for_invalid_rows(column, ~np.isfinite(values))
    else:
        values[(column.isna() | column.isin([""])).to_numpy()] = blank
        raise_for_invalid_rows(column, np.isnan(values))
    return values


def raise_for_invalid_rows(column: pd.Series, is_invalid: np.ndarray) -> None:
    """Name the first invalid cell of a column, if there is one."""
    if is_invalid.any():
        first = int(np.argmax(is_invalid))
        value, row = column.iloc[first], column.index[first]
        if isinstance(value, InvalidCell):
            raise InputError(f"column {column.name!r}, row {row}, has {value.cause}")
        cause = "is blank or missing" if pd.isna(value) else f"has '{value}', not a finite number,"
        raise InputError(f"column {column.name!r} {cause} in row {row}")
