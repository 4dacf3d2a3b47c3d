"""Tests of the whole sonde: is it in the water, at its depth, at its position, and not in maintenance?

A sonde is out of the water if salinity drops in one interval from brackish to zero, or if salinity and measured depth
are both zero. It has moved if its measured depth changes far more than tide and waves typically cause. Water in a
bucket becomes anoxic within hours, so the values of a sonde that was lifted far fail. After any other move they are
only suspect, and can still fire an alert. The flag lasts until the sonde returns, the settling time passes, or the
alert is acknowledged. A flag also expires when its input sensors have not reported for the settling time.
"""

from typing import Any

import numpy as np

from somstream.core.checkpoint import Checkpointable, StateTable, create_state_record
from somstream.core.jit import compile_in_place_kernel, compile_subroutine
from somstream.core.time_units import SECONDS_PER_HOUR
from somstream.water.batch import ReadingBatch
from somstream.water.config.stream import WaterConfig
from somstream.water.quality.flags import (
    FLAG_FAIL,
    FLAG_SUSPECT,
    MIN_FAILING_QC_CODE,
    QC_MAINTENANCE,
    QC_MOVED_SONDE,
    QC_OUT_OF_BOUNDS,
    QC_OUT_OF_WATER,
    QC_SHIFTED_SONDE,
    QualityTest,
    build_qc_code,
)
from somstream.water.series import SeriesRegistry
from somstream.water.units import UnitConversion

_QC_POSITION_JUMP = build_qc_code(FLAG_SUSPECT, QualityTest.LOCATION)

_MAX_AIR_SALINITY = 0.02
_MAX_FRESH_SALINITY = 0.2
_MIN_BRACKISH_SALINITY = 3.0
_MAX_AIR_DEPTH_M = 0.05
_MAX_BUCKET_DEPTH_M = 0.5
# A sonde that has risen to less than this fraction of its depth may be on deck or in a tank.
_MAX_LIFTED_DEPTH_FRACTION = 0.6
# A sudden change of depth is this multiple of the typical change.
_SUDDEN_CHANGE_RATIO = 6.0
_MIN_DEPTH_CHANGE_COUNT = 6
_DEPTH_CHANGE_WINDOW = 50
_METERS_PER_DEGREE = 111_195.0

_SONDE_STATE = create_state_record(
    is_out_of_water=False,
    salinity=np.nan,
    salinity_time_s=-np.inf,
    depth_m=np.nan,
    depth_time_s=-np.inf,
    # Running means over `depth_change_count` ordinary changes of depth.
    typical_depth_interval_s=0.0,
    typical_depth_change_m=0.0,
    depth_change_count=0,
    is_moved=False,
    move_time_s=0.0,
    depth_before_move_m=np.nan,
    move_distance_m=0.0,
    lat=np.nan,
    lon=np.nan,
)


class SondeChecker(Checkpointable):
    STATE = {"sonde_states": "_sonde_states", "accepted_placements": "_accepted_placements"}

    def __init__(self, config: WaterConfig, series_registry: SeriesRegistry) -> None:
        self._settings = np.concatenate(list(map(_build_settings, config.group_configs.values())))
        self._maintenance_windows = [
            (*window.get_time_range_s(config.zone), window.stations)
            for window in config.maintenance
            if not window.variables
        ]
        self._series_registry = series_registry
        self._sonde_states = StateTable(_SONDE_STATE)
        # The series index and the time of each `accept_placement`, so that a revision repeats it.
        self._accepted_placements: list[list[float]] = []

    def check_sondes(self, batch: ReadingBatch, group_indices: np.ndarray) -> np.ndarray:
        """Return a QC code for each row, which is 0 if all tests pass."""
        readings = batch.readings
        qc_codes = np.zeros(len(batch.times_s), np.int64)
        if self._maintenance_windows and len(batch):
            self._flag_maintenance(batch, qc_codes)
        is_failed = (readings.provider_flags == FLAG_FAIL) | (batch.edit_qc_codes >= MIN_FAILING_QC_CODE)
        _check_sondes(
            self._sonde_states.ensure_row_count(batch.series_count),
            self._settings,
            group_indices,
            batch.event_times,
            np.where(is_failed, np.nan, readings.values),
            batch.merges.is_merged,
            self._find_rows_after_acceptance(batch),
            readings.lat,
            readings.lon,
            qc_codes,
        )
        return qc_codes

    def get_maintenance_end_s(self, station: str, time_s: float) -> float:
        """Return the end of the maintenance that `station` is in at `time_s`, or -inf."""
        end_times_s = (
            end_s
            for start_s, end_s, stations in self._maintenance_windows
            if start_s <= time_s < end_s and (station in stations or not stations)
        )
        return max(end_times_s, default=-np.inf)

    def accept_placement(self, station: str) -> None:
        """Clear the moved and out-of-water flags of all sondes at `station`."""
        for series_index in self._series_registry.series_by_station[station]:
            sonde = self._sonde_states.rows[series_index, 0]
            sonde["is_out_of_water"] = False
            sonde["is_moved"] = False
            sonde["salinity"] = np.nan
            self._accepted_placements.append(
                [series_index, float(max(sonde["depth_time_s"], sonde["salinity_time_s"]))]
            )

    def _find_rows_after_acceptance(self, batch: ReadingBatch) -> np.ndarray:
        """Return a mask of the first row of a series after each accepted placement, by the tested sensors' times."""
        is_first = np.zeros(len(batch), bool)
        if self._accepted_placements and len(batch):
            previous_times_s = batch.times_s - batch.event_times["interval_s"]
            min_time_s = previous_times_s.min()
            for series_index, time_s in self._accepted_placements:
                if time_s >= min_time_s:
                    is_crossing = (previous_times_s <= time_s) & (time_s < batch.times_s)
                    is_first |= is_crossing & (batch.series_indices == series_index)
        return is_first

    def _flag_maintenance(self, batch: ReadingBatch, qc_codes: np.ndarray) -> None:
        min_time_s = batch.times_s.min()
        max_time_s = batch.times_s.max()
        for start_s, end_s, stations in self._maintenance_windows:
            if start_s <= max_time_s and min_time_s < end_s:
                is_listed_station = np.isin(batch.readings.station, stations) if stations else True
                qc_codes[(batch.times_s >= start_s) & (batch.times_s < end_s) & is_listed_station] = QC_MAINTENANCE


def _build_settings(config: WaterConfig) -> np.ndarray:
    """Return the settings as one record for the kernels. A column of -1 disables the tests that read it."""
    variables = list(config.variables)
    location = config.qc.location
    is_continuous = config.sampling == "continuous"
    salinity_variables = config.find_variables_by_type("sal")
    depth_variables = config.find_variables_by_type("sonde_depth")
    depth_conversion = config.get_canonical_conversion(depth_variables[0]) if depth_variables else None
    checks_position_jumps = is_continuous or "step_m" in location.model_fields_set
    return create_state_record(
        salinity_column=variables.index(salinity_variables[0]) if is_continuous and salinity_variables else -1,
        depth_column=variables.index(depth_variables[0]) if is_continuous and depth_conversion else -1,
        meters_per_depth_unit=(depth_conversion or UnitConversion()).factor,
        detects_out_of_water=config.qc.sonde.out_of_water,
        min_move_m=float(config.qc.sonde.moved_m or np.inf),
        settling_time_s=config.qc.sonde.settle_h * SECONDS_PER_HOUR,
        south=float(location.lat[0]),
        north=float(location.lat[1]),
        west=float(location.lon[0]),
        east=float(location.lon[1]),
        max_position_jump_m=float(location.step_m or np.inf) if checks_position_jumps else np.inf,
    )


@compile_in_place_kernel
def _check_sondes(
    sonde_states: Any,
    group_settings: Any,
    group_indices: np.ndarray,
    event_times: Any,
    values: np.ndarray,
    is_merged: np.ndarray,
    follows_acceptance: np.ndarray,
    lats: np.ndarray,
    lons: np.ndarray,
    qc_codes: np.ndarray,
) -> None:
    for row in range(len(event_times)):
        settings = group_settings[group_indices[row]]
        event = event_times[row]
        sonde = sonde_states[event.series_index, 0]
        is_late = event.interval_s < 0
        if follows_acceptance[row]:
            sonde.is_out_of_water = False
            sonde.is_moved = False
            sonde.salinity = np.nan
        if qc_codes[row] == QC_MAINTENANCE:
            if not is_late:
                # Any depth and position are accepted after maintenance.
                sonde.is_out_of_water = False
                sonde.is_moved = False
                sonde.depth_m = np.nan
                sonde.lat = np.nan
                sonde.lon = np.nan
            continue
        qc_codes[row] = _check_location(sonde, settings, lats[row], lons[row], is_late)
        if is_late or event.is_discrete_sample:
            continue

        salinity = values[row, settings.salinity_column] if settings.salinity_column >= 0 else np.nan
        depth_m = np.nan
        if settings.depth_column >= 0:
            depth_m = values[row, settings.depth_column] * settings.meters_per_depth_unit
        # This excludes fill values such as -9999.
        if not -10 < depth_m < 9000:
            depth_m = np.nan
        _expire_sonde_state(sonde, settings, event, salinity, depth_m)
        if not np.isnan(depth_m) and not is_merged[row, settings.depth_column] and event.time_s != sonde.depth_time_s:
            _detect_move(sonde, settings, event, depth_m)
        if settings.detects_out_of_water:
            _detect_out_of_water(sonde, event, salinity, depth_m)
        if sonde.is_out_of_water:
            qc_codes[row] = QC_OUT_OF_WATER
        elif sonde.is_moved:
            max_lifted_depth_m = max(_MAX_BUCKET_DEPTH_M, _MAX_LIFTED_DEPTH_FRACTION * sonde.depth_before_move_m)
            is_lifted = sonde.depth_m < max_lifted_depth_m
            qc_codes[row] = max(qc_codes[row], QC_MOVED_SONDE if is_lifted else QC_SHIFTED_SONDE)
        if not sonde.is_moved:
            # A revision stops at the first state that equals the stored one, so unused fields are cleared.
            sonde.move_time_s = 0.0
            sonde.depth_before_move_m = np.nan
            sonde.move_distance_m = 0.0


@compile_subroutine
def _check_location(sonde: Any, settings: Any, lat: float, lon: float, is_late: bool) -> int:
    # A GPS receiver without a fix reports 0, 0.
    if np.isnan(lat) or (lat == 0 and lon == 0):
        return 0
    if not (settings.south <= lat <= settings.north and (lon - settings.west) % 360 <= settings.east - settings.west):
        return QC_OUT_OF_BOUNDS
    if is_late or (lat == sonde.lat and lon == sonde.lon):
        return 0
    eastward_degrees = ((lon - sonde.lon + 180) % 360 - 180) * np.cos(np.radians(lat))
    distance_m = np.hypot(lat - sonde.lat, eastward_degrees) * _METERS_PER_DEGREE
    sonde.lat = lat
    sonde.lon = lon
    return _QC_POSITION_JUMP if distance_m > settings.max_position_jump_m else 0


@compile_subroutine
def _expire_sonde_state(sonde: Any, settings: Any, event: Any, salinity: float, depth_m: float) -> None:
    """Discard the last known depth and salinity after a long gap, or when their sensor has stopped reporting."""
    timeout_s = max(settings.settling_time_s, event.gap_timeout_s)
    is_depth_expired = abs(event.time_s - sonde.depth_time_s) >= timeout_s
    is_salinity_expired = abs(event.time_s - sonde.salinity_time_s) >= timeout_s
    if is_depth_expired:
        sonde.is_moved = False
        sonde.depth_m = np.nan
    if is_salinity_expired:
        sonde.salinity = np.nan
    reads_air = abs(salinity) < _MAX_AIR_SALINITY or depth_m < _MAX_AIR_DEPTH_M
    if is_depth_expired and is_salinity_expired and not reads_air:
        sonde.is_out_of_water = False


@compile_subroutine
def _detect_out_of_water(sonde: Any, event: Any, salinity: float, depth_m: float) -> None:
    has_salinity_dropped = (
        abs(salinity) < _MAX_FRESH_SALINITY and sonde.salinity >= _MIN_BRACKISH_SALINITY and event.is_high_frequency
    )
    if -_MAX_FRESH_SALINITY < salinity < 100:
        sonde.salinity = salinity
        sonde.salinity_time_s = event.time_s
    has_air_salinity = sonde.salinity < _MAX_AIR_SALINITY
    is_submerged = depth_m >= _MAX_BUCKET_DEPTH_M or (depth_m >= 2 * _MAX_AIR_DEPTH_M and not has_air_salinity)
    if sonde.salinity >= _MAX_FRESH_SALINITY or (is_submerged and not sonde.is_moved):
        sonde.is_out_of_water = False
    # Zero depth alone is not sufficient: weather can make a shallow sonde report it.
    elif has_salinity_dropped or (depth_m < _MAX_AIR_DEPTH_M and (sonde.is_moved or has_air_salinity)):
        sonde.is_out_of_water = True


@compile_subroutine
def _detect_move(sonde: Any, settings: Any, event: Any, depth_m: float) -> None:
    change_m = depth_m - sonde.depth_m
    interval_s = event.time_s - sonde.depth_time_s
    # After missed readings, the tide has had more time to change the depth.
    interval_ratio = max(interval_s / sonde.typical_depth_interval_s, 1.0) if sonde.depth_change_count else 1.0
    is_comparable = event.is_high_frequency and 0 < interval_s <= event.gap_timeout_s and not np.isnan(change_m)
    threshold_m = max(settings.min_move_m, _SUDDEN_CHANGE_RATIO * sonde.typical_depth_change_m * interval_ratio)
    is_sudden = is_comparable and abs(change_m) > threshold_m
    if sonde.is_moved:
        has_returned = abs(depth_m - sonde.depth_before_move_m) < abs(sonde.move_distance_m) / 3
        is_redeployed = is_sudden and change_m * sonde.move_distance_m < 0
        has_settled = abs(event.time_s - sonde.move_time_s) >= settings.settling_time_s
        if has_returned or ((is_redeployed or has_settled) and depth_m >= _MAX_BUCKET_DEPTH_M):
            sonde.is_moved = False
    elif is_sudden and sonde.depth_change_count >= _MIN_DEPTH_CHANGE_COUNT:
        is_deployment = change_m > 0 and sonde.depth_m < _MAX_BUCKET_DEPTH_M
        sonde.is_moved = not is_deployment
        sonde.move_time_s = event.time_s
        sonde.depth_before_move_m = sonde.depth_m
        sonde.move_distance_m = change_m
        if is_deployment:
            # The constant depth in a bucket is no estimate of the tide.
            sonde.depth_change_count = 0
    elif is_comparable:
        sonde.depth_change_count = min(sonde.depth_change_count + 1, _DEPTH_CHANGE_WINDOW)
        count = sonde.depth_change_count
        sonde.typical_depth_change_m += (abs(change_m) / interval_ratio - sonde.typical_depth_change_m) / count
        sonde.typical_depth_interval_s += (interval_s - sonde.typical_depth_interval_s) / min(count, 10)
    sonde.depth_m = depth_m
    sonde.depth_time_s = event.time_s
