"""The density that the engine samples, against SciPy and a numerical Jacobian."""

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import SingleProblem, histogram, rows
from scipy import special, stats

import jaxmix as jm
from jaxmix.arrays import take_datasets
from jaxmix.data.formulas import build_design
from jaxmix.inference.density import compute_value_and_gradient

pytestmark = pytest.mark.usefixtures("x64")
RNG = np.random.default_rng(0)
X = RNG.normal(10, 3, (700, 4))
Y = RNG.lognormal(2, 0.5, 700).round() + 1


def assert_density(problem, free, log_posterior):
    """`free` lists the reported parameters that are free, and `log_posterior` is their density."""

    def reported(point):
        return {name: value[0] for name, value in problem.get_parameters(point[None]).items()}

    points = np.random.default_rng(1).normal(0, 0.5, (5, problem.dimension))
    expected = []
    for point in points:
        steps = 1e-6 * np.eye(len(point))
        jacobian = [free(reported(point + h)) - free(reported(point - h)) for h in steps]
        expected.append(log_posterior(reported(point)) + np.linalg.slogdet(jacobian)[1])
    evaluate = jax.jit(compute_value_and_gradient)
    value, gradient = evaluate(problem.target, points.T)
    np.testing.assert_allclose(np.diff(value), np.diff(expected), atol=1e-5)

    direction = 1e-6 * np.random.default_rng(2).normal(size=points.shape)
    ends = [evaluate(problem.target, (points + sign * direction).T)[0] for sign in (1, -1)]
    np.testing.assert_allclose((gradient * direction.T).sum(0), (ends[0] - ends[1]) / 2, 1e-5)

    order = np.tile(np.arange(problem.model.k), (5, 1))
    for kind in map(list, problem.target.transform.exchangeable_groups):
        order[:, kind] = np.roll(kind, 1)
    np.testing.assert_allclose(
        evaluate(problem.target, problem.target.transform.permute(points.T, order.T))[0], value
    )


def test_truncated_bins_with_bounded_priors():
    bins = histogram(Y, [2, 4, 6, 9, 14, 14.2, 14.4, 14.6, 20], outside="unseen")
    priors = {
        "weight": dist.Dirichlet(np.full(3, 1.5)),
        "loc": dist.Uniform(3, 12),
        "scale": dist.TruncatedNormal(3, 2, low=1),
    }

    def log_posterior(p):
        parts = stats.norm(p["loc"], p["scale"])
        mass = (parts.cdf(bins.upper[:, None]) - parts.cdf(bins.lower[:, None])) @ p["weight"]
        prior = stats.dirichlet([1.5] * 3).logpdf(p["weight"])
        return (
            prior
            + stats.norm(3, 2).logpdf(p["scale"]).sum()
            + bins.count @ np.log(mass / mass.sum())
        )

    problem = SingleProblem(jm.Mixture(3, priors=priors), bins)
    assert_density(problem, lambda p: np.r_[p["weight"][1:], p["loc"], p["scale"]], log_posterior)


def test_rounded_lognormal_rows_with_a_shared_scale():
    priors = {"loc": dist.StudentT(3, 2, 1), "scale": dist.HalfNormal(1)}

    def log_posterior(p):
        density = stats.lognorm(p["scale"], 0, np.exp(p["loc"])).pdf(Y[:, None]) @ p["weight"]
        prior = stats.t(3, 2, 1).logpdf(p["loc"]).sum() + stats.norm.logpdf(p["scale"][0])
        return prior + stats.dirichlet([2, 2]).logpdf(p["weight"]) + np.log(density).sum()

    model = jm.Mixture(2, family="lognormal", scale="shared", priors=priors)
    problem = SingleProblem(model, rows(Y))
    assert_density(problem, lambda p: np.r_[p["weight"][0], p["loc"], p["scale"][0]], log_posterior)


def test_coefficient_priors_apply_to_the_columns_as_given():
    priors = {
        "weight_coef": dist.Normal(0, np.array([4.0, 0.5])),
        "loc_coef": dist.TruncatedNormal(1, 5, low=-20, high=30),
        "scale_coef": dist.Normal(0.1, 0.7),
    }
    design = np.column_stack([np.ones(700), X])

    def log_posterior(p):
        weight = special.softmax(design[:, :2] @ p["weight_coef"].T, axis=1)
        parts = stats.norm(design @ p["loc_coef"].T, np.exp(design[:, :2] @ p["scale_coef"].T))
        value = special.logsumexp(parts.logpdf(Y[:, None]), b=weight, axis=1).sum()
        for differences, sd in zip(p["weight_coef"][1:].T, (4, 0.5), strict=True):
            covariance = sd**2 * np.array([[1, 0.5], [0.5, 1]])
            value += stats.multivariate_normal(cov=covariance).logpdf(differences)
        value += stats.norm(1, 5).logpdf(p["loc_coef"]).sum()
        return value + stats.norm(0.1, 0.7).logpdf(p["scale_coef"]).sum()

    def free(p):
        return np.r_[p["weight_coef"][1:].flat, p["loc_coef"].flat, p["scale_coef"].flat]

    model = jm.Mixture(3, weight="~ a", loc="~ a + b + c + d", scale="~ a", priors=priors)
    problem = SingleProblem(model, rows(Y, **dict(zip("abcd", X.T, strict=True))))
    assert_density(problem, free, log_posterior)


@pytest.mark.parametrize("family", ["normal", "lognormal"])
def test_no_point_has_an_sd_below_the_floor(family):
    problem = SingleProblem(jm.Mixture(2, family=family, scale="~ a"), rows(Y, a=X[:, 0]))
    points = np.random.default_rng(3).normal(0, 4, (500, problem.dimension))
    found = problem.get_parameters(points)
    scale = np.exp(found["scale_coef"] @ np.array([np.ones(700), X[:, 0]])).min(axis=-1)
    sd = scale * np.exp(found["loc"]) if family == "lognormal" else scale
    assert 0.6 - 1e-9 < sd.min() < 0.61


def two_tables(count, **options):
    table = {"lower": [0, 4, 7, 12] * 2, "upper": [4, 7, 12, np.inf] * 2, "x": [1] * 4 + [3] * 4}
    labels = {"a": [1, 0, 0, 0, 0, 2, 0, 0], "b": [0, 0, 3, 1, 0, 1, 0, 0]}
    return jm.read_bins(table | labels | {"count": count}, covariates="x", **options)


@pytest.mark.slow
def test_overdispersed_tables_with_a_gate_labels_and_two_families():
    data = two_tables([9, 30, 12, 5, 0, 20, 40, 18], known=["a", "b"])
    priors = {
        "weight_coef": dist.Normal(0, 2),
        "loc": [dist.Normal(1.5, 1), dist.Normal(9, 3)],
        "scale": [0.5, dist.HalfNormal(4)],
        "concentration": dist.Gamma(2, 0.01),
    }

    def log_posterior(p):
        value = stats.norm(0, 2).logpdf(p["weight_coef"][1]).sum()
        value += stats.norm([1.5, 9], [1, 3]).logpdf(p["loc"]).sum()
        value += stats.norm(0, 4).logpdf(p["scale"][1])
        value += stats.gamma(2, 0, 100).logpdf(p["concentration"])
        parts = stats.gamma(4, 0, np.exp(p["loc"][0]) / 4), stats.norm(p["loc"][1], p["scale"][1])
        for table, x in zip(data.tables, (1, 3), strict=True):
            mass = np.diff([part.cdf([-np.inf, 0, *table.upper]) for part in parts]).T
            mass *= special.softmax(p["weight_coef"] @ [1, x])
            alpha = p["concentration"] * mass.sum(axis=1)
            value += stats.dirichlet_multinomial(alpha, table.total).logpmf([0, *table.count])
            value += special.xlogy(table.known, (mass / mass.sum(axis=1, keepdims=True))[1:]).sum()
        return value

    def free(p):
        return np.r_[p["weight_coef"][1], p["loc"], p["scale"][1], p["concentration"]]

    family = ["gamma", "normal"]
    model = jm.Mixture(2, family=family, weight="~ x", priors=priors, overdispersed=True)
    assert_density(SingleProblem(model, data), free, log_posterior)


@pytest.mark.slow
def test_shares_on_a_growth_curve_with_a_fixed_weight():
    bins = jm.Bins([0, 4, 7, 12], [4, 7, 12, np.inf], [10.5, 30, 40, 19.5])
    priors = {
        "weight": [None, 0.1, None, None],
        "loc": dist.Normal(2, 1),
        "scale": dist.HalfNormal(1),
        "growth_rate": dist.Exponential(1),
        "concentration": dist.Exponential(0.01),
    }

    def log_means(p):
        return p["loc"] + special.gammaln(1 + p["scale"])

    def log_posterior(p):
        curve = p["asymptote"] * -np.expm1(-p["growth_rate"] * (np.arange(1, 5) - p["age_zero"]))
        np.testing.assert_allclose(np.exp(log_means(p)), curve)
        value = stats.dirichlet([2] * 3).logpdf(p["weight"][[0, 2, 3]] / 0.9)
        value += stats.norm(2).logpdf(log_means(p)[[0, 3]]).sum() + stats.norm.logpdf(p["scale"][0])
        value -= p["growth_rate"] + 0.01 * p["concentration"]
        parts = stats.weibull_min(1 / p["scale"], 0, np.exp(p["loc"]))
        mass = (parts.sf(bins.lower[:, None]) - parts.sf(bins.upper[:, None])) @ p["weight"]
        return value + stats.dirichlet(p["concentration"] * mass).logpdf(bins.count / 100)

    def free(p):
        own = p["weight"][2:], log_means(p)[[0, 3]], p["scale"][0]
        return np.r_[*own, p["growth_rate"], p["concentration"]]

    tied = {"loc": "growth", "scale": "shared", "overdispersed": True}
    model = jm.Mixture(4, family="weibull", priors=priors, **tied)
    assert_density(SingleProblem(model, bins), free, log_posterior)


@pytest.mark.slow
def test_weighted_rows_and_intervals_with_an_exponential():
    upper = np.where(X[:, 0] > 12, np.inf, Y + 2 * (X[:, 1] > 10))
    count = np.arange(700) % 3
    data = jm.read_rows(
        {"y": Y, "hi": upper, "n": count, "x": X[:, 2]}, y="y", upper="hi", count="n"
    )
    priors = {"loc_coef": dist.Normal(0, 3), "scale": dist.HalfNormal(5)}

    def log_posterior(p):
        loc = p["loc_coef"] @ np.array([np.ones(700), X[:, 2]])
        parts = stats.expon(0, np.exp(loc[0])), *map(stats.t, (4, 4), loc[1:], p["scale"][1:])
        each = [np.where(upper == Y, f.pdf(Y), f.sf(Y) - f.sf(upper)) for f in parts]
        value = count @ np.log(p["weight"] @ each) + np.log(p["weight"]).sum()
        value += stats.norm(0, 3).logpdf(p["loc_coef"]).sum()
        return value + stats.norm(0, 5).logpdf(p["scale"][1:]).sum()

    model = jm.Mixture(3, family="exponential, t(4), t(4)", loc="~ x", priors=priors)
    assert_density(
        SingleProblem(model, data),
        lambda p: np.r_[p["weight"][1:], p["loc_coef"].flat, p["scale"][1:]],
        log_posterior,
    )


def test_a_transformed_prior_keeps_its_support():
    prior = dist.TransformedDistribution(dist.Beta(2, 2), dist.transforms.AffineTransform(3, 4))
    problem = SingleProblem(jm.Mixture(2, priors={"loc": prior}), rows(Y))
    points = np.random.default_rng(4).normal(0, 4, (500, problem.dimension))
    loc = problem.get_parameters(points)["loc"]
    assert 3 < loc.min() < 3.1 and 6.9 < loc.max() < 7


def test_designs_with_unused_computed_and_saved_categories():
    x = np.linspace(0, 3, 30, endpoint=False)
    band = pd.cut(x[::-1] % 1, [-1, 0.5, 2, 9])
    table = pd.DataFrame({"x": x, "band": band})
    design = build_design("~ x + band", table)
    np.testing.assert_allclose(
        design.build_matrix_along("x", np.array([2.0]), table), [[1, 2, (x % 1 > 0.5).mean()]]
    )
    as_text = table.assign(band=band.rename_categories(str))
    np.testing.assert_array_equal(
        build_design("~ x + band", as_text).build_matrix(table, as_text), design.matrix
    )
    with pytest.raises(ValueError, match="which was not fitted"):
        build_design("~ C(np.floor(x))", table).build_matrix(pd.DataFrame({"x": [20.0]}), table)


def evaluate_cdf_grid(problem):
    """Random parameters by name, the grid, and the CDF on it as (draw, quantile)."""
    named = problem.get_parameters(np.random.default_rng(5).normal(0, 0.5, (3, problem.dimension)))
    grid = take_datasets(problem.batch.cdf_grid, 0)
    draws_last = {name: np.moveaxis(values, 0, -1) for name, values in named.items()}
    return named, grid, jax.jit(type(grid).compute_cdf)(grid, draws_last).T


def test_the_cdf_that_judges_unidentified_rows_averages_over_covariates():
    model = jm.Mixture(2, family=["exponential", "lognormal"], weight="~ a", loc="~ a")
    named, grid, cdf = evaluate_cdf_grid(SingleProblem(model, rows(Y, a=X[:, 0])))
    design, y = grid.design_rows.loc, np.exp(grid.edges[1:-1, None, None])
    weight = special.softmax(named["weight_coef"] @ design.T, axis=1)
    median = np.exp(named["loc_coef"] @ design.T)
    expected = weight[:, 0] * stats.expon(0, median[:, 0]).cdf(y)
    expected += weight[:, 1] * stats.lognorm(named["scale"][:, 1:], 0, median[:, 1]).cdf(y)
    np.testing.assert_allclose(cdf, expected.mean(axis=2).T, atol=1e-9)


def test_the_cdf_that_judges_an_unidentified_table_is_truncated_with_it():
    bins = histogram(Y, [2, 4, 6, 9, 14, 20], outside="unseen")
    named, grid, cdf = evaluate_cdf_grid(SingleProblem(jm.Mixture(2, family="exponential"), bins))
    parts = stats.expon(0, np.exp(named["loc"])).cdf(np.exp(grid.edges)[:, None, None])
    below = (named["weight"] * parts).sum(axis=2)
    np.testing.assert_allclose(np.exp(grid.edges[[0, -1]]), [2, 20])
    np.testing.assert_allclose(
        cdf, ((below[1:-1] - below[0]) / (below[-1] - below[0])).T, atol=1e-9
    )
