"""Back up and restore a stream's store, whether or not its daemon is running."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from somstream.config import Config
from somstream.core.errors import SomstreamError
from somstream.runtime.storage.database import (
    Database,
    StreamLockedError,
    get_store_path,
    lock_stream,
    make_private_file,
    match_directory_owner,
    open_existing_database,
)
from somstream.runtime.storage.end_marker import get_end_marker_path
from somstream.runtime.storage.journal import Journal
from somstream.runtime.storage.spool import Spool
from somstream.runtime.storage.verification import open_read_only, suppress_damage_errors, verify_store

# The metadata key of the Unix time of the last repair. It is stored.
REPAIR_TIME_KEY = "repaired at"

_REQUEST_TIMEOUT_S = 600
_REQUEST_POLL_INTERVAL_S = 0.1


def create_backup(config: Config, stream_name: str, output_directory: Path) -> Path:
    """Write a consistent copy of the store and its spooled input to `output_directory`, and return its path."""
    store_path = get_store_path(config, stream_name)
    backup_path = output_directory / store_path.name
    if backup_path.resolve() == store_path.resolve():
        raise SomstreamError(f"{output_directory} is the data_dir itself. Back up to another directory.")
    with (
        closing(open_existing_database(config, stream_name)),
        # Input moves from the spool to the store, so in this order at least one of the copies has it.
        _copy_spool(store_path, backup_path) as spool_copy,
        _copy_database(store_path, backup_path) as copy_path,
    ):
        if (report := verify_store(copy_path)).problems:
            raise SomstreamError(
                f"{store_path} is damaged ({report.format_summary()}), so {backup_path} was not changed. "
                f"Run `somstream verify {config.path} --repair --backup {output_directory}`."
            )
        if spool_copy.path.exists():
            _append_spooled_input(spool_copy, copy_path)
        if backup_path.exists() and not _is_continuation(copy_path, backup_path):
            archive_database(backup_path, "previous")
    return backup_path


@contextmanager
def _copy_spool(store_path: Path, backup_path: Path) -> Iterator[Spool]:
    """Yield a temporary copy of the store's spool. Its file is missing if no input is spooled."""
    spool_path = Spool(store_path).path
    spool_copy = Spool(backup_path.with_name(f".{backup_path.name}"))
    spool_copy.remove_file()
    try:
        if spool_path.exists():
            with _copy_database(spool_path, spool_copy.path):
                pass
    except SomstreamError:
        if spool_path.exists():  # otherwise the daemon has just drained it
            raise
    try:
        yield spool_copy
    finally:
        spool_copy.remove_file()


def _append_spooled_input(spool: Spool, copy_path: Path) -> None:
    with closing(Database(copy_path, durable=False)) as database:
        journal = Journal(database)
        journaled_times = {arrival_time for (arrival_time,) in database.execute("SELECT received FROM journal")}
        for group in spool.iter_groups():
            if group.arrival_time not in journaled_times:
                journal.append_messages(group.messages, group.arrival_time)
        database.execute("PRAGMA journal_mode = DELETE")


def _is_continuation(copy_path: Path, backup_path: Path) -> bool:
    """Return whether the copy has grown from the backup, and so can replace it.

    A repair, a restore, or damage to the write-ahead log leaves an intact store that lacks some of the backup's data.
    """
    with suppress_damage_errors(), open_read_only(copy_path) as copy, open_read_only(backup_path) as backup:
        repair_query = f"SELECT json FROM notes WHERE name = '{REPAIR_TIME_KEY}'"
        if copy.execute(repair_query).fetchall() != backup.execute(repair_query).fetchall():
            return False
        offset_query = "SELECT ifnull(max(position), 0) FROM checkpoints"
        if copy.execute(offset_query).fetchone() < backup.execute(offset_query).fetchone():
            return False
        last_group = backup.execute("SELECT last, received FROM journal ORDER BY last DESC LIMIT 1").fetchone()
        if last_group is None:
            return True
        (first_offset,) = copy.execute("SELECT ifnull(min(last), 0) FROM journal").fetchone()
        same_group = copy.execute("SELECT last, received FROM journal WHERE last = ?", last_group[:1]).fetchone()
        return same_group == last_group or first_offset > last_group[0]
    return False


def restore_backup(config: Config, stream_name: str, backup_path: Path) -> None:
    """Validate and stage a backup, and wait until it is installed.

    A running daemon detects the staged file and installs it between two commits. Otherwise this function installs it.
    """
    if not backup_path.is_file():
        raise SomstreamError(f"There is no backup {backup_path}. Create one with `somstream backup`.")
    staged_path = get_staged_backup_path(config, stream_name)
    with _copy_database(backup_path, staged_path) as copy_path:
        damage_summary = verify_store(copy_path).format_summary()
        if not damage_summary:
            with closing(Database(copy_path)) as database:
                damage_summary = "" if database.fetch_scalar("SELECT 1 FROM checkpoints") else "empty"
        if damage_summary:
            raise SomstreamError(
                f"{backup_path} is not a valid backup ({damage_summary}), so nothing was changed. Try an older backup."
            )
        match_directory_owner(copy_path)
    execute_staged_request(config, stream_name, staged_path, partial(install_staged_backup, config, stream_name))


def execute_staged_request(config: Config, stream_name: str, request_path: Path, execute: Callable[[], object]) -> None:
    """Wait until a daemon has removed `request_path`. If no daemon runs the stream, call `execute` under its lock."""
    deadline = time.monotonic() + _REQUEST_TIMEOUT_S
    while request_path.exists():
        try:
            with lock_stream(config, stream_name):
                execute()
        except StreamLockedError:
            if time.monotonic() > deadline:
                request_path.unlink(missing_ok=True)
                raise
            time.sleep(_REQUEST_POLL_INTERVAL_S)


def get_staged_backup_path(config: Config, stream_name: str) -> Path:
    return get_store_path(config, stream_name).with_suffix(".restore")


def install_staged_backup(config: Config, stream_name: str) -> None:
    store_path = get_store_path(config, stream_name)
    get_end_marker_path(store_path).unlink(missing_ok=True)
    replace_store(store_path, get_staged_backup_path(config, stream_name))


def replace_store(store_path: Path, new_path: Path) -> Path:
    """Install `new_path` as the store. Return the new name of the old store, which may hold data that the new lacks."""
    replaced_path = archive_database(store_path, "replaced")
    new_path.rename(store_path)
    return replaced_path


def archive_database(database_path: Path, label: str) -> Path:
    """Rename a database and its write-ahead log to `<stem>.<label>-<time>.sqlite`, and return that path."""
    new_path = database_path.with_suffix(f".{label}-{time.time_ns() // 1_000_000}.sqlite")
    for suffix in ("", "-wal", "-shm"):
        path = Path(f"{database_path}{suffix}")
        if path.exists():
            path.rename(f"{new_path}{suffix}")
    return new_path


@contextmanager
def _copy_database(source_path: Path, target_path: Path) -> Iterator[Path]:
    """Yield a consistent single-file copy of `source_path`, which is only read, then rename it to `target_path`."""
    target_path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target_path.with_name(f".{target_path.name}.partial")
    temporary_path.unlink(missing_ok=True)
    make_private_file(temporary_path)
    try:
        with (
            closing(sqlite3.connect(f"{source_path.absolute().as_uri()}?mode=ro", uri=True)) as source,
            closing(sqlite3.connect(temporary_path)) as copy,
        ):
            source.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
        yield temporary_path
        temporary_path.replace(target_path)
    except sqlite3.Error as error:
        raise SomstreamError(f"Cannot copy {source_path} to {target_path}: {error}. Nothing was changed.") from None
    finally:
        temporary_path.unlink(missing_ok=True)
