"""MQTT topic names. Every topic of a stream is under `somstream/<stream>/`."""

from urllib.parse import unquote

COMMAND = "command"
QUERY = "query"
REPLY = "reply"
SYNC = "sync"
UNREADABLE = "unreadable"
VIEW_INDEX = "views"

# MQTT's separator and wildcards, the escape character, and what NATS and RabbitMQ refuse or treat as such.
_RESERVED_CHARACTERS = "/+#%. *>"


def build_topic(stream_name: str, *levels: str) -> str:
    return "/".join(("somstream", stream_name, *levels))


def encode_topic_level(text: str) -> str:
    """Return `text` as one topic level, with reserved and control characters percent-encoded."""
    return "".join(
        "%" + char.encode().hex("%").upper() if char in _RESERVED_CHARACTERS or not char.isprintable() else char
        for char in text
    )


def decode_topic_level(level: str) -> str:
    return unquote(level)
