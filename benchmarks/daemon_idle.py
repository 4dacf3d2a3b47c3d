"""The start of the daemon, and its CPU time and memory while idle."""

import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.daemon_services import (
    STREAM_SECTION,
    WARM_UP_COUNT,
    generate_readings,
    get_cpu_time_s,
    get_memory_mb,
    open_connection,
    run_services,
    warm_up_consumer,
)
from benchmarks.timing import ResultRow, print_table
from tests.support.requirements import wait_until
from tests.support.servers import Daemon, build_embedded_broker_section, run_somstream

REPEAT_COUNT = 5


def measure_median_wall_time_s(function):
    durations_s = []
    for _ in range(REPEAT_COUNT):
        start_time_s = time.perf_counter()
        function()
        durations_s.append(time.perf_counter() - start_time_s)
    return float(np.median(durations_s))


def measure_median_startup_time_s(config_path):
    durations_s = []
    for _ in range(REPEAT_COUNT):
        start_time_s = time.perf_counter()
        with Daemon(config_path).start_process() as daemon:
            wait_until(lambda: "bay is online" in daemon.log)
            durations_s.append(time.perf_counter() - start_time_s)
        daemon.log_path.unlink()
    return float(np.median(durations_s))


def measure_startup_and_idle(root_directory, scale):
    with (
        run_services(root_directory, use_embedded_broker=True) as (config_path, pid, influxdb),
        open_connection(config_path) as connection,
    ):
        readings = generate_readings(WARM_UP_COUNT, with_positions=True)
        initial_memory_mb = get_memory_mb(pid)
        warm_up_consumer(connection, influxdb, readings, 100)
        for arguments in (["--help"], ["check", config_path], ["status", config_path]):
            duration_s = measure_median_wall_time_s(partial(run_somstream, *arguments))
            yield ResultRow(
                f"`{arguments[0]}`", f"{duration_s:.2f} s", target="0.5 s", met=duration_s <= 0.5, method="median of 5"
            )
        idle_duration_s = 60 * scale
        start_cpu_s = get_cpu_time_s(pid)
        time.sleep(idle_duration_s)
        cpu_fraction = (get_cpu_time_s(pid) - start_cpu_s) / idle_duration_s
        final_memory_mb = get_memory_mb(pid)
    yield ResultRow(
        "An idle daemon's CPU",
        f"{cpu_fraction:.2%} of a core",
        target="1%",
        met=cpu_fraction <= 0.01,
        method="embedded broker, InfluxDB, 34 stations with fields; all its processes",
    )
    for phase, (rss_mb, pss_mb) in [("before any reading", initial_memory_mb), ("after readings", final_memory_mb)]:
        yield ResultRow(
            f"An idle daemon's memory, {phase}",
            f"{rss_mb:.0f} MB resident ({pss_mb:.0f} MB proportional)",
            target="220 MB",
            met=rss_mb <= 220,
            method="as above",
        )
    startup_time_s = measure_median_startup_time_s(config_path)
    yield ResultRow(
        "`run` until online",
        f"{startup_time_s:.2f} s",
        target="2 s",
        met=startup_time_s <= 2,
        method="as above; cache warm; median of 5",
    )


def measure_further_streams(root_directory):
    further_count = 3
    memory_mb = []
    for stream_count in (1, 1 + further_count):
        config_path = root_directory / f"streams{stream_count}" / "bay.toml"
        config_path.parent.mkdir()
        sections = [STREAM_SECTION.replace("streams.bay", f"streams.bay{index}") for index in range(stream_count)]
        config_path.write_text(build_embedded_broker_section() + "".join(sections))
        with Daemon(config_path) as daemon:
            memory_mb.append(get_memory_mb(daemon.process.pid))
    rss_mb, pss_mb = (memory_mb[1] - memory_mb[0]) / further_count
    yield ResultRow(
        "Each further idle stream",
        f"{pss_mb:.0f} MB proportional ({rss_mb:.0f} MB resident)",
        target="70 MB",
        met=pss_mb <= 70,
        method="four streams less one, before any reading. Resident memory counts shared libraries again for each",
    )


def run(quick=False):
    run_somstream("demo", "--headless", "--seconds", 1)  # Compile the kernels before measuring.
    scale = 0.2 if quick else 1
    with TemporaryDirectory() as directory:
        return [*measure_startup_and_idle(Path(directory), scale), *measure_further_streams(Path(directory))]


if __name__ == "__main__":
    print_table(run("--quick" in sys.argv))
