"""A mixture for each draw and each group of rows, on the device."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import logsumexp

from jaxmix.families import Family
from jaxmix.likelihood.binned import cell_log_mass, component_log_mass


@dataclass(frozen=True)
class Atoms:
    """Weighted components on the link scale. Each array is (components, rows, groups, draws).

    A group is either one row of covariates, or all the rows together. Methods take a point on the
    link scale that broadcasts against (groups, draws).
    """

    family: Family
    log_weight: Array
    """Scaled so that each group has a mass of 1 between the ends."""
    loc: Array
    log_scale: Array
    ends: Array | None
    """Where the mixture is truncated, if it is."""

    @classmethod
    def of(
        cls, family: Family, predictors: list[Array], share: Array | None, ends: Array | None
    ) -> "Atoms":
        """From logits, locations and log scales, each (components, rows or 1, draws).

        With `share`, the rows are pooled in those proportions, each truncated by itself.
        """

        def spread(weight: Array, loc: Array, scale: Array, ends: Array | None) -> "Atoms":
            weight, loc, scale = jnp.broadcast_arrays(weight, loc, scale)
            return cls(family, weight, loc, scale, ends)

        logit, loc, log_scale = (p[:, None] for p in predictors)
        log_weight = jax.nn.log_softmax(logit, axis=0)
        if ends is not None:
            whole = spread(log_weight, loc, log_scale, None)
            log_weight = log_weight - whole.log_mass(ends[0], ends[1])
        if share is not None:
            log_weight = log_weight + jnp.log(share)[:, None]
            if loc.shape[2] == log_scale.shape[2] == 1:
                log_weight = _log_sum(log_weight, axis=2)[:, :, None]
            log_weight, loc, log_scale = (a.swapaxes(1, 2) for a in (log_weight, loc, log_scale))
        return spread(log_weight, loc, log_scale, ends).ready()

    def ready(self) -> Self:
        """Computes what is cached. First used inside a loop, it could not be used outside."""
        _ = self.weight, self.scale, self._at_ends
        return self

    def only(self, chosen: Array) -> "Atoms":
        """The mixture of the components for which `chosen` is true."""
        log_weight = jnp.where(chosen[:, None, None, None], self.log_weight, -jnp.inf)
        if self.ends is None:
            total = logsumexp(log_weight, axis=(0, 1))
        else:
            total = replace(self, log_weight=log_weight).log_mass(self.ends[0], self.ends[1])
        return replace(self, log_weight=log_weight - total).ready()

    @cached_property
    def weight(self) -> Array:
        return jnp.exp(self.log_weight)

    @cached_property
    def scale(self) -> Array:
        return jnp.exp(self.log_scale)

    @property
    def whole(self) -> bool:
        """Whether it is the plain mixture, so that its components' own formulas apply."""
        return self.ends is None

    def _sums(self, point: Array) -> tuple[Array, Array]:
        """The CDF in two parts: which components are centred below the point, and the tails."""
        tail = self.family.tail(point, self.loc, self.log_scale)
        return tail.above, (self.weight * tail.signed(jnp.zeros(()))).sum(axis=(0, 1))

    @cached_property
    def _at_ends(self) -> list[tuple[Any, Any]]:
        return [(False, 0), (True, 0)] if self.ends is None else [*map(self._sums, self.ends)]

    def either_side(self, point: Array) -> tuple[Array, Array]:
        """The mass below a point between the ends, and the mass above it."""

        def between(low: tuple, high: tuple) -> Array:
            centred = jnp.where(high[0] > low[0], self.weight, 0).sum(axis=(0, 1))
            return (centred + (high[1] - low[1])).clip(min=0)

        sums, (low, high) = self._sums(point), self._at_ends
        return between(low, sums), between(sums, high)

    def _log_terms(self, point: Array) -> Array:
        return self.log_weight + self.family.log_density(point, self.loc, self.log_scale)

    def terms(self, point: Array) -> Array:
        """Each atom's part of the density, on the link scale."""
        return jax.lax.optimization_barrier(jnp.exp(self._log_terms(point)))

    def density(self, point: Array) -> Array:
        return self.terms(point).sum(axis=(0, 1))

    def log_parts(self, point: Array) -> Array:
        """The log of each component's part of the density."""
        return _log_sum(self._log_terms(point), axis=1)

    def _edges(self, lower: Array, upper: Array) -> Array:
        return jnp.stack(jnp.broadcast_arrays(lower, upper, jnp.zeros((1, 1, 1)))[:2])

    def log_mass(self, lower: Array, upper: Array) -> Array:
        # The likelihood takes weights of at most 1, which truncation may have raised.
        top = self.log_weight.max(axis=0).clip(min=-1e300)
        parts = (self.log_weight - top).clip(min=-1e300), self.loc, self.log_scale
        return _log_sum(top + cell_log_mass(self.family, self._edges(lower, upper), *parts)[0], 0)

    def log_mass_parts(self, lower: Array, upper: Array) -> Array:
        own = component_log_mass(self.family, self._edges(lower, upper), self.loc, self.log_scale)
        return _log_sum(self.log_weight + own[0], axis=1)

    def knots(self) -> Array:
        """(n, groups, draws), in no order: each component's, at its least and greatest location."""
        present = self.log_weight > -jnp.inf
        loc = [jnp.where(present, self.loc, jnp.inf).min(axis=1)]
        loc += [jnp.where(present, self.loc, -jnp.inf).max(axis=1)] * (self.loc.shape[1] > 1)
        present, scale = present.any(axis=1), self.scale.max(axis=1)
        found = jnp.concatenate([self.family.knots(jnp.where(present, m, 0), scale) for m in loc])
        # A component that is left out lends its places to copies of the lowest knot.
        found = jnp.where(present, found, jnp.where(present, found, jnp.inf).min(axis=(0, 1)))
        found = found.reshape(-1, *found.shape[2:])
        return found if self.ends is None else found.clip(self.ends[0], self.ends[1])

    def finest(self) -> Array:
        """For pooled rows, whose knots crowd: a distance within which all of them are smooth."""
        if self.loc.shape[1] == 1:
            return jnp.zeros(())
        gaps = jnp.diff(self.family.knots(self.loc.mean(axis=1), self.scale.min(axis=1)), axis=0)
        return jnp.where(gaps > 0, gaps, jnp.inf).min(axis=(0, 1))


def _log_sum(values: Array, axis: int) -> Array:
    return values.squeeze(axis) if values.shape[axis] == 1 else logsumexp(values, axis=axis)
