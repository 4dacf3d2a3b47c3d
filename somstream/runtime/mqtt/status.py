"""Fetch a stream's status from its daemon over MQTT, or else from its store."""

import json
import time
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from typing import Any

from somstream.config import Config
from somstream.core.errors import SomstreamError
from somstream.runtime.mqtt.client import StreamClient
from somstream.runtime.storage.database import StorageError, get_error_path, get_store_path, open_existing_database
from somstream.runtime.storage.journal import Journal

_DEFAULT_TIMEOUT_S = 1.5
LOCAL_STATUS_TIMEOUT_S = 0.3
_MAX_STATUS_AGE_S = 30
# Longer than the interval at which an idle worker publishes its status.
_HEARTBEAT_TIMEOUT_S = 7


def get_stream_status(config: Config, stream_name: str) -> dict[str, Any]:
    """Return the live status if the stream is online, or else its state with the stored counters."""
    has_store = get_store_path(config, stream_name).exists()
    problems = []
    state = "offline"
    try:
        live_status = fetch_status(config, stream_name, LOCAL_STATUS_TIMEOUT_S if has_store else _DEFAULT_TIMEOUT_S)
        if live_status and live_status["state"] == "online":
            return live_status
        if live_status and live_status["state"] == "starting":
            state = "starting"
    except SomstreamError as error:
        problems.append(str(error))
    status: dict[str, Any] = {"state": state, "problems": problems}
    with suppress(OSError):
        problems.append(f"the stream failed: {get_error_path(config, stream_name).read_text(encoding='utf-8')}")
    if has_store:
        try:
            with closing(open_existing_database(config, stream_name)) as database:
                status["counts"] = database.get_counters()
                status["backlog"] = Journal(database).get_backlog_end_offset() - database.get_committed_offset()
        except (SomstreamError, StorageError) as error:
            problems.append(f"cannot read the store: {error}")
    return status


def fetch_status(config: Config, stream_name: str, timeout_s: float = _DEFAULT_TIMEOUT_S) -> dict[str, Any] | None:
    """Return the retained status, or None if there is none. Raise `SomstreamError` if the broker is unreachable."""
    payloads: SimpleQueue[bytes] = SimpleQueue()
    client = StreamClient(config, stream_name)
    client.start(lambda suffix, payload: payloads.put(payload), suffixes=["status"])
    try:
        client.connection.wait_until_connected(timeout_s * 2, retry=False)
        status = parse_status(payloads.get(timeout=timeout_s))
        if status and _is_stale(status):
            # The two clocks may merely differ, in which case a live stream soon publishes its next status.
            return parse_status(payloads.get(timeout=_HEARTBEAT_TIMEOUT_S))
        return status
    except Empty:
        return None
    finally:
        client.stop()


def parse_status(payload: bytes) -> dict[str, Any] | None:
    """Return the status in `payload`, or None if it is malformed."""
    try:
        status = json.loads(payload)
    except ValueError:
        return None
    return status if isinstance(status, dict) and "state" in status else None


def _is_stale(status: dict[str, Any]) -> bool:
    """A broker that crashed together with the daemon sends no last will, and restarts with its last saved status."""
    status_time = status.get("time")
    return isinstance(status_time, float) and abs(time.time() - status_time) > _MAX_STATUS_AGE_S
