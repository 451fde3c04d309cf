"""Models, priors, covariates and options that are refused before any sampling."""

import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import rows

import jaxmix as jm

X = np.linspace(1, 2, 20)
Y = np.sin(50 * X)


@pytest.mark.parametrize(
    ("columns", "formula", "message"),
    [
        ({"x": np.ones(20)}, "~ x", "'x' is constant"),
        ({"g": ["a"] * 20}, "~ g", "'g' is constant"),
        ({"x": X, "z": X}, "~ x + z", "'z' repeats what is in 'x'"),
        ({"x": X, "z": 3 - 2 * X}, "~ x + z", "'z' repeats"),
        ({"x": np.where(X > 1.9, np.nan, X)}, "~ x", "'x' is blank or missing in row 19"),
        ({"x": np.where(X > 1.9, np.inf, X)}, "~ x", "'x' has 'inf'.* row 19"),
        ({"g": ["a", "b"] * 9 + [None, "a"]}, "~ g", "'g' is blank or missing in row 19"),
        ({"x": [*X[:19].astype(str), "high"]}, "~ x", "'x' has 'high'.* row 20"),
        ({"x": X - 1}, "~ log(x)", r"'log\(x\)' has '-inf'.* row 1"),
        ({"depth": X}, "~ dept", "no column 'dept'; did you mean 'depth'"),
        ({"x": X}, "~ x +", "cannot read the formula"),
        ({"x": X}, "~ I(x + 9**9**9)", "cannot contain"),
        ({"x": X}, """~ scale(x == 'a"b')""", "cannot contain"),
        ({"x": X}, "y ~ x", "one side only"),
        ({"x": X}, "~ 0 + x", "keep its intercept"),
    ],
)
@pytest.mark.parametrize("parameter", ["weight", "loc", "scale"])
def test_covariates(columns, formula, message, parameter):
    with pytest.raises(ValueError, match=message):
        jm.Mixture(2, **{parameter: formula}).fit(rows(Y, **columns))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "cauchy"}, "unknown family"),
        ({"priors": {"mu": dist.Normal()}}, "no 'mu'"),
        ({"loc": "~ x", "priors": {"loc": dist.Normal()}}, "loc_coef"),
        ({"priors": {"loc": (0, 1, 2)}}, "each of the 2 components"),
        ({"priors": {"loc": ["wide", None]}}, "NumPyro distribution"),
        ({"priors": {"scale": [0, None]}}, "above 0"),
        ({"priors": {"weight": [0.7, 0.7]}}, "sum to 1"),
        ({"priors": {"weight": [0.5, 0.5], "loc": [0, 1], "scale": 1}}, "nothing to fit"),
        ({"priors": {"scale": [1, None]}, "scale": "shared"}, "takes one prior"),
        ({"family": "student_t"}, "degrees of freedom"),
        ({"family": ["normal"] * 3}, "3 families for 2"),
        ({"family": ["normal", "poisson"]}, "whole numbers"),
        ({"family": "poisson"}, "a whole number from 0 up"),
        ({"family": "exponential", "scale": "shared"}, "has no scale"),
        ({"family": ["normal", "gamma"], "scale": "shared"}, "other units"),
        ({"loc": "growth"}, "at least 3 components"),
        ({"overdispersed": True}, "these are rows"),
        ({"priors": {"loc": dist.Normal().mask(False)}}, "proper distribution"),
        ({"priors": {"loc": dist.Normal(0, -1, validate_args=False)}}, "impossible scale"),
        ({"priors": {"loc": dist.Normal(np.zeros(3), 1)}}, "has the shape"),
        ({"priors": {"scale": dist.Uniform(-2, -1)}}, "no possible value"),
        ({"priors": {"weight": dist.Dirichlet(np.ones(3))}}, "Dirichlet of 2"),
        ({"weight": "~ x", "priors": {"weight_coef": dist.Normal(1, 1)}}, r"Normal\(0, s\)"),
        ({"weight": "~ x", "priors": {"weight_coef": dist.Laplace(0, 1)}}, r"Normal\(0, s\)"),
    ],
)
def test_models(options, message):
    with pytest.raises(ValueError, match=message):
        jm.Mixture(2, **options).fit(rows(Y, x=X))


@pytest.mark.parametrize("k", [0, 2.5, "2", True, 1000])
def test_number_of_components(k):
    with pytest.raises(ValueError, match="k must be a whole number"):
        jm.Mixture(k)


@pytest.mark.parametrize(
    "option", [{"kernel": "gibbs"}, {"ess": 0}, {"draws": 10**9}, {"seed": -1}, {"device": "tpu9"}]
)
def test_options(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        jm.Mixture(2).fit(rows(Y), **option)


def test_a_positive_family_names_the_first_row_at_or_below_zero():
    with pytest.raises(ValueError, match="'y' is 0 in row 3"):
        jm.Mixture(2, family="lognormal").fit(rows([2.0, 1, 0, -4]))
    with pytest.raises(ValueError, match="bin -1 to 0 has a count"):
        jm.Mixture(1, family="lognormal").fit(jm.Bins([-1, 0, 1], [0, 1, 2], [1, 2, 3]))


def test_two_distinct_values_cannot_support_five_components():
    with pytest.raises(ValueError, match="cannot support this model"):
        jm.Mixture(5).fit(rows(np.repeat([1.0, 2.0], 500)))


@pytest.mark.parametrize(
    ("model", "table", "message"),
    [
        ({"weight": "~ x"}, {}, r"covariates=\['x'\]"),
        ({"overdispersed": False}, {"shares": True}, "leave out overdispersed=False"),
        ({"overdispersed": False}, {"count": [0.2, 0.5, 0.3]}, "leave out overdispersed=False"),
        ({}, {"known": np.ones((3, 3))}, "3 columns, but k is 2"),
        ({}, {"known": np.full((3, 2), 3)}, "must include them"),
        ({}, {"mean": 2.5}, "need a mean from 1 to 2"),
        ({}, {"mean": 1.5, "outside": "unseen"}, "needs a complete table"),
    ],
)
def test_tables(model, table, message):
    with pytest.raises(ValueError, match=message):
        jm.Mixture(2, **model).fit(jm.Bins([0, 1, 2], [1, 2, 3], **{"count": [5, 9, 5]} | table))


def test_a_model_is_immutable():
    with pytest.raises(AttributeError):
        jm.Mixture(2).k = 3
