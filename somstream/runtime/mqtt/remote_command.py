"""Send an operator command to a running stream and wait for its reply."""

from queue import Empty, SimpleQueue

from somstream.config import Config
from somstream.core import topics
from somstream.core.commands import Command
from somstream.core.errors import SomstreamError
from somstream.core.packing import unpack
from somstream.runtime.mqtt.client import StreamClient
from somstream.runtime.mqtt.status import fetch_status

_CONNECT_TIMEOUT_S = 5


def execute_remote_command(config: Config, stream_name: str, command: Command, timeout_s: float = 30) -> str:
    """Return the stream's description of the outcome. Raise `SomstreamError` if it is offline or rejects `command`."""
    status = fetch_status(config, stream_name) or {}
    if status.get("state") == "starting":
        raise SomstreamError(f"{stream_name} is starting, so the command was not sent. Try again in a minute.")
    if status.get("state") != "online":
        raise SomstreamError(
            f"{stream_name} is offline, so the command was not sent. Start it with `somstream run {config.path}`."
        )
    payloads: SimpleQueue[bytes] = SimpleQueue()
    client = StreamClient(config, stream_name)
    client.start(lambda suffix, payload: payloads.put(payload), suffixes=[f"{topics.REPLY}/{command.id}"])
    try:
        client.connection.wait_until_connected(_CONNECT_TIMEOUT_S)
        client.send_command(command)
        reply = unpack(payloads.get(timeout=timeout_s))
    except Empty:
        raise SomstreamError(
            f"{stream_name} did not reply within {timeout_s:.0f} s. Check that the credentials have the operator role."
        ) from None
    finally:
        client.stop()
    if "error" in reply:
        raise SomstreamError(f"{stream_name}: {reply['error']}")
    return reply["done"]
