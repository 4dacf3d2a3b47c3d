"""What `classify` requires of a model file or of a stream's map: its variables, its classes and a winner search."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from somstream.files.models import ALIASES_KEY, MAX_DISTANCE_KEY, ModelFile
from somstream.offline.features import Feature
from somstream.offline.reports.html import get_ordered_colors


class Classification(NamedTuple):
    """The result for each sample. The neuron and the class are -1, and the distance NaN, if it has no value."""

    neurons: np.ndarray
    classes: np.ndarray
    distances: np.ndarray


@dataclass(frozen=True)
class SampleClassifier:
    """A fixed map with its classes.

    Attributes
    ----------
    classify_values : callable
        Takes values of shape (n_samples, n_features), with NaN for a missing value. It is thread-safe.
    max_training_distance : float or None
        The largest distance from a training sample to its winner, if it is known.
    """

    features: list[Feature]
    class_names: list[str]
    class_colors: list[str]
    classify_values: Callable[[np.ndarray], Classification]
    max_training_distance: float | None = None

    def count_outliers(self, distances: np.ndarray) -> int:
        """Return the number of distances that exceed every distance in training, by more than rounding."""
        limit = np.inf if self.max_training_distance is None else self.max_training_distance * 1.0001
        return int(np.count_nonzero(distances > limit))

    def describe_outliers(self, outlier_count: int, total_count: int, item_name: str) -> list[str]:
        """Return a note on the result of `count_outliers`, or no note if the model has no training distance."""
        if self.max_training_distance is None or not total_count:
            return []
        return [
            f"Beyond anything in training (a distance above {self.max_training_distance:.3g}): "
            f"{outlier_count:,} {item_name}, {outlier_count / total_count:.2%}."
        ]


def create_model_classifier(model_file: ModelFile) -> SampleClassifier:
    """Return the classifier of a model file. In an unlabeled model, each neuron is its own class."""
    class_names = list(model_file.classes)
    neuron_labels = np.asarray(model_file.labels)
    if not class_names:
        neuron_labels = np.arange(len(neuron_labels))
        class_names = [f"neuron {neuron}" for neuron in neuron_labels]
    # The neuron -1 selects the appended class -1.
    padded_labels = np.append(neuron_labels, -1)

    def classify_values(values: np.ndarray) -> Classification:
        neurons, distances = model_file.model.find_winners(values)
        return Classification(neurons, padded_labels.take(neurons), distances)

    aliases = model_file.extra.get(ALIASES_KEY, {})
    features = [
        Feature(name, unit, tuple(aliases.get(name, ())))
        for name, unit in zip(model_file.features, model_file.units, strict=True)
    ]
    class_colors = get_ordered_colors(len(class_names))
    return SampleClassifier(
        features, class_names, class_colors, classify_values, model_file.extra.get(MAX_DISTANCE_KEY)
    )
