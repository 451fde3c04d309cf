"""The host's loop of the mode search. It leaves the fields "modes" and "mode_mass"."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxmix.execution.context import AttemptContext
from jaxmix.execution.workspace import INFO, Scope
from jaxmix.inference import bfgs, curvature, modes, overdispersion
from jaxmix.inference.adaptation import PreviousAttempt
from jaxmix.inference.curvature import CurvatureInfo
from jaxmix.inference.modes import SearchInfo

MAX_STARTS_PER_PART = 16
MIN_COST_FOR_EXACT_SIZES = 100_000
"""From this many nanoseconds a density, padding costs a GPU more than compiling another size."""


class ModeSearch:
    """The search for every data set of a workspace, on the field `target_name`."""

    def __init__(self, context: AttemptContext, target_name: str = "target") -> None:
        self.context, self.workspace, self.target_name = context, context.workspace, target_name
        self.config = context.config.search
        self.start_count = min(context.problem.target.batch_size, self.config.max_starts)
        self.part_size: int | None = min(self.start_count // 2, MAX_STARTS_PER_PART)
        if self.workspace.profile.is_vectorized:
            self.part_size = None
        count = self.workspace.dataset_count
        self.info = SearchInfo(np.full(count, -np.inf), *np.zeros((3, count), int))
        self._poor = np.full(count, np.nan)

    @property
    def is_confirmed(self) -> np.ndarray:
        return self.info.best_mode_count >= self.config.min_best_mode_count

    def set_modes(self, known: modes.Modes | None = None) -> None:
        """Replace all the data sets' modes, by default with none."""
        if known is None:
            count, dimension = self.workspace.dataset_count, self.context.dimension
            known = modes.create_empty_modes(count, dimension, self.config)
        self.workspace.set_field("modes", known)
        self.info = SearchInfo(*map(np.array, modes.summarize_search(known, self.config)))

    def run_pilot_round(self) -> None:
        """A few short optimiser runs from fresh starts, for every data set."""
        index, pilot = self.context.all_indices, self.context.config.pilot
        self._draw_starts(index, [], pilot.start_count, "pilot")
        self.run_optimizer(index, step_count=pilot.step_count)
        self._merge_modes(index, [])

    def run_rounds(
        self,
        index: np.ndarray,
        max_rounds_without_improvement: int,
        label: str,
        use_adam: bool = True,
    ) -> None:
        """Search until that many rounds in a row have found nothing higher."""
        config, rounds_without_improvement = self.config, np.zeros(len(index), int)
        for round_index in range(config.base_rounds + 4 * max_rounds_without_improvement):
            if not len(index):
                return
            previous_best = self.info.best_log_density[index]
            self._draw_starts(index, ["modes"], self.start_count, label, round_index)
            self.run_optimizer(index, use_adam)
            info = self._merge_modes(index, ["modes"])
            has_improved = info.best_log_density > previous_best + config.min_improvement
            rounds_without_improvement = (rounds_without_improvement + 1) * ~has_improved
            # Where several modes turn up again and again, there are likely to be rarer ones.
            limit = max_rounds_without_improvement + 2 * (info.recurring_mode_count > 2)
            is_done = (rounds_without_improvement >= limit) & self.is_confirmed[index]
            if round_index + 1 >= config.max_rounds_without_mode:
                is_done |= info.best_log_density == -np.inf
            index, rounds_without_improvement = (
                index[~is_done],
                rounds_without_improvement[~is_done],
            )

    def search_narrow_components(self) -> None:
        """For rows: try a component at each narrow peak, and perturb modes that have narrow ones.

        Both go without Adam, whose steps are wider than those components.
        """
        peaks, has_mode = self.context.problem.anchors.peaks, self.info.best_log_density > -np.inf
        if peaks is None or self.context.problem.target.transform.k == 1 or not has_mode.any():
            return
        previous_best, index = self.info.best_log_density.copy(), np.flatnonzero(has_mode)
        if len(peaked := index[peaks.share[index, 0] > 0]):
            inputs = [self.context.derive_seeds("peaks"), "transform", "anchors", "links", "modes"]
            sizes = {"start_count": self.start_count, "part_size": self.part_size}
            self.workspace.run(modes.draw_peak_starts, peaked, inputs, ["starts"], **sizes)
            self.run_optimizer(peaked, use_adam=False)
            self._merge_modes(peaked, ["modes"])
        log_scale = self.workspace.run(
            modes.compute_min_log_scale, index, ["transform", "modes"], [INFO]
        )
        has_improved = self.info.best_log_density > previous_best + self.config.min_improvement
        is_narrow = (log_scale < self.config.min_log_scale_for_adam) | has_improved[index]
        self.run_rounds(index[is_narrow], 2, "narrow", use_adam=False)

    def search_from_draws(self, previous: PreviousAttempt) -> None:
        """Add the modes above a failed attempt's draws."""
        starts = previous.position[..., : self.start_count]
        self.workspace.set_field("starts", modes.split_points(starts, self.part_size))
        self.run_optimizer(self.context.all_indices, use_adam=False)
        self._merge_modes(self.context.all_indices, ["modes"])

    def run_optimizer(
        self, index: np.ndarray, use_adam: bool = True, step_count: int | None = None
    ) -> None:
        """From the field "starts" to the field "optimized"."""
        default = self.config.base_steps + self.config.steps_per_dimension * self.context.dimension
        self.workspace.run(
            bfgs.maximize_log_density,
            index,
            ["starts", self.target_name],
            ["optimized"],
            Scope.PART,
            step_count=np.int64(step_count or default),
            use_adam=np.bool(use_adam),
            config=self.context.config.optimizer,
        )

    def evaluate_gradients(self, index: np.ndarray) -> None:
        """From the field "starts" to the field "optimized"."""
        if self.part_size is None:
            inputs = ["starts", self.target_name]
            self.workspace.run(bfgs.evaluate_gradients, index, inputs, ["optimized"], Scope.PART)
        else:
            # Parts have one size, so the optimiser's program serves without another compilation.
            self.run_optimizer(index, use_adam=False, step_count=1)

    def group_by_mode_count(self, index: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
        """Groups of `index`, each with a number of slots that holds its data sets' high modes."""
        count = self.info.high_mode_count[index]
        if self.part_size is None:
            is_exact = (count == 1) & (self.context.cost >= MIN_COST_FOR_EXACT_SIZES)
            count = np.where(is_exact, 1, self.config.max_modes)
        for value in np.unique(count).tolist():
            yield index[count == value], value

    def measure_curvature(self, index: np.ndarray) -> CurvatureInfo:
        """For data sets that have a mode. The result has a row for every data set."""
        count, precision = self.workspace.dataset_count, self.context.precision
        result = CurvatureInfo(np.zeros(count, int), *np.zeros((2, count), bool))
        for group, mode_count in self.group_by_mode_count(index):
            self.workspace.run(
                curvature.build_curvature_probes,
                group,
                ["modes"],
                ["starts", "axes"],
                mode_count=mode_count,
                precision=precision,
                part_size=self.part_size,
            )
            self.evaluate_gradients(group)
            info = self.workspace.run(
                curvature.compute_laplace_covariances,
                group,
                ["transform", "modes", "axes", "optimized"],
                ["modes", "mode_mass", INFO],
                precision=precision,
                config=self.config,
            )
            assign_rows(result, group, info)
        return result

    def find_overdispersed(self, index: np.ndarray) -> np.ndarray:
        """Those of `index` whose multinomial fits poorly, if their likelihood is undecided."""
        if not self.context.problem.is_undecided or not len(index):
            return index[:0]
        return index[self._check_deviance(index).is_overdispersed]

    def flag_poor_fits(self, index: np.ndarray) -> np.ndarray:
        """As `PosteriorBatch.poor`, for each of `index`."""
        problem, unchecked = self.context.problem, index[np.isnan(self._poor[index])]
        if not problem.is_single_table:
            return np.full(len(index), np.nan)
        if problem.unmerged_cells is not None and len(unchecked):
            self._check_deviance(unchecked)
        return self._poor[index]

    def _check_deviance(self, index: np.ndarray) -> overdispersion.DevianceCheck:
        inputs, config = ["target", "unmerged_cells", "modes"], self.context.config.convergence
        check = self.workspace.run(
            overdispersion.check_deviance,
            index,
            inputs,
            [INFO],
            Scope.DATASET,
            p_value=config.poor_fit_p_value,
        )
        self._poor[index] = check.is_poor
        return check

    def _draw_starts(self, index: np.ndarray, known: list, count: int, *label: Any) -> None:
        self.workspace.run(
            modes.draw_starts,
            index,
            [self.context.derive_seeds("starts", *label), "transform", "anchors", "links", *known],
            ["starts"],
            start_count=count,
            part_size=self.part_size,
            config=self.context.config,
        )

    def _merge_modes(self, index: np.ndarray, known: list) -> SearchInfo:
        inputs = ["transform", "optimized", *known]
        info = self.workspace.run(
            modes.merge_modes, index, inputs, ["modes", INFO], config=self.config
        )
        assign_rows(self.info, index, info)
        return info


def assign_rows(destination: Any, index: np.ndarray, source: Any) -> None:
    """Write one pytree of NumPy arrays into the rows `index` of another."""
    for array, rows in zip(jax.tree.leaves(destination), jax.tree.leaves(source), strict=True):
        array[index] = rows
