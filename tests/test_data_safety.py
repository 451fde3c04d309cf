"""Users' files, names and program state stay as they were, or the call is refused."""

import datetime
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pyarrow
import pytest
import threadpoolctl
from helpers import assert_covers, rows, simulate_tables

import jaxmix as jm
from jaxmix.cli import main
from jaxmix.data.formulas import build_design
from jaxmix.execution import cache

MODEL = jm.Mixture(2)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def tables():
    return simulate_tables(3)


def write_tables(path, tables, names):
    frames = [
        pd.DataFrame({"lower": b.lower, "upper": b.upper, "count": b.count, "site": name})
        for name, b in zip(names, tables.values(), strict=False)
    ]
    pd.concat(frames).to_csv(path, index=False)


def test_no_input_is_overwritten(capsys):
    Path("w").mkdir()
    for name in ("w/comparison.csv", "w/summary.csv", "a.csv"):
        jm.examples.simulated_traffic(50).to_csv(name, index=False)
    content, flags = Path("a.csv").read_bytes(), ["--y", "speed", "--weight", "~ occupancy"]
    for arguments, cause in [
        (["w/comparison.csv", "-k", "1-2", "--out", "w"], "comparison.csv that is not jaxmix's"),
        (["w/summary.csv", "-k", "2", "--out", "w"], "summary.csv that is not jaxmix's"),
        (
            ["w/summary.csv", "-k", "2", "-q", "mean", "--at", "a.csv", "--csv", "a.csv"],
            "write over",
        ),
    ]:
        assert main(["fit", *arguments, *flags]) == 2
        assert cause in capsys.readouterr().err
    assert {path.read_bytes() for path in Path().rglob("*.*")} == {content}


def test_other_files_in_the_output_directory_stay(tables):
    Path("o").mkdir()
    Path("o/.notes.partial").write_text("mine")
    Path("o/.0123456789abcdef.partial").write_text("left by a kill")
    MODEL.fit_many(tables, out="o")
    assert [path.name for path in Path("o").glob(".*")] == [".notes.partial"]


def test_the_estimates_can_go_into_a_new_output_directory(tables):
    write_tables("t.csv", tables, "ab")
    assert main(["fit", "t.csv", "-k", "2", "--by", "site", "--out", "o", "--csv", "o/x.csv"]) == 0
    assert pd.read_csv("o/x.csv")["site"].tolist() == ["a", "b"]


def test_saving_keeps_a_files_mode_and_a_link(car_fit):
    Path("real.nc").touch(0o600)
    Path("link.nc").symlink_to("real.nc")
    car_fit.save("link.nc")
    assert Path("link.nc").is_symlink() and Path("real.nc").stat().st_mode & 0o777 == 0o600
    assert jm.load("real.nc").posterior.equals(car_fit.posterior)


def test_a_damaged_file_never_gives_other_draws(car_fit):
    car_fit.save("fit.nc")
    content, messages = Path("fit.nc").read_bytes(), []
    for start in range(0, len(content) - 4096, 6000):
        Path("fit.nc").write_bytes(content[:start] + bytes(4096) + content[start + 4096 :])
        try:
            assert jm.load("fit.nc").posterior.equals(car_fit.posterior)
        except jm.InputError as error:
            messages.append(str(error))
    assert sum("checksum does not match" in message for message in messages) > 20


def test_resuming_replaces_a_truncated_fit(tables):
    expected = MODEL.fit_many(tables, out="o")[1].posterior
    os.truncate("o/fits/1.nc", 20_000)
    assert MODEL.fit_many(tables, out="o")[1].posterior.equals(expected)


def test_a_choice_and_a_batch_do_not_share_a_directory(tables):
    MODEL.fit_many(tables, out="choice/k2")
    with pytest.raises(jm.InputError, match="other data"):
        jm.Mixture(3).choose_k_many(simulate_tables(3, seed=1), smallest=3, out="choice")
    with pytest.raises(jm.InputError, match="holds a choice of k"):
        MODEL.fit_many(tables, out="choice")
    with pytest.raises(jm.InputError, match="holds a batch"):
        MODEL.choose_k_many(tables, out="choice/k2")
    assert [path.name for path in Path("choice").iterdir()] == ["k2"]


@pytest.mark.slow
def test_a_name_that_the_terminal_cannot_show(tables):
    write_tables("t.csv", tables, ["北京", "b"])
    command = [sys.executable, "-m", "jaxmix", "fit", "t.csv", "-k", "2", "--by", "site"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*command, "--csv", "e.csv"], env=environment, capture_output=True)
    assert done.returncode == 0 and rb"\u5317" in done.stdout
    assert pd.read_csv("e.csv")["site"].tolist() == ["北京", "b"]


def test_names_keep_their_types(tables):
    names = [
        ("a", 1, np.int64(2)),
        pd.Timestamp("2024-03-01 10:00", tz="Europe/Paris"),
        pd.Timestamp("2024-03-02"),
        datetime.date(2024, 3, 3),
        np.float32(0.1),
        np.datetime64("2024-03-04"),
        np.True_,
        pd.Period("2024-05"),
        pd.Interval(0, 5),
    ]
    MODEL.fit_many(dict.fromkeys(names, tables[0]), out="o")
    loaded = jm.load("o")
    assert list(map(repr, loaded)) == list(map(repr, names)) and loaded.converged.all()
    assert loaded[names[4]].data.total == 2000


def test_groups_whose_joined_names_would_be_equal_stay_apart():
    columns = {"a": ["x, y", "x", "p"], "b": ["z", "y, z", "q"], "y": [1, 2, 3]}
    groups = jm.read_rows(columns, y="y", by=["a", "b"])
    assert {n: g.y.tolist() for n, g in groups.items()} == {
        '"x, y", z': [1],
        'x, "y, z"': [2],
        "p, q": [3],
    }


def test_a_cache_that_others_can_write_to_is_not_used():
    active, settings = cache.active_directory, dict(jax.config.values)
    Path("shared/traces").mkdir(parents=True)
    Path("shared/traces").chmod(0o777)
    with pytest.warns(UserWarning, match="others can write"):
        jm.cache_programs("shared")
    assert cache.active_directory == active and dict(jax.config.values) == settings


def test_the_users_own_jax_cache_stays(monkeypatch):
    monkeypatch.setattr(cache, "active_directory", None)
    settings = dict(jax.config.values)
    assert settings["jax_compilation_cache_dir"]
    assert jm.cache_programs("own") == cache.active_directory
    assert dict(jax.config.values) == settings


def test_fits_on_threads_leave_the_programs_state_alone():
    data = [jm.read_rows(jm.examples.simulated_traffic(seed=s), y="speed") for s in range(4)]
    model = jm.Mixture(2, weight="~ occupancy")
    model.fit(data[0])
    before = list(warnings.filters), threadpoolctl.threadpool_info()
    for context in (nullcontext, partial(threadpoolctl.threadpool_limits, 2)):
        with context():
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(model.fit, data))
            model.fit_many(data).mean()
        assert (warnings.filters, threadpoolctl.threadpool_info()) == before


@pytest.mark.slow
def test_a_host_with_strict_promotion(tables):
    code = """if True:
        import jax, numpy as np, jaxmix as jm
        from jaxmix.likelihood import binned_log_likelihood, row_log_likelihood
        from jaxmix.numpyro import BinnedMixture, RowMixture
        jax.config.update("jax_numpy_rank_promotion", "raise")
        jax.config.update("jax_numpy_dtype_promotion", "strict")
        jm.cache_programs()
        data = jm.read_rows(jm.examples.simulated_traffic(), y="speed")
        model = jm.Mixture(2, weight="~ occupancy")
        fit = model.fit(data)
        str(fit), fit.loo(), fit.quantile(0.5), fit.predict(), model.mode(data)
        with jax.enable_x64(True):
            density = model.logdensity(data)
            jax.grad(density.log_density)(density.start), density.parameters(density.start)
        key, parameters = jax.random.key(0), ([0.5, 0.5], np.array([0.0, 2.0]), 1.0)
        table = BinnedMixture([0, 1], [1, 2], *parameters, total_count=9, concentration=5.0)
        for distribution in (table, RowMixture(*parameters)):
            assert np.isfinite(distribution.log_prob(distribution.sample(key)))
        jax.grad(lambda loc: binned_log_likelihood([0, 1], [1, 2], [3, 4], 1, loc))(0.5)
        jax.grad(lambda loc: RowMixture([0.5, 0.5], loc).log_prob(1.0))(parameters[1])
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_unusual_covariates():
    levels = ["O'Hare", "NA", "b"] * 4
    Path("t.csv").write_text("y,g\n" + "\n".join(f"{i},{g}" for i, g in enumerate(levels)))
    arrow = pd.DataFrame({"y": range(12), "g": pd.array(levels, pd.ArrowDtype(pyarrow.string()))})
    for source in ("t.csv", arrow):
        table = jm.read_rows(source, y="y").covariates
        assert build_design("~ g", table).terms == ("Intercept", "g[T.O'Hare]", "g[T.b]")
        assert build_design('~ I(g == "O\'Hare")', table).matrix[:3, 1].tolist() == [1, 0, 0]
        assert build_design('~ C(g, Treatment("O\'Hare"))', table).matrix[0].tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("model", "data", "cause"),
    [
        (jm.Mixture(1, loc="~ Intercept"), rows(range(9), Intercept=np.arange(9) % 4), "rename it"),
        (MODEL, rows(1e200 * np.arange(1, 9)), "magnitude"),
        (MODEL, jm.Bins([0, 1e200], [1e200, 2e200], [5, 5]), "magnitude"),
        (MODEL, jm.Bins(range(4), range(1, 5), [25e16] * 4), "total count"),
        (jm.Mixture(1, loc="~ C(x*1)"), rows(range(10_000), x=range(10_000)), "10,000 categories"),
    ],
)
def test_extreme_input_is_refused_with_its_cause(model, data, cause):
    with pytest.raises(jm.InputError, match=cause):
        model.fit(data)


def test_a_new_level_of_a_computed_category_is_refused():
    table = pd.DataFrame({"x": [0.5, 1.5, 1.7]})
    design = build_design("~ C(np.floor(x))", table)
    assert design.build_matrix(pd.DataFrame({"x": [1.2]}), table).tolist() == [[1, 1]]
    with pytest.raises(jm.InputError, match=r"category '7\.0'"):
        design.build_matrix(pd.DataFrame({"x": [7.5]}), table)


def test_a_date_is_time_in_days(tmp_path):
    rng, dates = np.random.default_rng(0), pd.date_range("2024-01-01", periods=400)
    y = rng.normal(0.01 * np.arange(400))
    fit = jm.Mixture(1, loc="~ date").fit(rows(y, date=dates.strftime("%Y-%m-%d")))
    assert_covers(fit.posterior["loc_coef"][:, :, 0, 1], 0.01)
    assert "date is in days since 1970-01-01" in str(fit)
    fit.save("fit.nc")
    expected = fit.mean(at={"date": [dates[200]]})
    assert_covers(expected, 2)
    np.testing.assert_allclose(jm.load("fit.nc").mean(at={"date": ["2024-07-19"]}), expected)
