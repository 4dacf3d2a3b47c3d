"""Stage 3: the watermark and the reporting interval of each series, from the times of its own readings alone.

A reading older than its series' watermark is late. `stream_clock` relates the series to each other and to the wall
clock. Times are Unix seconds.
"""

from typing import Any

import numpy as np

from somstream.core.checkpoint import Checkpointable, StateTable, create_state_record
from somstream.core.jit import compile_in_place_kernel
from somstream.core.time_units import SECONDS_PER_HOUR
from somstream.water.batch import ReadingBatch
from somstream.water.config.stream import WaterConfig
from somstream.water.intervals import INTERVAL_ESTIMATE_FIELDS, compute_gap_timeout, update_interval_estimate

_MAX_HIGH_FREQUENCY_INTERVAL_S = 6 * SECONDS_PER_HOUR

# The timing of one row. Watermarks and the age include that row.
EVENT_TIME_DTYPE = np.dtype(
    [
        ("series_index", np.int64),
        ("time_s", np.float64),
        ("series_watermark_s", np.float64),
        # A survey sample or a reading without a time of day. It fires an alert without a hold.
        ("is_discrete_sample", np.bool_),
        # The time since the previous series watermark: negative for a late row, infinite for the first row.
        ("interval_s", np.float64),
        ("gap_timeout_s", np.float64),
        ("is_high_frequency", np.bool_),
        # `StreamClock` sets the remaining fields when the row arrives. In a revision they are 0, except that
        # `station_time_s` is the series' watermark.
        ("station_id", np.int64),
        # The time that the station's clock shows. A row before it does not describe the present.
        ("station_time_s", np.float64),
        # The station's clock was ahead, and this row has set it back.
        ("is_clock_corrected", np.bool_),
        # The row's time is after its arrival time.
        ("is_future", np.bool_),
        # The row is in the future, or after the stream's watermark.
        ("is_ahead", np.bool_),
        # The row is ahead, although another station has reported at the watermark since this one last did.
        ("is_contradicted", np.bool_),
        # How long the station usually buffers a reading before it uploads it.
        ("upload_delay_s", np.float64),
        ("stream_watermark_s", np.float64),
        ("stream_age_s", np.float64),
    ],
    align=True,
)

_SERIES_STATE = create_state_record(watermark_s=-np.inf, **INTERVAL_ESTIMATE_FIELDS)


class EventTimeTracker(Checkpointable):
    STATE = {"series_states": "_series_states"}

    def __init__(self, config: WaterConfig) -> None:
        self._timeout_intervals = float(config.alerts.silence.intervals)
        self._min_timeout_s = config.alerts.silence.at_least_h * SECONDS_PER_HOUR
        self._is_survey = config.sampling == "survey"
        self._series_states = StateTable(_SERIES_STATE)

    def assign_event_times(self, batch: ReadingBatch) -> None:
        """Set `batch.event_times`, and count the late rows."""
        batch.event_times = np.zeros(len(batch.times_s), EVENT_TIME_DTYPE)
        batch.counts["late"] = _assign_event_times(
            self._series_states.ensure_row_count(batch.series_count),
            batch.times_s,
            batch.series_indices,
            batch.readings.date_only,
            self._timeout_intervals,
            self._min_timeout_s,
            self._is_survey,
            batch.event_times,
        )


@compile_in_place_kernel
def _assign_event_times(
    series_states: Any,
    times_s: np.ndarray,
    series_indices: np.ndarray,
    is_date_only: np.ndarray,
    timeout_intervals: float,
    min_timeout_s: float,
    is_survey: bool,
    event_times: Any,
) -> int:
    """Fill `event_times` and return the number of late rows."""
    late_count = 0
    for row in range(len(times_s)):
        series = series_states[series_indices[row], 0]
        event = event_times[row]
        event.series_index = series_indices[row]
        event.time_s = times_s[row]
        event.is_discrete_sample = is_survey or is_date_only[row]
        event.interval_s = event.time_s - series.watermark_s
        event.gap_timeout_s = compute_gap_timeout(series, timeout_intervals, min_timeout_s)
        if event.interval_s > 0:
            series.watermark_s = event.time_s
            update_interval_estimate(series, event.interval_s, event.is_discrete_sample)
        late_count += event.interval_s < 0
        event.series_watermark_s = series.watermark_s
        event.station_time_s = series.watermark_s
        event.is_high_frequency = (
            series.interval_count > 0
            and series.typical_interval_s <= _MAX_HIGH_FREQUENCY_INTERVAL_S
            and not event.is_discrete_sample
        )
    return late_count
