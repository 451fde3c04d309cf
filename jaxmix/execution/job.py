"""One model's work on data sets: from the user's options to the host loop."""

from collections.abc import Generator, Hashable, Mapping, Sequence, Sized
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from jaxmix.arrays import take_datasets
from jaxmix.data.rows import Data
from jaxmix.errors import InputError
from jaxmix.execution.attempt import OutputConfig
from jaxmix.execution.backends import DaskBackend, LocalBackend, create_workspace
from jaxmix.execution.context import AttemptContext, ProgressCallback, ignore_progress
from jaxmix.execution.convergence import check_convergence
from jaxmix.execution.devices import (
    DeviceId,
    get_device,
    get_profile,
    is_gpu_faster,
    select_devices,
    single_threaded_blas,
)
from jaxmix.execution.loop import NO_DENSITY_MESSAGE, BatchRun
from jaxmix.execution.preparation import Failure
from jaxmix.execution.search import ModeSearch
from jaxmix.execution.subsample_search import run_first_search
from jaxmix.inference.config import SamplerConfig
from jaxmix.inference.convergence import ConvergenceInfo
from jaxmix.inference.diagnostics import Diagnostics
from jaxmix.inference.kernels import KERNELS
from jaxmix.inference.modes import Modes
from jaxmix.model.batch import ProblemBatch, prepare_dataset
from jaxmix.model.specification import Specification, checked_seed, whole_number
from jaxmix.posterior.batch import PosteriorBatch, SamplingResult
from jaxmix.prng import derive_dataset_seeds

MAX_DRAWS = 20_000_000
"""Over all the chains of a fit."""
SINGLE_DATASET_NAME = "\0"
"""The name from which a data set that is fitted by itself gets its seed."""
MODE_ROUNDS_WITHOUT_IMPROVEMENT = 3
"""No chains follow a search for the mode alone that could come across a higher one."""


def choose_chain_count(ess: int, draws: int | None, platform: str) -> int:
    """R-hat needs about 200 ESS from each chain, so more chains would only add work.

    A GPU takes as many as that allows, since a step costs it the same for few chains as for many.
    """
    count = 8 if draws or 600 < ess <= 10_000 else 4 if ess <= 600 else 64
    return max(count, 2 ** (ess // 500).bit_length()) if platform == "gpu" and not draws else count


def select_job_devices(device: Any, datasets: Mapping) -> list[Any]:
    """For `device=None`, by the size of the job, which is estimated from its first data set."""
    size = 0
    if device is None and not is_gpu_faster(len(datasets), 0):
        with suppress(Exception):
            size = len(first) if isinstance(first := next(iter(datasets.values())), Sized) else 0
    return select_devices(device, is_gpu_faster(len(datasets), size * len(datasets)))


@dataclass(frozen=True)
class Job:
    model: Specification
    options: SamplerConfig
    seed: int
    backend: LocalBackend | DaskBackend
    overdispersed: Mapping[Hashable, bool] = field(default_factory=dict)
    """The likelihoods that are already decided, by data set's name, if the model's is "auto"."""

    @classmethod
    def from_options(
        cls,
        model: Specification,
        datasets: Mapping,
        seed: int | None,
        ess: int,
        chains: int | None,
        draws: int | None,
        kernel: str,
        device: Any,
        precision: str,
        client: Any = None,
    ) -> Self:
        if kernel not in KERNELS:
            raise InputError(f"unknown kernel {kernel!r}; choose from {', '.join(KERNELS)}")
        if precision not in ("float64", "float32"):
            raise InputError(f'precision must be "float64" or "float32", not {precision!r}')
        ess = whole_number("ess", ess, 1, 1_000_000)
        if draws is not None:
            draws = whole_number("draws", draws, 1, MAX_DRAWS)
        backend: LocalBackend | DaskBackend = (
            DaskBackend(client, device)
            if client
            else LocalBackend(select_job_devices(device, datasets))
        )
        if chains is None:
            chains = choose_chain_count(ess, draws, backend.platform)
        chains = whole_number("chains", chains, 1, 16_384)
        if chains * (draws or 1) > MAX_DRAWS:
            raise InputError(f"chains times draws must be at most {MAX_DRAWS:,}")
        seed = checked_seed(int(np.random.default_rng().integers(2**63)) if seed is None else seed)
        return cls(model, SamplerConfig(ess, chains, draws, kernel, precision), seed, backend)

    @property
    def device(self) -> DeviceId | None:
        """Where quantities of this job's fits are computed. None leaves that to the device rule."""
        if isinstance(self.backend, DaskBackend):
            return None
        return DeviceId(self.backend.platform, self.backend.devices[0].id)

    def fit_datasets(
        self,
        datasets: Mapping,
        names: Sequence[Hashable],
        index: np.ndarray,
        output: OutputConfig,
        report_progress: ProgressCallback = ignore_progress,
    ) -> Generator[PosteriorBatch | Failure, None, None]:
        """The results for `names[index]`, as they finish. Closing the generator stops the work."""
        seeds = np.zeros(len(names), np.uint64)
        seeds[index] = derive_dataset_seeds(self.seed, map(names.__getitem__, index.tolist()))
        groups = [(self.model, index)]
        if self.overdispersed:
            decided = np.array([self.overdispersed.get(names[i], -1) for i in index.tolist()])
            groups = [(self.model, index[decided == -1])]
            groups += [
                (self.model.with_overdispersion(b), index[decided == b]) for b in (False, True)
            ]
        arguments = self.options, output, self.backend, report_progress
        return BatchRun(groups, datasets, names, seeds, *arguments).run()

    def fit_dataset(
        self, data: Data, output: OutputConfig, report_progress: ProgressCallback = ignore_progress
    ) -> PosteriorBatch:
        """A batch of one, whose failure is raised."""
        datasets, names = {SINGLE_DATASET_NAME: data}, [SINGLE_DATASET_NAME]
        with closing(
            self.fit_datasets(datasets, names, np.arange(1), output, report_progress)
        ) as results:
            result = next(results)
        if isinstance(result, Failure):
            raise result.error
        return result


def find_best_mode(
    model: Specification, data: Data, seed: int, device: Any
) -> tuple[ProblemBatch, Modes, bool]:
    """The problem; its modes, without a data-set axis; and whether the best one is confirmed."""
    device = select_job_devices(device, {SINGLE_DATASET_NAME: data})[0]
    context = _create_context(model, data, checked_seed(seed), device)
    search = ModeSearch(context)
    with single_threaded_blas:
        run_first_search(search, MODE_ROUNDS_WITHOUT_IMPROVEMENT)
        if search.info.best_log_density[0] == -np.inf:
            raise InputError(NO_DENSITY_MESSAGE)
        if len(search.find_overdispersed(context.all_indices)):
            return find_best_mode(model.with_overdispersion(True), data, seed, device)
        search.measure_curvature(context.all_indices)
    modes = take_datasets(context.workspace.get_field("modes", context.all_indices), 0)
    return context.problem, modes, bool(search.is_confirmed[0])


def check_result_convergence(
    model: Specification, data: Data, result: SamplingResult, ess: int, device: DeviceId | None
) -> ConvergenceInfo:
    """For a fit that was saved without diagnostics, as the first release did with `draws`."""
    context = _create_context(model, data, 0, get_device(device))
    parameters = {n: np.moveaxis(v, (0, 1), (-2, -1))[None] for n, v in result.parameters.items()}
    context.workspace.set_field("parameters", parameters)
    info = check_convergence(context, context.all_indices, np.array([result.is_identified]), ess)
    diagnostics = Diagnostics(*(values.item() for values in info.diagnostics))
    return ConvergenceInfo(diagnostics, info.required_length_ratio.item())


def _create_context(model: Specification, data: Data, seed: int, device: Any) -> AttemptContext:
    problem = prepare_dataset(model, data, get_profile(device.platform).sizes)
    seeds = derive_dataset_seeds(seed, [SINGLE_DATASET_NAME])
    return AttemptContext(create_workspace(1, device), problem, seeds)
