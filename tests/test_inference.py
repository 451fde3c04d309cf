from dataclasses import replace
from itertools import permutations

import jax
import numpy as np
import pytest
from arviz_stats.base import array_stats
from helpers import assert_matches, draws, get_scipy_prior, rows
from scipy import signal, stats

import jaxmix as jm
from jaxmix.arrays import take_datasets
from jaxmix.execution import context
from jaxmix.inference.config import ENGINE_CONFIG
from jaxmix.inference.diagnostics import compute_diagnostics
from jaxmix.inference.laplace import LaplaceProposal, fit_skew_transform
from jaxmix.inference.proposal import MixtureProposal, ProposalComponents
from jaxmix.model.blocks import Coefficients
from jaxmix.model.relabeling import relabel_components


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("function", [compute_diagnostics, jax.jit(compute_diagnostics)])
@pytest.mark.parametrize("memory", [-0.5, 0, 0.9, 0.999])
@pytest.mark.parametrize("shape", [(4, 301), (8, 100), (2, 9)])
def test_diagnostics_equal_arvizs(memory, shape, function):
    noise = np.random.default_rng(0).standard_t(3, shape)
    values = signal.lfilter([1], [1, -memory], noise).round(1)
    expected = (
        array_stats.rhat(values),
        array_stats.ess(values, method="bulk"),
        array_stats.ess(values, method="tail", prob=(0.05, 0.95)),
    )
    np.testing.assert_allclose(np.ravel(function(values[None])), expected, rtol=1e-9)


def test_diagnostics_rank_values_that_differ_only_in_their_last_bits():
    values = 1 + np.random.default_rng(0).integers(500, size=(4, 200)) * 2.0**-52
    values[0, 0] = -1
    expected = array_stats.ess(values, method="bulk")
    assert compute_diagnostics(values[None]).ess_bulk[0] == pytest.approx(expected, rel=1e-9)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dimension", [2, 13])
def test_the_mixture_proposal_draws_from_the_density_that_it_reports(dimension):
    rng = np.random.default_rng(0)
    factor = np.eye(dimension) + rng.normal(0, 0.4 / dimension, (8, dimension, dimension))
    weight, mean = np.array([0.7, 0, 0, 0, 0, 0.3, 0, 0]), rng.normal(0, 0.5, (8, dimension))
    components = ProposalComponents(weight, mean, factor @ factor.mT, np.zeros(8))

    @jax.jit
    def draw_points(components):
        proposal = MixtureProposal.from_components(components, 0.4)
        points, log_density = proposal.draw_points(jax.random.key(0), 100_000)
        return points.T, log_density - proposal.log_normalizer

    points, log_density = map(np.asarray, draw_points(components))
    expected = sum(
        w * 0.6 * stats.multivariate_normal(m, c).pdf(points)
        + w * 0.4 * stats.multivariate_t(m, c, df=4).pdf(points)
        for w, m, c in zip(weight, mean, components.covariance, strict=True)
    )
    np.testing.assert_allclose(log_density, np.log(expected), atol=1e-8)
    other_density = stats.multivariate_normal(weight @ mean).pdf(points)
    assert (other_density / expected).mean() == pytest.approx(1, rel=0.03)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("k", [2, 3, 4, 5])
def test_relabeling_undoes_permutations_of_components_that_differ_only_in_scale(k):
    rng = np.random.default_rng(k)
    truth = rng.normal(0, 0.05, (3, 2, k, 1, 300))
    truth[2] += np.arange(k)[:, None, None]
    # In the second data set, the last two components are the same.
    truth[2, 1, -1] -= 1
    order = rng.choice(list(permutations(range(k))), 300).T[None, None, :, None]
    shuffled = Coefficients(*np.take_along_axis(truth, order, axis=2))

    def relabel(standard, pivot):
        return relabel_components(standard, (tuple(range(k)),), pivot, ENGINE_CONFIG.relabeling)

    for function in (relabel, jax.jit(relabel)):
        matched, is_identified = function(shuffled, np.zeros(2, int))
        scale = np.asarray(matched.scale)[0]
        np.testing.assert_array_equal(scale[np.argsort(scale[:, 0, 0])], truth[2, 0])
        assert is_identified.tolist() == [True, False]


@pytest.mark.usefixtures("x64")
def test_the_laplace_proposal_draws_from_the_density_that_it_reports():
    rng = np.random.default_rng(0)
    skew = take_datasets(fit_skew_transform(rng.normal(0, 0.3, (1, 3, 3, 3)))[0], 0)
    proposal = LaplaceProposal(np.ones(3), np.tri(3), skew, 0.3)
    draw_points = jax.jit(lambda proposal: proposal.draw_points(jax.random.key(0), 400_000))
    points, log_density = map(np.asarray, draw_points(proposal))
    # Weighted by the inverse of their density, the draws are uniform.
    inside = (np.abs(points - 1) < 1.5).all(axis=0)
    weight = np.exp(-log_density[inside])
    counts, _ = np.histogramdd(points[:, inside].T, 3, [(-0.5, 2.5)] * 3, weights=weight)
    assert np.median(np.abs(counts / counts.mean() - 1)) < 0.02

    z = rng.normal(size=(3, 1)) * 3
    jacobian = jax.jit(jax.jacobian(lambda z: skew.apply(z)[0]))(z).squeeze()
    assert float(jax.jit(skew.apply)(z)[1][0]) == pytest.approx(np.linalg.slogdet(jacobian)[1])


@pytest.mark.slow
def test_independence_steps_alone_keep_a_posteriors_skew():
    y = np.random.default_rng(0).normal(size=60)
    fit = jm.Mixture(1).fit(rows(y), chains=64, draws=8000)
    loc, log_scale = np.meshgrid(np.linspace(-1, 1, 300), np.linspace(-1, 1, 300))
    density = stats.norm(loc, np.exp(log_scale)).logpdf(y[:, None, None]).sum(axis=0)
    for name, values in (("loc", loc), ("scale", log_scale)):
        density += get_scipy_prior(fit, name)(values)
    weight = np.exp(density - density.max())
    mean = np.average(log_scale, weights=weight)
    sd = np.sqrt(np.average((log_scale - mean) ** 2, weights=weight))
    z = (np.log(draws(fit.posterior["scale"])) - mean) / sd
    skew = np.average(((log_scale - mean) / sd) ** 3, weights=weight)
    assert skew > 0.15 and stats.skew(z.ravel()) == pytest.approx(skew, abs=0.02)
    assert abs(z.mean()) < 0.006 and z.std() == pytest.approx(1, abs=0.006)
    assert fit.diagnostics["ess_tail"] > 0.8 * z.size


@pytest.mark.parametrize("kernel", ["auto", "nuts", "hmc", "rwm"])
@pytest.mark.slow
def test_a_skewed_posterior_against_quadrature(kernel):
    bins = jm.Bins([-np.inf, 0, 1, 2], [0, 1, 2, np.inf], [0, 1, 2, 3])
    fit = jm.Mixture(1).fit(bins, ess=8000, kernel=kernel)
    loc, log_scale = np.meshgrid(np.linspace(-8, 12, 400), np.linspace(-4, 4, 400))
    cdf = stats.norm(loc, np.exp(log_scale)).cdf(np.array([0, 1, 2, np.inf])[:, None, None])
    density = (np.diff(cdf, axis=0) ** bins.count[1:, None, None]).prod(axis=0)
    for name, values in (("loc", loc), ("scale", log_scale)):
        density *= np.exp(get_scipy_prior(fit, name)(values))
    for found, values in ((fit.posterior["loc"], loc), (np.log(fit.posterior["scale"]), log_scale)):
        mean = np.average(values, weights=density)
        assert_matches(
            found, mean, np.sqrt(np.average((values - mean) ** 2, weights=density)), 0.04
        )


def test_the_seed_fixes_the_draws(car_fit):
    again, other = (car_fit.model.fit(car_fit.data, seed=seed) for seed in (0, 1))
    assert again.posterior.equals(car_fit.posterior)
    assert not other.posterior.equals(car_fit.posterior)


def test_too_few_draws_warn(car_fit):
    with pytest.warns(jm.ConvergenceWarning, match="Ask for more draws"):
        fit = car_fit.model.fit(car_fit.data, draws=37)
    assert fit.posterior.sizes["draw"] == 37
    undiagnosed = replace(fit.record, result=replace(fit.record.result, convergence=None))
    assert jm.Fit(fit.model, fit.data, undiagnosed).diagnostics == pytest.approx(fit.diagnostics)
    assert not fit.converged and "more draws" in fit.message and "NOT CONVERGED" in str(fit)


@pytest.mark.slow
def test_a_fit_gives_up_and_says_so(monkeypatch):
    search = replace(ENGINE_CONFIG.search, max_log_density_excess=-100)
    monkeypatch.setattr(context, "ENGINE_CONFIG", replace(ENGINE_CONFIG, search=search))
    bins = jm.Bins([-np.inf, 0, 1, 2], [0, 1, 2, np.inf], [0, 1, 2, 3])
    with pytest.warns(jm.ConvergenceWarning, match="did not converge.*Try"):
        assert not jm.Mixture(1).fit(bins, chains=64).converged


@pytest.mark.parametrize(("chains", "draw_count"), [(4, 1), (4, 3), (8, 301), (8, 2500)])
@pytest.mark.filterwarnings("ignore::jaxmix.ConvergenceWarning")
def test_any_fixed_number_of_draws_is_returned(car_fit, chains, draw_count):
    fit = car_fit.model.fit(car_fit.data, chains=chains, draws=draw_count)
    assert fit.posterior["loc"].shape == (chains, draw_count, 4)
    expected = draws(car_fit.posterior["loc"])
    assert (np.abs(fit.posterior["loc"] - expected.mean(axis=0)) < 6 * expected.std(axis=0)).all()
