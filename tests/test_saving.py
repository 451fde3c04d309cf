import json
import os
import shutil
from pathlib import Path

import arviz
import h5py
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot

import jaxmix as jm
from jaxmix.model.encoding import decode_model, encode_model

FORMAT_1 = Path(__file__).with_name("format_1") / "rows.nc"
"""Simulated rows, saved by the first release. It must open in every later one."""


def assert_same(loaded, fit):
    assert type(loaded.model) is jm.Mixture
    assert loaded.posterior.identical(fit.posterior)
    assert str(loaded) == str(fit)
    assert loaded.density([40, 900]).equals(fit.density([40, 900]))
    pd.testing.assert_frame_equal(loaded.expected_counts(), fit.expected_counts())


def test_bins(car_fit, tmp_path):
    car_fit.save(tmp_path / "fit.nc")
    assert_same(jm.load(tmp_path / "fit.nc"), car_fit)


def test_rows_keep_only_the_covariates_in_use(traffic_fit, tmp_path):
    table = jm.examples.simulated_traffic().assign(driver="confidential")
    jm.Fit(traffic_fit.model, jm.read_rows(table, y="speed"), traffic_fit.record).save(
        tmp_path / "f"
    )
    loaded = jm.load(tmp_path / "f")
    assert_same(loaded, traffic_fit)
    assert loaded.crossing("occupancy").equals(traffic_fit.crossing("occupancy"))
    assert b"confidential" not in (tmp_path / "f").read_bytes()


def test_arviz_and_xarray_open_the_file(traffic_fit, tmp_path):
    traffic_fit.save(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as tree:
        for name, group in traffic_fit.to_datatree(pointwise=False).children.items():
            assert tree[name].to_dataset().equals(group.to_dataset())
    table = arviz.summary(arviz.from_netcdf(tmp_path / "fit.nc"), var_names="loc", round_to="none")
    np.testing.assert_allclose(table["mean"], traffic_fit.posterior["loc"].mean(["chain", "draw"]))


def test_format_1(tmp_path):
    fit = jm.load(FORMAT_1)
    assert fit.model.weight == "~ log(x) + site" and len(fit.data) == 60
    assert fit.model.priors["scale"].high == 5
    assert list(fit.posterior["weight_term"]) == ["Intercept", "log(x)", "site[T.Ås]"]
    coef = fit.posterior["weight_coef"].to_numpy()[:, :, 1]
    weight = fit.weights(at={"x": 2, "site": "Ås"})[:, :, 0, 1]
    np.testing.assert_allclose(weight, 1 / (1 + np.exp(-coef @ [1, np.log(2), 1])))
    assert abs(fit.posterior["loc"].mean(["chain", "draw"]) - [10, 16]).max() < 0.5
    assert len(fit.plot().axes) == 2 and not fit.converged
    pyplot.close("all")
    fit.save(tmp_path / "again.nc")
    assert_same(jm.load(tmp_path / "again.nc"), fit)


@pytest.mark.parametrize(
    "prior",
    [
        dist.HalfCauchy(2.0),
        dist.InverseGamma(3, 2),
        dist.TruncatedNormal(3, 2, low=0),
        dist.TruncatedCauchy(0, 2, low=0.1, high=9),
        dist.LogUniform(0.1, 9),
        dist.Exponential(2.0).expand([2]),
        dist.FoldedDistribution(dist.StudentT(3)),
        dist.TransformedDistribution(dist.Beta(2, 3), dist.transforms.AffineTransform(0, 4)),
    ],
    ids=lambda prior: type(prior).__name__,
)
@pytest.mark.usefixtures("x64")
@pytest.mark.slow
def test_priors(prior):
    text = json.dumps(encode_model(jm.Mixture(2, priors={"scale": prior})))
    again = decode_model(jm.Mixture, json.loads(text)).priors["scale"]
    assert type(again) is type(prior)
    np.testing.assert_allclose(again.log_prob(1.5), prior.log_prob(1.5), rtol=1e-5)


@pytest.mark.parametrize(
    "formula",
    [
        "~ I(open('{0}', 'w').write('x') + x)",
        "~ {{__import__('os').mkdir('{0}')}}",
        "~ np.save('{0}', x)",
        "~ log(x.to_csv('{0}'))",
        "~ C(x, [y for y in [open('{0}', 'w')]])",
    ],
)
def test_loading_runs_no_formula_as_code(tmp_path, formula):
    path = shutil.copy(FORMAT_1, tmp_path)
    with h5py.File(path, "r+") as file:
        about = json.loads(file.attrs["jaxmix"])
        about["model"]["weight"] = formula.format(tmp_path / "ran")
        file.attrs["jaxmix"] = json.dumps(about)
    with pytest.raises(ValueError, match="formula"):
        jm.load(path).summary()
    assert not list(tmp_path.glob("ran*"))


def test_damaged_and_newer_files(tmp_path):
    (tmp_path / "half.nc").write_bytes(FORMAT_1.read_bytes()[:9000])
    with pytest.raises(ValueError, match="not a whole fit"):
        jm.load(tmp_path / "half.nc")
    with h5py.File(shutil.copy(FORMAT_1, tmp_path / "new.nc"), "r+") as file:
        file.attrs["jaxmix_format"] = 99
    with pytest.raises(ValueError, match="newer jaxmix"):
        jm.load(tmp_path / "new.nc")


def test_a_failed_save_leaves_the_old_file(car_fit, tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "fit.nc").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space.*fit\.nc"):
        car_fit.save(tmp_path / "fit.nc")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
