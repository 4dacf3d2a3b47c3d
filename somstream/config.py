"""Load the TOML config file, expand `${VAR}` references and validate every section before anything starts."""

import codecs
import io
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PrivateAttr, SecretStr, ValidationError, ValidationInfo, field_validator, model_validator
from pydantic_core import ErrorDetails

from somstream.core.config_base import ConfigPath, ConfigSection
from somstream.core.errors import ConfigError, format_suggestions
from somstream.core.service_config import BrokerConfig, HttpConfig, InfluxConfig, MqttConfig, NotifyConfig
from somstream.meg.config import MegConfig
from somstream.water.config.stream import WaterConfig

MAX_CONFIG_BYTES = 4 * 2**20

StreamConfig = Annotated[WaterConfig | MegConfig, Field(discriminator="kind")]


class RetentionConfig(ConfigSection):
    journal_h: Annotated[float, Field(ge=0)] = 168
    """Raw messages, MEG blocks too, are kept for this many hours, and always until they are processed."""
    journal_mb: Annotated[float, Field(ge=0)] = 1024
    """The journal's maximum size. It never takes more than half of the disk space that is available to it."""
    rejected: Annotated[int, Field(ge=1)] = 50_000
    """The number of rejected inputs to keep, each with up to 32 KiB of its bytes."""
    results_days: Annotated[float, Field(ge=1, le=36_600)] | None = None
    """After this, a day's results are replaced by rows of `rollups`. By default they are kept indefinitely."""


class Config(ConfigSection):
    data_dir: ConfigPath = Field(Path("state"), validate_default=True)
    """The directory of the stores: one SQLite file for each stream. It must be on a local disk."""
    broker: BrokerConfig = Field(default_factory=BrokerConfig)
    """The embedded MQTT broker, which runs unless `mqtt` is set."""
    mqtt: MqttConfig | None = None
    """The connection to an existing MQTT broker."""
    influxdb: InfluxConfig | None = None
    """An InfluxDB server that receives a copy of the results."""
    notify: list[NotifyConfig] = []
    """The destinations of notifications. Repeat the section for each one."""
    http: HttpConfig | None = None
    """With this section, the daemon serves `/-/healthy`, `/-/ready` and `/metrics`."""
    retention: RetentionConfig = Field(default_factory=RetentionConfig)
    """How long stored data are kept."""
    streams: Annotated[dict[str, StreamConfig], Field(min_length=1)]
    """The streams by name. A name has up to 64 letters, digits, `_` and `-`."""

    _path: Path = PrivateAttr(Path())
    _text: str = PrivateAttr("")

    @field_validator("streams", mode="before")
    @classmethod
    def _bind_stations_to_topics(cls, streams: Any, info: ValidationInfo) -> Any:
        """Default `station_override` to false on a broker with logins, whose access rules can check only the topic."""
        mqtt_config = info.data.get("mqtt")
        if not (mqtt_config and (mqtt_config.username or mqtt_config.cert_file) and isinstance(streams, dict)):
            return streams
        return {
            name: {"station_override": False} | stream
            if isinstance(stream, dict) and stream.get("kind") == "water"
            else stream
            for name, stream in streams.items()
        }

    @field_validator("streams")
    @classmethod
    def _validate_stream_names(cls, streams: dict[str, StreamConfig]) -> dict[str, StreamConfig]:
        for name in streams:
            if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
                raise ValueError(f"{name!r} names a topic and a file: use up to 64 of A-Z, a-z, 0-9, _ and -.")
        return streams

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        if self.mqtt and "broker" in self.model_fields_set:
            raise ValueError("[broker] starts a broker and [mqtt] joins one. Remove one of the two.")
        for name in {name for notifier in self.notify for name in notifier.streams or []} - set(self.streams):
            raise ValueError(f'notify.streams: there is no stream "{name}".{format_suggestions(name, self.streams)}')
        water_configs = {name: stream for name, stream in self.streams.items() if isinstance(stream, WaterConfig)}
        for notifier in self.notify:
            served_configs = [stream for name, stream in water_configs.items() if notifier.serves_stream(name)]
            groups = [group for stream in served_configs for group in stream.groups]
            for name in set(notifier.groups or []) - {"", *groups}:
                raise ValueError(f'notify.groups: there is no group "{name}".{format_suggestions(name, groups)}')
        rules = {rule for stream in water_configs.values() for rule in stream.rule_names}
        for name in {name for notifier in self.notify for name in notifier.rules or []} - rules - {"test"}:
            raise ValueError(f'notify.rules: there is no rule "{name}".{format_suggestions(name, sorted(rules))}')
        return self

    @property
    def path(self) -> Path:
        return self._path

    @property
    def text(self) -> str:
        """The file content as loaded, so that a restarted worker gets the config that was validated."""
        return self._text

    def get_stream(self, name: str | None) -> tuple[str, StreamConfig]:
        """Return the name and config of stream `name`, or of the only stream if `name` is None."""
        if name is None and len(self.streams) > 1:
            raise ConfigError(f"{self.path} has several streams. Add --stream with one of: {', '.join(self.streams)}.")
        name = next(iter(self.streams)) if name is None else name
        if name not in self.streams:
            raise ConfigError(f'{self.path}: there is no stream "{name}".{format_suggestions(name, self.streams)}')
        return name, self.streams[name]

    def get_stream_names(self, selected_names: list[str] | None) -> list[str]:
        """Return `selected_names` without duplicates, or all stream names if none is selected."""
        return [self.get_stream(name)[0] for name in dict.fromkeys(selected_names or self.streams)]

    def get_source(self, stream_name: str) -> MqttConfig | None:
        """Return the stream's second broker, from which it only reads input."""
        stream_config = self.streams[stream_name]
        return stream_config.source if isinstance(stream_config, WaterConfig) else None

    def iter_secrets(self) -> Iterator[str]:
        for section in (
            self.mqtt,
            self.influxdb,
            *self.notify,
            *map(self.get_source, self.streams),
            *self.broker.users.values(),
        ):
            yield from (value.get_secret_value() for _, value in section or () if isinstance(value, SecretStr))


def load_config(path: Path) -> Config:
    try:
        with path.open("rb") as file:
            # Windows PowerShell's `>` writes UTF-16 with a byte-order mark.
            is_utf16 = file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            text = io.TextIOWrapper(file, "utf-16" if is_utf16 else "utf-8-sig").read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. `somstream init water` prints a config to start from.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: this is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    if len(text) > MAX_CONFIG_BYTES:
        raise ConfigError(f"{path}: a config may have {MAX_CONFIG_BYTES >> 20} MB at most. Is this the right file?")
    return parse_config(text, path)


def parse_config(text: str, path: Path) -> Config:
    try:
        data = _expand_variables(tomllib.loads(text), f"{path}: ")
        config = Config.model_validate(data, context={"config_directory": path.absolute().parent})
    except tomllib.TOMLDecodeError as error:
        hint = "Text needs straight quotes around it, and single ones if it holds a backslash."
        raise ConfigError(f"{path}: this is not valid TOML: {error}. {hint}") from None
    except RecursionError:
        raise ConfigError(f"{path}: brackets are nested too deeply for a config.") from None
    except ValidationError as error:
        raise ConfigError("\n".join(f"{path}: {_format_error(details)}" for details in error.errors()[:20])) from None
    config._path = path
    config._text = text
    return config


def _expand_variables(value: Any, key_path: str) -> Any:
    """Expand `${VAR}` in parsed values, so that a variable cannot break the TOML syntax. `$${` escapes `${`."""
    if isinstance(value, dict):
        return {key: _expand_variables(item, f"{key_path}{key}.") for key, item in value.items()}
    if isinstance(value, list):
        return [_expand_variables(item, key_path) for item in value]

    def get_variable(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        if match[2] not in os.environ:
            raise ConfigError(f"{key_path.rstrip('.')}: the environment variable {match[2]} is not set. Export it.")
        return os.environ[match[2]]

    return re.sub(r"(\$?)\$\{(\w+)\}", get_variable, value) if isinstance(value, str) else value


def _format_error(details: ErrorDetails) -> str:
    """Return a validation error as text. The rejected value is omitted, because it may be a secret."""
    keys = list(details["loc"])
    if keys[:1] == ["streams"]:
        del keys[2:3]  # pydantic inserts the stream type at this index
    key_path = ".".join(str(key) for key in keys if not re.search(r"\[.*\]$", str(key)))
    cause = {
        "missing": "this key is required. Add it; `somstream init` prints an example.",
        "union_tag_not_found": 'add kind = "water" or kind = "meg".',
        "union_tag_invalid": 'kind must be "water" or "meg".',
        "list_type": "this must be a list, like [a, b]; or, for a section, in double brackets, like [[notify]].",
        "model_type": "this must be a table of keys, like { key = value }.",
    }.get(details["type"], details["msg"].removeprefix("Value error, ").replace("Input should", "this should"))
    return f"{key_path}: {cause}" if key_path else cause
