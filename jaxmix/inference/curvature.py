"""The Laplace approximation at each high mode, from finite differences of the gradient."""

from typing import NamedTuple

import numpy as np

from jaxmix.arrays import Array, get_namespace
from jaxmix.inference.bfgs import OptimizationResult
from jaxmix.inference.config import SearchConfig
from jaxmix.inference.modes import Modes, join_parts, split_points
from jaxmix.model.transform import ParameterTransform

DIFFERENCE_STEPS = {"float64": 1e-3, "float32": 0.03}
"""In sds of the optimiser's covariance estimate, by the likelihood's precision."""
MAX_SD = 2.0
"""In a flat direction the curvature says little, and coordinates have a scale of about 1."""
MAX_CONDITION_NUMBER = 1e14


class ModeMass(NamedTuple):
    log_mass: Array
    """(dataset, mode), relative to the heaviest; -inf for a mode that holds none."""
    best_gradient: Array
    """(dataset, dimension): at the highest mode."""


class CurvatureInfo(NamedTuple):
    """Arrays are (dataset,)."""

    dominant_mode_count: Array
    is_unimodal: Array
    is_isolated: Array
    """Whether the highest mode alone needs a proposal component, and lies well inside the order."""


def build_curvature_probes(
    modes: Modes, *, mode_count: int, precision: str, part_size: int | None
) -> tuple[Array, Array]:
    """Each of the first `mode_count` modes, and a step from it along each of its principal axes.

    Returns:
        The points, split into parts; and the axes, (dataset, mode, dimension, axis).
    """
    xp, position = get_namespace(modes.position), modes.position[:, :mode_count]
    variance, axes = xp.linalg.eigh(modes.covariance[:, :mode_count])
    axes = axes * xp.sqrt(xp.clip(variance, 1e-20, 1))[:, :, None]
    offsets = xp.pad(DIFFERENCE_STEPS[precision] * axes.mT, ((0, 0), (0, 0), (1, 0), (0, 0)))
    probes = (position[:, :, None] + offsets).reshape(len(position), -1, position.shape[2])
    return split_points(probes.mT, part_size), axes


def compute_laplace_covariances(
    transform: ParameterTransform,
    modes: Modes,
    axes: Array,
    probes: OptimizationResult,
    *,
    precision: str,
    config: SearchConfig,
) -> tuple[Modes, ModeMass, CurvatureInfo]:
    """Replace the high modes' covariances by the inverse curvature, and weigh the modes."""
    xp, (dataset_count, mode_count, dimension, _) = get_namespace(axes), axes.shape
    shape = dataset_count, mode_count, dimension + 1
    gradient = join_parts(probes.gradient)[:, : shape[1] * shape[2]].reshape(*shape, dimension)
    measured_density = join_parts(probes.log_density)[:, : shape[1] * shape[2] : shape[2]]
    gradient = xp.nan_to_num(gradient, nan=0, posinf=0, neginf=0)
    curvature = (gradient[:, :, :1] - gradient[:, :, 1:]) @ axes / DIFFERENCE_STEPS[precision]
    eigenvalues, rotation = xp.linalg.eigh((curvature + curvature.mT) / 2)
    factor = axes @ rotation / xp.sqrt(xp.maximum(xp.abs(eigenvalues), 1e-6))[:, :, None]
    variance, rotation = xp.linalg.eigh(factor @ factor.mT)
    variance = xp.minimum(variance, MAX_SD**2)
    variance = xp.maximum(variance, variance[..., -1:] / MAX_CONDITION_NUMBER)
    covariance = rotation * variance[:, :, None] @ rotation.mT

    log_density = modes.log_density[:, :mode_count]
    is_high = log_density > log_density[:, :1] - config.max_log_density_gap
    log_density = xp.where(is_high, measured_density, log_density)
    covariance = xp.where(is_high[..., None, None], covariance, modes.covariance[:, :mode_count])
    # A start that stopped on the slope of the best mode is about as low as its curvature predicts.
    offset = (modes.position[:, :mode_count] - modes.position[:, :1]) @ rotation[:, 0]
    predicted_drop = (offset**2 / variance[:, :1]).sum(axis=2) / 2
    is_dominant = is_high & (log_density > -np.inf)
    is_dominant &= xp.maximum(log_density, -1e300) + predicted_drop / 2 >= log_density[:, :1]
    log_mass = xp.where(is_dominant, log_density + xp.log(variance).sum(axis=2) / 2, -np.inf)
    log_mass = log_mass - xp.maximum(log_mass.max(axis=1, keepdims=True), -1e300)

    rival_count = (log_mass[:, 1:] > -config.max_log_mass_gap).sum(axis=1)
    margin = _compute_order_margin(transform, modes.position[:, 0], covariance[:, 0])
    info = CurvatureInfo(
        is_dominant.sum(axis=1),
        (log_mass > -config.unimodal_log_mass_gap).sum(axis=1) == 1,
        (rival_count == 0) & (margin > config.min_order_margin),
    )
    modes = modes._replace(
        log_density=xp.concat([log_density, modes.log_density[:, mode_count:]], axis=1),
        covariance=xp.concat([covariance, modes.covariance[:, mode_count:]], axis=1),
    )
    padding = (0, 0), (0, modes.count.shape[1] - mode_count)
    return (
        modes,
        ModeMass(xp.pad(log_mass, padding, constant_values=-np.inf), gradient[:, 0, 0]),
        info,
    )


def _compute_order_margin(transform: ParameterTransform, mean: Array, covariance: Array) -> Array:
    """The least distance, in sds, at which two components would change places."""
    xp, (first, second) = get_namespace(mean), transform.get_ordered_pairs()
    variance = covariance[:, first, first] + covariance[:, second, second]
    variance = xp.maximum(variance - 2 * covariance[:, first, second], 1e-300)
    return ((mean[:, second] - mean[:, first]) / xp.sqrt(variance)).min(axis=1, initial=np.inf)
