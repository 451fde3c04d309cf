"""Simulated inputs of the kinds that break mixture fitters."""

import numpy as np
import pytest
from helpers import arviz_r_hat, assert_covers, draws, histogram, mean, rows
from scipy import optimize, stats

import jaxmix as jm


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("first", [0, -np.inf])
@pytest.mark.slow
def test_a_positive_family_with_bins_from_zero_or_below(rng, first):
    values = rng.lognormal(np.repeat([0.0, 2.0], 1500), 0.4)
    bins = histogram(values, [first, 0.6, 1, 1.5, 2, 3, 4, 6, 8, 11, 15, np.inf])
    fit = jm.Mixture(2, family="lognormal").fit(bins)
    assert fit.converged

    def deviance(p):
        cdf = stats.lognorm(p[3:], 0, np.exp(p[1:3])).cdf(np.append(0, bins.upper)[:, None])
        return -bins.count @ np.log(np.diff(cdf @ [p[0], 1 - p[0]]))

    best = optimize.minimize(deviance, [0.5, 0, 2, 0.4, 0.4], method="Nelder-Mead").x
    assert_covers(fit.posterior["loc"], best[1:3], prob=0.5)
    assert_covers(fit.posterior["scale"], best[3:], prob=0.5)


def test_far_apart_components_are_found_on_every_seed(rng):
    for seed in range(20):
        fit = jm.Mixture(3).fit(rows(rng.normal(np.repeat([-10, 0, 10], 100), 0.5)), seed=seed)
        assert fit.converged and fit.identified
        np.testing.assert_allclose(mean(fit.posterior["loc"]), [-10, 0, 10], atol=0.2)


def test_a_count_sixty_sds_out():
    edges = np.r_[np.arange(-5, 6), 60, 61]
    count = np.round(1e6 * np.diff(stats.norm.cdf(edges)))
    count[-1] = 1
    fit = jm.Mixture(1).fit(jm.Bins(edges[:-1], edges[1:], count))
    assert fit.converged
    # The one count adds 3,600 to the sum of squares; a floor under its mass would hide it.
    assert mean(fit.posterior["scale"]) == pytest.approx(1.0019, abs=3e-4)


@pytest.mark.slow
def test_components_that_differ_only_in_scale(rng):
    fit = jm.Mixture(2).fit(rows(rng.normal(0, np.repeat([1, 4], 1000))))
    assert fit.converged and fit.identified and arviz_r_hat(fit) <= 1.01
    np.testing.assert_allclose(np.sort(mean(fit.posterior["scale"])), [1, 4], rtol=0.1)
    assert "mode_share[0]" not in fit.summary().index


@pytest.mark.slow
def test_lines_that_cross(rng):
    x = rng.normal(size=600)
    fit = jm.Mixture(2, loc="~ x").fit(rows(rng.normal(rng.choice([-2, 2], 600) * x, 0.3), x=x))
    assert fit.converged and fit.identified and arviz_r_hat(fit) <= 1.01
    np.testing.assert_allclose(np.sort(mean(fit.posterior["loc_coef"])[:, 1]), [-2, 2], atol=0.06)


def test_a_gate_covariate_that_is_noise(rng):
    data = rows(rng.normal(rng.choice([0, 4], 150)), x=rng.normal(size=150))
    fit = jm.Mixture(2, weight="~ x").fit(data)
    slope = fit.posterior["weight_coef"].sel(component=1, weight_term="x")
    assert fit.converged and abs(mean(slope)) < 0.6
    assert_covers(slope, 0, prob=0.95)


@pytest.mark.slow
def test_a_gate_covariate_that_separates_perfectly(rng):
    x = np.r_[rng.uniform(0, 4.5, 100), rng.uniform(5.5, 10, 100)]
    fit = jm.Mixture(2, weight="~ x").fit(rows(rng.normal(6 * (x > 5)), x=x))
    slope = draws(fit.posterior["weight_coef"].sel(component=1, weight_term="x"))
    assert fit.converged and slope.min() > 0 and np.quantile(slope, 0.975) < 20
    crossing = jm.summarize(fit.crossing("x")).iloc[0]
    assert 4.5 < crossing["lower"] < crossing["upper"] < 5.5


@pytest.mark.slow
def test_no_component_collapses_onto_a_tie(rng):
    fit = jm.Mixture(3).fit(rows(rng.normal(np.repeat([20, 35], 10_000), 3).round()))
    assert fit.converged
    assert fit.posterior["scale"].min() > 0.6
    grid = np.arange(12, 44)
    truth = (stats.norm(20, 3).pdf(grid) + stats.norm(35, 3).pdf(grid)) / 2
    np.testing.assert_allclose(mean(fit.density(grid)), truth, atol=0.003)


@pytest.mark.slow
def test_more_components_than_the_data_have(rng):
    y = rng.normal(size=1000)
    fit = jm.Mixture(3).fit(rows(y))
    assert fit.converged and not fit.identified
    assert "not identified" in str(fit)
    q = [0.05, 0.5, 0.95]
    assert_covers(fit.quantile(q), np.quantile(y, q))
    np.testing.assert_allclose(mean(fit.density([-1, 0, 1])), stats.norm.pdf([-1, 0, 1]), atol=0.04)


@pytest.mark.parametrize(("factor", "shift"), [(1e-3, 0), (1e3, 0), (1, 1e6)])
def test_units_change_nothing(car_fit, factor, shift):
    cars = car_fit.data
    moved = jm.Bins(cars.lower * factor + shift, cars.upper * factor + shift, cars.count, "unseen")
    fit = car_fit.model.fit(moved, seed=1)
    assert fit.converged
    back = {"weight": (0, 1), "loc": (shift, factor), "scale": (0, factor)}
    for name, (origin, unit) in back.items():
        expected = draws(car_fit.posterior[name])
        found = (mean(fit.posterior[name]) - origin) / unit
        np.testing.assert_array_less(np.abs(found - expected.mean(0)) / expected.std(0), 0.15)


def test_a_covariates_units_change_nothing(traffic_fit):
    table = jm.examples.simulated_traffic()
    data = jm.read_rows(table.assign(occupancy=table["occupancy"] / 100 + 5000), y="speed")
    crossing = (jm.Mixture(2, weight="~ occupancy").fit(data).crossing("occupancy") - 5000) * 100
    assert mean(crossing) == pytest.approx(mean(traffic_fit.crossing("occupancy")), abs=0.015)
