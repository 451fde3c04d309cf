"""Initial positions for the mode search, for a batch of data sets in NumPy or JAX.

Standard coefficients are (dataset, component, term, start).
"""

from dataclasses import dataclass, field

import jax
import numpy as np

from jaxmix.arrays import Array, get_namespace, run_for_loop, take_rows
from jaxmix.model.anchors import Anchors
from jaxmix.model.blocks import STATIC, Coefficients
from jaxmix.model.peaks import Peaks
from jaxmix.model.transform import ParameterTransform
from jaxmix.prng import RandomStream


@dataclass(frozen=True)
class InitializationConfig:
    """Probabilities of the kinds of start."""

    quantile_centers: float = 0.5
    """Centres at jittered quantiles follow the mass. The others, from k-means++, find outliers."""
    reseed_fresh: float = 0.6
    """A fresh start gets one light, unusual component."""
    split_component: float = 0.5
    """A perturbed mode splits a component, instead of reseeding one."""
    replace_lightest: float = 0.15
    replace_duplicate: float = 0.25
    """The replaced component is one of the two that are most alike."""
    reseed_at_local_peak: float = 0.3
    reseed_at_anchor: float = 0.7
    """A reseeded component is at any anchor, instead of anywhere in the data's range."""
    reseed_narrow: float = 0.7
    sort_fresh: float = 0.6
    """Components that are not exchangeable start in increasing order, as users mostly list them."""
    sort_perturbed: float = 0.3


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LinkConversion:
    """For a model in which some components have a log link while the anchors do not."""

    mean: Array
    """(dataset, 1, 1, 1): of y, as is `sd`."""
    sd: Array
    min_value: Array
    """The least positive value of y."""
    is_log_link: tuple[bool, ...] = field(metadata=STATIC)

    def convert(
        self, transform: ParameterTransform, start: Coefficients, to_log: bool
    ) -> Coefficients:
        """Move those components' intercepts to the scale of log y, or back."""
        xp, loc, scale = get_namespace(start.loc), start.loc[:, :, :1], start.scale[:, :, :1]
        log_ratio = xp.log(transform.data_sd / self.sd)
        if to_log:
            log_y = xp.log(xp.maximum(self.mean + self.sd * loc, self.min_value))
            loc = (log_y - transform.data_mean) / transform.data_sd
            scale = xp.minimum(scale - log_y - log_ratio, 0)
        else:
            log_y = xp.minimum(transform.data_mean + transform.data_sd * loc, 300)
            loc = xp.minimum((xp.exp(log_y) - self.mean) / self.sd, 5)
            scale = xp.clip(scale + log_y + log_ratio, -5, 1)
        is_converted = np.array(self.is_log_link)[:, None, None]
        return start._replace(
            loc=xp.where(is_converted & _mark_intercept(start.loc), loc, start.loc),
            scale=xp.where(is_converted & _mark_intercept(start.scale), scale, start.scale),
        )


def draw_initial_positions(
    stream: RandomStream,
    transform: ParameterTransform,
    anchors: Anchors,
    links: LinkConversion | None,
    parents: Array | None,
    has_parent: Array,
    config: InitializationConfig,
) -> Array:
    """Fresh starts, and known modes with one component moved.

    Args:
        parents: (dataset, dimension, start): the mode to perturb for each start, if any is known.
        has_parent: (dataset, start): which starts are perturbed modes.

    Returns:
        Points (dataset, dimension, start).
    """
    xp, k, count = get_namespace(anchors.value), transform.k, has_parent.shape[1]
    start = _draw_fresh(stream, transform, anchors, count, config)
    global_count = len(transform.global_parameters)
    global_coordinates = 1.5 * stream.draw_normal(global_count, count)
    replaced = (k * stream.draw_uniform(count)).astype(int)
    is_reseeded = stream.draw_uniform(count) < config.reseed_fresh
    if parents is not None:
        modes = transform.unpack(parents).standard
        modes = modes if links is None else links.convert(transform, modes, to_log=False)
        replaced = xp.where(has_parent, _select_replaced(stream, modes, replaced, config), replaced)
        is_split = has_parent & (stream.draw_uniform(count) < config.split_component * (k > 1))
        is_reseeded = xp.where(has_parent, ~is_split, is_reseeded)
        start = _select(has_parent[:, None], modes, start)
        start = _select(is_split[:, None], _split_component(stream, start, replaced), start)
        parent_globals = parents[:, transform.dimension - global_count :]
        global_coordinates = xp.where(has_parent[:, None], parent_globals, global_coordinates)
    is_replaced = _mark_component(replaced, k) & is_reseeded[:, None]
    start = _select(is_replaced, _draw_light_component(stream, anchors, start, config), start)
    if k > 1 and [len(group) for group in transform.exchangeable_groups] != [k]:
        start = _shuffle_components(stream, start, has_parent, config)
    start = start if links is None else links.convert(transform, start, to_log=True)
    return transform.pack(start, global_coordinates)


def draw_peak_positions(
    stream: RandomStream,
    transform: ParameterTransform,
    peaks: Peaks,
    links: LinkConversion | None,
    parents: Array,
) -> Array:
    """The modes `parents` (dataset, dimension, start), each with a component moved to a peak."""
    xp, k, count = get_namespace(parents), transform.k, parents.shape[2]
    modes = transform.unpack(parents).standard
    modes = modes if links is None else links.convert(transform, modes, to_log=False)
    peak = np.arange(count) // k % (peaks.share > 0).sum(axis=1, keepdims=True).clip(min=1)
    value, width, share = (take_rows(values, peak)[:, None, None] for values in peaks)
    heaviest = _take_component(modes.weight, modes.weight[:, :, 0].argmax(axis=1))
    log_scale = xp.log(0.4 * width) + 0.2 * stream.draw_normal(1, 1, count)
    narrow = Coefficients(
        heaviest + xp.log(share) * _mark_intercept(modes.weight),
        value * _mark_intercept(modes.loc),
        log_scale * _mark_intercept(modes.scale),
    )
    replaced = (np.arange(count) + (k * stream.draw_uniform(1)).astype(int)) % k
    start = _select(_mark_component(replaced, k), narrow, modes)
    start = start if links is None else links.convert(transform, start, to_log=True)
    return transform.pack(
        start, parents[:, transform.dimension - len(transform.global_parameters) :]
    )


def _draw_fresh(
    stream: RandomStream,
    transform: ParameterTransform,
    anchors: Anchors,
    count: int,
    config: InitializationConfig,
) -> Coefficients:
    xp, k = get_namespace(anchors.value), transform.k
    levels = (np.arange(k)[:, None] + stream.draw_uniform(k, count)) / k
    at_quantiles = anchors.select_by_weight(anchors.share, levels.reshape(-1, k * count))
    centers = xp.where(
        stream.draw_uniform(1, count) < config.quantile_centers,
        at_quantiles.reshape(levels.shape),
        _draw_kmeans_plusplus_centers(stream, anchors, k, count),
    )
    weight_terms, _, scale_terms = (p.fixed.shape[-1] for p in transform.parameters)
    weight = xp.zeros((len(levels), k, 1, count))
    if weight_terms > 1:
        slopes = stream.draw_normal(k, weight_terms - 1, count)
        weight = xp.concat([weight, slopes * (stream.draw_uniform(1, 1, count) < 0.5)], axis=2)
    scale = (0.4 * stream.draw_normal(k, 1, count) - np.log(k)) * np.eye(scale_terms, 1)
    return Coefficients(weight, _draw_lines(stream, anchors, centers), scale)


def _draw_kmeans_plusplus_centers(
    stream: RandomStream, anchors: Anchors, k: int, count: int
) -> Array:
    """Anchors (dataset, component, start), each likelier the farther it is from those before."""
    xp, levels = get_namespace(anchors.value), stream.draw_uniform(k, count)

    def add_center(component: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        centers, distance = state
        cumulative = (anchors.share[..., None] * (distance + 1e-12)).cumsum(axis=1)
        center = (cumulative < cumulative[:, -1:] * levels[:, component][:, None]).sum(axis=1)
        squared = (anchors.value[..., None] - take_rows(anchors.value, center)[:, None]) ** 2
        centers = xp.where(np.arange(k)[:, None] == component, center[:, None], centers)
        return centers, xp.minimum(distance, squared)

    initial = xp.zeros(levels.shape, int), xp.full((*anchors.value.shape, count), 1e100)
    return run_for_loop(xp, k, add_center, initial)[0]


def _draw_lines(stream: RandomStream, anchors: Anchors, index: Array) -> Array:
    """Locations through the anchors `index`, with slopes scattered about least squares."""
    xp, (_, k, count), slope_count = get_namespace(index), index.shape, anchors.design_rows.shape[2]
    jitter = take_rows(anchors.width, index) * (stream.draw_uniform(k, count) - 0.5)
    intercept = (take_rows(anchors.value, index) + jitter)[:, :, None]
    if not slope_count:
        return intercept
    scatter = stream.draw_normal(k, slope_count, count) * stream.draw_uniform(1, 1, count)
    slopes = anchors.least_squares[:, None, :, None] * 1.5 * stream.draw_uniform(1, 1, count)
    slopes = slopes + scatter / np.sqrt(slope_count)
    offset = (slopes * take_rows(anchors.design_rows, index).mT).sum(axis=2, keepdims=True)
    return xp.concat([intercept - offset, slopes], axis=2)


def _draw_light_component(
    stream: RandomStream, anchors: Anchors, start: Coefficients, config: InitializationConfig
) -> Coefficients:
    """One component for each start: narrow, broad, or filling a bin above its neighbours."""
    xp, (_, k, _, count) = get_namespace(start.loc), start.loc.shape
    level, anchor_choice, peak_choice, width_choice, lightness = xp.unstack(
        stream.draw_uniform(5, count), axis=1
    )
    any_anchor = (level * anchors.count).astype(int)
    is_at_anchor = anchor_choice < config.reseed_at_anchor
    index = xp.where(is_at_anchor, any_anchor, anchors.select_by_value(level))
    is_at_peak = (peak_choice < config.reseed_at_local_peak) & (anchors.count > 2)
    is_at_peak &= anchors.is_histogram
    if anchors.is_histogram:
        at_peak = anchors.select_by_weight(_compute_local_peak_weights(anchors), level)
        index = xp.where(is_at_peak, at_peak, index)

    noise, bin_scale = 0.4 * stream.draw_normal(count), 0.4 * take_rows(anchors.width, index)
    narrow = xp.log(xp.maximum(bin_scale, xp.where(is_at_peak, 0, 0.1 / k))) + noise * ~is_at_peak
    scale = xp.where(is_at_peak | (width_choice < config.reseed_narrow), narrow, 0.2 + noise)
    peak_logit = xp.log(take_rows(anchors.share, index) / 2)
    logit_change = xp.where(is_at_peak, peak_logit, -1 - 3 * lightness)
    heaviest = _take_component(start.weight, start.weight[:, :, 0].argmax(axis=1))
    return Coefficients(
        heaviest + logit_change[:, None, None] * _mark_intercept(start.weight),
        _draw_lines(stream, anchors, index[:, None]),
        scale[:, None, None] * _mark_intercept(start.scale),
    )


def _compute_local_peak_weights(anchors: Anchors) -> Array:
    """How far each bin stands above its neighbours, weighted by its share.

    A component that fills one such bin can be the best mode, and few other starts reach it.
    """
    xp, value, is_used = get_namespace(anchors.value), anchors.value, anchors.share > 0
    height = xp.log(xp.where(is_used, anchors.share, 1) / xp.where(is_used, anchors.width, 1))
    is_inner = is_used[:, 2:]
    slope = (height[:, 2:] - height[:, :-2]) / xp.where(is_inner, value[:, 2:] - value[:, :-2], 1)
    excess = height[:, 1:-1] - height[:, :-2] - slope * (value[:, 1:-1] - value[:, :-2])
    weight = is_inner * anchors.share[:, 1:-1] * xp.maximum(excess, 0) ** 2
    return xp.pad(weight, ((0, 0), (1, 1))) + 1e-12 * is_used


def _select_replaced(
    stream: RandomStream, modes: Coefficients, default: Array, config: InitializationConfig
) -> Array:
    """For each mode, the component `default`, the lightest, or one of the two most alike."""
    xp, loc, log_scale = get_namespace(default), modes.loc[:, :, 0], modes.scale[:, :, 0]
    variance, (_, k, count) = xp.exp(2 * log_scale), loc.shape
    distance = (loc[:, None] - loc[:, :, None]) ** 2 / (variance[:, None] + variance[:, :, None])
    distance += (log_scale[:, None] - log_scale[:, :, None]) ** 2 + 1e9 * np.eye(k)[..., None]
    duplicate = (distance.min(axis=1) + 1e-6 * stream.draw_uniform(k, count)).argmin(axis=1)
    choice, lightest = stream.draw_uniform(count), modes.weight[:, :, 0].argmin(axis=1)
    selected = xp.where(choice < config.replace_lightest, lightest, default)
    return xp.where(1 - choice < config.replace_duplicate, duplicate, selected)


def _split_component(stream: RandomStream, start: Coefficients, replaced: Array) -> Coefficients:
    """Split another component, likelier if heavy and wide, and put one half in `replaced`."""
    xp, (_, k, term_count, count) = get_namespace(replaced), start.loc.shape
    gumbel = -xp.log(-xp.log(stream.draw_uniform(k, count)))
    is_child = _mark_component(replaced, k)
    # A far outlier makes the heavy components narrow on the standardised scale.
    log_scale = xp.maximum(start.scale[:, :, 0], -3)
    score = xp.where(is_child, -np.inf, start.weight[:, :, 0] + log_scale + gumbel)
    parent = score.argmax(axis=1)
    weight, loc, scale = (_take_component(values, parent) for values in start)
    sign = xp.where(is_child, 1.0, -1.0)[:, :, None]
    tilt = 0.5 * stream.draw_normal(1, weight.shape[2], count)
    offset = 0.7 * xp.exp(scale[:, :, :1]) * stream.draw_normal(1, term_count, count)
    halves = Coefficients(
        weight + sign * tilt - np.log(2) * _mark_intercept(weight),
        loc + sign * offset,
        scale + 0.3 * (stream.draw_normal(k, 1, count) - 1) * _mark_intercept(scale),
    )
    return _select(is_child | _mark_component(parent, k), halves, start)


def _shuffle_components(
    stream: RandomStream, start: Coefficients, has_parent: Array, config: InitializationConfig
) -> Coefficients:
    """Let components that are not exchangeable try each other's positions."""
    xp, (_, k, _, count) = get_namespace(has_parent), start.loc.shape
    shuffled, identity = xp.argsort(stream.draw_uniform(k, count), axis=1), np.arange(k)[:, None]
    first, second = shuffled[:, :1], shuffled[:, 1:2]
    swapped = xp.where(identity == first, second, xp.where(identity == second, first, identity))
    perturbed = xp.where(stream.draw_uniform(1, count) < 0.5, swapped, identity)
    order = xp.where(has_parent[:, None], perturbed, shuffled)
    sort_probability = xp.where(has_parent, config.sort_perturbed, config.sort_fresh)
    is_sorted = (stream.draw_uniform(count) < sort_probability)[:, None]
    order = xp.where(is_sorted, xp.argsort(start.loc[:, :, 0], axis=1), order)
    return Coefficients(*(xp.take_along_axis(c, order[:, :, None], axis=1) for c in start))


def _mark_intercept(values: Array) -> np.ndarray:
    return (np.arange(values.shape[2]) == 0)[:, None]


def _mark_component(component: Array, k: int) -> Array:
    return component[:, None] == np.arange(k)[:, None]


def _take_component(values: Array, component: Array) -> Array:
    return get_namespace(values).take_along_axis(values, component[:, None, None], axis=1)


def _select(mask: Array, if_true: Coefficients, if_false: Coefficients) -> Coefficients:
    """`mask` is (dataset, component or 1, start)."""
    where, pairs = get_namespace(mask).where, zip(if_true, if_false, strict=True)
    return Coefficients(*(where(mask[:, :, None], first, second) for first, second in pairs))
