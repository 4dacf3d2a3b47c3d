"""The `bridge` subcommands, which forward data from an acquisition system to an MEG stream."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from somstream.cli.common import ConfigArgument, StreamOption
from somstream.core.errors import ConfigError

if TYPE_CHECKING:
    from somstream.core.pipeline import OutgoingMessage

app = typer.Typer()
bridge_app = typer.Typer(
    help="Forward data from an acquisition system to an MEG stream, until stopped.", no_args_is_help=True
)
app.add_typer(bridge_app, name="bridge", rich_help_panel="Run")


@bridge_app.command("lsl")
def run_lsl_bridge(
    config_path: ConfigArgument,
    stream_name: StreamOption = None,
    source: Annotated[
        str | None, typer.Option(help="The LSL stream name. Default: the only EEG or MEG stream.")
    ] = None,
    markers: Annotated[str | None, typer.Option(help="The marker stream name. Default: the only one.")] = None,
    outlet: Annotated[str | None, typer.Option(help="Also publish decisions as an LSL stream of this name.")] = None,
) -> None:
    """Forward data from Lab Streaming Layer."""
    from somstream.runtime.bridges.decisions import DecisionClient
    from somstream.runtime.bridges.lsl import iter_lsl_messages
    from somstream.runtime.bridges.lsl_outlet import publish_decisions

    with ExitStack() as stack:
        if outlet:
            client = stack.enter_context(DecisionClient(config_path, stream_name))
            stack.enter_context(publish_decisions(client, outlet))
        _run_bridge(config_path, stream_name, iter_lsl_messages, source, markers)


@bridge_app.command("fieldtrip")
def run_fieldtrip_bridge(
    config_path: ConfigArgument,
    stream_name: StreamOption = None,
    host: Annotated[str, typer.Option(help="The buffer's host.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The buffer's port.")] = 1972,
    event_type: Annotated[str | None, typer.Option(help="Forward only the events of this type.")] = None,
) -> None:
    """Forward data from a FieldTrip buffer."""
    from somstream.runtime.bridges.fieldtrip import iter_fieldtrip_messages

    _run_bridge(config_path, stream_name, iter_fieldtrip_messages, (host, port), event_type)


def _run_bridge(
    config_path: Path,
    stream_name: str | None,
    iter_messages: "Callable[..., Iterator[OutgoingMessage]]",
    *source_options: Any,
) -> None:
    """Publish everything that `iter_messages` yields, and print each change of the bridge's status."""
    from somstream.config import load_config
    from somstream.runtime.mqtt.client import Publisher

    config = load_config(config_path)
    stream_name, stream_config = config.get_stream(stream_name)
    if stream_config.kind != "meg":
        raise ConfigError(
            f'{config_path}: streams.{stream_name} is a {stream_config.kind} stream; a bridge requires kind = "meg".'
        )
    last_status = ""

    def print_status(status: str) -> None:
        nonlocal last_status
        if status != last_status:
            print(status, file=sys.stderr, flush=True)
        last_status = status

    with Publisher(config) as publisher:
        for message in iter_messages(stream_name, stream_config, *source_options, print_status):
            publisher.send_message(message)
