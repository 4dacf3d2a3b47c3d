"""Rebuild a damaged store from its intact rows, and refill lost chunks from a backup or the journal.

The damaged file is only read, and is kept under another name. The caller holds the stream's lock, and no other
connection may write meanwhile.
"""

import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import msgpack

from somstream.config import Config
from somstream.core.errors import SomstreamError
from somstream.core.notifications import NOTIFICATIONS_TABLE, build_problem_table
from somstream.runtime.storage.backup import REPAIR_TIME_KEY, execute_staged_request, replace_store
from somstream.runtime.storage.checkpoints import read_state, write_checkpoint
from somstream.runtime.storage.chunk_codec import decode_chunk
from somstream.runtime.storage.chunks import LostChunk, StoredChunk, get_lost_chunks, set_lost_chunks
from somstream.runtime.storage.database import CHECKSUMMED_TABLES, Database, get_store_path, match_directory_owner
from somstream.runtime.storage.journal import REJECTION
from somstream.runtime.storage.journal_refill import InputExtractor, refill_from_journal
from somstream.runtime.storage.rejection_codec import encode_rejections
from somstream.runtime.storage.repair_request import get_repair_request_path
from somstream.runtime.storage.sink_offsets import get_last_chunk_id
from somstream.runtime.storage.store import ResultStore
from somstream.runtime.storage.verification import (
    DamageReport,
    find_lost_chunks,
    iter_intact_rows,
    open_read_only,
    suppress_damage_errors,
    verify_store,
)
from somstream.runtime.stream_types import get_stream_traits

# The header's page count, which SQLite replaces with the file's size when it is 0.
_PAGE_COUNT_BYTES = slice(28, 32)


def request_repair(config: Config, stream_name: str, backup_path: Path | None) -> None:
    """Have the store repaired by the daemon or, if none runs the stream, by this process."""
    store_path = get_store_path(config, stream_name)
    request_path = get_repair_request_path(store_path)
    with _use_temporary_path(store_path, "request") as temporary_path:
        temporary_path.write_text(str(backup_path.absolute()) if backup_path else "", encoding="utf-8")
        temporary_path.replace(request_path)
    execute_staged_request(config, stream_name, request_path, partial(execute_repair_request, config, stream_name))


def execute_repair_request(config: Config, stream_name: str) -> DamageReport:
    store_path = get_store_path(config, stream_name)
    request_path = get_repair_request_path(store_path)
    stream_config = config.streams[stream_name]
    extract_input = get_stream_traits(stream_config).extract_input
    try:
        backup_name = request_path.read_text(encoding="utf-8") if request_path.exists() else ""
        backup_path = Path(backup_name) if backup_name else None
        return repair_store(
            store_path, backup_path, extract_input and partial(extract_input, stream_name, stream_config)
        )
    finally:
        request_path.unlink(missing_ok=True)


def repair_store(
    store_path: Path, backup_path: Path | None = None, extract_input: InputExtractor | None = None
) -> DamageReport:
    """Repair the store if it is damaged. Return the damage that was found, and the chunks that remain lost."""
    report = verify_store(store_path)
    newly_lost_ids = {chunk.id for chunk in report.lost_chunks}
    try:
        if report.problems:
            _rebuild_store(store_path, report)
        with closing(Database(store_path)) as database, database.begin_transaction():
            report.lost_chunks = get_lost_chunks(database)
            if backup_path and report.lost_chunks:
                with open_read_only(backup_path) as backup:
                    report.lost_chunks = _refill_chunks(database, backup, report.lost_chunks)
            if extract_input:
                # An earlier repair has already taken from the journal what it holds of the other chunks.
                new_chunks = [chunk for chunk in report.lost_chunks if chunk.id in newly_lost_ids]
                row_counts = refill_from_journal(database, new_chunks, extract_input)
                remainders = [
                    chunk._replace(row_count=chunk.row_count - row_counts[chunk.id]) for chunk in report.lost_chunks
                ]
                report.lost_chunks = [chunk for chunk in remainders if chunk.row_count > 0]
                if row_counts:
                    report.problems.append(f"{row_counts.total():,} lost readings are refilled from the journal")
            set_lost_chunks(database, report.lost_chunks)
            if report.problems:
                body = f"{report.format_summary()}.\nCheck the disk. `somstream verify` lists what is missing."
                table = build_problem_table(time.time(), f"{store_path} was damaged and is repaired", body, "critical")
                ResultStore(database).write_rows(NOTIFICATIONS_TABLE, table, database.get_committed_offset())
    except (sqlite3.Error, OSError) as error:
        raise SomstreamError(
            f"Cannot repair {store_path}: {error}. A repair needs as much free space as the store's size."
        ) from error
    return report


def _rebuild_store(store_path: Path, report: DamageReport) -> None:
    with _use_temporary_path(store_path, "rebuilt") as rebuilt_path:
        with _open_with_intact_schema(store_path) as source, closing(Database(rebuilt_path)) as database:
            database.execute("PRAGMA journal_mode = DELETE")  # writes each page once
            with database.begin_transaction():
                _copy_intact_rows(source, database)
                report.problems += _restore_invariants(database)
                database.set_metadata(REPAIR_TIME_KEY, time.time())
        match_directory_owner(rebuilt_path)
        report.problems.append(f"the damaged file is kept as {replace_store(store_path, rebuilt_path).name}")


@contextmanager
def _use_temporary_path(store_path: Path, purpose: str) -> Iterator[Path]:
    path = store_path.with_name(f".{store_path.name}.{purpose}")

    def delete_files() -> None:
        for suffix in ("", "-wal", "-shm", "-journal"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)

    delete_files()
    try:
        yield path
    finally:
        delete_files()


@contextmanager
def _open_with_intact_schema(store_path: Path) -> Iterator[sqlite3.Connection]:
    """Open the store or, if its header or schema is damaged, a copy that has the first page of an empty store.

    That page holds the whole schema, and the root page of each table is the same in every store.
    """
    with _use_temporary_path(store_path, "copy") as copy_path:
        with closing(Database(copy_path)) as empty_store:
            expected_schema = empty_store.execute("SELECT * FROM sqlite_master").fetchall()
            page_size = empty_store.fetch_scalar("PRAGMA page_size")
        is_schema_intact = False
        with suppress_damage_errors(), open_read_only(store_path) as connection:
            is_schema_intact = connection.execute("SELECT * FROM sqlite_master").fetchall() == expected_schema
        if not is_schema_intact:
            first_page = bytearray(copy_path.read_bytes()[:page_size])
            first_page[_PAGE_COUNT_BYTES] = bytes(4)
            shutil.copyfile(store_path, copy_path)
            with copy_path.open("r+b") as file:
                file.write(first_page)
            if (wal_path := Path(f"{store_path}-wal")).exists():
                shutil.copy(wal_path, f"{copy_path}-wal")
        with open_read_only(store_path if is_schema_intact else copy_path) as connection:
            yield connection


def _copy_intact_rows(source: sqlite3.Connection, database: Database) -> None:
    for table_name in CHECKSUMMED_TABLES:
        for row in iter_intact_rows(source, table_name):
            database.write_row(table_name, *row[:-1])
    for offset, *columns in iter_intact_rows(source, "checkpoints"):
        write_checkpoint(database, offset, read_state(source, offset, *columns))
    for table_name in ("outbox", "counts"):
        rows = [row for row in iter_intact_rows(source, table_name) if list(map(type, row)) == [str, int]]
        database.executemany(f"INSERT OR REPLACE INTO {table_name} VALUES (?, ?)", rows)
    readable_ids = {chunk_id for (chunk_id,) in database.execute("SELECT id FROM chunks")}
    lost_chunks = get_lost_chunks(database) + find_lost_chunks(source, readable_ids)
    set_lost_chunks(database, lost_chunks)
    # A lost chunk's id stays free for its refill.
    last_id = max([0, *readable_ids, *(chunk.id for chunk in lost_chunks)])
    database.execute("DELETE FROM sqlite_sequence WHERE name = 'chunks'")
    database.execute("INSERT INTO sqlite_sequence VALUES ('chunks', ?)", (last_id,))


def _restore_invariants(database: Database) -> list[str]:
    """Make the salvaged tables consistent with each other, and return what else was lost."""
    store = ResultStore(database)
    problems = []
    database.execute("UPDATE outbox SET delivered = max(0, min(delivered, ?))", (get_last_chunk_id(database),))
    for table_name, data in database.execute("SELECT name, data FROM chunks"):
        store.record_columns(table_name, decode_chunk(data))

    last_chunk_offset = database.fetch_scalar("SELECT max(position) FROM chunks") or 0
    if last_chunk_offset > database.get_committed_offset():
        write_checkpoint(database, last_chunk_offset, None)
    committed_offset = database.get_committed_offset()
    state_offset = database.fetch_scalar("SELECT max(position) FROM checkpoints WHERE state IS NOT NULL")
    if state_offset is None:
        first_group = database.execute("SELECT last, messages FROM journal LIMIT 1").fetchone()
        is_journal_complete = first_group and first_group[0] == len(msgpack.unpackb(first_group[1])[0])
        state_offset = 0 if is_journal_complete else committed_offset
        write_checkpoint(database, state_offset, b"")
        if state_offset:
            problems.append("every checkpoint was lost, so the model and the alert state start anew")
    if lost_count := _fill_journal_gaps(database, state_offset, committed_offset):
        problems.append(f"{lost_count:,} journaled messages were lost before they were processed")
    return problems


def _fill_journal_gaps(database: Database, state_offset: int, committed_offset: int) -> int:
    """Journal a placeholder for each missing message after `state_offset`. Return how many were never processed."""
    gaps = []
    previous_offset = state_offset
    query = "SELECT last, total_bytes, received, messages FROM journal WHERE last > ?"
    for last_offset, total_bytes, arrival_time, packed_group in database.execute(query, (state_offset,)):
        start_offset = last_offset - len(msgpack.unpackb(packed_group)[0])
        if start_offset > previous_offset:
            gaps.append((previous_offset, start_offset, total_bytes - len(packed_group), arrival_time))
        previous_offset = last_offset
    if database.get_journal_end_offset() < committed_offset:
        total_bytes = database.fetch_scalar("SELECT max(total_bytes) FROM journal") or 0
        gaps.append((min(previous_offset, committed_offset - 1), committed_offset, total_bytes, time.time()))
    payload = encode_rejections([("journal", "the message was lost to disk damage", b"")])
    for start_offset, end_offset, total_bytes, arrival_time in gaps:
        count = end_offset - start_offset
        packed_group = msgpack.packb([[REJECTION] * count, [payload] * count, [0] * count])
        database.write_row("journal", end_offset, total_bytes, arrival_time, packed_group)
    return sum(max(end - max(start, committed_offset), 0) for start, end, *_ in gaps)


def _refill_chunks(database: Database, backup: sqlite3.Connection, lost_chunks: list[LostChunk]) -> list[LostChunk]:
    """Copy from `backup` the chunks that each lost chunk consisted of. Return the chunks that are still incomplete.

    Compaction gives a merged chunk the last id of its parts, so those are the day's chunks since the preceding id.
    """
    lost_days = {(chunk.table_name, chunk.day) for chunk in lost_chunks}
    candidates = [StoredChunk(*row[:9]) for row in iter_intact_rows(backup, "chunks") if row[1:3] in lost_days]
    incomplete_chunks = []
    for lost_chunk in lost_chunks:
        query = "SELECT max(id) FROM chunks WHERE name = ? AND day = ? AND id < ?"
        preceding_id = database.fetch_scalar(query, lost_chunk.table_name, lost_chunk.day, lost_chunk.id) or 0
        missing_row_count = lost_chunk.row_count
        for chunk in candidates:
            is_part = (
                (chunk.table_name, chunk.day) == (lost_chunk.table_name, lost_chunk.day)
                and preceding_id < chunk.id <= lost_chunk.id
                and lost_chunk.first_us <= chunk.first_us <= chunk.last_us <= lost_chunk.last_us
            )
            if is_part and not database.fetch_scalar("SELECT 1 FROM chunks WHERE id = ?", chunk.id):
                database.write_row("chunks", *chunk)
                ResultStore(database).record_columns(chunk.table_name, decode_chunk(chunk.data))
                missing_row_count -= chunk.row_count
        if missing_row_count > 0:
            incomplete_chunks.append(lost_chunk._replace(row_count=missing_row_count))
    return incomplete_chunks
