"""Both tails of a gamma distribution, with a fixed number of steps so that they vectorise.

The shape is a and the mean 1, and u is the log of the variable, so that x = a exp(u). A series or
a continued fraction serves where it converges quickly, and Temme's uniform expansion elsewhere
(Gil, Segura and Temme, 2012). JAX's own function loops, and cannot give a far tail's logarithm.
"""

import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import optimization_barrier as barrier

from jaxmix.arrays import allow_promotion
from jaxmix.families.family import FAR, Tail, bounded_exp, capped_exp, signed
from jaxmix.families.normal import scaled_tail
from jaxmix.special import log_gamma_rest, polynomial

SERIES_TERMS, FRACTION_STEPS, UNIFORM_TERMS = 28, 11, 20
LARGE_SHAPE, UNIFORM_REACH = 6.0, 1.2


def _uniform_table() -> np.ndarray:
    """The coefficients of the expansion, by powers of 1 / a and then of eta."""
    # eta^2 / 2 = mu - log(1 + mu) gives mu mu' = eta (1 + mu), and so the series of mu / eta.
    count = UNIFORM_TERMS + 24
    mu, f = [Fraction(1)], [Fraction(1)]
    for n in range(1, count):
        inner = sum((n + 1 - i) * mu[i] * mu[n - i] for i in range(1, n))
        mu.append((mu[n - 1] - inner) / (n + 2))
        f.append(-sum((mu[i] * f[n - i] for i in range(1, n + 1)), Fraction(0)))
    # Each integration by parts of eta / mu gives the next power of 1 / a.
    rows, term = [], np.array(f, float)
    for _ in range(12):
        rows.append(term[1 : 1 + UNIFORM_TERMS])
        term = term[2:] * np.arange(1, len(term) - 1)
    return np.array(rows)


_UNIFORM = _uniform_table()
_EXP_SERIES = [2 / math.factorial(n + 2) for n in range(13)]


def _curve(u: Array) -> Array:
    """2 (exp(u) - 1 - u) / u^2, for u near 0."""
    return polynomial(_EXP_SERIES, u.clip(-0.4, 0.4))


def _shortfall(u: Array) -> Array:
    """exp(u) - 1 - u, without cancellation."""
    near = u.clip(-0.4, 0.4)
    return jnp.where(jnp.abs(u) < 0.4, near * near * _curve(u) / 2, capped_exp(u) - 1 - u)


def _exponent(u: Array, a: Array) -> Array:
    return jnp.maximum(-a * _shortfall(u), -FAR * FAR)


def log_density(u: Array, log_shape: Array) -> Array:
    return _exponent(u, jnp.exp(log_shape)) - log_gamma_rest(log_shape)


def tail(u: Array, log_shape: Array) -> Tail:
    exponent = _exponent(u, jnp.exp(log_shape))
    return Tail(u > 0, exponent, lambda offset: _signed_tail(u, log_shape, offset))


def _with_density(u: Array, log_shape: Array, offset: Array) -> tuple[Array, Array]:
    a, above = jnp.exp(log_shape), u > 0

    def column(values: np.ndarray) -> Array:
        return jnp.asarray(values, a.dtype).reshape(-1, *[1] * a.ndim)

    # What depends on the shape alone is kept from being computed again for every point.
    a, peak, reciprocals, uniform_terms = barrier(
        (
            a,
            jnp.exp(-log_gamma_rest(log_shape)),
            1 / (a + column(np.arange(SERIES_TERMS))),
            polynomial([column(row) for row in _UNIFORM], 1 / jnp.maximum(a, LARGE_SHAPE)),
        )
    )
    exponent, x = _exponent(u, a), a * jnp.exp(jnp.minimum(u, 40))
    small = jnp.abs(u) < 0.4
    eta = jnp.where(small, u, jnp.sign(u)) * jnp.sqrt(
        jnp.where(small, _curve(u), 2 * _shortfall(u))
    )
    by_expansion = (a >= LARGE_SHAPE) & (jnp.abs(eta) < UNIFORM_REACH)
    by_series = ~above | ((a < LARGE_SHAPE) & (x < jnp.maximum(a + 1, 5)))

    eta, side = eta.clip(-UNIFORM_REACH, UNIFORM_REACH), jnp.where(above, 1, -1)
    uniform = scaled_tail(side * eta * jnp.sqrt(a))
    even, odd = (polynomial(list(uniform_terms)[i::2], eta * eta) for i in (0, 1))
    uniform += side * peak * reciprocals[0] * (even + eta * odd)

    near, series = jnp.where(by_series & ~by_expansion, x, 0), reciprocals[-1]
    for reciprocal in reciprocals[-2::-1]:
        series = reciprocal + (near * reciprocal) * series
    series = jnp.where(above, jnp.exp(-exponent.clip(min=-9)) - peak * series, peak * series)

    # Legendre's fraction from its far end, scaled by 1 / (x + 1 - a) and with one division.
    r = 1 / jnp.where(by_series | by_expansion, 1 + a, x + 1 - a)
    top, bottom = 1 + 2 * FRACTION_STEPS * r, jnp.ones((), r.dtype)
    for n in range(FRACTION_STEPS, 0, -1):
        top, bottom = (1 + 2 * (n - 1) * r) * top + n * (a - n) * r * r * bottom, top
    fraction = peak * r * bottom / top

    size = bounded_exp(offset + exponent)
    factor = jnp.where(by_expansion, uniform, jnp.where(by_series, series, fraction))
    return signed(above, factor * size), peak * size


@jax.custom_jvp
def _signed_tail(u: Array, log_shape: Array, offset: Array) -> Array:
    return _with_density(u, log_shape, offset)[0]


@allow_promotion()
def _signed_tail_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (u, log_shape, offset), zero = primals, jax.custom_derivatives.SymbolicZero
    if isinstance(tangents[1], zero):
        (value, density), by_shape = _with_density(*primals), None
    else:
        ones = jnp.ones_like(log_shape)
        (value, density), (by_shape, _) = jax.jvp(
            lambda shape: _with_density(u, shape, offset), (log_shape,), (ones,)
        )
    terms = zip((density, by_shape, value), tangents, strict=True)
    return value, sum((s * t for s, t in terms if not isinstance(t, zero)), jnp.zeros_like(value))


_signed_tail.defjvp(_signed_tail_jvp, symbolic_zeros=True)
