"""Hooks into amqtt's handling of a connection.

amqtt acknowledges a message from memory and checks its topic only afterward, so the embedded broker must intercept each
connection. This is the only module that uses amqtt's private members, and the reason why its version is pinned.
`test_amqtt_adapter.py` checks that those members exist, and the fault tests check that they still behave the same.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from io import BytesIO
from typing import Any

from amqtt.adapters import StreamReaderAdapter, StreamWriterAdapter
from amqtt.broker import Broker
from amqtt.mqtt.connack import NOT_AUTHORIZED, ConnackPacket
from amqtt.mqtt.packet import PUBLISH, MQTTFixedHeader
from amqtt.mqtt.protocol.broker_handler import BrokerProtocolHandler
from amqtt.mqtt.publish import PublishPacket
from amqtt.session import Session

from somstream.runtime.storage.journal import MAX_HEADER_BYTES, MAX_PAYLOAD_BYTES

log = logging.getLogger(__name__)

# A message on this topic is acknowledged, but neither forwarded nor retained.
DISCARD_TOPIC = "somstream/refused"

_LISTENER_NAME = "default"
_MAX_UNCOMMITTED_PACKETS = 1000
_MAX_UNCOMMITTED_BYTES = 32 * 2**20
_MAX_UNSENT_BYTES = 32 * 2**20

# Called with each PUBLISH packet. Returns the journal commits that must complete before it is acknowledged.
PublishHook = Callable[[PublishPacket], list[asyncio.Task[None]]]


class ClientConnection(StreamReaderAdapter):
    """One client's connection, read a whole packet at a time so that packet sizes can be bounded.

    Reading pauses while too much of the client's input is uncommitted.
    """

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        super().__init__(reader)
        self.writer_adapter = StreamWriterAdapter(writer)
        self.transport = writer.transport
        # Writes never block, so that a slow subscriber's backlog accumulates in the transport, where it is measured.
        self.transport.set_write_buffer_limits(4 * _MAX_UNSENT_BYTES)
        host, port, *_ = writer.get_extra_info("peername") or ("?", "?")
        self.label = f"{host}:{port}"
        self.is_aborted = False
        self.is_authenticated = False
        self.last_commit: asyncio.Task[None] | None = None
        # The original size of the latest packet if it was truncated, or else 0.
        self.oversize_packet_bytes = 0
        self._uncommitted_packet_count = 0
        self._uncommitted_bytes = 0
        self._packet_buffer = BytesIO()
        self._has_warned = False

    async def read(self, n: int = -1) -> bytes:
        data = self._packet_buffer.read(n)
        if not data and n:
            self._packet_buffer = BytesIO(await self._read_packet())
            data = self._packet_buffer.read(n)
        return data

    def abort_connection(self, reason: str | None = None) -> None:
        """Disconnect immediately. The client keeps its unacknowledged messages."""
        if reason and not self.is_aborted:
            log.warning("disconnected %s: %s", self.label, reason)
        self.is_aborted = True
        self.transport.abort()

    def log_first_warning(self, message: str) -> None:
        """Log `message`, unless a warning has already been logged for this connection."""
        if not self._has_warned:
            log.warning("%s: %s", self.label, message)
        self._has_warned = True

    async def _read_packet(self) -> bytes:
        if self.last_commit and (
            self._uncommitted_packet_count > _MAX_UNCOMMITTED_PACKETS
            or self._uncommitted_bytes > _MAX_UNCOMMITTED_BYTES
        ):
            await asyncio.wait([self.last_commit])
            self._uncommitted_packet_count = 0
            self._uncommitted_bytes = 0
        header = None if self.is_aborted else await MQTTFixedHeader.from_stream(StreamReaderAdapter(self._reader))
        if header is None:
            raise ConnectionResetError
        body_size = header.remaining_length
        may_have_payload = self.is_authenticated and header.packet_type == PUBLISH
        if body_size > MAX_HEADER_BYTES and not may_have_payload:
            self.abort_connection(f"a control packet has {body_size:,} bytes; the limit is {MAX_HEADER_BYTES:,}")
            raise ConnectionResetError
        is_oversize = body_size > MAX_PAYLOAD_BYTES + MAX_HEADER_BYTES
        self.oversize_packet_bytes = body_size if is_oversize else 0
        body = await self._reader.readexactly(MAX_HEADER_BYTES if is_oversize else body_size)
        # Discard the remainder of an oversize packet.
        for offset in range(len(body), body_size, MAX_HEADER_BYTES):
            await self._reader.readexactly(min(MAX_HEADER_BYTES, body_size - offset))
        self._uncommitted_packet_count += 1
        self._uncommitted_bytes += len(body)
        header.remaining_length = len(body)
        return header.to_bytes() + body


class AmqttAdapter(Broker):
    """An amqtt broker without a listener or plugins, to which the caller passes accepted connections."""

    def __init__(self, can_subscribe: Callable[[str | None], bool]) -> None:
        # amqtt's own listener neither reports why it failed nor exposes its connections.
        super().__init__({"listeners": {_LISTENER_NAME: {"type": "external", "bind": "none"}}, "plugins": {}})
        self._can_subscribe = can_subscribe

    async def read_connect_packet(self, connection: ClientConnection) -> tuple[BrokerProtocolHandler, Session]:
        return await BrokerProtocolHandler.init_from_connect(
            connection, connection.writer_adapter, self.plugins_manager
        )

    async def send_not_authorized(self, connection: ClientConnection) -> None:
        await ConnackPacket.build(0, NOT_AUTHORIZED).to_stream(connection.writer_adapter)

    async def run_session(
        self, connection: ClientConnection, handler: BrokerProtocolHandler, session: Session, on_publish: PublishHook
    ) -> None:
        """Serve an authenticated client until it disconnects."""
        _defer_acknowledgements(connection, handler, on_publish)
        _limit_send_buffer(connection, handler)
        # amqtt never disconnects an idle client. MQTT requires that after 1.5 keepalive intervals.
        handler.handle_read_timeout = connection.abort_connection
        if session.keep_alive:
            session.keep_alive += session.keep_alive // 2 + 1
        await self._handle_client_session(
            connection, connection.writer_adapter, session, handler, self._servers[_LISTENER_NAME], _LISTENER_NAME
        )

    async def remove_session(self, session: Session) -> None:
        """Delete `session`, unless a newer session has taken its client id."""
        client_id = str(session.client_id)
        if self._sessions.get(client_id, [None])[0] is session:
            await self._delete_session(client_id)

    # The methods below override private methods of `Broker`.

    async def _authenticate(self, session: Session, _: Any) -> bool:
        return True  # the caller authenticates before `run_session`, where a session can displace another

    async def _topic_filtering(self, session: Session, topic: str, action: Any) -> bool:
        if action.value == "subscribe":
            return self._can_subscribe(session.username)
        return topic != DISCARD_TOPIC

    async def _publish_retained_messages_for_subscription(
        self, subscription: tuple[str, int], session: Session
    ) -> None:
        # For a new connection, amqtt also calls this with the subscriptions of every other client.
        if any(subscriber is session for subscriber, _ in self._subscriptions.get(subscription[0], [])):
            await super()._publish_retained_messages_for_subscription(subscription, session)


def _defer_acknowledgements(
    connection: ClientConnection, handler: BrokerProtocolHandler, on_publish: PublishHook
) -> None:
    """Make `handler` acknowledge and forward a message only after the commits that `on_publish` returns."""
    acknowledge_and_forward = handler.handle_publish

    async def forward_after_commits(commits: list[asyncio.Task[None]], packet: PublishPacket) -> None:
        for commit in commits:
            await asyncio.shield(commit)
        if not connection.is_aborted:
            await acknowledge_and_forward(packet)

    # Not a coroutine function, so that a message is journaled even if its sender disconnects immediately after it.
    def handle_publish(packet: PublishPacket) -> Coroutine[Any, Any, None]:
        return forward_after_commits(on_publish(packet), packet)

    handler.handle_publish = handle_publish


def _limit_send_buffer(connection: ClientConnection, handler: BrokerProtocolHandler) -> None:
    """Make `handler` send at QoS 0, and disconnect a subscriber that stops reading. amqtt would queue without bound."""
    send_message = handler.mqtt_publish

    async def send_or_disconnect(topic: str, data: bytes, qos: int | None, retain: bool) -> None:
        if connection.transport.get_write_buffer_size() > _MAX_UNSENT_BYTES:
            connection.abort_connection(f"the subscriber has over {_MAX_UNSENT_BYTES >> 20} MiB of unread messages")
        elif not connection.is_aborted:
            await send_message(topic, data, 0, retain)

    handler.mqtt_publish = send_or_disconnect
