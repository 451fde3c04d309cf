"""The host's part in building proposals. It leaves the fields "laplace" and "components"."""

import numpy as np

from jaxmix.execution.context import AttemptContext
from jaxmix.execution.sampling import ChainSampler
from jaxmix.execution.search import ModeSearch
from jaxmix.execution.workspace import INFO, Scope
from jaxmix.inference import adaptation, components, draws, laplace
from jaxmix.inference.kernels import LocalStepConfig


def build_laplace_proposals(search: ModeSearch, index: np.ndarray, draw_count: int) -> np.ndarray:
    """Returns the data sets for which the proposal is worth trying."""
    context, config = search.context, search.context.config.laplace
    # Third derivatives take dimension^2 gradients, which must be cheap beside the draws.
    budget, inputs = max(config.negligible_cost, draw_count * context.cost / 10), ["modes"]
    if (
        context.dimension <= config.max_skew_dimension
        and context.dimension**2 * context.cost < budget
    ):
        options = {"part_size": search.part_size, "config": config}
        context.workspace.run(
            laplace.build_skewness_probes, index, ["modes"], ["starts"], **options
        )
        search.evaluate_gradients(index)
        inputs.append("optimized")
    outputs = ["laplace", INFO]
    return index[
        context.workspace.run(laplace.fit_laplace_proposal, index, inputs, outputs, config=config)
    ]


def adapt_mixture_proposals(
    search: ModeSearch,
    sampler: ChainSampler,
    index: np.ndarray,
    is_smooth: np.ndarray,
    is_isolated: np.ndarray,
    effort: int,
) -> np.ndarray:
    """Adapt each proposal as far as its importance weights require, and start its chains.

    Args:
        is_smooth: For every data set, whether this is a first attempt at a unimodal posterior.
        is_isolated: Likewise, whether no other mode or labelling has mass.
        effort: Above 0, the field "previous" holds the failed attempt.

    Returns:
        For every data set, the proposal's relative ESS.
    """
    context, workspace, config = search.context, search.workspace, search.context.config.adaptation
    for group, mode_count in search.group_by_mode_count(index):
        inputs = [context.derive_seeds("components"), "transform", "modes", "mode_mass"]
        options = {"mode_count": mode_count, "config": search.config}
        workspace.run(components.initialize_proposal, group, inputs, ["components"], **options)
    relative_ess, t_weight = np.zeros(len(is_smooth)), config.initial_student_t_weight
    if len(smooth := index[is_smooth[index]]):
        relative_ess[smooth] = sampler.start_with_mixture(smooth, t_weight, is_isolated)
    needs_tempering = ~(relative_ess[index] >= config.min_relative_ess_no_tempering)
    is_adapted = ~(relative_ess >= config.min_relative_ess_no_adaptation)
    if len(tempered := index[needs_tempering]):
        if not effort:
            count = context.config.sampling.retained_draws
            workspace.run(
                draws.create_placeholder_attempt,
                tempered,
                ["components"],
                ["previous"],
                count=count,
            )
        schedule = np.add(config.tempered_schedule, np.multiply(effort, config.schedule_increments))
        local_step = LocalStepConfig("hmc", workspace.profile.fixed_step_size_ratio)
        _run_adaptation(context, tempered, ["previous"], effort > 0, schedule, local_step)
        inputs = [context.derive_seeds("reweighting"), "target", "components"]
        workspace.run(
            adaptation.reweight_components,
            tempered,
            inputs,
            ["components"],
            Scope.DATASET,
            config=config,
        )
    if len(untempered := index[~needs_tempering & is_adapted[index]]):
        adapt_without_tempering(context, untempered)
    if len(adapted := index[is_adapted[index]]):
        relative_ess[adapted] = sampler.start_with_mixture(
            adapted, config.student_t_weight, is_isolated
        )
    return relative_ess


def adapt_without_tempering(context: AttemptContext, index: np.ndarray) -> None:
    schedule = np.array([0, context.config.adaptation.untempered_rounds, 1])
    _run_adaptation(context, index, [], False, schedule, None)


def _run_adaptation(
    context: AttemptContext,
    index: np.ndarray,
    previous: list[str],
    has_previous: bool,
    schedule: np.ndarray,
    local_step: LocalStepConfig | None,
) -> None:
    context.workspace.run(
        adaptation.run_adaptation,
        index,
        [context.derive_seeds("adaptation"), "target", "components", *previous],
        ["components"],
        Scope.DATASET,
        has_previous=np.bool(has_previous),
        schedule=adaptation.AdaptationSchedule(*schedule),
        local_step=local_step,
        config=context.config.adaptation,
    )
