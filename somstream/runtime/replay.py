"""Run files through a new pipeline into a temporary store, so that the output equals that of `export`."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from somstream.config import StreamConfig
from somstream.core.pipeline import Pipeline, ProgressCallback
from somstream.runtime.storage.database import open_scratch_database
from somstream.runtime.storage.store import ResultStore
from somstream.runtime.stream_types import get_stream_type

_MAX_PENDING_ROWS = 20_000


@contextmanager
def replay_files(
    stream_name: str,
    stream_config: StreamConfig,
    paths: Sequence[Path],
    scratch_directory: Path,
    progress: ProgressCallback,
    **input_options: Any,
) -> Iterator[tuple[Pipeline, ResultStore]]:
    """Yield the pipeline and its store after the last file. The store is under `scratch_directory` until exit.

    `input_options` are passed to the stream type's `replay_files`.
    """
    stream_type = get_stream_type(stream_config)
    pipeline = stream_type.open_pipeline(stream_name, stream_config)
    with (
        TemporaryDirectory(dir=scratch_directory, prefix=".replay-") as directory,
        closing(open_scratch_database(Path(directory, "store"))) as database,
    ):
        store = ResultStore(database)
        for output in stream_type.replay_files(
            stream_name, stream_config, paths, progress, pipeline, store, **input_options
        ):
            store.add_output(output)
            if store.pending_row_count >= _MAX_PENDING_ROWS:
                store.commit(offset=0, state=b"")
        store.commit(offset=0, state=b"")
        yield pipeline, store
