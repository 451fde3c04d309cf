"""Simulated jobs that between them use every feature, each at a usual size and at a multiple."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import jaxmix as jm
from jaxmix.families import FAMILIES


class Case(NamedTuple):
    size: str
    """The usual one."""
    table: Callable[[np.random.Generator, int], pd.DataFrame]
    """From a generator and the multiple."""
    model: dict[str, Any]
    reading: dict[str, Any] = {}  # noqa: RUF012
    kernel: str = "auto"
    whole: bool = False
    """Whether to time all that can follow a fit, or only what depends on the family."""
    datasets: int = 16
    """In a batch of the usual size."""


def _binned(model: jm.Mixture, truth: dict, n: int, edges: np.ndarray, rng: Any) -> pd.DataFrame:
    edges = np.r_[-np.inf, edges, np.inf]
    bins = model.simulate(truth, n, edges=edges, seed=int(rng.integers(2**32)))
    return pd.DataFrame({"lower": bins.lower, "upper": bins.upper, "count": bins.count.astype(int)})


def of_family(name: str, rng: np.random.Generator, times: int) -> pd.DataFrame:
    model = jm.Mixture(2, family=name)
    family = model.families[0]
    truth = {"loc": [60, 190], "scale": [12, 25]}
    if family.positive:
        truth = {"loc": np.log([40, 160] if family.scaled or family.discrete else [6, 80])}
        truth["scale"] = 0.2
    truth |= {"weight": rng.dirichlet([20, 20])}
    return _binned(model, truth, 5000 * times, np.arange(1, 30 * times) * 10 / times, rng)


def normals(
    k: int, bins: int, rng: np.random.Generator, times: int, shift: float = 0, **more: float
) -> pd.DataFrame:
    """About 4 sds apart, with 1,000 counts each."""
    truth = {
        "weight": rng.dirichlet(np.full(k, 30)),
        "loc": 20 + shift + 4 * np.arange(k) + rng.normal(0, 0.1, k),
        "scale": rng.uniform(0.8, 1.1, k),
    }
    edges = np.linspace(17, 19 + 4 * k, bins * times - 1).round(4)
    model = jm.Mixture(k, overdispersed=bool(more))
    return _binned(model, truth | more, 1000 * k * times, edges, rng)


def years(rng: np.random.Generator, times: int) -> pd.DataFrame:
    places = np.linspace(0, 1, 10 * times)
    return pd.concat(normals(3, 24, rng, 1, shift=x).assign(x=x) for x in places)


def gate(rng: np.random.Generator, times: int) -> pd.DataFrame:
    table = jm.examples.simulated_traffic(4000 * times, int(rng.integers(2**32)))
    return table.set_axis(["y", "x"], axis=1)


def regressions(rng: np.random.Generator, times: int) -> pd.DataFrame:
    x = rng.uniform(0, 30, 20_000 * times)
    logit = np.array([[0], [-4], [-12]]) + np.array([[0], [0.4], [0.8]]) * x
    own = (logit + rng.gumbel(size=logit.shape)).argmax(axis=0)
    mean = np.array([75, 60, 35])[own] - np.array([0.2, 0.7, 0.5])[own] * x
    return pd.DataFrame({"y": rng.normal(mean, np.array([2, 4, 4])[own]), "x": x}).round(3)


def formulas(rng: np.random.Generator, times: int) -> pd.DataFrame:
    n = 3000 * times
    x, site = rng.uniform(0, 6, n), rng.integers(4, size=n)
    high = rng.logistic(size=n) < (x - 3) * (0.5 + 0.2 * site)
    y = rng.lognormal(2 + 1.5 * high + 0.3 * np.sin(x), 0.15 + 0.03 * site)
    return pd.DataFrame({"y": y, "x": x, "site": np.array(list("abcd"))[site]}).round(3)


COVARIATES = ["x", *(f"x{i}" for i in range(1, 20))]


def covariates(rng: np.random.Generator, times: int) -> pd.DataFrame:
    x, slopes = rng.normal(size=(5000 * times, 20)), rng.normal(0, 0.25, (3, 20))
    high = rng.logistic(size=len(x)) < x @ slopes[0]
    y = rng.normal(np.where(high, 26 + x @ slopes[1], 20 + x @ slopes[2]), 0.8)
    return pd.DataFrame(x, columns=COVARIATES).assign(y=y).round(3)


_ROWS, _ALL = {"y": "y"}, "~ " + " + ".join(COVARIATES)
_SPLINES = {
    "family": "lognormal",
    "weight": "~ x * site",
    "loc": "~ bs(x, df=5)",
    "scale": "~ site",
}
CASES = {
    "bins": Case("50 bins", partial(normals, 3, 50), {"k": 3}, whole=True),
    "15-components": Case("120 bins", partial(normals, 15, 120), {"k": 15}, whole=True, datasets=2),
    "overdispersed": Case(
        "30 bins",
        partial(normals, 2, 30, concentration=2000),
        {"k": 2, "overdispersed": True},
        whole=True,
    ),
    "tables": Case(
        "10 tables", years, {"k": 3, "loc": "~ x"}, {"covariates": "x"}, whole=True, datasets=4
    ),
    "gate": Case("4,000 rows", gate, {"k": 2, "weight": "~ x"}, _ROWS, whole=True, datasets=4),
    "regressions": Case(
        "20,000 rows",
        regressions,
        {"k": 3, "weight": "~ x", "loc": "~ x"},
        _ROWS,
        whole=True,
        datasets=1,
    ),
    "formulas": Case("3,000 rows", formulas, {"k": 2, **_SPLINES}, _ROWS, whole=True, datasets=1),
    "20-covariates": Case(
        "5,000 rows",
        covariates,
        {"k": 2, "weight": _ALL, "loc": _ALL},
        _ROWS,
        whole=True,
        datasets=1,
    ),
    **{
        name: Case("30 bins", partial(of_family, name), {"k": 2, "family": name})
        for name in [*FAMILIES, "student_t(4)"]
    },
    **{
        name: Case("50 bins", partial(normals, 3, 50), {"k": 3}, kernel=name)
        for name in ("hmc", "nuts", "rwm")
    },
}
