"""The proposal for a unimodal, nearly normal posterior: a Laplace approximation with skewness.

What such a posterior has beyond its curvature is mostly skewness. Left out, that holds a chain in
the heavier tails and costs two thirds of the tail ESS.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxmix.arrays import Array, get_namespace
from jaxmix.inference.bfgs import OptimizationResult
from jaxmix.inference.config import LaplaceConfig
from jaxmix.inference.modes import Modes, join_parts, split_points
from jaxmix.inference.proposal import (
    compute_noise_density,
    compute_noise_log_normalizer,
    draw_noise,
)
from jaxmix.special import barrier, log


class SkewTransform(NamedTuple):
    """A map that gives a standard normal a small cubic term in its log density.

    Each coordinate is skewed by itself, then scaled and shifted by those before it. So the map is
    one to one, and its Jacobian is triangular.
    """

    skew: Array
    log_scale: Array
    """(dimension, dimension), below the diagonal."""
    shift: Array
    """(dimension, pair): the coefficients of the products of pairs of earlier coordinates."""

    def apply(self, z: Array) -> tuple[Array, Array]:
        """The images of points (dimension, point), and the log Jacobian."""
        first, second = np.tril_indices(len(z) - 1)
        skewed = self.skew[:, None] * z
        # The skew levels off, so that the slope stays between 1/2 and 3/2.
        damping = barrier(1 / (1 + 2 * jnp.abs(skewed)))
        slope = 1 + jnp.sign(skewed) * (1 - damping**2) / 2
        log_scale = _multiply(self.log_scale, z)
        shift = _multiply(self.shift, barrier(z[first] * z[second]))
        image = z * (1 + skewed * damping) * jnp.exp(log_scale) + shift
        return barrier(image), log_scale.sum(axis=0) + log(barrier(slope).prod(axis=0))


class LaplaceProposal(NamedTuple):
    mean: Array
    cholesky_factor: Array
    skew_transform: SkewTransform | None
    student_t_weight: Array

    def draw_points(self, key: Array, count: int) -> tuple[Array, Array]:
        noise, _ = draw_noise(key, len(self.mean), count, self.student_t_weight)
        squared_distance = barrier((noise**2).sum(axis=0))
        density = compute_noise_density(squared_distance, len(noise), self.student_t_weight)
        image, log_jacobian = (
            self.skew_transform.apply(noise) if self.skew_transform else (noise, 0)
        )
        points = self.mean[:, None] + _multiply(self.cholesky_factor, image)
        return barrier(points), log(density + 1e-300) - log_jacobian

    @property
    def log_normalizer(self) -> Array:
        log_volume = jnp.log(jnp.diagonal(self.cholesky_factor)).sum()
        return log_volume + compute_noise_log_normalizer(len(self.mean))


def build_skewness_probes(modes: Modes, *, part_size: int | None, config: LaplaceConfig) -> Array:
    """The best mode, and a step from it along each whitened axis and each two of them."""
    xp, dimension = get_namespace(modes.position), modes.position.shape[2]
    first, second = np.tril_indices(dimension)
    axes = config.difference_step * _compute_cholesky_factor(modes)
    offsets = xp.concat([0 * axes[..., :1], axes, axes[..., first] + axes[..., second]], axis=2)
    return split_points(modes.position[:, 0, :, None] + offsets, part_size)


def fit_laplace_proposal(
    modes: Modes, probes: OptimizationResult | None = None, *, config: LaplaceConfig
) -> tuple[LaplaceProposal, Array]:
    """At each data set's best mode, with a skew transform if there are evaluated `probes`.

    Also returns whether the skewness is small enough for the proposal to be worth trying.
    """
    xp, mean, factor = (
        get_namespace(modes.position),
        modes.position[:, 0],
        _compute_cholesky_factor(modes),
    )
    transform, is_usable = None, xp.ones(len(mean), bool)
    if probes is not None:
        gradient = join_parts(probes.gradient)[:, : (mean.shape[1] + 1) * (mean.shape[1] + 2) // 2]
        third = _compute_third_derivatives(gradient @ factor, config.difference_step)
        is_usable = (third**2).reshape(len(third), -1).sum(axis=1) / 6 < config.max_skewness**2
        transform, shift = fit_skew_transform(third)
        mean = mean + (factor * shift[:, None]).sum(axis=2)
    t_weight = xp.full(len(mean), config.student_t_weight, float)
    return LaplaceProposal(mean, config.scale_factor * factor, transform, t_weight), is_usable


def fit_skew_transform(third: Array) -> tuple[SkewTransform, Array]:
    """From third derivatives (dataset, d, d, d): the map, and the shift that must follow it.

    Moving each z by a small v(z) adds z.v - div v to a standard normal's log density. Each of the
    cubic's terms goes to its last coordinate, and the shift cancels the divergence.
    """
    axis = np.arange(third.shape[1])
    first, second = np.tril_indices(len(axis) - 1)
    skew = third[:, axis, axis, axis] / 6
    log_scale = third[:, axis, axis] / 2 * np.tri(len(axis), k=-1)
    shift = third[:, :, first, second] * np.where(first == second, 0.5, 1) * (axis[:, None] > first)
    return SkewTransform(skew, log_scale, shift), 2 * skew + log_scale.sum(axis=1)


def _compute_cholesky_factor(modes: Modes) -> Array:
    covariance = modes.covariance[:, 0]
    ridge = 1 + 1e-12 * np.eye(covariance.shape[1])
    return get_namespace(covariance).linalg.cholesky(covariance * ridge)


def _compute_third_derivatives(gradient: Array, step: float) -> Array:
    """From the whitened gradients (dataset, probe, dimension) at `build_skewness_probes`."""
    dimension = gradient.shape[2]
    pair = np.zeros((dimension, dimension), int)
    first, second = np.tril_indices(dimension)
    pair[first, second] = pair[second, first] = 1 + dimension + np.arange(len(first))
    single = gradient[:, 1 : 1 + dimension]
    third = gradient[:, pair] - single[:, None] - single[:, :, None] + gradient[:, None, :1]
    return (third + third.transpose(0, 2, 3, 1) + third.transpose(0, 3, 1, 2)) / (3 * step**2)


def _multiply(matrix: Array, points: Array) -> Array:
    """Sums that are short enough to be unrolled take half the time of a small matrix product."""
    if len(points) > 64:
        return matrix @ points
    pieces = (slice(start, start + 16) for start in range(0, len(points), 16))
    products = (barrier((matrix[:, j, None] * points[j]).sum(axis=1)) for j in pieces)
    return sum(products, jnp.zeros(1))
