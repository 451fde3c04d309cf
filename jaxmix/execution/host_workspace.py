"""A workspace in host memory, for CPUs.

Batch stages run in NumPy. Compiled stages take a few data sets in turn in each call. Independent
calls run on threads, which scale where XLA's own threading does not.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmix.arrays import concatenate_datasets, count_bytes, take_datasets
from jaxmix.execution.devices import DeviceProfile, map_calls
from jaxmix.execution.packing import Packed, get_packed_type, pack_arrays, unpack_arrays
from jaxmix.execution.programs import (
    TracedFunction,
    compile_in_background,
    get_program,
    get_type,
    trace_function,
    use_device,
)
from jaxmix.execution.workspace import INFO, Scope, Stage, Workspace, get_signature

BYTES_PER_CALL = 2**20
MAX_DATASETS_PER_NUMPY_CALL = 64
MAX_LANES = 16
"""The data sets or parts in a compiled call. Their number depends only on the stage's shapes, so a
data set meets the same machine code in any batch."""


class LoopProgram(NamedTuple):
    executable: Callable
    lane_count: int
    input_types: list[jax.ShapeDtypeStruct]
    traced: TracedFunction


class HostWorkspace(Workspace):
    def __init__(
        self,
        dataset_count: int,
        device: Any,
        profile: DeviceProfile,
        cancelled: threading.Event,
        thread_count: int,
    ) -> None:
        super().__init__(dataset_count, device, profile, cancelled)
        self._thread_count = thread_count
        self._writable_fields: set[str] = set()
        """The others may share memory with another field, a program's result or the caller."""

    def set_field(self, name: str, value: Any) -> None:
        # With one memory layout, NumPy sums in the same order whatever the batch.
        self.fields[name] = jax.tree.map(np.ascontiguousarray, value)
        self._writable_fields.discard(name)

    def _run_stage(
        self, stage: Stage, index: np.ndarray, inputs: list, dynamic_options: dict[str, Any]
    ) -> Any:
        values = [self.fields[name] if isinstance(name, str) else name for name in inputs]
        run = self._run_numpy if stage.scope is Scope.BATCH else self._run_compiled
        results = dict(zip(stage.outputs, run(stage, index, values, dynamic_options), strict=True))
        info = results.pop(INFO, None)
        for name, value in results.items():
            self._store_rows(name, index, value)
        return info

    def _store_rows(self, name: str, index: np.ndarray, value: Any) -> None:
        if len(index) == self.dataset_count:
            return self.set_field(name, value)
        if get_signature(self.fields.get(name), 1) != get_signature(value, 1):
            shape = (self.dataset_count,)
            self.fields[name] = jax.tree.map(
                lambda a: np.empty(shape + a.shape[1:], a.dtype), value
            )
        elif name not in self._writable_fields:
            self.fields[name] = jax.tree.map(np.array, self.fields[name])
        self._writable_fields.add(name)
        for array, rows in zip(*map(jax.tree.leaves, (self.fields[name], value)), strict=True):
            array[index] = rows

    def _run_numpy(self, stage: Stage, index: np.ndarray, values: list, options: dict) -> tuple:
        row_bytes = count_bytes(values) / self.dataset_count
        size = int(np.clip(BYTES_PER_CALL // row_bytes, 1, MAX_DATASETS_PER_NUMPY_CALL))

        def call(rows: np.ndarray) -> tuple:
            inputs = (
                values
                if len(rows) == self.dataset_count
                else take_datasets(values, _as_slice(rows))
            )
            # Overflow and invalid values occur at bad starts, and are handled as values.
            with np.errstate(all="ignore"):
                return stage.call(inputs, options)

        pieces = [index[start : start + size] for start in range(0, len(index), size)]
        return concatenate_datasets(map_calls(call, pieces, self._thread_count))

    def _run_compiled(self, stage: Stage, index: np.ndarray, values: list, options: dict) -> tuple:
        part_count, split_count = 1, 0
        if stage.scope is Scope.PART:
            split_count, part_count = len(parts := jax.tree.leaves(values[0])), parts[0].shape[1]
        leaves, structure = jax.tree.flatten(values)
        leaves[:split_count] = (
            a.reshape(len(a) * part_count, *a.shape[2:]) for a in leaves[:split_count]
        )
        key = (
            stage.get_key(),
            structure,
            get_signature(leaves, 1),
            get_signature(options),
            self.device,
        )
        with use_device(self.device):
            program = get_program(
                key, lambda: self._build_program(stage, structure, leaves, options)
            )

        def call(lanes: np.ndarray) -> Packed:
            padded = np.resize(lanes, program.lane_count)
            own, shared = _as_slice(padded), _as_slice(padded // part_count)
            arrays = [a[own if i < split_count else shared] for i, a in enumerate(leaves)]
            return self._call_program(program, arrays, len(lanes), options)

        lanes = (index[:, None] * part_count + np.arange(part_count)).ravel()
        size = min(program.lane_count, -(-len(lanes) // self._thread_count))
        pieces = [lanes[start : start + size] for start in range(0, len(lanes), size)]
        packed = concatenate_datasets(map_calls(call, pieces, self._thread_count))
        results = unpack_arrays(packed, program.traced.result_types)
        if stage.scope is Scope.PART:
            results = [a.reshape(len(index), part_count, *a.shape[1:]) for a in results]
        return program.traced.result_structure.unflatten(results)

    def _call_program(
        self, program: LoopProgram, arrays: list, lane_count: int, options: dict
    ) -> Packed:
        packed = pack_arrays(arrays, program.input_types)
        with use_device(self.device):
            results = program.executable(packed, lane_count, options)
        return jax.tree.map(lambda result: np.asarray(result)[:lane_count], results)

    def get_call_sizes(self, dataset_count: int) -> list[tuple[int, int]]:
        return [(1, 1)]

    def create_dry_run(self, width: int) -> Workspace:
        return HostDryRunWorkspace(1, self.device, self.profile, self._cancelled, 1)

    def _build_program(
        self, stage: Stage, structure: Any, leaves: list, options: dict
    ) -> LoopProgram:
        types, option_types = [get_type(a, (), 1) for a in leaves], jax.tree.map(get_type, options)
        arguments: tuple = structure.unflatten(types), option_types
        traced = trace_function(
            stage.call, stage.describe(), arguments, "cpu", self.profile.use_barriers
        )
        lane_bytes = count_bytes([types, traced.result_types])
        lane_count = min(1 << max(BYTES_PER_CALL // lane_bytes, 1).bit_length() - 1, MAX_LANES)

        def run_lanes(inputs: Packed, count: jax.Array, options: dict) -> Packed:
            def run_lane(lane: jax.Array | int) -> Packed:
                arrays = unpack_arrays(take_datasets(inputs, lane), types)
                results = traced.call(*arrays, *jax.tree.leaves(options))
                return pack_arrays(results, traced.result_types)

            def store_lane(lane: jax.Array, results: Packed) -> Packed:
                return jax.tree.map(lambda old, new: old.at[lane].set(new), results, run_lane(lane))

            if lane_count == 1:
                return take_datasets(run_lane(0), None)
            result_type = get_packed_type(traced.result_types, lane_count)
            initial = jax.tree.map(lambda t: jnp.zeros(t.shape, t.dtype), result_type)
            return jax.lax.fori_loop(0, count, store_lane, initial)

        run_lanes.__name__ = stage.function.__name__
        arguments = get_packed_type(types, lane_count), 0, option_types
        return LoopProgram(
            compile_in_background(run_lanes, arguments, self.device), lane_count, types, traced
        )


class HostDryRunWorkspace(HostWorkspace):
    """NumPy stages do run, since they need no compilation."""

    def _call_program(
        self, program: LoopProgram, arrays: list, lane_count: int, options: dict
    ) -> Packed:
        result_type = get_packed_type(program.traced.result_types, lane_count)
        return jax.tree.map(lambda t: np.zeros(t.shape, t.dtype), result_type)


def _as_slice(index: np.ndarray) -> np.ndarray | slice:
    """A slice if `index` is a range, which makes indexing with it a view."""
    return slice(index[0], index[-1] + 1) if (index[1:] - index[:-1] == 1).all() else index
