"""The mean, minimum or maximum of a variable over a trailing window, for rules as regulations state them.

A window is kept as a ring of time bins, so its state has a fixed size and depends only on the readings in it. The
oldest bin, which the window covers in part, counts in proportion for the mean, and in full for the extremes.
"""

from collections.abc import Sequence
from datetime import datetime, tzinfo
from typing import Any, NamedTuple

import numpy as np

from somstream.core.checkpoint import Checkpointable, CheckpointState, StateTable, create_state_record
from somstream.core.jit import compile_in_place_kernel, compile_subroutine
from somstream.core.time_units import SECONDS_PER_HOUR

STATISTICS = ("mean", "min", "max")
_BINS_PER_WINDOW = 96
_RING_SIZE = _BINS_PER_WINDOW + 1
# A shorter interval, as a fraction of the window, is never a gap: a sensor may report less often than its station.
_MIN_GAP_FRACTION = 1 / 24

# `number` is the bin's start divided by its duration. `covered_s` is the time that its values represent.
_BIN_STATE = create_state_record(
    number=-np.inf, count=0, total=0.0, minimum=np.inf, maximum=-np.inf, covered_s=0.0, last_time_s=-np.inf
)


class Window(NamedTuple):
    variable: str
    duration_h: float


class WindowStatistics(Checkpointable):
    STATE = {"bins": "_bins"}

    def __init__(self, windows: Sequence[Window]) -> None:
        self._windows = list(dict.fromkeys(windows))
        names = [f"{variable}/{hours:g}/{index}" for variable, hours in self._windows for index in range(_RING_SIZE)]
        self._bins = StateTable(_BIN_STATE, names)

    def load_state(self, state: CheckpointState | None) -> None:
        if state is not None:
            super().load_state(state)

    def update_window(
        self, window: Window, event_times: np.ndarray, series_count: int, values: np.ndarray, is_merged: np.ndarray
    ) -> np.ndarray:
        """Add `values` (rows,), and return for each row the `STATISTICS` and the covered fraction: shape (rows, 4).

        The result is NaN for a row that is late or has no value. Call this once for each window and row.
        """
        results = np.full((len(values), len(STATISTICS) + 1), np.nan)
        _update_window(
            self._bins.ensure_row_count(series_count),
            self._windows.index(window) * _RING_SIZE,
            window.duration_h * SECONDS_PER_HOUR,
            event_times,
            np.ascontiguousarray(values),
            np.ascontiguousarray(is_merged),
            results,
        )
        return results


def compute_local_months(times: np.ndarray, zone: tzinfo) -> np.ndarray:
    """Return the month in `zone`, from 1 to 12, of each UTC datetime in `times`."""
    utc_months = np.unique(times.astype("datetime64[M]").view(np.int64))
    months = np.unique(np.concatenate([utc_months - 1, utc_months, utc_months + 1]))
    starts_s = [datetime(1970 + month // 12, month % 12 + 1, 1, tzinfo=zone).timestamp() for month in months.tolist()]
    return months[np.searchsorted(starts_s, times.view(np.int64) / 1e6, "right") - 1] % 12 + 1


@compile_in_place_kernel
def _update_window(
    all_bins: Any,
    first_column: int,
    window_s: float,
    event_times: Any,
    values: np.ndarray,
    is_merged: np.ndarray,
    results: np.ndarray,
) -> None:
    for row in range(len(event_times)):
        event = event_times[row]
        value = values[row]
        if np.isnan(value) or event.interval_s < 0 or is_merged[row]:
            continue
        bins = all_bins[event.series_index, first_column : first_column + _RING_SIZE]
        interval_s = event.time_s - _get_previous_time_s(bins, event.time_s)
        position = event.time_s / window_s * _BINS_PER_WINDOW
        number = np.floor(position)
        current = bins[int(number) % _RING_SIZE]
        if current.number != number:
            current.number = number
            current.count = 0
            current.total = 0.0
            current.minimum = np.inf
            current.maximum = -np.inf
            current.covered_s = 0.0
        current.count += 1
        current.total += value
        current.minimum = min(current.minimum, value)
        current.maximum = max(current.maximum, value)
        current.last_time_s = event.time_s
        # A value represents the time since the previous one, unless that is a gap.
        if interval_s <= min(max(event.gap_timeout_s, _MIN_GAP_FRACTION * window_s), window_s / 2):
            current.covered_s += interval_s
        _summarize_bins(bins, position, window_s, results[row])


@compile_subroutine
def _get_previous_time_s(bins: Any, time_s: float) -> float:
    previous_time_s = -np.inf
    for index in range(len(bins)):
        if previous_time_s < bins[index].last_time_s <= time_s:
            previous_time_s = bins[index].last_time_s
    return previous_time_s


@compile_subroutine
def _summarize_bins(bins: Any, position: float, window_s: float, result: np.ndarray) -> None:
    count = 0.0
    total = 0.0
    minimum = np.inf
    maximum = -np.inf
    covered_s = 0.0
    for index in range(len(bins)):
        item = bins[index]
        weight = min(item.number + 1 - (position - _BINS_PER_WINDOW), 1.0)
        if weight > 0 and item.number <= position:
            count += weight * item.count
            total += weight * item.total
            covered_s += weight * item.covered_s
            minimum = min(minimum, item.minimum)
            maximum = max(maximum, item.maximum)
    result[0] = total / count
    result[1] = minimum
    result[2] = maximum
    result[3] = min(covered_s / window_s, 1.0)
