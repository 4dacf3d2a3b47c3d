"""The `--events` option, and the files that `replay` and `report` write only for a MEG stream."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from somstream.core.errors import ConfigError, InputError

if TYPE_CHECKING:
    from somstream.config import Config, StreamConfig
    from somstream.core.pipeline import HistoryReader, ProgressCallback

EventsOption = Annotated[
    list[Path] | None,
    typer.Option("--events", exists=True, dir_okay=False, help="MEG only: an MNE or BIDS event file, for each FILE."),
]


def build_event_options(stream_config: "StreamConfig", event_paths: list[Path] | None) -> dict[str, Any]:
    """Return the keyword arguments that pass `--events` to the stream type's `read_messages` or `replay_files`."""
    if event_paths and stream_config.kind != "meg":
        raise ConfigError(f"--events: the stream's kind is {stream_config.kind}; only a MEG stream has events.")
    return {"event_paths": event_paths} if event_paths else {}


def write_stored_session_report(config: "Config", stream_name: str, report_path: Path) -> None:
    """Write the report on what a live stream has stored, as of its last checkpoint."""
    from somstream.meg.pipeline import MegPipeline
    from somstream.offline.reports.meg_report import write_meg_report
    from somstream.runtime.engine import PipelineRunner
    from somstream.runtime.storage.database import open_existing_database

    runner = PipelineRunner(config, stream_name, open_existing_database(config, stream_name))
    assert isinstance(runner.pipeline, MegPipeline)
    # Earlier rows are those of a model that has been reset or replaced.
    trial_count = runner.pipeline.model_manager.predicted_count
    results = {name: column[-trial_count:] for name, column in runner.store.get_rows_between("results").items()}
    if not results or not trial_count:
        raise InputError(f"{stream_name} has no trial to report on.")
    report_path.parent.mkdir(parents=True, exist_ok=True)
    write_meg_report(stream_name, runner.pipeline, results, None, report_path, has_raw_signal=False)


def write_session_files(
    stream_name: str,
    pipeline: Any,
    history: "HistoryReader",
    input_paths: Sequence[Path],
    event_paths: Sequence[Path],
    output_directory: Path,
    progress: "ProgressCallback",
) -> list[str]:
    """Write `report.html` and `model.som` for a finished replay, and return the lines to print."""
    from somstream.meg.eye_control import run_eye_control
    from somstream.meg.stream import save_model
    from somstream.offline.reports.meg_report import write_meg_report

    report_path = output_directory / "report.html"
    model_path = output_directory / "model.som"
    results = history.get_rows_between("results")
    if not results:
        report_path.unlink(missing_ok=True)
        return []
    config = pipeline.model_manager.config
    eye_control = run_eye_control(config, pipeline, input_paths, event_paths, history, progress)
    write_meg_report(stream_name, pipeline, results, eye_control, report_path, has_raw_signal=True)
    lines = [eye_control.warning or eye_control.summary] if eye_control else []
    if not (pipeline.get_status()["learned"] or config.model.file):
        return [*lines, f"Wrote {report_path}. No trial was learned, so {model_path} was not written."]
    save_model(pipeline, model_path)
    return [*lines, f"Wrote {report_path} and {model_path}."]
