"""The `run`, `status`, `backup`, `restore` and `verify` subcommands, which operate the daemon."""

import json
import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from somstream.cli.common import ConfigArgument, StreamsOption, escape_unprintable, format_counts
from somstream.core.errors import SomstreamError
from somstream.core.score_text import format_score_lines

app = typer.Typer()

BackupDirectoryArgument = Annotated[Path, typer.Argument(help="The backup directory, with one file per stream.")]


class LogLevel(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


class LogFormat(StrEnum):
    text = "text"
    json = "json"


def require_daemon_platform() -> None:
    if sys.platform == "win32":
        raise SomstreamError("The daemon needs Linux or macOS. On Windows, run it in WSL or in a container.")


@app.command("run", rich_help_panel="Run")
def run_daemon(
    config_path: ConfigArgument,
    stream_names: StreamsOption = None,
    log_level: Annotated[
        LogLevel, typer.Option(envvar="SOMSTREAM_LOG_LEVEL", help="The lowest level to log.")
    ] = LogLevel.info,
    log_format: Annotated[
        LogFormat, typer.Option(envvar="SOMSTREAM_LOG_FORMAT", help="The format of log records.")
    ] = LogFormat.text,
    until_input_ends: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Run the daemon. SIGHUP reloads the config; SIGTERM or Ctrl-C stops it."""
    import asyncio

    from somstream.config import load_config
    from somstream.runtime.daemon import Daemon

    require_daemon_platform()
    daemon = Daemon(load_config(config_path), stream_names, log_level, log_format == LogFormat.json)
    asyncio.run(daemon.run(until_input_ends=until_input_ends))


@app.command("status", rich_help_panel="Run")
def show_status(
    config_path: ConfigArgument,
    stream_names: StreamsOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the full status as JSON.")] = False,
) -> None:
    """Show each stream's state, counters and problems."""
    from somstream.config import load_config
    from somstream.runtime.mqtt.status import get_stream_status

    config = load_config(config_path)
    status_by_stream = {name: get_stream_status(config, name) for name in config.get_stream_names(stream_names)}
    if as_json:
        print(json.dumps(status_by_stream, indent=2))
        return
    for stream_name, status in status_by_stream.items():
        print(f"{stream_name}: {status['state']}")
        print(f"  {format_counts(status.get('counts', {}))}")
        for line in _iter_status_details(status):
            print(f"  {escape_unprintable(line)}")


@app.command("backup", rich_help_panel="Run")
def backup_streams(
    config_path: ConfigArgument, directory: BackupDirectoryArgument, stream_names: StreamsOption = None
) -> None:
    """Copy each stream's store into a directory, even while the daemon runs."""
    from somstream.config import load_config
    from somstream.runtime.storage.backup import create_backup

    config = load_config(config_path)
    for stream_name in config.get_stream_names(stream_names):
        backup_path = create_backup(config, stream_name, directory)
        print(f"{stream_name}: saved to {backup_path}")


@app.command("restore", rich_help_panel="Run")
def restore_streams(
    config_path: ConfigArgument, directory: BackupDirectoryArgument, stream_names: StreamsOption = None
) -> None:
    """Restore a backup, even while the daemon runs. The replaced store is kept in the same directory."""
    from somstream.config import load_config
    from somstream.runtime.storage.backup import restore_backup

    config = load_config(config_path)
    for stream_name in config.get_stream_names(stream_names):
        restore_backup(config, stream_name, directory / f"{stream_name}.sqlite")
        print(f"{stream_name}: restored from {directory}")


@app.command("verify", rich_help_panel="Run")
def verify_streams(
    config_path: ConfigArgument,
    stream_names: StreamsOption = None,
    repair: Annotated[bool, typer.Option("--repair", help="Rebuild a damaged store from its intact rows.")] = False,
    backup_directory: Annotated[
        Path | None, typer.Option("--backup", help="With --repair, refill lost periods from this backup directory.")
    ] = None,
) -> None:
    """Check each store for damage, even while the daemon runs. The exit status is 1 if damage remains."""
    from contextlib import closing

    from somstream.config import load_config
    from somstream.runtime.storage.chunks import get_lost_chunks
    from somstream.runtime.storage.database import get_store_path, open_existing_database
    from somstream.runtime.storage.end_marker import find_lost_end
    from somstream.runtime.storage.repair import request_repair
    from somstream.runtime.storage.verification import verify_store

    if backup_directory and not repair:
        raise typer.BadParameter("--backup needs --repair.")
    config = load_config(config_path)
    damaged_streams = []
    for stream_name in config.get_stream_names(stream_names):
        store_path = get_store_path(config, stream_name)
        backup_path = backup_directory / store_path.name if backup_directory else None
        if backup_path and not backup_path.is_file():
            raise SomstreamError(f"There is no backup {backup_path}.")
        if not store_path.exists():
            print(f"{stream_name}: nothing is stored yet")
            continue
        report = verify_store(store_path)
        print(f"{stream_name}: {'damaged' if report.problems else 'intact'}")
        for line in report.format_lines():
            print(f"  {escape_unprintable(line)}")
        if repair and (report.problems or backup_path):
            request_repair(config, stream_name, backup_path)
            if any(chunk.table_name == "results" for chunk in report.lost_chunks):
                print("  readings that only the journal held are processed again, so their learned columns may differ")
            report = verify_store(store_path)
            print(f"{stream_name}: {'the repair failed; see the log' if report.problems else 'repaired'}")
        if report.problems:
            damaged_streams.append(stream_name)
            continue
        with closing(open_existing_database(config, stream_name)) as database:
            if description := find_lost_end(database):
                print(f"  {description}")
            lost_chunks = get_lost_chunks(database)
        for chunk in lost_chunks:
            print(f"  lost to earlier damage: {escape_unprintable(chunk.format_period())}")
        if lost_chunks and not backup_path:
            print("  --repair --backup DIRECTORY refills what a backup holds of these periods")
    if damaged_streams:
        raise SomstreamError(
            f"Damaged: {', '.join(damaged_streams)}. Run `somstream verify {config_path} --repair --backup DIRECTORY`."
        )


def _iter_status_details(status: dict[str, Any]) -> Iterator[str]:
    if status.get("verdict"):
        yield status["verdict"]
    if status.get("frozen"):
        yield "learning is frozen"
    if status.get("busy_s"):
        yield f"one batch has taken {status['busy_s']} s so far. New input is journaled, and is processed after it"
    if status.get("backlog"):
        yield f"{status['backlog']} messages are journaled and not yet processed"
    for sink in status.get("undelivered", []):
        yield f"still to deliver to {sink}"
    yield from format_score_lines(status.get("scores", {}))
    for warning in status.get("broker_warnings", []):
        yield f"warning: {warning}"
    for problem in status.get("problems", []):
        yield f"problem: {problem}"
