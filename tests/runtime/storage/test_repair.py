"""Seeded damage to a store, its write-ahead log and its backup."""

import os
import random
import shutil
import sqlite3
import stat
from contextlib import closing, suppress

import pytest

from somstream.config import load_config
from somstream.core.errors import SomstreamError
from somstream.runtime.export import open_current_store
from somstream.runtime.storage.backup import create_backup, restore_backup
from somstream.runtime.storage.chunks import get_lost_chunks
from somstream.runtime.storage.database import Database, StorageError, get_store_path
from somstream.runtime.storage.journal import Journal, ReceivedMessages
from somstream.runtime.storage.repair import execute_repair_request, repair_store
from somstream.runtime.storage.spool import Spool
from somstream.runtime.storage.verification import verify_store
from tests.runtime.helpers import export_all_tables, open_runner, process_messages
from tests.support.requirements import wait_until
from tests.support.servers import Daemon, build_embedded_broker_section, run_somstream
from tests.support.streams import export_table, generate_messages, send_messages, write_config

PAGE_BYTES = 4096
SEED_COUNT = int(os.environ.get("SOMSTREAM_CORRUPTION_SEEDS", "9"))
MESSAGES = generate_messages(600, step_s=3600)
BLOOM_MESSAGES = [
    message._replace(
        topic="somstream/bay/in/new", payload=b'{"time": %d, "chl": %d, "temp": 20}' % (message[0], 40 + index % 3)
    )
    for index, message in enumerate(generate_messages(30, stations=1, start=1_600_432_000, step_s=1800))
]


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory):
    """A stream as a kill leaves it, with its last commits in the write-ahead log, and its backup."""
    directory = tmp_path_factory.mktemp("running")
    runner = open_runner(directory)
    for start in range(0, len(MESSAGES), 50):
        process_messages(runner, MESSAGES[start : start + 50])
        if start == 450:
            runner.store.database.checkpoint_wal()
    create_backup(runner.config, "bay", directory / "backup")
    snapshot_directory = tmp_path_factory.mktemp("killed") / "stream"
    shutil.copytree(directory, snapshot_directory, ignore=shutil.ignore_patterns("*-shm"))
    return snapshot_directory, set(export_all_tables(runner.store).splitlines())


def copy_stream(original_directory, tmp_path):
    shutil.copytree(original_directory[0], tmp_path, dirs_exist_ok=True)
    config = load_config(tmp_path / "somstream.toml")
    return config, get_store_path(config, "bay"), tmp_path / "backup" / "bay.sqlite"


def damage_file(path, kind, rng):
    data = bytearray(path.read_bytes())
    offset = rng.randrange(len(data))
    if kind == "flip":
        data[offset] ^= 1 << rng.randrange(8)
    elif kind == "zero":
        page_start = offset - offset % PAGE_BYTES
        data[page_start : page_start + PAGE_BYTES] = bytes(PAGE_BYTES)
    else:
        del data[offset:]
    path.write_bytes(data)


def flip_bit_in_first_results_chunk(store_path):
    with closing(sqlite3.connect(store_path)) as connection, connection:
        chunk_id, data = connection.execute("SELECT id, data FROM chunks WHERE name = 'results'").fetchone()
        damaged_data = bytearray(data)
        damaged_data[len(data) // 2] ^= 1
        connection.execute("UPDATE chunks SET data = ? WHERE id = ?", (damaged_data, chunk_id))


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_damage_is_never_exported_spares_the_backup_and_does_not_stop_alerts(original_directory, tmp_path, seed):
    config, store_path, backup_path = copy_stream(original_directory, tmp_path)
    expected_lines = original_directory[1]
    damaged_path = [store_path, store_path.with_name("bay.sqlite-wal"), backup_path][seed % 3]
    damage_file(damaged_path, ["flip", "zero", "truncate"][seed // 3 % 3], random.Random(seed))

    if damaged_path == backup_path:
        with suppress(SomstreamError):
            restore_backup(config, "bay", backup_path)
        assert set(export_all_tables(open_current_store(config, "bay")).splitlines()) == expected_lines
        return
    with suppress(SomstreamError, StorageError), closing((store := open_current_store(config, "bay")).database):
        assert set(export_all_tables(store).splitlines()) <= expected_lines
    with suppress(SomstreamError):
        create_backup(config, "bay", backup_path.parent)
    assert not verify_store(backup_path).problems
    backup_row_counts = []
    for path in backup_path.parent.iterdir():
        with closing(sqlite3.connect(path)) as connection:
            backup_row_counts += connection.execute("SELECT total(count) FROM chunks WHERE name = 'results'").fetchone()
    assert max(backup_row_counts) >= len(MESSAGES)

    execute_repair_request(config, "bay")
    assert not verify_store(store_path).problems
    runner = open_runner(tmp_path)
    process_messages(runner, BLOOM_MESSAGES)
    assert "new" in runner.store.get_rows_between("alerts")["station"]


def test_backup_includes_each_spooled_message_once(original_directory, tmp_path):
    config, store_path, backup_path = copy_stream(original_directory, tmp_path)
    with closing(Spool(store_path)) as spool, closing(Database(store_path)) as database:
        for message in BLOOM_MESSAGES[:3]:
            spool.append_messages(ReceivedMessages([message.topic], [message.payload], [0]))
        first_group = spool.read_oldest_group()
        Journal(database).append_messages(first_group.messages, first_group.arrival_time)
        create_backup(config, "bay", backup_path.parent)
    assert list(backup_path.parent.iterdir()) == [backup_path]
    assert not verify_store(backup_path).problems
    with closing(Database(backup_path)) as database:
        payloads = Journal(database).read_messages(len(MESSAGES), 100)[1]
    assert payloads == [message.payload for message in BLOOM_MESSAGES[:3]]


def test_repair_refills_lost_period_from_backup(original_directory, tmp_path):
    config, store_path, backup_path = copy_stream(original_directory, tmp_path)
    flip_bit_in_first_results_chunk(store_path)
    with pytest.raises(StorageError, match="damaged"):
        export_all_tables(open_current_store(config, "bay"))
    with pytest.raises(SomstreamError, match="results from 2020-09-13T12:26:40Z"):
        create_backup(config, "bay", backup_path.parent)
    assert len(repair_store(store_path).lost_chunks) == 1
    assert not repair_store(store_path, backup_path).lost_chunks
    assert original_directory[1] <= set(export_all_tables(open_current_store(config, "bay")).splitlines())
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*.sqlite*")} == {0o600}


def test_repair_refills_lost_readings_from_journal(original_directory, tmp_path):
    def read_measurements():
        results = open_current_store(config, "bay").get_rows_between("results")
        return {name: results[name].tolist() for name in ("time", "station", "lat", "chl", "chl_flag", "temp", "state")}

    config, store_path, _ = copy_stream(original_directory, tmp_path)
    expected_measurements = read_measurements()
    flip_bit_in_first_results_chunk(store_path)
    report = execute_repair_request(config, "bay")
    assert not report.lost_chunks
    assert "50 lost readings are refilled from the journal" in report.problems
    runner = open_runner(tmp_path)
    process_messages(runner, [])
    assert read_measurements() == expected_measurements
    assert not runner.store.get_counters().get("repeats")


def test_repair_salvages_every_row_when_first_page_is_zeroed(original_directory, tmp_path):
    config, store_path, _ = copy_stream(original_directory, tmp_path)
    Database(store_path).close()
    with store_path.open("r+b") as file:
        file.write(bytes(PAGE_BYTES))
    assert repair_store(store_path).problems
    assert original_directory[1] <= set(export_all_tables(open_current_store(config, "bay")).splitlines())


def test_daemon_repairs_store_and_continues_after_late_reading_on_damaged_day(original_directory, tmp_path):
    _, store_path, backup_path = copy_stream(original_directory, tmp_path)
    flip_bit_in_first_results_chunk(store_path)
    with closing(Database(store_path)) as database:
        database.execute("DELETE FROM journal WHERE last <= 50")  # as retention does, which leaves only the backup
    config_path = write_config(tmp_path, build_embedded_broker_section())
    late_message = generate_messages(1, start=1_600_000_060)[0]
    with Daemon(config_path) as daemon:
        send_messages(config_path, [late_message, *BLOOM_MESSAGES])
        wait_until(lambda: "was damaged and is repaired" in daemon.log, 60, "the repair")
        assert "lost to earlier damage: results from 2020-09-13" in run_somstream("verify", config_path).stdout
        run_somstream("verify", config_path, "--repair", "--backup", backup_path.parent)
        assert len(export_table(config_path, "results")) == len(MESSAGES) + len(BLOOM_MESSAGES) + 1
    with closing(Database(store_path)) as database:
        assert not get_lost_chunks(database)
