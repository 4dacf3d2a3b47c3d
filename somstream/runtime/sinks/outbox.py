"""Deliver stored rows at least once and in order. Each sink has its own thread and its own offset in the store."""

import logging
import threading
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Protocol

from somstream.core.errors import SomstreamError
from somstream.core.table import Table
from somstream.runtime.storage.database import Database
from somstream.runtime.storage.repair_request import request_repair_if_damaged
from somstream.runtime.storage.sink_offsets import (
    get_last_chunk_id,
    get_sink_offsets,
    has_chunks_after,
    read_undelivered_rows,
    set_sink_offset,
    update_registered_sinks,
)

log = logging.getLogger(__name__)

# Prefix of the keys of the sinks of one table. It is stored.
_ALERT_KEY_PREFIX = "alerts "
_MIN_RETRY_DELAY_S = 0.5
_MAX_RETRY_DELAY_S = 30.0


class RetryableError(SomstreamError):
    """A delivery failed, and should be repeated with the same rows after at least `retry_after_s`."""

    def __init__(self, reason: str, retry_after_s: float = 0) -> None:
        super().__init__(reason)
        self.retry_after_s = retry_after_s


class Sink(Protocol):
    """A destination for stored rows. `factory.create_sinks` builds the configured ones.

    Attributes
    ----------
    label
        The name in logs and in the status. It must contain no secret.
    destination
        The sink's identity. Its hash keys the stored offset, so a changed text counts as a new sink.
    table_name
        The only table that the sink receives, or None for all. A new sink of one table starts at the end of the store.
    batch_delay_s
        How long to wait for further rows before a delivery.
    """

    label: str
    destination: str
    table_name: str | None
    batch_delay_s: float

    def deliver_tables(self, tables: dict[str, Table], database: Database) -> None:
        """Deliver rows by table name. Raise `RetryableError` to receive the same rows again."""


class SinkWorker(threading.Thread):
    """Delivers the store's rows to one sink, and retries with exponential backoff."""

    def __init__(self, store_path: Path, sink: Sink) -> None:
        super().__init__(name=sink.label, daemon=True)
        self.sink = sink
        key_prefix = _ALERT_KEY_PREFIX if sink.table_name else ""
        self.sink_key = key_prefix + sha256(sink.destination.encode()).hexdigest()[:16]
        self.error_message = ""
        self.has_backlog = True
        self._store_path = store_path
        # The last chunk of the store at the last delivery attempt.
        self._read_offset = 0
        self._wakeup_event = threading.Event()
        self._stop_event = threading.Event()

    def notify_new_rows(self) -> None:
        self._wakeup_event.set()

    def request_stop(self) -> None:
        """End the thread once all rows are delivered, or at the first failure."""
        self._stop_event.set()
        self._wakeup_event.set()

    def run(self) -> None:
        retry_delay_s = _MIN_RETRY_DELAY_S
        database = None
        while True:
            self._wakeup_event.clear()
            is_last_iteration = self._stop_event.is_set()
            try:
                database = database or Database(self._store_path, durable=False)
                self._deliver_backlog(database)
                if self.error_message:
                    log.info("%s has recovered", self.sink.label)
                self.error_message = ""
                retry_delay_s = _MIN_RETRY_DELAY_S
                if is_last_iteration:
                    return
                self._wakeup_event.wait()
            except Exception as error:
                request_repair_if_damaged(self._store_path, error)
                error_message = f"{self.sink.label}: {error}. The rows remain in the store, and delivery is retried"
                if error_message != self.error_message:
                    log.warning("%s", error_message, exc_info=not isinstance(error, SomstreamError))
                self.error_message = error_message
                retry_after_s = error.retry_after_s if isinstance(error, RetryableError) else 0
                if self._stop_event.wait(retry_after_s) or self._wait_for_retry(
                    database, retry_delay_s - retry_after_s
                ):
                    return
                retry_delay_s = min(retry_delay_s * 2, _MAX_RETRY_DELAY_S)

    def _wait_for_retry(self, database: Database | None, delay_s: float) -> bool:
        """Return whether a stop was requested. New rows end the wait of a sink of one table, since they are urgent."""
        deadline = time.monotonic() + delay_s
        while (remaining_s := deadline - time.monotonic()) > 0:
            if self._stop_event.wait(min(remaining_s, _MIN_RETRY_DELAY_S)):
                return True
            with suppress(SomstreamError):
                if (
                    database
                    and self.sink.table_name
                    and has_chunks_after(database, self.sink.table_name, self._read_offset)
                ):
                    return self._stop_event.wait(min(remaining_s, self.sink.batch_delay_s))
        return False

    def _deliver_backlog(self, database: Database) -> None:
        offset = get_sink_offsets(database)[self.sink_key]
        if self.sink.batch_delay_s and not self.error_message:
            _, tables = read_undelivered_rows(database, offset, self.sink.table_name)
            if tables:
                self._stop_event.wait(self.sink.batch_delay_s)
        while True:
            self._read_offset = get_last_chunk_id(database)
            next_offset, tables = read_undelivered_rows(database, offset, self.sink.table_name)
            self.has_backlog = bool(tables)
            if next_offset == offset:
                return
            if tables:
                self.sink.deliver_tables(tables, database)
            set_sink_offset(database, self.sink_key, next_offset)
            offset = next_offset


def register_sinks(database: Database, workers: list[SinkWorker]) -> None:
    """Give each new sink an offset, and delete the offsets of unconfigured sinks, which would block retention."""
    stored_offsets = get_sink_offsets(database)
    configured_keys = {worker.sink_key for worker in workers}
    if stored_offsets.keys() == configured_keys:
        return
    removed_keys = stored_offsets.keys() - configured_keys
    # A notifier whose URL was corrected has a new key, and must receive the alerts that were pending under the old one.
    alert_offset = min(
        (stored_offsets[key] for key in removed_keys if key.startswith(_ALERT_KEY_PREFIX)),
        default=get_last_chunk_id(database),
    )
    initial_offsets = {worker.sink_key: alert_offset if worker.sink.table_name else 0 for worker in workers}
    update_registered_sinks(database, initial_offsets, removed_keys)
