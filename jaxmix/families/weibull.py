"""The Weibull family: its usual scale is exp(`loc`), and its usual shape 1 / `scale`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from jaxmix.families.family import LocationScale, capped_exp
from jaxmix.special import polynomial

_SERIES = [(-1) ** n / math.factorial(n + 1) for n in range(17)]
"""Of (1 - exp(-t)) / t, for t up to 1."""


class Weibull(LocationScale):
    name, positive = "weibull", True
    standard_knots: tuple[float, ...] = (-36, -24, -15, -9, -5, -2.5, -1, 0, 1, 2, 3, 4.2)

    def standard_log_density(self, z: Array) -> Array:
        return jnp.minimum(z, 40) - capped_exp(z)

    def tail_exponent(self, z: Array) -> Array:
        return jnp.where(z > 0, -capped_exp(z), z)

    def tail_factors(self, z: Array) -> tuple[Array, Any]:
        t = jnp.exp(jnp.minimum(z, 40))
        below = polynomial(_SERIES, jnp.where(z > 0, 0, t))
        return below, jnp.where(z > 0, t, 1 - t * below)

    def standard_sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return -jax.random.gumbel(key, shape, mode="high")

    def moments(self, loc: Any, scale: Any) -> tuple[Any, Any]:
        xp = loc.__array_namespace__()
        log_gamma = scipy.special.gammaln if xp is np else jax.lax.lgamma
        first, second = log_gamma(1 + scale), log_gamma(1 + 2 * scale)
        mean = xp.exp(loc + first)
        return mean, mean * xp.sqrt(xp.expm1(second - 2 * first))
