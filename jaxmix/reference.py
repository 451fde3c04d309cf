"""The published random-walk sampler, in plain NumPy and SciPy: slow, simple and independent.

It updates one component at a time, and has the Hastings terms that the published code left out. It
shares no numerical code with the rest of jaxmix, so that it can check it. It needs starting values
and step sizes, stays in the mode in which it starts, and does not relabel.

Priors are frozen SciPy distributions, or anything else with a `logpdf`.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from scipy.special import expit, logit, ndtr

State = dict[str, np.ndarray]
Proposal = tuple[str, np.ndarray, float]
"""A parameter's name, its proposed value, and the log of the Hastings term."""

PUBLISHED_STEPS = {"loc": 1.0, "scale": 1.01, "weight": 0.1, "weight_coef": 0.1}


def sample_bins(
    lower: Any,
    upper: Any,
    count: Any,
    *,
    start: Mapping[str, Any],
    priors: Mapping[str, Any],
    sweeps: int,
    steps: Mapping[str, float] | None = None,
    outside: str = "empty",
    seed: int = 0,
) -> State:
    """Draws (sweeps, components) of `loc`, `scale` and `weight`, for normals and binned counts.

    The bins must be in increasing order. The prior for `weight` is a `scipy.stats.dirichlet`.
    `steps` gives the sd of a move in `loc`, the largest factor of a move in `scale`, and the sd of
    a move in the logit of a weight. For lognormals, pass the logs of the edges.
    """
    lower, upper, count = (np.asarray(values, float) for values in (lower, upper, count))
    if outside == "empty":
        lower, upper = np.r_[-np.inf, lower, upper[-1]], np.r_[lower[0], upper, np.inf]
        count = np.r_[0, count, 0]
    occupied = count > 0

    def log_likelihood(state: State) -> float:
        low, high = ((edge[:, None] - state["loc"]) / state["scale"] for edge in (lower, upper))
        mass = np.where(low > 0, ndtr(-low) - ndtr(-high), ndtr(high) - ndtr(low)) @ state["weight"]
        with np.errstate(divide="ignore"):
            return float(count[occupied] @ np.log(mass[occupied] / mass.sum()))

    return _walk(log_likelihood, start, priors, sweeps, steps, seed)


def sample_rows(
    y: Any,
    design: Any,
    *,
    start: Mapping[str, Any],
    priors: Mapping[str, Any],
    sweeps: int,
    steps: Mapping[str, float] | None = None,
    seed: int = 0,
) -> State:
    """Draws of `loc`, `scale` and `weight_coef`, for normals whose weights follow a softmax gate.

    `design` is (rows, terms), with its column of ones. `weight_coef` is (components, terms), with a
    first row of zeros. Its prior is a `scipy.stats.norm(0, s)` on the difference between any two
    components' coefficients.
    """
    y, design = np.asarray(y, float), np.asarray(design, float)

    def log_likelihood(state: State) -> float:
        z = (y - state["loc"][:, None]) / state["scale"][:, None]
        joint = -0.5 * z**2 - np.log(state["scale"] * np.sqrt(2 * np.pi))[:, None]
        logits = state["weight_coef"] @ design.T
        return float((np.logaddexp.reduce(logits + joint) - np.logaddexp.reduce(logits)).sum())

    return _walk(log_likelihood, start, priors, sweeps, steps, seed)


def _walk(
    log_likelihood: Callable[[State], float],
    start: Mapping[str, Any],
    priors: Mapping[str, Any],
    sweeps: int,
    steps: Mapping[str, float] | None,
    seed: int,
) -> State:
    rng = np.random.default_rng(seed)
    steps = PUBLISHED_STEPS | dict(steps or {})
    state = {name: np.array(value, float) for name, value in start.items()}
    if "weight" in state:
        state["weight"] /= state["weight"].sum()
    prior = {name: _log_prior(name, priors[name], value) for name, value in state.items()}
    likelihood = log_likelihood(state)
    if not np.isfinite(likelihood + sum(prior.values())):
        raise ValueError("the starting values have no posterior density")
    draws = {name: np.empty((sweeps, *value.shape)) for name, value in state.items()}
    for sweep in range(sweeps):
        for name, value, hastings in _proposals(state, steps, rng):
            new_prior = _log_prior(name, priors[name], value)
            new_likelihood = log_likelihood(state | {name: value})
            gain = new_likelihood - likelihood + new_prior - prior[name] + hastings
            if gain > -rng.exponential():
                state[name], prior[name], likelihood = value, new_prior, new_likelihood
        for name, value in state.items():
            draws[name][sweep] = value
    return draws


def _log_prior(name: str, prior: Any, value: np.ndarray) -> float:
    if name == "weight_coef":
        # Independent Normal(0, s / sqrt 2) coefficients, with their common level integrated out.
        value = np.sqrt(2) * (value - value.mean(axis=0))
    return float(np.sum(prior.logpdf(value)))


def _proposals(
    state: State, steps: Mapping[str, float], rng: np.random.Generator
) -> Iterator[Proposal]:
    """One sweep's moves. Each is made from `state` as the moves before it have left it."""
    k = len(state["loc"])
    for j, only in enumerate(np.eye(k)):
        yield "loc", state["loc"] + only * rng.normal(0, steps["loc"]), 0.0

        # The new scale is uniform on a range whose length is proportional to the old one.
        factor = rng.uniform(1 / steps["scale"], steps["scale"])
        yield "scale", state["scale"] * factor**only, -np.log(factor)

        if "weight" in state and k > 1:
            old = state["weight"][j]
            new = expit(logit(old) + rng.normal(0, steps["weight"]))
            weight = np.where(only, new, state["weight"] * (1 - new) / (1 - old))
            # The logit's Jacobian is w (1 - w); the other k - 2 free weights scale by 1 - w each.
            hastings = np.log(new / old) + (k - 1) * np.log((1 - new) / (1 - old))
            yield "weight", weight / weight.sum(), hastings
        elif "weight_coef" in state and j > 0:
            for term in np.eye(state["weight_coef"].shape[1]):
                move = np.outer(only, term) * rng.normal(0, steps["weight_coef"])
                yield "weight_coef", state["weight_coef"] + move, 0.0
