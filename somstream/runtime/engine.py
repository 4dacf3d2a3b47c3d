"""Run journaled messages through a pipeline into the store, and recover from failures.

This module uses no sockets, so the worker, `export` and the tests all share it.
"""

import json
import logging
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from somstream.config import Config
from somstream.core import topics
from somstream.core.commands import EDIT_ACTIONS, Command
from somstream.core.errors import ConfigError, InputError, SomstreamError
from somstream.core.notifications import NOTIFICATIONS_TABLE, build_problem_table
from somstream.core.packing import pack_checkpoint, unpack_checkpoint
from somstream.core.pipeline import (
    CommandResult,
    MessageBatch,
    Pipeline,
    PipelineOutput,
    RejectedInput,
    RevisablePipeline,
)
from somstream.core.table import TIME_DTYPE, Table, concatenate_tables
from somstream.runtime.checkpoint_policy import ANNOUNCED_TABLES, CheckpointPolicy
from somstream.runtime.storage.database import (
    Database,
    StorageError,
    get_store_path,
    lock_stream,
    open_existing_database,
)
from somstream.runtime.storage.journal import COMMAND, GAP, REJECTION, REVISION, STARTUP_TICK_PAYLOAD, TICK, Journal
from somstream.runtime.storage.rejection_codec import decode_rejections
from somstream.runtime.storage.store import GenerationChangedError, ResultStore
from somstream.runtime.stream_types import get_stream_type

log = logging.getLogger(__name__)

MAX_BATCH_SIZE = 8192
_MAX_RECENT_COMMAND_IDS = 1000
_REVISION_RETRY_DELAY_S = 60


class PipelineRunner:
    """A stream's pipeline, resumed from its newest valid checkpoint.

    Attributes
    ----------
    processed_offset
        The journal offset of the last message that the pipeline has processed.
    committed_offset
        The journal offset of the last commit.
    last_input_time
        The arrival time of the last input message, in Unix seconds.
    pending_replies
        The id and reply of each executed command. The caller publishes them after the next commit.
    on_output
        Called with the output of each batch of input, tick, command and revision step, before it is committed.
    """

    def __init__(self, config: Config, stream_name: str, database: Database, *, discards_model: bool = False) -> None:
        self._discards_model = discards_model
        self.config = config
        self.stream_name = stream_name
        self.store = ResultStore(database)
        self.journal = Journal(database)
        self.processed_offset = 0
        self.committed_offset = 0
        self.last_input_time: float | None = None
        self.pending_replies: list[tuple[str, dict[str, Any]]] = []
        self.on_output: Callable[[PipelineOutput], None] = lambda output: None
        self._stream_config = config.streams[stream_name]
        self._unreadable_topic = topics.build_topic(stream_name, topics.UNREADABLE)
        self._control_topics = {TICK, COMMAND, GAP, REJECTION, REVISION, self._unreadable_topic}
        self._open_commit_offset = 0
        self._queued_revision_offset = 0
        self._revision_retry_time = 0.0
        self._checkpoint_policy = CheckpointPolicy()
        self._load_latest_checkpoint()

    def process_next_batch(self, end_offset: int | None = None) -> bool:
        """Process one batch from the journal, up to `end_offset` at most. Return False if there was no message."""
        if end_offset is None and self.store.get_generation() != self.store.expected_generation:
            self._load_new_generation()
        max_count = MAX_BATCH_SIZE
        if end_offset is not None:
            max_count = min(max_count, end_offset - self.processed_offset)
        messages = MessageBatch(*self.journal.read_messages(self.processed_offset, max_count))
        # Each control message is processed alone. The input between two of them is processed as one batch.
        control_rows = [row for row, topic in enumerate(messages.topics) if topic in self._control_topics]
        boundaries = {*control_rows, *(row + 1 for row in control_rows), len(messages.topics)}
        start = 0
        start_cpu_s = time.thread_time()
        for stop in sorted(boundaries - {0}):
            self._process_messages(_slice_messages(messages, start, stop))
            start = stop
        if messages.topics:
            self._checkpoint_policy.record_batch(sum(map(len, messages.payloads)), time.thread_time() - start_cpu_s)
        has_queued_revision = end_offset is None and self._queue_revision_step()
        return has_queued_revision or bool(messages.topics)

    def _queue_revision_step(self) -> bool:
        """Keep one revision step at the end of the journal while results are stale. Return whether one was added.

        Input and revisions therefore take turns, and a restart repeats both in the same order.
        """
        if (
            self._revisable_pipeline is None
            or not self._revisable_pipeline.has_stale_results()
            or self.processed_offset < self._queued_revision_offset
            or time.monotonic() < self._revision_retry_time
        ):
            return False
        # The next call tries again. Ingest and commits report a store that cannot be written.
        with suppress(StorageError):
            self.journal.append_revision_step()
            self._queued_revision_offset = self.journal.database.get_journal_end_offset()
        return self.processed_offset < self._queued_revision_offset

    def reject_next_message(self, reason: str, *, notifies: bool = False) -> None:
        """Skip the next message. The caller then commits the state, so that no replay meets the message again."""
        (topic,), (payload,), (arrival_time,) = self.journal.read_messages(self.processed_offset, 1)
        if topic == REVISION:
            self._revision_retry_time = time.monotonic() + _REVISION_RETRY_DELAY_S
        output = PipelineOutput(rejected=[RejectedInput(topic, reason, payload)])
        if notifies:
            body = f"The message of {len(payload):,} bytes on {topic[:200]!r} is in `rejected`: {reason}."
            output.tables[NOTIFICATIONS_TABLE] = build_problem_table(time.time(), "A message was skipped", body)
        self.store.add_output(output, arrival_time)
        self.processed_offset += 1

    def has_finished_revision(self) -> bool:
        """Return whether the last step of a revision has been processed, but not committed."""
        return self.committed_offset < self._queued_revision_offset <= self.processed_offset

    def is_idle(self) -> bool:
        """Return whether only ticks without output have followed the last commit, so that a commit can wait."""
        if self.store.has_open_commit or self.store.pending_row_count or self._checkpoint_policy.is_checkpoint_due():
            return False
        return self.journal.get_backlog_end_offset() <= self.committed_offset

    def begin_commit(self) -> None:
        """Open a commit of the pending output, with the state only if `CheckpointPolicy` requires it."""
        has_state = self._checkpoint_policy.is_checkpoint_due() or self.store.get_pending_tables(ANNOUNCED_TABLES)
        self._begin_commit(has_state=bool(has_state))

    def continue_commit(self) -> None:
        """Do one short step of the open commit. Messages may be processed between two steps."""
        self._write_commit(self.store.continue_commit)

    def commit_rows(self) -> None:
        """Store all pending output now, and the state only if `CheckpointPolicy` requires it."""
        self._write_commit(self.store.finish_commit)
        self.begin_commit()
        self._write_commit(self.store.finish_commit)

    def commit(self) -> None:
        """Store all pending output now, together with the state."""
        self._write_commit(self.store.finish_commit)
        self._begin_commit(has_state=True)
        self._write_commit(self.store.finish_commit)

    def start_generation(self) -> None:
        """Replace the stored state, also for a daemon that runs the stream. The caller holds a transaction."""
        self.store.start_generation(self.committed_offset, self._pack_state())

    def _begin_commit(self, *, has_state: bool) -> None:
        packed_state = self._pack_state() if has_state else None
        if packed_state is not None:
            self._checkpoint_policy.record_checkpoint(len(packed_state))
        self._open_commit_offset = self.processed_offset
        self.store.begin_commit(self.processed_offset, packed_state)

    def _write_commit(self, write_step: Callable[[], None]) -> None:
        if not self.store.has_open_commit:
            return
        try:
            write_step()
        except GenerationChangedError:
            self._load_new_generation()
            return
        if not self.store.has_open_commit:
            self.committed_offset = self._open_commit_offset

    def _load_new_generation(self) -> None:
        """Discard the uncommitted work. Its messages are processed again, by the state that has replaced this one."""
        log.info("%s: loading the reprocessed state", self.stream_name)
        self.pending_replies.clear()
        self._load_latest_checkpoint()

    def _pack_state(self) -> bytes:
        state = {
            "kind": self._stream_config.kind,
            "commands": self._recent_command_ids,
            "last_input": self.last_input_time,
            "pipeline": self.pipeline.get_state(),
        }
        return pack_checkpoint(state)

    def _load_latest_checkpoint(self) -> None:
        """Open a new pipeline, load the newest valid checkpoint, and replay the journal up to the committed offset."""
        self.store.discard_uncommitted()
        generation = self.store.get_generation()
        stream_type = get_stream_type(self._stream_config)
        self.pipeline: Pipeline = stream_type.open_pipeline(self.stream_name, self._stream_config)
        self._revisable_pipeline = self.pipeline if isinstance(self.pipeline, RevisablePipeline) else None
        self._recent_command_ids: list[str] = []
        checkpoints = self.store.read_checkpoints() or [(0, b"")]
        valid_checkpoints = [(offset, state) for offset, state in checkpoints if state is not None]
        if not valid_checkpoints:
            raise SomstreamError(
                f"{self.store.database.path}: every checkpoint is corrupt. Use `somstream restore`, or "
                "`somstream model reset` to keep the results and start a new model."
            )
        self.committed_offset = checkpoints[0][0]
        self.processed_offset, packed_state = valid_checkpoints[0]
        if packed_state:
            self._load_state(unpack_checkpoint(packed_state))
        if self.processed_offset < self.committed_offset:
            self._rebuild_committed_state()
        if self._revisable_pipeline:
            # During the replay, the journaled revision steps would have done this work, and discarded its output.
            self._revisable_pipeline.apply_config_changes()
        self.store.expected_generation = generation

    def _rebuild_committed_state(self) -> None:
        """Replay the journal from the loaded state to the committed offset."""
        state_offset = self.processed_offset
        replay_store = self.store
        replay_store.max_visible_offset = state_offset
        self._replay_journal(self.committed_offset)
        # The replayed rows are already stored, so a new store discards them.
        self.store = ResultStore(replay_store.database)
        if all(self.store.get_last_write_offset(name) <= state_offset for name in ANNOUNCED_TABLES):
            # A changed config may have fired an alert during the replay, which nobody has been told of.
            self.store.add_output(PipelineOutput(replay_store.get_pending_tables(ANNOUNCED_TABLES)))

    def _load_state(self, state: dict[str, Any]) -> None:
        if state["kind"] != self._stream_config.kind:
            raise ConfigError(
                f"{self.config.path}: streams.{self.stream_name}.kind: {self.store.database.path} holds a "
                f"{state['kind']} stream, not a {self._stream_config.kind} stream. Give the new stream another name."
            )
        self._recent_command_ids = state["commands"]
        self.last_input_time = state["last_input"]
        if self._discards_model and self._revisable_pipeline:
            self._revisable_pipeline.load_state_without_model(state["pipeline"])
        else:
            self.pipeline.load_state(state["pipeline"])

    def _replay_journal(self, end_offset: int) -> None:
        """Process messages up to `end_offset` again, without calling `on_output` or queuing replies."""
        on_output = self.on_output
        pending_replies = self.pending_replies
        self.on_output = lambda output: None
        self.pending_replies = []
        try:
            while self.processed_offset < end_offset and self.process_next_batch(end_offset):
                pass
        finally:
            self.on_output = on_output
            self.pending_replies = pending_replies

    def _process_messages(self, messages: MessageBatch) -> None:
        try:
            output = self._dispatch_messages(messages)
        except StorageError:
            raise
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # releases the arrays that caused a MemoryError
            self._isolate_failing_message(messages, error)
            return
        self.processed_offset += len(messages.topics)
        is_from_file = messages.topics[0] == self._unreadable_topic
        self.store.add_output(output, None if is_from_file else messages.received[-1])
        if messages.topics[0] == REVISION:
            # Revised results are not published again.
            output = replace(output, tables={name: rows for name, rows in output.tables.items() if name != "results"})
        self.on_output(output)

    def _isolate_failing_message(self, messages: MessageBatch, error: Exception) -> None:
        """Find the message that raised `error` by bisection, and reject it.

        Otherwise an unexpected exception would stop the stream again at every restart.
        """
        start_offset = self.processed_offset
        if start_offset < self.committed_offset:
            raise error
        # The exception may have left the pipeline inconsistent, so its state before this batch is rebuilt.
        self._load_latest_checkpoint()
        self._replay_journal(start_offset)
        self.commit()
        message_count = len(messages.topics)
        if message_count > 1:
            self._process_messages(_slice_messages(messages, 0, message_count // 2))
            self._process_messages(_slice_messages(messages, message_count // 2, message_count))
            return
        topic = messages.topics[0]
        log.error("%s: rejected a message on %r after an unexpected exception", self.stream_name, topic, exc_info=error)
        reason = f"a fault in somstream, please report it: {error!r}"
        if isinstance(error, MemoryError):
            reason = "there is not enough memory to process this message. Send it in smaller parts"
        self.reject_next_message(reason)
        self.commit()

    def _dispatch_messages(self, messages: MessageBatch) -> PipelineOutput:
        """Pass a batch of input, or a single control message, to its handler."""
        topic = messages.topics[0]
        if topic not in self._control_topics:
            self.last_input_time = messages.received[-1]
            return self.pipeline.process_messages(messages, self.store)
        payload = messages.payloads[0]
        arrival_time = messages.received[0]
        if topic == TICK:
            return self.pipeline.handle_tick(arrival_time, is_starting=payload == STARTUP_TICK_PAYLOAD)
        if topic == REVISION and self._revisable_pipeline:
            return self._record_command_results(self._revisable_pipeline.revise_next_page(self.store))
        if topic == GAP:
            table = build_problem_table(arrival_time, "Input may have been lost", payload.decode(errors="replace"))
            return PipelineOutput({NOTIFICATIONS_TABLE: table}, counts=Counter(input_gaps=1))
        if topic == COMMAND:
            return self._execute_command(Command.model_validate_json(payload), arrival_time)
        return PipelineOutput(rejected=[RejectedInput(*fields) for fields in decode_rejections(topic, payload)])

    def _execute_command(self, command: Command, arrival_time: float) -> PipelineOutput:
        """Execute `command` unless it is a duplicate."""
        if command.id in self._recent_command_ids:
            return PipelineOutput()
        self._recent_command_ids = [*self._recent_command_ids[-_MAX_RECENT_COMMAND_IDS:], command.id]
        if command.action in EDIT_ACTIONS and self._revisable_pipeline:
            output = self._revisable_pipeline.execute_edit(command, arrival_time, self.store)
        else:
            try:
                outcome, output = self.pipeline.execute_command(command, arrival_time)
                output.command_results = [CommandResult(command, arrival_time, outcome)]
            except InputError as error:
                output = PipelineOutput(command_results=[CommandResult(command, arrival_time, str(error), True)])
        return self._record_command_results(output)

    def _record_command_results(self, output: PipelineOutput) -> PipelineOutput:
        """Queue the reply to each command that has finished, and add its row of `actions` to `output`."""
        rows = []
        for command, arrival_time, outcome, is_refused in output.command_results:
            self.pending_replies.append((command.id, {"error" if is_refused else "done": outcome}))
            # Commands of one commit group share an arrival time, so the offset replaces its microseconds.
            time_us = round(arrival_time * 1e3) * 1000 + self.processed_offset % 1000
            rows.append(_build_action_row(command, f"refused: {outcome}" if is_refused else outcome, time_us))
        if rows:
            output.tables["actions"] = concatenate_tables(rows)
        return output


def validate_stored_state(config: Config, stream_name: str) -> None:
    """Raise any error that starting the stream would raise about its files or its stored state. Change nothing."""
    if get_store_path(config, stream_name).exists():
        PipelineRunner(config, stream_name, open_existing_database(config, stream_name))
    else:
        stream_config = config.streams[stream_name]
        get_stream_type(stream_config).open_pipeline(stream_name, stream_config)


def reset_model(config: Config, stream_name: str) -> None:
    """Discard the model. The stored rows and the journal are kept, and so are alerts and edits if they are readable."""
    stream_config = config.streams[stream_name]
    with lock_stream(config, stream_name), closing(open_existing_database(config, stream_name)) as database:
        store = ResultStore(database)
        new_pipeline = get_stream_type(stream_config).open_pipeline(stream_name, stream_config)
        if not isinstance(new_pipeline, RevisablePipeline) or not any(state for _, state in store.read_checkpoints()):
            store.reset_checkpoints()
            return
        runner = PipelineRunner(config, stream_name, database, discards_model=True)
        # The runner's model has learned the messages that followed the checkpoint.
        new_pipeline.load_state_without_model(runner.pipeline.get_state())
        runner.pipeline = new_pipeline
        with database.begin_transaction():
            runner.start_generation()


def _build_action_row(command: Command, outcome: str, time_us: int) -> Table:
    details = json.dumps(command.model_dump(mode="json", exclude_defaults=True, exclude={"action", "by", "id"}))
    texts = {"action": command.action, "by": command.by, "details": details, "outcome": outcome}
    return {"time": np.array([time_us], TIME_DTYPE)} | {name: np.array([text], object) for name, text in texts.items()}


def _slice_messages(messages: MessageBatch, start: int, stop: int) -> MessageBatch:
    return MessageBatch(messages.topics[start:stop], messages.payloads[start:stop], messages.received[start:stop])
