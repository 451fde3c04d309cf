"""The one judge of every contender's draws: ArviZ, after the clock has stopped."""

from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from peers.posterior import columns

import jaxmix as jm

AGREEMENT = 0.3
"""In sds, on every mean."""


class Outcome(NamedTuple):
    seconds: float
    ess: float
    r_hat: float
    mean: np.ndarray
    sd: np.ndarray

    def counts(self, others: "list[Outcome]") -> bool:
        """Whether it converged, to the same means as most of the others that did."""
        sound = [other for other in others if other.r_hat <= 1.01] or [self]
        middle = np.median([other.mean for other in sound], axis=0)
        return self.r_hat <= 1.01 and bool((np.abs(self.mean - middle) < AGREEMENT * self.sd).all())


def judge(seconds: float, draws: np.ndarray) -> Outcome:
    """For draws (chains, draws, parameters)."""
    each = np.ascontiguousarray(np.moveaxis(draws, 2, 0))
    with np.errstate(all="ignore"):
        bulk = array_stats.ess(each, method="bulk")
        tail = [array_stats.ess(one, method="tail", prob=(0.05, 0.95)) for one in each]
        r_hat = np.nan_to_num(array_stats.rhat(each), nan=np.inf).max()
    ess = np.nan_to_num(np.minimum(bulk, tail)).min()
    return Outcome(seconds, float(ess), float(r_hat), each.mean(axis=(1, 2)), each.std(axis=(1, 2)))


def fit_draws(fit: jm.Fit) -> np.ndarray:
    values = (np.asarray(value) for value in fit.posterior.values())
    return columns(*(value.reshape(*value.shape[:3], -1) for value in values))
