"""That the harness runs and compares like with like. Nothing here depends on a timing."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import matplotlib.image
import numpy as np
import pytest
from helpers import SingleProblem
from scipy.special import erfc

BENCHMARKS = Path(__file__).parent.parent / "benchmarks"


@pytest.mark.usefixtures("x64")
def test_the_peers_get_jaxmixs_posterior(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.delenv("JAXMIX_DATA", raising=False)
    import workloads
    from peers.posterior import columns

    county = workloads.create_peer_model(3, family="lognormal"), workloads.counties(1)[1][0]
    for model, data in [workloads.cars()[1:3], workloads.large(501)[1:3], county]:
        problem, plain = SingleProblem(model, data), workloads.for_peers(model, data)
        points = np.random.default_rng(0).normal(0, 0.3, (8, problem.dimension))
        ours = jax.jit(lambda target, x: target.compute_log_density(x))(problem.target, points.T)
        theirs = []
        for point in points:
            found = problem.get_parameters(point[None])
            draw = columns(*(value.reshape(model.k, -1) for value in found.values()))
            theirs.append(plain.log_density(np, erfc, plain.data, plain.point(draw)))
        assert np.ptp(ours - np.array(theirs)) < 1e-3


@pytest.mark.slow
def test_the_harness_writes_its_results(tmp_path):
    command = [sys.executable, BENCHMARKS / "run.py", "cars-default", "--repeats", "1"]
    command += ["--contenders", "jaxmix", "numpy", "numpyro", "--out", tmp_path]
    subprocess.run(command, check=True)
    whole = json.loads((tmp_path / "results.json").read_text())
    assert whole["machine"]["jax"] == jax.__version__
    found = whole["results"]["cars-default"]["contenders"]
    assert found["jaxmix"]["runs"][0]["counts"] and not found["numpy"]["runs"][0]["counts"]
    assert "| NumPyro |" in (tmp_path / "results.md").read_text()
    assert matplotlib.image.imread(tmp_path / "results.png").std() > 0.05


@pytest.mark.slow
def test_features_are_timed_cold_and_warm_at_two_sizes(tmp_path):
    command = [sys.executable, BENCHMARKS / "run.py", "features", "--cases", "exponential"]
    subprocess.run([*command, "--interfaces", "python", "--out", tmp_path], check=True)
    found = json.loads((tmp_path / "results.json").read_text())["results"]["features"]
    assert [len(size["seconds"]["Gini"]) for size in found["steps"]["python, exponential"]] == [
        2,
        2,
    ]
