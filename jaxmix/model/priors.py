"""Checks on, and descriptions of, priors that are NumPyro distributions."""

from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from jaxmix.errors import InputError

POSITIVE = ("scale", "concentration", "growth_rate")
"""These are sampled as their logs."""
_NOT_DENSITIES = (dist.ImproperUniform, dist.MaskedDistribution, dist.Delta)


def flat_dirichlet(concentration: Any, k: int) -> dist.Dirichlet:
    return dist.Dirichlet(np.full(k, concentration, float), validate_args=False)


def check_prior(name: str, prior: Any, k: int) -> None:
    """Refuse a distribution that is improper, or of the wrong kind."""
    if not isinstance(prior, dist.Distribution):
        raise InputError(f"the prior for {name!r} must be a NumPyro distribution, not {prior!r}")
    if name == "weight":
        if not isinstance(prior, dist.Dirichlet) or prior.shape() != (k,):
            raise InputError(f"the prior for 'weight' must be a Dirichlet of {k} numbers")
    elif prior.event_shape or prior.is_discrete or isinstance(prior, _NOT_DENSITIES):
        raise InputError(f"the prior for {name!r} must be a proper distribution of one real number")
    parameters = _parameters(prior)
    for key, (value, constraint) in parameters.items():
        positive = "positive" in repr(constraint).lower()
        if np.isnan(value).any() or (positive and (value <= 0).any()):
            raise InputError(
                f"the prior for {name!r} has an impossible {key}: {format_numbers(value)}"
            )
    if name == "weight_coef":
        normal = isinstance(getattr(prior, "base_dist", prior), dist.Normal)
        bounded = np.isfinite(np.array(bounds(prior))).any()
        if not normal or bounded or parameters["loc"][0].any():
            raise InputError(
                "the prior for 'weight_coef' must be Normal(0, s): it applies to the difference "
                "between any two components, and no other prior treats them all alike"
            )
        if not exchangeable(name, prior):
            raise InputError("the prior for 'weight_coef' must be the same for every component")
    low, high = bounds(prior)
    if not (np.maximum(low, 0 if name in POSITIVE else -np.inf) < high).all():
        raise InputError(f"the prior for {name!r} allows no possible value")


def exchangeable(name: str, prior: dist.Distribution) -> bool:
    axis = -2 if name.endswith("_coef") else -1
    if len(prior.batch_shape) < -axis or prior.batch_shape[axis] == 1:
        return True
    with jax.enable_x64(True):
        draws = np.asarray(prior.sample(jax.random.key(0), (8,)))
        # NumPyro warns of a value outside the support only where it is not traced.
        value = np.asarray(jax.jit(prior.log_prob)(draws.take([0], axis)))
    return all(
        np.allclose(part, part.take([0], axis))
        for part in (value, *(np.broadcast_to(end, prior.batch_shape) for end in bounds(prior)))
    )


def bounds(prior: dist.Distribution) -> tuple[np.ndarray, np.ndarray]:
    """The ends of a prior's support."""
    if isinstance(prior, dist.ExpandedDistribution):
        return bounds(prior.base_dist)
    if type(prior) is dist.TransformedDistribution:
        # NumPyro reports the last transform's whole range, whatever the base allows.
        with jax.enable_x64(True):
            mapping = dist.transforms.ComposeTransform(prior.transforms)
            ends = [np.asarray(mapping(end), float) for end in bounds(prior.base_dist)]
        return np.minimum(*ends), np.maximum(*ends)
    low = getattr(prior.support, "lower_bound", -np.inf)
    high = getattr(prior.support, "upper_bound", np.inf)
    low, high = np.broadcast_arrays(np.asarray(low, float), np.asarray(high, float))
    return low, high


def mass_above_zero(prior: dist.Distribution) -> float:
    if (bounds(prior)[0] >= 0).all():
        return 1.0
    with jax.enable_x64(True):
        return float((prior.sample(jax.random.key(0), (10**6,)) > 0).mean())


def describe_prior(prior: dist.Distribution) -> str:
    if isinstance(prior, dist.ExpandedDistribution):
        return describe_prior(prior.base_dist)
    name = type(prior).__name__
    if "Truncated" in name and hasattr(prior, "base_dist"):
        low, high = map(format_numbers, bounds(prior))
        return f"{describe_prior(prior.base_dist)} from {low} to {high}"
    if type(prior) in (dist.TransformedDistribution, dist.FoldedDistribution):
        steps = ", ".join(type(step).__name__ for step in prior.transforms)
        return f"{describe_prior(prior.base_dist)} through {steps}"
    return f"{name}({', '.join(format_numbers(value) for value, _ in _parameters(prior).values())})"


def _parameters(prior: dist.Distribution) -> dict[str, tuple[np.ndarray, Any]]:
    """A prior's numbers with their constraints, looking through truncation and expansion."""
    wraps = isinstance(prior, dist.ExpandedDistribution) or "Truncated" in type(prior).__name__
    found = _parameters(prior.base_dist) if wraps and hasattr(prior, "base_dist") else {}
    for key, constraint in prior.arg_constraints.items():
        found[key] = np.asarray(getattr(prior, key), float), constraint
    return found


def format_numbers(value: np.ndarray) -> str:
    shown = [f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}" for number in value.flat]
    shown = [number.replace(",", "") for number in shown]
    return shown[0] if len(set(shown)) == 1 else f"[{', '.join(shown)}]"
