"""Bound the size of a store by pruning, compaction and rollups.

Nothing is deleted that a checkpoint may have to replay or that a sink has yet to receive.
"""

import logging
import shutil
import time
from pathlib import Path

import numpy as np

from somstream.config import RetentionConfig
from somstream.core.stream_type import RollupColumns
from somstream.core.table import (
    KEY_COLUMNS,
    Table,
    concatenate_tables,
    convert_to_sort_key,
    encode_categories,
    get_row_count,
    select_rows,
)
from somstream.core.time_units import MICROSECONDS_PER_DAY, SECONDS_PER_DAY, SECONDS_PER_HOUR
from somstream.runtime.storage.chunk_codec import decode_chunk, encode_chunk
from somstream.runtime.storage.chunks import get_lost_chunks, iter_stored_chunks
from somstream.runtime.storage.database import CHECKSUMMED_TABLES, Database, StorageError
from somstream.runtime.storage.journal import MAX_IN_FLIGHT
from somstream.runtime.storage.repair_request import request_repair_if_damaged
from somstream.runtime.storage.store import ResultStore

log = logging.getLogger(__name__)

_RETENTION_INTERVAL_S = 10
_SMALL_CHUNK_ROWS = 512
_MIN_NEW_CHUNKS_TO_COMPACT = 16
# Transactions are kept short, because each one blocks the journal.
_JOURNAL_DELETE_BATCH_SIZE = 64
_REJECTION_DELETE_BATCH_SIZE = 1000
_CHECKSUM_BATCH_SIZE = 16
# The metadata key of the last compacted chunk id. It is stored.
_COMPACTED_CHUNK_KEY = "merged up to"


def run_retention_loop(stream_name: str, path: Path, retention: RetentionConfig, rollup_columns: RollupColumns) -> None:
    """Apply retention periodically, and never return. An error is logged unless it equals the previous one."""
    database = Database(path, durable=False)
    last_error_message = ""
    while True:
        time.sleep(_RETENTION_INTERVAL_S)
        try:
            apply_retention(database, retention, rollup_columns, time.time())
        except Exception as error:
            request_repair_if_damaged(path, error)
            if str(error) != last_error_message:
                is_unexpected = not isinstance(error, StorageError)
                log.warning("%s: retention failed: %s", stream_name, error, exc_info=is_unexpected)
            last_error_message = str(error)


def apply_retention(database: Database, retention: RetentionConfig, rollup_columns: RollupColumns, now: float) -> None:
    """Run one retention pass at time `now`, in Unix seconds."""
    oldest_checkpoint_offset = database.fetch_scalar("SELECT min(position) FROM checkpoints") or 0
    _prune_journal(database, retention, oldest_checkpoint_offset, now)
    _prune_rejections(database, retention.rejected)
    max_chunk_id = _get_last_modifiable_chunk_id(database, oldest_checkpoint_offset)
    _compact_small_chunks(database, max_chunk_id)
    _add_missing_checksums(database)
    if retention.results_days:
        cutoff_time = now - retention.results_days * SECONDS_PER_DAY
        _replace_results_with_rollups(ResultStore(database), rollup_columns, max_chunk_id, cutoff_time)


def _add_missing_checksums(database: Database) -> None:
    """Rewrite the rows of an older schema with checksums, newest first, so that the oldest row marks completion."""
    for table_name in CHECKSUMMED_TABLES:
        if not database.fetch_scalar(f"SELECT checksum IS NULL FROM {table_name} ORDER BY rowid LIMIT 1"):
            continue
        query = f"SELECT rowid FROM {table_name} WHERE checksum IS NULL ORDER BY rowid DESC"
        row_ids = [row_id for (row_id,) in database.execute(query)]
        for start in range(0, len(row_ids), _CHECKSUM_BATCH_SIZE):
            with database.begin_transaction():
                for row_id in row_ids[start : start + _CHECKSUM_BATCH_SIZE]:
                    for row in list(database.iter_verified_rows(table_name, "WHERE rowid = ?", row_id)):
                        database.write_row(table_name, *row)
            time.sleep(0)  # lets a waiting writer take the lock


def _get_last_modifiable_chunk_id(database: Database, oldest_checkpoint_offset: int) -> int:
    """Return the id of the last chunk that precedes every checkpoint and that every sink has received."""
    query = "SELECT id FROM chunks WHERE position <= ? ORDER BY id DESC LIMIT 1"
    checkpointed_id = database.fetch_scalar(query, oldest_checkpoint_offset) or 0
    delivered_id = database.fetch_scalar("SELECT min(delivered) FROM outbox")
    return checkpointed_id if delivered_id is None else min(checkpointed_id, delivered_id)


def _prune_journal(database: Database, retention: RetentionConfig, oldest_checkpoint_offset: int, now: float) -> None:
    end_offset, total_bytes = database.execute("SELECT max(last), total_bytes FROM journal").fetchone()
    if not end_offset:
        return

    (first_total_bytes,) = database.execute("SELECT total_bytes FROM journal LIMIT 1").fetchone()
    # Deleting needs free space too, so the journal takes at most half of the space that it could use.
    usable_bytes = total_bytes - first_total_bytes + _get_free_bytes(database)
    max_bytes = min(retention.journal_mb * 2**20, usable_bytes / 2)

    def is_expired(last_offset: int, arrival_time: float, cumulative_bytes: int) -> bool:
        if last_offset > min(oldest_checkpoint_offset, end_offset - 1):
            return False
        if total_bytes - cumulative_bytes > max_bytes:
            return True
        # The newest messages are kept regardless of age, to detect their redelivery.
        is_too_old = now - arrival_time > retention.journal_h * SECONDS_PER_HOUR
        return is_too_old and last_offset <= end_offset - MAX_IN_FLIGHT

    while True:
        oldest_groups = database.execute(
            "SELECT last, received, total_bytes FROM journal LIMIT ?", (_JOURNAL_DELETE_BATCH_SIZE,)
        )
        expired_offsets = [group[0] for group in oldest_groups if is_expired(*group)]
        if not expired_offsets:
            return
        with database.begin_transaction():
            database.execute("DELETE FROM journal WHERE last <= ?", (expired_offsets[-1],))
        time.sleep(0)  # lets a waiting writer take the lock


def _get_free_bytes(database: Database) -> int:
    """Return the free space on the disk and within the store."""
    free_page_bytes = database.fetch_scalar("PRAGMA freelist_count") * database.fetch_scalar("PRAGMA page_size")
    return shutil.disk_usage(database.path).free + free_page_bytes


def _prune_rejections(database: Database, max_row_count: int) -> None:
    last_expired_id = (database.fetch_scalar("SELECT max(id) FROM rejected") or 0) - max_row_count
    while (first_id := database.fetch_scalar("SELECT min(id) FROM rejected")) and first_id <= last_expired_id:
        last_deleted_id = min(last_expired_id, first_id + _REJECTION_DELETE_BATCH_SIZE)
        with database.begin_transaction():
            cursor = database.execute("DELETE FROM rejected WHERE id <= ?", (last_deleted_id,))
            database.increment_counters({"rejected_expired": cursor.rowcount})


def _compact_small_chunks(database: Database, max_chunk_id: int) -> None:
    """Merge small chunks. A slow stream stores one or two rows per chunk, which is less than the chunk's header."""
    compacted_id = database.get_metadata(_COMPACTED_CHUNK_KEY, 0)
    if max_chunk_id - compacted_id < _MIN_NEW_CHUNKS_TO_COMPACT:
        return
    changed_days = database.execute(
        "SELECT DISTINCT name, day FROM chunks NOT INDEXED WHERE id > ? AND id <= ?", (compacted_id, max_chunk_id)
    ).fetchall()
    # A lost chunk can be refilled from a backup only while its neighbors keep their ids.
    incomplete_days = {(chunk.table_name, chunk.day) for chunk in get_lost_chunks(database)}
    for table_name, day in sorted(set(changed_days) - incomplete_days):
        chunk_sizes = database.execute(
            "SELECT id, count FROM chunks INDEXED BY chunks_by_time WHERE name = ? AND day = ? AND id <= ? ORDER BY id",
            (table_name, day, max_chunk_id),
        ).fetchall()
        for chunk_ids in _group_small_chunks(chunk_sizes):
            _merge_chunks(database, chunk_ids)
    with database.begin_transaction():
        database.set_metadata(_COMPACTED_CHUNK_KEY, max_chunk_id)


def _group_small_chunks(chunk_sizes: list[tuple[int, int]]) -> list[list[int]]:
    """Return the groups of chunk ids to merge, given each chunk's id and row count.

    Only adjacent chunks are merged, because a later row replaces an earlier row with the same key.
    """
    groups: list[list[int]] = [[]]
    group_row_count = 0
    for chunk_id, row_count in chunk_sizes:
        if row_count < _SMALL_CHUNK_ROWS:
            groups[-1].append(chunk_id)
        group_row_count += row_count
        if group_row_count >= _SMALL_CHUNK_ROWS:
            groups.append([])
            group_row_count = 0
    return [group for group in groups if len(group) > 1]


def _merge_chunks(database: Database, chunk_ids: list[int]) -> None:
    """Replace the chunks with one chunk that has the last id."""
    chunks = [chunk for chunk_id in chunk_ids for chunk in iter_stored_chunks(database, "WHERE id = ?", chunk_id)]
    table = concatenate_tables([decode_chunk(chunk.data) for chunk in chunks])
    times_us = table["time"].view(np.int64)
    merged_chunk = chunks[-1]._replace(
        first_us=int(times_us.min()),
        last_us=int(times_us.max()),
        row_count=get_row_count(table),
        data=encode_chunk(table, compress=True),
    )
    with database.begin_transaction():
        database.executemany("DELETE FROM chunks WHERE id = ?", [(chunk_id,) for chunk_id in chunk_ids[:-1]])
        database.write_row("chunks", *merged_chunk)


def _replace_results_with_rollups(
    store: ResultStore, rollup_columns: RollupColumns, max_chunk_id: int, cutoff_time: float
) -> None:
    """Summarize each day that was both measured and written before `cutoff_time`.

    The write time is included so that backfilled results are kept for the full retention period.
    """
    database = store.database
    expired_days = database.execute(
        """SELECT day FROM chunks WHERE name = 'results' AND day < ?
        GROUP BY day HAVING max(written) < ? AND max(id) <= ?""",
        (cutoff_time // SECONDS_PER_DAY, cutoff_time, max_chunk_id),
    ).fetchall()
    for (day,) in expired_days:
        day_start = np.datetime64(day * MICROSECONDS_PER_DAY, "us")
        results = store.get_rows_between("results", day_start, day_start + (MICROSECONDS_PER_DAY - 1))
        rollup = _compute_rollup(results, rollup_columns, day_start)
        with database.begin_transaction():
            has_new_rows = database.fetch_scalar(
                "SELECT 1 FROM chunks WHERE name = 'results' AND day = ? AND id > ?", day, max_chunk_id
            )
            if has_new_rows:
                continue
            store.write_rows("rollups", rollup, database.get_committed_offset())
            database.execute("DELETE FROM chunks WHERE name = 'results' AND day = ?", (day,))
            database.increment_counters({"rolled_up": get_row_count(results)})
    if expired_days and rollup_columns.snapshot_table:
        _prune_snapshots(database, rollup_columns.snapshot_table, max_chunk_id)


def _prune_snapshots(database: Database, table_name: str, max_chunk_id: int) -> None:
    """Delete each chunk before the oldest result whose rows all have a later row under their key, also before it."""
    chunk_ids = database.execute(
        """SELECT id FROM chunks WHERE name = ? AND id <= ?
        AND day < coalesce((SELECT min(day) FROM chunks WHERE name = 'results'), day + 1)
        ORDER BY last DESC, id DESC""",
        (table_name, max_chunk_id),
    ).fetchall()
    later_keys: set[tuple[str, ...]] = set()
    for (chunk_id,) in chunk_ids:
        [chunk] = iter_stored_chunks(database, "WHERE id = ?", chunk_id)
        table = decode_chunk(chunk.data)
        keys = set(zip(*(map(str, table[name]) for name in KEY_COLUMNS if name in table), strict=True))
        if keys <= later_keys:
            with database.begin_transaction():
                database.execute("DELETE FROM chunks WHERE id = ?", (chunk_id,))
        later_keys |= keys


def _compute_rollup(results: Table, rollup_columns: RollupColumns, day_start: np.datetime64) -> Table:
    """Return for each group its row count, each value's minimum, mean and maximum, and the row count of each class."""
    group_names = [name for name in rollup_columns.group_columns if name in results]
    sort_keys = np.array([convert_to_sort_key(results[name]) for name in reversed(group_names)])
    order = np.lexsort(sort_keys)
    results = select_rows(results, order)
    starts = np.flatnonzero(np.r_[True, (sort_keys[:, order[1:]] != sort_keys[:, order[:-1]]).any(axis=0)])
    rollup = {"time": np.full(len(starts), day_start)} | {name: results[name][starts] for name in group_names}
    rollup["count"] = np.diff(starts, append=len(order))
    for name, values in results.items():
        if values.dtype.kind != "f" or name in group_names:
            continue
        flags = results.get(name + rollup_columns.flag_suffix)
        if flags is not None and rollup_columns.failed_flag is not None:
            values = np.where(flags == rollup_columns.failed_flag, np.nan, values)
        is_valid = ~np.isnan(values)
        valid_counts = np.add.reduceat(is_valid, starts)
        sums = np.add.reduceat(np.where(is_valid, values, 0), starts, dtype=float)
        rollup[f"{name}_min"] = np.fmin.reduceat(values, starts)
        rollup[f"{name}_mean"] = (sums / np.where(valid_counts, valid_counts, np.nan)).astype(values.dtype)
        rollup[f"{name}_max"] = np.fmax.reduceat(values, starts)
    class_names, class_indices = encode_categories(results[rollup_columns.class_column])
    for index, class_name in enumerate(class_names):
        if class_name:
            rollup[f"{rollup_columns.class_column}_{class_name}"] = np.add.reduceat(class_indices == index, starts)
    return rollup
