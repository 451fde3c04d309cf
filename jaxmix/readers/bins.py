"""From a table of classes, as people save it, to `Bins`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxmix.data.bins import Bins, Tables, check_outside
from jaxmix.data.columns import find_column, to_list, to_search_key
from jaxmix.errors import InputError
from jaxmix.readers.bin_reader import TOTAL, BinReader
from jaxmix.readers.classes import ClassHints, NominalClasses, read_class_column, read_edge_columns
from jaxmix.readers.counts import CountReader
from jaxmix.readers.edges import ROUNDING_OFFSETS
from jaxmix.readers.groups import Groups, join_group_columns
from jaxmix.readers.numerals import parse_column
from jaxmix.readers.roles import ColumnRoles, find_roles
from jaxmix.readers.selection import parse_assignments, parse_conditions
from jaxmix.readers.tables import SourceOptions, load_source
from jaxmix.readers.wide import LABEL_COLUMN, melt_table

_PERCENT = re.compile(r"(?i)%|percent|\bpct\b|prozent|procent")
_CUMULATIVE = re.compile(r"(?i)[ck]umul|\bcum\b|passing|finer")


def read_bins(
    source: Any,
    *,
    lower: str | None = None,
    upper: str | None = None,
    count: str | Sequence[str] | None = None,
    label: str | None = None,
    midpoint: str | None = None,
    wide: bool = False,
    by: str | Sequence[str] | None = None,
    rounding: str = "nearest",
    outside: str = "empty",
    missing: str = "error",
    total: int | str | None = None,
    cumulative: bool = False,
    shares: bool = False,
    drop: str | Sequence[str] = (),
    covariates: str | Sequence[str] = (),
    known: str | Sequence[str] = (),
    mean: Any = None,
    encoding: str | None = None,
    decimal: str | None = None,
    sheet: str | int | None = None,
    rows: str | tuple[int, int] | None = None,
    where: Any = None,
    sieves: bool = False,
    relabel: Any = None,
) -> Any:
    """Read a table of classes and counts, as `Bins`. Its `notes` say how it was read.

    Args:
        source: A CSV, TSV, xlsx or Parquet file, "-" for standard input, a pandas, Polars or Arrow
            table, or the result of `numpy.histogram` or of pandas's `value_counts`.
        lower, upper, count, label, midpoint: Column names, where they cannot be found. Classes come
            from two edges, from labels, from midpoints, or from upper or lower edges alone.
            Several columns of counts are added.
        wide: Whether each bin is a column, and each table a row.
        by: A column that splits the table, or several. The result then maps its values to `Bins`.
        rounding: What classes such as 10-14, 15-19 mean. "nearest" gives 9.5 to 14.5, "down"
            gives 10 to 15, and "exact" leaves the edges, and any gaps, as they are.
        outside: "empty" or "unseen"; see `Bins`.
        missing: "zero" takes a blank count, or a dash, as 0.
        total: The sample size, or a column with it, which turns percentages into counts.
        cumulative: Whether each count includes those of the classes before it.
        shares: Whether the counts are only proportions, with no sample size.
        drop: The labels of classes to leave out, such as "Unknown".
        covariates: Columns for formulas. There is a table for each of their values, and the result
            is `Tables`, for one model.
        known: A column for each component, with how many of the count are known to be of it.
        mean: The mean of the table's values: a number, a column, or with `by` a mapping by name.
        encoding: Any of Python's names, for text that is not UTF-8, UTF-16 or Windows-1252.
        decimal: "." or ",", where a number such as 1.250 leaves it open.
        sheet: A workbook's sheet, by name or by its number from 1.
        rows: The file's rows to read, with the header, from 1, as in "1:12" or "3,14:20".
        where: Keeps the rows with these values: a mapping from column to a value or a list of
            values, or text such as "area=North".
        sieves: Whether the numbers are sieve sizes, each of which holds what is above it.
        relabel: A mapping from labels to what they mean, such as {"yli 64": "65+"}.
    """
    if rounding not in (*ROUNDING_OFFSETS, "exact"):
        raise InputError(f'rounding must be "nearest", "down" or "exact", not {rounding!r}')
    if missing not in ("error", "zero"):
        raise InputError(f'missing must be "error" or "zero", not {missing!r}')
    if shares and total is not None:
        raise InputError("shares have no sample size, so they take no total")
    check_outside(outside)
    given = {"lower": lower, "upper": upper, "label": label, "midpoint": midpoint}
    by, counts, covariates, known = map(to_list, (by, count, covariates, known))
    options = SourceOptions(encoding, decimal, sheet, rows, where, is_binned=True)
    named = [*given.values(), *counts * (not wide), *covariates, *known]
    loaded = load_source(_to_table(source), options, by, named)
    number_format, dropped = loaded.number_format, set(map(to_search_key, to_list(drop)))
    table, group = join_group_columns(loaded.table, by)
    covariates, known = ([find_column(table, n) for n in names] for names in (covariates, known))
    if isinstance(mean, Mapping | pd.Series):
        if group is None or (means := table[group].map(mean)).isna().all():
            raise InputError("a mapping of means needs by=, whose values are its keys")
        table, mean = table.assign(**{"the means": means}), "the means"
    mean, total = (find_column(table, v) if isinstance(v, str) else v for v in (mean, total))
    reserved = {name for name in (group, *covariates, *known, mean, total) if isinstance(name, str)}
    filters = set(map(to_search_key, parse_conditions(where)))

    if wide:
        if extra := [role for role, name in given.items() if name]:
            raise InputError(f"a wide table's classes are in its header, so it takes no {extra[0]}")
        headers = {name: loaded.headers.get(name, name) for name in table if name not in reserved}
        header = " ".join(headers.values())
        table, counts = melt_table(table, reserved, number_format, counts, dropped)
        roles = ColumnRoles({"header": LABEL_COLUMN}, counts)
        count_header = "%" if " %" in header else ""
    else:
        constants = {n for n in table if to_search_key(n) in filters and table[n].nunique() == 1}
        roles = find_roles(table, given, counts, reserved | constants)
        header, count_header = (
            " ".join(loaded.headers.get(n, n) for n in names)
            for names in (roles.classes.values(), roles.counts)
        )
    columns = [parse_column(table[name], number_format) for name in roles.counts]
    count_reader = CountReader(
        columns, bool(_PERCENT.search(count_header)), missing, cumulative, shares
    )
    if len(roles.classes) == 2:
        lower_column, upper_column = (table[name] for name in roles.classes.values())
        classes = read_edge_columns(lower_column, upper_column, number_format)
    else:
        ((role, name),) = roles.classes.items()
        meanings = {
            to_search_key(old): str(new) for old, new in parse_assignments("relabel", relabel)
        }
        hints = ClassHints(
            count_reader.values,
            header,
            count_header,
            cumulative,
            shares,
            sieves,
            isinstance(source, pd.Series),
            meanings,
        )
        classes = read_class_column(table, name, role, number_format, hints)
    if not cumulative:
        _check_not_cumulative(classes, count_reader, header, count_header, is_named=bool(upper))
    notes = ("classes from the header" if wide else roles.describe(classes.role), *loaded.notes)
    reader = BinReader(
        table,
        classes,
        count_reader,
        notes,
        rounding,
        outside,
        total,
        dropped,
        known,
        mean,
        bool(group or covariates),
    )

    def read(index: np.ndarray) -> Bins | Tables:
        return reader.read_tables(index, covariates) if covariates else reader.read_bins(index)

    if group is None:
        return read(np.arange(len(table)))
    # A total belongs to no group, though a pivot table names it in the groups' column.
    is_kept = reader.is_class[classes.codes]
    names = table[group][~is_kept]
    has_classes = names.isin(table[group][is_kept].unique())
    is_kept[~is_kept] = names.notna() & (
        has_classes | ~names.astype(str).map(lambda n: bool(TOTAL.search(str(n)))).astype(bool)
    )
    kept = np.flatnonzero(is_kept)
    return Groups(table[group].iloc[kept], lambda index: read(kept[index]))


def _check_not_cumulative(
    classes: NominalClasses, counts: CountReader, header: str, count_header: str, is_named: bool
) -> None:
    """By the columns' names, or by counts that rise all the way to an infinite upper edge."""
    is_likely = bool(_CUMULATIVE.search(count_header)) or header.strip().lower() == "le"
    if classes.role == "upper" and not is_named and len(classes.codes) == len(classes.upper) > 3:
        upper = classes.upper[classes.codes]
        is_likely |= (
            np.isposinf(upper).any() and (np.diff(counts.values[np.argsort(upper)]) >= 0).all()
        )
    if is_likely:
        raise InputError(
            f"column {counts.columns[0].name!r} seems to be cumulative; if so, pass "
            "cumulative=True (--cumulative), and if not, rename it and name the classes' columns"
        )


def _to_table(source: Any) -> Any:
    if (
        isinstance(source, tuple)
        and len(source) > 1
        and np.size(source[1]) == np.size(source[0]) + 1
    ):
        return {"lower": source[1][:-1], "upper": source[1][1:], "count": source[0]}
    if isinstance(source, pd.Series):
        return {"class": source.index.to_series(), "count": source}
    if isinstance(source, pd.DataFrame) and (source.index.dtype.kind == "O" or source.index.name):
        return source.reset_index(allow_duplicates=True)
    return source
