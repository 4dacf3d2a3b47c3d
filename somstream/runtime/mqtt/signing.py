"""HMAC signatures that prove that a command comes from an operator.

A broker does not tell a subscriber who published a message. On an external broker the daemon therefore executes only
commands that are signed with the operator key, regardless of that broker's access rules.
"""

import hmac
import os
import secrets
import time

from pydantic import ValidationError

from somstream.config import Config
from somstream.core.commands import Command
from somstream.core.config_base import ConfigSection
from somstream.core.errors import InputError

# An older command was delayed in a broker's queue or was replayed, and may no longer be intended.
_MAX_COMMAND_AGE_S = 600


class SignedCommand(ConfigSection):
    """The payload of the `command` topic. `sent` is in Unix seconds."""

    command: Command
    sent: float
    signature: str = ""


def load_operator_key(config: Config, *, create: bool = False) -> bytes | None:
    """Return the key from the config, or else from `operator.key` in `data_dir`. Return None if neither is readable."""
    if config.mqtt and config.mqtt.operator_key:
        return config.mqtt.operator_key.get_secret_value().encode()
    path = config.data_dir / "operator.key"
    if create and not (path.exists() and path.stat().st_size):
        with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(secrets.token_urlsafe(32))
    return path.read_bytes().strip() if os.access(path, os.R_OK) else None


def sign_command(command: Command, stream_name: str, key: bytes | None) -> bytes:
    """Return the payload that carries `command`. Without a `key` its signature is empty."""
    sent_time = round(time.time())
    signature = _compute_signature(command, stream_name, sent_time, key) if key else ""
    return SignedCommand(command=command, sent=sent_time, signature=signature).model_dump_json().encode()


def parse_signed_command(payload: bytes) -> SignedCommand:
    try:
        return SignedCommand.model_validate_json(payload)
    except ValidationError as error:
        details = error.errors()[0]
        key_path = ".".join(map(str, details["loc"]))
        raise InputError(f"not a command: {key_path}: {details['msg']}") from None


def verify_command(signed_command: SignedCommand, stream_name: str, key: bytes | None) -> None:
    """Raise `InputError` unless the command is recent and, if there is a `key`, signed with it."""
    if key:
        expected_signature = _compute_signature(signed_command.command, stream_name, signed_command.sent, key)
        if not hmac.compare_digest(signed_command.signature.encode(), expected_signature.encode()):
            raise InputError(
                "the command is not signed with the operator's key. Copy operator.key from the daemon's data_dir, "
                "and name it in mqtt.operator_key_file"
            )
    if abs(time.time() - signed_command.sent) > _MAX_COMMAND_AGE_S:
        raise InputError(f"the command is dated over {_MAX_COMMAND_AGE_S // 60} minutes from now. Check both clocks")


def _compute_signature(command: Command, stream_name: str, sent_time: float, key: bytes) -> str:
    message = f"{stream_name} {sent_time:.0f} {command.model_dump_json()}"
    return hmac.new(key, message.encode(), "sha256").hexdigest()
