"""Computes what each picture shows, and hands it to the panels."""

from collections.abc import Callable, Hashable
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxmix.data.bins import Bins, Tables
from jaxmix.data.dates import to_covariate_values
from jaxmix.data.indexing import select_evenly
from jaxmix.errors import InputError
from jaxmix.plots import covariates, histograms
from jaxmix.plots.comparison import draw_comparison
from jaxmix.plots.style import make_small
from jaxmix.results.histograms import ROWS_IN_A_CURVE, histogram, pooled, suits_log
from jaxmix.results.observations import compute_row_memberships

if TYPE_CHECKING:
    from jaxmix.results.batch import Batch
    from jaxmix.results.fit import Fit

DRAWS, CURVE_POINTS = 256, 512
MOST_POINTS, MOST_COVARIATES = 5000, 4
SMALL_COLUMNS = 4


def new_axes(count: int, small: bool = False, make: Callable[..., Figure] | None = None) -> list:
    """In a figure of pyplot's, unless `make` gives another."""
    if make is None:
        from matplotlib import pyplot

        make = pyplot.figure
    columns = min(count, SMALL_COLUMNS if small else 2 if count == 4 else 3)
    rows = -(-count // columns)
    size = (0.6 + 3 * columns, 2.1 * rows) if small else (2 + 4.8 * columns, 4.2 * rows)
    figure = make(figsize=size, layout="constrained")
    if small:
        figure.set_layout_engine("constrained", w_pad=0.12, h_pad=0.1)
    return [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


loose_axes = partial(new_axes, make=Figure)
"""In a figure that no window or notebook shows."""


def one(axes: Any, panel: Callable, *arguments: Any) -> Figure:
    return _draw([lambda own: panel(*arguments, own)], axes)


def overview(fit: "Fit", axes: Any, log: bool | None, new: Callable = new_axes) -> Figure:
    panels: list[Callable] = [
        partial(distribution, fit, log),
        *(partial(gate, fit, name) for name in _strongest(fit, "weight")),
        *(partial(regression, fit, name, log) for name in _strongest(fit, "loc")),
    ]
    return _draw(panels, new(len(panels)) if axes is None else axes)


def _strongest(fit: "Fit", parameter: str) -> list[str]:
    """The numeric covariates; of many, those over whose ranges the parameter moves most."""
    design, names = fit.problem.designs[parameter], fit.problem.designs[parameter].numeric
    if len(names) <= MOST_COVARIATES:
        return names
    coefficients = fit.posterior[f"{parameter}_coef"].mean(["chain", "draw"]).to_numpy()

    def effect(name: str) -> float:
        known = fit.data.covariates
        grid = np.quantile(to_covariate_values(known[name]), np.linspace(0.05, 0.95, 19))
        return np.ptp(design.build_matrix_along(name, grid, known) @ coefficients.T, axis=0).max()

    return sorted(names, key=effect, reverse=True)[:MOST_COVARIATES]


def multiples(
    batch: "Batch", names: list[Hashable], axes: Any, draw: Callable, option: Any
) -> Figure:
    def panel(name: Hashable, own: Axes) -> None:
        draw(batch[name], option, own)
        lowest = name in names[-SMALL_COLUMNS:]
        make_small(own, str(name), batch.status(name) == "ok", lowest)

    return _draw([partial(panel, name) for name in names], axes, small=True)


def _draw(panels: list[Callable], axes: Any, small: bool = False) -> Figure:
    axes = new_axes(len(panels), small) if axes is None else np.ravel(axes)
    for panel, own in zip(panels, axes, strict=False):
        panel(own)
    return axes[0].get_figure(root=True)


def _log(fit: "Fit", log: bool | None) -> bool:
    if log and (not fit.problem.family.positive or fit.problem.family.discrete):
        raise InputError(
            "a logarithmic axis needs a family of positive numbers, such as the lognormal"
        )
    return suits_log(fit) if log is None else bool(log)


def _bars(fit: "Fit", bins: Bins, log: bool) -> histograms.Bars:
    edges, finite = np.array([bins.lower, bins.upper]), bins.upper[np.isfinite(bins.upper)]
    # An open bin of positive numbers starts at 0, unless that is too far off to draw.
    near_zero = log or not len(finite) or finite[0] < 0.15 * np.ptp(finite)
    edges = edges.clip(0) if fit.problem.family.positive and near_zero else edges
    lower, upper = np.ceil(edges) - 0.5 if fit.problem.family.discrete else edges
    return histograms.Bars.of(lower, upper, bins.count, getattr(fit.data, "name", "value"), log)


def distribution(fit: "Fit", log: bool | None, axes: Axes) -> None:
    log = _log(fit, log)
    bars = _bars(fit, pooled(histogram(fit, log))[0], log)
    y = np.geomspace(*bars.limits, CURVE_POINTS) if log else np.linspace(*bars.limits, CURVE_POINTS)
    predictive, mode = fit._predictive(), fit.record.result.mode.ravel()
    index = select_evenly(min(DRAWS // (1 + predictive.varies), len(mode)), len(mode))
    predictive = predictive.over_draws(index)
    if predictive.varies:
        predictive = predictive.condensed(ROWS_IN_A_CURVE)
    in_main_mode = mode[index] == mode[index].min()
    histograms.draw_distribution(axes, bars, y, predictive.parts(y)[:, 0], in_main_mode)


def rootogram(fit: "Fit", log: bool | None, axes: Axes) -> None:
    counts = fit._counts
    bins, gather = pooled(counts.bins)
    ends = np.quantile(counts.replicated[:, counts.places] @ gather, [0.025, 0.975], axis=0)
    expected = counts.expected.mean(axis=0) @ gather
    histograms.draw_rootogram(axes, _bars(fit, bins, _log(fit, log)), expected, *ends)


def gate(fit: "Fit", covariate: str, axes: Axes) -> None:
    crossings = fit.crossing(covariate).to_numpy().reshape(fit.record.result.mode.size, -1)
    x, along = fit._along(covariate)
    covariates.draw_weights(axes, x, along.thinned(DRAWS).weights(), crossings, covariate)


def regression(fit: "Fit", covariate: str, log: bool | None, axes: Axes) -> None:
    numeric = sorted({name for design in fit.problem.designs.values() for name in design.numeric})
    if covariate not in numeric or isinstance(fit.data, Bins):
        raise InputError(
            f"{covariate!r} is not a numeric covariate of the model; those are {numeric or 'none'}"
        )
    x, along = fit._along(covariate)
    along, log = along.thinned(DRAWS), _log(fit, log)
    design = np.broadcast_to(along.designs[1], (len(x), along.designs[1].shape[1]))
    lines = along.coefficients[1] @ design.T
    for j, family in enumerate(fit.model.families):
        lines[:, j] = np.exp(lines[:, j]) if family.positive else lines[:, j]
    observed = to_covariate_values(fit.data.covariates[covariate])
    if isinstance(fit.data, Tables):
        places = np.unique(observed)
        groups = (compress(fit.data.tables, observed == place) for place in places)
        columns = [_bars(fit, pooled(Tables.from_bins(some))[0], log) for some in groups]
        weights = np.broadcast_to(along.weights().mean(axis=0), (len(x), fit.model.k))
        covariates.draw_trend(axes, places, columns, x, lines, weights, covariate)
    else:
        rows = np.random.default_rng(0).permutation(len(fit.data))[:MOST_POINTS]
        points = observed[rows], fit.data.y[rows], compute_row_memberships(fit, fit.data, rows)
        covariates.draw_regression(axes, *points, x, lines, (covariate, fit.data.name))
    axes.set_yscale("log" if log else "linear")


def comparison(table: pd.DataFrame, axes: Axes) -> None:
    if not isinstance(table, pd.DataFrame) or "diff" not in table or table.index.nlevels > 1:
        raise InputError("this takes the comparison of one data set's fits, as compare gives it")
    table = table.dropna(subset="diff")
    names = [f"k = {name}" if table.index.name == "k" else str(name) for name in table.index]
    diff, se, chosen = (table[name].to_numpy() for name in ("diff", "se_diff", "chosen"))
    draw_comparison(axes, names, diff, se, chosen)
