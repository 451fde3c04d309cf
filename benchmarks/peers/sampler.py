"""What the harness asks of a peer."""

import importlib
import os
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from peers.posterior import Posterior

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
PEERS = {
    "numpyro": ("numpyro_nuts", "NumPyro"),
    "nutpie": ("nutpie_nuts", "Nutpie"),
    "cmdstan": ("cmdstan_nuts", "CmdStan"),
}


class Request(NamedTuple):
    chains: int
    warmup: int
    draws: int
    seed: int
    start: np.ndarray | None
    """None for the peer's own default."""
    compiler_options: dict | None = None
    """For XLA on the CPU."""


class Sampler(Protocol):
    compilation: float
    """The seconds that it has spent compiling."""

    def sample(self, posterior: Posterior, request: Request) -> tuple[float, np.ndarray]:
        """The seconds of warm-up and sampling, and the points (chains, draws, dimension).

        `posterior` has the shapes of the one that the sampler was made for.
        """


def load(name: str) -> Callable[..., Sampler]:
    """Raises ImportError where the peer is not installed."""
    module, kind = PEERS[name]
    return getattr(importlib.import_module(f"peers.{module}"), kind)
