"""The process that compiles a share of the water stream's kernels. See `core/parallel_compilation.py`."""

from somstream.core.parallel_compilation import compile_kernels
from somstream.water.config.stream import WaterConfig
from somstream.water.stream import call_kernels


def call_default_kernels() -> None:
    """The types of the kernels' arguments do not depend on the config."""
    call_kernels("bay", WaterConfig.model_validate({"scale": "estuary", "variables": {"chl": "ug/L", "do": "mg/L"}}))


if __name__ == "__main__":
    compile_kernels(call_default_kernels)
