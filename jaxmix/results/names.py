"""A batch's names as JSON values, which decode to names of the same types."""

import datetime
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd


def encode_name(name: Hashable) -> Any:
    """A name of any other type than these becomes its text."""
    match name:
        case np.generic() if name.dtype.kind in "biufUM":
            return {
                "numpy": name.dtype.str,
                "value": str(name) if name.dtype.kind == "M" else name.item(),
            }
        case tuple():
            return {"tuple": list(map(encode_name, name))}
        case pd.Timestamp():
            return {"timestamp": name.isoformat(), "zone": getattr(name.tz, "key", None)}
        case datetime.datetime():
            return {"datetime": name.isoformat()}
        case datetime.date():
            return {"date": name.isoformat()}
        case pd.Period():
            return {"period": str(name), "frequency": name.freqstr}
        case pd.Interval():
            return {
                "interval": [encode_name(name.left), encode_name(name.right)],
                "closed": name.closed,
            }
        case str() | int() | float() | None:
            return name
    return str(name)


def decode_name(value: Any) -> Hashable:
    match value:
        case {"numpy": dtype, "value": item} if np.dtype(dtype).kind in "biufUM":
            return np.array([item], dtype)[0]
        case {"tuple": items}:
            return tuple(map(decode_name, items))
        case {"timestamp": text, "zone": zone}:
            return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)
        case {"datetime": text}:
            return datetime.datetime.fromisoformat(text)
        case {"date": text}:
            return datetime.date.fromisoformat(text)
        case {"period": text, "frequency": frequency}:
            return pd.Period(text, frequency)
        case {"interval": [left, right], "closed": closed}:
            return pd.Interval(decode_name(left), decode_name(right), closed)
    return value
