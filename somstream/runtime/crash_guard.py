"""Find a message that ends the worker's process, as when the kernel kills it for its memory, so that it is rejected.

Such a message is in the backlog at the next start. While the backlog is processed, a file names the current batch.
A file that is still there at a start therefore names a batch that was fatal. That batch is retried in smaller parts,
until a single message has been fatal twice.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from somstream.runtime.storage.database import StorageError

_PART_COUNT = 64
_MAX_CRASHES_PER_MESSAGE = 2


class CrashGuard:
    """Guards the messages up to `backlog_end_offset`. A batch is the offsets after its start, up to its end."""

    def __init__(self, store_path: Path, backlog_end_offset: int, max_batch_size: int) -> None:
        self._store_path = store_path
        self._backlog_end_offset = backlog_end_offset
        self._max_batch_size = max_batch_size
        self._fatal_batch = (0, 0)
        self._crash_count = 0
        with suppress(OSError, ValueError, TypeError):
            start_offset, end_offset, self._crash_count = map(int, json.loads(_get_path(store_path).read_bytes()))
            self._fatal_batch = (start_offset, end_offset)

    @property
    def has_recent_crash(self) -> bool:
        return self._crash_count > 0

    def is_guarding(self, processed_offset: int) -> bool:
        return processed_offset < self._backlog_end_offset

    def is_next_message_fatal(self, processed_offset: int) -> bool:
        is_isolated = self._fatal_batch == (processed_offset, processed_offset + 1)
        return is_isolated and self._crash_count >= _MAX_CRASHES_PER_MESSAGE

    @contextmanager
    def guard_batch(self, processed_offset: int) -> Iterator[int]:
        """Yield the end offset of the next batch, which the caller processes and commits within the block."""
        fatal_start, fatal_end = self._fatal_batch
        end_offset = min(processed_offset + self._max_batch_size, self._backlog_end_offset)
        if processed_offset < fatal_start:
            end_offset = min(end_offset, fatal_start)
        elif processed_offset < fatal_end:
            end_offset = min(end_offset, processed_offset + max((fatal_end - fatal_start) // _PART_COUNT, 1))
        crash_count = 1 + (self._crash_count if (processed_offset, end_offset) == self._fatal_batch else 0)
        with suppress(OSError):  # a full disk must not stop the stream
            _get_path(self._store_path).write_text(json.dumps([processed_offset, end_offset, crash_count]), "utf-8")
        try:
            yield end_offset
        except StorageError:
            clear_guarded_batch(self._store_path)
            raise
        clear_guarded_batch(self._store_path)


def clear_guarded_batch(store_path: Path) -> None:
    """Call this when the process is about to end for a reason other than its current batch."""
    with suppress(OSError):
        _get_path(store_path).unlink()


def _get_path(store_path: Path) -> Path:
    return store_path.with_suffix(".batch")
