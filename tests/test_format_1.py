"""Files that the first release wrote, from simulated data. They must open in every later one."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import jaxmix as jm
from jaxmix.model.encoding import decode_model
from jaxmix.results import format1

FIXTURES = Path(__file__).with_name("format_1")
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
OPTIONS = {"ess": 100, "chains": 2, "seed": 3}
EDGES = np.arange(-4.0, 10.0)
COUNTS = {
    "north": [0, 4, 26, 70, 66, 30, 9, 28, 71, 65, 27, 4, 0],
    "South Bay": [1, 6, 40, 99, 104, 44, 8, 15, 37, 33, 11, 2, 0],
    "empty": [0] * 13,
    7: [0, 2, 14, 33, 36, 12, 13, 42, 103, 98, 41, 5, 1],
}


def read_file(path):
    """The metadata and every array."""
    with h5py.File(path) as file:
        arrays = {f"{g}/{name}": values[()] for g in file for name, values in file[g].items()}
        return json.loads(file.attrs["jaxmix"]), arrays


def test_a_fit_opens_whole():
    fit, expected = jm.load(FIXTURES / "bins.nc"), EXPECTED["bins"]
    for name, mean in expected["mean"].items():
        np.testing.assert_allclose(fit.posterior[name].mean(["chain", "draw"]), mean, rtol=1e-12)
    assert fit.diagnostics == expected["diagnostics"] and fit.converged and fit.identified
    assert fit.precision == "float32" and fit.posterior.sizes["draw"] == expected["draws"]
    assert all(f"{name} ~ {prior}" in str(fit) for name, prior in expected["priors"].items())
    assert fit.data.count.tolist() == COUNTS["north"]


@pytest.mark.parametrize("name", ["bins.nc", "formulas.nc", "finished/fits/7.nc"])
def test_saving_again_writes_the_same_schema(name, tmp_path):
    fit = jm.load(FIXTURES / name)
    fit.save(tmp_path / "again.nc")
    metadata, arrays = read_file(FIXTURES / name)
    np.testing.assert_equal(read_file(tmp_path / "again.nc"), (metadata, arrays))
    assert set(metadata) == set(format1.FitMetadata.__annotations__)
    assert fit.problem.describe_priors() == metadata["priors"]


def test_a_finished_directory_opens_whole():
    batch = jm.load(FIXTURES / "finished")
    assert list(batch) == list(COUNTS) and batch.converged.tolist() == [True, True, False, True]
    written = pd.read_csv(FIXTURES / "finished" / "summary.csv", index_col="name")
    summary = batch.summary()
    assert summary.pop("poor").isna().all()
    assert not summary.pop("overdispersed").any() and list(summary) == list(written)
    np.testing.assert_allclose(summary.iloc[:, 5:], written.iloc[:, 5:])
    assert batch[7].posterior["loc"][..., 1].mean() == pytest.approx(written.loc["7", "loc[1]"])
    means = batch.posterior["loc"].mean(["chain", "draw"])
    np.testing.assert_allclose(means, written[["loc[0]", "loc[1]"]], atol=0.02)


def test_an_interrupted_directory_resumes_and_keeps_its_fits(tmp_path):
    directory = shutil.copytree(FIXTURES / "interrupted", tmp_path / "out")
    assert jm.load(directory).converged.tolist() == [False, True, False, False]
    (saved,) = (directory / "fits").iterdir()
    content = saved.read_bytes()
    tables = jm.BinsBatch(EDGES[:-1], EDGES[1:], list(COUNTS.values()), names=list(COUNTS))
    with pytest.warns(jm.ConvergenceWarning, match="3 ok, 1 failed"):
        summary = jm.Mixture(2).fit_many(tables, out=directory, **OPTIONS).summary()
    assert saved.read_bytes() == content
    assert jm.load(directory)[7].model == jm.Mixture(2, overdispersed=False, prior_version=1)
    expected = jm.load(FIXTURES / "finished").summary()
    assert list(summary) == list(expected)
    np.testing.assert_allclose(summary.iloc[:, 9:], expected.iloc[:, 9:], atol=0.03)


def test_a_choice_of_k_opens_whole():
    choice = jm.load(FIXTURES / "choice")
    assert choice.k.to_dict() == {"north": EXPECTED["choice"]["k"]}
    written = pd.read_csv(FIXTURES / "choice" / "comparison.csv")
    np.testing.assert_allclose(choice.table["elpd_loo"], written["elpd_loo"])
    assert choice.batch["north"].model.k == choice.batch.summary().loc["north", "k"] == 2


@pytest.mark.parametrize(
    "saved, expected",
    [
        ("~ x + z^2 + log(x) ** 3 + (x + z)**2", "~ x + z + log(x) + (x + z)**2"),
        ("~ exp10(log(x)) + I(x**2)", "~ np.power(log(x), 10) + I(x**2)"),
    ],
)
def test_a_saved_model_keeps_its_columns_priors_and_likelihood(saved, expected):
    formulas = {"weight": saved, "loc": "~ 1", "scale": "shared"}
    encoded = {"k": 2, "family": "normal", "priors": None, "overdispersed": False} | formulas
    assert decode_model(jm.Mixture, encoded) == jm.Mixture(
        2, weight=expected, scale="shared", overdispersed=False, prior_version=1
    )
    with pytest.raises(jm.InputError, match=r"write I\("):
        jm.Mixture(2, weight=saved)
