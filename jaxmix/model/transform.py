"""The map from the sampler's unconstrained vector to coefficients, and its prior density.

Points are (..., dimension, point), in NumPy or JAX. They unpack to standard coefficients, each
(..., component, term, point): the logits, the locations and the log scales of the standardised
response, on centred and whitened columns.
"""

import math
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import jax
import numpy as np
from scipy.linalg import helmert
from scipy.special import gammaln

from jaxmix.arrays import Array, get_namespace
from jaxmix.families import Family
from jaxmix.model.blocks import STATIC, Block, Coefficients, ScaleLowerBound, apply_matrix
from jaxmix.model.curves import interpolate_means
from jaxmix.model.prior_densities import ComponentDefault, DirichletPrior, GateDefault
from jaxmix.model.priors import mass_above_zero


class Unpacked(NamedTuple):
    standard: Coefficients
    log_globals: dict[str, Array]
    """The log of each parameter that belongs to no component; (..., point)."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ParameterTransform:
    """The weight's block has a row less than its components: logits in a basis that sums to zero.

    An isotropic prior there treats them all alike. A shared scale has one row. Means on a curve
    have two: the first, and the log of the step from there to the last.
    """

    parameters: Coefficients
    """A `Parameter` each."""
    scale_bounds: tuple[ScaleLowerBound | None, ...]
    """For each block of the scale."""
    global_parameters: dict[str, Block]
    data_mean: Array
    """(..., component, 1, 1): of the response on each component's link scale, as is `data_sd`."""
    data_sd: Array
    exchangeable_groups: tuple[tuple[int, ...], ...] = field(metadata=STATIC)
    """The groups of two or more components that the posterior cannot tell apart by label."""
    curve: Family | None = field(metadata=STATIC)
    """The family, if its means lie on a curve."""

    @property
    def k(self) -> int:
        return self.data_mean.shape[-3]

    @property
    def _blocks(self) -> list[Block]:
        blocks = [block for parameter in self.parameters for block in parameter.blocks]
        return blocks + [self.global_parameters[name] for name in sorted(self.global_parameters)]

    @property
    def dimension(self) -> int:
        return sum(block.row_count * block.term_count for block in self._blocks)

    def unpack(self, points: Array) -> Unpacked:
        return self._unpack(points)[0]

    def unpack_with_prior(self, points: Array) -> tuple[Unpacked, Array]:
        """For one data set, in JAX. Constant logits become log weights.

        The log prior leaves out `compute_log_prior_constant`.
        """
        unpacked, block_values, log_prior = self._unpack(points)
        weight = unpacked.standard.weight
        if weight.shape[1] == 1:
            weight = jax.nn.log_softmax(weight, axis=0)
        for block, value in zip(self._blocks, block_values, strict=True):
            if isinstance(block.prior, DirichletPrior):
                # The softmax's Jacobian, the product of the weights, cancels the Dirichlet's "-1".
                log_weight = _take_components(weight, block.components)[:, 0]
                log_prior += (block.prior.concentration[:, None] * log_weight).sum(axis=0)
            else:
                log_prior += block.compute_log_prior(value)
        return unpacked._replace(standard=unpacked.standard._replace(weight=weight)), log_prior

    def compute_log_prior_constant(self) -> float:
        """What normalises one data set's prior over the ordered points, with no scale bound."""
        total = sum(math.lgamma(len(group) + 1) for group in self.exchangeable_groups)
        total += math.log(2) * (self.curve is not None)
        for block in self._blocks:
            if isinstance(block.prior, DirichletPrior):
                alpha = block.prior.concentration
                total += gammaln(alpha.sum()) - gammaln(alpha).sum() + math.log(len(alpha)) / 2
                total -= alpha.sum() * self.parameters.weight.fixed[block.components[0], 0]
            else:
                mass = mass_above_zero(block.prior) if block.exponentiate else 1
                total += block.row_count * (np.linalg.slogdet(block.to_prior)[1] - math.log(mass))
            if isinstance(block.prior, GateDefault | ComponentDefault):
                total -= block.prior.compute_log_normalizer(block.row_count, block.term_count)
        return float(total)

    def to_link_scale(self, standard: Coefficients) -> Coefficients:
        """Undo the standardisation of the response. The columns stay centred and whitened."""
        xp = get_namespace(standard.loc)
        is_intercept = Coefficients(*((np.arange(c.shape[-2]) == 0)[:, None] for c in standard))
        return standard._replace(
            loc=self.data_sd * standard.loc + self.data_mean * is_intercept.loc,
            scale=standard.scale + xp.log(self.data_sd) * is_intercept.scale,
        )

    def pack(self, standard: Coefficients, global_coordinates: Array) -> Array:
        """The inverse of `unpack`. `global_coordinates` (..., n, point) are appended unchanged."""
        xp, (weight, loc, scale) = get_namespace(standard.loc), self.parameters
        parts = [
            _from_logits(_take_components(standard.weight, block.components))
            for block in weight.blocks
        ]
        for block in loc.blocks:
            value = _take_components(standard.loc, block.components)
            if self.curve is None:
                parts.append(block.unconstrain_values(value))
            else:
                ends = xp.stack([value.min(axis=-3), value.max(axis=-3)], axis=-3)
                first, last = xp.unstack(block.unconstrain_values(ends), axis=-3)
                parts.append(xp.stack([first, xp.log(xp.maximum(last - first, 0.01))], axis=-3))
        for block in scale.blocks:
            value = _take_components(standard.scale, block.components)
            if block.row_count < value.shape[-3]:
                value = value.mean(axis=-3, keepdims=True)
            parts.append(block.unconstrain_values(value))
        return _join_blocks([*parts, global_coordinates[..., None, :]])

    def get_sort_coordinates(self) -> list[list[int]]:
        """For each exchangeable group, the coordinates that the sampler keeps in increasing order.

        They are the locations' intercepts, or the scales' where the locations are fixed.
        """
        blocks, result = self._blocks, []
        offsets = np.cumsum([0, *(block.row_count * block.term_count for block in blocks)]).tolist()
        candidates = list(zip(blocks, offsets, strict=False))[len(self.parameters.weight.blocks) :]
        for group in self.exchangeable_groups:
            block, offset = next(pair for pair in candidates if group[0] in pair[0].components)
            result.append([offset + block.components.index(j) * block.term_count for j in group])
        return result

    def get_ordered_pairs(self) -> np.ndarray:
        """(2, pair): the coordinates of which the first may not exceed the second."""
        pairs = [pair for group in self.get_sort_coordinates() for pair in pairwise(group)]
        return np.array(pairs, int).reshape(-1, 2).T

    def compute_order(self, points: Array) -> Array:
        """(..., component, point): the permutation that puts each point in order."""
        xp, shape = get_namespace(points), points.shape[:-2] + points.shape[-1:]
        rows = [xp.full(shape, component) for component in range(self.k)]
        for group, keys in zip(self.exchangeable_groups, self.get_sort_coordinates(), strict=True):
            order = xp.asarray(group)[xp.argsort(points[..., np.array(keys), :], axis=-2)]
            for component, row in zip(group, xp.unstack(order, axis=-2), strict=True):
                rows[component] = row
        return xp.stack(rows, axis=-2)

    def permute(self, points: Array, order: Array) -> Array:
        """The same mixtures with their components in `order`. The map is linear in `points`."""
        if not self.exchangeable_groups:
            return points
        xp, parts = get_namespace(points), self._split_blocks(points)
        for index, (block, free) in enumerate(zip(self._blocks, parts, strict=True)):
            is_weight = index < len(self.parameters.weight.blocks)
            if is_weight or block.row_count > 1:
                row_of = xp.asarray(np.searchsorted(block.components, np.arange(self.k)))
                rows = row_of[_take_components(order[..., None, :], block.components)]
                moved = xp.take_along_axis(_to_logits(free) if is_weight else free, rows, axis=-3)
                parts[index] = _from_logits(moved) if is_weight else moved
        return _join_blocks(parts)

    def _split_blocks(self, points: Array) -> list[Array]:
        parts, start = [], 0
        for block in self._blocks:
            end = start + block.row_count * block.term_count
            shape = (*points.shape[:-2], block.row_count, block.term_count, points.shape[-1])
            parts.append(points[..., start:end, :].reshape(shape))
            start = end
        return parts

    def _unpack(self, points: Array) -> tuple[Unpacked, list[Array], Array]:
        """Also each block's value inside its bounds, and the log Jacobian of those values."""
        xp, log_jacobians, (weight, loc, scale) = get_namespace(points), [], self.parameters
        parts = iter(self._split_blocks(points))
        logits, locs, scales = ([next(parts) for _ in p.blocks] for p in self.parameters)

        def constrain(block: Block, free: Array, *arguments: Array) -> Array:
            value, log_jacobian = block.constrain_values(free, *arguments)
            log_jacobians.append(log_jacobian)
            return value

        global_values, log_globals = [], {}
        for (name, block), free in zip(sorted(self.global_parameters.items()), parts, strict=True):
            global_values.append(constrain(block, free))
            log_globals[name] = block.shift + global_values[-1][..., 0, 0, :]

        if self.curve is not None:
            first, log_step = xp.unstack(locs[0], axis=-3)
            locs = [xp.stack([first, first + xp.exp(log_step)], axis=-3)]
            log_jacobians.append(log_step[..., 0, :])
        locs = [constrain(block, free) for block, free in zip(loc.blocks, locs, strict=True)]
        if self.curve is None:
            values = [b.compute_standard(value) for b, value in zip(loc.blocks, locs, strict=True)]
            locations = loc.assemble_components(values, points)
        else:
            locations = self._interpolate_curve(locs[0], log_globals.get("growth_rate"))

        for index, (block, bound) in enumerate(zip(scale.blocks, self.scale_bounds, strict=True)):
            slopes = constrain(block, scales[index], slice(1, None))
            block_locations = _take_components(locations, block.components)
            minimum = bound and bound.compute_min_intercept(block_locations, slopes)
            intercept = constrain(block, scales[index], slice(0, 1), minimum)
            scales[index] = xp.concat([intercept, slopes], axis=-2) if slopes.size else intercept
        values = [b.compute_standard(value) for b, value in zip(scale.blocks, scales, strict=True)]
        log_scale = scale.assemble_components(values, points)
        if self.curve is not None and self.curve.positive:
            # So far the locations are the logs of the means.
            link_scale = xp.exp(log_scale[..., :1, :]) * self.data_sd
            unit_mean = self.curve.moments(0 * link_scale, link_scale)[0]
            locations = locations - xp.log(unit_mean) / self.data_sd

        values = [_to_logits(free) for free in logits]
        if values and values[0].shape[-3] < self.k:
            # The free components share what the fixed ones leave, whose log is in their rows.
            shifted = values[0] - values[0].max(axis=-3, keepdims=True)
            log_remainder = weight.fixed[..., weight.blocks[0].components[0], 0, None, None, None]
            values = [shifted - xp.log(xp.exp(shifted).sum(axis=-3, keepdims=True)) + log_remainder]
        standard = Coefficients(weight.assemble_components(values, points), locations, log_scale)
        block_values = [*logits, *locs, *scales, *global_values]
        return Unpacked(standard, log_globals), block_values, sum(log_jacobians)

    def _interpolate_curve(self, ends: Array, log_rate: Array | None) -> Array:
        """The means on the standardised link scale, from the first and the last."""
        xp, is_log = get_namespace(ends), self.curve is not None and self.curve.positive
        mean, sd = self.data_mean[..., :1, :, :], self.data_sd[..., :1, :, :]
        rate = None if log_rate is None else xp.exp(log_rate)
        first, last = xp.unstack((xp.exp(mean + sd * ends) if is_log else ends)[..., 0, :], axis=-2)
        means = interpolate_means(first, last, self.k, rate)[..., None, :]
        return (xp.log(means) - mean) / sd if is_log else means


@cache
def _get_logit_basis(size: int) -> np.ndarray:
    return helmert(size).T


def _take_components(values: Array, components: tuple[int, ...]) -> Array:
    is_all = len(components) == values.shape[-3]
    return values if is_all else values[..., np.array(components, int), :, :]


def _to_logits(free: Array) -> Array:
    basis = _get_logit_basis(free.shape[-3] + 1)
    return apply_matrix(basis, free.swapaxes(-3, -2)).swapaxes(-3, -2)


def _from_logits(logits: Array) -> Array:
    basis = _get_logit_basis(logits.shape[-3])
    return apply_matrix(basis.T, logits.swapaxes(-3, -2)).swapaxes(-3, -2)


def _join_blocks(parts: list[Array]) -> Array:
    flat = [p.reshape(*p.shape[:-3], p.shape[-3] * p.shape[-2], p.shape[-1]) for p in parts]
    return get_namespace(parts[0]).concat(flat, axis=-2)
