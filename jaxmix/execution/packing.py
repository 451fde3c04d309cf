"""Packs a call's small arrays into one, since each argument costs dispatch time and a kernel."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxmix.arrays import Array, get_namespace

MAX_PACKED_SIZE = 1024


class Packed(NamedTuple):
    words: Array
    """(..., word): the bits of the small arrays, as uint64."""
    large: list[Array]


def pack_arrays(arrays: Sequence[Array], types: Sequence[jax.ShapeDtypeStruct]) -> Packed:
    """Each of `arrays` has the same leading axes, followed by the shape of its entry in `types`."""
    xp, leading_shape = get_namespace(arrays[0]), arrays[0].shape[: arrays[0].ndim - types[0].ndim]
    words, large = [xp.zeros((*leading_shape, 0), np.uint64)], []
    for array, array_type in zip(arrays, types, strict=True):
        if array_type.size > MAX_PACKED_SIZE:
            large.append(array)
        else:
            flat = array.reshape(*leading_shape, array_type.size)
            words.append(flat.astype(_widen(array_type.dtype)).view(np.uint64))
    return Packed(xp.concat(words, axis=-1), large)


def unpack_arrays(packed: Packed, types: Sequence[jax.ShapeDtypeStruct]) -> list[Array]:
    arrays, large, start = [], iter(packed.large), 0
    for array_type in types:
        if array_type.size > MAX_PACKED_SIZE:
            arrays.append(next(large))
        else:
            words = packed.words[..., start : start + math.prod(array_type.shape)]
            values = words.view(_widen(array_type.dtype)).astype(array_type.dtype)
            arrays.append(values.reshape((*words.shape[:-1], *array_type.shape)))
            start += words.shape[-1]
    return arrays


def get_packed_type(types: Sequence[jax.ShapeDtypeStruct], lane_count: int) -> Packed:
    """The shapes of `pack_arrays` with one leading axis."""
    word_count = sum(t.size for t in types if t.size <= MAX_PACKED_SIZE)
    large = [t.update(shape=(lane_count, *t.shape)) for t in types if t.size > MAX_PACKED_SIZE]
    return Packed(jax.ShapeDtypeStruct((lane_count, word_count), np.uint64), large)


def _widen(dtype: np.dtype) -> type:
    return np.float64 if dtype.kind == "f" else np.uint64 if dtype.kind == "u" else np.int64
