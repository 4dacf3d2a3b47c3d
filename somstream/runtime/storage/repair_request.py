"""A file beside the store, through which any thread or process asks the daemon to verify and repair the store.

The file holds the path of a backup to refill from, or nothing.
"""

import sqlite3
from contextlib import suppress
from pathlib import Path

# A damaged schema gives SQLITE_ERROR. The other result codes describe the environment, such as a full disk.
_DAMAGE_RESULT_CODES = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT}
_PRIMARY_RESULT_CODE_MASK = 0xFF


def get_repair_request_path(store_path: Path) -> Path:
    return store_path.with_suffix(".repair")


def is_damage_error(error: BaseException | None) -> bool:
    """Return whether `error` or its cause suggests a damaged file."""
    if not isinstance(error, sqlite3.DatabaseError):
        return error is not None and is_damage_error(error.__cause__)
    result_code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
    return result_code & _PRIMARY_RESULT_CODE_MASK in _DAMAGE_RESULT_CODES


def request_repair_if_damaged(store_path: Path, error: BaseException) -> None:
    if is_damage_error(error):
        with suppress(OSError):
            get_repair_request_path(store_path).touch()
