"""The state of a chunk of data sets, and the interface by which stages run on it.

A workspace holds named fields: pytrees whose arrays have a leading data-set axis. A stage runs on
the data sets at an index. It reads some fields, writes others, and may return small results to the
host, which decides what runs next.
"""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import CancelledError
from enum import Enum
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmix.execution.devices import DeviceProfile

INFO = "info"
"""The name of the output that is returned to the host."""


class Scope(Enum):
    """What one call of a stage's function handles."""

    BATCH = "batch"
    """Arrays with a leading data-set axis, in NumPy or JAX."""
    DATASET = "dataset"
    """One data set, in JAX."""
    PART = "part"
    """As DATASET, for one entry along the second axis of the first input and of the outputs."""


class Stage(NamedTuple):
    function: Callable
    scope: Scope
    outputs: tuple[str, ...]
    static_options: tuple[tuple[str, Hashable], ...]

    def call(self, inputs: list, dynamic_options: dict[str, Any]) -> tuple:
        """One result for each of `outputs`."""
        result = self.function(*inputs, **dict(self.static_options), **dynamic_options)
        return (result,) if len(self.outputs) == 1 else tuple(result)

    def describe(self) -> str:
        return f"{self.function.__name__}({self.static_options}, {len(self.outputs)})"

    def get_key(self) -> Hashable:
        """Stages that differ only in the names of their fields share a program."""
        return *self[:2], tuple(name == INFO for name in self.outputs), self.static_options


class Workspace:
    def __init__(
        self, dataset_count: int, device: Any, profile: DeviceProfile, cancelled: threading.Event
    ) -> None:
        self.dataset_count, self.device, self.profile = dataset_count, device, profile
        self.fields: dict[str, Any] = {}
        self._cancelled = cancelled

    def set_field(self, name: str, value: Any) -> None:
        """From a pytree of NumPy arrays with a row for every data set."""
        raise NotImplementedError

    def get_call_sizes(self, dataset_count: int) -> list[tuple[int, int]]:
        """The capacity and width of each set of programs that stages on so many data sets use."""
        raise NotImplementedError

    def create_dry_run(self, width: int) -> "Workspace":
        """A workspace of one data set that starts compiling each stage, and returns zeros for it.

        A stage's successor is known only once it has run, so a real workspace compiles one stage
        at a time. A dry run beforehand lets them compile in parallel.
        """
        raise NotImplementedError

    def get_field(self, name: str, index: np.ndarray) -> Any:
        """A NumPy copy of the rows at `index`."""
        return jax.tree.map(np.array, self.run(_identity, index, [name], [INFO]))

    def run(
        self,
        function: Callable,
        index: np.ndarray,
        inputs: Sequence[Any],
        outputs: list[str],
        scope: Scope = Scope.BATCH,
        /,
        **options: Any,
    ) -> Any:
        """Run a stage on the data sets at `index`, which is increasing and not empty.

        Args:
            inputs: Names of fields, or arrays with a row for every data set.
            outputs: A field for each of the function's results. Rows outside `index` keep their
                values, unless the field's shapes change.
            options: Keyword arguments. NumPy values are run-time arguments, and others are static.

        Returns:
            The output named `INFO`, if any, in NumPy with a row for each entry of `index`.
        """
        if self._cancelled.is_set():
            raise CancelledError
        dynamic = {name: value for name, value in options.items() if _is_dynamic(value)}
        static = tuple((name, value) for name, value in options.items() if name not in dynamic)
        return self._run_stage(
            Stage(function, scope, tuple(outputs), static), index, list(inputs), dynamic
        )

    def _run_stage(
        self, stage: Stage, index: np.ndarray, inputs: list, dynamic_options: dict[str, Any]
    ) -> Any:
        raise NotImplementedError


def get_signature(tree: Any, dropped_axes: int = 0) -> Hashable:
    """Equal for pytrees with the same structure, dtypes, and shapes after the `dropped_axes`."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple([(leaf.shape[dropped_axes:], leaf.dtype) for leaf in leaves])


def _is_dynamic(value: Any) -> bool:
    first = value[0] if isinstance(value, tuple) and value else value
    return isinstance(first, np.generic | np.ndarray)


def _identity(value: Any) -> Any:
    return value
