"""The flags that ask for quantities, as calls to the methods of a fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from jaxmix.cli.options import number
from jaxmix.errors import InputError

OF_A_COMPONENT = ("mean", "sd", "gini", "median", "predict", "quantile", "cdf", "sf", "density")
TAKE_NUMBERS = ("quantile", "cdf", "sf", "density", "membership")
CHECKS = ("goodness", "loo", "waic", "evidence")
NAMES = (*OF_A_COMPONENT, "membership", "weights", "boundaries", "mode_count", "crossing", *CHECKS)


@dataclass
class Questions:
    quantity: Annotated[
        list[str] | None,
        Option(
            "--quantity",
            "-q",
            metavar="NAME[=VALUES]",
            help="Estimate this; may be repeated. quantile=0.1,0.9, cdf=Y, sf=Y, density=Y, "
            "membership=Y, crossing=COLUMN, median, mean, sd, gini, weights, boundaries, "
            "mode_count, predict, goodness, loo, waic or evidence.",
        ),
    ] = None
    at: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN=VALUES|FILE",
            help="Covariate values for the quantities, such as x=5,10; may be repeated.",
        ),
    ] = None
    component: Annotated[int | None, Option(help="Give the quantities of this one alone.")] = None
    within_bins: Annotated[
        bool, Option("--within-bins", help="Keep the table's own shares in the quantities.")
    ] = False
    prob: Annotated[float, Option(help="Of the quantities' central intervals.")] = 0.95

    def __post_init__(self) -> None:
        """What can be checked without a fit is checked before any sampling."""
        if not 0 < self.prob < 1:
            raise InputError(f"--prob must be between 0 and 1, not {self.prob}")
        if not self.quantity and (self.at or self.within_bins or self.component is not None):
            raise InputError("--at, --component and --within-bins need a --quantity")
        asked = [text.strip().replace("mode-", "mode_") for text in self.quantity or []]
        self.checks = [text for text in CHECKS if text in asked]
        self.draws = {text: self._call(text) for text in asked if text not in CHECKS}

    def check(self, model: Any) -> None:
        """Refuse, before any sampling, what this model could not answer."""
        from jaxmix.data.formulas import find_formula_columns

        if self.component is not None and not 0 <= self.component < model.k:
            raise InputError(f"--component must be from 0 to {model.k - 1}")
        for name, _, covariate in (text.partition("=") for text in self.draws):
            if name == "crossing" and covariate.strip() not in find_formula_columns(model.weight):
                raise InputError(
                    f"{covariate!r} is not a covariate of --weight, so nothing crosses"
                )
        if self._table is not None:
            if not model.covariates:
                raise InputError("--at needs a model with covariates")
            if odd := set(model.covariates) - set(self._table):
                raise InputError(f"--at lacks the covariate {min(odd)!r}")

    def _call(self, text: str) -> Callable:
        name, _, argument = (part.strip() for part in text.partition("="))
        if name not in NAMES:
            raise InputError(f"unknown quantity {name!r}; choose from {', '.join(NAMES)}")
        if bool(argument) != (name in (*TAKE_NUMBERS, "crossing")):
            cause = "takes no values" if argument else f"needs values, as in {name}=..."
            raise InputError(f"the quantity {name} {cause}")
        if self.component is not None and name not in OF_A_COMPONENT:
            raise InputError(f"{name} is of the whole mixture, so it takes no --component")
        if name == "crossing":
            if self.at:
                raise InputError("crossing holds other covariates at their averages; drop --at")
            return lambda fit: fit._named_crossing(argument)
        values: list[Any] = [0.5] if name == "median" else []
        if name in TAKE_NUMBERS:
            numbers = [number(part) for part in argument.split(",")]
            if any(isinstance(n, str) or (name == "quantile" and not 0 <= n <= 1) for n in numbers):
                kind = "shares from 0 to 1" if name == "quantile" else "numbers"
                raise InputError(f"{name} takes {kind} with commas between, not {argument!r}")
            values = [numbers]
        method, table = name.replace("median", "quantile"), self._table
        options = {} if self.component is None else {"component": self.component}

        def call(fit: Any) -> Any:
            known = getattr(fit.data, "covariates", None)
            at = table if table is None or known is None else _as_fitted(table, known)
            draws = getattr(fit.within_bins() if self.within_bins else fit, method)(
                *values, at=at, **options
            )
            draws = draws.rename(name) if name == "median" else draws
            if table is None:
                return draws
            rows = table.to_dict("records")
            return draws.assign_coords(
                at=[" ".join(f"{n}={v}" for n, v in r.items()) for r in rows]
            )

        return call

    @cached_property
    def _table(self) -> Any:
        """Every combination of the values of --at."""
        from jaxmix.readers.tables import load_table

        if not self.at:
            return None
        if len(self.at) == 1 and ("=" not in self.at[0] or Path(self.at[0]).is_file()):
            return load_table(self.at[0])
        columns = {}
        for text in self.at:
            name, _, values = text.rpartition("=")
            if not name or not values:
                raise InputError(f"--at takes COLUMN=VALUES or one file, not {text!r}")
            columns[name.strip()] = [value.strip() for value in values.split(",")]
        return load_table(
            dict(zip(columns, zip(*product(*columns.values()), strict=True), strict=True))
        )


def _as_fitted(table: Any, known: Any) -> Any:
    """Typed values are text, and become numbers where the fitted column held numbers."""
    numeric = [name for name in table if name in known and known[name].dtype.kind in "iuf"]
    return table.assign(**{name: table[name].map(number) for name in numeric})
