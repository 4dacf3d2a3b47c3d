"""The process of one stream: its event loop, its threads, and its pipes to the daemon.

Standard input carries the job as one line of JSON, then one byte whenever the embedded broker has journaled messages.
End of input means that the daemon has died. Standard output carries one status per line, as JSON.
"""

import gc
import json
import logging
import os
import select
import signal
import socket
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from somstream.config import Config, parse_config
from somstream.core import topics
from somstream.core.errors import SomstreamError
from somstream.core.heartbeat import heartbeat_handler
from somstream.runtime.batch_pacer import BatchPacer
from somstream.runtime.crash_guard import clear_guarded_batch
from somstream.runtime.logging_setup import configure_logging
from somstream.runtime.mqtt.client import StreamClient
from somstream.runtime.mqtt.endpoint import get_endpoint
from somstream.runtime.mqtt.ingest import MessageIngestor
from somstream.runtime.mqtt.ingest_connection import IngestConnection
from somstream.runtime.mqtt.signing import load_operator_key
from somstream.runtime.mqtt.status import LOCAL_STATUS_TIMEOUT_S, fetch_status
from somstream.runtime.storage.database import Database, StorageError, StreamLockedError, get_store_path
from somstream.runtime.storage.journal import Journal
from somstream.runtime.stream_types import get_stream_traits

if TYPE_CHECKING:
    from somstream.runtime.scheduler import StreamScheduler

log = logging.getLogger("somstream.stream")

_TICK_INTERVAL_S = 60
_MIN_TICK_INTERVAL_S = 0.25
_MAX_SLEEP_S = 1.0
_RETRY_SLEEP_S = 0.05
_STATUS_INTERVAL_S = 1.0
_IDLE_STATUS_INTERVAL_S = 5.0
# Connection errors are not reported for this long after the start, while the embedded broker begins to listen.
_STARTUP_GRACE_PERIOD_S = 2


class Worker:
    """The event loop of one stream. It journals messages from the start, while a thread still loads the pipeline."""

    def __init__(self, config: Config, stream_name: str) -> None:
        self._config = config
        self._stream_name = stream_name
        self._stream_config = config.streams[stream_name]
        self._source = config.get_source(stream_name)
        self._traits = get_stream_traits(self._stream_config)
        self._store_path = get_store_path(config, stream_name)
        self._instance_id = f"{socket.gethostname()}:{self._store_path.resolve()}"
        self._is_only_instance = not config.mqtt

        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        self._connection = IngestConnection(
            get_endpoint(config),
            stream_name,
            self._get_topic_filters(),
            protocol=config.mqtt.protocol if config.mqtt else "3.1.1",
            wake_event_loop=self.wake_event_loop,
            before_connect=self._check_duplicate_instance,
        )
        metadata_topics = {topics.build_topic(stream_name, suffix) for suffix in self._traits.metadata_topic_suffixes}
        journal = Journal(Database(self._store_path), metadata_topics, keeps_end_marker=True)
        operator_key = load_operator_key(config) if config.mqtt else None
        self._ingestor = MessageIngestor(
            stream_name, self._connection, journal, operator_key, is_external_broker=bool(config.mqtt)
        )
        self._connections = [self._connection]
        self._ingestors = [self._ingestor]
        if source := self._source:
            connection = IngestConnection(
                get_endpoint(config, source),
                stream_name,
                self._get_source_topic_filters(),
                source.protocol,
                self.wake_event_loop,
                is_input_only=True,
            )
            self._connections.append(connection)
            self._ingestors.append(MessageIngestor(stream_name, connection, journal, None, is_external_broker=True))
        self._scheduler_future: Future[StreamScheduler] = Future()
        self._scheduler: StreamScheduler | None = None

        self._start_time = time.monotonic()
        self._last_tick_time = self._start_time
        self._last_iteration_offset = 0
        self._batch_pacer = BatchPacer(self._traits.batch_interval_s)
        self._iteration_time = self._start_time
        self._last_service_time = self._start_time
        self._last_status: dict[str, Any] = {}
        self._last_status_offset = 0
        self._last_status_time = 0.0
        self._logged_errors: list[str] = []
        self._logged_warnings: set[str] = set()
        self._is_online = False
        self._is_stop_requested = False

    def wake_event_loop(self) -> None:
        """Interrupt the event loop's sleep. This may be called from any thread or signal handler."""
        with suppress(BlockingIOError):
            self._wakeup_writer.send(b".")

    def request_stop(self) -> None:
        self._is_stop_requested = True
        clear_guarded_batch(self._store_path)  # the daemon kills a worker that takes too long to stop
        self.wake_event_loop()

    def run_event_loop(self) -> None:
        threading.Thread(target=self._load_in_background, name="load", daemon=True).start()
        heartbeat_handler.set(self._serve_during_long_batch)
        sleep_s = 0.0
        while not self._is_stop_requested:
            self._wait_for_events(sleep_s)
            sleep_s = self._run_iteration()
        if self._scheduler:
            self._scheduler.drain_and_stop()
        for connection in self._connections:
            connection.close()

    def _run_iteration(self) -> float:
        """Run one iteration of the event loop, and return how many seconds the loop may sleep."""
        iteration_time = time.monotonic()
        self._iteration_time = iteration_time
        self._last_service_time = iteration_time
        next_batch_time = iteration_time + self._batch_pacer.interval_s
        if self._get_tick_delay_s() <= 0:
            self._last_tick_time = iteration_time
            self._ingestor.add_tick()
            if self._scheduler:
                self._scheduler.requested_tick_s = float("inf")
        for ingestor in self._ingestors:
            ingestor.ingest_messages()
        if not self._scheduler and self._scheduler_future.done():
            self._scheduler = self._scheduler_future.result()
            self._publish_status_and_replies()  # the first batch may be long
        sleep_s = _MAX_SLEEP_S
        if self._scheduler:
            sleep_s = self._scheduler.run_due_tasks(
                has_pending_replies=bool(self._ingestor.pending_replies), next_batch_time=next_batch_time
            )
        self._publish_status_and_replies()
        for connection in self._connections:
            connection.service_connection()
        if self._scheduler and sleep_s:
            self._delay_for_batching(self._scheduler.runner.processed_offset, next_batch_time)
        sleep_s = min(sleep_s, max(self._get_tick_delay_s(), 0))
        return min(sleep_s, _MAX_SLEEP_S if self._is_accepting_input() else _RETRY_SLEEP_S)

    def _serve_during_long_batch(self) -> None:
        """Journal input, keep the connections alive and repeat the last status, while the pipeline is in a batch."""
        now = time.monotonic()
        if now - self._last_service_time < _STATUS_INTERVAL_S or not self._last_status:
            return
        self._last_service_time = now
        for ingestor in self._ingestors:
            ingestor.ingest_messages()
        self._send_status(self._last_status | {"time": time.time(), "busy_s": round(now - self._iteration_time)})
        for connection in self._connections:
            connection.service_connection()

    def _get_tick_delay_s(self) -> float:
        """Return the time until the regular tick, or until an earlier one that the pipeline has requested."""
        elapsed_s = time.monotonic() - self._last_tick_time
        requested_delay_s = self._scheduler.requested_tick_s - time.time() if self._scheduler else float("inf")
        return min(_TICK_INTERVAL_S - elapsed_s, max(requested_delay_s, _MIN_TICK_INTERVAL_S - elapsed_s))

    def _get_topic_filters(self) -> list[str]:
        suffixes = [topics.COMMAND, topics.SYNC]
        input_filters = []
        # The embedded broker journals input itself, so the worker subscribes to input only on an external broker.
        if self._config.mqtt:
            suffixes.append(topics.UNREADABLE)
            input_filters = self._stream_config.get_topic_filters(self._stream_name)
        return input_filters + [topics.build_topic(self._stream_name, suffix) for suffix in suffixes]

    def _get_source_topic_filters(self) -> list[str]:
        """Return the filters of the stream's `payload` or, if it has none, its native filters."""
        topic_filters = self._stream_config.get_topic_filters(self._stream_name)
        native_prefix = topics.build_topic(self._stream_name, "")
        return [text for text in topic_filters if not text.startswith(native_prefix)] or topic_filters

    def _is_accepting_input(self) -> bool:
        is_subscribed = all(connection.is_subscribed for connection in self._connections)
        return is_subscribed and not any(ingestor.error_message for ingestor in self._ingestors)

    def _wait_for_events(self, timeout_s: float) -> None:
        read_sockets: list[Any] = [self._wakeup_reader]
        write_sockets: list[Any] = []
        for connection in self._connections:
            client = connection.client
            if client and (client_socket := client.socket()):
                read_sockets.append(client_socket)
                if client.want_write():
                    write_sockets.append(client_socket)
                if client.has_buffered_input:
                    timeout_s = 0
        readable_sockets, _, _ = select.select(read_sockets, write_sockets, [], timeout_s)
        if self._wakeup_reader in readable_sockets:
            self._wakeup_reader.recv(4096)

    def _delay_for_batching(self, processed_offset: int, next_batch_time: float) -> None:
        """After an iteration with input, sleep so that the next batch can grow. One costs as much as 100 messages."""
        has_processed = processed_offset > self._last_iteration_offset
        self._batch_pacer.record_batch(processed_offset - self._last_iteration_offset, time.monotonic())
        self._last_iteration_offset = processed_offset
        # Under MQTT 3.1.1 an external broker may stop at 20 messages in flight, so a delay would only slow it down.
        # The embedded broker, which also speaks that version, delays its own commits.
        if has_processed and self._connection.uses_mqtt5:
            time.sleep(max(next_batch_time - time.monotonic(), 0))

    def _load_in_background(self) -> None:
        try:
            scheduler = self._start_pipeline()
            _tune_interpreter()
            self._scheduler_future.set_result(scheduler)
        except BaseException as error:
            self._scheduler_future.set_exception(error)
        self.wake_event_loop()

    def _start_pipeline(self) -> "StreamScheduler":
        """Load the pipeline, and start the threads for queries, sinks and retention."""
        # These modules import NumPy and Numba, which must not delay the first journal commit.
        from somstream.runtime.engine import PipelineRunner
        from somstream.runtime.query_server import QueryServer
        from somstream.runtime.scheduler import StreamScheduler
        from somstream.runtime.sinks.factory import create_sinks
        from somstream.runtime.sinks.outbox import SinkWorker, register_sinks
        from somstream.runtime.storage.retention import run_retention_loop

        runner = PipelineRunner(self._config, self._stream_name, Database(self._store_path))
        client = StreamClient(self._config, self._stream_name)
        sinks = create_sinks(self._config, self._stream_name, client.connection)
        sink_workers = [SinkWorker(self._store_path, sink) for sink in sinks]
        scheduler = StreamScheduler(runner, self._connection, sink_workers)
        register_sinks(runner.store.database, sink_workers)

        query_server = QueryServer(client)
        retention_thread = threading.Thread(
            target=run_retention_loop,
            args=(self._stream_name, self._store_path, self._config.retention, self._traits.rollup_columns),
            name="retention",
            daemon=True,
        )
        client.start(query_server.enqueue_query, suffixes=[topics.QUERY])
        for thread in (query_server, *sink_workers, retention_thread):
            thread.start()
        return scheduler

    def _check_duplicate_instance(self) -> None:
        """Raise `StreamLockedError` if another daemon runs this stream on the same broker.

        Two daemons would repeatedly take over each other's session, and each would receive only part of the input.
        """
        if self._is_only_instance:
            return
        try:
            status = fetch_status(self._config, self._stream_name, LOCAL_STATUS_TIMEOUT_S) or {}
        except SomstreamError:
            return  # the connection attempt reports why the broker is unreachable
        running_instance_id = status.get("home", self._instance_id)
        if running_instance_id != self._instance_id:
            raise StreamLockedError(
                f"{self._stream_name} is already running on this broker, at {running_instance_id}. "
                "Stop that instance first."
            )
        self._is_only_instance = True

    def _publish_status_and_replies(self) -> None:
        """Publish the status if it is due, then the due replies, so that a client sees the matching status first."""
        scheduler = self._scheduler
        now = time.monotonic()
        is_online = scheduler is not None and self._connection.is_subscribed
        committed_offset = scheduler.runner.committed_offset if scheduler else -1
        pending_replies = self._ingestor.pending_replies
        due_replies = [reply for reply in pending_replies if reply.offset <= committed_offset]
        is_idle = is_online and committed_offset == self._last_status_offset
        status_interval_s = _IDLE_STATUS_INTERVAL_S if is_idle else _STATUS_INTERVAL_S
        if scheduler and is_online and not self._is_online:
            log.info("%s is online", self._stream_name)
            scheduler.view_publisher.invalidate_views()
            scheduler.view_publisher.publish_views()
        if due_replies or is_online != self._is_online or now - self._last_status_time >= status_interval_s:
            self._is_online = is_online
            self._last_status_time = now
            self._last_status_offset = committed_offset
            self._publish_status()
        if scheduler and due_replies:
            self._ingestor.pending_replies = [reply for reply in pending_replies if reply.offset > committed_offset]
            for reply in due_replies:
                scheduler.publish_reply(reply.request_id, reply.content)

    def _publish_status(self) -> None:
        """Send the status to the daemon and to the broker."""
        error_messages = self._get_error_messages()
        self._log_error_changes(error_messages)
        warnings = [warning for ingestor in self._ingestors for warning in ingestor.get_warnings()]
        for warning in set(warnings) - self._logged_warnings:
            log.warning("%s: %s", self._stream_name, warning)
        self._logged_warnings.update(warnings)
        status = self._scheduler.get_status() if self._scheduler else {"problems": []}
        status |= {
            "state": "online" if self._is_online else "offline" if self._scheduler else "starting",
            "kind": self._stream_config.kind,
            "time": time.time(),
            "home": self._instance_id,
            "problems": error_messages + status["problems"],
            "broker_warnings": warnings,
            "accepting": self._is_accepting_input(),
        }
        self._last_status = status
        self._send_status(status)

    def _send_status(self, status: dict[str, Any]) -> None:
        payload = orjson.dumps(status, option=orjson.OPT_SERIALIZE_NUMPY)
        self._connection.publish_message("status", payload, retain=True)
        sys.stdout.buffer.write(payload + b"\n")
        sys.stdout.flush()

    def _get_error_messages(self) -> list[str]:
        is_starting = time.monotonic() - self._start_time < _STARTUP_GRACE_PERIOD_S
        error_messages = [
            *(connection.error_message for connection in self._connections if not is_starting),
            *(ingestor.error_message for ingestor in self._ingestors),
            self._scheduler.error_message if self._scheduler else "",
        ]
        return [message for message in error_messages if message]

    def _log_error_changes(self, error_messages: list[str]) -> None:
        for message in set(error_messages) - set(self._logged_errors):
            log.warning("%s: %s", self._stream_name, message)
        if self._logged_errors and not error_messages:
            log.info("%s has recovered", self._stream_name)
        self._logged_errors = error_messages


def _tune_interpreter() -> None:
    """Set the interpreter's options for low latency. Call this after the last large import."""
    # A full garbage collection over all imported objects would delay a result by tens of milliseconds.
    gc.freeze()
    # The event loop releases the GIL at each system call, and by default would wait 5 ms to reacquire it.
    sys.setswitchinterval(0.0001)


def _watch_daemon_pipe(worker: Worker) -> None:
    while os.read(0, 4096):
        worker.wake_event_loop()
    # The daemon has died and released the stream lock, so another daemon may start at any moment.
    worker.request_stop()
    os._exit(1)


def main() -> int:
    gc.set_threshold(50_000)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    job = json.loads(sys.stdin.buffer.readline())  # the fields of `worker_process.WorkerJob`
    stream_name = job["stream_name"]
    try:
        config = parse_config(job["config_text"], Path(job["config_path"]))
        configure_logging(job["log_level"], job["log_json"], config.iter_secrets())
        if job["dry_run"]:
            from somstream.runtime.engine import validate_stored_state

            validate_stored_state(config, stream_name)
            return 0
        worker = Worker(config, stream_name)
        signal.signal(signal.SIGTERM, lambda *_: worker.request_stop())
        threading.Thread(target=_watch_daemon_pipe, args=[worker], name="daemon", daemon=True).start()
        worker.run_event_loop()
    except SomstreamError as error:
        print(json.dumps({"state": "offline", "error": str(error)}), flush=True)
        return error.exit_status
    except Exception as error:
        log.exception("%s failed", stream_name)
        # The text of another exception could contain a secret, which only the log redacts.
        cause = error if isinstance(error, StorageError) else f"{type(error).__name__}; see the log"
        print(json.dumps({"state": "offline", "error": f"{stream_name} failed: {cause}"}), flush=True)
        return 1
    return 0


if __name__ == "__main__":
    # Everything is committed at this point, and a thread that is blocked on the network must not delay the exit.
    os._exit(main())
