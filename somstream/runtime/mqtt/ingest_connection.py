"""A worker's non-blocking broker connection. The worker's event loop drives it, and it reconnects indefinitely."""

import json
import math
import socket
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from somstream.core.topics import build_topic
from somstream.runtime.mqtt.endpoint import KEEPALIVE_S, BrokerEndpoint, get_packet_size
from somstream.runtime.mqtt.paho_adapter import BatchingMqttClient, get_raw_socket
from somstream.runtime.mqtt.session_monitor import SessionInfo
from somstream.runtime.storage.journal import MAX_IN_FLIGHT, ReceivedMessages

_OFFLINE_STATUS = json.dumps({"state": "offline"}).encode()
_MIN_RETRY_DELAY_S = 0.05
_MAX_RETRY_DELAY_S = 2.0
_HANDSHAKE_TIMEOUT_S = 15
_CLOSE_TIMEOUT_S = 2
_MAX_UNSENT_PACKETS = 512
_SESSION_NEVER_EXPIRES = 0xFFFFFFFF
_UNSUPPORTED_VERSION = "Unsupported protocol version"
# An MQTT 3.1.1 broker may resend an unacknowledged message on a timer, behind newer ones, instead of on reconnect. NATS
# does. If the timer has expired before the session resumes, the order is kept. The manual sets NATS's timer to 2 s.
_RESEND_TIMEOUT_S = 3.0


class IngestConnection:
    """A persistent MQTT session with manual acknowledgement.

    If `protocol` is None, MQTT 5 is tried first, because it lets the broker send more than 20 messages per commit.
    With `is_input_only`, nothing is published, not even a last will.
    `wake_event_loop` may be called from any thread. `before_connect` runs on the connecting thread before each attempt.
    """

    def __init__(
        self,
        endpoint: BrokerEndpoint,
        stream_name: str,
        topic_filters: list[str],
        protocol: str | None,
        wake_event_loop: Callable[[], None],
        before_connect: Callable[[], None] = lambda: None,
        *,
        is_input_only: bool = False,
    ) -> None:
        self.endpoint = endpoint
        self.is_input_only = is_input_only
        # The sessions that have begun since the caller last cleared this list.
        self.new_sessions: list[SessionInfo] = []
        # The broker's limits that have affected publishing, by name.
        self.limit_warnings: dict[str, str] = {}
        self.client: BatchingMqttClient | None = None
        self.is_subscribed = False
        # Whether the session receives input at QoS 1. The caller sets this.
        self.expects_redelivery = False
        self.error_message = ""
        self.uses_mqtt5 = protocol != "3.1.1"
        self.wake_event_loop = wake_event_loop
        self._stream_name = stream_name
        self._topic_filters = topic_filters
        self._before_connect = before_connect
        self._negotiates_protocol = protocol is None
        # Name resolution and connecting can block for seconds.
        self._connect_executor = ThreadPoolExecutor(1, "connect")
        self._connect_future: Future[BatchingMqttClient] | None = None
        self._retry_delay_s = _MIN_RETRY_DELAY_S
        # The time of the next attempt. During an attempt, this is the deadline of its handshake.
        self._next_attempt_time = 0.0
        # The previous worker's connection may have ended just now.
        self._disconnect_time = time.monotonic()
        self._connack_reason: ReasonCode | None = None
        self._rejection_reason = ""
        self._session = SessionInfo(False, None, 0)
        self._max_packet_bytes = math.inf
        self._is_retain_available = True

    def receive_messages(self, messages: ReceivedMessages) -> None:
        """Add the available messages to `messages`, without blocking."""
        if self.client:
            try:
                self.client.receive_messages(messages)
            except OSError as error:
                self._handle_disconnect(self._rejection_reason or str(error))

    def service_connection(self) -> None:
        """Connect if necessary, write the queued packets and send keepalives. Call this in every loop iteration."""
        if self.client:
            self.client.loop_write()
            self.client.loop_misc()
            if self._rejection_reason or not self.client.socket():
                self._handle_disconnect(self._rejection_reason or "the connection was lost")
            elif not self.is_subscribed and time.monotonic() > self._next_attempt_time:
                self._handle_disconnect(
                    f"no response within {_HANDSHAKE_TIMEOUT_S} s. Is this an MQTT broker, and does it need mqtts://?"
                )
        elif self._connect_future is None and self._is_attempt_due():
            self._connect_future = self._connect_executor.submit(self._open_connection)
            self._connect_future.add_done_callback(lambda _: self.wake_event_loop())
            self._next_attempt_time = time.monotonic() + _HANDSHAKE_TIMEOUT_S
        elif self._connect_future and self._connect_future.done():
            completed_future = self._connect_future
            self._connect_future = None
            try:
                self.client = completed_future.result()
            except (OSError, ValueError) as error:
                self._handle_disconnect(str(error))

    def publish_message(self, topic_suffix: str, payload: bytes, *, retain: bool = False) -> bool:
        """Publish at QoS 0. Return False if a disconnect, a full send queue or a size limit dropped the message."""
        if not (self.client and self.is_subscribed) or self.client.unsent_packet_count > _MAX_UNSENT_PACKETS:
            return False
        topic = build_topic(self._stream_name, topic_suffix)
        if get_packet_size(topic, payload) > self._max_packet_bytes:
            self.limit_warnings.setdefault(
                "packet size",
                f"{topic} was not published: its {len(payload):,} bytes exceed the broker's maximum packet size of "
                f"{self._max_packet_bytes:,}",
            )
            return False
        self.client.publish(topic, payload, retain=retain and self._is_retain_available)
        return True

    def force_reconnect(self) -> None:
        """Drop the connection, so that the broker redelivers every unacknowledged message."""
        self._handle_disconnect("reconnecting")

    def close(self) -> None:
        self._connect_executor.shutdown(wait=False)
        if self.client and (client_socket := self.client.socket()):
            raw_socket = get_raw_socket(client_socket)
            raw_socket.settimeout(_CLOSE_TIMEOUT_S)
            if not self.is_input_only:
                self.publish_message("status", _OFFLINE_STATUS, retain=True)
            self.client.loop_write()
            # No DISCONNECT is sent, so that the last will reports the same status if this message is lost.
            _wait_for_peer_close(raw_socket)
            client_socket.close()

    def _is_attempt_due(self) -> bool:
        resend_timeout_s = _RESEND_TIMEOUT_S if self.expects_redelivery and not self.uses_mqtt5 else 0
        return time.monotonic() >= max(self._next_attempt_time, self._disconnect_time + resend_timeout_s)

    def _open_connection(self) -> BatchingMqttClient:
        self._before_connect()
        client_options: dict[str, Any] = {}
        connect_options: dict[str, Any] = {}
        if self.uses_mqtt5:
            properties = Properties(PacketTypes.CONNECT)
            properties.SessionExpiryInterval = _SESSION_NEVER_EXPIRES
            properties.ReceiveMaximum = MAX_IN_FLIGHT // 2
            connect_options = {"clean_start": False, "properties": properties}
        else:
            client_options = {"clean_session": False}
        client = self.endpoint.create_client(
            BatchingMqttClient,
            use_mqtt5=self.uses_mqtt5,
            client_id=f"somstream-{self._stream_name}" + (".source" if self.is_input_only else ""),
            reconnect_on_failure=False,
            **client_options,
        )
        if not self.is_input_only:
            status_topic = build_topic(self._stream_name, "status")
            client.will_set(status_topic, _OFFLINE_STATUS, qos=1, retain=self._is_retain_available)
        client.on_connect = self._handle_connack
        client.on_subscribe = self._handle_suback
        client.connect(self.endpoint.host, self.endpoint.port, KEEPALIVE_S, **connect_options)
        return client

    def _handle_connack(self, client: Any, userdata: None, flags: Any, reason: ReasonCode, properties: Any) -> None:
        self._connack_reason = reason
        self._max_packet_bytes = getattr(properties, "MaximumPacketSize", math.inf)
        self._session = SessionInfo(flags.session_present, getattr(properties, "SessionExpiryInterval", None), 0)
        if reason == "Retain not supported" or not getattr(properties, "RetainAvailable", True):
            self._is_retain_available = False
            self.limit_warnings["retain"] = (
                "the broker does not support retained messages, which `status` and the console need"
            )
        if reason.is_failure:
            is_login_error = reason in ("Not authorized", "Bad user name or password")
            hint = ". Check the username and password" if is_login_error else ""
            self._rejection_reason = f"the connection was rejected ({reason}){hint}"
        else:
            # QoS 2 with manual acknowledgement would lose a message in a crash.
            client.subscribe([(topic_filter, 1) for topic_filter in self._topic_filters])

    def _handle_suback(
        self, client: Any, userdata: None, packet_id: int, reasons: list[ReasonCode], properties: Any
    ) -> None:
        rejected_filters = [
            topic_filter
            for topic_filter, reason in zip(self._topic_filters, reasons, strict=False)
            if reason.is_failure
        ]
        if rejected_filters:
            self._rejection_reason = (
                f"the subscription to {', '.join(rejected_filters)} was rejected. Check the broker's access rules"
            )
        else:
            self.is_subscribed = True
            self.new_sessions.append(self._session._replace(backlog_count=client.received_count))
            self.error_message = ""
            self._retry_delay_s = _MIN_RETRY_DELAY_S

    def _handle_disconnect(self, reason: str) -> None:
        is_negotiating = self._negotiates_protocol and self.uses_mqtt5 and self._connack_reason == _UNSUPPORTED_VERSION
        if self.client:
            if client_socket := self.client.socket():
                client_socket.close()
            if self._connack_reason == "Success":
                self._disconnect_time = time.monotonic()
            # A broker that supports only MQTT 3.1.1 either reports that, or disconnects without a CONNACK.
            is_unsupported = self._connack_reason is None or self._connack_reason == _UNSUPPORTED_VERSION
            if self._negotiates_protocol and is_unsupported:
                self.uses_mqtt5 = not self.uses_mqtt5
        self.client = None
        self.is_subscribed = False
        self._connack_reason = None
        self._rejection_reason = ""
        if not is_negotiating:
            self.error_message = f"no connection to the broker at {self.endpoint}: {reason}"
        self._next_attempt_time = time.monotonic() + self._retry_delay_s
        self._retry_delay_s = min(self._retry_delay_s * 1.3, _MAX_RETRY_DELAY_S)


def _wait_for_peer_close(raw_socket: socket.socket) -> None:
    """Discard input until the broker closes. Closing with unread input resets the connection and drops unsent data."""
    deadline = time.monotonic() + _CLOSE_TIMEOUT_S
    with suppress(OSError):
        raw_socket.shutdown(socket.SHUT_WR)
        while raw_socket.recv(2**16) and time.monotonic() < deadline:
            pass
