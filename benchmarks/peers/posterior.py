"""A benchmark's posterior, written out for the peers in standardised units.

The vector that they sample holds the logits' coefficients against the first component, then the
locations' coefficients, then the log scales. The likelihoods are the fastest forms that we know in
these libraries: one erfc for each edge, or unrolled components and one log for each row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Posterior:
    k: int
    weight_terms: int
    loc_terms: int
    truncated: bool
    """For bins: whether the mixture is cut at the outer edges. If not, the end bins are open."""
    data: dict[str, np.ndarray]
    """`edges` and `count`, or `y` and the covariate `x`; and the priors' numbers."""
    centre: float
    spread: float

    @property
    def dimension(self) -> int:
        return (self.k - 1) * self.weight_terms + self.k * (self.loc_terms + 1)

    def log_density(self, xp: Any, erfc: Callable, data: dict, point: Any) -> Any:
        """`xp` is NumPy, JAX's NumPy or PyTensor's tensor module."""
        k, first = self.k, (self.k - 1) * self.weight_terms
        logit = xp.concatenate([xp.zeros(self.weight_terms), point[:first]])
        logit = logit.reshape((k, self.weight_terms))
        loc, log_scale = point[first:-k].reshape((k, self.loc_terms)), point[-k:]
        prior = 0
        if "caps" in data:
            # Each is squeezed below its cap, with the log of that map's slope.
            free, caps = (loc, log_scale), data["caps"]
            push = [xp.logaddexp(0.0, value - caps[i]) for i, value in enumerate(free)]
            loc, log_scale = loc - push[0], log_scale - push[1]
            prior = 2 * (push[0].sum() + push[1].sum())
        prior += (((loc - data["loc_mean"]) / data["loc_sd"]) ** 2).sum()
        prior += (((log_scale - data["scale_mean"]) / data["scale_sd"]) ** 2).sum()
        if "count" in data:
            log_weight = logit[:, 0] - xp.log(xp.exp(logit).sum())
            z = (data["edges"] - loc) * xp.exp(-log_scale)[:, None]
            likelihood = self._bins(xp, erfc, data["count"], xp.exp(log_weight), z)
            return likelihood - prior / 2 + data["weight_prior"] * log_weight.sum()
        gate = ((logit - logit.mean(axis=0)) ** 2).sum() / data["weight_prior"] ** 2
        return self._rows(xp, data["y"], data["x"], logit, loc, log_scale) - prior / 2 - gate

    def _bins(self, xp: Any, erfc: Callable, count: Any, weight: Any, z: Any) -> Any:
        tail = erfc(xp.abs(z) * 0.5**0.5) / 2
        tails = (weight[:, None] * xp.where(z > 0, -tail, tail)).sum(axis=0)
        steps = xp.where(z > 0, weight[:, None], 0.0).sum(axis=0)
        if not self.truncated:
            tails = xp.concatenate([xp.zeros(1), tails, xp.zeros(1)])
            steps = xp.concatenate([xp.zeros(1), steps, weight.sum()[None]])
        mass = (steps[1:] - steps[:-1]) + (tails[1:] - tails[:-1])
        likelihood = (count * xp.log(mass + 1e-300)).sum()
        return likelihood - count.sum() * xp.log(mass.sum()) if self.truncated else likelihood

    def _rows(self, xp: Any, y: Any, x: Any, logit: Any, loc: Any, log_scale: Any) -> Any:
        gate = [0.0] + [logit[j, 0] + logit[j, 1] * x for j in range(1, self.k)]
        joint = []
        for j in range(self.k):
            mean = loc[j, 0] + loc[j, 1] * x if self.loc_terms > 1 else loc[j, 0]
            joint.append(gate[j] - log_scale[j] - ((y - mean) * xp.exp(-log_scale[j])) ** 2 / 2)
        total = reduce(xp.add, [xp.exp(term) for term in joint])
        return xp.log(total / reduce(xp.add, [xp.exp(term) for term in gate]) + 1e-300).sum()

    def parameters(self, points: np.ndarray) -> np.ndarray:
        """Points (..., dimension) in the columns of `columns`, and in the data's own units."""
        k, shape = self.k, points.shape[:-1]
        first = (k - 1) * self.weight_terms
        points = points - np.logaddexp(0, points - self._caps)
        logit = np.concatenate([np.zeros((*shape, self.weight_terms)), points[..., :first]], -1)
        logit = logit.reshape(*shape, k, -1)
        loc = self.spread * points[..., first:-k].reshape(*shape, k, -1)
        loc[..., 0] += self.centre
        if self.weight_terms == 1:
            logit = np.exp(logit) / np.exp(logit).sum(axis=-2, keepdims=True)
        return columns(logit, loc, self.spread * np.exp(points[..., -k:, None]))

    def point(self, parameters: np.ndarray) -> np.ndarray:
        """The inverse of `parameters`, for one draw."""
        weight, loc, scale = np.split(parameters, [-self.k * (self.loc_terms + 1), -self.k])
        logit = weight if self.weight_terms > 1 else np.log(weight[1:] / weight[0])
        loc = loc.reshape(self.k, -1) - self.centre * np.eye(self.loc_terms)[0]
        value = np.concatenate([logit, loc.ravel() / self.spread, np.log(scale / self.spread)])
        return value - np.log(-np.expm1(value - self._caps))

    @property
    def _caps(self) -> np.ndarray:
        caps = np.repeat(self.data.get("caps", []), self.k)
        return np.append(np.full(self.dimension - len(caps), np.inf), caps)


def columns(weight: np.ndarray, loc: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Draws (..., components, terms) as (..., parameters), each draw sorted by location."""
    order = np.argsort(loc[..., :1], axis=-2)
    weight, loc, scale = (np.take_along_axis(part, order, -2) for part in (weight, loc, scale))
    if weight.shape[-1] > 1:
        weight = weight[..., 1:, :] - weight[..., :1, :]
    return np.concatenate([p.reshape(*p.shape[:-2], -1) for p in (weight, loc, scale)], axis=-1)
