"""Every sampler on one workload, behind one call."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from judging import Outcome, fit_draws, judge
from peers.posterior import Posterior, columns
from peers.sampler import CORES, PEERS, Request, Sampler, load
from scipy import stats
from workloads import Workload

import jaxmix as jm
from jaxmix.execution.programs import get_compiler_options

KERNELS = {"jaxmix": "auto", "jaxmix-hmc": "hmc", "jaxmix-nuts": "nuts", "jaxmix-rwm": "rwm"}
NAMES = [*KERNELS, "numpy", *PEERS]
WARMUP = 300
"""From the mode, that is enough for each peer. From their own starts they get 1,000."""
WALK_SECONDS = 3.0
GPU_CHAINS = 64
"""NumPyro's, for each 10,000 of ESS."""


class Contender(NamedTuple):
    run: Callable[[int | None, int], Outcome]
    """From the draws wanted over all chains, and a seed. None is the contender's own default."""
    sampler: Sampler | None = None


def request(chains: int, warmup: int, draws: int, seed: int, start: np.ndarray | None) -> Request:
    """NumPyro gets jaxmix's compiler options, which make it up to a third faster."""
    return Request(chains, warmup, draws, seed, start, get_compiler_options("cpu"))


def installed(names: list[str], posterior: Posterior, device: str) -> Iterator[tuple[str, Sampler]]:
    """The peers among `names` that can run here."""
    for name in names:
        if name in PEERS and (device == "cpu" or name == "numpyro"):
            try:
                kind = load(name)
            except ImportError:
                continue
            yield name, kind(posterior, device)


def jaxmix_fit(work: Workload, kernel: str, device: str, precision: str) -> Contender:
    def run(draws: int | None, seed: int) -> Outcome:
        chains = 8 if (work.ess or 0) <= 10_000 else 64
        size = {"chains": chains, "draws": -(-draws // chains)} if draws and work.ess else {}
        began = time.perf_counter()
        fit = work.model.fit(
            work.data, seed=seed, kernel=kernel, device=device, precision=precision, **size
        )
        return judge(time.perf_counter() - began, fit_draws(fit))

    return Contender(run)


def peer(sampler: Sampler, posterior: Posterior, start: np.ndarray, chains: int) -> Contender:
    def run(draws: int | None, seed: int) -> Outcome:
        asked = request(chains, WARMUP, -(-(draws or 2000) // chains), seed, start)
        seconds, points = sampler.sample(posterior, asked)
        return judge(seconds, posterior.parameters(points))

    return Contender(run, sampler)


def peer_chains(work: Workload, device: str) -> int:
    """One for each core spends the least on warm-up."""
    return max(CORES, 2) if device == "cpu" else max(8, GPU_CHAINS * (work.ess or 0) // 10_000)


def numpy_walk(work: Workload, fit: jm.Fit) -> Contender:
    """The published random walk, from the posterior mean, for a few seconds."""
    start = {name: np.asarray(value).mean(axis=(0, 1)) for name, value in fit.posterior.items()}
    sd = {name: np.asarray(value).std(axis=(0, 1)) for name, value in fit.posterior.items()}
    weight, loc, scale = fit.problem.priors.values()
    priors = {
        "loc": stats.norm(loc.loc, loc.scale),
        "scale": stats.lognorm(scale.scale, scale=np.exp(scale.loc)),
    }
    data = work.data
    if isinstance(data, jm.Bins):
        priors["weight"] = stats.dirichlet(weight.concentration)
        walk, arguments = jm.reference.sample_bins, (data.lower, data.upper, data.count)
        options = {"outside": data.outside}
    else:
        priors["weight_coef"] = stats.norm(0, weight.scale)
        design = np.column_stack([np.ones(len(data)), data.covariates["x"]])
        walk, arguments = jm.reference.sample_rows, (data.y, design)
        steps = {name: 2 * value[value > 0].min() for name, value in sd.items()}
        options = {"steps": steps | {"scale": 1 + 3 * (sd["scale"] / start["scale"]).min()}}

    def chain(sweeps: int, seed: int) -> np.ndarray:
        found = walk(*arguments, start=start, priors=priors, sweeps=sweeps, seed=seed, **options)
        return columns(*(found[name].reshape(sweeps, work.model.k, -1) for name in start))

    def run(_: int | None, seed: int) -> Outcome:
        began = time.perf_counter()
        chain(20, seed)
        sweeps = int(10 * WALK_SECONDS / (time.perf_counter() - began))
        began = time.perf_counter()
        draws = np.array([chain(sweeps, 2 * seed + i) for i in range(2)])
        # It is credited with a core for each chain.
        return judge((time.perf_counter() - began) / min(CORES, 2), draws)

    return Contender(run)
