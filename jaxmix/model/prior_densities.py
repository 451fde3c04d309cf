"""The densities of the default priors. Their arrays have a leading data-set axis on the host.

`compute_log_density` is for one data set's coefficients (row, term, point). It lacks
`compute_log_normalizer`, which only the evidence needs.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from jaxmix.arrays import Array, get_namespace
from jaxmix.model.priors import format_numbers

STUDENT_T_DEGREES = 4


class NormalPrior(NamedTuple):
    """Independent and normalised; for a positive parameter, on its log."""

    mean: Array
    """(term,), as is `sd`."""
    sd: Array

    def log_prob(self, value: Array) -> Array:
        log_constant = get_namespace(value).log(self.sd) + math.log(2 * math.pi) / 2
        return -0.5 * ((value - self.mean) / self.sd) ** 2 - log_constant


class DirichletPrior(NamedTuple):
    concentration: Array
    """(component,)"""


class GateDefault(NamedTuple):
    """A spherical Student-t on all the coefficients, which treats the components alike."""

    scale: Array

    def compute_log_density(self, value: Array) -> Array:
        return _compute_student_t(value.reshape(-1, value.shape[-1]) / self.scale)

    def compute_log_normalizer(self, row_count: int, term_count: int) -> float:
        return _compute_student_t_normalizer(row_count * term_count, float(self.scale))

    def describe(self, name: str) -> str:
        return f"StudentT({STUDENT_T_DEGREES}, 0, {self.scale:.4g})"


class SoftLimit(NamedTuple):
    """Beyond `value`, the density is multiplied by a normal curve with this `sd`."""

    value: Array
    sd: Array


class ComponentDefault(NamedTuple):
    """For each component's location or log scale: an intercept, and spherical Student-t slopes."""

    mean: Array
    sd: Array
    slope_scale: Array
    tail_rate: Array | None
    """With it the intercept is hyperbolic: normal near `mean`, with exponential tails. Without
    it, the intercept is normal."""
    lower_limit: SoftLimit | None
    upper_limit: SoftLimit | None

    def compute_log_density(self, value: Array) -> Array:
        result = self.compute_intercept_density(value[:, 0])
        if value.shape[1] > 1:
            result += _compute_student_t(value[:, 1:].swapaxes(0, 1) / self.slope_scale)
        return result.sum(axis=0)

    def compute_intercept_density(self, value: Array) -> Array:
        xp, squared = get_namespace(value), ((value - self.mean) / self.sd) ** 2
        result = -squared / 2
        if self.tail_rate is not None:
            result = -squared / (1 + xp.sqrt(1 + squared / (self.tail_rate * self.sd) ** 2))
        for sign, limit in ((-1, self.lower_limit), (1, self.upper_limit)):
            if limit is not None:
                result -= xp.maximum(sign * (value - limit.value) / limit.sd, 0) ** 2 / 2
        return result

    def compute_log_normalizer(self, row_count: int, term_count: int) -> float:
        z, step = np.linspace(-30, 30, 6001, retstep=True)
        intercept = logsumexp(
            self.compute_intercept_density(self.mean + self.sd * z), b=step * self.sd
        )
        slopes = _compute_student_t_normalizer(term_count - 1, float(self.slope_scale))
        return row_count * float(intercept + slopes)

    def describe(self, name: str) -> str:
        text, convert = f"Normal({format_numbers(self.mean)}, {format_numbers(self.sd)})", float
        if self.tail_rate is not None:
            text = f"Hyperbolic({self.mean:.4g}, {self.sd:.4g}, tail rate {self.tail_rate:g})"
            text, convert = (f"exp({text})", math.exp) if name == "scale" else (text, float)  # type: ignore[assignment]
        for side, limit in (("below", self.lower_limit), ("above", self.upper_limit)):
            text += "" if limit is None else f", falling off {side} {convert(limit.value):.4g}"
        slopes = f"; slopes StudentT({STUDENT_T_DEGREES}, 0, {self.slope_scale:.4g})"
        return text + slopes * name.endswith("_coef")


def _compute_student_t(standardized: Array) -> Array:
    """Over the first axis."""
    exponent, squared = (STUDENT_T_DEGREES + len(standardized)) / 2, (standardized**2).sum(axis=0)
    return -exponent * get_namespace(squared).log1p(squared / STUDENT_T_DEGREES)


def _compute_student_t_normalizer(dimension: int, scale: float) -> float:
    half = STUDENT_T_DEGREES / 2
    log_volume = dimension * math.log(scale * math.sqrt(STUDENT_T_DEGREES * math.pi))
    return log_volume + math.lgamma(half) - math.lgamma(half + dimension / 2)
