"""A mixture that keeps a table's own shares, and shapes the distribution only inside each bin."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxmix.predictive.atoms import Atoms


@dataclass(frozen=True)
class WithinBins(Atoms):
    """For one group. Arrays over cells are (cells, 1, draws)."""

    edges: Array
    shares: Array
    stretch: Array
    """Of the distances beyond the last finite edge."""
    sides: tuple[Array, Array]
    """The mixture's mass below and above each edge."""

    @classmethod
    def around(cls, atoms: Atoms, edges: Array, shares: Array, stretch: Array) -> "WithinBins":
        """`edges` runs from -inf to inf on the link scale, and `shares` is (cells, draws)."""
        whole = Atoms(atoms.family, atoms.log_weight, atoms.loc, atoms.log_scale, None).ready()
        sides = jax.lax.map(whole.either_side, edges)
        fields = whole.family, whole.log_weight, whole.loc, whole.log_scale, None
        return cls(*fields, edges, shares[:, None], stretch, sides).ready()

    @property
    def whole(self) -> bool:
        return False

    def _stretched(self, point: Array, factor: Array) -> Array:
        edge = jnp.where(jnp.isinf(self.edges), -jnp.inf, self.edges).max()
        start, y = self.family.unlink(edge), self.family.unlink(jnp.maximum(point, edge))
        moved = self.family.link(start + factor * (y - start))
        return jnp.where((point > edge) & jnp.isfinite(moved), moved, point)

    def _cell(self, point: Array) -> tuple[Array, ...]:
        """The share of the point's cell and of those on either side, and the sides at its edges."""
        edges = self.edges[:, None, None]
        before, after = edges[1:] < point, edges[:-1] >= point
        own = ~before & ~after
        ends = (side[cut] for side in self.sides for cut in (slice(-1), slice(1, None)))
        shares = (jnp.where(some, self.shares, 0).sum(axis=0) for some in (own, before, after))
        return *shares, *(jnp.where(own, end, 0).sum(axis=0) for end in ends)

    def either_side(self, point: Array) -> tuple[Array, Array]:
        share, before, after, below_start, below_end, above_start, above_end = self._cell(point)
        below, above = super().either_side(self._stretched(point, 1 / self.stretch))
        # Differences are taken in the nearer tail.
        high = below_start > 0.5
        left = jnp.where(high, above_start - above, below - below_start).clip(min=0)
        right = jnp.where(high, above - above_end, below_end - below).clip(min=0)
        unit = share / (left + right + 1e-300)
        return before + unit * left, after + unit * right

    def density(self, point: Array) -> Array:
        point = jnp.broadcast_to(point, self.loc.shape[2:])
        share, _, _, below_start, below_end, above_start, above_end = self._cell(point)
        mass = jnp.where(below_start > 0.5, above_start - above_end, below_end - below_start)
        point, slope = jax.jvp(
            lambda p: self._stretched(p, 1 / self.stretch), (point,), (1 + 0 * point,)
        )
        return super().density(point) * slope * share / (mass + 1e-300)

    def knots(self) -> Array:
        own = self._stretched(super().knots(), self.stretch)
        edges = self.edges[:, None, None]
        return jnp.concatenate([own, jnp.where(jnp.isinf(edges), own[0], edges)])
