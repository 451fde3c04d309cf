"""Panels with a covariate along the bottom."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection, PolyCollection
from matplotlib.colors import LinearSegmentedColormap, to_rgba_array
from matplotlib.ticker import MaxNLocator

from jaxmix.plots.histograms import Bars
from jaxmix.plots.style import BAND, colour, component_label, finish


def draw_weights(
    axes: Axes, x: np.ndarray, weights: np.ndarray, crossings: np.ndarray, name: str
) -> None:
    """Weights (draws, x, components) against a covariate, and crossings (draws, pairs).

    A crossing is marked if most draws have it and it is where the largest weight changes hands.
    """
    mean = weights.mean(axis=0)
    for j in range(weights.shape[2]):
        _draw_band(axes, x, weights[..., j], j, weights.shape[2])
    pairs = zip(*np.triu_indices(weights.shape[2], 1), strict=True)
    for pair, draws in zip(pairs, crossings.T, strict=True):
        if np.isnan(draws).mean() > 0.5:
            continue
        low, middle, high = np.nanquantile(draws, (BAND[0], 0.5, BAND[1]))
        if mean[np.abs(x - middle).argmin()].argmax() in pair:
            axes.axvspan(low, high, color="0.2", alpha=0.15, linewidth=0)
            axes.axvline(middle, color="0.2", linestyle=":", label=f"crossing at {middle:.4g}")
    axes.set(xlim=(x[0], x[-1]), ylim=(-0.02, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    finish(axes, name, "weight")


def draw_regression(
    axes: Axes,
    x: np.ndarray,
    y: np.ndarray,
    membership: np.ndarray,
    grid: np.ndarray,
    lines: np.ndarray,
    names: tuple[str, str],
) -> None:
    """Points that blend the components' colours, and lines (draws, components, grid).

    A line spans only the part of the covariate's range in which its component has members.
    """
    k = membership.shape[1]
    colours = (membership @ to_rgba_array([colour(j) for j in range(k)])).clip(0, 1)
    many = len(x) > 1000
    size, alpha = (5, 0.3) if many else (14, 0.7)
    axes.scatter(x, y, size, colours, alpha=alpha, linewidths=0, rasterized=many)
    for j, share in enumerate(membership.T + 1e-12):
        low, high = np.quantile(x, [0.001, 0.999], weights=share, method="inverted_cdf")
        first, last = np.searchsorted(grid, [low, high])
        span = slice(max(0, first - 1), last + 1)
        _draw_band(axes, grid[span], lines[:, j, span], j, k)
    finish(axes, *names)


def draw_trend(
    axes: Axes,
    places: np.ndarray,
    columns: list[Bars],
    grid: np.ndarray,
    lines: np.ndarray,
    weights: np.ndarray,
    name: str,
) -> None:
    """Each table as a column shaded by its density, under lines (draws, components, grid).

    A line stops where its component's weight, (grid, components), is slight.
    """
    half = max(np.diff(places).min() / 2, np.ptp(places) / 400)
    corners: Any = [
        [(x - half, low), (x - half, high), (x + half, high), (x + half, low)]
        for x, bars in zip(places, columns, strict=True)
        for low, high in zip(bars.lower, bars.upper, strict=True)
    ]
    density = np.concatenate([bars.density for bars in columns])
    shade = LinearSegmentedColormap.from_list("", ["white", "#9C9174"])
    # The legend would search a PolyCollection for room, cell by cell.
    paths = PolyCollection(corners).get_paths()
    cells = PathCollection(paths, array=np.sqrt(density), cmap=shade, edgecolor="face", lw=0.2)
    axes.add_collection(cells)
    for j, weight in enumerate(weights.T):
        shown = weight >= min(0.005, weight.max() / 2)
        _draw_band(axes, grid, np.where(shown, lines[:, j], np.nan), j, lines.shape[1])
    limits = np.array([bars.limits for bars in columns])
    axes.set(xlim=(places[0] - half, places[-1] + half), ylim=(limits.min(), limits.max()))
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    finish(axes, name, columns[0].name)


def _draw_band(axes: Axes, x: np.ndarray, draws: np.ndarray, component: int, k: int) -> None:
    low, high = np.quantile(draws, BAND, axis=0)
    axes.fill_between(x, low, high, color=colour(component), alpha=0.25, linewidth=0)
    axes.plot(x, draws.mean(axis=0), color=colour(component), label=component_label(component, k))
