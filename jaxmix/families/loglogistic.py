"""The log-logistic family: `loc` and `scale` are those of log y, which is logistic."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmix.families.family import LocationScale
from jaxmix.special import log


class LogLogistic(LocationScale):
    name, positive, widest = "loglogistic", True, 0.5
    standard_knots = (-36, -22, -12, -6, -2.5, 0, 2.5, 6, 12, 22, 36, 60, 100, 160, 240)

    def standard_log_density(self, z: Array) -> Array:
        exponent = self.tail_exponent(z)
        return exponent - 2 * log(1 + jnp.exp(exponent))

    def tail_exponent(self, z: Array) -> Array:
        return jnp.where(z > 0, -z, z)

    def tail_factors(self, z: Array) -> tuple[Array, Any]:
        factor = 1 / (1 + jnp.exp(self.tail_exponent(z)))
        return factor, factor**2

    def standard_sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.logistic(key, shape)

    def moments(self, loc: Any, scale: Any) -> tuple[Any, Any]:
        """The mean is infinite from a scale of 1, and the sd from 1/2."""
        xp = loc.__array_namespace__()
        angle = math.pi * xp.where(scale < 1, scale, 0.25)
        mean = xp.where(scale < 1, xp.exp(loc) * angle / xp.sin(angle), xp.inf)
        return mean, xp.where(scale < 0.5, mean * xp.abs(xp.tan(angle) / angle - 1) ** 0.5, xp.inf)
