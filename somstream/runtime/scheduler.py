"""Decide when a live stream processes, commits and publishes.

Results are published immediately. Commits and views are rate-limited, and sinks are notified after each commit.
A commit is written in short steps between batches, unless a client waits for it or too many rows are pending.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from somstream.core import topics
from somstream.core.notifications import NOTIFICATIONS_TABLE
from somstream.core.packing import pack
from somstream.core.pipeline import PipelineOutput
from somstream.core.table import TIME_DTYPE, drop_empty_columns, get_row_count, select_public_columns, select_rows
from somstream.files.tables.serializers import serialize_json
from somstream.runtime.crash_guard import CrashGuard
from somstream.runtime.engine import MAX_BATCH_SIZE, PipelineRunner
from somstream.runtime.mqtt.ingest_connection import IngestConnection
from somstream.runtime.rate_limiter import RateLimiter
from somstream.runtime.sinks.outbox import SinkWorker
from somstream.runtime.storage.database import StorageError
from somstream.runtime.storage.repair_request import request_repair_if_damaged
from somstream.runtime.view_publisher import ViewPublisher

log = logging.getLogger(__name__)

_MAX_RESULTS_PER_MESSAGE = 1000
_MAX_PENDING_ROWS = 48_000
_MAX_SLEEP_S = 1.0
# A pause of this length ends a high load, and its last rows are committed at once.
_HIGH_LOAD_TIMEOUT_S = 0.05
_SHUTDOWN_TIMEOUT_S = 5
# The time that a commit step or a view update is assumed to take, and the longest that it is deferred for a result.
_BACKGROUND_TASK_DURATION_S = 0.08
_MAX_DEFERRAL_S = 0.3
_COMMIT_STEP_INTERVAL_S = 0.001
# An open commit gets at least this fraction of the time, so that neither long batches nor deferrals starve it.
_COMMIT_TIME_FRACTION = 0.1
_URGENT_COMMIT_TIME_FRACTION = 0.5
_FATAL_MESSAGE_REASON = (
    "processing it has repeatedly ended the worker, probably for lack of memory. Send it in smaller parts"
)


class StreamScheduler:
    """Runs a stream's due work whenever the worker's event loop calls it. The worker starts `sink_workers`."""

    def __init__(self, runner: PipelineRunner, connection: IngestConnection, sink_workers: list[SinkWorker]) -> None:
        self.runner = runner
        self.view_publisher = ViewPublisher(runner, connection)
        self.error_message = ""
        # The Unix time of the earliest tick that the pipeline has requested. The worker resets it.
        self.requested_tick_s = float("inf")
        self._connection = connection
        self._sink_workers = sink_workers
        self._commit_limiter = RateLimiter(min_interval_s=1, max_time_fraction=0.05)
        self._was_last_commit_full = False
        # The journal offset of the last output that has a notification.
        self._notification_offset = 0
        self._last_background_time = 0.0
        self._volatile_counters: Counter[str] = Counter()
        database = runner.journal.database
        self._crash_guard = CrashGuard(database.path, database.get_journal_end_offset(), MAX_BATCH_SIZE)
        runner.on_output = self._publish_results
        serialize_json({"time": np.empty(0, TIME_DTYPE)})  # loads the kernel before the first result needs it

    def run_due_tasks(self, *, has_pending_replies: bool, next_batch_time: float) -> float:
        """Process one batch, then commit and publish views if due. Return how many seconds the event loop may sleep.

        `has_pending_replies` means that a client is waiting for the next commit. Until the monotonic time
        `next_batch_time`, work delays no result.
        """
        runner = self.runner
        has_processed = not self.error_message and self._process_next_batch()
        has_backlog = has_processed and runner.processed_offset < runner.journal.database.get_journal_end_offset()
        sleep_s = 0.0 if has_backlog else _MAX_SLEEP_S
        is_end_of_high_load = self._was_last_commit_full and not has_processed
        is_blocking = has_pending_replies or runner.pending_replies or self._is_buffer_full() or is_end_of_high_load
        is_urgent = is_blocking or self._notification_offset > runner.committed_offset or runner.has_finished_revision()
        now = time.monotonic()
        waiting_s = min(now - self._last_background_time, _MAX_DEFERRAL_S)
        # The deferral is limited, because results may follow each other without a gap, or the input may have stopped.
        is_result_due = runner.pipeline.get_time_to_next_result_s() <= _BACKGROUND_TASK_DURATION_S
        if is_result_due and not is_urgent and waiting_s < _MAX_DEFERRAL_S:
            return min(sleep_s, _BACKGROUND_TASK_DURATION_S)
        self._last_background_time = now

        if is_end_of_high_load:
            self._was_last_commit_full = False
        is_uncommitted = runner.processed_offset > runner.committed_offset
        if self.error_message or (is_uncommitted and (is_urgent or not runner.is_idle())):
            is_allowed = not self._commit_limiter.get_delay_s() or (is_urgent and not self.error_message)
            if is_allowed and (is_blocking or self.error_message):
                self._run_commit_step(runner.commit_rows)
            elif is_allowed and not runner.store.has_open_commit:
                self._run_commit_step(runner.begin_commit)
            time_fraction = _URGENT_COMMIT_TIME_FRACTION if is_urgent else _COMMIT_TIME_FRACTION
            self._continue_commit(deadline=max(next_batch_time, now + time_fraction * waiting_s))
            sleep_s = min(sleep_s, self._get_commit_delay_s())
        if has_processed:
            runner.store.database.limit_wal_size(is_high_load=self._was_last_commit_full)
        if self._was_last_commit_full and not self.error_message:
            sleep_s = min(sleep_s, _HIGH_LOAD_TIMEOUT_S)
        return min(sleep_s, self.view_publisher.publish_views())

    def publish_reply(self, request_id: str, content: dict[str, Any]) -> None:
        self._connection.publish_message(f"{topics.REPLY}/{request_id}", pack(content))

    def get_status(self) -> dict[str, Any]:
        """Return the pipeline's status, extended with counters, the backlog and the state of the sinks."""
        runner = self.runner
        pipeline_status = runner.pipeline.get_status()
        counters = runner.store.get_counters() | self._volatile_counters
        journal_end_offset = runner.journal.database.get_journal_end_offset()
        sink_errors = [worker.error_message for worker in self._sink_workers if worker.error_message]
        return pipeline_status | {
            "last_input": runner.last_input_time,
            "counts": counters | {"views_failed": self.view_publisher.failure_count},
            "journaled": journal_end_offset,
            "committed": runner.committed_offset,
            "backlog": journal_end_offset - runner.processed_offset,
            "undelivered": [worker.sink.label for worker in self._sink_workers if worker.has_backlog],
            "problems": sink_errors + pipeline_status.get("problems", []),
        }

    def drain_and_stop(self) -> None:
        """Finish what fits into `_SHUTDOWN_TIMEOUT_S`. The rest stays in the journal or store for the next start."""
        deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_S
        while not self.error_message and time.monotonic() < deadline and self.runner.process_next_batch():
            pass
        self._run_commit_step(self.runner.commit)
        for worker in self._sink_workers:
            worker.request_stop()
        self.view_publisher.publish_final_views(deadline)
        for worker in self._sink_workers:
            worker.join(max(deadline - time.monotonic(), 0))

    def _process_next_batch(self) -> bool:
        runner = self.runner
        if not self._crash_guard.is_guarding(runner.processed_offset):
            return runner.process_next_batch()
        if self._crash_guard.is_next_message_fatal(runner.processed_offset):
            log.error("%s: rejected a message, because %s", runner.stream_name, _FATAL_MESSAGE_REASON)
            runner.reject_next_message(_FATAL_MESSAGE_REASON, notifies=True)
            self._run_commit_step(self.runner.commit)
            return True
        with self._crash_guard.guard_batch(runner.processed_offset) as end_offset:
            has_processed = runner.process_next_batch(end_offset)
            self._run_commit_step(runner.commit if self._crash_guard.has_recent_crash else runner.commit_rows)
        return has_processed

    def _is_buffer_full(self) -> bool:
        return self.runner.store.pending_row_count > _MAX_PENDING_ROWS

    def _get_commit_delay_s(self) -> float:
        if self.runner.store.has_open_commit and not self.error_message:
            return _COMMIT_STEP_INTERVAL_S
        return self._commit_limiter.get_delay_s()

    def _continue_commit(self, deadline: float) -> None:
        """Do at least one step of an open commit, and more until the monotonic time `deadline`."""
        while self.runner.store.has_open_commit and not self.error_message:
            self._run_commit_step(self.runner.continue_commit)
            if time.monotonic() >= deadline:
                break

    def _run_commit_step(self, write_step: Callable[[], None]) -> None:
        """Call one of the runner's commit methods. If that finishes a commit, notify the sinks and the clients."""
        runner = self.runner
        self._was_last_commit_full = self._is_buffer_full()
        is_continuation = runner.store.has_open_commit and not self.error_message
        with self._commit_limiter.measure_run(is_continuation=is_continuation):
            try:
                write_step()
            except StorageError as error:
                request_repair_if_damaged(runner.store.database.path, error)
                self.error_message = f"cannot store results: {error}. Input stays in the journal until a write succeeds"
                return
            runner.store.database.limit_wal_size(is_high_load=self._was_last_commit_full)
        self.error_message = ""
        if runner.store.has_open_commit:
            return
        for worker in self._sink_workers:
            worker.notify_new_rows()
        if runner.pending_replies:
            # A client that receives a reply must already see the command's effect in the views.
            self.view_publisher.publish_views(ignore_rate_limit=True)
        while runner.pending_replies:
            self.publish_reply(*runner.pending_replies.pop(0))

    def _publish_results(self, output: PipelineOutput) -> None:
        self.requested_tick_s = min(self.requested_tick_s, output.next_tick_s)
        if get_row_count(notifications := output.tables.get(NOTIFICATIONS_TABLE, {})):
            self._notification_offset = self.runner.processed_offset
            for body in notifications["body"][notifications["kind"] == "problem"]:
                log.warning("%s: %s", self.runner.stream_name, body)
        results = drop_empty_columns(select_public_columns(output.tables.get("results", {})))
        for start in range(0, get_row_count(results), _MAX_RESULTS_PER_MESSAGE):
            rows = select_rows(results, slice(start, start + _MAX_RESULTS_PER_MESSAGE))
            if not self._connection.publish_message("results", serialize_json(rows)):
                self._volatile_counters["results_not_published"] += get_row_count(rows)
