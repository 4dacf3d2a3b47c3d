"""Move messages from the broker into the journal. No message is acknowledged before it is committed."""

import re
import time
from contextlib import suppress
from typing import Any, NamedTuple

from somstream.core import topics
from somstream.core.errors import InputError
from somstream.runtime.mqtt.ingest_connection import IngestConnection
from somstream.runtime.mqtt.paho_adapter import BatchingMqttClient
from somstream.runtime.mqtt.redelivery import remove_repeated_deliveries, restore_delivery_order
from somstream.runtime.mqtt.session_monitor import SessionMonitor
from somstream.runtime.mqtt.signing import parse_signed_command, verify_command
from somstream.runtime.storage.database import StorageError
from somstream.runtime.storage.journal import (
    COMMAND,
    GAP,
    MAX_IN_FLIGHT,
    REJECTION,
    STARTUP_TICK_PAYLOAD,
    TICK,
    Journal,
    ReceivedMessages,
    format_write_error,
)
from somstream.runtime.storage.rejection_codec import encode_rejections
from somstream.runtime.storage.repair_request import request_repair_if_damaged

_RETRY_DELAY_S = 0.5
# A resumed session's redeliveries are committed together, once none has arrived for this long.
_REDELIVERY_BURST_TIMEOUT_S = 0.25
_MAX_REJECTED_COMMAND_BYTES = 4096
_MAX_PENDING_BYTES = 32 * 2**20


class PendingReply(NamedTuple):
    """A reply to publish once the store's committed offset has reached `offset`."""

    offset: int
    request_id: str
    content: dict[str, Any]


class MessageIngestor:
    """Journals and acknowledges the messages of an `IngestConnection`.

    While the journal cannot be written, messages wait in memory, unacknowledged. Beyond a limit they are discarded, and
    the broker redelivers them.
    With `is_external_broker`, each gap in the input that a new session reveals is journaled too.
    """

    def __init__(
        self,
        stream_name: str,
        connection: IngestConnection,
        journal: Journal,
        operator_key: bytes | None,
        *,
        is_external_broker: bool,
    ) -> None:
        self.error_message = ""
        self.pending_replies: list[PendingReply] = []
        self._stream_name = stream_name
        self._connection = connection
        self._journal = journal
        self._operator_key = operator_key
        self._command_topic = topics.build_topic(stream_name, topics.COMMAND)
        self._sync_topic = topics.build_topic(stream_name, topics.SYNC)
        self._pending_messages = ReceivedMessages()
        if not connection.is_input_only:
            self._pending_messages.add_message(TICK, STARTUP_TICK_PAYLOAD)
        self._is_external_broker = is_external_broker
        # The metadata keys that record that this broker has had a session, and has delivered at QoS 1. They are stored.
        self._session_key = f"session at {connection.endpoint}"
        self._qos1_key = f"qos 1 at {connection.endpoint}"
        metadata_keys = (self._session_key, self._qos1_key)
        self._recorded_keys = {key for key in metadata_keys if journal.database.get_metadata(key, False)}
        connection.expects_redelivery = is_external_broker and self._qos1_key in self._recorded_keys
        last_online_time = journal.get_last_arrival_time() if self._session_key in self._recorded_keys else None
        self._session_monitor = SessionMonitor(f"the broker at {connection.endpoint}", last_online_time)
        self._pending_sync_ids: list[str] = []
        self._unacknowledged_ids: list[int] = []
        # The client that received `_unacknowledged_ids`. They are valid only on its connection.
        self._receiving_client: BatchingMqttClient | None = None
        # Under MQTT 3.1.1, until a connection's first acknowledgement: the first pending row that it has received.
        self._first_resumed_row: int | None = None
        self._next_commit_time = 0.0
        self._has_discarded_messages = False

    def get_warnings(self) -> list[str]:
        return [*self._session_monitor.get_warnings(), *self._connection.limit_warnings.values()]

    def add_tick(self) -> None:
        """Queue a wall-clock tick for the next journal commit."""
        if not self.error_message:
            self._pending_messages.add_message(TICK, b"")

    def ingest_messages(self) -> None:
        """Read the available messages, commit them to the journal, then acknowledge them."""
        if self._has_discarded_messages or (self.error_message and self._is_buffer_full()):
            self._discard_messages()
        else:
            self._receive_messages()
        self._check_sessions()
        has_pending_work = self._pending_messages.topics or self._pending_sync_ids or self._unacknowledged_ids
        if has_pending_work and time.monotonic() >= self._next_commit_time:
            self._commit_messages()

    def _check_sessions(self) -> None:
        new_sessions = self._connection.new_sessions
        while new_sessions:
            session = new_sessions.pop(0)
            if self._is_external_broker and (description := self._session_monitor.find_gap(session)):
                self._pending_messages.add_message(GAP, description.encode())
        if not (self._is_external_broker and self._connection.is_subscribed):
            return
        self._session_monitor.last_online_time = time.time()
        if description := self._session_monitor.find_silent_gap(self._journal):
            self._pending_messages.add_message(GAP, description.encode())
        self._record_key(self._session_key)
        if self._connection.expects_redelivery:
            self._record_key(self._qos1_key)

    def _record_key(self, metadata_key: str) -> None:
        if metadata_key in self._recorded_keys or self.error_message:
            return
        # The next iteration tries again. The journal reports a store that cannot be written.
        with suppress(StorageError):
            with self._journal.database.begin_transaction():
                self._journal.database.set_metadata(metadata_key, True)
            self._recorded_keys.add(metadata_key)

    def _is_buffer_full(self) -> bool:
        payloads = self._pending_messages.payloads
        return len(payloads) >= MAX_IN_FLIGHT // 2 or sum(map(len, payloads)) >= _MAX_PENDING_BYTES

    def _discard_messages(self) -> None:
        """Keep reading, so that the connection stays alive and the status can report the error."""
        discarded_messages = ReceivedMessages()
        self._connection.receive_messages(discarded_messages)
        self._has_discarded_messages |= bool(discarded_messages.topics)

    def _receive_messages(self) -> None:
        messages = self._pending_messages
        first_new_row = len(messages.topics)
        if self._receiving_client is not self._connection.client:
            self._session_monitor.start_connection()
            self._unacknowledged_ids = []
            self._first_resumed_row = None if self._connection.uses_mqtt5 else first_new_row
        self._receiving_client = self._connection.client
        self._connection.receive_messages(messages)
        if messages.redelivered_rows:
            messages = remove_repeated_deliveries(messages, first_new_row, self._unacknowledged_ids)
        new_packet_ids = messages.packet_ids[first_new_row:]
        self._unacknowledged_ids += new_packet_ids
        if self._is_external_broker:
            self._session_monitor.check_delivery_order(messages, first_new_row)
            self._connection.expects_redelivery |= any(new_packet_ids)
        if self._is_external_broker and 0 in new_packet_ids:
            topic = messages.topics[first_new_row + new_packet_ids.index(0)]
            if topic not in (self._command_topic, self._sync_topic):
                self._session_monitor.record_qos0_input(topic)
        has_control_messages = self._command_topic in messages.topics or self._sync_topic in messages.topics
        if has_control_messages and not self._connection.is_input_only:
            messages = self._filter_control_messages(messages)
        if self._first_resumed_row is not None and max(messages.redelivered_rows, default=-1) >= first_new_row:
            messages = restore_delivery_order(messages, self._first_resumed_row)
            self._next_commit_time = time.monotonic() + _REDELIVERY_BURST_TIMEOUT_S
        self._pending_messages = messages

    def _commit_messages(self) -> None:
        database = self._journal.database
        try:
            self._journal.append_messages(self._pending_messages)
        except StorageError as error:
            request_repair_if_damaged(database.path, error)
            self.error_message = format_write_error(database.path, error)
            self._next_commit_time = time.monotonic() + _RETRY_DELAY_S
            return
        client = self._connection.client
        if self._has_discarded_messages:
            self._has_discarded_messages = False
            self._connection.force_reconnect()
        elif client and client is self._receiving_client:
            client.acknowledge_messages(self._unacknowledged_ids)
        for sync_id in self._pending_sync_ids:
            self.pending_replies.append(PendingReply(database.get_journal_end_offset(), sync_id, {"done": "stored"}))
        if self._first_resumed_row is not None:
            self._first_resumed_row = None if self._unacknowledged_ids else 0
        self._pending_messages = ReceivedMessages()
        self._pending_sync_ids = []
        self._unacknowledged_ids = []
        self.error_message = ""

    def _filter_control_messages(self, messages: ReceivedMessages) -> ReceivedMessages:
        """Remove sync markers, which are not journaled, and replace each command with its journal entry."""
        kept_rows = []
        for row, (topic, payload) in enumerate(zip(messages.topics, messages.payloads, strict=True)):
            if topic == self._command_topic:
                messages.topics[row], messages.payloads[row] = self._authenticate_command(payload)
            if topic != self._sync_topic:
                kept_rows.append(row)
            elif re.fullmatch(rb"[\w-]{1,64}", payload):
                self._pending_sync_ids.append(payload.decode())
        return messages.select_rows(kept_rows)

    def _authenticate_command(self, payload: bytes) -> tuple[str, bytes]:
        """Return the topic and payload to journal: the command if it is an operator's, or else its rejection."""
        signed_command = None
        try:
            signed_command = parse_signed_command(payload)
            verify_command(signed_command, self._stream_name, self._operator_key)
        except InputError as error:
            if signed_command:
                self.pending_replies.append(PendingReply(0, signed_command.command.id, {"error": str(error)}))
            rejection = (self._command_topic, str(error), payload[:_MAX_REJECTED_COMMAND_BYTES])
            return REJECTION, encode_rejections([rejection])
        return COMMAND, signed_command.command.model_dump_json().encode()
