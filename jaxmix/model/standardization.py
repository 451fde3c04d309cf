"""Between standard coefficients and the data's units, for a batch of data sets."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from jaxmix.data.formulas import Design
from jaxmix.errors import InputError
from jaxmix.model.blocks import Block, ScaleLowerBound
from jaxmix.model.preprocessing import DataSummary
from jaxmix.model.prior_densities import ComponentDefault, DirichletPrior, GateDefault, NormalPrior
from jaxmix.model.priors import POSITIVE, bounds
from jaxmix.model.whitening import compute_whitening


@dataclass(frozen=True)
class Standardization:
    """For one parameter: data-scale coefficients = shift + factor * uncentre @ standard ones."""

    design: np.ndarray
    """(row, term), centred and whitened. The data sets of a batch share it."""
    shift: np.ndarray
    """(dataset, component, term)"""
    factor: np.ndarray
    """(dataset, component)"""
    uncentre: np.ndarray
    """(term, term)"""

    @classmethod
    def from_design(
        cls,
        parameter: str,
        design: Design,
        data_mean: np.ndarray,
        data_sd: np.ndarray,
        prior_version: int,
    ) -> Self:
        """`data_mean` and `data_sd` are (dataset, component)."""
        matrix, uncentre = np.array(design.matrix, order="F"), np.eye(len(design.terms))
        if design.varies:
            columns = matrix[:, 1:]
            center, whitening = (
                compute_whitening(design)
                if prior_version > 1
                else (columns.mean(axis=0), np.diag(1 / columns.std(axis=0)))
            )
            matrix[:, 1:] = (columns - center) @ whitening
            uncentre[:, 1:] = np.vstack([-center @ whitening, whitening])
        origin = {"weight": 0 * data_sd, "loc": data_mean, "scale": np.log(data_sd)}[parameter]
        factor = data_sd if parameter == "loc" else np.ones_like(data_sd)
        return cls(matrix, origin[..., None] * np.eye(len(uncentre))[0], factor, uncentre)

    def to_standard_scale(self, coefficients: np.ndarray) -> np.ndarray:
        """From (component, term) in the data's units to (dataset, component, term)."""
        scaled = (coefficients - self.shift) / self.factor[..., None]
        return (np.linalg.inv(self.uncentre) * scaled[..., None, :]).sum(axis=-1)

    def build_block(
        self,
        name: str,
        prior: Any,
        components: tuple[int, ...],
        row_count: int,
        upper_bound: np.ndarray | None = None,
    ) -> Block:
        """The coordinates of `name` for some components. `upper_bound` truncates a default."""
        first = components[0] if components else 0
        shift, factor = self.shift[:, first], self.factor[:, first, None, None]
        is_default, term_count = (
            isinstance(prior, NormalPrior | GateDefault | ComponentDefault),
            shift.shape[1],
        )
        to_prior = factor * (np.eye(term_count) if is_default else self.uncentre)
        if name == "weight_coef":
            # The prior is on a difference of two components, whose sd is sqrt(2) coordinates'.
            to_prior = np.sqrt(2) * to_prior
        low, high = np.full(1, -np.inf), np.full(1, np.inf)
        is_numpyro = not is_default and not isinstance(prior, DirichletPrior)
        if is_numpyro:
            low, high = _get_support(name, prior, row_count, term_count)
            prior = jax.tree.map(lambda leaf: repeat_for_datasets(leaf, len(shift)), prior)
        elif upper_bound is not None:
            high = upper_bound[:, None]
        to_standard = None
        if term_count > 1 and (np.isfinite(low).any() or np.isfinite(high).any()):
            # Bounds are on single data-scale coefficients, so those must be the coordinates.
            diagonal = to_prior * np.eye(term_count)
            to_prior, to_standard = diagonal, np.linalg.solve(to_prior, diagonal)
        unit = to_prior.diagonal(axis1=1, axis2=2)
        return Block(
            prior=prior,
            shift=shift,
            to_prior=to_prior,
            to_standard=to_standard,
            low=(low - shift) / unit if np.isfinite(low).any() else None,
            high=(high - shift) / unit if np.isfinite(high).any() else None,
            components=components,
            row_count=row_count,
            exponentiate=is_numpyro and name in POSITIVE,
        )

    def build_scale_bound(
        self, summary: DataSummary, block: Block, is_log_link: bool
    ) -> ScaleLowerBound | None:
        """What keeps a component from shrinking onto tied values, for one data set of rows."""
        if not summary.min_sd:
            return None
        level = np.log(summary.min_sd / summary.sd) - (summary.mean if is_log_link else 0)
        is_constant = not is_log_link and block.term_count == 1
        if is_constant and block.high is not None and block.high.item() <= level.item():
            raise InputError(
                f"the prior for 'scale' lies wholly below {summary.min_sd:g}, the least sd that "
                "values recorded to this step can show"
            )
        design = self.design if block.to_standard is None else self.design @ block.to_standard[0]
        terms = self.design[:, 1:] @ np.linalg.inv(self.uncentre[1:, 1:])
        columns = np.column_stack([terms, (terms / terms.std(axis=0)).sum(axis=1)])
        extreme_rows = design[np.concatenate([columns.argmin(axis=0), columns.argmax(axis=0)]), 1:]
        slope = summary.sd.reshape(1, 1, 1, 1) if is_log_link else None
        return ScaleLowerBound(level.reshape(1, 1, 1, 1), slope, extreme_rows[None])


def repeat_for_datasets(value: Any, dataset_count: int) -> np.ndarray:
    """A read-only view of `value` with a leading data-set axis."""
    return np.broadcast_to(np.asarray(value, float), (dataset_count, *np.shape(value)))


def _get_support(
    name: str, prior: Any, row_count: int, term_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The bounds (term,) of a NumPyro prior, on the scale on which `name` is sampled."""
    shape = (row_count, term_count) if term_count > 1 else (row_count,)
    if any(n not in (1, m) for n, m in zip(prior.batch_shape[::-1], shape[::-1], strict=False)):
        raise InputError(
            f"the prior for {name!r} has the shape {prior.batch_shape}; give one distribution"
            + (f", or one for each of the {term_count} terms" if term_count > 1 else "")
        )
    low, high = (np.broadcast_to(b, shape).reshape(row_count, term_count)[0] for b in bounds(prior))
    if name in POSITIVE:
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(low, 0)), np.log(high)
    return low, high
