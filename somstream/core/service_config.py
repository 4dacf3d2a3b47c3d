"""The config sections of external services: broker, MQTT, InfluxDB, notify and HTTP."""

from ipaddress import ip_address
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, ValidationInfo, field_validator, model_validator

from somstream.core.config_base import ConfigFile, ConfigSection, resolve_config_path
from somstream.core.errors import SomstreamError
from somstream.core.extras import import_extra

Secret = Annotated[SecretStr, Field(min_length=1)]
Severity = Literal["info", "warning", "critical"]
# From least to most severe.
SEVERITIES: tuple[Severity, ...] = get_args(Severity)


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise ValueError(f'"{address}" is not a host and a port. Write it like "127.0.0.1:1883".')
    return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _validate_address(address: str) -> str:
    split_address(address)
    return address


def _create_url_validator(*schemes: str) -> AfterValidator:
    def validate_url(url: str) -> str:
        if "@" in url or "?" in url:
            raise ValueError(
                "a URL is shown in logs, so it must not contain credentials. Use the username and password keys."
            )
        parts = urlsplit(url)
        if parts.scheme not in schemes or not parts.hostname or parts.port == 0:
            raise ValueError(f'"{url}" is not a URL like {" or ".join(f"{name}://host:port" for name in schemes)}.')
        return url.rstrip("/")

    return AfterValidator(validate_url)


Address = Annotated[str, AfterValidator(_validate_address)]


class SecretConfigSection(ConfigSection):
    """A section in which each secret `key` may instead be read from the file that `key_file` names."""

    @model_validator(mode="before")
    @classmethod
    def _read_secret_files(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict):
            return data
        data = dict(data)
        for key, field in cls.model_fields.items():
            if f"{key}_file" in data and "SecretStr" in str(field.annotation):
                if key in data:
                    raise ValueError(f"give {key} or {key}_file, not both.")
                path = resolve_config_path(str(data.pop(f"{key}_file")), info)
                try:
                    data[key] = path.read_text("utf-8-sig").strip()
                except OSError as error:
                    raise ValueError(f"{key}_file: cannot read {path}: {error.strerror}.") from None
        return data


class BrokerUserConfig(SecretConfigSection):
    password: Secret
    """The login's password."""
    role: Literal["buoy", "source", "viewer", "operator"] = "buoy"
    """A `buoy` may publish only its own stations' readings, and a `source` any input. A `viewer` may subscribe and
    query history. An `operator` may do anything, including commands."""
    stations: list[str] | None = None
    """The stations that a buoy may publish. The default is the station with the login's name."""


class BrokerConfig(ConfigSection):
    listen: Address = "127.0.0.1:1883"
    """The host and port. Any address but loopback is refused unless there are `users`."""
    users: dict[str, BrokerUserConfig] = {}
    """The logins by name. If there is any, every client needs one."""
    cert_file: ConfigFile | None = None
    """The TLS certificate, in PEM. Without it, passwords cross the network unencrypted."""
    key_file: ConfigFile | None = None
    """The private key of `cert_file`."""

    @model_validator(mode="after")
    def _validate_listener(self) -> Self:
        if not self.users and not is_loopback(split_address(self.listen)[0]):
            raise ValueError(
                f"listening on {self.listen} would let anyone on the network in. Add logins, such as "
                '[broker.users.buoy7] with password = "${BUOY7_PASSWORD}", or listen on 127.0.0.1.'
            )
        if (self.cert_file is None) != (self.key_file is None):
            raise ValueError("TLS needs both cert_file and key_file.")
        return self


class MqttConfig(SecretConfigSection):
    url: Annotated[str, _create_url_validator("mqtt", "mqtts", "ws", "wss")]
    """`mqtt://host:1883`, or `mqtts://host:8883` for TLS. `ws://` and `wss://` use a WebSocket, at `/mqtt` unless the
    URL has a path."""
    protocol: Literal["5", "3.1.1"] | None = None
    """The MQTT version. By default 5 is tried, and then 3.1.1."""
    username: str | None = None
    """The login's name."""
    password: Secret | None = None
    """The login's password."""
    ca_file: ConfigFile | None = None
    """The certificate authorities to trust, instead of the system's."""
    cert_file: ConfigFile | None = None
    """A client certificate."""
    key_file: ConfigFile | None = None
    """The private key of `cert_file`."""
    operator_key: Secret | None = None
    """The key that signs commands. The default is `operator.key` in `data_dir`, which the daemon creates."""

    @property
    def uses_tls(self) -> bool:
        return urlsplit(self.url).scheme in ("mqtts", "wss")

    @field_validator("protocol", mode="before")
    @classmethod
    def _convert_protocol_to_text(cls, protocol: Any) -> str:
        return str(protocol)

    @model_validator(mode="after")
    def _validate_tls_and_credentials(self) -> Self:
        if (self.ca_file or self.cert_file) and not self.uses_tls:
            raise ValueError("certificates are set but the url is not encrypted. Start it with mqtts:// or wss://.")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file.")
        if self.password and not self.username:
            raise ValueError("password needs username.")
        return self


class InfluxConfig(SecretConfigSection):
    url: Annotated[str, _create_url_validator("http", "https")]
    """The server's `http://` or `https://` URL."""
    database: str | None = None
    """The database, for InfluxDB 1.x. It is created if it is missing and the login may do so."""
    username: str | None = None
    """The login's name, for InfluxDB 1.x."""
    password: Secret | None = None
    """The login's password."""
    bucket: str | None = None
    """The bucket, for InfluxDB 2.x and 3.x."""
    org: str = "somstream"
    """The organization of `bucket`."""
    token: Secret | None = None
    """The API token for `bucket`."""
    ca_file: ConfigFile | None = None
    """The certificate authorities to trust, instead of the system's."""

    @model_validator(mode="after")
    def _validate_version_keys(self) -> Self:
        if bool(self.database) == bool(self.bucket):
            raise ValueError("set database for InfluxDB 1.x, or bucket (with org and token) for 2.x and 3.x.")
        if self.password and not self.username:
            raise ValueError("password needs username.")
        return self


class NotifyConfig(SecretConfigSection):
    url: Secret
    """Any [Apprise](https://github.com/caronc/apprise) URL: mail, chat, pager or webhook."""
    streams: list[str] | None = None
    """Only these streams. The default is all."""
    rules: list[str] | None = None
    """Only these rules. The default is all."""
    group_s: Annotated[float, Field(ge=0, le=3600)] = 5
    """Notifications within this many seconds are combined into one message."""
    groups: list[str] | None = None
    """Only these station groups; `""` selects the stations in no group. Messages on the whole stream always pass."""
    min_severity: Severity = "info"
    """The lowest severity to send. Only `"info"` receives the daily digest."""

    def serves_stream(self, stream_name: str) -> bool:
        return not self.streams or stream_name in self.streams

    def accepts_message(self, group: str | None, severity: Severity) -> bool:
        """Return whether a message passes `groups` and `min_severity`. A `group` of None matches any."""
        is_group_selected = group is None or not self.groups or group in self.groups
        return is_group_selected and SEVERITIES.index(severity) >= SEVERITIES.index(self.min_severity)

    @field_validator("url")
    @classmethod
    def _validate_service_url(cls, url: SecretStr) -> SecretStr:
        try:
            apprise = import_extra("apprise", "notify", "A notifier")
        except SomstreamError as error:
            raise ValueError(str(error)) from None
        if apprise.Apprise.instantiate(url.get_secret_value()) is None:
            raise ValueError("Apprise cannot use this URL. Write it like mailtos://…, slack://… or json://host/path.")
        return url


class HttpConfig(ConfigSection):
    listen: Address = "127.0.0.1:9464"
    """The host and port."""
