"""A second journal file, which holds a stream's acknowledged messages while its store cannot be written."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple

import msgpack

from somstream.runtime.storage.database import Database
from somstream.runtime.storage.journal import ReceivedMessages


class SpooledGroup(NamedTuple):
    group_id: int
    arrival_time: float
    messages: ReceivedMessages


class Spool:
    """A queue of commit groups. The file exists only from the first append until `remove_file`."""

    def __init__(self, store_path: Path) -> None:
        self.path = store_path.with_suffix(".spool")
        self._database: Database | None = None

    def append_messages(self, messages: ReceivedMessages) -> None:
        """Append in one synced commit."""
        database = self._open_database()
        with database.begin_transaction():
            group_id = database.get_journal_end_offset() + 1
            database.write_row("journal", group_id, 0, time.time(), msgpack.packb(astuple(messages)))

    def read_oldest_group(self) -> SpooledGroup | None:
        return next(iter(list(self.iter_groups("LIMIT 1"))), None)

    def iter_groups(self, clauses: str = "") -> Iterator[SpooledGroup]:
        for group_id, _, arrival_time, data in self._open_database().iter_verified_rows("journal", clauses):
            yield SpooledGroup(group_id, arrival_time, ReceivedMessages(*msgpack.unpackb(data)))

    def delete_group(self, group: SpooledGroup) -> None:
        database = self._open_database()
        with database.begin_transaction():
            database.execute("DELETE FROM journal WHERE last = ?", (group.group_id,))

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    def remove_file(self) -> None:
        self.close()
        for suffix in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                Path(f"{self.path}{suffix}").unlink()

    def _open_database(self) -> Database:
        self._database = self._database or Database(self.path)
        return self._database
