"""A target's density for one point, as BlackJAX takes it, that keeps the chains last under vmap.

Plain `vmap` would move the chain axis to the front, which leaves the vector registers mostly empty.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmix.model.targets import MixtureTarget


def compute_value_and_gradient(target: MixtureTarget, points: Array) -> tuple[Array, Array]:
    """For points (dimension, point), which do not affect each other."""
    value, pull_back = jax.vjp(target.compute_log_density, points)
    return value, pull_back(jnp.ones_like(value))[0]


def _wrap_for_one_point(batched: Callable) -> Callable:
    @jax.custom_batching.custom_vmap
    def evaluate_one(target: MixtureTarget, point: Array) -> Any:
        return jax.tree.map(lambda out: out[..., 0], batched(target, point[:, None]))

    @evaluate_one.def_vmap
    def evaluate_many(
        axis_size: int, mapped: list, target: MixtureTarget, points: Array
    ) -> tuple[Any, Any]:
        if any(jax.tree.leaves(mapped[0])):
            raise NotImplementedError("map over chains first, and over data sets outside that")
        out = jax.tree.map(jnp.transpose, batched(target, points.T))
        return out, jax.tree.map(lambda _: True, out)

    return evaluate_one


_evaluate = _wrap_for_one_point(lambda target, points: target.compute_log_density(points))
_evaluate_with_gradient = _wrap_for_one_point(compute_value_and_gradient)


@jax.custom_jvp
def compute_log_density(target: MixtureTarget, point: Array) -> Array:
    """Differentiable in `point` only."""
    return _evaluate(target, point)


@compute_log_density.defjvp
def _log_density_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    value, gradient = _evaluate_with_gradient(*primals)
    return value, (gradient * tangents[1]).sum()
