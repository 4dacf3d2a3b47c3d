"""Row checksums. SQLite detects a broken page structure, but not a changed value.

The last column of each checksummed table is a CRC-32 of the row's other columns, including its key.
"""

import sqlite3
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any


class ChecksumError(sqlite3.DatabaseError):
    """Stored data differs from what was written."""

    def __init__(self, path: Path, subject: str) -> None:
        super().__init__(f"{path}: {subject} is damaged")


def compute_checksum(values: Sequence[Any]) -> int:
    checksum = 0
    for value in values:
        if isinstance(value, bytes):
            data = value
        elif isinstance(value, str) or value is None:
            data = ascii(value).encode()
        else:
            data = struct.pack("<d", value)  # SQLite converts between integers and floats by column affinity
        checksum = zlib.crc32(data, checksum)
    return checksum


def is_row_intact(row: Sequence[Any]) -> bool:
    """Return whether `row` matches its checksum. A row of an older schema has none until retention adds it."""
    return row[-1] is None or row[-1] == compute_checksum(row[:-1])
