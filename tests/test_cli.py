import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import matplotlib.image
import pandas as pd
import pytest

import jaxmix as jm
from jaxmix.cli import main

CARS = str(Path(jm.examples.__file__).with_name("car_weights.csv"))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_demo(capsys):
    assert main(["demo"]) == 0
    out = capsys.readouterr().out
    assert (
        out.count("Converged.") == 3 and "the multinomial fits poorly" in out and "simulated" in out
    )
    assert "Congestion starts at 11." in out
    for name in ("car_weights", "traffic"):
        assert matplotlib.image.imread(f"jaxmix-demo/{name}.png").std() > 0.05


def test_fit_bins_prints_what_python_gives(capsys, car_fit):
    assert (
        main(
            [
                "fit",
                CARS,
                "-k",
                "4",
                "--outside",
                "unseen",
                "--no-overdispersed",
                "--plot",
                "cars.svg",
            ]
        )
        == 0
    )
    out, err = capsys.readouterr()
    assert (
        out.startswith(str(car_fit).partition("How the table")[0])
        and "Observed against expected" in out
    )
    assert "rounded to the nearest 1" in err and "does not fit these data" in err
    assert "<svg" in Path("cars.svg").read_text()


def test_fit_rows(capsys, traffic_fit):
    jm.examples.simulated_traffic().to_csv("t.csv", index=False)
    assert main(["fit", "t.csv", "-k", "2", "--y", "speed", "--weight", "~ occupancy"]) == 0
    printed = capsys.readouterr().out.partition("\ncrossing")[2].split()[0]
    assert float(printed) == round(traffic_fit.crossing("occupancy").mean().item(), 3)


def test_a_fit_that_did_not_converge_exits_with_3_and_its_results(capsys):
    assert main(["fit", CARS, "-k", "4", "--outside", "unseen", "--draws", "20"]) == 3
    out, err = capsys.readouterr()
    assert "loc[0]" in out and "NOT CONVERGED" in out and "did not converge" in err


def test_fit_by(capsys):
    cars = pd.read_csv(CARS)
    pd.concat([cars.assign(year=1), cars.assign(year=2, count=0)]).to_csv("t.csv", index=False)
    assert (
        main(["fit", "t.csv", "-k", "4", "--by", "year", "--outside", "unseen", "--ess", "1000"])
        == 3
    )
    table = pd.read_csv(io.StringIO(capsys.readouterr().out), index_col="year")
    assert table["status"].tolist() == ["ok", "failed"]
    assert table.loc[1, "loc[0]"] == pytest.approx(864, abs=15) and table.loc[1, "overdispersed"]


@pytest.mark.slow
def test_quantities(capsys, traffic_fit):
    jm.examples.simulated_traffic().to_csv("t.csv", index=False)
    flags = ["-k", "2", "--y", "speed", "--weight", "~ occupancy", "--at", "occupancy=5,20"]
    assert main(["fit", "t.csv", *flags, "-q", "quantile=0.15", "-q", "mean", "-q", "loo"]) == 0
    lines = capsys.readouterr().out.splitlines()
    (line,) = (line for line in lines if line.startswith("mean[occupancy=20]"))
    expected = float(traffic_fit.mean({"occupancy": 20}).mean())
    assert float(line.split()[1]) == pytest.approx(expected, abs=0.01)
    assert f"{traffic_fit.loo().elpd:.2f}" in lines[-1]


@pytest.mark.slow
def test_each_stations_threshold_and_whether_occupancy_matters(capsys, real_data):
    flags = [str(real_data / "traffic_stations.csv"), "-k", "2", "--y", "speed", "--by", "station"]
    assert main(["fit", *flags, "--weight", "~ occupancy"]) == 0
    table = pd.read_csv(io.StringIO(capsys.readouterr().out), index_col="station")
    assert len(table) == 17 and (table["crossing_lower"] < table["crossing_upper"]).all()
    assert table.loc[1209204, "crossing"] == pytest.approx(20.926, abs=0.146)
    assert main(["compare", *flags, "--weight", "~ 1", "--weight", "~ occupancy"]) == 0
    table = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert table["chosen"].tolist() == table["model"].str.contains("occupancy").tolist()


@pytest.mark.slow
def test_a_range_of_k_then_show_and_compare(capsys):
    truth = {"weight": [0.4, 0.6], "loc": [3, 9], "scale": 1}
    bins = jm.Mixture(2).simulate(truth, 2000, edges=range(-2, 15))
    table = pd.DataFrame({"lower": bins.lower, "upper": bins.upper, "count": bins.count})
    table.to_csv("t.csv", index=False)
    assert main(["fit", "t.csv", "-k", "1-3", "--out", "out", "--report", "r.html"]) == 0
    out = capsys.readouterr().out
    assert "Chosen: k = 2" in out and "Mixture of 2" in out
    assert "Chosen: k = 2" in Path("r.html").read_text()
    assert main(["show", "out", "-q", "median", "--component", "1"]) == 0
    shown = capsys.readouterr().out
    assert shown.startswith(out) and float(shown.split()[-4]) == pytest.approx(9, abs=0.1)
    assert main(["compare", "out/k1", "out/k2/fits/fit.nc", "--plot", "c.png"]) == 0
    assert "Chosen: out/k2" in capsys.readouterr().out and Path("c.png").exists()

    pd.concat([table.assign(g="two"), table[:8].assign(g="one")]).to_csv("t.csv", index=False)
    flags = ["--by", "g", "-q", "gini", "-q", "goodness", "-q", "boundaries", "--plot", "b.png"]
    assert main(["fit", "t.csv", "-k", "1-2", *flags]) == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out), index_col="g")
    assert found["k"].tolist() == [2, 1] and found["boundary"].isna().tolist() == [False, True]
    assert (found["gini_lower"] < found["gini"]).all() and not found["poor"].any()


def test_bins(capsys):
    Path("t.csv").write_text("g,lower,upper,count\na,10,14,3\na,15,,4\nb,,0.1,1\nb,0.2,0.3,2\n")
    assert main(["bins", "t.csv", "--by", "g", "--rounding", "down", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {
        "groups": {"a": [[10, 15, 3], [15, None, 4]], "b": [[None, 0.2, 1], [0.2, 0.4, 2]]}
    }
    assert main(["bins", CARS, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["bins"][1] == [450.5, 550.5, 33]
    assert main(["bins", CARS]) == 0
    assert capsys.readouterr().out.splitlines()[2].split() == ["450.5", "550.5", "33"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "absent.csv", "-k", "2"], "absent.csv"),
        (["fit", CARS], "-k"),
        (["fit", CARS, "-k", "two"], "-k"),
        (["fit", CARS, "-k", "2", "--count", "cuont"], "did you mean 'count'"),
        (["fit", CARS, "-k", "2", "--y", "count", "--loc", "~ (lower"], "formula"),
        (["fit", CARS, "-k", "2", "--y", "count", "--rounding", "down"], "--rounding is for bins"),
        (["fit", CARS, "-k", "2", "--plot", "absent/a.png"], "absent/a.png"),
        (["fit", CARS, "-k", "4-2"], "-k"),
        (["fit", CARS, "-k", "2", "-q", "giny"], "unknown quantity"),
        (["fit", CARS, "-k", "2", "-q", "quantile=50"], "from 0 to 1"),
        (["fit", CARS, "-k", "2", "-q", "mean", "--component", "2"], "component"),
        (["fit", CARS, "-k", "2", "-q", "crossing=x"], "covariate"),
        (["fit", CARS, "-k", "2", "--report", "absent/a.html"], "absent/a.html"),
        (["compare", CARS], "two or more"),
        (["show", CARS], "not a whole fit"),
        (["bins", CARS, "--rounding", "up"], "rounding"),
    ],
)
def test_bad_input_gives_one_line(capsys, arguments, message):
    assert main(arguments) == 2
    out, err = capsys.readouterr()
    assert not out and err.count("\n") == 1 and message in err


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
@pytest.mark.slow
def test_ctrl_c_stops_a_long_fit():
    jm.examples.simulated_traffic(50_000).to_csv("t.csv", index=False)
    command = [sys.executable, "-m", "jaxmix", "fit", "t.csv", "-k", "2", "--y", "speed"]
    command += ["--weight", "~ occupancy", "--draws", "1000000", "--progress"]
    environment = os.environ | {"TTY_COMPATIBLE": "1", "TERM": "xterm"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=environment) as process:
        try:
            seen = b""
            while b"Sampling" not in seen and process.poll() is None:
                seen += process.stderr.read1()
            process.send_signal(signal.SIGINT)
            _, rest = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 130 and b"Traceback" not in rest


@pytest.mark.slow
def test_a_second_run_finds_its_programs_in_the_cache(tmp_path):
    def run(hash_seed, cache, *flags):
        environment = os.environ | {"JAXMIX_CACHE": str(cache), "PYTHONHASHSEED": hash_seed}
        command = [
            sys.executable,
            "-m",
            "jaxmix",
            "fit",
            CARS,
            "-k",
            "2",
            "--no-overdispersed",
            *flags,
        ]
        done = subprocess.run(command, env=environment, capture_output=True, check=True)
        return (
            done.stdout,
            done.stderr,
            sorted([*cache.glob("*/*-cache"), *cache.glob("*/*.trace")]),
        )

    first = run("1", tmp_path / "cache")
    assert first[2] and run("2", tmp_path / "cache") == first == run("3", tmp_path / "cache")
    first[2][0].write_bytes(b"damaged")
    assert run("1", tmp_path / "cache") == first
    assert run("1", tmp_path / "none", "--no-cache") == (*first[:2], [])
    (tmp_path / "file").touch()
    assert run("1", tmp_path / "file") == (*first[:2], [])


def test_the_estimates_as_a_table(traffic_fit):
    traffic_fit.save("fit.nc")
    assert main(["show", "fit.nc", "-q", "median", "--csv", "e.csv"]) == 0
    table, summary = pd.read_csv("e.csv", index_col="quantity"), traffic_fit.summary()
    assert list(table.index) == [*summary.index, "median", "crossing"]
    assert table.loc["sd[1]", "upper"] == pytest.approx(summary.loc["sd[1]", "upper"])


def test_the_estimates_never_replace_the_data():
    Path("t.csv").write_text(Path(CARS).read_text())
    for command in ("fit", "compare"):
        assert main([command, "t.csv", "-k", "2", "--csv", "./t.csv"]) == 2
    assert Path("t.csv").read_text() == Path(CARS).read_text()


def test_groups_by_two_columns_and_one_of_them_shown(capsys):
    cars = pd.read_csv(CARS)
    pd.concat(cars.assign(town="Ede", code=code) for code in ("007", "8")).to_csv("t.csv")
    flags = ["-k", "4", "--outside", "unseen", "--by", "town", "--by", "code", "--no-overdispersed"]
    assert main(["fit", "t.csv", *flags, "--out", "fits", "--csv", "e.csv"]) == 0
    out, err = capsys.readouterr()
    assert pd.read_csv("e.csv")["town, code"].tolist() == ["Ede, 007", "Ede, 8"]
    assert out == Path("e.csv").read_text() and "does not fit 2 of the 2" in err
    assert main(["show", "fits", "--name", "Ede, 8", "--report", "r.html"]) == 0
    assert "<h1>Ede, 8</h1>" in Path("r.html").read_text()
    assert main(["show", "fits", "--name", "Ede 8"]) == 2
    assert "did you mean 'Ede, 8'" in capsys.readouterr().err
