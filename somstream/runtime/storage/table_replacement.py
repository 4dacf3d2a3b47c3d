"""The chunk operations of `reprocess`: follow a live store's writes, and exchange a table for that of another store."""

import time
from collections.abc import Iterator

import numpy as np

from somstream.core.table import Table, concatenate_tables, select_current_rows
from somstream.core.time_units import MICROSECONDS_PER_DAY
from somstream.runtime.storage.chunk_codec import decode_chunk
from somstream.runtime.storage.chunks import iter_stored_chunks
from somstream.runtime.storage.database import Database
from somstream.runtime.storage.store import ResultStore

_CHUNKS_PER_READ = 16


def iter_results_written_after(database: Database, first_offset: int, last_offset: int) -> Iterator[Table]:
    """Yield, in the order of writing, the results of the commits after `first_offset` and up to `last_offset`."""
    chunk_id = database.fetch_scalar(
        "SELECT id FROM chunks WHERE name = 'results' AND position <= ? ORDER BY id DESC LIMIT 1", first_offset
    )
    clauses = f"WHERE name = 'results' AND id > ? AND position <= ? ORDER BY id LIMIT {_CHUNKS_PER_READ}"
    while chunks := list(iter_stored_chunks(database, clauses, chunk_id or 0, last_offset)):
        chunk_id = chunks[-1].id
        yield select_current_rows("results", concatenate_tables([decode_chunk(chunk.data) for chunk in chunks]))


def replace_table(store: ResultStore, source: ResultStore, table_name: str, start: np.datetime64, offset: int) -> None:
    """Replace the days from `start` on with those of `source`. The caller holds a transaction on `store`."""
    first_day = int(start.astype(np.int64)) // MICROSECONDS_PER_DAY
    store.database.execute("DELETE FROM chunks WHERE name = ? AND day >= ?", (table_name, first_day))
    store.record_columns(
        table_name, {name: np.empty(0, dtype) for name, dtype in source.get_columns(table_name).items()}
    )
    clauses = "INDEXED BY chunks_in_order WHERE name = ? AND day >= ? ORDER BY id"
    for chunk in iter_stored_chunks(source.database, clauses, table_name, first_day):
        store.database.append_row("chunks", *chunk._replace(offset=offset, write_time=time.time())[1:])
