"""Reads and the journal stay within bounded memory and disk space."""

import math
import shutil
import time
import tracemalloc
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from somstream.config import RetentionConfig
from somstream.core.pipeline import PipelineOutput, RejectedInput
from somstream.core.table import get_row_count
from somstream.runtime.scheduler import StreamScheduler
from somstream.runtime.storage.database import Database
from somstream.runtime.storage.journal import TICK, Journal, ReceivedMessages
from somstream.runtime.storage.retention import apply_retention
from somstream.water.traits import TRAITS
from tests.runtime.helpers import HOUR, START_TIME, build_hourly_results, open_runner, process_messages
from tests.support.streams import generate_messages


def test_lookup_of_one_time_per_day_holds_few_days_in_memory(store):
    hours = np.arange(200 * 24 * 40) // 40
    results = build_hourly_results(
        hours, [f"s{index}" for index in range(40)], np.random.default_rng(0).random(len(hours))
    )
    store.add_output(PipelineOutput({"results": results}))
    store.commit(1, b"")
    times = START_TIME + np.arange(200) * 24 * HOUR
    store.get_results_at(times[:1])  # imports lazily loaded modules
    tracemalloc.start()
    try:
        assert get_row_count(store.get_results_at(times)) == 200 * 40
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < sum(column.nbytes for column in results.values()) / 3


def test_message_that_exhausts_memory_is_rejected(tmp_path, monkeypatch):
    def process_or_fail(pipeline, batch, history):
        if messages[2].payload in batch.payloads:
            raise MemoryError
        return process_batch(pipeline, batch, history)

    messages = generate_messages(5)
    runner = open_runner(tmp_path)
    process_batch = type(runner.pipeline).process_messages
    monkeypatch.setattr(type(runner.pipeline), "process_messages", process_or_fail)
    process_messages(runner, messages)
    assert runner.store.get_counters()["stored"] == 4
    assert "not enough memory" in runner.store.get_first_rejection()


def test_journal_is_pruned_to_half_of_its_usable_space(store, monkeypatch):
    journal = Journal(store.database)
    for _ in range(101):
        journal.append_messages(ReceivedMessages(["topic"], [bytes(10_000)], [0]))
    store.commit(101, b"")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=200_000))
    apply_retention(store.database, RetentionConfig(), TRAITS.rollup_columns, time.time())
    assert store.database.fetch_scalar("SELECT count(*) FROM journal") == 60


@pytest.mark.parametrize("table_name", ["results", "rejected"])
def test_paused_export_lets_the_write_ahead_log_be_reset(store, table_name):
    rejections = [RejectedInput("topic", "reason", b"")] * 1000
    store.add_output(PipelineOutput({"results": build_hourly_results(np.arange(50_000) // 100)}, rejections))
    store.commit(1, b"")
    rows = store.iter_rejections() if table_name == "rejected" else store.iter_chunks(table_name)
    next(rows)
    writer = Database(store.database.path)
    Journal(writer).append_messages(ReceivedMessages(["topic"], [b""], [0]))
    writer.execute("PRAGMA busy_timeout = 0")
    assert writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone() == (0, 0, 0)
    assert next(rows)


def test_ticks_without_output_are_not_committed_and_do_not_delay_export(tmp_path):
    runner = open_runner(tmp_path)
    process_messages(runner, generate_messages(3))
    scheduler = StreamScheduler(runner, connection=Mock(), sink_workers=[])
    scheduler.view_publisher = Mock(publish_views=lambda **_: 1)
    runner.journal.append_messages(ReceivedMessages([TICK], [b""], [0]))
    assert scheduler.run_due_tasks(has_pending_replies=False, next_batch_time=math.inf) > 0
    assert (runner.processed_offset, runner.committed_offset) == (4, 3)
    assert runner.journal.get_backlog_end_offset() == 3
    scheduler.run_due_tasks(has_pending_replies=True, next_batch_time=math.inf)
    assert runner.committed_offset == 4
