"""The engine's result for a batch of data sets, and for one of them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np

from jaxmix.inference.convergence import ConvergenceInfo, StatusCode
from jaxmix.inference.diagnostics import Diagnostics
from jaxmix.model.blocks import STATIC, Coefficients
from jaxmix.model.reporting import Parameters, sort_parameters

MIN_MODE_SHARE = 0.01
"""A separate mode with a smaller share of the draws is not reported."""


@dataclass(frozen=True)
class SamplingResult:
    """One data set's draws, (chain, draw, ...), from one frozen kernel."""

    parameters: dict[str, np.ndarray]
    is_identified: bool
    log_density: np.ndarray
    is_divergent: np.ndarray
    mode: np.ndarray
    convergence: ConvergenceInfo | None
    """None if the file that it was loaded from has no diagnostics."""
    status_code: StatusCode = StatusCode.OK
    float32_error: float | None = None
    """If the likelihood was in float32, the sd of its error at the draws, in nats."""
    stopped_early: bool = False

    @property
    def is_overdispersed(self) -> bool:
        return "concentration" in self.parameters

    def get_mode_shares(self) -> dict[int, float]:
        shares = np.bincount(self.mode.ravel()) / self.mode.size
        return {mode: float(share) for mode, share in enumerate(shares) if share >= MIN_MODE_SHARE}


class PosteriorDraws(NamedTuple):
    """Arrays are (dataset, ..., chain, draw)."""

    parameters: Parameters
    log_density: np.ndarray
    is_divergent: np.ndarray
    mode: np.ndarray


class EvidenceEstimate(NamedTuple):
    """The log of the integral of the target's density over the ordered points; (dataset,)."""

    log_integral: np.ndarray
    standard_error: np.ndarray


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PosteriorBatch:
    """Posteriors of data sets with the same parameters. Every array is (dataset, ...)."""

    dataset_index: np.ndarray
    """Each data set's position in the collection that was fitted."""
    mean: Parameters
    sd: Parameters
    convergence: ConvergenceInfo
    is_identified: np.ndarray
    status_code: np.ndarray
    mode_shares: np.ndarray
    """(dataset, mode), in decreasing order."""
    float32_error: np.ndarray
    """NaN for a data set that was fitted in float64."""
    stopped_early: np.ndarray
    poor: np.ndarray
    """1 if the fit fails the goodness-of-fit test, 0 if it passes, and NaN if it is unchecked."""
    draws: PosteriorDraws | None
    evidence: EvidenceEstimate | None
    terms: Coefficients = field(metadata=STATIC)
    """The names of each design's columns."""

    def __len__(self) -> int:
        return len(self.dataset_index)

    @property
    def is_converged(self) -> np.ndarray:
        return (self.status_code == StatusCode.OK) & (self.convergence.required_length_ratio <= 1)

    def get_result(self, row: int) -> SamplingResult:
        """Views of one data set's draws, which must have been kept."""
        assert self.draws is not None
        diagnostics = Diagnostics(*(float(v[row]) for v in self.convergence.diagnostics))
        convergence = ConvergenceInfo(diagnostics, float(self.convergence[1][row]))
        error = float(self.float32_error[row])
        parameters = sort_parameters(self.draws.parameters).items()
        return SamplingResult(
            parameters={name: np.moveaxis(v[row], (-2, -1), (0, 1)) for name, v in parameters},
            is_identified=bool(self.is_identified[row]),
            log_density=self.draws.log_density[row],
            is_divergent=self.draws.is_divergent[row],
            mode=self.draws.mode[row],
            convergence=convergence,
            status_code=StatusCode(self.status_code[row]),
            float32_error=None if np.isnan(error) else error,
            stopped_early=bool(self.stopped_early[row]),
        )
