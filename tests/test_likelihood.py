import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import special, stats

import jaxmix as jm
from jaxmix.likelihood import bin_log_mass, binned_log_likelihood, gate_weights, row_log_likelihood
from jaxmix.special import log

pytestmark = pytest.mark.usefixtures("x64")
INF = np.inf
PUBLISHED = (
    np.array([0.31131942, 0.00655972, 0.51915833, 0.16296252]),
    np.array([864.3793, 1792.4924, 1188.4141, 1407.4449]),
    np.array([87.4235, 650.7524, 113.8444, 234.6751]),
)
MIXTURE = np.array([0.3, 0.7]), np.array([0.2, 1.1]), np.array([0.5, 0.8])


def exact_log_mass(lower, upper, weight, loc, scale):
    def one(a, b):
        return mpmath.ncdf(-a) - mpmath.ncdf(-b) if a > 0 else mpmath.ncdf(b) - mpmath.ncdf(a)

    with mpmath.workdps(60):
        lower, upper = mpmath.mpf(lower), mpmath.mpf(upper)
        parts = zip(weight, loc, scale, strict=True)
        return float(
            mpmath.log(sum(w * one((lower - m) / s, (upper - m) / s) for w, m, s in parts))
        )


def test_published_last_state_of_the_car_analysis():
    cars = jm.examples.car_weights(rounding="exact")
    value = binned_log_likelihood(cars.lower, cars.upper, cars.count, *PUBLISHED, outside="unseen")
    assert float(value) == pytest.approx(-3716.0101, abs=1e-4)
    expected = cars.total * np.exp(bin_log_mass(cars.lower, cars.upper, *PUBLISHED))
    np.testing.assert_allclose(expected[:3], [65.924, 71.687, 1349.285], atol=1e-3)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize(
    ("lower", "upper", "expected"),
    [(6, 7, -20.738067), (9, 10, -43.628217), (40, INF, -804.608442), (1, 1.000001, -15.234450)],
)
def test_far_tails_and_narrow_bins(lower, upper, expected, mirror):
    edges = (-upper, -lower) if mirror else (lower, upper)
    value, gradient = jax.value_and_grad(lambda p: bin_log_mass(*edges, 1, *p))((0.0, 1.0))
    assert float(value) == pytest.approx(expected, abs=1e-6)
    step = 1e-6
    for i, (loc, scale) in enumerate(step * np.eye(2)):
        ends = [exact_log_mass(*edges, [1], [sign * loc], [1 + sign * scale]) for sign in (1, -1)]
        assert float(gradient[i]) == pytest.approx((ends[0] - ends[1]) / (2 * step), 1e-6, 1e-6)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_the_vector_log_is_numpys(kind):
    about = np.finfo(kind)
    x = np.r_[np.geomspace(about.tiny, about.max / 2, 9999), np.linspace(0.5, 2, 9999), INF, np.nan]
    x = x.astype(kind)
    np.testing.assert_allclose(log(jnp.asarray(x)), np.log(x), rtol=4 * about.eps)


def test_rows_with_equal_or_absent_components():
    def value(logit):
        return row_log_likelihood([0.5], logit, [0.0, 1, 3], 0.0).sum()

    share = special.softmax(stats.norm([0, 1, 3]).logpdf(0.5))
    np.testing.assert_allclose(jax.grad(value)(np.zeros(3)), share - 1 / 3)
    assert float(value(np.array([-INF, -INF, 0]))) == pytest.approx(stats.norm(3).logpdf(0.5))


def test_log_mass_against_mpmath_near_and_far():
    rng = np.random.default_rng(0)
    log_mass = jax.jit(bin_log_mass)
    for reach in (1, 10, 100, 1e4):
        mixture = rng.dirichlet([0.3] * 3), rng.normal(0, reach, 3), rng.lognormal(0, 1, 3)
        lower = rng.normal(0, reach, 40)
        upper = lower + rng.lognormal(0, 2, 40)
        expected = [exact_log_mass(*edges, *mixture) for edges in zip(lower, upper, strict=True)]
        np.testing.assert_allclose(log_mass(lower, upper, *mixture), expected, 1e-11, 1e-9)


@pytest.mark.parametrize("family", ["normal", "lognormal"])
@pytest.mark.parametrize("outside", ["empty", "unseen"])
@pytest.mark.slow
def test_gaps_and_truncation_against_scipy(family, outside):
    lower, upper, count = np.array([0.5, 1, 2.5]), np.array([1, 2, 4]), np.array([4, 9, 2])
    weight, loc, scale = MIXTURE
    parts = stats.norm(loc, scale) if family == "normal" else stats.lognorm(scale, 0, np.exp(loc))
    mass = (parts.cdf(upper[:, None]) - parts.cdf(lower[:, None])) @ weight
    seen = mass.sum() if outside == "unseen" else 1 - (parts.cdf(2.5) - parts.cdf(2)) @ weight
    expected = special.gammaln(16) - special.gammaln(count + 1).sum() + count @ np.log(mass / seen)
    value = binned_log_likelihood(lower, upper, count, *MIXTURE, family=family, outside=outside)
    assert float(value) == pytest.approx(expected, abs=1e-11)


@pytest.mark.parametrize(
    ("family", "first"), [("normal", -INF), ("lognormal", -INF), ("lognormal", 0)]
)
def test_open_ends_have_the_right_gradients(family, first):
    def value(flat):
        table = [first, 1, 2], [1, 2, INF], [5, 7, 3]
        return binned_log_likelihood(*table, *flat.reshape(3, 2), family=family)

    value, point = jax.jit(value), np.concatenate(MIXTURE)
    differences = [(value(point + step) - value(point - step)) / 2e-6 for step in 1e-6 * np.eye(6)]
    np.testing.assert_allclose(jax.grad(value)(point), differences, atol=1e-6)


@pytest.mark.parametrize("outside", ["empty", "unseen"])
def test_absent_components_and_padding_change_nothing(outside):
    def evaluate(table, mixture):
        def value(parameters):
            return binned_log_likelihood(*table, *parameters, family="lognormal", outside=outside)

        return jax.jit(jax.value_and_grad(value))(mixture)

    value, gradient = evaluate(([0, 1, 2], [1, 2, 4], [5, 7, 3]), MIXTURE)
    # An empty bin below the support, and three kinds of padding.
    padded = [-2, 0, 1, 2, 0, 9, INF], [0, 1, 2, 4, 0, 9, INF], [0, 5, 7, 3, 0, 0, 0]
    larger = tuple(np.append(part, extra) for part, extra in zip(MIXTURE, (0, 0.5, 1), strict=True))
    other_value, other_gradient = evaluate(padded, larger)
    assert float(other_value) == pytest.approx(float(value), abs=1e-12)
    np.testing.assert_allclose(np.array(other_gradient)[:, :2], gradient, atol=1e-11)
    assert not np.array(other_gradient)[:, 2].any()


@pytest.mark.slow
def test_vmap_over_parameters_and_tables():
    counts = np.array([[5.0, 7, 3], [1, 0, 9]])
    locs = np.array([[0.0, 1], [-1, 3]])

    def value(count, loc):
        return binned_log_likelihood([-INF, 1, 2], [1, 2, INF], count, MIXTURE[0], loc, 0.7)

    together = jax.jit(jax.vmap(jax.value_and_grad(value, 1)))(counts, locs)
    for i in range(2):
        alone = jax.value_and_grad(value, 1)(counts[i], locs[i])
        np.testing.assert_allclose(together[0][i], alone[0])
        np.testing.assert_allclose(together[1][i], alone[1])


@pytest.mark.slow
def test_float32_reaches_the_far_tail_too():
    with jax.enable_x64(False):
        value = bin_log_mass(jnp.array([40, -INF]), jnp.array([INF, 0]), 1, 0, 1)
    assert value.dtype == np.float32
    np.testing.assert_allclose(value, [-804.608442, np.log(0.5)], rtol=1e-5)


@pytest.mark.parametrize("family", ["normal", "lognormal"])
@pytest.mark.slow
def test_rows_against_scipy(family):
    rng = np.random.default_rng(1)
    design = np.column_stack([np.ones(30), rng.normal(size=(30, 2))])
    coefficients = rng.normal(size=(3, 4, 3))
    y = np.append(rng.lognormal(size=29), 1e4)
    logit, loc, log_scale = (design @ coef.T for coef in coefficients)
    scale = np.exp(log_scale)
    parts = stats.norm(loc, scale) if family == "normal" else stats.lognorm(scale, 0, np.exp(loc))
    expected = special.logsumexp(special.log_softmax(logit, 1) + parts.logpdf(y[:, None]), 1)

    def value(coefficients):
        designs = dict.fromkeys(["weight_design", "loc_design", "scale_design"], design)
        return row_log_likelihood(y, *coefficients, **designs, family=family)

    np.testing.assert_allclose(jax.jit(jax.vmap(value))(coefficients[None])[0], expected, 1e-11)
    np.testing.assert_allclose(gate_weights(coefficients[0], design), special.softmax(logit, 1))
    direction = 1e-6 * rng.normal(size=coefficients.shape)
    slope = (jax.grad(lambda c: value(c).sum())(coefficients) * direction).sum()
    change = (value(coefficients + direction) - value(coefficients - direction)).sum() / 2
    assert float(slope) == pytest.approx(float(change), rel=1e-6)


@pytest.mark.slow
def test_rows_with_a_shared_scale_and_a_weight_of_zero():
    def value(loc):
        return row_log_likelihood(np.array([0.3, 50]), np.array([0, -INF]), loc, np.log(2)).sum()

    found, gradient = jax.value_and_grad(value)(np.array([1.0, 50]))
    assert float(found) == pytest.approx(stats.norm(1, 2).logpdf([0.3, 50]).sum())
    np.testing.assert_allclose(gradient, [(0.3 - 1 + 50 - 1) / 4, 0])


def test_leading_axes_are_a_batch_of_tables():
    edges, counts = np.linspace(-3, 3, 27), np.random.default_rng(0).poisson(20, (3, 26))
    loc = np.array([[-1, 1], [0, 1], [0, 2.0]])
    share = np.diff(stats.norm(loc).cdf(edges[:, None, None]).mean(axis=2), axis=0).T
    expected = stats.multinomial.logpmf(counts, counts.sum(axis=1), share / share.sum(1)[:, None])
    actual = binned_log_likelihood(edges[:-1], edges[1:], counts, 0.5, loc, outside="unseen")
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_huge_counts_are_accurate_without_x64():
    edges = np.r_[-np.inf, -2:3, np.inf]
    counts = np.round(1e8 * np.diff(stats.norm.cdf(edges)))

    def compute(loc):
        return binned_log_likelihood(edges[:-1], edges[1:], counts, 1, loc)

    def compute_expected(loc):
        return counts @ np.log(np.diff(stats.norm.cdf(edges, loc)))

    shift = 2.0**-11
    with jax.enable_x64(False):
        difference, gradient = compute(shift) - compute(0.0), jax.grad(jax.jit(compute))(shift)
    assert difference == pytest.approx(compute_expected(shift) - compute_expected(0), abs=1e-3)
    assert gradient == pytest.approx(
        compute_expected(shift + 1e-5) / 2e-5 - compute_expected(shift - 1e-5) / 2e-5, rel=1e-4
    )
