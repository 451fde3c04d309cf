"""Whole processes on the car table: start, imports, compilation, sampling and a printed summary."""

import importlib.util
import os
import pickle
import subprocess
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path
from typing import Any

import workloads
from contenders import WARMUP, request
from judging import fit_draws
from races import Options

from jaxmix.cli.output import NOT_CONVERGED


def seconds_of(arguments: list[str], environment: dict[str, str]) -> float:
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", *arguments],
        env=os.environ | environment,
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        print(f"{' '.join(arguments)} ended with {done.returncode}: {done.stderr}", file=sys.stderr)
    if done.returncode != NOT_CONVERGED:
        done.check_returncode()
    return time.perf_counter() - began


def whole_processes(options: Options) -> dict[str, Any]:
    """The peers start at the posterior mean, and draw 2 chains of 1,000."""
    work = workloads.cars()
    posterior = workloads.for_peers(work.model, work.data)
    start = posterior.point(fit_draws(work.model.fit(work.data)).mean(axis=(0, 1)))
    table = str(files("jaxmix.examples") / "car_weights.csv")
    ours = ["jaxmix", "fit", table, "-k", "4", "--outside", "unseen", "--device", options.device]
    found: dict[str, list[float]] = {}
    for _ in range(min(options.repeats, 3)):
        with tempfile.TemporaryDirectory() as folder:
            job = Path(folder) / "job"
            job.write_bytes(pickle.dumps((posterior, request(2, WARMUP, 1000, 0, start))))
            caches = {
                "JAXMIX_CACHE": f"{folder}/jaxmix",
                "NUMBA_CACHE_DIR": f"{folder}/numba",
                "PYTENSOR_FLAGS": f"base_compiledir={folder}/pytensor",
            }
            runs = {
                "jaxmix --help": ["jaxmix", "--help"],
                "jaxmix, empty cache": ours,
                "jaxmix, second run": ours,
            }
            if "nutpie" in options.contenders and importlib.util.find_spec("nutpie"):
                runs["nutpie, empty cache"] = ["peers", "nutpie", str(job)]
            if "numpyro" in options.contenders:
                runs["numpyro"] = ["peers", "numpyro", str(job)]
            for name, arguments in runs.items():
                found.setdefault(name, []).append(seconds_of(arguments, caches))
    return {"title": "Whole processes, on the car table", "seconds": found}
