"""The columns' names, from one or more header rows."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np

from jaxmix.data.columns import normalize_text, to_search_key
from jaxmix.readers.labels import is_class_label

_UNIT = re.compile(r"\W+|[a-zµ°/]{1,3}|\S{1,2}/\S{1,2}")
_COLUMN_NUMBER = re.compile(r"\(\d+\)")


def is_bracketed(text: str) -> bool:
    return text.startswith(("(", "[")) and text.endswith((")", "]"))


def is_unit(text: str) -> bool:
    return is_bracketed(text) or bool(_UNIT.fullmatch(text))


def name_columns(
    header: list[np.ndarray], columns: list[int], names: Collection[str]
) -> tuple[dict[int, str], dict[int, str]]:
    """Each column's name, and all its header's text. `names` are search keys.

    The name is the one asked for, or else the lowest header cell that is not a unit. Names that
    repeat are qualified by the cells above them, and then numbered.
    """
    rows = [{j: _format_cell(row[j]) for j in columns if row[j] is not None} for row in header]
    name_rows = [
        row for i, row in enumerate(rows) if not (i and _is_unit_row(row, rows[i - 1], columns[0]))
    ]
    result, headers, qualified = {}, {}, {}
    for j in columns:
        parts = list(dict.fromkeys(row[j] for row in rows if j in row))
        texts = [row[j] for row in name_rows if j in row and not _COLUMN_NUMBER.fullmatch(row[j])]
        main = [text for text in texts if not is_bracketed(text) or is_class_label(text)] or parts
        headers[j], qualified[j] = " ".join(parts), " ".join(dict.fromkeys(texts))
        asked = [t for t in [*parts, headers[j], " ".join(main)] if to_search_key(t) in names]
        result[j] = (asked or main[-1:] or [f"column {j + 1}"])[0]
    counts, seen = Counter(result.values()), Counter[str]()
    for j, name in result.items():
        if counts[name] > 1 and to_search_key(name) not in names:
            seen[qualified[j]] += 1
            number = seen[qualified[j]]
            result[j] = qualified[j] + (f" ({number})" if number > 1 else "")
    return result, headers


def _is_unit_row(row: dict[int, str], above: dict[int, str], first_column: int) -> bool:
    """Units repeat where names do not, or leave the labels' column blank."""
    has_repeats, above_has_repeats = (len(set(r.values())) < len(r) for r in (row, above))
    is_partial = first_column not in row and first_column in above
    return ((has_repeats or is_partial) and not above_has_repeats) or all(
        map(is_unit, row.values())
    )


def _format_cell(cell: object) -> str:
    return re.sub(r"\s*\n\s*", " ", normalize_text(str(cell)))
