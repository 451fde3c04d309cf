"""The data of the two published analyses that `jaxmix demo` repeats."""

from importlib.resources import as_file, files

import numpy as np
import pandas as pd
from scipy.special import expit

from jaxmix.data.bins import Bins
from jaxmix.readers.bins import read_bins


def car_weights(*, rounding: str = "nearest", outside: str = "unseen") -> Bins:
    """583,333 Dutch cars of 2001 in 22 classes of weight in kg; the last is closed at 3,500.

    From Statistics Netherlands (CBS), as printed in the blog post "Distribution of car weights"
    (2013), whose analysis truncates the mixture at the ends of the table.
    """
    with as_file(files(__name__) / "car_weights.csv") as path:
        return read_bins(path, rounding=rounding, outside=outside)


def simulated_traffic(rows: int = 3691, seed: int = 0) -> pd.DataFrame:
    """Freeway speed (mph) and occupancy (%), simulated from a published fit of two normals.

    The original rows were never published. The fit was on standardised columns, and congestion
    starts where its logit is 0, at an occupancy of 11.75%.
    """
    rng = np.random.default_rng(seed)
    mean, sd = 9.7, 6.1
    occupancy = rng.gamma((mean / sd) ** 2, sd**2 / mean, rows).round(2)
    fast = rng.uniform(size=rows) < expit(1.727 - 5.128 * (occupancy - mean) / sd)
    standard = rng.normal(np.where(fast, 0.501, -1.408), np.where(fast, 0.331, 0.892))
    # About one draw in 2,500 from the slow component is below zero.
    speed = np.abs(57.6 + 13.1 * standard).round(1)
    return pd.DataFrame({"speed": speed, "occupancy": occupancy})
