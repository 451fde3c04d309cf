"""The likelihood of whole tables in the data's units, with its constant, for users' own models."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.scipy.special import gammaln, xlogy
from jax.typing import ArrayLike

from jaxmix.arrays import allow_promotion
from jaxmix.data.bins import check_outside
from jaxmix.families import Names
from jaxmix.likelihood.binned import bin_log_mass, log_likelihood_ratio, seen_log_mass
from jaxmix.likelihood.overdispersed import dirichlet_multinomial_ratio


@allow_promotion()
def binned_log_likelihood(
    lower: ArrayLike,
    upper: ArrayLike,
    count: ArrayLike,
    weight: ArrayLike,
    loc: ArrayLike,
    scale: ArrayLike = 1,
    *,
    family: Names = "normal",
    outside: str = "empty",
    concentration: ArrayLike | None = None,
    total_count: ArrayLike | None = None,
) -> Array:
    """The multinomial log-likelihood, with its constant, of counts in bins that do not overlap.

    Gaps between bins are unseen, and so is all beyond the ends if `outside` is "unseen". The
    arithmetic is in float64 even where JAX's is off, since float32 errs by 2e-7 nats a count.

    Args:
        lower, upper, count: (..., bin), in any order. To pad a table, add bins with equal edges
            and a count of 0.
        weight, loc, scale: (..., component), or scalars; see `bin_log_mass`.
        concentration: (...). With it, the counts are Dirichlet-multinomial.
        total_count: (...). What it has beyond the sum of `count` lies beyond the table's ends.
            It is ignored if nothing can be counted there.

    Returns:
        A value for each table. The leading axes of all the arguments broadcast.
    """
    check_outside(outside)
    function: Callable = partial(_compute_for_table, family=family, outside=outside)
    if (dtype := jnp.result_type(float)) != np.float64:
        function = _wrap_in_float64(function)
    parameters = [jnp.atleast_1d(jnp.asarray(value, dtype)) for value in (weight, loc, scale)]
    parameters += [] if concentration is None else [jnp.asarray(concentration, dtype)]
    signature = "(b),(b),(b),(),(w),(l),(s)" + ",()" * (concentration is not None) + "->()"
    with jax.enable_x64(True):
        arrays = jnp.broadcast_arrays(
            *(jnp.asarray(value, float) for value in (lower, upper, count))
        )
        table = [jnp.atleast_1d(value) for value in arrays]
        total = table[2].sum(axis=-1) if total_count is None else jnp.asarray(total_count, float)
        return jnp.vectorize(function, signature=signature)(*table, total, *parameters)


def _compute_for_table(
    lower: Array,
    upper: Array,
    count: Array,
    total: Array,
    weight: Array,
    loc: Array,
    scale: Array,
    concentration: Array | None = None,
    *,
    family: Names,
    outside: str,
) -> Array:
    is_seen, remainder = lower < upper, total - count.sum()
    first, last = jnp.where(is_seen, lower, np.inf).min(), jnp.where(is_seen, upper, -np.inf).max()
    lower = jnp.append(lower, jnp.array([-np.inf, last]))
    upper = jnp.append(upper, jnp.array([first, np.inf]))
    log_mass = bin_log_mass(lower, upper, weight, loc, scale, family=family)
    # One cell holds both sides. The floor keeps the gradient finite where they have no mass.
    log_mass = jnp.append(log_mass[:-2], jnp.logaddexp(*log_mass[-2:].clip(min=-1e300)))
    has_outside = (outside == "empty") & (log_mass[-1] > -1e299)
    is_seen = jnp.append(is_seen, has_outside)
    count, is_possible = jnp.append(count, remainder.clip(min=0) * has_outside), remainder > -0.5
    total = count.sum()
    value = (
        gammaln(total + 1) - xlogy(total, total) + (xlogy(count, count) - gammaln(count + 1)).sum()
    )
    if concentration is None:
        value += log_likelihood_ratio(count, log_mass, is_seen)
    else:
        log_share = log_mass - seen_log_mass(log_mass, is_seen)
        value += dirichlet_multinomial_ratio(count, log_share, jnp.log(concentration))
    return jnp.where(is_possible | ~has_outside, value, -np.inf)


def _wrap_in_float64(function: Callable[..., Array]) -> Callable[..., Array]:
    """A function that computes in float64, and returns float32.

    JAX transposes a derivative outside the context that enables float64, so each Jacobian is
    finished inside it.
    """

    def compute(*arguments: Array) -> Array:
        with jax.enable_x64(True):
            return function(*(a.astype(np.float64) for a in arguments)).astype(np.float32)

    @allow_promotion()
    def compute_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        value = wrapped(*primals)
        change = jnp.zeros_like(value)
        for index, tangent in enumerate(tangents):
            if not isinstance(tangent, SymbolicZero):
                jacobian = _wrap_in_float64(jax.jacrev(function, index))(*primals)
                change += jnp.tensordot(jacobian, tangent.astype(np.float32), tangent.ndim)
        return value, change

    wrapped = jax.custom_jvp(compute)
    wrapped.defjvp(compute_jvp, symbolic_zeros=True)
    return wrapped
