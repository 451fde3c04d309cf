"""What a GPU relies on. These run on JAX's default device, so on a GPU where there is one."""

import cProfile
import pstats
from dataclasses import replace

import jax
import numpy as np
import pytest
from helpers import assert_same_posterior, histogram, rows, simulate_tables

import jaxmix as jm
from jaxmix.execution import attempt, backends, device_workspace, devices, job, loop, programs
from jaxmix.inference.config import ENGINE_CONFIG
from jaxmix.predictive import evaluation
from jaxmix.predictive.formulas import FORMULAS


@pytest.fixture
def vectorize(monkeypatch):
    """Calling it makes a CPU run the GPU's programs, with chunks of the given capacity."""

    def use_gpu_profile(capacity):
        monkeypatch.setattr(devices, "CPU_PROFILE", devices.GPU_PROFILE)
        monkeypatch.setattr(loop, "CHUNK_CONFIG", loop.ChunkConfig(gpu_capacities=(capacity,)))
        monkeypatch.setattr(backends.LocalBackend, "get_memory_per_worker", lambda self: 10**12)

    return use_gpu_profile


def overlapping_bins(seed=0):
    y = np.random.default_rng(seed).normal(np.repeat([0, 2], 300))
    return histogram(y, np.linspace(-4, 6, 15))


def record_compiled_functions(monkeypatch):
    """The functions that are compiled from now on, with their argument types."""
    compiled, compile_function = [], programs.compile_function

    def record(function, arguments, *others, **options):
        compiled.append((function, arguments))
        return compile_function(function, arguments, *others, **options)

    monkeypatch.setattr(programs, "compile_function", record)
    monkeypatch.setattr(programs, "_programs", type(programs._programs)())
    # A cached trace is for the CPU alone.
    monkeypatch.setattr(programs.disk_cache, "active_directory", None)
    return compiled


def assert_lower_for_cuda(compiled):
    for function, arguments in compiled:
        with jax.enable_x64(True):
            lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",))
        assert "callback" not in lowered.as_text(), function.__name__


def test_calls_do_not_grow_with_the_tables_in_a_chunk(vectorize, monkeypatch):
    """From `BinsBatch` to `summary()`, on the GPU's path."""
    vectorize(256)
    monkeypatch.setattr(device_workspace, "SMALL_CALL_DIVISOR", 1)
    # Every table then passes its first check, so that both batches take the same branches.
    convergence = replace(ENGINE_CONFIG.convergence, max_r_hat=1.1)
    monkeypatch.setattr(
        "jaxmix.execution.context.ENGINE_CONFIG", replace(ENGINE_CONFIG, convergence=convergence)
    )

    def count_calls(table_count):
        tables = simulate_tables(table_count)
        with cProfile.Profile() as profile:
            batch = jm.BinsBatch(tables.lower, tables.upper, tables.count)
            summary = jm.Mixture(2).fit_many(batch, keep_draws=False).summary()
        assert (summary["status"] == "ok").all()
        np.testing.assert_allclose(summary["loc[1]"], 5, atol=0.2)
        stats = pstats.Stats(profile)
        stage_calls = sum(v[1] for key, v in stats.stats.items() if key[2] == "_run_stage")
        return stats.total_calls, stage_calls

    count_calls(16)
    (few_calls, few_stages), (many_calls, many_stages) = count_calls(16), count_calls(256)
    assert 10 < many_stages == few_stages
    assert many_calls - few_calls < 100


@pytest.mark.slow
def test_the_vectorized_path_gives_the_same_posteriors_and_lowers_for_cuda(vectorize, monkeypatch):
    # Two components for three groups have two modes; for one group they are not identified.
    half = np.random.default_rng(0).normal(np.repeat([0, 3], [50, 300]), 0.5)
    unimodal = np.random.default_rng(0).normal(size=600)
    edges = np.linspace(-5, 5, 15)
    tables = [histogram(np.r_[half, -half], edges), histogram(unimodal, edges), overlapping_bins()]
    tables, model = [*tables, simulate_tables(1)[0]], jm.Mixture(2, overdispersed=False)
    expected = model.fit_many(tables, ess=3000, chains=4)
    vectorize(4)
    monkeypatch.setattr(device_workspace, "SMALL_CALL_DIVISOR", 1)
    compiled = record_compiled_functions(monkeypatch)
    batch = model.fit_many(tables, ess=3000, chains=4)
    assert batch.identified.tolist() == expected.identified.tolist() and not batch.identified[1]
    assert batch.summary()["modes"][0] == 2
    for name in (0, 2, 3):
        assert_same_posterior(batch[name], expected[name])
    np.testing.assert_allclose(batch.cdf(0.5)["mean"], expected.cdf(0.5)["mean"], atol=0.002)
    assert {"run_adaptation", "assign_modes", "compute_cdf_draws"} < {
        f.__name__ for f, _ in compiled
    }
    assert_lower_for_cuda(compiled)


@pytest.mark.slow
def test_the_vectorized_path_fits_rows_in_float32_with_narrow_calls(vectorize, monkeypatch):
    datasets = [jm.read_rows(jm.examples.simulated_traffic(3000, s), y="speed") for s in (0, 1)]
    model = jm.Mixture(2, weight="~ occupancy")
    expected = model.fit_many(datasets, ess=1500, chains=4)
    vectorize(16)
    compiled = record_compiled_functions(monkeypatch)
    batch = model.fit_many(datasets, ess=1500, chains=4, precision="float32")
    assert batch.summary()["precision"].tolist() == ["float32"] * 2
    for name in batch:
        assert_same_posterior(batch[name], expected[name])
    assert_lower_for_cuda(compiled)


@pytest.mark.slow
def test_the_quantities_lower_for_cuda(monkeypatch, car_fit, traffic_fit):
    compiled, names = record_compiled_functions(monkeypatch), set()

    def record_name(function, static, *others):
        names.add(static[0])
        return programs.call_program(function, static, *others)

    monkeypatch.setattr(evaluation, "call_program", record_name)
    for name in ("weights", "mean", "gini", "mode_count", "boundaries", "predict", "classify"):
        getattr(car_fit, name)()
    for name in ("cdf", "sf", "density", "quantile", "membership"):
        getattr(traffic_fit, name)(0.5)
    traffic_fit._predictive().parts(np.ones(1))
    traffic_fit._predictive().log_mass(np.zeros(1), np.ones(1))
    traffic_fit._each_row().own_log_likelihood(traffic_fit.data, np.arange(1))
    assert names == set(FORMULAS)
    assert_lower_for_cuda(compiled)


def test_the_default_device_follows_the_size_of_the_job(monkeypatch, car_fit):
    cpu = jax.devices("cpu")[0]
    monkeypatch.setattr(jax, "local_devices", lambda backend: [backend or "accelerator"])
    many_rows = rows(np.arange(500_000.0))
    for datasets, expected in [
        ({0: car_fit.data}, "cpu"),
        (simulate_tables(255), "cpu"),
        (simulate_tables(256), "accelerator"),
        ({0: many_rows}, "accelerator"),
    ]:
        assert job.select_job_devices(None, datasets) == [expected]
    assert job.select_job_devices("gpu", {0: car_fit.data}) == ["gpu"]
    with jax.default_device(cpu):
        assert job.select_job_devices(None, simulate_tables(256)) == [cpu]


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="there is a GPU")
def test_an_absent_gpu_is_refused(car_fit):
    with pytest.raises(jm.InputError, match="no gpu device"):
        car_fit.model.fit(car_fit.data, device="gpu")


@pytest.mark.slow
def test_float32_stands_where_its_rounding_is_harmless(traffic_fit, tmp_path):
    for model, data in [(traffic_fit.model, traffic_fit.data), (jm.Mixture(2), overlapping_bins())]:
        fit = model.fit(data, precision="float32", ess=4000)
        assert fit.precision == "float32" and 0 < fit.record.result.float32_error < 0.002
        assert_same_posterior(fit, model.fit(data, ess=4000))
    fit.save(tmp_path / "fit.nc")
    assert "In float32" in str(jm.load(tmp_path / "fit.nc"))


def test_float32_gives_way_on_millions_of_counts():
    cars = jm.examples.car_weights()
    many = jm.Bins(cars.lower, cars.upper, 14 * cars.count, "unseen")
    fit = jm.Mixture(4, overdispersed=False).fit(many, precision="float32")
    assert fit.precision == "float64" and "Moved to float64" in str(fit)
    assert fit.posterior.equals(jm.Mixture(4, overdispersed=False).fit(many).posterior)


@pytest.mark.slow
def test_float32_is_also_checked_at_the_draws(monkeypatch):
    check = attempt.Attempt._check_float32

    def check_only_draws(self, index, select_points, inputs):
        return check(self, index, select_points, inputs) if inputs == ["draws"] else index

    monkeypatch.setattr(attempt.Attempt, "_check_float32", check_only_draws)
    cars = jm.examples.car_weights()
    many = jm.Bins(cars.lower, cars.upper, 3 * cars.count, "unseen")
    assert jm.Mixture(4, overdispersed=False).fit(many, precision="float32").precision == "float64"


@pytest.mark.slow
def test_float32_gives_way_on_the_whole_dutch_fleet(real_data):
    years = jm.read_bins(real_data / "car_weights_by_year.csv", by="year")
    last = {year: years[year] for year in (2000, 2010, 2019)}
    exact, rough = (
        jm.Mixture(4, overdispersed=False).fit_many(last, precision=p)
        for p in ("float64", "float32")
    )
    assert rough.summary()["precision"].tolist() == ["float64"] * 3
    assert all(rough[year].posterior.equals(exact[year].posterior) for year in last)
