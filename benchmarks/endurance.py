"""Memory growth and restart time over ten million readings."""

import math
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.daemon_idle import measure_median_startup_time_s
from benchmarks.daemon_services import (
    MOSQUITTO_CONFIG,
    STATION_COUNT,
    STREAM_SECTION,
    encode_messages,
    generate_readings,
    get_memory_mb,
    open_connection,
    publish_messages,
)
from benchmarks.timing import ResultRow, print_table
from tests.support.requirements import wait_until
from tests.support.servers import Daemon, Mosquitto, run_somstream


def measure_endurance(root_directory, scale):
    """Publish the same readings repeatedly with advancing timestamps, then measure memory growth and restart time."""
    min_total_count = int(10_000_000 * scale)
    cycle_size = 102_000
    readings = generate_readings(cycle_size, with_positions=True)
    first_time_s = readings[0]["time"]
    reporting_interval_s = readings[STATION_COUNT]["time"] - first_time_s
    cycle_duration_s = readings[-1]["time"] - first_time_s + reporting_interval_s
    # Start decades in the past, so that the last reading is not in the future.
    initial_offset_s = int(time.time()) - first_time_s - cycle_duration_s * (min_total_count // cycle_size + 2)
    rss_samples_mb = []
    with Mosquitto(root_directory, MOSQUITTO_CONFIG) as mosquitto:
        config_path = root_directory / "long.toml"
        config_path.write_text(mosquitto.config_section + STREAM_SECTION)
        with Daemon(config_path) as daemon, open_connection(config_path) as connection:
            for cycle in range(math.ceil(min_total_count / cycle_size)):
                offset_s = initial_offset_s + cycle * cycle_duration_s
                shifted_readings = [reading | {"time": reading["time"] + offset_s} for reading in readings]
                publish_messages(connection, encode_messages(shifted_readings, 100))
                expected_count = (cycle + 1) * cycle_size
                wait_until(lambda expected_count=expected_count: daemon.get_counter("stored") == expected_count)
                rss_samples_mb.append(get_memory_mb(daemon.process.pid)[0])
        daemon.log_path.unlink()
        restart_time_s = measure_median_startup_time_s(config_path)
        store_size_bytes = (root_directory / "state/bay.sqlite").stat().st_size
    early_rss_mb = rss_samples_mb[len(rss_samples_mb) // 10]
    final_rss_mb = rss_samples_mb[-1]
    total_count = len(rss_samples_mb) * cycle_size
    yield ResultRow(
        f"Memory over {total_count:,} readings",
        f"{early_rss_mb:.0f} MB after a tenth, {final_rss_mb:.0f} MB at the end",
        target="flat",
        met=final_rss_mb < 1.05 * early_rss_mb,
        method="Mosquitto; fields on",
    )
    yield ResultRow(
        f"A restart with {total_count:,} readings stored",
        f"{restart_time_s:.2f} s",
        target="3 s",
        met=restart_time_s <= 3,
        method=f"the store, with its journal, is {store_size_bytes / 1e9:.1f} GB",
    )


def run(quick=False):
    run_somstream("demo", "--headless", "--seconds", 1)  # Compile the kernels before measuring.
    scale = 0.2 if quick else 1
    with TemporaryDirectory() as directory:
        return [*measure_endurance(Path(directory), scale)]


if __name__ == "__main__":
    print_table(run("--quick" in sys.argv))
