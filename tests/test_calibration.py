"""Quick, seeded forms of scripts/check_calibration.py and scripts/check_defaults.py."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

SCRIPTS = Path(__file__).parent.parent / "scripts"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    import check_calibration

    return check_calibration


@pytest.mark.filterwarnings("ignore::jaxmix.PriorWarning", "ignore::jaxmix.ConvergenceWarning")
@pytest.mark.parametrize("name", ["normal", "overdispersed", "gated-rows"])
@pytest.mark.slow
def test_true_values_have_uniform_ranks(script, name):
    ranks, found = script.calibrate(script.STUDIES[name], 60, seed=1)
    assert len(ranks) == 60 and {"log-likelihood", "quantile"} < set(ranks)
    assert found["p"] >= script.FALSE_ALARMS, found


@pytest.mark.parametrize(("fault", "count"), [("jacobian", "15"), ("hastings", "60")])
@pytest.mark.slow
def test_a_broken_sampler_fails(fault, count):
    command = [sys.executable, SCRIPTS / "check_calibration.py", "normal", "--sets", count]
    done = subprocess.run([*command, "--without", fault], capture_output=True, text=True)
    assert done.returncode == 1 and done.stdout.startswith("normal FAILS"), done


def test_the_test_of_ranks_has_its_size_and_its_power(script):
    rng = np.random.default_rng(0)

    def rejected(a, b):
        samples = (rng.beta(a, b, (400, 1000)) * (script.DRAWS + 1)).astype(int)
        return np.mean([script.p_value(pd.Series(ranks)) < 0.05 for ranks in samples])

    assert rejected(1, 1) < 0.07
    assert min(rejected(1.2, 1), rejected(0.8, 0.8), rejected(1.25, 1.25)) > 0.9


@pytest.mark.filterwarnings("ignore::jaxmix.PriorWarning", "ignore::jaxmix.ConvergenceWarning")
@pytest.mark.parametrize(
    "name", ["skewed-covariate", "heavily-censored", "open-top", "heaped", "skewed-table"]
)
@pytest.mark.slow
def test_defaults_cover_a_fixed_truth(name, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    import check_defaults

    result = check_defaults.run_scenario(check_defaults.SCENARIOS[name], 60)
    assert result["coverage"] >= 0.85 and not result["width ratio"] > 1.2
