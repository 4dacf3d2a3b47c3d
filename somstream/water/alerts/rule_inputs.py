"""The values that threshold rules compare with their thresholds: one row per reading, one column per input.

The columns are the reading's values, its excess over each bound of the scale, its novelty, whether its sonde has
moved or is out of the water, and one for each custom rule with a window or months. Each input has a firing and a
resolving value, so that neither a non-detect nor a missing variable can fire or resolve a class alert.
"""

from typing import Any

import numpy as np

from somstream.core.checkpoint import Checkpointable, StateTable, create_state_record
from somstream.core.jit import compile_in_place_kernel, compile_kernel
from somstream.core.time_units import SECONDS_PER_DAY
from somstream.water.alerts.window_statistics import STATISTICS, Window, WindowStatistics, compute_local_months
from somstream.water.batch import ReadingBatch, convert_to_datetimes
from somstream.water.classification.trophic_scale import TrophicScale
from somstream.water.config.alerts import CustomRuleConfig
from somstream.water.config.stream import WaterConfig
from somstream.water.quality.flags import QC_MAINTENANCE, QC_MOVED_SONDE, QC_OUT_OF_WATER, QC_SHIFTED_SONDE

# Until the reference set covers a few weeks, most water is novel.
_MIN_NOVELTY_AGE_S = 21 * SECONDS_PER_DAY
# Allows for rounding in the coverage of a full window.
_COVERAGE_TOLERANCE = 1e-6

# `is_from_partial_reading` is true if the value came in a reading that was sent in parts.
_LAST_VALUE_STATE = create_state_record(value=np.nan, time_s=-np.inf, is_from_partial_reading=False)


class RuleInputState(Checkpointable):
    """The state of the inputs of all station groups."""

    STATE = {"last_values": "last_values", "windows": "windows"}

    def __init__(self, config: WaterConfig) -> None:
        self.last_values = StateTable(_LAST_VALUE_STATE, list(config.variables))
        self.windows = WindowStatistics(
            [
                Window(rule.variable, rule.window_h)
                for group_config in config.group_configs.values()
                for rule in group_config.alerts.rules.values()
                if rule.enabled and rule.window_h
            ]
        )


class RuleInputBuilder:
    """Builds the inputs of one station group, whose effective config is `config`."""

    def __init__(self, config: WaterConfig, scale: TrophicScale, state: RuleInputState) -> None:
        self._variables = list(config.variables)
        self._zone = config.zone
        self._scale = scale
        self._state = state
        self.novelty_column = self.get_excess_column(len(scale.class_names) - 1) + 1
        self.moved_sonde_column = self.novelty_column + 1
        self.out_of_water_column = self.moved_sonde_column + 1
        self._column_count = self.out_of_water_column + 1
        self._derived_rules: list[CustomRuleConfig] = []

    def add_custom_column(self, rule: CustomRuleConfig) -> int:
        """Return the column of a custom rule. One with a window or with months gets a column of its own."""
        if not (rule.statistic or rule.months):
            return self.get_value_column(rule.variable)
        self._derived_rules.append(rule)
        return self._column_count + len(self._derived_rules) - 1

    def get_value_column(self, variable: str) -> int:
        return self._variables.index(variable)

    def get_excess_column(self, class_index: int) -> int:
        """Return the column of the excess over the bound at which `class_index` begins."""
        return len(self._variables) + class_index - 1

    def build_inputs(self, batch: ReadingBatch) -> tuple[np.ndarray, np.ndarray]:
        """Return the firing and the resolving inputs, each of shape (rows, columns)."""
        scale = self._scale
        quality = batch.quality
        trophic = batch.trophic
        # A class alert fires only where an alertable value confirms the excess.
        if scale.is_trix:
            has_chlorophyll = quality.alertable_values[:, scale.columns[:1]] > 0
            confirmed_excess = np.where(has_chlorophyll, trophic.excess, np.nan)
        else:
            confirmed_excess = scale.compute_excess(quality.alertable_values, use_worst=True)

        # It resolves only if it is also clear with the last measurements in place of the missing ones.
        filled_excess = trophic.excess
        if len(scale.columns) > 1:
            filled_values, is_expected = _forward_fill_values(
                self._state.last_values.ensure_row_count(batch.series_count),
                batch.event_times,
                quality.usable_values,
                batch.merges.is_merged,
            )
            filled_excess = scale.compute_excess(filled_values)
            if is_expected.any():
                # A partial reading must not fire an alert that the complete reading would not fire.
                expected_excess = scale.compute_excess(np.where(is_expected, filled_values, quality.usable_values))
                confirmed_excess[~(expected_excess > 0)] = np.nan

        shape = (len(batch.times_s), self._column_count)
        firing_inputs = np.empty(shape)
        resolving_inputs = np.empty(shape)
        _fill_inputs(
            batch.event_times,
            quality.usable_values,
            quality.alertable_values,
            quality.sonde_codes,
            batch.classification.novelty,
            scale.columns,
            trophic.excess,
            confirmed_excess,
            filled_excess,
            self.novelty_column,
            self.moved_sonde_column,
            self.out_of_water_column,
            firing_inputs,
            resolving_inputs,
        )
        if not self._derived_rules:
            return firing_inputs, resolving_inputs
        derived_inputs = self._build_derived_inputs(batch, firing_inputs, resolving_inputs)
        return np.hstack([firing_inputs, derived_inputs[0]]), np.hstack([resolving_inputs, derived_inputs[1]])

    def _build_derived_inputs(
        self, batch: ReadingBatch, firing_inputs: np.ndarray, resolving_inputs: np.ndarray
    ) -> np.ndarray:
        """Return the firing and resolving inputs of rules with a window or months, with shape (2, rows, rules)."""
        inputs = np.empty((2, len(batch.times_s), len(self._derived_rules)))
        months = compute_local_months(convert_to_datetimes(batch.times_s), self._zone)
        statistics_by_window: dict[Window, np.ndarray] = {}
        for index, rule in enumerate(self._derived_rules):
            column = self.get_value_column(rule.variable)
            if rule.statistic and rule.window_h:
                window = Window(rule.variable, rule.window_h)
                if window not in statistics_by_window:
                    statistics_by_window[window] = self._state.windows.update_window(
                        window,
                        batch.event_times,
                        batch.series_count,
                        resolving_inputs[:, column],
                        batch.merges.is_merged[:, column],
                    )
                statistics = statistics_by_window[window]
                is_covered = statistics[:, -1] >= rule.min_coverage - _COVERAGE_TOLERANCE
                inputs[:, :, index] = np.where(is_covered, statistics[:, STATISTICS.index(rule.statistic)], np.nan)
            else:
                inputs[:, :, index] = firing_inputs[:, column], resolving_inputs[:, column]
            if rule.months:
                # Outside its months a rule is clear, whatever the value.
                inputs[:, ~np.isin(months, rule.months), index] = -rule.sign * np.inf
        return inputs


@compile_in_place_kernel
def _fill_inputs(
    event_times: Any,
    usable_values: np.ndarray,
    alertable_values: np.ndarray,
    sonde_codes: np.ndarray,
    novelty: np.ndarray,
    scale_columns: np.ndarray,
    measured_excess: np.ndarray,
    confirmed_excess: np.ndarray,
    filled_excess: np.ndarray,
    novelty_column: int,
    moved_sonde_column: int,
    out_of_water_column: int,
    firing_inputs: np.ndarray,
    resolving_inputs: np.ndarray,
) -> None:
    variable_count = usable_values.shape[1]
    for row in range(len(event_times)):
        event = event_times[row]
        for column in range(variable_count):
            alertable_value = alertable_values[row, column]
            firing_inputs[row, column] = alertable_value
            resolving_inputs[row, column] = np.nan if np.isnan(alertable_value) else usable_values[row, column]

        has_scale_variable = False
        for column in scale_columns:
            has_scale_variable |= not np.isnan(alertable_values[row, column])
        for bound in range(measured_excess.shape[1]):
            excess = measured_excess[row, bound]
            max_excess = filled_excess[row, bound] if filled_excess[row, bound] > excess else excess
            firing_inputs[row, variable_count + bound] = excess if confirmed_excess[row, bound] > 0 else np.nan
            resolving_inputs[row, variable_count + bound] = max_excess if has_scale_variable else np.nan

        sonde_code = sonde_codes[row]
        is_sonde_tested = event.interval_s >= 0 and sonde_code != QC_MAINTENANCE and not event.is_discrete_sample
        is_out_of_water = sonde_code == QC_OUT_OF_WATER
        is_moved = sonde_code in (QC_MOVED_SONDE, QC_SHIFTED_SONDE)
        firing_inputs[row, novelty_column] = novelty[row] if event.stream_age_s >= _MIN_NOVELTY_AGE_S else np.nan
        firing_inputs[row, moved_sonde_column] = is_moved if is_sonde_tested and not is_out_of_water else np.nan
        firing_inputs[row, out_of_water_column] = is_out_of_water if is_sonde_tested else np.nan
        for column in range(novelty_column, firing_inputs.shape[1]):
            resolving_inputs[row, column] = firing_inputs[row, column]


@compile_kernel
def _forward_fill_values(
    last_values: Any, event_times: Any, usable_values: np.ndarray, is_merged: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values with each missing one replaced by its series' last measurement, and which are still expected.

    A missing value is expected if its variable recently came in a reading that was sent in parts.
    """
    filled_values = np.empty(usable_values.shape)
    is_expected = np.empty(usable_values.shape, np.bool_)
    for row in range(len(event_times)):
        event = event_times[row]
        has_merged_values = False
        for column in range(usable_values.shape[1]):
            has_merged_values |= is_merged[row, column]
        for column in range(usable_values.shape[1]):
            last = last_values[event.series_index, column]
            value = usable_values[row, column]
            is_missing = np.isnan(value)
            is_late = event.time_s < last.time_s <= event.station_time_s
            if not is_missing and not is_late:
                last.value = value
                last.time_s = event.time_s
                last.is_from_partial_reading = has_merged_values
            is_recent = event.time_s - last.time_s <= event.gap_timeout_s
            filled_values[row, column] = last.value if is_missing else value
            is_expected[row, column] = is_missing and last.is_from_partial_reading and is_recent
    return filled_values, is_expected
