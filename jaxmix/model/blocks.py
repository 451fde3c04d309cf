"""The coordinates of one parameter for a group of components, with their bounds and prior.

Values are (..., row, term, point) in NumPy or JAX. The leading axes are those of the block's own
arrays: a data-set axis, or none inside a stage that handles one data set.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmix.arrays import Array, get_namespace
from jaxmix.model.prior_densities import ComponentDefault, GateDefault

STATIC = {"static": True}


class Coefficients(NamedTuple):
    weight: Any
    loc: Any
    scale: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Block:
    """The (row, term) coordinates of one parameter.

    They are constrained between `low` and `high`. The standard coefficients are then
    `to_standard @ value`, and the prior applies to `shift + to_prior @ value`, or to its exp.
    """

    prior: Any
    """One from `prior_densities`, or a NumPyro distribution."""
    shift: Array
    to_prior: Array
    to_standard: Array | None
    """None for the identity."""
    low: Array | None
    high: Array | None
    components: tuple[int, ...] = field(metadata=STATIC)
    row_count: int = field(metadata=STATIC)
    """One for each component, unless they are tied together."""
    exponentiate: bool = field(metadata=STATIC)

    @property
    def term_count(self) -> int:
        return self.shift.shape[-1]

    def constrain_values(
        self, free: Array, terms: slice = slice(None), lower_bound: Array | None = None
    ) -> tuple[Array, Array]:
        """Bounded values and the log Jacobian. Far from a bound, a value is left as it is."""
        xp, free = get_namespace(free), free[..., terms, :]
        low, high = (
            None if b is None else b[..., None, terms, None] for b in (self.low, self.high)
        )
        if lower_bound is not None:
            low = lower_bound if low is None else xp.maximum(low, lower_bound)
        if low is None and high is None:
            return free, 0.0
        value, log_slope = free, xp.zeros(())
        if low is not None:
            excess = _compute_softplus(low - free)
            value, log_slope = value + excess, log_slope - excess
        if high is not None:
            excess = _compute_softplus(free - high)
            value, log_slope = value - excess, log_slope - excess
        if low is not None and high is not None:
            log_slope = log_slope + xp.log(-xp.expm1(low - high))
        return value, log_slope.sum(axis=(-3, -2))

    def unconstrain_values(self, standard: Array) -> Array:
        """Coordinates that give these standard coefficients, or the nearest well inside bounds."""
        xp, value = get_namespace(standard), standard
        if self.to_standard is not None:
            value = apply_matrix(xp.linalg.inv(self.to_standard), standard)
        if self.low is None and self.high is None:
            return value
        low = -np.inf if self.low is None else self.low[..., None, :, None]
        high = np.inf if self.high is None else self.high[..., None, :, None]
        margin = xp.minimum(0.01, (high - low) / 10)
        value = xp.clip(value, low + margin, high - margin)
        return value + xp.log(-xp.expm1(low - value)) - xp.log(-xp.expm1(value - high))

    def compute_standard(self, value: Array) -> Array:
        return value if self.to_standard is None else apply_matrix(self.to_standard, value)

    def compute_log_prior(self, value: Array) -> Array:
        """For one data set, in JAX."""
        value = self.shift[:, None] + apply_matrix(self.to_prior, value)
        if isinstance(self.prior, GateDefault | ComponentDefault):
            return self.prior.compute_log_density(value)
        if self.exponentiate:
            log_value = value[:, 0]
            return (self.prior.log_prob(jax.numpy.exp(log_value).T).T + log_value).sum(axis=0)
        # A prior's own arrays broadcast against the last axes.
        value = value[:, 0].T[:, None] if self.term_count == 1 else jax.numpy.moveaxis(value, -1, 0)
        return self.prior.log_prob(value).sum(axis=(1, 2))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Parameter:
    """Components that are in no block have the standard coefficients in `fixed`."""

    blocks: tuple[Block, ...]
    fixed: Array
    """(..., component, term)"""

    def assemble_components(self, values: list[Array], points: Array) -> Array:
        """(..., component, term, point), from each block's values at `points`."""
        xp, shape = get_namespace(points), (*self.fixed.shape, points.shape[-1])
        if len(values) == 1 and len(self.blocks[0].components) == shape[-3]:
            return xp.broadcast_to(values[0], shape)
        rows = [self.fixed[..., component, :, None] for component in range(shape[-3])]
        for block, value in zip(self.blocks, values, strict=True):
            for index, component in enumerate(block.components):
                rows[component] = value[..., index % value.shape[-3], :, :]
        return xp.stack([xp.broadcast_to(row, shape[:-3] + shape[-2:]) for row in rows], axis=-3)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ScaleLowerBound:
    """Keeps each log scale above `level - slope * loc` at the most extreme rows of the design."""

    level: Array
    """(..., 1, 1, 1), as is `slope`."""
    slope: Array | None
    """For a log link, under which the sd of y is about exp(loc) * scale."""
    extreme_rows: Array
    """(..., row, term - 1): what multiplies the scale's other coordinates in those rows."""

    def compute_min_intercept(self, loc: Array, slopes: Array) -> Array:
        bound = self.level if self.slope is None else self.level - self.slope * loc[..., :1, :]
        if slopes.shape[-2]:
            return bound - apply_matrix(self.extreme_rows, slopes).min(axis=-2, keepdims=True)
        is_shared = self.slope is not None and slopes.shape[-3] < loc.shape[-3]
        return bound.max(axis=-3, keepdims=True) if is_shared else bound


def apply_matrix(matrix: Array, value: Array) -> Array:
    """Apply `matrix` (..., i, term) to the terms of `value` (..., row, term, point)."""
    matrix = matrix[..., None, :, :]
    if isinstance(value, np.ndarray):
        # One memory layout for any batch size, so that NumPy's choice of kernel is the same.
        is_scalar = matrix.shape[-1] == 1
        return matrix * value if is_scalar else matrix.copy() @ np.ascontiguousarray(value)
    # Under JAX a product and a sum fuse with what surrounds them, which a matrix product cannot.
    return (matrix[..., None] * value[..., None, :, :]).sum(axis=-2)


def _compute_softplus(x: Array) -> Array:
    if isinstance(x, np.ndarray):
        # np.logaddexp is not vectorised, and takes five times as long.
        return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
    return jax.numpy.logaddexp(0, x)
