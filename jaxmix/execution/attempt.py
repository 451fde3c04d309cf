"""One attempt at a chunk of data sets: search, build proposals, sample, and judge the draws.

A data set that fails an attempt is handed back for the next, which works harder at every step.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxmix.arrays import take_datasets
from jaxmix.execution.context import AttemptContext, ignore_progress
from jaxmix.execution.programs import get_program
from jaxmix.execution.sampling import ChainSampler
from jaxmix.execution.search import ModeSearch, assign_rows
from jaxmix.execution.subsample_search import run_first_search
from jaxmix.execution.warmup import (
    adapt_mixture_proposals,
    adapt_without_tempering,
    build_laplace_proposals,
)
from jaxmix.execution.workspace import INFO, Scope
from jaxmix.inference import draws, mode_assignment, precision
from jaxmix.inference.adaptation import PreviousAttempt
from jaxmix.inference.components import create_empty_components
from jaxmix.inference.config import PilotConfig, SamplerConfig
from jaxmix.inference.convergence import StatusCode
from jaxmix.inference.modes import Modes
from jaxmix.inference.proposal import MAX_PROPOSAL_COMPONENTS
from jaxmix.model.batch import ProblemBatch
from jaxmix.model.binned_target import BinnedTarget
from jaxmix.posterior.batch import EvidenceEstimate, PosteriorBatch, PosteriorDraws

PILOT_ATTEMPT = -1
"""The index of the short attempt that precedes those in `SamplingConfig.effort_levels`."""


@dataclass(frozen=True)
class OutputConfig:
    keep_draws: bool = True
    estimate_evidence: bool = False
    check_goodness: bool = False
    """Single tables are checked here. For other data, the caller gets the draws to check."""


class RetainedState(NamedTuple):
    """What a failed attempt hands to the next."""

    modes: Modes
    previous: PreviousAttempt


class AttemptResult(NamedTuple):
    """Indices are into the chunk, as is `posterior.dataset_index`."""

    posterior: PosteriorBatch | None
    retry_index: np.ndarray
    retained: RetainedState | None
    """For `retry_index`."""
    float64_index: np.ndarray
    """The data sets that must start again in float64."""
    overdispersed_index: np.ndarray
    """Those that must start again with the Dirichlet-multinomial likelihood."""
    impossible_index: np.ndarray
    """Those at which no start had any density."""


def get_first_attempt(problem: ProblemBatch, options: SamplerConfig, config: PilotConfig) -> int:
    target = problem.target
    is_multinomial = isinstance(target, BinnedTarget) and problem.anchors.is_histogram
    is_multinomial &= problem.overdispersed is not True
    is_small = target.transform.dimension <= config.max_dimension
    return PILOT_ATTEMPT if is_multinomial and is_small and options.kernel == "auto" else 0


class Attempt:
    def __init__(
        self, context: AttemptContext, options: SamplerConfig, output: OutputConfig
    ) -> None:
        self.context, self.workspace, self.config = context, context.workspace, context.config
        self.options, self.output = options, output
        self.is_pilot = context.attempt_index == PILOT_ATTEMPT
        effort_levels = self.config.sampling.effort_levels
        self.effort = 0 if self.is_pilot else effort_levels[context.attempt_index]
        self.is_last = context.attempt_index == len(effort_levels) - 1
        self.search = ModeSearch(context)
        self.sampler = ChainSampler(context, options)
        self.uses_laplace = np.zeros(len(context.seed), bool)
        self.is_smooth = np.zeros(len(context.seed), bool)
        """Whether this is a first attempt at a unimodal posterior."""
        self.float32_error = np.full(len(context.seed), np.nan)
        if context.precision == "float32":
            self.workspace.set_field("float64_target", context.problem.target)

    def run(self, retained: RetainedState | None) -> AttemptResult:
        all_indices, is_float32 = self.context.all_indices, self.context.precision == "float32"
        self._precompile(Attempt._dry_run_laplace, len(all_indices))
        index = self._search_modes(retained)
        has_mode = np.isin(all_indices, index) | self.is_pilot
        overdispersed = self.search.find_overdispersed(index[: 0 if self.effort else None])
        index = np.setdiff1d(index, overdispersed)
        if is_float32 and not self.effort and len(index):
            # An early look, close to the best mode, spares a hopeless fit.
            inputs = [
                self.context.derive_seeds("float32"),
                "modes",
                self.context.problem.target.sample_size,
            ]
            index = self._check_float32(index, precision.draw_points_near_mode, inputs)
        sampled = self._sample(index)

        status_code = self._get_status_codes()
        is_valid = self._is_valid()
        stopped_early = ~is_valid & ~self.sampler.info.is_identified & self._may_stop_early()
        is_final = is_valid | stopped_early | self.is_last
        finished, retry = sampled[is_final[sampled]], sampled[~is_final[sampled]]
        if is_float32:
            finished = finished[is_valid[finished] & (status_code[finished] == StatusCode.OK)]
            if len(finished):
                finished = self._check_float32(finished, precision.select_draws, ["draws"])
        if self.is_pilot:
            # The full search may yet find a mode that fits.
            retry, overdispersed = np.setdiff1d(all_indices, finished), overdispersed[:0]
        unresolved = np.setdiff1d(all_indices, np.concat([finished, retry, overdispersed]))
        return AttemptResult(
            self._build_posterior(finished, status_code, stopped_early) if len(finished) else None,
            retry,
            self._retain_state(retry) if len(retry) and not self.is_pilot else None,
            unresolved if is_float32 else unresolved[:0],
            overdispersed,
            unresolved[:0] if is_float32 else all_indices[~has_mode],
        )

    def _search_modes(self, retained: RetainedState | None) -> np.ndarray:
        """Returns the data sets that are worth sampling."""
        search, index = self.search, self.context.all_indices
        self.context.report_progress("Searching further" if self.effort else "Searching", None)
        if self.is_pilot:
            search.run_pilot_round()
            pilot, anchors = self.config.pilot, self.context.problem.anchors
            size = anchors.count[:, 0] + 2 * self.context.dimension
            fits_table = search.info.best_log_density > -pilot.max_log_density_deficit * size
            return index[fits_table & (search.info.best_mode_count >= pilot.min_best_mode_count)]
        if retained is None:
            run_first_search(search, 1)
        else:
            search.set_modes(retained.modes)
            self.workspace.set_field("previous", retained.previous)
            search.search_from_draws(retained.previous)
            search.run_rounds(index, 1 + self.effort, "full")
        return index[search.info.best_log_density > -np.inf]

    def _sample(self, index: np.ndarray) -> np.ndarray:
        """Try the Laplace proposal where it may suffice, and otherwise an adapted mixture.

        Returns the data sets that have draws.
        """
        curvature = self.search.measure_curvature(index)
        self.is_smooth = curvature.is_unimodal & (self.effort == 0)
        is_isolated = self.is_smooth & curvature.is_isolated
        max_growth = self.config.sampling.max_growth << self.effort
        self.context.report_progress("Warming up", None)
        candidates = index[is_isolated[index] & (self.options.kernel == "auto")]
        if len(candidates):
            candidates = self._build_laplace_proposals(candidates)
        if len(candidates):
            candidates = self.sampler.sample_with_laplace(candidates, max_growth)
            self.uses_laplace[candidates] = self._is_valid()[candidates]
        if self.is_pilot:
            return np.flatnonzero(self.uses_laplace)
        if len(others := index[~self.uses_laplace[index]]):
            self._precompile(Attempt._dry_run_mixture, len(others))
            relative_ess = adapt_mixture_proposals(
                self.search, self.sampler, others, self.is_smooth, is_isolated, self.effort
            )
            is_hardest = self.effort == self.config.sampling.effort_levels[-1]
            limits = max_growth, max_growth * (3 if is_hardest else 1)
            self.sampler.sample_with_mixture(others, relative_ess, self.is_smooth, *limits)
        return index

    def _build_laplace_proposals(self, index: np.ndarray) -> np.ndarray:
        return build_laplace_proposals(
            self.search, index, self.options.chains * self.sampler.draw_count
        )

    def _precompile(self, dry_run: Callable[["Attempt", np.ndarray], None], count: int) -> None:
        """Start compiling the stages that `dry_run` reaches, once, for `count` data sets."""
        context, workspace = self.context, self.workspace

        def run_stages(width: int) -> None:
            dry_context = replace(
                context,
                workspace=workspace.create_dry_run(width),
                problem=take_datasets(context.problem, slice(1)),
                seed=context.seed[:1],
                report_progress=ignore_progress,
            )
            dry_run(Attempt(dry_context, self.options, self.output), dry_context.all_indices)

        shapes = context.problem.get_bucket_key(), workspace.device, workspace.profile
        settings = self.is_pilot, context.precision, self.options, self.output
        for capacity, width in workspace.get_call_sizes(count):
            get_program((dry_run, shapes, settings, capacity, width), partial(run_stages, width))

    def _dry_run_laplace(self, index: np.ndarray) -> None:
        """The stages of a data set for which the Laplace proposal suffices."""
        self.search.set_modes()
        if is_vectorized := self.workspace.profile.is_vectorized:
            if self.is_pilot:
                self.search.run_pilot_round()
            else:
                self.search.run_rounds(index, 0, "full")
            self.search.measure_curvature(index)
        if self.options.kernel == "auto":
            self._build_laplace_proposals(index)
        self.search.find_overdispersed(index)
        if self.options.kernel == "auto":
            self.sampler.dry_run(index, "laplace")
            if is_vectorized:
                self.is_smooth[:] = True
                self._build_posterior(index, self._get_status_codes(), self.uses_laplace)

    def _dry_run_mixture(self, index: np.ndarray) -> None:
        """The other stages. A CPU, with few cores to spare, takes only the one that must run."""
        if is_vectorized := self.workspace.profile.is_vectorized:
            # Zeros in place of the stages' results select the longest path.
            with np.errstate(invalid="ignore"):
                adapt_mixture_proposals(
                    self.search, self.sampler, index, self.is_smooth, self.is_smooth, 0
                )
            adapt_without_tempering(self.context, index)
        else:
            self.workspace.set_field("components", create_empty_components(self.context.dimension))
        self.sampler.dry_run(index, "components")
        if is_vectorized:
            self._build_posterior(index, self._get_status_codes(), self.uses_laplace)
            self._retain_state(index)

    def _is_above_best_mode(self) -> np.ndarray:
        limit = self.search.info.best_log_density + self.config.search.max_log_density_excess
        return self.sampler.info.max_log_density > limit

    def _is_valid(self) -> np.ndarray:
        """Whether another attempt has nothing to correct."""
        is_long_enough = self.sampler.info.convergence.required_length_ratio <= 1
        return (is_long_enough | bool(self.options.draws)) & ~self._is_above_best_mode()

    def _may_stop_early(self) -> bool:
        is_costly = self.context.cost > self.config.sampling.early_stop_cost
        return self.options.allow_early_stop and self.effort > 0 and is_costly

    def _get_status_codes(self) -> np.ndarray:
        code = np.where(self._is_above_best_mode(), StatusCode.CHAIN_ABOVE_BEST_MODE, StatusCode.OK)
        return np.where(self.search.is_confirmed, code, StatusCode.BEST_MODE_UNCONFIRMED)

    def _check_float32(
        self, index: np.ndarray, select_points: Callable, inputs: list
    ) -> np.ndarray:
        """Returns the data sets whose float32 error at the selected points is harmless."""
        config, targets = self.config.convergence, ["target", "float64_target", "probes"]
        self.workspace.run(
            select_points, index, inputs, ["probes"], count=config.float32_probe_count
        )
        error = self.workspace.run(
            precision.compute_float32_error, index, targets, [INFO], Scope.DATASET
        )
        self.float32_error[index] = error
        return index[error < config.max_float32_error]

    def _retain_state(self, index: np.ndarray) -> RetainedState:
        inputs, count = ["components", "draws"], self.config.sampling.retained_draws
        previous = self.workspace.run(draws.retain_draws, index, inputs, [INFO], count=count)
        return RetainedState(self.workspace.get_field("modes", index), previous)

    def _build_posterior(
        self, index: np.ndarray, status_code: np.ndarray, stopped_early: np.ndarray
    ) -> PosteriorBatch:
        workspace, info = self.workspace, take_datasets(self.sampler.info, index)
        mean, sd = workspace.run(draws.summarize_parameters, index, ["parameters"], [INFO])
        mode_shares = np.repeat(np.eye(1, MAX_PROPOSAL_COMPONENTS), len(index), axis=0)
        rows, kept_draws = np.flatnonzero(~self.is_smooth[index]), None
        if len(rows):
            mode_shares[rows] = self._assign_modes(index[rows])
        is_checked, poor = self.output.check_goodness, np.full(len(index), np.nan)
        if self.output.keep_draws or (is_checked and not self.context.problem.is_single_table):
            exported = workspace.run(draws.export_draws, index, ["parameters", "draws"], [INFO])
            parameters, log_density, is_divergent = exported
            mode = np.zeros(log_density.shape, np.int8)
            kept_draws = PosteriorDraws(parameters, log_density, is_divergent, mode)
            if len(rows):
                flat = workspace.get_field("draw_modes", index[rows])
                mode[rows] = flat.reshape(len(rows), *mode.shape[1:])
        return PosteriorBatch(
            dataset_index=index,
            mean=mean,
            sd=sd,
            convergence=info.convergence,
            is_identified=info.is_identified,
            status_code=status_code[index],
            mode_shares=mode_shares,
            float32_error=self.float32_error[index],
            stopped_early=stopped_early[index],
            poor=self.search.flag_poor_fits(index) if is_checked else poor,
            draws=kept_draws,
            evidence=self._estimate_evidence(index) if self.output.estimate_evidence else None,
            terms=self.context.problem.terms,
        )

    def _assign_modes(self, index: np.ndarray) -> np.ndarray:
        """Write the field "draw_modes", and return the modes' shares."""
        workspace, search = self.workspace, self.search
        workspace.run(
            mode_assignment.compute_responsibilities,
            index,
            ["components", "draws"],
            ["responsibilities"],
            Scope.DATASET,
            student_t_weight=self.config.adaptation.student_t_weight,
        )

        def assign(rows: np.ndarray, *optimized: str) -> np.ndarray:
            inputs, outputs = ["transform", "responsibilities", *optimized], ["draw_modes", INFO]
            return workspace.run(
                mode_assignment.assign_modes, rows, inputs, outputs, config=self.config
            )

        shares = np.array(assign(index))
        if len(rows := np.flatnonzero(shares[:, 1] > 0)):
            # One part must have the search's size, to share its program.
            count = max(MAX_PROPOSAL_COMPONENTS, 0 if search.part_size else search.start_count)
            sizes = {"point_count": count, "part_size": search.part_size}
            workspace.run(
                mode_assignment.split_component_means,
                index[rows],
                ["components"],
                ["starts"],
                **sizes,
            )
            search.run_optimizer(index[rows], use_adam=False)
            shares[rows] = assign(index[rows], "optimized")
        return shares

    def _estimate_evidence(self, index: np.ndarray) -> EvidenceEstimate:
        result = EvidenceEstimate(*np.zeros((2, len(index))))
        for source, mask in (("laplace", self.uses_laplace), ("components", ~self.uses_laplace)):
            if len(rows := np.flatnonzero(mask[index])):
                assign_rows(result, rows, self.sampler.estimate_evidence(index[rows], source))
        return result
