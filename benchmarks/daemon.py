"""Benchmark the path from a real Mosquitto to a real InfluxDB, against the script in baseline.py.

Each benchmark takes a working directory, and a `scale` that multiplies its input size or duration.
"""

import math
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.daemon_services import (
    RELEASED_COMMIT,
    WARM_UP_COUNT,
    Consumer,
    create_large_field_section,
    generate_readings,
    measure_backlog_drain,
    measure_live_sender,
)
from benchmarks.timing import ResultRow, print_table
from tests.support.servers import run_somstream

# The cost of a reading to the script does not depend on their number, so it gets fewer.
SCRIPT_READING_COUNT = 40_000


def measure_throughput(root_directory, scale):
    method = "34 stations, six variables, defaults; a queue at Mosquitto drained into InfluxDB 1.x; best of 2"
    for batch_size, reading_count, target_ratio in [(1, 150_000, 3), (100, 400_000, 6)]:
        readings = generate_readings(int(reading_count * scale) + WARM_UP_COUNT, with_positions=False)
        script_readings = readings[: WARM_UP_COUNT + SCRIPT_READING_COUNT]
        daemon_runs = []
        baseline_runs = []
        for _ in range(2):
            daemon_runs.append(measure_backlog_drain(root_directory, readings, batch_size))
            baseline_runs.append(
                measure_backlog_drain(root_directory, script_readings, batch_size, consumer=Consumer.SCRIPT)
            )
        cpu_s, rate = select_best_drain_results(daemon_runs)
        baseline_cpu_s, baseline_rate = select_best_drain_results(baseline_runs)
        for metric, daemon_text, baseline_text, ratio in [
            ("CPU a reading", f"{cpu_s * 1e6:.1f} µs", f"{baseline_cpu_s * 1e6:.1f} µs", baseline_cpu_s / cpu_s),
            ("Sustained rate", f"{rate:,.0f}/s", f"{baseline_rate:,.0f}/s", rate / baseline_rate),
        ]:
            yield ResultRow(
                f"{metric}, {batch_size} a message",
                daemon_text,
                f"script {baseline_text}",
                ratio,
                target=f"{target_ratio}×",
                met=ratio >= target_ratio,
                method=method,
            )

        positioned_readings = generate_readings(len(readings), with_positions=True)
        field_section = create_large_field_section(root_directory)
        _, field_rate = select_best_drain_results(
            measure_backlog_drain(root_directory, positioned_readings, batch_size, field_section=field_section)
            for _ in range(2)
        )
        yield ResultRow(
            f"Sustained rate with a 371×620 field, {batch_size} a message",
            f"{field_rate:,.0f}/s",
            f"ours without {rate:,.0f}/s",
            field_rate / rate,
            target="0.5×",
            met=field_rate / rate >= 0.5,
            method="as above; every cell is water",
        )


def select_best_drain_results(runs):
    """Return the lowest CPU time and the highest rate among results of `measure_backlog_drain`."""
    cpu_times_s, rates = zip(*runs, strict=True)
    return min(cpu_times_s), max(rates)


def measure_live_load(root_directory, scale):
    method = "as above, while a sender publishes as fast as it can; best of 2"
    for batch_size, reading_count, target_ratio in [(1, 60_000, 5), (100, 300_000, 10)]:
        readings = generate_readings(int(reading_count * scale) + WARM_UP_COUNT, with_positions=False)
        cpu_s = dict.fromkeys([Consumer.DAEMON, Consumer.RELEASED_DAEMON], math.inf)
        for consumer in [*cpu_s] * 2:
            run_cpu_s, _ = measure_live_sender(root_directory, readings, batch_size, consumer=consumer)
            cpu_s[consumer] = min(cpu_s[consumer], run_cpu_s)
        script_readings = readings[: WARM_UP_COUNT + SCRIPT_READING_COUNT]
        script_cpu_s, _ = measure_live_sender(root_directory, script_readings, batch_size, consumer=Consumer.SCRIPT)
        work = f"CPU a reading with a live sender, {batch_size} a message"
        yield build_cpu_row(work, cpu_s[Consumer.DAEMON], "script", script_cpu_s, target_ratio, method)
        yield build_cpu_row(work, cpu_s[Consumer.DAEMON], RELEASED_COMMIT, cpu_s[Consumer.RELEASED_DAEMON], 1.3)


def measure_steady_state(root_directory, scale):
    readings = generate_readings(int(10_000 * scale) + WARM_UP_COUNT, with_positions=False)
    measure_consumer = partial(measure_live_sender, root_directory, rate=1000)
    cpu_s, default_latencies_s = measure_consumer(readings)
    work = "CPU a reading at 1,000 a second"
    script_cpu_s, _ = measure_consumer(readings, consumer=Consumer.SCRIPT)
    yield build_cpu_row(work, cpu_s, "script", script_cpu_s, 1, "one reading a message")
    script_cpu_s, _ = measure_consumer(readings, consumer=Consumer.SYNCING_SCRIPT)
    method = "this script appends each message to a file, and syncs it before the acknowledgement"
    yield build_cpu_row(work, cpu_s, "syncing script", script_cpu_s, 2, method)

    positioned_readings = generate_readings(len(readings), with_positions=True)
    field_section = create_large_field_section(root_directory)
    _, field_latencies_s = measure_consumer(positioned_readings, field_section=field_section)
    _, embedded_latencies_s = measure_consumer(readings, use_embedded_broker=True)
    for variant, latencies_s, method in [
        ("", default_latencies_s, "from publishing a reading to receiving its result, over Mosquitto, InfluxDB on"),
        (", with the field", field_latencies_s, "as above"),
        (", embedded broker", embedded_latencies_s, "as above"),
    ]:
        median_ms, p99_ms = np.percentile(latencies_s, [50, 99]) * 1e3
        yield ResultRow(
            f"A result at 1,000 a second, 99th percentile{variant}",
            f"{p99_ms:.1f} ms (median {median_ms:.1f})",
            target="20 ms",
            met=bool(p99_ms < 20),
            method=method,
        )


def build_cpu_row(work, cpu_s, peer_name, peer_cpu_s, target_ratio, method=""):
    ratio = peer_cpu_s / cpu_s
    return ResultRow(
        work,
        f"{cpu_s * 1e6:.1f} µs",
        f"{peer_name} {peer_cpu_s * 1e6:.1f} µs",
        ratio,
        target=f"{target_ratio}×",
        met=ratio >= target_ratio,
        method=method,
    )


def run(quick=False):
    run_somstream("demo", "--headless", "--seconds", 1)  # Compile the kernels before measuring.
    scale = 0.2 if quick else 1
    with TemporaryDirectory() as directory:
        return [
            *measure_throughput(Path(directory), scale),
            *measure_live_load(Path(directory), scale),
            *measure_steady_state(Path(directory), scale),
        ]


if __name__ == "__main__":
    print_table(run("--quick" in sys.argv))
