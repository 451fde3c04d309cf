"""How often `choose_k_many` finds the true number of components, from 1 to 5.

    python scripts/check_choice.py

The 100 tables are simulated: 2,000 counts from 1 to 4 normals that lie about 5 sds apart.
"""

import warnings

import numpy as np
import pandas as pd

import jaxmix as jm


def simulate(k: int, seed: int) -> jm.Bins:
    rng = np.random.default_rng(seed)
    truth = {
        "weight": rng.dirichlet(np.full(k, 5)),
        "loc": np.cumsum(rng.uniform(4.5, 6, k)),
        "scale": rng.uniform(0.7, 1.3, k),
    }
    edges = np.r_[-np.inf, np.arange(1.0, 29), np.inf]
    return jm.Mixture(k).simulate(truth, 2000, edges=edges, seed=seed)


def main() -> None:
    warnings.simplefilter("ignore", jm.ConvergenceWarning)
    truth = pd.Series(np.arange(100) % 4 + 1, name="true k")
    choices = jm.Mixture(5).choose_k_many([simulate(k, seed) for seed, k in enumerate(truth)])
    print(choices, pd.crosstab(truth, choices.k.to_numpy()), sep="\n")
    print(choices.table["status"].value_counts().to_dict())
    print(f"right for {(choices.k.to_numpy() == truth).sum()} of {len(truth)}")


if __name__ == "__main__":
    main()
