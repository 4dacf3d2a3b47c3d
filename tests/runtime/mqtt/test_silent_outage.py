"""An outage after which the broker still has the session, but little or none of the input."""

import time

import pytest

from somstream.runtime.mqtt.session_monitor import SessionInfo, SessionMonitor
from somstream.runtime.storage.database import Database
from somstream.runtime.storage.journal import TICK, Journal, ReceivedMessages

START_S = 1_600_000_000


@pytest.mark.parametrize(
    ("input_interval_min", "outage_min", "backlog_count", "is_reported"),
    [
        (10, 120, 0, True),
        (10, 120, 3, True),
        (10, 120, 12, False),
        (10, 20, 0, False),
        (1000, 6000, 0, False),
    ],
)
def test_missing_backlog_is_reported(tmp_path, monkeypatch, input_interval_min, outage_min, backlog_count, is_reported):
    def append_input(count, time_s):
        messages = ReceivedMessages(["somstream/bay/in/a"] * count, [b'{"chl": 3}'] * count, [0] * count)
        journal.append_messages(messages, time_s)

    journal = Journal(Database(tmp_path / "bay.sqlite", durable=False))
    for minute in range(120):
        append_input(int(minute % input_interval_min == 5), START_S + 60 * minute)
        journal.append_messages(ReceivedMessages([TICK], [b""], [0]), START_S + 60 * minute + 1)
    monitor = SessionMonitor("the broker", journal.get_last_arrival_time())
    reconnect_time_s = monitor.last_online_time + 60 * outage_min
    monkeypatch.setattr(time, "time", lambda: reconnect_time_s)
    assert monitor.find_gap(SessionInfo(is_session_present=True, granted_expiry_s=None, backlog_count=0)) is None
    assert monitor.find_silent_gap(journal) is None
    append_input(backlog_count, reconnect_time_s + 30)
    monkeypatch.setattr(time, "time", lambda: reconnect_time_s + 60)
    description = monitor.find_silent_gap(journal)
    assert bool(description) == is_reported
    assert not is_reported or f"at least every 10 min, but only {backlog_count} messages" in description
    assert monitor.find_silent_gap(journal) is None
