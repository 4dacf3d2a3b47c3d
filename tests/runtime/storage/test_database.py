import sqlite3
from contextlib import closing

import pytest

from somstream.core.errors import SomstreamError
from somstream.runtime.storage.database import Database


def test_newer_schema_version_is_rejected(store):
    store.database.execute("PRAGMA user_version = 99")
    with pytest.raises(SomstreamError, match="schema version 99"):
        Database(store.database.path)


def test_database_of_another_application_is_rejected(tmp_path):
    sqlite3.connect(tmp_path / "other").execute("CREATE TABLE other (x)")
    with pytest.raises(SomstreamError, match="not a somstream store"):
        Database(tmp_path / "other")


def test_commits_are_flushed_through_the_drive_cache(tmp_path):
    database = Database(tmp_path / "bay.sqlite")
    assert database.fetch_scalar("PRAGMA synchronous") == 2
    assert database.fetch_scalar("PRAGMA fullfsync") == 1


def test_log_is_checkpointed_only_while_no_other_process_can_commit(store):
    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            with closing(sqlite3.connect(store.database.path, timeout=0)) as connection:
                try:
                    connection.execute("BEGIN IMMEDIATE")
                except sqlite3.OperationalError as error:
                    error_messages.append(str(error))

    error_messages = []
    store.database.set_trace_callback(try_to_write)
    store.database.checkpoint_wal()
    assert error_messages == ["database is locked"]
    assert store.database.fetch_scalar("PRAGMA wal_autocheckpoint") == 0


def test_writer_waits_for_lock_of_other_process_until_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr("somstream.runtime.storage.database._BUSY_TIMEOUT_S", 0.02)
    with closing(Database(tmp_path / "store")) as database, closing(sqlite3.connect(database.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(sqlite3.OperationalError, match="locked"), database.begin_transaction():
            pass
        other.rollback()
        with database.begin_transaction():
            database.set_metadata("key", 1)
        assert database.get_metadata("key", None) == 1
        assert database.fetch_scalar("PRAGMA busy_timeout") == 20
