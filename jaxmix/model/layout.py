"""Lays out a model's coordinates and priors for a batch of data sets."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxmix.data.formulas import CONSTANT, Design
from jaxmix.errors import InputError
from jaxmix.model.blocks import Block, Coefficients, Parameter
from jaxmix.model.default_priors import (
    PRIOR_CONFIG,
    build_default_prior,
    build_global_prior,
    compute_open_bin_limit,
)
from jaxmix.model.preprocessing import DataSummary
from jaxmix.model.prior_densities import DirichletPrior
from jaxmix.model.specification import PARAMETERS, Specification
from jaxmix.model.standardization import Standardization, repeat_for_datasets
from jaxmix.model.transform import ParameterTransform
from jaxmix.model.version1_priors import build_version1_prior

MAX_PARAMETERS = 1000


class ResolvedPrior(NamedTuple):
    name: str
    components: tuple[int, ...]
    prior: Any
    is_default: bool
    upper_bound: np.ndarray | None = None
    """A default prior's limit for an open bin, for a scale as its log; (dataset,)."""


class Layout:
    """The parameter transform of a batch of data sets that share their designs.

    Args:
        summaries: The data's summary on each component's link scale.
        is_labeled: Whether the data say which component is which.
        table_size: The mean sample size of each data set's tables; (dataset,).
    """

    def __init__(
        self,
        model: Specification,
        designs: dict[str, Design],
        summaries: list[DataSummary],
        is_labeled: bool,
        table_size: np.ndarray,
    ) -> None:
        self.model, self.designs, self.summaries = model, designs, summaries
        self.table_size, self.dataset_count = table_size, len(table_size)
        data_mean = np.stack([summary.mean for summary in summaries], axis=1)
        data_sd = np.stack([summary.sd for summary in summaries], axis=1)
        self.standardizations = {
            p: Standardization.from_design(p, designs[p], data_mean, data_sd, model.prior_version)
            for p in PARAMETERS
        }
        self.priors: list[ResolvedPrior] = []
        self.fixed = {parameter: self._get_fixed_values(parameter) for parameter in PARAMETERS}
        """(component, term), as reported; NaN where free or absent."""
        self.is_free = {parameter: np.isnan(value[:, 0]) for parameter, value in self.fixed.items()}
        self.is_free["scale"] &= [family.scaled for family in model.families]

        parameters = Coefficients(
            self._build_weight(), self._build_parameter("loc"), self._build_parameter("scale")
        )
        scale_bounds = tuple(
            self.standardizations["scale"].build_scale_bound(
                summaries[block.components[0]], block, model.families[block.components[0]].positive
            )
            for block in parameters.scale.blocks
        )
        self.transform = ParameterTransform(
            parameters,
            scale_bounds,
            {name: self._build_global_block(name) for name in model.extras},
            data_mean[..., None, None],
            data_sd[..., None, None],
            () if is_labeled or model.curve else self._find_exchangeable_groups(),
            model.families[0] if model.curve else None,
        )
        if not (dimension := self.transform.dimension):
            raise InputError("every parameter is fixed, so there is nothing to fit")
        if dimension > MAX_PARAMETERS:
            raise InputError(
                f"the model has {dimension:,} parameters; the limit is {MAX_PARAMETERS:,}"
            )

    @property
    def standard_designs(self) -> Coefficients:
        return Coefficients(*(self.standardizations[p].design for p in PARAMETERS))

    def _get_fixed_values(self, parameter: str) -> np.ndarray:
        term_count = len(self.designs[parameter].terms)
        values = np.full((self.model.k, term_count), np.nan)
        for j, entry in enumerate(self.model.component_priors[parameter]):
            if entry.fixed is not None and (parameter != "scale" or self.model.families[j].scaled):
                if entry.fixed.size != term_count:
                    name = self.model.name(parameter)
                    raise InputError(f"a fixed value for {name!r} needs {term_count} coefficients")
                values[j] = entry.fixed
        return values

    def _build_weight(self) -> Parameter:
        name, entries = self.model.name("weight"), self.model.component_priors["weight"]
        free, fixed = tuple(np.flatnonzero(self.is_free["weight"]).tolist()), self.fixed["weight"]
        log_fixed = np.log(np.nan_to_num(fixed, nan=1 - np.nansum(fixed)))
        log_fixed = repeat_for_datasets(log_fixed, self.dataset_count)
        if not free:
            return Parameter((), log_fixed)
        prior, is_default = entries[0].prior, entries[free[0]].prior is None
        if name == "weight":
            concentration = [entries[j].prior or PRIOR_CONFIG.weight_concentration for j in free]
            prior = DirichletPrior(repeat_for_datasets(concentration, self.dataset_count))
        elif is_default:
            prior = self._build_default_prior("weight", 0, False)
        self.priors.append(ResolvedPrior(name, free, prior, is_default))
        block = self.standardizations["weight"].build_block(name, prior, free, len(free) - 1)
        return Parameter((block,), log_fixed)

    def _build_parameter(self, parameter: str) -> Parameter:
        """A block for each group of free components with one link and one prior."""
        model, standardization = self.model, self.standardizations[parameter]
        name, entries, blocks = model.name(parameter), model.component_priors[parameter], []
        tied_row_count = {"loc": 2 * bool(model.curve), "scale": int(model.shared_scale)}[parameter]
        # Where components are tied, the others determine the one in an open bin.
        upper_bounds = [
            None
            if entry.prior is not None or tied_row_count or name != parameter
            else compute_open_bin_limit(name, summary, family, model.k)
            for entry, summary, family in zip(entries, self.summaries, model.families, strict=True)
        ]

        def get_block_key(j: int) -> Hashable:
            family = model.families[j]
            bound_key = None if upper_bounds[j] is None else name == "loc" or family.widest
            return family.positive, entries[j].key, bound_key is None, bound_key

        for group in _group_by(np.flatnonzero(self.is_free[parameter]).tolist(), get_block_key):
            prior, bound = entries[group[0]].prior, upper_bounds[group[0]]
            if is_default := prior is None:
                prior = self._build_default_prior(parameter, group[0], bound is not None)
            self.priors.append(ResolvedPrior(name, group, prior, is_default, bound))
            row_count = tied_row_count or len(group)
            truncation = bound if model.prior_version == 1 else None
            blocks.append(standardization.build_block(name, prior, group, row_count, truncation))
        fixed = np.log(self.fixed[parameter]) if name == "scale" else self.fixed[parameter]
        return Parameter(tuple(blocks), standardization.to_standard_scale(np.nan_to_num(fixed)))

    def _build_default_prior(self, parameter: str, component: int, has_limit: bool) -> Any:
        model, summary = self.model, self.summaries[component]
        if model.prior_version == 1:
            return build_version1_prior(
                parameter, summary, model.k, len(self.designs[parameter].terms)
            )
        return build_default_prior(
            parameter, summary, model.families[component], model.k, has_limit
        )

    def _build_global_block(self, name: str) -> Block:
        default = build_global_prior(name, self.table_size)
        prior = (self.model.priors or {}).get(name, default)
        self.priors.append(ResolvedPrior(name, (), prior, prior is default))
        unit = np.ones((self.dataset_count, 1))
        standardization = Standardization(CONSTANT.matrix, default.mean[:, None], unit, np.eye(1))
        return standardization.build_block(name, prior, (), 1)

    def _find_exchangeable_groups(self) -> tuple[tuple[int, ...], ...]:
        model, is_free = self.model, self.is_free

        def get_group_key(j: int) -> Hashable:
            if is_free["loc"][j] or (is_free["scale"][j] and not model.shared_scale):
                return model.families[j], *(model.component_priors[p][j].key for p in PARAMETERS)
            return j

        return tuple(group for group in _group_by(range(model.k), get_group_key) if len(group) > 1)


def _group_by(items: Iterable[int], get_key: Callable[[int], Hashable]) -> list[tuple[int, ...]]:
    groups = defaultdict(list)
    for item in items:
        groups[get_key(item)].append(item)
    return [tuple(group) for group in groups.values()]
