"""A batch's draws as one `xarray.Dataset`."""

from collections import ChainMap
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from jaxmix.data.indexing import select_evenly
from jaxmix.errors import InputError
from jaxmix.model.reporting import get_parameter_labels, sort_parameters
from jaxmix.posterior.batch import PosteriorBatch
from jaxmix.results.summary import SAMPLE_DIMS

_DIFFERENT_TERMS = (
    "these data sets have different parameters or terms, so their draws do not fit in one array; "
    "use batch[name].posterior"
)


def stack_posterior_batches(
    posteriors: Sequence[PosteriorBatch], position: np.ndarray, index: pd.Index
) -> xr.Dataset:
    """`position` maps each `dataset_index` to its place in `index`."""
    first = posteriors[0]
    if any(posterior.terms != first.terms for posterior in posteriors):
        raise InputError(_DIFFERENT_TERMS)
    parameters = [posterior.draws.parameters for posterior in posteriors if posterior.draws]
    arrays = {}
    for name, example in sort_parameters(dict(ChainMap(*parameters))).items():
        values = np.full((len(index), *example.shape[1:]), np.nan)
        for posterior, draws in zip(posteriors, parameters, strict=True):
            values[position[posterior.dataset_index]] = draws.get(name, np.nan)
        labels = get_parameter_labels(name, example.shape[1], first.terms)
        arrays[name] = _label_draws(np.moveaxis(values, (-2, -1), (1, 2)), labels, index)
    return xr.Dataset(arrays)


def stack_posteriors(
    posteriors: Iterable[xr.Dataset], position: np.ndarray, index: pd.Index
) -> xr.Dataset:
    """From single fits. Those saved by the first release are thinned to the shortest."""
    posteriors = list(posteriors)
    labels = [
        {d: c.values.tolist() for d, c in p.coords.items() if d != "draw"} for p in posteriors
    ]
    if any(other != labels[0] for other in labels):
        raise InputError(_DIFFERENT_TERMS)
    draw_count, arrays = min(posterior.sizes["draw"] for posterior in posteriors), {}
    for name, example in max(posteriors, key=len).items():
        values = np.full((len(index), len(example), draw_count, *example.shape[2:]), np.nan)
        for row, posterior in zip(position, posteriors, strict=True):
            if name in posterior:
                draws = posterior[name].to_numpy()
                values[row] = draws[:, select_evenly(draw_count, draws.shape[1])]
        arrays[name] = _label_draws(values, {d: labels[0][d] for d in example.dims[2:]}, index)
    return xr.Dataset(arrays)


def _label_draws(values: np.ndarray, labels: dict, index: pd.Index) -> xr.DataArray:
    coords = {"dataset": index.rename("dataset")}
    coords |= zip(SAMPLE_DIMS, map(np.arange, values.shape[1:3]), strict=True)
    return xr.DataArray(values, coords | {dim: np.asarray(c) for dim, c in labels.items()})
