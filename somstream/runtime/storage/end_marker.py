"""A file beside the store that records how far the journal has been committed, to reveal a loss of its end.

SQLite silently discards its write-ahead log from the first damaged frame on, which leaves a consistent but older store.
The marker is written after each commit and is not synced. It can therefore be behind the journal, but is never ahead
of an intact one.
"""

import os
import struct
from contextlib import suppress
from functools import cache
from pathlib import Path

from somstream.core.time_units import format_unix_time
from somstream.runtime.storage.checksums import compute_checksum
from somstream.runtime.storage.database import Database

# The journal offset, its Unix time, and their checksum.
_MARKER_FORMAT = struct.Struct("<qdI")
# The metadata key of the marker time of the last loss that was journaled. It is stored.
_REPORTED_TIME_KEY = "loss reported up to"


@cache
def get_end_marker_path(store_path: Path) -> Path:
    return store_path.with_suffix(".end")


def write_end_marker(store_path: Path, offset: int, time_s: float) -> None:
    with suppress(OSError):
        descriptor = os.open(get_end_marker_path(store_path), os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, _MARKER_FORMAT.pack(offset, time_s, compute_checksum((offset, time_s))))
        finally:
            os.close(descriptor)


def find_lost_end(database: Database, *, marks_reported: bool = False) -> str | None:
    """Describe the messages that the journal has lost at its end, or return None if there are none to report.

    With `marks_reported`, the caller holds a transaction, and later calls do not return the same loss.
    """
    try:
        offset, time_s, checksum = _MARKER_FORMAT.unpack(get_end_marker_path(database.path).read_bytes())
    except (OSError, struct.error):
        return None
    lost_count = offset - database.get_journal_end_offset()
    if lost_count <= 0 or checksum != compute_checksum((offset, time_s)):
        return None
    if time_s == database.get_metadata(_REPORTED_TIME_KEY, None):
        return None
    if marks_reported:
        database.set_metadata(_REPORTED_TIME_KEY, time_s)
    last_intact_time_s = database.fetch_scalar("SELECT received FROM journal ORDER BY last DESC LIMIT 1")
    start_text = format_unix_time(last_intact_time_s) if last_intact_time_s else "the start"
    return (
        f"{lost_count:,} journaled messages, received from {start_text} to {format_unix_time(time_s)}, are missing "
        f"from {database.path}, because it or its write-ahead log was damaged. Check the disk, and resend that input."
    )
