"""What the user says about a mixture, checked before it meets any data."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from jaxmix.data.dates import holds_dates
from jaxmix.data.formulas import TIES, find_formula_columns, is_marked_categorical
from jaxmix.errors import InputError
from jaxmix.families import Family, get_families, get_family
from jaxmix.model.component_priors import ComponentPrior, parse_component_priors
from jaxmix.model.priors import check_prior, flat_dirichlet

MAX_COMPONENTS = 32
PARAMETERS = ("weight", "loc", "scale")
CURVES = {"spaced": (2, "equally spaced means"), "growth": (3, "means on a growth curve")}
"""The values of `loc` that tie the means together, with the least k and a description."""


@dataclass(frozen=True)
class Specification:
    k: int
    _: KW_ONLY
    family: str | Sequence[str] = "normal"
    weight: str = "~ 1"
    loc: str = "~ 1"
    scale: str = "~ 1"
    priors: Mapping[str, Any] | None = field(default=None, hash=False)
    overdispersed: bool | Literal["auto"] = "auto"
    prior_version: int = 2

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", whole_number("k", self.k, 1, MAX_COMPONENTS))
        object.__setattr__(
            self, "prior_version", whole_number("prior_version", self.prior_version, 1, 2)
        )
        names = tuple(family.name for family in get_families(self.family))
        if len(names) not in (1, self.k):
            raise InputError(f"there are {len(names)} families for {self.k} components")
        object.__setattr__(self, "family", names if len(set(names)) > 1 else names[0])
        if not isinstance(self.overdispersed, bool) and self.overdispersed != "auto":
            raise InputError(
                f'overdispersed must be "auto", True or False, not {self.overdispersed!r}'
            )
        if self.priors is not None:
            if not isinstance(self.priors, Mapping):
                raise InputError('priors must be a dict such as {"loc": dist.Normal(0, 1)}')
            object.__setattr__(self, "priors", dict(self.priors))
        self._check_structure()
        self._check_priors()

    def _check_structure(self) -> None:
        if self.covariates and self.k == 1 and self.name("weight") != "weight":
            raise InputError("a formula for the weight needs at least 2 components")
        if not get_family(self.family).scaled and (
            self.shared_scale or self.name("scale") != "scale"
        ):
            raise InputError(f"the {self.families[0].name} family has no scale; leave scale unset")
        if self.shared_scale and len({f.positive for f in self.families if f.scaled}) > 1:
            raise InputError(
                "a scale of y and a scale of log y are in other units, and cannot be shared"
            )
        if self.curve:
            least, what = CURVES[self.curve]
            if self.k < least or not isinstance(self.family, str):
                raise InputError(f"{what} need at least {least} components, all of one family")

    def _check_priors(self) -> None:
        extras = self.extras + ["concentration"] * (self.overdispersed == "auto")
        names = [*map(self.name, self.parameters), *extras]
        for name, prior in (self.priors or {}).items():
            if name not in names:
                raise InputError(f"this model has no {name!r}; it takes priors for {names}")
            if name in extras:
                check_prior(name, prior, self.k)
        for parameter, tied in (("loc", self.curve), ("scale", self.shared_scale)):
            found = self.component_priors[parameter]
            if tied and len({entry.key for entry in found}) > 1:
                raise InputError(
                    f"{parameter} is {getattr(self, parameter)!r}, so it takes one prior"
                )
        if self.curve and self.component_priors["loc"][0].fixed is not None:
            raise InputError(f"{CURVES[self.curve][1]} cannot also be fixed")
        scales = self.component_priors["scale"]
        if len({entry.key for entry in scales}) > 1:
            for j, family in enumerate(self.families):
                if not family.scaled and scales[j].key is not None:
                    raise InputError(
                        f"component {j} is {family.name} and has no scale; give it None"
                    )

    @cached_property
    def component_priors(self) -> dict[str, tuple[ComponentPrior, ...]]:
        """For each parameter, what is said of each component."""
        names = {parameter: self.name(parameter) for parameter in PARAMETERS}
        return {
            p: parse_component_priors(n, (self.priors or {}).get(n), self.k)
            for p, n in names.items()
        }

    @property
    def families(self) -> tuple[Family, ...]:
        found = get_families(self.family)
        return found * (self.k // len(found))

    @property
    def parameters(self) -> tuple[str, ...]:
        return PARAMETERS if get_family(self.family).scaled else PARAMETERS[:2]

    @property
    def extras(self) -> list[str]:
        """The parameters that belong to no component. With "auto", those of the multinomial."""
        has_concentration = self.overdispersed is True
        return ["concentration"] * has_concentration + ["growth_rate"] * (self.curve == "growth")

    @property
    def shared_scale(self) -> bool:
        return self.scale == "shared"

    @property
    def curve(self) -> str | None:
        return self.loc if isinstance(self.loc, str) and self.loc in CURVES else None

    @property
    def covariates(self) -> list[str]:
        """The columns that its formulas use."""
        return sorted({name for p in PARAMETERS for name in find_formula_columns(self.formula(p))})

    def get_time_covariates(self, table: pd.DataFrame) -> list[str]:
        """Those that are dates in `table`, and that a formula takes as time."""
        formulas = list(map(self.formula, PARAMETERS))
        return [
            name
            for name in self.covariates
            if name in table
            and holds_dates(table[name])
            and any(
                name in find_formula_columns(f) and not is_marked_categorical(name, f)
                for f in formulas
            )
        ]

    def formula(self, parameter: str) -> str:
        given = getattr(self, parameter)
        return "~ 1" if isinstance(given, str) and given in TIES.get(parameter, ()) else given

    def name(self, parameter: str) -> str:
        """What a parameter is called in priors and results."""
        return f"{parameter}_coef" if find_formula_columns(self.formula(parameter)) else parameter

    def with_overdispersion(self, overdispersed: bool) -> Self:
        """The same model with its likelihood decided."""
        if self.overdispersed is overdispersed:
            return self
        priors = {
            name: prior
            for name, prior in (self.priors or {}).items()
            if overdispersed or name != "concentration"
        }
        return replace(self, overdispersed=overdispersed, priors=priors or None)

    def with_k(self, k: int) -> Self:
        """The same model with another number of components, less what so few cannot have."""
        if k == self.k:
            return self
        alike = all(
            len({entry.key for entry in found}) == 1 for found in self.component_priors.values()
        )
        if (
            not alike
            or not isinstance(self.family, str)
            or self.component_priors["weight"][0].fixed
        ):
            raise InputError("k cannot vary where components have their own families or priors")
        priors, changes = dict(self.priors or {}), dict[str, Any]()
        if isinstance(priors.get("weight"), dist.Dirichlet):
            priors["weight"] = flat_dirichlet(np.asarray(priors["weight"].concentration)[0], k)
        for name, prior in priors.items():
            priors[name] = [prior[0]] * k if isinstance(prior, list | tuple) else prior
        if k == 1:
            priors.pop("weight_coef", None)
            changes["weight"] = "~ 1"
        if self.curve and k < CURVES[self.curve][0]:
            priors.pop("growth_rate", None)
            changes["loc"] = "~ 1"
        return replace(self, k=k, priors=priors or None, **changes)

    def __str__(self) -> str:
        parts = [f"{self.k} {self.family} component{'s' if self.k > 1 else ''}"]
        if not isinstance(self.family, str):
            parts = [f"{self.k} components ({', '.join(self.family)})"]
        for parameter in PARAMETERS:
            if self.name(parameter) != parameter:
                parts.append(f"{parameter} ~ {self.formula(parameter).strip().lstrip('~ ')}")
        parts += [CURVES[self.curve][1]] if self.curve else []
        parts += ["shared scale"] * self.shared_scale + ["overdispersed"] * (
            self.overdispersed is True
        )
        return ", ".join(parts)


def checked_seed(seed: Any) -> int:
    return whole_number("seed", seed, 0, 2**63 - 1)


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")
    return int(value)
