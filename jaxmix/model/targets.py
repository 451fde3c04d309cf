"""Log posteriors of standardised data, as the pytrees that compiled programs take.

On the host a target's arrays have a leading data-set axis, which a stage's mapping removes. Data
are padded to a few sizes, so that data sets of similar size share their programs.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import jax
import numpy as np

from jaxmix.arrays import Array
from jaxmix.families import Family
from jaxmix.model.blocks import STATIC, Coefficients
from jaxmix.model.preprocessing import DataSummary
from jaxmix.model.transform import ParameterTransform, Unpacked


class EvaluationSizes(NamedTuple):
    """How many points of one data set's density a kind of device evaluates at once."""

    bin_points: tuple[int, int]
    """The minimum and the maximum for binned data."""
    bin_elements: int
    """Between those, the limit on points x components x cells."""
    row_points: int
    row_block: int
    """The rows that are summed in one step."""


CPU_SIZES = EvaluationSizes((16, 256), 2**15, 16, 512)
"""These keep a density's arrays in the cache."""
GPU_SIZES = EvaluationSizes((64, 1024), 2**20, 128, 4096)


@dataclass(frozen=True)
class MixtureTarget:
    transform: ParameterTransform
    family: Family = field(metadata=STATIC)
    sizes: EvaluationSizes = field(metadata=STATIC)
    precision: str = field(metadata=STATIC)
    """Of the likelihood's arithmetic. Points and results are always float64."""
    sample_size: Array
    """The effective number of observations, which sets the curvature to expect."""

    @property
    def batch_size(self) -> int:
        """How many points are best evaluated at once; a power of two."""
        raise NotImplementedError

    @property
    def cost(self) -> int:
        """Roughly the nanoseconds that one log density takes on a CPU core. For the host only."""
        raise NotImplementedError

    def to_precision(self, precision: str) -> Self:
        raise NotImplementedError

    def compute_log_likelihood(self, coefficients: Coefficients, unpacked: Unpacked) -> Array:
        """`coefficients` are in the units and the precision of the data."""
        raise NotImplementedError

    def compute_log_density(self, points: Array) -> Array:
        """At `points` (dimension, point). It is unnormalised, and invariant to relabelling."""
        unpacked, log_prior = self.transform.unpack_with_prior(points)
        coefficients = self._to_likelihood_scale(unpacked.standard)
        coefficients = jax.tree.map(lambda values: values.astype(self.precision), coefficients)
        return log_prior + self.compute_log_likelihood(
            jax.lax.optimization_barrier(coefficients), unpacked
        )

    def is_ordered(self, points: Array) -> Array:
        """Whether each point is the one, of all its relabellings, that the sampler keeps to."""
        result = jax.numpy.ones(points.shape[1:], bool)
        for first, second in self.transform.get_ordered_pairs().T.tolist():
            result &= points[first] <= points[second]
        return result

    def _to_likelihood_scale(self, standard: Coefficients) -> Coefficients:
        return standard if self.family.standardisable else self.transform.to_link_scale(standard)

    def _estimate_cost(self, value_count: int) -> int:
        k, dimension = self.transform.k, self.transform.dimension
        return math.ceil(10 * dimension + value_count * (self.family.cost * k + dimension / 16))


def to_likelihood_scale(linked: np.ndarray, family: Family, summary: DataSummary) -> np.ndarray:
    """Standardise values where the family allows it, so that a distant origin costs no digits."""
    return summary.standardize(linked) if family.standardisable else linked
