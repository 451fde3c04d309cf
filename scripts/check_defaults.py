"""Checks that fits with no options cover fixed truths, with intervals that are not too wide.

    python scripts/check_defaults.py [SCENARIO ...]

Each scenario is simulated with SciPy. Every quantity's central 95% interval must cover its true
value in 88% of the data sets. Where the model is right and well identified, its median width must
be at most 1.2 times that from the Fisher information.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special, stats

import jaxmix as jm

MIN_COVERAGE, MAX_WIDTH_RATIO = 0.88, 1.2
LEVELS = [0.1, 0.3, 0.5, 0.7, 0.9]
FISHER_SAMPLE_SIZE = 400_000


@dataclass(frozen=True)
class Scenario:
    """One or two components. `gate` is the second's logit: an intercept, and any slope."""

    size: int
    loc: tuple[float, ...] = (10, 20)
    scale: tuple[float, ...] = (1, 2)
    gate: tuple[float, ...] = (0.4,)
    family: str = "normal"
    edges: np.ndarray | None = None
    censoring_time: float = np.inf
    draw_covariate: Callable[[np.random.Generator, int], np.ndarray] | None = None
    skewness: float = 0.0
    """A skew-normal's shape. With it the model is wrong, and quantiles are checked."""
    heaping_step: float = 0.0
    """Half the values are rounded to this, and the others to 0.1."""
    is_well_identified: bool = True

    @property
    def truth(self) -> np.ndarray:
        return np.array([*self.loc, *self.scale, *self.gate])

    def build_components(self, parameters: np.ndarray, x: np.ndarray) -> tuple[Any, np.ndarray]:
        """SciPy's distribution of each component, and their weights; (observation, component)."""
        loc, scale, gate = np.split(parameters, [len(self.loc), 2 * len(self.loc)])
        logit = np.vander(x, len(gate), increasing=True) @ gate
        weight = special.softmax(np.outer(logit, np.arange(len(loc))), axis=1)
        if self.family == "lognormal":
            return stats.lognorm(scale, scale=np.exp(loc)), weight
        if self.family == "weibull":
            return stats.weibull_min(1 / scale, scale=np.exp(loc)), weight
        return (
            stats.skewnorm(self.skewness, loc, scale) if self.skewness else stats.norm(loc, scale)
        ), weight

    def compute_cdf(self, parameters: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        components, weight = self.build_components(parameters, x)
        return (weight * components.cdf(y[:, None])).sum(axis=1)

    def draw_values(self, rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
        x = self.draw_covariate(rng, size) if self.draw_covariate else np.zeros(size)
        components, weight = self.build_components(self.truth, x)
        component = (rng.uniform(size=size) > weight[:, 0]).astype(int)
        return components.rvs(weight.shape, rng)[np.arange(size), component], x

    def simulate_data(self, rng: np.random.Generator) -> Any:
        if self.edges is not None:
            share = np.diff(self.compute_cdf(self.truth, self.edges, np.zeros(1)))
            return jm.Bins(self.edges[:-1], self.edges[1:], rng.multinomial(self.size, share))
        y, x = self.draw_values(rng, self.size)
        if step := self.heaping_step:
            y = np.where(rng.uniform(size=self.size) < 0.5, step * np.round(y / step), y.round(1))
        columns = {"y": np.minimum(y, self.censoring_time), "x": x, "c": y > self.censoring_time}
        return jm.read_rows(columns, y="y", censored="c" if columns["c"].any() else None)

    def compute_fisher_widths(self, rng: np.random.Generator) -> np.ndarray:
        y, x = self.draw_values(rng, FISHER_SAMPLE_SIZE)

        def compute_log_likelihood(parameters: np.ndarray) -> np.ndarray:
            if self.edges is not None:
                share = np.diff(self.compute_cdf(parameters, self.edges, np.zeros(1)))
                return np.log(share[np.searchsorted(self.edges, y) - 1])
            components, weight = self.build_components(parameters, x)
            is_censored = y[:, None] > self.censoring_time
            terms = np.where(
                is_censored, components.sf(self.censoring_time), components.pdf(y[:, None])
            )
            return np.log((weight * terms).sum(axis=1))

        steps = 1e-4 * np.array([*self.scale, *self.scale, *[1e-3] * len(self.gate)])
        ends = [
            [compute_log_likelihood(self.truth + sign * s) for s in np.diag(steps)]
            for sign in (1, -1)
        ]
        score = np.subtract(*ends) / (2 * steps[:, None])
        return 2 * 1.96 * np.sqrt(np.linalg.inv(np.cov(score)).diagonal() / self.size)

    def compute_true_quantiles(self) -> np.ndarray:
        def compute_excess(y: float, level: float) -> float:
            return self.compute_cdf(self.truth, np.array([y]), np.zeros(1))[0] - level

        return np.array([optimize.brentq(compute_excess, -1e3, 1e3, (q,)) for q in LEVELS])

    def get_draws(self, fit: jm.Fit) -> np.ndarray:
        """(chain, draw, quantity), in the order of `truth` or of `LEVELS`."""
        if self.skewness:
            return fit.quantile(LEVELS).to_numpy()
        posterior = {name: values.to_numpy() for name, values in fit.posterior.items()}
        gate = (
            posterior["weight_coef"][:, :, 1]
            if self.draw_covariate
            else np.diff(np.log(posterior["weight"]))
        )
        return np.concatenate([posterior["loc"], posterior["scale"], gate], axis=2)


def create_edges(low: float, high: float, count: int) -> np.ndarray:
    return np.r_[-np.inf, np.linspace(low, high, count - 1), np.inf]


def draw_with_outlier(rng: np.random.Generator, size: int) -> np.ndarray:
    x = rng.normal(2, 1.5, size)
    x[::400] = 9999
    return x


WEIBULL = {"family": "weibull", "gate": ()}
SCENARIOS = {
    "rows": Scenario(400),
    "few-rows": Scenario(30, is_well_identified=False),
    "overlapping": Scenario(3000, loc=(10, 14.5)),
    "tiny-unit": Scenario(400, loc=(1e-8, 2e-8), scale=(1e-9, 2e-9)),
    "distant-origin": Scenario(400, loc=(1e8 + 10, 1e8 + 20)),
    "distant-clusters": Scenario(
        30, loc=(0, 4000), scale=(1, 1), gate=(0,), is_well_identified=False
    ),
    "narrow-component": Scenario(
        3000, loc=(0, 0.5), scale=(1, 0.002), gate=(-3.9,), is_well_identified=False
    ),
    "wide-component": Scenario(1000, loc=(0, 30), scale=(1, 12), gate=(-3.5,)),
    "heaped": Scenario(400, loc=(64, 85), scale=(8, 11), heaping_step=5, is_well_identified=False),
    "bins": Scenario(2000, edges=create_edges(6, 27, 30)),
    "huge-table": Scenario(2_000_000, edges=create_edges(6, 27, 30)),
    "skewed-table": Scenario(20_000, scale=(1.5, 3), skewness=2, edges=create_edges(7, 29, 30)),
    "huge-skewed-table": Scenario(
        2_000_000, scale=(1.5, 3), skewness=2, edges=create_edges(7, 29, 30)
    ),
    "open-top": Scenario(
        5000, (0, 2), (0.4, 2), (-0.4,), "lognormal", np.r_[0, np.geomspace(0.2, 30, 15), np.inf]
    ),
    "half-censored": Scenario(400, (7,), (0.5,), censoring_time=900, **WEIBULL),
    "heavily-censored": Scenario(
        1000, (np.log(1e5),), (1,), censoring_time=1000, is_well_identified=False, **WEIBULL
    ),
    "gate": Scenario(400, gate=(-2, 1), draw_covariate=lambda rng, n: rng.normal(2, 1.5, n)),
    "gate-on-years": Scenario(
        400, gate=(-1010, 0.5), draw_covariate=lambda rng, n: rng.integers(2015, 2025, n)
    ),
    "skewed-covariate": Scenario(
        400, gate=(-2, 1), draw_covariate=lambda rng, n: rng.lognormal(0, 2.5, n)
    ),
    "extreme-covariate": Scenario(400, gate=(-2, 1), draw_covariate=draw_with_outlier),
}


def run_scenario(scenario: Scenario, dataset_count: int, seed: int = 0) -> dict[str, float]:
    """The lowest coverage and the highest width ratio of any quantity, and counts of data sets."""
    rng, weight = np.random.default_rng(seed), "~ x" if scenario.draw_covariate else "~ 1"
    model = jm.Mixture(len(scenario.loc), family=scenario.family, weight=weight)
    batch = model.fit_many([scenario.simulate_data(rng) for _ in range(dataset_count)], seed=seed)
    draws = [scenario.get_draws(fit) for fit in batch.values()]
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=(1, 2))
    truth = scenario.compute_true_quantiles() if scenario.skewness else scenario.truth
    ratio = np.nan
    if scenario.is_well_identified and not scenario.skewness:
        ratio = (np.median(upper - lower, axis=0) / scenario.compute_fisher_widths(rng)).max()
    return {
        "coverage": ((lower <= truth) & (truth <= upper)).mean(axis=0).min(),
        "width ratio": ratio,
        "overdispersed": batch.summary()["overdispersed"].sum(),
        "not converged": (~batch.converged).sum(),
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scenarios", nargs="*", choices=list(SCENARIOS), help="all by default")
    parser.add_argument("--sets", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", jm.ConvergenceWarning)
    warnings.simplefilter("ignore", jm.PoorFitWarning)
    jm.cache_programs()
    failure_count = 0
    for name in arguments.scenarios or SCENARIOS:
        start = time.perf_counter()
        result = run_scenario(SCENARIOS[name], arguments.sets, arguments.seed)
        fails = result["coverage"] < MIN_COVERAGE or result["width ratio"] > MAX_WIDTH_RATIO
        failure_count += fails
        result["seconds"] = time.perf_counter() - start
        figures = "; ".join(f"{key} {value:.3g}" for key, value in result.items())
        print(f"{name} {'FAILS' if fails else 'passes'}: {figures}", flush=True)
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
