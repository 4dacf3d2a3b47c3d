"""A stream's output: its tables, its rejected input and its checkpoints.

Rows are buffered in memory until `commit` writes them in one transaction with the journal offset that they reach, so a
restart stores nothing twice. `begin_commit` and `continue_commit` do the same in short steps, between which more output
may be added. A checkpoint without a state records only that offset: a restart rebuilds the state by replaying the
journal from the last checkpoint that has one.
"""

import logging
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from somstream.core.pipeline import PipelineOutput, RejectedInput
from somstream.core.table import (
    TIME_DTYPE,
    Table,
    concatenate_tables,
    get_row_count,
    is_internal_name,
    select_current_rows,
    select_rows,
)
from somstream.core.time_units import MICROSECONDS_PER_DAY
from somstream.runtime.storage.checkpoints import CheckpointWriter, read_state, write_checkpoint
from somstream.runtime.storage.checksums import ChecksumError
from somstream.runtime.storage.chunk_codec import decode_chunk, encode_chunk
from somstream.runtime.storage.chunks import iter_stored_chunks
from somstream.runtime.storage.database import Database
from somstream.runtime.storage.pending_output import PendingOutput, TimedRejection
from somstream.runtime.storage.repair_request import request_repair_if_damaged

log = logging.getLogger(__name__)

_MAX_CHUNK_ROWS = 4096
_MAX_RAW_BYTES = 32 * 2**10
_MAX_TEXT_LENGTH = 4096
_READ_BATCH_ROWS = 20_000
# Reading one chunk costs about as much as this many rows.
_MIN_PAGE_ROWS_PER_DAY = 128
_REJECTION_PAGE_SIZE = 256
_MAX_INT = 2**62
# Prefix of the metadata key that lists a table's columns. It is stored.
_COLUMNS_KEY_PREFIX = "columns of "
_GENERATION_KEY = "generation"


class GenerationChangedError(Exception):
    """The pending rows come from a state that has since been replaced."""


class _OpenCommit(NamedTuple):
    writer: CheckpointWriter
    # The table name and the rows of each chunk.
    chunks: list[tuple[str, Table]]
    encoded_chunks: list[bytes]

    def encode_next_chunk(self) -> None:
        _, rows = self.chunks[len(self.encoded_chunks)]
        self.encoded_chunks.append(encode_chunk(rows))


class ResultStore:
    """Stores pipeline output, and implements `HistoryReader` over both committed and pending rows."""

    def __init__(self, database: Database) -> None:
        self.database = database
        # Lowered during a replay from an older checkpoint, which must not see the rows that were stored after it.
        self.max_visible_offset = _MAX_INT
        # If set, a commit fails once `start_generation` has been called on another connection.
        self.expected_generation: int | None = None
        self.discard_uncommitted()

    def get_generation(self) -> int:
        """Return how often the state has been replaced from outside the running stream."""
        return self.database.get_metadata(_GENERATION_KEY, 0)

    def start_generation(self, offset: int, state: bytes) -> None:
        """Make `state` the only checkpoint. The caller holds a transaction."""
        self.database.execute("DELETE FROM checkpoints")
        self.database.execute("DELETE FROM state_blocks")
        write_checkpoint(self.database, offset, state)
        self.database.set_metadata(_GENERATION_KEY, self.get_generation() + 1)

    @property
    def pending_row_count(self) -> int:
        return sum(pending_output.row_count for pending_output in self._pending_outputs)

    @property
    def has_open_commit(self) -> bool:
        return self._open_commit is not None

    def discard_uncommitted(self) -> None:
        # While a commit is open, the first item is its output, and the second what has been added since.
        self._pending_outputs = [PendingOutput()]
        self._open_commit: _OpenCommit | None = None

    def add_output(self, output: PipelineOutput, arrival_time: float | None = None) -> None:
        """Buffer `output` until the next commit. `arrival_time` is recorded with its rejected input."""
        self._pending_outputs[-1].add_output(output, arrival_time)

    def commit(self, offset: int, state: bytes | None) -> None:
        """Atomically write the pending rows and a checkpoint at `offset`. After an error the rows remain pending."""
        self.finish_commit()
        self.begin_commit(offset, state)
        self.finish_commit()

    def begin_commit(self, offset: int, state: bytes | None) -> None:
        """Open a commit of the rows that are pending now. No other commit may be open."""
        output = self._pending_outputs[0]
        chunks = [
            (table_name, rows)
            for table_name in output.get_table_names()
            for rows in _split_into_chunks(output.merge_table(table_name))
        ]
        self._open_commit = _OpenCommit(CheckpointWriter(self.database, offset, state), chunks, [])
        self._pending_outputs.append(PendingOutput())

    def continue_commit(self) -> None:
        """Do one step of the open commit: encode a chunk, write a block of the state or, after those, finish it."""
        commit = self._open_commit
        assert commit
        if len(commit.encoded_chunks) < len(commit.chunks):
            commit.encode_next_chunk()
        elif commit.writer.has_unwritten_blocks:
            with self._begin_commit_transaction(commit.writer):
                commit.writer.write_block()
        else:
            self.finish_commit()

    def finish_commit(self) -> None:
        """Write the rest of the open commit, if there is one, in one transaction. After an error it remains open."""
        if not (commit := self._open_commit):
            return
        while len(commit.encoded_chunks) < len(commit.chunks):
            commit.encode_next_chunk()
        output = self._pending_outputs[0]
        with self._begin_commit_transaction(commit.writer):
            for table_name in output.get_table_names():
                self.record_columns(table_name, output.merge_table(table_name))
            for (table_name, rows), data in zip(commit.chunks, commit.encoded_chunks, strict=True):
                self._insert_chunk(table_name, rows, commit.writer.offset, data)
            self.write_rejections(output.rejections)
            self.database.increment_counters(output.counts)
            commit.writer.finish_checkpoint()
        del self._pending_outputs[0]
        self._open_commit = None

    @contextmanager
    def _begin_commit_transaction(self, writer: CheckpointWriter) -> Iterator[None]:
        try:
            with self.database.begin_transaction():
                if self.expected_generation not in (None, self.get_generation()):
                    raise GenerationChangedError
                yield
        except BaseException:
            writer.rewind()
            raise

    def read_checkpoints(self) -> list[tuple[int, bytes | None]]:
        """Return the offset and state of each checkpoint, newest first. A missing or corrupt state is None."""
        checkpoints = []
        with self.database.begin_snapshot():
            for offset, *columns in self.database.execute("SELECT * FROM checkpoints ORDER BY position DESC"):
                try:
                    checkpoints.append((offset, read_state(self.database, offset, *columns)))
                except ValueError:
                    error = ChecksumError(self.database.path, f"the checkpoint at offset {offset}")
                    log.warning("%s", error)
                    request_repair_if_damaged(self.database.path, error)
                    checkpoints.append((offset, None))
        return checkpoints

    def get_pending_tables(self, table_names: Collection[str]) -> dict[str, Table]:
        """Return those of `table_names` that have uncommitted rows."""
        tables = {table_name: self._merge_pending_rows(table_name) for table_name in table_names}
        return {table_name: table for table_name, table in tables.items() if get_row_count(table)}

    def get_last_write_offset(self, table_name: str) -> int:
        """Return the offset of the commit that last wrote to the table, or 0."""
        query = "SELECT position FROM chunks WHERE name = ? ORDER BY id DESC LIMIT 1"
        return self.database.fetch_scalar(query, table_name) or 0

    def reset_checkpoints(self) -> None:
        """Replace the checkpoints with one empty state at the committed offset."""
        with self.database.begin_transaction():
            self.start_generation(self.database.get_committed_offset(), b"")

    def write_rows(self, table_name: str, table: Table, offset: int) -> None:
        """Insert `table` as chunks. The caller holds a transaction."""
        self.record_columns(table_name, table)
        for rows in _split_into_chunks(table):
            self._insert_chunk(table_name, rows, offset, encode_chunk(rows))

    def _insert_chunk(self, table_name: str, rows: Table, offset: int, data: bytes) -> None:
        first_us, last_us = rows["time"][[0, -1]].astype(TIME_DTYPE).view(np.int64).tolist()
        day = first_us // MICROSECONDS_PER_DAY
        self.database.append_row(
            "chunks", table_name, day, first_us, last_us, get_row_count(rows), offset, time.time(), data
        )

    def record_columns(self, table_name: str, table: Table) -> None:
        """Add the public columns of `table` to those that `get_columns` returns. The caller holds a transaction."""
        known_columns = self.get_columns(table_name)
        dtypes = {name: column.dtype.str for name, column in table.items() if not is_internal_name(name)}
        if not is_internal_name(table_name) and not dtypes.keys() <= known_columns.keys():
            self.database.set_metadata(_COLUMNS_KEY_PREFIX + table_name, known_columns | dtypes)

    def write_rejections(self, rejections: list[TimedRejection]) -> None:
        """Insert rejected input, truncated to a bounded size. The caller holds a transaction."""
        for arrival_time, (source, reason, raw) in rejections:
            if len(raw) > _MAX_RAW_BYTES:
                reason += f" (the first {_MAX_RAW_BYTES:,} of {len(raw):,} bytes are kept)"
            self.database.append_row(
                "rejected", arrival_time, _sanitize_text(source), _sanitize_text(reason), bytes(raw[:_MAX_RAW_BYTES])
            )

    def iter_rejections(self) -> Iterator[TimedRejection]:
        """Yield the committed rejected input, oldest first."""
        last_id = 0
        # Each page is read completely, because an open read would keep the write-ahead log from being reset.
        clauses = f"WHERE id > ? ORDER BY id LIMIT {_REJECTION_PAGE_SIZE}"
        while rows := list(self.database.iter_verified_rows("rejected", clauses, last_id)):
            last_id = rows[-1][0]
            for _, arrival_time, *fields in rows:
                yield arrival_time, RejectedInput(*fields)

    def get_first_rejection(self) -> str | None:
        """Return "source: reason" of the oldest committed rejected input, or None."""
        return self.database.fetch_scalar("SELECT source || ': ' || reason FROM rejected")

    def get_counters(self) -> dict[str, int]:
        counters = Counter(self.database.get_counters())
        for pending_output in self._pending_outputs:
            counters.update(pending_output.counts)
        return {name: int(count) for name, count in counters.items()}

    def get_columns(self, table_name: str) -> dict[str, str]:
        """Return the dtype of every public column that the table has ever had."""
        return self.database.get_metadata(_COLUMNS_KEY_PREFIX + table_name, {})

    def get_table_names(self) -> list[str]:
        cursor = self.database.execute(f"SELECT name FROM notes WHERE name LIKE '{_COLUMNS_KEY_PREFIX}%'")
        return [key.removeprefix(_COLUMNS_KEY_PREFIX) for (key,) in cursor]

    def get_time_range(self, table_name: str) -> tuple[np.datetime64, np.datetime64] | None:
        """Return the times of the first and last committed rows, or None if there are none."""
        query = "SELECT {0}({1}) FROM chunks WHERE name = ?1 AND day = (SELECT {0}(day) FROM chunks WHERE name = ?1)"
        first_us = self.database.fetch_scalar(query.format("min", "first"), table_name)
        last_us = self.database.fetch_scalar(query.format("max", "last"), table_name)
        if first_us is None:
            return None
        return np.datetime64(first_us, "us"), np.datetime64(last_us, "us")

    def get_results_at(self, times: np.ndarray) -> Table:
        requested_us = np.unique(times.astype(TIME_DTYPE)).view(np.int64)
        day_starts = _find_change_indices(requested_us // MICROSECONDS_PER_DAY)
        # A generator, so that only one day's chunks are in memory at a time.
        stored_chunks = (
            chunk
            for day_times_us in np.split(requested_us, day_starts)
            if len(day_times_us)
            for chunk in self._read_chunks("results", int(day_times_us[0]), int(day_times_us[-1]))
        )
        matches = [
            select_rows(chunk, np.isin(chunk["time"].view(np.int64), requested_us))
            for chunk in chain(stored_chunks, [self._merge_pending_rows("results")])
            if chunk
        ]
        return _merge_in_time_order("results", matches)

    def get_rows_between(
        self,
        table: str,
        start: np.datetime64 | None = None,
        end: np.datetime64 | None = None,
        *,
        stations: Collection[str] = (),
    ) -> Table:
        return self._read_time_range(table, *_convert_to_microsecond_range(start, end), stations)

    def find_page_boundary(
        self, table_name: str, time: np.datetime64, row_count: int, *, reverse: bool = False
    ) -> np.datetime64 | None:
        start_day = int(time.astype("datetime64[D]").astype(np.int64))
        sign = -1 if reverse else 1
        cursor = self.database.execute(
            f"""SELECT day, sum(count) FROM chunks INDEXED BY chunks_by_time
            WHERE name = ? AND day {"<=" if reverse else ">="} ? AND position <= ?
            GROUP BY day ORDER BY day {"DESC" if reverse else "ASC"} LIMIT ?""",
            (table_name, start_day, self.max_visible_offset, row_count // _MIN_PAGE_ROWS_PER_DAY + 1),
        )
        row_counts = Counter(dict(cursor))
        if pending_rows := self._merge_pending_rows(table_name):
            days, counts = np.unique(pending_rows["time"].view(np.int64) // MICROSECONDS_PER_DAY, return_counts=True)
            row_counts.update(dict(zip(days.tolist(), counts.tolist(), strict=True)))
        for day in sorted((day for day in row_counts if sign * day >= sign * start_day), reverse=reverse):
            row_count -= max(row_counts[day], _MIN_PAGE_ROWS_PER_DAY)
            if row_count <= 0:
                return np.datetime64(day * MICROSECONDS_PER_DAY + (0 if reverse else MICROSECONDS_PER_DAY - 1), "us")
        return None

    def iter_chunks(
        self,
        name: str,
        start: np.datetime64 | None = None,
        end: np.datetime64 | None = None,
        *,
        reverse: bool = False,
        stations: Collection[str] = (),
    ) -> Iterator[tuple[Table, float]]:
        """Yield the committed rows of table `name` in time order, in chunks of bounded size, with the fraction done.

        With `reverse` the newest chunk comes first. The rows within each chunk are always in time order.
        With `stations`, only the rows of these stations are read.
        """
        first_us, last_us = _convert_to_microsecond_range(start, end)
        cursor = self.database.execute(
            "SELECT first, count FROM chunks WHERE name = ? AND day BETWEEN ? AND ? ORDER BY first",
            (name, first_us // MICROSECONDS_PER_DAY, last_us // MICROSECONDS_PER_DAY),
        )
        chunk_starts_us, row_counts = np.array(cursor.fetchall(), np.int64).reshape(-1, 2).T
        splits_us = chunk_starts_us[_find_change_indices(np.cumsum(row_counts) // _READ_BATCH_ROWS)]
        splits_us = np.unique(splits_us[(splits_us > first_us) & (splits_us <= last_us)])
        windows = list(pairwise([first_us, *splits_us.tolist(), last_us + 1]))
        if reverse:
            windows.reverse()
        for window_number, (start_us, stop_us) in enumerate(windows, 1):
            if table := self._read_time_range(name, start_us, stop_us - 1, stations):
                yield table, window_number / len(windows)

    def _read_time_range(self, table_name: str, first_us: int, last_us: int, stations: Collection[str] = ()) -> Table:
        pending_rows = self._merge_pending_rows(table_name)
        if stations and pending_rows:
            pending_rows = select_rows(pending_rows, np.isin(pending_rows["station"], list(stations)))
        chunks = [*self._read_chunks(table_name, first_us, last_us, stations), pending_rows]
        matches = []
        for chunk in filter(None, chunks):
            times_us = chunk["time"].view(np.int64)
            is_in_range = (times_us >= first_us) & (times_us <= last_us)
            matches.append(chunk if is_in_range.all() else select_rows(chunk, is_in_range))
        return _merge_in_time_order(table_name, matches)

    def _read_chunks(self, table_name: str, first_us: int, last_us: int, stations: Collection[str] = ()) -> list[Table]:
        """Return the visible chunks that overlap a time range, in the order in which they were written."""
        first_day = first_us // MICROSECONDS_PER_DAY
        last_day = last_us // MICROSECONDS_PER_DAY
        chunks = iter_stored_chunks(
            self.database,
            """INDEXED BY chunks_by_time
            WHERE name = ? AND day BETWEEN ? AND ? AND last >= ? AND first <= ? AND position <= ?""",
            *(table_name, first_day, last_day, first_us, last_us, self.max_visible_offset),
        )
        return [decode_chunk(chunk.data, stations) for chunk in sorted(chunks)]

    def _merge_pending_rows(self, table_name: str) -> Table:
        tables = [pending_output.merge_table(table_name) for pending_output in self._pending_outputs]
        return concatenate_tables(list(filter(None, tables)))


def _split_into_chunks(table: Table) -> Iterator[Table]:
    """Yield the rows in time order, in parts of bounded size that are each within one UTC day."""
    times_us = table["time"].astype(TIME_DTYPE, copy=False).view(np.int64)
    if (times_us[1:] < times_us[:-1]).any():
        order = np.argsort(times_us, kind="stable")
        table = select_rows(table, order)
        times_us = times_us[order]
    day_starts = _find_change_indices(times_us // MICROSECONDS_PER_DAY).tolist()
    for day_start, day_stop in pairwise([0, *day_starts, len(times_us)]):
        for start in range(day_start, day_stop, _MAX_CHUNK_ROWS):
            yield select_rows(table, slice(start, min(start + _MAX_CHUNK_ROWS, day_stop)))


def _find_change_indices(values: np.ndarray) -> np.ndarray:
    """Return each index at which `values` differs from the preceding element."""
    return np.flatnonzero(np.diff(values)) + 1


def _sanitize_text(text: str) -> str:
    """Truncate `text` and escape lone surrogates, which SQLite cannot store."""
    return text[:_MAX_TEXT_LENGTH].encode(errors="backslashreplace").decode()


def _convert_to_microsecond_range(start: np.datetime64 | None, end: np.datetime64 | None) -> tuple[int, int]:
    first_us = -_MAX_INT if start is None else int(start.astype(TIME_DTYPE).astype(np.int64))
    last_us = _MAX_INT if end is None else int(end.astype(TIME_DTYPE).astype(np.int64))
    return first_us, last_us


def _merge_in_time_order(table_name: str, chunks: list[Table]) -> Table:
    return select_current_rows(table_name, concatenate_tables([chunk for chunk in chunks if get_row_count(chunk)]))
