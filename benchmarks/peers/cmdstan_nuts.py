"""CmdStan's NUTS with a dense metric. Its time is that of its processes, which write CSV."""

import logging
import shutil
import tempfile
import time
from pathlib import Path

import cmdstanpy
import numpy as np

from peers.posterior import Posterior
from peers.sampler import CORES, Request

try:
    cmdstanpy.cmdstan_path()
except ValueError as error:
    raise ImportError(error) from error
logging.getLogger("cmdstanpy").disabled = True


class CmdStan:
    def __init__(self, posterior: Posterior, device: str = "cpu") -> None:
        self._folder = tempfile.TemporaryDirectory()
        source = Path(__file__).with_name("bins.stan" if "count" in posterior.data else "rows.stan")
        began = time.perf_counter()
        self._model = cmdstanpy.CmdStanModel(
            stan_file=shutil.copy(source, self._folder.name),
            stanc_options={"O1": True},
            cpp_options={"STAN_NO_RANGE_CHECKS": True},
        )
        self.compilation = time.perf_counter() - began

    def sample(self, posterior: Posterior, request: Request) -> tuple[float, np.ndarray]:
        data = (
            {"caps": np.zeros(2)}
            | posterior.data
            | {
                "capped": int("caps" in posterior.data),
                "k": posterior.k,
                "n": len(posterior.data.get("count", posterior.data.get("y"))),
                "loc_terms": posterior.loc_terms,
                "truncated": int(posterior.truncated),
            }
        )
        path = Path(self._folder.name) / "data.json"
        cmdstanpy.write_stan_json(str(path), data)
        began = time.perf_counter()
        fit = self._model.sample(
            str(path),
            chains=request.chains,
            parallel_chains=CORES,
            seed=request.seed,
            inits=None if request.start is None else {"point": request.start},
            iter_warmup=request.warmup,
            iter_sampling=request.draws,
            metric="dense_e",
            sig_figs=12,
            show_progress=False,
        )
        seconds = time.perf_counter() - began
        return seconds, fit.draws()[..., -posterior.dimension :].swapaxes(0, 1)
