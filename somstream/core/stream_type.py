"""What the runtime and the command line require of a stream type.

A stream type is a package with two modules:

- `stream` implements `StreamType`. It may import NumPy and Numba, so the supervising process never loads it.
- `traits` defines `TRAITS`, a `StreamTraits`. It imports nothing heavy, so any process may load it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import numpy as np

    from somstream.core.pipeline import (
        HistoryReader,
        MessageBatch,
        OutgoingMessage,
        Pipeline,
        PipelineOutput,
        ProgressCallback,
        RejectedInput,
    )

# Called with a topic and a payload. Returns the stations for which the message holds readings.
StationReader = Callable[[str, bytes], set[str]]
# Called with the pipeline, its history, the output path, the variable and the time (None for the current field).
FieldExporter = Callable[[Any, "HistoryReader", Path, str | None, "np.datetime64 | None"], None]
# Called with the stream's config, its store and a `SeriesQuery`. Returns a `HistoryView`.
SeriesReader = Callable[[Any, Any, Any], dict[str, Any]]
# Called with a table that has `time`, `station` and `depth`. Returns a mask of its rows.
RowSelector = Callable[[dict[str, "np.ndarray"]], "np.ndarray"]


class StreamType(Protocol):
    """The functions of `water/stream.py` and `meg/stream.py`, which do all of a stream type's file I/O."""

    def open_pipeline(self, name: str, config: Any) -> "Pipeline":
        """Return a new pipeline, initialized from the model file of `config` if it names one."""

    def read_messages(
        self, name: str, config: Any, files: Sequence[Path], progress: "ProgressCallback", *, paced: bool
    ) -> Iterator["OutgoingMessage | RejectedInput"]:
        """Yield files as messages in time order. Unless `paced`, one message may span a long period."""

    def replay_files(
        self,
        name: str,
        config: Any,
        files: Sequence[Path],
        progress: "ProgressCallback",
        pipeline: Any,
        history: "HistoryReader",
    ) -> Iterator["PipelineOutput"]:
        """Run files through `pipeline`. The caller adds each output to `history` before it requests the next."""

    def save_model(self, pipeline: Any, path: Path) -> None:
        """Write the model of `pipeline` to a model file."""


@dataclass(frozen=True)
class RollupColumns:
    """The columns by which retention summarizes one day of results.

    Attributes
    ----------
    group_columns
        A rollup has one row for each combination of these columns. Those that the results lack are skipped.
    class_column
        The rows of each class in this column are counted.
    flag_suffix, failed_flag
        A value of column `x` is excluded if column `x + flag_suffix` equals `failed_flag`. None excludes nothing.
    snapshot_table
        A table of states from which the results are recomputed, or "". Of its rows before the oldest result, only the
        last under each key is needed.
    """

    group_columns: tuple[str, ...]
    class_column: str
    flag_suffix: str = ""
    failed_flag: int | None = None
    snapshot_table: str = ""


@dataclass(frozen=True)
class StreamTraits:
    """The properties of a stream type that are needed without a pipeline.

    Attributes
    ----------
    rollup_columns
        How retention summarizes old results.
    metadata_topic_suffixes
        Input topics whose retained message is journaled again on every subscription. On any other topic, a retained
        message that is already in the journal is skipped.
    create_station_reader
        Called with the stream's name and config, to authorize users who are restricted to certain stations. If None,
        such users may not publish to the stream.
    export_field
        Writes an interpolated field to a file. None if the stream type has no fields.
    read_series
        Answers a `series` query. None if the stream type has no stations.
    extract_input
        Called with the stream's name and config, journaled messages and a `RowSelector`. Returns new messages that hold
        only the selected readings. None if the stream type cannot process input a second time.
    batch_interval_s
        The shortest time between two batches of input. A longer one saves CPU time, and delays results by as much.
        `BatchPacer` lengthens it under a heavy load.
    """

    rollup_columns: RollupColumns
    metadata_topic_suffixes: tuple[str, ...] = ()
    create_station_reader: Callable[[str, Any], StationReader] | None = None
    export_field: FieldExporter | None = None
    read_series: SeriesReader | None = None
    extract_input: Callable[[str, Any, "MessageBatch", RowSelector], list["OutgoingMessage"]] | None = None
    batch_interval_s: float = 0.0
