"""What the user says of each component's parameters: nothing, a prior, or a fixed value."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist

from jaxmix.errors import InputError
from jaxmix.model.prior_encoding import part_of
from jaxmix.model.priors import check_prior, exchangeable


class ComponentPrior(NamedTuple):
    """With neither a prior nor a value, the default prior applies."""

    prior: Any = None
    """A distribution; for a weight, its own concentration in the Dirichlet."""
    fixed: Any = None
    key: Hashable = None
    """Equal for entries that are the same."""


def parse_component_priors(name: str, given: Any, k: int) -> tuple[ComponentPrior, ...]:
    """For each component, from the entry of `priors` under `name`."""
    if given is None:
        return (ComponentPrior(),) * k
    if name == "weight_coef" or isinstance(given, dist.Distribution):
        check_prior(name, given, k)
        if name == "weight":
            return tuple(
                ComponentPrior(c, None, c) for c in np.asarray(given.concentration).tolist()
            )
        return _split(name, given, k)
    listed = isinstance(given, list | tuple) or np.ndim(given) > 0
    entries = list(given) if listed else [given] * k
    if len(entries) != k:
        raise InputError(
            f"the prior for {name!r} must be a NumPyro distribution, or a list with a "
            f"distribution, a fixed value or None for each of the {k} components"
        )
    found = tuple(_one(name, entry) for entry in entries)
    if name == "weight":
        total = sum(float(entry.fixed) for entry in found if entry.fixed is not None)
        whole = all(entry.fixed is not None for entry in found)
        if abs(total - 1) > 1e-6 if whole else total >= 1:
            raise InputError("fixed weights must sum to 1, or to less if some are None")
    return found


def _split(name: str, prior: dist.Distribution, k: int) -> tuple[ComponentPrior, ...]:
    if exchangeable(name, prior):
        return (ComponentPrior(prior, None, "all"),) * k
    axis = -2 if name.endswith("_coef") else -1
    if prior.batch_shape[axis] != k:
        raise InputError(f"the prior for {name!r} has the shape {prior.batch_shape}, but k is {k}")
    try:
        return tuple(_one(name, part_of(prior, axis, j)) for j in range(k))
    except (AttributeError, TypeError) as error:
        raise InputError(f"give the priors for {name!r} as a list, one a component") from error


def _one(name: str, entry: Any) -> ComponentPrior:
    if entry is None:
        return ComponentPrior()
    if isinstance(entry, dist.Distribution):
        if name == "weight":
            raise InputError(
                "a list for 'weight' holds fixed values or None; a prior is a Dirichlet"
            )
        check_prior(name, entry, 1)
        leaves, structure = jax.tree.flatten(entry)
        return ComponentPrior(
            entry, None, (structure, *(np.array(a, float).tobytes() for a in leaves))
        )
    try:
        value = np.asarray(entry, float)
    except (TypeError, ValueError):
        value = np.array(np.nan)
    positive = name in ("weight", "scale")
    sound = np.isfinite(value).all() and (not positive or (value > 0).all())
    if value.ndim != name.endswith("_coef") or not sound:
        kind = "a list of coefficients" if name.endswith("_coef") else "a number"
        raise InputError(
            f"for {name!r}, {entry!r} is not a NumPyro distribution, None, or {kind}"
            + " above 0" * positive
        )
    return ComponentPrior(None, value, value.tobytes())
