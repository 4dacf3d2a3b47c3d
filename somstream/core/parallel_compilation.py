"""Fill an empty kernel cache with several processes.

Numba compiles a kernel at its first call, one after another, because a kernel's arguments are the results of earlier
ones. Each process here learns all argument types beforehand, by running the kernels as plain Python on a tiny input.
It then compiles those that no other process has locked. A kernel that this misses is compiled at its first call.
"""

import gc
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, Popen
from typing import Any

import numpy as np
from numba import config, typeof
from numba.core import event

from somstream.core.jit import has_loaded_kernels
from somstream.core.numba_adapter import intercept_uncompiled_calls

# The largest kernel takes a third of the time, so more processes would only use more memory.
_MAX_PROCESS_COUNT = 3

_KernelCall = tuple[Any, tuple[Any, ...]]


@contextmanager
def fill_empty_cache(module_name: str) -> Iterator[None]:
    """If the first kernel that the block needs is not cached, wait for processes that run the module `module_name`.

    That module must call `compile_kernels`.
    """
    with event.install_listener("numba:compile", _EmptyCacheListener(module_name)):
        yield


def trace_kernel_calls(call_kernels: Callable[[], None]) -> list[_KernelCall]:
    """Return each kernel that `call_kernels` calls, with its argument types. No kernel may be loaded in the process."""
    calls: dict[_KernelCall, None] = {}

    def interpret_kernel(kernel: Any, *arguments: Any) -> Any:
        calls[kernel, tuple(map(typeof, arguments))] = None
        # Vector instructions do not exist in plain Python. The outputs of such a kernel stay unset.
        with suppress(Exception):
            return kernel.py_func(*map(_enable_field_attributes, arguments))

    with intercept_uncompiled_calls(interpret_kernel), warnings.catch_warnings(action="ignore"), suppress(Exception):
        call_kernels()
    return list(calls)


class _EmptyCacheListener(event.Listener):
    """Runs the compiling processes if the first kernel that this process needs is not in the cache."""

    def __init__(self, module_name: str) -> None:
        self._module_name = module_name
        self._has_run = False

    def on_start(self, compile_event: event.Event) -> None:
        process_count = min(config.NUMBA_NUM_THREADS, _MAX_PROCESS_COUNT)  # type: ignore[attr-defined]
        is_cacheable = compile_event.data["dispatcher"].stats.cache_path is not None
        if self._has_run or has_loaded_kernels() or not is_cacheable or process_count == 1:
            return
        self._has_run = True
        command = [sys.executable, "-P", "-m", self._module_name]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        # Each process ends by itself. If one fails, the kernel's first call reports the error.
        with ExitStack() as stack:
            for _ in range(process_count):
                stack.enter_context(Popen(command, env=environment, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL))

    def on_end(self, compile_event: event.Event) -> None:
        pass


def compile_kernels(call_kernels: Callable[[], None]) -> None:
    """Compile the kernels that `call_kernels` calls, except those that another process is compiling."""
    from filelock import FileLock, Timeout

    gc.disable()
    # A kernel with more arguments takes longer, and starting with the longest balances the processes.
    calls = sorted(trace_kernel_calls(call_kernels), key=lambda call: -len(call[1]))
    locks = [FileLock(Path(kernel.stats.cache_path, f"{kernel.__qualname__}.lock")) for kernel, _ in calls]
    for (kernel, argument_types), lock in zip(calls, locks, strict=True):
        with suppress(Timeout), lock.acquire(blocking=False):
            kernel.compile(argument_types)
    # The processes of another stream may still be compiling.
    for lock in locks:
        lock.acquire()
        lock.release()


def _enable_field_attributes(argument: Any) -> Any:
    """Return a structured array as a record array, since kernels access fields as attributes."""
    return argument.view(np.recarray) if isinstance(argument, np.ndarray) and argument.dtype.names else argument
