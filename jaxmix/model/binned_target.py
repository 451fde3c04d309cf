"""The log posterior of one table, or of several with covariates."""

from dataclasses import dataclass, field, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import gammaln, xlogy

from jaxmix.arrays import Array
from jaxmix.data.bins import Binned
from jaxmix.likelihood.binned import (
    cell_log_mass,
    component_log_mass,
    log_likelihood_ratio,
    seen_log_mass,
)
from jaxmix.likelihood.overdispersed import dirichlet_log_likelihood, dirichlet_multinomial_ratio
from jaxmix.model.blocks import STATIC, Coefficients
from jaxmix.model.cells import Cells
from jaxmix.model.targets import MixtureTarget
from jaxmix.model.transform import Unpacked
from jaxmix.special import barrier


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BinnedTarget(MixtureTarget):
    """The shapes are those of one data set."""

    cells: Cells
    """Each array ends in an axis for the points, after one for the tables if there are several."""
    columns: Coefficients | None
    """Each (term, table, 1)."""
    is_table: Array | None
    """(table, 1); False for padding."""
    shares: bool = field(metadata=STATIC)

    @property
    def cell_count(self) -> int:
        """Over all the tables of one data set."""
        return self.cells.counts.size // self.sample_size.size

    @property
    def batch_size(self) -> int:
        point_count = self.sizes.bin_elements // (self.transform.k * self.cell_count)
        low, high = self.sizes.bin_points
        return min(max(2 ** point_count.bit_length() // 2, low), high)

    @property
    def cost(self) -> int:
        is_overdispersed = "concentration" in self.transform.global_parameters
        return self._estimate_cost((4 if is_overdispersed else 2) * self.cell_count)

    def to_precision(self, precision: str) -> Self:
        return replace(self, precision=precision)

    def _compute_predictors(self, coefficients: Coefficients) -> Coefficients:
        """Log weights, locations and log scales; (component, point) or with tables between."""
        if self.columns is None:
            return Coefficients(*(part[:, 0] for part in coefficients))
        logit, loc, log_scale = (
            part
            if part.shape[1] == 1
            else (part[:, :, None] * design.astype(part.dtype)).sum(axis=1)
            for part, design in zip(coefficients, self.columns, strict=True)
        )
        return barrier(Coefficients(jax.nn.log_softmax(logit, axis=0), loc, log_scale))

    def compute_cell_log_mass(self, points: Array, edges: Array) -> Array:
        """In float64, between `edges` that are laid out like those of `cells`."""
        standard = self.transform.unpack_with_prior(points)[0].standard
        predictors = self._compute_predictors(self._to_likelihood_scale(standard))
        return cell_log_mass(self.family, edges, *predictors)

    def compute_log_likelihood(self, coefficients: Coefficients, unpacked: Unpacked) -> Array:
        """Less `compute_saturated_log_likelihood`."""
        cells, predictors = (
            jax.tree.map(jnp.asarray, self.cells),
            self._compute_predictors(coefficients),
        )
        edges, count = (a.astype(self.precision) for a in (cells.edges, cells.counts))
        log_mass = cell_log_mass(self.family, edges, *predictors)
        if (log_concentration := unpacked.log_globals.get("concentration")) is None:
            value = log_likelihood_ratio(count, log_mass, cells.is_seen)
        else:
            log_share = log_mass.astype(float)
            log_share -= 0 if cells.is_seen is None else seen_log_mass(log_share, cells.is_seen)
            shares = (log_share, log_concentration)
            value = (
                dirichlet_log_likelihood(cells.counts, cells.is_seen, *shares)
                if self.shares
                else dirichlet_multinomial_ratio(cells.counts, *shares)
            )
        if cells.known is not None:
            # Each individual of known component adds the log of that component's share of its bin.
            log_part = predictors.weight + component_log_mass(self.family, edges, *predictors[1:])
            log_part = jnp.where(cells.known > 0, log_part - log_mass[:, None], 0)
            value += (cells.known * log_part).sum(axis=(0, 1))
        if cells.mean is not None:
            log_weight, loc, log_scale = self._compute_predictors(
                self.transform.to_link_scale(unpacked.standard)
            )
            mean = (jnp.exp(log_weight) * self.family.moments(loc, jnp.exp(log_scale))[0]).sum(
                axis=0
            )
            value += cells.mean.log_likelihood(mean, log_mass, log_concentration)
        return value if self.is_table is None else jnp.where(self.is_table, value, 0).sum(axis=0)


def compute_saturated_log_likelihood(data: Binned) -> float:
    """The log-likelihood, with its constant, of shares that equal the observed ones."""
    if data.shares:
        return 0.0
    totals, count = np.array([table.total for table in data.tables], float), data.count
    table_terms = (gammaln(totals + 1) - xlogy(totals, totals)).sum()
    return float(table_terms + (xlogy(count, count) - gammaln(count + 1)).sum())
