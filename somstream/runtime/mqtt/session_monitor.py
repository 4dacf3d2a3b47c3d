"""Detect lost input, and broker settings that will lose input, from what a broker reports when a stream connects."""

import time
from typing import NamedTuple

from somstream.core.time_units import SECONDS_PER_DAY, SECONDS_PER_HOUR, format_unix_time
from somstream.runtime.mqtt.silent_outage import BACKLOG_TIMEOUT_S, MIN_OUTAGE_S, describe_missing_backlog
from somstream.runtime.storage.journal import Journal, ReceivedMessages

_MOSQUITTO_DEFAULT_QUEUE_SIZE = 1000
_MIN_SAFE_SESSION_EXPIRY_S = 7 * SECONDS_PER_DAY
# Longer than the 30 s after which NATS resends by default.
_ORDER_CHECK_DURATION_S = 40


class SessionInfo(NamedTuple):
    """The outcome of one connection's handshake."""

    is_session_present: bool
    # None unless the broker has replaced the requested interval.
    granted_expiry_s: int | None
    # The number of messages that arrived before the subscription was confirmed.
    backlog_count: int


class SessionMonitor:
    """Follows the sessions of one connection.

    `last_online_time` is the Unix time at which the stream last had a session on this broker, or None if it never had.
    """

    def __init__(self, broker_label: str, last_online_time: float | None) -> None:
        self.last_online_time = last_online_time
        self._broker_label = broker_label
        self._granted_expiry_s: int | None = None
        self._qos0_topic = ""
        self._has_late_redelivery = False
        self._unchecked_outage: tuple[float, float] | None = None
        self.start_connection()

    def find_gap(self, session: SessionInfo) -> str | None:
        """Return a description of the input that was probably lost before `session`, or None."""
        self._granted_expiry_s = session.granted_expiry_s
        if self.last_online_time is None:
            return None
        if not session.is_session_present:
            cause = "it no longer had the stream's session. Check its persistence and its session expiry"
        elif session.backlog_count == _MOSQUITTO_DEFAULT_QUEUE_SIZE:
            cause = (
                f"it had queued exactly {session.backlog_count:,} messages, which is Mosquitto's default limit. "
                "Set max_queued_messages to 0"
            )
        else:
            if time.time() - self.last_online_time >= MIN_OUTAGE_S:
                self._unchecked_outage = (self.last_online_time, time.time())
            return None
        return self._describe_gap(self.last_online_time, time.time(), cause)

    def find_silent_gap(self, journal: Journal) -> str | None:
        """Once the broker has had time to deliver its queue, describe the last outage if too little input followed."""
        if not self._unchecked_outage or time.time() < self._unchecked_outage[1] + BACKLOG_TIMEOUT_S:
            return None
        start_s, end_s = self._unchecked_outage
        self._unchecked_outage = None
        cause = describe_missing_backlog(journal.summarize_recent_groups(), start_s, end_s)
        return cause and self._describe_gap(start_s, end_s, cause)

    def _describe_gap(self, start_s: float, end_s: float, cause: str) -> str:
        return (
            f"Input sent from {format_unix_time(start_s)} to {format_unix_time(end_s)} may have been lost by "
            f"{self._broker_label}: {cause}."
        )

    def record_qos0_input(self, topic: str) -> None:
        self._qos0_topic = self._qos0_topic or topic

    def check_delivery_order(self, messages: ReceivedMessages, first_row: int) -> None:
        """Detect an earlier connection's message that follows a newer one on its topic, which MQTT forbids."""
        if time.monotonic() > self._order_check_deadline:
            self._new_topics.clear()
            return
        redelivered_rows = set(messages.redelivered_rows)
        resent_rows = {*redelivered_rows, *messages.retained_rows}
        for row in range(first_row, len(messages.topics)):
            if row not in resent_rows:
                self._new_topics.add(messages.topics[row])
            elif row in redelivered_rows and messages.packet_ids[row] not in self._received_packet_ids:
                self._has_late_redelivery |= messages.topics[row] in self._new_topics
            self._received_packet_ids.add(messages.packet_ids[row])

    def start_connection(self) -> None:
        self._order_check_deadline = time.monotonic() + _ORDER_CHECK_DURATION_S
        # The topics of the messages that were first sent on this connection.
        self._new_topics: set[str] = set()
        self._received_packet_ids: set[int] = set()

    def get_warnings(self) -> list[str]:
        warnings = []
        if self._granted_expiry_s is not None and self._granted_expiry_s < _MIN_SAFE_SESSION_EXPIRY_S:
            warnings.append(
                f"{self._broker_label} limits the session expiry to {self._granted_expiry_s / SECONDS_PER_HOUR:.3g} h, "
                "so a longer outage loses input"
            )
        if self._qos0_topic:
            warnings.append(f"input arrives at QoS 0, first on {self._qos0_topic[:200]!r}, so an outage loses it")
        if self._has_late_redelivery:
            warnings.append(
                f"{self._broker_label} has resent messages behind newer ones, so they were processed out of order. "
                "Set its resend interval (ack_wait on NATS) to 2 s"
            )
        return warnings
