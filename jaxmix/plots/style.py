"""What all panels share. Users' names are drawn as plain text, never as mathematics."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator

# Okabe and Ito's colours, which stay distinct under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F7F7F")
BAND = (0.025, 0.975)


def colour(component: int) -> str:
    return COLOURS[component % len(COLOURS)]


def component_label(component: int, k: int) -> str:
    """None is given where the colours repeat."""
    return f"component {component}" if k <= len(COLOURS) else ""


def finish(axes: Axes, x_name: str, y_name: str) -> None:
    axes.set_xlabel(x_name, parse_math=False)
    axes.set_ylabel(y_name, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False, fontsize="small")


def make_small(axes: Axes, title: str, converged: bool, lowest: bool) -> None:
    """Strip a panel down to one of many. The `lowest` in a column keeps its label."""
    title = title if len(title) <= 32 else title[:31] + "…"
    title += "" if converged else " (not converged)"
    style: dict[str, Any] = {"fontsize": "medium", "color": "black" if converged else COLOURS[1]}
    axes.set_title(title, loc="left", parse_math=False, **style)
    if legend := axes.get_legend():
        legend.remove()
    axes.set(ylabel="", yticks=[])
    axes.xaxis.label.set_visible(lowest)
    axes.tick_params(labelsize="small")
    few = LogLocator() if axes.get_xscale() == "log" else MaxNLocator(4, steps=[1, 2, 5, 10])
    axes.xaxis.set_major_locator(few)
    axes.spines["left"].set_visible(False)
