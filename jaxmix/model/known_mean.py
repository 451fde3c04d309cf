"""What a table's known mean adds to its counts.

The counts already fix the mean of the bins' middles. What is new is the mean's excess over that,
which depends on where the values lie inside their bins. It is nearly independent of the counts, and
normal, with the variance within the bins over the sample size.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from jaxmix.arrays import Array
from jaxmix.data.bins_batch import BinArrays
from jaxmix.families import Family


class KnownMean(NamedTuple):
    midpoints: Array
    """(table, cell). The others are (table,)."""
    excess: Array
    variance: Array
    """Of one value within its bin. It is 0 for a table with no known mean."""
    inverse_size: Array

    @classmethod
    def from_cells(cls, bins: BinArrays, edges: Array, counts: Array, family: Family) -> Self:
        """For the cells between `edges` (table, cell + 1), which are in the data's units."""
        mean, total = np.asarray(bins.mean), counts.sum(axis=1)
        edges = edges.clip(min=0) if family.positive else edges
        edges = np.ceil(edges) - 0.5 if family.discrete else edges
        lower, upper, share = edges[:, :-1], edges[:, 1:], counts / total[:, None]
        is_closed, is_padding = np.isfinite(lower) & np.isfinite(upper), lower == np.inf
        half_width = np.subtract(upper, lower, out=np.zeros_like(share), where=is_closed) / 2
        widest = (half_width * (counts > 0)).max(axis=1, keepdims=True)
        half_width = np.where(is_closed, half_width, widest)
        side = np.where(np.isinf(lower), -1, 1)
        midpoints = np.where(is_padding, 0, np.where(side < 0, upper, lower) + side * half_width)
        # The mean itself tells how far an open bin's values lie beyond its edge.
        for direction in (1, -1):
            is_open = ~is_closed & (counts > 0) & (side == direction)
            shortfall = np.fmax(0, direction * (mean - (share * midpoints).sum(axis=1)))
            distance = is_open * shortfall[:, None] / np.where(is_open, share, 1)
            midpoints, half_width = midpoints + direction * distance, half_width + distance
        variance = (share * half_width**2 / np.where(is_closed, 3, 1)).sum(axis=1)
        excess = np.nan_to_num(mean - (share * midpoints).sum(axis=1))
        return cls(midpoints, excess, variance * ~np.isnan(mean), (not bins.shares) / total)

    def log_likelihood(
        self, mean: Array, log_mass: Array, log_concentration: Array | None
    ) -> Array:
        """For the mixture's mean and its mass in each cell."""
        known, inverse_size = self.variance > 0, self.inverse_size
        if log_concentration is not None:
            # Shares have no sample size but the one that their scatter implies.
            inverse_size = jnp.where(inverse_size > 0, inverse_size, jnp.exp(-log_concentration))
        variance = jnp.where(known, self.variance, 1) * inverse_size
        error = mean - (jnp.exp(log_mass) * self.midpoints).sum(axis=0) - self.excess
        return jnp.where(known, -(error**2 / variance + jnp.log(2 * np.pi * variance)) / 2, 0)
