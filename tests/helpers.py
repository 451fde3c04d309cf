import numpy as np
from arviz_stats.base import array_stats
from scipy import stats
from scipy.special import ndtr

import jaxmix as jm
from jaxmix.arrays import take_datasets
from jaxmix.inference.config import ENGINE_CONFIG
from jaxmix.model.batch import prepare_dataset
from jaxmix.model.reporting import sort_parameters
from jaxmix.model.targets import CPU_SIZES


def rows(y, **covariates):
    return jm.read_rows({"y": y, **covariates}, y="y")


def histogram(values, edges, **options):
    edges = np.asarray(edges, float)
    return jm.Bins(edges[:-1], edges[1:], np.histogram(values, edges)[0], **options)


def draws(array):
    """Draws over (chain, draw, ...) as one NumPy array (chain * draw, ...)."""
    values = np.asarray(array)
    return values.reshape(-1, *values.shape[2:])


def mean(array):
    return draws(array).mean(axis=0)


def assert_covers(array, value, prob=0.99):
    low, high = np.quantile(draws(array), [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    assert np.all((low <= value) & (value <= high)), f"{value} is not within {low} to {high}"


def assert_matches(array, expected_mean, expected_sd, within=0.15):
    """Means within `within` sds, and sds within 10%."""
    values = draws(array)
    np.testing.assert_array_less(np.abs(values.mean(axis=0) - expected_mean) / expected_sd, within)
    np.testing.assert_allclose(values.std(axis=0), expected_sd, rtol=0.1)


def arviz_r_hat(fit):
    values = [np.asarray(v).reshape(*v.shape[:2], -1) for v in fit.posterior.values()]
    columns = np.moveaxis(np.concatenate(values, axis=2), 2, 0)
    return max(float(array_stats.rhat(column)) for column in columns if np.ptp(column))


def assert_same_posterior(fit, other):
    for name, values in other.posterior.items():
        expected = draws(values).reshape(values.sizes["chain"] * values.sizes["draw"], -1)
        is_free = expected.std(axis=0) > 0
        actual = np.asarray(fit.posterior[name]).reshape(1, -1, expected.shape[1])[..., is_free]
        assert_matches(actual, expected.mean(axis=0)[is_free], expected.std(axis=0)[is_free])


def get_scipy_prior(fit, name):
    """The log density function of the default prior of "loc", or of the log of "scale"."""
    prior = fit.problem.priors[name]
    if name == "loc":
        return stats.norm(prior.mean, prior.sd).logpdf
    shape, (limit, sd) = (1.5 * prior.sd) ** 2, prior.lower_limit or (-np.inf, 1)
    core = stats.genhyperbolic(1, shape, 0, prior.mean, shape / 1.5)
    return lambda x: core.logpdf(x) - np.minimum((x - limit) / sd, 0) ** 2 / 2


def simulate_tables(count, seed=0, gap=5.0):
    """A `BinsBatch` of two normals with unit sd, at 0 and `gap`."""
    rng, edges = np.random.default_rng(seed), np.r_[-np.inf, np.linspace(-3, gap + 3, 15), np.inf]
    weight = rng.uniform(0.3, 0.7, (count, 1))
    mass = np.diff(weight * ndtr(edges) + (1 - weight) * ndtr(edges - gap))
    return jm.BinsBatch(edges[:-1], edges[1:], rng.multinomial(2000, mass))


def create_full_problem():
    """Three lognormals with a curved gate, a category, and covariates in every parameter."""
    rng = np.random.default_rng(0)
    x, group = rng.uniform(1, 9, 1500), rng.choice(["a", "b"], 1500, p=[0.7, 0.3])
    logits = (
        np.outer(np.log(x), [0, 2, 4]) + np.array([0, -1.5, -5]) + np.outer(group == "b", [0, 1, 0])
    )
    which = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    y = rng.lognormal(2 * which + 0.05 * x, np.exp(-1.5 + 0.4 * (group == "b")))
    model = jm.Mixture(3, family="lognormal", weight="~ log(x) + g", loc="~ x", scale="~ g")
    return model, rows(y, x=x, g=group)


class SingleProblem:
    """One data set's target and parameters, with points as (n, dimension)."""

    def __init__(self, model, data):
        self.model, self.batch = model, prepare_dataset(model, data, CPU_SIZES)
        self.target = take_datasets(self.batch.target, 0)
        self.dimension = self.target.transform.dimension

    def get_parameters(self, points):
        """By name, (n, ...), with the components in the points' own order."""
        named, _ = self.batch.reporter.constrain_draws(points.T[None], ENGINE_CONFIG.relabeling)
        return {name: np.moveaxis(v[0], -1, 0) for name, v in sort_parameters(named).items()}
