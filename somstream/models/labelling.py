"""Methods that assign a class to each neuron.

Pass weights in the space in which the map measures distances, such as an estimator's `scaled_weights_`. A label is a
class index, or -1 for no class.

SciPy and scikit-learn are imported inside the functions, so that a stream can label by votes without loading them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from somstream.core.errors import InputError

# A silhouette score up to this value indicates no cluster structure, so all such scores count as equal.
_MIN_SILHOUETTE = 0.25
_DEFAULT_CLASS_COUNT = 3
# The pairwise distances of this many samples take 1.6 GB, and SciPy copies them.
_MAX_WARD_SAMPLE_COUNT = 20_000
# Subtracted from the silhouette score of each class count. Nearly any data splits well in two, hence its large penalty.
_SILHOUETTE_PENALTIES = {2: 0.15, _DEFAULT_CLASS_COUNT: 0.0} | dict.fromkeys(range(4, 11), 0.02)


class WardComparison(NamedTuple):
    """A comparison of the classes of samples with Ward's clustering of the same samples.

    Attributes
    ----------
    linkage : ndarray of shape (n_samples - 1, 4)
        SciPy's linkage matrix.
    contingency_table : ndarray of shape (n_classes, n_classes)
        The number of samples in each class (row) and Ward cluster (column). The columns are ordered to maximize the
        diagonal.
    agreement : float
        The fraction of samples on that diagonal.
    adjusted_rand : float
        The adjusted Rand index: 1 for identical partitions, and about 0 for independent ones.
    """

    linkage: np.ndarray
    contingency_table: np.ndarray
    agreement: float
    adjusted_rand: float


def cluster_by_kmeans(
    weights: np.ndarray, class_count: int, hits: np.ndarray | None = None, seed: int = 0
) -> np.ndarray:
    """Label the neurons by k-means clustering.

    Parameters
    ----------
    weights : ndarray of shape (n_neurons, n_features)
        Weights in the prepared space.
    class_count : int
        The number of clusters. It is reduced to the number of distinct neurons if that is lower.
    hits : ndarray of shape (n_neurons,), optional
        The number of samples that each neuron won, used as its sample weight.
    seed : int, default=0
        The seed of the k-means initialization.

    Returns
    -------
    labels : ndarray of shape (n_neurons,)
        Cluster indices, in ascending order of the cluster's mean first feature.

    Examples
    --------
    >>> cluster_by_kmeans(np.array([[9.0], [0.0], [1.0], [8.0]]), 2).tolist()
    [1, 0, 0, 1]
    """
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    kmeans = KMeans(_limit_class_count(class_count, weights), n_init=10, random_state=seed)
    sample_weight = None if hits is None else hits + 0.01
    # With so few points, thread synchronization on a busy machine makes k-means up to fifty times slower.
    with threadpool_limits(1):
        clusters = kmeans.fit_predict(weights, sample_weight=sample_weight)
    return _sort_clusters(clusters, weights)


def cluster_by_ward(weights: np.ndarray, class_count: int) -> np.ndarray:
    """Label the neurons by Ward's hierarchical clustering.

    Parameters
    ----------
    weights : ndarray of shape (n_neurons, n_features)
        Weights in the prepared space.
    class_count : int
        The maximum number of clusters.

    Returns
    -------
    labels : ndarray of shape (n_neurons,)
        Cluster indices, in ascending order of the cluster's mean first feature.

    Examples
    --------
    >>> cluster_by_ward(np.array([[9.0], [0.0], [1.0], [8.0]]), 2).tolist()
    [1, 0, 0, 1]
    """
    from scipy.cluster.hierarchy import fcluster, ward

    class_count = _limit_class_count(class_count, weights)
    if class_count == 1:
        return np.zeros(len(weights), np.int64)
    return _sort_clusters(fcluster(ward(weights), class_count, "maxclust"), weights)


def label_by_references(
    weights: np.ndarray, references: np.ndarray, classes: np.ndarray, clusters: np.ndarray | None = None
) -> np.ndarray:
    """Label the neurons from reference vectors of known class.

    A cluster that contains references of exactly one class gets that class. Every other neuron gets the class of its
    nearest reference.

    Parameters
    ----------
    weights : ndarray of shape (n_neurons, n_features)
        Weights in the prepared space.
    references : ndarray of shape (n_references, n_features)
        Reference vectors in the same space. NaN features are excluded from the distance.
    classes : ndarray of shape (n_references,)
        The class index of each reference.
    clusters : ndarray of shape (n_neurons,), optional
        The cluster of each neuron, such as the result of `cluster_by_kmeans`.

    Returns
    -------
    labels : ndarray of shape (n_neurons,)
        Class indices.

    Examples
    --------
    >>> weights = np.array([[0.0], [1.0], [8.0], [9.0]])
    >>> label_by_references(weights, references=np.array([[2.0], [7.0]]), classes=np.array([1, 0])).tolist()
    [1, 1, 0, 0]
    """
    # Root-mean-square differences, of shape (n_neurons, n_references).
    distances = np.sqrt(np.nanmean((weights[:, None] - references) ** 2, axis=2))
    labels = classes[distances.argmin(axis=1)]
    if clusters is None:
        return labels
    reference_clusters = clusters[distances.argmin(axis=0)]
    reference_distances = distances.min(axis=0)
    for cluster in np.unique(reference_clusters):
        is_member = clusters == cluster
        # A reference far outside the data still has a nearest neuron, but is not inside that neuron's cluster.
        cluster_radius = np.sqrt(weights[is_member].var(axis=0).mean())
        is_inside = (reference_clusters == cluster) & (reference_distances <= cluster_radius)
        contained_classes = np.unique(classes[is_inside])
        if len(contained_classes) == 1:
            labels[is_member] = contained_classes[0]
    return labels


def by_votes(weights: np.ndarray, winners: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Label each neuron with the most frequent class among the samples that it won.

    A neuron without votes gets the label of the nearest neuron that has votes.

    Parameters
    ----------
    weights : ndarray of shape (n_neurons, n_features)
        Weights in the prepared space.
    winners : ndarray of shape (n_samples,)
        The best-matching neuron of each sample. A sample with a negative value does not vote.
    classes : ndarray of shape (n_samples,)
        The class index of each sample. A sample with a negative value does not vote.

    Returns
    -------
    labels : ndarray of shape (n_neurons,)
        Class indices, or all -1 if no sample votes.

    Examples
    --------
    >>> weights = np.array([[0.0], [1.0], [9.0]])
    >>> by_votes(weights, winners=np.array([0, 0, 0, 2]), classes=np.array([1, 1, 0, 0])).tolist()
    [1, 1, 0]
    """
    is_voting = (winners >= 0) & (classes >= 0)
    if not is_voting.any():
        return np.full(len(weights), -1)
    vote_counts = np.zeros((len(weights), classes.max() + 1), np.int64)
    np.add.at(vote_counts, (winners[is_voting], classes[is_voting]), 1)
    labels = vote_counts.argmax(axis=1)
    has_votes = vote_counts.any(axis=1)
    voted_neurons = np.flatnonzero(has_votes)
    for neuron in np.flatnonzero(~has_votes):
        squared_distances = ((weights[voted_neurons] - weights[neuron]) ** 2).sum(axis=1)
        labels[neuron] = labels[voted_neurons[squared_distances.argmin()]]
    return labels


def assign_label(
    classes: Sequence[str], labels: np.ndarray, class_name: str, neurons: Sequence[int]
) -> tuple[list[str], np.ndarray]:
    """Assign a class to the given neurons. The arguments are not modified.

    Parameters
    ----------
    classes : sequence of str
        The current class names.
    labels : ndarray of shape (n_neurons,)
        The current index into `classes` of each neuron.
    class_name : str
        The class to assign. It is appended to the classes if it is new.
    neurons : sequence of int
        The indices of the neurons to label.

    Returns
    -------
    classes : list of str
        The updated class names.
    labels : ndarray of shape (n_neurons,)
        The updated labels.

    Raises
    ------
    InputError
        If a neuron index is out of range.

    Examples
    --------
    >>> classes, labels = assign_label(["clear"], np.array([0, 0, 0]), "bloom", neurons=[2])
    >>> classes, labels.tolist()
    (['clear', 'bloom'], [0, 0, 1])
    """
    for neuron in neurons:
        if not 0 <= neuron < len(labels):
            raise InputError(f"there is no neuron {neuron}: neuron indices range from 0 to {len(labels) - 1}")
    updated_classes = list(dict.fromkeys([*classes, class_name]))
    updated_labels = labels.copy()
    updated_labels[list(neurons)] = updated_classes.index(class_name)
    return updated_classes, updated_labels


def estimate_class_count(weights: np.ndarray, hits: np.ndarray, seed: int = 0) -> int:
    """Return the number of k-means clusters that has the best silhouette score.

    Parameters
    ----------
    weights : ndarray of shape (n_neurons, n_features)
        Weights in the prepared space.
    hits : ndarray of shape (n_neurons,)
        The number of samples that each neuron won.
    seed : int, default=0
        The seed of the k-means initialization.

    Returns
    -------
    class_count : int
        From 2 to 10. It is 3 if no count is clearly better.

    Examples
    --------
    >>> weights = np.array([[center + offset] for center in (0, 10, 20, 30) for offset in (0.0, 0.1, 0.2)])
    >>> estimate_class_count(weights, hits=np.ones(12))
    4
    """
    from sklearn.metrics import silhouette_score

    # Neurons without hits lie between the clusters, and would lower the scores.
    weights = weights[hits > 0]
    hits = hits[hits > 0]
    distinct_count = _limit_class_count(len(weights), weights)
    if distinct_count <= _DEFAULT_CLASS_COUNT:
        return _DEFAULT_CLASS_COUNT
    scores = {}
    for class_count, penalty in _SILHOUETTE_PENALTIES.items():
        if class_count < distinct_count:
            labels = cluster_by_kmeans(weights, class_count, hits, seed)
            scores[class_count] = max(silhouette_score(weights, labels), _MIN_SILHOUETTE) - penalty
    return max(scores, key=lambda class_count: scores[class_count])


def check_against_ward(samples: np.ndarray, classes: np.ndarray) -> WardComparison:
    """Compare the classes of samples with Ward's clustering of the same samples into as many clusters.

    Time and memory are quadratic in the number of samples, which is limited to 20,000.

    Parameters
    ----------
    samples : ndarray of shape (n_samples, n_features)
        Samples in the prepared space, without NaN.
    classes : ndarray of shape (n_samples,)
        The class index of each sample.

    Returns
    -------
    comparison : WardComparison
        The linkage, the contingency table and two measures of agreement.

    Examples
    --------
    >>> samples = np.array([[0.0], [1.0], [8.0], [9.0]])
    >>> check_against_ward(samples, classes=np.array([0, 1, 1, 1])).agreement
    0.75
    """
    from scipy.cluster.hierarchy import fcluster, ward
    from scipy.optimize import linear_sum_assignment
    from sklearn.metrics import adjusted_rand_score

    if len(samples) > _MAX_WARD_SAMPLE_COUNT:
        raise InputError(
            f"samples has {len(samples):,} rows. Pass a random subset of at most {_MAX_WARD_SAMPLE_COUNT:,}"
        )
    distinct_classes = np.unique(classes)
    class_count = len(distinct_classes)
    linkage = ward(samples)
    clusters = fcluster(linkage, class_count, "maxclust") - 1
    contingency_table = np.zeros((class_count, class_count), np.int64)
    np.add.at(contingency_table, (np.searchsorted(distinct_classes, classes), clusters), 1)
    _, cluster_order = linear_sum_assignment(contingency_table, maximize=True)
    contingency_table = contingency_table[:, cluster_order]
    agreement = float(contingency_table.trace() / len(samples))
    return WardComparison(linkage, contingency_table, agreement, adjusted_rand_score(classes, clusters))


def _limit_class_count(class_count: int, weights: np.ndarray) -> int:
    """Return `class_count`, limited to the number of distinct rows of `weights`."""
    if class_count < 1:
        raise InputError(f"class_count is {class_count}, but at least one class is required")
    return min(class_count, len(np.unique(weights, axis=0)))


def _sort_clusters(clusters: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Renumber `clusters` from 0, in ascending order of their mean first feature."""
    _, cluster_indices, cluster_sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    first_feature_means = np.bincount(cluster_indices, weights[:, 0]) / cluster_sizes
    cluster_ranks = np.argsort(np.argsort(first_feature_means))
    return cluster_ranks[cluster_indices]
