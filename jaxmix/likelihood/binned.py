"""The likelihood of counts in bins: a multinomial over differences of the mixture's CDF."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmix.arrays import allow_promotion
from jaxmix.families import Family, Names, get_family
from jaxmix.likelihood.rows import component_count, own_log_scale
from jaxmix.special import barrier, log


def cell_log_mass(
    family: Family, edges: Array, log_weight: Array, loc: Array, log_scale: Array
) -> Array:
    """The mixture's log mass between consecutive edges, right however far out they are.

    `edges` is (edges, ...) on the link scale, the parameters are (components, ...), and the result
    is (edges - 1, ...). No weight is above 1. The batch is last, to fill the vector registers.
    The barriers keep XLA from computing a result again for each of its uses.
    """
    log_weight, loc, log_scale = log_weight[:, None], loc[:, None], log_scale[:, None]
    tail = family.tail(edges, loc, log_scale)

    # CDF(edge) = (weight of the components centred below it) + tails * exp(size). Differencing
    # the two parts separately never subtracts from 1, and `size` keeps the tails from underflow.
    headroom = 0.8 * np.log(np.finfo(loc.dtype).max)
    size = reduce(jnp.maximum, log_weight + tail.exponent)
    size = barrier(jax.lax.stop_gradient(jnp.minimum(size + headroom, 0)))
    tails = tail.signed(log_weight - size).sum(axis=0)
    centred = jnp.where(~tail.above[:, :-1] & tail.above[:, 1:], jnp.exp(log_weight), 0)
    centred = barrier(centred).sum(axis=0)

    tails, centred = barrier((tails, centred))
    rise = size[1:] - size[:-1]
    ratio = barrier(jnp.exp(-jnp.abs(rise)))
    change = jnp.where(rise > 0, tails[1:] - ratio * tails[:-1], ratio * tails[1:] - tails[:-1])
    unit = jnp.maximum(size[:-1], size[1:])
    # Beside a component's centre, tails so small that they had to be scaled up are nothing.
    mass = centred + jnp.where((centred > 0) & (unit < 0), 0, change)
    unit = jnp.where(centred > 0, 0, unit)
    empty = mass <= 0
    log_mass = jnp.where(empty, -jnp.inf, unit + log(jnp.where(empty, 1, mass)))
    # On a GPU too: fused into the sum over the cells, all this takes ten times as long to compile.
    return jax.lax.optimization_barrier(log_mass)


def component_log_mass(family: Family, edges: Array, loc: Array, log_scale: Array) -> Array:
    """Each component's own log mass in each cell: (edges - 1, components, ...)."""
    members, unit = [family.member(j) for j in range(len(loc))], jnp.zeros(1, loc.dtype)
    unit = unit.reshape([1] * loc.ndim)
    if len(set(members)) == 1:
        return cell_log_mass(members[0], edges[:, None], unit[None], loc[None], log_scale[None])
    parts = zip(members, loc[:, None], log_scale[:, None], strict=True)
    return jnp.stack([cell_log_mass(f, edges, unit, m, s) for f, m, s in parts], axis=1)


def seen_log_mass(log_mass: Array, seen: Array) -> Array:
    """The log of the mass in the seen cells together; cells are the first axis."""
    log_mass = jnp.where(seen, log_mass, -jnp.inf)
    top = jax.lax.stop_gradient(log_mass.max(axis=0))
    return top + log(barrier(jnp.exp(log_mass - top)).sum(axis=0))


def log_likelihood_ratio(count: Array, log_mass: Array, seen: Array | None) -> Array:
    """The multinomial log-likelihood less the saturated model's: minus half the deviance.

    That stays small where the log-likelihood itself is in the millions. Cells are the first axis.
    `seen` marks the cells that could have been observed, or is None if all could.
    """
    total = count.sum(axis=0)
    observed = count > 0
    log_share = jnp.log(jnp.where(observed, count, 1) / jnp.maximum(total, 1))
    ratio = (count * jnp.where(observed, log_mass - log_share, 0)).sum(axis=0)
    return ratio if seen is None else ratio - total * seen_log_mass(log_mass, seen)


@allow_promotion()
def bin_log_mass(
    lower: ArrayLike,
    upper: ArrayLike,
    weight: ArrayLike,
    loc: ArrayLike,
    scale: ArrayLike = 1,
    *,
    family: Names = "normal",
) -> Array:
    """The log of a mixture's probability between each `lower` and `upper`, which may be infinite.

    `weight`, `loc` and `scale` are (components,), or scalars that apply to all. A component whose
    weight is exactly 0 is left out.
    """
    chosen = get_family(family)
    edges = jnp.stack(jnp.broadcast_arrays(jnp.asarray(lower, float), jnp.asarray(upper, float)))
    parameters = (jnp.asarray(value, float).reshape(-1, 1) for value in (weight, loc, scale))
    weight, loc, scale = jnp.broadcast_arrays(*parameters)
    k = component_count(family, len(loc))
    weight, loc, scale = (jnp.broadcast_to(part, (k, 1)) for part in (weight, loc, scale))
    absent = weight == 0
    log_weight = jnp.where(absent, -jnp.inf, jnp.log(jnp.where(absent, 1, weight)))
    linked = chosen.link_edge(edges.reshape(2, -1))
    log_scale = own_log_scale(family, jnp.log(scale))
    return cell_log_mass(chosen, linked, log_weight, loc, log_scale).reshape(edges.shape[1:])
