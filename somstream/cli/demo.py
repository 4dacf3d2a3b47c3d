"""The `demo` subcommand: run a broker, a daemon, a simulated source and the console in a temporary directory."""

import json
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from somstream.cli.common import StreamTypeName, escape_unprintable, format_counts
from somstream.cli.daemon import require_daemon_platform
from somstream.core.errors import SomstreamError

if TYPE_CHECKING:
    from somstream.config import Config
    from somstream.core.pipeline import OutgoingMessage

app = typer.Typer()

_SIMULATOR_MODULES = {StreamTypeName.water: "somstream.simulate.bay", StreamTypeName.meg: "somstream.simulate.scanner"}
_STATUS_INTERVAL_S = 2
_POLL_INTERVAL_S = 0.1
_THREAD_JOIN_TIMEOUT_S = 5


@app.command("demo", rich_help_panel="Set up")
def run_demo(
    kind: Annotated[StreamTypeName, typer.Argument(help="The stream type.")] = StreamTypeName.water,
    headless: Annotated[bool, typer.Option("--headless", help="Show status and alerts in the terminal.")] = False,
    duration_s: Annotated[
        float | None, typer.Option("--seconds", min=0, help="Stop this many seconds after the first reading.")
    ] = None,
) -> None:
    """Run the whole system on a simulated bay or scanner."""
    from somstream.config import load_config
    from somstream.console.launch import get_gui_error, open_console
    from somstream.runtime.mqtt.client import StreamClient

    require_daemon_platform()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not headless and (gui_error := get_gui_error()):
        print(f"{gui_error}\nShowing status and alerts here instead.", flush=True)
        headless = True
    simulator = import_module(_SIMULATOR_MODULES[kind])
    with TemporaryDirectory(prefix="somstream-demo-") as directory, suppress(KeyboardInterrupt):
        config_path = Path(directory, "demo.toml")
        broker_section = f'[broker]\nlisten = "127.0.0.1:{_find_free_port()}"\n\n'
        config_path.write_text(broker_section + simulator.build_demo_config(Path(directory)), "utf-8")
        config = load_config(config_path)
        stream_name, _ = config.get_stream(None)
        print(f"Starting {config_path} on {config.broker.listen}. A first start also compiles the kernels.", flush=True)
        client = StreamClient(config, stream_name)
        status_printer = StatusPrinter(stream_name, show_status=headless)
        with _run_daemon_process(config) as daemon:
            client.start(status_printer.handle_message, suffixes=["status", "alerts"])
            try:
                while not status_printer.online_event.wait(_POLL_INTERVAL_S):
                    if daemon.poll() is not None:
                        raise SomstreamError("The demo's daemon failed to start; see its error message above.")
                print("Sending simulated data. Ctrl-C stops the demo.", flush=True)
                with _publish_in_background(config, simulator.generate_demo_messages(stream_name)):
                    if headless:
                        _wait_while_running(daemon, duration_s)
                    else:
                        open_console(config, stream_name, duration_s)
            finally:
                client.stop()


class StatusPrinter:
    """Print every alert and, if `show_status` is true, the status periodically."""

    def __init__(self, stream_name: str, show_status: bool) -> None:
        self.online_event = threading.Event()
        self._stream_name = stream_name
        self._show_status = show_status
        self._start_time_s = 0.0
        self._last_status_time_s = 0.0

    def handle_message(self, topic_suffix: str, payload: bytes) -> None:
        message = json.loads(payload)
        now_s = time.monotonic()
        if topic_suffix == "alerts":
            station = message.get("station", self._stream_name)
            self._print_line(now_s, f"ALERT {message['rule']} {message['status']} at {station}: {message['reason']}")
        elif not self.online_event.is_set():
            if message["state"] == "online":
                self._start_time_s = now_s
                self._last_status_time_s = now_s
                self.online_event.set()
        elif self._show_status and now_s - self._last_status_time_s >= _STATUS_INTERVAL_S:
            self._last_status_time_s = now_s
            counts = format_counts(message.get("counts", {}))
            self._print_line(now_s, f"{self._stream_name} {message['state']}: {counts}. {message.get('verdict', '')}")

    def _print_line(self, now_s: float, line: str) -> None:
        print(f"{now_s - self._start_time_s:5.1f} s  {escape_unprintable(line).rstrip()}", flush=True)


def _find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        return server_socket.getsockname()[1]


def _wait_while_running(daemon: subprocess.Popen[bytes], duration_s: float | None) -> None:
    """Wait for `duration_s`, or indefinitely if it is None. Raise `SomstreamError` if the daemon exits first."""
    try:
        exit_status = daemon.wait(duration_s)
    except subprocess.TimeoutExpired:
        return
    raise SomstreamError(f"The demo's daemon exited with status {exit_status}.")


@contextmanager
def _run_daemon_process(config: "Config") -> Iterator[subprocess.Popen[bytes]]:
    """Start a daemon that exits when its standard input closes, so that it cannot outlive the demo."""
    arguments = ["run", str(config.path), "--log-level", "warning", "--until-input-ends"]
    command = [sys.executable, "-P", "-m", "somstream", *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as daemon:
        try:
            yield daemon
        finally:
            daemon.communicate()


@contextmanager
def _publish_in_background(config: "Config", messages: Iterator["OutgoingMessage"]) -> Iterator[None]:
    """Publish each message from a thread, `message.time` seconds after the start."""
    from somstream.runtime.mqtt.client import Publisher

    stop_event = threading.Event()

    def publish_messages() -> None:
        with Publisher(config) as publisher:
            start_time_s = time.monotonic()
            for message in messages:
                delay_s = max(start_time_s + message.time - time.monotonic(), 0)
                if stop_event.wait(delay_s):
                    return
                publisher.send_message(message)

    thread = threading.Thread(target=publish_messages, name="simulator", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join(_THREAD_JOIN_TIMEOUT_S)
