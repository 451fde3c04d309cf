"""Operations that NumPy and JAX spell differently, for code that runs on either.

Stages that do not evaluate the posterior density are written once against the array namespace of
their arguments. A CPU runs them in NumPy, which needs no compilation and sorts faster than XLA. A
GPU runs them as compiled programs.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
import scipy.special

Array = Any
"""A NumPy or a JAX array."""


def get_namespace(array: Array) -> Any:
    return array.__array_namespace__()


def get_special_functions(array: Array) -> Any:
    """`scipy.special` or its JAX counterpart."""
    return scipy.special if get_namespace(array) is np else jax.scipy.special


def take_rows(values: Array, index: Array) -> Array:
    """Index axis 1 of `values` (dataset, n, ...) with each data set's `index` (dataset, ...)."""
    if isinstance(index, np.ndarray):
        # The result takes the index's memory layout, which sets the order of NumPy's later sums.
        index = np.ascontiguousarray(index)
    dataset = np.arange(len(values)).reshape(-1, *[1] * (index.ndim - 1))
    return values[dataset, index]


def gather_rows(values: Array, index: Array) -> Array:
    """As `take_rows` for two-dimensional `values`, for which a flat index is faster."""
    offset = values.shape[1] * np.arange(len(values))[:, None]
    return get_namespace(values).take(values, index + offset, mode="clip")


def sort_rows(values: Array) -> tuple[Array, Array]:
    """The permutation that sorts each row of float64 `values`, and the sorted rows."""
    if get_namespace(values) is not np:
        index = jax.lax.broadcasted_iota(np.int32, values.shape, 1)
        pair = jax.lax.sort((values, index), is_stable=False, num_keys=1)
        return pair[1], pair[0]
    # NumPy sorts several times faster than it argsorts, so the lowest bits carry the index.
    mask = (1 << (values.shape[1] - 1).bit_length()) - 1
    keys = (values - values[:, :1]).view(np.int64) & ~mask | np.arange(values.shape[1])
    keys.view(np.float64).sort(axis=1)
    order = keys & mask
    ordered = gather_rows(values, order)
    # Values that differ only in those bits, or are not finite, need the exact sort.
    is_exact = (ordered[:, 1:] >= ordered[:, :-1]).all(axis=1) & np.isfinite(values.sum(axis=1))
    if not is_exact.all():
        order[~is_exact] = np.argsort(values[~is_exact], axis=1)
        ordered = gather_rows(values, order)
    return order, ordered


def scatter_rows(values: Array, permutation: Array) -> Array:
    """The inverse of `gather_rows` for a `permutation` of each row. All are (row, n)."""
    xp, row = get_namespace(values), np.arange(len(values))[:, None]
    if xp is not np:
        return xp.zeros_like(values).at[row, permutation].set(values, unique_indices=True)
    result = np.empty(values.size, values.dtype)
    result[permutation + row * values.shape[1]] = values
    return result.reshape(values.shape)


def accumulate_maximum(values: Array) -> Array:
    """Along the last axis."""
    if get_namespace(values) is np:
        return np.maximum.accumulate(values, axis=-1)
    return jax.lax.cummax(values, axis=values.ndim - 1)


def compute_softmax(values: Array, axis: int) -> Array:
    scaled = get_namespace(values).exp(values - values.max(axis=axis, keepdims=True))
    return scaled / scaled.sum(axis=axis, keepdims=True)


def run_while_loop[State](
    xp: Any, condition: Callable[[State], Array], body: Callable[[State], State], state: State
) -> State:
    if xp is not np:
        return jax.lax.while_loop(condition, body, state)
    while condition(state):
        state = body(state)
    return state


def run_for_loop[State](
    xp: Any, count: int, body: Callable[[Array, State], State], state: State
) -> State:
    if xp is not np:
        return jax.lax.fori_loop(0, count, body, state)
    for index in range(count):
        state = body(index, state)
    return state


def map_over_blocks(function: Callable[[Array], Any], values: Array, size: int, axis: int) -> Any:
    """Apply `function`, which treats the entries along `axis` independently and keeps that axis.

    NumPy processes `size` entries at a time, which keeps its temporary arrays in the cache.
    """
    if get_namespace(values) is not np or values.shape[axis] <= size:
        return function(values)
    blocks = np.split(values, range(size, values.shape[axis], size), axis)
    return jax.tree.map(lambda *results: np.concatenate(results, axis), *map(function, blocks))


def take_datasets[Tree](tree: Tree, index: Array) -> Tree:
    """Index the leading axis of every array in a pytree."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def concatenate_datasets[Tree](trees: list[Tree]) -> Tree:
    """Join pytrees of NumPy arrays along their leading axes."""
    return trees[0] if len(trees) == 1 else jax.tree.map(lambda *a: np.concatenate(a), *trees)


def create_aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Aligned to 64 bytes, so that XLA's CPU programs read them without a copy."""
    buffer = np.zeros(math.prod(shape) + 8)
    start = -buffer.ctypes.data % 64 // 8
    return buffer[start : start + len(buffer) - 8].reshape(shape)


def count_bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


@contextmanager
def allow_promotion() -> Iterator[None]:
    """NumPy's rules for ranks and dtypes, whatever the host has set. It is also a decorator."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield
