"""The write-ahead journal. Every message is committed and synced before it is acknowledged.

A message's offset is its sequence number in the journal, starting at 1.
"""

import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import msgpack

from somstream.runtime.storage.checksums import ChecksumError
from somstream.runtime.storage.database import Database
from somstream.runtime.storage.end_marker import find_lost_end, write_end_marker

MAX_PAYLOAD_BYTES = 16 * 2**20
# Enough for the longest topic and the packet id that precede a payload.
MAX_HEADER_BYTES = 2**17

# Pseudo-topics of the entries that the runtime itself journals. No MQTT topic can start with "#", so no publisher can
# forge them. The values are stored.
TICK = "#tick"
COMMAND = "#command"
REJECTION = "#refused"
GAP = "#gap"
REVISION = "#revise"
STARTUP_TICK_PAYLOAD = b"starting"

# A sender redelivers only its in-flight messages, of which there are never more than this.
MAX_IN_FLIGHT = 8192
_MAX_DUPLICATE_SEARCH_BYTES = 256 * 2**20
_MAX_SUMMARIZED_GROUPS = 10_000
_PACKED_TICK_GROUP = msgpack.packb([[TICK], [b""], [0]])
_MAX_TICK_GROUP_BYTES = len(msgpack.packb([[TICK], [STARTUP_TICK_PAYLOAD], [0]]))


@dataclass
class ReceivedMessages:
    """Received messages as columns. A packet id of 0 needs no acknowledgement.

    `redelivered_rows` lists the rows with MQTT's DUP flag, and `retained_rows` those with its RETAIN flag, which the
    broker sends again on every subscription.
    """

    topics: list[str] = field(default_factory=list)
    payloads: list[bytes] = field(default_factory=list)
    packet_ids: list[int] = field(default_factory=list)
    redelivered_rows: list[int] = field(default_factory=list)
    retained_rows: list[int] = field(default_factory=list)

    def add_message(
        self, topic: str, payload: bytes, packet_id: int = 0, is_redelivered: bool = False, is_retained: bool = False
    ) -> None:
        if is_redelivered:
            self.redelivered_rows.append(len(self.topics))
        if is_retained:
            self.retained_rows.append(len(self.topics))
        self.topics.append(topic)
        self.payloads.append(payload)
        self.packet_ids.append(packet_id)

    def select_rows(self, rows: list[int]) -> "ReceivedMessages":
        redelivered_rows = set(self.redelivered_rows)
        retained_rows = set(self.retained_rows)
        selected_messages = ReceivedMessages()
        for row in rows:
            selected_messages.add_message(
                self.topics[row],
                self.payloads[row],
                self.packet_ids[row],
                row in redelivered_rows,
                row in retained_rows,
            )
        return selected_messages


class GroupSummary(NamedTuple):
    arrival_time: float
    # The number of messages, or 0 if the group is only a tick or a revision step.
    input_count: int


def format_write_error(path: Path, error: Exception) -> str:
    return f"cannot write {path}: {error}. Acknowledging nothing until a write succeeds"


def compute_arrival_times(group_time: float, message_count: int) -> list[float]:
    """The messages of one group arrive 1 µs apart, so that readings timed by arrival are not duplicates."""
    first_us = round(group_time * 1e6)
    return [time_us / 1e6 for time_us in range(first_us, first_us + message_count)]


class Journal:
    """Appends and reads a stream's messages.

    A retained message on one of `metadata_topics` is journaled every time it arrives. Other retained messages are
    deduplicated. With `keeps_end_marker`, the first append also reports a loss of the journal's end, as a gap.
    """

    def __init__(
        self, database: Database, metadata_topics: Collection[str] = (), *, keeps_end_marker: bool = False
    ) -> None:
        self.database = database
        self._keeps_end_marker = keeps_end_marker
        self._is_end_check_due = keeps_end_marker
        self._metadata_topics = metadata_topics

    def append_revision_step(self) -> None:
        messages = ReceivedMessages()
        messages.add_message(REVISION, b"")
        self.append_messages(messages)

    def get_last_arrival_time(self) -> float | None:
        return self.database.fetch_scalar("SELECT received FROM journal ORDER BY last DESC LIMIT 1")

    def has_revision_step_after(self, offset: int) -> bool:
        return REVISION in self.read_messages(offset, MAX_IN_FLIGHT)[0]

    def summarize_recent_groups(self) -> list[GroupSummary]:
        """Return the newest commit groups in order, without reading their messages."""
        query = "SELECT last, total_bytes, received FROM journal ORDER BY last DESC LIMIT ?"
        rows = self.database.execute(query, (_MAX_SUMMARIZED_GROUPS,)).fetchall()
        return [
            GroupSummary(arrival_time, (offset - last_offset) * (total_bytes - last_bytes > _MAX_TICK_GROUP_BYTES))
            for (last_offset, last_bytes, _), (offset, total_bytes, arrival_time) in pairwise(reversed(rows))
        ]

    def get_backlog_end_offset(self) -> int:
        """Return the journal's end offset without its trailing ticks, but at least the committed offset."""
        committed_offset = self.database.get_committed_offset()
        query = "SELECT last FROM journal WHERE last > ? AND messages != ? ORDER BY last DESC LIMIT 1"
        return self.database.fetch_scalar(query, committed_offset, _PACKED_TICK_GROUP) or committed_offset

    def has_recent_group(self, arrival_time: float) -> bool:
        query = "SELECT 1 FROM journal WHERE last > ? AND received = ? ORDER BY last DESC LIMIT 1"
        first_offset = self.database.get_journal_end_offset() - MAX_IN_FLIGHT
        return bool(self.database.fetch_scalar(query, first_offset, arrival_time))

    def append_messages(self, messages: ReceivedMessages, arrival_time: float | None = None) -> None:
        """Append in one synced commit. Skip messages that an earlier connection journaled but did not acknowledge."""
        columns: list[list] = [messages.topics, messages.payloads, messages.packet_ids]
        if duplicate_rows := self._find_duplicate_rows(messages):
            columns = [[item for row, item in enumerate(column) if row not in duplicate_rows] for column in columns]
        if not columns[0]:
            return
        with self.database.begin_transaction():
            arrival_time = arrival_time or time.time()
            if self._is_end_check_due and (description := find_lost_end(self.database, marks_reported=True)):
                self.write_group([[GAP], [description.encode()], [0]])
            end_offset = self.write_group(columns, arrival_time)
        # The loss of a tick is harmless, and an idle stream should write as little as possible.
        if self._keeps_end_marker and (self._is_end_check_due or columns[0] != [TICK]):
            write_end_marker(self.database.path, end_offset, arrival_time)
        self._is_end_check_due = False

    def read_messages(
        self, after_offset: int, max_count: int, max_bytes: int = 2**20
    ) -> tuple[list[str], list[bytes], list[float]]:
        """Return the topics, payloads and arrival times that follow `after_offset`.

        Reading stops after the commit group that reaches `max_bytes`.
        """
        topics: list[str] = []
        payloads: list[bytes] = []
        arrival_times: list[float] = []
        byte_count = 0
        groups = self.database.iter_verified_rows("journal", "WHERE last > ?", after_offset)
        for last_offset, _, arrival_time, packed_group in groups:
            group_topics, group_payloads, _ = msgpack.unpackb(packed_group)
            if last_offset - len(group_topics) > after_offset + len(topics):
                raise ChecksumError(self.database.path, f"the journal before offset {last_offset}")
            unread_count = min(last_offset - after_offset, len(group_topics))
            topics += group_topics[-unread_count:]
            payloads += group_payloads[-unread_count:]
            arrival_times += compute_arrival_times(arrival_time, len(group_topics))[-unread_count:]
            byte_count += len(packed_group)
            if len(topics) >= max_count or byte_count >= max_bytes:
                break
        return topics[:max_count], payloads[:max_count], arrival_times[:max_count]

    def write_group(self, columns: list[list], arrival_time: float | None = None) -> int:
        """Append topics, payloads and packet ids, and return the new end offset. The caller holds a transaction."""
        arrival_time = arrival_time or time.time()
        packed_group = msgpack.packb(columns)
        end_offset, total_bytes = self._get_end_offset_and_size()
        end_offset += len(columns[0])
        self.database.write_row("journal", end_offset, total_bytes + len(packed_group), arrival_time, packed_group)
        return end_offset

    def _get_end_offset_and_size(self) -> tuple[int, int]:
        cursor = self.database.execute("SELECT last, total_bytes FROM journal ORDER BY last DESC LIMIT 1")
        return cursor.fetchone() or (0, 0)

    def _find_duplicate_rows(self, messages: ReceivedMessages) -> set[int]:
        """Return the redelivered and retained rows that are already in the journal, or earlier in `messages`.

        A redelivered message keeps its packet id, so it is matched by topic, payload and id. A retained message gets a
        new id, so it is matched by topic and payload.
        """
        retained_rows = [row for row in messages.retained_rows if messages.topics[row] not in self._metadata_topics]
        if not messages.redelivered_rows and not retained_rows:
            return set()
        entries = list(zip(messages.topics, messages.payloads, messages.packet_ids, strict=True))
        keys_by_row: dict[int, tuple] = {row: entries[row] for row in messages.redelivered_rows}
        keys_by_row |= {row: entries[row][:2] for row in retained_rows}
        candidate_keys = set(keys_by_row.values())
        seen_keys: set[tuple] = set()
        for entry in self._iter_recent_entries():
            seen_keys |= candidate_keys & {entry, entry[:2]}
        duplicate_rows = set()
        for row, entry in enumerate(entries):
            if keys_by_row.get(row) in seen_keys:
                duplicate_rows.add(row)
            seen_keys |= {entry, entry[:2]}
        return duplicate_rows

    def _iter_recent_entries(self) -> Iterator[tuple[str, bytes, int]]:
        """Yield the topic, payload and packet id of every message that could still be redelivered."""
        end_offset, total_bytes = self._get_end_offset_and_size()
        group_offsets = self.database.execute(
            "SELECT last FROM journal WHERE last > ? AND total_bytes > ? ORDER BY last DESC",
            (end_offset - MAX_IN_FLIGHT, total_bytes - _MAX_DUPLICATE_SEARCH_BYTES),
        ).fetchall()
        for (last_offset,) in group_offsets:
            for *_, packed_group in list(self.database.iter_verified_rows("journal", "WHERE last = ?", last_offset)):
                yield from zip(*msgpack.unpackb(packed_group), strict=True)
