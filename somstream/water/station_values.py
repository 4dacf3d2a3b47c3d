"""Stage 5: keep each station's position and newest usable values, and mark the rows at which areas are sampled.

The field renderer reads this state and never changes it. The present time is the watermark of `stream_clock`. Times
are float microseconds since 1970, and NaN means never.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from somstream.core.checkpoint import Checkpointable, CheckpointState, StateTable, create_state_record
from somstream.core.jit import compile_in_place_kernel, compile_kernel, compile_subroutine
from somstream.core.table import TIME_DTYPE, Table, create_missing_column, get_row_count
from somstream.core.time_units import MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR, MICROSECONDS_PER_SECOND
from somstream.water.batch import ReadingBatch, StationSnapshot, convert_to_unix_seconds
from somstream.water.config.field import FieldConfig
from somstream.water.event_time import EVENT_TIME_DTYPE
from somstream.water.quality.flags import FLAG_FAIL, QC_OUT_OF_BOUNDS
from somstream.water.stream_clock import CLOCK_TOLERANCE_S, compute_median_of_three

_HOUR_US = float(MICROSECONDS_PER_HOUR)
_DAY_US = float(MICROSECONDS_PER_DAY)

# A value stays fresh long enough to miss one report, within these limits.
_TIMEOUT_INTERVALS = 2.5
_MIN_TIMEOUT_US = 3 * _HOUR_US
_MIN_SURVEY_TIMEOUT_US = 8 * _DAY_US
_INITIAL_TIMEOUT_US = 35 * _DAY_US
_MAX_TIMEOUT_US = 100 * _DAY_US
# A smaller move is a buoy swinging on its mooring. A larger move is accepted only when it is reported twice.
_MIN_MOVE_DEGREES = 3e-4
_MAX_UNCONFIRMED_MOVE_DEGREES = 0.3
_SURFACE_TOLERANCE_M = 0.25
_MAX_MAGNITUDE = 1e30
_CLOCK_TOLERANCE_US = CLOCK_TOLERANCE_S * MICROSECONDS_PER_SECOND
# While an area rule waits for its hold, the stations are sampled this often.
_HOLD_CHECK_INTERVAL_US = _HOUR_US / 4
_UNKNOWN_POSITION = (np.nan, np.nan)

_STATION_STATE = create_state_record(
    lon=np.nan,
    lat=np.nan,
    unconfirmed_lon=np.nan,
    unconfirmed_lat=np.nan,
    last_time_us=np.nan,
    upload_delay_us=0.0,
    # The stream's `sample_count` at the station's last reading.
    sample_number=np.nan,
)
_VALUE_STATE = create_state_record(
    value=np.nan,
    time_us=np.nan,
    depth_m=np.nan,
    # The last three intervals between values, newest first.
    interval_1_us=np.nan,
    interval_2_us=np.nan,
    interval_3_us=np.nan,
)
_SAMPLING_STATE = create_state_record(
    watermark_us=np.nan,
    sample_count=0,
    last_sample_time_us=np.nan,
    last_sample_period=np.nan,
    last_check_time_us=np.nan,
    is_sample_due=False,
)


class LatestStationValues(Checkpointable):
    """`configured_positions` maps stations to (lon, lat), and overrides the positions that they report."""

    STATE = {
        "station_names": "_station_names",
        "station_states": "_station_states",
        "value_states": "_value_states",
        "sampling_state": "_sampling_state",
    }

    def __init__(
        self,
        config: FieldConfig,
        variables: Sequence[str],
        configured_positions: Mapping[str, tuple[float, float]],
        *,
        is_survey: bool,
    ) -> None:
        self._config = config
        self._variables = list(variables)
        self.configured_positions = configured_positions
        self._is_survey = is_survey
        self._sampling_period_us = config.census_h * _HOUR_US
        self._configured_timeout_us = (config.stale_h or np.nan) * _HOUR_US
        self._station_names: list[str] = []
        self._station_states = StateTable(_STATION_STATE)
        self._value_states = StateTable(_VALUE_STATE, variables)
        self._sampling_state = _SAMPLING_STATE.copy()
        self._rebuild_indices()
        # Increases with every update, so that a reader can detect changes.
        self.revision = 0

    def record_batch(
        self, batch: ReadingBatch, is_hold_pending: Callable[[], bool]
    ) -> Iterator[tuple[int, StationSnapshot, bool]]:
        """Record the usable values, and yield (row, snapshot from just before that row, is periodic) for each sample.

        There is one periodic sample in each `field.census_h`, and further samples while `is_hold_pending()` is true.
        """
        readings = batch.readings
        if invalid_position_count := int(np.count_nonzero(readings.is_position_invalid)):
            batch.counts["invalid_positions"] = invalid_position_count
        lats = readings.lat
        lons = readings.lon
        if np.count_nonzero(batch.quality.sonde_codes):
            # The position of a sonde that is misplaced or in maintenance is not that of its station.
            is_misplaced = batch.quality.sonde_codes >= QC_OUT_OF_BOUNDS
            lats = np.where(is_misplaced, np.nan, lats)
            lons = np.where(is_misplaced, np.nan, lons)
        values = batch.quality.usable_values
        columns = self._prepare_columns(readings.time, readings.station, lons, lats, readings.depth, values)
        row = 0
        while True:
            sample_count = self._sampling_state["sample_count"][0]
            row = self._record_rows(batch.event_times, columns, row, self._sampling_period_us, is_hold_pending())
            if row == len(batch):
                return
            if self._config.enabled:
                yield row, self.create_snapshot(), self._sampling_state["sample_count"][0] > sample_count

    def rebuild_from_results(self, results: Table) -> "LatestStationValues":
        """Return a new instance that has recorded only the stored `results`."""
        rebuilt, event_times, columns = self._prepare_rebuild(results)
        rebuilt._record_rows(event_times, columns, 0, sampling_period_us=np.nan, is_hold_pending=False)
        rebuilt._copy_missing_positions(self)
        return rebuilt

    def iter_stored_samples(
        self, results: Table, is_hold_pending: Callable[[], bool]
    ) -> Iterator[tuple[StationSnapshot, bool]]:
        """Yield (snapshot, is periodic) for each sample that the stored `results` give when they arrive in order."""
        rebuilt, event_times, columns = self._prepare_rebuild(results)
        row = 0
        while True:
            sample_count = rebuilt._sampling_state["sample_count"][0]
            row = rebuilt._record_rows(event_times, columns, row, self._sampling_period_us, is_hold_pending())
            if row == len(event_times):
                return
            rebuilt._copy_missing_positions(self)
            yield rebuilt.create_snapshot(), rebuilt._sampling_state["sample_count"][0] > sample_count

    def replace_revised_values(self, batch: ReadingBatch) -> None:
        """Take each value of a revision that is the newest of its sensor. A failed one leaves the field."""
        indices = np.array([self._indices_by_name.get(name, -1) for name in batch.readings.station.tolist()], int)
        rows = np.flatnonzero(indices >= 0)
        latest = self._value_states.rows[indices[rows]]
        depths_m = batch.readings.depth[rows, np.newaxis]
        is_same_depth = (latest["depth_m"] == depths_m) | np.isnan(depths_m)
        is_newest = is_same_depth & (latest["time_us"] == batch.readings.time[rows, np.newaxis].view(np.int64))
        offsets, columns = np.nonzero(is_newest & ~np.isnan(batch.readings.values[rows]))
        rows = rows[offsets]
        self._value_states.rows["value"][indices[rows], columns] = batch.quality.usable_values[rows, columns]
        self.revision += len(rows)

    def _prepare_rebuild(self, results: Table) -> tuple["LatestStationValues", np.ndarray, list[np.ndarray]]:
        """Return a new instance, and the event times and columns that record `results` in it."""

        def get_column(name: str, dtype: Any = float) -> np.ndarray:
            return results[name] if name in results else create_missing_column(get_row_count(results), np.dtype(dtype))

        usable_columns = [
            np.where(get_column(f"{name}_flag") == FLAG_FAIL, np.nan, get_column(name)) for name in self._variables
        ]
        rebuilt = LatestStationValues(
            self._config, self._variables, self.configured_positions, is_survey=self._is_survey
        )
        times = results.get("time", np.empty(0, TIME_DTYPE))
        event_times = np.zeros(len(times), EVENT_TIME_DTYPE)
        event_times["stream_watermark_s"] = convert_to_unix_seconds(times)
        key_columns = get_column("station", object), get_column("lon"), get_column("lat"), get_column("depth")
        columns = rebuilt._prepare_columns(times, *key_columns, np.column_stack(usable_columns))
        return rebuilt, event_times, columns

    def _copy_missing_positions(self, current: "LatestStationValues") -> None:
        """A buoy may send its position only occasionally, so a station without one gets its current position."""
        stations = self._station_states.rows[:, 0]
        for index in np.flatnonzero(np.isnan(stations["lon"])):
            stations["lat"][index], stations["lon"][index] = current.get_position(self._station_names[index])

    def create_snapshot(self, time: np.datetime64 | None = None) -> StationSnapshot:
        """Return the values that are fresh at `time`, which defaults to the stream's watermark."""
        time_us = float(self._sampling_state["watermark_us"][0])
        if time is not None:
            time_us = float(time.astype(TIME_DTYPE).astype(np.int64))
        values = _select_fresh_values(
            self._station_states.rows, self._value_states.rows, time_us, self._configured_timeout_us
        )
        stations = self._station_states.rows[:, 0]
        lon_lat = np.empty((len(stations), 2))
        lon_lat[:, 0] = stations["lon"]
        lon_lat[:, 1] = stations["lat"]
        lon_lat = np.where(np.isnan(self._configured_lon_lat), lon_lat, self._configured_lon_lat)
        is_active = stations["last_time_us"] >= time_us - max(_MAX_TIMEOUT_US, self._configured_timeout_us)
        is_included = is_active & ~np.isnan(lon_lat[:, 0])
        indices = self._name_order[is_included[self._name_order]]
        snapshot_time = np.datetime64(0 if np.isnan(time_us) else int(time_us), "us")
        return StationSnapshot(snapshot_time, self._name_array[indices], lon_lat[indices], values[indices])

    def get_position(self, station: str) -> tuple[float, float]:
        """Return (lat, lon), which are NaN if unknown."""
        if station in self.configured_positions:
            lon, lat = self.configured_positions[station]
            return float(lat), float(lon)
        if station not in self._indices_by_name:
            return _UNKNOWN_POSITION
        station_state = self._station_states.rows[self._indices_by_name[station], 0]
        return float(station_state["lat"]), float(station_state["lon"])

    def find_stations_without_position(self) -> list[str]:
        has_no_position = np.isnan(self._configured_lon_lat[:, 0]) & np.isnan(self._station_states.rows["lon"][:, 0])
        return self._name_array[has_no_position].tolist()

    def load_state(self, state: CheckpointState) -> None:
        super().load_state(state)
        self._rebuild_indices()
        self.revision += 1

    def _prepare_columns(self, times: np.ndarray, stations: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
        """Return the station indices, the times and `columns` in one dtype and layout, so the kernel compiles once."""
        float_columns = [np.ascontiguousarray(column, float) for column in (times.view(np.int64), *columns)]
        return [self._assign_station_indices(stations.tolist()), *float_columns]

    def _record_rows(
        self,
        event_times: np.ndarray,
        columns: list[np.ndarray],
        start_row: int,
        sampling_period_us: float,
        is_hold_pending: bool,
    ) -> int:
        self.revision += 1
        return _record_rows_until_sample(
            self._station_states.rows,
            self._value_states.rows,
            self._sampling_state,
            event_times,
            *columns,
            start_row,
            sampling_period_us,
            is_hold_pending,
            self._is_survey,
        )

    def _assign_station_indices(self, names: list[str]) -> np.ndarray:
        try:
            return np.fromiter(map(self._indices_by_name.__getitem__, names), np.int64, len(names))
        except KeyError:
            new_names = [name for name in dict.fromkeys(names) if name not in self._indices_by_name]
            self._station_names = self._station_names + new_names
            self._extend_indices(new_names)
            return self._assign_station_indices(names)

    def _rebuild_indices(self) -> None:
        self._indices_by_name: dict[str, int] = {}
        self._name_array = np.empty(0, object)
        self._configured_lon_lat = np.empty((0, 2))
        self._extend_indices(self._station_names)

    def _extend_indices(self, new_names: list[str]) -> None:
        self._indices_by_name.update({name: index for index, name in enumerate(new_names, len(self._name_array))})
        self._name_array = np.append(self._name_array, np.array(new_names, object))
        self._name_order = np.argsort(self._name_array, kind="stable")
        new_positions = [self.configured_positions.get(name, _UNKNOWN_POSITION) for name in new_names]
        self._configured_lon_lat = np.vstack([self._configured_lon_lat, *new_positions])
        self._station_states.ensure_row_count(len(self._name_array))
        self._value_states.ensure_row_count(len(self._name_array))


@compile_in_place_kernel
def _record_rows_until_sample(
    station_states: Any,
    value_states: Any,
    sampling_state: Any,
    event_times: Any,
    station_indices: np.ndarray,
    times_us: np.ndarray,
    lons: np.ndarray,
    lats: np.ndarray,
    depths: np.ndarray,
    values: np.ndarray,
    start_row: int,
    sampling_period_us: float,
    is_hold_pending: bool,
    is_survey: bool,
) -> int:
    """Record rows from `start_row`. Return the row before which an area sample is due, or else the row count.

    A sample is taken only when the time advances, so that readings with the same date are in the same sample. With a
    `sampling_period_us` of NaN, no periodic sample is taken.
    """
    sampling = sampling_state[0]
    for row in range(start_row, len(times_us)):
        event = event_times[row]
        index = station_indices[row]
        station = station_states[index, 0]
        time_us = times_us[row]
        if event.is_clock_corrected:
            _reset_station(station, value_states[index])
        if not time_us < station.last_time_us:
            if _schedule_sample(sampling, station, time_us, sampling_period_us, is_hold_pending):
                return row
            station.last_time_us = time_us
            station.upload_delay_us = event.upload_delay_s * MICROSECONDS_PER_SECOND
            station.sample_number = sampling.sample_count
        sampling.watermark_us = np.rint(event.stream_watermark_s * MICROSECONDS_PER_SECOND)
        if time_us == station.last_time_us or np.isnan(station.lon):
            _update_position(station, lons[row], lats[row])
        for column in range(value_states.shape[1]):
            _update_value(value_states[index, column], values[row, column], time_us, depths[row], is_survey)
    return len(times_us)


@compile_subroutine
def _schedule_sample(sampling: Any, station: Any, time_us: float, period_us: float, is_hold_pending: bool) -> bool:
    """Return whether to take a sample at the watermark, before the row of `station` at `time_us`.

    A periodic sample becomes due when a station that has reported since the last one reports again in a later period,
    so a survey has one for each round.
    """
    watermark_us = sampling.watermark_us
    if np.isnan(period_us) or np.isnan(watermark_us):
        return False
    if np.isnan(station.last_time_us):
        sampling.is_sample_due |= time_us > sampling.last_sample_time_us + _INITIAL_TIMEOUT_US
    elif station.sample_number == sampling.sample_count:
        sampling.is_sample_due |= time_us // period_us > station.last_time_us // period_us
    if np.isnan(sampling.last_sample_time_us):
        sampling.last_sample_time_us = watermark_us

    if watermark_us // period_us == sampling.last_sample_period:
        sampling.is_sample_due = False
    if time_us <= watermark_us:
        return False
    if sampling.is_sample_due:
        sampling.sample_count += 1
        sampling.last_sample_time_us = time_us
        sampling.last_sample_period = watermark_us // period_us
        sampling.is_sample_due = False
    elif not is_hold_pending or abs(watermark_us - sampling.last_check_time_us) < _HOLD_CHECK_INTERVAL_US:
        return False
    sampling.last_check_time_us = watermark_us
    return True


@compile_subroutine
def _reset_station(station: Any, station_value_states: Any) -> None:
    """Discard everything but the position."""
    station.last_time_us = np.nan
    station.sample_number = np.nan
    for column in range(len(station_value_states)):
        latest = station_value_states[column]
        latest.value = np.nan
        latest.time_us = np.nan
        latest.depth_m = np.nan
        latest.interval_1_us = np.nan
        latest.interval_2_us = np.nan
        latest.interval_3_us = np.nan


@compile_subroutine
def _update_position(station: Any, lon: float, lat: float) -> None:
    # A GPS receiver without a fix reports 0, 0.
    if not 0 < abs(lon) + abs(lat) < 450:
        return
    move_degrees = abs(lon - station.lon) + abs(lat - station.lat)
    is_confirmed = (
        abs(lon - station.unconfirmed_lon) + abs(lat - station.unconfirmed_lat) < _MAX_UNCONFIRMED_MOVE_DEGREES
    )
    if move_degrees > _MAX_UNCONFIRMED_MOVE_DEGREES and not is_confirmed:
        station.unconfirmed_lon = lon
        station.unconfirmed_lat = lat
        return
    station.unconfirmed_lon = np.nan
    # `move_degrees` is NaN for the first position.
    if not move_degrees < _MIN_MOVE_DEGREES:
        station.lon = lon
        station.lat = lat


@compile_subroutine
def _update_value(latest: Any, value: float, time_us: float, depth_m: float, is_survey: bool) -> None:
    interval_us = time_us - latest.time_us
    # Fields show the surface, so a deeper reading of the same visit does not replace a shallower one.
    is_deeper = interval_us < _MIN_TIMEOUT_US and depth_m > latest.depth_m + _SURFACE_TOLERANCE_M
    if not abs(value) < _MAX_MAGNITUDE or interval_us < 0 or is_deeper:
        return
    if interval_us > (_DAY_US / 2 if is_survey else 0):
        latest.interval_3_us = latest.interval_2_us
        latest.interval_2_us = latest.interval_1_us
        latest.interval_1_us = interval_us
    latest.value = value
    latest.time_us = time_us
    latest.depth_m = depth_m


@compile_kernel
def _select_fresh_values(
    station_states: Any, value_states: Any, time_us: float, configured_timeout_us: float
) -> np.ndarray:
    """Return the values (stations, variables), with NaN for those that are stale or ahead of `time_us`.

    `configured_timeout_us` is inferred if it is NaN.
    """
    station_count, variable_count = value_states.shape
    timeouts_us = np.full((station_count, variable_count), configured_timeout_us)
    if np.isnan(configured_timeout_us):
        for index in range(station_count):
            for column in range(variable_count):
                timeouts_us[index, column] = _compute_timeout_us(value_states[index, column])

    values = np.empty((station_count, variable_count))
    for column in range(variable_count):
        # For a station that has reported once or rarely, the geometric mean timeout of the active stations applies.
        log_timeout_sum = 0.0
        active_count = 0
        for index in range(station_count):
            if time_us - value_states[index, column].time_us <= timeouts_us[index, column]:
                log_timeout_sum += np.log(timeouts_us[index, column])
                active_count += 1
        typical_timeout_us = np.exp(log_timeout_sum / active_count) if active_count else _INITIAL_TIMEOUT_US
        for index in range(station_count):
            latest = value_states[index, column]
            timeout_us = timeouts_us[index, column]
            if np.isnan(timeout_us):
                timeout_us = typical_timeout_us
            else:
                timeout_us = min(timeout_us, max(2 * typical_timeout_us, _MIN_SURVEY_TIMEOUT_US))
            if np.isnan(configured_timeout_us):
                timeout_us += station_states[index, 0].upload_delay_us
            is_fresh = -_CLOCK_TOLERANCE_US <= time_us - latest.time_us <= timeout_us
            values[index, column] = latest.value if is_fresh else np.nan
    return values


@compile_subroutine
def _compute_timeout_us(latest: Any) -> float:
    """Return how long a value stays fresh, from the median of its last three intervals. NaN if it has none."""
    if np.isnan(latest.interval_1_us):
        return np.nan
    interval_us = latest.interval_1_us
    if not np.isnan(latest.interval_3_us):
        interval_us = compute_median_of_three(latest.interval_1_us, latest.interval_2_us, latest.interval_3_us)
    # Daily surveys pause on weekends, and may change to a weekly schedule.
    min_timeout_us = _MIN_SURVEY_TIMEOUT_US if interval_us > 0.8 * _DAY_US else _MIN_TIMEOUT_US
    return min(max(_TIMEOUT_INTERVALS * interval_us, min_timeout_us), _MAX_TIMEOUT_US)
