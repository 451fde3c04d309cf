"""Real posteriors with several modes, ridges and many components."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import assert_covers, draws, histogram, mean
from scipy import special, stats

import jaxmix as jm

pytestmark = pytest.mark.slow


def fit_seeds(model, data, seeds=10):
    for seed in range(seeds):
        fit = model.fit(data, seed=seed)
        assert fit.converged
        yield fit


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("pike", jm.Mixture(5, family="lognormal", scale="shared")),
        ("crabs", jm.Mixture(2)),
        ("fifteen_normals", jm.Mixture(15, scale="shared")),
        ("faithful", jm.Mixture(2, scale="shared")),
    ],
)
def test_maximum_likelihood_is_covered(answers, real_data, name, model):
    path, expected = real_data / f"{name}.csv", answers["maximum_likelihood"][name]
    data = jm.read_rows(path, y="waiting") if name == "faithful" else jm.read_bins(path)
    for fit in fit_seeds(model, data):
        table = fit.summary(prob=0.99)
        for quantity in ("weight", "mean", "sd"):
            found = table.loc[[f"{quantity}[{j}]" for j in range(model.k)]]
            assert (found["lower"] < expected[quantity]).all()
            assert (found["upper"] > expected[quantity]).all()


def test_a_gate_of_three(answers, real_data):
    data = jm.read_rows(real_data / "traffic_stations.csv", y="speed", by="station")[1209204]
    expected = answers["maximum_likelihood"]["station_3"]
    gate = np.array(expected["weight_coef"][::-1])
    for fit in fit_seeds(jm.Mixture(3, weight="~ occupancy"), data):
        assert_covers(fit.posterior["loc"], np.ravel(expected["loc_coef"])[::-1])
        assert_covers(fit.posterior["scale"], expected["scale"][::-1])
        assert_covers(fit.posterior["weight_coef"], gate - gate[0])
        assert_covers(fit.crossing("occupancy"), list(expected["crossing"].values())[::-1])


@pytest.mark.parametrize(("k", "seeds"), [(5, 10), (6, 3)])
def test_cars_with_more_components_agree_across_seeds(k, seeds):
    fits = list(
        fit_seeds(
            jm.Mixture(k, overdispersed=False), jm.examples.car_weights(outside="empty"), seeds
        )
    )
    assert np.ptp([fit.record.result.log_density.mean() for fit in fits]) < 0.6
    means = np.array([mean(fit.posterior["loc"]) for fit in fits])
    assert (np.ptp(means, axis=0) < 0.3 * draws(fits[0].posterior["loc"]).std(axis=0)).all()


COUNTY_MODEL = jm.Mixture(
    3,
    family="lognormal",
    overdispersed=False,
    priors={
        "loc": dist.Normal(np.log(42000), 1.425),
        "scale": dist.LogNormal(np.log(0.95) - 0.5, 0.75),
        "weight": dist.Dirichlet(np.full(3, 4.0)),
    },
)


@pytest.fixture(scope="module")
def counties(real_data):
    path = real_data / "county_bins.csv"
    return jm.read_bins(path, count="households", by="fips", rounding="down")


def sorted_draws(fit):
    order = np.argsort(draws(fit.posterior["loc"]), axis=1)
    return {n: np.take_along_axis(draws(v), order, axis=1) for n, v in fit.posterior.items()}


def is_in_second_mode(found):
    return found["weight"][:, 1] > 0.15


@pytest.mark.parametrize("seed", range(3))
def test_reference_counties(answers, counties, seed):
    expected = {int(n): v for n, v in answers["posteriors"]["counties"].items() if n != "from"}
    for name, fit in COUNTY_MODEL.fit_many({n: counties[n] for n in expected}, seed=seed).items():
        found = sorted_draws(fit)
        # The reference for county 1001 lacks the mode that the next test weighs. That for 22015
        # lacks one with 0.02% of the mass, in which one draw moves a mean by 0.37 sd.
        kept = ~is_in_second_mode(found) if name in (1001, 22015) else slice(None)
        assert name != 22015 or is_in_second_mode(found).sum() <= 2
        for parameter, values in expected[name].items():
            error = found[parameter][kept].mean(axis=0) - values["mean"]
            np.testing.assert_array_less(np.abs(error) / values["sd"], 0.25)


def test_a_light_mode_gets_the_mass_that_importance_sampling_gives_it(counties):
    bins = counties[1001]
    found = sorted_draws(COUNTY_MODEL.fit(bins, ess=20_000, seed=1))
    second = is_in_second_mode(found)
    logits = np.log(found["weight"][:, :2] / found["weight"][:, 2:])
    points = np.hstack([logits, found["loc"], np.log(found["scale"])])
    edges = np.append(-np.inf, np.log(bins.upper))[:, None, None]

    def log_mass(is_second, seed):
        own = points[second == is_second]
        proposal = stats.multivariate_t(own.mean(axis=0), 1.3 * np.cov(own.T), df=4, seed=seed)
        x = proposal.rvs(200_000)
        weight = special.softmax(np.pad(x[:, :2], ((0, 0), (0, 1))), axis=1)
        loc, log_scale = x[:, 2:5], x[:, 5:]
        mass = np.diff(special.ndtr((edges - loc) / np.exp(log_scale)), axis=0) * weight
        prior = 4 * np.log(weight) + stats.norm(np.log(42000), 1.425).logpdf(loc)
        prior += stats.norm(np.log(0.95) - 0.5, 0.75).logpdf(log_scale)
        value = bins.count @ np.log(mass.sum(axis=2) + 1e-300) + prior.sum(axis=1)
        inside = (np.diff(loc) > 0).all(axis=1)
        inside &= is_in_second_mode({"weight": weight}) == is_second
        return special.logsumexp((value - proposal.logpdf(x))[inside])

    # One huge weight can throw a single estimate out by half.
    share = np.median([special.expit(log_mass(True, i) - log_mass(False, i)) for i in range(5)])
    assert second.mean() == pytest.approx(share, rel=0.3)
    assert 0.007 < share < 0.014


@pytest.mark.parametrize("name", [1123, 48171])
def test_a_narrow_mode_on_one_bracket_is_found(counties, name):
    batch = jm.Mixture(3, family="lognormal", overdispersed=False).fit_many([counties[name]] * 20)
    assert all(draws(fit.posterior["scale"]).min(axis=1).mean() < 0.1 for fit in batch.values())


def test_mirror_image_modes_share_the_mass_equally():
    # Two components for three groups: the middle one joins the left or the right.
    half = np.random.default_rng(0).normal(np.repeat([0, 6], [50, 300]))
    fit = jm.Mixture(2, overdispersed=False).fit(
        histogram(np.r_[half, -half], np.arange(-10, 11, 2)), ess=4000
    )
    assert fit.converged
    shares = fit.summary().loc[["mode_share[0]", "mode_share[1]"], "mean"]
    np.testing.assert_allclose(shares, 0.5, atol=0.03)
    assert "Separate modes" in str(fit)


def test_twenty_years_of_cars(real_data):
    years = jm.read_bins(real_data / "car_weights_by_year.csv", by="year")
    assert jm.Mixture(4).fit_many(years).summary()["status"].tolist() == ["ok"] * 20


def test_seventeen_stations(real_data):
    stations = jm.read_rows(real_data / "traffic_stations.csv", y="speed", by="station")
    batch = jm.Mixture(2, weight="~ occupancy").fit_many(stations)
    assert batch.summary()["status"].tolist() == ["ok"] * 17


def test_an_open_top_bin_gives_a_sane_mean_and_a_gini_that_covers(counties, real_data):
    truth = pd.read_csv(real_data / "county_true.csv", index_col="fips")
    truth = truth.loc[sorted({32029, *truth.index[::160]})]
    batch = jm.Mixture(3, family="lognormal").fit_many({n: counties[n] for n in truth.index})
    error, gini = np.abs(batch.mean()["mean"] / truth["mean_true"] - 1), batch.gini()
    assert error.mean() < 0.04 and error.max() < 0.25
    assert truth["gini_true"].between(gini["lower"], gini["upper"]).mean() > 0.85
    assert ((gini["upper"] - gini["lower"]) / truth["gini_true"]).median() < 0.2


def test_a_multinomial_says_what_its_open_top_bin_drives(counties):
    model = jm.Mixture(3, family="lognormal", overdispersed=False)
    batch = model.fit_many({name: counties[name] for name in list(counties)[::160]})
    assert batch.mean()["note"].str.contains("prior").mean() > 0.5
    assert "note" not in batch.quantile(0.5)
    with pytest.warns(jm.PriorWarning):
        batch[1001].quantile(0.999)
    assert any("upper limit holds back" in str(fit) for fit in batch.values())
