"""Evaluate the rules of `rule_definitions`, each row with the rules and the scale of its station's group."""

from collections.abc import Iterator
from copy import copy
from operator import itemgetter

import numpy as np

from somstream.core.checkpoint import Checkpointable
from somstream.water.alerts.manager import create_series_transition
from somstream.water.alerts.rule_definitions import RuleSet, TransitionContext, format_rule_key
from somstream.water.alerts.rule_inputs import RuleInputState
from somstream.water.alerts.state_machine import AlertStateMachine
from somstream.water.batch import ReadingBatch
from somstream.water.classification.trophic_scale import TrophicScale
from somstream.water.config.stream import WaterConfig
from somstream.water.series import SeriesRegistry
from somstream.water.transitions import AlertKey, AlertTransition


class ThresholdRuleEvaluator(Checkpointable):
    STATE = {"inputs": "_input_state", "state_machine": "_state_machine"}

    def __init__(self, config: WaterConfig, scale: TrophicScale, series_registry: SeriesRegistry) -> None:
        self._config = config
        self._series_registry = series_registry
        self._input_state = RuleInputState(config)
        self._rule_sets = [RuleSet(group_config, self._input_state) for group_config in config.group_configs.values()]
        self._set_index_by_group = {group: index for index, group in enumerate(config.group_configs)}
        conditions = [{key: rule.condition for key, rule in rule_set.rules.items()} for rule_set in self._rule_sets]
        self._state_machine = AlertStateMachine(conditions[0], conditions[1:])

    def can_fire(self, key: AlertKey) -> bool:
        return format_rule_key(key.rule, key.variable) in self._rule_sets[self._get_set_index(key.station)].rules

    def is_revised_alert(self, key: AlertKey) -> bool:
        return format_rule_key(key.rule, key.variable) in self._state_machine.revised_keys

    def reset_alert(self, key: AlertKey, series_index: int) -> None:
        """Forget that the alert `key` is firing, so that it fires again if its condition returns."""
        rule_key = format_rule_key(key.rule, key.variable)
        if rule_key in self._state_machine.keys:
            self._state_machine.reset_state(series_index, rule_key)

    def evaluate_batch(self, batch: ReadingBatch) -> list[tuple[int, AlertTransition]]:
        """Return each transition with its row."""
        if len(self._rule_sets) == 1:
            return self._evaluate_rule_set(0, batch)
        transitions = []
        for set_index, rows in self._split_by_group(batch):
            group_batch = _select_rule_inputs(batch, rows)
            self._rule_sets[set_index].scale.assign_classes(group_batch)
            transitions += [(int(rows[row]), item) for row, item in self._evaluate_rule_set(set_index, group_batch)]
        return sorted(transitions, key=itemgetter(0))

    def _get_set_index(self, station: str) -> int:
        return self._set_index_by_group[self._config.get_station_group(station)]

    def _split_by_group(self, batch: ReadingBatch) -> Iterator[tuple[int, np.ndarray]]:
        series_indices, inverse = np.unique(batch.series_indices, return_inverse=True)
        stations = self._series_registry.stations
        set_indices = np.array([self._get_set_index(stations[index]) for index in series_indices.tolist()], int)
        row_set_indices = set_indices[inverse]
        for set_index in np.unique(set_indices).tolist():
            yield set_index, np.flatnonzero(row_set_indices == set_index)

    def _evaluate_rule_set(self, set_index: int, batch: ReadingBatch) -> list[tuple[int, AlertTransition]]:
        rule_set = self._rule_sets[set_index]
        firing_inputs, resolving_inputs = rule_set.inputs.build_inputs(batch)
        transitions = []
        for row, key_index, is_firing in self._state_machine.advance_states(
            batch.event_times, batch.series_count, firing_inputs, resolving_inputs, set_index
        ):
            rule = rule_set.rules[self._state_machine.keys[key_index]]
            context = TransitionContext(
                is_firing=is_firing,
                is_discrete_sample=batch.event_times[row]["is_discrete_sample"],
                input_value=float(resolving_inputs[row, rule.condition.column]),
                usable_values=batch.quality.usable_values[row],
                novelty_directions=batch.classification.novelty_directions[row],
            )
            value, reason = rule.describe_transition(context)
            transition = create_series_transition(
                self._series_registry,
                batch.series_indices[row],
                rule=rule.name,
                variable=rule.variable,
                time_s=batch.times_s[row],
                is_firing=is_firing,
                value=value,
                reason=reason,
            )
            transitions.append((row, transition))
        return transitions


def _select_rule_inputs(batch: ReadingBatch, rows: np.ndarray) -> ReadingBatch:
    """Return a batch in which the results that rules read are restricted to `rows`."""
    selection = copy(batch)
    for name in ("times_s", "series_indices", "event_times"):
        setattr(selection, name, getattr(batch, name)[rows])
    for name in ("merges", "quality", "classification"):
        columns = getattr(batch, name)
        setattr(selection, name, columns._make(column[rows] for column in columns))
    return selection
