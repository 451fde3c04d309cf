"""Each row's class as it is printed, and what a single column of classes means."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxmix.data.columns import InvalidCell, coerce_to_floats, to_search_key
from jaxmix.errors import InputError
from jaxmix.readers.edges import is_geometric
from jaxmix.readers.labels import (
    Label,
    find_numerals,
    format_cell,
    parse_label,
    uses_abbreviated_multiples,
)
from jaxmix.readers.numerals import NumberFormat, is_number, parse_column
from jaxmix.readers.roles import create_classes_error
from jaxmix.readers.units import find_conflicting_units, find_unexplained_words

_PAN, _OVERFLOW = ("pan", "base", "receiver"), ("more", "meer", "plus", "und größer")
_SIEVE_COUNTS = re.compile(r"(?i)retain|passing|finer|rückstand|durchgang")
_LENGTH = re.compile(r"(?i)(?<![a-z])([mcuµμ]m|microns?)(?![a-z])|size|diam|grain")


class NominalClasses(NamedTuple):
    """The distinct classes. Their edges are NaN where a cell is not a class."""

    codes: np.ndarray
    """For each row of the table, the index of its class."""
    lower: np.ndarray
    upper: np.ndarray
    is_strict: np.ndarray
    cells: np.ndarray
    """What to show in a message: text, an `InvalidCell`, or NaN."""
    role: str
    """"classes", or "lower" or "upper" edges or "midpoint"s alone."""


class ClassHints(NamedTuple):
    """What else bears on a single column's meaning."""

    counts: np.ndarray
    header: str
    count_header: str
    cumulative: bool
    shares: bool
    sieves: bool
    is_tally: bool
    """Whether the values are known to be single ones, as those of `value_counts` are."""
    relabel: Mapping[str, str]
    """By search key."""


def read_edge_columns(
    lower: pd.Series, upper: pd.Series, number_format: NumberFormat
) -> NominalClasses:
    """A blank edge is open."""
    columns = [parse_column(column, number_format) for column in (lower, upper)]
    (low_code, low_cells), (high_code, high_cells) = (
        pd.factorize(c, use_na_sentinel=False) for c in columns
    )
    codes, pairs = pd.factorize(low_code * len(high_cells) + high_code)
    low, high = (
        pd.Series(low_cells[pairs // len(high_cells)]),
        pd.Series(high_cells[pairs % len(high_cells)]),
    )
    low_edge, high_edge = (
        np.where(cells.isna() | cells.isin([""]), end, coerce_to_floats(cells))
        for cells, end in ((low, -np.inf), (high, np.inf))
    )
    # A row with no edges at all is a total, or a class that is no interval.
    low_edge[np.isinf(low_edge) & np.isinf(high_edge) & low.isna().to_numpy()] = np.nan
    cells = np.where(np.isnan(low_edge), low.to_numpy(object), high.to_numpy(object))
    return NominalClasses(codes, low_edge, high_edge, np.zeros(len(pairs), bool), cells, "classes")


def read_class_column(
    table: pd.DataFrame, name: str, role: str, number_format: NumberFormat, hints: ClassHints
) -> NominalClasses:
    """`role` is as in `ColumnRoles`, or "header" for the classes of a wide table."""
    column = table[name].astype(object)
    if any(isinstance(cell, dict) for cell in column[:100]):
        column = column.map(format_cell, na_action="ignore")
    codes, distinct = pd.factorize(column.where(column.notna(), ""))
    cells = np.array(
        [c if isinstance(c, InvalidCell) else format_cell(c) for c in distinct], object
    )
    texts = [hints.relabel.get(to_search_key(cell), str(cell)) for cell in cells]
    if any(isinstance(cell, float) for cell in distinct):
        number_format = NumberFormat(".")
    number_format = number_format.infer_from(n for text in texts for n in find_numerals(text))
    has_multiples = uses_abbreviated_multiples(texts)
    labels = [
        None if isinstance(cell, InvalidCell) else parse_label(text, number_format, has_multiples)
        for cell, text in zip(cells, texts, strict=True)
    ]
    _remove_unexplained(labels, cells, name)
    _open_leading_dash(labels)

    keys = [text.lower() for text in texts]
    is_sieve = hints.sieves or role == "sieve" or any(key in _PAN for key in keys)
    if role in ("label", "header", "number", "sieve"):
        has_ranges = any(label and -np.inf < label.lower < label.upper < np.inf for label in labels)
        if (is_sieve or _SIEVE_COUNTS.search(hints.count_header)) and not has_ranges:
            role = _find_sieve_side(labels, codes, hints)
        else:
            role = _infer_role(table, name, role, labels, keys, codes, hints)
    special = {
        "lower": dict.fromkeys(_PAN, 0.0) | {"": -np.inf},
        "upper": dict.fromkeys(_OVERFLOW, np.inf) | {"": np.inf},
    }
    if role == "upper" and is_sieve:
        special["upper"] |= dict.fromkeys(_PAN, np.nan)
    for i, key in enumerate(keys):
        if key in special.get(role, ()):
            labels[i] = Label(special[role][key], special[role][key])
    lower, upper, is_strict = np.array(
        [(label or (np.nan, np.nan, 0))[:3] for label in labels], float
    ).T
    return NominalClasses(codes, lower, upper, is_strict > 0, cells, role)


def _remove_unexplained(labels: list[Label | None], cells: np.ndarray, name: str) -> None:
    """A label with a word that could change its meaning is no class, and its cell says why."""
    index = [i for i, label in enumerate(labels) if label]
    words = find_unexplained_words([label for label in labels if label])
    for i, word in zip(index, words, strict=True):
        if word is not None:
            cause = (
                f"the class '{cells[i]}', in which '{word}' is not understood; say what it means "
                f'with relabel= (--relabel "{cells[i]}=..."), or leave it out with drop= (--drop)'
            )
            labels[i], cells[i] = None, InvalidCell(cells[i], cause)
    if units := find_conflicting_units([label for label in labels if label]):
        raise InputError(f"column {name!r} mixes the units {units[0]} and {units[1]}; use one")


def _open_leading_dash(labels: list[Label | None]) -> None:
    """Just below ranges such as 18-29, the label -17 means up to 17."""
    negative = [i for i, label in enumerate(labels) if label and label.lower < 0]
    others = [label for label in labels if label and label.lower >= 0]
    if len(negative) != 1 or not others or not (label := labels[negative[0]]):
        return
    first = min(others)
    is_adjacent = first.lower / 2 <= -label.lower <= first.lower < first.upper
    if label.lower == label.upper and is_adjacent:
        labels[negative[0]] = Label(-np.inf, -label.lower)


def _find_sieve_side(labels: list[Label | None], codes: np.ndarray, hints: ClassHints) -> str:
    """What a sieve retains is above its size, and what passes it is below."""
    size = np.array([label.lower if label else np.nan for label in labels])[codes]
    is_used = np.isfinite(size + hints.counts)
    means = pd.Series(hints.counts[is_used]).groupby(size[is_used]).mean()
    is_rising = len(means) > 1 and means.iloc[-1] > means.iloc[0]
    return "upper" if hints.cumulative and is_rising else "lower"


def _infer_role(
    table: pd.DataFrame,
    name: str,
    role: str,
    labels: list[Label | None],
    keys: list[str],
    codes: np.ndarray,
    hints: ClassHints,
) -> str:
    """Of labels or bare numbers. Where the values leave it open, that is an error."""
    edges = np.array([label[:2] for label in labels if label]).reshape(-1, 2)
    singles = np.unique(edges[edges[:, 0] == edges[:, 1], 0])
    has_ranges = (np.isfinite(edges).all(axis=1) & (edges[:, 0] < edges[:, 1])).any()
    if hints.cumulative and np.isneginf(edges[:, 0]).sum() > 1:
        return "upper"
    if hints.cumulative and np.isposinf(edges[:, 1]).sum() > 1 and not len(singles):
        return "lower"
    if has_ranges or len(singles) < 2 or hints.is_tally:
        if role == "number" and not hints.is_tally:
            raise create_classes_error(table)
        return "classes"
    if singles[-1] == np.inf or any(key in _OVERFLOW for key in keys):
        return "upper"
    if role == "number":
        value = np.array([label.lower if label else np.nan for label in labels])[codes]
        for side, end in (("lower", singles[-1]), ("upper", singles[0])):
            # As in a histogram's arrays, there is one more edge than there are counts.
            if np.array_equal(np.isnan(hints.counts), value == end):
                return side
    is_bare = all(is_number(key) for key, label in zip(keys, labels, strict=True) if label)
    steps, is_whole = np.diff(singles), not (singles % 1).any()
    if role == "header" and is_bare and is_geometric(singles):
        is_arithmetic = is_whole and (steps == steps[0]).all()
        if not is_arithmetic and ("midpoint" in hints.header.lower() or not _is_doubling(singles)):
            return "midpoint"
    if _is_doubling(singles):
        if is_bare and (hints.shares or _LENGTH.search(hints.header)):
            raise InputError(
                f"the doubling values in column {name!r} could be sieves, which hold what is above "
                "their size, or upper edges; pass sieves=True (--sieves), or upper= (--upper)"
            )
        return "upper"
    if role == "number" and not (is_whole and np.median(steps) == 1):
        raise create_classes_error(table)
    if np.median(steps) > 1.5 * steps.min():
        raise InputError(
            f"the values in column {name!r} are not evenly spaced, so they may be the edges of "
            "classes; name it with lower= or upper= (--lower, --upper), or if they are exact "
            "values, read them as rows with y= and count= (--y, --count)"
        )
    return "classes"


def _is_doubling(values: np.ndarray) -> bool:
    """For distinct sorted values, which may be rounded as in 0.06, 0.12."""
    if len(values) < 3 or values[0] <= 0 or (len(values) == 3 and values[0] == 1):
        return False
    steps = np.diff(np.log2(values))
    return bool(np.abs(steps - steps.round()).max() < 0.1 and np.median(steps.round()) == 1)
