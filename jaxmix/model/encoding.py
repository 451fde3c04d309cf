"""A model as JSON values, and back."""

import re
from dataclasses import fields
from typing import Any

import numpy as np
import numpyro.distributions as dist

from jaxmix.errors import InputError
from jaxmix.model.prior_encoding import decode_prior, encode_prior
from jaxmix.model.specification import PARAMETERS, Specification


def encode_model(model: Specification) -> dict[str, Any]:
    found = {field.name: getattr(model, field.name) for field in fields(model)}
    if model.prior_version == 1:
        del found["prior_version"]
    priors = {}
    for name, prior in sorted((model.priors or {}).items()):
        try:
            priors[name] = _encode(prior)
        except (AttributeError, TypeError) as error:
            raise InputError(
                f"the prior for {name!r} cannot be saved: only NumPyro's own distributions can"
            ) from error
    family = model.family if isinstance(model.family, str) else list(model.family)
    return found | {"family": family, "priors": priors or None}


def decode_model[Model: Specification](kind: type[Model], encoded: dict[str, Any]) -> Model:
    priors = {name: _decode(prior) for name, prior in (encoded["priors"] or {}).items()}
    arguments: dict[str, Any] = {"prior_version": 1} | encoded | {"priors": priors or None}
    for parameter in PARAMETERS:
        if re.search(r"\^|\*\*|exp10", arguments[parameter]):
            from jaxmix.data.formula_powers import migrate_powers

            arguments[parameter] = migrate_powers(arguments[parameter])
    return kind(**arguments)


def _encode(given: Any) -> Any:
    if isinstance(given, dist.Distribution):
        return encode_prior(given)
    if isinstance(given, list | tuple):
        return [_encode(entry) for entry in given]
    return None if given is None else np.asarray(given, float).tolist()


def _decode(encoded: Any) -> Any:
    if isinstance(encoded, list):
        return [_decode(entry) for entry in encoded]
    return decode_prior(encoded) if isinstance(encoded, dict) else encoded
