"""Threaded MQTT clients for everything except ingestion: the console, the command line, bridges and sinks."""

import json
import logging
import math
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self
from uuid import uuid4

from paho.mqtt.client import Client, MQTTMessage, topic_matches_sub
from pydantic import TypeAdapter, ValidationError

from somstream.config import Config
from somstream.core import topics
from somstream.core.commands import Command
from somstream.core.errors import SomstreamError
from somstream.runtime.mqtt.endpoint import KEEPALIVE_S, get_endpoint, get_packet_size
from somstream.runtime.mqtt.signing import load_operator_key, sign_command

if TYPE_CHECKING:
    from somstream.core.pipeline import OutgoingMessage

log = logging.getLogger(__name__)

_MAX_UNACKNOWLEDGED = 200
_MQTT5_MAX_IN_FLIGHT = 20
_PUBLISH_TIMEOUT_S = 120
_CONNECT_TIMEOUT_S = 10


class MqttConnection:
    """A connection with its own thread. It reconnects automatically and resends unacknowledged messages.

    Set `filters`, `on_message` and `on_connection` before `open`. `problem` is the reason for the last disconnect, or
    empty while connected.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.endpoint = get_endpoint(config)
        self.problem = ""
        self.filters: list[str] = []
        self.on_message: Callable[[str, bytes], None] = lambda topic, payload: None
        self.on_connection: Callable[[bool], None] = lambda is_connected: None
        self._is_connected = False
        self._unacknowledged_count = 0
        self._max_packet_bytes = math.inf
        # The reason code of a PUBACK that reported a failure, until `wait_until_acknowledged` raises it.
        self._refusal_reason = ""
        self._state_changed = threading.Condition()

        use_mqtt5 = config.mqtt is not None and config.mqtt.protocol == "5"
        client = self.endpoint.create_client(Client, use_mqtt5=use_mqtt5, client_id=f"somstream{uuid4().hex[:14]}")
        client.max_inflight_messages_set(_MQTT5_MAX_IN_FLIGHT if use_mqtt5 else _MAX_UNACKNOWLEDGED)
        client.reconnect_delay_set(0.1, 2)  # type: ignore[arg-type]
        client.on_connect = self._handle_connect
        client.on_subscribe = lambda *_: self._set_connected(True)
        client.on_unsubscribe = lambda *_: self._set_connected(True)
        client.on_disconnect = lambda *_: self._set_connected(False, self.problem or "the connection was lost")
        client.on_connect_fail = lambda *_: self._set_connected(False, "the TCP connection or TLS handshake failed")
        client.on_message = self._handle_message
        client.on_publish = self._handle_acknowledgement
        self._client = client

    def open(self) -> None:
        """Start connecting in the background."""
        self._client.connect_async(self.endpoint.host, self.endpoint.port, KEEPALIVE_S)
        self._client.loop_start()

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def wait_until_connected(self, timeout_s: float, *, retry: bool = True) -> None:
        """Raise `SomstreamError` after `timeout_s`, or after the first failed attempt if `retry` is False."""
        with self._state_changed:
            self._state_changed.wait_for(lambda: self._is_connected or (self.problem and not retry), timeout_s)
            if not self._is_connected:
                hint = "Check [mqtt]." if self.config.mqtt else f"Is `somstream run {self.config.path}` running?"
                raise SomstreamError(f"No broker at {self.endpoint}: {self.problem or 'no response'}. {hint}")

    def is_within_size_limit(self, topic: str, payload: bytes) -> bool:
        """Return whether the message fits the maximum packet size that the broker has announced, if any."""
        return get_packet_size(topic, payload) <= self._max_packet_bytes

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        """Publish at QoS 1. Block while disconnected, or while too many messages are unacknowledged."""
        self.wait_until_connected(_PUBLISH_TIMEOUT_S)
        if not self.is_within_size_limit(topic, payload):
            raise SomstreamError(
                f"A message of {len(payload):,} bytes on {topic} exceeds the maximum packet size of {self.endpoint}, "
                f"which is {self._max_packet_bytes:,}."
            )
        self.wait_until_acknowledged(_MAX_UNACKNOWLEDGED - 1)
        self._send_message(topic, payload, retain)

    def try_publish_message(self, topic: str, payload: bytes) -> None:
        """Publish a message that is useless if delayed. It is dropped wherever `publish` would block."""
        is_within_limit = self.is_within_size_limit(topic, payload)
        if is_within_limit and self._is_connected and self._unacknowledged_count < _MAX_UNACKNOWLEDGED:
            self._send_message(topic, payload, retain=False)

    def request_retained_messages(self, topic_names: list[str]) -> None:
        """Make the broker send the retained messages of `topic_names`, none of which may be in `filters`."""
        self._client.subscribe([(topic, 0) for topic in topic_names])
        self._client.unsubscribe(topic_names)

    def wait_until_acknowledged(self, max_unacknowledged: int = 0, timeout_s: float = _PUBLISH_TIMEOUT_S) -> None:
        with self._state_changed:
            if not self._state_changed.wait_for(lambda: self._unacknowledged_count <= max_unacknowledged, timeout_s):
                raise SomstreamError(
                    f"The broker at {self.endpoint} has not acknowledged {self._unacknowledged_count} messages within "
                    f"{timeout_s:.0f} s ({self.problem or 'see its log'}). Resending is safe: duplicates are detected."
                )
            if reason := self._refusal_reason:
                self._refusal_reason = ""
                raise SomstreamError(f"The broker at {self.endpoint} refused a message ({reason}).")

    def _send_message(self, topic: str, payload: bytes, retain: bool) -> None:
        with self._state_changed:
            self._unacknowledged_count += 1
        self._client.publish(topic, payload, qos=1, retain=retain)

    def _set_connected(self, is_connected: bool, error_message: str = "") -> None:
        with self._state_changed:
            has_changed = is_connected != self._is_connected
            self._is_connected = is_connected
            self.problem = error_message
            self._state_changed.notify_all()
        if has_changed:
            self.on_connection(is_connected)

    def _handle_connect(self, client: Client, userdata: None, flags: Any, reason: Any, properties: Any) -> None:
        self._max_packet_bytes = getattr(properties, "MaximumPacketSize", math.inf)
        if reason.is_failure:
            subject = "credentials" if reason in ("Not authorized", "Bad user name or password") else "connection"
            self._set_connected(False, f"the broker rejected the {subject} ({reason})")
        elif self.filters:
            client.subscribe([(topic_filter, 0) for topic_filter in self.filters])
        else:
            # Any response proves that paho has resent the unacknowledged messages, which new ones must not overtake.
            client.unsubscribe(topics.build_topic("none"))

    def _handle_acknowledgement(self, client: Client, userdata: None, packet_id: int, reason: Any, _: Any) -> None:
        with self._state_changed:
            if reason.is_failure:
                self._refusal_reason = str(reason)
            self._unacknowledged_count -= 1
            self._state_changed.notify_all()

    def _handle_message(self, client: Client, userdata: None, message: MQTTMessage) -> None:
        try:
            self.on_message(message.topic, bytes(message.payload))
        except Exception:
            # An exception would end paho's thread, and with it the connection.
            log.exception("the handler of an MQTT message raised an exception")


class Publisher:
    """A context manager that publishes as an instrument would. On exit it waits for every acknowledgement."""

    def __init__(self, config: Config) -> None:
        self._connection = MqttConnection(config)

    def __enter__(self) -> Self:
        self._connection.open()
        try:
            self._connection.wait_until_connected(_CONNECT_TIMEOUT_S)
        except SomstreamError:
            self._connection.close()
            raise
        return self

    def send_message(self, message: "OutgoingMessage") -> None:
        self._connection.publish(message.topic, message.payload, retain=message.retain)

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        try:
            if exception_type is None:
                self._connection.wait_until_acknowledged()
        finally:
            self._connection.close()


class StreamClient:
    """Subscribes to a stream's topics and sends it commands and queries. Callbacks run on the connection's thread."""

    def __init__(self, config: Config, name: str) -> None:
        self.config = config
        self.name = name
        self.connection = MqttConnection(config)
        self._wildcard_suffixes: list[str] = []
        # The retained views that have arrived on the current connection.
        self._received_suffixes: set[str] = set()

    def start(
        self,
        on_message: Callable[[str, bytes], None],
        on_connection: Callable[[bool], None] = lambda is_connected: None,
        suffixes: Sequence[str] = ("#",),
    ) -> None:
        """Subscribe to `suffixes` under the stream's topic prefix. `on_message` receives the suffix and the payload."""
        prefix = topics.build_topic(self.name, "")

        def handle_message(topic: str, payload: bytes) -> None:
            suffix = topic.removeprefix(prefix)
            if suffix == topics.VIEW_INDEX:
                self._request_missing_views(payload)
                return
            if self._matches_wildcard(suffix):
                self._received_suffixes.add(suffix)
            on_message(suffix, payload)

        def handle_connection(is_connected: bool) -> None:
            if not is_connected:
                self._received_suffixes.clear()
            on_connection(is_connected)

        self._wildcard_suffixes = [
            suffix for suffix in suffixes if suffix.endswith(("+", "#")) and not suffix.startswith(topics.REPLY)
        ]
        index_suffixes = [topics.VIEW_INDEX] if self._wildcard_suffixes else []
        self.connection.filters = [prefix + suffix for suffix in (*suffixes, *index_suffixes)]
        self.connection.on_message = handle_message
        self.connection.on_connection = handle_connection
        self.connection.open()

    def stop(self) -> None:
        self.connection.close()

    def send_command(self, command: Command) -> None:
        """Sign and send `command`, or drop it while disconnected. The reply arrives on `reply/<command.id>`."""
        payload = sign_command(command, self.name, load_operator_key(self.config))
        self.connection.try_publish_message(topics.build_topic(self.name, topics.COMMAND), payload)

    def send_query(self, query: dict[str, Any]) -> str:
        """Send a history query and return its id. The reply arrives on `reply/<id>`."""
        query = {"id": uuid4().hex} | query
        self.connection.try_publish_message(topics.build_topic(self.name, topics.QUERY), json.dumps(query).encode())
        return query["id"]

    def _matches_wildcard(self, suffix: str) -> bool:
        return any(topic_matches_sub(wildcard, suffix) for wildcard in self._wildcard_suffixes)

    def _request_missing_views(self, view_index: bytes) -> None:
        """Request views by their exact topics, because RabbitMQ sends no retained message to a wildcard filter."""
        try:
            suffixes = set(TypeAdapter(list[str]).validate_json(view_index))
        except ValidationError:
            return
        missing_suffixes = filter(self._matches_wildcard, suffixes - self._received_suffixes)
        topic_names = {topics.build_topic(self.name, suffix) for suffix in missing_suffixes}
        if topic_names := topic_names - set(self.connection.filters):
            self.connection.request_retained_messages(sorted(topic_names))
