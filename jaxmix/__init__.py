"""Bayesian mixture models for binned counts and covariate-weighted rows, in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxmix.errors import ConvergenceWarning, InputError, PoorFitWarning, PriorWarning

if TYPE_CHECKING:
    from jaxmix import examples, likelihood, numpyro, reference
    from jaxmix.data.bins import Bins, Tables
    from jaxmix.data.bins_batch import BinsBatch
    from jaxmix.data.rows import Rows
    from jaxmix.execution.cache import cache_programs
    from jaxmix.mixture import Mixture, load
    from jaxmix.readers.bins import read_bins
    from jaxmix.readers.rows import read_rows
    from jaxmix.results.batch import Batch
    from jaxmix.results.choice import BatchChoice, Choice
    from jaxmix.results.comparison import compare, plot_comparison
    from jaxmix.results.fit import Fit
    from jaxmix.results.summary import summarize

__version__ = "0.1.0"

# Names are imported on first use, so that reading a table or asking for help does not load JAX.
_LAZY_IMPORTS = {
    "Batch": "results.batch",
    "BatchChoice": "results.choice",
    "Bins": "data.bins",
    "BinsBatch": "data.bins_batch",
    "Choice": "results.choice",
    "compare": "results.comparison",
    "plot_comparison": "results.comparison",
    "Fit": "results.fit",
    "Mixture": "mixture",
    "Rows": "data.rows",
    "Tables": "data.bins",
    "cache_programs": "execution.cache",
    "load": "mixture",
    "read_bins": "readers.bins",
    "read_rows": "readers.rows",
    "summarize": "results.summary",
}

__all__ = [
    "Batch",
    "BatchChoice",
    "Bins",
    "BinsBatch",
    "Choice",
    "ConvergenceWarning",
    "Fit",
    "InputError",
    "Mixture",
    "PoorFitWarning",
    "PriorWarning",
    "Rows",
    "Tables",
    "cache_programs",
    "compare",
    "examples",
    "likelihood",
    "load",
    "numpyro",
    "plot_comparison",
    "read_bins",
    "read_rows",
    "reference",
    "summarize",
]


def __getattr__(name: str) -> Any:
    if name in _LAZY_IMPORTS:
        return getattr(importlib.import_module(f"jaxmix.{_LAZY_IMPORTS[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"jaxmix.{name}")
    raise AttributeError(f"module 'jaxmix' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
