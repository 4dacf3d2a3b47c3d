"""A commit that is written in steps, between which the scheduler processes further input."""

from unittest.mock import Mock

import pytest

from somstream.runtime.scheduler import StreamScheduler
from tests.compatibility.record_formats import append_messages
from tests.runtime.helpers import open_runner
from tests.support.streams import generate_messages

MESSAGES = generate_messages(700)


@pytest.fixture
def scheduler(tmp_path, monkeypatch):
    """A scheduler with an open commit of 500 messages, which does one step of it in each iteration."""
    monkeypatch.setattr("somstream.runtime.scheduler._COMMIT_TIME_FRACTION", 0)
    monkeypatch.setattr("somstream.runtime.scheduler._URGENT_COMMIT_TIME_FRACTION", 0)
    scheduler = StreamScheduler(open_runner(tmp_path), connection=Mock(), sink_workers=[Mock()])
    scheduler.view_publisher = Mock(publish_views=lambda **_: 1)
    run_iteration(scheduler, MESSAGES[:500])
    assert scheduler.runner.store.has_open_commit
    return scheduler


def run_iteration(scheduler, messages, *, has_pending_replies=False):
    append_messages(scheduler.runner, messages)
    scheduler.run_due_tasks(has_pending_replies=has_pending_replies, next_batch_time=0)


def test_results_are_published_during_commit_and_restart_stores_each_once(scheduler, tmp_path):
    runner = scheduler.runner
    while runner.store.has_open_commit:
        scheduler._sink_workers[0].notify_new_rows.assert_not_called()
        scheduler._connection.reset_mock()
        run_iteration(scheduler, [MESSAGES[runner.processed_offset]])
        assert scheduler._connection.publish_message.call_args.args[0] == "results"
    scheduler._sink_workers[0].notify_new_rows.assert_called_once()
    assert runner.committed_offset == 500 < runner.processed_offset - 2

    restarted_runner = open_runner(tmp_path)
    restarted_runner.process_next_batch()
    counters = restarted_runner.store.get_counters()
    assert (counters["stored"], counters.get("repeats", 0)) == (runner.processed_offset, 0)


def test_waiting_client_finishes_open_commit_and_commits_later_input(scheduler):
    run_iteration(scheduler, MESSAGES[500:], has_pending_replies=True)
    assert scheduler.runner.committed_offset == len(MESSAGES)
    assert scheduler.runner.store.pending_row_count == 0
