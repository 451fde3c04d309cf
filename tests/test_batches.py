import errno
import os
import subprocess
import sys
import time
from collections import Counter

import dask
import distributed
import numpy as np
import pandas as pd
import pytest
from helpers import histogram, simulate_tables

import jaxmix as jm
from jaxmix.cli import main
from jaxmix.execution import backends, loop, programs

MODEL = jm.Mixture(2)


def table(i):
    """Simulated, with edges and sizes that differ from one table to the next."""
    values = np.random.default_rng(i).normal(np.repeat([i, i + 5], 400 + i))
    return histogram(values, np.linspace(i - 4, i + 9, 10 + i % 5))


@pytest.fixture(scope="module")
def tables():
    return {f"t{i}": table(i) for i in range(120)}


@pytest.fixture(scope="module")
def few(tables):
    return dict(list(tables.items())[:6])


@pytest.fixture(scope="module")
def plain(tables):
    return MODEL.fit_many(tables)


@pytest.fixture
def command(tables, tmp_path):
    frames = [
        pd.DataFrame({"id": name, "lower": bins.lower, "upper": bins.upper, "count": bins.count})
        for name, bins in tables.items()
    ]
    pd.concat(frames).to_csv(tmp_path / "t.csv", index=False)
    return ["fit", str(tmp_path / "t.csv"), "-k", "2", "--by", "id", "--out", str(tmp_path / "out")]


def assert_same(batch, plain):
    pd.testing.assert_frame_equal(batch.summary(), plain.summary().loc[list(batch)])
    for name in batch:
        assert batch[name].posterior.equals(plain[name].posterior)


def test_each_data_set_gets_its_own_answer(plain):
    summary = plain.summary()
    assert (summary["status"] == "ok").all() and summary["identified"].all()
    assert (summary["ess"] >= 400).all() and (summary["r_hat"] <= 1.01).all()
    np.testing.assert_allclose(summary["loc[1]"], np.arange(120) + 5, atol=0.25)
    assert summary.loc["t7", "loc_sd[0]"] == pytest.approx(
        plain["t7"].posterior["loc"][..., 0].std()
    )


def test_bad_data_sets_change_no_other(few, plain):
    bad = {"zeros": jm.Bins([0, 1], [1, 2], [0, 0]), "one bin": jm.Bins([0], [1], [9]), "text": "?"}
    with pytest.warns(jm.ConvergenceWarning, match="3 failed"):
        batch = MODEL.fit_many(bad | dict(reversed(few.items())))
    summary = batch.summary()
    assert summary["status"].tolist() == ["failed"] * 3 + ["ok"] * 6
    assert "zero" in summary.loc["zeros", "message"]
    with pytest.raises(ValueError, match="cannot support"):
        batch["one bin"]
    for name in few:
        assert batch[name].posterior.equals(plain[name].posterior)


def test_an_error_on_the_device_fails_only_its_data_set(few, plain, monkeypatch):
    run = backends.AttemptTask.run

    def fail_on_one_table(task, *arguments):
        if few["t2"].total in task.chunk.problem.target.sample_size:
            raise RuntimeError("illegal address")
        return run(task, *arguments)

    monkeypatch.setattr(backends.AttemptTask, "run", fail_on_one_table)
    with pytest.warns(jm.ConvergenceWarning, match="5 ok, 1 failed"):
        batch = MODEL.fit_many(few)
    assert "illegal address" in batch.summary().loc["t2", "message"]
    assert batch["t3"].posterior.equals(plain["t3"].posterior)


def test_a_chunk_that_runs_out_of_memory_is_halved(tables, plain, monkeypatch):
    run, sizes = backends.AttemptTask.run, []

    def fail_on_large_chunks(task, *arguments):
        sizes.append(task.chunk.size)
        if task.chunk.size > 10:
            raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return run(task, *arguments)

    monkeypatch.setattr(backends.AttemptTask, "run", fail_on_large_chunks)
    assert_same(MODEL.fit_many(tables), plain)
    assert 0 < sum(size > 10 for size in sizes) < 12


def test_draws_do_not_depend_on_the_batch_or_the_position(tables, plain):
    for names in (["t57"], ["t119", "t3", "t40"], list(tables)[::-3]):
        assert_same(MODEL.fit_many({name: tables[name] for name in names}), plain)


@pytest.mark.slow
def test_draws_of_hard_posteriors_and_of_rows_do_not_depend_on_the_batch(monkeypatch):
    traffic = [jm.read_rows(jm.examples.simulated_traffic(2000, s), y="speed") for s in range(5)]
    for model, datasets in [
        (MODEL, dict(simulate_tables(24, gap=1.5))),
        (jm.Mixture(2, weight="~ occupancy"), dict(enumerate(traffic))),
    ]:
        expected = model.fit_many(datasets)
        with monkeypatch.context() as patch:
            patch.setattr(loop, "CHUNK_CONFIG", loop.ChunkConfig(cpu_pilot_size=1, cpu_size=1))
            assert_same(model.fit_many(dict(reversed(datasets.items()))), expected)


def test_names_and_seeds_give_different_draws(few):
    first, second = (MODEL.fit_many([few["t0"]] * 2, seed=seed) for seed in (0, 1))
    assert not first[0].posterior.equals(first[1].posterior)
    assert not first[0].posterior.equals(second[0].posterior)


def test_new_data_of_other_sizes_need_few_compilations(plain, monkeypatch):
    monkeypatch.setattr(programs, "_programs", type(programs._programs)())
    for i in range(60):
        assert MODEL.fit(table(i), ess=400).converged
    # These tables fall in two classes of size.
    assert max(Counter(key[0] for key in programs._programs).values()) <= 2


def test_a_folder_holds_the_batch(few, plain, tmp_path):
    assert_same(MODEL.fit_many(few, out=tmp_path), plain)
    assert_same(jm.load(tmp_path), plain)
    assert jm.load(tmp_path / "fits" / "t3.nc").posterior.equals(plain["t3"].posterior)
    assert pd.read_csv(tmp_path / "summary.csv")["name"].tolist() == list(few)


def test_a_folder_of_another_run_is_refused(few, tmp_path):
    MODEL.fit_many(few, out=tmp_path)
    for model, data, options, cause in [
        (jm.Mixture(3), few, {}, "another model"),
        (MODEL, few | {"t0": table(50)}, {}, "other data"),
        (MODEL, few, {"seed": 1}, "other settings"),
        (MODEL, few, {"ess": 500}, "other settings"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.fit_many(data, out=tmp_path, **options)
    (tmp_path / "batch.json").unlink()
    with pytest.raises(ValueError, match="not jaxmix's"):
        MODEL.fit_many(few, out=tmp_path)


def test_names_stay_text(few, tmp_path):
    names = ["../a", "=1+1", "A", "a", "", "x" * 500]
    batch = MODEL.fit_many(dict(zip(names, few.values(), strict=True)), out=tmp_path / "out")
    assert (
        len(list((tmp_path / "out" / "fits").iterdir())) == len(list(tmp_path.rglob("*.nc"))) == 6
    )
    assert "\n'=1+1," in (tmp_path / "out" / "summary.csv").read_text()
    assert list(jm.load(tmp_path / "out")) == names
    assert batch["a"].data.total == few["t3"].total


def test_a_full_disk_loses_nothing(few, plain, tmp_path, monkeypatch):
    def fsync(descriptor):
        if len(list(tmp_path.glob("fits/*.nc"))) >= 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", fsync)
        MODEL.fit_many(few, out=tmp_path)
    with open(tmp_path / "journal.jsonl", "ab") as journal:
        journal.write(b'\n["t5", {"status": "o')
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "fits").iterdir()}
    assert len(before) == 3
    assert_same(MODEL.fit_many(few, out=tmp_path), plain)
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in before.items())
    assert_same(jm.load(tmp_path), plain)


def wait_for_fits(process, folder, count):
    while len(list(folder.glob("fits/*.nc"))) < count:
        assert process.poll() is None
        time.sleep(0.005)


@pytest.mark.slow
def test_a_killed_command_resumes(command, plain, tmp_path):
    with subprocess.Popen([sys.executable, "-m", "jaxmix", *command]) as process:
        wait_for_fits(process, tmp_path / "out", 10)
        process.kill()
    assert 0 < (jm.load(tmp_path / "out").summary()["status"] == "ok").sum() < len(plain)
    assert main(command) == 0
    assert_same(jm.load(tmp_path / "out"), plain)


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
@pytest.mark.slow
def test_a_cluster_survives_the_death_of_a_worker(command, plain, tmp_path):
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        worker = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address]
        worker += ["--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--no-dashboard"]
        processes = [subprocess.Popen(worker) for _ in range(2)]
        try:
            with distributed.Client(cluster) as client:
                client.wait_for_workers(2, timeout=120)
            fit = [
                sys.executable,
                "-m",
                "jaxmix",
                *command,
                "--scheduler",
                cluster.scheduler_address,
            ]
            processes.append(subprocess.Popen(fit))
            wait_for_fits(processes[2], tmp_path / "out", 10)
            processes[0].kill()
            assert processes[2].wait(timeout=300) == 0
        finally:
            for process in processes:
                process.kill()
                process.wait()
    assert_same(jm.load(tmp_path / "out"), plain)


FATAL_PRELOAD = """
import os
from jaxmix.execution.backends import AttemptTask
AttemptTask.run = lambda task, *a, run=AttemptTask.run, **k: (
    os._exit(1) if 2 in task.chunk.dataset_index else run(task, *a, **k)
)
"""


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
@pytest.mark.slow
def test_a_data_set_that_kills_its_workers_fails_alone(few, plain):
    options = {"host": "127.0.0.1", "dashboard_address": None, "preload": [FATAL_PRELOAD]}
    # A LocalCluster would otherwise retire a worker that it finds restarting.
    settings = {
        "distributed.scheduler.allowed-failures": 0,
        "distributed.deploy.lost-worker-timeout": "1h",
    }
    with (
        dask.config.set(settings),
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
        pytest.warns(jm.ConvergenceWarning),
    ):
        batch = MODEL.fit_many(few, client=client)
    assert batch.summary()["status"].tolist() == ["ok", "ok", "failed", "ok", "ok", "ok"]
    assert batch["t3"].posterior.equals(plain["t3"].posterior)


@pytest.mark.slow
def test_every_device_is_used(command, plain, tmp_path):
    code = f"""
import jax
jax.config.update("jax_num_cpu_devices", 3)
from jaxmix.cli import main
from jaxmix.execution.backends import AttemptTask
used, run = set(), AttemptTask.run
AttemptTask.run = lambda task, device, *others: used.add(device) or run(task, device, *others)
assert main({command!r}) == 0 and len(used) == 3
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert_same(jm.load(tmp_path / "out"), plain)
