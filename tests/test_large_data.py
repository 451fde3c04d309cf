"""Large data are searched through samples, which must not change the answer."""

import numpy as np
import pytest
from helpers import SingleProblem, assert_covers, assert_matches, draws, mean, rows

import jaxmix as jm
from jaxmix.execution import subsample_search
from jaxmix.model.subsampling import draw_subsamples

pytestmark = pytest.mark.slow

N = 30_001


def fit_with_and_without_subsamples(model, data, monkeypatch):
    fit = model.fit(data)
    monkeypatch.setattr(subsample_search, "draw_subsamples", lambda *_: iter(()))
    whole = model.fit(data, seed=1)
    assert fit.converged and whole.converged
    values = draws(whole.posterior["scale"])
    assert_matches(fit.posterior["scale"], values.mean(axis=0), values.std(axis=0), within=0.2)
    return fit


def test_a_few_outlying_rows_get_their_component(monkeypatch):
    rng = np.random.default_rng(0)
    y = np.r_[rng.normal(3.0 * rng.integers(2, size=N)), rng.normal(300, 5, 12)]
    fit = fit_with_and_without_subsamples(jm.Mixture(2), rows(y), monkeypatch)
    assert_covers(fit.posterior["loc"], [y[:N].mean(), y[N:].mean()])


def test_a_faint_bump_that_no_small_sample_shows(monkeypatch):
    rng = np.random.default_rng(0)
    y = np.r_[rng.normal(size=N), rng.normal(0.8, 0.03, 400)]
    fit = fit_with_and_without_subsamples(jm.Mixture(2), rows(y), monkeypatch)
    np.testing.assert_allclose(mean(fit.posterior["loc"]), [0, 0.8], atol=0.03)


def test_rows_that_lie_off_a_line_but_inside_the_data(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=N)
    y = rng.normal(np.where(rng.uniform(size=N) < 0.5, 5 * x, 5 * x + 0.4), 0.1)
    y[:150] = rng.normal(-5 * x[:150], 0.1)
    fit = fit_with_and_without_subsamples(jm.Mixture(2, loc="~ x"), rows(y, x=x), monkeypatch)
    assert sorted(mean(fit.posterior["loc_coef"])[:, 1]) == pytest.approx([-5, 5], abs=0.05)


def test_a_sample_stands_for_the_whole():
    rng = np.random.default_rng(0)
    x = rng.exponential(size=N)
    problem = SingleProblem(jm.Mixture(2, loc="~ x"), rows(rng.normal(x), x=x))
    samples = list(draw_subsamples(problem.batch.rows[0], problem.dimension, rng))
    assert problem.target.sample_size == N and len(samples) == 2
    for sample in samples:
        assert np.average(sample.y**2, weights=sample.count) == pytest.approx(1, abs=0.1)
