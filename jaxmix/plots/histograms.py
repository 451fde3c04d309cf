"""Panels that set a fit against counts in bins."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.path import Path
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from jaxmix.plots.style import BAND, COLOURS, colour, component_label, finish


class Bars(NamedTuple):
    """Bins as they are drawn: an open one is cut off where the axis ends."""

    lower: np.ndarray
    upper: np.ndarray
    is_open: np.ndarray
    observed: np.ndarray
    name: str
    log: bool

    @classmethod
    def of(cls, lower: Any, upper: Any, count: np.ndarray, name: str, log: bool) -> "Bars":
        """On a logarithmic axis, a bin from 0 is open."""
        with np.errstate(divide="ignore"):
            edges = np.log([lower, upper]) if log else np.array([lower, upper])
        low, high = edges[np.isfinite(edges)].min(), edges[np.isfinite(edges)].max()
        is_open = np.isinf(edges[0]) | np.isinf(edges[1])
        below, above = ((np.isinf(side) & (count > 0)).any() for side in edges)
        room = (0.3 if log else 0.15) * (high - low)
        edges = edges.clip(low - room * below, high + room * above)
        lower, upper = np.exp(edges) if log else edges
        return cls(lower, upper, is_open, count, name, log)

    @property
    def limits(self) -> tuple[float, float]:
        return self.lower.min(), self.upper.max()

    @property
    def density(self) -> np.ndarray:
        """So that areas are shares, whatever the widths and the axis."""
        width = np.log(self.upper / self.lower) if self.log else self.upper - self.lower
        return self.observed / self.observed.sum() / np.where(width > 0, width, 1)

    def draw(self, axes: Axes, bottom: Any, top: np.ndarray) -> None:
        """As two paths. The legend looks for room at each path in turn, which is slow."""
        x = np.column_stack([self.lower, self.lower, self.upper, self.upper])
        y = np.column_stack(np.broadcast_arrays(bottom, top, top, bottom))
        for is_open, hatch, label in ((False, None, "observed"), (True, "////", "bin, cut off")):
            if (chosen := (self.is_open == is_open) & (self.lower < self.upper)).any():
                style: dict[str, Any] = {"facecolor": "#DDD7C8", "edgecolor": "white"}
                path = Path.make_compound_path_from_polys(np.stack([x, y], axis=-1)[chosen])
                bars = PolyCollection([], linewidth=0.5, hatch=hatch, label=label, **style)
                codes: Any = [path.codes]
                bars.set_verts_and_codes([path.vertices], codes)
                axes.add_collection(bars)
        if self.log:
            axes.set_xscale("log")
            few = self.limits[1] < 400 * self.limits[0]
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if few else (1,)))
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.9g}"))
            axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_xlim(*self.limits)


def draw_distribution(
    axes: Axes, bars: Bars, y: np.ndarray, parts: np.ndarray, in_main_mode: np.ndarray
) -> None:
    """The mixture over the bars.

    `parts` is each component's part of the density, (draws, y, components). The components are
    drawn from the draws `in_main_mode`, since their means over several modes describe none.
    """
    bars.draw(axes, 0, bars.density)
    parts = parts * y[:, None] if bars.log else parts
    total, k = parts.sum(axis=2), parts.shape[2]
    low, high = np.quantile(total, BAND, axis=0)
    axes.fill_between(y, low, high, color="0.2", alpha=0.3, linewidth=0, label="95% band", zorder=2)
    axes.plot(y, total.mean(axis=0), color="black", linewidth=1.3, label="mixture")
    for j, part in enumerate(parts[in_main_mode].mean(axis=0).T if k > 1 else []):
        axes.plot(y, part, "--", color=colour(j), linewidth=1.2, label=component_label(j, k))
    axes.set_ylim(0, None)
    finish(axes, bars.name, "density of the logarithm" if bars.log else "density")


def draw_rootogram(
    axes: Axes, bars: Bars, expected: np.ndarray, low: np.ndarray, high: np.ndarray
) -> None:
    """`low` and `high` bound a new count, so a bar should end inside the band that they give."""
    top = np.sqrt(expected)
    bars.draw(axes, top - np.sqrt(bars.observed), top)
    edges = np.column_stack([bars.lower, bars.upper]).ravel()
    band = [(top - np.sqrt(end)).repeat(2) for end in (high, low)]
    style: dict[str, Any] = {"color": COLOURS[0], "alpha": 0.3, "linewidth": 0, "zorder": 2}
    axes.fill_between(edges, band[0], band[1], label="where 95% should end", **style)
    middle = np.sqrt(bars.lower * bars.upper) if bars.log else (bars.lower + bars.upper) / 2
    drawn = bars.lower < bars.upper
    axes.plot(middle[drawn], top[drawn], "o-", color="black", lw=1, ms=3, label="expected")
    axes.axhline(0, color="0.2", linewidth=0.8)
    finish(axes, bars.name, "square root of the count")
