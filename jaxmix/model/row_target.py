"""The log posterior of rows, summed over blocks that fit the cache."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxmix.arrays import Array, allow_promotion, create_aligned_zeros
from jaxmix.families import Family
from jaxmix.likelihood.binned import cell_log_mass
from jaxmix.likelihood.rows import mixture_density
from jaxmix.model.blocks import Coefficients
from jaxmix.model.subsampling import WeightedRows
from jaxmix.model.targets import MixtureTarget
from jaxmix.model.transform import Unpacked
from jaxmix.special import barrier, log

ROWS_PER_LOG, MAX_GROUPED_COMPONENTS = 4, 4
"""Rows with one count go in groups that share a log, which with two components is half of the work.
With more than `MAX_GROUPED_COMPONENTS`, that saves too little to be worth compiling."""


class RowBlocks(NamedTuple):
    """The shapes are those of one data set. Only the first `block_count` blocks cost time."""

    y: Array
    """(block, member, group); for intervals (block, 2, 1, group)."""
    counts: Array
    """(block, group); 0 for padding."""
    columns: Coefficients
    """Each (block, term - 1, member, group): the design without its intercept."""
    block_count: Array

    @classmethod
    def from_rows(cls, rows: WeightedRows, full: WeightedRows, k: int, block_size: int) -> Self:
        """A batch of one, in the shapes of `full`. Rows in one group share their mean count."""
        can_group = full.y.ndim == 1 and (full.count == 1).all() and k <= MAX_GROUPED_COMPONENTS
        group_size, capacity = ROWS_PER_LOG if can_group else 1, 16
        while capacity * block_size < len(full.y) + group_size**2:
            capacity *= 4 if capacity < 256 else 2
        # A row that is left over makes up a group with copies of itself.
        grouped_count = len(rows.y) // group_size * group_size
        count = sum(rows.count[i:grouped_count:group_size] for i in range(group_size))
        count = np.append(count, rows.count[grouped_count:])
        block_count = -(-len(count) * group_size // block_size)

        def fold(values: np.ndarray, *shape: int) -> np.ndarray:
            """From (row, ...) to (1, block, ..., *reversed(shape))."""
            used = np.zeros((*values.shape[1:], block_count * math.prod(shape)))
            used[..., : len(values)] = values.T
            used = used.reshape(*values.shape[1:], block_count, *shape)
            used = np.moveaxis(used, -1 - len(shape), 0)
            used = used.mT if len(shape) > 1 else used
            folded = create_aligned_zeros((1, capacity, *used.shape[1:]))
            folded[0, :block_count] = used
            return folded

        def fold_rows(values: np.ndarray) -> np.ndarray:
            remainder = values[grouped_count:].repeat(group_size, axis=0)
            values = np.concatenate([values[:grouped_count], remainder])
            return fold(values, block_size // group_size, group_size)

        return cls(
            fold_rows(rows.y),
            fold(count / group_size, block_size // group_size),
            Coefficients(*map(fold_rows, rows.columns)),
            np.array([block_count], np.int32),
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RowTarget(MixtureTarget):
    exact: RowBlocks | None
    intervals: RowBlocks | None

    @property
    def batch_size(self) -> int:
        return self.sizes.row_points

    @property
    def cost(self) -> int:
        """The block counts are rounded up to powers of two, so that similar data sets agree."""
        parts = [(weight, p) for weight, p in ((1, self.exact), (5, self.intervals)) if p]
        blocks = sum(w << (int(p.block_count.max()) - 1).bit_length() for w, p in parts)
        return self._estimate_cost(blocks * self.sizes.row_block)

    def to_precision(self, precision: str) -> Self:
        def convert(values: np.ndarray) -> np.ndarray:
            return values.astype(precision, copy=False) if values.dtype.kind == "f" else values

        exact, intervals = jax.tree.map(convert, (self.exact, self.intervals))
        return replace(self, precision=precision, exact=exact, intervals=intervals)

    def compute_log_likelihood(self, coefficients: Coefficients, unpacked: Unpacked) -> Array:
        total = jnp.zeros(())
        for function, part in (
            (_sum_exact_block, self.exact),
            (_sum_interval_block, self.intervals),
        ):
            if part:
                *data, block_count = jax.tree.map(jnp.asarray, part)
                block_function = partial(function, self.family)
                total += _sum_blocks(block_function, coefficients, tuple(data), block_count)
        return total


def _sum_interval_block(family: Family, standard: Coefficients, data: tuple) -> Array:
    edges, count, columns = data
    pairs = zip(standard, columns, strict=True)
    logit, loc, log_scale = (
        jnp.stack(_compute_predictors(coef, design[:, 0])) for coef, design in pairs
    )
    log_mass = cell_log_mass(family, edges, jax.nn.log_softmax(logit, axis=0), loc, log_scale)
    return (count * jnp.where(count > 0, log_mass[0], 0)).sum(axis=1)


def _sum_exact_block(family: Family, standard: Coefficients, data: tuple) -> Array:
    y, count, columns = data
    # The first component's logit is taken as 0, which spares its sums in the gradient.
    gate = standard.weight[1:] - standard.weight[0]
    exponents, factors = [], []
    for member in range(len(y)):
        values, design = barrier((y[member], Coefficients(*(part[:, member] for part in columns))))
        logit = [jnp.zeros(1, y.dtype), *_compute_predictors(gate, design.weight)]
        loc, log_scale = (
            _compute_predictors(standard.loc, design.loc),
            _compute_predictors(standard.scale, design.scale),
        )
        exponent, factor = mixture_density(family, values, logit, loc, log_scale)
        exponents.append(exponent)
        factors.append(factor)
    # Folded into the sum over the rows, this work would not be vectorised.
    return (count * barrier(sum(exponents) + log(math.prod(factors)))).sum(axis=1)


def _compute_predictors(coefficients: Array, columns: Array) -> list[Array]:
    """For each component, (batch, rows), or (batch, 1) if there are no columns."""
    if len(columns) > 3:
        return [
            c[0, :, None] + jnp.dot(c[1:].T, columns, precision="highest") for c in coefficients
        ]
    # Written out, a few terms fuse with the density and never reach memory.
    return [
        sum((b[:, None] * x for b, x in zip(coef[1:], columns, strict=True)), coef[0, :, None])
        for coef in coefficients
    ]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _sum_blocks(function: Callable, standard: Coefficients, data: tuple, blocks: Array) -> Array:
    """The blocks are added up in float64, whatever their own precision."""

    def add(i: Array, total: Array) -> Array:
        return total + function(standard, jax.tree.map(lambda a: a[i], data))

    return jax.lax.fori_loop(0, blocks, add, jnp.zeros(standard.loc.shape[-1]))


@allow_promotion()
def _sum_blocks_forward(
    function: Callable, standard: Coefficients, data: tuple, blocks: Array
) -> tuple[Array, Coefficients]:
    """Sums each block's gradient as it goes, so that memory does not grow with the rows."""

    def add(i: Array, total: tuple[Array, Coefficients]) -> tuple[Array, Coefficients]:
        y, count, columns = jax.tree.map(lambda a: a[i], data)
        # The gradient needs no log, so groups would only lengthen its compilation.
        flat = jax.tree.map(
            lambda a: a.reshape(*a.shape[:-2], 1, math.prod(y.shape[-2:])), (y, columns)
        )
        block = flat[0], jnp.tile(count, y.shape[-2]), flat[1]
        value, pull_back = jax.vjp(lambda s: function(s, block), standard)
        return jax.tree.map(jnp.add, total, (value, *pull_back(jnp.ones_like(value))))

    zero = jax.tree.map(lambda part: jnp.zeros(part.shape), (standard.loc[0, 0], standard))
    value, gradient = jax.lax.fori_loop(0, blocks, add, zero)
    return value, jax.tree.map(lambda part: part.astype(standard.loc.dtype), gradient)


@allow_promotion()
def _sum_blocks_backward(function: Callable, gradient: Coefficients, cotangent: Array) -> tuple:
    return jax.tree.map(lambda part: part * cotangent.astype(part.dtype), gradient), None, None


_sum_blocks.defvjp(_sum_blocks_forward, _sum_blocks_backward)
