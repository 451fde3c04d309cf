"""The initial components of a mixture proposal, for a batch of data sets in NumPy or JAX."""

import numpy as np

from jaxmix.arrays import Array, compute_softmax, get_namespace, take_rows
from jaxmix.inference.config import SearchConfig
from jaxmix.inference.curvature import ModeMass
from jaxmix.inference.modes import Modes, permute_normals
from jaxmix.inference.proposal import MAX_PROPOSAL_COMPONENTS, ProposalComponents
from jaxmix.model.transform import ParameterTransform
from jaxmix.prng import RandomStream, hash_labels

SAMPLES_PER_MODE = 64
ORDERS_PER_MODE = 6


def create_empty_components(dimension: int) -> ProposalComponents:
    """Zeros in the shapes of a batch of one data set."""
    shapes = (), (dimension,), (dimension, dimension), ()
    return ProposalComponents._make(np.zeros((1, MAX_PROPOSAL_COMPONENTS, *s)) for s in shapes)


def initialize_proposal(
    seed: Array,
    transform: ParameterTransform,
    modes: Modes,
    mass: ModeMass,
    *,
    mode_count: int,
    config: SearchConfig,
) -> ProposalComponents:
    """A component at each mode, and at each relabelling of it that reaches into the ordered region.

    Those relabellings are found by sorting samples from the mode's Laplace approximation. A light
    mode gets more than its share, since that approximation may underrate it. Only the first
    `mode_count` modes may hold mass.
    """
    xp, (dataset_count, _, dimension) = get_namespace(seed), modes.position.shape
    share = (compute_softmax(mass.log_mass, 1) + compute_softmax(mass.log_mass / 4, 1)) / 2
    share = (share * (mass.log_mass > -config.max_log_mass_gap))[:, :mode_count]
    mean, is_used = modes.position[:, :mode_count], share[..., None, None] > 0
    covariance = xp.where(is_used, modes.covariance[:, :mode_count], np.eye(dimension))

    factor = xp.linalg.cholesky(covariance * (1 + 1e-12 * np.eye(dimension)))
    noise = RandomStream(seed).draw_normal(1, dimension, SAMPLES_PER_MODE)
    samples = (
        (mean[..., None] + factor @ noise).swapaxes(1, 2).reshape(dataset_count, dimension, -1)
    )
    order = transform.compute_order(samples)
    code = (order.astype(np.uint64) * hash_labels(range(transform.k))[:, None]).sum(axis=1)
    code = code.reshape(dataset_count, mode_count, SAMPLES_PER_MODE)
    is_same = code[..., None] == code[:, :, None]
    count = is_same.sum(axis=3) * (is_same.argmax(axis=3) == np.arange(SAMPLES_PER_MODE))
    common = xp.argsort(-count, axis=2, stable=True)[..., :ORDERS_PER_MODE]
    count = xp.take_along_axis(count, common, axis=2)

    # Where many components overlap, no few orders are common, and the sorted samples are described.
    ordered = transform.permute(samples, order).reshape(dataset_count, dimension, mode_count, -1)
    sample_mean = ordered.mean(axis=3).mT
    residual = ordered.swapaxes(1, 2) - sample_mean[..., None]
    sample_covariance = residual @ residual.mT / SAMPLES_PER_MODE * (0.9 + 0.1 * np.eye(dimension))
    sample_count = SAMPLES_PER_MODE * (count.sum(axis=2, keepdims=True) < SAMPLES_PER_MODE / 2)

    weight = share[..., None] * xp.concat([count, sample_count], axis=2)
    weight = weight.reshape(dataset_count, -1)
    slot = np.arange(MAX_PROPOSAL_COMPONENTS)
    kept = xp.argsort(-weight, axis=1, stable=True)[:, slot % weight.shape[1]]
    weight = take_rows(weight, kept) * (slot < weight.shape[1])
    kept = xp.where(weight > 0, kept, kept[:, :1])
    mode, rank = kept // (ORDERS_PER_MODE + 1), kept % (ORDERS_PER_MODE + 1)
    sample = take_rows(common.reshape(dataset_count, -1), kept - mode - (rank == ORDERS_PER_MODE))
    order = take_rows(order.mT, mode * SAMPLES_PER_MODE + sample).mT
    mean, covariance = permute_normals(
        transform, take_rows(mean, mode), take_rows(covariance, mode), order
    )
    is_sample = (rank == ORDERS_PER_MODE)[..., None]
    return ProposalComponents(
        weight / weight.sum(axis=1, keepdims=True),
        xp.where(is_sample, take_rows(sample_mean, mode), mean),
        xp.where(is_sample[..., None], take_rows(sample_covariance, mode), covariance),
        xp.zeros_like(weight),
    )
