"""A posterior without jaxmix's sampler: its best mode, and its density for other algorithms."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array

from jaxmix.arrays import allow_promotion, take_datasets
from jaxmix.data.rows import Data
from jaxmix.errors import ConvergenceWarning, InputError
from jaxmix.execution.job import find_best_mode
from jaxmix.inference.modes import Modes
from jaxmix.model.batch import ProblemBatch
from jaxmix.model.reporting import get_parameter_labels, sort_parameters
from jaxmix.model.specification import Specification


class LogDensity(NamedTuple):
    """A posterior over an unconstrained vector, which is whitened at the best mode.

    Both functions work under `jit`, `vmap`, `grad` and `hessian`. They need JAX's float64 to be on.
    """

    log_density: Callable[[Array], Array]
    """Of one point, up to a constant."""
    start: np.ndarray
    """The best mode, where the curvature is that of a standard normal."""
    parameters: Callable[[Array], dict[str, Array]]
    """Points (..., dimension) by name, in the data's units, with components in order of `loc`."""


def _search_modes(
    model: Specification, data: Data, seed: int, device: Any
) -> tuple[ProblemBatch, Modes]:
    problem, modes, is_confirmed = find_best_mode(model, data, seed, device)
    if not is_confirmed:
        message = "the search reached its best mode too seldom to trust it; try fewer components"
        warnings.warn(message, ConvergenceWarning, 4)
    return problem, modes


def mode(model: Specification, data: Data, seed: int, device: Any) -> xr.Dataset:
    problem, modes = _search_modes(model, data, seed, device)
    parameters, arrays = problem.reporter.constrain_points(modes.position[:1, :, None]), {}
    for name, values in sort_parameters(parameters).items():
        labels = get_parameter_labels(name, model.k, problem.terms)
        arrays[name] = xr.DataArray(values[0, ..., 0], {dim: list(c) for dim, c in labels.items()})
    return xr.Dataset(arrays)


def logdensity(model: Specification, data: Data, seed: int, device: Any) -> LogDensity:
    problem, modes = _search_modes(model, data, seed, device)
    target, position = take_datasets(problem.target, 0), modes.position[0]
    factor = np.linalg.cholesky(modes.covariance[0])

    def unwhitened(point: Array) -> Array:
        if jnp.zeros(()).dtype != np.float64:
            raise InputError(
                "this density needs float64; call jax.config.update('jax_enable_x64', True), "
                "or work inside `with jax.enable_x64(True)`"
            )
        return position + jnp.asarray(point) @ factor.T

    @allow_promotion()
    def density(point: Array) -> Array:
        return target.compute_log_density(unwhitened(point)[:, None])[0] - modes.log_density[0]

    @allow_promotion()
    def parameters(points: Array) -> dict[str, Array]:
        named = problem.reporter.constrain_points(
            unwhitened(points).reshape(-1, len(position)).T[None]
        )
        shaped = {name: jnp.moveaxis(values[0], -1, 0) for name, values in named.items()}
        return {name: v.reshape(points.shape[:-1] + v.shape[1:]) for name, v in shaped.items()}

    return LogDensity(jax.jit(density), np.zeros(len(position)), jax.jit(parameters))
