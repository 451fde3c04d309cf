import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import draws, get_scipy_prior, mean, rows
from scipy import special, stats

import jaxmix as jm
from jaxmix.numpyro import BinnedMixture, RowMixture


def test_the_mode_is_the_maximum_of_the_posterior(car_fit):
    found = car_fit.model.mode(car_fit.data)
    for name, values in car_fit.posterior.items():
        assert found[name].dims == values.dims[2:]
        assert (np.abs(found[name] - mean(values)) < 0.3 * draws(values).std(axis=0)).all()

    y = np.random.default_rng(0).normal(3, 2, 20)
    flat = {"loc": dist.Normal(0, 1e4), "scale": dist.LogNormal(0, 1e3)}
    found = jm.Mixture(1, priors=flat).mode(rows(y))
    assert [found["loc"].item(), found["scale"].item()] == pytest.approx([y.mean(), y.std()], 0.01)


def test_the_log_density_is_the_posterior(car_fit):
    log_density, start, parameters = car_fit.model.logdensity(car_fit.data)
    points = np.random.default_rng(0).normal(size=(5, len(start)))
    with jax.enable_x64(True):
        values = np.asarray(jax.vmap(log_density)(points))
        p = jax.tree.map(np.asarray, parameters(points))
    with pytest.raises(ValueError, match="needs float64"):
        log_density(start)

    cars = car_fit.data
    cdf = stats.norm(p["loc"], p["scale"]).cdf(np.append(0, cars.upper)[:, None, None])
    mass = np.diff((cdf * p["weight"]).sum(axis=2), axis=0)
    prior = get_scipy_prior(car_fit, "loc")(p["loc"])
    prior += get_scipy_prior(car_fit, "scale")(np.log(p["scale"]))
    expected = cars.count @ np.log(mass / mass.sum(0)) + (prior + 2 * np.log(p["weight"])).sum(1)
    np.testing.assert_allclose(np.diff(values), np.diff(expected), atol=1e-5)


@pytest.mark.parametrize("name", ["car_fit", "traffic_fit"])
@pytest.mark.slow
def test_the_log_density_is_whitened_at_its_mode(name, request, x64):
    fit = request.getfixturevalue(name)
    log_density, start, parameters = fit.model.logdensity(fit.data)
    np.testing.assert_allclose(jax.grad(log_density)(start), 0, atol=0.05)
    np.testing.assert_allclose(-jax.hessian(log_density)(start), np.eye(len(start)), atol=0.05)
    np.testing.assert_allclose(parameters(start)["loc"], mean(fit.posterior["loc"]), rtol=0.01)


@pytest.mark.slow
def test_the_row_distribution(x64):
    weight = special.softmax(np.outer(np.linspace(-2, 2, 5), [0, 1]), axis=1)
    mixture = RowMixture(weight, [0, 1], [0.2, 0.5], family="lognormal")
    parts, y = stats.lognorm([0.2, 0.5], 0, np.exp([0, 1])), np.linspace(0.5, 4, 10).reshape(2, 5)
    expected = np.log((parts.pdf(y[..., None]) * weight).sum(axis=2))
    np.testing.assert_allclose(jax.jit(lambda d: d.log_prob(y))(mixture), expected)
    sample = mixture.sample(jax.random.key(0), (20_000,))
    np.testing.assert_allclose(sample.mean(axis=0), weight @ parts.mean(), rtol=0.02)


@pytest.mark.parametrize("outside", ["empty", "unseen"])
@pytest.mark.slow
def test_the_binned_distribution(x64, outside):
    edges, loc = np.array([-1, 0, 0.5, 2]), np.array([[0, 1], [-0.5, 2]])
    counts = BinnedMixture(
        edges[:-1], edges[1:], [0.4, 0.6], loc, 0.8, total_count=1000, outside=outside
    )
    mass = np.diff(stats.norm(loc, 0.8).cdf(edges[:, None, None]) @ [0.4, 0.6], axis=0).T
    share = mass / mass.sum(axis=1, keepdims=True) if outside == "unseen" else mass
    count = np.array([3, 5, 9])
    total = 1000 if outside == "empty" else 17
    expected = stats.multinomial(total, np.c_[share, 1 - share.sum(axis=1).clip(max=1)])
    found = jax.jit(lambda d: d.log_prob(jnp.array(count)))(counts)
    np.testing.assert_allclose(found, expected.logpmf([*count, total - 17]))
    sample = counts.sample(jax.random.key(0), (500,))
    np.testing.assert_allclose(sample.mean(axis=0), 1000 * share, atol=3)


@pytest.mark.usefixtures("x64")
@pytest.mark.slow
def test_the_cdf_and_mean_of_rows():
    weight, loc = np.array([[0.3, 0.7], [0.9, 0.1]]), np.array([1.0, 2.0])
    for family, parts in {
        "lognormal": stats.lognorm(0.4, scale=np.exp(loc)),
        "poisson": stats.poisson(np.exp(loc)),
    }.items():
        rows = RowMixture(weight, loc, 0.4, family=family)
        np.testing.assert_allclose(rows.cdf(4), weight @ parts.cdf(4))
        np.testing.assert_allclose(rows.mean, weight @ parts.mean())


@pytest.mark.usefixtures("x64")
@pytest.mark.slow
def test_an_overdispersed_table():
    edges, key = np.array([-np.inf, 0, 1, np.inf]), jax.random.key(0)
    table = BinnedMixture(edges[:-1], edges[1:], 1, 0, 1, total_count=500, concentration=20)
    exact = stats.dirichlet_multinomial(20 * np.diff(stats.norm.cdf(edges)), 500)
    count = np.array([200, 210, 90])
    assert table.log_prob(count) == pytest.approx(exact.logpmf(count))
    np.testing.assert_allclose(table.sample(key, (4000,)).var(axis=0), exact.var(), rtol=0.1)
    with pytest.raises(ValueError, match="total_count"):
        BinnedMixture(edges[:-1], edges[1:], 1, 0, 1).sample(key)


@pytest.mark.parametrize(
    "outside, concentration", [("empty", None), ("empty", 4.0), ("unseen", None)]
)
def test_a_table_with_closed_ends_is_one_distribution(outside, concentration):
    options = {"outside": outside, "total_count": 3, "concentration": concentration}
    table = BinnedMixture([-1, 0], [0, 1], [0.5, 0.5], [0, 1], **options)
    values = np.array(list(np.ndindex(5, 5)))
    values = values[values.sum(axis=1) == 3] if outside == "unseen" else values
    probability = np.exp(table.log_prob(values))
    samples = np.asarray(table.sample(jax.random.key(0), (20_000,)))
    assert probability.sum() == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose((samples[:, None] == values).all(2).mean(0), probability, atol=0.012)
