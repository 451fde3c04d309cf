"""Arrays in, arrays out."""

import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import rows, simulate_tables

import jaxmix as jm

MODEL = jm.Mixture(2)


@pytest.fixture(scope="module")
def tables():
    return simulate_tables(12)


@pytest.fixture(scope="module")
def batch(tables):
    return MODEL.fit_many(tables)


def test_it_is_a_mapping_of_bins(tables):
    count = np.array(tables.count[:2])
    named = jm.BinsBatch(jnp.asarray(tables.lower), tables.upper.astype("f4"), count, names="ab")
    count[:] = 0
    assert list(named) == ["a", "b"] and "b" in named and 0 not in named
    np.testing.assert_array_equal(named["b"].count, tables[1].count)
    with pytest.raises(KeyError):
        named["c"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"count": [1, 2]}, r"shape \(table, bin\)"),
        ({"count": [[1, 2], [3]]}, "rectangular"),
        ({"lower": [0, 1, 2]}, r"lower must have the shape \(2,\) or \(2, 2\)"),
        ({"upper": [1.5, 2]}, "overlap"),
        ({"names": ["a", "a"]}, "1 distinct names among 2"),
        ({"outside": "none"}, "outside must be"),
    ],
)
def test_invalid_arrays_are_refused(changes, message):
    with pytest.raises(jm.InputError, match=message):
        jm.BinsBatch(**{"lower": [0, 1], "upper": [1, 2], "count": [[1, 2], [3, 4]]} | changes)


def test_arrays_give_the_same_fits_as_single_tables_in_any_order_of_bins(tables, batch):
    order = np.random.default_rng(0).permutation(16)
    lower, upper = (np.tile(edges[order], (12, 1)) for edges in (tables.lower, tables.upper))
    for datasets in (dict(tables), jm.BinsBatch(lower, upper, tables.count[:, order])):
        other = MODEL.fit_many(datasets)
        pd.testing.assert_frame_equal(other.summary(), batch.summary())
        assert other.posterior.equals(batch.posterior)


def test_the_posterior_holds_each_fits_draws(batch):
    assert batch.posterior["loc"].dims == ("dataset", "chain", "draw", "component")
    assert batch.posterior.sel(dataset=7, drop=True).equals(batch[7].posterior)
    mean = batch.posterior["scale"].mean(["chain", "draw"])
    np.testing.assert_allclose(batch.summary()[["scale[0]", "scale[1]"]], mean)
    assert batch.converged.dtype == batch.identified.dtype == bool and batch.converged.all()


def test_a_bad_table_fails_alone_with_its_own_message(tables, batch):
    count, lower = np.array(tables.count), np.tile(tables.lower, (12, 1))
    count[1, 3], count[2], count[3, 5], count[4, 5], count[5] = -1, 0, np.nan, 0.5, np.eye(16)[4]
    lower[6, 4] -= 0.1
    with pytest.warns(jm.ConvergenceWarning, match="6 ok, 6 failed|6 failed, 6 ok"):
        mixed = jm.Mixture(2, overdispersed=False).fit_many(
            jm.BinsBatch(lower, tables.upper, count)
        )
    causes = ["negative", "zero", "not a finite", "fractional", "1 occupied bin", "overlap"]
    for message, cause in zip(mixed.summary()["message"][1:7], causes, strict=True):
        assert cause in message
    is_valid = ~np.isin(np.arange(12), range(1, 7))
    assert mixed.converged.tolist() == mixed.identified.tolist() == is_valid.tolist()
    assert mixed.posterior["loc"][~is_valid].isnull().all()
    assert mixed.posterior.isel(dataset=is_valid).equals(batch.posterior.isel(dataset=is_valid))


def test_draws_that_were_not_kept_are_computed_again(tables, batch):
    light = MODEL.fit_many(tables, keep_draws=False)
    assert all(posterior.draws is None for posterior in light._source._posteriors)
    pd.testing.assert_frame_equal(light.summary(), batch.summary())
    assert light[5].posterior.equals(batch[5].posterior)
    assert light.posterior.equals(batch.posterior)
    pd.testing.assert_frame_equal(light.cdf(2.0), batch.cdf(2.0))
    with pytest.raises(jm.InputError, match="keep_draws=False"):
        MODEL.fit_many(tables, keep_draws=False, out="unused")


def test_a_batch_can_be_pickled(batch):
    assert pickle.loads(pickle.dumps(batch))[3].posterior.equals(batch[3].posterior)


def test_an_empty_batch(tables):
    empty = MODEL.fit_many(jm.BinsBatch(tables.lower, tables.upper, tables.count[:0]))
    assert empty.summary().shape == (0, 9) and empty.converged.shape == (0,)


@pytest.mark.slow
def test_data_sets_with_different_terms_have_no_common_posterior():
    y = np.random.default_rng(0).normal(size=400)
    datasets = {levels: rows(y, g=list(levels) * 200) for levels in ("ab", "ac")}
    batch = jm.Mixture(1, loc="~ g").fit_many(datasets)
    assert batch.summary()["loc_coef[0, g[T.c]]"].isna().tolist() == [True, False]
    with pytest.raises(jm.InputError, match=r"batch\[name\]"):
        _ = batch.posterior
