"""Maximum-likelihood fits from R, of models that use the other families and what the user knows."""

import numpy as np
import pytest
from helpers import assert_covers
from scipy import special

import jaxmix as jm

pytestmark = pytest.mark.slow

AGES = [f"age{age}" for age in range(1, 6)]
MODELS = {
    "pike_gamma": jm.Mixture(5, family="gamma", scale="shared"),
    "pike_growth": jm.Mixture(5, family="lognormal", scale="shared", loc="growth"),
    "pike_aged": jm.Mixture(5, family="lognormal", scale="shared"),
    "crabs_weibull": jm.Mixture(2, family="weibull"),
    "snapper": jm.Mixture(4, family="gamma", scale="shared"),
}


def fit_seeds(model, data):
    for seed in range(5):
        fit = model.fit(data, seed=seed)
        assert fit.converged
        yield fit


@pytest.mark.parametrize("name", MODELS)
def test_mixdist(answers, real_data, name):
    expected, model = answers["maximum_likelihood"][name], MODELS[name]
    data = jm.read_bins(real_data / expected["data"], known=AGES * (name == "pike_aged"))
    for fit in fit_seeds(model, data):
        table = fit.summary(prob=0.99)
        for quantity in ("weight", "mean", "sd"):
            found = table.loc[[f"{quantity}[{j}]" for j in range(model.k)]]
            assert (found["lower"] < expected[quantity]).all(), found
            assert (found["upper"] > expected[quantity]).all(), found


def test_an_exponential_beside_two_normals(answers, real_data):
    expected = answers["maximum_likelihood"]["zone_diameters"]
    data = jm.read_bins(real_data / expected["data"])
    family = ["exponential", "normal", "normal"]
    for fit in fit_seeds(jm.Mixture(3, family=family), data):
        assert_covers(fit.posterior["weight"], expected["weight"])
        assert_covers(fit.posterior["loc"], [np.log(0.12672), *expected["normal_mean"]])
        assert_covers(fit.posterior["scale"][..., 1:], expected["normal_sd"])
    assert "scale[0]" not in fit.summary().index

    published = expected["weight"], [np.log(0.12672), *expected["normal_mean"]]
    table = data.lower, data.upper, data.count
    value = jm.likelihood.binned_log_likelihood(
        *table, *published, [1, *expected["normal_sd"]], family=family
    )
    constant = special.gammaln(data.total + 1) - special.gammaln(data.count + 1).sum()
    assert value - constant == pytest.approx(expected["loglik"], abs=0.05)
