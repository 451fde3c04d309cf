"""Labels that mean the same component in every draw, for a batch of data sets in NumPy or JAX.

Standard coefficients are (dataset, component, term, draw).
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from jaxmix.arrays import Array, get_namespace, run_for_loop, run_while_loop, take_rows
from jaxmix.model.blocks import Coefficients

Groups = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class RelabelingConfig:
    min_sorted_separation: float = 4.0
    """Locations that are always sorted, and this many sds apart, need no matching."""
    max_swap_probability: float = 0.03
    """Identified components are swapped in a draw with a lower probability than this."""
    min_standardized_separation: float = 2.0
    """They also differ in location or scale by this many posterior sds. Ordering two identical
    components gives a separation of 1.3."""
    max_empty_probability: float = 0.025
    """And each holds less than one observation with a lower probability than this."""
    max_rounds: int = 12
    min_swap_rate: float = 0.002
    """The matching stops after a round that swaps components in fewer of the draws."""


class MatchingState(NamedTuple):
    features: Array
    """(dataset, component, feature, draw)"""
    mean: Array
    variance: Array
    swap_probability: Array
    is_active: Array
    round_index: Array


def is_separated(loc: Array, groups: Groups, config: RelabelingConfig) -> Array:
    """Whether the sampler's order already labels each data set's components."""
    result = get_namespace(loc).ones(len(loc), bool)
    for group in groups:
        intercept = loc[:, np.array(group), 0]
        gap = intercept[:, 1:] - intercept[:, :-1]
        is_wide = gap.mean(axis=2) > config.min_sorted_separation * gap.std(axis=2)
        result &= ((gap.min(axis=2) >= 0) & is_wide).all(axis=1)
    return result


def relabel_components(
    standard: Coefficients, groups: Groups, pivot: Array, config: RelabelingConfig
) -> tuple[Coefficients, Array]:
    """Match the draws' components to each other, then order them by mean location and scale.

    Sorting each draw by location would blend components that differ only in scale or slope. The
    matching starts from each data set's draw `pivot`, and is refined as in k-means. Components
    change places only within their group.

    Returns:
        The relabelled coefficients, and whether each data set's components can be told apart.
    """
    xp, features = get_namespace(pivot), get_namespace(pivot).concat(standard, axis=2)
    loc_index = standard.weight.shape[2]
    scale_index = loc_index + standard.loc.shape[2]
    components, is_identified = list(xp.unstack(features, axis=1)), xp.ones(len(pivot), bool)
    for group in groups:
        matched, swap_probability = _match_components(features[:, np.array(group)], pivot, config)
        mean = matched.mean(axis=3)
        matched = take_rows(matched, xp.lexsort((mean[..., scale_index], mean[..., loc_index])))
        is_identified &= swap_probability < config.max_swap_probability
        is_identified &= _are_distinct(matched[:, :, loc_index:], config)
        for component, values in zip(group, xp.unstack(matched, axis=1), strict=True):
            components[component] = values
    parts = xp.split(xp.stack(components, axis=1), [loc_index, scale_index], axis=2)
    return Coefficients(*parts), is_identified


@cache
def _build_round_robin(size: int) -> np.ndarray:
    """(step, component): disjoint pairs that cover every pair once. A bye is its own partner."""
    odd_size = size - 1 + size % 2
    partner = (np.arange(odd_size)[:, None] - np.arange(odd_size)) % odd_size
    if size > odd_size:
        is_bye = partner == np.arange(odd_size)
        partner = np.column_stack([np.where(is_bye, size - 1, partner), is_bye.argmax(axis=1)])
    return partner


def _match_components(
    features: Array, pivot: Array, config: RelabelingConfig
) -> tuple[Array, Array]:
    """Swap components within draws, taking each component's features as independent normals.

    Also returns the probability, under those normals, that the most confusable pair is swapped.
    """
    xp, (dataset_count, size, _, draw_count) = get_namespace(features), features.shape
    partners = xp.asarray(_build_round_robin(size))
    pooled = features.var(axis=(1, 3), keepdims=True) + 1e-12

    def run_round(state: MatchingState) -> MatchingState:
        precision = 0.5 / state.variance

        def swap_pairs(
            step: Array, carry: tuple[Array, Array, Array]
        ) -> tuple[Array, Array, Array]:
            features, swap_count, probability = carry
            partner = partners[step]
            other = features[:, partner]
            change = ((features - other) * (features + other - 2 * state.mean) * precision).sum(2)
            gain = change + change[:, partner]
            is_swapped = (gain > 0) & state.is_active[:, None, None]
            odds = xp.exp(-xp.minimum(xp.abs(gain), 50))
            pair_probability = (odds / (1 + odds)).mean(axis=2) * (partner != np.arange(size))
            return (
                xp.where(is_swapped[:, :, None], other, features),
                swap_count + is_swapped.sum(axis=(1, 2)) / 2,
                xp.maximum(probability, pair_probability.max(axis=1)),
            )

        initial = state.features, xp.zeros(dataset_count), xp.zeros(dataset_count)
        features, swap_count, probability = run_for_loop(xp, len(partners), swap_pairs, initial)
        is_changing = (state.round_index == 0) | (swap_count > config.min_swap_rate * draw_count)
        return MatchingState(
            features,
            features.mean(axis=3, keepdims=True),
            features.var(axis=3, keepdims=True) + 1e-6 * pooled,
            xp.where(state.is_active, probability, state.swap_probability),
            state.is_active & is_changing,
            state.round_index + 1,
        )

    mean = xp.take_along_axis(features, pivot[:, None, None, None], axis=3)
    initial = MatchingState(
        features,
        mean,
        xp.broadcast_to(pooled, mean.shape),
        xp.zeros(dataset_count),
        xp.ones(dataset_count, bool),
        xp.zeros((), int),
    )
    final = run_while_loop(
        xp, lambda s: s.is_active.any() & (s.round_index < config.max_rounds), run_round, initial
    )
    return final.features, final.swap_probability


def _are_distinct(features: Array, config: RelabelingConfig) -> Array:
    """Whether every two components differ clearly in some feature."""
    xp, size = get_namespace(features), features.shape[1]
    partners = xp.asarray(_build_round_robin(size))

    def check_pairs(step: Array, result: Array) -> Array:
        difference = features - features[:, partners[step]]
        threshold = config.min_standardized_separation * difference.std(axis=3)
        differs = (xp.abs(difference.mean(axis=3)) > threshold).any(axis=2)
        return result & (differs | (partners[step] == np.arange(size))).all(axis=1)

    return run_for_loop(xp, len(partners), check_pairs, xp.ones(len(features), bool))
