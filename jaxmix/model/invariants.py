"""Statistics that do not depend on the labels, by which unidentified mixtures are judged."""

from dataclasses import dataclass, field
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxmix.arrays import Array, take_rows
from jaxmix.data.indexing import select_evenly
from jaxmix.families import Family
from jaxmix.likelihood.binned import cell_log_mass
from jaxmix.model.anchors import Anchors
from jaxmix.model.blocks import STATIC, Coefficients
from jaxmix.model.layout import Layout
from jaxmix.model.preprocessing import DataSummary
from jaxmix.model.reporting import Parameters
from jaxmix.model.specification import PARAMETERS

QUANTILE_LEVELS = (0.02, 0.1, 0.25, 0.4, 0.6, 0.75, 0.9, 0.98)
DESIGN_ROW_COUNT = 16


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CdfGrid:
    """Where the mixture's CDF is evaluated. The shapes are those of one data set."""

    edges: Array
    """The ends of the observable range, with quantiles of the data between; on the link scale."""
    design_rows: Coefficients
    """Each (row, term): a few rows' covariates, over which the CDF is averaged."""
    family: Family = field(metadata=STATIC)

    @classmethod
    def from_anchors(
        cls, anchors: Anchors, summary: DataSummary, layout: Layout, family: Family, support: Array
    ) -> Self:
        """`support` is (dataset or 1, 2), in the data's units."""
        count = layout.dataset_count
        index = anchors.select_by_weight(anchors.share, np.array([QUANTILE_LEVELS]))
        quantiles = summary.mean[:, None] + summary.sd[:, None] * take_rows(anchors.value, index)
        ends = np.broadcast_to(family.link_edge(support), (count, 2))
        matrices = [layout.designs[parameter].matrix for parameter in PARAMETERS]
        row_count = max(map(len, matrices))
        rows = select_evenly(DESIGN_ROW_COUNT if row_count > 1 else 1, row_count)
        design_rows = (matrix[rows % len(matrix)][None].repeat(count, 0) for matrix in matrices)
        edges = np.hstack([ends[:, :1], quantiles, ends[:, 1:]])
        return cls(edges, Coefficients(*design_rows), family)

    def compute_cdf(self, parameters: Parameters) -> Array:
        """(quantile, draw), for one data set's parameters ([component, [term]], draw), in JAX."""

        def compute_predictor(name: str, design: Array) -> Array:
            """(component, row, draw). A scale that does not exist is NaN, or has no entry."""
            if (coefficients := parameters.get(f"{name}_coef")) is not None:
                return (jnp.nan_to_num(coefficients)[:, None] * design[..., None]).sum(axis=2)
            value = parameters.get(name, jnp.ones((1, 1)))[:, None]
            return value if name == "loc" else jnp.nan_to_num(jnp.log(value))

        predictors = map(compute_predictor, PARAMETERS, self.design_rows)
        logit, loc, log_scale = jnp.broadcast_arrays(*predictors)
        arguments = jax.lax.optimization_barrier(
            (jax.nn.log_softmax(logit, axis=0), loc, log_scale)
        )
        log_mass = cell_log_mass(self.family, self.edges[:, None, None], *arguments)
        share = jax.nn.softmax(log_mass, axis=0).mean(axis=1)
        return share.cumsum(axis=0)[:-1]
