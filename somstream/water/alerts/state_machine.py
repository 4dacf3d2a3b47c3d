"""One state machine in event time for each threshold rule and series.

| From     | When                                               | To       |
|----------|----------------------------------------------------|----------|
| inactive | the fire threshold is exceeded                     | pending  |
| pending  | it has stayed exceeded for `hold_s`                | firing   |
| pending  | it is no longer exceeded, or the data has a gap    | inactive |
| firing   | the value is at or past the clear threshold        | clearing |
| clearing | it has stayed there for `clear_s`                  | inactive |
| clearing | it is no longer there, or the data has a gap       | firing   |
| firing   | a value follows a gap longer than `max_gap_s`      | inactive |

A row changes nothing if its value is NaN, or if it is older than the last row that the rule saw. Neither missing data
nor a backfill can therefore resolve an alert. Of several rows with the same time, the worst counts.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from somstream.core.checkpoint import Checkpointable, StateTable, create_state_record
from somstream.core.jit import compile_in_place_kernel, compile_subroutine
from somstream.core.time_units import SECONDS_PER_HOUR
from somstream.water.config.alerts import RuleTimingConfig
from somstream.water.intervals import INTERVAL_ESTIMATE_FIELDS, compute_gap_timeout, update_interval_estimate

_FIRED = 1
_RESOLVED = -1
_GAP_TIMEOUT_INTERVALS = 6.0

_RULE_STATE = create_state_record(
    is_firing=False,
    # When the state became pending or clearing, or NaN.
    pending_since_s=np.nan,
    # `pending_since_s` as it was before the rows at `last_time_s`, or NaN after a gap.
    previous_pending_since_s=np.nan,
    last_exceeded_time_s=-np.inf,
    last_time_s=-np.inf,
    **INTERVAL_ESTIMATE_FIELDS,
)


class ThresholdCondition(NamedTuple):
    """A rule's thresholds on one `column` of its inputs. `sign` is 1 to fire above the threshold, and -1 below it."""

    column: int
    sign: float
    fire_threshold: float
    clear_threshold: float
    hold_s: float
    clear_s: float
    # By default a discrete sample fires or resolves the alert immediately.
    delays_discrete_samples: bool = False
    # A rule on a learned input is evaluated on arrival only.
    is_revised: bool = True
    # The first value after a longer gap resolves the alert, whatever that value is.
    max_gap_s: float = np.inf


Conditions = dict[str, ThresholdCondition]
_DISABLED_CONDITION = ThresholdCondition(-1, 1.0, 0.0, 0.0, 0.0, 0.0)


def create_condition(
    timing: RuleTimingConfig, column: int, fire_threshold: float, clear_threshold: float, sign: float = 1.0
) -> ThresholdCondition:
    hold_s = timing.hold_h * SECONDS_PER_HOUR
    clear_s = timing.clear_h * SECONDS_PER_HOUR
    return ThresholdCondition(column, sign, fire_threshold, clear_threshold, hold_s, clear_s)


class AlertStateMachine(Checkpointable):
    """The keys of `conditions` identify the rules in a checkpoint.

    `group_conditions` are further sets of conditions, for station groups. A series has one state for each key,
    whichever set it is evaluated with, so its alerts continue when it moves to another group.
    """

    STATE = {"rule_states": "_rule_states"}

    def __init__(self, conditions: Conditions, group_conditions: Sequence[Conditions] = ()) -> None:
        condition_sets = [conditions, *group_conditions]
        self.keys = list(dict.fromkeys(key for condition_set in condition_sets for key in condition_set))
        self.revised_keys = [
            key for key in self.keys if all(item.get(key, _DISABLED_CONDITION).is_revised for item in condition_sets)
        ]
        dtype = list(ThresholdCondition.__annotations__.items())
        self._condition_sets = [
            np.array([condition_set.get(key, _DISABLED_CONDITION) for key in self.keys], dtype)
            for condition_set in condition_sets
        ]
        self._rule_states = StateTable(_RULE_STATE, self.keys, revised_columns=self.revised_keys)

    def reset_state(self, series_index: int, key: str) -> None:
        """Make a rule inactive for one series, without a transition."""
        self._rule_states.ensure_row_count(series_index + 1)[series_index, self.keys.index(key)] = _RULE_STATE[0]

    def set_firing(self, series_index: int, key: str) -> None:
        """Make a rule firing for one series, without a transition."""
        self._rule_states.ensure_row_count(series_index + 1)["is_firing"][series_index, self.keys.index(key)] = True

    def has_pending_state(self) -> bool:
        """Return whether any rule is pending or clearing."""
        return not np.isnan(self._rule_states.rows["pending_since_s"]).all()

    def advance_states(
        self,
        event_times: np.ndarray,
        series_count: int,
        firing_inputs: np.ndarray,
        resolving_inputs: np.ndarray,
        set_index: int = 0,
    ) -> list[tuple[int, int, bool]]:
        """Return (row, index into `keys`, is firing) for each transition, in row order.

        Both inputs have shape (rows, columns). They differ where a value is uncertain, so that the uncertainty
        neither fires nor resolves an alert.
        """
        transitions = np.zeros((len(event_times), len(self.keys)), np.int8)
        rule_states = self._rule_states.ensure_row_count(series_count)
        if not _advance_states(
            rule_states, self._condition_sets[set_index], event_times, firing_inputs, resolving_inputs, transitions
        ):
            return []
        rows, condition_indices = transitions.nonzero()
        is_firing = transitions[rows, condition_indices] == _FIRED
        return list(zip(rows.tolist(), condition_indices.tolist(), is_firing.tolist(), strict=True))


@compile_in_place_kernel
def _advance_states(
    rule_states: Any,
    conditions: Any,
    event_times: Any,
    firing_inputs: np.ndarray,
    resolving_inputs: np.ndarray,
    transitions: np.ndarray,
) -> int:
    transition_count = 0
    for row in range(len(event_times)):
        event = event_times[row]
        for index in range(len(conditions)):
            condition = conditions[index]
            if condition.column < 0:
                continue
            resolving_value = resolving_inputs[row, condition.column]
            if np.isnan(resolving_value):
                continue
            is_exceeded = condition.sign * (firing_inputs[row, condition.column] - condition.fire_threshold) > 0
            is_clear = condition.sign * (resolving_value - condition.clear_threshold) <= 0
            state = rule_states[event.series_index, index]
            if _update_pending_state(state, condition, event, is_exceeded, is_clear):
                state.is_firing = not state.is_firing
                state.pending_since_s = np.nan
                state.previous_pending_since_s = np.nan
                transitions[row, index] = _FIRED if state.is_firing else _RESOLVED
                transition_count += 1
    return transition_count


@compile_subroutine
def _update_pending_state(state: Any, condition: Any, event: Any, is_exceeded: bool, is_clear: bool) -> bool:
    """Apply one row, and return whether the alert fires or resolves."""
    if state.last_time_s > event.station_time_s:
        # The station's clock was ahead and has been corrected.
        state.last_time_s = -np.inf
        state.last_exceeded_time_s = -np.inf
        state.pending_since_s = np.nan
    if event.time_s < state.last_time_s:
        return False

    required_duration_s = condition.clear_s if state.is_firing else condition.hold_s
    if event.time_s > state.last_time_s:
        interval_s = event.time_s - state.last_time_s
        is_gap = interval_s > compute_gap_timeout(state, _GAP_TIMEOUT_INTERVALS, required_duration_s)
        state.previous_pending_since_s = np.nan if is_gap else state.pending_since_s
        update_interval_estimate(state, interval_s, event.is_discrete_sample)
        state.last_time_s = event.time_s
        if state.is_firing and is_gap and interval_s > condition.max_gap_s:
            return True
    if is_exceeded:
        state.last_exceeded_time_s = event.time_s

    time_since_exceeded_s = event.time_s - state.last_exceeded_time_s
    if time_since_exceeded_s >= SECONDS_PER_HOUR:
        # It no longer matters, and a revision can end only where the state has forgotten the past.
        state.last_exceeded_time_s = -np.inf
    if state.is_firing:
        # Replicates are often logged minutes apart, and discrete samples have no delay that would cover that.
        is_same_visit = event.is_discrete_sample and time_since_exceeded_s < SECONDS_PER_HOUR
        is_pending = is_clear and time_since_exceeded_s != 0 and not is_same_visit
    else:
        is_pending = time_since_exceeded_s == 0
    if not is_pending:
        state.pending_since_s = np.nan
        return False
    state.pending_since_s = event.time_s if np.isnan(state.previous_pending_since_s) else state.previous_pending_since_s
    is_immediate = event.is_discrete_sample and not condition.delays_discrete_samples
    return is_immediate or event.time_s - state.pending_since_s >= required_duration_s
