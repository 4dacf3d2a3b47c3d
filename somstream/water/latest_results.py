"""The newest result of each series and the most recent winners, which the views show."""

from typing import Any

import numpy as np

from somstream.core.checkpoint import Checkpointable, StateTable, create_state_record
from somstream.core.jit import compile_in_place_kernel
from somstream.water.batch import ReadingBatch
from somstream.water.quality.flags import FLAG_MISSING

_RECENT_WINNER_COUNT = 200

_RESULT_STATE = create_state_record(time_s=-np.inf, neuron=-1, trophic_class=-1, map_class=-1)
_VALUE_STATE = create_state_record(value=np.nan, flag=FLAG_MISSING)
_WINNER_STATE = create_state_record(time_s=0.0, series_index=0, neuron=-1)


class LatestResults(Checkpointable):
    STATE = {"results": "_results", "values": "_values", "winners": "_winner_ring", "row_count": "_row_count"}

    def __init__(self, variables: list[str]) -> None:
        self._results = StateTable(_RESULT_STATE)
        self._values = StateTable(_VALUE_STATE, variables)
        self._winner_ring = np.tile(_WINNER_STATE, _RECENT_WINNER_COUNT)
        self._row_count = 0

    @property
    def results(self) -> np.ndarray:
        """Records of shape (series,) with `time_s`, `neuron`, `trophic_class` and `map_class`."""
        return self._results.rows[:, 0]

    @property
    def values(self) -> np.ndarray:
        """Records of shape (series, variables) with `value` and `flag`."""
        return self._values.rows

    @property
    def recent_winners(self) -> np.ndarray:
        """Records with `time_s`, `series_index` and `neuron`, oldest first."""
        winners = np.roll(self._winner_ring, -self._row_count)
        return winners[winners["neuron"] >= 0]

    def update_results(self, batch: ReadingBatch) -> None:
        _update_results(
            self._results.ensure_row_count(batch.series_count),
            self._values.ensure_row_count(batch.series_count),
            self._winner_ring,
            self._row_count,
            batch.event_times,
            batch.readings.values,
            batch.quality.flags,
            batch.classification.neurons,
            batch.trophic.classes,
            batch.classification.map_classes,
        )
        self._row_count += len(batch.times_s)

    def replace_revised_results(self, batch: ReadingBatch) -> None:
        """Take the values, flags and class of each row of a revision that is the newest result of its series."""
        result_times_s = self._results.ensure_row_count(batch.series_count)["time_s"][:, 0]
        rows = np.flatnonzero(batch.times_s == result_times_s[batch.series_indices])
        series_indices = batch.series_indices[rows]
        self.results["trophic_class"][series_indices] = batch.trophic.classes[rows]
        values = self._values.ensure_row_count(batch.series_count)
        values["value"][series_indices] = batch.readings.values[rows]
        values["flag"][series_indices] = batch.quality.flags[rows]

    def clear_neurons(self) -> None:
        """Forget the winners, for when the map has been replaced."""
        self.results["neuron"] = -1
        self.results["map_class"] = -1
        self._winner_ring["neuron"] = -1

    def clear_classes(self) -> None:
        """Mark all classes as unknown, for when the class indices have changed their meaning."""
        self.results["trophic_class"] = -1
        self.results["map_class"] = -1


@compile_in_place_kernel
def _update_results(
    latest_results: Any,
    latest_values: Any,
    winner_ring: Any,
    previous_row_count: int,
    event_times: Any,
    values: np.ndarray,
    flags: np.ndarray,
    neurons: np.ndarray,
    trophic_classes: np.ndarray,
    map_classes: np.ndarray,
) -> None:
    for row in range(len(event_times)):
        event = event_times[row]
        winner = winner_ring[(previous_row_count + row) % _RECENT_WINNER_COUNT]
        winner.time_s = event.time_s
        winner.series_index = event.series_index
        winner.neuron = neurons[row]
        result = latest_results[event.series_index, 0]
        # A result after the station's time is from before a clock correction.
        if event.time_s < result.time_s <= event.station_time_s:
            continue
        result.time_s = event.time_s
        result.neuron = neurons[row]
        result.trophic_class = trophic_classes[row]
        result.map_class = map_classes[row]
        for column in range(values.shape[1]):
            latest = latest_values[event.series_index, column]
            latest.value = values[row, column]
            latest.flag = flags[row, column]
