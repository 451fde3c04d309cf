"""Where attempts run: on this machine's threads and devices, or on a Dask cluster's workers."""

import sys
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

import jax

from jaxmix.errors import InputError
from jaxmix.execution import devices
from jaxmix.execution.attempt import Attempt, AttemptResult, OutputConfig
from jaxmix.execution.chunks import Chunk, QueueKey
from jaxmix.execution.context import AttemptContext, ProgressCallback, ignore_progress
from jaxmix.execution.device_workspace import DeviceWorkspace
from jaxmix.execution.host_workspace import HostWorkspace
from jaxmix.execution.workspace import Workspace
from jaxmix.inference.config import SamplerConfig

THREADS_PER_GPU = 2
"""While one waits for the device, the other prepares or fetches a chunk."""


def create_workspace(
    dataset_count: int,
    device: Any,
    capacity: int = 1,
    thread_count: int | None = None,
    cancelled: threading.Event | None = None,
) -> Workspace:
    profile = devices.get_profile(device.platform)
    common = dataset_count, device, profile, cancelled or threading.Event()
    if profile.is_vectorized:
        return DeviceWorkspace(*common, capacity)
    return HostWorkspace(*common, thread_count or devices.count_cores())


class AttemptTask:
    """A plain object, so that Dask does not search its contents for keys of its own."""

    def __init__(
        self,
        chunk: Chunk,
        key: QueueKey,
        capacity: int,
        options: SamplerConfig,
        output: OutputConfig,
    ) -> None:
        self.chunk, self.attempt_index, self.precision = chunk, key.attempt_index, key.precision
        self.capacity, self.options, self.output = capacity, options, output

    def run(
        self,
        device: Any,
        thread_count: int | None = None,
        cancelled: threading.Event | None = None,
        report_progress: ProgressCallback = ignore_progress,
    ) -> AttemptResult:
        chunk = self.chunk
        workspace = create_workspace(chunk.size, device, self.capacity, thread_count, cancelled)
        context = AttemptContext(
            workspace,
            chunk.problem,
            chunk.seed,
            self.attempt_index,
            self.precision,
            report_progress,
        )
        with devices.single_threaded_blas:
            return Attempt(context, self.options, self.output).run(chunk.retained)


class LocalBackend:
    """A thread for each core, or two for each GPU. Each task goes to the least busy device."""

    def __init__(self, local_devices: list[Any]) -> None:
        self.devices, self.platform = local_devices, local_devices[0].platform
        self.profile = devices.get_profile(self.platform)
        self._worker_count = max(devices.count_cores(), len(local_devices))
        if self.profile.is_vectorized:
            self._worker_count = THREADS_PER_GPU * len(local_devices)
        self._assignments: dict[Future, Any] = {}

    def __reduce__(self) -> tuple:
        """A batch holds its backend, and JAX's devices cannot be pickled."""
        return _restore_local_backend, ([devices.DeviceId(d.platform, d.id) for d in self.devices],)

    def count_workers(self) -> int:
        return self._worker_count

    def count_devices(self) -> int:
        return len(self.devices)

    def get_memory_per_worker(self) -> int:
        return min(map(devices.get_free_memory, self.devices)) // THREADS_PER_GPU

    def submit(
        self, task: AttemptTask, cancelled: threading.Event, report_progress: ProgressCallback
    ) -> Future:
        self._assignments = {f: device for f, device in self._assignments.items() if not f.done()}
        device = min(self.devices, key=Counter(self._assignments.values()).__getitem__)
        pool = devices.get_thread_pool("attempt", self._worker_count)
        future = pool.submit(task.run, device, None, cancelled, report_progress)
        self._assignments[future] = device
        return future


class DaskBackend:
    """Each chunk travels inside its task, so the scheduler can run it again if its worker dies."""

    def __init__(self, client: Any, device: Any) -> None:
        if isinstance(device, jax.Device):
            raise InputError('on a cluster, device must be "cpu", "gpu" or None')
        self._client = client
        self.platform, self._memory = client.submit(_describe_worker, device, pure=False).result()
        self.profile = devices.get_profile(self.platform)

    def count_workers(self) -> int:
        """Two tasks are kept queued for each present worker."""
        return 2 * self.count_devices()

    def count_devices(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def get_memory_per_worker(self) -> int:
        return self._memory

    def submit(
        self, task: AttemptTask, cancelled: threading.Event, report_progress: Callable
    ) -> Future:
        # Dask's own executor never resolves a task that is lost while it is fetched, then fails.
        remote = self._client.submit(_run_on_worker, task, self.platform, pure=False)
        future: Future = Future()
        future.add_done_callback(lambda done: remote.cancel() if done.cancelled() else None)
        remote.add_done_callback(partial(_copy_outcome, future))
        return future


def is_worker_death(error: Exception) -> bool:
    """Whether Dask gave up on a task because the workers that ran it died."""
    distributed = sys.modules.get("distributed")
    return distributed is not None and isinstance(error, distributed.KilledWorker)


def connect_to_scheduler(address: str) -> Any:
    """A client of the Dask scheduler at `address`."""
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError('a cluster needs the "dask" extra of jaxmix') from error
    try:
        return Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}") from error


def _restore_local_backend(device_ids: list[devices.DeviceId]) -> LocalBackend:
    return LocalBackend(list(map(devices.get_device, device_ids)))


def _describe_worker(device: str | None) -> tuple[str, int]:
    first = devices.select_devices(device, prefer_gpu=True)[0]
    return first.platform, devices.get_free_memory(first)


def _copy_outcome(future: Future, remote: Any) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(remote.result())
        except Exception as error:
            future.set_exception(error)


def _run_on_worker(task: AttemptTask, platform: str) -> AttemptResult:
    return task.run(devices.select_devices(platform)[0], thread_count=1)
