"""Stage 1: decide whether a reading is new, a duplicate, a part or correction of a known one, or its next replicate.

A reading that is newer than everything stored for its partition is new. Only the other readings are looked up in the
history, so no readings are kept in memory, and a duplicate of any age is recognized.
"""

import itertools
import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from somstream.core.checkpoint import Checkpointable, CheckpointState, StateTable, create_state_record
from somstream.core.jit import compile_in_place_kernel
from somstream.core.pipeline import HistoryReader, RejectedInput
from somstream.core.table import TIME_DTYPE, Table, get_row_count
from somstream.water.batch import MergeResult, ReadingBatch, Readings, convert_to_unix_seconds
from somstream.water.quality.flags import parse_stored_qc_code
from somstream.water.revisions.edit_log import EditLog, parse_superseding_values
from somstream.water.revisions.stored_readings import restore_readings, select_station_rows
from somstream.water.revisions.superseding import ValueSuperseder
from somstream.water.station_limit import StationLimit

MAX_REPLICATES = 1000
_NO_DEPTH_BAND = -1
_MAX_DEPTH_BAND = 127
_BANDS_PER_DEPTH_DOUBLING = 8
_PRUNED_REASON = "retention.results_days has replaced this station's results of that day by a rollup, which is final"

_PARTITION_STATE = create_state_record(max_time_s=-np.inf)

# Time in microseconds, station and depth.
_ReadingKey = tuple[int, str, float]


@dataclass(slots=True)
class _ExistingReading:
    """A reading so far, as received. Its latest row is in `readings`, which are the batch or the stored readings."""

    readings: Readings
    row: int
    values: list[float]
    variables: list[str]

    def has_superseding_value(self, column: int, value: float) -> bool:
        items = parse_superseding_values(self.readings.superseding_values[self.row])
        return any(item.value == value and item.variable == self.variables[column] for item in items)

    def is_completed_by(self, values: list[float]) -> bool:
        return any(math.isnan(old) and not math.isnan(new) for old, new in zip(self.values, values, strict=True))


class PartitionIndex:
    """Numbers the partitions of a stream. A partition is one station and one band of depths.

    Series cannot serve as partitions: a depth can move to another series, in which its duplicates would look new.
    """

    def __init__(self) -> None:
        self._clear_partitions()

    def __len__(self) -> int:
        return len(self._indices)

    def iter_stations(self) -> Iterator[str]:
        """Yield the station of each partition."""
        return (station for station, _ in self._indices)

    def assign_partitions(
        self, readings: Readings, admit_rows: Callable[[Readings], np.ndarray] | None = None
    ) -> np.ndarray:
        """Return each row's partition, adding new ones. The index is -1 for a row that `admit_rows` refuses."""
        stations = readings.station.tolist()
        indices = list(map(self._indices_without_depth.get, stations, itertools.repeat(-1)))
        if -1 in indices or np.count_nonzero(np.isfinite(readings.depth)):
            bands = np.minimum(_BANDS_PER_DEPTH_DOUBLING * np.log2(1 + np.abs(readings.depth)), _MAX_DEPTH_BAND)
            bands = np.where(np.isnan(bands), _NO_DEPTH_BAND, bands).astype(int)
            keys = list(zip(stations, bands.tolist(), strict=True))
            is_admitted = admit_rows(readings) if admit_rows else np.ones(len(keys), bool)
            for station, band in dict.fromkeys(itertools.compress(keys, is_admitted.tolist())):
                self._add_partition(station, band)
            return np.where(is_admitted, np.array([self._indices.get(key, -1) for key in keys], np.int64), -1)
        return np.array(indices, np.int64)

    def get_state(self) -> CheckpointState:
        return {
            "stations": list(self.iter_stations()),
            "depth_bands": [band for _, band in self._indices],
        }

    def load_state(self, state: CheckpointState) -> None:
        self._clear_partitions()
        for station, band in zip(state["stations"], state["depth_bands"], strict=True):
            self._add_partition(station, band)

    def _clear_partitions(self) -> None:
        self._indices: dict[tuple[str, int], int] = {}
        self._indices_without_depth: dict[str, int] = {}

    def _add_partition(self, station: str, band: int) -> None:
        index = self._indices.setdefault((station, band), len(self._indices))
        if band == _NO_DEPTH_BAND:
            self._indices_without_depth[station] = index


class Deduplicator(Checkpointable):
    """Turns decoded readings into a `ReadingBatch` of new rows."""

    STATE = {
        "partitions": "_partitions",
        "partition_states": "_partition_states",
        "station_limit": "station_limit",
        "preexisting_max_time_s": "preexisting_max_time_s",
    }

    def __init__(self, variables: list[str], max_stations: int, edit_log: EditLog) -> None:
        self._variables = variables
        self._superseder = ValueSuperseder(variables, edit_log)
        self._partitions = PartitionIndex()
        self.station_limit = StationLimit(max_stations, self._iter_newest_times)
        self._partition_states = StateTable(_PARTITION_STATE)
        # The newest time in a history that predates this state, as after a model reset. None until the first batch.
        self.preexisting_max_time_s: float | None = None

    def deduplicate_readings(self, readings: Readings, history: HistoryReader) -> ReadingBatch:
        """Drop duplicates, merge partial readings and number replicates."""
        if self.preexisting_max_time_s is None:
            self.preexisting_max_time_s = _find_max_time_s(history)
        # Numba would compile every kernel again for another memory layout.
        readings.values = np.ascontiguousarray(readings.values)
        readings.below = np.ascontiguousarray(readings.below)
        partition_indices = self._partitions.assign_partitions(readings, self.station_limit.admit_rows)
        times_s = convert_to_unix_seconds(readings.time)
        row_count = len(times_s)
        merges = MergeResult.create_empty(readings.values.shape)
        needs_lookup = np.empty(row_count, bool)
        partition_states = self._partition_states.ensure_row_count(len(self._partitions))
        lookup_count = _mark_possible_duplicates(
            partition_states, self.preexisting_max_time_s, partition_indices, times_s, needs_lookup
        )
        if not lookup_count:
            return ReadingBatch(readings, times_s, partition_indices, merges, Counter(stored=row_count), [])

        readings_copy = readings.select_rows(np.arange(row_count))
        batch = ReadingBatch(readings_copy, times_s, partition_indices, merges, Counter(), [])
        is_retained = self._resolve_duplicates(batch, needs_lookup, history)
        batch.counts["stored"] = int(is_retained.sum()) - batch.counts["merged"] - batch.counts["corrected"]
        return _select_retained_rows(batch, is_retained)

    def _iter_newest_times(self) -> Iterator[tuple[str, float]]:
        max_times_s = self._partition_states.rows["max_time_s"][:, 0].tolist()
        return zip(self._partitions.iter_stations(), max_times_s, strict=True)

    def _resolve_duplicates(self, batch: ReadingBatch, needs_lookup: np.ndarray, history: HistoryReader) -> np.ndarray:
        """Compare, in order, all rows that share a time with a marked row. Update `batch` and return a row mask."""
        readings = batch.readings
        is_retained = batch.partition_indices >= 0
        for row in np.flatnonzero(~is_retained).tolist():
            self._reject_row(batch, row, self.station_limit.reason)
        for row in _find_pruned_rows(readings, needs_lookup & is_retained, history):
            is_retained[row] = False
            self._reject_row(batch, row, _PRUNED_REASON)

        lookup_times = np.unique(readings.time[needs_lookup & is_retained])
        stored_results = history.get_results_at(lookup_times) if len(lookup_times) else {}
        rows = np.flatnonzero(np.isin(readings.time, lookup_times) & is_retained)
        candidates = readings.select_rows(rows)
        stored_results = select_station_rows(stored_results, set(candidates.station))
        replicates_by_key = self._index_stored_readings(stored_results)
        keys = _build_reading_keys(candidates.time, candidates.station, candidates.depth)
        for row, key, values in zip(rows.tolist(), keys, candidates.values.tolist(), strict=True):
            is_retained[row] = self._resolve_row(batch, row, values, replicates_by_key[key], stored_results)
        return is_retained

    def _resolve_row(
        self,
        batch: ReadingBatch,
        row: int,
        values: list[float],
        replicates: dict[str, _ExistingReading],
        stored_results: Table,
    ) -> bool:
        """Compare one row with the readings under its key, and return whether it is retained."""
        readings = batch.readings
        declared_name = readings.replicate[row]
        name, is_duplicate = _assign_replicate(replicates, declared_name, values)
        superseded_count = 0
        if readings.correction[row]:
            target_name = name if is_duplicate else _get_replicate_name(declared_name, readings.correction[row])
            if target := replicates.get(target_name):
                name = target_name
                readings.superseding_values[row], superseded_count = self._superseder.supersede_values(
                    readings, row, target.readings, target.row
                )
                is_duplicate = not superseded_count and not target.is_completed_by(values)
        if is_duplicate:
            batch.counts["repeats"] += 1
            return False
        if name not in replicates and len(replicates) >= MAX_REPLICATES:
            reason = f"{MAX_REPLICATES:,} replicates already have this timestamp. Check the sender's clock"
            self._reject_row(batch, row, reason)
            return False
        if name in replicates:
            self._merge_partial_reading(batch, row, replicates[name], stored_results)
            values = readings.values[row].tolist()
            batch.counts["corrected" if superseded_count else "merged"] += 1
        if superseded_count:
            batch.counts["superseded"] += superseded_count
        readings.replicate[row] = name
        replicates[name] = _ExistingReading(readings, row, values, self._variables)
        return True

    def _index_stored_readings(self, stored_results: Table) -> dict[_ReadingKey, dict[str, _ExistingReading]]:
        replicates_by_key: dict[_ReadingKey, dict[str, _ExistingReading]] = defaultdict(dict)
        if get_row_count(stored_results):
            stored = restore_readings(self._variables, stored_results)
            keys = _build_reading_keys(stored.time, stored.station, stored.depth)
            for row, (key, values) in enumerate(zip(keys, stored.values.tolist(), strict=True)):
                replicates_by_key[key][stored.replicate[row]] = _ExistingReading(stored, row, values, self._variables)
        return replicates_by_key

    def _merge_partial_reading(
        self, batch: ReadingBatch, row: int, existing: _ExistingReading, stored_results: Table
    ) -> None:
        """Copy the values and position of `existing` into `row`, which becomes that reading's latest row."""
        readings = batch.readings
        is_merged, stored_qc_codes, source_rows = batch.merges
        source = existing.readings
        source_row = existing.row
        columns = is_merged[row] = ~np.isnan(source.values[source_row])
        readings.values[row, columns] = source.values[source_row, columns]
        readings.below[row, columns] = source.below[source_row, columns]
        readings.provider_flags[row, columns] = source.provider_flags[source_row, columns]
        readings.superseding_values[row] = readings.superseding_values[row] or source.superseding_values[source_row]
        if not math.isnan(source.lat[source_row]):
            readings.lat[row] = source.lat[source_row]
            readings.lon[row] = source.lon[source_row]
        if source is readings:
            source_rows[row] = source_row
            return
        for column in np.flatnonzero(columns).tolist():
            variable = self._variables[column]
            flag = int(stored_results[f"{variable}_flag"][source_row])
            stored_qc_codes[row, column] = parse_stored_qc_code(variable, flag, stored_results["qc"][source_row])

    def _reject_row(self, batch: ReadingBatch, row: int, reason: str) -> None:
        readings = batch.readings
        payload = {
            "time": f"{readings.time[row]}Z",
            "station": readings.station[row],
            "replicate": readings.replicate[row],
            "depth": float(readings.depth[row]),
            "lat": float(readings.lat[row]),
            "lon": float(readings.lon[row]),
        }
        payload.update(zip(self._variables, readings.values[row].tolist(), strict=True))
        # Each result of orjson would keep a buffer of at least 4 kB. Only NaN differs from itself.
        present_fields = {key: value for key, value in payload.items() if value == value}
        raw = json.dumps(present_fields, ensure_ascii=False, separators=(",", ":"))
        batch.rejected.append(RejectedInput(f"station {readings.station[row]}", reason, raw.encode()))


def _find_max_time_s(history: HistoryReader) -> float:
    chunks = (chunk for chunk, _ in history.iter_chunks("results") if get_row_count(chunk))
    return float(max((convert_to_unix_seconds(chunk["time"]).max() for chunk in chunks), default=-np.inf))


def _select_retained_rows(batch: ReadingBatch, is_retained: np.ndarray) -> ReadingBatch:
    new_row_indices = np.cumsum(is_retained) - 1
    merges = MergeResult(
        batch.merges.is_merged[is_retained],
        batch.merges.stored_qc_codes[is_retained],
        new_row_indices[batch.merges.source_rows[is_retained]],
    )
    return ReadingBatch(
        batch.readings.select_rows(is_retained),
        batch.times_s[is_retained],
        batch.partition_indices[is_retained],
        merges,
        batch.counts,
        batch.rejected,
    )


def _find_pruned_rows(readings: Readings, is_candidate: np.ndarray, history: HistoryReader) -> list[int]:
    """Return the candidate rows of a station and day whose results have been replaced by a rollup."""
    rows = np.flatnonzero(is_candidate)
    days = readings.time[rows].astype("datetime64[D]").astype(TIME_DTYPE)
    rollups = history.get_rows_between("rollups", days.min(), days.max()) if len(rows) else {}
    if not rollups:
        return []
    pruned_keys = set(zip(rollups["time"].tolist(), rollups["station"], strict=True))
    keys = zip(days.tolist(), readings.station[rows], strict=True)
    return [row for row, key in zip(rows.tolist(), keys, strict=True) if key in pruned_keys]


def mark_corrections(readings: Readings) -> None:
    """Make the readings of files supersede earlier ones: set `correction` to each row's replicate number in its file.

    Two readings under one key in the same file therefore remain replicates, if they are marked in one call.
    """
    readings.correction[:] = 1
    # Equal keys have equal hashes. The few rows that share a hash are compared exactly.
    station_hashes = np.fromiter(map(hash, readings.station), np.int64, len(readings))
    hashes = readings.time.view(np.int64) + station_hashes + 31 * np.nan_to_num(readings.depth + 0.0).view(np.int64)
    sorted_hashes = np.sort(hashes)
    rows = np.flatnonzero(np.isin(hashes, sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]))
    keys = _build_reading_keys(readings.time[rows], readings.station[rows], readings.depth[rows])
    replicates_by_key: dict[tuple, dict[str, _ExistingReading]] = defaultdict(dict)
    for row, key in zip(rows.tolist(), keys, strict=True):
        replicates = replicates_by_key[key, readings.replicate[row], readings.delivery[row]]
        if len(replicates) >= MAX_REPLICATES:
            readings.correction[row] = 0
            continue
        name, _ = _assign_replicate(replicates, "", readings.values[row].tolist())
        values = np.fmax(readings.values[row], replicates[name].values if name in replicates else np.nan)
        replicates[name] = _ExistingReading(readings, row, values.tolist(), [])
        readings.correction[row] = int(name or 1)


def _get_replicate_name(declared_name: str, number: int) -> str:
    if number == 1:
        return declared_name
    return f"{declared_name}-{number}" if declared_name else str(number)


def _assign_replicate(
    replicates: dict[str, _ExistingReading], declared_name: str, values: list[float]
) -> tuple[str, bool]:
    """Return the replicate that `values` belong to, and whether it already holds them all.

    That is such a replicate if there is one, or else the first that `values` do not contradict, or else a new one.
    """
    present_values = [(column, value) for column, value in enumerate(values) if not math.isnan(value)]
    compatible_name = None
    for number in itertools.count(1):
        name = _get_replicate_name(declared_name, number)
        existing = replicates.get(name)
        if existing is None:
            break
        mismatches = [
            existing.values[column]
            for column, value in present_values
            if existing.values[column] != value and not existing.has_superseding_value(column, value)
        ]
        if not mismatches:
            return name, True
        if compatible_name is None and all(map(math.isnan, mismatches)):
            compatible_name = name
    return name if compatible_name is None else compatible_name, False


def _build_reading_keys(times: np.ndarray, stations: np.ndarray, depths: np.ndarray) -> list[_ReadingKey]:
    # NaN is not equal to itself, so a missing depth is keyed as infinity.
    depths = np.where(np.isnan(depths), np.inf, depths)
    return list(zip(times.view(np.int64).tolist(), stations.tolist(), depths.tolist(), strict=True))


@compile_in_place_kernel
def _mark_possible_duplicates(
    partition_states: Any,
    preexisting_max_time_s: float,
    partition_indices: np.ndarray,
    times_s: np.ndarray,
    needs_lookup: np.ndarray,
) -> int:
    """Set `needs_lookup` for rows that have no partition or are not its newest, and return their number."""
    lookup_count = 0
    for row in range(len(partition_indices)):
        index = partition_indices[row]
        is_newest = index >= 0 and times_s[row] > max(partition_states[index, 0].max_time_s, preexisting_max_time_s)
        needs_lookup[row] = not is_newest
        if is_newest:
            partition_states[index, 0].max_time_s = times_s[row]
        else:
            lookup_count += 1
    return lookup_count
