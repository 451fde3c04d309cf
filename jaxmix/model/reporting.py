"""The sampler's points as named parameters in the data's units, in NumPy or JAX.

A named parameter is (dataset, [component, [term]], ...), with the draws last.
"""

import math
from dataclasses import dataclass, field
from typing import Self

import jax
import numpy as np

from jaxmix.arrays import Array, compute_softmax, get_namespace, map_over_blocks
from jaxmix.model.blocks import STATIC, Coefficients
from jaxmix.model.curves import compute_curve_parameters
from jaxmix.model.layout import Layout
from jaxmix.model.relabeling import RelabelingConfig, is_separated, relabel_components
from jaxmix.model.standardization import repeat_for_datasets
from jaxmix.model.transform import ParameterTransform, Unpacked

DRAWS_PER_BLOCK = 4096

Parameters = dict[str, Array]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ParameterReporter:
    transform: ParameterTransform
    matrices: tuple[Array, ...]
    """For each of `names`, (dataset, component, term, term): from standard to data scale."""
    shifts: tuple[Array, ...]
    """(dataset, component, term), as are `fixed_values`."""
    fixed_values: tuple[Array, ...]
    sample_size: Array
    table_size: Array
    """Infinite for shares."""
    names: tuple[str, ...] = field(metadata=STATIC)
    """Of the weight, the location and any scale, as they are reported."""
    is_free: tuple[tuple[bool, ...], ...] = field(metadata=STATIC)
    has_shared_scale: bool = field(metadata=STATIC)

    @classmethod
    def from_layout(cls, layout: Layout, shares: bool) -> Self:
        model, count = layout.model, layout.dataset_count
        scalings = [layout.standardizations[parameter] for parameter in model.parameters]
        return cls(
            layout.transform,
            tuple(s.factor[..., None, None] * s.uncentre for s in scalings),
            tuple(s.shift for s in scalings),
            tuple(repeat_for_datasets(layout.fixed[p], count) for p in model.parameters),
            layout.summaries[0].sample_size,
            np.full(count, np.inf) if shares else layout.table_size,
            tuple(map(model.name, model.parameters)),
            tuple(tuple(layout.is_free[p].tolist()) for p in model.parameters),
            model.shared_scale,
        )

    def constrain_points(self, points: Array) -> Parameters:
        """For (dataset, dimension, point), with each point's components in order by itself."""
        ordered = self.transform.permute(points, self.transform.compute_order(points))
        return self._name_parameters(self.transform.unpack(ordered))

    def constrain_draws(self, points: Array, config: RelabelingConfig) -> tuple[Parameters, Array]:
        """For (dataset, dimension, draw). Also whether the components need no relabelling."""

        def constrain_block(block: Array) -> tuple[Parameters, Array]:
            unpacked = self.transform.unpack(block)
            return self._name_parameters(unpacked), unpacked.standard.loc[:, :, :1]

        parameters, loc = map_over_blocks(constrain_block, points, DRAWS_PER_BLOCK, -1)
        return parameters, is_separated(loc, self.transform.exchangeable_groups, config)

    def relabel_draws(
        self, points: Array, log_density: Array, config: RelabelingConfig
    ) -> tuple[Parameters, Array]:
        """As `constrain_draws`, with relabelling. Also whether the components can be told apart."""
        unpacked, groups = self.transform.unpack(points), self.transform.exchangeable_groups
        pivot = log_density.argmax(axis=1)
        standard, is_identified = relabel_components(unpacked.standard, groups, pivot, config)
        return self._name_parameters(unpacked._replace(standard=standard)), is_identified

    def has_empty_component(self, parameters: Parameters, config: RelabelingConfig) -> Array:
        """A component that may well hold no observation describes the prior, not the data."""
        if "weight" not in parameters:
            return self.sample_size < 0
        is_empty = parameters["weight"] < 1 / self.sample_size[:, None, None]
        return (is_empty.sum(axis=2) >= config.max_empty_probability * is_empty.shape[2]).any(1)

    def select_free_parameters(self, parameters: Parameters) -> Array:
        """(dataset, quantity, chain, draw): without those that the model fixes or repeats."""
        selected = []
        for name, is_free in zip(self.names, self.is_free, strict=True):
            free = np.flatnonzero(is_free)
            if name == "weight_coef" or (name == "weight" and len(free) == 1):
                free = free[1:]
            if name == "scale" and self.has_shared_scale:
                free = free[:1]
            selected.append(
                parameters[name] if len(free) == len(is_free) else parameters[name][:, free]
            )
        selected += [parameters[name] for name in sorted(self.transform.global_parameters)]
        flat = [v.reshape(len(v), math.prod(v.shape[1:-2]), *v.shape[-2:]) for v in selected]
        return get_namespace(flat[0]).concat(flat, axis=1)

    def _name_parameters(self, unpacked: Unpacked) -> Parameters:
        """A scale that does not exist is NaN."""
        xp, parameters = get_namespace(unpacked.standard.loc), {}
        for index, (name, standard) in enumerate(zip(self.names, unpacked.standard, strict=False)):
            matrix = self.matrices[index]
            value = matrix * standard if matrix.shape[-1] == 1 else matrix @ standard
            value = value + self.shifts[index][..., None]
            if name == "weight":
                value = compute_softmax(value, axis=1)
            elif name == "weight_coef":
                value = value - value[:, :1]
            elif name == "scale":
                value = xp.exp(value)
            if not all(self.is_free[index]):
                is_free = np.array(self.is_free[index])[:, None, None]
                value = xp.where(is_free, value, self.fixed_values[index][..., None])
            parameters[name] = (
                value if name in ("weight_coef", "loc_coef", "scale_coef") else value[:, :, 0]
            )
        return parameters | self._compute_global_parameters(*unpacked)

    def _compute_global_parameters(
        self, standard: Coefficients, log_globals: dict[str, Array]
    ) -> Parameters:
        xp, curve = get_namespace(standard.loc), self.transform.curve
        values = {name: xp.exp(value) for name, value in log_globals.items()}
        if (concentration := values.get("concentration")) is not None:
            table_size = self.table_size[:, None]
            values["effective_size"] = (1 + concentration) / (1 + concentration / table_size)
        if curve is not None:
            _, loc, log_scale = (c[:, :, 0] for c in self.transform.to_link_scale(standard))
            means = curve.moments(loc, xp.exp(log_scale))[0] if curve.positive else loc
            rate = values.get("growth_rate")
            values |= compute_curve_parameters(means[:, 0], means[:, -1], self.transform.k, rate)
        return values


_PARAMETER_ORDER = (
    *("weight", "weight_coef", "loc", "loc_coef", "scale", "scale_coef", "concentration"),
    *("growth_rate", "effective_size", "spacing", "asymptote", "age_zero"),
)


def sort_parameters(parameters: Parameters) -> Parameters:
    """In the order in which results list them. JAX's pytree functions sort keys alphabetically."""
    return {name: parameters[name] for name in _PARAMETER_ORDER if name in parameters}


def get_parameter_labels(name: str, k: int, terms: Coefficients) -> dict[str, range | tuple]:
    """A reported parameter's own dimensions with their labels, given each design's `terms`."""
    if (parameter := name.removesuffix("_coef")) not in terms._fields:
        return {}
    if parameter == name:
        return {"component": range(k)}
    return {"component": range(k), f"{parameter}_term": getattr(terms, parameter)}
