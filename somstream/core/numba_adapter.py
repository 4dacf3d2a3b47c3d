"""The adapter for private members of Numba: a cache and compilers that skip redundant work, and call interception."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys
from numba.core.targetconfig import ConfigStack
from numba.core.typed_passes import NopythonRewrites


class _KernelLibrary(JITCodeLibrary):
    """Optimizes the linked module only, and not each function before that."""

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout


class _LinkOnlyLibrary(_KernelLibrary):
    """Holds LLVM code for other libraries to link in."""

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for function in self._shared_module.functions:
            if not function.is_declaration and function.linkage == function.linkage.external:
                function.linkage = "linkonce_odr"
        # LLVM generates no machine code for a function with this linkage.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"


class KernelCompiler(Compiler):
    """The `pipeline_class` of a function that Python calls."""

    library_class = _KernelLibrary

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = self.library_class(self.state.targetctx.codegen(), "kernel")
        self.state.library.enable_object_caching()

    def define_pipelines(self) -> list[Any]:
        # Numba compiles a callee again for each set of flags of its callers. These flags do not affect a callee.
        caller_flags = ConfigStack().top()
        caller_flags.no_cpython_wrapper = True
        caller_flags.release_gil = False
        caller_flags.forceinline = False
        pipelines = super().define_pipelines()
        for pipeline in pipelines:
            # This pass only fuses array expressions, which kernels avoid.
            pipeline.passes = [entry for entry in pipeline.passes if entry[0] is not NopythonRewrites]
            pipeline.finalize()
        return pipelines


class LinkOnlyCompiler(KernelCompiler):
    """The `pipeline_class` of a function that only compiled functions call. It must have no Python or C wrapper.

    Numba optimizes each function and generates its machine code, and then does both again in every caller, which links
    in its own copy. This compiler leaves both to the callers.
    """

    library_class = _LinkOnlyLibrary


class _KernelCache(FunctionCache):
    """Loads a kernel without importing all of Numba's implementations, which only a compilation needs."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)
        return None


def enable_caching(kernel: Any) -> None:
    """Give `kernel` a disk cache. Raise `RuntimeError` if no cache directory is writable."""
    kernel._cache = _KernelCache(kernel.py_func)


@contextmanager
def intercept_uncompiled_calls(handler: Callable[..., Any]) -> Iterator[None]:
    """In all threads, call `handler(kernel, *arguments)` instead of a kernel that is not loaded for those arguments."""
    Dispatcher._compile_for_args = lambda kernel, *arguments: partial(handler, kernel)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        del Dispatcher._compile_for_args  # type: ignore[attr-defined]
