"""How far float32 moves a posterior's log density."""

import jax
import jax.numpy as jnp

from jaxmix.arrays import Array, get_namespace
from jaxmix.data.indexing import select_evenly
from jaxmix.inference.chains import Draws
from jaxmix.inference.draws import flatten_draws
from jaxmix.inference.modes import Modes
from jaxmix.model.targets import MixtureTarget
from jaxmix.prng import RandomStream


def draw_points_near_mode(seed: Array, modes: Modes, sample_size: Array, *, count: int) -> Array:
    """(dataset, dimension, `count`), close to the best mode; in NumPy or JAX."""
    sd = 0.1 / get_namespace(seed).sqrt(sample_size)[:, None, None]
    noise = RandomStream(seed).draw_normal(modes.position.shape[2], count)
    return modes.position[:, 0, :, None] + sd * noise


def select_draws(draws: Draws, *, count: int) -> Array:
    """(dataset, dimension, `count`), evenly spaced; in NumPy or JAX."""
    position = flatten_draws(draws.position)
    return position[..., select_evenly(count, position.shape[2])]


def compute_float32_error(
    float32_target: MixtureTarget, float64_target: MixtureTarget, points: Array
) -> Array:
    """The sd of the difference in log density over one data set's `points`, in JAX.

    A constant difference would change nothing.
    """

    def compute_difference(batch: Array) -> Array:
        return float32_target.compute_log_density(batch) - float64_target.compute_log_density(batch)

    batch_size = min(float64_target.batch_size, points.shape[1])
    batches = points.reshape(len(points), -1, batch_size).swapaxes(0, 1)
    return jnp.nan_to_num(jax.lax.map(compute_difference, batches).std(), nan=jnp.inf)
