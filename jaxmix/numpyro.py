"""The likelihoods as NumPyro distributions, for use inside a model of your own.

`weight`, `loc` and `scale` have the components along their last axis. Any axes before it are batch
axes, and broadcast.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample

from jaxmix.arrays import allow_promotion
from jaxmix.data.bins import check_outside
from jaxmix.errors import InputError
from jaxmix.families import Names, get_family
from jaxmix.likelihood import bin_log_mass, binned_log_likelihood, row_log_likelihood
from jaxmix.likelihood.rows import own_log_scale

__all__ = ["BinnedMixture", "RowMixture"]

_PARAMETERS = {
    "weight": constraints.simplex,
    "loc": constraints.real_vector,
    "scale": constraints.independent(constraints.positive, 1),
}


def _components(*parameters: ArrayLike) -> list[Array]:
    return [*jnp.broadcast_arrays(*(jnp.atleast_1d(jnp.asarray(p, float)) for p in parameters))]


class RowMixture(Distribution):
    """One value from a mixture. For a gate, give each row its own weights."""

    arg_constraints = _PARAMETERS
    pytree_aux_fields = ("family",)

    def __init__(
        self,
        weight: ArrayLike,
        loc: ArrayLike,
        scale: ArrayLike = 1,
        *,
        family: Names = "normal",
        validate_args: bool | None = None,
    ) -> None:
        self.weight, self.loc, self.scale = _components(weight, loc, scale)
        self.family = get_family(family).name
        super().__init__(self.loc.shape[:-1], validate_args=validate_args)

    @constraints.dependent_property(event_dim=0)
    def support(self) -> Any:
        family = get_family(self.family)
        if family.discrete:
            return constraints.nonnegative_integer
        return constraints.positive if family.positive else constraints.real

    @validate_sample
    @allow_promotion()
    def log_prob(self, value: ArrayLike) -> Array:
        # A weight that has underflowed to 0 must not make the gradient NaN.
        logit = jnp.log(jnp.maximum(self.weight, jnp.finfo(self.weight.dtype).tiny))
        one = partial(row_log_likelihood, family=self.family)
        each = jnp.vectorize(lambda y, *p: one(y[None], *p)[0], signature="(),(k),(k),(k)->()")
        return each(value, logit, self.loc, jnp.log(self.scale))

    @allow_promotion()
    def cdf(self, value: ArrayLike) -> Array:
        upper = get_family(self.family).just_above(jnp.asarray(value))
        one = partial(bin_log_mass, -jnp.inf, family=self.family)
        each = jnp.vectorize(one, signature="(),(k),(k),(k)->()")
        return jnp.exp(each(upper, self.weight, self.loc, self.scale))

    @property
    @allow_promotion()
    def mean(self) -> Array:
        means, _ = get_family(self.family).moments(*self._by_component(self.batch_shape))
        return (self.weight * means.T.reshape(self.weight.shape)).sum(axis=-1)

    def _by_component(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """The locations and the scales as the families take them: (components, entries)."""
        k = self.loc.shape[-1]
        loc, scale = (
            jnp.broadcast_to(p, (*shape, k)).reshape(-1, k).T for p in (self.loc, self.scale)
        )
        return loc, jnp.exp(own_log_scale(self.family, jnp.log(scale)))

    @allow_promotion()
    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        family, shape = get_family(self.family), (*sample_shape, *self.batch_shape)
        first, second = jax.random.split(key)
        chosen = jax.random.categorical(first, jnp.log(self.weight), shape=shape)
        each = family.sample(second, *self._by_component(shape))
        values = family.unlink(jnp.take_along_axis(each, chosen.reshape(1, -1), 0).reshape(shape))
        return jnp.round(values).astype(int) if family.discrete else values


class BinnedMixture(Distribution):
    """A mixture's counts between `lower` and `upper`, which have the bins along their last axis.

    `outside` is as for `Bins`. With "empty", `total_count` includes the values that fall beyond
    closed ends, so the counts may sum to less. Sampling needs it, and `log_prob` otherwise takes
    it to be the counts' sum. With a `concentration` the counts are overdispersed.
    """

    arg_constraints = _PARAMETERS
    support = constraints.independent(constraints.nonnegative_integer, 1)
    pytree_data_fields = (*_PARAMETERS, "lower", "upper", "total_count", "concentration")
    pytree_aux_fields = ("family", "outside")

    def __init__(
        self,
        lower: ArrayLike,
        upper: ArrayLike,
        weight: ArrayLike,
        loc: ArrayLike,
        scale: ArrayLike = 1,
        *,
        total_count: ArrayLike | None = None,
        concentration: ArrayLike | None = None,
        family: Names = "normal",
        outside: str = "empty",
        validate_args: bool | None = None,
    ) -> None:
        check_outside(outside)
        self.lower, self.upper = _components(lower, upper)
        self.weight, self.loc, self.scale = _components(weight, loc, scale)
        self.total_count, self.family, self.outside = total_count, get_family(family).name, outside
        self.concentration = concentration
        given = (jnp.shape(value) for value in (total_count, concentration) if value is not None)
        batch = jnp.broadcast_shapes(self.lower.shape[:-1], self.loc.shape[:-1], *given)
        super().__init__(batch, self.lower.shape[-1:], validate_args=validate_args)

    @validate_sample
    @allow_promotion()
    def log_prob(self, value: ArrayLike) -> Array:
        return binned_log_likelihood(
            self.lower,
            self.upper,
            value,
            self.weight,
            self.loc,
            self.scale,
            family=self.family,
            outside=self.outside,
            concentration=self.concentration,
            total_count=self.total_count,
        )

    @allow_promotion()
    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        if self.total_count is None:
            raise InputError("to draw a table, BinnedMixture needs its total_count")
        lower, upper = self.lower, self.upper
        if self.outside == "empty":
            real, far = lower < upper, jnp.full_like(lower[..., :1], jnp.inf)
            first = jnp.where(real, lower, jnp.inf).min(axis=-1, keepdims=True)
            last = jnp.where(real, upper, -jnp.inf).max(axis=-1, keepdims=True)
            lower = jnp.concat([lower, -far, last], axis=-1)
            upper = jnp.concat([upper, first, far], axis=-1)
        one = partial(bin_log_mass, family=self.family)
        each = jnp.vectorize(one, signature="(b),(b),(k),(k),(k)->(b)")
        share = jax.nn.softmax(each(lower, upper, self.weight, self.loc, self.scale))
        shape = (*sample_shape, *self.batch_shape, share.shape[-1])
        share, (first, second) = jnp.broadcast_to(share, shape), jax.random.split(key)
        if self.concentration is not None:
            share = jax.random.dirichlet(first, jnp.asarray(self.concentration)[..., None] * share)
        count = jax.random.multinomial(second, self.total_count, share)
        return count[..., : self.lower.shape[-1]].astype(int)
