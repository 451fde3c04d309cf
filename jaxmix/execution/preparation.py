"""Turns a collection of data sets into batches of arrays, a bounded number at a time."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxmix.data.bins import Bins
from jaxmix.data.bins_batch import BinArrays, BinsBatch, get_stacking_key
from jaxmix.errors import InputError
from jaxmix.model.batch import ProblemBatch, prepare_dataset, prepare_tables
from jaxmix.model.specification import Specification
from jaxmix.model.targets import EvaluationSizes

MAX_BINS_PER_STEP = 2**20


class Failure(NamedTuple):
    """Data sets that could not be fitted, by their positions in the collection."""

    dataset_index: np.ndarray
    error: Exception


class PreparedBatch(NamedTuple):
    dataset_index: np.ndarray
    problem: ProblemBatch


def prepare_datasets(
    model: Specification,
    datasets: Mapping,
    names: Sequence[Hashable],
    index: np.ndarray,
    sizes: EvaluationSizes,
    step: int,
) -> Iterator[PreparedBatch | Failure]:
    """The data sets `names[index]`, reading at most `step` of them ahead.

    Tables are stacked and prepared as arrays. Other data sets need their design matrices, and are
    prepared singly. Whatever goes wrong with one data set affects no other.
    """
    if isinstance(datasets, BinsBatch):
        step = max(1, min(step, MAX_BINS_PER_STEP // datasets.count.shape[1]))
        for start in range(0, len(index), step):
            groups, invalid = datasets.split_tables(index[start : start + step])
            for group_index, arrays in groups:
                yield from _prepare_arrays(model, arrays, group_index, sizes)
            # Looking up an invalid table raises the error that describes it.
            yield from _prepare_each(model, datasets, names, invalid, sizes, step)
    else:
        yield from _prepare_each(model, datasets, names, index, sizes, step)


def _prepare_each(
    model: Specification,
    datasets: Mapping,
    names: Sequence[Hashable],
    index: np.ndarray,
    sizes: EvaluationSizes,
    step: int,
) -> Iterator[PreparedBatch | Failure]:
    stacks: dict[Hashable, dict[int, Bins]] = defaultdict(dict)
    table_count = bin_count = 0
    for number, position in enumerate(index.tolist(), 1):
        try:
            data = datasets[names[position]]
            if isinstance(data, Bins):
                stacks[get_stacking_key(data)][position] = data
                table_count, bin_count = table_count + 1, bin_count + len(data)
            else:
                yield PreparedBatch(np.array([position]), prepare_dataset(model, data, sizes))
        except Exception as error:
            yield Failure(np.array([position]), error)
        if table_count >= step or bin_count >= MAX_BINS_PER_STEP or number == len(index):
            for tables in stacks.values():
                arrays = BinArrays.from_bins(list(tables.values()))
                yield from _prepare_arrays(model, arrays, np.array(list(tables)), sizes)
            stacks, table_count, bin_count = defaultdict(dict), 0, 0


def _prepare_arrays(
    model: Specification, arrays: BinArrays, index: np.ndarray, sizes: EvaluationSizes
) -> list[PreparedBatch | Failure]:
    try:
        batches, errors = prepare_tables(model, arrays, sizes)
    except Exception as error:
        if isinstance(error, InputError) or len(index) == 1:
            return [Failure(index, error)]
        halves = np.array_split(np.arange(len(index)), 2)
        return [
            r
            for h in halves
            for r in _prepare_arrays(model, arrays.take_tables(h), index[h], sizes)
        ]
    failures = [Failure(index[[row]], error) for row, error in errors.items()]
    return [*failures, *(PreparedBatch(index[rows], problem) for rows, problem in batches)]
