"""Whether a quantity rests on an open bin, inside which only the prior and the family speak."""

from dataclasses import replace

import numpy as np

from jaxmix.data.rows import Data, Rows
from jaxmix.predictive.predictive import Predictive

NOTE = "driven by the prior and the family: it rests on an open bin, which the data do not see into"
DRAWS, ROWS = 64, 16


def open_ends(data: Data, positive: bool) -> list[tuple[float, float]]:
    """What lies beyond every finite edge and exact value, where some observation does."""
    if not isinstance(data, Rows):
        lower, upper = data.lower[data.count > 0], data.upper[data.count > 0]
    elif data.ends is not None:
        lower, upper = data.ends.T
    else:
        return []
    below = [(-np.inf, upper.min())] * bool(not positive and np.isinf(lower[upper.argmin()]))
    return below + [(lower.max(), np.inf)] * bool(np.isinf(upper[lower == lower.max()]).any())


def inside(data: Data, predictive: Predictive, values: np.ndarray) -> bool:
    ends = open_ends(data, predictive.family.positive)
    return any(((low < values) & (values < high)).any() for low, high in ends)


def mean_rests_on(data: Data, predictive: Predictive) -> bool:
    """Whether halving the distances inside an open bin would move the mean by more than its sd.

    That is the sd which it has from everything but those distances.
    """
    ends = open_ends(data, predictive.family.positive)
    if not ends or (not isinstance(data, Rows) and all(t.mean is not None for t in data.tables)):
        return False
    some = replace(predictive.thinned(DRAWS).condensed(ROWS), cells=None)
    beyond, size = 0, 0
    for low, high in ends:
        mass = np.exp(some.log_mass(np.array([low]), np.array([high])))[..., 0]
        distance = replace(some, support=(low, high)).mean() - (high if np.isinf(low) else low)
        excess = mass * np.where(mass > 1e-200, distance, 0)
        beyond, size = beyond + excess, size + np.abs(excess)
    with np.errstate(invalid="ignore"):
        return not (np.mean(size, axis=0) / 2 <= (some.mean() - beyond).std(axis=0)).all()
