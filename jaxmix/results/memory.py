"""Fits a batch whose results stay in memory."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxmix.arrays import concatenate_datasets
from jaxmix.data.bins_batch import BinsBatch
from jaxmix.execution.attempt import OutputConfig
from jaxmix.execution.backends import LocalBackend
from jaxmix.execution.devices import select_devices
from jaxmix.execution.job import Job
from jaxmix.execution.preparation import Failure
from jaxmix.posterior.batch import PosteriorBatch
from jaxmix.results.batch import Batch, FitSource
from jaxmix.results.batch_summary import (
    create_failed_row,
    describe_error,
    label_summary,
    summarize_posteriors,
)
from jaxmix.results.fit import Fit, create_fit


class MemoryStore(FitSource):
    """Collects the results of `job`. Without `keep_draws`, draws are computed again on demand."""

    def __init__(
        self, job: Job, datasets: Mapping, names: Sequence[Hashable], keep_draws: bool
    ) -> None:
        is_immutable = isinstance(datasets, BinsBatch | _CachedDatasets)
        self.datasets = datasets if is_immutable else _CachedDatasets(datasets)
        # The batch may outlive a cluster, so it computes draws again on this machine.
        self.job = (
            job if job.device else replace(job, backend=LocalBackend(select_devices(None, True)))
        )
        self.names, self.keep_draws = names, keep_draws
        self._posteriors: list[PosteriorBatch] = []
        self._failures: list[Failure] = []
        self._location = np.zeros((len(names), 2), int)
        """Each data set's entry of `_posteriors`, and its row there."""

    def get_unfinished(self) -> np.ndarray:
        return np.arange(len(self.names))

    def add_result(self, result: PosteriorBatch | Failure) -> None:
        if isinstance(result, Failure):
            self._failures.append(result)
        else:
            self._location[result.dataset_index, 0] = len(self._posteriors)
            self._location[result.dataset_index, 1] = np.arange(len(result))
            self._posteriors.append(result if self.keep_draws else replace(result, draws=None))

    def close(self) -> None:
        """There is nothing to write."""

    def build_batch(self) -> Batch:
        by_terms = defaultdict(list)
        for posterior in sorted(self._posteriors, key=lambda p: p.dataset_index.min()):
            by_terms[posterior.terms, tuple(sorted(posterior.mean))].append(
                replace(posterior, draws=None)
            )
        model, options = self.job.model, self.job.options
        tables = [
            summarize_posteriors(concatenate_datasets(p), model, options) for p in by_terms.values()
        ]
        if self._failures:
            indices = [failure.dataset_index for failure in self._failures]
            messages = np.repeat(list(map(describe_error, self._failures)), list(map(len, indices)))
            tables.append(pd.DataFrame(create_failed_row(messages), np.concatenate(indices)))
        table = pd.concat(tables).sort_index() if tables else pd.DataFrame()
        return Batch(self.names, label_summary(table, self.names), self)

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return dict(zip(self.names, range(len(self.names)), strict=True))

    def get_fit(self, name: Hashable) -> Fit:
        if not self.keep_draws:
            return self.restore_draws([name]).get_fit(name)
        number, row = self._location[self._positions[name]]
        return create_fit(self.job, self.datasets[name], self._posteriors[number], row)

    def restore_draws(self, names: Sequence[Hashable]) -> "MemoryStore":
        if self.keep_draws:
            return self
        store = MemoryStore(self.job, self.datasets, names, keep_draws=True)
        index, new_position = self._locate_names(names)
        results = self.job.fit_datasets(self.datasets, self.names, index, OutputConfig())
        with closing(results):
            for result in results:
                if isinstance(result, Failure):
                    raise result.error
                store.add_result(replace(result, dataset_index=new_position[result.dataset_index]))
        return store

    def get_posteriors(self, names: Sequence[Hashable]) -> list[PosteriorBatch] | None:
        store = self.restore_draws(names)
        if len(names) != sum(map(len, store._posteriors)):
            return None
        _, position = store._locate_names(names)
        return [replace(p, dataset_index=position[p.dataset_index]) for p in store._posteriors]

    def _locate_names(self, names: Sequence[Hashable]) -> tuple[np.ndarray, np.ndarray]:
        """The index of each of `names` in this store, and the inverse map."""
        index = np.array(list(map(self._positions.__getitem__, names)), int)
        inverse = np.zeros(len(self.names), int)
        inverse[index] = np.arange(len(index))
        return index, inverse


class _CachedDatasets(Mapping[Hashable, Any]):
    """Keeps each data set as it was when it was fitted, whatever becomes of the user's mapping."""

    def __init__(self, source: Mapping) -> None:
        self._source, self._cache = source, dict[Hashable, Any]()

    def __reduce__(self) -> tuple:
        """The source may be a reader that cannot be pickled."""
        return _CachedDatasets, (self._cache,)

    def __getitem__(self, name: Hashable) -> Any:
        if name not in self._cache:
            self._cache[name] = self._source[name]
        return self._cache[name]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._source)

    def __len__(self) -> int:
        return len(self._source)
