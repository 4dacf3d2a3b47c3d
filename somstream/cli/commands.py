"""The `alert` and `model` subcommands, which send operator commands to a running stream. The stream records each."""

from pathlib import Path
from typing import Annotated, Any

import typer

from somstream.cli.common import ConfigArgument, StreamOption, escape_unprintable
from somstream.core.errors import ConfigError

app = typer.Typer()
alert_app = typer.Typer(help="List, acknowledge, silence or test alerts.", no_args_is_help=True)
model_app = typer.Typer(help="Freeze, resume, roll back, label or reset a stream's map.", no_args_is_help=True)
app.add_typer(alert_app, name="alert", rich_help_panel="Run")
app.add_typer(model_app, name="model", rich_help_panel="Run")

StationOption = Annotated[str | None, typer.Option(help="Only this station's alerts.")]
RuleOption = Annotated[str | None, typer.Option(help="Only this rule's alerts.")]
ChannelArgument = Annotated[str, typer.Argument(help="The channel's name.")]


@alert_app.command("list")
def list_stream_alerts(
    config_path: ConfigArgument,
    include_resolved: Annotated[bool, typer.Option("--all", help="Also list resolved alerts.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON array.")] = False,
    stream_name: StreamOption = None,
) -> None:
    """List firing alerts with their incidents, most severe first. Reads the store, so the daemon need not run."""
    import json

    from somstream.config import load_config
    from somstream.runtime.engine import PipelineRunner
    from somstream.runtime.storage.database import open_existing_database
    from somstream.water.alert_listing import format_alert_item, list_alerts
    from somstream.water.pipeline import WaterPipeline

    config = load_config(config_path)
    stream_name, _ = config.get_stream(stream_name)
    runner = PipelineRunner(config, stream_name, open_existing_database(config, stream_name))
    items = []
    if isinstance(runner.pipeline, WaterPipeline):
        items = list_alerts(runner.pipeline, runner.store, include_resolved=include_resolved)
    if as_json:
        print(json.dumps(items, indent=2))
        return
    for item in items:
        print("\n  ".join(map(escape_unprintable, format_alert_item(item))))
    if not items:
        print("There are no alerts." if include_resolved else "No alert is firing.")


@alert_app.command("ack")
def acknowledge_alerts(
    config_path: ConfigArgument,
    station: StationOption = None,
    rule: RuleOption = None,
    incident: Annotated[int | None, typer.Option(help="Only this incident's alerts.")] = None,
    comment: Annotated[str, typer.Option(help="A note, which `alert list` shows.")] = "",
    stream_name: StreamOption = None,
) -> None:
    """Mark firing alerts as seen, which ends their reminders. It changes no data."""
    send_command(config_path, stream_name, action="ack", station=station, rule=rule, incident=incident, comment=comment)


@alert_app.command("trust")
def trust_sonde(
    config_path: ConfigArgument,
    station: Annotated[str, typer.Option(help="The station of the sonde.")],
    stream_name: StreamOption = None,
) -> None:
    """Accept the placement of a sonde that has moved or seems dry, so that its values are used again."""
    send_command(config_path, stream_name, action="trust", station=station)


@alert_app.command("silence")
def silence_alerts(
    config_path: ConfigArgument,
    station: StationOption = None,
    rule: RuleOption = None,
    hours: Annotated[float, typer.Option(help="The duration. 0 removes the silence.")] = 24,
    stream_name: StreamOption = None,
) -> None:
    """Suppress notifications temporarily. Alerts are still stored and shown."""
    send_command(config_path, stream_name, action="silence", station=station, rule=rule, hours=hours)


@alert_app.command("test")
def send_test_alert(config_path: ConfigArgument, stream_name: StreamOption = None) -> None:
    """Send a test alert to every notification destination."""
    from somstream.config import load_config

    send_command(config_path, stream_name, action="test")
    if not load_config(config_path).notify:
        print(f"The alert was published to MQTT only: {config_path} has no [[notify]], so nobody is paged.")


@model_app.command("freeze")
def freeze_model(config_path: ConfigArgument, stream_name: StreamOption = None) -> None:
    """Stop learning, and continue classifying."""
    send_command(config_path, stream_name, action="freeze")


@model_app.command("resume")
def resume_model(config_path: ConfigArgument, stream_name: StreamOption = None) -> None:
    """Resume learning."""
    send_command(config_path, stream_name, action="resume")


@model_app.command("mark")
def mark_channel(config_path: ConfigArgument, channel: ChannelArgument, stream_name: StreamOption = None) -> None:
    """Leave a MEG or EEG channel out, also in later recordings."""
    send_command(config_path, stream_name, action="mark", channel=channel)


@model_app.command("restore")
def restore_channel(config_path: ConfigArgument, channel: ChannelArgument, stream_name: StreamOption = None) -> None:
    """Use a marked or noisy MEG or EEG channel again."""
    send_command(config_path, stream_name, action="restore", channel=channel)


@model_app.command("rollback")
def roll_back_model(
    config_path: ConfigArgument,
    days: Annotated[float, typer.Option(help="How far to roll back, by the readings' timestamps.")] = 1,
    stream_name: StreamOption = None,
) -> None:
    """Restore an earlier snapshot of the map, for example after sensor fouling."""
    send_command(config_path, stream_name, action="rollback", days=days)


@model_app.command("label")
def label_neurons(
    config_path: ConfigArgument,
    neurons: Annotated[list[int], typer.Argument(metavar="NEURON...", help="The indices of the neurons.")],
    class_name: Annotated[
        str | None, typer.Option("--as", help="The class. If omitted, the neurons are unpinned.")
    ] = None,
    stream_name: StreamOption = None,
) -> None:
    """Pin a class to the reference vectors that these neurons currently represent."""
    send_command(config_path, stream_name, action="label", neurons=neurons, label=class_name)


@model_app.command("reset")
def reset_stream_model(config_path: ConfigArgument, stream_name: StreamOption = None) -> None:
    """Discard a stopped stream's model. Its results, alerts and edits are kept."""
    from somstream.config import load_config
    from somstream.runtime.engine import reset_model

    config = load_config(config_path)
    stream_name, _ = config.get_stream(stream_name)
    reset_model(config, stream_name)
    print(f"{stream_name} will start with a new model. Its results are kept.")


def send_command(config_path: Path, stream_name: str | None, **command_fields: Any) -> None:
    """Send a `Command` with `command_fields` to the stream, and print its reply."""
    from pydantic import ValidationError

    from somstream.config import load_config
    from somstream.core.commands import Command, get_operator_name
    from somstream.runtime.mqtt.remote_command import execute_remote_command

    config = load_config(config_path)
    try:
        command = Command(by=get_operator_name(), **command_fields)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise ConfigError(f"{first_error['loc'][0]}: {first_error['msg']}.") from None
    stream_name, _ = config.get_stream(stream_name)
    reply = execute_remote_command(config, stream_name, command)
    print(escape_unprintable(reply))
