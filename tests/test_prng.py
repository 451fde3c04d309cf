import jax
import numpy as np
import pytest
from scipy import stats

from jaxmix.prng import RandomStream, create_key, derive_dataset_seeds

pytestmark = pytest.mark.usefixtures("x64")


def test_the_stream_is_splitmix64():
    def by_the_paper(state, n):
        for _ in range(n):
            z = state = (state + 0x9E3779B97F4A7C15) % 2**64
            z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
            z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
            yield z ^ z >> 31

    bits = jax.random.bits(create_key(np.uint64(77 * 2**32 + 1234567)), (5,), np.uint64)
    assert bits.tolist() == list(by_the_paper(77 * 2**32 + 1234567, 5))


def test_a_chain_of_splits_gives_independent_uniforms():
    def step(key, i):
        key, first, second = jax.random.split(key, 3)
        others = key, first, second, jax.random.fold_in(key, i), jax.random.fold_in(key, i + 1)
        return key, jax.numpy.concatenate([jax.random.uniform(k, (3,)) for k in others])

    key = create_key(derive_dataset_seeds(0, ["a"])[0])
    values = np.asarray(jax.lax.scan(step, key, np.arange(40_001))[1])
    assert stats.kstest(values.ravel(), "uniform").pvalue > 0.01
    assert len(np.unique(values)) == values.size
    correlation = np.corrcoef(np.hstack([values[1:], values[:-1]]).T)
    assert np.abs(correlation - np.eye(30)).max() < 4.5 / 200


def test_streams_are_equal_in_numpy_and_jax_and_independent_between_names():
    def draw_numbers(seeds):
        stream = RandomStream(seeds)
        return stream.draw_uniform(2), stream.draw_normal(3)

    seeds = derive_dataset_seeds(0, range(20_000))
    uniform, normal = draw_numbers(seeds)
    np.testing.assert_allclose(jax.jit(draw_numbers)(seeds)[1], normal, atol=1e-12)
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 0.01
    assert stats.kstest(normal.ravel(), "norm").pvalue > 0.01
    values = np.hstack([uniform, normal])
    assert np.abs(np.corrcoef(np.hstack([values[1:], values[:-1]]).T) - np.eye(10)).max() < 0.03
