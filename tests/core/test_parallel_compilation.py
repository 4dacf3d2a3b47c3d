import json
import os
import subprocess
import sys

_TWO_KERNELS = """
import numpy as np
from somstream.core.jit import compile_kernel
from somstream.core.parallel_compilation import compile_kernels

@compile_kernel
def count_rows(records):
    return records[0].row_count

@compile_kernel
def double_count(count):
    return 2 * count

def call_kernels():
    assert double_count(count_rows(np.full(1, 3, [("row_count", np.int64)]))) == 6

if __name__ == "__main__":
    from kernels import call_kernels

    compile_kernels(call_kernels)
"""
_UNGUARDED_SCRIPT = """
from kernels import call_kernels, double_count
from somstream.core.parallel_compilation import fill_empty_cache

with open(__file__ + ".log", "a") as log, fill_empty_cache("kernels"):
    call_kernels()
    print(len(double_count.stats.cache_hits), file=log)
"""
_WATER_TRACE = """
import json
from somstream.core import jit
from somstream.core.parallel_compilation import trace_kernel_calls
from somstream.water.config.stream import WaterConfig
from somstream.water.precompile import call_default_kernels
from somstream.water.stream import open_pipeline

config = WaterConfig.model_validate({"scale": "estuary", "variables": {"chl": "ug/L", "sal": "psu", "do": "mg/L"}})
traced_calls = trace_kernel_calls(call_default_kernels)
open_pipeline("bay", config)
loaded_calls = [(kernel, signature) for kernel in jit._kernels for signature in kernel.signatures]
print(json.dumps([len(loaded_calls), [call[0].__name__ for call in set(loaded_calls) ^ set(traced_calls)]]))
"""


def test_other_processes_compile_later_kernels_without_rerunning_the_script(tmp_path):
    (tmp_path / "kernels.py").write_text(_TWO_KERNELS)
    environment = os.environ | {"NUMBA_NUM_THREADS": "2"}
    (tmp_path / "script.py").write_text(_UNGUARDED_SCRIPT)
    subprocess.run([sys.executable, tmp_path / "script.py"], env=environment, check=True)
    assert (tmp_path / "script.py.log").read_text() == "1\n"


def test_trace_finds_the_argument_types_of_every_water_kernel():
    loaded_count, differing_names = json.loads(subprocess.check_output([sys.executable, "-c", _WATER_TRACE]))
    assert loaded_count > 20
    assert differing_names == []
