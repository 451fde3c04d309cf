"""The likelihood of rows whose weights, locations and scales are linear in covariates."""

from collections.abc import Sequence
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmix.arrays import allow_promotion
from jaxmix.errors import InputError
from jaxmix.families import Family, Names, get_families, get_family
from jaxmix.special import log


def mixture_density(
    family: Family,
    y: Array,
    logit: Sequence[Array],
    loc: Sequence[Array],
    log_scale: Sequence[Array],
) -> tuple[Array, Array]:
    """sum_k softmax(logit)_k f((y - loc_k) / scale_k) / scale_k, for y on the link scale.

    It is exp(exponent) * factor, with a factor from 1 / k to k, so that several rows can share one
    log; the exponent carries the derivatives of both. Each sequence has one array a component,
    which broadcasts against `y`. Kept apart like this, the components fuse into one loop.
    """
    joint = [
        g + family.member(j).log_density(y, m, s)
        for j, (g, m, s) in enumerate(zip(logit, loc, log_scale, strict=True))
    ]
    top, total = _sum_of_exponentials(joint)
    gate_top, gate_total = _sum_of_exponentials(logit)
    return top - gate_top, jax.lax.stop_gradient(total / gate_total)


@jax.custom_jvp
def _sum_of_exponentials(terms: Sequence[Array]) -> tuple[Array, Array]:
    """The sum as exp(top) * total, where total is at least 1. It takes one exp less than terms."""
    top, total = terms[0], jnp.ones((), terms[0].dtype)
    for term in terms[1:]:
        ratio = jnp.exp(-jnp.abs(term - top))
        total = jnp.where(term > top, total * ratio + 1, total + ratio)
        top = jnp.maximum(term, top)
    return top, total


@_sum_of_exponentials.defjvp
@allow_promotion()
def _sum_of_exponentials_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """Only top + log(total) has a meaning, so `top` carries its whole derivative."""
    (terms,), (changes,) = primals, tangents
    top = jax.lax.stop_gradient(reduce(jnp.maximum, terms))
    parts = [jnp.exp(term - top) for term in terms]
    total = reduce(jnp.add, parts)
    change = reduce(jnp.add, [part / total * c for part, c in zip(parts, changes, strict=True)])
    return (top, total), (change, jnp.zeros_like(total))


def component_count(family: Names, given: int) -> int:
    """From the number of families, and the number of components that the parameters have."""
    named = len(get_families(family))
    if named > 1 and given not in (1, named):
        raise InputError(f"there are {named} families for {given} components")
    return max(named, given)


def own_log_scale(family: Names, log_scale: Array) -> Array:
    """For (components, rows). A family that has no scale ignores the one that it is given."""
    return jnp.where(jnp.array([[f.scaled] for f in get_families(family)]), log_scale, 0)


def _predictor(coef: ArrayLike, design: ArrayLike | None) -> Array:
    """(components, rows), or (components, 1) for a constant."""
    coef = jnp.asarray(coef, float)
    return coef.reshape(-1, 1) if design is None else coef @ jnp.asarray(design, float).T


@allow_promotion()
def gate_weights(weight_coef: ArrayLike, design: ArrayLike) -> Array:
    """The softmax gate: (components, terms) and (rows, terms) to weights (rows, components)."""
    return jax.nn.softmax(_predictor(weight_coef, design), axis=0).T


@allow_promotion()
def row_log_likelihood(
    y: ArrayLike,
    weight_coef: ArrayLike,
    loc_coef: ArrayLike,
    scale_coef: ArrayLike = 0,
    *,
    weight_design: ArrayLike | None = None,
    loc_design: ArrayLike | None = None,
    scale_design: ArrayLike | None = None,
    family: Names = "normal",
) -> Array:
    """The log density of each value in `y`, which is (rows,). Sum it for the log-likelihood.

    The coefficients give the logits of the weights, the locations and the logs of the scales.
    Each is (components, terms) beside a design of (rows, terms); without a design it is
    (components,), or a scalar that all components share. A logit of -inf is a weight of 0.
    """
    chosen = get_family(family)
    predictors = [
        _predictor(weight_coef, weight_design),
        _predictor(loc_coef, loc_design),
        _predictor(scale_coef, scale_design),
    ]
    # Two logits of -inf would have no difference.
    predictors[0] = jnp.maximum(predictors[0], jnp.finfo(predictors[0].dtype).min / 4)
    k = component_count(family, max(len(predictor) for predictor in predictors))
    predictors[2] = own_log_scale(family, predictors[2])
    logit, loc, log_scale = (list(jnp.broadcast_to(p, (k, p.shape[1]))) for p in predictors)
    y = jnp.asarray(y, float)
    linked = chosen.link(y)
    impossible = jnp.isinf(linked) | (chosen.discrete & (y % 1 != 0))
    linked = jnp.where(impossible, 0, linked)
    exponent, factor = mixture_density(chosen, linked, logit, loc, log_scale)
    log_density = exponent + log(factor)
    return jnp.where(impossible, -jnp.inf, log_density + chosen.log_slope(linked))
