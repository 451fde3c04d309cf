"""The lognormal family: `loc` and `scale` are the mean and sd of log y."""

from typing import Any

from jaxmix.families.normal import Normal


class Lognormal(Normal):
    name, positive, widest = "lognormal", True, 1.1
    standard_knots = (*Normal.standard_knots, 12, 16, 21)

    def moments(self, loc: Any, scale: Any) -> tuple[Any, Any]:
        xp = loc.__array_namespace__()
        mean = xp.exp(loc + scale**2 / 2)
        return mean, mean * xp.sqrt(xp.expm1(scale**2))
