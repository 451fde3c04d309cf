"""The benchmarks' models and data. They are simulated unless JAXMIX_DATA names the real files."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from peers.posterior import Posterior
from scipy.special import ndtr, softmax

import jaxmix as jm
from jaxmix.model.problem import MixtureProblem

INCOME_EDGES = 1000.0 * np.array([0, *range(10, 55, 5), 60, 75, 100, 125, 150, 200, np.inf])


class Workload(NamedTuple):
    title: str
    model: jm.Mixture
    data: jm.Bins | jm.Rows
    ess: int | None
    """What `draws=` is set for. None is a default `fit`, with its diagnostics."""


def create_peer_model(k: int, **options: Any) -> jm.Mixture:
    """With the likelihood and the priors that the peers implement."""
    return jm.Mixture(k, overdispersed=False, prior_version=1, **options)


def real_file(name: str) -> Path | None:
    folder = os.environ.get("JAXMIX_DATA")
    return Path(folder) / name if folder else None


def cars() -> Workload:
    return Workload(
        "Car weights, 100,000 ESS", create_peer_model(4), jm.examples.car_weights(), 100_000
    )


def cars_default() -> Workload:
    return Workload(
        "Car weights, default fit", create_peer_model(4), jm.examples.car_weights(), None
    )


def traffic() -> Workload:
    table, kind = jm.examples.simulated_traffic(), "simulated"
    if path := real_file("traffic_density.csv"):
        table, kind = pd.read_csv(path)[:3691].rename(columns={"density": "occupancy"}), "real"
    rows = _rows(table["speed"].to_numpy(), table["occupancy"].to_numpy())
    return Workload(
        f"Traffic gate, 3,691 {kind} rows", create_peer_model(2, weight="~ x"), rows, 4000
    )


def large(rows: int = 200_000, seed: int = 0) -> Workload:
    """Free flow, dense flow and jams, in each of which speed falls with occupancy."""
    rng = np.random.default_rng(seed)
    occupancy = rng.gamma(2.5, 4.5, rows)
    logit = np.array([[0], [-6], [-13]]) + np.array([[0], [0.5], [0.85]]) * occupancy
    regime = (rng.uniform(size=rows) > softmax(logit, axis=0).cumsum(axis=0)[:-1]).sum(axis=0)
    mean = np.array([70, 68, 42])[regime] - np.array([0.3, 1.1, 0.5])[regime] * occupancy
    speed = rng.normal(mean, np.array([2.5, 6, 5])[regime])
    model = create_peer_model(3, weight="~ x", loc="~ x")
    return Workload(
        f"Three regressions, {rows:,} simulated rows", model, _rows(speed, occupancy), 4000
    )


def counties(count: int | None = None) -> tuple[str, dict[int, jm.Bins]]:
    """A random sample of the counties' income tables; all 3,221 by default."""
    rng = np.random.default_rng(4)
    if path := real_file("county_bins.csv"):
        tables = jm.read_bins(path, count="households", by="fips", rounding="down")
        return "real", {
            name: tables[name] for name in rng.permutation(list(tables))[:count].tolist()
        }
    return "simulated", {name: _incomes(rng) for name in range(count or 3221)}


def _incomes(rng: np.random.Generator) -> jm.Bins:
    """Three lognormals that fit imperfectly, as they do for a survey's estimates."""
    loc, scale = rng.normal([9.6, 10.5, 11.1], 0.2), rng.lognormal(np.log([0.7, 0.6, 0.5]), 0.15)
    with np.errstate(divide="ignore"):
        cdf = ndtr((np.log(INCOME_EDGES)[:, None] - loc) / scale) @ rng.dirichlet([5, 8, 8])
    size = int(rng.lognormal(9.3, 1.3)) + 100
    share = rng.dirichlet(np.diff(cdf) * size / 5)
    return jm.Bins(INCOME_EDGES[:-1], INCOME_EDGES[1:], rng.multinomial(size, share))


def _rows(y: np.ndarray, x: np.ndarray) -> jm.Rows:
    """Default priors are on standardised columns, which the peers are therefore given."""
    return jm.read_rows({"y": y, "x": (x - x.mean()) / x.std()}, y="y")


def for_peers(model: jm.Mixture, data: jm.Bins | jm.Rows) -> Posterior:
    """The same model with the same default priors."""
    problem = MixtureProblem(model, data)
    centre, spread = problem.summary.mean.item(), problem.summary.sd.item()
    weight, loc, scale = problem.priors.values()
    terms = [len(problem.designs[name].terms) for name in ("weight", "loc")]
    numbers = {
        "weight_prior": weight.scale if terms[0] > 1 else weight.concentration[0],
        "loc_mean": (loc.loc - centre * np.eye(terms[1])[0]) / spread,
        "loc_sd": np.atleast_1d(loc.scale) / spread,
        "scale_mean": scale.loc - np.log(spread),
        "scale_sd": scale.scale,
    }
    if caps := problem.upper_bounds:
        numbers["caps"] = (caps["loc", 0] - centre) / spread, caps["scale", 0] - np.log(spread)
    truncated = isinstance(data, jm.Bins) and data.outside == "unseen"
    if isinstance(data, jm.Bins):
        edges = np.append(data.lower[0], data.upper) if truncated else data.upper[:-1]
        numbers |= {"edges": (problem.family.link(edges) - centre) / spread, "count": data.count}
    else:
        numbers |= {"y": (data.y - centre) / spread, "x": data.covariates["x"]}
    arrays = {name: np.array(value, float) for name, value in numbers.items()}
    return Posterior(model.k, *terms, truncated, arrays, centre, spread)
