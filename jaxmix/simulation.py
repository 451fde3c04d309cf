"""Data drawn from a model at given parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from jaxmix.data.bins import Bins, Tables
from jaxmix.data.columns import MAX_ROWS
from jaxmix.data.formulas import build_design
from jaxmix.data.rows import Data, Rows
from jaxmix.errors import InputError
from jaxmix.families import get_family
from jaxmix.model.specification import PARAMETERS, Specification, checked_seed, whole_number
from jaxmix.predictive.predictive import Predictive
from jaxmix.readers.tables import load_table


def simulate(
    model: Specification, parameters: Mapping[str, Any], n: int, at: Any, edges: Any, seed: int
) -> Data:
    rng = np.random.default_rng(checked_seed(seed))
    table = pd.DataFrame(index=[1]) if at is None else load_table(at)
    n = whole_number("n", n, 1, (MAX_ROWS if edges is None else 2**53) // len(table))
    if at is None and model.covariates:
        raise InputError("a model with formulas needs its covariates in at=")
    designs = {p: build_design(model.formula(p), table) for p in PARAMETERS}
    values = _checked(model, parameters, {p: design.terms for p, design in designs.items()})
    matrices = tuple(design.matrix for design in designs.values())
    each = Predictive.of(get_family(model.family), values, matrices, None)
    each = each.for_each(len(table), matrices)

    if edges is not None:
        edges = np.asarray(edges, float)
        empty = Bins(edges[:-1], edges[1:], np.zeros(len(edges) - 1), "unseen")
        cuts, _, seen = empty.cells()
        share = np.exp(each.log_mass(cuts[:-1], cuts[1:])[0])
        outside = "unseen" if share[:, ~seen].any() else "empty"
        if model.overdispersed and "concentration" in parameters:
            share = scatter(share, np.asarray(float(parameters["concentration"])), rng)
        counts = rng.multinomial(n, share / share.sum(axis=1, keepdims=True))
        tables = tuple(Bins(empty.lower, empty.upper, count[seen], outside) for count in counts)
        return tables[0] if at is None else Tables(tables, table)
    if model.overdispersed is True:
        raise InputError("overdispersion is the scatter of a table's counts, so it needs edges=")
    if taken := {"y", "component"} & set(table):
        raise InputError(f"the simulated rows need the name {taken.pop()!r}, which at= has")
    rows = np.arange(len(table)).repeat(n)
    each = each.for_each(len(rows), each.over_rows(rows).designs)
    y, component = (part.ravel() for part in each.simulate(1, rng))
    covariates = table.iloc[rows].assign(component=component.astype(int))
    return Rows("y", y, covariates.set_axis(pd.RangeIndex(1, len(y) + 1)))


def scatter(share: np.ndarray, concentration: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A Dirichlet draw about each row of shares. Gammas of a tiny shape are drawn as logs."""
    if not (concentration > 0).all():
        raise InputError("'concentration' must be above 0")
    shape = (concentration[..., None] * share).clip(min=1e-200)
    logs = np.log(rng.gamma(shape + 1)) - rng.exponential(size=shape.shape) / shape
    return softmax(logs, axis=-1)


def _checked(
    model: Specification, parameters: Mapping[str, Any], terms: dict[str, tuple[str, ...]]
) -> dict[str, np.ndarray]:
    """As one chain of one draw."""
    names = {model.name(p): p for p in model.parameters}
    wanted = [*names, *["concentration"] * (model.overdispersed is True)]
    given = dict(parameters) if isinstance(parameters, Mapping) else {}
    if model.k == 1:
        given.setdefault("weight", 1)
    if missing := [name for name in wanted if name not in given]:
        raise InputError(
            f"the parameters must be a dict with the keys {wanted}; {missing[0]!r} is not"
        )
    found = {}
    for name, parameter in names.items():
        shape = (model.k,) if name == parameter else (model.k, len(terms[parameter]))
        try:
            found[name] = np.broadcast_to(np.asarray(given[name], float), shape)
        except (TypeError, ValueError) as error:
            each = "a number" if name == parameter else f"a row of {list(terms[parameter])}"
            raise InputError(
                f"{name!r} must have {each} for each of {model.k} components"
            ) from error
        if parameter == "scale":
            scaled = np.array([family.scaled for family in model.families])
            found[name] = np.where(scaled, found[name].T, np.nan if name != parameter else 1).T
        if not np.isfinite(found[name][scaled if parameter == "scale" else ...]).all():
            raise InputError(f"{name!r} must be finite")
    if "scale" in found and (found["scale"] <= 0).any():
        raise InputError("'scale' must be above 0")
    if "weight" in found and (found["weight"].min() < 0 or abs(found["weight"].sum() - 1) > 1e-3):
        raise InputError("'weight' must hold shares that sum to 1")
    return {name: value[None, None] for name, value in found.items()}
