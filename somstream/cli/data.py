"""The `data` subcommands, which edit the stored values of a running stream, and `reprocess`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from somstream.cli.commands import send_command
from somstream.cli.common import ConfigArgument, StreamOption, show_progress_bar

app = typer.Typer()
data_app = typer.Typer(help="Flag or correct stored values, or undo such an edit.", no_args_is_help=True)
app.add_typer(data_app, name="data", rich_help_panel="Run")


class FlagName(StrEnum):
    GOOD = "good"
    SUSPECT = "suspect"
    FAIL = "fail"


StationOption = Annotated[str, typer.Option(help="The station.")]
StartOption = Annotated[str, typer.Option(help="The first time (ISO 8601; UTC unless it has an offset).")]
EndOption = Annotated[str, typer.Option(help="The last time. A date includes its whole day.")]
ReasonOption = Annotated[str, typer.Option(help="Why the values are changed. It is stored with the edit.")]


@data_app.command("flag")
def flag_values(
    config_path: ConfigArgument,
    station: StationOption,
    start: StartOption,
    end: EndOption,
    flag: Annotated[FlagName, typer.Option(help="Replaces the result of the quality tests.")],
    reason: ReasonOption,
    variable: Annotated[str | None, typer.Option(help="One variable. Default: all.")] = None,
    stream_name: StreamOption = None,
) -> None:
    """Set the quality flag of a period. Classes and alerts are revised."""
    fields = {"station": station, "variable": variable, "flag": flag.value, "reason": reason}
    _send_period_edit(config_path, stream_name, start, end, action="flag", **fields)


@data_app.command("correct")
def correct_values(
    config_path: ConfigArgument,
    station: StationOption,
    variable: Annotated[str, typer.Option(help="The variable.")],
    start: StartOption,
    end: EndOption,
    reason: ReasonOption,
    offset: Annotated[float | None, typer.Option(help="Add this amount, in the variable's unit.")] = None,
    gain: Annotated[float | None, typer.Option(help="Multiply by this factor.")] = None,
    drift: Annotated[float | None, typer.Option(help="Add 0 at --start, rising linearly to this at --end.")] = None,
    stream_name: StreamOption = None,
) -> None:
    """Correct the values of a period. The values as received are kept in <variable>_raw."""
    fields = {"station": station, "variable": variable, "offset": offset, "gain": gain, "drift": drift}
    _send_period_edit(config_path, stream_name, start, end, action="correct", reason=reason, **fields)


@data_app.command("undo")
def undo_edit(
    config_path: ConfigArgument,
    edit_id: Annotated[int, typer.Argument(metavar="EDIT_ID", help="The id in `somstream export CONFIG edits`.")],
    reason: Annotated[str | None, typer.Option(help="Why the edit is undone.")] = None,
    stream_name: StreamOption = None,
) -> None:
    """Undo a flag, a correction, or the values that a file superseded."""
    send_command(config_path, stream_name, action="undo", edit_id=edit_id, reason=reason)


def _send_period_edit(config_path: Path, stream_name: str | None, start: str, end: str, **command_fields: Any) -> None:
    from somstream.core.periods import parse_period

    start_time, end_time = parse_period(start, end, prefix="--")
    send_command(config_path, stream_name, start=f"{start_time}Z", end=f"{end_time}Z", **command_fields)


@app.command("reprocess", rich_help_panel="Run")
def reprocess_results(
    config_path: ConfigArgument,
    start: Annotated[str | None, typer.Option(help="Replace only the results from this UTC day on.")] = None,
    stream_name: StreamOption = None,
) -> None:
    """Recompute a water stream's flags, classes, alerts and models under the present config."""
    from somstream.config import load_config
    from somstream.core.periods import format_utc_time, parse_period
    from somstream.runtime.reprocess import reprocess_stream

    start_time, _ = parse_period(start, None, prefix="--")
    config = load_config(config_path)
    stream_name, _ = config.get_stream(stream_name)
    with show_progress_bar("Reprocessing") as progress:
        summary = reprocess_stream(config, stream_name, progress, start_time)
    scope = "all results" if summary.start is None else f"the results from {format_utc_time(summary.start)}"
    print(f"{stream_name}: reprocessed {scope}. {summary.alert_changes}")
