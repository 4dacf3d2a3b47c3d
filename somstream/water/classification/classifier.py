"""The online map of a water stream. For each reading it finds the winner, labels it, and then learns the reading.

Learning never hides a bloom. A neuron is labeled by its weights at the moment it wins, and a reading of a class so
rare that it has no neuron is assigned the nearest one.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from somstream.core.checkpoint import Checkpointable, CheckpointState
from somstream.core.errors import InputError
from somstream.core.time_units import SECONDS_PER_DAY
from somstream.models.online_map import OnlineMap
from somstream.water.batch import ClassificationResult, ReadingBatch
from somstream.water.classification.neuron_labels import NeuronLabeler
from somstream.water.classification.scaler import FeatureScaler
from somstream.water.classification.snapshots import MapSnapshot, SnapshotHistory
from somstream.water.classification.statistics import MapStatistics
from somstream.water.classification.training_buffer import TrainingBuffer
from somstream.water.classification.trophic_scale import TrophicScale
from somstream.water.config.stream import WaterConfig

DEFAULT_SHAPE = (10, 10)
# A snapshot is taken once a day, but only after this many readings.
_MIN_READINGS_PER_SNAPSHOT = 48
# Above this novelty, `novelty_variables` names the cause.
_UNUSUAL_NOVELTY = 1.0


@dataclass(frozen=True)
class FieldClassifier:
    """`classify_values` maps values (rows, variables) to indices into `class_names`, or to -1."""

    class_names: list[str]
    classify_values: Callable[[np.ndarray], np.ndarray]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.classify_values(values)


class ReadingClassifier(Checkpointable):
    STATE = {
        "labeler": "labeler",
        "snapshot_history": "snapshot_history",
        "training_buffer": "_training_buffer",
        "statistics": "_statistics",
        "is_frozen": "is_frozen",
        "last_snapshot_age_s": "_last_snapshot_age_s",
        "rows_since_snapshot": "_rows_since_snapshot",
    }

    def __init__(self, config: WaterConfig, scale: TrophicScale) -> None:
        self._scale = scale
        self._model_config = config.model
        self.scaler = FeatureScaler(config)
        self.map = OnlineMap(config.model, len(config.variables), DEFAULT_SHAPE)
        self.labeler = NeuronLabeler(config, scale, self.scaler)
        min_explained_novelty = min(_UNUSUAL_NOVELTY, config.alerts.novelty.above)
        self.snapshot_history = SnapshotHistory(self.scaler, config.map.lag_days, min_explained_novelty)
        self.is_frozen = False
        # With `map.labels = "file"`, the classes of the model file, which the trophic field then shows.
        self.file_class_names: list[str] = []
        self._training_buffer = TrainingBuffer(self.scaler)
        self._statistics = MapStatistics(
            self.map.kind, self.map.lattice.size, len(scale.class_names), labels_by_votes=config.map.labels == "votes"
        )
        self._last_snapshot_age_s = 0.0
        self._rows_since_snapshot = 0

    @property
    def weights(self) -> np.ndarray:
        """The weights in the configured units. A variable that has never been learned is NaN."""
        scaled_weights = self.map.weights
        return self.scaler.invert_transform(scaled_weights, np.full(scaled_weights.shape, np.nan))

    @property
    def is_trained(self) -> bool:
        return bool(self.map.is_feature_seen.any())

    def predict_and_learn_rows(self, batch: ReadingBatch, start_row: int, stop_row: int) -> list[ClassificationResult]:
        """Classify and learn a range of rows, and return the results in consecutive parts.

        The range is split wherever a snapshot is due or a rare class may need a neuron. Each snapshot appends a row to
        `batch.health_rows`.
        """
        rows = slice(start_row, stop_row)
        rare_offsets = self._statistics.update_class_frequencies(batch.trophic.classes[rows])
        rare_rows = {start_row + offset for offset in rare_offsets}
        snapshot_rows = {start_row + offset for offset in self._schedule_snapshots(batch.event_times[rows])}
        results = []
        for part_start, part_stop in pairwise([*sorted({start_row, *rare_rows, *snapshot_rows}), stop_row]):
            if part_start in snapshot_rows:
                self._create_snapshot(batch.event_times[part_start])
                batch.health_rows.append(self._build_health_row(batch.times_s[part_start]))
            if part_start in rare_rows and not self.is_frozen:
                self._reassign_neuron(batch.quality.usable_values[part_start], batch.trophic.classes[part_start])
            results.append(self._match_rows(batch, slice(part_start, part_stop)))
        return results

    def compute_neuron_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each neuron's class, and whether it is pinned."""
        weights = self.weights
        pinned_classes = self.labeler.find_pinned_classes(weights)
        is_pinned = pinned_classes >= 0
        unpinned_classes = self._statistics.apply_votes(self.labeler.label_by_rule(weights))
        return np.where(is_pinned, pinned_classes, unpinned_classes), is_pinned

    def classify_values(self, values: np.ndarray) -> np.ndarray:
        """Return the scale class of each row's winner, without learning. It is -1 if the scale gives none."""
        labels, _ = self.compute_neuron_labels()
        return self._classify_with_map(self.map, labels, values)

    def create_frozen_classifier(self) -> FieldClassifier:
        """Return the classes that the trophic field shows, and their classifier, which later readings do not change."""
        labels, _ = self.compute_neuron_labels()
        if not self.file_class_names:
            return FieldClassifier(
                self._scale.class_names, partial(self._classify_with_map, deepcopy(self.map), labels)
            )
        indices_by_name = {name: index for index, name in enumerate(self.file_class_names)}
        file_labels = np.array([indices_by_name.get(name, -1) for name in self.labeler.get_class_name_lookup()])[labels]
        return FieldClassifier(self.file_class_names, partial(self._classify_by_file, deepcopy(self.map), file_labels))

    def find_unmatched_rows(self, values: np.ndarray) -> np.ndarray:
        """Return a mask of the rows that have none of the model file's variables. Requires `map.labels = "file"`."""
        assert self.scaler.model_scaling is not None
        return np.isnan(values[:, self.scaler.model_scaling.columns]).all(axis=1)

    def set_weights(self, weights: np.ndarray, radii: np.ndarray | None = None) -> None:
        """Replace the map's weights. They are in the configured units, with NaN for an unknown variable."""
        self.map.weights = np.nan_to_num(self.scaler.transform_with_margins(weights))
        if radii is not None and self.map.kind == "kmer":
            self.map.radii = radii
        self._statistics.votes.fill(0)

    def restore_snapshot(self, newest_time_s: float, age_days: float) -> float:
        """Roll the map back to the newest snapshot at least `age_days` before `newest_time_s`, and return its time."""
        snapshot = self.snapshot_history.discard_snapshots_after(newest_time_s - age_days * SECONDS_PER_DAY)
        if snapshot is None:
            hint = "No snapshot has been taken yet."
            if snapshots := self.snapshot_history.snapshots:
                hint = f"The oldest is {max(newest_time_s - snapshots[0].time_s, 0) / SECONDS_PER_DAY:.1f} days old."
            raise InputError(f"there is no snapshot of the map from {age_days:g} days ago. {hint}")
        self._training_buffer.flush_samples()
        self.set_weights(snapshot.weights, snapshot.radii)
        return snapshot.time_s

    def get_state(self) -> CheckpointState:
        return super().get_state() | {
            "map": self.map.get_state(),
            # These three let `load_state` adapt the map to a changed config.
            "weights": self.weights,
            "scaler_signature": self.scaler.get_signature(),
            "scale_class_names": self._scale.class_names,
        }

    def load_state(self, state: CheckpointState) -> None:
        """If the variables or bounds have changed, transfer the map through its weights in the configured units."""
        is_same_scaling = self.scaler.matches_signature(state["scaler_signature"])
        if is_same_scaling:
            self.map.load_state(state["map"])
        else:
            stored_variables = state["scaler_signature"]["variables"]
            stored_map = OnlineMap(self._model_config, len(stored_variables), DEFAULT_SHAPE)
            stored_map.load_state(state["map"])
            if stored_map.is_feature_seen.any():
                self.set_weights(self.scaler.align_columns(state["weights"], stored_variables), stored_map.radii)
                self.map.hits[:] = stored_map.hits
        super().load_state(state)
        if not is_same_scaling or state["scale_class_names"] != self._scale.class_names:
            self._statistics.reset_class_statistics()

    def _classify_with_map(self, online_map: OnlineMap, labels: np.ndarray, values: np.ndarray) -> np.ndarray:
        values = np.array(values, np.float64, order="C")
        scale_classes = self._scale.classify_values(values)
        winners = online_map.find_winners(self.scaler.transform_with_margins(values))
        classes = labels[winners]
        # The trophic field has only the scale's classes, so the scale replaces a user-defined class.
        return np.where((scale_classes < 0) | (classes >= len(self._scale.class_names)), scale_classes, classes)

    def _classify_by_file(self, online_map: OnlineMap, labels: np.ndarray, values: np.ndarray) -> np.ndarray:
        values = np.array(values, np.float64, order="C")
        winners = online_map.find_winners(self.scaler.transform_with_margins(values))
        return np.where(self.find_unmatched_rows(values), -1, labels[winners])

    def _match_rows(self, batch: ReadingBatch, rows: slice) -> ClassificationResult:
        values = batch.quality.usable_values[rows]
        if self.is_frozen:
            features = self.scaler.transform_with_margins(values)
            winners, distances, scaled_weights = self.map.predict_and_learn(features, np.zeros(len(values)))
        else:
            features, sample_weights, sample_indices = self._training_buffer.build_training_batch(batch, rows)
            winners, distances, scaled_weights = self.map.predict_and_learn(features, sample_weights)
            if len(features) > len(values):
                winners = winners[sample_indices]
                distances = distances[sample_indices]
                scaled_weights = scaled_weights[sample_indices]
        winner_weights = self.scaler.invert_transform(np.ascontiguousarray(scaled_weights), values)
        novelty, novelty_directions = self.snapshot_history.compute_novelty(values)
        self.snapshot_history.variability.record_changes(batch.event_times[rows], values, batch.series_count)
        result = ClassificationResult(
            neurons=winners,
            map_classes=self.labeler.label_by_rule(winner_weights),
            confidence=np.full(len(values), np.nan),
            novelty=novelty,
            novelty_directions=novelty_directions,
        )
        pinned_classes = self.labeler.find_pinned_classes(winner_weights)
        self._statistics.record_matches(result, distances.copy(), batch.trophic.classes[rows], pinned_classes)
        if self.scaler.model_scaling:
            result.map_classes[self.find_unmatched_rows(values)] = -1
        return result

    def _reassign_neuron(self, row_values: np.ndarray, measured_class: int) -> None:
        """Move the winner of one reading onto that reading, if the winner is in another class."""
        values = row_values[np.newaxis]
        features = self.scaler.transform_with_margins(values)
        winners, _, scaled_weights = self.map.predict_and_learn(features, np.zeros(1))
        winner_weights = self.scaler.invert_transform(scaled_weights.copy(), values)
        if self._scale.classify_values(winner_weights)[0] != measured_class:
            self.map.set_neuron_weights(winners[0], features[0])
            self._statistics.votes[winners[0]] = 0

    def _schedule_snapshots(self, event_times: np.ndarray) -> list[int]:
        """Advance the snapshot schedule, and return the offsets in `event_times` before which a snapshot is due."""
        row_count = len(event_times)
        offsets = []
        last_offset = -self._rows_since_snapshot
        has_enough_rows = row_count > max(last_offset + _MIN_READINGS_PER_SNAPSHOT, 0)
        if has_enough_rows and event_times["stream_age_s"][-1] >= self._last_snapshot_age_s + SECONDS_PER_DAY:
            ages_s = event_times["stream_age_s"].copy()
            while True:
                next_day_offset = int(ages_s.searchsorted(self._last_snapshot_age_s + SECONDS_PER_DAY))
                offset = max(next_day_offset, last_offset + _MIN_READINGS_PER_SNAPSHOT)
                if offset >= row_count:
                    break
                offsets.append(offset)
                last_offset = offset
                self._last_snapshot_age_s = float(ages_s[offset])
        self._rows_since_snapshot = row_count - last_offset
        return offsets

    def _create_snapshot(self, event: np.void) -> None:
        if not self.is_frozen:
            buffered_features = self._training_buffer.flush_samples()
            if len(buffered_features):
                self.map.predict_and_learn(buffered_features)
        snapshot = MapSnapshot(
            stream_age_s=float(event["stream_age_s"]),
            time_s=float(event["stream_watermark_s"]),
            weights=self.weights,
            radii=self.map.radii,
            is_neuron_in_use=self._statistics.is_neuron_in_use,
        )
        self.snapshot_history.add_snapshot(snapshot)

    def _build_health_row(self, time_s: float) -> dict[str, float]:
        return {"time": time_s, **self._statistics.pop_health_metrics(), "learned": self.map.learned_count}
