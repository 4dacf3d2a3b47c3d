"""The contract between the runtime and a pipeline. `stream_type.py` has the rest of a stream type's interface.

A pipeline has no clock, thread or I/O. Three invariants hold for its tables and its state: live equals replay; batch
boundaries change nothing; loading a state equals an uninterrupted run. Requesting views changes neither.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from somstream.core.checkpoint import CheckpointState
from somstream.core.commands import Command
from somstream.core.table import Table

View = dict[str, Any]
ViewRenderer = Callable[[], dict[str, View]]
# Called with the fraction done, from 0 to 1.
ProgressCallback = Callable[[float], None]

# The logger on which a stream reports, at level INFO, what became of the rows and columns of its files.
INPUT_SUMMARY_LOGGER = "somstream.input_summary"


class MessageBatch(NamedTuple):
    """Journaled messages in order of arrival, as columns. `received` is in Unix seconds."""

    topics: Sequence[str]
    payloads: Sequence[bytes]
    received: Sequence[float]


class OutgoingMessage(NamedTuple):
    """A message as an instrument would send it. `time` is in seconds on the data's own clock, for rate control."""

    time: float
    topic: str
    payload: bytes
    retain: bool = False


class RejectedInput(NamedTuple):
    """Input that could not be used. `source` is a topic, or a file and line."""

    source: str
    reason: str
    raw: bytes


class CommandResult(NamedTuple):
    """The `outcome` of a command is a sentence, which gives the cause if it was refused."""

    command: Command
    arrival_time: float
    outcome: str
    is_refused: bool = False


@dataclass
class PipelineOutput:
    """The output of one pipeline call: rows by table name, rejected input, and increments of the stream's counters."""

    tables: dict[str, Table] = field(default_factory=dict)
    rejected: list[RejectedInput] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    # The Unix time at which the pipeline needs a tick, if that cannot wait for the regular one.
    next_tick_s: float = float("inf")
    command_results: Sequence[CommandResult] = ()


class HistoryReader(Protocol):
    """Read access to the output of all earlier pipeline calls. An empty table is `{}`."""

    def get_results_at(self, times: np.ndarray) -> Table:
        """Return the latest result under each key whose time is in `times`."""

    def get_rows_between(
        self,
        table: str,
        start: np.datetime64 | None = None,
        end: np.datetime64 | None = None,
        *,
        stations: Collection[str] = (),
    ) -> Table:
        """Return the rows with `start <= time <= end`, in time order. With `stations`, return only their rows."""

    def find_page_boundary(
        self, table_name: str, time: np.datetime64, row_count: int, *, reverse: bool = False
    ) -> np.datetime64 | None:
        """Return the end of the UTC day up to which about `row_count` rows follow `time`, or None if fewer do.

        With `reverse`, return the start of such a day before `time`. The result depends only on the rows that were
        added, and not on when they were committed.
        """

    def iter_chunks(self, name: str) -> Iterator[tuple[Table, float]]:
        """Yield a whole table in time order, in chunks of bounded size, each with the fraction done."""

    def get_counters(self) -> dict[str, int]: ...


class Pipeline(Protocol):
    def process_messages(self, messages: MessageBatch, history: HistoryReader) -> PipelineOutput:
        """Process a batch of input. Invalid input goes to `PipelineOutput.rejected` and never raises."""

    def handle_tick(self, now: float, *, is_starting: bool = False) -> PipelineOutput:
        """Advance the wall clock to `now`, in Unix seconds. A tick is journaled about once a minute.

        Ticks let no-data rules fire when nothing arrives. With `is_starting` no rule is evaluated, because messages
        sent while the stream was down may still be queued at the broker.
        """

    def execute_command(self, command: Command, now: float) -> tuple[str, PipelineOutput]:
        """Return a sentence that describes the outcome, and the output. `InputError` means that nothing changed."""

    def get_time_to_next_result_s(self) -> float:
        """Return the time until a latency-critical result is due, or infinity. Background tasks avoid that moment."""

    def get_changed_views(self, *, include_unchanged: bool = False) -> dict[str, View]:
        """Return the retained views that changed since the last call, by topic, such as `map` or `bay`."""

    def create_view_renderer(self, *, include_unchanged: bool = False) -> ViewRenderer | None:
        """Return a function that builds the changed views that are slow to build. It may run on another thread."""

    def get_views_at(self, history: HistoryReader, time: np.datetime64) -> dict[str, View]:
        """Return the views that can be rebuilt for a past time."""

    def get_status(self) -> dict[str, Any]:
        """Return a small, JSON-serializable summary."""

    def get_state(self) -> CheckpointState:
        """Return the complete state with its `version`, for `packing.pack`. It may share arrays with the pipeline."""

    def load_state(self, state: CheckpointState) -> None:
        """Adapt `state` to the current config and load it, or raise `ConfigError` naming the conflicting setting."""


@runtime_checkable
class RevisablePipeline(Protocol):
    """A pipeline that corrects its stored output after late input and edits. It has these methods in addition."""

    def has_stale_results(self) -> bool:
        """Return whether `revise_next_page` has work to do."""

    def revise_next_page(self, history: HistoryReader) -> PipelineOutput:
        """Do a bounded part of the pending revisions. Each call is journaled, so that a restart repeats it."""

    def execute_edit(self, command: Command, now: float, history: HistoryReader) -> PipelineOutput:
        """Start a command that changes stored values. Its result is in this output, or in one of `revise_next_page`."""

    def apply_config_changes(self) -> None:
        """Mark the stored results that the config makes stale. Call this after the journal has been replayed."""

    def load_state_without_model(self, state: CheckpointState) -> None:
        """Like `load_state` on a new pipeline, but keep the untrained model. Alerts and edits are loaded."""


class Reprocessor(Protocol):
    """A new pipeline for stored results. `history` is its own output, and `live_history` that of the stream.

    Attributes
    ----------
    replaced_tables
        The large tables, whose stored chunks are exchanged.
    corrected_tables
        The small tables, whose rows are deleted by tombstones, so that sinks see the deletion.
    """

    replaced_tables: tuple[str, ...]
    corrected_tables: tuple[str, ...]

    def process_results(self, results: Table, history: HistoryReader) -> Iterator[PipelineOutput]:
        """Recompute stored rows. The caller adds each output to `history` before it requests the next."""

    def apply_new_edits(
        self, live_pipeline: Any, live_history: HistoryReader, history: HistoryReader
    ) -> Iterator[PipelineOutput]:
        """Apply the edits that the stream has received since the start."""

    def transfer_state(
        self, live_pipeline: Any, live_history: HistoryReader, history: HistoryReader, start: np.datetime64
    ) -> tuple[str, PipelineOutput]:
        """Load the new state into `live_pipeline`. Return a summary, and the changes to its alerts from `start` on."""
