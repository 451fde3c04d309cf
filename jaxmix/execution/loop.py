"""The host loop: buckets data sets by shape, runs attempts on chunks, and requeues the failures."""

import threading
from collections import defaultdict
from collections.abc import Generator, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from jaxmix.errors import InputError
from jaxmix.execution.attempt import PILOT_ATTEMPT, AttemptResult, OutputConfig, get_first_attempt
from jaxmix.execution.backends import AttemptTask, DaskBackend, LocalBackend, is_worker_death
from jaxmix.execution.chunks import Chunk, ChunkQueue, QueueKey, estimate_memory
from jaxmix.execution.context import ProgressCallback, ignore_progress
from jaxmix.execution.preparation import Failure, PreparedBatch, prepare_datasets
from jaxmix.execution.programs import is_out_of_memory
from jaxmix.execution.sampling import count_stored_draws
from jaxmix.inference.config import ENGINE_CONFIG, SamplerConfig
from jaxmix.model.specification import Specification
from jaxmix.posterior.batch import PosteriorBatch

NO_DENSITY_MESSAGE = "the priors give these data no probability; check their units"
WORKER_DEATH_MESSAGE = "every worker that fitted this data set died; see the workers' logs"
MAX_STORED_VALUES = 400_000_000
"""Draws times parameters, for one data set."""


@dataclass(frozen=True)
class ChunkConfig:
    gpu_capacities: tuple[int, ...] = (1, 16, 256, 1024, 4096)
    """Few, because each has its own compiled programs."""
    cpu_pilot_size: int = 256
    cpu_size: int = 32
    """Results reach the progress bar and the disk a chunk at a time."""
    cpu_chunk_bytes: int = 2**27
    max_queued_bytes: int = 2**28
    """Beyond this, partial chunks run before more data are read."""
    cpu_read_ahead: int = 1024


CHUNK_CONFIG = ChunkConfig()


class BatchRun:
    """Fits the data sets `names[index]`, whose seeds are `seeds[index]`.

    Args:
        groups: Each is a model, and the index of its data sets. The models differ at most in
            their likelihood.
    """

    def __init__(
        self,
        groups: list[tuple[Specification, np.ndarray]],
        datasets: Mapping,
        names: Sequence[Hashable],
        seeds: np.ndarray,
        options: SamplerConfig,
        output: OutputConfig,
        backend: LocalBackend | DaskBackend,
        report_progress: ProgressCallback = ignore_progress,
    ) -> None:
        self._seeds, self._options, self._output, self._backend = seeds, options, output, backend
        self._report_progress, self._config, self._dataset_count = (
            report_progress,
            CHUNK_CONFIG,
            sum(len(index) for _, index in groups),
        )
        self._is_vectorized = backend.profile.is_vectorized
        step = (
            max(self._config.gpu_capacities) if self._is_vectorized else self._config.cpu_read_ahead
        )
        self._prepare = partial(
            prepare_datasets, datasets=datasets, names=names, sizes=backend.profile.sizes, step=step
        )
        self._model = groups[0][0]
        self._source: Iterator[PreparedBatch | Failure] | None = chain.from_iterable(
            self._prepare(model, index=index) for model, index in groups
        )
        self._queues: dict[QueueKey, ChunkQueue] = defaultdict(ChunkQueue)
        self._buckets: dict[Hashable, int] = {}
        self._capacities: dict[Hashable, int] = {}
        self._suspects: list[tuple[QueueKey, Chunk]] = []
        """Halves of chunks that raised an error. They stay apart, to isolate its data set."""
        self._isolated: list[tuple[QueueKey, Chunk]] = []
        """Data sets whose workers died. Each runs when nothing else does."""
        self._isolated_future: Future | None = None
        self._running: dict[Future, tuple[QueueKey, AttemptTask]] = {}
        self._cancelled = threading.Event()

    def run(self) -> Generator[PosteriorBatch | Failure, None, None]:
        """Yields results as their chunks finish. Closing the generator stops the work."""
        try:
            yield from self._submit_tasks()
            while self._running:
                done, _ = wait(self._running, return_when=FIRST_COMPLETED)
                results = [
                    r for future in done for r in self._collect(future, *self._running.pop(future))
                ]
                # The workers get their next tasks before the caller processes the results.
                yield from [*self._submit_tasks(), *results]
        finally:
            self._cancelled.set()
            for future in self._running:
                future.cancel()

    def _submit_tasks(self) -> Iterator[Failure]:
        worker_count = self._backend.count_workers()
        while len(self._running) < worker_count:
            selected = self._suspects.pop() if self._suspects else self._select_chunk(worker_count)
            if selected is not None:
                self._submit(*selected)
            elif self._source is None or self._is_backlogged():
                break
            elif (prepared := next(self._source, None)) is None:
                self._source = None
            else:
                yield from self._enqueue(prepared)
        if self._isolated and not self._running:
            self._isolated_future = self._submit(*self._isolated.pop())

    def _submit(self, key: QueueKey, chunk: Chunk) -> Future:
        capacity = max(self._capacities[key.bucket], chunk.size)
        task = AttemptTask(chunk, key, capacity, self._options, self._output)
        future = self._backend.submit(task, self._cancelled, self._report_progress)
        self._running[future] = key, task
        return future

    def _is_backlogged(self) -> bool:
        return (
            sum(queue.byte_count for queue in self._queues.values()) > self._config.max_queued_bytes
        )

    def _select_chunk(self, worker_count: int) -> tuple[QueueKey, Chunk] | None:
        """A full chunk, or a partial one if no more data will join it soon."""
        keys = sorted(
            (k for k, queue in self._queues.items() if queue.size), key=lambda k: -k.attempt_index
        )
        sizes = {key: self._get_chunk_size(key, worker_count) for key in keys}
        ready = [key for key in keys if self._queues[key].size >= sizes[key]]
        if not ready and (self._source is None or self._is_backlogged()):
            # A GPU takes as long over a few data sets as over hundreds, so failures are pooled.
            upstream = [*keys, *(key for key, _ in self._running.values())] * self._is_vectorized
            ready = [key for key in keys if not any(other.precedes(key) for other in upstream)]
        return (ready[0], self._queues[ready[0]].pop(sizes[ready[0]])) if ready else None

    def _get_chunk_size(self, key: QueueKey, worker_count: int) -> int:
        capacity = self._capacities[key.bucket]
        if self._is_vectorized:
            return capacity
        limit = (
            self._config.cpu_pilot_size
            if key.attempt_index == PILOT_ATTEMPT
            else self._config.cpu_size
        )
        return min(capacity, limit, -(-self._dataset_count // worker_count))

    def _enqueue(self, prepared: PreparedBatch | Failure) -> Iterator[Failure]:
        if isinstance(prepared, Failure):
            yield prepared
            return
        (index, problem), options = prepared, self._options
        requested = options.chains * options.draws if options.draws else options.ess
        if requested * problem.target.transform.dimension > MAX_STORED_VALUES:
            message = f"draws times parameters must be at most {MAX_STORED_VALUES:,}; ask for fewer"
            yield Failure(index, InputError(message))
            return
        bucket = self._buckets.setdefault(problem.get_bucket_key(), len(self._buckets))
        if bucket not in self._capacities:
            draw_count = options.chains * count_stored_draws(options, ENGINE_CONFIG.sampling)
            memory = estimate_memory(problem, draw_count, self._is_vectorized)
            self._capacities[bucket] = self._choose_capacity(memory)
        self._start_chunk(bucket, options.precision, Chunk(index, self._seeds[index], problem))

    def _choose_capacity(self, bytes_per_dataset: int) -> int:
        if not self._is_vectorized:
            return max(1, self._config.cpu_chunk_bytes // bytes_per_dataset)
        limit = self._backend.get_memory_per_worker() // bytes_per_dataset
        share = -(-self._dataset_count // self._backend.count_devices())
        capacities = self._config.gpu_capacities
        sufficient = next((c for c in capacities if c >= share), capacities[-1])
        return min(sufficient, 1 << max(limit, 1).bit_length() - 1)

    def _start_chunk(self, bucket: Hashable, precision: str, chunk: Chunk) -> None:
        attempt_index = get_first_attempt(chunk.problem, self._options, ENGINE_CONFIG.pilot)
        key = QueueKey(bucket, precision, attempt_index, chunk.problem.overdispersed)
        self._queues[key].push(chunk._replace(retained=None))

    def _collect(
        self, future: Future, key: QueueKey, task: AttemptTask
    ) -> Iterator[PosteriorBatch | Failure]:
        chunk = task.chunk
        try:
            result: AttemptResult = future.result()
        except Exception as error:
            size = task.capacity if self._is_vectorized else chunk.size
            if is_out_of_memory(error) and size > 1:
                self._capacities[key.bucket] = min(self._capacities[key.bucket], size // 2)
                self._queues[key].push(chunk)
            elif is_worker_death(error) and future is not self._isolated_future:
                # Dask blames every task that was queued on the worker.
                self._isolated += [(key, chunk.take(slice(i, i + 1))) for i in range(chunk.size)]
            elif chunk.size > 1:
                halves = slice(chunk.size // 2), slice(chunk.size // 2, None)
                self._suspects += [(key, chunk.take(half)) for half in halves]
            else:
                cause = RuntimeError(WORKER_DEATH_MESSAGE) if is_worker_death(error) else error
                yield Failure(chunk.dataset_index, cause)
            return
        if len(result.retry_index):
            retry = chunk._replace(retained=None).take(result.retry_index)
            next_key = key._replace(attempt_index=key.attempt_index + 1)
            self._queues[next_key].push(retry._replace(retained=result.retained))
        if len(result.float64_index):
            self._start_chunk(key.bucket, "float64", chunk.take(result.float64_index))
        if len(index := np.sort(chunk.dataset_index[result.overdispersed_index])):
            for prepared in self._prepare(self._model.with_overdispersion(True), index=index):
                yield from self._enqueue(prepared)
        if len(result.impossible_index):
            yield Failure(
                chunk.dataset_index[result.impossible_index], InputError(NO_DENSITY_MESSAGE)
            )
        if (posterior := result.posterior) is not None:
            yield replace(posterior, dataset_index=chunk.dataset_index[posterior.dataset_index])
