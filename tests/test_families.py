"""Each family against mpmath and SciPy."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import integrate, stats

from jaxmix.families import get_family
from jaxmix.likelihood import bin_log_mass, binned_log_likelihood, row_log_likelihood
from jaxmix.likelihood.overdispersed import dirichlet_multinomial_ratio
from jaxmix.predictive.predictive import Predictive

pytestmark = pytest.mark.usefixtures("x64")


def in_scipy(name, loc, scale):
    return {
        "normal": lambda: stats.norm(loc, scale),
        "gamma": lambda: stats.gamma(scale**-2, 0, np.exp(loc) * scale**2),
        "weibull": lambda: stats.weibull_min(1 / scale, 0, np.exp(loc)),
        "exponential": lambda: stats.expon(0, np.exp(loc)),
        "loglogistic": lambda: stats.fisk(1 / scale, 0, np.exp(loc)),
        "student_t(5)": lambda: stats.t(5, loc, scale),
        "poisson": lambda: stats.poisson(np.exp(loc)),
    }[name]()


def exact_tail(name, y, loc, scale, upper):
    y, loc, scale = mp.mpf(y), mp.mpf(loc), mp.mpf(scale)
    if name.startswith("student"):
        df, z = float(name[10:-1]), (y - loc) / scale
        tail = mp.betainc(df / 2, 0.5, 0, df / (df + z * z), regularized=True) / 2
        return tail if (z > 0) == upper else 1 - tail
    if name in ("gamma", "poisson"):
        a, x = (scale**-2, y * mp.exp(-loc) / scale**2) if name == "gamma" else (y, mp.exp(loc))
        ends = (x, mp.inf) if upper == (name == "gamma") else (0, x)
        return mp.gammainc(a, *ends, regularized=True)
    t = mp.exp((mp.log(y) - loc) / (1 if name == "exponential" else scale))
    if name == "loglogistic":
        return (1 if upper else t) / (1 + t)
    return mp.exp(-t) if upper else -mp.expm1(-t)


POSITIVE = np.exp(0.3) * np.array(
    [1e-30, 1e-3, 0.15, 0.3, 0.8, 0.99, 1.001, 1.3, 2.5, 3, 6, 40, 1e4]
)
REAL = np.array([-1e12, -300, -9, -1, 0.2, 0.31, 2, 7, 40, 1e6])
CASES = {
    "gamma": (POSITIVE, [0.03, 0.1, 0.3, 0.405, 0.41, 0.7, 1.1, 4]),
    "weibull": (POSITIVE, [0.3, 2]),
    "exponential": (POSITIVE, [7]),
    "loglogistic": (POSITIVE, [0.05, 2]),
    "student_t(1)": (REAL, [0.5]),
    "student_t(4.5)": (REAL, [0.5]),
    "student_t(1000)": (REAL, [0.5]),
    "poisson": (np.array([1, 2, 3, 5, 6, 7, 12, 30, 75, 400, 3000.0]), [1]),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_both_tails_and_their_gradients(name):
    def tails(p, y):
        return bin_log_mass(jnp.array([-np.inf, y]), jnp.array([y, np.inf]), 1, *p, family=name)

    both = jax.jit(lambda p, y: (tails(p, y), jax.jacrev(tails)(p, y)))
    points, scales = CASES[name]
    for loc in [-3, 0.3, 1.8, 4.3] if name == "poisson" else [0.3]:
        for scale, y in ((s, y) for s in scales for y in points):
            value, gradient = both(np.array([loc, scale], float), y)
            for upper in (False, True):
                with mp.workdps(50):

                    def exact(m, s, y=y, upper=upper):
                        return mp.log(exact_tail(name, y, m, s, upper))

                    m, s, h = mp.mpf(loc), mp.mpf(scale), mp.mpf("1e-15")
                    expected = exact(m, s)
                    slopes = [(exact(m + h, s) - expected) / h, (exact(m, s + h) - expected) / h]
                where = f"at {y}, {loc}, {scale}, upper: {upper}"
                assert value[int(upper)] == pytest.approx(float(expected), 1e-9, 1e-9), where
                assert gradient[int(upper)] == pytest.approx(np.array(slopes, float), 1e-7, 1e-7), (
                    where
                )


@pytest.mark.parametrize(
    "names",
    [
        ["gamma"] * 2,
        ["poisson"] * 2,
        ["student_t(5)"] * 2,
        ["weibull", "loglogistic"],
        ["exponential", "normal"],
    ],
    ids=" ".join,
)
@pytest.mark.slow
def test_rows_and_quantities(names):
    weight, loc, scale = np.array([0.3, 0.7]), np.array([0.4, 3.0]), np.array([0.6, 0.2])
    parts, discrete = [*map(in_scipy, names, loc, scale)], names[0] == "poisson"

    def mixed(method, y):
        return weight @ [getattr(part, method)(y) for part in parts]

    y = np.array([1.0, 2, 3, 20])
    density = mixed("pmf" if discrete else "pdf", y)
    found = row_log_likelihood(y, np.log(weight), loc, np.log(scale), family=names)
    np.testing.assert_allclose(found, np.log(density), 1e-10)

    family = get_family(names)
    scale = np.where([get_family(name).scaled for name in names], scale, np.nan)
    parameters = {"weight": weight, "loc": loc, "scale": scale}
    parameters = {name: value[None, None] for name, value in parameters.items()}
    ours = Predictive.of(family, parameters, (np.ones((1, 1)),) * 3, np.ones(1))
    np.testing.assert_allclose(ours.density(y).ravel(), density, 1e-10)
    np.testing.assert_allclose(ours.cdf(y).ravel(), mixed("cdf", y), 1e-9)
    q = np.array([0.001, 0.2, 0.5, 0.999])
    cut = ours.quantile(q).ravel()
    if discrete:
        assert (mixed("cdf", cut - 1) < q).all() and (q <= mixed("cdf", cut)).all()
    else:
        np.testing.assert_allclose(mixed("cdf", cut), q, 1e-8)
    mean = weight @ [part.mean() for part in parts]
    assert ours.mean().item() == pytest.approx(mean)
    assert ours.sd().item() ** 2 + mean**2 == pytest.approx(weight @ [p.moment(2) for p in parts])

    def spread(y):
        return mixed("cdf", y) * mixed("sf", y)

    ends = [0 if family.positive else -np.inf, 1e-9, 1, 3, 20, 100, np.inf]
    gaps = spread(np.arange(200)) if discrete else map(integrate.quad, [spread] * 6, ends, ends[1:])
    total = sum(gaps) if discrete else sum(value for value, _ in gaps)
    assert ours.gini().item() == pytest.approx(total / mean, rel=1e-5)
    assert ours.mode_count().item() == 2
    values = ours.simulate(4096, np.random.default_rng(0))[0].ravel()
    np.testing.assert_allclose((values[:, None] <= y).mean(axis=0), mixed("cdf", y), atol=0.025)


@pytest.mark.parametrize("concentration", [0.5, 300, 1e7, 1e15])
@pytest.mark.slow
def test_the_dirichlet_multinomial_at_millions_of_counts(concentration):
    edges, count = [-np.inf, -1, 0, 2, 9, np.inf], [1_300_000, 2_700_000, 3_800_000, 180_001, 0]
    found = binned_log_likelihood(
        edges[:-1], edges[1:], count, 1, 0, 1, concentration=concentration
    )
    with mp.workdps(50):
        expected = mp.loggamma(sum(count) + 1) - mp.log(mp.rf(concentration, sum(count)))
        for low, high, n in zip(edges, edges[1:], count, strict=False):
            alpha = concentration * (mp.ncdf(high) - mp.ncdf(low))
            expected += mp.log(mp.rf(alpha, n)) - mp.loggamma(n + 1)
    assert found == pytest.approx(float(expected), abs=1e-6)


@pytest.mark.parametrize("float64", [True, False])
@pytest.mark.parametrize("name", ["normal", "lognormal", *CASES])
@pytest.mark.slow
def test_the_whole_line_has_all_the_mass(name, float64):
    with jax.enable_x64(float64):
        mass = bin_log_mass(-np.inf, np.inf, [0.3, 0.7], [3.1, 3.5], 0.11, family=name)
    assert float(mass) == pytest.approx(0, abs=1e-6)


def test_the_dirichlet_multinomial_gradient_against_mpmath():
    count, share = np.array([1.0, 7, 300, 2e6]), np.array([1e-9, 0.2, 0.3, 0.5])

    def compute_exactly(log_concentration, first_count):
        cells = [first_count, *map(mp.mpf, count[1:])]
        concentration = mp.exp(log_concentration)
        pairs = [*zip(concentration * share, cells, strict=True), (concentration, sum(cells))]
        terms = [mp.loggamma(a + n) - mp.loggamma(a) - n * mp.log(n) for a, n in pairs]
        return sum(terms[:-1]) - terms[-1]

    compute = jax.jit(jax.value_and_grad(dirichlet_multinomial_ratio, (0, 2)))
    for log_concentration in (-20.0, 0.0, 2.5, 8.0, 15.0, 40.0):
        value, (by_count, by_concentration) = compute(count, np.log(share), log_concentration)
        with mp.workdps(60):
            point = mp.mpf(log_concentration), mp.mpf(1)
            expected = [mp.diff(compute_exactly, point, o) for o in ((0, 0), (1, 0), (0, 1))]
        actual = value, by_concentration, by_count[0]
        np.testing.assert_allclose(actual, np.array(expected, float), rtol=1e-10, atol=1e-7)
