"""A fit as the groups of arrays that ArviZ takes."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from jaxmix.data.rows import Rows
from jaxmix.results.data_encoding import encode_data
from jaxmix.results.goodness import replicate
from jaxmix.results.netcdf import Group
from jaxmix.results.summary import SAMPLE_DIMS

if TYPE_CHECKING:
    from jaxmix.results.fit import Fit

MOST_POINTWISE = 20_000_000
"""Numbers in a group that has one for each draw and row, unless the user asks for all."""


def fit_groups(fit: "Fit") -> dict[str, Group]:
    result, data = fit.record.result, fit.data
    posterior: Group = {}
    for name, values in result.parameters.items():
        labels = fit.problem.get_labels(name)
        posterior[name] = (*SAMPLE_DIMS, *labels), values
        posterior |= {dim: ((dim,), np.asarray(label)) for dim, label in labels.items()}
    statistics = {"lp": result.log_density, "diverging": result.is_divergent, "mode": result.mode}
    groups: dict[str, Group] = {
        "posterior": posterior,
        "sample_stats": {name: (SAMPLE_DIMS, values) for name, values in statistics.items()},
    }
    groups |= encode_data(fit.model, data)[1]
    return {name: numbered(group) for name, group in groups.items() if group}


def numbered(group: Group) -> Group:
    """The group with coordinates 0, 1, 2, ... for the dimensions that have none."""
    sizes = {
        dim: n for dims, array in group.values() for dim, n in zip(dims, array.shape, strict=True)
    }
    return group | {dim: ((dim,), np.arange(n)) for dim, n in sizes.items() if dim not in group}


def build_tree(fit: "Fit", pointwise: bool | None) -> xr.DataTree:
    groups = {name: xr.Dataset(group) for name, group in fit_groups(fit).items()}
    (name,) = map(str, groups["observed_data"])
    chains, draws = fit.record.result.mode.shape
    room = draws if pointwise else max(1, MOST_POINTWISE // (chains * len(fit.data)))
    if pointwise is not False:
        some = replicate(fit, np.random.default_rng(fit.record.seed), min(room, draws))
        groups["posterior_predictive"] = some.to_dataset(name=name)
    data = fit.data
    # ArviZ would leave out a whole bin, or all the observations that a row stands for.
    if pointwise is not False and room >= draws and isinstance(data, Rows) and data.count is None:
        values = fit._each_row().own_log_likelihood(data, np.arange(len(data)))
        found = fit._as_draws(name, values, {"row": range(len(fit.data))})
        groups["log_likelihood"] = found.to_dataset()
    return xr.DataTree.from_dict(groups)
