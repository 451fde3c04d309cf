"""How jaxmix's speed changes with the size of the job. All data but the cars are simulated."""

import multiprocessing
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import workloads
from judging import fit_draws, judge
from races import Options
from scipy.special import erfc, ndtr

import jaxmix as jm
from jaxmix.arrays import take_datasets
from jaxmix.execution.devices import get_profile
from jaxmix.execution.programs import get_compiler_options
from jaxmix.families import FAMILIES
from jaxmix.inference.density import compute_value_and_gradient
from jaxmix.model.batch import prepare_dataset


def timed(run: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """The median seconds after a first call, which compiles, and the last result."""
    seconds = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        result = run()
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds[1:])), result


def _loop(step: Callable, data: Any, x: np.ndarray, options: Options) -> float:
    """The seconds for one `step(data, x)`, in a compiled loop in which each depends on the last."""

    def many(data: Any, x: jax.Array, n: int) -> jax.Array:
        def body(_: int, x: jax.Array) -> jax.Array:
            return x + (1e-30 * jax.lax.optimization_barrier(step(data, x))).astype(x.dtype)

        return jax.lax.fori_loop(0, n, body, x)

    program = jax.jit(many, compiler_options=get_compiler_options(options.device))
    with jax.enable_x64(True):
        data, x = jax.device_put((data, x), jax.devices(options.device)[0])
        n = int(1 + 0.05 / timed(lambda: program(data, x, 4).block_until_ready(), 1)[0] * 4)
        return timed(lambda: program(data, x, n).block_until_ready(), options.repeats)[0] / n


def _calls(work: workloads.Workload) -> dict[str, int]:
    """The special functions that the textbook formula calls for one point."""
    k, n = work.model.k, len(work.data)
    return (
        {"erfc": k * (n + 1), "log": n}
        if isinstance(work.data, jm.Bins)
        else {"exp": 2 * k * n - n, "log": n}
    )


def densities(options: Options) -> dict[str, Any]:
    """On one core, at jaxmix's own width. NumPy takes one point at a time, as its sampler does."""
    values = np.random.default_rng(0).uniform(0.1, 3, 4096 if options.device == "cpu" else 2**22)
    functions = {"erfc": jax.lax.erfc, "exp": jnp.exp, "log": jnp.log}
    each = {
        name: _loop(lambda _, x, f=f: f(x), None, values.astype(options.precision), options)
        / len(values)
        for name, f in functions.items()
    }
    rows = []
    for work in (workloads.cars(), workloads.traffic(), workloads.large()):
        problem = prepare_dataset(work.model, work.data, get_profile(options.device).sizes)
        target = take_datasets(problem.target.to_precision(options.precision), 0)
        shape = target.transform.dimension, target.batch_size
        points = np.random.default_rng(0).normal(0, 0.5, shape)
        value = (
            _loop(lambda t, x: t.compute_log_density(x), target, points, options)
            / target.batch_size
        )
        both = _loop(lambda t, x: sum(compute_value_and_gradient(t, x)), target, points, options)
        plain = workloads.for_peers(work.model, work.data)
        arguments = np, erfc, plain.data, np.zeros(plain.dimension)
        numpy, _ = timed(lambda p=plain, a=arguments: p.log_density(*a), 21)
        rows.append(
            {
                "Workload": work.title.replace(", 100,000 ESS", ""),
                "jaxmix": 1 / value,
                "With the gradient": target.batch_size / both,
                "NumPy": 1 / numpy,
                "Times NumPy": numpy / value,
                "Time against JAX's erfc, exp and log alone": value
                / sum(each[name] * count for name, count in _calls(work).items()),
            }
        )
    return {"title": "Log densities a second", "rows": rows}


def _fit(model: jm.Mixture, data: Any, options: Options, **size: Any) -> dict[str, Any]:
    where = {"device": options.device, "precision": options.precision}
    seconds, fit = timed(lambda: model.fit(data, **where, **size), min(options.repeats, 3))
    return {"Seconds": seconds, "ESS/s": judge(seconds, fit_draws(fit)).ess / seconds}


def chains(options: Options) -> dict[str, Any]:
    work, rows = workloads.cars(), []
    for count in (1, 8, 64, 512, 4096):
        where = {"device": options.device, "precision": options.precision}
        size = {"chains": count, "draws": 2**18 // count}
        seconds, _ = timed(lambda s=size | where: work.model.fit(work.data, **s), 3)
        rows.append({"Chains": f"{count:,}", "Seconds": seconds, "Draws/s": 2**18 / seconds})
    return {"title": "Chains: 262,144 draws in all, for the cars", "rows": rows}


def _table(k: int, seed: int = 0) -> jm.Bins:
    """1,000 counts for each of k normals, 4 sds apart, in 8 bins for each."""
    rng = np.random.default_rng(seed)
    edges = np.r_[-np.inf, np.linspace(-3, 4 * k - 1, 8 * k - 1), np.inf]
    cdf = ndtr(edges[:, None] - 4 * np.arange(k)) @ rng.dirichlet(np.full(k, 10))
    return jm.Bins(edges[:-1], edges[1:], rng.multinomial(1000 * k, np.diff(cdf)))


def components(options: Options) -> dict[str, Any]:
    rows = [{"Components": k} | _fit(jm.Mixture(k), _table(k), options) for k in (1, 2, 4, 8, 16)]
    return {"title": "Components: a default fit of 8 bins for each", "rows": rows}


def families(options: Options) -> dict[str, Any]:
    """Each on 5,000 counts of its own kind, from two components, in the same bins."""
    rows: list[dict[str, Any]] = []
    edges = np.r_[-np.inf, np.unique(np.geomspace(1, 150, 28).round()) - 0.5, np.inf]
    for name in [*FAMILIES, "student_t(4)"]:
        model = jm.Mixture(2, family=name)
        logs = {"loc": np.log([4 if model.families[0].scaled else 2, 40]), "scale": 0.25}
        truth = logs if model.families[0].positive else {"loc": [10, 50], "scale": [3, 10]}
        bins = model.simulate(truth | {"weight": [0.4, 0.6]}, 5000, edges=edges)
        where = {"device": options.device, "precision": options.precision}
        seconds, fit = timed(partial(model.fit, bins, **where), options.repeats)
        rows.append({"Family": name, "Seconds": seconds, "Converged": fit.converged})
        rows[-1]["Times the normal's"] = seconds / rows[0]["Seconds"]
    return {"title": "Families: a default fit of two components", "rows": rows}


def tables(options: Options) -> dict[str, Any]:
    rows, model = [], jm.Mixture(2)
    for count in (1, 16, 256, 2048):
        some = [_table(2, seed) for seed in range(count)]
        where = {"device": options.device, "precision": options.precision}
        seconds, _ = timed(lambda s=some, w=where: model.fit_many(s, **w), 1)
        rows.append({"Tables": f"{count:,}", "Seconds": seconds, "Tables/s": count / seconds})
    return {"title": "Data sets: `fit_many` on tables of two normals", "rows": rows}


def _rows_alone(count: int, options: Options) -> dict[str, Any]:
    work = workloads.large(count)
    return _fit(work.model, work.data, options._replace(repeats=1)) | peak_memory()


def peak_memory(children: bool = False) -> dict[str, float]:
    import resource

    peak = resource.getrusage(
        resource.RUSAGE_CHILDREN if children else resource.RUSAGE_SELF
    ).ru_maxrss
    return {"Peak memory, GB": peak * (1 if sys.platform == "darwin" else 1024) / 1e9}


def rows(options: Options) -> dict[str, Any]:
    """Each in a process of its own, so that its memory can be measured. This needs POSIX."""
    found = []
    for count in (2000, 20_000, 200_000, 2_000_000):
        with multiprocessing.get_context("forkserver").Pool(1) as pool:
            found.append({"Rows": f"{count:,}"} | pool.apply(_rows_alone, (count, options)))
    return {"title": "Rows: a default fit of three regressions", "rows": found}
