"""A model joined to one data set: its designs and resolved priors, as results need them."""

from functools import cached_property
from typing import Any

import numpy as np
import numpyro.distributions as dist
from scipy.special import log_ndtr

from jaxmix.arrays import take_datasets
from jaxmix.data.indexing import find_distinct_rows
from jaxmix.data.rows import Data, Rows
from jaxmix.families import get_family
from jaxmix.model.batch import prepare_layout
from jaxmix.model.blocks import Coefficients
from jaxmix.model.layout import ResolvedPrior
from jaxmix.model.prior_densities import ComponentDefault, DirichletPrior, GateDefault, NormalPrior
from jaxmix.model.priors import POSITIVE, describe_prior
from jaxmix.model.reporting import get_parameter_labels
from jaxmix.model.specification import PARAMETERS, Specification


class MixtureProblem:
    """`layout` and `summary` are those of a batch of one."""

    def __init__(self, model: Specification, data: Data) -> None:
        self.model, self.data, self.family = model, data, get_family(model.family)
        self.layout, self.summary = prepare_layout(model, data)
        self.designs, self.dimension = self.layout.designs, self.layout.transform.dimension

    def get_labels(self, name: str) -> dict[str, Any]:
        """A reported parameter's own dimensions, with their labels."""
        terms = Coefficients(*(self.designs[parameter].terms for parameter in PARAMETERS))
        return get_parameter_labels(name, self.model.k, terms)

    @cached_property
    def row_kinds(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows or tables with the same covariates are of one kind: each one's, and one of each."""
        columns = [d.matrix[:, 1:] for d in self.designs.values() if d.varies]
        if not columns:
            return np.zeros(len(self.row_frequency), int), np.zeros(1, int)
        return find_distinct_rows(np.hstack(columns))

    @property
    def row_frequency(self) -> np.ndarray:
        """The observations in each row, or in each table."""
        if isinstance(self.data, Rows):
            return self.data.frequency
        return np.array([table.total for table in self.data.tables])

    @cached_property
    def priors(self) -> dict[str, Any]:
        """The prior of each block before truncation, by a name such as "loc" or "loc[0, 2]"."""
        return {
            self._get_block_name(entry): _to_distribution(entry) for entry in self.layout.priors
        }

    @property
    def upper_bounds(self) -> dict[tuple[str, int], float]:
        """The defaults' limits for an open bin, by name and component; for a scale, its log."""
        return {
            (entry.name, component): entry.upper_bound.item()
            for entry in self.layout.priors
            if entry.upper_bound is not None
            for component in entry.components
        }

    def compute_log_prior_constant(self) -> float:
        """What the target's log density lacks of a normalised prior."""
        total = take_datasets(self.layout.transform, 0).compute_log_prior_constant()
        for entry in self.layout.priors:
            if entry.upper_bound is not None and self.model.prior_version == 1:
                z = (entry.upper_bound - entry.prior.mean[:, 0]) / entry.prior.sd[:, 0]
                total -= len(entry.components) * log_ndtr(z).item()
        return total

    def describe_priors(self) -> dict[str, str]:
        """Each fixed value and each prior, in words."""
        descriptions = {
            f"{self.model.name(parameter)}[{j}]": "fixed at " + ", ".join(f"{v:g}" for v in row)
            for parameter, values in self.layout.fixed.items()
            for j, row in enumerate(values)
            if not np.isnan(row[0])
        }
        return descriptions | {
            self._get_block_name(e): self._describe(e) for e in self.layout.priors
        }

    def _get_block_name(self, entry: ResolvedPrior) -> str:
        is_partial = 0 < len(entry.components) < self.model.k
        return entry.name + str(list(entry.components)) * is_partial

    def _describe(self, entry: ResolvedPrior) -> str:
        name, families = entry.name, self.model.families
        prior, is_version1 = self.priors[self._get_block_name(entry)], self.model.prior_version == 1
        text = (
            describe_prior(prior) if isinstance(prior, dist.Distribution) else prior.describe(name)
        )
        text += " on each difference between components" * (name == "weight_coef")
        if name == "loc" and self.model.curve:
            text += " on the first and last " + "log " * families[0].positive + "means"
        if entry.upper_bound is not None and is_version1:
            bound = entry.upper_bound.item()
            text += f" up to {np.exp(bound) if name == 'scale' else bound:.4g}"
        if entry.is_default:
            columns = "standardised" if is_version1 else "whitened"
            text += ", default" + f", for {columns} columns" * name.endswith("_coef")
        if name.startswith("scale") and (min_sd := self.summary.min_sd):
            summary, family = (
                self.layout.summaries[entry.components[0]],
                families[entry.components[0]],
            )
            data_sd = summary.sd * (np.exp(summary.mean) if family.positive else 1)
            text += f"; each sd is above {min_sd:.3g}" * bool(min_sd > 1e-3 * data_sd.item())
        return text


def _to_distribution(entry: ResolvedPrior) -> Any:
    """In NumPyro, if it has such a distribution."""
    prior = entry.prior
    if isinstance(prior, GateDefault | ComponentDefault):
        return take_datasets(prior, 0)
    if isinstance(prior, DirichletPrior):
        return dist.Dirichlet(prior.concentration[0], validate_args=False)
    if isinstance(prior, NormalPrior) and entry.name == "weight_coef":
        return dist.Normal(0.0, prior.sd[0, 0], validate_args=False)
    if isinstance(prior, NormalPrior):
        distribution = dist.LogNormal if entry.name in POSITIVE else dist.Normal
        return distribution(prior.mean.squeeze(), prior.sd.squeeze(), validate_args=False)
    return prior
