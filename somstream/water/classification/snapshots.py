"""Snapshots of the map for rollback, and the reference vectors against which novelty is measured.

A map with frequent input forgets within days, so a single old snapshot would make most ordinary water look novel. The
reference set therefore holds the neurons of all snapshots older than `map.lag_days`, thinned to a bounded size. In a
young stream the lag is half of its age. Weights are in the configured units.
"""

from dataclasses import dataclass

import numpy as np

from somstream.core.checkpoint import RESIZABLE, Checkpointable, CheckpointState, Stored, create_list_codec
from somstream.core.time_units import SECONDS_PER_DAY
from somstream.water.classification.nearest_neighbor import NearestNeighborIndex
from somstream.water.classification.scaler import FeatureScaler
from somstream.water.classification.variability import VariabilityTracker

_RECENT_SNAPSHOT_COUNT = 7
_SNAPSHOTS_PER_LAG = 12
_MAX_REFERENCES = 192
_MAX_NEW_REFERENCES = 24
# A neuron within this standardized distance of a reference vector is already represented by it.
_REFERENCE_RADIUS = 0.4
# Each variable adds distance, so novelty is normalized to this many variables when a reading has more.
_BASELINE_VARIABLE_COUNT = 3
# A variable is named as unusual if its squared distance is at least this fraction of the largest.
_MIN_CONTRIBUTION_RATIO = 0.3


@dataclass
class MapSnapshot:
    stream_age_s: float
    # Event time. Unlike the age, it includes the whole of a long gap.
    time_s: float
    weights: np.ndarray
    radii: np.ndarray
    # Neurons that had not won recently lie between clusters, and do not become reference vectors.
    is_neuron_in_use: np.ndarray
    # Whether the snapshot is retained until it is added to the reference set.
    is_pending: bool = False


_SNAPSHOTS_CODEC = create_list_codec(
    MapSnapshot,
    {
        "stream_age_s": "stream_age_s",
        "time_s": "time_s",
        "weights": "weights",
        "radii": "radii",
        "is_neuron_in_use": "is_neuron_in_use",
        "is_pending": "is_pending",
    },
)


class SnapshotHistory(Checkpointable):
    STATE = {
        "snapshots": Stored("snapshots", _SNAPSHOTS_CODEC),
        "last_pending_age_s": "_last_pending_age_s",
        "reference_vectors": Stored("_reference_vectors", RESIZABLE),
        "reference_ages_s": Stored("_reference_ages_s", RESIZABLE),
        "variability": "variability",
    }

    def __init__(self, scaler: FeatureScaler, lag_days: float, min_explained_novelty: float) -> None:
        self._scaler = scaler
        self._min_explained_novelty = min_explained_novelty
        self.variability = VariabilityTracker(scaler)
        self._lag_s = lag_days * SECONDS_PER_DAY
        variable_counts = np.maximum(np.arange(len(scaler.variables) + 1), _BASELINE_VARIABLE_COUNT)
        self._factors_by_variable_count = np.sqrt(_BASELINE_VARIABLE_COUNT / variable_counts)
        self.snapshots: list[MapSnapshot] = []
        self._last_pending_age_s = -np.inf
        self._set_references(np.empty((0, len(scaler.variables))), np.empty(0))

    def compute_novelty(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's standardized distance to the nearest reference vector, or 0 while there is none.

        The second array has shape (rows, variables). In an unusual row it is 1 or -1 for the variables that contribute
        most to the distance, by whether they are above or below the reference vector. Otherwise it is 0.
        """
        directions = np.zeros(values.shape, np.int8)
        if not len(self._reference_vectors):
            return np.zeros(len(values)), directions
        features = self._compute_features(values)
        nearest_indices, distances = self._reference_index.find_nearest(features)
        novelty = distances * self._factors_by_variable_count[np.isfinite(values).sum(axis=1)]
        is_unusual = novelty > self._min_explained_novelty
        if np.count_nonzero(is_unusual):
            differences = np.nan_to_num(features[is_unusual] - self._reference_features[nearest_indices[is_unusual]])
            squares = differences**2
            is_named = squares >= _MIN_CONTRIBUTION_RATIO * squares.max(axis=1, keepdims=True)
            directions[is_unusual] = np.sign(differences) * is_named
        return novelty, directions

    def add_snapshot(self, snapshot: MapSnapshot) -> None:
        """Append `snapshot`, add those older than the lag to the reference set, and drop those no longer needed."""
        self.variability.update_weights()
        self._set_references(self._reference_vectors, self._reference_ages_s)
        lag_s = min(self._lag_s, snapshot.stream_age_s / 2)
        if snapshot.stream_age_s - self._last_pending_age_s >= lag_s / _SNAPSHOTS_PER_LAG:
            snapshot.is_pending = True
            self._last_pending_age_s = snapshot.stream_age_s
        for older in self.snapshots:
            # A clock correction can move time backward.
            older.time_s = min(older.time_s, snapshot.time_s)
            if older.is_pending and snapshot.stream_age_s - older.stream_age_s >= lag_s:
                older.is_pending = False
                self.add_novelty_references(older.weights[older.is_neuron_in_use], older.stream_age_s)
        self.snapshots.append(snapshot)
        pending_snapshots = [older for older in self.snapshots[:-_RECENT_SNAPSHOT_COUNT] if older.is_pending]
        self.snapshots = pending_snapshots + self.snapshots[-_RECENT_SNAPSHOT_COUNT:]

    def add_novelty_references(self, weights: np.ndarray, stream_age_s: float) -> None:
        """Add the neurons farthest from the reference set. If it is full, evict the least recently matched vectors."""
        features = self._compute_features(weights)
        nearest_indices, distances = self._reference_index.find_nearest(features)
        self._reference_ages_s[nearest_indices[distances <= _REFERENCE_RADIUS]] = stream_age_s
        new_neurons: list[int] = []
        while len(new_neurons) < _MAX_NEW_REFERENCES and distances.max(initial=0) > _REFERENCE_RADIUS:
            farthest_neuron = int(distances.argmax())
            new_neurons.append(farthest_neuron)
            _, new_distances = NearestNeighborIndex(features[[farthest_neuron]]).find_nearest(features)
            distances = np.minimum(distances, new_distances)
        if new_neurons:
            vectors = np.vstack([self._reference_vectors, weights[new_neurons]])
            ages_s = np.append(self._reference_ages_s, [stream_age_s] * len(new_neurons))
            retained_indices = np.argsort(ages_s, kind="stable")[-_MAX_REFERENCES:]
            self._set_references(vectors[retained_indices], ages_s[retained_indices])

    def discard_snapshots_after(self, time_s: float) -> MapSnapshot | None:
        """Return the newest snapshot up to `time_s`, or return None and change nothing.

        Later snapshots are discarded, so that they are never added to the reference set.
        """
        earlier_snapshots = [snapshot for snapshot in self.snapshots if snapshot.time_s <= time_s]
        if not earlier_snapshots:
            return None
        self.snapshots = earlier_snapshots
        return earlier_snapshots[-1]

    def get_state(self) -> CheckpointState:
        return super().get_state() | {"variables": self._scaler.variables}

    def load_state(self, state: CheckpointState) -> None:
        super().load_state(state)
        for snapshot in self.snapshots:
            snapshot.weights = self._scaler.align_columns(snapshot.weights, state["variables"])
        vectors = self._scaler.align_columns(self._reference_vectors, state["variables"])
        self._set_references(vectors, self._reference_ages_s)

    def _set_references(self, vectors: np.ndarray, ages_s: np.ndarray) -> None:
        self._reference_vectors = vectors
        # The stream age of the newest snapshot that matched each vector.
        self._reference_ages_s = ages_s
        self._feature_weights = self._scaler.novelty_weights * self.variability.weights
        self._reference_features = self._compute_features(vectors)
        self._reference_index = NearestNeighborIndex(self._reference_features)

    def _compute_features(self, values: np.ndarray) -> np.ndarray:
        return self._scaler.standardize_values(values) * self._feature_weights
