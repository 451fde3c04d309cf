"""Chunks of data sets that wait for an attempt, bucketed by shape."""

from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from jaxmix.arrays import concatenate_datasets, count_bytes, take_datasets
from jaxmix.execution.attempt import RetainedState
from jaxmix.inference.config import ENGINE_CONFIG
from jaxmix.inference.proposal import MAX_PROPOSAL_COMPONENTS
from jaxmix.model.batch import ProblemBatch
from jaxmix.model.binned_target import BinnedTarget


class Chunk(NamedTuple):
    """Every array has a leading data-set axis."""

    dataset_index: np.ndarray
    seed: np.ndarray
    problem: ProblemBatch
    retained: RetainedState | None = None

    @property
    def size(self) -> int:
        return len(self.dataset_index)

    def take(self, index: np.ndarray | slice) -> "Chunk":
        is_all = len(self.dataset_index[index]) == self.size
        return self if is_all else take_datasets(self, index)


class QueueKey(NamedTuple):
    bucket: Hashable
    precision: str
    attempt_index: int
    overdispersed: bool | str
    """As in the model."""

    def precedes(self, other: "QueueKey") -> bool:
        """Whether data sets that fail here can reach `other`."""
        if (self.overdispersed, other.overdispersed) == ("auto", True):
            return self.attempt_index <= 0
        ranks = [(key.precision == "float64", key.attempt_index) for key in (self, other)]
        return self.bucket == other.bucket and ranks[0] < ranks[1]


class ChunkQueue:
    """The data sets of one bucket that wait for the same attempt."""

    def __init__(self) -> None:
        self._chunks: deque[Chunk] = deque()
        self.size = self.byte_count = 0

    def push(self, chunk: Chunk) -> None:
        self._chunks.append(chunk)
        self.size, self.byte_count = self.size + chunk.size, self.byte_count + count_bytes(chunk)

    def pop(self, max_size: int) -> Chunk:
        taken, size = [], 0
        while self._chunks and size < max_size:
            chunk = self._chunks.popleft()
            if chunk.size > max_size - size:
                self._chunks.appendleft(chunk.take(slice(max_size - size, None)))
                chunk = chunk.take(slice(max_size - size))
            taken.append(chunk)
            size += chunk.size
        result = concatenate_datasets(taken)
        self.size, self.byte_count = self.size - size, self.byte_count - count_bytes(result)
        return result


def estimate_memory(problem: ProblemBatch, draw_count: int, is_vectorized: bool) -> int:
    """Roughly the bytes that one data set needs in a workspace, with `draw_count` stored draws.

    Temporary arrays count only where all the data sets compute at once.
    """
    target, search = problem.target, ENGINE_CONFIG.search
    dimension, k = target.transform.dimension, target.transform.k
    matrix_count = 2 * search.max_starts + 2 * search.max_modes + 2 * MAX_PROPOSAL_COMPONENTS
    state = matrix_count * dimension**2 + 4 * draw_count * (dimension + 2)
    temporary = 0
    if is_vectorized:
        values = target.cell_count if isinstance(target, BinnedTarget) else target.sizes.row_block
        per_point = 4 * k * values * target.family.cost + 4 * MAX_PROPOSAL_COMPONENTS + dimension**2
        temporary = max(target.batch_size * per_point, 24 * draw_count * (dimension + 1), 4 * state)
    return 8 * (state + temporary) + 2 * count_bytes(problem) // len(target.sample_size)
