"""Damage to the write-ahead log after a kill, which SQLite does not report."""

import shutil

import pytest

from somstream.config import load_config
from somstream.runtime.storage.backup import create_backup, restore_backup
from somstream.runtime.storage.database import Database, get_store_path
from somstream.runtime.storage.end_marker import find_lost_end
from somstream.runtime.storage.journal import GAP, Journal, ReceivedMessages
from tests.runtime.helpers import open_runner, process_messages
from tests.support.streams import generate_messages


def append_message(database):
    Journal(database, keeps_end_marker=True).append_messages(ReceivedMessages(["topic"], [b"payload"], [0]))


def flip_middle_bit(data):
    return data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :]


@pytest.mark.parametrize(
    ("damage_log", "is_lossy"),
    [(bytes, False), (flip_middle_bit, True), (lambda data: data[:-1], True), (lambda data: b"", True)],
)
def test_lost_commits_are_journaled_as_one_gap(tmp_path, damage_log, is_lossy):
    (tmp_path / "running").mkdir()
    Database(tmp_path / "running/bay.sqlite").close()
    running_database = Database(tmp_path / "running/bay.sqlite")
    for _ in range(10):
        append_message(running_database)
    shutil.copytree(tmp_path / "running", tmp_path / "killed", ignore=shutil.ignore_patterns("*-shm"))
    log_path = tmp_path / "killed/bay.sqlite-wal"
    log_path.write_bytes(damage_log(log_path.read_bytes()))

    database = Database(tmp_path / "killed/bay.sqlite")
    lost_count = 10 - database.get_journal_end_offset()
    assert (lost_count > 0) == is_lossy
    append_message(database)
    append_message(database)
    topics, payloads, _ = Journal(database).read_messages(0, 100)
    assert topics.count(GAP) == is_lossy
    assert not is_lossy or payloads[topics.index(GAP)].startswith(b"%d journaled messages" % lost_count)
    assert find_lost_end(database) is None


def test_restore_is_not_reported_as_loss(tmp_path):
    runner = open_runner(tmp_path)
    process_messages(runner, generate_messages(2))
    config = load_config(tmp_path / "somstream.toml")
    backup_path = create_backup(config, "bay", tmp_path / "backup")
    append_message(runner.store.database)
    runner.store.database.close()
    restore_backup(config, "bay", backup_path)
    assert find_lost_end(Database(get_store_path(config, "bay"))) is None
