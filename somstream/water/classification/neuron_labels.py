"""The class of a neuron, derived from its current weights in the configured units and never from its index."""

import numpy as np

from somstream.core.checkpoint import RESIZABLE, Checkpointable, CheckpointState, Stored
from somstream.core.errors import InputError
from somstream.water.classification.nearest_neighbor import NearestNeighborIndex
from somstream.water.classification.scaler import FeatureScaler
from somstream.water.classification.trophic_scale import TrophicScale
from somstream.water.config.stream import WaterConfig

MAX_CLASSES = 100
MAX_UNMATCHED_PINS = 1000
# A pin applies to weights within this standardized distance.
_PIN_RADIUS = 1.0


class NeuronLabeler(Checkpointable):
    """Labels neurons by rule, or by the labels that an operator has pinned.

    Pins are a copy of all weights at the time of labeling, each with a label or "". A neuron takes the label of the
    nearest pin. `class_names` lists the scale's classes first, and then the user-defined ones.
    """

    STATE = {"pin_weights": Stored("_pin_weights", RESIZABLE), "pin_labels": "_pin_labels"}

    def __init__(self, config: WaterConfig, scale: TrophicScale, scaler: FeatureScaler) -> None:
        self._scale = scale
        self._scaler = scaler
        references = config.references if config.map.labels == "references" else {}
        self.class_names = list(dict.fromkeys([*scale.class_names, *references]))
        self._reference_classes = np.array([self.class_names.index(name) for name in references])
        self._reference_index: NearestNeighborIndex | None = None
        if references:
            vectors = [[values.get(name, np.nan) for name in config.variables] for values in references.values()]
            self._reference_index = NearestNeighborIndex(scaler.standardize_values(np.array(vectors, float)))
        self._set_pins(np.empty((0, len(config.variables))), [])

    def label_by_rule(self, weights: np.ndarray) -> np.ndarray:
        """Return the class of each row of `weights`, by `map.references` if configured and otherwise by the scale."""
        if self._reference_index is None:
            return self._scale.classify_values(weights)
        nearest_indices, _ = self._reference_index.find_nearest(self._scaler.standardize_values(weights))
        return self._reference_classes[nearest_indices]

    def find_pinned_classes(self, weights: np.ndarray) -> np.ndarray:
        """Return the pinned class of each row of `weights`, or -1."""
        if not self._pin_labels:
            return np.full(len(weights), -1)
        pin_indices, distances = self._pin_index.find_nearest(self._scaler.standardize_values(weights))
        return np.where(distances <= _PIN_RADIUS, self._pin_classes[pin_indices], -1)

    def pin_labels(self, weights: np.ndarray, labels_by_neuron: dict[int, str]) -> None:
        """Pin labels on neurons of the map `weights`. The label "" unpins. Pins that match no neuron are retained."""
        if len({*self.class_names, *labels_by_neuron.values()}) > MAX_CLASSES:
            raise InputError(f"a map can have at most {MAX_CLASSES} classes. Use an existing class as the label.")
        labels = [self.class_names[index] if index >= 0 else "" for index in self.find_pinned_classes(weights)]
        for neuron, label in labels_by_neuron.items():
            labels[neuron] = label
        pin_indices, distances = self._pin_index.find_nearest(self._scaler.standardize_values(weights))
        matched_pins = set(pin_indices[distances <= _PIN_RADIUS].tolist())
        unmatched_pins = [index for index, label in enumerate(self._pin_labels) if label and index not in matched_pins]
        unmatched_pins = unmatched_pins[-MAX_UNMATCHED_PINS:]
        self._set_pins(
            np.vstack([self._pin_weights[unmatched_pins], weights]),
            [self._pin_labels[index] for index in unmatched_pins] + labels,
        )

    def get_class_name_lookup(self) -> np.ndarray:
        """Return an array that maps class indices to names, and -1 to an empty string."""
        return np.array([*self.class_names, ""], object)

    def get_state(self) -> CheckpointState:
        custom_class_names = self.class_names[len(self._scale.class_names) :]
        return super().get_state() | {"variables": self._scaler.variables, "custom_class_names": custom_class_names}

    def load_state(self, state: CheckpointState) -> None:
        super().load_state(state)
        self.class_names = list(dict.fromkeys([*self.class_names, *state["custom_class_names"]]))
        self._set_pins(self._scaler.align_columns(self._pin_weights, state["variables"]), self._pin_labels)

    def _set_pins(self, weights: np.ndarray, labels: list[str]) -> None:
        if not any(labels):
            weights = weights[:0]
            labels = []
        self._pin_weights = weights
        self._pin_labels = labels
        self.class_names = list(dict.fromkeys([*self.class_names, *filter(None, labels)]))
        self._pin_classes = np.array([self.class_names.index(label) if label else -1 for label in labels], np.int64)
        self._pin_index = NearestNeighborIndex(self._scaler.standardize_values(weights))
