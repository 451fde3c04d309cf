"""A table split into data sets by the values of its columns."""

from collections.abc import Callable, Hashable, Iterator, Mapping

import numpy as np
import pandas as pd

from jaxmix.data.columns import InvalidCell, find_column, raise_for_invalid_rows


def join_group_columns(table: pd.DataFrame, by: list[str]) -> tuple[pd.DataFrame, str | None]:
    """The table, and the one column that names its groups.

    Several are joined with commas. If two groups would then share a name, values that hold a comma
    are put in quotes.
    """
    by = list(dict.fromkeys(find_column(table, name) for name in by))
    if len(by) < 2:
        return table, next(iter(by), None)
    parts = table[by].astype("string")

    def join(parts: pd.DataFrame) -> pd.Series:
        return parts.iloc[:, 0].str.cat(parts.iloc[:, 1:], sep=", ")

    if (names := join(parts)).nunique() < len(parts.dropna().drop_duplicates()):
        quoted = parts.apply(
            lambda c: c.mask(c.str.contains('[,"]', na=False), '"' + c.str.replace('"', '""') + '"')
        )
        names = join(quoted)
    return table.drop(columns=by).assign(**{", ".join(by): names}), ", ".join(by)


class Groups[T](Mapping[Hashable, T]):
    """The data sets in one table, by the value of a column, in order of first appearance.

    Each is read when it is looked up, so one that is unreadable does not hide the others.

    Args:
        read: Called with the positions of a group's rows.
    """

    def __init__(self, by: pd.Series, read: Callable[[np.ndarray], T]) -> None:
        codes, names = pd.factorize(by)
        is_invalid = np.array([isinstance(name, InvalidCell) for name in names.tolist()] + [True])
        raise_for_invalid_rows(by, is_invalid[codes])
        self._read, self._order = read, np.argsort(codes, kind="stable")
        ends = np.cumsum(np.bincount(codes)).tolist()
        self._spans = dict(zip(names.tolist(), map(slice, [0, *ends], ends), strict=False))

    def __getitem__(self, name: Hashable) -> T:
        return self._read(self._order[self._spans[name]])

    def __contains__(self, name: object) -> bool:
        return name in self._spans

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._spans)

    def __len__(self) -> int:
        return len(self._spans)

    def __repr__(self) -> str:
        return f"<Groups of {len(self)} data sets>"
