"""Fits 3 lognormals to every US county's incomes, and checks the fits that say they are "ok".

    JAXMIX_DATA=DIR python scripts/check_counties.py OUT

First the fits are compared with those of a second seed. Then a random sample, and two counties
with mass far from their modes, are compared with parallel tempering. Each draw is sorted by loc,
and a fit agrees if every mean is within 0.3 sd. The fits are kept in OUT, so a rerun resumes.
"""

import argparse
import os
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tempering import AGREEMENT, Table, temper

import jaxmix as jm
from jaxmix.execution.devices import count_cores

WITHIN = 0.3
HARD = [31053, 32029]


def sorted_draws(fit: jm.Fit) -> np.ndarray:
    """(draws, 3, k): the weights, locations and scales."""
    values = [fit.record.result.parameters[name] for name in ("weight", "loc", "scale")]
    draws = np.stack(values, axis=2).reshape(-1, 3, fit.model.k)
    return np.take_along_axis(draws, np.argsort(draws[:, 1:2], axis=2), axis=2)


def between_seeds(first: jm.Fit, second: jm.Fit) -> float:
    a, b = sorted_draws(first), sorted_draws(second)
    return float((np.abs(a.mean(0) - b.mean(0)) / np.sqrt((a.var(0) + b.var(0)) / 2)).max())


def from_tempering(fit: jm.Fit) -> tuple[float, bool]:
    """The largest difference of means in sds, and whether the tempering agreed with itself."""
    priors = fit.problem.priors
    weight, loc, scale, dispersion = map(priors.get, ("weight", "loc", "scale", "concentration"))
    table = Table(
        inner_edges=np.log(fit.data.upper[:-1]),
        count=fit.data.count,
        concentration=float(weight.concentration[0]),
        loc_prior=(float(loc.mean), float(loc.sd)),
        log_scale_prior=(float(scale.mean), float(scale.sd)),
        tail_rate=float(scale.tail_rate),
        limits=np.array([loc.upper_limit, scale.lower_limit, scale.upper_limit]),
        log_dispersion_prior=dispersion and (float(dispersion.loc), float(dispersion.scale)),
    )
    draws = sorted_draws(fit)
    answer = temper(table, draws)
    gap = np.abs(draws.mean(axis=0).ravel() - answer.mean) / answer.sd
    return float(gap.max()), answer.disagreement < AGREEMENT


def report(against: str, gaps: dict[int, float]) -> None:
    off = {name: round(gap, 2) for name, gap in gaps.items() if gap > WITHIN}
    worst = dict(sorted(off.items(), key=lambda item: -item[1])[:10])
    share = 1 - len(off) / len(gaps)
    print(
        f"{against}: {share:.1%} of {len(gaps):,} agree; the worst others are {worst}", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sample", type=int, default=100, help="counties to temper")
    parser.add_argument("--second", type=int, help="counties for the second seed; all by default")
    parser.add_argument("--multinomial", action="store_true", help="overdispersed=False")
    arguments = parser.parse_args()
    model = jm.Mixture(
        3, family="lognormal", overdispersed=False if arguments.multinomial else "auto"
    )
    warnings.simplefilter("ignore", jm.ConvergenceWarning)
    warnings.simplefilter("ignore", jm.PoorFitWarning)
    source = Path(os.environ["JAXMIX_DATA"]) / "county_bins.csv"
    counties = jm.read_bins(source, count="households", by="fips", rounding="down")

    batches, ok = [], []
    some = np.random.default_rng(1).permutation(list(counties))[: arguments.second].tolist()
    for seed, tables in enumerate([counties, {name: counties[name] for name in some}]):
        start = time.perf_counter()
        out = arguments.out / f"seed{seed}"
        batches.append(model.fit_many(tables, seed=seed, out=out))
        table = batches[-1].summary()
        ok.append(table.index[table["status"] == "ok"])
        print(
            f"seed {seed}, {time.perf_counter() - start:.0f} s: {batches[-1]}; "
            f"{table['overdispersed'].mean():.1%} overdispersed, "
            f"{1 - table['identified'].mean():.1%} not identified, "
            f"{(table['modes'] > 1).mean():.1%} with several modes",
            flush=True,
        )
    first, second = batches
    both = ok[0].intersection(ok[1])
    report("second seed", {name: between_seeds(first[name], second[name]) for name in both})

    chosen = np.random.default_rng(2027).choice(list(counties), arguments.sample, replace=False)
    names = [name for name in chosen.tolist() if name in ok[0]]
    with ThreadPoolExecutor(count_cores()) as pool:
        found = pool.map(lambda name: from_tempering(first[name]), names + HARD)
        results = dict(zip(names + HARD, found, strict=True))
    report("tempering", {name: results[name][0] for name in names})
    unidentified = {name: results[name][0] for name in names if not first[name].identified}
    if unidentified:
        report("tempering, of those not identified", unidentified)
    print(
        "tempering never agreed with itself on", [n for n, (_, sure) in results.items() if not sure]
    )
    for name in HARD:
        print(f"county {name}: within {results[name][0]:.2f} sd of tempering")


if __name__ == "__main__":
    main()
