"""Export stored tables as CSV or to InfluxDB, from a store that has caught up with its journal."""

import time
from typing import IO

import numpy as np

from somstream.config import Config
from somstream.core.errors import ConfigError, SomstreamError
from somstream.core.pipeline import ProgressCallback
from somstream.core.table import get_row_count
from somstream.files.tables.serializers import serialize_csv, serialize_csv_line
from somstream.runtime.engine import PipelineRunner
from somstream.runtime.selection import TableSelection
from somstream.runtime.sinks.influxdb import InfluxSink, RejectedPoints
from somstream.runtime.sinks.outbox import RetryableError
from somstream.runtime.storage.database import StreamLockedError, lock_stream, open_existing_database
from somstream.runtime.storage.journal import Journal
from somstream.runtime.storage.store import ResultStore
from somstream.runtime.storage.verification import check_chunk_index

_PROGRESS_TIMEOUT_S = 60
# Late input may never pause, so the wait for revisions is limited.
_REVISION_TIMEOUT_S = 45
_POLL_INTERVAL_S = 0.05


def open_current_store(config: Config, stream_name: str) -> ResultStore:
    """Return the store once it holds the results of every message that is journaled at the time of the call.

    That includes the revisions that they cause. If a daemon runs the stream, wait for it. Otherwise process the
    backlog in this process.
    """
    database = open_existing_database(config, stream_name)
    target_offset = Journal(database).get_backlog_end_offset()
    previous_offset = -1
    deadline = 0.0
    revision_deadline = time.monotonic() + _REVISION_TIMEOUT_S
    while (committed_offset := database.get_committed_offset()) < target_offset or (
        time.monotonic() < revision_deadline and Journal(database).has_revision_step_after(committed_offset)
    ):
        try:
            with lock_stream(config, stream_name):
                runner = PipelineRunner(config, stream_name, database)
                while runner.process_next_batch():
                    runner.commit()
        except StreamLockedError:
            if committed_offset > previous_offset:
                previous_offset = committed_offset
                deadline = time.monotonic() + _PROGRESS_TIMEOUT_S
            if time.monotonic() > deadline:
                raise SomstreamError(
                    f"{stream_name} has stored no results for {_PROGRESS_TIMEOUT_S} s, with "
                    f"{target_offset - committed_offset:,} messages pending. See `somstream status {config.path}`."
                ) from None
            time.sleep(_POLL_INTERVAL_S)
    check_chunk_index(database)
    return ResultStore(database)


def write_table(store: ResultStore, table_name: str, file: IO[bytes], progress: ProgressCallback) -> int:
    """Write a whole table as CSV, and return its row count."""
    return write_csv(TableSelection(store, table_name), file, progress)


def write_csv(selection: TableSelection, file: IO[bytes], progress: ProgressCallback) -> int:
    """Write the selected rows as CSV, and return their number."""
    column_names = list(selection.get_dtypes())
    file.write(serialize_csv_line(column_names))
    row_count = 0
    for chunk in selection.iter_chunks(progress):
        file.write(serialize_csv(chunk))
        row_count += len(chunk[column_names[0]])
    return row_count


def backfill_influxdb(
    config: Config,
    stream_name: str,
    store: ResultStore,
    progress: ProgressCallback,
    start: np.datetime64 | None,
    end: np.datetime64 | None,
) -> int:
    """Write every table to InfluxDB again, for a new or emptied database. Return the number of points."""
    if not config.influxdb:
        raise ConfigError(f"{config.path}: there is no [influxdb] section to export to. Add one.")
    sink = InfluxSink(config.influxdb, stream_name)
    point_count = 0
    failures: list[RejectedPoints] = []
    for table_name in store.get_table_names():
        for chunk, fraction_done in store.iter_chunks(table_name, start, end):
            try:
                failures += sink.write_tables({table_name: chunk})
            except RetryableError as error:
                raise SomstreamError(f"{sink.label}: {error}. It is safe to run the export again.") from None
            point_count += get_row_count(chunk)
            progress(fraction_done)
    if failures:
        rejected_count = sum(failure.point_count for failure in failures)
        raise SomstreamError(
            f"{sink.label} rejected {rejected_count} of {point_count} points. "
            f"First failure: {failures[0].rejection.reason}"
        )
    return point_count
