"""Tables whose own shares scatter about the mixture's, as a Dirichlet with mean `log_share`.

Cells are the first axis. Gamma functions of millions would cancel to a few nats, so each is split
into x log x - x, whose sums are taken by hand, and a small rest.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxmix.arrays import allow_promotion
from jaxmix.families import incomplete_gamma
from jaxmix.special import (
    SHIFT,
    barrier,
    compute_stirling_series,
    log,
    log1p,
    log1p_of_fraction,
    log_gamma_rest,
)

MAX_LOG_ALPHA = 80.0


def dirichlet_multinomial_ratio(count: Array, log_share: Array, log_concentration: Array) -> Array:
    """The log-likelihood less the saturated multinomial's, to which it tends as that one does."""
    observed = count > 0
    log_alpha = jnp.where(observed, log_share + log_concentration, 0)
    cells = jnp.where(
        observed, _compute_log_rising_factorial(log_alpha, jnp.where(observed, count, 1)), 0
    )
    total = count.sum(axis=0)
    return cells.sum(axis=0) - jnp.where(
        total > 0, _compute_log_rising_factorial(log_concentration, total.clip(1)), 0
    )


@jax.custom_jvp
def _compute_log_rising_factorial(log_a: Array, n: Array) -> Array:
    """log Gamma(a + n) - log Gamma(a) - (n log n - n), by Stirling's series at a + SHIFT."""
    log_a = log_a.clip(max=MAX_LOG_ALPHA)
    a = barrier(jnp.exp(log_a))
    low, high = a + SHIFT, a + n + SHIFT
    # The shift's factors, but for a itself, which may underflow.
    ratio = _compute_shift_product(a) / ((a + n) * _compute_shift_product(a + n))
    series = compute_stirling_series(high) - compute_stirling_series(low)
    # Of log(1 + n / low) and log(1 + low / n), the smaller gives the other.
    is_low_smaller = low < n
    fraction = jnp.where(is_low_smaller, low, n) / jnp.where(is_low_smaller, n, low)
    ratio, series, fraction = barrier((ratio, series, fraction))
    logs = (high - 0.5) * barrier(log1p_of_fraction(fraction))
    logs -= jnp.where(is_low_smaller, low - 0.5, n) * barrier(log(fraction))
    return logs + series + barrier(log(ratio)) + log_a


@allow_promotion()
def _compute_rising_factorial_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """From digammas, which is cheaper to compile and to run than the formula's own derivative."""
    (log_a, n), (log_a_change, n_change) = primals, tangents
    a = barrier(jnp.exp(log_a.clip(max=MAX_LOG_ALPHA)))
    upper_rest, change = _compute_digamma_rest(a + n) - 1 / (a + n), jnp.zeros(())
    if not isinstance(log_a_change, SymbolicZero):
        rest = barrier(upper_rest - _compute_digamma_rest(a))
        slope = 1 + a * (barrier(log1p(barrier(n / (a + SHIFT)))) + rest)
        change += barrier(jnp.where(log_a < MAX_LOG_ALPHA, slope, 0)) * log_a_change
    if not isinstance(n_change, SymbolicZero):
        change += (log1p((a + SHIFT) / n) + upper_rest) * n_change
    value = _compute_log_rising_factorial(log_a, n)
    return value, jnp.broadcast_to(change, value.shape)


_compute_log_rising_factorial.defjvp(_compute_rising_factorial_jvp, symbolic_zeros=True)


def _compute_digamma_rest(x: Array) -> Array:
    """digamma(x + 1) - log(x + SHIFT)."""
    product, slope = jax.jvp(_compute_shift_product, (x,), (jnp.ones_like(x),))
    series = jax.jvp(compute_stirling_series, (x + SHIFT,), (jnp.ones_like(x),))[1]
    return series - 0.5 / (x + SHIFT) - slope / product


def _compute_shift_product(x: Array) -> Array:
    """(x + 1) ... (x + SHIFT - 1), with its factors in pairs."""
    base = x * (x + SHIFT)
    return math.prod((base + i * (SHIFT - i) for i in range(1, SHIFT // 2)), start=x + SHIFT // 2)


def dirichlet_log_likelihood(
    share: Array, seen: Array, log_share: Array, log_concentration: Array
) -> Array:
    """For shares that sum to 1. One of 0 is taken to be below half the least of the others."""
    observed = share > 0
    log_alpha = jnp.where(seen, log_share, 0).clip(min=-1e30) + log_concentration
    alpha = jnp.where(observed, jnp.exp(log_alpha), 0)
    log_total = log(alpha.sum(axis=0) + jnp.finfo(alpha.dtype).tiny ** 0.25)
    log_own = jnp.log(jnp.where(observed, share, 1))
    cells = alpha * (log_own + log_total - log_alpha) - log_gamma_rest(log_alpha) - log_own

    # A Dirichlet is gammas over their sum, and the sum is close to the concentration.
    limit = jnp.log(jnp.where(observed, share, 1).min(axis=0) / 2) + log_concentration
    log_alpha = log_alpha.clip(min=-25)
    tail = incomplete_gamma.tail(limit - log_alpha, log_alpha)
    size = jnp.where(tail.above, 0, tail.exponent)
    below = size + log(tail.above + tail.signed(-size))
    value = jnp.where(observed, cells, jnp.where(seen, below, 0)).sum(axis=0)
    return jnp.where(observed.any(axis=0), value + log_gamma_rest(log_total), 0)
