"""The `export` and `report` subcommands, which read a stream's store, whether or not the daemon is running."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from somstream.cli.common import ConfigArgument, StreamOption, VariableOption, escape_unprintable, show_progress_bar
from somstream.cli.meg_session import write_stored_session_report
from somstream.core.errors import ConfigError, InputError, format_suggestions
from somstream.files.atomic_write import open_atomic_write

if TYPE_CHECKING:
    from somstream.config import StreamConfig
    from somstream.core.pipeline import ProgressCallback
    from somstream.runtime.selection import TableSelection

app = typer.Typer()

_UNSUPPORTED_SUFFIXES = {".xlsx", ".xls", ".ods", ".json", ".gz", ".zip"}


@app.command("report", rich_help_panel="Files")
def write_report(
    config_path: ConfigArgument,
    output_directory: Annotated[
        Path, typer.Option("--out", "-o", help="The directory for report.html and summary.csv.")
    ],
    start: Annotated[
        str | None, typer.Option(help="The first day or time, in the stream's time zone. Default: the first reading.")
    ] = None,
    end: Annotated[str | None, typer.Option(help="The last day or time. Default: the last reading.")] = None,
    stream_name: StreamOption = None,
) -> None:
    """Write a report on a period of a water stream, and its statistics as CSV; or on a MEG stream's session."""
    from somstream.config import load_config
    from somstream.core.periods import parse_period
    from somstream.offline.reports.water_report import write_water_report
    from somstream.runtime.export import open_current_store
    from somstream.runtime.selection import TableSelection

    config = load_config(config_path)
    stream_name, stream_config = config.get_stream(stream_name)
    if stream_config.kind != "water":
        if start or end:
            raise ConfigError(f"--start, --end: the report of the MEG stream {stream_name} covers its model's trials.")
        write_stored_session_report(config, stream_name, output_directory / "report.html")
        print(f"Wrote report.html to {output_directory}.")
        return
    start_time, end_time = parse_period(start, end, prefix="--", zone=stream_config.zone)
    store = open_current_store(config, stream_name)
    _require_rows(TableSelection(store, "results", start_time, end_time), stream_name)
    with show_progress_bar("Reporting") as progress:
        write_water_report(stream_name, stream_config, store, output_directory, progress, start_time, end_time)
    print(f"Wrote report.html and summary.csv to {output_directory}.")


@app.command("export", rich_help_panel="Files")
def export_data(
    config_path: ConfigArgument,
    target: Annotated[str, typer.Argument(help="results, alerts, rejected, field, model, influxdb or another table.")],
    output_path: Annotated[
        Path | None, typer.Option("--out", "-o", help="The output file. Default for tables: CSV on standard output.")
    ] = None,
    start: Annotated[
        str | None, typer.Option(help="Tables: the start time (ISO 8601; UTC unless it has an offset).")
    ] = None,
    end: Annotated[str | None, typer.Option(help="Tables: the end time.")] = None,
    stations: Annotated[
        list[str] | None, typer.Option("--station", help="Tables: only this station. May be repeated.")
    ] = None,
    variable: VariableOption = None,
    field_at: Annotated[str | None, typer.Option("--at", help="field: the time to reconstruct.")] = None,
    stream_name: StreamOption = None,
) -> None:
    """Export a table as .csv, .parquet or .nc, a field as .tif, .asc or .png, the model, or everything to InfluxDB."""
    from somstream.config import load_config
    from somstream.core.periods import parse_period, parse_period_bound
    from somstream.runtime.export import backfill_influxdb, open_current_store
    from somstream.runtime.selection import STANDARD_TABLES, TableSelection
    from somstream.runtime.stream_types import get_stream_traits, get_stream_type

    config = load_config(config_path)
    stream_name, stream_config = config.get_stream(stream_name)
    start_time, end_time = parse_period(start, end, prefix="--")
    store = open_current_store(config, stream_name)
    export_field = get_stream_traits(stream_config).export_field
    table_names = [*STANDARD_TABLES, *store.get_table_names()]
    available_targets = [*table_names, "model", "influxdb", *(["field"] if export_field else [])]
    if target not in available_targets:
        raise ConfigError(f'{stream_name} has no "{target}" to export.{format_suggestions(target, available_targets)}')
    if target in table_names:
        selection = TableSelection(store, target, start_time, end_time, stations or ())
        _export_table(selection, stream_name, stream_config, output_path)
        return
    if stations:
        raise ConfigError(f'--station selects rows of a table, and "{target}" is not a table. Remove it.')
    if target == "influxdb":
        with show_progress_bar("Writing to InfluxDB") as progress:
            point_count = backfill_influxdb(config, stream_name, store, progress, start_time, end_time)
        print(f"{stream_name}: wrote {point_count} points.")
        return

    from somstream.runtime.engine import PipelineRunner

    if output_path is None:
        raise ConfigError(f"Exporting the {target} requires an output file. Specify it with -o.")
    pipeline = PipelineRunner(config, stream_name, store.database).pipeline
    if target == "field" and export_field:
        field_time = None if field_at is None else parse_period_bound("--at", field_at, is_end=True)
        export_field(pipeline, store, output_path, variable, field_time)
    else:
        get_stream_type(stream_config).save_model(pipeline, output_path)
    print(f"Wrote {output_path}.")


def _export_table(
    selection: "TableSelection", stream_name: str, stream_config: "StreamConfig", output_path: Path | None
) -> None:
    """Write the selected rows in the format of the suffix of `output_path`, or as CSV to standard output."""
    suffix = output_path.suffix.lower() if output_path else ""
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise ConfigError(f"{output_path}: name a .csv file, which spreadsheets open, or a .parquet or .nc file.")
    selection.validate_stations(stream_name)
    if suffix in (".nc", ".parquet") and selection.table_name == "results":
        _require_rows(selection, stream_name)
    with show_progress_bar("Exporting") as progress:
        if output_path and suffix == ".nc":
            row_count = _export_netcdf(selection, stream_name, stream_config, output_path, progress)
        elif output_path and suffix == ".parquet":
            row_count = _export_parquet(selection, stream_config, output_path, progress)
        else:
            from somstream.runtime.export import write_csv

            with open_atomic_write(output_path) if output_path else nullcontext(sys.stdout.buffer) as file:
                row_count = write_csv(selection, file, progress)
    destination_text = f" to {output_path}" if output_path else ""
    print(f"Wrote {row_count} rows{destination_text}.", file=sys.stderr)
    if not row_count:
        print(escape_unprintable(selection.describe_empty_result(stream_name)), file=sys.stderr)


def _export_parquet(
    selection: "TableSelection", stream_config: "StreamConfig", output_path: Path, progress: "ProgressCallback"
) -> int:
    from somstream.files.tables.parquet_writer import write_parquet

    variables = stream_config.variables if stream_config.kind == "water" else {}
    units = {name: variable.unit for name, variable in variables.items() if variable.unit}
    with open_atomic_write(output_path) as file:
        return write_parquet(file, selection.get_dtypes(), selection.iter_chunks(progress), units)


def _export_netcdf(
    selection: "TableSelection",
    stream_name: str,
    stream_config: "StreamConfig",
    output_path: Path,
    progress: "ProgressCallback",
) -> int:
    from somstream.water.netcdf_export import write_netcdf

    if stream_config.kind != "water" or selection.table_name != "results":
        raise ConfigError(f"{output_path}: NetCDF holds only a water stream's results. Name a .csv or .parquet file.")
    with open_atomic_write(output_path) as file:
        chunks = selection.iter_chunks(progress)
        return write_netcdf(Path(file.name), stream_name, stream_config, selection.get_dtypes(), chunks)


def _require_rows(selection: "TableSelection", stream_name: str) -> None:
    if not any(selection.iter_chunks(lambda fraction_done: None)):
        raise InputError(selection.describe_empty_result(stream_name))
