"""Counter-based random numbers for NumPy and JAX: SplitMix64 (Steele, Lea and Flood, 2014).

A seed is a uint64. BlackJAX splits keys at every step, and XLA copies each split into all the
kernels that use it. With JAX's own generators those copies are a third of the compile time.
"""

import hashlib
import math
from collections.abc import Hashable, Iterable
from itertools import repeat
from operator import methodcaller

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

from jaxmix.arrays import Array, get_special_functions

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
# Each use of a seed has its own quarter of the counters.
_BITS_OFFSET, _SPLIT_OFFSET, _FOLD_OFFSET = (np.uint64(n << 62) for n in range(3))


def _compute_outputs(seed: Array, counter: Array) -> Array:
    z = seed + _INCREMENT * counter
    z = (z ^ z >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> 31


def fold_seed(seed: Array, value: Array) -> Array:
    """An independent seed for each uint64 `value`. The two arrays broadcast."""
    return _compute_outputs(seed, _FOLD_OFFSET + value)


def hash_labels(labels: Iterable[Hashable]) -> np.ndarray:
    """A uint64 for the text of each label, with no Python call for each."""
    encoded = map(str.encode, map(str, labels), repeat("utf-8"), repeat("backslashreplace"))
    digests = b"".join(map(methodcaller("digest"), map(hashlib.sha256, encoded)))
    return np.frombuffer(digests, "<u8")[::4].astype(np.uint64)


def derive_dataset_seeds(seed: int, names: Iterable[Hashable]) -> np.ndarray:
    """A seed for each data set that depends only on the user's `seed` and the data set's name."""
    return fold_seed(hash_labels([seed]), hash_labels(names))


class RandomStream:
    """Successive arrays (dataset, *shape) of random numbers, from a seed for each data set."""

    def __init__(self, seed: Array) -> None:
        self._seed, self._position = seed[:, None], 1

    def draw_uniform(self, *shape: int) -> Array:
        """In the open interval (0, 1)."""
        counter = np.uint64(self._position) + np.arange(math.prod(shape), dtype=np.uint64)
        self._position += len(counter)
        bits = _compute_outputs(self._seed, counter) >> 12
        return ((bits.astype(float) + 0.5) / 2**52).reshape(len(bits), *shape)

    def draw_normal(self, *shape: int) -> Array:
        return get_special_functions(self._seed).ndtri(self.draw_uniform(*shape))


def _to_words(seed: Array) -> Array:
    return jnp.stack([seed >> 32, seed], axis=-1).astype(np.uint32)


def join_words(words: Array) -> Array:
    """The seed with the given high and low 32 bits."""
    high, low = words.astype(np.uint64)
    return high << 32 | low


def _compute_output_array(words: Array, offset: np.uint64, shape: tuple[int, ...]) -> Array:
    counter = jnp.arange(1, math.prod(shape) + 1, dtype=np.uint64).reshape(shape)
    return _compute_outputs(join_words(words), offset + counter)


_SPLITMIX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _to_words(seed.astype(np.uint64)),
    split=lambda key, shape: _to_words(_compute_output_array(key, _SPLIT_OFFSET, shape)),
    random_bits=lambda key, width, shape: _compute_output_array(key, _BITS_OFFSET, shape).astype(
        f"uint{width}"
    ),
    fold_in=lambda key, value: _to_words(fold_seed(join_words(key), jnp.uint64(value))),
    name="splitmix64",
    tag="mix",
)


def create_key(seed: Array) -> Array:
    """The JAX key of one seed. 64-bit types must be enabled."""
    return jax.random.wrap_key_data(_to_words(seed), impl=_SPLITMIX)
