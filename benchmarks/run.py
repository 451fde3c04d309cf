"""Times jaxmix against general samplers, and writes results.json, results.md and results.png.

    python benchmarks/run.py                 # everything
    python benchmarks/run.py cars traffic    # some workloads

Peers that are not installed are left out. The data are simulated, apart from the car table, unless
JAXMIX_DATA names the folder of the real files. docs/performance.md gives the method.
"""

import argparse
import json
import platform
import warnings
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import answers
import features
import jax
import processes
import races
import report
import scaling
import workloads
from cases import CASES
from contenders import NAMES
from peers.sampler import CORES

import jaxmix as jm

WORKLOADS: dict[str, Callable[[races.Options], dict[str, Any]]] = {
    "cars": lambda options: races.single(workloads.cars(), options),
    "cars-default": lambda options: races.single(workloads.cars_default(), options),
    "traffic": lambda options: races.single(workloads.traffic(), options),
    "large": lambda options: races.single(workloads.large(), options),
    "counties": races.batch,
    "processes": processes.whole_processes,
    "densities": scaling.densities,
    "chains": scaling.chains,
    "tables": scaling.tables,
    "rows": scaling.rows,
    "components": scaling.components,
    "families": scaling.families,
    "county-answers": answers.for_counties,
    "features": features.everything,
}
PACKAGES = ["jaxmix", "jax", "blackjax", "numpy", "numpyro", "pymc", "nutpie", "cmdstanpy"]


def machine(device: str) -> dict[str, Any]:
    versions = {d.name.lower(): d.version for d in metadata.distributions()}
    cpus = Path("/proc/cpuinfo")
    lines = cpus.read_text().splitlines() if cpus.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "processor": models[0] if models else platform.processor(),
        "cores": CORES,
        "device": jax.devices(device)[0].device_kind,
        "python": platform.python_version(),
        **{name: versions[name] for name in PACKAGES if name in versions},
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--contenders", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--device", choices=["cpu", "gpu"], default=jax.default_backend())
    parser.add_argument("--precision", choices=["float64", "float32"], default="float64")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--tables", type=int, help="counties that jaxmix fits; all by default")
    parser.add_argument("--sample", type=int, default=60, help="counties that the peers fit")
    for name, choices in {"cases": CASES, "interfaces": features.INTERFACES}.items():
        every = list(choices)
        parser.add_argument(
            f"--{name}", nargs="+", choices=every, default=every, help="of features"
        )
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"))
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"unknown workload {unknown.pop()!r}")
    if not 1 <= arguments.repeats <= min(arguments.sample, arguments.tables or 3221):
        parser.error("--repeats must be at least 1, and at most --sample and --tables")
    options = races.Options(*(getattr(arguments, name) for name in races.Options._fields))
    warnings.simplefilter("ignore", jm.ConvergenceWarning)
    warnings.simplefilter("ignore", jm.PoorFitWarning)
    out, about = arguments.out, machine(options.device)
    out.mkdir(parents=True, exist_ok=True)

    results, text = {}, [", ".join(f"{name} {value}" for name, value in about.items()) + "\n"]
    print(text[0])
    for name in arguments.workloads or WORKLOADS:
        results[name] = WORKLOADS[name](options)
        text.append(report.markdown(results[name]))
        print(text[-1], flush=True)
        whole = {"machine": about, "options": options._asdict(), "results": results}
        (out / "results.json").write_text(json.dumps(whole, indent=1))
        (out / "results.md").write_text("\n".join(text))
        if raced := [result for result in results.values() if "contenders" in result]:
            report.chart(raced, out / "results.png")


if __name__ == "__main__":
    main()
