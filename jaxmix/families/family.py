"""What a family must provide."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmix.arrays import allow_promotion
from jaxmix.special import barrier

FAR = 2.0**60
"""Stands in for an infinite z. Its square is exact, and finite even in float32."""


class Tail(NamedTuple):
    """The tail beyond a point, on the side away from the component's centre.

    It is split into an exponent and a factor of modest size, so that a mixture's tails can be
    summed in linear space, however far out they are.
    """

    above: Array
    """Whether the point is above the centre."""
    exponent: Array
    signed: Callable[[Array], Array]
    """From an offset of at most -exponent to exp(offset) * (CDF - above)."""


class Family:
    """Distributions on a link scale, on which `point` lies. All arguments broadcast."""

    name: str
    positive = False
    """Whether the link is the log."""
    scaled = True
    """Whether it has a scale. If not, methods are given a scale of 1."""
    discrete = False
    widest: float | None = None
    """For a heavy upper tail, the scale beyond which the mean comes mostly from far out in it."""
    cost = 1
    """Roughly the time of a tail, against the normal's."""
    standardisable = False
    """Whether a change of origin and unit on the link scale only changes `loc` and `scale`."""

    def log_density(self, point: Array, loc: Array, log_scale: Array) -> Array:
        """On the link scale; for a discrete family, the log probability."""
        raise NotImplementedError

    def tail(self, point: Array, loc: Array, log_scale: Array) -> Tail:
        """`point` may be infinite."""
        raise NotImplementedError

    def moments(self, loc: Any, scale: Any) -> tuple[Any, Any]:
        """The mean and sd of y, for NumPy or JAX arrays."""
        raise NotImplementedError

    def sample(self, key: Array, loc: Array, scale: Array) -> Array:
        """A point for each entry of `loc`."""
        raise NotImplementedError

    def knots(self, loc: Array, scale: Array) -> Array:
        """Along a new first axis: points between which the density is smooth.

        Nothing beyond them adds to a moment that exists.
        """
        raise NotImplementedError

    def member(self, component: int) -> "Family":
        """One component's family, on this link scale."""
        return self

    def link(self, y: Any) -> Any:
        """A NumPy or JAX array on the link scale. Values below the support become -inf."""
        if not self.positive:
            return y
        xp = y.__array_namespace__()
        return xp.where(y <= 0, -xp.inf, xp.log(xp.where(y <= 0, 1.0, y)))

    def link_edge(self, edge: Any) -> Any:
        """The point whose CDF is the mass below `edge`."""
        return self.link(edge)

    def just_above(self, y: Any) -> Any:
        """The edge below which lie `y` and all smaller values."""
        return y.__array_namespace__().floor(y) + 1 if self.discrete else y

    def link_interval(self, ends: np.ndarray) -> np.ndarray:
        """For (rows, 2). Unlike a bin, a row's interval of whole numbers holds both its ends."""
        return self.link_edge(np.c_[ends[:, 0], self.just_above(ends[:, 1])])

    def unlink(self, point: Any) -> Any:
        return point.__array_namespace__().exp(point) if self.positive else point

    def log_slope(self, point: Any) -> Any:
        """What turns `log_density` into that of y."""
        return -point if self.positive and not self.discrete else 0 * point

    def __repr__(self) -> str:
        return f"<the {self.name} family>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Family) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple:
        from jaxmix.families import get_family

        return get_family, (self.name,)


class LocationScale(Family):
    """A family in which z = (point - loc) / scale has one standard distribution."""

    standardisable = True
    standard_knots: tuple[float, ...]

    def standard_log_density(self, z: Array) -> Array:
        raise NotImplementedError

    def tail_exponent(self, z: Array) -> Array:
        """Roughly the log of the tail beyond z, on the side away from 0."""
        raise NotImplementedError

    def tail_factors(self, z: Array) -> tuple[Array, Any]:
        """That tail and the density, each over exp(tail_exponent)."""
        raise NotImplementedError

    def standard_sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        raise NotImplementedError

    def log_density(self, point: Array, loc: Array, log_scale: Array) -> Array:
        return self.standard_log_density((point - loc) * jnp.exp(-log_scale)) - log_scale

    def tail(self, point: Array, loc: Array, log_scale: Array) -> Tail:
        z = distance(point, loc, jnp.exp(-log_scale))
        return Tail(z > 0, self.tail_exponent(z), lambda offset: self._signed_tail(z, offset))

    def sample(self, key: Array, loc: Array, scale: Array) -> Array:
        return loc + scale * self.standard_sample(key, loc.shape)

    def knots(self, loc: Array, scale: Array) -> Array:
        return loc + jnp.multiply.outer(jnp.array(self.standard_knots), scale)

    @cached_property
    def _signed_tail(self) -> Callable[[Array, Array], Array]:
        """Its derivative is the density, which is cheaper than that of its formula."""

        def with_density(z: Array, offset: Array) -> tuple[Array, Array]:
            tail, density = self.tail_factors(z)
            size = bounded_exp(offset + self.tail_exponent(z))
            return signed(z > 0, tail * size), density * size

        @allow_promotion()
        def derivative(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
            tail, density = with_density(*primals)
            return tail, density * tangents[0] + tail * tangents[1]

        function = jax.custom_jvp(lambda z, offset: with_density(z, offset)[0])
        function.defjvp(derivative)
        return function


def distance(point: Array, loc: Array, factor: Any = 1) -> Array:
    """An infinite point must not meet the parameters, or their gradients are NaN."""
    is_open = jnp.isinf(point)
    return jnp.where(is_open, jnp.sign(point) * FAR, (jnp.where(is_open, 0, point) - loc) * factor)


def bounded_exp(exponent: Array) -> Array:
    """An offset plus a tail's exponent is above 0 only through rounding, which could overflow."""
    return jnp.exp(jnp.where(exponent > 0, 0, exponent))


def signed(above: Array, tail: Array) -> Array:
    # XLA would otherwise fold a polynomial into the sums that follow, at half the speed. From JAX
    # 0.12 the barrier stops that; before, ending on a `where` does.
    return barrier(jnp.where(above, -tail, tail))


def capped_exp(z: Array) -> Array:
    """exp(z), continued beyond 40 in a straight line, so that it stays finite with a slope."""
    return jnp.exp(jnp.minimum(z, 40)) * jnp.maximum(z - 39, 1)
