"""The broker address, credentials and TLS context that a config implies."""

import socket
import ssl
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

from paho.mqtt.client import Client, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion

from somstream.config import Config
from somstream.core.errors import ConfigError
from somstream.core.service_config import MqttConfig, split_address
from somstream.runtime.mqtt.paho_adapter import get_raw_socket
from somstream.runtime.mqtt.signing import load_operator_key

KEEPALIVE_S = 30
# The embedded broker's user whose password is the operator key. Workers and local commands connect as this user.
DAEMON_USERNAME = "$daemon"

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
# The fixed header, the topic's length, the packet id and the length of the properties.
_MAX_PUBLISH_OVERHEAD_BYTES = 10
_LOOPBACK_BY_WILDCARD_HOST = {"0.0.0.0": "127.0.0.1", "::": "::1"}

ClientType = TypeVar("ClientType", bound=Client)


@dataclass(frozen=True, repr=False)  # a generated repr would show the password
class BrokerEndpoint:
    host: str
    port: int
    username: str | None = None
    password: str | None = None
    tls_context: ssl.SSLContext | None = None
    # None for plain TCP.
    websocket_path: str | None = None

    def __str__(self) -> str:
        scheme = ("ws" if self.websocket_path else "mqtt") + ("s" if self.tls_context else "")
        return f"{scheme}://{self.host}:{self.port}{self.websocket_path or ''}"

    def create_client(
        self, client_class: type[ClientType], *, use_mqtt5: bool, client_id: str = "", **options: Any
    ) -> ClientType:
        """Return an unconnected paho client with this endpoint's credentials and TLS context."""
        protocol = MQTTv5 if use_mqtt5 else MQTTv311
        options["transport"] = "websockets" if self.websocket_path else "tcp"
        client = client_class(CallbackAPIVersion.VERSION2, client_id, protocol=protocol, **options)
        if self.websocket_path:
            client.ws_set_options(self.websocket_path)
        if self.username:
            client.username_pw_set(self.username, self.password)
        if self.tls_context:
            client.tls_set_context(self.tls_context)
            client.tls_insecure_set(not self.tls_context.check_hostname)
        client.on_socket_open = _set_tcp_nodelay
        return client


def get_packet_size(topic: str, payload: bytes) -> int:
    """Return an upper bound of the size of a PUBLISH packet without properties."""
    return _MAX_PUBLISH_OVERHEAD_BYTES + len(topic.encode()) + len(payload)


def get_endpoint(config: Config, source: MqttConfig | None = None) -> BrokerEndpoint:
    """Return the endpoint of a stream's `source`, or else of the `[mqtt]` section, or else of the embedded broker."""
    mqtt_config = source or config.mqtt
    try:
        return _build_external_endpoint(mqtt_config) if mqtt_config else _build_embedded_endpoint(config)
    except ssl.SSLError as error:
        section = "source" if source else "mqtt" if config.mqtt else "broker"
        raise ConfigError(f"{config.path}: {section}: a certificate or key is not valid PEM ({error}).") from None


def _build_external_endpoint(mqtt_config: MqttConfig) -> BrokerEndpoint:
    url = urlsplit(mqtt_config.url)
    tls_context = None
    if mqtt_config.uses_tls:
        tls_context = ssl.create_default_context(cafile=mqtt_config.ca_file)
        if mqtt_config.cert_file:
            tls_context.load_cert_chain(mqtt_config.cert_file, mqtt_config.key_file, password="")
    port = url.port or _DEFAULT_PORTS[url.scheme]
    websocket_path = (url.path or "/mqtt") if url.scheme.startswith("ws") else None
    password = mqtt_config.password.get_secret_value() if mqtt_config.password else None
    return BrokerEndpoint(str(url.hostname), port, mqtt_config.username, password, tls_context, websocket_path)


def _build_embedded_endpoint(config: Config) -> BrokerEndpoint:
    """Connect as the daemon user if the operator key is readable, or else as the most privileged configured user."""
    broker_config = config.broker
    host, port = split_address(broker_config.listen)
    host = _LOOPBACK_BY_WILDCARD_HOST.get(host, host)
    tls_context = None
    if broker_config.cert_file:
        # The certificate names the public host, so a local client pins the certificate instead of checking the name.
        tls_context = ssl.create_default_context(cafile=broker_config.cert_file)
        tls_context.check_hostname = False
        tls_context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    if broker_config.users and (key := load_operator_key(config)):
        return BrokerEndpoint(host, port, DAEMON_USERNAME, key.decode(), tls_context)
    for role in ("operator", "source", "viewer"):
        for username, user in broker_config.users.items():
            if user.role == role:
                return BrokerEndpoint(host, port, username, user.password.get_secret_value(), tls_context)
    return BrokerEndpoint(host, port, tls_context=tls_context)


def _set_tcp_nodelay(client: Client, userdata: None, client_socket: Any) -> None:
    get_raw_socket(client_socket).setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
