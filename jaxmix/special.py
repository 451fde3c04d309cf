"""Logarithms and log-gammas that XLA turns into vector instructions on the CPU."""

import math
from collections.abc import Sequence
from contextvars import ContextVar
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

SHIFT = 8
"""From here up, five terms of Stirling's series are good to 2e-13."""


use_barriers: ContextVar[bool] = ContextVar("use_barriers", default=True)
"""Set while a program is traced. Barriers speed up CPU code and slow down GPU code."""


def barrier[Tree](values: Tree) -> Tree:
    """Keep XLA from fusing the computation of `values` into each of their uses."""
    return jax.lax.optimization_barrier(values) if use_barriers.get() else values


def polynomial(coefficients: Sequence[Any], x: Array) -> Array:
    """With the constant first."""
    return reduce(lambda total, c: total * x + c, coefficients[-2::-1], coefficients[-1])


def _twice_artanh(s: Array) -> Array:
    """For |s| up to 0.172."""
    return s * polynomial([2 / (2 * n + 1) for n in range(np.finfo(s.dtype).nmant // 5)], s * s)


@jax.custom_jvp
def log(x: Array) -> Array:
    """For x above 0. Before JAX 0.12 the built-in log takes one number at a time, ten times slower.

    It splits x into 2^e m, with m within a factor sqrt(2) of 1, and sums the series of artanh.
    """
    bits, whole = np.finfo(x.dtype).nmant, np.dtype(f"i{x.dtype.itemsize}")
    raw = jax.lax.bitcast_convert_type(x, whole)
    exponent = (raw - np.array(math.sqrt(0.5), x.dtype).view(whole)) >> bits
    mantissa = jax.lax.bitcast_convert_type(raw - (exponent << bits), x.dtype)
    rest = _twice_artanh((mantissa - 1) / (mantissa + 1))
    return jnp.where(x < jnp.inf, exponent.astype(x.dtype) * math.log(2) + rest, x)


log.defjvps(lambda tangent, _, x: tangent / x)


@jax.custom_jvp
def log1p(x: Array) -> Array:
    """For x from 0 up."""
    return jnp.where(x < 0.4, _twice_artanh(x / (2 + x)), log(1 + x))


log1p.defjvps(lambda tangent, _, x: tangent / (1 + x))


@jax.custom_jvp
def log1p_of_fraction(x: Array) -> Array:
    """For x from 0 to 1, in half the time of `log1p`."""
    is_large = x > math.sqrt(2) - 1
    return _twice_artanh((x - is_large) / (x + 2 + is_large)) + is_large * math.log(2)


log1p_of_fraction.defjvps(lambda tangent, _, x: tangent / (1 + x))


def compute_stirling_series(x: Array) -> Array:
    r = 1 / x
    return r * polynomial([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188], r * r)


def _falling_short(x: Array) -> Array:
    """The product of (x + i) / (x + SHIFT) for i from 1 to SHIFT - 1."""
    r = 1 / (x + SHIFT)
    return reduce(jnp.multiply, [(x + i) * r for i in range(1, SHIFT)])


def log_gamma_rest(log_x: Array) -> Array:
    """log Gamma(x) - (x log x - x), which stays small. It takes log x, so that x may underflow."""
    x = jnp.exp(log_x)
    far = x + SHIFT
    steps = x * log1p(SHIFT / jnp.maximum(x, jnp.finfo(x.dtype).tiny ** 0.25)) - SHIFT
    return (
        steps
        + compute_stirling_series(far)
        + log(jnp.sqrt(2 * math.pi * far) / _falling_short(x))
        - log_x
    )
