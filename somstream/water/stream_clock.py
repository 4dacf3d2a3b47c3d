"""The one clock of a stream, which the rules and the fields share. It follows the readings in order of arrival.

The *watermark* is the stream's present time. These invariants hold:

- It never passes the arrival time of the reading that moves it.
- A regular interval of any station advances it by that interval. A jump advances it only once it is confirmed, by the
  arrival time or by a majority of the active stations. Until then the station has a *lead*.
- It moves back only if a majority of the active stations lag, and never past a time that an arrival has confirmed.

Nothing here affects flags or threshold alerts, which depend only on the readings of their series. Times are Unix
seconds.
"""

from typing import Any

import numpy as np

from somstream.core.checkpoint import Checkpointable, StateTable, create_state_record
from somstream.core.jit import compile_in_place_kernel, compile_subroutine
from somstream.core.time_units import SECONDS_PER_DAY, SECONDS_PER_HOUR
from somstream.water.batch import ReadingBatch
from somstream.water.series import SeriesRegistry

# Two clocks that differ by at most this agree.
CLOCK_TOLERANCE_S = SECONDS_PER_HOUR / 2
# In a stream without a high-frequency station, only a longer jump needs confirmation.
_MAX_SURVEY_INTERVAL_S = 400 * SECONDS_PER_DAY
# After more readings than this, a return to the time before a jump is a backlog and not a clock correction.
_MAX_GLITCH_READING_COUNT = 24
# A first reading that is older than this comes from an archive, and does not indicate an upload schedule.
_MAX_FIRST_UPLOAD_DELAY_S = 26 * SECONDS_PER_HOUR
# A vote scans all stations, so in a large stream it is not held at every dissenting row.
_VOTERS_PER_DISSENTING_ROW = 64
_MAX_AGE_INCREMENT_S = 62 * SECONDS_PER_DAY

_STATION_STATE = create_state_record(
    time_s=-np.inf,
    # The difference from the watermark at the last row: positive for a lead, negative for a lag, 0 if they agree.
    offset_s=0.0,
    time_before_jump_s=-np.inf,
    readings_since_jump=0,
    # The station votes for this time until the stream has the age `expiry_age_s`.
    vote_time_s=-np.inf,
    expiry_age_s=-np.inf,
    # The stream's age and `agreeing_row_count`, and the arrival time, at the last row that advanced `time_s`.
    age_s=0.0,
    agreeing_row_count=0,
    arrival_s=np.nan,
    # How long the station buffered its readings before each of its last three uploads, newest first.
    upload_delay_1_s=np.nan,
    upload_delay_2_s=np.nan,
    upload_delay_3_s=np.nan,
)
_STREAM_STATE = create_state_record(
    watermark_s=-np.inf,
    # The total time observed, which never decreases.
    age_s=0.0,
    # The newest watermark that agreed with an arrival time, and the newest that a high-frequency station agreed with.
    confirmed_time_s=-np.inf,
    high_frequency_time_s=-np.inf,
    agreeing_row_count=0,
    dissenting_rows_until_vote=0,
)


class StreamClock(Checkpointable):
    """A station's state is in the row of its first series, whose index is the station's id."""

    STATE = {"station_states": "_station_states", "stream_state": "_stream_state"}

    def __init__(self, series_registry: SeriesRegistry) -> None:
        self._series_registry = series_registry
        self._station_states = StateTable(_STATION_STATE)
        self._stream_state = _STREAM_STATE.copy()

    @property
    def watermark_s(self) -> float:
        return float(self._stream_state["watermark_s"][0])

    @property
    def newest_time_s(self) -> float:
        """The newest time of any station, even if it is unconfirmed, but not after its arrival time."""
        stations = self._station_states.rows
        return float(np.fmin(stations["time_s"], stations["arrival_s"]).max(initial=self.watermark_s))

    def assign_clock_times(self, batch: ReadingBatch) -> None:
        """Set the fields of `batch.event_times` that depend on the order of arrival."""
        batch.event_times["station_id"] = self._series_registry.station_ids[batch.series_indices]
        _assign_clock_times(
            self._stream_state,
            self._station_states.ensure_row_count(batch.series_count),
            batch.event_times,
            batch.readings.arrival_s,
            batch.readings.is_live,
        )


@compile_in_place_kernel
def _assign_clock_times(
    stream_state: Any, station_states: Any, event_times: Any, arrival_times_s: np.ndarray, is_live: np.ndarray
) -> None:
    stream = stream_state[0]
    for row in range(len(event_times)):
        event = event_times[row]
        arrival_s = arrival_times_s[row]
        station = station_states[event.station_id, 0]
        event.is_future = event.time_s > arrival_s + CLOCK_TOLERANCE_S
        event.is_clock_corrected = event.time_s < station.time_s and _is_correction(stream, station, event, arrival_s)
        if event.is_clock_corrected:
            station.time_s = -np.inf
            station.offset_s = 0.0

        has_other_agreed = False
        if event.time_s > station.time_s:
            previous_watermark_s = stream.watermark_s
            has_other_agreed = stream.agreeing_row_count > station.agreeing_row_count
            if is_live[row]:
                _record_upload_delay(stream, station, event, arrival_s)
            _advance_station(stream, station, event, arrival_s)
            if station.offset_s != 0:
                stream.dissenting_rows_until_vote -= 1
                if stream.dissenting_rows_until_vote < 0:
                    _apply_majority_vote(stream, station_states, arrival_s)
            if previous_watermark_s > -np.inf:
                stream.age_s += min(max(stream.watermark_s - previous_watermark_s, 0.0), _MAX_AGE_INCREMENT_S)
            _record_arrival(stream, station, event, arrival_s)

        event.station_time_s = station.time_s
        event.is_ahead = event.is_future or event.time_s > stream.watermark_s + CLOCK_TOLERANCE_S
        event.is_contradicted = event.is_ahead and has_other_agreed
        event.upload_delay_s = _get_upload_delay_s(station)
        event.stream_watermark_s = stream.watermark_s
        event.stream_age_s = stream.age_s


@compile_subroutine
def _is_correction(stream: Any, station: Any, event: Any, arrival_s: float) -> bool:
    """Return whether a row before its station's time shows that this time was wrong. Otherwise the row is late."""
    if station.time_s > arrival_s + CLOCK_TOLERANCE_S:
        return not event.is_future
    if station.time_s <= stream.confirmed_time_s + CLOCK_TOLERANCE_S:
        return False
    tolerance_s = min(event.gap_timeout_s, SECONDS_PER_DAY, (station.time_s - event.time_s) / 2)
    has_lead = station.time_s > stream.watermark_s + CLOCK_TOLERANCE_S
    if has_lead and abs(event.time_s - stream.watermark_s) <= tolerance_s:
        return True
    is_glitch = station.readings_since_jump <= _MAX_GLITCH_READING_COUNT
    return is_glitch and 0 < event.time_s - station.time_before_jump_s <= tolerance_s


@compile_subroutine
def _advance_station(stream: Any, station: Any, event: Any, arrival_s: float) -> None:
    """Move the station's time to the row, and the watermark as far as the row justifies."""
    time_s = event.time_s
    is_regular = time_s - station.time_s <= event.gap_timeout_s < np.inf
    if is_regular:
        # A lead ends when the stream reaches the station's time before the station reports again.
        lead_s = max(station.offset_s, 0.0) if station.time_s > stream.watermark_s else 0.0
    else:
        is_survey = stream.watermark_s - stream.high_frequency_time_s > SECONDS_PER_DAY
        max_jump_s = _MAX_SURVEY_INTERVAL_S if is_survey else CLOCK_TOLERANCE_S
        is_confirmed = abs(time_s - arrival_s) <= CLOCK_TOLERANCE_S and not 0 < station.offset_s < np.inf
        is_plausible = time_s - stream.watermark_s <= max_jump_s and not event.is_future
        lead_s = 0.0 if is_confirmed or is_plausible or stream.watermark_s == -np.inf else np.inf
    stream.watermark_s = max(stream.watermark_s, np.fmin(time_s - lead_s, arrival_s))
    station.offset_s = _compute_offset_s(time_s, stream.watermark_s)

    is_first_after_jump = not is_regular and station.offset_s > 0 and event.is_high_frequency
    if not is_regular and station.time_s > -np.inf and not 0 < station.readings_since_jump <= 1:
        station.time_before_jump_s = station.time_s
    station.readings_since_jump = station.readings_since_jump + 1 if is_regular or station.time_s == -np.inf else 1
    # One reading of a high-frequency station is not enough to vote for a jump.
    station.vote_time_s = stream.watermark_s if is_first_after_jump else time_s
    station.time_s = time_s
    station.expiry_age_s = np.inf


@compile_subroutine
def _record_arrival(stream: Any, station: Any, event: Any, arrival_s: float) -> None:
    if station.offset_s == 0:
        stream.agreeing_row_count += 1
        if event.is_high_frequency:
            stream.high_frequency_time_s = stream.watermark_s
        if abs(event.time_s - arrival_s) <= CLOCK_TOLERANCE_S:
            stream.confirmed_time_s = stream.watermark_s
    timeout_s = event.gap_timeout_s if event.gap_timeout_s < np.inf else SECONDS_PER_DAY
    station.expiry_age_s = stream.age_s + timeout_s + _get_upload_delay_s(station)
    station.age_s = stream.age_s
    station.agreeing_row_count = stream.agreeing_row_count
    station.arrival_s = arrival_s


@compile_subroutine(_nrt=True)
def _apply_majority_vote(stream: Any, station_states: Any, arrival_s: float) -> None:
    """Move the watermark to the newest time that a majority has reached, or to that of a majority that lags."""
    vote_times_s = np.empty(len(station_states))
    voter_count = 0
    leading_count = 0
    lagging_count = 0
    max_lagging_time_s = stream.confirmed_time_s
    for index in range(len(station_states)):
        station = station_states[index, 0]
        if station.expiry_age_s < stream.age_s:
            continue
        vote_times_s[voter_count] = station.vote_time_s
        voter_count += 1
        leading_count += station.vote_time_s > stream.watermark_s
        if station.offset_s < 0:
            lagging_count += 1
            max_lagging_time_s = max(max_lagging_time_s, station.time_s)
    stream.dissenting_rows_until_vote = voter_count // _VOTERS_PER_DISSENTING_ROW

    if 2 * leading_count > voter_count:
        majority_time_s = _select_by_rank(vote_times_s, voter_count, (voter_count - 1) // 2)
        watermark_s = max(stream.watermark_s, np.fmin(majority_time_s, arrival_s))
    elif 2 * lagging_count > voter_count:
        watermark_s = min(stream.watermark_s, max_lagging_time_s)
    else:
        return
    if watermark_s != stream.watermark_s:
        stream.watermark_s = watermark_s
        stream.high_frequency_time_s = min(stream.high_frequency_time_s, watermark_s)
        for index in range(len(station_states)):
            station = station_states[index, 0]
            if station.offset_s != 0 or station.time_s > watermark_s:
                station.offset_s = _compute_offset_s(station.time_s, watermark_s)


@compile_subroutine
def _select_by_rank(values: np.ndarray, count: int, rank: int) -> float:
    """Return `np.sort(values[:count])[rank]` by quickselect, which compiles ten times as fast. It reorders `values`."""
    first = 0
    last = count - 1
    while first < last:
        pivot = values[rank]
        left = first
        right = last
        while left <= right:
            if values[left] < pivot:
                left += 1
            elif pivot < values[right]:
                right -= 1
            else:
                values[left], values[right] = values[right], values[left]
                left += 1
                right -= 1
        if right < rank:
            first = left
        if rank < left:
            last = right
    return values[rank]


@compile_subroutine
def _compute_offset_s(time_s: float, watermark_s: float) -> float:
    return time_s - watermark_s if abs(time_s - watermark_s) > CLOCK_TOLERANCE_S else 0.0


@compile_subroutine
def _record_upload_delay(stream: Any, station: Any, event: Any, arrival_s: float) -> None:
    """At the first row of an upload, record by how much the wait for it exceeded the interval of the readings."""
    if station.time_s > -np.inf:
        interval_s = event.time_s - station.time_s
        wait_s = np.fmax(arrival_s - station.arrival_s, stream.age_s - station.age_s)
        if wait_s <= interval_s / 2:
            return
        delay_s = wait_s - interval_s
    else:
        delay_s = stream.watermark_s - event.time_s
        if not CLOCK_TOLERANCE_S < delay_s <= _MAX_FIRST_UPLOAD_DELAY_S:
            return
    if delay_s <= CLOCK_TOLERANCE_S:
        delay_s = 0.0
    is_first = np.isnan(station.upload_delay_1_s)
    station.upload_delay_3_s = delay_s if is_first else station.upload_delay_2_s
    station.upload_delay_2_s = delay_s if is_first else station.upload_delay_1_s
    station.upload_delay_1_s = delay_s


@compile_subroutine
def _get_upload_delay_s(station: Any) -> float:
    """Return the median of the last three delays, so that one outage is not taken for a schedule."""
    if np.isnan(station.upload_delay_1_s):
        return 0.0
    return compute_median_of_three(station.upload_delay_1_s, station.upload_delay_2_s, station.upload_delay_3_s)


@compile_subroutine
def compute_median_of_three(first: float, second: float, third: float) -> float:
    return max(min(first, second), min(max(first, second), third))
