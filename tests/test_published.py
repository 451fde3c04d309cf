"""Posteriors and estimates from other software."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import arviz_r_hat, assert_covers, assert_matches, mean

import jaxmix as jm

KERNELS = ["auto", "nuts", "hmc", "rwm"]
CAR_PRIORS = {
    "loc": dist.Uniform(0, 3500),
    "scale": dist.TruncatedNormal(300, 300, low=0),
    "weight": dist.Dirichlet(np.ones(4)),
}


def assert_posterior(fit, expected):
    assert fit.converged
    assert min(fit.diagnostics["ess_bulk"], fit.diagnostics["ess_tail"]) >= 4000
    found = dict(fit.posterior)
    if "weight_coef" in found:
        found["weight_coef_second"] = found["weight_coef"].isel(component=1)
        found["crossing"] = fit.crossing("density")
    for name in expected.keys() - {"from"}:
        assert_matches(found[name], expected[name]["mean"], np.array(expected[name]["sd"]))


@pytest.fixture(scope="module")
def traffic(real_data):
    return pd.read_csv(real_data / "traffic_density.csv")[:3691]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("name", "rounding"), [("cars", "nearest"), ("cars_edges_as_labelled", "exact")]
)
@pytest.mark.slow
def test_cars(answers, name, rounding, kernel):
    cars = jm.examples.car_weights(rounding=rounding)
    fit = jm.Mixture(4, priors=CAR_PRIORS, overdispersed=False).fit(cars, ess=4000, kernel=kernel)
    assert_posterior(fit, answers["posteriors"][name])


@pytest.mark.parametrize(
    ("name", "kernel"), [*(("traffic_gated", k) for k in KERNELS), ("traffic_experts", "auto")]
)
@pytest.mark.slow
def test_traffic(answers, traffic, name, kernel):
    loc, formula = ("loc_coef", "~ density") if name == "traffic_experts" else ("loc", "~ 1")
    priors = {loc: dist.Normal(0, 1), "scale": dist.HalfNormal(1), "weight_coef": dist.Normal(0, 1)}
    data = jm.read_rows((traffic - traffic.mean()) / traffic.std(), y="speed")
    model = jm.Mixture(2, weight="~ density", loc=formula, priors=priors)
    assert_posterior(model.fit(data, ess=4000, kernel=kernel), answers["posteriors"][name])


@pytest.mark.slow
def test_two_normals(answers, real_data):
    priors = {
        "loc": dist.Normal(0, 2),
        "scale": dist.HalfNormal(2),
        "weight": dist.Dirichlet(np.full(2, 5.0)),
    }
    fit = jm.Mixture(2, priors=priors).fit(jm.read_rows(real_data / "two_normals.csv"), ess=4000)
    assert_posterior(fit, answers["posteriors"]["two_normals"])


@pytest.mark.parametrize(("outside", "last"), [("empty", 1772), ("unseen", 1817)])
@pytest.mark.slow
def test_cars_reach_the_best_mode_on_every_seed(outside, last):
    for seed in range(20):
        fit = jm.Mixture(4, overdispersed=False).fit(
            jm.examples.car_weights(outside=outside), seed=seed
        )
        assert fit.converged and fit.identified
        assert arviz_r_hat(fit) <= 1.01
        np.testing.assert_array_less(
            np.abs(mean(fit.posterior["loc"]) - [864, 1188, 1403, last]), [1, 1, 2, 6]
        )


@pytest.mark.slow
def test_crossings_with_default_priors(answers, traffic, real_data):
    station = jm.read_rows(real_data / "traffic_stations.csv", y="speed", by="station")[1209204]
    for name, data, covariate in [
        ("traffic_gated", jm.read_rows(traffic, y="speed"), "density"),
        ("station_2", station, "occupancy"),
    ]:
        expected = answers["maximum_likelihood"][name]
        fit = jm.Mixture(2, weight=f"~ {covariate}").fit(data)
        assert fit.converged
        assert (
            abs(mean(fit.crossing(covariate)) - expected["crossing"]["1v2"])
            < expected["crossing_se"]
        )


@pytest.mark.slow
def test_three_regressions(answers, real_data):
    data = jm.read_rows(real_data / "three_regressions.csv", y="y")
    fit = jm.Mixture(3, weight="~ w", loc="~ x2 + x1").fit(data)
    assert fit.converged
    expected = answers["maximum_likelihood"]["three_regressions"]
    gate = np.array(expected["weight_coef"][::-1])
    assert_covers(fit.posterior["loc_coef"], expected["loc_coef"][::-1])
    assert_covers(fit.posterior["scale"], expected["scale"][::-1])
    assert_covers(fit.posterior["weight_coef"], gate - gate[0])
