"""Independence proposals, built of normals with a share of Student-t tails. JAX, one data set.

Local steps take their metric from the proposal component that they are in. Densities are times
(2 pi e)^(dimension / 2), which keeps them from underflow.
"""

import math
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmix.model.targets import MixtureTarget
from jaxmix.special import barrier, log

MAX_PROPOSAL_COMPONENTS = 32
MAX_QUADRATIC_DIMENSION = 12
"""Up to here all the distances are one matrix product with the points' quadratic features."""
COMPONENTS_PER_STEP = 4
STUDENT_T_DEGREES = 4
"""Even, so that a chi-square variate is a sum of exponentials."""


class Points(NamedTuple):
    """Positions (dimension, ...) with the target's and the proposal's log density at each."""

    position: Array
    log_density: Array
    log_proposal: Array

    def take(self, index: Array) -> Self:
        return type(self)(*(values[..., index] for values in self))


class Proposal(Protocol):
    def draw_points(self, key: Array, count: int) -> tuple[Array, Array]:
        """Positions (dimension, `count`), and their log density less `log_normalizer`."""

    @property
    def log_normalizer(self) -> Array:
        """The log of the integral of the density that `draw_points` reports."""


class ProposalComponents(NamedTuple):
    """Arrays are (component, ...). An unused slot has a weight of 0."""

    weight: Array
    mean: Array
    covariance: Array
    log_step_size: Array
    """Scales the local step in each component's metric."""

    def take(self, index: Array | slice) -> Self:
        return type(self)(*(values[index] for values in self))

    def concatenate(self, other: Self, other_weight: Array | float) -> Self:
        """These slots, then those of `other` with `other_weight` of the total."""
        pairs = zip(self._normalize(1 - other_weight), other._normalize(other_weight), strict=True)
        return type(self)(*(jnp.concatenate(pair) for pair in pairs))

    def select_largest(self, count: int) -> Self:
        """The `count` heaviest slots, in decreasing order of weight."""
        return self.take(jnp.argsort(-self.weight)[:count])._normalize(1)

    def _normalize(self, total: Array | float) -> Self:
        return self._replace(weight=self.weight * (total / self.weight.sum()))


class MixtureProposal(NamedTuple):
    weight: Array
    height: Array
    """Each weight over the determinant of `cholesky_factor`, up to a common factor."""
    mean: Array
    cholesky_factor: Array
    origin: Array
    """The mixture's mean. Points are centred on it, so that their products lose no digits."""
    whitening: Array
    """(component, dimension, 1 + dimension): the map from (1, centred point) to a standard one."""
    quadratic_form: Array | None
    """(component, feature): the map from quadratic features to the squared distance."""
    student_t_weight: Array
    log_min_volume: Array

    @classmethod
    def from_components(
        cls, components: ProposalComponents, student_t_weight: Array | float
    ) -> Self:
        weight, mean, covariance, _ = components
        dimension, origin = mean.shape[1], (weight[:, None] * mean).sum(axis=0)
        # The ridge keeps a very thin component positive definite under rounding.
        factor = jnp.linalg.cholesky(covariance * (1 + 1e-12 * np.eye(dimension)))
        is_used = (weight > 0) & jnp.isfinite(factor.sum(axis=(1, 2)))
        factor = jnp.where(is_used[:, None, None], factor, np.eye(dimension))
        weight = is_used * weight / (is_used * weight).sum()
        shifted = jnp.concatenate([(origin - mean)[..., None], np.eye(dimension) + 0 * factor], 2)
        whitening = jax.lax.linalg.triangular_solve(factor, shifted, left_side=True, lower=True)
        log_volume = jnp.log(jnp.linalg.diagonal(factor)).sum(axis=1)
        log_volume = jnp.where(is_used, log_volume, jnp.inf)
        height, form = weight * jnp.exp(log_volume.min() - log_volume), None
        if dimension <= MAX_QUADRATIC_DIMENSION:
            row, column = np.triu_indices(dimension + 1)
            products = (whitening[..., None] * whitening[:, :, None]).sum(axis=1)
            form = products[:, row, column] * np.where(row == column, 1, 2)
        return cls(
            weight,
            height,
            mean,
            factor,
            origin,
            whitening,
            form,
            jnp.asarray(student_t_weight),
            log_volume.min(),
        )

    def extend_points(self, points: Array) -> Array:
        """(1 + dimension, point): a row of ones above the centred points."""
        return jnp.concatenate([jnp.ones_like(points[:1]), points - self.origin[:, None]])

    def compute_component_densities(self, points: Array) -> Array:
        """Each component's weight times its density at `points`; (component, point)."""
        extended = barrier(self.extend_points(points))

        def compute_densities(height: Array, squared_distance: Array) -> Array:
            density = compute_noise_density(squared_distance, len(points), self.student_t_weight)
            # Far beyond every component, the floor stands in for a density that has underflowed.
            return barrier(jnp.where(height[:, None] > 0, height[:, None] * density + 1e-300, 0))

        if self.quadratic_form is not None:
            distance = self.quadratic_form @ compute_quadratic_features(extended)
            return compute_densities(self.height, jnp.maximum(distance, 0))

        def add_step(step: Array, densities: Array) -> Array:
            start = step * COMPONENTS_PER_STEP
            height, whitening = (
                jax.lax.dynamic_slice_in_dim(values, start, COMPONENTS_PER_STEP)
                for values in (self.height, self.whitening)
            )
            block = compute_densities(height, barrier(((whitening @ extended) ** 2).sum(axis=1)))
            return jax.lax.dynamic_update_slice_in_dim(densities, block, start, 0)

        slot_step = np.arange(len(self.height)) // COMPONENTS_PER_STEP
        step_count = ((self.weight > 0) * slot_step).max() + 1
        initial = jnp.zeros((len(self.height), points.shape[1]))
        return jax.lax.fori_loop(0, step_count, add_step, initial)

    def draw_points(self, key: Array, count: int) -> tuple[Array, Array]:
        noise, uniform = draw_noise(key, self.mean.shape[1], count, self.student_t_weight)
        index = barrier(select_component(self.weight[:, None], uniform))
        offset = (self.cholesky_factor[index] * noise.T[:, None]).sum(axis=2)
        points = barrier((self.mean[index] + offset).T)
        return points, log(self.compute_component_densities(points).sum(axis=0))

    @property
    def log_normalizer(self) -> Array:
        return self.log_min_volume + compute_noise_log_normalizer(self.mean.shape[1])


def select_component(weight: Array, uniform: Array) -> Array:
    """A component for each point, in proportion to `weight` (component, point)."""
    cumulative = (np.tri(len(weight))[..., None] * weight).sum(axis=1)
    return (cumulative <= uniform * cumulative[-1]).sum(axis=0)


def compute_quadratic_features(extended: Array) -> Array:
    """The products of each two rows, in the order of `np.triu_indices`."""
    row, column = np.triu_indices(len(extended))
    return barrier(extended[row] * extended[column])


def draw_noise(key: Array, dimension: int, count: int, t_weight: Array) -> tuple[Array, Array]:
    """Standard points (dimension, `count`), and a spare uniform number for each."""
    # Float32 takes half the time, and its resolution is far below any Monte Carlo error. Each
    # number is moved to the middle of its interval, so that none is 0 or 1.
    bits = jax.random.bits(key, (dimension + 2 + STUDENT_T_DEGREES // 2, count), jnp.uint32)
    uniform = barrier(((bits >> 9).astype(jnp.float32) + 0.5) / 2**23)
    normal = barrier(jax.lax.erf_inv(2 * uniform[:dimension] - 1)).astype(float)
    spare, tail_choice, *factors = uniform[dimension:].astype(float)
    chi_square = -2 * log(math.prod(factors))
    scale = jnp.sqrt(2 * jnp.where(tail_choice < t_weight, STUDENT_T_DEGREES / chi_square, 1))
    return barrier(normal * barrier(scale)), spare


def compute_noise_density(squared_distance: Array, dimension: int, t_weight: Array) -> Array:
    power = STUDENT_T_DEGREES + dimension
    constant = math.lgamma(power / 2) - math.lgamma(STUDENT_T_DEGREES / 2)
    constant += dimension / 2 * (1 - math.log(STUDENT_T_DEGREES / 2))
    base = math.exp(2 * constant / power) / (1 + squared_distance / STUDENT_T_DEGREES)
    student_t = base ** (power // 2) * (jnp.sqrt(base) if power % 2 else 1)
    return t_weight * student_t + (1 - t_weight) * jnp.exp((dimension - squared_distance) / 2)


def compute_noise_log_normalizer(dimension: int) -> float:
    return dimension / 2 * math.log(2 * math.pi * math.e)


def draw_candidates(key: Array, target: MixtureTarget, proposal: Proposal, count: int) -> Points:
    """`count` evaluated draws from the proposal. A draw that is out of order has no density.

    They do not depend on the chains, so they are evaluated at the batch size that suits the target
    however few the chains are.
    """
    batch_size = min(target.batch_size, count)

    def draw_batch(batch_key: Array) -> Points:
        position, log_proposal = proposal.draw_points(batch_key, batch_size)
        log_density = target.compute_log_density(position)
        is_valid = target.is_ordered(position) & jnp.isfinite(log_density)
        return barrier(Points(position, jnp.where(is_valid, log_density, -jnp.inf), log_proposal))

    if batch_size == count:
        return draw_batch(key)
    batches = jax.lax.map(draw_batch, jax.random.split(key, -(-count // batch_size)))
    flat = (jnp.moveaxis(values, 0, -2).reshape(*values.shape[1:-1], -1) for values in batches)
    return Points(*(values[..., :count] for values in flat))


def compute_log_weight(points: Points) -> Array:
    """The log importance weights."""
    return points.log_density - points.log_proposal
