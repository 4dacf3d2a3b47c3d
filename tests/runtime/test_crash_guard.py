"""A message that ends the worker's process is isolated and rejected, and no other message is."""

import math
from contextlib import suppress
from unittest.mock import Mock

import pytest

from somstream.runtime.crash_guard import clear_guarded_batch
from somstream.runtime.scheduler import StreamScheduler
from somstream.runtime.storage.journal import ReceivedMessages
from tests.runtime.helpers import open_runner
from tests.support.streams import generate_messages

MESSAGES = generate_messages(300)


class ProcessKilled(BaseException):
    """No `except Exception` catches this, as none catches SIGKILL."""


def run_worker(directory, fatal_payload):
    """Process the backlog as a new worker would. Return its store, or None if `fatal_payload` ended it."""
    runner = open_runner(directory)
    process_messages = runner.pipeline.process_messages

    def process_or_die(messages, history):
        if fatal_payload in messages.payloads:
            raise ProcessKilled
        return process_messages(messages, history)

    runner.pipeline.process_messages = process_or_die
    scheduler = StreamScheduler(runner, connection=Mock(), sink_workers=[])
    scheduler.view_publisher = Mock(publish_views=lambda **_: 0)
    with suppress(ProcessKilled):
        while runner.committed_offset < len(MESSAGES):
            scheduler.run_due_tasks(has_pending_replies=False, next_batch_time=math.inf)
        return runner.store
    return None


@pytest.fixture
def store_path(tmp_path):
    journal = open_runner(tmp_path).journal
    _, topics, payloads, _ = map(list, zip(*MESSAGES, strict=True))
    journal.append_messages(ReceivedMessages(topics, payloads, [0] * len(MESSAGES)))
    return journal.database.path


def test_fatal_message_is_rejected_and_notified(tmp_path, store_path):
    fatal_payload = MESSAGES[21].payload
    stores = [run_worker(tmp_path, fatal_payload) for _ in range(5)]
    assert stores[:4] == [None] * 4
    assert stores[4].get_counters()["stored"] == len(MESSAGES) - 1
    assert [rejection.raw for _, rejection in stores[4].iter_rejections()] == [fatal_payload]
    assert "A message was skipped" in stores[4].get_rows_between("notifications")["title"]


def test_requested_stops_during_batch_reject_nothing(tmp_path, store_path):
    for _ in range(5):
        assert run_worker(tmp_path, MESSAGES[0].payload) is None
        clear_guarded_batch(store_path)
    assert run_worker(tmp_path, None).get_counters()["stored"] == len(MESSAGES)
