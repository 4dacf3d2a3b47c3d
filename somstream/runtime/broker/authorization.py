"""Authentication and role-based authorization on the embedded broker."""

import hmac
from collections.abc import Callable
from functools import lru_cache

from paho.mqtt.client import topic_matches_sub

from somstream.config import Config
from somstream.core import topics
from somstream.core.stream_type import StationReader
from somstream.runtime.mqtt.endpoint import DAEMON_USERNAME
from somstream.runtime.mqtt.signing import load_operator_key
from somstream.runtime.stream_types import get_stream_traits

_TOPIC_CACHE_SIZE = 4096


class Authorizer:
    """Decides what each user may do. Without configured users, which requires loopback, every client is an operator."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._users = config.broker.users
        self._passwords = {username: user.password.get_secret_value() for username, user in self._users.items()}
        if key := load_operator_key(config):
            self._passwords[DAEMON_USERNAME] = key.decode()
        self._input_filters_by_stream = {
            name: [*stream_config.get_topic_filters(name), topics.build_topic(name, topics.UNREADABLE)]
            for name, stream_config in config.streams.items()
        }
        self.get_target_streams: Callable[[str], list[str]] = lru_cache(_TOPIC_CACHE_SIZE)(self._find_target_streams)
        self._get_station_reader = lru_cache(None)(self._create_station_reader)

    def authenticate_user(self, username: str | None, password: str | None) -> bool:
        if not self._users:
            return True
        expected_password = self._passwords.get(username or "")
        if expected_password is None:
            return False
        return hmac.compare_digest(expected_password.encode(), (password or "").encode())

    def get_role(self, username: str | None) -> str:
        if not self._users or username == DAEMON_USERNAME:
            return "operator"
        user = self._users.get(username or "")
        return user.role if user else "none"

    def can_subscribe(self, username: str | None) -> bool:
        return self.get_role(username) in ("operator", "viewer")

    def can_publish(self, username: str | None, topic: str, payload: bytes) -> bool:
        role = self.get_role(username)
        stream_names = self.get_target_streams(topic)
        if role == "viewer":
            return topic_matches_sub(topics.build_topic("+", topics.QUERY), topic)
        if role == "buoy" and stream_names and not topic.endswith(f"/{topics.UNREADABLE}"):
            allowed_stations = set(self._users[str(username)].stations or [str(username)])
            return all(self._has_only_stations(allowed_stations, name, topic, payload) for name in stream_names)
        return role == "operator" or (role == "source" and bool(stream_names))

    def _find_target_streams(self, topic: str) -> list[str]:
        """Return the names of the streams for which `topic` is an input."""
        return [
            stream_name
            for stream_name, topic_filters in self._input_filters_by_stream.items()
            if any(topic_matches_sub(topic_filter, topic) for topic_filter in topic_filters)
        ]

    def _has_only_stations(self, allowed_stations: set[str], stream_name: str, topic: str, payload: bytes) -> bool:
        read_stations = self._get_station_reader(stream_name)
        return read_stations is not None and read_stations(topic, payload) <= allowed_stations

    def _create_station_reader(self, stream_name: str) -> StationReader | None:
        stream_config = self._config.streams[stream_name]
        create_reader = get_stream_traits(stream_config).create_station_reader
        return create_reader(stream_name, stream_config) if create_reader else None
