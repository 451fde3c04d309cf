"""The readers' arguments that select rows: `rows` by their numbers, and `where` by their values."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxmix.data.columns import find_column, to_list, to_search_key
from jaxmix.errors import InputError


def select_rows(cells: np.ndarray, rows: Any) -> np.ndarray:
    """Blank the rows outside ranges such as "1:12" or "3:5,14:". A pair of numbers is one range."""
    if rows is None:
        return cells
    text = (
        f"{rows[0]}:{rows[1]}" if isinstance(rows, tuple | list) and len(rows) == 2 else str(rows)
    )
    selected = np.full_like(cells, None)
    for part in text.split(","):
        match = re.fullmatch(r"\s*([1-9]\d*)?\s*(?:([-:])\s*([1-9]\d*)?\s*)?", part)
        if not match or not part.strip() or (match[3] and int(match[3]) < int(match[1] or 1)):
            raise InputError(
                f'rows takes ranges of row numbers from 1, such as "1:12", not {rows!r}'
            )
        first = int(match[1] or 1)
        span = slice(first - 1, int(match[3] or len(cells)) if match[2] else first)
        selected[span] = cells[span]
    return selected


def parse_assignments(name: str, value: Any) -> list[tuple[Any, Any]]:
    """From a mapping, or from one or several texts "KEY=VALUE"."""
    if isinstance(value, Mapping):
        return list(value.items())
    pairs = [str(text).partition("=") for text in to_list(value)]
    if invalid := [key for key, sign, _ in pairs if not (key and sign)]:
        raise InputError(f"{name} takes a mapping or text such as 'KEY=VALUE', not {invalid[0]!r}")
    return [(key.strip(), text.strip()) for key, _, text in pairs]


def parse_conditions(where: Any) -> dict[str, list]:
    """The values that each column may have."""
    conditions: dict[str, list] = defaultdict(list)
    for column, values in parse_assignments("where", where):
        conditions[column] += to_list(values)
    return conditions


def filter_rows(table: pd.DataFrame, conditions: dict[str, list]) -> pd.DataFrame:
    for name, values in conditions.items():
        codes, distinct = pd.factorize(table[find_column(table, name)])
        # An exact match goes before one in another letter case.
        keys, is_match = list(map(to_search_key, distinct)), np.zeros(len(distinct) + 1, bool)
        for value in values:
            matches = [i for i, cell in enumerate(distinct) if str(cell) == str(value)]
            if not (
                matches := matches or [i for i, k in enumerate(keys) if k == to_search_key(value)]
            ):
                examples = ", ".join(f"'{cell}'" for cell in distinct[:8]) + ", ..." * (
                    len(keys) > 8
                )
                raise InputError(
                    f"no row has {name} = '{value}' for where= (--where); its values are {examples}"
                )
            is_match[matches] = True
        table = table[is_match[codes]]
    return table.infer_objects() if conditions else table
