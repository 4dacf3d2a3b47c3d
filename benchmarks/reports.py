"""Reports, exports and `read_results`, with three years of 34 buoys stored."""

import io
import sys
import time
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.timing import ResultRow, measure_best_times, measure_command, print_table
from somstream import read_results
from somstream.config import load_config
from somstream.core.periods import parse_period
from somstream.runtime.engine import PipelineRunner
from somstream.runtime.selection import TableSelection
from somstream.runtime.sinks.influxdb import InfluxSink
from somstream.runtime.storage.database import Database, get_store_path, open_existing_database
from somstream.runtime.storage.store import ResultStore
from somstream.simulate.bay import START_TIME, UNITS, BaySimulator, build_demo_config
from somstream.water.batch import Readings
from tests.support.servers import InfluxDB

STORED_DAYS = 3 * 365
ROUNDS_PER_DAY = 96
MONTH = {"start": "2019-04-01", "end": "2019-04-30"}
YEAR = {"start": "2018-05-01", "end": "2019-04-30"}
METHOD = "Three years of 34 simulated buoys at 15 minutes, six variables"


def run() -> list[ResultRow]:
    with TemporaryDirectory() as directory:
        config_path = build_store(Path(directory))
        return [*measure_commands(config_path), *measure_read_results(config_path)]


def build_store(directory: Path) -> Path:
    config_path = directory / "bay.toml"
    config_path.write_text(build_demo_config(directory))
    config = load_config(config_path)
    config.data_dir.mkdir()
    simulator = BaySimulator()
    with closing(Database(get_store_path(config, "bay"))) as database:
        runner = PipelineRunner(config, "bay", database)
        for day in range(0, STORED_DAYS, 5):
            table = simulator.generate_rounds(day * ROUNDS_PER_DAY, 5 * ROUNDS_PER_DAY)
            # The simulator reports every 30 minutes.
            times = START_TIME + (table["time"] - START_TIME) // 2
            values = np.column_stack([table[name] for name in UNITS])
            readings = Readings.from_columns(times, table["station"], values, lat=table["lat"], lon=table["lon"])
            runner.store.add_output(runner.pipeline.process_readings(readings, runner.store))
            runner.commit()
    return config_path


def measure_commands(config_path: Path) -> Iterator[ResultRow]:
    output_directory = config_path.with_name("output")
    for name, period, max_time_s in (("month", MONTH, 5), ("year", YEAR, 20)):
        options = ["--start", period["start"], "--end", period["end"], "-o", output_directory]
        time_s, peak_mb = measure_command(sys.executable, "-m", "somstream", "report", config_path, *options)
        yield ResultRow(
            f"`report` of a {name}",
            f"{time_s:.1f} s, {peak_mb:.0f} MB",
            target=f"{max_time_s} s, 500 MB",
            met=time_s < max_time_s and peak_mb < 500,
            method=f"{METHOD}; CPU time and peak memory of the command",
        )
    for suffix in (".parquet", ".nc"):
        path = output_directory / f"results{suffix}"
        time_s, peak_mb = measure_command(
            sys.executable, "-m", "somstream", "export", config_path, "results", "-o", path
        )
        summary = f"{time_s:.1f} s, {peak_mb:.0f} MB; a file of {path.stat().st_size / 1e6:.0f} MB"
        yield ResultRow(f"`export` of all three years to `{suffix}`", summary, method="As above")


def measure_read_results(config_path: Path) -> Iterator[ResultRow]:
    config = load_config(config_path)
    store = ResultStore(open_existing_database(config, "bay"))
    with InfluxDB(config_path.parent) as influxdb:
        influx_path = config_path.with_name("influx.toml")
        influx_path.write_text(influxdb.config_section + config_path.read_text())
        sink = InfluxSink(load_config(influx_path).influxdb, "bay")
        for name, period, station in (("all stations, a month", MONTH, None), ("one station, a year", YEAR, "B07")):
            start, end = parse_period(**period)
            selection = TableSelection(store, "results", start, end, [station] if station else [])
            for chunk in selection.iter_chunks(lambda fraction_done: None):
                sink.write_tables({"results": chunk})
            query = f"SELECT * FROM bay WHERE time >= '{start}Z' AND time <= '{end}Z'"
            query += f" AND station = '{station}'" if station else ""
            calls = {
                "ours": lambda period=period, station=station: read_results(config_path, station=station, **period),
                "peer": lambda query=query: query_influxdb(influxdb.url, query),
            }
            row_count = len(calls["ours"]())
            assert len(calls["peer"]()) == row_count
            times_s = measure_best_times(calls, repeats=3, clock=time.perf_counter)
            ratio = times_s["peer"] / times_s["ours"]
            yield ResultRow(
                f"`read_results`, {name}: {row_count:,} rows",
                f"{times_s['ours']:.2f} s",
                f"InfluxDB 1.x {times_s['peer']:.2f} s",
                ratio,
                target="5×",
                met=ratio >= 5,
                method="Wall time. InfluxQL as CSV into `pandas.read_csv`, as 1.6 has no Flux for `query_data_frame`",
            )


def query_influxdb(url: str, query: str) -> pd.DataFrame:
    body = urllib.parse.urlencode({"q": query, "db": "somstream"}).encode()
    request = urllib.request.Request(f"{url}/query", body, {"Accept": "application/csv"})
    with urllib.request.urlopen(request, timeout=600) as response:
        frame = pd.read_csv(io.BytesIO(response.read()), low_memory=False)
    return frame.assign(time=pd.to_datetime(frame["time"], utc=True))


if __name__ == "__main__":
    print_table(run())
