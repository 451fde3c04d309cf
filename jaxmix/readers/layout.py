"""Finds the table in a grid by its structure: titles, then header rows, the data, and footnotes.

Most rows of data agree on which columns hold numbers and which hold classes. The header is what
stands over those columns. A row that has the names which the user asked for is a header row.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from jaxmix.data.columns import to_search_key
from jaxmix.errors import InputError
from jaxmix.readers.grids import EXTRA_FIELDS_MESSAGE
from jaxmix.readers.headers import is_bracketed, is_unit, name_columns
from jaxmix.readers.labels import is_class_label
from jaxmix.readers.numerals import MISSING_MARKERS, is_number

SAMPLE_ROWS, SAMPLE_COLUMNS = 200, 64
"""The header is looked for in so many rows, and judged by so many of their cells."""
_NOTE = re.compile(
    r"(?i)[*#†©]|[_=`-]{3,}$|\(?\d\)|\S+ \S+ \S|.*:$"
    r"|((foot)?note|source|bron|quelle|fuente|nota)s?\b"
)
_YEAR = re.compile(r"(19|20)\d\d")

type Row = dict[int, Any]
"""The cells that are not blank, by column."""


class Layout(NamedTuple):
    names: dict[int, str]
    """Of each column that has a header or data, by its index in the grid."""
    headers: dict[int, str]
    """All the header's text over each column."""
    rows: np.ndarray
    """The indices of the data's rows."""
    header_row: int
    """The index of the last header row, or -1."""
    skipped: dict[str, int]
    """The number of rows of each kind."""


class Profile(NamedTuple):
    """What most rows of data have."""

    size: int
    numeric_columns: set[int]
    class_columns: set[int]

    def count_numbers(self, row: Row) -> int:
        return sum(_is_value(row[j]) for j in self.numeric_columns if j in row)

    def count_words(self, row: Row) -> int:
        """Of the cells where numbers belong."""
        return len(self.numeric_columns & row.keys()) - self.count_numbers(row)

    def has_class(self, row: Row) -> bool:
        return any(_is_class(row[j]) for j in self.class_columns if j in row)

    def is_data(self, row: Row) -> bool:
        return self.count_numbers(row) > self.count_words(row)

    def is_wide(self, row: Row) -> bool:
        return len(row) >= min(self.size, max(2, self.size - 1))

    def is_header(self, row: Row) -> bool:
        """Words or years stand over the numbers."""
        values = [row[j] for j in self.numeric_columns if j in row]
        if not values or self.has_class(row):
            return False
        are_years = all(_YEAR.fullmatch(str(value)) for value in values)
        return (are_years and bool(self.class_columns)) or not self.count_numbers(row)

    def is_certainly_data(self, row: Row, is_binned: bool) -> bool:
        if self.count_words(row):
            return False
        if is_binned and self.class_columns:
            return self.has_class(row) and len(row) > 1
        return self.is_wide(row) and self.is_data(row)


def find_table(cells: np.ndarray, names: Collection[str], is_binned: bool) -> Layout:
    """`names` are the search keys of the columns that will be asked for."""
    is_filled = cells != None  # noqa: E711
    used = np.flatnonzero(is_filled.any(axis=1))
    if not len(used):
        raise InputError("the table has no rows")
    follows_gap = np.diff(used, prepend=used[0] - 1) > 1

    def get_row(position: int) -> Row:
        columns = np.flatnonzero(is_filled[used[position]])[:SAMPLE_COLUMNS]
        return dict(zip(columns.tolist(), cells[used[position], columns], strict=True))

    named = _find_named_row(cells, used, names)
    offset = max(0, (named or 0) - SAMPLE_ROWS // 2)
    end = len(used) if named is None else _find_next_table(get_row, follows_gap, named, names)
    rows = [get_row(i) for i in range(offset, min(offset + SAMPLE_ROWS, end))]
    named = None if named is None else named - offset
    profile = _build_profile(rows if named is None else rows[named + 1 :])
    first, start = _find_header(rows, follows_gap[offset:], profile, named, is_binned)
    header = [cells[i] for i in used[offset + first : offset + start]]
    first, start = first + offset, start + offset
    footer = _find_footer(get_row, follows_gap, profile, start, end)
    if is_binned and named is None:
        _check_for_other_table([get_row(i) for i in (*range(first), *range(footer, end))])

    body, header_row = used[start:footer], int(used[start - 1]) if header else -1
    has_header = is_filled[used[first:start]].any(axis=0)
    columns = np.flatnonzero(has_header | is_filled[body].any(axis=0))
    if header and len(extra := columns[columns > np.flatnonzero(has_header)[-1]]):
        row = body[is_filled[body][:, extra].any(axis=1)][0] - header_row
        raise InputError(f"row {row} {EXTRA_FIELDS_MESSAGE}")
    blank_count = int(body[-1] - header_row - len(body)) if len(body) and header else 0
    skipped = {"title": first, "blank": blank_count, "footnote": len(used) - footer}
    return Layout(*name_columns(header, columns.tolist(), names), body, header_row, skipped)


def _is_value(cell: Any) -> bool:
    """Whether it can stand in a column of numbers."""
    if isinstance(cell, str):
        return (
            is_number(cell.lstrip("<>=≤≥ "))
            or cell in MISSING_MARKERS
            or not cell.strip("-.:\u2013\u2014")
        )
    return True


def _is_class(cell: Any) -> bool:
    return isinstance(cell, str) and is_class_label(cell)


def _find_named_row(cells: np.ndarray, used: np.ndarray, names: Collection[str]) -> int | None:
    """The position in `used` of the widest row that has the most of `names`."""
    step = max(1, min(SAMPLE_ROWS, 20_000 // cells.shape[1]))
    for start in range(0, min(len(used), 100 * step) if names else 0, step):
        rows = [
            [to_search_key(c) for c in row if c is not None]
            for row in cells[used[start : start + step]]
        ]
        scores = [(len(set(row).intersection(names)), len(row)) for row in rows]
        if max(scores)[0]:
            return start + scores.index(max(scores))
    return None


def _find_next_table(
    get_row: Callable[[int], Row], follows_gap: np.ndarray, named: int, names: Collection[str]
) -> int:
    """Where a blank row is followed by any titles, and a header that has none of `names`."""

    def count_numbers(position: int) -> int:
        return sum(map(is_number, get_row(position).values()))

    for gap in (np.flatnonzero(follows_gap[named + 2 :]) + named + 2).tolist():
        for position in range(gap, min(gap + 5, len(follows_gap) - 1)):
            row = get_row(position).values()
            if any(map(_is_value, row)) or any(to_search_key(cell) in names for cell in row):
                break
            if len(row) < 2 or any(map(_is_class, row)):
                continue
            # Otherwise it could be a row of this table whose one number is mistyped.
            is_distinct = (
                position > gap or len(row) != len(get_row(gap - 1)) or count_numbers(gap - 1) > 1
            )
            if is_distinct and count_numbers(position + 1) and count_numbers(gap - 1):
                return gap
    return len(follows_gap)


def _build_profile(rows: list[Row]) -> Profile:
    numbers_by_size = Counter[int]()
    for row in rows:
        numbers_by_size[len(row)] += sum(map(is_number, row.values()))
    size = max(numbers_by_size, key=lambda size: (numbers_by_size[size], size), default=1)
    typical = [row for row in rows if len(row) == size]
    typical = [row for row in typical if any(map(_is_value, row.values()))] or typical
    typical = typical[len(typical) // 2 :][:40]

    def find_columns(test: Callable[[Any], bool]) -> set[int]:
        votes = Counter(j for row in typical for j, cell in row.items() if test(cell))
        return {j for j, count in votes.items() if 2 * count >= len(typical)}

    numeric = find_columns(_is_value)
    return Profile(size, numeric, find_columns(_is_class) - numeric)


def _find_header(
    rows: list[Row], follows_gap: np.ndarray, profile: Profile, named: int | None, is_binned: bool
) -> tuple[int, int]:
    """The positions of the first header row and of the first row of data."""
    main = named
    if main is None:
        is_data = (profile.is_certainly_data(row, is_binned) for row in rows)
        start = next((i for i, flag in enumerate(is_data) if flag), len(rows))
        if (main := _find_main_header(rows[:start], profile)) is None:
            return start, start
    start = main + 1
    while start < len(rows) and _continues_header(rows[start], rows[start - 1], profile, is_binned):
        start += 1
    first, first_column = main, min(min(row) for row in rows[main : main + 3])
    while first and not follows_gap[first] and first > main - 3:
        row = rows[first - 1]
        is_full = len(row) >= len(rows[main]) > 1 and not profile.count_numbers(row)
        if first_column in row and not is_full:
            break
        first -= 1
    return first, start


def _find_main_header(rows: list[Row], profile: Profile) -> int | None:
    """Among the rows above the data. Metadata may be words too, but it is narrower."""
    headers = [i for i, row in enumerate(rows) if profile.is_header(row)][::-1]
    wide = [i for i, row in enumerate(rows) if profile.is_wide(row)]
    candidates = [
        *(i for i in headers if i in wide),
        *wide,
        *(i for i in headers if len(rows[i]) > 1 or 0 not in rows[i]),
    ]
    return candidates[0] if candidates else None


def _continues_header(row: Row, above: Row, profile: Profile, is_binned: bool) -> bool:
    texts = list(map(str, row.values()))
    if all(is_bracketed(text) and not any(map(str.isdigit, text)) for text in texts):
        return True
    if not profile.is_header(row):
        return False
    if profile.has_class(above) and any(map(_YEAR.fullmatch, texts)):
        return False
    if profile.count_numbers(row) and not profile.count_words(above):
        return False
    # In rows with one column of numbers, a word could as well be a bad value.
    return is_binned or profile.count_words(row) > 1 or all(map(is_unit, texts))


def _find_footer(
    get_row: Callable[[int], Row], follows_gap: np.ndarray, profile: Profile, start: int, end: int
) -> int:
    """The first row after the data that is set apart, or reads as a note."""
    last = end
    while last > max(start, end - SAMPLE_ROWS) and not profile.is_data(get_row(last - 1)):
        last -= 1
    for position in range(last, end):
        row = get_row(position)
        opening = str(next(iter(row.values())))
        is_note = _NOTE.match(opening) and (len(row) == 1 or ":" in opening)
        if (
            (follows_gap[position] or is_note)
            and not profile.has_class(row)
            and not profile.count_numbers(row)
        ):
            return position
    return end


def _check_for_other_table(skipped: list[Row]) -> None:
    def is_bin(row: Row) -> bool:
        return any(map(is_number, row.values())) and any(
            _is_class(c) and not is_number(c) for c in row.values()
        )

    if len(bins := list(filter(is_bin, skipped))) > 1:
        example = next(filter(_is_class, bins[0].values()))
        raise InputError(
            f"there are classes outside the table, such as '{example}'; select one table with "
            "rows= (--rows), or name its columns"
        )
