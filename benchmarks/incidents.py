"""Benchmark incidents: the messages of a real season, and the time from a reading to a webhook."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from queue import Queue

import pandas as pd

from benchmarks.timing import DATA_DIRECTORY, ResultRow, print_table
from somstream.core.pipeline import OutgoingMessage
from somstream.runtime.mqtt.client import MqttConnection
from tests.support.servers import Daemon, build_embedded_broker_section, run_somstream
from tests.support.streams import send_messages, serve_scripted_http

_STREAM_SECTION = """
[streams.bay]
kind = "water"
scale = "estuary"
timezone = "Etc/GMT+8"
variables = { chl = "ug/L", do = "mg/L", temp = "degC" }
"""
_GROUP_S = 1
_LATENCY_TRIAL_COUNT = 10


def run() -> list[ResultRow]:
    with tempfile.TemporaryDirectory() as directory:
        rows = [_measure_latency(Path(directory))]
        if (DATA_DIRECTORY / "water").exists():
            rows += _measure_yolo_messages(Path(directory))
    return rows


def _measure_yolo_messages(directory: Path) -> Iterator[ResultRow]:
    config_path = directory / "yolo.toml"
    config_path.write_text(_STREAM_SECTION)
    run_somstream("replay", config_path, DATA_DIRECTORY / "water/yolo/tidy.csv.gz", "-o", directory / "yolo")
    notifications, incidents, alerts = (
        pd.read_csv(directory / "yolo" / f"{name}.csv", dtype={"alert_ids": str})
        for name in ("notifications", "incidents", "alerts")
    )
    messages = notifications[~notifications["kind"].isin(["reminder", "digest"])]
    water_count = messages["incident_id"].isin(incidents.query("family in ('bloom', 'hypoxia')")["id"]).sum()
    yield ResultRow(
        "Yolo: messages besides reminders and digests",
        f"{len(messages)}, of which {water_count} on blooms or hypoxia",
        target="at most 40 and 25",
        met=len(messages) <= 40 and water_count <= 25,
        method="`replay` of chl, do and temp with default settings",
    )
    firings = alerts[alerts["status"] == "firing"]
    is_critical = firings["rule"].isin(["hypoxia", "worsening"])
    is_in_message, is_in_any = (
        firings["alert_id"].isin(table["alert_ids"].str.split().explode().dropna().astype(int))
        for table in (messages, notifications)
    )
    yield ResultRow(
        "Yolo: critical firings in a message; others in a message or digest",
        f"{is_in_message[is_critical].sum()} of {is_critical.sum()}; "
        f"{is_in_any[~is_critical].sum()} of {(~is_critical).sum()}",
        target="all",
        met=bool(is_in_message[is_critical].all() and is_in_any.all()),
    )


def _measure_latency(directory: Path) -> ResultRow:
    arrival_times: Queue[float] = Queue()
    latencies_s = []
    with serve_scripted_http(lambda *_: arrival_times.put(time.monotonic()) or 200) as address:
        config_path = directory / "live.toml"
        notify_section = f'[[notify]]\nurl = "json://{address}/"\nrules = ["hypoxia"]\ngroup_s = {_GROUP_S}\n'
        config_path.write_text(build_embedded_broker_section() + notify_section + _STREAM_SECTION)
        with Daemon(config_path) as daemon:
            connection = MqttConnection(daemon.config)
            connection.open()
            connection.wait_until_connected(20)
            for trial in range(_LATENCY_TRIAL_COUNT):
                # The last of five readings completes the hold of one hour.
                start_s = int(time.time()) - 3600
                payloads = [json.dumps({"time": start_s + 900 * step, "do": 1 + step / 10}) for step in range(5)]
                messages = [OutgoingMessage(0, f"somstream/bay/in/s{trial}", text.encode()) for text in payloads]
                send_messages(config_path, messages[:-1])
                sent_time = time.monotonic()
                connection.publish(messages[-1].topic, messages[-1].payload)
                latencies_s.append(arrival_times.get(timeout=60) - sent_time - _GROUP_S)
            connection.close()
    return ResultRow(
        "Hypoxia from its reading to a webhook, beyond `group_s`",
        f"median {pd.Series(latencies_s).median():.2f} s, at most {max(latencies_s):.2f} s",
        target="at most 2 s",
        met=max(latencies_s) <= 2,
        method=f"{_LATENCY_TRIAL_COUNT} stations in turn, with a plot, on the embedded broker",
    )


if __name__ == "__main__":
    print_table(run())
