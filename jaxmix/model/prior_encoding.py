"""A prior as JSON values, and back: a NumPyro class's name with its arguments."""

import inspect
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms

_CLASSES = {
    name: value
    for module in (dist, transforms)
    for name, value in vars(module).items()
    if isinstance(value, type) and issubclass(value, dist.Distribution | transforms.Transform)
}
_ATTRIBUTES = {"base_distribution": "base_dist"}


def decode_prior(encoded: Any) -> dist.Distribution:
    with jax.enable_x64(True):
        return jax.tree.map(lambda leaf: np.array(leaf, float), _decode(encoded))


def part_of(prior: dist.Distribution, axis: int, index: int) -> dist.Distribution:
    """One entry along a negative axis of a distribution's batch."""

    def cut(value: Any) -> Any:
        if isinstance(value, dict):
            return value if "shape" in value else {key: cut(item) for key, item in value.items()}
        if isinstance(value, list) and isinstance(value[0], dict):
            return [cut(item) for item in value]
        if not isinstance(value, list) or np.ndim(value) < -axis:
            return value
        return np.take(value, index, axis, mode="clip").tolist()

    expanded = isinstance(prior, dist.ExpandedDistribution)
    return decode_prior(cut(encode_prior(prior.base_dist if expanded else prior)))


def encode_prior(value: Any) -> Any:
    if isinstance(value, list):
        return {"list": [encode_prior(item) for item in value]}
    if isinstance(value, tuple):
        return {"shape": list(value)}
    if _CLASSES.get(type(value).__name__) is not type(value):
        return None if value is None else np.asarray(value, float).tolist()
    names = set(inspect.signature(type(value).__init__).parameters) - {"self", "validate_args"}
    arguments = {name: getattr(value, _ATTRIBUTES.get(name, name)) for name in sorted(names)}
    arguments = {
        name: encode_prior(v) for name, v in arguments.items() if v is not constraints.real
    }
    return {"class": type(value).__name__, "arguments": arguments}


def _decode(value: Any) -> Any:
    if not isinstance(value, dict):
        return None if value is None else np.asarray(value, float)
    if "list" in value:
        return [_decode(item) for item in value["list"]]
    if "shape" in value:
        return tuple(int(n) for n in value["shape"])
    return _CLASSES[value["class"]](**{name: _decode(v) for name, v in value["arguments"].items()})
