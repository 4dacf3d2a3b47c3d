"""The `init` and `check` subcommands: generate and validate a config file."""

import tomllib
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from somstream.cli.common import ConfigArgument, StreamTypeName, escape_unprintable
from somstream.core.errors import ConfigError, SomstreamError

if TYPE_CHECKING:
    from somstream.config import Config

app = typer.Typer()


@app.command("init", rich_help_panel="Set up")
def init_config(
    kind: Annotated[StreamTypeName, typer.Argument(help="The stream type.")],
    source_paths: Annotated[
        list[Path] | None,
        typer.Option("--from", help="A table or recording to infer the config from. May be repeated."),
    ] = None,
    further_paths: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE...]", help="Further files, as in --from *.csv.")
    ] = None,
    paradigm: Annotated[str, typer.Option(help="meg only: evoked, motor or ssvep.")] = "evoked",
    event_path: Annotated[
        Path | None, typer.Option("--events", exists=True, help="meg only: the recording's MNE or BIDS event file.")
    ] = None,
) -> None:
    """Print a commented config."""
    paths = [*(source_paths or []), *(further_paths or [])]
    if kind is StreamTypeName.water:
        from somstream.water.config_inference import generator

        config_text = generator.generate_config(*paths)
    else:
        from somstream.meg import config_inference

        if len(paths) > 1:
            raise ConfigError(f"--from: init meg reads one recording, not {len(paths)}.")
        source_path = paths[0] if paths else None
        config_text = config_inference.generate_config(source_path, paradigm, event_path)
    # Write bytes, because TOML is UTF-8 regardless of the terminal's encoding.
    typer.echo(config_text.rstrip().encode())
    for stream_table in tomllib.loads(config_text)["streams"].values():
        if messages := stream_table.get("unresolved"):
            items = "".join(f"\n- {message}" for message in messages)
            raise ConfigError(f"the config is not usable until you settle each entry of its key unresolved:{items}")


@app.command("check", rich_help_panel="Set up")
def check_config(
    config_path: ConfigArgument,
    check_state: Annotated[bool, typer.Option("--state", help="Also load its masks, models and stored state.")] = False,
) -> None:
    """Validate a config, without network access."""
    from somstream.config import load_config

    config = load_config(config_path)
    warnings = []
    for stream_name, stream_config in config.streams.items():
        if check_state:
            from somstream.runtime.engine import validate_stored_state

            validate_stored_state(config, stream_name)
        topic_filters = ", ".join(stream_config.get_topic_filters(stream_name))
        print(f"{stream_name}: {stream_config.kind} stream on {topic_filters}")
        warnings += [f"streams.{stream_name}: {text}" for text in _find_stream_warnings(config, stream_name)]
    broker_text = config.mqtt.url if config.mqtt else f"embedded, on {config.broker.listen}"
    influxdb_text = f", and InfluxDB at {config.influxdb.url}" if config.influxdb else ""
    print(f"broker: {broker_text}")
    print(f"store: {config.data_dir}{influxdb_text}")
    for warning in warnings:
        print(f"warning: {escape_unprintable(warning)}")
    print(f"{config_path} is valid, with {len(warnings)} warning(s)." if warnings else f"{config_path} is OK.")


def _find_stream_warnings(config: "Config", stream_name: str) -> list[str]:
    """Return the warnings on routing and on station names. Stations are looked up only if the config names any."""
    from somstream.water.config.warnings import iter_config_warnings

    stream_config = config.streams[stream_name]
    if stream_config.kind != "water":
        return []
    observed_stations: set[str] = set()
    if stream_config.stations or stream_config.groups:
        from somstream.runtime.engine import PipelineRunner
        from somstream.runtime.storage.database import open_existing_database
        from somstream.water.station_positions import read_configured_positions

        observed_stations.update(read_configured_positions(stream_config.model_copy(update={"stations": {}})))
        # A store that is missing or cannot be loaded is reported only with --state.
        with suppress(SomstreamError):
            runner = PipelineRunner(config, stream_name, open_existing_database(config, stream_name))
            observed_stations.update(runner.pipeline.series_registry.stations)  # type: ignore[attr-defined]
    notifiers = [notifier for notifier in config.notify if notifier.serves_stream(stream_name)]
    return list(iter_config_warnings(stream_config, notifiers if config.notify else None, observed_stations))
