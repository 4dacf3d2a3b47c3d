"""Stage 2: assign each reading to a series, which is one station at one depth or layer.

Each series has its own event time, quality tests and alerts. The bottom depth of a survey differs slightly on each
visit, so similar depths share a series. A series is split when the station moves between two of its depths faster than
a tide could, and repeats that move in its next cycle, as a profiler does.
"""

import math
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from somstream.core.checkpoint import Checkpointable, CheckpointState, Codec, Stored, create_list_codec
from somstream.core.time_units import SECONDS_PER_HOUR
from somstream.water.batch import ReadingBatch, Readings

MAX_SERIES_PER_STATION = 64
_DEPTH_TOLERANCE_M = 0.4
_RELATIVE_DEPTH_TOLERANCE = 0.25
_MAX_TIDE_SPEED_M_PER_S = 1.5 / SECONDS_PER_HOUR
# An interval counts as one hour at most, so a move is retained for two cycles, however far apart they are.
_MAX_COUNTED_INTERVAL_S = SECONDS_PER_HOUR
_MOVE_RETENTION_S = 2.5 * SECONDS_PER_HOUR
_MAX_RETAINED_MOVES = 32

# A depth with its unit, or a word with an optional number. Neither may be part of a longer code.
_LAYER_TOKEN_PATTERN = re.compile(r"(?<![^\W_])(?:(\d+(?:[.,]\d+)? ?(?:m|cm|ft))|([^\W\d_]+)(\d{0,2}))(?![^\W_])")
_REPLICATE_WORD_PATTERN = re.compile(
    r"[a-z]{1,2}|[ivx]+|reps?|dupe?|trip|\w*plicat\w*|repeat|rerun|split|(sub)?sample|bottle|cast|grab|field|lab"
    r"|orig(inal)?|primary|routine|regular|normal|first|second|third|one|two|three|yes|true|false|none|qaqc"
)
# Surface and middle. Replicate letters do not reach S or M.
_LAYER_INITIALS = ("s", "m")


@lru_cache(maxsize=4096)
def parse_layer_name(replicate: str) -> str:
    """Return the layer that `replicate` names, in lower case: "bottom" for "Bottom 2", and "" for "2", "B" or "dup"."""
    return " ".join(
        depth or word
        for depth, word, number in _LAYER_TOKEN_PATTERN.findall(replicate.lower())
        if depth or word + number in _LAYER_INITIALS or not _REPLICATE_WORD_PATTERN.fullmatch(word)
    )


@lru_cache(maxsize=4096)
def _parse_first_word(replicate: str) -> str:
    return re.split(r"[\W_]", replicate.lower(), maxsplit=1)[0]


class _DepthMove(NamedTuple):
    elapsed_s: float
    start_m: float
    end_m: float


_MOVES_CODEC = create_list_codec(_DepthMove, {"elapsed_s": "elapsed_s", "start_m": "start_m", "end_m": "end_m"})


@dataclass
class _DepthHistory(Checkpointable):
    """The recent depths of a series. It reached `depth_m` at `arrival_time_s`, and takes readings near `center_m`."""

    STATE = {
        "center_m": "center_m",
        "depth_m": "depth_m",
        "arrival_time_s": "arrival_time_s",
        "last_time_s": "last_time_s",
        "elapsed_s": "elapsed_s",
        "moves": Stored("moves", _MOVES_CODEC),
    }

    center_m: float
    depth_m: float = math.nan
    arrival_time_s: float = -math.inf
    last_time_s: float = -math.inf
    elapsed_s: float = 0.0
    moves: list[_DepthMove] = field(default_factory=list)

    def detect_repeated_move(self, time_s: float, depth_m: float) -> tuple[float, float] | None:
        """Record a reading. If it completes a fast move that was made before, return the start and end depths."""
        # Differences are absolute, because a clock correction can move time backward.
        self.elapsed_s += min(abs(time_s - self.last_time_s), _MAX_COUNTED_INTERVAL_S)
        self.last_time_s = time_s
        start_m = self.depth_m
        distance_m = abs(depth_m - start_m)
        if distance_m <= _DEPTH_TOLERANCE_M:
            return None
        is_fast = distance_m > _MAX_TIDE_SPEED_M_PER_S * abs(time_s - self.arrival_time_s)
        self.depth_m = depth_m
        self.arrival_time_s = time_s
        if not is_fast:
            return None
        self.moves = [
            move for move in self.moves[-_MAX_RETAINED_MOVES:] if self.elapsed_s - move.elapsed_s <= _MOVE_RETENTION_S
        ]
        for move in self.moves:
            mismatch_m = max(abs(move.start_m - start_m), abs(move.end_m - depth_m))
            if move.elapsed_s < self.elapsed_s and mismatch_m < max(distance_m, abs(move.end_m - move.start_m)) / 2:
                return start_m, depth_m
        self.moves.append(_DepthMove(self.elapsed_s, start_m, depth_m))
        return None


def _encode_depth_histories(histories: list[_DepthHistory | None]) -> list[CheckpointState | None]:
    return [history.get_state() if history else None for history in histories]


def _decode_depth_histories(states: list[CheckpointState | None], _current: Any) -> list[_DepthHistory | None]:
    histories: list[_DepthHistory | None] = [None] * len(states)
    for index, state in enumerate(states):
        if state:
            history = _DepthHistory(math.nan)
            history.load_state(state)
            histories[index] = history
    return histories


class SeriesRegistry(Checkpointable):
    """The series of a stream. `stations`, `layers`, `depths` and `station_ids` are indexed by series."""

    STATE = {
        "stations": "stations",
        "layers": "layers",
        "depths": "depths",
        "lettered_stations": Stored("_lettered_stations", Codec(sorted, lambda names, _current: set(names))),
        "depth_histories": Stored("_depth_histories", Codec(_encode_depth_histories, _decode_depth_histories)),
    }

    def __init__(self) -> None:
        self.stations: list[str] = []
        self.layers: list[str] = []
        self.depths: list[float | None] = []
        self._depth_histories: list[_DepthHistory | None] = []
        # The stations that have sent the replicate A.
        self._lettered_stations: set[str] = set()
        self._rebuild_indices()

    def __len__(self) -> int:
        return len(self.stations)

    def assign_series(self, batch: ReadingBatch) -> None:
        """Set `batch.series_indices` and `batch.series_count`, adding new series."""
        series_indices = self._default_series_by_partition.take(batch.partition_indices, mode="clip")
        replicates = batch.readings.replicate.tolist()
        if np.count_nonzero(series_indices < 0) or any(replicates):
            self._look_up_series(batch, replicates, series_indices)
            self._extend_station_ids()
            self._cache_default_series(batch, series_indices)
        batch.series_indices = series_indices
        batch.series_count = len(self.stations)

    def find_series(self, readings: Readings) -> np.ndarray:
        """Return the series of stored readings. Unlike `assign_series`, this neither records nor splits depths."""
        depths = [None if math.isnan(depth) else depth for depth in readings.depth.tolist()]
        keys = list(zip(readings.station.tolist(), map(parse_layer_name, readings.replicate), depths, strict=True))
        series_by_key = {key: self._find_nearest_series(*key)[0] for key in set(keys)}
        return np.fromiter(map(series_by_key.__getitem__, keys), np.int64, len(keys))

    def load_state(self, state: CheckpointState) -> None:
        super().load_state(state)
        self._rebuild_indices()

    def _rebuild_indices(self) -> None:
        self.series_by_station: dict[str, list[int]] = {}
        for series_index, station in enumerate(self.stations):
            self.series_by_station.setdefault(station, []).append(series_index)
        # A station's id is the index of its first series.
        self.station_ids = np.empty(0, np.int64)
        self._extend_station_ids()
        # Caches each partition's series for readings without depth or layer. The last item is -1, for new partitions.
        self._default_series_by_partition = np.array([-1])

    def _look_up_series(self, batch: ReadingBatch, replicates: list[str], series_indices: np.ndarray) -> None:
        layers = map(self._resolve_layer, batch.readings.station.tolist(), replicates)
        depths = [None if math.isnan(depth) else depth for depth in batch.readings.depth.tolist()]
        keys = zip(batch.readings.station.tolist(), layers, depths, strict=True)
        series_by_key: dict[tuple[str, str, float | None], int] = {}
        for row, (key, time_s, depth) in enumerate(zip(keys, batch.times_s.tolist(), depths, strict=True)):
            previous_series_count = len(self.stations)
            if key not in series_by_key:
                series_by_key[key] = self._find_or_add_series(*key)
            series_index = series_by_key[key]
            history = self._depth_histories[series_index]
            if history and depth is not None and (move := history.detect_repeated_move(time_s, depth)):
                series_index = self._split_series(series_index, history, *move)
            if len(self.stations) > previous_series_count:
                # The new series may be nearer to a cached depth.
                series_by_key.clear()
            series_indices[row] = series_index

    def _resolve_layer(self, station: str, replicate: str) -> str:
        """Return the layer that `replicate` names. A bare B is the bottom, unless the station's replicates run A, B."""
        layer = parse_layer_name(replicate)
        letter = "" if layer else _parse_first_word(replicate)
        if letter == "a":
            self._lettered_stations.add(station)
        return "bottom" if letter == "b" and station not in self._lettered_stations else layer

    def _cache_default_series(self, batch: ReadingBatch, series_indices: np.ndarray) -> None:
        missing_count = batch.partition_indices.max() + 2 - len(self._default_series_by_partition)
        if missing_count > 0:
            self._default_series_by_partition = np.append(self._default_series_by_partition, np.full(missing_count, -1))
        is_default = np.isnan(batch.readings.depth) & (batch.readings.replicate == "")
        self._default_series_by_partition[batch.partition_indices[is_default]] = series_indices[is_default]

    def _find_or_add_series(self, station: str, layer: str, depth: float | None) -> int:
        series_index, is_similar = self._find_nearest_series(station, layer, depth)
        if is_similar or len(self.series_by_station.get(station, [])) >= MAX_SERIES_PER_STATION:
            return series_index
        return self._add_series(station, layer, depth)

    def _find_nearest_series(self, station: str, layer: str, depth: float | None) -> tuple[int, bool]:
        """Return the station's nearest series, or -1, and whether it has that layer and a similar depth."""
        station_series = self.series_by_station.get(station, [])
        layer_series = [index for index in station_series if self.layers[index] == layer]
        matching_series = [index for index in layer_series if _is_similar_depth(self.depths[index], depth)]

        def compute_distance_m(series_index: int) -> float:
            history = self._depth_histories[series_index]
            return abs(history.center_m - depth) if history and depth is not None else math.inf

        candidates = matching_series or layer_series or station_series
        return min(candidates, key=compute_distance_m, default=-1), bool(matching_series)

    def _split_series(self, series_index: int, history: _DepthHistory, start_m: float, end_m: float) -> int:
        """Keep the nearer depth in the series and add a series for the other. Return the series of `end_m`."""
        station = self.stations[series_index]
        if len(self.series_by_station[station]) >= MAX_SERIES_PER_STATION:
            return series_index
        nearer_m, farther_m = sorted((start_m, end_m), key=lambda depth_m: abs(depth_m - history.center_m))
        new_index = self._add_series(station, self.layers[series_index], farther_m)
        # The new series inherits the moves, so that the rest of a profile is split in the same cycle.
        self._depth_histories[new_index] = replace(
            history, center_m=farther_m, depth_m=farther_m, moves=list(history.moves)
        )
        history.center_m = nearer_m
        history.depth_m = nearer_m
        return series_index if end_m == nearer_m else new_index

    def _add_series(self, station: str, layer: str, depth: float | None) -> int:
        series_index = len(self)
        self.stations.append(station)
        self.layers.append(layer)
        self.depths.append(depth)
        self._depth_histories.append(None if depth is None else _DepthHistory(depth))
        self.series_by_station.setdefault(station, []).append(series_index)
        return series_index

    def _extend_station_ids(self) -> None:
        if new_stations := self.stations[len(self.station_ids) :]:
            new_ids = [self.series_by_station[station][0] for station in new_stations]
            self.station_ids = np.append(self.station_ids, new_ids)


def _is_similar_depth(first_m: float | None, second_m: float | None) -> bool:
    if first_m is None or second_m is None:
        return first_m is second_m
    return math.isclose(first_m, second_m, rel_tol=_RELATIVE_DEPTH_TOLERANCE, abs_tol=_DEPTH_TOLERANCE_M)
