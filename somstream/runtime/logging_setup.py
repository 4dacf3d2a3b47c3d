"""Log to standard error as text or JSON, with the config's secrets redacted."""

import json
import logging
import time
from collections.abc import Iterable

# These libraries log parts of URLs and packets, which may contain secrets. somstream logs their failures itself.
_SILENCED_LOGGERS = ("apprise", "amqtt", "urllib3", "transitions")


class RedactingFormatter(logging.Formatter):
    def __init__(self, as_json: bool, secrets: Iterable[str]) -> None:
        super().__init__()
        self._as_json = as_json
        # Longest first, because one secret may contain another.
        self._secrets = sorted(secrets, key=len, reverse=True)

    def format(self, record: logging.LogRecord) -> str:
        message = super().format(record)
        for secret in self._secrets:
            message = message.replace(secret, "***")
        timestamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        level = record.levelname.lower()
        if self._as_json:
            return json.dumps({"time": timestamp, "level": level, "message": message})
        # Continuation lines are indented, so that a line break in a publisher's text cannot forge a log entry.
        return f"{timestamp} {level:7} " + "\n    ".join(message.splitlines())


def configure_logging(level: str, as_json: bool, secrets: Iterable[str]) -> None:
    """Replace the root logger's handlers. `level` applies to somstream; other libraries log warnings and above."""
    handler = logging.StreamHandler()
    handler.setFormatter(RedactingFormatter(as_json, secrets))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("somstream").setLevel(level.upper())
    for logger_name in _SILENCED_LOGGERS:
        logging.getLogger(logger_name).setLevel(logging.CRITICAL)
    logging.captureWarnings(True)
