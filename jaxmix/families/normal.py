"""The normal family."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import erfcx

from jaxmix.families.family import LocationScale
from jaxmix.special import polynomial

PEAK = 1 / math.sqrt(2 * math.pi)

# (a + 5) exp(a^2 / 2) P(Z > a) is so smooth in t = (a - 5) / (a + 5) that one polynomial gives it
# to 2e-14 for every a >= 0. That has no branches, so it vectorises, and it cannot underflow.
_PIVOT = 5.0
_POLYNOMIAL = np.polynomial.chebyshev.cheb2poly(
    np.polynomial.chebyshev.chebinterpolate(
        lambda t: erfcx(_PIVOT * (1 + t) / (1 - t) / math.sqrt(2)) * _PIVOT / (1 - t), 22
    )
).tolist()


def scaled_tail(a: Array) -> Array:
    """exp(a^2 / 2) P(Z > a), for a from 0 up."""
    reciprocal = 1 / (a + _PIVOT)
    t = 1 - 2 * _PIVOT * reciprocal
    # Even and odd powers apart, so that the processor can overlap the two sums.
    even, odd = (polynomial(_POLYNOMIAL[i::2], t * t) for i in (0, 1))
    return reciprocal * (even + t * odd)


class Normal(LocationScale):
    name = "normal"
    standard_knots: tuple[float, ...] = (-9, -5, -2.2, 0, 2.2, 5, 9)

    def standard_log_density(self, z: Array) -> Array:
        return math.log(PEAK) + self.tail_exponent(z)

    def tail_exponent(self, z: Array) -> Array:
        return -0.5 * z * z

    def tail_factors(self, z: Array) -> tuple[Array, Any]:
        return scaled_tail(jnp.abs(z)), PEAK

    def standard_sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.normal(key, shape)

    def moments(self, loc: Any, scale: Any) -> tuple[Any, Any]:
        return loc, scale
