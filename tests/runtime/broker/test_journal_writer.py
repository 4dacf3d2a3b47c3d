"""The embedded broker keeps acknowledging a stream's input while that stream's store is unwritable."""

import asyncio
import sqlite3
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from somstream.runtime.broker.journal_writer import JournalWriter
from somstream.runtime.storage.database import Database
from somstream.runtime.storage.journal import GAP, Journal
from somstream.runtime.storage.spool import Spool

PACKET = SimpleNamespace(packet_id=0, dup_flag=False)


@pytest.fixture
def store_path(tmp_path):
    Database(tmp_path / "bay.sqlite").close()
    return tmp_path / "bay.sqlite"


def set_writable(store_path, is_writable):
    with closing(sqlite3.connect(store_path)) as connection:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        connection.execute(f"PRAGMA user_version = {version % 100 + (0 if is_writable else 100)}")


async def send_payloads(writer, *payloads):
    connection = SimpleNamespace(is_aborted=False, abort_connection=lambda: pytest.fail("the sender was disconnected"))
    for payload in payloads:
        await writer.enqueue_message(connection, "topic", payload, PACKET)


async def read_drained_journal(writer, store_path):
    async with asyncio.timeout(60):
        while Spool(store_path).path.exists():
            await asyncio.sleep(0.01)
    assert not writer.error_message
    await writer.close()
    return Journal(Database(store_path)).read_messages(0, 100)


async def spool_payloads(store_path, *payloads):
    set_writable(store_path, False)
    writer = JournalWriter(store_path, lambda: None)
    await send_payloads(writer, *payloads)
    assert "New input waits in" in writer.error_message
    await writer.close()
    set_writable(store_path, True)


@pytest.mark.parametrize("is_first_group_journaled", [False, True])
def test_spooled_input_is_journaled_once_and_in_order_after_restart(store_path, is_first_group_journaled):
    async def run_scenario():
        await spool_payloads(store_path, b"1", b"1", b"2")
        with closing(Spool(store_path)) as spool:
            first_group = spool.read_oldest_group()
        if is_first_group_journaled:
            Journal(Database(store_path)).append_messages(first_group.messages, first_group.arrival_time)
        writer = JournalWriter(store_path, lambda: None)
        await send_payloads(writer, b"3")
        _, payloads, arrival_times = await read_drained_journal(writer, store_path)
        assert payloads == [b"1", b"1", b"2", b"3"]
        assert arrival_times[0] == pytest.approx(first_group.arrival_time, abs=1e-6)

    asyncio.run(run_scenario())


def test_input_is_acknowledged_during_repair(store_path):
    async def run_scenario():
        writer = JournalWriter(store_path, lambda: None)
        await send_payloads(writer, b"1")
        is_repaired = threading.Event()
        repair_task = asyncio.create_task(writer.close_database(while_closed=lambda: is_repaired.wait(60)))
        await asyncio.sleep(0)
        await send_payloads(writer, b"2", b"3")
        assert not repair_task.done()
        is_repaired.set()
        assert (await read_drained_journal(writer, store_path))[1] == [b"1", b"2", b"3"]

    asyncio.run(run_scenario())


def test_damaged_spool_is_reported_as_gap(store_path):
    async def run_scenario():
        await spool_payloads(store_path, b"lost payload")
        spool_path = Spool(store_path).path
        spool_path.write_bytes(spool_path.read_bytes().replace(b"lost payload", b"lost paylo4d"))
        writer = JournalWriter(store_path, lambda: None)
        await asyncio.sleep(0)
        await send_payloads(writer, b"new")
        assert (await read_drained_journal(writer, store_path))[0] == [GAP, "topic"]

    asyncio.run(run_scenario())


def test_group_interval_applies_only_after_group_of_several_messages(store_path):
    async def run_scenario():
        writer = JournalWriter(store_path, lambda: None, group_interval_s=3600)
        async with asyncio.timeout(60):
            await send_payloads(writer, b"1", b"2")
            await asyncio.gather(send_payloads(writer, b"3"), send_payloads(writer, b"4"))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(send_payloads(writer, b"5"), 0.05)
        assert (await read_drained_journal(writer, store_path))[1] == [b"1", b"2", b"3", b"4"]

    asyncio.run(run_scenario())
