"""Classification, predictive densities and tails for new data, against SciPy on the same draws."""

import numpy as np
import pandas as pd
import pytest
from helpers import draws
from scipy import special, stats

import jaxmix as jm


@pytest.fixture(scope="module")
def new_rows():
    return jm.examples.simulated_traffic(40, seed=7)


def get_components(fit, occupancy):
    """The weights (draw, row, component), and the components' distribution."""
    coefficients = draws(fit.posterior["weight_coef"])
    logit = coefficients[:, None, :, 0] + coefficients[:, None, :, 1] * np.c_[occupancy]
    components = stats.norm(
        draws(fit.posterior["loc"])[:, None], draws(fit.posterior["scale"])[:, None]
    )
    return special.softmax(logit, axis=-1), components


def test_new_rows(traffic_fit, new_rows):
    weight, components = get_components(traffic_fit, new_rows["occupancy"])
    parts = weight * components.pdf(np.c_[new_rows["speed"]])
    expected = np.log(parts.sum(axis=-1).mean(axis=0))
    np.testing.assert_allclose(traffic_fit.log_predictive_density(new_rows), expected, atol=0.003)
    membership = (parts / parts.sum(axis=-1, keepdims=True)).mean(axis=0)
    np.testing.assert_allclose(traffic_fit.classify(new_rows), membership, atol=0.01)


def test_censored_rows_get_probabilities(traffic_fit, new_rows):
    weight, components = get_components(traffic_fit, new_rows["occupancy"])
    expected = (weight * components.sf(np.c_[new_rows["speed"]])).sum(axis=-1).mean(axis=0)
    censored = jm.read_rows(new_rows.assign(above=True), y="speed", censored="above")
    actual = traffic_fit.log_predictive_density(censored)
    np.testing.assert_allclose(actual, np.log(expected), atol=0.003)


def test_the_survival_function_keeps_its_digits(traffic_fit):
    weight, components = get_components(traffic_fit, [10.0])
    for y in (50.0, 250.0):
        expected = (weight * components.sf(y)).sum(axis=-1)
        actual = traffic_fit.sf(y, at={"occupancy": [10.0]}).values.reshape(-1, 1)
        np.testing.assert_allclose(actual, expected, rtol=1e-8)
    assert 0 < expected.max() < 1e-30


def test_bins_and_values_under_a_truncated_fit(car_fit):
    weight, bins = draws(car_fit.posterior["weight"]), car_fit.data
    components = stats.norm(draws(car_fit.posterior["loc"]), draws(car_fit.posterior["scale"]))
    edges = np.append(bins.lower, bins.upper[-1])
    mass = np.diff((weight * components.cdf(edges[:, None, None])).sum(axis=-1), axis=0)
    expected = np.log((mass / mass.sum(axis=0)).mean(axis=1))
    np.testing.assert_allclose(car_fit.log_predictive_density(bins), expected, atol=0.003)
    density = ((weight * components.pdf(1000)).sum(axis=-1) / mass.sum(axis=0)).mean()
    actual = car_fit.log_predictive_density([1000, 4000])
    np.testing.assert_allclose(actual, [np.log(density), -np.inf], atol=1e-4)
    assert car_fit.classify([1000, 4000]).isna().all(axis=1).tolist() == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize(("family", "invalid"), [("lognormal", [0, -1]), ("poisson", [-1, 2.5])])
def test_a_plain_array_is_fitted_and_values_outside_the_support_have_no_density(family, invalid):
    values, model = 1 + np.random.default_rng(0).poisson(30, 200), jm.Mixture(1, family=family)
    expected = model.fit(jm.read_rows({"y": values})).posterior
    for source in (values, values.tolist(), values[:, None], pd.Series(values)):
        fit = model.fit(source)
        assert fit.posterior.equals(expected)
    actual = fit.log_predictive_density([30, *invalid])
    np.testing.assert_allclose(actual, [np.log(fit.density(30).mean()), -np.inf, -np.inf], 1e-3)


def test_invalid_new_data_is_refused(traffic_fit, car_fit, new_rows):
    for fit, data, message in [
        (traffic_fit, [50.0], "occupancy"),
        (traffic_fit, new_rows[["occupancy"]], "speed"),
        (car_fit, np.ones((5, 2)), r"shape \(5, 2\)"),
        (car_fit, [1.0, np.nan], "row 2"),
        (car_fit, new_rows, "read_rows"),
    ]:
        with pytest.raises(jm.InputError, match=message):
            fit.classify(data)
