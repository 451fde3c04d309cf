"""The recipe for income brackets, against the counties' published medians and Ginis.

    JAXMIX_DATA=DIR python scripts/check_incomes.py

The recipe was chosen on 150 counties with odd FIPS codes. This reports on those with even codes,
and since they are few and unusual, on a random sample of the other odd ones too.
"""

import argparse
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.interpolate import PchipInterpolator

import jaxmix as jm

RECIPE = jm.Mixture(2, family=["exponential", "loglogistic"], overdispersed=True)


def spline(bins: jm.Bins, top_mean: float = 320_000) -> dict[str, float]:
    """A yardstick with no model: a monotone cubic through the shares, and a Pareto on top.

    The top bracket's mean is the one that suits the odd codes best.
    """
    below, edge = np.append(0, bins.count.cumsum())[:-1] / bins.total, bins.lower[-1]
    y = np.linspace(0, edge, 20_001)
    above = 1 - PchipInterpolator(bins.lower, below)(y)
    shape = top_mean / (top_mean - edge)
    mean = np.trapezoid(above, y) + above[-1] * (top_mean - edge)
    squares = np.trapezoid(above**2, y) + above[-1] ** 2 * edge / (2 * shape - 1)
    return {"gini": 1 - squares / mean, "median": np.interp(-0.5, -above, y)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=200, help="further counties with odd codes")
    sample = parser.parse_args().sample
    warnings.simplefilter("ignore", jm.ConvergenceWarning)
    warnings.simplefilter("ignore", jm.PoorFitWarning)
    folder = Path(os.environ["JAXMIX_DATA"])
    truth = pd.read_csv(folder / "county_true.csv", index_col="fips")
    odd = np.random.default_rng(1).permutation(truth.index[truth.index % 2 == 1])
    groups = {
        "even": truth.index[truth.index % 2 == 0].tolist(),
        "odd": odd[150:][:sample].tolist(),
    }
    reading = {"count": "households", "by": "fips", "rounding": "down"}
    for mean in (None, truth["mean_true"]):
        counties = jm.read_bins(folder / "county_bins.csv", mean=mean, **reading)
        for group, names in groups.items():
            batch = RECIPE.fit_many({name: counties[name] for name in names})
            print(f"{group} codes, {'without' if mean is None else 'with'} the mean. {batch}")
            own = batch.within_bins()
            plain = pd.DataFrame([spline(counties[name]) for name in names], names)
            for name, table in {"gini": own.gini(), "median": own.quantile(0.5)}.items():
                true = truth.loc[names, f"{name}_true"]
                error, other = (np.abs(e / true - 1).mean() for e in (table["median"], plain[name]))
                covered = true.between(table["lower"], table["upper"]).mean()
                print(
                    f"  {name}: mean absolute error {error:.2%}; 95% intervals cover {covered:.0%}"
                    + f"; the spline's error {other:.2%}" * (mean is None)
                )


if __name__ == "__main__":
    main()
