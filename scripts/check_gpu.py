"""Runs the correctness checks and the benchmarks on a GPU, offline, in under 10 minutes.

    python scripts/check_gpu.py OUT

It uses the packages that are installed, and jaxmix from this clone. It needs pytest and mpmath
beside jaxmix's own dependencies. Each step's output goes to OUT. A step that overruns its share of
the time is stopped and counts as failed, and the others still run.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SECONDS = 560


def steps(device: str, out: Path) -> dict[str, tuple[int, list[str]]]:
    """Each with its share of the time that is left, and its arguments to Python."""
    tests = ["-m", "pytest", "-q", "-o", "addopts=", "-p", "no:cacheprovider"]
    race = ["benchmarks/run.py", "--device", device, "--repeats", "3", "--contenders", "jaxmix"]
    throughput = ["benchmarks/throughput.py", "--device", device, "--no-draws"]
    return {
        "likelihoods": (1, [*tests, "tests/test_likelihood.py"]),
        "posteriors": (2, [*tests, "tests/test_published.py", "-k", "auto or crossing"]),
        "float32": (2, [*tests, "tests/test_accelerators.py", "-k", "float32 and not fleet"]),
        "single-fits": (2, [*race, "numpyro", "--out", f"{out}/single-fits", "cars", "traffic"]),
        "easy-tables": (2, [*throughput, "easy", *(["--tables", "32768"] * (device == "gpu"))]),
        "counties": (3, [*throughput, "counties", *(["--tables", "64"] * (device == "cpu"))]),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu", help="cpu rehearses it")
    arguments = parser.parse_args()
    out = arguments.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "PYTHONUNBUFFERED": "1",
        # With the GPU named first, JAX fails where there is none instead of using the CPU.
        "JAX_PLATFORMS": "cuda,cpu" if arguments.device == "gpu" else "cpu",
        # Small fits would otherwise stay on the CPU.
        "JAX_DEFAULT_DEVICE": arguments.device,
    }
    probe = [sys.executable, "-c", f"import jax; print(jax.devices({arguments.device!r}))"]
    deadline = time.monotonic() + SECONDS
    if subprocess.run(probe, env=environment, stderr=subprocess.DEVNULL).returncode:
        parser.error(f"JAX finds no {arguments.device}")

    waiting, failed = steps(arguments.device, out), False
    for name, (share, command) in list(waiting.items()):
        began = time.monotonic()
        # A step may take twice its share, since most take less.
        part = min(1, 2 * share / sum(other for other, _ in waiting.values()))
        del waiting[name]
        with open(out / f"{name}.log", "w") as log:
            try:
                status = subprocess.run(
                    [sys.executable, *command],
                    cwd=ROOT,
                    env=environment,
                    stdout=log,
                    stderr=log,
                    timeout=part * (deadline - began),
                ).returncode
                verdict = "FAILED" if status else "passed"
            except subprocess.TimeoutExpired:
                verdict = "RAN OUT OF TIME"
        failed |= verdict != "passed"
        print(f"== {name}: {verdict} in {time.monotonic() - began:.0f} s")
        print(*(out / f"{name}.log").read_text().splitlines()[-20:], sep="\n", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
