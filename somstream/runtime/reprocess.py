"""Recompute a stream's derived data beside the live stream, and then switch to it in one transaction.

The stored readings run through a new pipeline into a scratch store, while the daemon keeps working. Under the store's
write lock, the rows that arrived meanwhile follow, and the tables and the checkpoint are replaced. The daemon then
finds a new generation in the store, and loads that checkpoint. An interruption before the switch changes nothing.
"""

import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from somstream.config import Config
from somstream.core.errors import ConfigError, SomstreamError
from somstream.core.pipeline import PipelineOutput, ProgressCallback, Reprocessor
from somstream.core.table import TIME_DTYPE, build_tombstones, get_row_count
from somstream.runtime.engine import PipelineRunner
from somstream.runtime.export import open_current_store
from somstream.runtime.storage.database import Database, get_store_path, open_scratch_database
from somstream.runtime.storage.store import ResultStore
from somstream.runtime.storage.table_replacement import iter_results_written_after, replace_table
from somstream.runtime.stream_types import get_stream_type

_MAX_PENDING_ROWS = 20_000
# Earlier than every reading.
_MIN_TIME = np.datetime64("0001-01-01", "us")
_SWITCH_PROGRESS_FRACTION = 0.1


class ReprocessSummary(NamedTuple):
    """`start` is the time from which results were replaced, or None for all."""

    start: np.datetime64 | None
    alert_changes: str


def reprocess_stream(
    config: Config, stream_name: str, progress: ProgressCallback, start: np.datetime64 | None = None
) -> ReprocessSummary:
    """Replace the models, and the derived data from the UTC day of `start` on. Rolled-up days are final."""
    stream_config = config.streams[stream_name]
    open_reprocessor = getattr(get_stream_type(stream_config), "open_reprocessor", None)
    if open_reprocessor is None:
        raise ConfigError(f"{stream_name} is a {stream_config.kind} stream, which stores no input to reprocess.")
    database = open_current_store(config, stream_name).database
    with closing(database), _open_scratch_store(config, stream_name) as scratch_store:
        runner = PipelineRunner(config, stream_name, database)
        reprocessor: Reprocessor = open_reprocessor(stream_name, stream_config, runner.pipeline, time.time())
        read_offset = runner.store.max_visible_offset = runner.committed_offset
        for results, fraction_done in runner.store.iter_chunks("results"):
            _store_outputs(scratch_store, reprocessor.process_results(results, scratch_store))
            progress((1 - _SWITCH_PROGRESS_FRACTION) * fraction_done)
        # Catching up once without the lock keeps the locked part short.
        read_offset = _catch_up(database, read_offset, reprocessor, scratch_store)
        with database.begin_transaction():
            _catch_up(database, read_offset, reprocessor, scratch_store)
            summary = _switch_store(PipelineRunner(config, stream_name, database), reprocessor, scratch_store, start)
        progress(1)
        return summary


def _catch_up(database: Database, read_offset: int, reprocessor: Reprocessor, scratch_store: ResultStore) -> int:
    """Process the results that were committed after `read_offset`, and return the offset that has been reached."""
    committed_offset = database.get_committed_offset()
    for results in iter_results_written_after(database, read_offset, committed_offset):
        _store_outputs(scratch_store, reprocessor.process_results(results, scratch_store))
    return committed_offset


def _switch_store(
    runner: PipelineRunner, reprocessor: Reprocessor, scratch_store: ResultStore, requested_start: np.datetime64 | None
) -> ReprocessSummary:
    """Replace the tables and the state of `runner`. The caller holds a transaction."""
    store = runner.store
    offset = runner.committed_offset
    _store_outputs(scratch_store, reprocessor.apply_new_edits(runner.pipeline, store, scratch_store))
    scratch_store.commit(0, b"")
    start = _MIN_TIME if requested_start is None else requested_start.astype("datetime64[D]").astype(TIME_DTYPE)
    if rollup_range := store.get_time_range("rollups"):
        start = max(start, rollup_range[1] + np.timedelta64(1, "D"))

    alert_changes, output = reprocessor.transfer_state(runner.pipeline, store, scratch_store, start)
    for table_name in reprocessor.corrected_tables:
        if old_rows := store.get_rows_between(table_name, start):
            store.write_rows(table_name, build_tombstones(old_rows), offset)
        if new_rows := scratch_store.get_rows_between(table_name, start):
            store.write_rows(table_name, new_rows, offset)
    for table_name, table in output.tables.items():
        if get_row_count(table):
            store.write_rows(table_name, table, offset)
    for table_name in reprocessor.replaced_tables:
        replace_table(store, scratch_store, table_name, start, offset)
    runner.start_generation()
    return ReprocessSummary(None if start == _MIN_TIME else start, alert_changes)


def _store_outputs(store: ResultStore, outputs: Iterable[PipelineOutput]) -> None:
    for output in outputs:
        store.add_output(output)
        if store.pending_row_count >= _MAX_PENDING_ROWS:
            store.commit(0, b"")


@contextmanager
def _open_scratch_store(config: Config, stream_name: str) -> Iterator[ResultStore]:
    """Yield an empty store beside the live one. Its path is fixed, so that a killed run's file is removed."""
    directory = get_store_path(config, stream_name).with_suffix(".reprocess")
    try:
        held_lock = FileLock(f"{directory}.lock").acquire(0)
    except Timeout:
        raise SomstreamError(f"{stream_name} is already being reprocessed. Wait for that to finish.") from None
    with held_lock:
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(mode=0o700)
        try:
            with closing(open_scratch_database(Path(directory, "store"))) as database:
                yield ResultStore(database)
        finally:
            shutil.rmtree(directory)
