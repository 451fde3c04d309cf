"""PyMC with nutpie's NUTS, on Numba, with its low-rank metric."""

import time
from dataclasses import replace

import numpy as np
import nutpie
import pyarrow
import pymc as pm
import pytensor.tensor as pt

from peers.posterior import Posterior
from peers.sampler import CORES, Request


class Nutpie:
    def __init__(self, posterior: Posterior, device: str = "cpu") -> None:
        began = time.perf_counter()
        with pm.Model() as model:
            data = {n: pm.Data(n, v, shape=np.shape(v)) for n, v in posterior.data.items()}
            point = pm.Flat("point", shape=posterior.dimension)
            pm.Potential("posterior", posterior.log_density(pt, pt.erfc, data, point))
        self._model = nutpie.compile_pymc_model(model)
        self.compilation = time.perf_counter() - began

    def sample(self, posterior: Posterior, request: Request) -> tuple[float, np.ndarray]:
        model = self._model.with_data(**posterior.data)
        if (start := request.start) is not None:
            model = replace(model, initial_point_func=lambda *_, **__: start.copy())
        began = time.perf_counter()
        trace = nutpie.sample(
            model,
            draws=request.draws,
            tune=request.warmup,
            chains=request.chains,
            cores=CORES,
            seed=request.seed,
            adaptation="low_rank",
            # Keeping nearly every direction makes the metric dense.
            mass_matrix_eigval_cutoff=1.5,
            progress_bar=False,
            return_raw_trace=True,
        )
        seconds = time.perf_counter() - began
        chains = [pyarrow.record_batch(batch)["point"] for batch in trace.get_arrow_trace()[0]]
        points = np.array([chain.flatten().to_numpy() for chain in chains])
        return seconds, points.reshape(request.chains, -1, posterior.dimension)[:, -request.draws :]
