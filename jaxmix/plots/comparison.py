"""The panel that compares models."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import StrMethodFormatter

from jaxmix.plots.style import COLOURS, finish

LINEAR_UP_TO = 10


def draw_comparison(
    axes: Axes, names: list[str], diff: np.ndarray, se: np.ndarray, chosen: np.ndarray
) -> None:
    """Where some models are far behind, the axis is logarithmic beyond the close ones."""
    place = np.arange(len(names))
    for some, tint in ((~chosen, "0.45"), (chosen, COLOURS[0])):
        axes.hlines(place[some], (diff - 2 * se)[some], (diff + 2 * se)[some], color=tint)
        axes.plot(diff[some], place[some], "o", color=tint)
    axes.axvline(0, color="0.2", linewidth=0.8, linestyle=":")
    if diff.max() > 10 * LINEAR_UP_TO:
        axes.set_xscale("symlog", linthresh=LINEAR_UP_TO)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.9g}"))
        axes.set_xlim(min(-2, 1.2 * (diff - 2 * se).min()), 2 * (diff + 2 * se).max())
    style: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "color": COLOURS[0]}
    for spot in zip(diff[chosen], place[chosen], strict=True):
        axes.annotate("chosen", spot, (0, 7), **style)
    axes.set_yticks(place, names, parse_math=False)
    axes.set_ylim(len(names) - 0.5, -0.5)
    finish(axes, "shortfall from the best, in nats, with 2 standard errors", "")
