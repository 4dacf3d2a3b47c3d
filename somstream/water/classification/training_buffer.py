"""Buffer partial readings so that each value trains the map exactly once, as part of a complete sample.

A reading that has every variable of its series' previous reading is learned immediately. Any other reading may still
be merged with further parts, so it is buffered until it is complete, its series advances, or a snapshot is taken.
"""

from typing import Any, NamedTuple

import numpy as np

from somstream.core.checkpoint import Checkpointable, StateTable, create_state_record
from somstream.core.jit import compile_in_place_kernel, compile_subroutine
from somstream.water.batch import ReadingBatch
from somstream.water.classification.scaler import FeatureScaler

# A row can emit the previous buffered reading, itself, and its own merged reading.
_MAX_SAMPLES_PER_ROW = 3

_SLOT_STATE = create_state_record(
    buffered_value=np.nan,
    # The time of the series' last reading.
    time_s=np.nan,
    # Whether that reading has the variable, and whether the reading before it had.
    is_present=True,
    is_expected=True,
)


class TrainingBatch(NamedTuple):
    features: np.ndarray  # (samples, variables)
    sample_weights: np.ndarray  # (samples,): 1 to learn the sample, 0 only to find its winner
    sample_indices: np.ndarray  # (rows,): the sample that finds each row's winner


class TrainingBuffer(Checkpointable):
    STATE = {"slots": "_slots"}

    def __init__(self, scaler: FeatureScaler) -> None:
        self._scaler = scaler
        self._slots = StateTable(_SLOT_STATE, scaler.variables)

    def build_training_batch(self, batch: ReadingBatch, rows: slice) -> TrainingBatch:
        usable_values = batch.quality.usable_values[rows]
        row_count, variable_count = usable_values.shape
        samples = np.empty((_MAX_SAMPLES_PER_ROW * row_count, variable_count))
        sample_weights = np.ones(len(samples))
        sample_indices = np.empty(row_count, np.int64)
        sample_count = _emit_samples(
            self._slots.ensure_row_count(batch.series_count),
            batch.event_times[rows],
            usable_values,
            batch.merges.is_merged[rows],
            samples,
            sample_weights,
            sample_indices,
        )
        features = self._scaler.transform_with_margins(samples[:sample_count])
        return TrainingBatch(features, sample_weights[:sample_count], sample_indices)

    def flush_samples(self) -> np.ndarray:
        """Empty the buffer and return its readings as features."""
        buffered_values = self._slots.rows["buffered_value"]
        samples = buffered_values[~np.isnan(buffered_values).all(axis=1)]
        buffered_values.fill(np.nan)
        return self._scaler.transform_with_margins(samples)


@compile_in_place_kernel
def _emit_samples(
    slots: Any,
    event_times: Any,
    usable_values: np.ndarray,
    is_merged: np.ndarray,
    samples: np.ndarray,
    sample_weights: np.ndarray,
    sample_indices: np.ndarray,
) -> int:
    """Fill the last three arrays and return the number of samples."""
    sample_count = 0
    variable_count = usable_values.shape[1]
    for row in range(len(event_times)):
        series_index = event_times[row].series_index
        time_s = event_times[row].time_s
        has_merged_values = False
        for column in range(variable_count):
            has_merged_values |= is_merged[row, column]
        if not has_merged_values or slots[series_index, 0].time_s != time_s:
            sample_count += _move_buffered_values(slots, series_index, samples, sample_count)

        is_complete = True
        for column in range(variable_count):
            slot = slots[series_index, column]
            value = usable_values[row, column]
            if slot.time_s != time_s:
                slot.time_s = time_s
                slot.is_expected = slot.is_present
            slot.is_present = not np.isnan(value)
            is_complete &= slot.is_present or not slot.is_expected
            if not is_merged[row, column]:
                slot.buffered_value = value
            samples[sample_count, column] = value
        sample_indices[row] = sample_count
        sample_weights[sample_count] = is_complete and not has_merged_values
        sample_count += 1

        if is_complete:
            has_buffered_values = _move_buffered_values(slots, series_index, samples, sample_count)
            # Without merged values, the row's own sample has already been learned.
            if has_buffered_values and has_merged_values:
                sample_count += 1
    return sample_count


@compile_subroutine
def _move_buffered_values(slots: Any, series_index: int, samples: np.ndarray, sample_index: int) -> bool:
    """Move a series' buffered values into one sample, and return whether there were any."""
    has_values = False
    for column in range(samples.shape[1]):
        slot = slots[series_index, column]
        has_values |= not np.isnan(slot.buffered_value)
        samples[sample_index, column] = slot.buffered_value
        slot.buffered_value = np.nan
    return has_values
