"""Keeps programs on disk, so that a later process need neither trace nor compile them.

The compiled code is in JAX's own cache, under the program's text. Tracing to that text takes as
long as the imports do, so it is kept too, under a description of all that it depends on.
"""

import hashlib
import os
import pickle
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
from platformdirs import user_cache_path

MAX_COMPILED_BYTES, MAX_TRACED_BYTES = 224 * 10**6, 32 * 10**6
_TRACED_LIBRARIES = ("jax", "jaxlib", "blackjax", "numpyro", "optax", "numpy", "scipy")

active_directory: Path | None = None


def cache_programs(folder: str | os.PathLike | None = None) -> Path:
    """Keep compiled programs on disk for later processes, and give the folder.

    That is `folder`, or the one that JAXMIX_CACHE names, or "jaxmix" in the user's cache folder.
    It stays under 256 MB, by dropping the programs that were used longest ago. This turns on JAX's
    persistent cache, so other programs that this process compiles are kept there too. If you have
    set JAX's cache directory yourself, compiled programs go there, and its settings stay.

    What is read from the cache is run, so a directory that others can write to is not used.
    """
    from jax.experimental.compilation_cache import compilation_cache

    global active_directory
    root = Path(folder or os.environ.get("JAXMIX_CACHE") or user_cache_path("jaxmix"))
    root = root.expanduser().absolute()
    for directory in (root, root / "programs", root / "traces"):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(directory):
            warnings.warn(
                f"others can write to {directory}, so it is not used as a cache", stacklevel=2
            )
            return root
    previous = None if active_directory is None else str(active_directory / "programs")
    if jax.config.jax_compilation_cache_dir in (None, previous):
        jax.config.update("jax_compilation_cache_max_size", MAX_COMPILED_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        compilation_cache.reset_cache()
        compilation_cache.set_cache_dir(str(root / "programs"))
    # An entry that cannot be read or written costs only time.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    active_directory = root
    return root


def _is_private(directory: Path) -> bool:
    """Windows has no such modes, and protects the user's own directories by other means."""
    status = directory.stat()
    return os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def get_cached_trace(description: str, trace: Callable[[], Any]) -> Any:
    """What `trace` gives, from the disk if this code has made it before under this description."""
    if active_directory is None:
        return trace()
    name = hashlib.sha256(_compute_code_digest() + description.encode()).hexdigest()
    path = active_directory / "traces" / f"{name}.trace"
    with suppress(OSError, zlib.error):
        result = pickle.loads(zlib.decompress(path.read_bytes()))
        path.touch()
        return result
    result = trace()
    with suppress(OSError):
        path.write_bytes(zlib.compress(pickle.dumps(result)))
        total = 0
        for other in sorted(path.parent.glob("*.trace"), key=os.path.getmtime, reverse=True):
            if (total := total + other.stat().st_size) > MAX_TRACED_BYTES:
                other.unlink()
    return result


@cache
def _compute_code_digest() -> bytes:
    digest = hashlib.sha256(str([metadata.version(name) for name in _TRACED_LIBRARIES]).encode())
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()
