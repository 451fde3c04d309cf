"""The Poisson family: `loc` is the log of the mean.

Its link is log(y + 1/2). P(Y < n) is the upper tail of a gamma of shape n, which extends the CDF
smoothly between the half-integers.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmix.families import incomplete_gamma
from jaxmix.families.family import Family, Tail, distance


class Poisson(Family):
    name, positive, scaled, discrete = "poisson", True, False, True
    cost = 3

    def log_density(self, point: Array, loc: Array, log_scale: Array) -> Array:
        log_shape = jnp.log(jnp.exp(point) + 0.5)
        return incomplete_gamma.log_density(loc - log_shape, log_shape) - loc

    def tail(self, point: Array, loc: Array, log_scale: Array) -> Tail:
        shape = jnp.where(jnp.isinf(point), 0, point)
        gamma = incomplete_gamma.tail(-distance(point, loc), shape)
        return Tail(~gamma.above, gamma.exponent, lambda offset: -gamma.signed(offset))

    def moments(self, loc: Any, scale: Any) -> tuple[Any, Any]:
        mean = loc.__array_namespace__().exp(loc)
        return mean, mean**0.5

    def sample(self, key: Array, loc: Array, scale: Array) -> Array:
        # JAX has a Poisson sampler for its default kind of key alone.
        key = jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl="threefry2x32")
        return jnp.log(jax.random.poisson(key, jnp.exp(loc)) + 0.5)

    def knots(self, loc: Array, scale: Array) -> Array:
        root = jnp.exp(loc / 2)
        return 2 * jnp.log(jnp.stack([jnp.maximum(root - 5, 0.1), root + 5]))

    def link(self, y: Any) -> Any:
        return super().link(y + 0.5)

    def link_edge(self, edge: Any) -> Any:
        """A bin holds the whole numbers from its lower edge to below its upper one."""
        return super().link(edge.__array_namespace__().ceil(edge))

    def unlink(self, point: Any) -> Any:
        return super().unlink(point) - 0.5
