"""Quantities against SciPy's distributions, quadrature and root finding."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import assert_covers, draws, histogram, rows
from scipy import integrate, optimize, special, stats

import jaxmix as jm
from jaxmix.families import get_family
from jaxmix.predictive import evaluation
from jaxmix.predictive.predictive import Predictive

CASES = {
    "overlapping": ("normal", [0.3, 0.5, 0.2], [8, 10, 15], [1, 2, 0.5], None),
    "far apart": ("normal", [0.9, 0.099, 0.001], [5, 900, 1e4], [0.01, 30, 2], None),
    "truncated": ("normal", [0.3, 0.5, 0.2], [8, 10, 15], [1, 2, 0.5], (8.5, 14.8)),
    "in a tail": ("normal", [0.3, 0.5, 0.2], [-3, -2, 0], [1, 1, 1], (6, 9)),
    "incomes": ("lognormal", [0.2, 0.3, 0.5], [9, 10.3, 11], [1.8, 0.05, 0.6], None),
    "cut incomes": ("lognormal", [0.2, 0.3, 0.5], [9, 10.3, 11], [1.8, 0.05, 0.6], (1e4, np.inf)),
}


class Slow:
    def __init__(self, family, weight, loc, scale, support):
        self.weight, self.log = np.array(weight), family == "lognormal"
        self.parts = stats.lognorm(scale, 0, np.exp(loc)) if self.log else stats.norm(loc, scale)
        self.ends = support or (-np.inf, np.inf)
        self.total = self.weight @ (self.parts.sf(self.ends[0]) - self.parts.sf(self.ends[1]))
        cuts = np.ravel(np.array(loc) + np.arange(-12, 14.0)[:, None] * scale)
        self.cuts = np.unique((np.exp(cuts) if self.log else cuts).clip(*self.ends))

    def pdf(self, y):
        return self.weight @ self.parts.pdf(y) / self.total

    def sf(self, y):
        return self.weight @ (self.parts.sf(y) - self.parts.sf(self.ends[1])) / self.total

    def integral(self, function):
        pieces = zip(self.cuts[:-1], self.cuts[1:], strict=True)
        return sum(integrate.fixed_quad(np.vectorize(function), *p, n=24)[0] for p in pieces)


def fast(family, weight, loc, scale, support):
    values = {"weight": weight, "loc": loc, "scale": scale}
    parameters = {name: np.array([[value]], float) for name, value in values.items()}
    return Predictive.of(
        get_family(family), parameters, (np.ones((1, 1)),) * 3, np.ones(1), support
    )


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_against_quadrature(case):
    ours, slow = fast(*CASES[case]), Slow(*CASES[case])
    mean = slow.integral(lambda y: y * slow.pdf(y))
    assert ours.mean().item() == pytest.approx(mean, rel=1e-6)
    variance = slow.integral(lambda y: (y - mean) ** 2 * slow.pdf(y))
    assert ours.sd().item() == pytest.approx(variance**0.5, rel=1e-5)
    gini = slow.integral(lambda y: y * (1 - 2 * slow.sf(y)) * slow.pdf(y)) / mean
    assert ours.gini().item() == pytest.approx(gini, rel=1e-5)
    q = np.array([1e-6, 0.01, 0.5, 0.95, 0.9995, 1 - 1e-9])
    above = [slow.sf(y) for y in ours.quantile(q).ravel()]
    np.testing.assert_allclose(above, 1 - q, rtol=1e-5)
    np.testing.assert_allclose(1 - np.array(above), q, rtol=1e-5)

    edges = ours.quantile(np.array([0.1, 0.7])).ravel()
    assert np.exp(ours.log_mass(edges[:1], edges[1:])).item() == pytest.approx(0.6)

    grid = np.unique(np.linspace(slow.cuts[:-1], slow.cuts[1:], 200))
    height = special.logsumexp(slow.parts.logpdf(grid[:, None]), axis=1, b=slow.weight)
    rises = np.diff(height, prepend=-np.inf, append=-np.inf) > 0
    assert ours.mode_count().item() == (rises[:-1] & ~rises[1:]).sum()

    values, components = (a.ravel() for a in ours.simulate(2000, np.random.default_rng(0)))
    assert stats.kstest(values, np.vectorize(lambda y: 1 - slow.sf(y))).pvalue > 0.001
    share = slow.weight * (slow.parts.sf(slow.ends[0]) - slow.parts.sf(slow.ends[1])) / slow.total
    np.testing.assert_allclose(
        np.bincount(components.astype(int), None, 3) / 2000, share, atol=0.04
    )


@pytest.mark.parametrize(("gap", "modes"), [(1.99, 1), (2.01, 2)])
def test_two_equal_normals_part_at_two_sds(gap, modes):
    assert fast("normal", [0.5, 0.5, 0], [0, gap, 9], [1, 1, 1], None).mode_count().item() == modes


def test_boundaries_and_one_that_does_not_exist():
    case = CASES["overlapping"]
    slow = Slow(*case)

    def lead(y, j):
        return np.diff(slow.weight * slow.parts.pdf(y))[j]

    expected = [optimize.brentq(lead, 8, 11, 0), optimize.brentq(lead, 11, 15, 1)]
    np.testing.assert_allclose(fast(*case).boundaries().ravel(), expected)
    hidden = fast("normal", [0.01, 0.8, 0.19], [0, 0.1, 5], [1, 2, 1], None).boundaries().ravel()
    assert np.isnan(hidden[0]) and 2 < hidden[1] < 5


@pytest.mark.slow
def test_one_component_of_a_fit(car_fit):
    loc, scale = (car_fit.posterior[name].sel(component=3) for name in ("loc", "scale"))
    part = stats.truncnorm(-loc / scale, (3500.5 - loc) / scale, loc, scale)
    np.testing.assert_allclose(car_fit.quantile(0.99, component=3), part.ppf(0.99))
    np.testing.assert_allclose(car_fit.density(900, component=3), part.pdf(900))
    np.testing.assert_allclose(car_fit.mean(component=3)[0, :5], part.mean()[0, :5], 1e-6)
    with pytest.raises(ValueError, match="component must be"):
        car_fit.mean(component=4)


@pytest.mark.slow
def test_quantities_with_covariates(full_fit):
    p = {name: value.to_numpy()[1, 7] for name, value in full_fit.posterior.items()}
    x, b = full_fit.data.covariates["x"].to_numpy(), full_fit.data.covariates["g"] == "b"
    one, at = np.ones_like(x), full_fit.data.covariates[:3]
    weight = special.softmax(np.c_[one, np.log(x), b] @ p["weight_coef"].T, axis=1)
    loc, scale = np.c_[one, x] @ p["loc_coef"].T, np.exp(np.c_[one, b] @ p["scale_coef"].T)
    parts = stats.lognorm(scale, 0, np.exp(loc))
    means = weight * parts.mean()
    assert full_fit.mean()[1, 7] == pytest.approx(means.sum(axis=1).mean())
    np.testing.assert_allclose(full_fit.mean(at)[1, 7], means.sum(axis=1)[:3])
    assert full_fit.mean(component=2)[1, 7] == pytest.approx(means[:, 2].sum() / weight[:, 2].sum())
    joint = weight * parts.pdf(3.5)
    np.testing.assert_allclose(full_fit.membership(3.5)[1, 7], joint.sum(axis=0) / joint.sum())
    assert full_fit.membership([1, 2], at).dims == ("chain", "draw", "at", "y", "component")
    edge = float(full_fit.boundaries(at)[1, 7, 2, 1])
    assert np.diff((weight * parts.pdf(edge))[2])[1] == pytest.approx(0, abs=1e-12)

    # The mean gap between two lognormals has a closed form.
    loc, scale, means, weight = (a.reshape(-1, 1) for a in (loc, scale, means, weight))
    larger = special.ndtr((loc - loc.T + scale**2) / np.hypot(scale, scale.T))
    gini = (means * weight.T * (2 * larger - 1)).sum() / means.sum() / len(x)
    one_draw = full_fit._predictive().over_draws([full_fit.posterior.sizes["draw"] + 7])
    assert one_draw.gini().item() == pytest.approx(gini, rel=1e-5)

    new = draws(full_fit.predict(n=3)).ravel()
    assert stats.ks_2samp(new, full_fit.data.y).pvalue > 0.01
    chances = full_fit.classify()
    assert (
        chances.idxmax(axis=1) == np.rint((np.log(full_fit.data.y) - 0.05 * x) / 2)
    ).mean() > 0.97


def test_narrow_clusters_between_the_knots_are_found():
    loc = np.array([0, 3.3, 7.1, 8, 20, 50.0])
    coefficients = np.zeros((1, 1, 1)), np.array([[[100, 1.0]]]), np.full((1, 1, 1), np.log(0.01))
    designs = np.ones((1, 1)), np.c_[np.ones(6), loc], np.ones((1, 1))
    pooled = Predictive(get_family("normal"), coefficients, designs, np.full(6, 1 / 6))
    gaps = np.abs(loc - loc[:, None]) + np.eye(6) * 0.02 / np.sqrt(np.pi)
    assert pooled.gini().item() == pytest.approx(gaps.mean() / 2 / (100 + loc.mean()), rel=1e-5)
    assert pooled.mode_count().item() == 6


def test_condensed_rows_stand_in_only_where_they_are_accurate(full_fit, monkeypatch):
    pooled, y = full_fit._predictive().thinned(256), np.array([0.5, 1.3, 9, 300])
    monkeypatch.setattr(evaluation, "EXACT_WORK", np.inf)
    exact = [pooled.cdf(y[[i]]) for i in range(4)]
    monkeypatch.setattr(evaluation, "EXACT_WORK", 0)
    errors = [np.abs(pooled.cdf(y[[i]]) - exact[i]).mean() / exact[i].std() for i in range(4)]
    assert 0 < max(errors) < 0.06


@pytest.mark.parametrize("ends", [(-np.inf, np.inf), (19, 25)])
@pytest.mark.slow
def test_a_gate_pooled_over_many_rows(ends):
    x, one, loc = np.linspace(-3, 5, 9000), np.ones((1, 1)), np.array([20, 26.0])
    gate = np.array([[[0, 0], [0, slope]] for slope in (1.0, 2.0)])
    coefficients = gate, np.tile(loc[:, None], (2, 1, 1)), np.zeros((2, 2, 1))
    designs, support = (np.c_[x * 0 + 1, x], one, one), ends if np.isfinite(ends[0]) else None
    pooled = Predictive(get_family("normal"), coefficients, designs, x * 0 + 1 / len(x), support)
    weight, parts = special.softmax(np.c_[0 * x, 2 * x], axis=1), stats.norm(loc)
    seen = weight * (parts.cdf(ends[1]) - parts.cdf(ends[0]))
    share = (seen / seen.sum(axis=1, keepdims=True)).mean(axis=0)
    cut = stats.truncnorm(ends[0] - loc, ends[1] - loc, loc)
    assert pooled.mean()[1, 0] == pytest.approx(share @ cut.mean())
    assert share @ cut.cdf(pooled.quantile(np.array([0.3]))[1, 0]) == pytest.approx(0.3)
    y = np.linspace(10, 36, 20_001)
    cdf = cut.cdf(y[:, None]) @ share
    gini = np.trapezoid(cdf * (1 - cdf), y) / (share @ cut.mean())
    assert pooled.gini()[1, 0] == pytest.approx(gini, rel=1e-5)


def many_rows(covariates, truncated=False):
    """Two gated regressions, with draws as narrow as 3,000 rows would make them."""
    rng = np.random.default_rng(covariates)
    design = np.c_[np.ones(3000), rng.exponential(size=(3000, covariates))]
    gate, loc = rng.normal(0, 1 / np.sqrt(covariates), (2, 2, covariates + 1))
    loc[:, 0] = 20, 26
    truth = gate, loc, np.zeros((2, 1))
    coefficients = tuple(rng.normal(part, 0.03, (96, *part.shape)) for part in truth)
    share = rng.integers(4, size=3000)
    designs, support = (design, design, np.ones((1, 1))), (18, 27) if truncated else None
    return Predictive(get_family("normal"), coefficients, designs, share / share.sum(), support)


@pytest.mark.parametrize("covariates, truncated", [(1, True), (12, False)])
@pytest.mark.slow
def test_walks_over_condensed_rows(covariates, truncated, monkeypatch):
    pooled, found = many_rows(covariates, truncated), []
    monkeypatch.setattr(evaluation, "FINE", 512)
    for work in (np.inf, 0):
        monkeypatch.setattr(evaluation, "EXACT_WORK", work)
        found.append([pooled.gini(), pooled.boundaries(), pooled.mode_count()])
    for exact, quick in zip(found[0][:2], found[1][:2], strict=True):
        assert 0 < np.abs(quick - exact).mean() < 0.06 * exact.std()
    assert (found[0][2] == found[1][2]).mean() > 0.95


def test_condensed_rows_keep_every_columns_mean_and_one_covariates_moments():
    for covariates, powers in [(12, [1]), (1, [1, 2, 3])]:
        whole = many_rows(covariates)
        few = whole.condensed(16)
        assert few.rows == 16 and (few.share > 0).all()
        for power in powers:
            moments = [own.share @ own.designs[1] ** power for own in (few, whole)]
            np.testing.assert_allclose(*moments, rtol=1e-9 if power == 1 else 0.01)


def test_rows_far_from_the_origin_are_condensed_alike():
    near = many_rows(1).over_rows(np.arange(20), np.arange(1, 21) / 210)
    gate, loc, scale = near.coefficients
    far = replace(near, coefficients=(gate, loc + np.array([1e9, 0]), scale))
    points = (np.sort(own.condensed(18).designs[1][:, 1]) for own in (far, near))
    np.testing.assert_allclose(*points, rtol=1e-4)


def test_a_result_too_large_for_memory_is_refused(car_fit):
    with pytest.raises(ValueError, match="the limit is"):
        car_fit.density(np.zeros(10**6))


def test_predictions_follow_the_seed(traffic_fit):
    at = {"occupancy": [2, 2, 30]}
    first = traffic_fit.predict(at)
    assert first.equals(traffic_fit.predict(at)) and not first.equals(
        traffic_fit.predict(at, seed=1)
    )
    assert len(np.unique(first)) == first.size
    np.testing.assert_allclose(draws(first).mean(axis=0), [64.2, 64.2, 39.2], atol=1.2)


def test_simulation():
    model = jm.Mixture(2, weight="~ x")
    truth = {"weight_coef": [[0, 0], [1, -2]], "loc": [0, 4], "scale": [1, 0.5]}
    data = model.simulate(truth, 20, at={"x": np.linspace(-2, 2, 100)})
    assert len(data) == 2000
    assert data.y[data.covariates["component"] == 1].std() == pytest.approx(0.5, rel=0.1)
    for name, value in model.fit(data).posterior.items():
        assert_covers(value, truth[name], 0.999)

    plain = {"weight": [0.3, 0.7], "loc": [0, 4], "scale": 1}
    bins = jm.Mixture(2).simulate(plain, 10**9, edges=[-1, 1, 5])
    mass = np.diff(stats.norm([0, 4]).cdf(np.array([[-1], [1], [5]])) @ [0.3, 0.7])
    np.testing.assert_allclose(bins.count / 1e9, mass, atol=1e-4)
    assert bins.outside == "unseen"
    for change, message in [({"weight": 1}, "sum to 1"), ({"loc": [1, 2, 3]}, "each of 2")]:
        with pytest.raises(ValueError, match=message):
            jm.Mixture(2).simulate(plain | change, 10)


def test_goodness_of_fit(car_fit, traffic_fit):
    found = car_fit.goodness()
    assert found.deviance == pytest.approx(7217, abs=2) and found.df == 10 and found.poor
    assert "intervals are far too narrow" in str(car_fit)
    assert not traffic_fit.goodness().poor and "narrow" not in str(traffic_fit)
    assert jm.Mixture(1).fit(rows(traffic_fit.data.y)).goodness().poor

    table = car_fit.expected_counts(0.9)
    large = table[table["expected"] > 20_000]
    sd = np.sqrt(large["expected"] * (1 - large["expected"] / 583_333))
    ratio = (large["predicted_upper"] - large["predicted_lower"]) / (2 * 1.645 * sd)
    assert ratio.between(1, 1.5).all()
    assert (car_fit.replicate().sum("bin") == 583_333).all()
    assert np.allclose(car_fit.classify().sum(axis=1), 1)


def test_a_batch_answers_as_its_fits_do():
    rng = np.random.default_rng(0)
    edges = np.r_[-np.inf, 6:18, np.inf]
    tables = {n: histogram(rng.normal(np.repeat([9, 14], 500)), edges) for n in range(40)}
    with pytest.warns(jm.ConvergenceWarning):
        batch = jm.Mixture(2).fit_many(tables | {"empty": histogram([], edges)})
    gini = batch.gini(prob=0.8)
    assert gini.loc[3].tolist() == [*jm.summarize(batch[3].gini(), 0.8).iloc[0], "ok"]
    assert gini.loc["empty", "status"] == "failed" and np.isnan(gini.loc["empty", "mean"])
    cuts = batch.quantile([0.5, 0.99], component=1)
    assert cuts.loc[(3, "quantile[0.99]"), "mean"] == pytest.approx(14 + 2.33, abs=0.3)
    assert batch.loo().loc[3, "elpd"] == batch[3].loo().elpd
    # The model is true, so its checks must pass.
    checks = batch.goodness().drop("empty")
    assert checks["p_value"].min() > 0.005
    assert checks["deviance"].mean() == pytest.approx(checks["df"].mean(), rel=0.25)
    assert batch.expected_counts().loc[3].equals(batch[3].expected_counts().rename_axis("bin"))
    with pytest.raises(ValueError, match="not a numeric covariate"):
        batch.crossing("x")
