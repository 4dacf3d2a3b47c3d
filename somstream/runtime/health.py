"""Interfaces for supervisors: `/-/healthy`, `/-/ready`, `/metrics` and systemd notifications."""

import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from somstream.core.errors import SomstreamError
from somstream.core.service_config import split_address

Status = dict[str, Any]
StatusByStream = dict[str, Status]

_POLL_INTERVAL_S = 5
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# The help text and the value of each gauge, by name.
_GAUGES: dict[str, tuple[str, Callable[[Status], float]]] = {
    "online": ("1 once the stream is subscribed and its model is loaded", lambda status: status["state"] == "online"),
    "problems": ("Problems that `somstream status` lists", lambda status: len(status.get("problems", []))),
    "backlog_messages": ("Messages journaled but not yet processed", lambda status: status.get("backlog", 0)),
    "sinks_behind": ("Outbox destinations with rows to deliver", lambda status: len(status.get("undelivered", []))),
}


def notify_systemd(message: str) -> None:
    """Send `message` to systemd's notification socket, if there is one."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):  # an abstract socket
        address = f"\0{address[1:]}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket, suppress(OSError):
        notify_socket.setblocking(False)
        notify_socket.sendto(message.encode(), address)


def start_health_server(address: str, get_status_by_stream: Callable[[], StatusByStream]) -> ThreadingHTTPServer:
    """Serve the HTTP endpoints on `address`, given as "host:port", from a background thread."""

    class HealthRequestHandler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            status_code, body = _build_response(path, get_status_by_stream())
            self.send_response(status_code)
            self.send_header("Content-Type", _CONTENT_TYPE)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *arguments: Any) -> None:
            """Log nothing, because probes arrive every few seconds."""

    class HealthServer(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if address.startswith("[") else socket.AF_INET

    try:
        server = HealthServer(split_address(address), HealthRequestHandler)
    except OSError as error:
        raise SomstreamError(f"http.listen: cannot listen on {address}: {error.strerror}. Set another port.") from None
    threading.Thread(target=server.serve_forever, args=[_POLL_INTERVAL_S], name="http", daemon=True).start()
    return server


def _build_response(path: str, status_by_stream: StatusByStream) -> tuple[int, bytes]:
    """Return the HTTP status code and body for `path`."""
    from prometheus_client import generate_latest

    if path == "/metrics":
        return 200, generate_latest(_MetricsCollector(status_by_stream))
    probes = {"/-/healthy": _is_healthy, "/-/ready": _is_ready}
    if path not in probes:
        return 404, b"Try /-/healthy, /-/ready or /metrics.\n"
    if failing_streams := [name for name, status in status_by_stream.items() if not probes[path](status)]:
        return 503, f"not {path.removeprefix('/-/')}: {', '.join(failing_streams)}\n".encode()
    return 200, b"OK\n"


def _is_healthy(status: Status) -> bool:
    """An unreachable broker makes a stream unready but not unhealthy, because a restart would not help."""
    return not status["stalled"] and not status["crash_looping"]


def _is_ready(status: Status) -> bool:
    return _is_healthy(status) and status["state"] == "online" and status["accepting"]


class _MetricsCollector:
    """A Prometheus collector over one snapshot of the statuses."""

    def __init__(self, status_by_stream: StatusByStream) -> None:
        self._status_by_stream = status_by_stream

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        for gauge_name, (help_text, get_value) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"somstream_{gauge_name}", help_text, labels=["stream"])
            for stream_name, status in self._status_by_stream.items():
                gauge.add_metric([stream_name], float(get_value(status)))
            yield gauge
        events = CounterMetricFamily("somstream_events", "The counts of `somstream status`", labels=["stream", "event"])
        for stream_name, status in self._status_by_stream.items():
            counters = {**status.get("counts", {}), "restarts": status["restarts"]}
            for event_name, count in counters.items():
                events.add_metric([stream_name, event_name], count)
        yield events
