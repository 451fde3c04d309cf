import warnings
from copy import copy
from dataclasses import replace

import arviz
import numpy as np
import pandas as pd
import pytest
from helpers import draws, histogram, rows
from scipy import special, stats

import jaxmix as jm
from jaxmix.execution import attempt, context
from jaxmix.execution.job import Job
from jaxmix.inference.config import ENGINE_CONFIG
from jaxmix.results import scores
from jaxmix.results.comparison import in_doubt

EDGES = np.r_[-np.inf, -3:22, np.inf]


def arviz_loo(log_likelihood, efficiency):
    """For (chains, draws, individuals)."""
    groups = {"log_likelihood": {"y": log_likelihood}, "posterior": {"x": log_likelihood[..., 0]}}
    tree = arviz.from_dict(groups)
    with warnings.catch_warnings(action="ignore"):
        found = arviz.loo(tree, pointwise=True, reff=efficiency)
    return found.elpd, found.se, np.asarray(found.pareto_k)


def efficiency(fit):
    return min(1, fit.diagnostics["ess_bulk"] / fit.record.result.mode.size)


def test_loo_and_waic_on_rows():
    y = np.r_[np.random.default_rng(0).normal(size=60), 9]
    fit = jm.Mixture(1).fit(rows(y))
    pointwise = stats.norm(fit.posterior["loc"], fit.posterior["scale"]).logpdf(y)
    np.testing.assert_allclose(fit.to_datatree()["log_likelihood"]["y"], pointwise)
    elpd, se, k = arviz_loo(pointwise, efficiency(fit))
    # The length of ArviZ's tail differs by one draw, which the outlier feels.
    assert fit.loo().elpd == pytest.approx(elpd, abs=0.1)
    assert fit.loo().se == pytest.approx(se, rel=0.01)
    np.testing.assert_allclose(fit.loo().pareto_k, k, atol=0.05)
    assert fit.loo().totals()["high_k"] == 1
    within = special.logsumexp(draws(pointwise), axis=0, b=1 / len(draws(pointwise)))
    assert fit.waic().elpd == pytest.approx((within - draws(pointwise).var(axis=0)).sum())


@pytest.mark.slow
def test_arviz_scores_the_tree_alike(traffic_fit):
    elpd = arviz.loo(traffic_fit.to_datatree()).elpd
    assert traffic_fit.loo().elpd == pytest.approx(elpd, abs=0.01)


@pytest.mark.slow
def test_loo_on_many_rows_keeps_every_draw_for_those_that_sway_the_fit(monkeypatch):
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=4000), 60]
    fit = jm.Mixture(1, loc="~ x").fit(rows(np.r_[rng.normal(x[:-1]), 63], x=x))
    whole = copy(fit).loo()
    monkeypatch.setattr(scores, "MOST_NUMBERS", 0)
    quick = fit.loo()
    assert 0 < abs(quick.elpd - whole.elpd) < 0.3 and abs(quick.p - whole.p) < 0.3
    assert quick.pointwise[-1] == pytest.approx(whole.pointwise[-1])
    assert quick.totals()["high_k"] == whole.totals()["high_k"]


@pytest.mark.parametrize("seed", range(3))
def test_the_errors_from_fewer_draws_cancel_in_the_total(seed, monkeypatch):
    data = jm.read_rows(jm.examples.simulated_traffic(4000, seed), y="speed")
    fit = jm.Mixture(2, weight="~ occupancy").fit(data)
    whole = copy(fit).waic()
    monkeypatch.setattr(scores, "MOST_NUMBERS", 0)
    assert 0 < abs(fit.waic().elpd - whole.elpd) < 0.1


@pytest.mark.slow
def test_loo_on_counts_leaves_out_one_individual():
    bins = histogram(np.random.default_rng(0).normal(size=200), range(-1, 4), outside="unseen")
    # LOO would thin a longer run, and then ArviZ would see other draws.
    fit = jm.Mixture(1).fit(bins, draws=500, ess=100)
    part = stats.norm(fit.posterior["loc"], fit.posterior["scale"])
    lower, upper = (edge.repeat(bins.count.astype(int)) for edge in (bins.lower, bins.upper))
    pointwise = np.log((part.cdf(upper) - part.cdf(lower)) / (part.cdf(3) - part.cdf(-1)))
    elpd, se, _ = arviz_loo(pointwise, efficiency(fit))
    assert (fit.loo().elpd, fit.loo().se) == pytest.approx((elpd, se), abs=0.02)


@pytest.mark.slow
def test_a_covariate_is_chosen_only_if_it_is_useful(traffic_fit):
    data = traffic_fit.data
    table = jm.compare({"constant": jm.Mixture(2).fit(data), "gate": traffic_fit})
    assert list(table.index) == ["gate", "constant"] and table["chosen"].tolist() == [True, False]
    assert table.loc["constant", "diff"] > 10 * table.loc["constant", "se_diff"]
    for seed in range(5):
        useless = rows(data.y, occupancy=np.random.default_rng(seed).normal(size=len(data)))
        fits = {"constant": jm.Mixture(2).fit(useless), "gate": traffic_fit.model.fit(useless)}
        assert jm.compare(fits, "waic" if seed else "loo")["chosen"].idxmax() == "constant"


def test_fits_of_different_data_are_refused(car_fit, traffic_fit):
    whole = jm.Mixture(4).fit(jm.examples.car_weights(outside="empty"))
    for other in (traffic_fit, whole):
        with pytest.raises(ValueError, match="different data"):
            jm.compare({"a": car_fit, "b": other})
    with pytest.raises(ValueError, match="a dict of fits"):
        jm.compare([car_fit])


def separated(k, seed):
    rng = np.random.default_rng(seed)
    weight = rng.dirichlet(np.full(k, 8))
    which = rng.choice(k, 2000, p=weight)
    return histogram(rng.normal(6 * which, rng.uniform(0.8, 1.3, k)[which]), EDGES)


@pytest.mark.slow
def test_choosing_k():
    choice = jm.Mixture(3).choose_k(separated(2, 0))
    assert choice.k == 2 and choice.fit is choice.fits[2] and "Chosen: k = 2" in str(choice)
    with pytest.warns(jm.ConvergenceWarning, match="chosen fits did not converge"):
        few = jm.Mixture(3).choose_k(jm.Bins([0, 1], [1, 2], [40, 60]), draws=10)
    assert list(few.fits) == [1, 2]


@pytest.mark.slow
def test_a_fit_that_stopped_early_is_made_again_if_the_choice_rests_on_it(monkeypatch):
    fit_dataset, bins = Job.fit_dataset, separated(2, 0)

    def always_stop_early(job, data, *arguments):
        """But for LOO's refits, which have other data."""
        posterior = fit_dataset(job, data, *arguments)
        if job.options.allow_early_stop and data is bins:
            return replace(posterior, status_code=np.ones(1, int), stopped_early=np.ones(1, bool))
        return posterior

    monkeypatch.setattr(Job, "fit_dataset", always_stop_early)
    choice = jm.Mixture(3).choose_k(bins)
    assert choice.k == 2 and choice.table["status"].sort_index().tolist()[1:] == [
        "ok",
        "not converged",
    ]


@pytest.mark.slow
def test_a_fit_stops_early_only_if_that_is_allowed(monkeypatch):
    sampling = replace(ENGINE_CONFIG.sampling, early_stop_cost=0)
    monkeypatch.setattr(context, "ENGINE_CONFIG", replace(ENGINE_CONFIG, sampling=sampling))
    monkeypatch.setattr(attempt.Attempt, "_is_valid", lambda self: np.zeros(1, bool))
    job = Job.from_options(jm.Mixture(3), {}, 0, 200, None, None, "auto", None, "float64")
    for allowed, attempt_count in ((True, 2), (False, 6)):
        steps, options = [], replace(job.options, allow_early_stop=allowed)
        posterior = replace(job, options=options).fit_dataset(
            separated(1, 0), attempt.OutputConfig(), lambda step, _, seen=steps: seen.append(step)
        )
        assert not posterior.is_identified[0] and posterior.stopped_early[0] == allowed
        assert steps.count("Searching further") == attempt_count - 1


@pytest.mark.parametrize("lead, count", [(1.0, 0), (3.0, 1)])
def test_a_best_fit_that_did_not_converge_matters_if_it_has_a_lead(lead, count):
    rows = {"diff": [0, lead], "chosen": [False, True], "status": ["not converged", "ok"]}
    table = pd.DataFrame(rows)
    other = table.assign(diff=[0, 3.0], status="ok")
    assert len(in_doubt(table)) == len(in_doubt(pd.concat({"a": table, "b": other}))) == count


@pytest.mark.slow
def test_choosing_k_for_many(tmp_path):
    tables = {seed: separated(1 + seed % 3, seed) for seed in range(9)}
    choices = jm.Mixture(3).choose_k_many(tables | {"empty": histogram([], EDGES)}, out=tmp_path)
    assert choices.k[:9].tolist() == [1, 2, 3] * 3 and choices.k.isna()["empty"]
    assert choices.batch[4].model.k == choices[4].k == choices.batch.summary().loc[4, "k"] == 2
    assert jm.load(tmp_path).k.equals(choices.k) and (tmp_path / "comparison.csv").exists()
    with pytest.raises(ValueError, match="counts are zero"):
        choices["empty"]
