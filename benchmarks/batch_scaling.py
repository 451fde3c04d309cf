"""Time and peak memory of `jaxmix fit --by --out`, as the number of tables grows.

    python benchmarks/batch_scaling.py 3000 30000

Each table is simulated: 2,000 counts from two normals, in 16 bins. The time is the whole process's,
with its start and its compilation. The memory is summed over it and its workers.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from scipy.special import ndtr


def simulate(count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    edges = np.r_[-np.inf, np.linspace(-3, 9, 15), np.inf]
    share, second = rng.uniform(0.2, 0.8, (count, 1)), rng.uniform(4, 6, (count, 1))
    mass = np.diff(share * ndtr(edges) + (1 - share) * ndtr((edges - second) / 1.3))
    return pd.DataFrame(
        {
            "table": np.repeat(np.arange(count), 16),
            "lower": np.tile(edges[:-1], count),
            "upper": np.tile(edges[1:], count),
            "count": rng.multinomial(2000, mass).ravel(),
        }
    )


def measure(count: int, folder: Path) -> None:
    source, out = folder / "tables.csv", folder / "out"
    simulate(count).to_csv(source, index=False)
    command = [sys.executable, "-m", "jaxmix", "fit", str(source), "-k", "2", "--by", "table"]
    command += ["--no-cache"]
    start, peak = time.perf_counter(), 0
    with psutil.Popen([*command, "--out", str(out)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.2)
    seconds = time.perf_counter() - start
    ok = (pd.read_csv(out / "summary.csv")["status"] == "ok").sum()
    disk = sum(path.stat().st_size for path in out.rglob("*"))
    print(
        f"{count:,} tables: {ok:,} ok, {seconds:.0f} s ({1000 * seconds / count:.1f} ms each), "
        f"peak memory {peak / 1e9:.2f} GB, {disk / 1e9:.2f} GB on disk",
        flush=True,
    )


if __name__ == "__main__":
    for argument in sys.argv[1:] or ["3000"]:
        with tempfile.TemporaryDirectory() as name:
            measure(int(argument), Path(name))
