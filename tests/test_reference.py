import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import assert_matches, histogram, rows
from scipy import special, stats

import jaxmix as jm
from jaxmix import reference

PRIORS = {"loc": dist.Normal(0, 5), "scale": dist.LogNormal(0, 0.3)}


class Prior:
    """SciPy's frozen distributions would take most of the time."""

    def __init__(self, logpdf):
        self.logpdf = logpdf


NUMPY_PRIORS = {
    "loc": Prior(lambda x: -0.5 * (x / 5) ** 2),
    "scale": Prior(lambda x: -0.5 * (np.log(x) / 0.3) ** 2 - np.log(x)),
}


def assert_agree(fit, walk):
    assert fit.converged
    for name, values in walk.items():
        free = slice(1 if name == "weight_coef" else 0, None)
        values = values[500:, free]
        assert_matches(fit.posterior[name][:, :, free], values.mean(axis=0), values.std(axis=0))


@pytest.mark.slow
def test_the_hastings_terms_recover_the_prior():
    priors = {"loc": stats.norm(), "scale": stats.gamma(5), "weight": stats.dirichlet([2, 3, 4])}
    start = {"loc": [0] * 3, "scale": [5] * 3, "weight": [1] * 3}
    steps = {"loc": 2, "scale": 2.5, "weight": 1.5}
    walk = reference.sample_bins(
        [-np.inf],
        [np.inf],
        [1],
        start=start,
        priors=priors,
        sweeps=5000,
        steps=steps,
        outside="unseen",
    )
    assert walk["scale"].mean() == pytest.approx(5, abs=0.2)
    np.testing.assert_allclose(walk["weight"].mean(axis=0), priors["weight"].mean(), atol=0.015)
    np.testing.assert_allclose(walk["weight"].var(axis=0), priors["weight"].var(), rtol=0.12)


@pytest.mark.slow
def test_bins():
    rng = np.random.default_rng(0)
    values = rng.normal(rng.choice([-6, 0, 6], 90, p=[0.2, 0.3, 0.5]))
    bins = histogram(values, np.arange(-9, 10))
    walk = reference.sample_bins(
        bins.lower,
        bins.upper,
        bins.count,
        start={"loc": [-6, 0, 6], "scale": [1] * 3, "weight": [1] * 3},
        priors=NUMPY_PRIORS | {"weight": Prior(np.log)},
        sweeps=12_000,
        steps={"loc": 0.5, "scale": 1.6, "weight": 0.6},
    )
    assert_agree(jm.Mixture(3, priors=PRIORS).fit(bins, ess=4000), walk)


@pytest.mark.slow
def test_gated_rows():
    rng = np.random.default_rng(1)
    design = np.column_stack([np.ones(90), rng.normal(0.5, 1, 90)])
    weights = special.softmax(design @ [[0, 0.5, -0.5], [0, -1, 1]], axis=1)
    y = rng.normal([rng.choice([-6, 0, 6], p=p) for p in weights])
    walk = reference.sample_rows(
        y,
        design,
        start={"loc": [-6, 0, 6], "scale": [1] * 3, "weight_coef": np.zeros((3, 2))},
        priors=NUMPY_PRIORS | {"weight_coef": Prior(lambda x: -0.5 * (x / 0.7) ** 2)},
        sweeps=15_000,
        steps={"loc": 0.5, "scale": 1.6, "weight_coef": 0.6},
    )
    model = jm.Mixture(3, weight="~ x", priors=PRIORS | {"weight_coef": dist.Normal(0, 0.7)})
    assert_agree(model.fit(rows(y, x=design[:, 1]), ess=4000), walk)
