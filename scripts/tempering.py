"""Parallel tempering for a mixture of lognormals on a complete table: slow, and its own code.

It shares only the priors' numbers with jaxmix. A walker is (4, k): the logs of gamma variables
whose shares are the weights, the locations, the log scales, and standard normals whose sum gives
any overdispersion. It is kept sorted by location.

Two ladders run apart, one started from given draws and one from the prior. The run is doubled until
they agree. If they do not soon, they trade half of their walkers, so that each can weigh what the
other has found; they must then agree with each other and with the run before.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfc, gammaln

LADDERS, TEMPERATURES, WALKERS = 2, 16, 32
SWEEPS_A_DRAW, DRAWS_A_CALL = 10, 100
CALLS = (2, 2, 4, 8, 16, 32)
AGREEMENT = 0.15
"""In sds, on every mean."""


class Table(NamedTuple):
    inner_edges: np.ndarray
    """Logs of the edges between the bins. The first bin starts at 0 and the last is open."""
    count: np.ndarray
    concentration: float
    loc_prior: tuple[float, float]
    log_scale_prior: tuple[float, float]
    tail_rate: float
    """Of the log scale's hyperbolic prior."""
    limits: np.ndarray
    """(3, 2): the value and the sd of the locations' upper soft limit, and of the log scales'
    lower and upper ones."""
    log_dispersion_prior: tuple[float, float] | None
    """For the Dirichlet-multinomial's log concentration. None for a multinomial."""


class Answer(NamedTuple):
    """Of the weights, locations and scales, each draw sorted by location."""

    mean: np.ndarray
    sd: np.ndarray
    disagreement: float
    sweeps: int


def log_likelihood(table: Table, x: Array) -> Array:
    """For walkers (4, k, ...)."""
    column = (-1,) + (1,) * (x.ndim - 1)
    z = (table.inner_edges.reshape(column) - x[1]) * jnp.exp(-x[2])
    tail = jax.lax.optimization_barrier(erfc(jnp.abs(z) / np.sqrt(2)) / 2)
    ends = ((1, 1),) + ((0, 0),) * (z.ndim - 1)
    signed = jnp.pad(jnp.where(z > 0, -tail, tail), ends)
    above = jnp.pad(z > 0, ends).at[-1].set(True)
    mass = signed[1:] - signed[:-1] + (above[1:] & ~above[:-1])
    mixed = (mass * jax.nn.softmax(x[0], axis=0)).sum(axis=1)
    count, mixed = table.count.reshape(column[:-1]), jnp.maximum(mixed, 1e-300)
    if table.log_dispersion_prior is None:
        return (count * jnp.log(mixed)).sum(axis=0)
    mean, sd = table.log_dispersion_prior
    total = jnp.exp(mean + sd * x[3].sum(axis=0) / np.sqrt(x.shape[1]))
    alpha = jax.lax.optimization_barrier(total * mixed)
    terms = jax.lax.optimization_barrier(gammaln(alpha + count) - gammaln(alpha))
    return terms.sum(axis=0) + gammaln(total) - gammaln(total + count.sum())


def log_prior(table: Table, x: Array) -> Array:
    value = table.concentration * x[0] - jnp.exp(x[0])
    value -= (((x[1] - table.loc_prior[0]) / table.loc_prior[1]) ** 2 + x[3] ** 2) / 2
    mean, sd = table.log_scale_prior
    value -= table.tail_rate * jnp.hypot(x[2] - mean, table.tail_rate * sd**2)
    for (row, sign), (limit, sd) in zip(((1, 1), (2, -1), (2, 1)), table.limits, strict=True):
        value -= jnp.maximum(sign * (x[row] - limit) / sd, 0) ** 2 / 2
    return value.sum(axis=0)


def in_order(x: Array) -> Array:
    """Sorted by location, with a bubble sort: there are few components."""
    parts = list(x.swapaxes(0, 1))
    for last in range(len(parts) - 1, 0, -1):
        for i in range(last):
            a, b = parts[i : i + 2]
            parts[i : i + 2] = jnp.where(a[1] <= b[1], a, b), jnp.where(a[1] <= b[1], b, a)
    return jnp.stack(parts, axis=1)


def sweep(table: Table, beta: Array, state: tuple[Array, Array], key: Array) -> tuple:
    """`x` is (4, k, ladders, temperatures, halves, walkers), and `beta` broadcasts against it."""
    x, likelihood = state
    k, shape = x.shape[1], likelihood.shape
    keys = jax.random.split(key, 4)
    u = jax.random.uniform(keys[0], (8, *shape), jnp.float32).astype(float)

    def metropolis(x: Array, likelihood: Array, new: Array, gain: Array, u: Array) -> tuple:
        new_likelihood = log_likelihood(table, new)
        gain += beta * (new_likelihood - likelihood) + log_prior(table, new) - log_prior(table, x)
        take = jnp.log(u) < gain
        return jnp.where(take, new, x), jnp.where(take, new_likelihood, likelihood)

    # Differential evolution: each half moves along differences of the other half's walkers.
    halves = [(x[..., i : i + 1, :], likelihood[..., i : i + 1, :]) for i in range(2)]
    for i, (a, b) in enumerate(jax.random.randint(keys[1], (2, 2, shape[-1]), 0, shape[-1])):
        other, v = halves[1 - i][0], u[:3, ..., i : i + 1, :]
        step = other[..., a] - other[..., b]
        # The gammas' total is not in the likelihood, and is left to the one-component move.
        step = step.at[0].add(-step[0].mean(axis=0))
        new = halves[i][0] + jnp.where(v[0] < 0.1, 1, 0.8 * 0.02 ** (v[1] ** 1.5)) * step
        allowed = jnp.where((new[1, 1:] > new[1, :-1]).all(axis=0), 0, -jnp.inf)
        halves[i] = metropolis(*halves[i], new, allowed, v[2])
    x, likelihood = (jnp.concatenate(parts, axis=-2) for parts in zip(*halves, strict=True))

    # One component takes a step of any size, and is free to cross the others.
    chosen = jnp.arange(k).reshape(-1, 1, 1, 1, 1) == jnp.floor(u[3] * k)
    noise = 2 * jax.random.uniform(keys[2], (4, 1, *shape), jnp.float32) - 1
    new = jnp.where(chosen, x + 2 * 0.003 ** u[4] * noise, x)
    x, likelihood = metropolis(x, likelihood, new, jnp.zeros(()), u[5])
    x = in_order(x)

    # Neighbouring temperatures swap walkers, in even pairs or in odd ones.
    t = jnp.arange(TEMPERATURES)
    partner = (t + 1 - 2 * ((t + jax.random.bernoulli(keys[3])) % 2)).clip(0, TEMPERATURES - 1)
    gain = (beta - beta[partner]) * (likelihood[:, partner] - likelihood)
    swap = jnp.log(u[6][:, jnp.minimum(t, partner)]) < gain
    x = jnp.where(swap, x[:, :, :, partner], x)
    return x, jnp.where(swap, likelihood[:, partner], likelihood)


def _run(table: Table, beta: Array, x: Array, key: Array) -> tuple[Array, Array]:
    def draw(state: tuple, key: Array) -> tuple:
        keys = jax.random.split(key, SWEEPS_A_DRAW)
        state, _ = jax.lax.scan(lambda s, key: (sweep(table, beta, s, key), None), state, keys)
        cold = state[0][:, :, :, 0]
        return state, jnp.concatenate([jax.nn.softmax(cold[0], 0), cold[1], jnp.exp(cold[2])])

    state = x, log_likelihood(table, x)
    (x, _), draws = jax.lax.scan(draw, state, jax.random.split(key, DRAWS_A_CALL))
    return x, draws


run = jax.jit(_run, compiler_options={"xla_cpu_prefer_vector_width": 512})


def temper(table: Table, start: np.ndarray, seed: int = 0) -> Answer:
    """`start` is (draws, 3, k): weights, locations and scales."""
    rng, k = np.random.default_rng(seed), start.shape[2]
    shape = (k, LADDERS, TEMPERATURES, 2, WALKERS // 2)
    x = np.array(
        [
            np.log(rng.gamma(table.concentration, size=shape)),
            rng.normal(*table.loc_prior, shape),
            rng.normal(*table.log_scale_prior, shape),
            rng.normal(size=shape),
        ]
    )
    given = np.moveaxis(start[rng.integers(len(start), size=shape[2:])], (-2, -1), (0, 1))
    total = np.exp(x[0, :, 0]).sum(axis=0)
    x[:3, :, 0] = np.log(given[0] * total), given[1], np.log(given[2])
    # The steps between temperatures are shortest at the cold end, where modes trade places.
    beta = min(0.01, 100 / table.count.sum()) ** (np.linspace(0, 1, TEMPERATURES) ** 1.3)

    before, sweeps = None, 0
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        x = np.asarray(in_order(jnp.asarray(x)))
        for stage, calls in enumerate(CALLS):
            if stage >= 3:
                x = np.concatenate([x[..., ::2], x[:, :, ::-1, ..., 1::2]], axis=-1)
            found = []
            for _ in range(calls):
                key = jax.random.key(rng.integers(2**32), impl="philox4x32")
                x, draws = map(np.asarray, run(table, beta[:, None, None], x, key))
                found.append(draws)
            sweeps += calls * DRAWS_A_CALL * SWEEPS_A_DRAW
            draws = np.concatenate(found).transpose(2, 1, 0, 3, 4).reshape(LADDERS, 3 * k, -1)
            mean, sd = draws.mean(axis=(0, 2)), draws.std(axis=(0, 2))
            gaps = [np.ptp(draws.mean(axis=2), axis=0)] + ([mean - before] if stage >= 3 else [])
            disagreement = float(np.abs(np.array(gaps) / sd).max())
            if stage and disagreement < AGREEMENT:
                break
            before = mean
    return Answer(mean, sd, disagreement, sweeps)
