"""Tables in memory as pandas data frames."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from jaxmix.errors import InputError


def to_data_frame(source: Any, is_binned: bool) -> pd.DataFrame:
    """From a mapping of columns, or a pandas, Polars or Arrow table."""
    if isinstance(source, pd.Series):
        source = source.to_frame("value" if source.name is None else source.name)
    if isinstance(source, pd.DataFrame):
        return source
    if isinstance(source, Mapping):
        return _join_columns(source, is_binned)
    import narwhals

    frame = narwhals.from_native(source, eager_only=True, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame):
        raise InputError(
            f"expected a path or a pandas, Polars or Arrow table, not {type(source).__name__}"
        )
    columns = {
        name: frame[name].to_list() if dtype == narwhals.Struct else frame[name].to_numpy()
        for name, dtype in frame.schema.items()
    }
    table = _join_columns(columns, False)
    for name, dtype in frame.schema.items():
        if dtype in (narwhals.Categorical, narwhals.Enum):
            table[name] = pd.Categorical(table[name], getattr(dtype, "categories", None))
    return table


def _join_columns(columns: Mapping[str, Any], is_binned: bool) -> pd.DataFrame:
    """pandas Series are aligned by index, and other columns by position.

    A single value stands for a whole column. For bins, one column may have an extra, last edge.
    """
    indexed = {name: values for name, values in columns.items() if isinstance(values, pd.Series)}
    try:
        aligned = pd.DataFrame(indexed)
    except ValueError as error:
        raise InputError(f"the Series cannot be aligned by their indexes: {error}") from error
    try:
        series = {
            n: pd.Series(aligned.get(n, v)).reset_index(drop=True) for n, v in columns.items()
        }
        lengths = sorted(map(len, series.values()))
        if is_binned and len(lengths) == 2 and lengths[1] == lengths[0] + 1 > 2:
            return pd.DataFrame(series)
        return pd.DataFrame(
            {n: (s.repeat(lengths[-1]) if len(s) == 1 else s).array for n, s in series.items()}
        )
    except ValueError as error:
        raise InputError("the columns must be one-dimensional and equally long") from error
