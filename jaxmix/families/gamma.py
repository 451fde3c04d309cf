"""The gamma family: `loc` is the log of the mean, and `scale` the coefficient of variation."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmix.families import incomplete_gamma
from jaxmix.families.family import Family, Tail, distance


class Gamma(Family):
    name, positive, cost = "gamma", True, 4

    def log_density(self, point: Array, loc: Array, log_scale: Array) -> Array:
        return incomplete_gamma.log_density(point - loc, -2 * log_scale)

    def tail(self, point: Array, loc: Array, log_scale: Array) -> Tail:
        return incomplete_gamma.tail(distance(point, loc), -2 * log_scale)

    def moments(self, loc: Any, scale: Any) -> tuple[Any, Any]:
        mean = loc.__array_namespace__().exp(loc)
        return mean, mean * scale

    def sample(self, key: Array, loc: Array, scale: Array) -> Array:
        return loc + jax.random.loggamma(key, scale**-2, loc.shape) + 2 * jnp.log(scale)

    def knots(self, loc: Array, scale: Array) -> Array:
        """Near the centre the log is normal. It falls off linearly below, and very fast above."""
        z = jnp.multiply.outer(jnp.array([-9, -6.5, -4.2, -2, 0, 2, 4.2, 6.5, 10]), scale)
        return loc + jnp.where(z < 0, z - z * z / 2, jnp.log1p(jnp.abs(z) + z * z / 2))
