"""A stream's SQLite file: its schema, its transactions, and the lock that restricts it to one daemon."""

import json
import os
import sqlite3
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import AcquireReturnProxy, FileLock, Timeout

from somstream.config import Config
from somstream.core.errors import SomstreamError
from somstream.runtime.storage.checksums import ChecksumError, compute_checksum, is_row_intact

# What a failed read or write raises, so that callers need not import sqlite3.
StorageError = sqlite3.Error

_APPLICATION_ID = int.from_bytes(b"SOMS")
_PRIVATE_FILE_MODE = 0o600
_SHORT_WAL_BYTES = 2**20
_MAX_WAL_BYTES = 32 * 2**20
_BUSY_TIMEOUT_S = 30

CHECKSUMMED_TABLES = ("journal", "chunks", "rejected", "notes")

# Migration n converts schema version n to n + 1. Never change a released migration: append a new one.
# Columns named `position` hold journal offsets.
_MIGRATIONS = [
    [
        # One row per commit group. `last` is the offset of its last message, and `total_bytes` is a running sum.
        "CREATE TABLE journal (last INTEGER PRIMARY KEY, total_bytes INTEGER, received REAL, messages BLOB)",
        "CREATE TABLE checkpoints (position INTEGER PRIMARY KEY, checksum INTEGER, state BLOB)",
        # Packed rows of one table within one UTC day; `first` and `last` are their times in microseconds.
        """CREATE TABLE chunks (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, day INTEGER, first INTEGER,
            last INTEGER, count INTEGER, position INTEGER, written REAL, data BLOB)""",
        "CREATE INDEX chunks_by_time ON chunks (name, day, last, first, count)",
        "CREATE INDEX chunks_in_order ON chunks (name, id)",
        """CREATE TABLE rejected (id INTEGER PRIMARY KEY AUTOINCREMENT, received REAL, source TEXT, reason TEXT,
            raw BLOB)""",
        "CREATE TABLE outbox (sink TEXT PRIMARY KEY, delivered INTEGER)",
        "CREATE TABLE counts (name TEXT PRIMARY KEY, count INTEGER)",
        "CREATE TABLE notes (name TEXT PRIMARY KEY, json TEXT)",
    ],
    [
        # Alert sinks now read `alert_log`, so it starts with the alerts that one of them has yet to deliver.
        """INSERT INTO chunks SELECT NULL, 'alert_log', day, first, last, count, position, written, data FROM chunks
            WHERE name = 'alerts' AND id > (SELECT min(delivered) FROM outbox WHERE sink LIKE 'alerts %')
            ORDER BY id""",
    ],
    [f"ALTER TABLE {name} ADD COLUMN checksum INTEGER" for name in ("journal", "chunks", "rejected", "notes")],
    ["CREATE TABLE state_blocks (id INTEGER PRIMARY KEY, data BLOB)"],
]


class _SharedState:
    """What the connections of one process to one store have in common."""

    def __init__(self) -> None:
        # Writer threads queue on this lock, because SQLite's busy handler polls and would add milliseconds.
        self.write_lock = threading.Lock()
        # The write-ahead log is truncated to this size when it is reused, so a larger file holds that much new data.
        self.wal_limit_bytes = _SHORT_WAL_BYTES


_shared_states_by_path: dict[Path, _SharedState] = {}


class StreamLockedError(SomstreamError):
    """Another process is running the stream."""


class Database(sqlite3.Connection):
    """One thread's connection to a store. Commits are synced to disk unless `durable` is False."""

    def __init__(self, path: Path, *, durable: bool = True) -> None:
        self.path = path
        self._wal_path = Path(f"{path}-wal")
        self._shared_state = _shared_states_by_path.setdefault(path, _SharedState())
        try:
            make_private_file(path)
            super().__init__(path, timeout=_BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False)
            self.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self.execute("PRAGMA fullfsync = ON")  # on macOS, fsync does not flush the drive's cache
            self.execute("PRAGMA wal_autocheckpoint = 0")  # see `checkpoint_wal`
            self.execute("PRAGMA secure_delete = FAST")
            self._migrate_schema()
        except sqlite3.Error as error:
            raise SomstreamError(
                f"{path}: {error}. Check the directory's permissions and free space, or use `somstream restore`."
            ) from error

    def _migrate_schema(self) -> None:
        stored_version = self.fetch_scalar("PRAGMA user_version")
        current_version = len(_MIGRATIONS)
        is_somstream_file = self.fetch_scalar("PRAGMA application_id") == _APPLICATION_ID
        if not is_somstream_file and self.fetch_scalar("SELECT 1 FROM sqlite_master"):
            raise SomstreamError(f"{self.path} is not a somstream store. Move the file, or set another data_dir.")
        if stored_version > current_version:
            raise SomstreamError(
                f"{self.path} has schema version {stored_version}; this somstream supports up to version "
                f"{current_version}. Upgrade somstream."
            )
        self.execute("PRAGMA journal_mode = WAL")
        if stored_version == current_version:
            return
        with self.begin_transaction():
            # The version is read again, because another connection may have migrated the file meanwhile.
            for migration in _MIGRATIONS[self.fetch_scalar("PRAGMA user_version") :]:
                for statement in migration:
                    self.execute(statement)
            self.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            self.execute(f"PRAGMA user_version = {current_version}")

    @contextmanager
    def begin_transaction(self) -> Iterator[None]:
        """Open a write transaction that commits at the end of the block, or rolls back on an exception."""
        with self._shared_state.write_lock, self:
            self.execute(f"PRAGMA journal_size_limit = {self._shared_state.wal_limit_bytes}").close()
            _begin_write(self)
            yield
        self._checkpoint_wal_above(_MAX_WAL_BYTES)

    @contextmanager
    def begin_snapshot(self) -> Iterator[None]:
        """Let all reads of the block see the same commit. This may be nested in a transaction."""
        self.execute("SAVEPOINT snapshot")
        try:
            yield
        finally:
            if self.in_transaction:  # an I/O error may have ended it
                self.execute("RELEASE snapshot")

    def limit_wal_size(self, *, is_high_load: bool) -> None:
        """Call `checkpoint_wal` if it is due. A short log keeps that pause short, and a long one takes less time."""
        self._shared_state.wal_limit_bytes = _MAX_WAL_BYTES if is_high_load else _SHORT_WAL_BYTES
        self._checkpoint_wal_above(self._shared_state.wal_limit_bytes)

    def _checkpoint_wal_above(self, max_bytes: int) -> None:
        # The log is durable, so a failure here must not make a caller repeat its transaction.
        with suppress(OSError, sqlite3.Error):
            if self._wal_path.stat().st_size > max_bytes:
                self.checkpoint_wal()

    def checkpoint_wal(self) -> None:
        """Copy the write-ahead log into the database file, without blocking readers.

        Before SQLite 3.51.3, a commit that resets the log while a checkpoint starts can corrupt the file (the
        "WAL-reset bug"). A second connection therefore holds the write lock meanwhile.
        """
        uri = f"{self.path.absolute().as_uri()}?mode=rw"
        with self._shared_state.write_lock, closing(sqlite3.connect(uri, _BUSY_TIMEOUT_S, uri=True)) as lock_connection:
            _begin_write(lock_connection)
            self.execute("PRAGMA wal_checkpoint(PASSIVE)").close()

    def fetch_scalar(self, query: str, *parameters: Any) -> Any:
        """Return the first column of the first row, or None if there is no row."""
        row = self.execute(query, parameters).fetchone()
        return row and row[0]

    def write_row(self, table_name: str, *values: Any) -> None:
        """Insert or replace a row of one of `CHECKSUMMED_TABLES`. `values` are all columns but the checksum."""
        placeholders = "?, " * len(values)
        self.execute(
            f"INSERT OR REPLACE INTO {table_name} VALUES ({placeholders}?)", (*values, compute_checksum(values))
        )

    def append_row(self, table_name: str, *values: Any) -> None:
        """Call `write_row` with the table's next id before `values`. The caller holds a transaction."""
        last_id = self.fetch_scalar("SELECT seq FROM sqlite_sequence WHERE name = ?", table_name) or 0
        last_id = max(last_id, self.fetch_scalar(f"SELECT max(id) FROM {table_name}") or 0)
        self.write_row(table_name, last_id + 1, *values)

    def iter_verified_rows(self, table_name: str, clauses: str = "", *parameters: Any) -> Iterator[tuple]:
        """Yield the rows that the SQL `clauses` select, without checksums. Raise `ChecksumError` on a mismatch."""
        cursor = self.execute(f"SELECT * FROM {table_name} {clauses}", parameters)
        try:
            for row in cursor:
                if not is_row_intact(row):
                    raise ChecksumError(self.path, f"row {row[0]!r} of {table_name}")
                yield row[:-1]
        finally:
            with suppress(sqlite3.ProgrammingError):  # the connection is already closed
                cursor.close()

    def get_metadata(self, key: str, default: Any) -> Any:
        rows = list(self.iter_verified_rows("notes", "WHERE name = ?", key))
        return json.loads(rows[0][1]) if rows else default

    def set_metadata(self, key: str, value: Any) -> None:
        self.write_row("notes", key, json.dumps(value))

    def get_counters(self) -> dict[str, int]:
        return dict(self.execute("SELECT name, count FROM counts"))

    def increment_counters(self, increments: dict[str, int]) -> None:
        self.executemany(
            "INSERT INTO counts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET count = count + excluded.count",
            [(name, int(increment)) for name, increment in increments.items()],
        )

    def get_journal_end_offset(self) -> int:
        """Return the offset of the last journaled message, or 0."""
        return self.fetch_scalar("SELECT max(last) FROM journal") or 0

    def get_committed_offset(self) -> int:
        """Return the offset of the last message whose results are stored, or 0."""
        return self.fetch_scalar("SELECT max(position) FROM checkpoints") or 0


def _begin_write(connection: sqlite3.Connection) -> None:
    """Acquire SQLite's write lock, trying every millisecond for `_BUSY_TIMEOUT_S`.

    SQLite's own retries back off to 100 ms, so a process that writes continually would starve this one.
    """
    deadline = time.monotonic() + _BUSY_TIMEOUT_S
    connection.execute("PRAGMA busy_timeout = 1")
    try:
        while True:
            try:
                connection.execute("BEGIN IMMEDIATE")
                return
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                    raise
    finally:
        connection.execute(f"PRAGMA busy_timeout = {round(1000 * _BUSY_TIMEOUT_S)}")


def build_schema(connection: sqlite3.Connection, version: int) -> bool:
    """Create the schema of `version` in an empty database. Return False if that version is newer than this program."""
    for migration in _MIGRATIONS[:version]:
        for statement in migration:
            connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID if version else 0}")
    return version <= len(_MIGRATIONS)


def make_private_file(path: Path) -> None:
    """Create `path` if it is missing, with access for its owner only. SQLite gives its WAL files the same mode.

    An existing file loses its access for other users. Its group keeps access unless that came from the default umask.
    """
    with suppress(OSError):  # SQLite reports a file that cannot be opened
        if not path.exists():
            path.touch(_PRIVATE_FILE_MODE)
        for file_path in (path, Path(f"{path}-wal"), Path(f"{path}-shm")):
            if file_path.stat().st_mode & stat.S_IRWXO:
                file_path.chmod(_PRIVATE_FILE_MODE)


def get_store_path(config: Config, stream_name: str) -> Path:
    return config.data_dir / f"{stream_name}.sqlite"


def get_error_path(config: Config, stream_name: str) -> Path:
    """Return the file that holds the cause of the stream's last failure."""
    return config.data_dir / f"{stream_name}.error"


def open_existing_database(config: Config, stream_name: str) -> Database:
    """Open a stream's store. Raise `SomstreamError` rather than create one."""
    path = get_store_path(config, stream_name)
    if not path.exists():
        raise SomstreamError(
            f"{path}: nothing is stored for {stream_name} yet. Start the stream with `somstream run {config.path}`."
        )
    return Database(path)


def open_scratch_database(path: Path) -> Database:
    """Create a temporary store that is tuned for bulk writes and does not survive a crash."""
    database = Database(path)
    database.execute("PRAGMA journal_mode = MEMORY")
    database.execute("PRAGMA synchronous = OFF")
    database.executescript("PRAGMA page_size = 65536; VACUUM")  # rows arrive in large chunks
    return database


def match_directory_owner(path: Path) -> None:
    """Under sudo, give `path` to the owner of its directory, so that the daemon's user can still write it."""
    if os.name == "posix" and os.geteuid() == 0:
        directory_stat = path.parent.stat()
        with suppress(PermissionError):  # a container may lack CAP_CHOWN
            os.chown(path, directory_stat.st_uid, directory_stat.st_gid)


def lock_stream(config: Config, stream_name: str, timeout_s: float = 0) -> AcquireReturnProxy:
    """Acquire a stream's exclusive lock, or raise `StreamLockedError` after `timeout_s`.

    The lock is held until the returned context manager exits or the process ends, even by SIGKILL.
    """
    config.data_dir.mkdir(parents=True, exist_ok=True)
    store_path = get_store_path(config, stream_name)
    lock_path = store_path.with_suffix(".lock")
    try:
        held_lock = FileLock(lock_path, thread_local=False).acquire(timeout_s)
    except Timeout:
        raise StreamLockedError(
            f"{store_path} is locked: another somstream process is already running {stream_name}. "
            "Stop that process first."
        ) from None
    match_directory_owner(lock_path)
    return held_lock
