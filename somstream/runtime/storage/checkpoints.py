"""Store a pipeline's packed state with the journal offset that it has reached.

A row of `checkpoints` holds a small state itself. For a large state it holds a manifest, and the bytes are in one of
two slots of `state_blocks`. A new state overwrites the older slot block by block, so it can be written in several
short transactions while the newer one stays valid. SQLite writes only the pages whose content changes.
"""

import sqlite3
import struct
import zlib
from typing import Any

from somstream.runtime.storage.checksums import compute_checksum
from somstream.runtime.storage.database import Database

# These values are stored.
BLOCK_BYTES = 256 * 2**10
_SLOT_COUNT = 2
_MANIFEST_MAGIC = b"BLKS"
# The magic, the slot, and the state's size and CRC-32.
_MANIFEST = struct.Struct("<4sBQI")


class CheckpointWriter:
    """Writes one checkpoint. A `state` of None records only the offset. The caller holds a transaction at each call.

    The preceding state is kept as a fallback, and older ones are deleted.
    """

    def __init__(self, database: Database, offset: int, state: bytes | None) -> None:
        self.offset = offset
        self._database = database
        self._state = state
        self._block_data = memoryview(state if state and len(state) > BLOCK_BYTES else b"")
        self._slot = 0
        self.rewind()

    @property
    def has_unwritten_blocks(self) -> bool:
        return self._block_index * BLOCK_BYTES < len(self._block_data)

    def rewind(self) -> None:
        """Start again at the first block. Call this after a transaction has been rolled back."""
        self._block_index = 0
        self._checksum = 0

    def write_block(self) -> None:
        if not self._block_index:
            self._slot = self._release_slot()
        block = self._block_data[self._block_index * BLOCK_BYTES :][:BLOCK_BYTES]
        self._database.execute(
            "INSERT INTO state_blocks VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET data = excluded.data",
            (_compute_block_id(self._slot, self._block_index), block),
        )
        self._checksum = zlib.crc32(block, self._checksum)
        self._block_index += 1

    def finish_checkpoint(self) -> None:
        """Write the remaining blocks, and the row that makes the checkpoint valid."""
        while self.has_unwritten_blocks:
            self.write_block()
        content = self._state
        if self._block_data:
            content = _MANIFEST.pack(_MANIFEST_MAGIC, self._slot, len(self._block_data), self._checksum)
            self._database.execute(
                "DELETE FROM state_blocks WHERE id >= ? AND id % ? = ?",
                (_compute_block_id(self._slot, self._block_index), _SLOT_COUNT, self._slot),
            )
        elif content is not None:
            self._release_slot()
        self._database.execute("DELETE FROM checkpoints WHERE state IS NULL AND position <= ?", (self.offset,))
        self._database.execute(
            f"INSERT OR {'IGNORE' if content is None else 'REPLACE'} INTO checkpoints VALUES (?, ?, ?)",
            (self.offset, compute_checksum((self.offset, content)), content),
        )

    def _release_slot(self) -> int:
        """Delete the states before the preceding one, and return the slot that the preceding one does not use."""
        query = "SELECT position, state FROM checkpoints WHERE position < ? AND state NOT NULL ORDER BY position DESC"
        previous_offset, content = self._database.execute(query + " LIMIT 1", (self.offset,)).fetchone() or (0, b"")
        self._database.execute("DELETE FROM checkpoints WHERE position < ?", (previous_offset,))
        return 1 - _MANIFEST.unpack(content)[1] % _SLOT_COUNT if _is_manifest(content) else 0


def write_checkpoint(database: Database, offset: int, state: bytes | None) -> None:
    """Write a whole checkpoint. The caller holds a transaction."""
    CheckpointWriter(database, offset, state).finish_checkpoint()


def read_state(connection: sqlite3.Connection, offset: int, checksum: int, content: Any) -> bytes | None:
    """Return the state that a row of `checkpoints` has, if any. Raise `ValueError` if it is damaged."""
    # Up to schema version 2, the checksum covered only the state.
    is_old_checksum = isinstance(content, bytes) and checksum == zlib.crc32(content)
    if not is_old_checksum and checksum != compute_checksum((offset, content)):
        raise ValueError("the checkpoint's row does not match its checksum")
    if not _is_manifest(content):
        return content
    _, slot, size, state_checksum = _MANIFEST.unpack(content)
    query = "SELECT CAST(ifnull(data, '') AS BLOB) FROM state_blocks WHERE id % ? = ? ORDER BY id"
    state = b"".join(block for (block,) in connection.execute(query, (_SLOT_COUNT, slot)))
    if len(state) != size or zlib.crc32(state) != state_checksum:
        raise ValueError("the checkpoint's blocks do not match its manifest")
    return state


def _compute_block_id(slot: int, block_index: int) -> int:
    return block_index * _SLOT_COUNT + slot


def _is_manifest(content: Any) -> bool:
    return isinstance(content, bytes) and len(content) == _MANIFEST.size and content.startswith(_MANIFEST_MAGIC)
