"""The size of a bare install, and the time of its first `replay`, which compiles the kernels."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.daemon_services import STREAM_SECTION
from benchmarks.timing import ResultRow, print_table
from somstream.simulate.bay import bay_readings

PROJECT_DIRECTORY = Path(__file__).parents[1]
READING_COUNT = 10_000


def run():
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        environment_directory = directory / "venv"
        subprocess.run([sys.executable, "-m", "venv", environment_directory], check=True)
        empty_size_mb = measure_size_mb(environment_directory)
        subprocess.run([environment_directory / "bin/pip", "install", "--quiet", PROJECT_DIRECTORY], check=True)
        size_mb = measure_size_mb(environment_directory) - empty_size_mb
        first_time_s, second_time_s = measure_replay_times_s(environment_directory / "bin/somstream", directory)
    return [
        ResultRow(
            "A bare install",
            f"{size_mb:.0f} MB",
            target="600 MB",
            met=size_mb <= 600,
            method="The files that `pip install .` adds to a new virtual environment, with their bytecode",
        ),
        ResultRow(
            "The first `replay` after an install",
            f"{first_time_s:.0f} s; the second, {second_time_s:.1f} s",
            target="8 s",
            met=first_time_s <= 8,
            method=f"Wall time; {READING_COUNT:,} simulated readings",
        ),
    ]


def measure_size_mb(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file() and not path.is_symlink()) / 1e6


def measure_replay_times_s(executable, directory):
    pd.DataFrame(bay_readings(READING_COUNT)).to_csv(directory / "readings.csv", index=False)
    (directory / "bay.toml").write_text(STREAM_SECTION)
    durations_s = []
    for _ in range(2):
        start_time_s = time.perf_counter()
        command = [executable, "replay", "bay.toml", "readings.csv", "--out", "output"]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
        durations_s.append(time.perf_counter() - start_time_s)
    return durations_s


if __name__ == "__main__":
    print_table(run())
