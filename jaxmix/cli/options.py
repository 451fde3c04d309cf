"""Flags that several commands share. They carry the names of the Python arguments."""

import inspect
import re
import warnings
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict, dataclass, is_dataclass
from functools import wraps
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jaxmix.errors import InputError

File = Annotated[
    Path,
    Argument(
        metavar="FILE",
        help="A CSV, TSV, xlsx or Parquet file; - for standard input.",
        show_default=False,
    ),
]
Y = Annotated[
    str | None, Option("--y", metavar="COLUMN", help="Read rows, not bins, and model this column.")
]
Seed = Annotated[int, Option(help="The same seed gives the same draws.")]
Cache = Annotated[bool, Option(help="Keep compiled programs in the user's cache folder.")]
Criterion = Annotated[
    str,
    Option(metavar="loo|waic|evidence", help="By default LOO, or if overdispersed the evidence."),
]
FAMILY = Option(
    metavar="NAME[,NAME...]",
    help="normal, lognormal, gamma, weibull, exponential, loglogistic, poisson or student_t(DF); "
    "or one for each component.",
)
Overdispersed = Annotated[
    bool | None,
    Option(
        "--overdispersed/--no-overdispersed",
        help="Learn how far the counts scatter about the mixture. By default, only for a table "
        "that fails the goodness-of-fit test without.",
        show_default=False,
    ),
]
WEIGHT = Option(metavar="FORMULA", help='A formula for the weights, such as "~ occupancy".')
LOC = Option(metavar="FORMULA", help='A formula for the locations, or "spaced" or "growth".')
SCALE = Option(
    metavar="FORMULA",
    help='A formula for the log scales, or "shared": one sd, or for a positive family one CV.',
)


def _column(text: str) -> Any:
    return Option(metavar="COLUMN", help=text)


@dataclass
class Reading:
    lower: Annotated[
        str | None, _column("Lower edges, or with --y the lower ends of intervals.")
    ] = None
    upper: Annotated[
        str | None, _column("Upper edges, or with --y the upper ends of intervals.")
    ] = None
    count: Annotated[
        list[str] | None,
        _column("Counts, which are added if this is repeated; or with --y frequency weights."),
    ] = None
    label: Annotated[str | None, _column("Classes such as 10-19, or $20,000 or more.")] = None
    midpoint: Annotated[str | None, _column("The middles of classes of equal width.")] = None
    wide: Annotated[bool | None, Option("--wide", help="Each bin is a column.")] = None
    by: Annotated[list[str] | None, _column("Splits the file into data sets; may be repeated.")] = (
        None
    )
    rounding: Annotated[
        str | None,
        Option(
            metavar="nearest|down|exact",
            help="Whether the class 10-14 is 9.5 to 14.5 (the default), 10 to 15, or as written.",
        ),
    ] = None
    outside: Annotated[
        str | None,
        Option(
            metavar="empty|unseen",
            help="Whether nothing fell beyond the table's ends (the default), or it went unseen.",
        ),
    ] = None

    missing: Annotated[
        str | None, Option(metavar="error|zero", help="What a blank count or a dash is.")
    ] = None
    total: Annotated[
        str | None, Option(metavar="NUMBER|COLUMN", help="The sample size behind percentages.")
    ] = None
    cumulative: Annotated[
        bool | None, Option("--cumulative", help="Each count includes those before it.")
    ] = None
    drop: Annotated[
        list[str] | None, Option(metavar="LABEL", help="Leave out this class; may be repeated.")
    ] = None
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="If not UTF-8, UTF-16 or Windows-1252.")
    ] = None
    decimal: Annotated[
        str | None, Option(metavar=".|,", help="The decimal mark, where 1.250 leaves it open.")
    ] = None
    covariates: Annotated[
        str | None, Option(metavar="COLUMNS", help="Tell tables apart, beside those in formulas.")
    ] = None
    known: Annotated[
        str | None,
        Option(metavar="COLUMNS", help="Counts of known component, with commas between."),
    ] = None
    mean: Annotated[
        str | None, Option(metavar="NUMBER|COLUMN", help="The known mean of a table's values.")
    ] = None
    shares: Annotated[
        bool | None, Option("--shares", help="The counts are proportions, with no sample size.")
    ] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet.")] = None
    rows: Annotated[
        str | None, Option(metavar="FIRST:LAST", help="The file's rows to read, with the header.")
    ] = None
    where: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUE", help="Keep only these rows; may be repeated."),
    ] = None
    sieves: Annotated[bool | None, Option("--sieves", help="Each size holds what is above it.")] = (
        None
    )
    relabel: Annotated[
        list[str] | None, Option(metavar="LABEL=CLASS", help="What a label means; may be repeated.")
    ] = None
    censored: Annotated[str | None, _column("With --y: true where the value is above y.")] = None

    @property
    def group(self) -> str:
        """What the data sets' names are called."""
        return ", ".join(self.by or ["name"])

    def read(self, file: Path, y: str | None = None, formulas: Iterable[str] = ()) -> Any:
        """Bins take their covariates from the `formulas`."""
        from jaxmix.data.formulas import TIES, find_formula_columns
        from jaxmix.readers.bins import read_bins
        from jaxmix.readers.rows import read_rows

        flags, reader = given(**asdict(self)), read_bins if y is None else read_rows
        if stray := flags.keys() - inspect.signature(reader).parameters.keys():
            cause = "rows, which need --y" if y is None else "bins, but --y reads rows"
            raise InputError(f"--{min(stray)} is for {cause}")
        if y is not None:
            if len(self.count or ()) > 1:
                raise InputError(
                    "--count is given more than once, but rows have one frequency weight"
                )
            flags |= {"count": self.count[0]} if self.count else {}
            return read_rows(file, y=y, **flags)
        for name in ("covariates", "known"):
            flags[name] = [part.strip() for part in flags.get(name, "").split(",") if part.strip()]
        used = (find_formula_columns(f) for f in formulas if f not in chain(*TIES.values()))
        flags["covariates"] = list(dict.fromkeys(chain(*used, flags["covariates"])))
        flags |= {name: number(flags[name]) for name in ("mean", "total") if name in flags}
        return read_bins(file, **flags)


@dataclass
class Sampling:
    seed: Seed = 0
    ess: Annotated[
        int | None, Option(help="The effective sample size to reach: 1000, or 400 with --by.")
    ] = None
    chains: Annotated[int | None, Option(help="By default, as many as suit the ESS.")] = None
    draws: Annotated[int | None, Option(help="Take exactly this many in each chain.")] = None
    kernel: Annotated[str, Option(metavar="auto|nuts|hmc|rwm", help="The local move.")] = "auto"
    device: Annotated[
        str | None, Option(metavar="cpu|gpu", help="By default a GPU for large jobs.")
    ] = None
    precision: Annotated[str, Option(metavar="float64|float32", help="Of the likelihood.")] = (
        "float64"
    )
    progress: Annotated[bool | None, Option(help="Show a bar; by default, in a terminal.")] = None
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="With --by, fit on this Dask cluster.")
    ] = None

    @property
    def options(self) -> dict[str, Any]:
        return given(**asdict(self) | {"scheduler": None})

    def client(self, by: list[str] | None) -> AbstractContextManager:
        if not self.scheduler:
            return nullcontext()
        if not by:
            raise InputError("--scheduler shares out the data sets of --by, which is missing")
        from jaxmix.execution.backends import connect_to_scheduler

        return connect_to_scheduler(self.scheduler)


def with_groups(command: Callable) -> Callable:
    """The command with a flag for each field of the dataclasses among its arguments."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in own.items() if is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def run(**flags: Any) -> Any:
        for name, group in groups.items():
            flags[name] = group(**{field: flags.pop(field) for field in fields[name]})
        return command(**flags)

    flat = [p for name in own for p in (fields[name].values() if name in fields else [own[name]])]
    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    vars(run)["__signature__"], run.__annotations__ = (
        signature,
        {p.name: p.annotation for p in flat},
    )
    return run


def number(text: str) -> float | str:
    """The text itself if it is no number."""
    try:
        return float(text)
    except ValueError:
        return text


def k_range(text: str) -> range:
    found = re.fullmatch(r"\s*(\d{1,4})\s*(?:(?:-|–|:|\.\.)\s*(\d{1,4})\s*)?", text)  # noqa: RUF001
    if not found or int(found[1]) > int(found[2] or found[1]):
        raise InputError(f"-k takes a number such as 4, or a range such as 1-6, not {text!r}")
    return range(int(found[1]), int(found[2] or found[1]) + 1)


def use_cache(wanted: bool) -> None:
    from jaxmix.execution.cache import cache_programs

    if wanted:
        # A cache that cannot be used costs only time, so it is no cause for a message.
        warnings.filterwarnings("ignore", "others can write to")
        with suppress(OSError):
            cache_programs()


def given(**options: object) -> dict:
    """The options that were set, so that the library's defaults apply to the others."""
    return {name: value for name, value in options.items() if value is not None}
