"""Detect an outage for which the broker kept little or nothing, from the journal's usual rate of input.

This needs nothing from the broker, so it also covers QoS 0 senders and queues of any size.
"""

from itertools import pairwise

from somstream.core.time_units import SECONDS_PER_HOUR, SECONDS_PER_MINUTE, format_duration
from somstream.runtime.storage.journal import GroupSummary

# The time after a reconnect within which a broker delivers its queue. NATS takes 30 s by default.
BACKLOG_TIMEOUT_S = 45
MIN_OUTAGE_S = 5 * SECONDS_PER_MINUTE

_MIN_HISTORY_S = SECONDS_PER_HOUR
_MIN_EXPECTED_COUNT = 3
# A running stream journals a tick every minute, so a longer interval between groups is an earlier outage.
_MAX_ONLINE_INTERVAL_S = SECONDS_PER_MINUTE


def describe_missing_backlog(groups: list[GroupSummary], start_s: float, end_s: float) -> str | None:
    """Return why input is missing for the outage from `start_s` to `end_s`, or None. `groups` are in journal order."""
    history_s = 0.0
    pause_s = 0.0
    longest_pause_s = 1.0
    for previous, group in pairwise(group for group in groups if group.arrival_time <= start_s):
        interval_s = min(max(group.arrival_time - previous.arrival_time, 0), _MAX_ONLINE_INTERVAL_S)
        history_s += interval_s
        pause_s += interval_s
        longest_pause_s = max(longest_pause_s, pause_s)
        if group.input_count:
            pause_s = 0.0
    expected_count = int((end_s - start_s) / longest_pause_s)
    received_count = sum(group.input_count for group in groups if group.arrival_time > start_s)
    is_regular = history_s >= max(_MIN_HISTORY_S, _MIN_EXPECTED_COUNT * longest_pause_s)
    if not is_regular or expected_count < _MIN_EXPECTED_COUNT or 2 * received_count >= expected_count:
        return None
    return (
        f"input had arrived at least every {format_duration(longest_pause_s)}, but only {received_count:,} messages "
        "followed. Check that senders use QoS 1, and the size of the broker's queue"
    )
