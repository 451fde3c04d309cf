"""Tables with covariates, overdispersion, known means, and rows that are weighted or censored."""

from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import assert_covers, assert_matches, draws, histogram, mean, rows
from matplotlib import pyplot
from scipy import integrate, special, stats

import jaxmix as jm
from jaxmix.cli import main

EDGES = np.r_[-np.inf, -2:9, np.inf]
TREND = jm.Mixture(2, weight="~ year", loc="~ year", overdispersed=True)
TRUTH = {
    "weight_coef": [[0, 0], [-1, 0.3]],
    "loc_coef": [[0, 0.1], [5, -0.1]],
    "scale": [1, 0.8],
    "concentration": 2000,
}


@pytest.fixture(scope="module")
def trend():
    return TREND.fit(TREND.simulate(TRUTH, 10**6, at={"year": range(8)}, edges=EDGES))


def assert_works_everywhere(fit, folder):
    fit.save(folder / "fit.nc")
    loaded = jm.load(folder / "fit.nc")
    assert loaded.posterior.identical(fit.posterior) and str(loaded) == str(fit)
    assert np.allclose(loaded.classify().dropna().sum(axis=1), 1)
    assert "posterior_predictive" in loaded.to_datatree()
    loaded.report(folder / "fit.html")
    assert "rootogram" in (folder / "fit.html").read_text()


@pytest.mark.slow
def test_a_trend_over_tables(trend, tmp_path):
    assert trend.converged and not trend.goodness().poor
    for name, value in TRUTH.items():
        assert_covers(trend.posterior[name], value, 0.999)
    assert_covers(trend.crossing("year"), 1 / 0.3, 0.999)
    each = trend.mean({"year": range(8)})
    np.testing.assert_allclose(trend.mean(), each.mean("at"))
    counts = trend.expected_counts(0.9)
    assert counts["year"].tolist() == np.arange(8).repeat(12).tolist()
    assert (
        counts["observed"].between(counts["predicted_lower"], counts["predicted_upper"]).mean()
        > 0.8
    )
    assert_works_everywhere(trend, tmp_path)
    assert len(trend.plot().axes) == 3
    pyplot.close("all")


def test_the_command_line_takes_covariates_from_the_formulas(trend, tmp_path, capsys):
    table = trend.expected_counts().rename(columns={"observed": "count"})
    table[["year", "lower", "upper", "count"]].to_csv(tmp_path / "t.csv", index=False)
    flags = ["-k", "2", "--weight", "~ year", "--loc", "~ year", "--overdispersed"]
    assert main(["fit", str(tmp_path / "t.csv"), *flags]) == 0
    assert capsys.readouterr().out.startswith(str(trend))


@pytest.mark.slow
def test_overdispersion_covers_the_cars(car_fit):
    assert "overdispersed=True" in str(car_fit)
    fit = jm.Mixture(4).fit(car_fit.data)
    table = fit.expected_counts(0.9)
    assert (
        table["observed"].between(table["predicted_lower"], table["predicted_upper"]).mean() > 0.8
    )
    assert "effective_size" in fit.summary().index and "too narrow" not in str(fit)
    # In effective observations, LOO's penalty is about the number of well-determined parameters.
    assert 5 < fit.loo().p < 12 and fit.loo().se > 10 * car_fit.loo().se
    found = jm.compare({"plain": car_fit, "overdispersed": fit})
    assert found["criterion"].tolist() == ["evidence"] * 2 and found.loc["plain", "diff"] > 3000


@pytest.mark.slow
def test_the_evidence_is_the_priors_average_likelihood():
    bins = jm.Bins([-np.inf, 0, 1, 2, 3], [0, 1, 2, 3, np.inf], [6, 3, 1, 4, 7])
    priors = {
        "weight": dist.Dirichlet(np.full(2, 3.0)),
        "loc": dist.Uniform(-2, 5),
        "scale": dist.Normal(1, 0.7),
        "concentration": dist.LogNormal(3, 1),
    }
    rng, n = np.random.default_rng(0), 400_000
    weight, loc = rng.dirichlet([3, 3], n), rng.uniform(-2, 5, (n, 2))
    scale = stats.truncnorm(-1 / 0.7, np.inf, 1, 0.7).rvs((n, 2), rng)
    cdf = special.ndtr((np.r_[-np.inf, bins.upper][:, None, None] - loc) / scale)
    alpha = np.diff((cdf * weight).sum(axis=2), axis=0).T * rng.lognormal(3, 1, (n, 1))
    each = stats.dirichlet_multinomial(alpha + 1e-300, 21).logpmf(bins.count)
    found = jm.Mixture(2, priors=priors, overdispersed=True).fit(bins).evidence()
    assert found.log_evidence == pytest.approx(special.logsumexp(each) - np.log(n), abs=0.06)


@pytest.mark.slow
def test_shares_give_one_fit_in_any_unit(tmp_path):
    truth = {"loc": 2.5, "scale": 1.2, "concentration": 3000}
    model = jm.Mixture(1)
    bins = model.simulate(truth, 10**7, edges=EDGES)
    percent = (100 * bins.count / bins.total).round(1)
    fits = [model.fit(jm.Bins(bins.lower, bins.upper, percent / unit)) for unit in (1, 100)]
    assert not percent.all() and fits[0].converged
    for name, value in truth.items():
        assert_covers(fits[0].posterior[name], value)
        np.testing.assert_allclose(*(mean(fit.posterior[name]) for fit in fits), rtol=0.05)
    assert_works_everywhere(fits[0], tmp_path)


@pytest.mark.slow
def test_a_known_mean_settles_an_open_bin_and_the_tables_own_shares_can_be_kept(tmp_path):
    y = np.random.default_rng(0).lognormal(np.repeat([0, 2], [14_000, 6000]), 0.5)
    edges = [0, 0.5, 0.8, 1.2, 2, 3, 4, np.inf]
    model = jm.Mixture(2, family="lognormal")
    loose, fit = model.fit(histogram(y, edges)), model.fit(histogram(y, edges, mean=y.mean()))
    assert_covers(fit.mean(), y.mean(), 0.5)
    with pytest.warns(jm.PriorWarning, match="open bin"):
        assert draws(fit.mean()).std() < draws(loose.mean()).std() / 3
    with pytest.raises(ValueError, match="different data"):
        jm.compare({"a": loose, "b": fit})
    assert_works_everywhere(fit, tmp_path)

    own = fit.within_bins()
    share = np.cumsum(fit.data.count)[:-1] / len(y)
    assert_matches(own.cdf(edges[1:-1]), share, np.sqrt(share * (1 - share) / len(y)))
    grid = np.unique(np.r_[np.geomspace(1e-3, 1e4, 4000), edges[1:-1]])
    one = own._predictive().thinned(1)
    cdf = one.cdf(grid).ravel()
    expected = integrate.trapezoid(1 - cdf, grid) + grid[0]
    assert one.mean().item() == pytest.approx(expected, rel=1e-4)
    np.testing.assert_allclose(own.mean(), y.mean(), rtol=1e-5)
    assert one.gini().item() * expected == pytest.approx(
        integrate.trapezoid(cdf * (1 - cdf), grid), 1e-4
    )
    assert one.cdf(one.quantile(np.array([0.9])).ravel()).item() == pytest.approx(0.9)


@pytest.mark.slow
def test_components_with_their_own_priors_keep_their_labels(tmp_path):
    y = np.random.default_rng(0).normal(np.repeat([0, 5], [300, 700]))
    priors = {"loc": dist.Normal(np.array([6.0, -1]), 1), "scale": [None, 1.0]}
    fit = jm.Mixture(2, priors=priors).fit(histogram(y, EDGES))
    assert fit.converged and (fit.posterior["scale"][..., 1] == 1).all()
    assert_covers(fit.posterior["weight"], [0.7, 0.3])
    assert "scale[1] fixed at 1" in str(fit)
    assert_works_everywhere(fit, tmp_path)


@pytest.mark.slow
def test_equally_spaced_poisson_means(tmp_path):
    y = np.random.default_rng(0).poisson(np.repeat([1, 13, 25], [300, 400, 300]))
    fit = jm.Mixture(3, family="poisson", loc="spaced").fit(rows(y))
    assert fit.converged and "scale" not in fit.posterior and not fit.goodness().poor
    assert_covers(fit.posterior["spacing"], 12)
    np.testing.assert_allclose(np.diff(np.exp(draws(fit.posterior["loc"])), 2), 0, atol=1e-9)
    assert_works_everywhere(fit, tmp_path)


@pytest.mark.slow
def test_weighted_intervals_are_the_same_data_as_bins(tmp_path):
    bins = histogram(np.random.default_rng(0).normal(np.repeat([0, 5], 500)), EDGES)
    table = pd.DataFrame({"lower": bins.lower, "upper": bins.upper, "n": bins.count})
    model = jm.Mixture(2, priors={"loc": dist.Normal(2, 5), "scale": dist.HalfNormal(3)})
    fit = model.fit(jm.read_rows(table, lower="lower", upper="upper", count="n"), ess=4000)
    same = model.fit(bins, ess=4000)
    for name, value in same.posterior.items():
        assert_matches(fit.posterior[name], mean(value), draws(value).std(axis=0))
    assert fit.loo().elpd == pytest.approx(same.loo().elpd, abs=0.3)
    np.testing.assert_allclose(fit.classify(), same.classify(), atol=0.01)
    assert not fit.goodness().poor
    assert_works_everywhere(fit, tmp_path)


@pytest.mark.slow
def test_censored_lifetimes(tmp_path, capsys):
    rng = np.random.default_rng(0)
    life, end = rng.exponential(3, 400), rng.uniform(0, 5, 400)
    table = pd.DataFrame({"t": np.minimum(life, end), "alive": life > end})
    table.to_csv(path := tmp_path / "t.csv", index=False)
    flags = ["-k", "1", "--y", "t", "--censored", "alive", "--family", "exponential"]
    assert main(["fit", str(path), *flags, "--out", str(tmp_path / "out")]) == 0
    assert "only as intervals" in capsys.readouterr().out
    deaths = (life <= end).sum()
    loc = jm.load(Path(tmp_path, "out"))["fit"].posterior["loc"]
    assert_matches(loc, np.log(table["t"].sum() / deaths), deaths**-0.5, within=0.25)


def test_reading_covariates_labels_and_means():
    table = pd.DataFrame({"from": [20, 0, 10] * 2, "to": [29, 9, 19] * 2, "n": [3, 1, 2, 6, 4, 5]})
    table = table.assign(g=list("aaabbb"), young=[None, 1, 1, 0, 2, None], old=[2, 0, 0, 1, 0, 0])
    data = jm.read_bins(table.drop(index=2), covariates="G", known=["young", "old"])
    assert data.covariates["g"].tolist() == ["a", "b"] and data.count.tolist() == [1, 0, 3, 4, 5, 6]
    assert data.tables[0].known.tolist() == [[1, 0], [0, 0], [0, 2]]
    groups = jm.read_bins(table, by="g", mean={"a": 18})
    assert (groups["a"].mean, groups["b"].mean) == (18, None)
    with pytest.raises(ValueError, match="one value for each table"):
        jm.read_bins(table, covariates="g", count="n", mean="n")
    with pytest.raises(ValueError, match="row 2 needs a finite end"):
        jm.read_rows({"a": [1, 5], "b": [2, 3]}, lower="a", upper="b")
