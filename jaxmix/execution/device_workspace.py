"""A workspace in device memory, for GPUs.

Each stage is one compiled program: it gathers its data sets' rows, runs them side by side, and
scatters the results in place. Only `INFO` outputs leave the device.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmix.arrays import concatenate_datasets, take_datasets
from jaxmix.execution.devices import DeviceProfile
from jaxmix.execution.programs import (
    TracedFunction,
    compile_in_background,
    get_program,
    get_type,
    trace_function,
    use_device,
)
from jaxmix.execution.workspace import INFO, Scope, Stage, Workspace, get_signature

SMALL_CALL_DIVISOR = 16
MAX_SMALL_CALLS = 4
"""Every stage has two widths, which bounds the compile time: the capacity, and that over the
divisor. The second serves if it needs no more than this many calls."""


class VectorProgram(NamedTuple):
    executable: Callable
    output_types: dict[int, Any]
    """By output position, the shapes of each field."""
    allocators: dict[int, Callable]
    """Likewise, a program that creates the field."""
    info_type: Any


class DeviceWorkspace(Workspace):
    """Fields have `capacity` rows, so that chunks of different sizes share their programs."""

    def __init__(
        self,
        dataset_count: int,
        device: Any,
        profile: DeviceProfile,
        cancelled: threading.Event,
        capacity: int,
    ) -> None:
        super().__init__(dataset_count, device, profile, cancelled)
        self.capacity = capacity

    def set_field(self, name: str, value: Any) -> None:
        with use_device(self.device):
            self.fields[name] = jax.device_put(jax.tree.map(self._pad_rows, value), self.device)

    def _pad_rows(self, values: np.ndarray) -> np.ndarray:
        if len(values) == self.capacity:
            return values
        padded = np.zeros((self.capacity, *values.shape[1:]), values.dtype)
        padded[: len(values)] = values
        return padded

    def get_call_sizes(self, dataset_count: int) -> list[tuple[int, int]]:
        """The data sets that remain after the first rounds need the narrow programs too."""
        return [(self.capacity, self._choose_width(count)) for count in (dataset_count, 1)]

    def create_dry_run(self, width: int) -> Workspace:
        return DeviceDryRunWorkspace(self, width)

    def _choose_width(self, dataset_count: int) -> int:
        width = max(self.capacity // SMALL_CALL_DIVISOR, 1)
        return width if dataset_count <= MAX_SMALL_CALLS * width else self.capacity

    def _run_stage(
        self, stage: Stage, index: np.ndarray, inputs: list, dynamic_options: dict[str, Any]
    ) -> Any:
        width, outputs, infos = self._choose_width(len(index)), {}, []
        program, values = self._get_program(stage, inputs, dynamic_options, width)
        with use_device(self.device):
            for position, types in program.output_types.items():
                existing = self.fields.pop(stage.outputs[position], None)
                is_reusable = get_signature(existing) == get_signature(types)
                outputs[position] = existing if is_reusable else program.allocators[position]()
            for start in range(0, len(index), width):
                rows = index[start : start + width]
                arguments = values, np.resize(rows, width), len(rows), dynamic_options
                outputs, info = program.executable(outputs, *arguments)
                infos.append(info)
            self.fields |= {stage.outputs[position]: value for position, value in outputs.items()}
            return take_datasets(concatenate_datasets(jax.device_get(infos)), slice(len(index)))

    def _get_program(
        self, stage: Stage, inputs: list, options: dict[str, Any], width: int
    ) -> tuple[VectorProgram, list]:
        """Also returns its inputs. One that is also written is None, and travels as an output."""
        values = [self.fields[n] if isinstance(n, str) else self._pad_rows(n) for n in inputs]
        aliases = tuple(
            stage.outputs.index(name) if isinstance(name, str) and name in stage.outputs else None
            for name in inputs
        )
        signature = get_signature((values, options))
        key = stage.get_key(), signature, aliases, width, self.device, self.profile
        with use_device(self.device):
            program = get_program(
                key, lambda: self._build_program(stage, values, options, aliases, width)
            )
        return program, [v if a is None else None for v, a in zip(values, aliases, strict=True)]

    def _build_program(
        self, stage: Stage, values: list, options: dict, aliases: tuple, width: int
    ) -> VectorProgram:
        traced, capacity = self._trace_stage(stage, values, options, width), self.capacity
        results = traced.result_structure.unflatten(traced.result_types)
        output_types = {
            position: jax.tree.map(lambda t: get_type(t, (capacity,), 1), results[position])
            for position, name in enumerate(stage.outputs)
            if name != INFO
        }

        def run_rows(
            outputs: dict, inputs: list, rows: jax.Array, count: jax.Array, options: dict
        ) -> tuple:
            inputs = [v if a is None else outputs[a] for v, a in zip(inputs, aliases, strict=True)]
            gathered = [a.at[rows].get(mode="promise_in_bounds") for a in jax.tree.leaves(inputs)]
            results = traced.call(*gathered, *jax.tree.leaves(options))
            results = traced.result_structure.unflatten(results)
            # Padding lanes go to distinct rows beyond the end, and are dropped.
            rows = jnp.where(np.arange(width) < count, rows, capacity + np.arange(width))

            def scatter(field: jax.Array, new: jax.Array) -> jax.Array:
                return field.at[rows].set(new, mode="drop", unique_indices=True)

            outputs = {i: jax.tree.map(scatter, field, results[i]) for i, field in outputs.items()}
            return outputs, results[stage.outputs.index(INFO)] if INFO in stage.outputs else None

        run_rows.__name__ = stage.function.__name__
        inputs = [v if alias is None else None for v, alias in zip(values, aliases, strict=True)]
        input_types, option_types = jax.tree.map(get_type, (inputs, options))
        arguments = output_types, input_types, jax.ShapeDtypeStruct((width,), int), 0, option_types
        return VectorProgram(
            compile_in_background(run_rows, arguments, self.device, donate_argnums=0),
            output_types,
            {position: self._build_allocator(types) for position, types in output_types.items()},
            results[stage.outputs.index(INFO)] if INFO in stage.outputs else None,
        )

    def _trace_stage(self, stage: Stage, values: list, options: dict, width: int) -> TracedFunction:
        def run_dataset(inputs: list, options: dict) -> tuple:
            if stage.scope is not Scope.PART:
                return stage.call(inputs, options)
            # A GPU needs no parts, so there is exactly one.
            first = jax.tree.map(lambda a: a.squeeze(0), inputs[0])
            return jax.tree.map(lambda a: a[None], stage.call([first, *inputs[1:]], options))

        function = stage.call if stage.scope is Scope.BATCH else jax.vmap(run_dataset, (0, None))
        types = (
            jax.tree.map(lambda a: get_type(a, (width,), 1), values),
            jax.tree.map(get_type, options),
        )
        description = f"{stage.describe()} vectorized"
        return trace_function(
            function, description, types, self.device.platform, self.profile.use_barriers
        )

    def _build_allocator(self, types: Any) -> Callable:
        def allocate() -> Any:
            return jax.tree.map(lambda t: jnp.zeros(t.shape, t.dtype), types)

        key = "allocate", get_signature(types), self.device
        return get_program(key, lambda: compile_in_background(allocate, (), self.device))


class DeviceDryRunWorkspace(DeviceWorkspace):
    """Its fields are shapes, and start as those of `source`."""

    def __init__(self, source: DeviceWorkspace, width: int) -> None:
        super().__init__(1, source.device, source.profile, source._cancelled, source.capacity)
        self.fields, self._width = jax.tree.map(get_type, source.fields), width

    def set_field(self, name: str, value: Any) -> None:
        self.fields[name] = jax.tree.map(lambda a: get_type(a, (self.capacity,), 1), value)

    def _run_stage(
        self, stage: Stage, index: np.ndarray, inputs: list, dynamic_options: dict[str, Any]
    ) -> Any:
        program, _ = self._get_program(stage, inputs, dynamic_options, self._width)
        self.fields |= {stage.outputs[i]: types for i, types in program.output_types.items()}
        return jax.tree.map(
            lambda t: np.zeros((len(index), *t.shape[1:]), t.dtype), program.info_type
        )
