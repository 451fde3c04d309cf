"""A table with one column a bin, as one with a row a bin."""

import re
from collections import defaultdict

import numpy as np
import pandas as pd

from jaxmix.data.columns import describe_columns, to_search_key
from jaxmix.errors import InputError
from jaxmix.readers.bin_reader import TOTAL
from jaxmix.readers.labels import is_class_label
from jaxmix.readers.numerals import NumberFormat, parse_column

LABEL_COLUMN = "the header"
_NOT_COUNTS = re.compile(r"(?i)margin|\bmoe\b|error|percent")
_UNKNOWN = re.compile(r"(?i)unknown|not stated|missing|other|onbekend|unbekannt|inconnu|desconocid")


def melt_table(
    table: pd.DataFrame,
    reserved: set[str],
    number_format: NumberFormat,
    prefixes: list[str],
    dropped: set[str],
) -> tuple[pd.DataFrame, list[str]]:
    """Also returns the new columns of counts. The labels are in `LABEL_COLUMN`.

    Headers such as "Estimate; Total: - Less than $10,000" have a prefix. Where there are several,
    each of `prefixes` is a part of a right one. By default margins of error are passed over.
    """
    by_prefix: dict[str, dict[str, str]] = defaultdict(dict)
    for name in table:
        if name in reserved or to_search_key(name) in dropped:
            continue
        prefix, label = re.fullmatch(r"(?s)(.*(?:: - |!!|[:;|] ))?(.*)", name).groups("")  # type: ignore[union-attr]
        prefix, label = ("", name) if is_class_label(name) and name[0] in "[(" else (prefix, label)
        by_prefix[prefix][label] = name
    sets = {
        prefix: bins for prefix, columns in by_prefix.items() if (bins := _select_bins(columns))
    }
    chosen = [sets[_choose_prefix(table, list(sets), part)] for part in prefixes or [""]]
    if any(columns.keys() != chosen[0].keys() for columns in chosen):
        raise InputError("the columns that count= (--count) adds up must have the same classes")
    labels, columns = list(chosen[0]), {}
    for number, names in enumerate(chosen, 1):
        counts = [parse_column(table[names[label]], number_format).to_numpy() for label in labels]
        columns["the counts" + f" {number}" * (number > 1)] = np.column_stack(counts).ravel()
    long = table[list(reserved)].iloc[np.arange(len(table)).repeat(len(labels))]
    tiled = pd.Categorical.from_codes(np.tile(np.arange(len(labels)), len(table)), labels)
    return long.assign(**{LABEL_COLUMN: tiled}, **columns).infer_objects(), list(columns)


def _select_bins(columns: dict[str, str]) -> dict[str, str]:
    """The classes, and what may be a class that is not understood, which must then be dropped.

    That is a header with a number next to the classes, or one for an unknown value.
    """
    labels = list(columns)
    is_class = [False, *map(is_class_label, labels), False]
    has_classes = any(is_class)

    def is_bin(index: int, label: str) -> bool:
        before, itself, after = is_class[index : index + 3]
        if itself or (has_classes and _UNKNOWN.search(label)):
            return True
        if TOTAL.search(label) or re.fullmatch(r"column \d+|[A-Za-z_.]+\d", label):
            return False
        return (before or after) and bool(re.search(r"\d|^[Mm]ore$", label))

    return {label: columns[label] for i, label in enumerate(labels) if is_bin(i, label)}


def _choose_prefix(table: pd.DataFrame, prefixes: list[str], part: str) -> str:
    matches = [
        p for p in prefixes if (part.lower() in p.lower() if part else not _NOT_COUNTS.search(p))
    ]
    if not matches:
        raise InputError(
            f"wide needs a column for each bin, named as 10-19 is; {describe_columns(table)}"
        )
    if len(matches) > 1:
        raise InputError(
            f"the columns that start {matches[0]!r} and {matches[1]!r} could each be the counts; "
            "give a part of the right start with count= (--count)"
        )
    return matches[0]
