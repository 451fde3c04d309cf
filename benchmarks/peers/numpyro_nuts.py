"""NumPyro's NUTS with a dense metric, as one compiled loop without its `MCMC` driver.

On the CPU each chain has a thread; on a GPU the chains are vectorised.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc
from numpyro.infer.hmc import hmc

from peers.posterior import Posterior
from peers.sampler import CORES, Request


class NumPyro:
    def __init__(self, posterior: Posterior, device: str = "cpu") -> None:
        self.log_density: Callable = partial(posterior.log_density, jnp, erfc)
        self.device, self.compilation = jax.devices(device)[0], 0.0
        self._programs: dict[tuple, Callable] = {}

    def sample(self, posterior: Posterior, request: Request) -> tuple[float, np.ndarray]:
        rng = np.random.default_rng(request.seed)
        starts = rng.uniform(-2, 2, (request.chains, posterior.dimension))
        if request.start is not None:
            starts[:] = request.start
        seeds = rng.integers(2**31, size=request.chains)
        on_cpu = self.device.platform == "cpu"
        calls = list(zip(starts, seeds, strict=True)) if on_cpu else [(starts, seeds)]
        with jax.enable_x64(True):
            data = jax.device_put(posterior.data, self.device)
            program = self._program(request, data, *calls[0])

        def run(call: tuple) -> np.ndarray:
            with jax.enable_x64(True):
                return np.asarray(program(data, *call))

        began = time.perf_counter()
        with ThreadPoolExecutor(CORES) as pool:
            points = np.array(list(pool.map(run, calls)))
        seconds = time.perf_counter() - began
        return seconds, points.reshape(request.chains, -1, posterior.dimension)[:, request.warmup :]

    def _program(self, request: Request, *arguments: Any) -> Callable:
        def chain(data: dict, start: jax.Array, seed: jax.Array) -> jax.Array:
            init, step = hmc(lambda point: -self.log_density(data, point), algo="NUTS")
            state = init(
                start,
                request.warmup,
                dense_mass=True,
                # The default shrinks the metric towards 1e-3, far above these posterior variances.
                regularize_mass_matrix=request.start is None,
                rng_key=jax.random.key(seed, impl="philox4x32"),
            )

            def draw(state: Any, _: None) -> tuple:
                state = step(state)
                return state, state.z

            return jax.lax.scan(draw, state, length=request.warmup + request.draws)[1]

        key = (*request[:3], request.start is None)
        if key not in self._programs:
            began, on_cpu = time.perf_counter(), self.device.platform == "cpu"
            lowered = jax.jit(chain if on_cpu else jax.vmap(chain, (None, 0, 0))).lower(*arguments)
            self._programs[key] = lowered.compile(request.compiler_options if on_cpu else None)
            self.compilation = self.compilation or time.perf_counter() - began
        return self._programs[key]
