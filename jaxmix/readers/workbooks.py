"""A workbook's sheets as grids of cells."""

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from jaxmix.data.columns import InvalidCell, to_search_key
from jaxmix.errors import InputError
from jaxmix.readers.grids import Grid
from jaxmix.readers.numerals import is_number

MAX_WORKBOOK_BYTES = 10**8
_UNCACHED_FORMULA = re.compile(rb"(?:</f>|<f [^>]*/>)(?:<v ?/>|<v></v>)?</c>")


@dataclass(frozen=True)
class MergedCell(InvalidCell):
    """In a range whose first cell has the number `value`. As a group's name, it means that too."""

    value: Any


def read_sheets(content: bytes, sheet: str | int | None) -> Iterator[tuple[str, Grid]]:
    """The named sheet, or else each visible one. Numbers stay numbers."""
    if len(content) > MAX_WORKBOOK_BYTES:
        raise ValueError(f"a workbook may have up to {MAX_WORKBOOK_BYTES // 10**6} MB")
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheets = [s for s in workbook.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
    names = [s.name for s in sheets if s.visible == SheetVisibleEnum.Visible]
    if sheet is not None:
        matches = [s.name for s in sheets if to_search_key(s.name) == to_search_key(sheet)]
        if not matches and str(sheet).isdecimal() and 0 < int(sheet) <= len(names):
            matches = [names[int(sheet) - 1]]
        if not matches:
            raise InputError(
                f"there is no sheet {sheet!r}; the sheets are {', '.join(map(repr, names))}"
            )
        names = matches
    is_open_document = b"mimetypeapplication/vnd.oasis" in content[:100]
    for name in names:
        source = workbook.get_sheet_by_name(name, load_merged_cells=not is_open_document)
        rows = source.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
        converted = {
            (i, j): _convert_cell(c, i, j)
            for i, row in enumerate(rows)
            for j, c in enumerate(row)
            if c is not None
        }
        for i, j in _find_formula_cells(content, name):
            if (i, j) not in converted:
                cause = (
                    f"a formula with no saved value in cell {_format_address(i, j)}; open the "
                    "workbook and save it again"
                )
                converted[i, j] = InvalidCell("=", cause)
        for start, end in [] if is_open_document else source.merged_cell_ranges:
            converted |= _fill_merged_range(
                converted.get(start),
                start,
                end,
                min(j for _, j in converted) if start[0] == end[0] and converted else -1,
            )
        cells = np.full(np.max([(0, 0), *converted], axis=0) + 1, None)
        for position, value in converted.items():
            cells[position] = value
        yield name, Grid(cells)


def _convert_cell(cell: Any, row: int, column: int) -> Any:
    if isinstance(cell, CellError):
        address = _format_address(row, column)
        cause = f"the error value {cell.value} in cell {address}; correct its formula"
        return InvalidCell(cell.value, cause)
    if type(cell) is float and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return cell if type(cell) in (int, float) else str(cell).strip() or None


def _find_formula_cells(content: bytes, sheet: str) -> list[tuple[int, int]]:
    """calamine reads a formula with no saved value as a blank. Few workbooks have any."""
    if not zipfile.is_zipfile(file := io.BytesIO(content)):
        return []
    with zipfile.ZipFile(file) as archive:
        members = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
        if not any(_UNCACHED_FORMULA.search(archive.read(name)) for name in members):
            return []
    import openpyxl

    rows = openpyxl.load_workbook(file, read_only=True)[sheet].iter_rows()
    return [(c.row - 1, c.column - 1) for row in rows for c in row if c.data_type == "f"]


def _fill_merged_range(
    value: Any, start: tuple[int, int], end: tuple[int, int], title_column: int
) -> dict[tuple[int, int], Any]:
    """Text names every cell of its range, unless it is a title. A number is a single value."""
    if value is None or (start[1] == title_column and not is_number(value)):
        return {}
    if is_number(value):
        addresses = ":".join(_format_address(*corner) for corner in (start, end))
        value = MergedCell(
            str(value),
            f"a part of the merged cell {addresses}; unmerge it, and fill in each cell",
            value,
        )
    positions = np.ndindex(end[0] - start[0] + 1, end[1] - start[1] + 1)
    return {(start[0] + i, start[1] + j): value for i, j in positions if i or j}


def _format_address(row: int, column: int) -> str:
    from openpyxl.utils import get_column_letter

    return f"{get_column_letter(column + 1)}{row + 1}"
