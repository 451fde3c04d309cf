"""`jaxmix bins`"""

import json
import math
from typing import TYPE_CHECKING, Annotated

from typer import Option

from jaxmix.cli import options
from jaxmix.cli.output import NOT_CONVERGED, note
from jaxmix.errors import InputError

if TYPE_CHECKING:
    from jaxmix.data.bins import Bins

MAX_NOTES = 10


@options.with_groups
def bins(
    file: options.File,
    reading: options.Reading,
    as_json: Annotated[
        bool, Option("--json", help="Print JSON, with null for an open end.")
    ] = False,
) -> int:
    """Show how a table of bins is read."""
    source, by = reading.read(file), reading.by
    tables, errors = {}, []
    for name in source if by else [None]:
        try:
            tables[name] = source[name] if by else source
        except InputError as error:
            errors.append(f"{reading.group} {name}: {error}")
    if not tables:
        raise InputError(errors[0])
    if reading.covariates:
        raise InputError("to see the tables of a covariate one by one, name it with --by")
    notes = list(dict.fromkeys(text for table in tables.values() for text in table.notes))
    note("; ".join(notes[:MAX_NOTES] + ["..."] * (len(notes) > MAX_NOTES)))
    for message in errors:
        note(f"cannot read {message}")
    status = NOT_CONVERGED if errors else 0
    if as_json:
        rows = {str(name): _to_json_rows(table) for name, table in tables.items()}
        print(json.dumps({"groups": rows} if by else {"bins": rows["None"]}))
        return status
    for name, table in tables.items():
        if by:
            print(f"{reading.group} {name}")
        print(f"{'lower':>14} {'upper':>14} {'count':>12}")
        for low, high, n in zip(table.lower, table.upper, table.count, strict=True):
            print(f"{low:14.10g} {high:14.10g} {n:12.12g}")
    return status


def _to_json_rows(table: "Bins") -> list[list[float | None]]:
    def edge(value: float) -> float | None:
        # 15 digits drop the floating-point error of moving an edge by half a unit.
        return None if math.isinf(value) else float(f"{value:.15g}")

    rows = zip(table.lower, table.upper, table.count, strict=True)
    return [[edge(low), edge(high), n if table.shares else int(n)] for low, high, n in rows]
