"""The embedded broker's policy: listen, authenticate, authorize, and journal input before it is acknowledged."""

import asyncio
import logging
import resource
import ssl
from collections.abc import Callable
from functools import partial

from amqtt.errors import MQTTError
from amqtt.mqtt.publish import PublishPacket
from amqtt.session import Session

from somstream.config import Config
from somstream.core.errors import ConfigError, SomstreamError
from somstream.core.service_config import BrokerConfig, split_address
from somstream.runtime.broker.amqtt_adapter import DISCARD_TOPIC, AmqttAdapter, ClientConnection
from somstream.runtime.broker.authorization import Authorizer
from somstream.runtime.broker.journal_writer import JournalWriter
from somstream.runtime.storage.database import get_store_path
from somstream.runtime.storage.journal import MAX_HEADER_BYTES, MAX_PAYLOAD_BYTES, REJECTION
from somstream.runtime.storage.rejection_codec import encode_oversize_rejection, encode_rejections
from somstream.runtime.stream_types import get_stream_traits

log = logging.getLogger(__name__)

_MAX_CONNECTIONS = 2000
_CONNECT_TIMEOUT_S = 20


class EmbeddedBroker:
    """An MQTT broker inside the daemon. `on_commit` is called with a stream's name whenever its journal grows."""

    def __init__(self, config: Config, on_commit: Callable[[str], None]) -> None:
        self.journal_writers: dict[str, JournalWriter] = {}
        self._on_commit = on_commit
        self._broker_config = config.broker
        self._sessions_by_connection: dict[ClientConnection, Session | None] = {}
        # A lambda, because `apply_config` replaces the authorizer.
        self._amqtt = AmqttAdapter(lambda username: self._authorizer.can_subscribe(username))
        self.apply_config(config)

    def apply_config(self, config: Config) -> None:
        """Adopt the streams and users of `config`. If the users have changed, every client is disconnected."""
        self._authorizer: Authorizer = Authorizer(config)
        for stream_name in config.streams.keys() - self.journal_writers.keys():
            self.journal_writers[stream_name] = JournalWriter(
                get_store_path(config, stream_name),
                partial(self._on_commit, stream_name),
                get_stream_traits(config.streams[stream_name]).batch_interval_s,
            )
        if config.broker.users != self._broker_config.users:
            for connection in list(self._sessions_by_connection):
                connection.abort_connection()
        self._broker_config = config.broker

    async def start_listener(self) -> None:
        address = self._broker_config.listen
        tls_context = _create_tls_context(self._broker_config)
        _raise_open_file_limit()
        await self._amqtt.start()
        try:
            self._server = await asyncio.start_server(
                self._serve_client, *split_address(address), ssl=tls_context, backlog=_MAX_CONNECTIONS // 2
            )
        except OSError as error:
            raise SomstreamError(
                f"Cannot listen on {address}: {error.strerror}. If a broker is already running there, connect to it "
                f'with [mqtt] url = "mqtt://{address}". Otherwise set another port in broker.listen.'
            ) from None

    async def close(self) -> None:
        self._server.close()
        for connection in list(self._sessions_by_connection):
            connection.transport.close()
        for journal_writer in self.journal_writers.values():
            await journal_writer.close()

    async def _serve_client(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = ClientConnection(reader, writer)
        session = None
        self._sessions_by_connection[connection] = None
        try:
            if len(self._sessions_by_connection) > _MAX_CONNECTIONS:
                connection.abort_connection(f"the limit of {_MAX_CONNECTIONS} connections is reached")
                return
            handler, session = await asyncio.wait_for(self._amqtt.read_connect_packet(connection), _CONNECT_TIMEOUT_S)
            if not self._authorizer.authenticate_user(session.username, session.password):
                log.warning("rejected %s: unknown username or wrong password", connection.label)
                await self._amqtt.send_not_authorized(connection)
                return
            self._initialize_session(connection, session)
            await self._replace_earlier_session(connection, session)
            on_publish = partial(self._journal_message, connection, session)
            await self._amqtt.run_session(connection, handler, session, on_publish)
        except MQTTError as error:
            log.warning("rejected %s: %s. The embedded broker speaks MQTT 3.1.1", connection.label, ascii(str(error)))
        except (Exception, asyncio.CancelledError) as error:
            log.debug("the connection from %s ended: %r", connection.label, error)
        finally:
            del self._sessions_by_connection[connection]
            connection.transport.close()
            if session:
                await self._amqtt.remove_session(session)

    def _initialize_session(self, connection: ClientConnection, session: Session) -> None:
        connection.label = f"{session.username or session.client_id!r} at {connection.label}"
        connection.is_authenticated = True
        if session.will_flag and self._authorizer.get_role(session.username) != "operator":
            session.will_flag = False
        # Client ids are scoped by user, so that one user cannot take over another user's session.
        session.client_id = f"{session.username!r} {session.client_id}"
        # Nothing is queued for disconnected clients.
        session.clean_session = True

    async def _replace_earlier_session(self, connection: ClientConnection, session: Session) -> None:
        for other_connection, other_session in list(self._sessions_by_connection.items()):
            if other_session and other_session.client_id == session.client_id:
                other_session.will_flag = False
                other_connection.abort_connection()
                await self._amqtt.remove_session(other_session)
        self._sessions_by_connection[connection] = session

    def _journal_message(
        self, connection: ClientConnection, session: Session, packet: PublishPacket
    ) -> list[asyncio.Task[None]]:
        """Queue a message or its rejection for each target stream. Return the commits that precede its PUBACK."""
        topic = str(packet.topic_name)
        payload = bytes(packet.data or b"")
        stream_names = self._authorizer.get_target_streams(topic)
        if rejection := self._check_message(connection, session, topic, payload):
            # A rejected message is still acknowledged. Otherwise the client would resend it indefinitely, ahead of its
            # valid messages.
            packet.topic_name = DISCARD_TOPIC
            topic = REJECTION
            payload = rejection
        if self._authorizer.get_role(session.username) in ("buoy", "viewer"):
            packet.retain_flag = False  # retained messages would let these roles fill the broker's memory
        commits = [
            self.journal_writers[name].enqueue_message(connection, topic, payload, packet) for name in stream_names
        ]
        if commits:
            connection.last_commit = commits[-1]
        elif connection.last_commit and not connection.last_commit.done():
            commits = [connection.last_commit]  # MQTT requires acknowledgements in order
        return commits

    def _check_message(
        self, connection: ClientConnection, session: Session, topic: str, payload: bytes
    ) -> bytes | None:
        """Return the encoded rejection of a message, or None if it is accepted."""
        if size_bytes := connection.oversize_packet_bytes:
            connection.log_first_warning(f"a message has {size_bytes:,} bytes; the limit is {MAX_PAYLOAD_BYTES:,}")
            return encode_oversize_rejection(topic, size_bytes, payload)
        if "#" in topic or "+" in topic or not self._authorizer.can_publish(session.username, topic, payload):
            reason = f"the login {session.username!r} may not publish this. See its role and stations in broker.users"
            connection.log_first_warning(f"on {topic[:200]!r}, {reason}")
            return encode_rejections([(topic, reason, payload[:MAX_HEADER_BYTES])])
        return None


def _create_tls_context(broker_config: BrokerConfig) -> ssl.SSLContext | None:
    if not broker_config.cert_file:
        return None
    try:
        tls_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls_context.load_cert_chain(broker_config.cert_file, broker_config.key_file, password="")
    except ssl.SSLError as error:
        raise ConfigError(f"broker: cert_file and key_file are not a matching pair in PEM ({error}).") from None
    return tls_context


def _raise_open_file_limit() -> None:
    """The default of 1,024 open files is below `_MAX_CONNECTIONS`, and reaching it would also fail the journal."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    required_limit = min(2 * _MAX_CONNECTIONS, hard_limit)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, required_limit), hard_limit))
