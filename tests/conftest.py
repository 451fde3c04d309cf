import json
import os
from pathlib import Path

import jax
import matplotlib
import pytest

import jaxmix as jm

matplotlib.use("agg")


@pytest.fixture(scope="session", autouse=True)
def compilation_cache():
    """The tests share a cache of programs, which outlives the run and is not the user's."""
    directory = os.environ.get("JAXMIX_TEST_CACHE") or Path(__file__).parent.parent / ".test-cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXMIX_CACHE", str(directory))
        jm.cache_programs()
        yield


@pytest.fixture(scope="session")
def answers():
    """Results from other software; each entry names its source."""
    return json.loads(Path(__file__).with_name("answers.json").read_text())


@pytest.fixture(scope="session")
def real_data():
    """The folder of other people's data sets, which are not part of the project."""
    if not os.environ.get("JAXMIX_DATA"):
        pytest.skip("JAXMIX_DATA is not set")
    return Path(os.environ["JAXMIX_DATA"])


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def car_fit():
    """The published analysis."""
    return jm.Mixture(4, overdispersed=False).fit(jm.examples.car_weights())


@pytest.fixture(scope="session")
def traffic_fit():
    rows = jm.read_rows(jm.examples.simulated_traffic(), y="speed")
    return jm.Mixture(2, weight="~ occupancy").fit(rows)


@pytest.fixture(scope="session")
def full_fit():
    """Saved draws of `create_full_problem()`. The slow tier fits it afresh."""
    return jm.load(Path(__file__).with_name("format_1") / "formulas.nc")
