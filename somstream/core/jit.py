"""A Numba decorator whose disk cache key covers the kernel's dependencies.

Numba invalidates its cache only when the kernel's own file changes, although it inlines functions and constants from
other files. A stale kernel gives wrong results or corrupts memory. Each kernel is therefore cached under a name that
includes a hash of every somstream module that its module imports, directly or not. Only top-level absolute imports
(`from somstream.x import y`) are followed.
"""

import logging
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import event
from numba.extending import register_jitable

from somstream.core.numba_adapter import KernelCompiler, LinkOnlyCompiler, enable_caching

log = logging.getLogger(__name__)

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_IMPORT_PATTERN = re.compile(rb"^from somstream\.([\w.]+) import", re.MULTILINE)
# With NumPy's error model, a division by zero raises nothing, which saves a branch at each division.
_KERNEL_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": KernelCompiler}
_SUBROUTINE_OPTIONS = _KERNEL_OPTIONS | {"_nrt": False, "no_cpython_wrapper": True, "pipeline_class": LinkOnlyCompiler}

_kernels: list[Any] = []


class _CompilationListener(event.Listener):
    """Logs the first compilation in a process, which would otherwise look like a hang."""

    has_logged = False

    def on_start(self, compile_event: event.Event) -> None:
        if not self.has_logged and compile_event.data["dispatcher"].py_func.__module__.startswith("somstream."):
            self.has_logged = True
            log.info("Compiling numeric kernels. This takes up to a minute, once after each install")

    def on_end(self, compile_event: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationListener())


def compile_kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile `function` on its first call. Use it as a decorator, with or without `options` for `numba.njit`."""
    if function is None:
        return partial(compile_kernel, **options)
    function.__qualname__ += f"_{_compute_source_hash(Path(function.__code__.co_filename)):08x}"
    kernel = njit(**_KERNEL_OPTIONS | options)(function)
    # On a read-only file system, the kernel compiles at each start.
    with suppress(RuntimeError):
        enable_caching(kernel)
    _kernels.append(kernel)
    return kernel


def compile_in_place_kernel(function: Callable[..., Any]) -> Any:
    """Compile a kernel that allocates no array. It needs no reference counting, which is slow to compile and to run."""
    return compile_kernel(function, _nrt=False)


def compile_subroutine(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile `function` as part of the kernels that call it, which takes less time than `compile_kernel`.

    It cannot allocate arrays unless `options` has `_nrt=True`.
    """
    register = register_jitable(**_SUBROUTINE_OPTIONS | options)
    return register(function) if function else register


def has_loaded_kernels() -> bool:
    """Return whether this process has compiled any kernel, or read one from the cache."""
    return any(kernel.signatures for kernel in _kernels)


@cache
def _compute_source_hash(path: Path) -> int:
    visited: set[Path] = set()
    pending = {path}
    while pending:
        visited |= pending
        pending = {imported for source_path in pending for imported in _scan_source(source_path)[1]} - visited
    return sum(_scan_source(source_path)[0] for source_path in visited) % 2**32


@cache
def _scan_source(path: Path) -> tuple[int, list[Path]]:
    """Return a file's checksum and the somstream files that it imports. A package stands for all of its modules."""
    source = path.read_bytes()
    imported_paths: list[Path] = []
    for module_name in _IMPORT_PATTERN.findall(source):
        module_path = _PACKAGE_DIRECTORY.joinpath(*module_name.decode().split("."))
        imported_paths += module_path.glob("*.py") if module_path.is_dir() else [module_path.with_suffix(".py")]
    return zlib.crc32(source), imported_paths
