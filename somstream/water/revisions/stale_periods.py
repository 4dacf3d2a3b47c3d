"""The work list of revisions: for each series, the periods that are stale and how far their revision has come."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from somstream.core.checkpoint import CheckpointState, Codec
from somstream.water.transitions import AlertKey, AlertTransition

# Times in microseconds that precede and follow every reading.
MIN_TIME_US = -(2**61)
MAX_TIME_US = 2**61

_Run = TypeVar("_Run")


@dataclass
class RevisionRun:
    """A rerun of one series from a snapshot at `start_us`. It has processed the rows up to `cursor_us`."""

    start_us: int
    cursor_us: int
    state: str
    rows_since_snapshot: int = 0
    # They are applied together when the run ends, so the record of alerts is never half revised.
    transitions: list[AlertTransition] = field(default_factory=list)


@dataclass
class StaleSeries:
    """`periods` are the stale [start, end] times of a series in microseconds: inclusive, disjoint and sorted."""

    periods: list[list[int]] = field(default_factory=list)
    run: RevisionRun | None = None

    @property
    def next_time_us(self) -> int:
        return self.run.cursor_us + 1 if self.run else self.periods[0][0]

    def add_period(self, start_us: int, end_us: int) -> None:
        periods = [*self.periods, [start_us, end_us]]
        if self.run and start_us <= self.run.cursor_us:
            # The run starts again. It has replaced snapshots but not yet alerts, so its whole extent stays stale.
            periods.append([self.run.start_us + 1, self.run.cursor_us])
            self.run = None
        self.periods = merge_periods(periods)

    def overlaps_time(self, time_us: int) -> bool:
        """Return whether a stale period that has begun by `time_us` continues after it, or none has begun."""
        return time_us < self.periods[0][0] or any(start_us <= time_us < end_us for start_us, end_us in self.periods)

    def finish_run(self, end_us: int) -> None:
        self.periods = [period for period in self.periods if period[1] > end_us]
        self.run = None


def merge_periods(periods: list[list[int]]) -> list[list[int]]:
    merged: list[list[int]] = []
    for start_us, end_us in sorted(periods):
        if merged and start_us <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end_us)
        else:
            merged.append([start_us, end_us])
    return merged


def encode_run(run: Any) -> CheckpointState:
    """Return the state of a dataclass that has the field `transitions`."""
    transitions = [transition._asdict() | {"key": transition.key._asdict()} for transition in run.transitions]
    return vars(run) | {"transitions": transitions}


def decode_run(run_type: type[_Run], state: CheckpointState) -> _Run:
    transitions = [AlertTransition(**item | {"key": AlertKey(**item["key"])}) for item in state["transitions"]]
    return run_type(**state | {"transitions": transitions})


def _encode_stale_series(stale_series: dict[int, StaleSeries]) -> list[CheckpointState]:
    return [
        {"series_index": index, "periods": stale.periods, "run": stale.run and encode_run(stale.run)}
        for index, stale in sorted(stale_series.items())
    ]


def _decode_stale_series(items: list[CheckpointState], _current: Any) -> dict[int, StaleSeries]:
    return {
        item["series_index"]: StaleSeries(item["periods"], item["run"] and decode_run(RevisionRun, item["run"]))
        for item in items
    }


STALE_SERIES_CODEC = Codec(_encode_stale_series, _decode_stale_series)
