"""Traces and compiles programs, and keeps the compiled ones that this process holds."""

import gc
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmix.arrays import allow_promotion
from jaxmix.execution import cache as disk_cache
from jaxmix.execution.devices import count_cores, get_thread_pool
from jaxmix.special import use_barriers

CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_enable_fast_min_max": True,
    # Each core has calls of its own, and handing small steps between threads doubles their time.
    "xla_cpu_multi_thread_eigen": False,
    # XLA's own loops are faster than its library's on arrays this small.
    "xla_cpu_experimental_ynn_fusion_type": "",
    # The first pass would remove barriers before fusion. The second splits short sums.
    "xla_disable_hlo_passes": "cse_barrier_expander,tree_reduction_rewriter",
}
GPU_OPTIONS: dict[str, Any] = {
    # In JAX 0.12 it fails to compile some cumulative sums inside fusions.
    "xla_gpu_experimental_enable_triton_scan": False,
}
MAX_MEMORY_MAPPINGS = 40_000
"""Each of a program's hundreds of kernels is mapped into memory by itself. Linux allows a process
about 65,000 mappings, and XLA crashes when they run out."""

_programs: OrderedDict[Hashable, Future] = OrderedDict()
_programs_lock = threading.Lock()
_trace_lock = threading.Lock()
"""Tracing holds the GIL anyway. It also imports BlackJAX, which is unsafe from two threads."""


class TracedFunction(NamedTuple):
    call: Callable[..., list]
    """From the leaves of the arguments to the leaves of the result."""
    result_structure: Any
    result_types: list[jax.ShapeDtypeStruct]


@contextmanager
def use_device(device: Any) -> Iterator[None]:
    """The engine's settings, for this thread only."""
    with jax.enable_x64(True), jax.default_device(device), allow_promotion():
        yield


def get_program[Program](key: Hashable, build: Callable[[], Program]) -> Program:
    """What `build` returned for `key`. Different keys are built concurrently."""
    with _programs_lock:
        if is_new := key not in _programs:
            if count_memory_mappings() > MAX_MEMORY_MAPPINGS:
                for _ in range(len(_programs) // 2):
                    _programs.popitem(last=False)
                gc.collect()
            _programs[key] = Future()
        _programs.move_to_end(key)
        future = _programs[key]
    if is_new:
        try:
            future.set_result(build())
        except BaseException as error:
            # A failure that would recur is kept, since isolating a bad data set repeats its calls.
            if not isinstance(error, Exception) or is_out_of_memory(error):
                _programs.pop(key, None)
            future.set_exception(error)
    return future.result()


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)


def count_memory_mappings() -> int:
    """0 where the system does not list them."""
    with suppress(OSError):
        return Path("/proc/self/maps").read_bytes().count(b"\n")
    return 0


def trace_function(
    function: Callable, description: str, arguments: tuple, platform: str, barriers: bool
) -> TracedFunction:
    """Trace `function` at `arguments`, a pytree of shapes, or load that trace from the disk cache.

    `description` must identify everything but the arguments that the trace depends on.
    """
    types, structure = jax.tree.flatten(arguments)
    result_structure = []

    def call_on_leaves(*leaves: jax.Array) -> list:
        token = use_barriers.set(barriers)
        try:
            results, result_tree = jax.tree.flatten(
                function(*jax.tree.unflatten(structure, leaves))
            )
        finally:
            use_barriers.reset(token)
        result_structure.append(result_tree)
        return results

    call_on_leaves.__name__ = description.partition("(")[0]
    jitted = jax.jit(call_on_leaves)
    # A user's distribution may hold code or attributes that no description covers.
    if disk_cache.active_directory is None or _has_foreign_node(structure):
        with _trace_lock:
            result_types = jitted.eval_shape(*types)
        return TracedFunction(jitted, result_structure[0], result_types)

    def export() -> tuple[bytearray, Any]:
        with _trace_lock:
            platforms = ["cpu"] if platform == "cpu" else None
            exported = jax.export.export(jitted, platforms=platforms)(*types)
        return exported.serialize(), result_structure[0]

    key = f"{description} {structure} {types} {platform} {barriers}"
    serialized, result_tree = disk_cache.get_cached_trace(key, export)
    exported = jax.export.deserialize(serialized)
    result_types = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in exported.out_avals]
    return TracedFunction(exported.call, result_tree, result_types)


def _has_foreign_node(structure: Any) -> bool:
    node = structure.node_data()
    if node is not None and node[0].__module__.partition(".")[0] not in ("builtins", "jaxmix"):
        return True
    return any(map(_has_foreign_node, structure.children()))


def compile_function(function: Callable, arguments: tuple, device: Any, **jit_options: Any) -> Any:
    """For `device`, at `arguments`, a pytree of shapes."""
    options = get_compiler_options(device.platform)
    with use_device(device):
        return jax.jit(function, **jit_options).lower(*arguments).compile(options)


def compile_in_background(
    function: Callable, arguments: tuple, device: Any, **jit_options: Any
) -> Callable:
    """`compile_function` on a thread. The first call of the result waits for it."""
    pool = get_thread_pool("compile", count_cores())
    task = partial(compile_function, function, arguments, device, **jit_options)
    future = pool.submit(task)

    def call(*values: Any) -> Any:
        nonlocal future
        if (error := future.exception()) is not None and is_out_of_memory(error):
            future = pool.submit(task)
        return future.result()(*values)

    return call


def get_type(array: Any, leading_shape: tuple[int, ...] = (), dropped_axes: int = 0) -> Any:
    """The shape and dtype of `array`, with its first `dropped_axes` replaced by `leading_shape`."""
    return jax.ShapeDtypeStruct((*leading_shape, *array.shape[dropped_axes:]), array.dtype)


def call_program(function: Callable, static: tuple, arguments: tuple, device: Any) -> Any:
    """`function(*static, *arguments)` as a compiled program, from NumPy arrays to NumPy arrays."""
    leaves, structure = jax.tree.flatten(arguments)
    leaves = list(map(np.asarray, leaves))

    def build() -> tuple[Any, Any]:
        types, description = list(map(get_type, leaves)), f"{function.__name__}{static}"
        traced = trace_function(
            partial(function, *static),
            description,
            jax.tree.unflatten(structure, types),
            device.platform,
            True,
        )
        return compile_function(traced.call, tuple(types), device), traced.result_structure

    with use_device(device):
        key = function, static, structure, tuple((a.shape, a.dtype) for a in leaves), device
        program, result_structure = get_program(key, build)
        return result_structure.unflatten(map(np.asarray, program(*leaves)))


@cache
def get_compiler_options(platform: str) -> dict[str, Any]:
    """Those that the installed XLA knows. No result depends on them, and versions differ."""

    def are_known(options: dict[str, Any]) -> bool:
        try:
            with jax.default_device(jax.local_devices(backend=platform)[0]):
                jax.jit(lambda: ()).lower().compile(options)
        except jax.errors.JaxRuntimeError:
            return False
        return True

    options = {"cpu": CPU_OPTIONS, "gpu": GPU_OPTIONS}.get(platform, {})
    if are_known(options):
        return options
    return {name: value for name, value in options.items() if are_known({name: value})}
