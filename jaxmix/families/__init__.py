"""Component families, one file each."""

import re
from collections.abc import Sequence
from functools import cache

from jaxmix.errors import InputError
from jaxmix.families.exponential import Exponential
from jaxmix.families.family import Family
from jaxmix.families.gamma import Gamma
from jaxmix.families.loglogistic import LogLogistic
from jaxmix.families.lognormal import Lognormal
from jaxmix.families.mixed import Mixed
from jaxmix.families.normal import Normal
from jaxmix.families.poisson import Poisson
from jaxmix.families.student_t import StudentT
from jaxmix.families.weibull import Weibull

_KINDS = (Normal, Lognormal, Gamma, Weibull, Exponential, LogLogistic, Poisson)
FAMILIES: dict[str, Family] = {kind.name: kind() for kind in _KINDS}

Names = str | Sequence[str]
"""One family, or one for each component, as a list or with commas between."""


def get_family(names: Names) -> Family:
    return _joined(get_families(names))


def get_families(names: Names) -> tuple[Family, ...]:
    listed = names.split(",") if isinstance(names, str) else names
    if not isinstance(listed, Sequence) or not listed or not all(type(n) is str for n in listed):
        raise InputError(f"family takes a name, or a list of names, not {names!r}")
    return tuple(map(_named, listed))


@cache
def _joined(families: tuple[Family, ...]) -> Family:
    return families[0] if len(set(families)) == 1 else Mixed(families)


@cache
def _named(name: str) -> Family:
    plain = re.sub(r"[\s_'-]", "", name.lower())
    if plain in FAMILIES:
        return FAMILIES[plain]
    if found := re.fullmatch(r"(?:students?t?|t)(?:\((?:df=)?(\d+\.?\d*)\))?", plain):
        if found[1] is None:
            raise InputError('a Student-t needs its degrees of freedom, as in "student_t(4)"')
        return StudentT(float(found[1]))
    raise InputError(f"unknown family {name!r}; choose from {', '.join(FAMILIES)}, student_t(DF)")


__all__ = ["FAMILIES", "Family", "Names", "get_families", "get_family"]
