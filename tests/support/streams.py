"""A small water stream, messages for it, and helpers that read a daemon's output."""

import csv
import io
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from typer.testing import CliRunner

from somstream.cli.app import app
from somstream.config import load_config
from somstream.core.pipeline import OutgoingMessage
from somstream.runtime.mqtt.client import MqttConnection
from somstream.runtime.mqtt.file_publisher import FilePublisher


def build_water_section(name="bay"):
    return f"""
[streams.{name}]
kind = "water"
scale = "estuary"
variables.chl = {{ unit = "ug/L" }}
variables.temp = {{ unit = "degC" }}
"""


def write_config(directory, *sections, streams=("bay",)):
    directory.mkdir(exist_ok=True)
    path = directory / "somstream.toml"
    path.write_text("\n".join([*sections, *map(build_water_section, streams)]))
    return path


def generate_messages(message_count, name="bay", stations=5, start=1_600_000_000, step_s=600):
    """Return messages of one reading each, with periodic blooms."""
    rng = np.random.default_rng(0)
    messages = []
    for index in range(message_count):
        step, station = divmod(index, stations)
        reading = {
            "time": start + step * step_s,
            "lat": 27.5 + 0.02 * station,
            "lon": -82.5 + 0.03 * (station % 3),
            "chl": round(float(12 * np.exp(1.2 * np.sin(step / 90 + station) + rng.normal(0, 0.05))), 3),
            "temp": round(float(24 + np.sin(step / 23) + rng.normal(0, 0.05)), 3),
        }
        messages.append(
            OutgoingMessage(reading["time"], f"somstream/{name}/in/s{station}", json.dumps(reading).encode())
        )
    return messages


def send_messages(path, messages, name="bay"):
    """Publish `messages` and wait until the daemon has stored them."""
    assert FilePublisher(load_config(path), name).send_all(messages, None)


def invoke_command(*arguments):
    """Run a command that succeeds in this process, which saves its imports, and return its standard output."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def export_table(path, table_name, *options):
    return list(csv.DictReader(io.StringIO(invoke_command("export", path, table_name, *options))))


@contextmanager
def open_subscription(config, *filters):
    """Yields a list that fills with (topic, payload)."""
    received_messages = []
    connection = MqttConnection(config)
    connection.filters = list(filters)
    connection.on_message = lambda *message: received_messages.append(message)
    connection.open()
    try:
        connection.wait_until_connected(20)
        yield received_messages
    finally:
        connection.close()


@contextmanager
def serve_scripted_http(respond):
    """`respond(path, headers, body)` gives a status, or (status, body, headers). Yields the server's address."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            response = respond(self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0)))
            status, body, headers = response if isinstance(response, tuple) else (response, "", {})
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()
