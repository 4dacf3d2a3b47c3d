"""Water readings as columns, and the batch on which each pipeline stage sets its result."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from somstream.core.pipeline import RejectedInput
from somstream.core.table import TIME_DTYPE, Table
from somstream.water.transitions import AlertTransition


@dataclass
class Readings:
    """The output of the payload and file decoders, and the input of the pipeline.

    Every reading has a time, a station and at least one value. No number is infinite.
    """

    time: np.ndarray  # (rows,) datetime64[us], UTC
    station: np.ndarray  # (rows,) object, of str
    depth: np.ndarray  # (rows,) float, NaN if missing
    replicate: np.ndarray  # (rows,) object, "" if missing
    lat: np.ndarray  # (rows,) float; lat and lon are NaN together
    lon: np.ndarray
    is_position_invalid: np.ndarray  # (rows,) bool: a payload had a position that is unreadable or outside the globe
    values: np.ndarray  # (rows, variables) float64, in the configured units and order; NaN if missing
    below: np.ndarray  # (rows, variables) bool: a non-detect, whose value is the detection limit
    date_only: np.ndarray  # (rows,) bool: the input had no time of day, and `time` is local midnight
    arrival_s: np.ndarray  # (rows,) Unix seconds at which the daemon received the row; NaN if unknown, as in a replay
    provider_flags: np.ndarray  # (rows, variables) uint8: 3 or 4 if the provider marked it suspect or failed, else 0
    delivery: np.ndarray  # (rows,) object: identifies the file that the row is from, or ""
    # (rows,) int16: 0, or the number of the replicate that this row corrects, from 1. See `revisions.superseding`.
    correction: np.ndarray
    superseding_values: np.ndarray  # (rows,) object, "" if none: see `revisions.edit_log.SupersedingValue`

    def __len__(self) -> int:
        return len(self.time)

    @property
    def is_live(self) -> np.ndarray:
        """Whether each row came from its station, and not from a file."""
        return ~np.isnan(self.arrival_s) & (self.delivery == "")

    def get_series_key(self, row: int) -> tuple[Hashable, ...]:
        """Return a key that is equal for rows with the same station, depth and replicate."""
        return self.station[row], str(self.depth[row]), self.replicate[row]

    def select_rows(self, rows: np.ndarray | slice) -> "Readings":
        return Readings(**{name: column[rows] for name, column in vars(self).items()})

    @classmethod
    def from_columns(
        cls, time: np.ndarray, station: Sequence[str] | np.ndarray, values: np.ndarray, **optional_columns: np.ndarray
    ) -> "Readings":
        """Return readings in which every column that is not in `optional_columns` is missing."""
        row_count = len(time)
        default_columns = {
            "depth": np.full(row_count, np.nan),
            "replicate": np.full(row_count, "", object),
            "lat": np.full(row_count, np.nan),
            "lon": np.full(row_count, np.nan),
            "is_position_invalid": np.zeros(row_count, bool),
            "below": np.zeros(values.shape, bool),
            "date_only": np.zeros(row_count, bool),
            "arrival_s": np.full(row_count, np.nan),
            "provider_flags": np.zeros(values.shape, np.uint8),
            "delivery": np.full(row_count, "", object),
            "correction": np.zeros(row_count, np.int16),
            "superseding_values": np.full(row_count, "", object),
        }
        return cls(
            time=time.astype(TIME_DTYPE, copy=False),
            station=np.asarray(station, object),
            values=values,
            **(default_columns | optional_columns),
        )

    @classmethod
    def concatenate_parts(cls, parts: Sequence["Readings"]) -> "Readings":
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])})


class MergeResult(NamedTuple):
    """The values that were copied into a row from an earlier part of the same reading.

    A merged value keeps its QC code, and is not tested, learned or counted a second time.
    """

    is_merged: np.ndarray  # (rows, variables) bool
    stored_qc_codes: np.ndarray  # (rows, variables): the QC code if the earlier part is in the history, else 0
    source_rows: np.ndarray  # (rows,): the row of the earlier part. Valid only if that part is in this batch

    @classmethod
    def create_empty(cls, shape: tuple[int, ...]) -> "MergeResult":
        return cls(np.zeros(shape, bool), np.zeros(shape, np.int32), np.zeros(shape[0], np.int64))


class QualityResult(NamedTuple):
    """The outcome of quality control. Each array has shape (rows, variables), except `sonde_codes`."""

    flags: np.ndarray  # QARTOD flags
    tests: np.ndarray  # the `QualityTest` that set each flag
    usable_values: np.ndarray  # NaN if missing or failed. A non-detect is half its detection limit
    # The values that may fire an alert. A non-detect is 0. A suspect discrete sample is NaN, since no hold confirms it.
    alertable_values: np.ndarray
    sonde_codes: np.ndarray  # (rows,): the QC code of the whole sonde, or 0


class StationSnapshot(NamedTuple):
    """The stations that have a position and reported in the 100 days before `time`, sorted by name."""

    time: np.datetime64
    names: np.ndarray  # (stations,)
    lon_lat: np.ndarray  # (stations, 2)
    values: np.ndarray  # (stations, variables), NaN if stale


class ClassificationResult(NamedTuple):
    """The map's prediction for each row, made before the row was learned."""

    neurons: np.ndarray
    map_classes: np.ndarray
    confidence: np.ndarray
    novelty: np.ndarray
    novelty_directions: np.ndarray  # (rows, variables): 1 if unusually high, -1 if unusually low, else 0

    @classmethod
    def create_unknown(cls, shape: tuple[int, ...]) -> "ClassificationResult":
        """Return the result for values of `shape` (rows, variables) that the map has not seen."""
        indices = np.full(shape[0], -1)
        numbers = np.full(shape[0], np.nan)
        return cls(indices, indices, numbers, numbers, np.zeros(shape, np.int8))

    @classmethod
    def concatenate_parts(cls, parts: Sequence["ClassificationResult"]) -> "ClassificationResult":
        if len(parts) == 1:
            return parts[0]
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class TrophicResult(NamedTuple):
    """The class of each row on the trophic scale, by its usable values alone."""

    classes: np.ndarray  # (rows,): a class index, or -1 if unknown
    excess: np.ndarray  # (rows, bounds): see `trophic_scale`


class EstimationResult(NamedTuple):
    """The learned outputs for each row. NaN where there is none."""

    estimates: np.ndarray  # (3, rows, variables): the estimate of a missing or failed value, and its 90% interval
    hypoxia_probabilities: np.ndarray  # (rows, oxygen variables)
    fault_evidence: np.ndarray  # (rows, oxygen variables) of `sensor_faults.EVIDENCE_DTYPE`


class AreaSample(NamedTuple):
    """The area of each class just before `row` was processed."""

    row: int
    time: np.datetime64
    areas_km2: np.ndarray  # (classes + 1,); the last item is water of unknown class. NaN without a mask
    share: float
    is_periodic: bool  # a row of the `areas` table. The other samples only check a hold
    transition: AlertTransition | None  # of `bay_share`


@dataclass(slots=True)
class ReadingBatch:
    """The new rows of one pipeline call. Each stage reads earlier results and sets its own.

    Reading a result before its stage has run raises AttributeError.
    """

    # Stage 1, deduplication. The row of a partial reading holds all values of that reading so far.
    readings: Readings
    times_s: np.ndarray  # (rows,) Unix seconds
    partition_indices: np.ndarray  # (rows,): see `deduplication.PartitionIndex`
    merges: MergeResult
    counts: Counter[str]
    rejected: list[RejectedInput]
    # Edits. From here on, `readings` holds the corrected values.
    received_readings: Readings = field(init=False)
    edit_qc_codes: np.ndarray = field(init=False)  # (rows, variables): a QC code that replaces that of the tests, or 0
    # Stage 2, series.
    series_indices: np.ndarray = field(init=False)  # (rows,)
    series_count: int = field(init=False)  # in the whole stream
    # Stage 3, event time.
    event_times: np.ndarray = field(init=False)  # (rows,) of `event_time.EVENT_TIME_DTYPE`
    # Stage 4, quality control.
    quality: QualityResult = field(init=False)
    # Stages 5 and 6, station values and classification.
    trophic: TrophicResult = field(init=False)
    classification: ClassificationResult = field(init=False)
    health_rows: list[dict[str, float]] = field(default_factory=list)
    area_samples: list[AreaSample] = field(default_factory=list)
    # Stage 7, estimation.
    estimation: EstimationResult = field(init=False)
    # Stage 8, alerts.
    area_table: Table | None = None

    def __len__(self) -> int:
        return len(self.times_s)

    @classmethod
    def from_stored_readings(cls, readings: Readings) -> "ReadingBatch":
        """Return a batch of readings that need no deduplication."""
        shape = readings.values.shape
        times_s = convert_to_unix_seconds(readings.time)
        batch = cls(readings, times_s, np.full(len(readings), -1), MergeResult.create_empty(shape), Counter(), [])
        batch.classification = ClassificationResult.create_unknown(shape)
        return batch


def convert_to_datetimes(times_s: np.ndarray) -> np.ndarray:
    """Return Unix seconds as datetime64[us]."""
    return np.rint(times_s * 1e6).astype(np.int64).view(TIME_DTYPE)


def convert_to_unix_seconds(times: np.ndarray | np.datetime64) -> np.ndarray:
    """Return datetime64[us] values as Unix seconds."""
    return np.asarray(times).view(np.int64) / 1e6
