"""The `publish` and `replay` subcommands, which run files through a stream."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from somstream.cli.common import (
    ConfigArgument,
    StreamOption,
    VariableOption,
    escape_unprintable,
    format_counts,
    print_input_summary,
    show_progress_bar,
)
from somstream.cli.meg_session import EventsOption, build_event_options, write_session_files
from somstream.core.errors import ConfigError, InputError
from somstream.core.score_text import format_score_lines
from somstream.files.atomic_write import open_atomic_write

if TYPE_CHECKING:
    import numpy as np

    from somstream.core.pipeline import HistoryReader

app = typer.Typer()

FilesArgument = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Tables or recordings.", exists=True)]

_REJECTION_COUNTERS = {"rejected", "unusable"}
# These counters can increase even if no input yields a result.
_NEUTRAL_COUNTERS = {"blocks", "other_events"}


@app.command("publish", rich_help_panel="Files")
def publish_files(
    config_path: ConfigArgument,
    input_paths: FilesArgument,
    speed: Annotated[str, typer.Option(metavar="X|max", help="A multiple of real time, or max.")] = "max",
    replace: Annotated[bool, typer.Option("--replace", help="In a survey too, supersede stored values.")] = False,
    event_paths: EventsOption = None,
    stream_name: StreamOption = None,
) -> None:
    """Publish files over MQTT as the instrument would, and wait until they are stored."""
    from somstream.config import load_config
    from somstream.runtime.mqtt.file_publisher import FilePublisher
    from somstream.runtime.stream_types import get_stream_type

    speed_factor = _parse_speed(speed)
    config = load_config(config_path)
    stream_name, stream_config = config.get_stream(stream_name)
    event_options = build_event_options(stream_config, event_paths)
    if replace and stream_config.kind != "water":
        raise ConfigError(f"--replace: {stream_name} is not a water stream, and has no values to supersede.")
    read_options: dict[str, Any] = {**event_options, "replace": True} if replace else event_options
    publisher = FilePublisher(config, stream_name)
    with print_input_summary(), show_progress_bar("Publishing") as progress:
        messages = get_stream_type(stream_config).read_messages(
            stream_name, stream_config, input_paths, progress, paced=speed_factor is not None, **read_options
        )
        is_stored = publisher.send_all(messages, speed_factor)

    outcome = "all have arrived" if is_stored else "the stream is offline, and they wait at the broker"
    print(f"{stream_name}: sent {publisher.messages} messages; {outcome}.")
    counts = publisher.counts
    if counts:
        print(f"  {format_counts(counts)}")
    if stream_config.kind == "meg" and counts["repeats"] and not counts["trials"]:
        print(
            f"  A recording is processed once. To rehearse again, stop and run `somstream model reset {config_path}`."
        )
    if counts["superseded"]:
        print(f"  Superseded {counts['superseded']} stored values. `somstream export {config_path} edits` lists them.")
    for problem in publisher.problems:
        print(f"  problem: {escape_unprintable(problem)}")
    hint = f"`somstream export {config_path} rejected` says why."
    has_usable_input = bool(counts.keys() - _REJECTION_COUNTERS - _NEUTRAL_COUNTERS)
    if counts.keys() & _REJECTION_COUNTERS and not has_usable_input:
        raise InputError(f"Nothing could be used. {hint}")
    if publisher.unreadable or counts["rejected"]:
        print(f"Some input was rejected. {hint}")


@app.command("replay", rich_help_panel="Files")
def run_replay(
    config_path: ConfigArgument,
    input_paths: FilesArgument,
    output_directory: Annotated[
        Path, typer.Option("--out", "-o", help="The directory for the CSV files and the report.")
    ],
    field_at: Annotated[list[str] | None, typer.Option(help="Water only: also write the field at this time.")] = None,
    variable: VariableOption = None,
    event_paths: EventsOption = None,
    stream_name: StreamOption = None,
) -> None:
    """Run files through a new model, without a broker or live state."""
    from somstream.config import load_config
    from somstream.core.periods import parse_period_bound
    from somstream.runtime.export import write_table
    from somstream.runtime.replay import replay_files
    from somstream.runtime.selection import STANDARD_TABLES

    stream_name, stream_config = load_config(config_path).get_stream(stream_name)
    field_times = [parse_period_bound("--field-at", text, is_end=True) for text in field_at or []]
    if field_times and stream_config.kind != "water":
        raise ConfigError(f"--field-at: {stream_name} is not a water stream, and has no fields.")
    if field_times:
        from somstream.files.rasters.geotiff import import_rasterio

        import_rasterio("--field-at")
    event_options = build_event_options(stream_config, event_paths)
    session_lines = []
    output_directory.mkdir(parents=True, exist_ok=True)
    with (
        print_input_summary(),
        show_progress_bar("Replaying") as progress,
        replay_files(
            stream_name,
            stream_config,
            input_paths,
            output_directory,
            lambda fraction: progress(0.8 * fraction),
            **event_options,
        ) as (pipeline, store),
    ):
        status = pipeline.get_status()
        row_counts = {}
        for table_name in dict.fromkeys([*STANDARD_TABLES, *store.get_table_names()]):
            with open_atomic_write(output_directory / f"{table_name}.csv") as file:
                row_count = write_table(store, table_name, file, lambda fraction: progress(0.8 + 0.2 * fraction))
            row_counts[table_name] = row_count
        if stream_config.kind == "water":
            from somstream.offline.reports.water_report import write_water_report

            write_water_report(
                stream_name, stream_config, store, output_directory, lambda _: None, replay_status=status
            )
        else:
            session_lines = write_session_files(
                stream_name,
                pipeline,
                store,
                input_paths,
                event_paths or [],
                output_directory,
                lambda fraction: progress(0.8 + 0.2 * fraction),
            )
        for field_time in field_times:
            _write_field_files(pipeline, store, output_directory, variable, field_time)
        counts = store.get_counters()
        first_rejection = store.get_first_rejection()

    print(f"{stream_name}: {format_counts(counts)}")
    score_lines = format_score_lines(status.get("scores", {}))
    for line in [status.get("verdict"), *score_lines, *status.get("problems", []), *session_lines]:
        if line:
            print(escape_unprintable(line))
    alerts_text = f" and {row_counts['alerts']} alerts" if stream_config.kind == "water" else ""
    print(f"Wrote {row_counts['results']} results{alerts_text} to {output_directory}.")
    if first_rejection:
        rejection_text = f"The first of rejected.csv: {escape_unprintable(first_rejection)}"
        if not row_counts["results"]:
            raise InputError(f"Nothing could be used. {rejection_text}")
        print(rejection_text)


def _write_field_files(
    pipeline: Any,
    history: "HistoryReader",
    output_directory: Path,
    variable: str | None,
    field_time: "np.datetime64 | None",
) -> None:
    """Write the field at `field_time` as GeoTIFF and PNG, with names such as field-2021-04-09T1200.tif."""
    from somstream.water.fields.export import export_field

    timestamp = str(field_time)[:16].replace(":", "")
    for suffix in (".tif", ".png"):
        export_field(pipeline, history, output_directory / f"field-{timestamp}{suffix}", variable, field_time)


def _parse_speed(text: str) -> float | None:
    """Return the multiple of real time, or None for "max"."""
    if text.lower() == "max":
        return None
    number_text = text.lower().removesuffix("x")
    if not number_text.replace(".", "", 1).isdecimal() or float(number_text) == 0:
        raise ConfigError(f'--speed: "{text}" is neither a number above 0 nor max.')
    return float(number_text)
