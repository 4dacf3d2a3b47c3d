"""The cost of revisions and of `reprocess`, on a store of 34 simulated buoys that report every 15 minutes."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import orjson
import pandas as pd

from benchmarks.timing import ResultRow, measure_command, print_table
from somstream.config import Config, load_config
from somstream.core.commands import Command
from somstream.runtime.engine import PipelineRunner
from somstream.runtime.export import open_current_store
from somstream.runtime.mqtt.client import MqttConnection
from somstream.runtime.mqtt.remote_command import execute_remote_command
from somstream.runtime.storage.database import Database, get_store_path
from somstream.water.batch import Readings
from tests.support.servers import Daemon, build_embedded_broker_section

_STATION_COUNT = 34
_STEPS_PER_DAY = 96
_START_TIME = np.datetime64("2020-01-01", "us")
_MAX_REPLAY_DAY_COUNT = 365
_LIVE_READINGS_PER_S = 50
_TRIAL_COUNT = 5
_VARIABLES = ["chl", "do", "sal", "temp"]
CONFIG_TEXT = """
[streams.bay]
kind = "water"
scale = "estuary"
variables = { chl = "ug/L", do = "mg/L", sal = "psu", temp = "degC" }
"""


def run(quick: bool = False, day_count: int = 3 * 365) -> list[ResultRow]:
    day_count = 60 if quick else day_count
    with TemporaryDirectory() as directory:
        config = create_store(Path(directory), day_count)
        return [*measure_revisions(config, day_count), *measure_reprocess(config, day_count)]


def create_store(directory: Path, day_count: int) -> Config:
    config_path = directory / "bay.toml"
    config_path.write_text(build_embedded_broker_section() + CONFIG_TEXT)
    config = load_config(config_path)
    config.data_dir.mkdir()
    with closing(Database(get_store_path(config, "bay"), durable=False)) as database:
        fill_store(PipelineRunner(config, "bay", database), day_count)
    return config


def fill_store(runner: PipelineRunner, day_count: int) -> None:
    for day in range(day_count):
        runner.store.add_output(runner.pipeline.process_readings(_generate_day(day), runner.store))
        runner.store.commit(0, None)
    runner.commit()


def measure_revisions(config: Config, day_count: int) -> Iterator[ResultRow]:
    """Time each revision from its request until its results are committed, while live readings arrive."""
    late_durations_s = []
    flag_durations_s = []
    with Daemon(config.path), _measure_live_latencies(config, day_count) as (connection, latencies_s):
        time.sleep(2)
        latencies_s.clear()
        for trial in range(_TRIAL_COUNT):
            start_s = time.monotonic()
            late_reading = {"time": "2020-01-20T12:07:00Z", "chl": 80, "do": 0.5}
            connection.publish(f"somstream/bay/in/b{trial}", orjson.dumps(late_reading))
            connection.wait_until_acknowledged()
            late_durations_s.append(_wait_for_revisions(config, start_s))
            flag_durations_s.append(_flag_sensor(config, f"b{trial + 10}", 10, 40))
        short_latencies_s = latencies_s.copy()
        latencies_s.clear()
        long_duration_s = _flag_sensor(config, "b20", 0, day_count)
    method = f"wall time until stored, through a daemon with {day_count} days stored; median of {_TRIAL_COUNT}"
    for work, durations_s, limit_s in [
        ("Revise one late reading", late_durations_s, 1),
        ("Flag a month of one sensor", flag_durations_s, 2),
    ]:
        median_s = float(np.median(durations_s))
        figure = f"{median_s:.2f} s, at most {max(durations_s):.2f} s"
        yield ResultRow(work, figure, target=f"under {limit_s} s", met=median_s < limit_s, method=method)
    yield _summarize_latencies("Live results meanwhile", short_latencies_s)
    yield ResultRow("Flag the whole history of one sensor", f"{long_duration_s:.0f} s")
    yield _summarize_latencies("Live results meanwhile", latencies_s)


def measure_reprocess(config: Config, day_count: int) -> Iterator[ResultRow]:
    program = (sys.executable, "-m", "somstream")
    reprocess_s, peak_memory_mb = measure_command(*program, "reprocess", config.path)
    replay_day_count = min(day_count, _MAX_REPLAY_DAY_COUNT)
    table_path = config.path.with_suffix(".csv")
    pd.concat(map(_convert_to_frame, map(_generate_day, range(replay_day_count)))).to_csv(table_path, index=False)
    replay_s, _ = measure_command(*program, "replay", config.path, table_path, "-o", config.path.parent / "replay")
    reprocess_rate = day_count * _STEPS_PER_DAY * _STATION_COUNT / reprocess_s
    replay_rate = replay_day_count * _STEPS_PER_DAY * _STATION_COUNT / replay_s
    yield ResultRow(
        "`reprocess`",
        f"{reprocess_rate:,.0f} readings/s",
        peer=f"`replay`, {replay_rate:,.0f} readings/s",
        ratio=reprocess_rate / replay_rate,
        target="0.5×",
        met=reprocess_rate >= replay_rate / 2,
        method=f"CPU time of each command, on {day_count} and {replay_day_count} days",
    )
    yield ResultRow("Its peak memory", f"{peak_memory_mb:.0f} MB", target="under 500 MB", met=peak_memory_mb < 500)


def _generate_day(day: int) -> Readings:
    rng = np.random.default_rng(day)
    station_indices = np.tile(np.arange(_STATION_COUNT), _STEPS_PER_DAY)
    stations = np.array([f"b{index}" for index in station_indices], object)
    positions = {"lat": 27.5 + station_indices // 6 / 50, "lon": -82.5 + station_indices % 6 / 50}
    steps = day * _STEPS_PER_DAY + np.repeat(np.arange(_STEPS_PER_DAY), _STATION_COUNT)
    days = steps / _STEPS_PER_DAY
    cycle = np.sin(days / 9 + station_indices)
    values = np.column_stack([8 * np.exp(1.2 * cycle), 6 - 4.2 * cycle, 25 + cycle, 22 + 5 * np.sin(days / 58)])
    values = (values * rng.normal(1, 0.01, values.shape)).round(2)
    return Readings.from_columns(_START_TIME + steps * np.timedelta64(15, "m"), stations, values, **positions)


def _convert_to_frame(readings: Readings) -> pd.DataFrame:
    times = np.datetime_as_string(readings.time, "s", "UTC")
    columns = {"time": times, "station": readings.station, "lat": readings.lat, "lon": readings.lon}
    return pd.DataFrame(columns | dict(zip(_VARIABLES, readings.values.T, strict=True)))


@contextmanager
def _measure_live_latencies(config: Config, first_day: int) -> Iterator[tuple[MqttConnection, list[float]]]:
    """Publish the readings from `first_day` on. Yield a list that fills with the time from each to its result."""
    latencies_s: list[float] = []
    sent_times: dict[tuple[str, str], float] = {}
    stop_event = threading.Event()

    def receive_results(_topic: str, payload: bytes) -> None:
        now = time.monotonic()
        for row in orjson.loads(payload):
            if sent_time := sent_times.pop((row["time"], row["station"]), None):
                latencies_s.append(now - sent_time)

    def publish_readings() -> None:
        for day in count(first_day):
            for reading in _convert_to_frame(_generate_day(day)).to_dict("records"):
                if stop_event.wait(1 / _LIVE_READINGS_PER_S):
                    return
                sent_times[reading["time"], reading["station"]] = time.monotonic()
                connection.publish(f"somstream/bay/in/{reading['station']}", orjson.dumps(reading))

    connection = MqttConnection(config)
    connection.filters = ["somstream/bay/results"]
    connection.on_message = receive_results
    connection.open()
    with closing(connection):
        connection.wait_until_connected(20)
        publisher = threading.Thread(target=publish_readings)
        publisher.start()
        try:
            yield connection, latencies_s
        finally:
            stop_event.set()
            publisher.join()


def _flag_sensor(config: Config, station: str, start_day: int, end_day: int) -> float:
    start, end = (f"{_START_TIME + np.timedelta64(day, 'D')}Z" for day in (start_day, end_day))
    fields = {"action": "flag", "variable": "chl", "flag": "fail", "reason": "benchmark"}
    command = Command.model_validate(fields | {"station": station, "start": start, "end": end})
    start_s = time.monotonic()
    execute_remote_command(config, "bay", command)
    return _wait_for_revisions(config, start_s)


def _wait_for_revisions(config: Config, start_s: float) -> float:
    open_current_store(config, "bay").database.close()
    return time.monotonic() - start_s


def _summarize_latencies(work: str, latencies_s: list[float]) -> ResultRow:
    median_ms, p99_ms = 1000 * np.percentile(latencies_s, [50, 99])
    return ResultRow(
        work,
        f"median {median_ms:.0f} ms, p99 {p99_ms:.0f} ms",
        target="p99 under 100 ms",
        met=bool(p99_ms < 100),
        method=f"{len(latencies_s):,} readings, {_LIVE_READINGS_PER_S} a second, on the embedded broker",
    )


if __name__ == "__main__":
    print_table(run(day_count=int(sys.argv[1])))
