"""Delimited text as a grid of cells, before its table is found."""

import csv
import io
import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxmix.data.columns import to_search_key
from jaxmix.errors import InputError
from jaxmix.readers.numerals import is_number

MAX_COLUMNS = 20_000
SEPARATORS = "\t;|,"
"""In order of preference: a file with one of the others may have commas inside its numbers."""
NO_SEPARATOR = "\x1f"
_SAMPLE_LINES, _SAMPLE_LINE_LENGTH = 200, 500
EXTRA_FIELDS_MESSAGE = (
    "has more commas, or other separators, than the header; a number or a label that holds one "
    "must be in quotes"
)


class Grid(NamedTuple):
    cells: np.ndarray
    """(row, column), with a row for every record: stripped text, numbers, `InvalidCell`s, None."""
    separator: str = ","


def decode_text(content: bytes, encoding: str | None) -> str:
    if encoding:
        return content.decode(encoding)
    import charset_normalizer

    matches = charset_normalizer.from_bytes(
        content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10
    )
    # Its own ranking would take UTF-8 with a few signs such as ≤ for Windows-1252.
    best = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if best is None or "\0" in (text := str(best)):
        raise ValueError(
            "it is not text in UTF-8, UTF-16 or Windows-1252; see encoding= (--encoding)"
        )
    return text


def read_delimited(text: str, decimal: str | None, names: Collection[str], is_binned: bool) -> Grid:
    """`names` are the search keys of the columns that will be asked for."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff")
    head = text[:2_000_000].split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    separator = _find_separator(
        [line[:_SAMPLE_LINE_LENGTH] for line in head], decimal, names, is_binned
    )
    if separator == " ":
        text, separator = re.sub(" +", "\t", re.sub(r"(?m)^ +| +$", "", text)), "\t"
        head = text[:2_000_000].split("\n")
    width = 1 + max(line.count(separator) for line in [*head, *text[-20_000:].split("\n")])
    if width > MAX_COLUMNS:
        raise ValueError(f"it has more than the limit of {MAX_COLUMNS:,} columns")
    options = {
        "dtype": object,
        "na_filter": False,
        "skip_blank_lines": False,
        "skipinitialspace": True,
    }
    try:
        cells = pd.read_csv(
            io.StringIO(text), sep=separator, names=range(width), low_memory=False, **options
        ).to_numpy(copy=True)
    except pd.errors.ParserError as error:
        if match := re.search(r"inside string starting at row (\d+)", str(error)):
            raise _create_quote_error(int(match[1]) + 1) from error
        if match := re.search(r"fields in line (\d+)", str(error)):
            raise InputError(f"line {match[1]} of the file {EXTRA_FIELDS_MESSAGE}") from error
        raise
    if text.count("\n") > len(cells) - (not text.endswith("\n")):
        _check_quotes(cells, separator)
    if _has_padding(text, separator):
        cells = np.frompyfunc(str.strip, 1, 1)(cells)
    cells[cells == ""] = None
    return Grid(cells, separator)


def _find_separator(
    lines: list[str], decimal: str | None, names: Collection[str], is_binned: bool
) -> str:
    """The one that sets numbers apart as fields of their own, on the most lines."""

    def count_split_lines(separator: str) -> int:
        rows = (
            next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            for line in lines
        )
        return sum(len(row) > 1 and any(is_number(c.strip()) for c in row) for row in rows)

    scores = {s: count_split_lines(s) for s in SEPARATORS if any(s in line for line in lines)}
    best = max(scores.values(), default=0)
    separator = next((s for s, score in scores.items() if 2 * score >= best), None)
    texts = [line.strip() for line in lines if line.strip()]
    if not is_binned and separator in (",", None) and _is_one_column(texts, best, decimal, names):
        return NO_SEPARATOR
    if not best and 2 * count_split_lines(" ") > len(texts):
        return " "
    return separator or NO_SEPARATOR


def _is_one_column(
    lines: list[str], split_count: int, decimal: str | None, names: Collection[str]
) -> bool:
    """Whether each line is one number, as 1,5 and 1 250 are. A comma splits `split_count` lines."""
    is_numeric = list(map(is_number, lines))
    if sum(is_numeric) < max(split_count, 1):
        return False
    first = is_numeric.index(True)
    if 2 * sum(is_numeric) <= len(lines) - first:
        return False
    header = lines[first - 1] if first else ""
    if decimal == "," or to_search_key(header) in names:
        return True
    if any(to_search_key(part) in names for part in re.split("[, ]", header)):
        return False
    return not split_count or bool(header and "," not in header)


def _has_padding(text: str, separator: str) -> bool:
    """Whether a cell may need stripping, which takes longer than parsing."""
    if any(s in text for s in ('" ', "\u00a0", "\u202f")) or (separator != "\t" and "\t" in text):
        return True
    return text.endswith(" ") or any(" " + end in text for end in (separator, "\n", '"'))


def _check_quotes(cells: np.ndarray, separator: str) -> None:
    """A quoted cell may have line breaks, but one with rows of data began at a stray quote."""
    widths = (cells != "").cumsum(axis=1).argmax(axis=1) + 1
    min_field_count, line = min(np.median(widths), max(np.median(widths) - 1, 2)), 1
    for row in cells:
        for cell in row:
            for inner in cell.split("\n")[1:] if "\n" in cell else ():
                fields = inner.split(separator)
                if len(fields) >= min_field_count and any(is_number(f.strip()) for f in fields):
                    raise _create_quote_error(line)
            line += cell.count("\n")
        line += 1


def _create_quote_error(line: int) -> InputError:
    return InputError(
        f'a quote (") in row {line} of the file is not closed in that row, and would hide the rows '
        "after it; remove or close the quote"
    )
