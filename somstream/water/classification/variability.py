"""How much each variable changes within hours at the stream's stations, which reduces its weight in novelty.

Where the tide or the daily cycle moves a variable widely, a distance in that variable says little about the season.
The measure is the mean absolute change over about 6 hours, so a slow bloom does not raise it. Surveys leave it at 0.
"""

from typing import Any

import numpy as np

from somstream.core.checkpoint import Checkpointable, CheckpointState, StateTable, create_state_record
from somstream.core.jit import compile_in_place_kernel
from somstream.core.time_units import SECONDS_PER_HOUR
from somstream.water.classification.scaler import FeatureScaler
from somstream.water.classification.standardization import standardize_value

_MIN_INTERVAL_S = 6 * SECONDS_PER_HOUR
_MAX_INTERVAL_S = 12 * SECONDS_PER_HOUR
# One year of one series.
_MEMORY_CHANGE_COUNT = 1460
# The mean starts as if this many changes of 0 had been seen.
_PRIOR_CHANGE_COUNT = 4
# With this mean change, in standardized units, a variable's squared distance counts half.
_HALF_WEIGHT_CHANGE = 0.7

_LAST_SAMPLE_STATE = create_state_record(value=np.nan, time_s=-np.inf)
_VARIABLE_STATE = create_state_record(mean_change=0.0, change_count=_PRIOR_CHANGE_COUNT, weight=1.0)


class VariabilityTracker(Checkpointable):
    STATE = {"last_samples": "_last_samples", "variables": "_variable_states"}

    def __init__(self, scaler: FeatureScaler) -> None:
        self._scaler = scaler
        self._last_samples = StateTable(_LAST_SAMPLE_STATE, scaler.variables)
        self._variable_states = StateTable(_VARIABLE_STATE, scaler.variables)

    @property
    def weights(self) -> np.ndarray:
        """The factor on each variable's distance, as of the last `update_weights`."""
        return self._variable_states.ensure_row_count(1)[0]["weight"]

    def record_changes(self, event_times: np.ndarray, values: np.ndarray, series_count: int) -> None:
        last_samples = self._last_samples.ensure_row_count(series_count)
        variables = self._variable_states.ensure_row_count(1)
        _record_changes(last_samples, variables, self._scaler.parameters, event_times, values)

    def load_state(self, state: CheckpointState | None) -> None:
        if state is not None:
            super().load_state(state)

    def update_weights(self) -> None:
        variables = self._variable_states.ensure_row_count(1)
        variables["weight"] = 1 / np.hypot(1, variables["mean_change"] / _HALF_WEIGHT_CHANGE)


@compile_in_place_kernel
def _record_changes(last_samples: Any, variables: Any, scaling: Any, event_times: Any, values: np.ndarray) -> None:
    for row in range(len(event_times)):
        event = event_times[row]
        if event.interval_s < 0 or event.is_discrete_sample:
            continue
        for column in range(values.shape[1]):
            last = last_samples[event.series_index, column]
            value = values[row, column]
            interval_s = event.time_s - last.time_s
            if np.isnan(value) or 0 <= interval_s < _MIN_INTERVAL_S:
                continue
            if 0 < interval_s <= _MAX_INTERVAL_S:
                change = standardize_value(scaling[column], value) - standardize_value(scaling[column], last.value)
                variable = variables[0, column]
                variable.change_count = min(variable.change_count + 1, _MEMORY_CHANGE_COUNT)
                variable.mean_change += (abs(change) - variable.mean_change) / variable.change_count
            last.value = value
            last.time_s = event.time_s
