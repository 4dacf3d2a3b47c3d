"""Tables, sinks and credentials that several runtime tests share."""

import io
import os
import subprocess
from contextlib import contextmanager

import numpy as np

from somstream.config import load_config
from somstream.core.service_config import InfluxConfig
from somstream.runtime.engine import PipelineRunner
from somstream.runtime.export import write_table
from somstream.runtime.sinks.influxdb import InfluxSink
from somstream.runtime.storage.database import Database, get_store_path
from somstream.runtime.storage.journal import ReceivedMessages
from tests.support.requirements import require_program
from tests.support.servers import Mosquitto, Nats, RabbitMQ, build_embedded_broker_section
from tests.support.streams import write_config

BROKER_CLASSES = {"mosquitto": Mosquitto, "nats": Nats, "rabbitmq": RabbitMQ}
OPTIONAL_BROKERS = [name for name in os.environ.get("SOMSTREAM_BROKERS", "").split(",") if name]

HOUR = np.timedelta64(3600_000_000, "us")
# Before the Unix epoch, so that negative day numbers are covered.
START_TIME = np.datetime64("1969-12-30", "us")

BROKER_USERS_SECTION = """
[broker.users]
s0 = { password = "s0-secret" }
gateway = { password = "gateway-secret", role = "source" }
wall = { password = "wall-secret", role = "viewer" }
ops = { password = "ops-secret", role = "operator" }
"""


@contextmanager
def open_broker(name, directory):
    """Start the broker `name` unless it is "embedded", and yield its config section."""
    if name == "embedded":
        yield build_embedded_broker_section()
        return
    with BROKER_CLASSES[name](directory) as server:
        yield server.config_section


def build_hourly_results(hours, stations="a", chl=1.0):
    """Return one result for each of `hours` after `START_TIME`, cycling through `stations`."""
    row_count = len(hours)
    return {
        "time": START_TIME + np.array(hours, int) * HOUR,
        "station": np.array(list(stations) * (row_count // len(stations)), object),
        "chl": np.zeros(row_count) + chl,
        "state": np.full(row_count, "low", object),
    }


def build_results(row_count=100, **columns):
    """Return one result per second, in which `chl` is the row index. `columns` adds or replaces columns."""
    table = {
        "time": np.datetime64("2026-07-01", "us") + np.arange(row_count) * 1_000_000,
        "station": np.full(row_count, "a", object),
        "chl": np.arange(row_count, dtype=float),
    }
    for name, values in columns.items():
        table[name] = np.array(values, object if isinstance(values[0], str) else None)
    return table


def create_influx_v2_sink(address):
    return InfluxSink(InfluxConfig(url=f"http://{address}", bucket="b c", org="o", token="secret"), "bay")


def create_certificate(directory):
    """Return the paths of a new self-signed certificate for 127.0.0.1 and of its key."""
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    options += " -keyout key.pem -out cert.pem -addext subjectAltName=IP:127.0.0.1"
    command = [require_program("openssl", "openssl"), *options.split()]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return directory / "cert.pem", directory / "key.pem"


def open_runner(directory):
    config = load_config(write_config(directory))
    config.data_dir.mkdir(exist_ok=True)
    return PipelineRunner(config, "bay", Database(get_store_path(config, "bay"), durable=False))


def process_messages(runner, messages, *, commit=True):
    topics = [message.topic for message in messages]
    payloads = [message.payload for message in messages]
    runner.journal.append_messages(ReceivedMessages(topics, payloads, [0] * len(messages)))
    while runner.process_next_batch():
        pass
    if commit:
        runner.commit()


def export_all_tables(store):
    file = io.BytesIO()
    for table_name in sorted(store.get_table_names()):
        write_table(store, table_name, file, lambda fraction_done: None)
    return file.getvalue()
