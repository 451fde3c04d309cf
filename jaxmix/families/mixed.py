"""Components of different families as one family, whose arrays have the components first."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmix.errors import InputError
from jaxmix.families.family import FAR, Family, Tail


class Mixed(Family):
    """Its link is the components' own if they share one, and otherwise the identity."""

    def __init__(self, families: Sequence[Family]) -> None:
        if any(family.discrete for family in families):
            raise InputError("a Poisson gives whole numbers, so it cannot mix with other families")
        self.name = ", ".join(family.name for family in families)
        self.positive = all(family.positive for family in families)
        self.scaled = any(family.scaled for family in families)
        self.cost = max(family.cost for family in families)
        self._members = [_Unlinked(f) if f.positive > self.positive else f for f in families]
        self.standardisable = all(member.standardisable for member in self._members)

    def member(self, component: int) -> Family:
        return self._members[component]

    def _each(self, method: Callable[[Family, slice], Any]) -> list[tuple[Any, slice]]:
        """Neighbours of one family go together."""
        found, start = [], 0
        for family, run in groupby(self._members):
            some = slice(start, start := start + len(list(run)))
            found.append((method(family, some), some))
        return found

    def log_density(self, point: Array, loc: Array, log_scale: Array) -> Array:
        parts = self._each(lambda f, some: f.log_density(point, loc[some], log_scale[some]))
        return jnp.concatenate([part for part, _ in parts])

    def tail(self, point: Array, loc: Array, log_scale: Array) -> Tail:
        tails = self._each(lambda f, some: f.tail(point, loc[some], log_scale[some]))

        def signed(offset: Array) -> Array:
            parts = [tail.signed(offset[some] if offset.ndim else offset) for tail, some in tails]
            return jnp.concatenate(parts)

        above, exponent = (jnp.concatenate([tail[i] for tail, _ in tails]) for i in (0, 1))
        return Tail(above, exponent, signed)

    def moments(self, loc: Any, scale: Any) -> tuple[Any, Any]:
        parts = [part for part, _ in self._each(lambda f, some: f.moments(loc[some], scale[some]))]
        mean, sd = (loc.__array_namespace__().concat(p) for p in zip(*parts, strict=True))
        return mean, sd

    def sample(self, key: Array, loc: Array, scale: Array) -> Array:
        def run(family: Family, some: slice) -> Array:
            return family.sample(jax.random.fold_in(key, some.start), loc[some], scale[some])

        return jnp.concatenate([part for part, _ in self._each(run)])

    def knots(self, loc: Array, scale: Array) -> Array:
        parts = [part for part, _ in self._each(lambda f, some: f.knots(loc[some], scale[some]))]
        places = jnp.arange(max(map(len, parts)))
        return jnp.concatenate([part.take(places, 0, mode="clip") for part in parts], axis=1)


class _Unlinked(Family):
    """A positive family on the scale of y itself."""

    def __init__(self, family: Family) -> None:
        self.name, self._family = family.name, family

    def log_density(self, point: Array, loc: Array, log_scale: Array) -> Array:
        linked = jnp.log(jnp.where(point > 0, point, 1))
        return jnp.where(point > 0, self._family.log_density(linked, loc, log_scale) - linked, -FAR)

    def tail(self, point: Array, loc: Array, log_scale: Array) -> Tail:
        return self._family.tail(self._family.link(point), loc, log_scale)

    def moments(self, loc: Any, scale: Any) -> tuple[Any, Any]:
        return self._family.moments(loc, scale)

    def sample(self, key: Array, loc: Array, scale: Array) -> Array:
        return jnp.exp(self._family.sample(key, loc, scale))

    def knots(self, loc: Array, scale: Array) -> Array:
        return jnp.exp(self._family.knots(loc, scale).clip(max=300))
