"""Import a library that belongs to an optional extra."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from somstream.core.errors import SomstreamError

_ANALYSIS_MODULES = ("matplotlib", "pandas")


def import_extra(module_name: str, extra_name: str, purpose: str) -> Any:
    """Return the module, or raise an error that names `purpose` and the extra to install."""
    try:
        return import_module(module_name)
    except ImportError as error:
        raise SomstreamError(
            f'{purpose} requires the "{extra_name}" extra ({error}). In the clone, run: pip install ".[{extra_name}]"'
        ) from None


def require_analysis_extra(purpose: str) -> None:
    """Raise the error of `import_extra` unless the extra is installed. Its slow imports are left to their users."""
    for module_name in _ANALYSIS_MODULES:
        if find_spec(module_name) is None:
            import_extra(module_name, "analysis", purpose)
