"""Student's t with given degrees of freedom."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxmix.errors import InputError
from jaxmix.families.family import FAR, LocationScale
from jaxmix.special import log1p


class StudentT(LocationScale):
    """As for the normal, one polynomial in t = (|z| - c) / (|z| + c) gives the tail's factor."""

    standard_knots = tuple(np.sinh(np.linspace(-18, 18, 31)).tolist())

    def __init__(self, df: float) -> None:
        if not 0.5 <= df <= 1000:
            raise InputError(f"a Student-t takes from 0.5 to 1000 degrees of freedom, not {df:g}")
        self.name, self.df, self._pivot = f"student_t({df:.15g})", df, min(math.sqrt(df), 8)
        self._peak = float(1 / (math.sqrt(df) * special.beta(df / 2, 0.5)))
        series = np.polynomial.chebyshev.chebinterpolate(self._exact_factor, 48)
        self._series = np.polynomial.chebyshev.chebtrim(series, 1e-13).tolist()

    def _exact_factor(self, t: Any) -> Any:
        df, z = self.df, self._pivot * (1 + t) / (1 - t)
        x = df / (df + z * z)
        far = special.hyp2f1(df / 2, 0.5, df / 2 + 1, x.clip(max=0.5)) * self._peak / math.sqrt(df)
        return np.where(x < 0.5, far, special.stdtr(df, -z) / x.clip(min=0.5) ** (df / 2))

    def standard_log_density(self, z: Array) -> Array:
        return math.log(self._peak) - (self.df + 1) / 2 * log1p(z * z / self.df)

    def tail_exponent(self, z: Array) -> Array:
        return jnp.where(jnp.abs(z) < FAR, -self.df / 2 * log1p(z * z / self.df), -FAR)

    def tail_factors(self, z: Array) -> tuple[Array, Any]:
        t = 1 - 2 * self._pivot / (jnp.abs(z) + self._pivot)
        # Clenshaw's recurrence.
        last = before = jnp.zeros((), t.dtype)
        for c in self._series[:0:-1]:
            last, before = 2 * t * last + (c - before), last
        factor = self._series[0] + t * last - before
        return factor, self._peak * jax.lax.rsqrt(1 + z * z / self.df)

    def standard_sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.t(key, self.df, shape)

    def moments(self, loc: Any, scale: Any) -> tuple[Any, Any]:
        spread = math.sqrt(self.df / (self.df - 2)) if self.df > 2 else math.inf
        return loc * (1 if self.df > 1 else math.nan), scale * spread
