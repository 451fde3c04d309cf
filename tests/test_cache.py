"""Programs kept on disk save time, and never stand in for other ones."""

import os

import jax
import numpy as np
import numpyro.distributions as dist
import pytest

from jaxmix.execution import cache, programs


@pytest.fixture
def traces(tmp_path, monkeypatch):
    (tmp_path / "traces").mkdir()
    monkeypatch.setattr(cache, "active_directory", tmp_path)
    return tmp_path / "traces"


def test_a_trace_is_reused_only_for_its_own_description_and_code(traces, monkeypatch):
    assert [cache.get_cached_trace(name, lambda n=n: n) for n, name in enumerate("aba")] == [
        0,
        1,
        0,
    ]
    for path in traces.iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    assert cache.get_cached_trace("a", lambda: 3) == 3
    monkeypatch.setattr(cache, "_compute_code_digest", lambda: b"a later version")
    assert cache.get_cached_trace("a", lambda: 4) == 4


def test_old_traces_make_room(traces, monkeypatch):
    monkeypatch.setattr(cache, "MAX_TRACED_BYTES", 5000)
    for i in range(9):
        cache.get_cached_trace(str(i), lambda: os.urandom(1000))
    assert len(list(traces.iterdir())) == 4


def test_a_trace_with_a_users_distribution_is_not_cached(traces):
    def compute_log_prob(prior, value):
        return prior.log_prob(value)

    class Shifted(dist.Normal):
        def log_prob(self, value):
            return super().log_prob(value - 1)

    for prior, expected in [(dist.Normal(0.0, 1.0), 0.0), (Shifted(0.0, 1.0), -0.5)]:
        value = programs.call_program(compute_log_prob, (), (prior, 0.0), jax.devices("cpu")[0])
        assert value + np.log(2 * np.pi) / 2 == pytest.approx(expected)
    assert not list(traces.iterdir())


def test_compiler_options_that_xla_does_not_know_are_left_out(monkeypatch):
    known = dict(programs.CPU_OPTIONS)
    monkeypatch.setitem(programs.CPU_OPTIONS, "xla_cpu_no_such_option", True)
    options = programs.get_compiler_options.__wrapped__("cpu")
    assert "xla_cpu_prefer_vector_width" in options and options.items() <= known.items()


@pytest.mark.slow
@pytest.mark.skipif(not programs.count_memory_mappings(), reason="the system lists no mappings")
def test_programs_are_unloaded_before_the_mappings_run_out(monkeypatch):
    def apply_sines(n, x):
        for i in range(40):
            x = jax.lax.optimization_barrier(jax.numpy.sin(x * (n + i)))
        return x

    def count_mappings_after(n):
        programs.call_program(apply_sines, (n,), (np.ones(3),), jax.devices("cpu")[0])
        return programs.count_memory_mappings()

    monkeypatch.setattr(programs, "_programs", type(programs._programs)())
    first, second = count_mappings_after(0), count_mappings_after(1)
    monkeypatch.setattr(programs, "MAX_MEMORY_MAPPINGS", second + 2 * (second - first))
    assert max(map(count_mappings_after, range(2, 12))) < second + 6 * (second - first)
