"""Interleaved timing, and the result row that every benchmark reports."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"

# A child's peak memory starts at that of its parent, so a small intermediate process starts the command.
_USAGE_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


class ResultRow(NamedTuple):
    """`ours` and `peer` carry their units, and `peer` its name. `met` is None where there is no target."""

    work: str
    ours: str
    peer: str = ""
    ratio: float | None = None
    target: str = ""
    met: bool | None = None
    method: str = ""


def measure_best_times(
    calls: dict[str, Callable[[], object]], repeats: int = 5, clock: Callable[[], float] = time.process_time
) -> dict[str, float]:
    """Return each call's minimum time in seconds. Calls are interleaved, so that background load affects all alike."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(repeats):
        for name, call in calls.items():
            start = clock()
            call()
            best[name] = min(best[name], clock() - start)
    return best


def measure_command(*command: object) -> tuple[float, float]:
    """Run `command`, and return its CPU time in seconds and its peak memory in MB."""
    output = subprocess.check_output([sys.executable, "-c", _USAGE_SCRIPT, *map(str, command)], text=True)
    time_s, peak_kb = output.split()[-2:]
    return float(time_s), int(peak_kb) / 1024


def format_table(rows: list[ResultRow]) -> str:
    lines = ["| Work | somstream | Peer | Ratio | Target | Method |", "|---|---|---|---|---|---|"]
    for row in rows:
        ratio = "" if row.ratio is None else f"{row.ratio:,.0f}×" if row.ratio >= 100 else f"{row.ratio:.3g}×"
        target = row.target + {None: "", True: " (met)", False: " (**missed**)"}[row.met]
        lines.append(f"| {row.work} | {row.ours} | {row.peer} | {ratio} | {target} | {row.method} |")
    return "\n".join(lines)


def print_table(rows: list[ResultRow]) -> None:
    print(format_table(rows))
