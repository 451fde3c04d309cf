"""Mixture likelihoods as pure JAX functions, for use under `jit`, `vmap` and `grad`.

They compute in the precision of their arguments, but for `binned_log_likelihood`, which always
uses float64.
"""

from jaxmix.likelihood.binned import bin_log_mass
from jaxmix.likelihood.rows import gate_weights, row_log_likelihood
from jaxmix.likelihood.tables import binned_log_likelihood

__all__ = ["bin_log_mass", "binned_log_likelihood", "gate_weights", "row_log_likelihood"]
