"""Train a map on samples, and assign a class to each neuron."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from somstream.core.errors import ConfigError, InputError, format_suggestions
from somstream.core.pipeline import ProgressCallback
from somstream.core.table import encode_categories
from somstream.files.models import MAX_DISTANCE_KEY, ModelFile
from somstream.files.tables.unit_parsing import normalize_unit
from somstream.models import labelling
from somstream.models.ghsom import GHSOM
from somstream.models.kmer import KMER, SAMPLES_PER_NEURON
from somstream.models.som import SOM
from somstream.offline.features import Feature, find_feature
from somstream.offline.references import ReferenceVectors, label_by_references, read_references
from somstream.offline.samples import SampleTable
from somstream.offline.training_options import MAX_CLASS_COUNT, TrainingOptions

# The number of samples used for Ward's clustering, the scatter plots and the GH-SOM that suggests a shape.
MAX_SUBSAMPLE_SIZE = 2000

_MAX_DEFAULT_SOM_NEURONS = 384
_MAX_DEFAULT_KMER_SIDE = 16
_MAX_DEFAULT_CHAIN_LENGTH = 32
# Skewness is unreliable with fewer values than the minimum.
_MIN_SKEWNESS_SAMPLES = 100
_MAX_SKEWNESS_SAMPLES = 100_000


class TrainingResult(NamedTuple):
    """A trained and labeled map, with the data that its report needs.

    Attributes
    ----------
    winners : ndarray of shape (n_samples,)
        The best-matching neuron of each sample.
    neuron_labels : ndarray of shape (n_neurons,)
        Indices into `model_file.classes`.
    ghsom : GHSOM
        The model itself if it is a GH-SOM, otherwise one fitted to the subsample.
    subsample_indices : ndarray
        A sorted random subset of the sample indices.
    """

    model_file: ModelFile
    samples: SampleTable
    winners: np.ndarray
    neuron_labels: np.ndarray
    labeling_description: str
    ghsom: GHSOM
    subsample_indices: np.ndarray

    @property
    def sample_classes(self) -> np.ndarray:
        """The class index of each sample."""
        return self.neuron_labels[self.winners]


def train_map(
    samples: SampleTable, options: TrainingOptions, progress: ProgressCallback | None = None
) -> TrainingResult:
    """Fit the map that `options` describes to `samples`, and label its neurons."""
    values = samples.values
    sample_count = len(values)
    if sample_count < 2:
        raise InputError(f"{samples.source_name} has only one usable sample. Training requires at least two.")
    subsample_indices = np.sort(np.random.default_rng(options.seed).permutation(sample_count)[:MAX_SUBSAMPLE_SIZE])
    common_parameters: dict[str, Any] = {
        "preparation": select_preparations(samples) if options.preparation == "auto" else options.preparation,
        "feature_weights": _resolve_feature_weights(samples.features, options.feature_weights),
        "random_state": options.seed,
    }
    ghsom = GHSOM(**common_parameters)
    if options.model_type == "ghsom":
        model: Any = ghsom
    else:
        ghsom.fit(values[subsample_indices])
        model = _create_flat_map(options, _resolve_shape(options, ghsom, sample_count), common_parameters)
    references = read_references(options.references, samples) if options.references else None
    if references:
        weights = samples.weights
        if weights is not None:
            weights = np.append(weights, np.full(len(references.vectors), weights.mean()))
        model.fit(np.vstack([values, references.vectors]), sample_weight=weights, progress=progress)
    else:
        model.fit(values, sample_weight=samples.weights, progress=progress)

    if samples.labels is not None:
        class_names, neuron_labels = _label_by_votes(model, samples.labels, model.labels_)
        labeling_description = "the votes of labeled samples"
    else:
        class_names, neuron_labels = _label_by_clustering(model, samples, references, options)
        labeling_description = _describe_clustering(options, samples.features)
    for class_name, neurons in options.manual_labels:
        class_names, neuron_labels = labelling.assign_label(class_names, neuron_labels, class_name, neurons)
    if options.manual_labels:
        labeling_description += ", then by --label"
    winners, distances = model.find_winners(values)
    extra = {MAX_DISTANCE_KEY: float(np.nanmax(distances))}
    model_file = ModelFile(model, samples.features, samples.units, class_names, neuron_labels, extra)
    return TrainingResult(model_file, samples, winners, neuron_labels, labeling_description, ghsom, subsample_indices)


def select_preparations(samples: SampleTable) -> list[str]:
    """Return "log" for each variable with a long upper tail, as a concentration has, and "standardise" for the others.

    Without the logarithm, a few peaks would occupy most of the classes.
    """
    stride = len(samples.values) // _MAX_SKEWNESS_SAMPLES + 1
    frame = pd.DataFrame(samples.values[::stride])
    has_enough_values = frame.count() >= _MIN_SKEWNESS_SAMPLES
    is_rarely_negative = (frame < 0).sum() <= 0.1 * frame.count()
    skewness = frame.skew()
    log_skewness = frame.where(frame > 0).apply(np.log).skew()
    # The zero of a temperature scale is arbitrary, so ratios of temperatures have no meaning.
    is_temperature = np.array(
        [
            Feature(name).known_variable == "temp" or normalize_unit(unit) in ("degC", "degF")
            for name, unit in zip(samples.features, samples.units, strict=True)
        ]
    )
    is_log_better = (skewness > 2) & (log_skewness.abs() < skewness)
    should_log = has_enough_values & is_rarely_negative & is_log_better & ~is_temperature
    return ["log" if is_log else "standardise" for is_log in should_log]


def _resolve_shape(options: TrainingOptions, ghsom: GHSOM, sample_count: int) -> tuple[int, int]:
    if isinstance(options.shape, tuple):
        return options.shape
    if options.shape == "auto":
        row_count, column_count = ghsom.shape_
    elif options.model_type == "kmer":
        row_count, column_count = _compute_default_kmer_shape(sample_count, options.rho)
    else:
        row_count, column_count = _compute_default_som_shape(sample_count)
    if options.lattice == "chain":
        return 1, min(row_count * column_count, _MAX_DEFAULT_CHAIN_LENGTH)
    return row_count, column_count


def _compute_default_som_shape(sample_count: int) -> tuple[int, int]:
    """Use the common heuristic of 5√sample_count neurons, with at most one neuron per sample."""
    neuron_count = min(5 * sample_count**0.5, sample_count, _MAX_DEFAULT_SOM_NEURONS)
    row_count = max(1, round((neuron_count / 1.5) ** 0.5))
    return row_count, max(2, int(neuron_count / row_count))


def _compute_default_kmer_shape(sample_count: int, rho: float) -> tuple[int, int]:
    """Use a square on which each neuron's receptive field holds about `SAMPLES_PER_NEURON` samples."""
    neuron_count = rho * sample_count / SAMPLES_PER_NEURON
    side = int(np.clip(neuron_count**0.5, int(rho**0.5) + 1, _MAX_DEFAULT_KMER_SIDE))
    return side, side


def _create_flat_map(options: TrainingOptions, shape: tuple[int, int], common_parameters: dict[str, Any]) -> SOM | KMER:
    if options.model_type == "kmer":
        return KMER(shape, rho=options.rho, lattice=options.lattice, **common_parameters)
    return SOM(
        shape,
        lattice=options.lattice,
        distance=options.distance,
        neighbourhood=options.neighbourhood,
        **common_parameters,
    )


def _resolve_feature_weights(features: list[str], weights_by_name: dict[str, float]) -> np.ndarray | None:
    if not weights_by_name:
        return None
    weights = np.ones(len(features))
    for name, weight in weights_by_name.items():
        feature = find_feature(name, list(map(Feature, features)))
        if feature is None:
            raise ConfigError(f'--weight: "{name}" is not one of the variables.{format_suggestions(name, features)}')
        weights[features.index(feature.name)] = weight
    return weights


def _label_by_votes(model: Any, sample_labels: np.ndarray, winners: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the class names and each neuron's class index. Samples with an empty label do not vote."""
    has_label = sample_labels != ""
    class_names, votes = encode_categories(sample_labels[has_label])
    if not 1 <= len(class_names) <= MAX_CLASS_COUNT:
        raise InputError(
            f"--votes: the column has {len(class_names):,} distinct labels; expected from 1 to {MAX_CLASS_COUNT}."
        )
    weights = np.asarray(model.scaled_weights_, float)
    # Class values and colors ascend with the first variable, as those of clusters do.
    first_feature_means = np.bincount(votes, weights[winners[has_label], 0]) / np.bincount(votes)
    order = np.argsort(first_feature_means, kind="stable")
    neuron_labels = labelling.by_votes(weights, winners[has_label], np.argsort(order)[votes])
    return [class_names[index] for index in order], neuron_labels


def _label_by_clustering(
    model: Any, samples: SampleTable, references: ReferenceVectors | None, options: TrainingOptions
) -> tuple[list[str], np.ndarray]:
    """Return the class names and each neuron's class index."""
    weights = np.asarray(model.scaled_weights_, float)
    hits = np.bincount(model.labels_[: len(samples.values)], samples.weights, len(weights))

    def cluster_neurons(cluster_count: int) -> np.ndarray:
        if options.clustering == "ward":
            return labelling.cluster_by_ward(weights, cluster_count)
        return labelling.cluster_by_kmeans(weights, cluster_count, hits, options.seed)

    requested_count = len(options.classes) if isinstance(options.classes, Sequence) else options.classes
    if references:
        clusters = cluster_neurons(requested_count or len(references.class_names))
        return references.class_names, label_by_references(model, references, clusters)

    neuron_labels = cluster_neurons(requested_count or labelling.estimate_class_count(weights, hits, options.seed))
    class_count = neuron_labels.max() + 1
    if requested_count and class_count < requested_count:
        raise ConfigError(
            f"--classes: {requested_count} classes were requested, but the map distinguishes only {class_count}. "
            "Request fewer classes, or a larger --shape."
        )
    if isinstance(options.classes, Sequence):
        return list(options.classes), neuron_labels
    return _generate_class_names(class_count), neuron_labels


def _generate_class_names(class_count: int) -> list[str]:
    """Return A to Z, then AA to ZZ, and so on."""
    return [ascii_uppercase[index % 26] * (1 + index // 26) for index in range(class_count)]


def _describe_clustering(options: TrainingOptions, features: list[str]) -> str:
    method = "Ward's clustering of the neurons" if options.clustering == "ward" else "k-means on the neurons"
    if options.references:
        return f"{method}, named by the reference vectors in {options.references.name}"
    return f"{method}, in ascending order of {features[0]}"
