import arviz_stats
import numpy as np
import pytest
from helpers import assert_covers, create_full_problem, draws, histogram, mean
from scipy import integrate, optimize, special, stats

import jaxmix as jm


def test_the_posterior(car_fit, traffic_fit):
    assert set(car_fit.posterior) == {"weight", "loc", "scale"}
    assert car_fit.posterior["loc"].dims == ("chain", "draw", "component")
    assert car_fit.posterior["loc"].dtype == np.float64
    np.testing.assert_allclose(car_fit.posterior["weight"].sum("component"), 1)
    gate = traffic_fit.posterior["weight_coef"]
    assert "weight" not in traffic_fit.posterior
    assert list(gate["weight_term"]) == ["Intercept", "occupancy"]
    assert not gate.isel(component=0).any()


@pytest.mark.slow
def test_formulas_recover_simulated_coefficients():
    model, data = create_full_problem()
    full_fit = model.fit(data)
    assert full_fit.converged
    posterior = full_fit.posterior
    # The groups hardly overlap, so the gate is a multinomial logit of the nearest one.
    x, b = full_fit.data.covariates["x"], full_fit.data.covariates["g"] == "b"
    nearest = np.rint((np.log(full_fit.data.y) - 0.05 * x) / 2).clip(0, 2).astype(int)
    design = np.c_[np.ones(len(x)), np.log(x), b]

    def loss(coef):
        logits = design @ np.r_[0, 0, 0, coef].reshape(3, 3).T
        return -special.log_softmax(logits, axis=1)[np.arange(len(x)), nearest].sum()

    gate = draws(posterior["weight_coef"])[:, 1:].reshape(-1, 6)
    error = gate.mean(axis=0) - optimize.minimize(loss, np.zeros(6)).x
    np.testing.assert_array_less(np.abs(error), 0.4 * gate.std(axis=0))
    assert_covers(posterior["loc_coef"], [[0, 0.05], [2, 0.05], [4, 0.05]], 0.999)
    assert_covers(posterior["scale_coef"], [-1.5, 0.4], 0.999)


def test_arviz_reads_the_tree_and_agrees(car_fit):
    tree = car_fit.to_datatree()
    table = arviz_stats.summary(tree, round_to="none")
    assert table["r_hat"].max() == pytest.approx(car_fit.diagnostics["r_hat"])
    assert table["ess_bulk"].min() == pytest.approx(car_fit.diagnostics["ess_bulk"])
    assert car_fit.summary()["ess_tail"].min() == pytest.approx(car_fit.diagnostics["ess_tail"])
    assert int(tree["sample_stats"]["diverging"].sum()) == car_fit.diagnostics["divergences"]
    assert int(tree["observed_data"]["count"].sum()) == 583_333


def test_curves_against_scipy(full_fit):
    p = {name: value.to_numpy()[1, 7] for name, value in full_fit.posterior.items()}
    x, b = full_fit.data.covariates["x"].to_numpy(), full_fit.data.covariates["g"] == "b"
    one = np.ones_like(x)
    weight = special.softmax(np.c_[one, np.log(x), b] @ p["weight_coef"].T, axis=1)
    scale, median = (
        np.exp(np.c_[one, b] @ p["scale_coef"].T),
        np.exp(np.c_[one, x] @ p["loc_coef"].T),
    )
    parts = stats.lognorm(scale, 0, median)
    y, at = np.array([-1, 1.2, 9, 70]), full_fit.data.covariates[:3]
    for name, function in (("density", parts.pdf), ("cdf", parts.cdf)):
        each = (function(y[:, None, None]) * weight).sum(axis=2).T
        np.testing.assert_allclose(getattr(full_fit, name)(y)[1, 7], each.mean(axis=0), 1e-10)
        np.testing.assert_allclose(getattr(full_fit, name)(y, at=at)[1, 7], each[:3], 1e-10)
    np.testing.assert_allclose(full_fit.weights()[1, 7], weight.mean(axis=0))
    np.testing.assert_allclose(full_fit.weights(at=at)[1, 7], weight[:3])
    quantile = float(full_fit.quantile(0.3, at=at)[1, 7, 2])
    assert parts.cdf(quantile)[2] @ weight[2] == pytest.approx(0.3)


@pytest.mark.slow
def test_quantities_of_a_truncated_fit():
    values = np.random.default_rng(0).normal(0, 1, 5000)
    fit = jm.Mixture(1).fit(histogram(values, np.linspace(-1, 2, 7), outside="unseen"))
    assert_covers(fit.posterior["scale"], 1)
    grid = np.linspace(-1, 2, 201)
    assert integrate.simpson(fit.density(grid)[0, 0], x=grid) == pytest.approx(1)
    assert not fit.density([-1.1, 2.1]).any()
    np.testing.assert_allclose(fit.cdf([-5, 2])[0, 0], [0, 1], atol=1e-12)
    assert_covers(fit.quantile(0.5), stats.truncnorm(-1, 2).median())
    part = stats.norm(fit.posterior["loc"], fit.posterior["scale"])
    outside = (part.cdf(-1) + part.sf(2)).mean()
    assert fit.summary().loc["mass_outside", "mean"] == pytest.approx(outside)
    assert "beyond the ends" in str(fit)


def test_crossings(traffic_fit, full_fit):
    gate = traffic_fit.posterior["weight_coef"].to_numpy()[:, :, 1]
    crossing = traffic_fit.crossing("occupancy")
    np.testing.assert_allclose(crossing, -gate[..., 0] / gate[..., 1])
    assert_covers(crossing, 9.7 + 6.1 * 1.727 / 5.128)

    gate = full_fit.posterior["weight_coef"].to_numpy()
    step = gate[:, :, 2] - gate[:, :, 1]
    share = (full_fit.data.covariates["g"] == "b").mean()
    root = np.exp(-(step[..., 0] + share * step[..., 2]) / step[..., 1])
    root[root > full_fit.data.covariates["x"].max()] = np.nan
    np.testing.assert_allclose(full_fit.crossing("x").sel(pair="1-2"), root, rtol=1e-5)
    with pytest.raises(ValueError, match="not a numeric covariate"):
        full_fit.crossing("g")


@pytest.mark.parametrize(
    ("at", "message"),
    [
        ({"x": 2, "g": "c"}, "'g' has the category 'c'"),
        ({"x": 2}, "no column 'g'"),
        ({"x": np.nan, "g": "a"}, "'x' is blank"),
    ],
)
def test_bad_covariates_in_at(full_fit, at, message):
    with pytest.raises(ValueError, match=message):
        full_fit.weights(at=at)


def test_summarize(traffic_fit):
    loc = traffic_fit.posterior["loc"]
    table = jm.summarize(loc, prob=0.5)
    assert list(table.index) == ["loc[0]", "loc[1]"]
    np.testing.assert_allclose(table["lower"], np.quantile(draws(loc), 0.25, axis=0))
    np.testing.assert_allclose(table["sd"], draws(loc).std(axis=0, ddof=1))
    some = jm.summarize(loc.where(loc["chain"] < 2))
    np.testing.assert_allclose(some["exists"], 2 / loc.sizes["chain"])
    np.testing.assert_allclose(some["mean"], mean(loc[:2]))


def test_the_summary_has_moments_in_the_datas_units(full_fit):
    covariates, posterior = full_fit.data.covariates, full_fit.posterior
    loc = draws(posterior["loc_coef"])[:, 1] @ [1, covariates["x"].mean()]
    log_scale = draws(posterior["scale_coef"])[:, 1] @ [1, (covariates["g"] == "b").mean()]
    part, table = stats.lognorm(np.exp(log_scale), 0, np.exp(loc)), full_fit.summary()
    assert table.loc["mean[1]", "mean"] == pytest.approx(part.mean().mean())
    assert table.loc["sd[1]", "mean"] == pytest.approx(part.std().mean())


def test_expected_counts(car_fit):
    table, cars = car_fit.expected_counts(), car_fit.data
    weight, loc, scale = (mean(car_fit.posterior[name]) for name in ("weight", "loc", "scale"))
    parts = stats.norm(loc, scale)
    mass = (parts.cdf(cars.upper[:, None]) - parts.cdf(cars.lower[:, None])) @ weight
    np.testing.assert_allclose(table["expected"], cars.total * mass / mass.sum(), rtol=0.01)
    assert table["observed"].tolist() == cars.count.tolist()


def test_printing_shows_the_model_priors_and_convergence(car_fit):
    for text in ("4 normal", "583,333", "loc ~ Normal(1750, 1750)", "loc[3]", "Converged", "R-hat"):
        assert text in str(car_fit)
