"""Which columns of a table hold its classes and its counts."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxmix.data.columns import coerce_to_floats, describe_columns, find_column
from jaxmix.errors import InputError
from jaxmix.readers.labels import format_cell, parse_label_loosely

# Matched against a column's name in lower case, without spaces, punctuation or a unit in brackets.
CONVENTIONAL_NAMES = {
    "lower": r"(bin|class)?(lower|low|lo|min|from|left|start|van|von)(bound|edge|limit)?",
    "upper": r"(bin|class)?(upper|high|hi|max|to|right|end|tot|bis)(bound|edge|limit)?|mic|le",
    "sieve": r"(sieve|mesh|aperture)(size|opening)?(mm|um)?",
    "midpoint": r"(bin|class)?(mid|midpoint|middle|centre|center|mark)s?",
    "count": r"counts?|n|freq|frequency|number|aantal|anzahl|effectifs?|frecuencia",
}


class ColumnRoles(NamedTuple):
    """The roles of the classes' columns are "lower", "upper", "label", "midpoint" and "sieve".

    Another is "number": bare numbers, whose values must show what they are.
    """

    classes: dict[str, str]
    counts: list[str]

    def describe(self, role: str) -> str:
        """`role` is what a single column of classes turned out to hold."""
        nouns = {"classes": "classes", "midpoint": "midpoints"}
        columns = (
            self.classes.items() if len(self.classes) > 1 else [(role, *self.classes.values())]
        )
        parts = [f"{nouns.get(r, f'{r} edges')} from {name!r}" for r, name in columns]
        return ", ".join([*parts, f"counts from {' plus '.join(map(repr, self.counts))}"])


def find_roles(
    table: pd.DataFrame, given: Mapping[str, Any], counts: list[str], reserved: set[str]
) -> ColumnRoles:
    """`given` and `counts` are the columns that the user named. `reserved` have other uses."""
    roles = {role: find_column(table, name) for role, name in given.items() if name is not None}
    counts = list(dict.fromkeys(find_column(table, name) for name in counts))
    if len(roles) > 1 and roles.keys() != {"lower", "upper"}:
        raise InputError(f"the classes come from one of {' and '.join(roles)}, not from both")
    is_named, free = (
        bool(roles),
        [n for n in table if n not in {*reserved, *roles.values(), *counts}],
    )
    if not counts and (name := _find_by_name(table, free, "count")):
        counts, free = [name], [other for other in free if other != name]
    if roles.keys() <= {"lower", "upper"}:
        for role in {"lower", "upper"} - roles.keys():
            roles |= {role: name} if (name := _find_by_name(table, free, role)) else {}
    is_inferred = len(roles) < 2 and not is_named
    if is_inferred:
        labeled = [n for n in free if n not in roles.values() and _holds_labels(table[n])]
        if len(labeled) > 1:
            raise _create_ambiguity_error("label", labeled, table)
        roles = {"label": labeled[0]} if labeled else roles
        for role in ("sieve", "midpoint"):
            roles = roles or ({role: name} if (name := _find_by_name(table, free, role)) else {})
    numeric = [n for n in free if n not in roles.values() and _holds_numbers(table, n)]
    if is_inferred and roles.keys() & {"lower", "upper"} and len(numeric) > (not counts):
        # The other edge may well be there, under an unconventional name.
        raise create_classes_error(table)
    if not roles:
        if len(numeric) != 1 + (not counts):
            raise create_classes_error(table)
        roles = {"number": numeric.pop(0)}
    if not counts and len(numeric) != 1:
        raise _create_ambiguity_error("count", numeric, table)
    return ColumnRoles(dict(sorted(roles.items())), counts or numeric)


def create_classes_error(table: pd.DataFrame) -> InputError:
    return InputError(
        "cannot find the classes; name their columns with lower= and upper=, label= or midpoint= "
        f"(--lower, --upper, --label, --midpoint, --sieves, --wide); {describe_columns(table)}"
    )


def _create_ambiguity_error(role: str, candidates: list[str], table: pd.DataFrame) -> InputError:
    cause = (
        f"{candidates[0]!r} and {candidates[1]!r} could each be" if candidates else "cannot find"
    )
    return InputError(
        f"{cause} the {role} column; name it with {role}= (--{role}); {describe_columns(table)}"
    )


def _find_by_name(table: pd.DataFrame, free: list[str], role: str) -> str | None:
    simple = {name: re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name.lower()) for name in free}
    matches = [name for name in free if re.fullmatch(CONVENTIONAL_NAMES[role], simple[name])]
    if len(matches) > 1:
        raise _create_ambiguity_error("lower" if role == "sieve" else role, matches, table)
    return matches[0] if matches else None


def _holds_numbers(table: pd.DataFrame, name: str) -> bool:
    """Row numbers under no name, as R and pandas write them, do not count beside two columns."""
    cells = table[name][:1000].dropna()
    is_unnamed = re.fullmatch(r"column 1|Unnamed: 0|index", name) and table.shape[1] > 2
    if is_unnamed and cells.dtype.kind in "if":
        return not (np.diff(coerce_to_floats(cells)) == 1).all()
    text_count = sum(isinstance(cell, str | pd.Interval | dict) for cell in cells)
    return len(cells) > 0 and 2 * text_count <= len(cells)


def _holds_labels(column: pd.Series) -> bool:
    if column.dtype.kind in "iufbM":
        return False
    cells = list(dict.fromkeys(map(format_cell, column[:5000].dropna().tolist())))[:100]
    labels = [label for label in map(parse_label_loosely, cells) if label]
    has_class = any(label.lower != label.upper or label.words for label in labels)
    is_coded = all(label.lower == label.upper for label in labels) and len(labels) < 3
    return 3 * len(labels) >= len(cells) and has_class and not is_coded
