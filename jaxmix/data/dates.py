"""Covariates that are dates, which formulas take as time."""

import datetime
import re

import numpy as np
import pandas as pd

from jaxmix.data.columns import InvalidCell, raise_for_invalid_rows, to_floats
from jaxmix.errors import InputError

TIME_UNIT = "days since 1970-01-01"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"(?:(?:t|,? )\d\d?:\d\d.*)?"
_YEAR_FIRST = rf"\d{{4}}(?:[-/.]\d\d?[-/.]\d\d?{_CLOCK}|-(?:0\d|1[0-2]))"
_YEAR_LAST = rf"(\d\d?)[-/.](\d\d?)[-/.]\d\d(?:\d\d)?{_CLOCK}"
_MONTH_NAME = (
    rf"(?:[a-z]+day,? )?(?:\d\d?(?:\.|st|nd|rd|th)?[- ]?{_MONTH}|{_MONTH} \d\d?(?:st|nd|rd|th)?)"
    rf",?[- ]?\d\d(?:\d\d)?{_CLOCK}|{_MONTH}[- ]\d{{4}}"
)
DATE = re.compile(f"(?i){_YEAR_FIRST}|{_YEAR_LAST}|{_MONTH_NAME}")


def holds_dates(column: pd.Series) -> bool:
    """Whether most cells are dates, as objects or as text. Categories are not."""
    if column.dtype.kind not in "OU" or isinstance(column.dtype, pd.CategoricalDtype):
        return column.dtype.kind == "M"
    cells = column[:100].dropna()
    date_count = sum(isinstance(c, datetime.date) or bool(DATE.fullmatch(str(c))) for c in cells)
    return 2 * date_count > len(cells)


def to_covariate_values(column: pd.Series) -> np.ndarray:
    """Finite numbers, with dates in `TIME_UNIT`."""
    if not holds_dates(column):
        return to_floats(column)
    return ((to_timestamps(column) - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy(float)


def to_timestamps(column: pd.Series) -> pd.Series:
    """In UTC, if a time zone is given. Every cell must be a date."""
    raise_for_invalid_rows(column, column.isna().to_numpy())
    codes, cells = pd.factorize(column)
    texts = pd.Series(cells, name=column.name).astype(str) if column.dtype.kind != "M" else None
    times = pd.to_datetime(cells, utc=True) if texts is None else _parse_dates(texts)
    if (is_invalid := np.asarray(times.isna())[codes]).any():
        invalid = column.map(
            lambda c: (
                c
                if isinstance(c, InvalidCell)
                else InvalidCell(str(c), f"'{c}', which is not a date")
            )
        )
        raise_for_invalid_rows(invalid, is_invalid)
    return pd.Series(times.tz_localize(None)[codes], column.index, name=column.name)


def _parse_dates(texts: pd.Series) -> pd.DatetimeIndex:
    """NaT for text that is not a date."""
    texts = texts.where(texts.str.fullmatch(DATE))
    fields = texts.str.extract(f"(?i)^{_YEAR_LAST}$").astype(float)
    is_day_first, is_month_first = (fields > 12).any()
    if is_day_first == is_month_first and (differs := (fields[0] - fields[1]).abs() > 0).any():
        raise InputError(
            f"column {texts.name!r} has dates such as '{texts[differs].iloc[0]}', which could be "
            "day first or month first; write them as year-month-day"
        )
    options = {"errors": "coerce", "utc": True}
    times = pd.to_datetime(texts, format="ISO8601", **options)
    for mask, day_first in ((fields[0].notna(), bool(is_day_first)), (fields[0].isna(), False)):
        if (is_pending := mask & times.isna() & texts.notna()).any():
            parsed = pd.to_datetime(
                texts[is_pending], format="mixed", dayfirst=day_first, **options
            )
            times = times.dt.as_unit("us").fillna(parsed)
    return pd.DatetimeIndex(times)
