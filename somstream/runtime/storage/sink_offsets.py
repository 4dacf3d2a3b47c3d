"""The delivery progress of each sink. A sink's offset is the id of the last chunk that it has received."""

from collections.abc import Iterable

from somstream.core.table import Table, concatenate_tables
from somstream.runtime.storage.checksums import ChecksumError
from somstream.runtime.storage.chunk_codec import decode_chunk
from somstream.runtime.storage.chunks import iter_stored_chunks
from somstream.runtime.storage.database import Database

_MAX_BATCH_ROWS = 20_000
_MAX_BATCH_CHUNKS = 250


def get_sink_offsets(database: Database) -> dict[str, int]:
    """Return the offset of every registered sink, by sink key."""
    return dict(database.execute("SELECT sink, delivered FROM outbox"))


def set_sink_offset(database: Database, sink_key: str, chunk_id: int) -> None:
    with database.begin_transaction():
        database.execute("UPDATE outbox SET delivered = ? WHERE sink = ?", (chunk_id, sink_key))


def update_registered_sinks(database: Database, initial_offsets: dict[str, int], removed_keys: Iterable[str]) -> None:
    """Register the sinks of `initial_offsets` that are new, and delete the sinks of `removed_keys`."""
    with database.begin_transaction():
        database.executemany("DELETE FROM outbox WHERE sink = ?", [(key,) for key in removed_keys])
        database.executemany("INSERT OR IGNORE INTO outbox VALUES (?, ?)", initial_offsets.items())


def get_last_chunk_id(database: Database) -> int:
    return database.fetch_scalar("SELECT max(id) FROM chunks") or 0


def has_chunks_after(database: Database, table_name: str, chunk_id: int) -> bool:
    return bool(database.fetch_scalar("SELECT 1 FROM chunks WHERE id > ? AND +name = ? LIMIT 1", chunk_id, table_name))


def read_undelivered_rows(database: Database, sink_offset: int, only_table: str | None) -> tuple[int, dict[str, Table]]:
    """Return the offset after the next batch of bounded size, and that batch's rows by table name."""
    next_offset = get_last_chunk_id(database)
    if sink_offset > next_offset:
        raise ChecksumError(database.path, f"a sink's offset, {sink_offset},")
    table_filter = "name = ?1 AND" if only_table else ""
    chunks = iter_stored_chunks(
        database, f"WHERE {table_filter} id > ?2 AND id <= ?3 ORDER BY id", only_table, sink_offset, next_offset
    )
    chunks_by_table: dict[str, list[Table]] = {}
    total_row_count = 0
    for chunk_count, chunk in enumerate(chunks, 1):
        chunks_by_table.setdefault(chunk.table_name, []).append(decode_chunk(chunk.data))
        total_row_count += chunk.row_count
        if total_row_count >= _MAX_BATCH_ROWS or chunk_count >= _MAX_BATCH_CHUNKS:
            next_offset = chunk.id
            break
    return next_offset, {table_name: concatenate_tables(chunks) for table_name, chunks in chunks_by_table.items()}
