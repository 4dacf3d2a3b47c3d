"""Start a broker, InfluxDB and a consumer of readings, and measure that consumer under a load."""

import io
import json
import os
import signal
import subprocess
import sys
import tarfile
import time
from contextlib import contextmanager
from enum import Enum, auto
from itertools import count
from pathlib import Path

import numpy as np
import psutil

from somstream.config import load_config
from somstream.runtime.mqtt.client import MqttConnection
from somstream.simulate import bay
from tests.support.requirements import wait_until
from tests.support.servers import Daemon, InfluxDB, Mosquitto, build_embedded_broker_section

# The settings of services/mosquitto, used for both somstream and the baseline.
MOSQUITTO_CONFIG = "allow_anonymous true\nmax_queued_messages 0\nmax_inflight_messages 1000\nset_tcp_nodelay true"
STREAM_SECTION = '[streams.bay]\nkind = "water"\nscale = "estuary"\n' + "".join(
    f'variables.{name} = {{ unit = "{unit}" }}\n' for name, unit in bay.UNITS.items()
)
STATION_COUNT = 34
WARM_UP_COUNT = 3400
RELEASED_COMMIT = "5386582"
_PROJECT_DIRECTORY = Path(__file__).parents[1]
_run_numbers = count()


class Consumer(Enum):
    DAEMON = auto()
    RELEASED_DAEMON = auto()
    SCRIPT = auto()
    SYNCING_SCRIPT = auto()


def extract_release():
    """Return the environment in which `python -m somstream` runs `RELEASED_COMMIT`, with its kernels compiled."""
    directory = _PROJECT_DIRECTORY / "build" / RELEASED_COMMIT
    environment = {"PYTHONPATH": str(directory), "PYTHONSAFEPATH": "1"}
    if not directory.exists():
        archive = subprocess.check_output(["git", "archive", RELEASED_COMMIT, "somstream"], cwd=_PROJECT_DIRECTORY)
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar_file:
            tar_file.extractall(directory, filter="data")
        command = [sys.executable, "-m", "somstream", "demo", "--headless", "--seconds", "1"]
        subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
    return environment


def generate_readings(reading_count, *, with_positions):
    table = bay.bay_readings(reading_count)
    table["time"] = table["time"].astype("datetime64[s]").astype(np.int64)
    names = [name for name in table if with_positions or name not in ("lat", "lon")]
    columns = [table[name].tolist() for name in names]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def encode_messages(readings, batch_size):
    """Return (topic, payload) pairs with `batch_size` readings each."""
    if batch_size == 1:
        return [(f"somstream/bay/in/{reading['station']}", json.dumps(reading).encode()) for reading in readings]
    return [
        ("somstream/bay/in/all", json.dumps(readings[start : start + batch_size]).encode())
        for start in range(0, len(readings), batch_size)
    ]


def get_process_tree(pid):
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def get_cpu_time_s(pid):
    return sum(sum(process.cpu_times()[:2]) for process in get_process_tree(pid))


def get_memory_mb(pid):
    """Return the process tree's resident set size, and its proportional set size (shared pages counted once)."""
    memory_infos = [process.memory_full_info() for process in get_process_tree(pid)]
    return np.sum([(info.rss, info.pss) for info in memory_infos], axis=0) / 1e6


@contextmanager
def open_connection(config_path, *topic_filters):
    connection = MqttConnection(load_config(config_path))
    connection.filters = list(topic_filters)
    connection.open()
    connection.wait_until_connected(10)
    yield connection
    connection.close()


@contextmanager
def run_services(root_directory, *, consumer=Consumer.DAEMON, field_section="", use_embedded_broker=False):
    """Start a new broker, InfluxDB and consumer. Yield the config path, the consumer's process id and InfluxDB."""
    directory = root_directory / str(next(_run_numbers))
    directory.mkdir()
    with Mosquitto(directory, MOSQUITTO_CONFIG) as mosquitto, InfluxDB(directory) as influxdb:
        influxdb.query_rows("CREATE DATABASE somstream WITH SHARD DURATION 520w")
        broker_section = build_embedded_broker_section() if use_embedded_broker else mosquitto.config_section
        config_path = directory / "bay.toml"
        config_path.write_text(broker_section + influxdb.config_section + STREAM_SECTION + field_section)
        if consumer in (Consumer.DAEMON, Consumer.RELEASED_DAEMON):
            environment = extract_release() if consumer is Consumer.RELEASED_DAEMON else None
            with Daemon(config_path, environment=environment) as daemon:
                yield config_path, daemon.process.pid, influxdb
            return
        command = [sys.executable, "-m", "benchmarks.baseline", str(mosquitto.port), influxdb.url, "somstream"]
        if consumer is Consumer.SYNCING_SCRIPT:
            command.append(directory / "journal")
        with subprocess.Popen(command, stdout=subprocess.PIPE) as baseline:
            assert baseline.stdout.readline(), "the baseline requires MiniSom: see docs/benchmarks.md"
            try:
                yield config_path, baseline.pid, influxdb
            finally:
                baseline.kill()


def publish_messages(connection, messages, rate=None):
    """Publish at `rate` messages per second, or without a limit. Return the send time of each message."""
    start_time_s = time.perf_counter()
    send_times_s = []
    for index, (topic, payload) in enumerate(messages):
        if rate:
            time.sleep(max(start_time_s + index / rate - time.perf_counter(), 0))
        send_times_s.append(time.perf_counter())
        connection.publish(topic, payload)
    connection.wait_until_acknowledged()
    return send_times_s


def wait_until_stored(influxdb, reading):
    query = f"SELECT chl FROM bay WHERE station = '{reading['station']}' AND time = {reading['time']}s"
    wait_until(lambda: influxdb.query_rows(query), 600)


def warm_up_consumer(connection, influxdb, readings, batch_size):
    publish_messages(connection, encode_messages(readings[:WARM_UP_COUNT], batch_size))
    wait_until_stored(influxdb, readings[WARM_UP_COUNT - 1])


def measure_backlog_drain(root_directory, readings, batch_size, **service_options):
    """Return CPU seconds per reading and readings per second, while a backlog at the broker drains to InfluxDB."""
    with (
        run_services(root_directory, **service_options) as (config_path, pid, influxdb),
        open_connection(config_path) as connection,
    ):
        warm_up_consumer(connection, influxdb, readings, batch_size)
        for process in get_process_tree(pid):
            process.send_signal(signal.SIGSTOP)
        publish_messages(connection, encode_messages(readings[WARM_UP_COUNT:], batch_size))
        start_cpu_s = get_cpu_time_s(pid)
        start_time_s = time.perf_counter()
        for process in get_process_tree(pid):
            process.send_signal(signal.SIGCONT)
        wait_until_stored(influxdb, readings[-1])
        elapsed_s = time.perf_counter() - start_time_s
        cpu_s = get_cpu_time_s(pid) - start_cpu_s
        wait_until(lambda: influxdb.count_points("bay", "chl") == len(readings), 10, "every reading to be in InfluxDB")
    timed_count = len(readings) - WARM_UP_COUNT
    return cpu_s / timed_count, timed_count / elapsed_s


def measure_live_sender(root_directory, readings, batch_size=1, rate=None, **service_options):
    """Return CPU seconds per reading while a sender publishes `rate` messages per second, or as many as it can.

    With a `rate`, also return each result's latency. That is None for the script, which publishes no results.
    """
    receive_times_s = []

    def record_results(topic, payload):
        receive_times_s.extend([time.perf_counter()] * payload.count(b'"time"'))

    with (
        run_services(root_directory, **service_options) as (config_path, pid, influxdb),
        open_connection(config_path, *(["somstream/bay/results"] if rate else [])) as connection,
    ):
        warm_up_consumer(connection, influxdb, readings, 100)
        time.sleep(1)  # The first readings trigger lazy loading, which is not part of the steady state.
        connection.on_message = record_results
        messages = encode_messages(readings[WARM_UP_COUNT:], batch_size)
        start_cpu_s = get_cpu_time_s(pid)
        send_times_s = publish_messages(connection, messages, rate)
        wait_until_stored(influxdb, readings[-1])
        cpu_s = get_cpu_time_s(pid) - start_cpu_s
    latencies_s = np.subtract(receive_times_s, send_times_s) if receive_times_s else None
    return cpu_s / (len(readings) - WARM_UP_COUNT), latencies_s


def create_large_field_section(directory):
    """Write a 371×620 mask in which every cell is water, and return the config line that uses it."""
    import rasterio
    from pyproj import Transformer
    from rasterio.transform import from_bounds

    height = 371
    width = 620
    table = bay.bay_readings(STATION_COUNT)
    crs = f"+proj=aeqd +lat_0={table['lat'].mean()} +lon_0={table['lon'].mean()} +datum=WGS84"
    x, y = Transformer.from_crs(4326, crs, always_xy=True).transform(table["lon"], table["lat"])
    cell_size_m = 2.1 * max(np.abs(x).max() / width, np.abs(y).max() / height)
    half_width_m = width / 2 * cell_size_m
    half_height_m = height / 2 * cell_size_m
    transform = from_bounds(-half_width_m, -half_height_m, half_width_m, half_height_m, width, height)
    mask_path = directory / "water.tif"
    with rasterio.open(mask_path, "w", "GTiff", width, height, 1, crs, transform, "uint8") as mask:
        mask.write(np.ones((1, height, width), np.uint8))
    return f'field = {{ mask = "{mask_path}" }}\n'
