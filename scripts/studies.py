"""Models for the calibration, with their priors, simulators and likelihoods in SciPy.

Default priors are scaled from the data, so no data can be drawn from them. These are a user's.
Parameters are named as in `Fit.posterior`, and each array has the draws first.
"""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import optimize, special, stats

import jaxmix as jm

Draws = dict[str, np.ndarray]
LEVEL = 0.8
"""Of the quantile whose rank is checked."""


@dataclass(frozen=True)
class Study:
    model: jm.Mixture
    edges: np.ndarray | None
    """None for rows."""
    count: int = 1
    """Of each table."""
    x: np.ndarray = field(default_factory=lambda: np.zeros(1))
    """The covariate of each row or table."""
    outside: str = "empty"

    def from_prior(self, n: int, seed: int) -> Draws:
        priors, k, found = self.model.priors, self.model.k, {}
        for name, key in zip(priors, jax.random.split(jax.random.key(seed), 4), strict=False):
            shape = (k, 2) if name.endswith("_coef") else (k,) * (name in ("loc", "scale"))
            with jax.enable_x64(True):
                prior = priors[name].expand(shape) if shape else priors[name]
                found[name] = np.asarray(prior.sample(key, (n,)))
        if "weight_coef" in found:
            # The prior is on the difference between two components.
            found["weight_coef"] = found["weight_coef"] / np.sqrt(2)
        return found

    def simulate(self, truth: Draws, rng: np.random.Generator) -> Any:
        if self.edges is None:
            weight, loc, scale = (part[0] for part in self._components(truth, self.x))
            chosen = np.arange(len(self.x)), rng.multinomial(1, weight).argmax(axis=1)
            return jm.read_rows({"y": rng.normal(loc[chosen], scale[chosen]), "x": self.x}, y="y")
        shares = self._shares(truth)[0]
        if self.model.overdispersed:
            shares = [rng.dirichlet(truth["concentration"][0] * own + 1e-300) for own in shares]
        ends = self.edges[:-1], self.edges[1:]
        tables = [jm.Bins(*ends, rng.multinomial(self.count, s), self.outside) for s in shares]
        return jm.Tables(tables, pd.DataFrame({"x": self.x})) if len(tables) > 1 else tables[0]

    def log_likelihood(self, draws: Draws, data: Any) -> np.ndarray:
        if self.edges is None:
            weight, loc, scale = self._components(draws, self.x)
            parts = stats.norm.logpdf(data.y[:, None], loc, scale)
            return special.logsumexp(parts, axis=2, b=weight).sum(axis=1)
        count, share = data.count.reshape(len(self.x), -1), self._shares(draws).clip(min=1e-300)
        if not self.model.overdispersed:
            return special.xlogy(count, share).sum(axis=(1, 2))
        alpha = draws["concentration"][:, None, None] * share
        return stats.dirichlet_multinomial.logpmf(count, alpha, self.count).sum(axis=1)

    def quantile(self, truth: Draws) -> float:
        """Over all the rows or tables, and of what could be seen."""

        def excess(y: float) -> float:
            ends = self.edges[[0, -1]] if self.outside == "unseen" else [-np.inf, np.inf]
            low, here, high = self._cdf(truth, np.array([ends[0], y, ends[1]]))[0].T
            return ((here - low) / (high - low)).mean() - LEVEL

        return optimize.brentq(excess, -1e4, 1e4)

    def in_order(self, draws: Draws) -> Draws:
        """A column for each parameter, with each draw's components sorted by their location."""
        order = np.argsort(self._components(draws, self.x.mean(keepdims=True))[1][:, 0], axis=1)
        found = {}
        for name, values in draws.items():
            if values.ndim > 1:
                values = values[np.arange(len(order))[:, None], order]
            if name == "weight_coef":
                values = values - values[:, :1]
            for index in np.ndindex(values.shape[1:]):
                if name != "weight_coef" or index[0]:
                    found[name + str(list(index) or "")] = values[:, *index]
        return found

    def _components(self, draws: Draws, x: np.ndarray) -> list[np.ndarray]:
        """The weights, locations and scales, each (draws, x, components)."""

        def line(name: str) -> np.ndarray:
            if name in draws:
                return draws[name][:, None]
            intercept, slope = np.moveaxis(draws[f"{name}_coef"], -1, 0)[:, :, None]
            return intercept + slope * x[:, None]

        weight = line("weight") if "weight" in draws else special.softmax(line("weight"), axis=2)
        return np.broadcast_arrays(weight, line("loc"), line("scale"), x[:, None])[:3]

    def _cdf(self, draws: Draws, y: np.ndarray) -> np.ndarray:
        """(draws, x, y)"""
        weight, loc, scale = (part[:, :, None] for part in self._components(draws, self.x))
        if self.model.family == "lognormal":
            y = np.log(y.clip(min=1e-300))
        return (weight * special.ndtr((y[:, None] - loc) / scale)).sum(axis=3)

    def _shares(self, draws: Draws) -> np.ndarray:
        mass = np.diff(self._cdf(draws, self.edges)).clip(min=0)
        return mass / mass.sum(axis=2, keepdims=True)


def _open(low: float, high: float, bins: int) -> np.ndarray:
    return np.r_[-np.inf, np.linspace(low, high, bins - 1), np.inf]


def _weights(k: int) -> dist.Dirichlet:
    return dist.Dirichlet(np.full(k, 3.0))


# No covariate is centred, and the priors have bounds of each kind, so that every change of
# coordinates counts.
STUDIES = {
    "normal": Study(
        jm.Mixture(
            3,
            overdispersed=False,
            priors={
                "weight": _weights(3),
                "loc": dist.Uniform(0, 30),
                "scale": dist.TruncatedNormal(1.5, 1, low=0.7),
            },
        ),
        _open(-2, 32, 30),
        500,
    ),
    "lognormal-unseen": Study(
        jm.Mixture(
            2,
            family="lognormal",
            overdispersed=False,
            priors={"weight": _weights(2), "loc": dist.Normal(3, 0.8), "scale": dist.Gamma(8, 24)},
        ),
        np.geomspace(6, 70, 17),
        500,
        outside="unseen",
    ),
    "overdispersed": Study(
        jm.Mixture(
            2,
            overdispersed=True,
            priors={
                "weight": _weights(2),
                "loc": dist.Normal(10, 4),
                "scale": dist.LogNormal(0.4, 0.3),
                "concentration": dist.LogNormal(6, 1),
            },
        ),
        _open(0, 20, 22),
        20_000,
    ),
    "gated-rows": Study(
        jm.Mixture(
            3,
            weight="~ x",
            loc="~ x",
            priors={
                "weight_coef": dist.Normal(0, np.array([0.8, 1])),
                "loc_coef": dist.Normal(np.array([10, 0]), np.array([6, 1.5])),
                "scale": dist.LogNormal(-0.2, 0.3),
            },
        ),
        None,
        x=np.linspace(-1, 2, 250),
    ),
    "bins-covariate": Study(
        jm.Mixture(
            2,
            overdispersed=False,
            weight="~ x",
            loc="~ x",
            priors={
                "weight_coef": dist.Normal(0, np.array([0.8, 0.5])),
                "loc_coef": dist.Normal(np.array([10, 0]), np.array([4, 0.7])),
                "scale": dist.Uniform(0.8, 2.5),
            },
        ),
        _open(0, 20, 14),
        150,
        x=np.arange(4.0),
    ),
}
