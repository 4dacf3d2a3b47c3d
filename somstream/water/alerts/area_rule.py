"""The `areas` table, which holds the area of the bay in each class, and the `bay_share` rule on it.

Without a water mask, water cannot be told from land. The areas are then empty, and the share is one of stations.
A station counts by the scale of its group. Water belongs to no group, so it counts by the scale of the stream.
"""

import numpy as np

from somstream.core.checkpoint import Checkpointable
from somstream.core.table import TIME_DTYPE, Table
from somstream.water.alerts.state_machine import AlertStateMachine, create_condition
from somstream.water.batch import AreaSample, ReadingBatch, StationSnapshot, convert_to_unix_seconds
from somstream.water.classification.trophic_scale import TrophicScale
from somstream.water.config.stream import WaterConfig
from somstream.water.event_time import EVENT_TIME_DTYPE
from somstream.water.station_groups import create_group_scales, find_group_indices
from somstream.water.transitions import AlertKey, AlertTransition

AREA_ALERT_KEY = AlertKey(station="", depth=None, rule="bay_share", variable="")
# If the class is known for a smaller fraction of the water, a few stations would represent the whole bay.
_MIN_KNOWN_FRACTION = 0.5
# A bloom at one station has that station's own alert.
_MIN_ALERTING_STATION_COUNT = 2


def can_sample_areas(snapshot: StationSnapshot, has_mask: bool) -> bool:
    return len(snapshot.names) >= (1 if has_mask else 2)


class AreaFractionRule(Checkpointable):
    STATE = {"state_machine": "_state_machine"}

    def __init__(self, config: WaterConfig, scale: TrophicScale) -> None:
        rule_config = config.alerts.bay_share
        self._rule_config = rule_config
        self._config = config
        self._scale = scale
        self._group_scales = create_group_scales(config)
        clear_threshold = rule_config.above * (1 - rule_config.clear_margin)
        condition = create_condition(rule_config, 0, rule_config.above, clear_threshold)
        self._state_machine = AlertStateMachine({AREA_ALERT_KEY.rule: condition} if rule_config.enabled else {})
        # To the state machine, the samples are the rows of a single series.
        self._event_times = np.zeros(1, EVENT_TIME_DTYPE)
        self._event_times["is_discrete_sample"] = config.sampling == "survey"

    def can_fire(self, key: AlertKey) -> bool:
        return self._rule_config.enabled and key == AREA_ALERT_KEY

    def is_hold_pending(self) -> bool:
        """Return whether the rule is waiting for `hold_h` or `clear_h` to pass."""
        return self._state_machine.has_pending_state()

    def resume_alert(self) -> None:
        """Continue as if the rule had fired before the next sample."""
        self._state_machine.set_firing(0, AREA_ALERT_KEY.rule)

    def evaluate_sample(
        self, row: int, snapshot: StationSnapshot, areas_km2: np.ndarray | None, *, is_periodic: bool
    ) -> AreaSample:
        """Advance the rule by the stations before `row`. `areas_km2` is None without a mask."""
        class_count = len(self._scale.class_names)
        is_alerting, is_known = self._classify_stations(snapshot)
        alerting_count = int(np.count_nonzero(is_alerting))
        alerting_amount: float = alerting_count
        known_amount: float = int(np.count_nonzero(is_known))
        total_amount: float = len(is_known)
        if areas_km2 is not None:
            # The last area is that of the unknown class.
            amounts = areas_km2.tolist()
            alerting_amount = sum(amounts[self._scale.alert_from : -1])
            known_amount = sum(amounts[:-1])
            total_amount = sum(amounts)
        share = alerting_amount / known_amount if known_amount else np.nan

        resolving_input = np.full((1, 1), share if known_amount >= _MIN_KNOWN_FRACTION * total_amount else np.nan)
        is_widespread = alerting_count >= _MIN_ALERTING_STATION_COUNT
        time_s = float(convert_to_unix_seconds(np.array([snapshot.time]))[0])
        self._event_times["time_s"] = time_s
        self._event_times["station_time_s"] = time_s
        transition = None
        for _, _, is_firing in self._state_machine.advance_states(
            self._event_times, 1, resolving_input * is_widespread, resolving_input
        ):
            if areas_km2 is None:
                subject = f"{share:.0%} of the stations with a class ({alerting_amount} of {known_amount}) are"
            else:
                subject = f"{share:.0%} of the known water ({alerting_amount:,.1f} km²) is"
            class_name = self._scale.class_names[self._scale.alert_from]
            condition = f'the class "{class_name}" or worse'
            if self._group_scales and areas_km2 is None:
                condition = "an alerting class of their scale"
            reason = f"{subject} in {condition}, against a limit of {self._rule_config.above:.0%}."
            transition = AlertTransition(time_s, AREA_ALERT_KEY, is_firing, share, reason)
        if areas_km2 is None:
            areas_km2 = np.full(class_count + 1, np.nan)
        return AreaSample(row, snapshot.time, areas_km2, share, is_periodic, transition)

    def evaluate_batch(self, batch: ReadingBatch) -> list[tuple[int, AlertTransition]]:
        """Set `batch.area_table` if the batch has periodic samples, and return each transition with its row."""
        if samples := [sample for sample in batch.area_samples if sample.is_periodic]:
            batch.area_table = self.build_area_table(samples)
        return [(sample.row, sample.transition) for sample in batch.area_samples if sample.transition]

    def build_area_table(self, samples: list[AreaSample]) -> Table:
        column_names = [f"{name}_km2" for name in (*self._scale.class_names, "unknown")]
        return {
            "time": np.array([sample.time for sample in samples], TIME_DTYPE),
            **dict(zip(column_names, np.array([sample.areas_km2 for sample in samples]).T, strict=True)),
            "share": np.array([sample.share for sample in samples]),
        }

    def _classify_stations(self, snapshot: StationSnapshot) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each station is in an alerting class of its scale, and whether it has a class."""
        classes = self._scale.classify_values(snapshot.values)
        is_alerting = classes >= self._scale.alert_from
        if self._group_scales:
            group_indices = find_group_indices(self._config, snapshot.names)
            for group_index, scale in self._group_scales.items():
                rows = group_indices == group_index
                classes[rows] = scale.classify_values(snapshot.values[rows])
                is_alerting[rows] = classes[rows] >= scale.alert_from
        return is_alerting, classes >= 0
