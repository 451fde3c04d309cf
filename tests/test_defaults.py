"""With no options, the posterior is right. Data that are not read from a file are simulated."""

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import SingleProblem, assert_covers, draws, histogram, mean, rows, simulate_tables
from scipy import integrate, signal, special, stats

import jaxmix as jm
from jaxmix.arrays import take_datasets
from jaxmix.model.heaping import compute_heaping_step
from jaxmix.model.problem import MixtureProblem


def draw_gated(rng, logit):
    is_second = rng.uniform(size=len(logit)) < special.expit(logit)
    return rng.normal(np.where(is_second, 20, 10), np.where(is_second, 2, 1))


def create_skewed_table(edges, size=2_000_000):
    share = np.diff(stats.skewnorm(2, [0, 5]).cdf(edges[:, None]).mean(axis=1))
    return np.random.default_rng(0).multinomial(size, share)


@pytest.mark.parametrize("outlier", [2020, 9999])
def test_equivalent_columns_get_the_same_prior(outlier):
    rng = np.random.default_rng(0)
    year, group = np.r_[outlier, rng.integers(2015, 2025, 399)], rng.choice(["a", "b"], 400)
    data = rows(rng.normal(size=400), year=year, t=(year - 2020) / 7, g=group)
    first, second = (
        MixtureProblem(jm.Mixture(2, weight=formula), data).layout.standard_designs.weight
        for formula in ("~ year * g", "~ C(g, contr.sum) * t")
    )
    # A spherical prior gives the logits a distribution that depends only on these products.
    np.testing.assert_allclose(first @ first.T, second @ second.T, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(np.cov(first[1:, 1:].T), np.eye(3), atol=0.02)


@pytest.mark.parametrize("parameter", ["weight", "loc", "scale"])
def test_the_default_densities_against_scipy(parameter):
    bins = histogram(np.random.default_rng(0).lognormal(size=300), [0, 0.5, 1, 2, 4, np.inf])
    problem = MixtureProblem(
        jm.Mixture(2, family="lognormal", weight="~ x"),
        jm.Tables((bins, bins), pd.DataFrame({"x": [0, 1]})),
    )
    prior = take_datasets(next(e.prior for e in problem.layout.priors if parameter in e.name), 0)
    value = np.random.default_rng(1).normal(0, 3, (2, 3, 5))
    actual = prior.compute_log_density(value) - prior.compute_log_normalizer(2, 3)
    if parameter == "weight":
        expected = stats.multivariate_t(shape=36 * np.eye(6), df=4).logpdf(value.reshape(6, 5).T)
    else:
        core = stats.norm(prior.mean, prior.sd)
        if parameter == "scale":
            shape = (1.5 * prior.sd) ** 2
            core = stats.genhyperbolic(1, shape, 0, prior.mean, shape / 1.5)

        def compute_density(x):
            lower, upper = prior.lower_limit or (-np.inf, 1), prior.upper_limit
            excess = np.minimum(x - lower[0], 0) / lower[1] + np.maximum(x - upper[0], 0) / upper[1]
            return core.pdf(x) * np.exp(-(excess**2) / 2)

        total = integrate.quad(compute_density, -20, 20, points=[prior.mean], limit=200)[0]
        slopes = stats.multivariate_t(shape=prior.slope_scale**2 * np.eye(2), df=4)
        expected = (
            np.log(compute_density(value[:, 0]) / total) + slopes.logpdf(value[:, 1:].mT)
        ).sum(axis=0)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("version", [1, 2])
def test_the_prior_is_normalised_for_the_evidence(version, x64):
    bins = jm.Bins([0, 1, 2, 4], [1, 2, 4, np.inf], [5, 4, 3, 3])
    priors = {"weight": [0.4, 0.6], "loc": [0.0, None], "scale": [1.0, None]}
    model = jm.Mixture(2, family="lognormal", priors=priors, prior_version=version)
    transform, axis = SingleProblem(model, bins).target.transform, np.linspace(-25, 25, 501)
    points = np.reshape(np.meshgrid(axis, axis), (2, -1))
    log_prior = jax.jit(lambda points: transform.unpack_with_prior(points)[1])(points)
    constant = MixtureProblem(model, bins).compute_log_prior_constant()
    assert special.logsumexp(log_prior, b=0.01) + constant == pytest.approx(0, abs=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("parameter", ["weight", "loc"])
def test_an_interaction_with_calendar_years(parameter):
    rng = np.random.default_rng(0)
    year, group = rng.integers(2015, 2025, 400), rng.choice(["a", "b"], 400)
    trend = np.where(group == "a", 0.5, -0.5) * (year - 2020)
    y = draw_gated(rng, trend) if parameter == "weight" else draw_gated(rng, 0 * trend) + trend
    raw, centered = (
        jm.Mixture(2, **{parameter: "~ x * g"}).fit(rows(y, x=x, g=group)).posterior
        for x in (year, year - 2020)
    )
    slopes = [posterior[f"{parameter}_coef"][:, :, 1, 3] for posterior in (raw, centered)]
    assert_covers(slopes[0], -1)
    assert abs(mean(slopes[0]) - mean(slopes[1])) < 0.2 * draws(slopes[1]).std()


@pytest.mark.slow
def test_a_square_of_calendar_years():
    rng = np.random.default_rng(0)
    year = rng.integers(2015, 2025, 400)
    data = rows(draw_gated(rng, 0.2 * (year - 2020) ** 2 - 1.5), year=year)
    fit = jm.Mixture(2, weight="~ year + I(year**2)").fit(data)
    assert_covers(fit.posterior["weight_coef"][:, :, 1, 2], 0.2)


@pytest.mark.slow
@pytest.mark.parametrize("distance", [4e3, 1e6])
def test_distant_clusters_keep_their_own_scales(distance):
    y = np.random.default_rng(0).normal(np.repeat([0, distance], 15))
    fit = jm.Mixture(2).fit(rows(y))
    assert fit.converged
    assert_covers(fit.posterior["scale"], y.reshape(2, 15).std(axis=1), prob=0.8)


@pytest.mark.slow
def test_a_missing_value_code_gets_its_own_component():
    y = np.r_[draw_gated(np.random.default_rng(0), np.zeros(399)), 999999999]
    fit = jm.Mixture(3).fit(rows(y))
    loc = np.median(draws(fit.posterior["loc"]), axis=0)
    np.testing.assert_allclose(loc[:2], [10, 20], atol=0.4)
    assert fit.converged and loc[2] > 5e8


@pytest.mark.slow
@pytest.mark.parametrize("size", [3000, 40_000])
def test_a_narrow_light_component_is_found_on_every_seed(size):
    rng = np.random.default_rng(0)
    data = rows(np.r_[rng.normal(size=size - size // 100), rng.normal(1.5, 0.002, size // 100)])
    for fit in jm.Mixture(2).fit_many([data] * 5).values():
        assert mean(fit.posterior["scale"]).min() == pytest.approx(0.002, rel=0.4)


@pytest.mark.parametrize("unit", [1, 0.45359237])
def test_heaps_are_found_in_any_unit(unit):
    y = np.random.default_rng(0).normal(np.repeat([64, 85], 200), np.repeat([8, 11], 200))
    y = np.where(np.arange(400) % 2, 5 * np.round(y / 5), y.round(1))
    data = rows(unit * y)
    assert compute_heaping_step(*data.distinct, data.step) == pytest.approx(
        unit * 5 * 0.5**0.5, rel=0.1
    )


@pytest.mark.parametrize("sd, digits", [(0.03, 1), (0.3, 1), (8, 0), (8, 1), (8, 3), (8, 12)])
def test_rounding_and_narrow_components_are_not_heaps(sd, digits):
    for seed in range(20):
        data = rows(np.random.default_rng(seed).normal(np.arange(1000) % 6 * 5, sd).round(digits))
        assert compute_heaping_step(*data.distinct, data.step) == 0


def test_only_the_tables_that_fail_the_test_are_overdispersed(tmp_path):
    easy = simulate_tables(3)
    edges = np.append(easy[0].lower, np.inf)
    tables = jm.BinsBatch(edges[:-1], edges[1:], [*easy.count, create_skewed_table(edges)])
    batch = jm.Mixture(2).fit_many(tables)
    assert batch.summary()["overdispersed"].tolist() == [False, False, False, True]
    assert np.isnan(mean(batch.posterior["concentration"].T)).tolist() == [True] * 3 + [False]
    for name, is_overdispersed in ((0, False), (3, True)):
        explicit = jm.Mixture(2, overdispersed=is_overdispersed).fit_many({name: tables[name]})
        assert explicit[name].posterior.equals(batch[name].posterior)
    assert "because the multinomial fits poorly" in str(batch[3])
    assert "concentration" in jm.Mixture(2).mode(tables[3])
    batch[3].save(tmp_path / "fit.nc")
    loaded = jm.load(tmp_path / "fit.nc")
    assert loaded.overdispersed and loaded.model == jm.Mixture(2)


@pytest.mark.slow
@pytest.mark.parametrize("size, bin_count", [(3000, 16), (300, 200)])
def test_the_decision_at_the_mode_agrees_with_the_posterior_predictive_check(size, bin_count):
    rng, edges = np.random.default_rng(0), np.r_[-np.inf, np.linspace(-3, 8, bin_count - 1), np.inf]
    share = np.diff(stats.norm([0, 5]).cdf(edges[:, None]).mean(axis=1))
    scatter = np.geomspace(0.2, 10, 80) * size
    counts = [
        rng.multinomial(size, rng.dirichlet(share * concentration)) for concentration in scatter
    ]
    tables = jm.BinsBatch(edges[:-1], edges[1:], counts)
    # The decision comes before the sampling, so a few draws show it.
    with pytest.warns(jm.ConvergenceWarning):
        is_overdispersed = jm.Mixture(2).fit_many(tables, draws=8).summary()["overdispersed"]
    multinomial = jm.Mixture(2, overdispersed=False).fit_many(tables)
    p_value, is_poor = multinomial.goodness()["p_value"], multinomial.summary()["poor"]
    assert p_value[is_poor].max() < 0.02 and p_value[~is_poor].min() > 0
    assert 10 < is_overdispersed.sum() < 70
    assert p_value[is_overdispersed].max() < 0.02 and p_value[~is_overdispersed].min() > 0


def test_the_summary_marks_poor_tables():
    rng, edges = np.random.default_rng(0), np.linspace(-5, 10, 31)
    normal, skewed = rng.normal(size=20_000), (rng.gamma(4, size=20_000) - 4) / 2
    shift = rng.choice([0, 5], 20_000)
    counts = [np.histogram(noise + shift, edges)[0] for noise in (normal, skewed)]
    tables = jm.BinsBatch(edges[:-1], edges[1:], counts)
    with pytest.warns(jm.PoorFitWarning, match="1 of the 2"):
        batch = jm.Mixture(2, overdispersed=False).fit_many(tables)
    assert batch.summary()["poor"].tolist() == batch.goodness()["poor"].tolist() == [False, True]


@pytest.mark.slow
def test_the_summary_marks_poor_rows(tmp_path):
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(-2, 2, 3000), rng.normal(size=3000)
    linear, curved = (5 * (rng.logistic(size=3000) < logit) for logit in (x, x**2 - 1))
    columns = linear + noise, curved + noise, linear + rng.exponential(size=3000)
    datasets = [jm.read_rows({"x": x, "y": y}, y="y") for y in columns]
    model = jm.Mixture(2, weight="~ x")
    with pytest.warns(jm.PoorFitWarning, match="2 of the 3"):
        batches = [
            model.fit_many(datasets, keep_draws=False),
            model.fit_many(datasets, out=tmp_path),
        ]
    for batch in [*batches, jm.load(tmp_path)]:
        assert batch.summary()["poor"].tolist() == [False, True, True]
    assert batches[1].goodness()["poor"].tolist() == [False, True, True]


@pytest.mark.slow
def test_overdispersion_hides_no_component():
    bins = simulate_tables(1, gap=2.8)[0]
    fits = {k: jm.Mixture(k).fit(bins) for k in (1, 2)}
    assert fits[1].overdispersed and not fits[2].overdispersed
    table, choice = jm.compare(fits), jm.Mixture(2).choose_k(bins)
    assert table["criterion"].tolist() == ["loo"] * 2 and table["poor"].tolist() == [False, True]
    assert choice.k == 2 and not choice.fits[1].overdispersed
    assert table.loc[1, "diff"] == pytest.approx(choice.table.loc[1, "diff"], abs=0.3)


@pytest.mark.slow
def test_the_chosen_k_passes_the_goodness_test_if_any_does(real_data, monkeypatch):
    choice = jm.Mixture(4).choose_k(jm.read_bins(real_data / "snapper.csv"), smallest=2)
    assert choice.k == 2 and "Close rivals: k = 4 (weight 0." in str(choice)
    monkeypatch.setattr(choice.fit, "_goodness", choice.fit.goodness()._replace(p_value=0))
    assert jm.compare(choice.fits)["chosen"].idxmax() > 2


@pytest.mark.slow
def test_two_modes_with_a_path_between_them_are_listed(real_data):
    fit = jm.Mixture(3).fit(jm.read_bins(real_data / "pike.csv"))
    shares, loc = fit.record.result.get_mode_shares(), fit.posterior["loc"].min("component")
    np.testing.assert_allclose(list(shares.values()), [0.77, 0.23], atol=0.04)
    medians = [np.median(loc.to_numpy()[fit.record.result.mode == mode]) for mode in shares]
    np.testing.assert_allclose(medians, [22.5, 33.7], atol=0.5)
    assert "blend separate modes" in str(fit)
    for line in fit.plot().axes[0].lines[1:]:
        assert len(signal.find_peaks(line.get_ydata(), prominence=1e-4)[0]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("is_binned", [False, True])
def test_a_comparison_refits_where_pareto_k_is_high(is_binned):
    y = np.r_[np.random.default_rng(0).normal(size=30), 5.1]
    edges = np.r_[-np.inf, -4:15:0.25, np.inf]
    priors = {"loc": dist.Uniform(-20, 20), "scale": dist.LogUniform(0.01, 100)}
    model = jm.Mixture(1, priors=priors, overdispersed=False)
    fit = model.fit(histogram(y, edges) if is_binned else rows(y), ess=4000)
    row = jm.compare({"normal": fit}).iloc[0]
    assert row["pareto_k"] > 0.7 and (row["refits"], row["high_k"]) == (1, 0)

    def compute_exact(index):
        others = np.delete(y, index)
        predictive = stats.t(29, others.mean(), others.std(ddof=1) * np.sqrt(31 / 30))
        lower = np.floor(4 * y[index]) / 4
        return (
            np.diff(predictive.cdf([lower, lower + 0.25]))[0]
            if is_binned
            else predictive.pdf(y[index])
        )

    assert row["elpd_loo"] == pytest.approx(np.log([*map(compute_exact, range(31))]).sum(), abs=0.8)


@pytest.mark.parametrize("seed", range(3))
def test_a_wrong_gate_is_a_poor_fit(seed):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(-2, 2, (2, 3000))
    data = rows(draw_gated(rng, x**2 - 1.5), x=x, z=z)
    fit = jm.Mixture(2, weight="~ x + z").fit(data)
    assert fit.goodness().poor and fit.goodness().covariate == "x"
    assert "does not fit along 'x'" in str(fit)
    assert not jm.Mixture(2, weight="~ x + I(x**2)").fit(data).goodness().poor


@pytest.mark.slow
def test_a_wrong_trend_in_tables_is_a_poor_fit(real_data):
    tables = jm.read_bins(real_data / "car_weights_by_year.csv", covariates="year")
    fit = jm.Mixture(4, weight="~ year", loc="~ year").fit(tables)
    assert fit.overdispersed and fit.goodness().poor and fit.goodness().covariate == "year"


@pytest.mark.slow
def test_a_right_trend_in_overdispersed_tables_is_not_a_poor_fit():
    model, at = jm.Mixture(1, loc="~ year"), {"year": np.arange(20)}
    truth = {"loc_coef": [0, 0.1], "scale": 1, "concentration": 500}
    tables = [
        model.simulate(truth, 50_000, at=at, edges=np.r_[-np.inf, -2:5:0.5, np.inf], seed=s)
        for s in range(20)
    ]
    batch = model.fit_many(tables)
    assert batch.summary()["overdispersed"].all() and not batch.goodness()["poor"].any()


@pytest.mark.parametrize("formula", ["~ x + x^2", "~ x + x ** 2", "~ log(x)^2", "~ (x)**2"])
def test_a_power_that_formulaic_would_ignore_is_refused(formula):
    with pytest.raises(jm.InputError, match=r"write I\((x|log\(x\))\*\*2\)"):
        jm.Mixture(2, weight=formula)


@pytest.mark.parametrize("formula", ["~ cr(x, df=4)", "~ cc(x, df=4)", "~ (x + z)**2 + I(x**2)"])
def test_splines_and_interactions_give_the_same_columns_for_new_rows(formula):
    x, z, y = np.random.default_rng(0).uniform(size=(3, 50))
    data = rows(y, x=x, z=z)
    design = MixtureProblem(jm.Mixture(1, loc=formula), data).designs["loc"]
    assert np.linalg.matrix_rank(design.matrix) == 5
    np.testing.assert_allclose(
        design.build_matrix(data.covariates[:3], data.covariates), design.matrix[:3]
    )
