"""Walks along each mixture in steps that resolve its density."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmix.predictive.atoms import Atoms

TOLERANCE = 1e-6
MOST_PANELS, MOST_WHOLE_NUMBERS = 20_000, 5_000_000


class Node(NamedTuple):
    point: Array
    """On the link scale."""
    cut: Array
    """The point at which to take the CDF."""
    width: Array
    """Its weight in an integral over y."""
    mass: Array
    slope: Callable[[], Array]
    """Its sign is that of the slope of the density of y."""


Visit = Callable[[Any, Node], Any]


def walk(atoms: Atoms, visit: Visit, start: Any, order: int = 6) -> Any:
    """Fold `visit` over nodes in increasing order. Its state holds arrays (groups, draws)."""
    knots = atoms.knots()
    state = jax.tree.map(lambda value: jnp.full(knots.shape[1:], value), start)
    if atoms.family.discrete:
        return _whole_numbers(atoms, knots, visit, state)
    return _panels(atoms, knots, visit, state, order)


def _panels(atoms: Atoms, knots: Array, visit: Visit, state: Any, order: int) -> Any:
    """Gauss-Legendre panels end at the knots, or pass over those that are crowded.

    One is halved until the integral of the density over it agrees with the CDF, which catches
    whatever lies hidden between the knots.
    """
    first, last, logs = knots.min(axis=0), knots.max(axis=0), atoms.family.positive
    finest = atoms.finest()
    rule = (np.column_stack(np.polynomial.legendre.leggauss(order)) + np.array([1, 0])) / 2

    def node(point: Array, weight: Array) -> Node:
        density, change = jax.linearize(atoms.density, point)

        def slope() -> Array:
            return change(jnp.ones_like(point)) - (density if logs else 0)

        width = weight * jnp.exp(point.clip(max=700)) if logs else weight
        return Node(point, point, width, weight * density, slope)

    def panel(carry: tuple) -> tuple:
        count, left, below, reach, state = carry
        right = jnp.maximum(jnp.where(knots > left, knots, last).min(axis=0), left + finest)
        right = jnp.minimum(right, jnp.minimum(last, left + reach))
        width = right - left

        def add(inner: tuple, place: Any) -> tuple:
            found = node(left + place[0] * width, place[1] * width)
            return (inner[0] + found.mass, visit(inner[1], found)), None

        (mass, visited), _ = jax.lax.scan(add, (below, state), rule)
        reached = atoms.either_side(right)[0]
        again = (jnp.abs(mass - reached) > TOLERANCE) & (left + width / 1024 > left)
        kept = _where(again | (width == 0), (left, below, state), (right, reached, visited))
        return count + 1, *kept[:2], jnp.where(again, width / 2, 2 * reach), kept[2]

    carry = (0, first, atoms.either_side(first)[0], jnp.full(first.shape, jnp.inf), state)
    return jax.lax.while_loop(lambda c: (c[0] < MOST_PANELS) & (c[1] < last).any(), panel, carry)[4]


def _whole_numbers(atoms: Atoms, knots: Array, visit: Visit, state: Any) -> Any:
    """Every whole number that has any mass. Stretches with none are crossed in growing strides."""
    link, values = atoms.family.link, atoms.family.unlink(knots)
    first, last = jnp.ceil(values.min(axis=0)), jnp.floor(values.max(axis=0))

    def step(carry: tuple) -> tuple:
        count, y, stride, state = carry
        stride = stride.clip(1, jnp.maximum(last + 1 - y, 1))
        cut, mass = link(y + 0.5), atoms.density(link(y))
        skipped = atoms.either_side(link(y + stride - 0.5))[0] - atoms.either_side(cut)[0]
        again = (stride > 1) & (skipped > 1e-13)
        found = Node(link(y), cut, stride, mass, lambda: atoms.density(link(y + 1)) - mass)
        y, state = _where(again | (y > last), (y, state), (y + stride, visit(state, found)))
        stride = jnp.where(again, stride // 2, jnp.where(mass < 1e-14, 2 * stride, 1))
        return count + 1, y, stride, state

    def unfinished(carry: tuple) -> Array:
        return (carry[0] < MOST_WHOLE_NUMBERS) & (carry[1] <= last).any()

    return jax.lax.while_loop(unfinished, step, (0, first, jnp.ones(first.shape), state))[3]


def _where(condition: Array, yes: Any, no: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)
