"""The host's loop of sampling. It leaves the fields "chains", "draws" and "parameters"."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxmix.execution.context import AttemptContext
from jaxmix.execution.convergence import check_convergence, label_draws
from jaxmix.execution.search import assign_rows
from jaxmix.execution.workspace import INFO, Scope
from jaxmix.inference import chains, draws
from jaxmix.inference.config import SamplerConfig, SamplingConfig
from jaxmix.inference.convergence import ConvergenceInfo
from jaxmix.inference.diagnostics import Diagnostics
from jaxmix.inference.kernels import LocalStepConfig
from jaxmix.posterior.batch import EvidenceEstimate

MIN_SEGMENT_CAPACITY, MAX_SEGMENTS_PER_HALF = 128, 8
MAX_CPU_SEGMENT_COST = 200_000_000
"""In nanoseconds. The host regains control between segments, which bounds the wait after Ctrl-C."""
MIN_BLOCK_STEPS, MAX_BLOCK_STEPS = 32, 128


class SamplingInfo(NamedTuple):
    """Arrays have a row for every data set of the workspace."""

    convergence: ConvergenceInfo
    is_identified: np.ndarray
    max_log_density: np.ndarray


def count_stored_draws(options: SamplerConfig, config: SamplingConfig) -> int:
    """In each chain. It is the same for every data set, whose difficulty sets only the thinning."""
    ratio = config.draws_per_ess if options.ess < config.large_ess else config.draws_per_large_ess
    minimum = (
        config.min_draws if options.chains < config.many_chains else config.min_draws_many_chains
    )
    return options.draws or max(minimum, 64 * math.ceil(ratio * options.ess / options.chains / 64))


class ChainSampler:
    """Runs the chains of a workspace's data sets."""

    def __init__(self, context: AttemptContext, options: SamplerConfig) -> None:
        self.context, self.workspace, self.options = context, context.workspace, options
        self.config = context.config.sampling
        self.draw_count = count_stored_draws(options, self.config)
        self._capacity = MIN_SEGMENT_CAPACITY
        while 2 * MAX_SEGMENTS_PER_HALF * self._capacity < self.draw_count:
            work = MAX_SEGMENTS_PER_HALF * self._capacity * options.chains * context.cost
            if work > MAX_CPU_SEGMENT_COST and not self.workspace.profile.is_vectorized:
                break
            self._capacity *= MAX_SEGMENTS_PER_HALF
        # On a CPU, groups of chains give a single fit several cores.
        is_wide = options.chains >= 64 or context.cost > self.config.early_stop_cost
        can_split = options.chains >= 8 and not self.workspace.profile.is_vectorized
        self._group_count = math.gcd(options.chains, 4 if is_wide else 2) if can_split else 1
        count = self.workspace.dataset_count
        convergence = ConvergenceInfo(
            Diagnostics(*np.full((3, count), np.nan)), np.full(count, np.inf)
        )
        self.info = SamplingInfo(convergence, np.zeros(count, bool), np.full(count, -np.inf))

    def sample_with_laplace(self, index: np.ndarray, max_growth: int) -> np.ndarray:
        """Returns the data sets whose importance weights show the proposal to be close enough."""
        count = self.workspace.dataset_count
        self._initialize_chains(index, "laplace", np.zeros(count), np.ones(count, bool))
        sums = self._run_half(index, "laplace", 0, thinning=1, local_step_count=0)
        _, relative_variance = _summarize_weights(sums)
        index = index[1 / (1 + relative_variance) > self.context.config.laplace.min_relative_ess]
        self._sample_until_converged(
            index, "laplace", np.ones(count, int), 0, max_growth, max_growth
        )
        return index

    def start_with_mixture(
        self, index: np.ndarray, student_t_weight: float, is_isolated: np.ndarray
    ) -> np.ndarray:
        """Start the chains, and return the relative ESS of each one's proposal.

        A named kernel uses no independence steps at an isolated mode.
        """
        uses_independence = (self.options.kernel == "auto") | ~is_isolated
        t_weight = np.full(len(is_isolated), student_t_weight)
        self._initialize_chains(index, "components", t_weight, uses_independence)
        step_count = self.context.config.adaptation.candidate_count // self.options.chains
        thinning = 1 << max(step_count, 1).bit_length() - 1
        sums = self._run_segment(index, "components", "segment 0", 1, thinning, 0)
        return 1 / (1 + _summarize_weights(sums)[1])

    def sample_with_mixture(
        self,
        index: np.ndarray,
        relative_ess: np.ndarray,
        is_smooth: np.ndarray,
        max_growth: int,
        max_projected_growth: int,
    ) -> None:
        """Continue from `start_with_mixture`. The arrays have a row for every data set.

        Independence steps are cheap, so they do the work unless they seldom succeed. A named kernel
        makes a local step at every draw.
        """
        config, is_auto = self.config, self.options.kernel == "auto"
        chain_config = self._get_chain_config("components")
        steps_per_period = -(-config.tuning_steps * chain_config.period // chain_config.block_steps)
        self._run_segment(
            index, "components", "segment 0", 1, 1, steps_per_period, config.learning_rate
        )

        thinning, local_step_count = np.full(len(relative_ess), 2), np.ones(len(relative_ess), int)
        if is_auto:
            for threshold, value in reversed(config.thinning_by_relative_ess):
                thinning[relative_ess >= threshold] = value
            for threshold, value in reversed(config.smooth_thinning_by_relative_ess):
                thinning[is_smooth & (relative_ess >= threshold)] = value
            is_poor = ~(relative_ess >= config.min_relative_ess_one_local_step)
            thinning[is_poor], local_step_count[is_poor] = config.period, config.extra_local_steps
        if self.options.draws:
            thinning //= 2
        for count in np.unique(local_step_count[index]).tolist():
            group = index[local_step_count[index] == count]
            self._sample_until_converged(
                group, "components", thinning, count, max_growth, max_projected_growth
            )

    def dry_run(self, index: np.ndarray, source: str) -> None:
        """Pass once through each compiled stage of sampling, on a dry-run workspace."""
        self._initialize_chains(index, source, np.zeros(1), np.ones(1, bool))
        self._run_half(index, source, 0, 1, 0)
        if self.workspace.profile.is_vectorized:
            self._run_half(index, source, 1, 1, 0)
            self._collect_segments(index, index[: 0 if self.options.draws else None])
            with np.errstate(divide="ignore"):
                self._check_draws(index)

    def estimate_evidence(self, index: np.ndarray, source: str) -> EvidenceEstimate:
        """By importance sampling from the proposal, for each of `index`.

        Chains that converge with that proposal are the sign that it covers the posterior.
        """
        config, rows = self.context.config.evidence, np.arange(len(index))
        result = EvidenceEstimate(*np.zeros((2, len(index))))
        ratio = config.min_candidates / (self._capacity * self.options.chains)
        thinning = 2 ** max(0, math.ceil(math.log2(ratio)))
        while len(rows):
            sums = self._run_segment(index[rows], source, "segment 0", self._capacity, thinning, 0)
            (log_mean, relative_variance), count = _summarize_weights(sums), sums.count.sum(axis=1)
            error = np.sqrt(relative_variance / count)
            assign_rows(result, rows, (log_mean, error))
            rows = rows[(error > config.target_error) & (count < config.max_candidates)]
        return result

    def _sample_until_converged(
        self,
        index: np.ndarray,
        source: str,
        first_thinning: np.ndarray,
        local_step_count: int,
        max_growth: int,
        max_projected_growth: int,
    ) -> None:
        """Double each data set's chains until they converge, or plainly will not in this attempt.

        Data sets are taken in order of thinning, so those that start at a thinning share their
        calls with those that have grown to it.
        """
        thinning = first_thinning.copy()
        while len(index):
            level = int(thinning[index].min())
            active, index = index[thinning[index] == level], index[thinning[index] > level]
            new, extended = (active[(first_thinning[active] == level) == b] for b in (True, False))
            if len(new) and source != "laplace":
                self._run_half(new, source, 0, level, local_step_count)
            self._run_half(active, source, 1, level, local_step_count)
            self._collect_segments(new, extended)
            self._check_draws(active)
            if not self.options.draws:
                ratio = self.info.convergence.required_length_ratio[active]
                growth = level // first_thinning[active]
                continues = (
                    (ratio > 1) & (growth < max_growth) & (growth * ratio <= max_projected_growth)
                )
                thinning[active] *= 2
                index = np.union1d(index, active[continues])

    def _collect_segments(self, new: np.ndarray, extended: np.ndarray) -> None:
        """Write the field "draws": from both halves for `new`, and the second for `extended`."""
        first_half, second_half = self._get_segment_lengths()
        names = [f"segment {i}" for i in range(len(first_half + second_half))]
        if len(new):
            lengths = first_half + second_half
            self.workspace.run(draws.concatenate_segments, new, names, ["draws"], lengths=lengths)
        if len(extended):
            inputs = ["draws", *names[len(first_half) :]]
            self.workspace.run(draws.extend_draws, extended, inputs, ["draws"], lengths=second_half)

    def _check_draws(self, index: np.ndarray) -> None:
        is_identified, max_log_density = label_draws(self.context, index)
        self.info.is_identified[index], self.info.max_log_density[index] = (
            is_identified,
            max_log_density,
        )
        convergence = check_convergence(self.context, index, is_identified, self.options.ess)
        assign_rows(self.info.convergence, index, convergence)

    def _get_segment_lengths(self) -> list[tuple[int, ...]]:
        """Of the calls that make the first and the second half of the draws."""
        halves = self.draw_count - self.draw_count // 2, self.draw_count // 2
        return [
            tuple(min(self._capacity, half - start) for start in range(0, half, self._capacity))
            for half in halves
        ]

    def _run_half(
        self, index: np.ndarray, source: str, half: int, thinning: int, local_step_count: int
    ) -> Any:
        """Returns the importance sums."""
        halves, sums = self._get_segment_lengths(), None
        for number, length in enumerate(halves[half], half * len(halves[0])):
            self.context.report_progress("Sampling", number / sum(map(len, halves)))
            sums = self._run_segment(
                index, source, f"segment {number}", length, thinning, local_step_count
            )
        return sums

    def _run_segment(
        self,
        index: np.ndarray,
        source: str,
        output: str,
        draw_count: int,
        thinning: int,
        local_step_count: int,
        learning_rate: float = 0.0,
    ) -> chains.ImportanceSums:
        return self.workspace.run(
            chains.run_chains,
            index,
            ["chains", "target", source],
            ["chains", output, INFO],
            Scope.PART,
            draw_count=np.int64(draw_count),
            thinning=np.int64(thinning),
            local_step_count=np.int64(local_step_count),
            learning_rate=np.float64(learning_rate),
            config=self._get_chain_config(source),
        )

    def _get_chain_config(self, source: str) -> chains.ChainConfig:
        chain_count, profile = self.options.chains // self._group_count, self.workspace.profile
        batch_size = max(
            self.context.problem.target.batch_size, MAX_BLOCK_STEPS // self._group_count
        )
        steps = 1 << (-(-batch_size // chain_count) - 1).bit_length()
        steps = min(max(steps, MIN_BLOCK_STEPS), MAX_BLOCK_STEPS)
        if source == "laplace":
            return chains.ChainConfig(self._capacity, steps, steps, None, profile.unroll)
        period = self.config.period if self.options.kernel == "auto" else 1
        local_step = LocalStepConfig(self.options.kernel, profile.fixed_step_size_ratio)
        return chains.ChainConfig(self._capacity, steps, period, local_step, profile.unroll)

    def _initialize_chains(
        self, index: np.ndarray, source: str, t_weight: np.ndarray, uses_independence: np.ndarray
    ) -> None:
        self.workspace.run(
            chains.initialize_chains,
            index,
            [
                self.context.derive_seeds("chains", source),
                t_weight,
                uses_independence,
            ],
            ["chains"],
            dimension=self.context.dimension,
            group_count=self._group_count,
            chain_count=self.options.chains // self._group_count,
        )


def _summarize_weights(sums: chains.ImportanceSums) -> tuple[np.ndarray, np.ndarray]:
    """The log mean of each data set's importance weights, and their variance over its square."""
    with np.errstate(divide="ignore", invalid="ignore"):
        log_count = np.log(sums.count.sum(axis=1))
        log_mean = np.logaddexp.reduce(sums.log_scale + np.log(sums.total), axis=1) - log_count
        log_square = (
            np.logaddexp.reduce(2 * sums.log_scale + np.log(sums.total_of_squares), axis=1)
            - log_count
        )
        return log_mean, np.expm1(log_square - 2 * log_mean).clip(min=0)
