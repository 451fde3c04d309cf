"""The host's part in judging the field "parameters"."""

import numpy as np

from jaxmix.execution.context import AttemptContext
from jaxmix.execution.search import assign_rows
from jaxmix.execution.workspace import INFO, Scope
from jaxmix.inference import convergence, draws
from jaxmix.inference.diagnostics import Diagnostics, compute_worst_diagnostics


def label_draws(context: AttemptContext, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the field "draws" to "parameters". Only overlapping components are matched.

    Returns:
        For each of `index`, whether its components are identified, and its highest log density.
    """

    def run_stage(rows: np.ndarray, match_components: bool) -> draws.LabelingInfo:
        options = {"match_components": match_components, "config": context.config.relabeling}
        inputs, outputs = ["reporter", "draws"], ["parameters", INFO]
        return context.workspace.run(draws.label_draws, rows, inputs, outputs, **options)

    info = draws.LabelingInfo(*map(np.array, run_stage(index, False)))
    if len(overlapping := np.flatnonzero(~info.are_labels_stable)):
        assign_rows(info, overlapping, run_stage(index[overlapping], True))
    return info.are_labels_stable & ~info.has_empty_component, info.max_log_density


def check_convergence(
    context: AttemptContext, index: np.ndarray, is_identified: np.ndarray, ess: int
) -> convergence.ConvergenceInfo:
    """For each of `index`. Where components are not identified, the CDF is judged."""
    workspace, config = context.workspace, context.config.convergence
    info = workspace.run(convergence.diagnose_parameters, index, ["reporter", "parameters"], [INFO])
    diagnostics = Diagnostics(*map(np.array, info))
    ratio = convergence.compute_required_length_ratio(diagnostics, ess, config)
    if len(rows := np.flatnonzero(~is_identified)):
        inputs = ["cdf_grid", "parameters"]
        workspace.run(convergence.compute_cdf_draws, index[rows], inputs, ["cdf"], Scope.DATASET)
        of_cdf = workspace.run(compute_worst_diagnostics, index[rows], ["cdf"], [INFO])
        assign_rows(diagnostics, rows, of_cdf)
        cdf_ratio = convergence.compute_required_length_ratio(of_cdf, ess, config)
        ratio[rows] = np.maximum(cdf_ratio, ratio[rows] / config.unidentified_tolerance_factor)
    return convergence.ConvergenceInfo(diagnostics, ratio)
