"""Publish the messages of files to a running stream, with flow control.

Mosquitto silently drops whatever exceeds 1,000 queued messages. A sync marker therefore follows each window of messages
through the same queue, and publishing pauses until the stream has replied to it.
"""

import logging
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Iterable
from typing import Any
from uuid import uuid4

from somstream.config import Config
from somstream.core import topics
from somstream.core.errors import SomstreamError
from somstream.core.pipeline import OutgoingMessage, RejectedInput
from somstream.runtime.mqtt.client import StreamClient
from somstream.runtime.mqtt.status import parse_status
from somstream.runtime.storage.rejection_codec import encode_rejections
from somstream.runtime.stream_types import get_stream_traits

log = logging.getLogger(__name__)

_WINDOW_SIZE = 250
_MAX_PENDING_WINDOWS = 2
_CONNECT_TIMEOUT_S = 10
_STATUS_TIMEOUT_S = 20
_SYNC_TIMEOUT_S = 180
_SYNC_RETRY_INTERVAL_S = 3
# NATS resends an unacknowledged message only after its `ack_wait`, which is 30 s by default.
_REDELIVERY_TIMEOUT_S = 40
_REDELIVERY_POLL_INTERVAL_S = 0.5
_MAX_RAW_BYTES = 2**20


class FilePublisher:
    """Publishes a sequence of messages once.

    Attributes
    ----------
    messages
        The number of messages published.
    unreadable
        The number of those that carry rejected input.
    counts
        The increase of the stream's counters during publishing.
    """

    def __init__(self, config: Config, stream_name: str) -> None:
        self.messages = 0
        self.unreadable = 0
        self.counts: Counter[str] = Counter()
        self._config = config
        self._stream_name = stream_name
        self._client = StreamClient(config, stream_name)
        self._state_changed = threading.Condition()
        self._status: dict[str, Any] = {}
        self._initial_status: dict[str, Any] = {}
        self._pending_sync_ids: deque[str] = deque()

    @property
    def problems(self) -> list[str]:
        """The problems in the stream's latest status."""
        return list(self._status.get("problems", []))

    def send_all(self, items: Iterable[OutgoingMessage | RejectedInput], speed: float | None) -> bool:
        """Publish `items` at `speed` times the data's own clock, or as fast as possible if `speed` is None.

        Return True once the stream has stored them, or False if it is offline and the broker has queued them all.
        """
        self._client.start(self._handle_message, suffixes=["status", f"{topics.REPLY}/+"])
        try:
            self._wait_for_status()
            self._initial_status = self._status
            self._publish_items(items, speed)
            self._client.connection.wait_until_acknowledged()
            if self._status["state"] != "online" and self.messages < _WINDOW_SIZE and self._config.mqtt:
                return False
            self._wait_until_stored()
            if (initial_counts := self._initial_status.get("counts")) is not None:
                self.counts = Counter(self._status.get("counts")) - Counter(initial_counts)
            return True
        finally:
            self._client.stop()

    def _publish_items(self, items: Iterable[OutgoingMessage | RejectedInput], speed: float | None) -> None:
        unreadable_topic = topics.build_topic(self._stream_name, topics.UNREADABLE)
        metadata_suffixes = get_stream_traits(self._config.streams[self._stream_name]).metadata_topic_suffixes
        metadata_topics = {topics.build_topic(self._stream_name, suffix) for suffix in metadata_suffixes}
        due_time = 0.0
        previous_data_time = None
        for item in items:
            if isinstance(item, RejectedInput):
                self.unreadable += 1
                payload = encode_rejections([item._replace(raw=item.raw[:_MAX_RAW_BYTES])])
                item = OutgoingMessage(0, unreadable_topic, payload)
            elif speed:
                if previous_data_time is None:
                    due_time = time.monotonic()
                else:
                    due_time += max(item.time - previous_data_time, 0) / speed
                previous_data_time = item.time
                time.sleep(max(due_time - time.monotonic(), 0))
            self._client.connection.publish(item.topic, item.payload, retain=item.retain)
            self.messages += 1
            if item.topic in metadata_topics and self._status["state"] == "online":
                # The messages that follow depend on this one, and MQTT keeps the order only within a topic.
                self._wait_until_stored()
            elif self.messages % _WINDOW_SIZE == 0:
                self._add_sync_marker()
                self._wait_for_sync_replies(_MAX_PENDING_WINDOWS)

    def _wait_until_stored(self) -> None:
        self._add_sync_marker()
        self._wait_for_sync_replies(max_pending=0)
        if self._count_missing_messages() > 0:
            self._wait_for_delayed_messages()

    def _count_missing_messages(self) -> float:
        """Return a lower bound, since the journal also holds ticks and the messages of other senders."""
        # If either status lacks the journal offset, the count is infinite and no loss is reported.
        journaled_count = self._status.get("journaled", math.inf) - self._initial_status.get("journaled", -math.inf)
        return self.messages - journaled_count

    def _wait_for_delayed_messages(self) -> None:
        """Wait for the messages that a sync marker has overtaken, since NATS keeps no order between subscriptions.

        Raise `SomstreamError` if none arrives for `_REDELIVERY_TIMEOUT_S`.
        """
        missing_count = math.inf
        while True:
            previous_count = missing_count
            missing_count = self._count_missing_messages()
            if missing_count != previous_count:
                deadline = time.monotonic() + _REDELIVERY_TIMEOUT_S
            if missing_count <= 0 and (missing_count == previous_count or previous_count <= -_WINDOW_SIZE):
                return
            if time.monotonic() > deadline:
                raise SomstreamError(
                    f"The broker lost at least {missing_count:,} messages, which happens if it restarts without "
                    "persistence. Publish again: duplicates are detected."
                )
            time.sleep(_REDELIVERY_POLL_INTERVAL_S)
            # Until then the status suffices. On NATS, each marker can delay the input by one `ack_wait`.
            if missing_count <= 0:
                self._add_sync_marker()
                self._wait_for_sync_replies(max_pending=0)

    def _wait_for_status(self) -> None:
        """Wait for proof that the stream has subscribed at least once. Until then the broker queues nothing for it."""
        self._client.connection.wait_until_connected(_CONNECT_TIMEOUT_S)
        with self._state_changed:
            if not self._state_changed.wait_for(lambda: self._status, _STATUS_TIMEOUT_S):
                raise SomstreamError(
                    f"No daemon has run {self._stream_name} on {self._client.connection.endpoint}, so nothing was "
                    f"sent. Start `somstream run {self._config.path}` first."
                )
            if self._status["state"] == "starting":
                # Only a loaded stream reports the counters against which this delivery is checked.
                log.warning("%s is starting. Waiting for it; a first start takes about a minute.", self._stream_name)
                self._state_changed.wait_for(lambda: self._status["state"] != "starting", _SYNC_TIMEOUT_S)

    def _add_sync_marker(self) -> None:
        sync_id = uuid4().hex
        with self._state_changed:
            self._pending_sync_ids.append(sync_id)
        self._publish_sync_marker(sync_id)

    def _publish_sync_marker(self, sync_id: str) -> None:
        self._client.connection.publish(topics.build_topic(self._stream_name, topics.SYNC), sync_id.encode())

    def _wait_for_sync_replies(self, max_pending: int) -> None:
        deadline = time.monotonic() + _SYNC_TIMEOUT_S
        while time.monotonic() < deadline:
            previous_status = self._status
            with self._state_changed:
                if self._state_changed.wait_for(
                    lambda: len(self._pending_sync_ids) <= max_pending, _SYNC_RETRY_INTERVAL_S
                ):
                    return
                latest_sync_id = self._pending_sync_ids[-1]
            if "busy_s" in self._status and self._status is not previous_status:
                deadline = time.monotonic() + _SYNC_TIMEOUT_S
            # Sync markers are not journaled, so a worker restart loses them.
            self._publish_sync_marker(latest_sync_id)
        raise SomstreamError(
            f"{self._stream_name} has stored nothing for {_SYNC_TIMEOUT_S} s, after {self.messages:,} messages. "
            "See `somstream status`, then publish again: duplicates are detected."
        )

    def _handle_message(self, topic_suffix: str, payload: bytes) -> None:
        with self._state_changed:
            if topic_suffix == "status":
                self._status = parse_status(payload) or self._status
            # A reply also confirms every earlier marker.
            sync_id = topic_suffix.rpartition("/")[2]
            while sync_id in self._pending_sync_ids:
                self._pending_sync_ids.popleft()
            self._state_changed.notify_all()
