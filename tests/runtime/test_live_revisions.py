"""Revisions and notifications through a real daemon, broker, InfluxDB and webhook.

SOMSTREAM_FAULTS=full adds Yolo's season, published out of order with ten kills. It takes several minutes.
"""

import json
import os
import random
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

from somstream.config import load_config
from somstream.core.pipeline import OutgoingMessage
from somstream.runtime.export import open_current_store
from somstream.runtime.mqtt.file_publisher import FilePublisher
from somstream.water.stream import read_messages
from tests.cli.test_docs import REPOSITORY_ROOT, find_code_blocks
from tests.runtime.sinks.test_notifications import serve_webhook
from tests.support.requirements import require_real_data, wait_until
from tests.support.servers import Daemon, InfluxDB, Mosquitto, run_somstream
from tests.support.streams import send_messages, write_config

TUTORIAL_PATH = REPOSITORY_ROOT / "docs/tutorials/agency.md"
STREAM_SECTION = """
[streams.bay]
kind = "water"
scale = "estuary"
timezone = "Etc/GMT+8"
variables = { chl = "ug/L", do = "mg/L", temp = "degC" }
"""
MEASURED_COLUMNS = ["chl", "chl_flag", "do", "do_flag", "temp", "temp_flag", "state", "qc"]
REVISED_RULES = ["eutrophic", "worsening", "hypoxia"]
KILL_COUNT = 10


def build_message(station, time_s, **values):
    return OutgoingMessage(time_s, f"somstream/bay/in/{station}", json.dumps({"time": time_s, **values}).encode())


def read_table(config_path, table_name):
    return pd.DataFrame(open_current_store(load_config(config_path), "bay").get_rows_between(table_name))


def wait_until_influxdb_equals_store(daemon, influx, column_names):
    """Compare the given columns of `results`, in which InfluxDB has no field for a missing value."""
    expected = read_table(daemon.path, "results")[column_names].replace("", None)
    expected = expected.astype(object).where(expected.notna(), None).to_numpy().tolist()
    query = f"SELECT station, {', '.join(map(json.dumps, column_names))} FROM bay"

    def read_points():
        points = sorted(influx.query_rows(query), key=lambda point: (point["time"], point["station"]))
        return [[point[name] for name in column_names] for point in points]

    wait_until(lambda: read_points() == expected, 120, "InfluxDB to equal the store")


def test_tutorial_flags_a_fouled_sensor_and_undoes_it(tmp_path):
    subprocess.run([sys.executable, "-c", *find_code_blocks(TUTORIAL_PATH, "python")], cwd=tmp_path, check=True)
    # Each `data` command of the page, with the line that it prints.
    text = "".join(find_code_blocks(TUTORIAL_PATH, "console")).replace("\\\n", "")
    flag_step, undo_step = re.findall(r"^\$ somstream (data .*)\n(.*\n)", text, re.MULTILINE)
    config_text = run_somstream("init", "water", "--from", "sonde_pier.csv", "sonde_reef.csv", cwd=tmp_path).stdout
    config_text = re.sub(r"(?m)^timezone = .*", 'timezone = "America/New_York"', config_text)
    config_path = tmp_path / "bay.toml"

    def run_step(command_line, expected_output):
        assert run_somstream(*shlex.split(command_line), cwd=tmp_path).stdout == expected_output
        return read_table(config_path, "alerts").query("rule == 'eutrophic'")["time"].tolist()

    with Mosquitto(tmp_path) as mosquitto:
        config_path.write_text(re.sub(r"(?m)^\[broker\].*\nlisten = .*", mosquitto.config_section, config_text))
        with Daemon(config_path):
            run_somstream("publish", "bay.toml", "sonde_pier.csv", cwd=tmp_path)
            bloom_times = read_table(config_path, "alerts").query("rule == 'eutrophic'")["time"].tolist()
            assert len(bloom_times) == 2
            assert run_step(*flag_step) == []
            assert (
                read_table(config_path, "results").query("chl > 20")[["chl_flag", "state"]].eq([4, ""]).all(axis=None)
            )
            assert read_table(config_path, "alert_log").query("status == 'retracted'")["rule"].tolist() == ["eutrophic"]
            assert run_step(*undo_step) == bloom_times


def test_hypoxia_is_announced_once_across_outages_of_daemon_buoy_and_notifier(tmp_path):
    now_s = int(time.time())
    failed_attempts = []
    is_webhook_up = False

    def generate_hours(station, start_h, stop_h, oxygen):
        hours = range(start_h, stop_h)
        return [build_message(station, now_s + 3600 * hour, do=oxygen + hour % 5 / 10) for hour in hours]

    with (
        Mosquitto(tmp_path) as mosquitto,
        serve_webhook(lambda body: 200 if is_webhook_up else failed_attempts.append(body) or 503) as (url, bodies),
    ):
        notify_section = f'[[notify]]\nurl = "{url}"\nrules = ["hypoxia"]\nmin_severity = "critical"\ngroup_s = 0\n'
        config_path = write_config(tmp_path, mosquitto.config_section, notify_section, STREAM_SECTION, streams=[])
        with Daemon(config_path) as daemon:
            send_messages(config_path, generate_hours("a", -50, -40, 7) + generate_hours("b", -50, -40, 7))
            daemon.kill_process()
            wait_until(lambda: not daemon.is_online())
            FilePublisher(daemon.config, "bay").send_all(generate_hours("a", -40, 1, 1), None)
            daemon.start()
            wait_until(lambda: failed_attempts)
            daemon.kill_process()
            is_webhook_up = True
            daemon.start()
            wait_until(lambda: bodies)
            # The buoy that was away sends its newest reading first.
            send_messages(config_path, generate_hours("b", -40, 1, 1)[::-1])
            wait_until(lambda: len(bodies) > 1)
    assert [body.partition(" since")[0] for body in bodies] == ["a: hypoxia", "b: hypoxia"]


def test_influxdb_equals_the_store_after_a_later_message_completes_a_reading(tmp_path):
    messages = [
        build_message("a", 3600 * hour, chl=5 + hour % 7, do=6 + hour % 24 / 8, temp=20 + hour % 24 / 6)
        for hour in range(450_000, 450_400)
    ]
    column_names = [*MEASURED_COLUMNS, "estimated", "do_estimate"]
    with Mosquitto(tmp_path) as mosquitto, InfluxDB(tmp_path) as influx:
        sections = [mosquitto.config_section, influx.config_section, STREAM_SECTION]
        with Daemon(write_config(tmp_path, *sections, streams=[])) as daemon:
            send_messages(daemon.path, [*messages, build_message("a", 3600 * 450_400, chl=6, temp=22)])
            assert read_table(daemon.path, "results")["estimated"].iloc[-1] == "do"
            wait_until_influxdb_equals_store(daemon, influx, column_names)
            send_messages(daemon.path, [build_message("a", 3600 * 450_400, do=7)])
            assert read_table(daemon.path, "results")[["do", "estimated"]].iloc[-1].tolist() == [7, ""]
            wait_until_influxdb_equals_store(daemon, influx, column_names)


@pytest.mark.skipif(os.environ.get("SOMSTREAM_FAULTS") != "full", reason="needs SOMSTREAM_FAULTS=full")
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("order", ["shuffled", "newest_first"])
def test_yolo_out_of_order_with_kills_equals_replay(tmp_path, order):
    rng = random.Random(0)
    table_path = require_real_data("water/yolo/tidy.csv.gz")
    week_paths = write_weekly_files(table_path, tmp_path)[::-1]
    if order == "shuffled":
        rng.shuffle(week_paths)
    interrupted_paths = rng.sample(week_paths[1:], KILL_COUNT)
    with Mosquitto(tmp_path) as mosquitto, InfluxDB(tmp_path) as influx, ThreadPoolExecutor() as executor:
        sections = [mosquitto.config_section, influx.config_section, STREAM_SECTION]
        with Daemon(write_config(tmp_path, *sections, streams=[])) as daemon:
            for path in week_paths:
                messages = read_messages("bay", daemon.config.streams["bay"], [path], lambda _: None, paced=False)
                future = executor.submit(FilePublisher(daemon.config, "bay").send_all, list(messages), None)
                if path in interrupted_paths:
                    time.sleep(rng.uniform(0, 0.5))
                    daemon.kill_process()
                    daemon.start()
                future.result()
            wait_until_influxdb_equals_store(daemon, influx, MEASURED_COLUMNS)
            alert_count = len(read_table(daemon.path, "alerts"))
            wait_until(lambda: influx.count_points("bay_alerts", "reason") == alert_count, 120)
            for table_name in ("results", "alerts"):
                run_somstream("export", daemon.path, table_name, "-o", tmp_path / f"{table_name}.csv")
    run_somstream("replay", daemon.path, table_path, "-o", tmp_path / "replay")
    for actual, expected in zip(*map(read_measured_tables, (tmp_path, tmp_path / "replay")), strict=True):
        assert len(expected)
        pd.testing.assert_frame_equal(actual, expected)


def write_weekly_files(table_path, directory):
    table = pd.read_csv(table_path, dtype=str)
    weeks = pd.to_datetime(table["time"]).dt.strftime("%G-%V")
    for week, rows in table.groupby(weeks):
        rows.to_csv(directory / f"week-{week}.csv", index=False)
    return sorted(Path(directory).glob("week-*.csv"))


def read_measured_tables(directory):
    results = pd.read_csv(directory / "results.csv", usecols=["time", "station", *MEASURED_COLUMNS], dtype=str)
    key_columns = ["time", "station", "rule", "variable", "status"]
    alerts = pd.read_csv(directory / "alerts.csv", usecols=[*key_columns, "value", "reason"], dtype=str)
    return results, alerts[alerts["rule"].isin(REVISED_RULES)].sort_values(key_columns, ignore_index=True)
