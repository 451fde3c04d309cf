"""Times every feature through each interface, cold and warm, at two sizes. This needs POSIX.

Cold is the first call in a new process with an empty cache. Warm is the same call again, on a copy
of the file. Other data of the same size may fall in another size class, and compile again.
"""

import multiprocessing
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cases import CASES, Case
from processes import seconds_of
from races import Options
from scaling import peak_memory

import jaxmix as jm

TIMES = (1, 10)
Steps = Iterator[tuple[str, Callable[[], Any]]]
"""Names and calls. A call may use what those before it gave."""


def _read(case: Case, path: Path, **more: str) -> Any:
    return (jm.read_rows if "y" in case.reading else jm.read_bins)(path, **case.reading, **more)


def _questions(case: Case, result: Any, folder: Path) -> Steps:
    """Those that a fit and a batch share."""
    from matplotlib import pyplot

    yield "quantiles", lambda: result.quantile([0.1, 0.5, 0.9])
    yield "Gini", result.gini
    if case.whole:
        yield "CDF", lambda: result.cdf(np.linspace(10, 60, 20))
        for name in ("mean", "mode_count", "boundaries", "predict", "classify"):
            yield name, getattr(result, name)
        if "weight" in case.model:
            yield "crossing", lambda: result.crossing("x")
        yield (
            ("evidence", result.evidence) if "overdispersed" in case.model else ("LOO", result.loo)
        )
        yield "plot", lambda: result.plot().savefig(folder / "plot.png")
        pyplot.close("all")
        yield "report", lambda: result.report(folder / "report.html")


def _python(case: Case, path: Path, options: dict[str, Any]) -> Steps:
    made, model, saved = [], jm.Mixture(**case.model), path.with_suffix(".nc")
    yield "reading", lambda: made.append(_read(case, path))
    yield "fit", lambda: made.append(model.fit(made[0], **options))
    data, fit = made
    yield "print", lambda: str(fit)
    yield from _questions(case, fit, path.parent)
    if case.whole:
        yield "to_datatree", fit.to_datatree
        yield "save", lambda: fit.save(saved)
        yield "load", lambda: jm.load(saved).summary()
    if case is CASES["bins"]:
        yield "choosing k", lambda: model.with_k(4).choose_k(data, **options)


def _batch(case: Case, path: Path, options: dict[str, Any]) -> Steps:
    made, model, out = [], jm.Mixture(**case.model), path.with_suffix("")
    yield "reading", lambda: made.append(dict(_read(case, path, by="name")))
    yield "fit", lambda: made.append(model.fit_many(made[0], **options))
    datasets, batch = made
    yield "goodness", batch.goodness
    yield from _questions(case, batch, path.parent)
    if case.whole:
        yield "fit and save", lambda: model.fit_many(datasets, out=out, **options)
        yield "load", lambda: [fit.posterior for fit in jm.load(out).values()]
    if case is CASES["bins"]:
        some = list(datasets.values())[::8]
        yield "choosing k", lambda: model.with_k(4).choose_k_many(some, **options)


def _command_line(case: Case, path: Path, options: dict[str, Any]) -> Steps:
    def run(*arguments: Any) -> Callable[[], Any]:
        words = ["jaxmix", *map(str, arguments)]
        return lambda: seconds_of(words, {"JAXMIX_CACHE": str(path.parent / "cache")})

    flags = case.model | case.reading | options
    flags = [f"--{name}" + f"={value}" * (value is not True) for name, value in flags.items()]
    out = path.with_suffix("")
    yield "fit", run("fit", path, *flags, "--out", out)
    if case.whole:
        score = "evidence" if "overdispersed" in case.model else "loo"
        yield "quantities", run("show", out, "-q", "quantile=0.1,0.5,0.9", "-q", "gini")
        yield score.replace("loo", "LOO"), run("show", out, "-q", score)
        yield "report", run("show", out, "--report", path.with_suffix(".html"))
    if case is CASES["bins"]:
        yield "reading", run("bins", path)
        yield "plot", run("show", out, "--plot", path.with_suffix(".png"))
        yield "choosing k", run("fit", path, *flags, "-k", "1-4")


INTERFACES = {"python": _python, "command-line": _command_line, "batch": _batch}
NOT_AFTER = ("reading", "fit", "fit and save", "choosing k")


def _alone(interface: str, name: str, paths: list[Path], options: Options) -> dict[str, Any]:
    """Each step's seconds on each of the files, and the peak memory."""
    import matplotlib

    matplotlib.use("agg")
    warnings.simplefilter("ignore", jm.PriorWarning)
    case, seconds = CASES[name], dict[str, list[float]]()
    flags = {"kernel": case.kernel, "device": options.device, "precision": options.precision}
    for path in paths:
        for step, call in INTERFACES[interface](case, path, flags):
            began = time.perf_counter()
            call()
            seconds.setdefault(step, []).append(time.perf_counter() - began)
    return {"seconds": seconds} | peak_memory(children=interface == "command-line")


def _table(interface: str, case: Case, times: int, rng: np.random.Generator) -> pd.DataFrame:
    """A batch grows in the number of its data sets."""
    if interface != "batch":
        return case.table(rng, times)
    return pd.concat(case.table(rng, 1).assign(name=i) for i in range(case.datasets * times))


def _summary(usual: dict[str, Any], large: dict[str, Any]) -> dict[str, Any]:
    both = usual["seconds"], large["seconds"]
    after = [
        (own[step][0] / own["fit"][0], step)
        for own in both
        for step in own
        if step not in NOT_AFTER
    ]
    # A step of a few milliseconds is mostly noise.
    growth = max((both[1][step][1] / max(both[0][step][1], 0.02), step) for step in both[0])
    row = {
        "Fit, cold": both[0]["fit"][0],
        "Warm": both[0]["fit"][1],
        "Ten times, cold": both[1]["fit"][0],
        "Ten times, warm": both[1]["fit"][1],
        "Slowest step after it, against a cold fit": "{:.2f} ({})".format(*max(after))
        if after
        else "",
        "Most growth": "{:.1f} ({})".format(*growth),
    }
    return row | {"Peak memory, GB": large["Peak memory, GB"]}


def everything(options: Options) -> dict[str, Any]:
    """The data are new in every run."""
    rng, rows, steps = np.random.default_rng(), [], {}
    for interface, name in product(options.interfaces, options.cases):
        found = []
        for times in TIMES:
            with tempfile.TemporaryDirectory() as folder:
                paths = [Path(folder) / f"{state}.csv" for state in ("cold", "warm")]
                table = _table(interface, CASES[name], times, rng)
                for path in paths:
                    table.to_csv(path, index=False)
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    found.append(pool.apply(_alone, (interface, name, paths, options)))
            shown = (f"{s} {a:.2f}/{b:.2f}" for s, (a, b) in found[-1]["seconds"].items())
            print(f"{interface}, {name}, {times} times:", ", ".join(shown), file=sys.stderr)
        steps[f"{interface}, {name}"] = found
        rows.append(
            {"Interface": interface, "Case": f"{name}, {CASES[name].size}"} | _summary(*found)
        )
    return {"title": "Every feature, in seconds", "rows": rows, "steps": steps}
