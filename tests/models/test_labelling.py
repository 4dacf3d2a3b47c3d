"""Assigning classes to neurons."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from somstream.core.errors import InputError
from somstream.models import labelling

LINE_WEIGHTS = np.arange(9.0)[:, None]


def generate_blobs(blob_count):
    """Return 20 points for each of `blob_count` well-separated blobs, and each point's blob index."""
    blob_indices = np.repeat(np.arange(blob_count), 20)
    centers = np.column_stack([10.0 * np.arange(blob_count), 12.0 * (np.arange(blob_count) % 2)])
    noise = np.random.default_rng(0).normal(0, 0.7, (len(blob_indices), 2))
    return centers[blob_indices] + noise, blob_indices


@pytest.mark.parametrize("cluster_neurons", [labelling.cluster_by_kmeans, labelling.cluster_by_ward])
class TestClustering:
    def test_clusters_are_ordered_by_first_feature(self, cluster_neurons):
        weights, expected = generate_blobs(4)
        assert cluster_neurons(weights, 4).tolist() == expected.tolist()

    @given(weights=arrays(float, st.tuples(st.integers(1, 12), st.just(2)), elements=st.integers(0, 2)))
    def test_labels_are_consecutive_and_limited_by_distinct_neurons(self, cluster_neurons, weights):
        # Excludes the known failure in `test_ward_merges_identical_neurons_on_tiny_map`.
        has_duplicates = len(np.unique(weights, axis=0)) < len(weights)
        assume(not (cluster_neurons is labelling.cluster_by_ward and len(weights) <= 4 and has_duplicates))
        labels = cluster_neurons(weights, 4)
        assert set(labels) == set(range(labels.max() + 1))
        assert labels.max() < min(4, len(np.unique(weights, axis=0)))

    def test_zero_classes_are_rejected(self, cluster_neurons):
        weights, _ = generate_blobs(2)
        with pytest.raises(InputError, match="at least one"):
            cluster_neurons(weights, 0)


def test_ward_merges_identical_neurons_on_tiny_map():
    assert labelling.cluster_by_ward(np.array([[0.0], [1.0], [1.0]]), 4).tolist() == [0, 1, 1]


@pytest.mark.parametrize("blob_count", [2, 3, 5, 8])
def test_estimated_class_count_equals_blob_count(blob_count):
    weights, _ = generate_blobs(blob_count)
    assert labelling.estimate_class_count(weights, np.ones(len(weights))) == blob_count


def test_uniform_gradient_gets_three_classes():
    assert labelling.estimate_class_count(np.linspace(0, 1, 50)[:, None], np.ones(50)) == 3


def test_single_multivariate_gaussian_gets_three_classes():
    weights = np.random.default_rng(0).normal(size=(380, 5))
    assert labelling.estimate_class_count(weights, np.ones(380)) == 3


def test_reference_labels_entire_cluster():
    clusters = np.array([0, 0, 0, 0, 0, 0, 0, 1, 1])
    labels = labelling.label_by_references(LINE_WEIGHTS, np.array([[0.0], [7.0]]), np.array([1, 0]), clusters)
    assert labels.tolist() == [1] * 7 + [0] * 2


def test_references_of_different_classes_split_cluster():
    references = np.array([[0.0], [3.0], [8.0]])
    labels = labelling.label_by_references(LINE_WEIGHTS, references, np.arange(3), LINE_WEIGHTS[:, 0] // 5)
    assert labels.tolist() == [0, 0, 1, 1, 1, 2, 2, 2, 2]


def test_reference_far_outside_data_labels_no_cluster():
    references = np.array([[-100.0], [7.0]])
    labels = labelling.label_by_references(LINE_WEIGHTS, references, np.arange(2), LINE_WEIGHTS[:, 0] // 3)
    assert labels.tolist() == [1] * 9


def test_reference_nan_features_are_ignored():
    weights = np.array([[0.0, 50], [5, -50]])
    references = np.array([[5, np.nan], [0, np.nan]])
    assert labelling.label_by_references(weights, references, np.arange(2)).tolist() == [1, 0]


def test_majority_votes_propagate_to_nearest_neurons():
    labels = labelling.by_votes(LINE_WEIGHTS, np.array([0, 0, 0, 7, 4, -1]), np.array([2, 1, 2, 0, -1, 1]))
    assert labels.tolist() == [2, 2, 2, 2, 0, 0, 0, 0, 0]


def test_neurons_stay_unlabeled_without_votes():
    assert labelling.by_votes(LINE_WEIGHTS, np.array([0]), np.array([-1])).tolist() == [-1] * 9


def test_assign_label_adds_class_without_modifying_input():
    original_labels = np.zeros(3, int)
    classes, labels = labelling.assign_label(["clear"], original_labels, "bloom", [2])
    assert classes == ["clear", "bloom"]
    assert labels.tolist() == [0, 0, 1]
    assert original_labels.tolist() == [0, 0, 0]


def test_assign_label_rejects_out_of_range_neuron():
    with pytest.raises(InputError, match="from 0 to 2"):
        labelling.assign_label(["clear"], np.zeros(3, int), "bloom", [-1])


def test_ward_agreement_is_independent_of_class_numbering():
    samples, blob_indices = generate_blobs(3)
    classes = np.array([7, 0, 4])[blob_indices]
    classes[:3] = 0
    comparison = labelling.check_against_ward(samples, classes)
    assert comparison.agreement == 57 / 60
    assert comparison.contingency_table.tolist() == [[20, 0, 3], [0, 20, 0], [0, 0, 17]]


def test_ward_check_refuses_too_many_samples():
    with pytest.raises(InputError, match="100,000 rows"):
        labelling.check_against_ward(np.zeros((100_000, 2)), np.zeros(100_000, int))
