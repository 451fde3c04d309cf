"""Numbers as people write them: with either decimal mark, and with thousands separators."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxmix.data.columns import InvalidCell

NUMERAL = r"(?:\d{1,3}(?:[ '’]\d{3})+(?!\d)(?:[.,]\d+)?|\d+(?:[.,]\d+)*|[.,]\d+)(?:[eE][-+]?\d+)?"  # noqa: RUF001
CURRENCY = "$€£¥"
MISSING_MARKERS = frozenset(["NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"])
TO_ASCII = str.maketrans(
    dict.fromkeys("\u00a0\u2009\u202f", " ")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
)
"""For other spaces and dashes."""
_NUMBER = re.compile(
    rf"([-+]?)[{CURRENCY}]? ?([-+]?)({NUMERAL}|(?i:inf|infinity)|∞)\.? ?[{CURRENCY}%]?"
)
_PATTERNS_BY_MARK = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(\{other}\d\d\d?)*\{other}\d{{3}})(\{mark}\d+)?([eE].*)?"
    )
    for mark, other in (".,", ",.")
}
_SAMPLE_SIZE = 40


def match_number(text: str) -> re.Match | None:
    return _NUMBER.fullmatch(text if text.isascii() else text.translate(TO_ASCII))


def is_number(cell: Any) -> bool:
    return isinstance(cell, int | float) or (isinstance(cell, str) and bool(match_number(cell)))


def parse_under_each_mark(numeral: str) -> dict[str, float]:
    """The value under each decimal mark with which the numeral is well formed."""
    digits = re.sub(r"[ '’]", "", numeral).replace("∞", "inf")  # noqa: RUF001
    if digits[0].isalpha():
        return dict.fromkeys(".,", np.inf)
    return {
        mark: float(digits.replace("," if mark == "." else ".", "").replace(",", "."))
        for mark, pattern in _PATTERNS_BY_MARK.items()
        if pattern.fullmatch(digits)
    }


@dataclass(frozen=True)
class NumberFormat:
    """What is known of how a table writes its numbers."""

    decimal_mark: str | None = None
    """If it was given, or if the table shows it."""
    separator: str = ","
    """Between fields."""

    def infer_from(self, numerals: Iterable[str]) -> Self:
        """With the decimal mark that some of `numerals` need, unless they need both."""
        values = (parse_under_each_mark(n) for n in numerals if "." in n or "," in n)
        marks = {mark for by_mark in values if len(by_mark) == 1 for mark in by_mark}
        return replace(self, decimal_mark=marks.pop()) if len(marks) == 1 else self

    def parse_numeral(self, numeral: str) -> float | InvalidCell | None:
        """Files with decimal commas separate their fields with something else."""
        values = parse_under_each_mark(numeral)
        if self.decimal_mark:
            return values.get(self.decimal_mark)
        if len(set(values.values())) < 2:
            return next(iter(values.values()), None)
        if self.separator == "," or (self.separator != ";" and "." in numeral):
            return values["."]
        return InvalidCell(
            numeral,
            f"'{numeral}', whose separator could be for thousands or decimals; name the decimal "
            'mark with decimal="." or "," (--decimal)',
        )


def parse_column(column: pd.Series, number_format: NumberFormat) -> pd.Series:
    """As `parse_cells`, for a column that may already be numeric."""
    if column.dtype.kind in "iufb":
        return column
    values = parse_cells(column.to_numpy(object, na_value=None), number_format)
    return pd.Series(values, column.index, name=column.name)


def parse_cells(cells: np.ndarray, number_format: NumberFormat) -> np.ndarray:
    """An object array as numbers. If most cells are numbers, the others stay as they are.

    Otherwise it is returned unchanged. A column's own numerals overrule `number_format`.
    """
    if (values := _parse_plain_cells(cells, number_format)) is not None:
        return values
    codes, distinct = pd.factorize(cells)
    texts = {
        i: c for i, c in enumerate(distinct) if isinstance(c, str) and c not in MISSING_MARKERS
    }
    if len(texts) > _SAMPLE_SIZE and not any(map(is_number, distinct[:_SAMPLE_SIZE])):
        return cells
    matches = {i: match for i, text in texts.items() if (match := match_number(text))}
    if 2 * (len(texts) - len(matches)) > len(distinct) or (
        texts and not any(map(is_number, distinct))
    ):
        return cells
    number_format = number_format.infer_from(match[3] for match in matches.values())
    parsed: list[Any] = [np.nan if c in MISSING_MARKERS else c for c in distinct] + [np.nan]
    for i, match in matches.items():
        if isinstance(value := number_format.parse_numeral(match[3]), float):
            value = -value if "-" in match[1] + match[2] else value
        parsed[i] = parsed[i] if value is None else value
    if all(type(value) is int for value in parsed[:-1]) and codes.min() >= 0:
        parsed.pop()
    is_numeric = all(type(value) in (int, float) for value in parsed)
    return np.array(parsed, None if is_numeric else object)[codes]


def _parse_plain_cells(cells: np.ndarray, number_format: NumberFormat) -> np.ndarray | None:
    """The fast path, for text that is all plain numbers whose decimal mark is not in doubt."""
    # A cast that fails takes many times longer than one that succeeds.
    if not all(cell is None or is_number(cell) for cell in cells[:_SAMPLE_SIZE]):
        return None
    mark = number_format.decimal_mark
    try:
        text = pa.array(cells, pa.string())
        has_points, has_commas = (pc.any(pc.match_substring(text, m)).as_py() for m in ".,")
        if has_points and (mark == "," or (mark is None and number_format.separator == ";")):
            return None
        if has_commas and mark == ",":
            text = pc.replace_substring(text, ",", ".")
        values = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowException:
        return None
    is_whole = not (has_points or has_commas) and (np.abs(values) < 2**53).all()
    return values.astype(int) if is_whole and not (values % 1).any() else values
