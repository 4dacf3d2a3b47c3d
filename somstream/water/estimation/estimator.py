"""The estimation stage: one set of models for each continuous series, updated once an hour of event time."""

from typing import Any

import numpy as np

from somstream.core.checkpoint import Checkpointable, CheckpointState, StateTable, create_state_record
from somstream.models.lattice import Lattice
from somstream.water.batch import EstimationResult, ReadingBatch
from somstream.water.classification.scaler import FeatureScaler
from somstream.water.config.stream import WaterConfig
from somstream.water.estimation.hypoxia_forecast import FORECASTER_DTYPE
from somstream.water.estimation.ridge import MAX_SAMPLE_SIZE
from somstream.water.estimation.row_loop import CLOCK_DTYPE, VARIABLE_SETTINGS_DTYPE, assign_slots, process_rows
from somstream.water.estimation.score_summary import summarize_estimate_scores, summarize_forecast_scores
from somstream.water.estimation.sensor_faults import DETECTOR_DTYPE, EVIDENCE_DTYPE
from somstream.water.estimation.virtual_sensor import (
    GAP_BOUNDS_H,
    GAP_MODEL_COUNT,
    GAP_MODEL_DTYPE,
    HISTORY_DTYPE,
    MAX_PREDICTOR_COUNT,
    REGIONS_PER_SIDE,
)
from somstream.water.series import SeriesRegistry
from somstream.water.variables import KNOWN_VARIABLES

# One probe measures both, so they fail together and neither is independent evidence of the other.
_OXYGEN_TYPES = {"do", "do_sat"}
_SLOT_STATE = create_state_record(slot=-1, is_rejected=False)


class SeriesEstimator(Checkpointable):
    """A series gets a slot in the model tables at its first high-frequency reading, up to `estimates.max_series`."""

    STATE = {
        "slots": "_slots",
        "clocks": "_clocks",
        "histories": "_histories",
        "gap_models": "_gap_models",
        "forecasters": "_forecasters",
        "detectors": "_detectors",
    }

    def __init__(
        self, config: WaterConfig, scaler: FeatureScaler, lattice: Lattice, series_registry: SeriesRegistry
    ) -> None:
        self._config = config
        self._scaler = scaler
        self._series_registry = series_registry
        self._variables = list(config.variables)
        self.oxygen_variables = find_oxygen_variables(config)
        self._settings = _build_variable_settings(config, self.oxygen_variables)
        self.region_by_neuron = _assign_regions(lattice)
        self._maintenance_ends = [
            (window.get_time_range_s(config.zone)[1], window.stations) for window in config.maintenance
        ]
        self._create_empty_state()

    def _create_empty_state(self) -> None:
        self._thresholds_mg_per_l = np.empty((0, len(self.oxygen_variables)))
        self._slots = StateTable(_SLOT_STATE)
        gap_model_names = [f"{name}/{max_gap_h}" for name in self._variables for max_gap_h in GAP_BOUNDS_H[1:]]
        self._clocks = StateTable(np.zeros(1, CLOCK_DTYPE))
        self._histories = StateTable(np.zeros(1, HISTORY_DTYPE), self._variables)
        self._gap_models = StateTable(np.zeros(1, GAP_MODEL_DTYPE), gap_model_names)
        self._forecasters = StateTable(np.zeros(1, FORECASTER_DTYPE), self.oxygen_variables)
        self._detectors = StateTable(np.zeros(1, DETECTOR_DTYPE), self.oxygen_variables)

    def estimate_batch(self, batch: ReadingBatch) -> None:
        """Set `batch.estimation`, and learn from the hours that the batch completes."""
        oxygen_shape = (len(batch), len(self.oxygen_variables))
        batch.estimation = result = EstimationResult(
            estimates=np.full((3, *batch.readings.values.shape), np.nan),
            hypoxia_probabilities=np.full(oxygen_shape, np.nan),
            fault_evidence=np.zeros(oxygen_shape, EVIDENCE_DTYPE),
        )
        if not self._config.has_estimates:
            return
        slots = self._slots.ensure_row_count(batch.series_count)
        slot_count = assign_slots(slots, batch.event_times, len(self._clocks.rows), self._config.estimates.max_series)
        process_rows(
            slots,
            self._clocks.ensure_row_count(slot_count),
            self._histories.ensure_row_count(slot_count),
            self._gap_models.ensure_row_count(slot_count),
            self._forecasters.ensure_row_count(slot_count),
            self._detectors.ensure_row_count(slot_count),
            self._settings,
            self._scaler.parameters,
            self.region_by_neuron,
            self._get_thresholds(batch.series_count),
            # Series are independent. One series at a time keeps its models in the processor's cache.
            batch.series_indices.argsort(kind="stable"),
            batch.event_times,
            batch.quality.usable_values,
            batch.quality.flags,
            batch.quality.sonde_codes,
            self._find_maintenance_ends(batch),
            batch.classification.neurons,
            *result,
            np.zeros(MAX_SAMPLE_SIZE, np.float32),
        )

    def summarize_scores(self) -> dict[str, dict[str, Any]]:
        """Return the scores of the last 13 weeks by result column, pooled over the series."""
        models = self._gap_models.rows.reshape(-1, len(self._variables), GAP_MODEL_COUNT)
        scores = {
            f"{name}_estimate": summarize_estimate_scores(models[:, column])
            for column, name in enumerate(self._variables)
        }
        scores["hypoxia_probability"] = summarize_forecast_scores(self._forecasters.rows)
        return {name: score for name, score in scores.items() if score["predictions"]}

    def get_problems(self) -> list[str]:
        rejected_count = np.count_nonzero(self._slots.rows["is_rejected"])
        if not rejected_count:
            return []
        return [
            f"{rejected_count} series have no estimates and no hypoxia_probability, since "
            f"estimates.max_series is {self._config.estimates.max_series}. Raise it."
        ]

    def get_state(self) -> CheckpointState:
        return super().get_state() | {"signature": self._get_signature()}

    def load_state(self, state: CheckpointState | None) -> None:
        """Load the models. Those of other variables or another scaling are discarded, and learning starts again."""
        self._create_empty_state()
        if state is not None and state["signature"] == self._get_signature() and self._config.has_estimates:
            super().load_state(state)

    def _get_signature(self) -> list[Any]:
        scaling = self._scaler.parameters[["log_floor", "center", "spread"]].tolist()
        return [[name, *parameters] for name, parameters in zip(self._variables, scaling, strict=True)]

    def _get_thresholds(self, series_count: int) -> np.ndarray:
        """Return the hypoxia threshold in mg/L of each series and oxygen variable."""
        if new_stations := self._series_registry.stations[len(self._thresholds_mg_per_l) : series_count]:
            factors = [_get_mg_per_l_factor(self._config, name) for name in self.oxygen_variables]
            thresholds = [
                [self._config.get_station_config(station).get_hypoxia_threshold(name) for name in self.oxygen_variables]
                for station in new_stations
            ]
            self._thresholds_mg_per_l = np.vstack([self._thresholds_mg_per_l, np.array(thresholds) * factors])
        return self._thresholds_mg_per_l

    def _find_maintenance_ends(self, batch: ReadingBatch) -> np.ndarray:
        """Return whether each row is the first of its series after a maintenance window."""
        is_first = np.zeros(len(batch), bool)
        if self._maintenance_ends and len(batch):
            previous_times_s = batch.times_s - batch.event_times["interval_s"]
            min_time_s = previous_times_s.min()
            max_time_s = batch.times_s.max()
            for end_s, stations in self._maintenance_ends:
                if min_time_s < end_s <= max_time_s:
                    is_listed = np.isin(batch.readings.station, stations) if stations else True
                    is_first |= (previous_times_s < end_s) & (end_s <= batch.times_s) & is_listed
        return is_first


def find_oxygen_variables(config: WaterConfig) -> list[str]:
    """Return the oxygen concentrations that get a hypoxia probability and a fault test."""
    names = config.find_variables_by_type("do") if config.has_estimates else []
    return [name for name in names if config.get_canonical_conversion(name)]


def _get_mg_per_l_factor(config: WaterConfig, variable: str) -> float:
    return 1 / config.convert_from_canonical(variable, 1.0)


def _build_variable_settings(config: WaterConfig, oxygen_variables: list[str]) -> np.ndarray:
    types = [config.get_canonical_name(name) for name in config.variables]
    # If there are too many predictors, known variables have priority, since they have quality control by default.
    columns_by_priority = sorted(range(len(types)), key=lambda column: types[column] not in KNOWN_VARIABLES)
    settings = np.zeros(len(types), VARIABLE_SETTINGS_DTYPE)
    settings["predictors"] = -1
    settings["oxygen_index"] = -1
    for column, name in enumerate(config.variables):
        predictors = [
            other for other in columns_by_priority if other != column and {types[column], types[other]} != _OXYGEN_TYPES
        ][:MAX_PREDICTOR_COUNT]
        settings["predictors"][column, : len(predictors)] = predictors
        if name in oxygen_variables:
            settings["oxygen_index"][column] = oxygen_variables.index(name)
            settings["mg_per_l_factor"][column] = _get_mg_per_l_factor(config, name)
    return settings


def _assign_regions(lattice: Lattice) -> np.ndarray:
    """Return each neuron's cell in a grid of `REGIONS_PER_SIDE` by `REGIONS_PER_SIDE` over the lattice."""
    row_count, column_count = lattice.shape
    rows, columns = np.divmod(np.arange(lattice.size), column_count)
    regions = rows * REGIONS_PER_SIDE // row_count * REGIONS_PER_SIDE + columns * REGIONS_PER_SIDE // column_count
    return np.asarray(regions, np.int8)
