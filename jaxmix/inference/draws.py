"""Assembles and labels the draws of a batch of data sets, in NumPy or JAX.

Each data set keeps a fixed number of draws. Chains that are too short are run for as long again,
and thinned by two.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxmix.arrays import Array, get_namespace, take_rows
from jaxmix.inference.adaptation import PreviousAttempt
from jaxmix.inference.chains import Draws
from jaxmix.inference.proposal import ProposalComponents
from jaxmix.model.relabeling import RelabelingConfig
from jaxmix.model.reporting import ParameterReporter, Parameters


class LabelingInfo(NamedTuple):
    """Arrays are (dataset,)."""

    are_labels_stable: Array
    has_empty_component: Array
    max_log_density: Array


def concatenate_segments(*segments: Draws, lengths: tuple[int, ...]) -> Draws:
    """Join the first `lengths` draws of segments (dataset, group, ..., chain, draw)."""
    xp = get_namespace(segments[0].position)

    def join(*arrays: Array) -> Array:
        parts = [xp.moveaxis(a[..., :n], 1, -3) for a, n in zip(arrays, lengths, strict=True)]
        joined = xp.concat(parts, axis=-1)
        return joined.reshape(*joined.shape[:-3], -1, joined.shape[-1])

    return jax.tree.map(join, *segments)


def extend_draws(draws: Draws, *segments: Draws, lengths: tuple[int, ...]) -> Draws:
    """Every second one of `draws`, followed by segments with twice their thinning."""
    xp, new = get_namespace(draws.position), concatenate_segments(*segments, lengths=lengths)
    return jax.tree.map(lambda old, new: xp.concat([old[..., 1::2], new], axis=-1), draws, new)


def label_draws(
    reporter: ParameterReporter, draws: Draws, *, match_components: bool, config: RelabelingConfig
) -> tuple[Parameters, LabelingInfo]:
    """The draws as named parameters (dataset, ..., chain, draw).

    Without `match_components` they keep the sampler's order, which labels them only if
    `are_labels_stable`.
    """
    position, log_density = flatten_draws(draws.position), flatten_draws(draws.log_density)
    if match_components:
        parameters, is_stable = reporter.relabel_draws(position, log_density, config)
    else:
        parameters, is_stable = reporter.constrain_draws(position, config)
    has_empty_component = reporter.has_empty_component(parameters, config)
    shape = draws.log_density.shape[1:]
    parameters = {name: v.reshape(*v.shape[:-1], *shape) for name, v in parameters.items()}
    return parameters, LabelingInfo(is_stable, has_empty_component, log_density.max(axis=1))


def summarize_parameters(parameters: Parameters) -> tuple[Parameters, Parameters]:
    """Each parameter's posterior mean and sd."""
    flat = {name: flatten_draws(values) for name, values in parameters.items()}
    return {n: v.mean(axis=-1) for n, v in flat.items()}, {
        n: v.std(axis=-1) for n, v in flat.items()
    }


def export_draws(parameters: Parameters, draws: Draws) -> tuple[Parameters, Array, Array]:
    """The parameters, the log density, and whether a divergence came just before each draw."""
    count = draws.divergence_count
    is_divergent = get_namespace(count).diff(count, axis=-1, prepend=count[..., :1]) > 0
    return parameters, draws.log_density, is_divergent


def retain_draws(components: ProposalComponents, draws: Draws, *, count: int) -> PreviousAttempt:
    """The highest draw and evenly spaced ones, ordered so that any prefix spans the chains."""
    xp, log_density = get_namespace(draws.position), flatten_draws(draws.log_density)
    golden_ratio_sequence = np.arange(count) * (np.sqrt(5) - 1) / 2 % 1
    spaced = (golden_ratio_sequence * log_density.shape[1]).astype(int)
    index = xp.where(np.arange(count) == 0, log_density.argmax(axis=1)[:, None], spaced)
    return PreviousAttempt(components, take_rows(flatten_draws(draws.position).mT, index).mT)


def create_placeholder_attempt(components: ProposalComponents, *, count: int) -> PreviousAttempt:
    """With it, a first attempt shares the adaptation program of the later ones."""
    mean = components.mean[:, 0, :, None]
    return PreviousAttempt(components, get_namespace(mean).repeat(mean, count, axis=2))


def flatten_draws(values: Array) -> Array:
    """Merge the last two axes, the chains and the draws."""
    return values.reshape(*values.shape[:-2], -1)
