"""Chooses devices, and describes how each kind is best used."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import jax
import loky
from threadpoolctl import ThreadpoolController

from jaxmix.errors import InputError
from jaxmix.model.targets import CPU_SIZES, GPU_SIZES, EvaluationSizes

MIN_GPU_DATASETS = 256
MIN_GPU_OBSERVATIONS = 500_000
"""Rows or bins, over all the data sets of a job. Below both minima a CPU finishes first."""


@dataclass(frozen=True)
class DeviceProfile:
    is_vectorized: bool
    """Whether data sets run side by side under `vmap`, with all their state on the device.
    Otherwise a core takes them in turn, which keeps each in its cache."""
    sizes: EvaluationSizes
    use_barriers: bool
    unroll: int
    """Of the independence sampler's loop."""
    fixed_step_size_ratio: float | None
    """See `LocalStepConfig`."""


CPU_PROFILE = DeviceProfile(False, CPU_SIZES, True, 1, None)
GPU_PROFILE = DeviceProfile(True, GPU_SIZES, False, 8, 0.5)


def get_profile(platform: str) -> DeviceProfile:
    return CPU_PROFILE if platform == "cpu" else GPU_PROFILE


def is_gpu_faster(dataset_count: int, observation_count: int) -> bool:
    return dataset_count >= MIN_GPU_DATASETS or observation_count >= MIN_GPU_OBSERVATIONS


def select_devices(device: Any, prefer_gpu: bool = False) -> list[Any]:
    """The local devices for the user's `device`: "cpu", "gpu", a JAX device or None.

    For None, an enclosing `jax.default_device` decides, and then `prefer_gpu`.
    """
    if device is None:
        device = jax.config.jax_default_device
    elif not isinstance(device, jax.Device) and device not in ("cpu", "gpu"):
        raise InputError(f'device must be "cpu", "gpu" or a JAX device, not {device!r}')
    if isinstance(device, jax.Device):
        return [device]
    if device is None and not prefer_gpu and "cpu" in (jax.config.jax_platforms or "cpu"):
        device = "cpu"
    try:
        return jax.local_devices(backend=device)
    except RuntimeError as error:
        raise InputError(
            f'JAX finds no {device or "usable"} device; a GPU needs the "cuda" extra and a driver'
        ) from error


class DeviceId(NamedTuple):
    """Unlike a JAX device, this can be pickled."""

    platform: str
    id: int


def get_device(device_id: DeviceId | None) -> Any:
    """That device, or that of the device rule for a small job if this process lacks it."""
    if device_id is not None:
        with suppress(RuntimeError, StopIteration):
            return next(
                d for d in jax.local_devices(backend=device_id.platform) if d.id == device_id.id
            )
    return select_devices(None)[0]


def get_free_memory(device: Any) -> int:
    """In bytes. A device that does not report it is taken to have 4 GB."""
    stats = device.memory_stats() or {}
    return stats.get("bytes_limit", 4 * 10**9) - stats.get("bytes_in_use", 0)


@cache
def count_cores() -> int:
    """This count heeds a container's quota, and LOKY_MAX_CPU_COUNT."""
    return loky.cpu_count()


@cache
def get_thread_pool(purpose: str, thread_count: int) -> ThreadPoolExecutor:
    """Threads persist, since starting them would take a tenth of a small fit.

    A task may wait only for tasks of another `purpose`.
    """
    return ThreadPoolExecutor(thread_count, f"jaxmix-{purpose}")


def map_calls[Item, Result](
    function: Callable[[Item], Result], items: list[Item], thread_count: int
) -> list[Result]:
    """For compiled programs and NumPy, which run without the GIL and start no further calls."""
    if len(items) < 2 or thread_count < 2:
        return list(map(function, items))
    return list(get_thread_pool("call", thread_count).map(function, items))


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """On a thread for each core. `function` may itself use threads."""
    with single_threaded_blas, ThreadPoolExecutor(count_cores()) as pool:
        return list(pool.map(function, items))


class _SingleThreadedBlas:
    """While any fit runs, NumPy's small matrix products must not compete with it for the cores."""

    def __init__(self) -> None:
        self._lock, self._depth = threading.Lock(), 0
        self._limits = ExitStack()
        # threadpoolctl ignores a restore from any thread but the one that set the limit.
        self._owner = ThreadPoolExecutor(1)

    @cached_property
    def _controller(self) -> ThreadpoolController:
        return ThreadpoolController()

    def _set_limit(self) -> None:
        self._limits.enter_context(self._controller.limit(limits=1, user_api="blas"))

    def __enter__(self) -> None:
        with self._lock:
            if not self._depth:
                self._owner.submit(self._set_limit).result()
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth -= 1
            if not self._depth:
                self._owner.submit(self._limits.close).result()


single_threaded_blas = _SingleThreadedBlas()
