"""Interleaved runs of the contenders, on one data set and on many."""

import time
from typing import Any, NamedTuple

import contenders as field
import numpy as np
import workloads
from judging import Outcome, fit_draws, judge
from peers.sampler import PEERS, Sampler

SLOW = 15.0
"""A contender that takes more seconds than this for a run is run only once."""
DEFAULT_STARTS = 5


class Options(NamedTuple):
    contenders: list[str]
    device: str
    precision: str
    repeats: int
    tables: int | None
    """How many counties jaxmix fits; None for all."""
    sample: int
    """How many counties the peers fit."""
    cases: list[str]
    interfaces: list[str]
    """Those that `features` times."""


def single(work: workloads.Workload, options: Options) -> dict[str, Any]:
    """ESS a second for each contender, which a pilot run sets to reach about the same ESS."""
    names, posterior = options.contenders, workloads.for_peers(work.model, work.data)
    entered, found, pilots = {}, {}, {}
    for name in filter(names.__contains__, field.KERNELS):
        entered[name] = field.jaxmix_fit(work, field.KERNELS[name], *options[1:3])
        first = entered[name].run(work.ess, 0)
        pilots[name] = entered[name].run(work.ess, 0)
        found[name] = {"compilation": max(0, first.seconds - pilots[name].seconds)}
    fit = work.model.fit(work.data, device=options.device)
    start = posterior.point(fit_draws(fit).mean(axis=(0, 1)))
    # A default fit overshoots, and the peers must reach what it does.
    ess = work.ess or judge(0, fit_draws(fit)).ess
    if "numpy" in names and "loc" in fit.posterior:
        entered["numpy"], found["numpy"] = field.numpy_walk(work, fit), {"compilation": 0.0}
    pilot_draws = int(min(ess, 20_000))
    draws = {name: int(ess * ess / pilot.ess) for name, pilot in pilots.items()}
    for name, sampler in field.installed(names, posterior, options.device):
        chains = field.peer_chains(work, options.device)
        entered[name] = field.peer(sampler, posterior, start, chains)
        pilots[name] = entered[name].run(pilot_draws, 0)
        draws[name] = int(pilot_draws * ess / max(pilots[name].ess, pilot_draws / 10))
        found[name] = {"compilation": sampler.compilation}

    runs: dict[str, list[Outcome]] = {name: [] for name in entered}
    for seed in range(1, options.repeats + 1):
        for name, contender in entered.items():
            if name in pilots and pilots[name].seconds > SLOW:
                runs[name] = [pilots[name]]
            else:
                runs[name].append(contender.run(draws.get(name), seed))
    everyone = [run for some in runs.values() for run in some]
    for name, some in runs.items():
        found[name]["runs"] = [
            {"rate": run.ess / run.seconds, "counts": run.counts(everyone)}
            | dict(zip(Outcome._fields[:3], run[:3], strict=True))
            for run in some
        ]
        sampler = entered[name].sampler
        if sampler and work.ess and len(work.data) < 10_000:
            found[name]["own_start"] = _own_starts(sampler, posterior, everyone)
    return {"title": work.title, "unit": "ESS/s", "contenders": found}


def _own_starts(sampler: Sampler, posterior: Any, everyone: list[Outcome]) -> list[bool]:
    """Whether 4 chains of 1,000 draws find the posterior from the peer's default start."""
    found = []
    for seed in range(DEFAULT_STARTS):
        seconds, points = sampler.sample(posterior, field.request(4, 1000, 1000, seed, None))
        found.append(judge(seconds, posterior.parameters(points)).counts(everyone))
    return found


def batch(options: Options) -> dict[str, Any]:
    """Tables a second on which ArviZ finds an R-hat of at most 1.01 and an ESS of 400.

    Each of up to three repeats takes its own share of the tables. The peers start from components
    spread over the data, and are not asked to agree with anyone.
    """
    kind, tables = workloads.counties(options.tables)
    model = workloads.create_peer_model(3, family="lognormal")
    where = {"device": options.device, "precision": options.precision}
    repeats = min(options.repeats, 3)
    shares = [dict(list(tables.items())[i::repeats]) for i in range(repeats)]
    began = time.perf_counter()
    model.fit_many(shares[0], **where)
    first = time.perf_counter() - began
    found: dict[str, Any] = {"jaxmix": {"compilation": 0.0, "runs": []}}

    sample = [workloads.for_peers(model, bins) for bins in list(tables.values())[: options.sample]]
    start = np.array([0, 0, -1, 0, 1, -0.5, -0.5, -0.5])
    samplers = dict(field.installed(options.contenders, sample[0], options.device))
    for name, sampler in samplers.items():
        sampler.sample(sample[0], field.request(4, 1000, 1000, 0, start))
        found[name] = {"compilation": sampler.compilation, "runs": []}

    for seed, share in enumerate(shares):
        began = time.perf_counter()
        fits = model.fit_many(share, **where)
        elapsed = time.perf_counter() - began
        if not seed:
            found["jaxmix"]["compilation"] = max(0, first - elapsed)
        fitted = fits.summary().query("status != 'failed'").index
        outcomes = [judge(0, fit_draws(fits[name])) for name in fitted]
        found["jaxmix"]["runs"].append(_tables(outcomes, len(fits), elapsed))
        for name, sampler in samplers.items():
            outcomes = []
            for posterior in sample[seed::repeats]:
                elapsed, points = sampler.sample(
                    posterior, field.request(4, 1000, 1000, seed, start)
                )
                outcomes.append(judge(elapsed, posterior.parameters(points)))
            elapsed = sum(outcome.seconds for outcome in outcomes)
            found[name]["runs"].append(_tables(outcomes, len(outcomes), elapsed))
    title = f"Three lognormals, {len(tables):,} {kind} counties"
    return {"title": title, "unit": "converged tables/s", "contenders": found}


def _tables(outcomes: list[Outcome], count: int, seconds: float) -> dict[str, Any]:
    converged = sum(outcome.r_hat <= 1.01 and outcome.ess >= 400 for outcome in outcomes)
    rate = converged / seconds
    return {"rate": rate, "counts": True, "seconds": seconds, "converged": converged, "of": count}


def rates(entry: dict[str, Any]) -> list[float]:
    return [run["rate"] for run in entry["runs"] if run["counts"]]


def best_peer(race: dict[str, Any]) -> str | None:
    found = race["contenders"]
    peers = [name for name in found if name in (*PEERS, "numpy") and rates(found[name])]
    return max(peers, key=lambda name: np.median(rates(found[name])), default=None)
