"""The rows of the `chunks` table, and the record of the chunks that a repair could not recover."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from somstream.runtime.storage.database import Database

# The metadata key of the list of `LostChunk`. It is stored.
_LOST_CHUNKS_KEY = "lost chunks"


class StoredChunk(NamedTuple):
    id: int
    table_name: str
    day: int
    first_us: int
    last_us: int
    row_count: int
    offset: int
    write_time: float
    data: bytes


class LostChunk(NamedTuple):
    """The index entry of an unreadable chunk."""

    id: int
    table_name: str
    day: int
    first_us: int
    last_us: int
    row_count: int

    def format_period(self) -> str:
        import numpy as np  # the daemon imports this module, and starts without NumPy

        first, last = np.array([self.first_us, self.last_us], "datetime64[us]").astype("datetime64[s]")
        return f"{self.table_name} from {first}Z to {last}Z ({self.row_count:,} rows)"


def iter_stored_chunks(database: Database, clauses: str, *parameters: Any) -> Iterator[StoredChunk]:
    """Yield the chunks that the SQL `clauses` select. Raise `ChecksumError` at a damaged one."""
    return map(StoredChunk._make, database.iter_verified_rows("chunks", clauses, *parameters))


def get_lost_chunks(database: Database) -> list[LostChunk]:
    return [LostChunk(*fields) for fields in database.get_metadata(_LOST_CHUNKS_KEY, [])]


def set_lost_chunks(database: Database, lost_chunks: list[LostChunk]) -> None:
    database.set_metadata(_LOST_CHUNKS_KEY, lost_chunks)
