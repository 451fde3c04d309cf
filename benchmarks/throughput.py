"""Converged tables a second, from arrays to `summary()`.

    python benchmarks/throughput.py easy --tables 4096
    JAXMIX_DATA=DIR python benchmarks/throughput.py counties --device gpu --no-draws

An easy table is simulated: 2,000 counts from two normals, in 30 bins. The counties are fitted with
three lognormals. The first call includes compilation, and the others have new seeds.
"""

import argparse
import time
import warnings

import numpy as np
import workloads
from scipy.special import ndtr

import jaxmix as jm


def simulate_easy_tables(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The edges and the counts."""
    rng, edges = np.random.default_rng(0), np.linspace(-4, 9, 31)
    weight, second_mean = rng.uniform(0.3, 0.7, (count, 1)), rng.uniform(4, 5, (count, 1))
    mass = np.diff(weight * ndtr(edges) + (1 - weight) * ndtr(edges - second_mean))
    return edges, rng.multinomial(2000, mass / mass.sum(axis=1, keepdims=True))


def load_counties(count: int | None) -> tuple[np.ndarray, np.ndarray]:
    tables = list(workloads.counties(count)[1].values())
    return np.append(tables[0].lower[0], tables[0].upper), np.array([t.count for t in tables])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workload", choices=["easy", "counties"])
    parser.add_argument("--tables", type=int, help="4,096 easy tables or all counties by default")
    parser.add_argument("--device", choices=["cpu", "gpu"])
    parser.add_argument("--precision", choices=["float64", "float32"], default="float64")
    parser.add_argument("--draws", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--multinomial", action="store_true", help="overdispersed=False")
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", jm.ConvergenceWarning)
    warnings.simplefilter("ignore", jm.PoorFitWarning)
    if arguments.workload == "easy":
        model, (edges, counts) = jm.Mixture(2), simulate_easy_tables(arguments.tables or 4096)
    else:
        model, (edges, counts) = jm.Mixture(3, family="lognormal"), load_counties(arguments.tables)
    model = model.with_overdispersion(False) if arguments.multinomial else model
    options = {"device": arguments.device, "precision": arguments.precision}
    for seed in range(1 + arguments.repeats):
        start = time.perf_counter()
        tables = jm.BinsBatch(edges[:-1], edges[1:], counts)
        summary = model.fit_many(tables, seed=seed, keep_draws=arguments.draws, **options).summary()
        seconds, converged = time.perf_counter() - start, (summary["status"] == "ok").sum()
        print(
            f"{'warm' if seed else 'first call'}: {converged:,} of {len(summary):,} ok in "
            f"{seconds:.2f} s, {converged / seconds:,.1f} a second",
            flush=True,
        )


if __name__ == "__main__":
    main()
