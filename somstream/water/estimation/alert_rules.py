"""The `hypoxia_risk` and `sensor_fault` rules. Like their inputs, they stay as computed on arrival."""

import shlex
from functools import partial
from typing import Any

import numpy as np

from somstream.core.checkpoint import Checkpointable, CheckpointState
from somstream.core.jit import compile_kernel
from somstream.core.time_units import SECONDS_PER_HOUR
from somstream.water.alerts.manager import create_series_transition
from somstream.water.alerts.rule_definitions import format_rule_key
from somstream.water.alerts.state_machine import AlertStateMachine, ThresholdCondition, create_condition
from somstream.water.batch import ReadingBatch
from somstream.water.config.stream import WaterConfig
from somstream.water.estimation.hypoxia_forecast import HORIZON_H
from somstream.water.estimation.sensor_faults import EXCHANGE_STEP, FLAT_LINE, NO_FAULT, WINDOW_H
from somstream.water.series import SeriesRegistry
from somstream.water.transitions import AlertKey, AlertTransition

HYPOXIA_RISK_RULE_NAME = "hypoxia_risk"
SENSOR_FAULT_RULE_NAME = "sensor_fault"
# Separates `NO_FAULT` from every kind of fault.
_FAULT_THRESHOLD = NO_FAULT + 0.5
_HORIZON_S = HORIZON_H * SECONDS_PER_HOUR


class LearnedRuleEvaluator(Checkpointable):
    """The inputs have one column of probability for each oxygen variable, and then one of fault kind for each."""

    STATE = {"state_machine": "_state_machine"}

    def __init__(self, config: WaterConfig, oxygen_variables: list[str], series_registry: SeriesRegistry) -> None:
        self._config = config
        self._series_registry = series_registry
        self._oxygen_variables = oxygen_variables
        self._oxygen_columns = [list(config.variables).index(name) for name in oxygen_variables]
        self._conditions_by_group = {
            group: _create_conditions(group_config, oxygen_variables)
            for group, group_config in config.group_configs.items()
        }
        default_conditions, *group_conditions = self._conditions_by_group.values()
        self._state_machine = AlertStateMachine(default_conditions, group_conditions)

    def can_fire(self, key: AlertKey) -> bool:
        conditions = self._conditions_by_group[self._config.get_station_group(key.station)]
        return format_rule_key(key.rule, key.variable) in conditions

    def reset_alert(self, key: AlertKey, series_index: int) -> None:
        """Forget that the alert `key` is firing, so that it fires again if its condition returns."""
        rule_key = format_rule_key(key.rule, key.variable)
        if rule_key in self._state_machine.keys:
            self._state_machine.reset_state(series_index, rule_key)

    def evaluate_batch(self, batch: ReadingBatch) -> list[tuple[int, AlertTransition]]:
        """Return each transition with its row."""
        if not self._state_machine.keys:
            return []
        transitions = []
        for row, key_index, is_firing in self._advance_states(batch):
            rule, variable = self._state_machine.keys[key_index].split("/")
            describe = self._describe_risk if rule == HYPOXIA_RISK_RULE_NAME else self._describe_fault
            value, reason = describe(batch, row, self._oxygen_variables.index(variable), is_firing)
            time_s = batch.times_s[row]
            gap_s = batch.event_times[row]["interval_s"]
            if rule == HYPOXIA_RISK_RULE_NAME and not is_firing and gap_s > _HORIZON_S:
                time_s += _HORIZON_S - gap_s
                value = np.nan
                reason = f"The last forecast for {variable} expired, as no reading followed it within {HORIZON_H} h."
            transition = create_series_transition(
                self._series_registry,
                batch.series_indices[row],
                rule=rule,
                variable=variable,
                time_s=time_s,
                is_firing=is_firing,
                value=value,
                reason=reason,
            )
            transitions.append((row, transition))
        return transitions

    def load_state(self, state: CheckpointState | None) -> None:
        if state is not None:
            super().load_state(state)

    def _advance_states(self, batch: ReadingBatch) -> list[tuple[int, int, bool]]:
        """Apply each row to the conditions of its station's group. A NaN input skips a row of another group."""
        estimation = batch.estimation
        firing_inputs, resolving_inputs = _build_inputs(estimation.hypoxia_probabilities, estimation.fault_evidence)
        advance_states = partial(
            self._state_machine.advance_states, batch.event_times, batch.series_count, firing_inputs
        )
        if len(self._conditions_by_group) == 1:
            return advance_states(resolving_inputs)
        groups = np.array(list(map(self._config.get_station_group, batch.readings.station.tolist())), object)
        transitions = []
        for set_index, group in enumerate(self._conditions_by_group):
            is_in_group = groups == group
            if is_in_group.any():
                transitions += advance_states(np.where(is_in_group[:, np.newaxis], resolving_inputs, np.nan), set_index)
        return sorted(transitions)

    def _describe_risk(self, batch: ReadingBatch, row: int, index: int, is_firing: bool) -> tuple[float, str]:
        variable = self._oxygen_variables[index]
        probability = float(batch.estimation.hypoxia_probabilities[row, index])
        if np.isnan(probability):
            return probability, f"No hypoxia probability is available for {variable}."
        unit = self._config.variables[variable].unit
        oxygen = batch.quality.usable_values[row, self._oxygen_columns[index]]
        threshold = self._config.get_station_config(batch.readings.station[row]).get_hypoxia_threshold(variable)
        return round(probability, 3), (
            f"{variable} is {oxygen:.3g} {unit}. The probability that it falls below {threshold:.4g} {unit} within "
            f"{HORIZON_H} h is {'' if is_firing else 'back at '}{probability:.0%}."
        )

    def _describe_fault(self, batch: ReadingBatch, row: int, index: int, is_firing: bool) -> tuple[float, str]:
        variable = self._oxygen_variables[index]
        oxygen = float(batch.quality.usable_values[row, self._oxygen_columns[index]])
        evidence = batch.estimation.fault_evidence[row, index]

        def convert_field(field: str) -> float:
            return self._config.convert_from_canonical(variable, float(evidence[field]))

        unit = self._config.variables[variable].unit
        measurement = f"{variable} is {oxygen:.3g} {unit}"
        if not is_firing:
            return oxygen, f"{measurement}, with no sign of a sensor fault."
        if evidence["kind"] == EXCHANGE_STEP:
            command = _format_drift_command(batch.readings.station[row], variable, evidence, convert_field("step"))
            first_value = convert_field("expected_value") + convert_field("step")
            return oxygen, (
                f"{variable} was {first_value:.3g} {unit} after a sonde exchange, where the previous sonde implies "
                f"{convert_field('expected_value'):.3g} {unit}. If the previous sonde drifted, run: {command}"
            )
        variation = f"has varied by {convert_field('range'):.2g} {unit} in {WINDOW_H} h"
        if evidence["typical_range"]:
            variation += f", against a typical {convert_field('typical_range'):.2g} {unit}"
        if evidence["kind"] != FLAT_LINE:
            variation += (
                f". Its history and the other variables imply at least {convert_field('expected_value'):.2g} {unit}"
            )
        return oxygen, (
            f"{measurement} and {variation}. A hypoxia alert for this sensor is doubtful, but real anoxia can look the "
            "same. Check the sonde."
        )


def _create_conditions(config: WaterConfig, oxygen_variables: list[str]) -> dict[str, ThresholdCondition]:
    risk = config.alerts.hypoxia_risk
    fault = config.alerts.sensor_fault
    conditions = {}
    for index, variable in enumerate(oxygen_variables):
        if risk.enabled and config.alerts.hypoxia.enabled:
            condition = create_condition(risk, index, risk.above, risk.above * (1 - risk.clear_margin))
            conditions[format_rule_key(HYPOXIA_RISK_RULE_NAME, variable)] = condition._replace(max_gap_s=_HORIZON_S)
        if fault.enabled:
            condition = create_condition(fault, len(oxygen_variables) + index, _FAULT_THRESHOLD, _FAULT_THRESHOLD)
            conditions[format_rule_key(SENSOR_FAULT_RULE_NAME, variable)] = condition
    return conditions


def _format_drift_command(station: str, variable: str, evidence: np.void, drift: float) -> str:
    start, end = (f"{np.datetime64(int(evidence[name]), 's')}Z" for name in ("previous_start_s", "previous_end_s"))
    arguments = ["somstream", "data", "correct", "CONFIG", f"--station={station}", "--variable", variable]
    arguments += ["--start", start, "--end", end, "--drift", f"{drift:.3g}", "--reason", "step at sonde exchange"]
    return shlex.join(arguments)


@compile_kernel
def _build_inputs(probabilities: np.ndarray, evidence: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the firing and the resolving inputs of the rules. A row without tested oxygen changes neither rule."""
    row_count, oxygen_count = probabilities.shape
    firing_inputs = np.empty((row_count, 2 * oxygen_count))
    resolving_inputs = np.empty((row_count, 2 * oxygen_count))
    for row in range(row_count):
        for index in range(oxygen_count):
            is_tested = evidence[row, index].is_tested
            # A withheld probability counts as 0, so that it does not keep an alert open.
            probability = 0.0 if np.isnan(probabilities[row, index]) else probabilities[row, index]
            resolving_inputs[row, index] = probability if is_tested else np.nan
            # The probability is exactly 1 below the threshold, where `hypoxia` applies and a warning is too late.
            firing_inputs[row, index] = probability if probability < 1 else np.nan
            fault_kind = evidence[row, index].kind if is_tested else np.nan
            firing_inputs[row, oxygen_count + index] = fault_kind
            resolving_inputs[row, oxygen_count + index] = fault_kind
    return firing_inputs, resolving_inputs
