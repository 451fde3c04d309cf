"""Any source as a data frame whose index is the row number that messages quote."""

import io
import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxmix.data.columns import MAX_ROWS, normalize_text, to_search_key
from jaxmix.errors import InputError
from jaxmix.readers.frames import to_data_frame
from jaxmix.readers.grids import Grid, decode_text, read_delimited
from jaxmix.readers.labels import find_numerals, is_class_label
from jaxmix.readers.layout import Layout, find_table
from jaxmix.readers.numerals import NumberFormat, is_number, parse_cells
from jaxmix.readers.selection import filter_rows, parse_conditions, select_rows

MAX_FILE_BYTES = 10**9
_FORMAT_SAMPLE_CELLS = 4_000


@dataclass(frozen=True)
class SourceOptions:
    """As the readers' arguments of these names."""

    encoding: str | None = None
    decimal: str | None = None
    sheet: str | int | None = None
    rows: Any = None
    where: Any = None
    is_binned: bool = False


class SourceTable(NamedTuple):
    table: pd.DataFrame
    number_format: NumberFormat
    notes: tuple[str, ...] = ()
    headers: Mapping[str, str] = {}
    """By column: all its header's text, and a % sign if its cells had one."""
    is_from_text: bool = False
    """Whether it was delimited text or a workbook."""


def load_table(source: Any) -> pd.DataFrame:
    return load_source(source, SourceOptions()).table


def load_source(
    source: Any, options: SourceOptions, keys: Iterable[Any] = (), columns: Iterable[Any] = ()
) -> SourceTable:
    """Read a file, a mapping of columns, or a pandas, Polars or Arrow table.

    Rows are numbered from 1, below the header.

    Args:
        keys: The columns whose values are names, which stay as they are written.
        columns: The other columns that will be asked for.
    """
    if options.decimal not in (None, ".", ","):
        raise InputError(f'decimal must be "." or ",", not {options.decimal!r}')
    conditions = parse_conditions(options.where)
    key_names = {to_search_key(name) for name in (*keys, *conditions)}
    names = key_names | {to_search_key(name) for name in columns if name is not None}
    if isinstance(source, str | os.PathLike) or hasattr(source, "read"):
        result = _read_file(source, options, key_names, names)
    else:
        result = _wrap_frame(to_data_frame(source, options.is_binned), options)
    table = result.table.set_axis([str(name).strip() for name in result.table], axis=1)
    if not 0 < len(table) <= MAX_ROWS:
        size = f"over {MAX_ROWS:,} rows, which is the limit" if len(table) else "no rows"
        raise InputError(f"the table has {size}")
    if table.columns.has_duplicates:
        raise InputError(f"two columns are named {table.columns[table.columns.duplicated()][0]!r}")
    return result._replace(table=filter_rows(table, conditions))


def _wrap_frame(table: pd.DataFrame, options: SourceOptions) -> SourceTable:
    if options.sheet is not None or options.rows is not None:
        raise InputError("sheet= is for a workbook, and rows= for a workbook or a text file")
    return SourceTable(
        table.set_axis(pd.RangeIndex(1, len(table) + 1)), NumberFormat(options.decimal)
    )


def _read_file(source: Any, options: SourceOptions, keys: set[str], names: set[str]) -> SourceTable:
    """`source` is a path, "-" for standard input, or an open file."""
    name = "the input" if hasattr(source, "read") or str(source) == "-" else os.fspath(source)
    try:
        content = _read_bytes(source, name)
        if content.startswith(b"PAR1"):
            table = pd.read_parquet(io.BytesIO(content))
            return _wrap_frame(table.reset_index(drop=table.index.names == [None]), options)
        if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            from jaxmix.readers.workbooks import read_sheets

            grids = dict(read_sheets(content, options.sheet))
        elif options.sheet is not None:
            raise InputError(f"sheet= (--sheet) is for a workbook, and {name} is not one")
        else:
            text = decode_text(
                content, None if isinstance(source, io.TextIOBase) else options.encoding
            )
            grids = {"": read_delimited(text, options.decimal, names, options.is_binned)}
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from error
    except Exception as error:
        # Each reading library has errors of its own for a damaged file.
        raise InputError(f"cannot read {name}: {str(error).strip()}") from error
    sheet = _choose_sheet(grids, names, options.is_binned)
    cells = select_rows(grids[sheet].cells, options.rows)
    layout = find_table(cells, names, options.is_binned)
    result = _build_table(
        cells, layout, keys, NumberFormat(options.decimal, grids[sheet].separator)
    )
    return result._replace(notes=(*[f"sheet {sheet!r}"] * (len(grids) > 1), *result.notes))


def _read_bytes(source: Any, name: str) -> bytes:
    too_large = InputError(f"{name} is larger than the limit of {MAX_FILE_BYTES // 10**6:,} MB")
    if hasattr(source, "read") or str(source) == "-":
        content = (source if hasattr(source, "read") else sys.stdin.buffer).read(MAX_FILE_BYTES + 1)
    elif (path := Path(source).expanduser()).stat().st_size > MAX_FILE_BYTES:
        raise too_large
    else:
        with open(path, "rb") as file:
            content = file.read(path.stat().st_size or MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise too_large
    if not content.strip():
        raise InputError(f"cannot read {name}: it is empty")
    return content.encode() if isinstance(content, str) else content


def _choose_sheet(grids: dict[str, Grid], names: set[str], is_binned: bool) -> str:
    """The one that has a table of numbers, or of several, the one with the named columns."""

    def has_table(cells: np.ndarray) -> bool:
        filled = ([cell for cell in row if cell is not None] for row in cells[:500])
        return sum(len(row) > is_binned and any(map(is_number, row)) for row in filled) > 1

    candidates = (
        [name for name, grid in grids.items() if has_table(grid.cells)] if len(grids) > 1 else []
    )
    if len(candidates) > 1 and names:
        matching = [
            n for n in candidates if names <= set(map(to_search_key, grids[n].cells[:200].flat))
        ]
        candidates = matching or candidates
    if len(candidates) > 1:
        raise InputError(
            f"the sheets {', '.join(map(repr, candidates))} each hold a table; name one with "
            "sheet= (--sheet)"
        )
    if not grids:
        raise InputError("the workbook has no visible sheet; name one with sheet= (--sheet)")
    return next(iter(candidates or grids))


def _build_table(
    cells: np.ndarray, layout: Layout, keys: set[str], number_format: NumberFormat
) -> SourceTable:
    body = cells[layout.rows].T
    sample_size = max(4, _FORMAT_SAMPLE_CELLS // len(layout.names))
    samples = {
        j: [c for c in dict.fromkeys(body[j, :sample_size]) if isinstance(c, str)]
        for j in layout.names
    }
    if number_format.decimal_mark is None:
        number_format = number_format.infer_from(
            n for texts in samples.values() for n in _find_column_numerals(texts)
        )
    columns = {
        j: _parse_names(body[j])
        if to_search_key(name) in keys
        else _normalize_texts(parse_cells(body[j], number_format))
        for j, name in layout.names.items()
    }
    table = pd.DataFrame(columns, layout.rows - layout.header_row).set_axis(
        list(layout.names.values()), axis=1
    )
    skipped = [
        f"{n} {kind} row{'s' if n > 1 else ''}" for kind, n in layout.skipped.items() if n > 0
    ]
    notes = ["skipped " + ", ".join(skipped)] * bool(skipped)
    notes += ["decimal commas"] * (number_format.decimal_mark == ",")
    headers = {
        name: layout.headers[j] + " %" * any(text.endswith("%") for text in samples[j])
        for j, name in layout.names.items()
    }
    return SourceTable(table, number_format, tuple(notes), headers, True)


def _find_column_numerals(texts: list[str]) -> Iterable[str]:
    """Of a column of numbers or classes. Other text, such as codes and dates, shows no format."""
    marked, first = [text for text in texts if "." in text or "," in text], texts[:20]
    if marked and 2 * sum(is_number(text) or is_class_label(text) for text in first) > len(first):
        for text in marked:
            yield from [text] if re.fullmatch(r"\d+[.,]\d+", text) else find_numerals(text)


def _parse_names(cells: np.ndarray) -> np.ndarray:
    """Integers if all are plain whole numbers. Groups named "007" or "NA" keep those names."""
    codes, distinct = pd.factorize(cells)
    names = [getattr(cell, "value", cell) for cell in distinct]
    if (
        len(codes)
        and codes.min() >= 0
        and all(re.fullmatch(r"0|-?[1-9]\d{0,17}", str(n)) for n in names)
    ):
        return np.array(names, np.int64)[codes]
    return _normalize_texts(np.array([*names, None], object)[codes])


def _normalize_texts(values: np.ndarray) -> np.ndarray:
    if values.dtype != object:
        return values
    codes, distinct = pd.factorize(values)
    return np.array(
        [*(normalize_text(c) if isinstance(c, str) else c for c in distinct), None], object
    )[codes]
