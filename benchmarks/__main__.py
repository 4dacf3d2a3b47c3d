"""Runs the benchmarks, and writes their tables into docs/benchmarks.md.

python -m benchmarks [AREA]...
"""

import json
import os
import platform
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import ResultRow, format_table

AREAS = [
    "daemon",
    "daemon_idle",
    "endurance",
    "installation",
    "water",
    "revisions",
    "incidents",
    "estimates",
    "reports",
    "models",
    "models.predict",
    "models.fit",
    "fields",
    "stream_fields",
    "rasters",
    "meg_accuracy",
    "meg",
    "meg_speed",
    "meg_live",
    "console",
    "console_history",
]
PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
SINGLE_THREAD_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def measure_area(area):
    """Run one area in its own process, so that its imports and memory do not affect the next."""
    with TemporaryDirectory() as directory:
        path = Path(directory, "rows.json")
        subprocess.run(
            [sys.executable, "-m", "benchmarks", "--to", path, area],
            check=True,
            env=os.environ | SINGLE_THREAD_ENVIRONMENT,
        )
        return [ResultRow(*row) for row in json.loads(path.read_text())]


def describe_machine():
    name = platform.processor()
    if sys.platform == "linux":
        cpu_info = dict(re.findall(r"(.+?)\s*: (.+)", Path("/proc/cpuinfo").read_text()))
        # A virtual machine's processor may be named by its brand alone.
        if "cpu family" in cpu_info:
            frequency_ghz = float(cpu_info["cpu MHz"]) / 1000
            name = f"{cpu_info['model name']} (family {cpu_info['cpu family']}, {frequency_ghz:.1f} GHz)"
    return f"{os.cpu_count()} cores of {name}, {platform.system()}, Python {platform.python_version()}"


def main(arguments):
    if arguments[:1] == ["--to"]:
        rows = import_module(f"benchmarks.{arguments[2]}").run()
        Path(arguments[1]).write_text(json.dumps(rows, default=lambda number: number.item()))
        return
    if set(arguments) - set(AREAS):
        sys.exit(f"{__doc__}\nAreas: {', '.join(AREAS)}")
    for area in arguments or AREAS:
        print(f"Measuring {area}...", flush=True)
        text = f"{format_table(measure_area(area))}\n\nMachine: {describe_machine()}.\n"
        print(text, flush=True)
        before, rest = PAGE.read_text().split(f"<!-- {area} -->\n")
        PAGE.write_text(f"{before}<!-- {area} -->\n{text}<!-- end -->{rest.split('<!-- end -->', 1)[1]}")


if __name__ == "__main__":
    main(sys.argv[1:])
