"""A water stream's present map as a `SampleClassifier`."""

import numpy as np

from somstream.offline.features import Feature
from somstream.offline.reports.html import get_class_colors, get_ordered_colors, get_scale_colors
from somstream.offline.sample_classifier import Classification, SampleClassifier
from somstream.water.classification.classifier import ReadingClassifier
from somstream.water.classification.trophic_scale import TrophicScale
from somstream.water.config.stream import WaterConfig


def create_stream_classifier(classifier: ReadingClassifier, config: WaterConfig) -> SampleClassifier:
    """Return a classifier that gives each sample the `map_class` that the stream would give it while frozen.

    A satellite measures few of a stream's variables, so a sample requires only one of those that define the classes.
    """
    neuron_labels, is_pinned = classifier.compute_neuron_labels()
    stream_class_names = classifier.labeler.class_names
    scale = TrophicScale(config)
    if classifier.file_class_names:
        used_names = [stream_class_names[label] for label in np.unique(neuron_labels[neuron_labels >= 0])]
        class_names = list(dict.fromkeys([*classifier.file_class_names, *used_names]))
        colors = get_ordered_colors(len(class_names))
        indices_by_name = {name: index for index, name in enumerate(class_names)}
        label_names = classifier.labeler.get_class_name_lookup()[neuron_labels]
        neuron_labels = np.array([indices_by_name.get(name, -1) for name in label_names])
    else:
        class_names = stream_class_names
        colors = get_scale_colors(len(scale.class_names), scale.alert_from)
        colors += get_class_colors(len(class_names) - len(colors))

    def classify_values(values: np.ndarray) -> Classification:
        values = np.ascontiguousarray(values, np.float64)
        neurons, distances = classifier.map.find_nearest(classifier.scaler.transform_with_margins(values))
        if classifier.file_class_names:
            is_unknown = classifier.find_unmatched_rows(values)
        else:
            is_unknown = (scale.classify_values(values) < 0) & ~is_pinned.take(neurons)
        return Classification(neurons, np.where(is_unknown | (neurons < 0), -1, neuron_labels.take(neurons)), distances)

    scale_variables = [] if classifier.file_class_names else list(config.scale_variables)
    features = [
        Feature(name, variable.unit, tuple(variable.sources), is_required=scale_variables == [name])
        for name, variable in config.variables.items()
    ]
    return SampleClassifier(features, class_names, colors, classify_values)
