"""Each quantity, for one point. A result is (groups, draws), after any axis of its own."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import logsumexp

from jaxmix.families import Family
from jaxmix.predictive.atoms import Atoms
from jaxmix.predictive.quadrature import Node, walk
from jaxmix.predictive.within_bins import WithinBins
from jaxmix.prng import create_key, join_words
from jaxmix.special import log


def weights(atoms: Atoms, _: Array) -> Array:
    return atoms.weight.sum(axis=1)


def parts(atoms: Atoms, point: Array) -> Array:
    return atoms.terms(point[0]).sum(axis=1)


def density(atoms: Atoms, point: Array) -> Array:
    return atoms.density(point[0])


def log_density(atoms: Atoms, point: Array) -> Array:
    terms = atoms.log_parts(point[0])
    top = terms.max(axis=0)
    return top + log(jax.lax.optimization_barrier(jnp.exp(terms - top)).sum(axis=0))


def membership(atoms: Atoms, point: Array) -> Array:
    return jax.nn.softmax(atoms.log_parts(point[0]), axis=0)


def log_mass(atoms: Atoms, edges: Array) -> Array:
    return atoms.log_mass(edges[0], edges[1])


def log_mass_parts(atoms: Atoms, edges: Array) -> Array:
    return atoms.log_mass_parts(edges[0], edges[1])


def cdf(atoms: Atoms, point: Array) -> Array:
    return atoms.either_side(point[0])[0]


def sf(atoms: Atoms, point: Array) -> Array:
    return atoms.either_side(point[0])[1]


def quantile(atoms: Atoms, q: Array) -> Array:
    """Newton's method on the logit of the CDF, which is nearly straight in both tails.

    Where it strays, or gains too little, a step halves the bracket instead.
    """
    knots, target = atoms.knots(), jnp.log(q[0]) - jnp.log1p(-q[0])
    low, high = knots.min(axis=0), knots.max(axis=0)
    low, high = low - 3 * (high - low), high + 3 * (high - low)
    if atoms.ends is not None:
        low, high = low.clip(atoms.ends[0]), high.clip(max=atoms.ends[1])

    def step(carry: tuple) -> tuple:
        count, point, low, high, before, done = carry
        below, above = atoms.either_side(point)
        error = log(below + 1e-300) - log(above + 1e-300) - target
        low, high = jnp.where(error < 0, point, low), jnp.where(error < 0, high, point)
        slope = atoms.density(point) * (jnp.exp(point) if atoms.family.discrete else 1)
        newton, middle = point - error * below * above / slope, (low + high) / 2
        good = (low <= newton) & (newton <= high) & (jnp.abs(error) < 0.7 * before)
        moved = jnp.where(done, point, jnp.where(good, newton, middle))
        done |= (good & (jnp.abs(error) < 1e-6)) | ~((low < middle) & (middle < high))
        return count + 1, moved, low, high, jnp.where(good, jnp.abs(error), jnp.inf), done

    centre = (atoms.weight * atoms.loc).sum(axis=(0, 1)) / atoms.weight.sum(axis=(0, 1))
    start = (0, centre.clip(low, high), low, high, low + jnp.inf, jnp.zeros(low.shape, bool))
    return jax.lax.while_loop(lambda c: (c[0] < 120) & ~c[-1].all(), step, start)[1]


def moments(atoms: Atoms, _: Array) -> Array:
    """The mean and the sd."""
    mean, sd = atoms.family.moments(atoms.loc, atoms.scale)

    def average(values: Array) -> Array:
        return jnp.where(atoms.weight > 0, atoms.weight * values, 0).sum(axis=(0, 1))

    centre = average(mean)
    spread = jnp.sqrt(average(sd**2 + (mean - centre) ** 2))
    plain = jnp.stack([centre, jnp.where(jnp.isfinite(centre), spread, jnp.inf)])
    if atoms.whole:
        return plain

    def add(state: tuple, node: Node) -> tuple:
        """Welford's update, in which a distant origin costs no digits."""
        total, mean, squares = state
        gap = jnp.where(node.mass > 0, atoms.family.unlink(node.point) - mean, 0)
        share = node.mass / (total + node.mass + 1e-300)
        return total + node.mass, mean + share * gap, squares + (total * share * gap) * gap

    total, mean, squares = walk(atoms, add, (0.0, 0.0, 0.0), order=8)
    # A moment that a heavy tail makes infinite stays so while any of that tail is left.
    knots = atoms.knots()
    open_ended = atoms.density(knots.max(axis=0) * (1 + 1e-9)) > 0
    if atoms.ends is not None:
        open_ended = jnp.isinf(atoms.ends[int(atoms.family.positive) :]).any()
    found = jnp.stack([mean, jnp.sqrt(squares / total)])
    return jnp.where(open_ended & ~jnp.isfinite(plain), plain, found)


def gini(atoms: Atoms, point: Array) -> Array:
    """The integral of CDF (1 - CDF) over y, divided by the mean."""

    def add(total: Array, node: Node) -> Array:
        below, above = atoms.either_side(node.cut)
        return total + below * above * node.width

    mean = moments(atoms, point)[0]
    # Where the density is cut off in a steep tail, the CDF's square is twice as steep.
    found = jnp.where(mean == jnp.inf, 1, walk(atoms, add, 0.0, 6 if atoms.whole else 8) / mean)
    return jnp.where(mean > 0, found, jnp.nan)


def mode_count(atoms: Atoms, _: Array) -> Array:
    """Of the density of y. One that is highest at an end of its support has a mode there."""

    def look(state: tuple, node: Node) -> tuple:
        (count, rising), slope = state, node.slope()
        return count + (rising & (slope < 0)), jnp.where(slope == 0, rising, slope > 0)

    count, rising = walk(atoms, look, (0.0, True), order=16)
    return count + rising


def boundary(atoms: Atoms, first: Array) -> Array:
    """Where the next component overtakes `first`; of several such places, the densest."""
    j, each = first.ravel()[0].astype(int), jnp.arange(len(atoms.loc))
    pair = atoms.only((each == j) | (each == j + 1))

    def compare(point: Array) -> tuple[Array, Array]:
        both = jax.lax.dynamic_slice_in_dim(pair.log_parts(point), j, 2)
        return both[1] - both[0], logsumexp(both, axis=0)

    def look(state: tuple, node: Node) -> tuple:
        before, was_ahead, best = state
        lead, height = compare(node.point)
        better = (lead > 0) & ~was_ahead & (height > best[2])
        best = jax.tree.map(
            lambda *two: jnp.where(better, *two), (before, node.point, height), best
        )
        return node.point, lead > 0, best

    def narrow(step: Array, bracket: tuple) -> tuple:
        """Both ends are tried and the bracket is halved. A last secant doubles the digits."""
        low, high, below, above = bracket
        point = jnp.where(step == 0, low, jnp.where(step == 1, high, (low + high) / 2))
        lead = compare(point)[0]
        moved = zip((low, point, below, lead), (point, high, lead, above), strict=True)
        return tuple(jnp.where(lead > 0, *two) for two in moved)

    low, high, _ = walk(pair, look, (0.0, True, (jnp.nan, jnp.nan, -jnp.inf)))[2]
    low, high, below, above = jax.lax.fori_loop(0, 16, narrow, (low, high, low, high))
    return low + (high - low) * jnp.nan_to_num(below / (below - above), nan=0.5).clip(0, 1)


def draw(atoms: Atoms, seed: Array, number: Array) -> Array:
    """For one row in each group: the value, and the component that it came from."""
    key = jax.random.fold_in(create_key(join_words(seed.ravel())), number.astype(jnp.uint32))
    first, second = jax.random.split(key)
    uniform = jax.random.uniform(first, atoms.loc.shape[2:], minval=1e-300)

    def choose(weight: Array, uniform: Array) -> Array:
        return (jnp.cumsum(weight, axis=0)[:-1] <= uniform).sum(axis=0)

    if not atoms.whole:
        value = quantile(atoms, uniform[None])
        uniform = jax.random.uniform(second, uniform.shape)
        return jnp.stack([value, choose(membership(atoms, value[None]), uniform)])
    component = choose(atoms.weight[:, 0], uniform)
    each = atoms.family.sample(second, atoms.loc[:, 0], atoms.scale[:, 0])
    return jnp.stack([jnp.take_along_axis(each, component[None], axis=0)[0], component])


WALK = 300
FORMULAS: dict[str, tuple[Callable, int]] = {
    formula.__name__: (formula, work)
    for work, formulas in {
        1: (weights, parts, density, log_density, membership, cdf, sf, draw),
        4: (log_mass, log_mass_parts, moments),
        20: (quantile,),
        WALK: (gini, mode_count, boundary),
    }.items()
    for formula in formulas
}
"""Each with roughly the number of times that it evaluates the components."""


def apply_formula(
    name: str,
    family: Family,
    coefficients: list[Array],
    designs: list[Array],
    share: Array | None,
    ends: Array | None,
    chosen: Array | None,
    cells: tuple[Array, Array, Array] | None,
    points: Array,
    count: Array,
    number: Array,
) -> Array:
    """A formula at the first `count` of `points`, which are (n, parts of a point, groups or 1).

    Coefficients are (components, terms, draws), and designs (rows or 1, terms). `number` is the
    call's own, so that calls draw different random numbers.
    """
    predictors = [
        jnp.einsum("ktd,rt->krd", c, design, precision="highest") if c.shape[1] > 1 else c
        for c, design in zip(coefficients, designs, strict=True)
    ]
    if share is None:
        predictors[0] += jnp.zeros((max(points.shape[2], *map(len, designs)), 1))
    atoms = Atoms.of(family, predictors, share, ends)
    atoms = atoms if chosen is None else atoms.only(chosen)
    atoms = atoms if cells is None else WithinBins.around(atoms, *cells)
    extra: tuple[Any, ...] = (number,) if name == "draw" else ()

    def one(i: Any) -> Array:
        return FORMULAS[name][0](atoms, points[i][..., None], *extra)

    empty = jnp.zeros((len(points), *jax.eval_shape(one, 0).shape))
    return jax.lax.fori_loop(0, count, lambda i, found: found.at[i].set(one(i)), empty)


def apply_by_draw(name: str, family: Family, coefficients: list[Array], *others: Any) -> Array:
    """As `apply_formula`, one draw after another. Many rows then fill the vector registers."""

    def one(own: list[Array]) -> Array:
        return apply_formula(name, family, [c[..., None] for c in own], *others)[..., 0]

    return jnp.moveaxis(jax.lax.map(one, [jnp.moveaxis(c, -1, 0) for c in coefficients]), 0, -1)
