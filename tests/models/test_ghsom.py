"""GHSOM's growth, limits and plot."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from somstream import GHSOM

UNIT_SQUARE = np.random.default_rng(0).random((12_000, 2))


@pytest.fixture(scope="module")
def four_cluster_model():
    """A model of three tight clusters and a wide one, whose mean is (1.5, 1.5)."""
    corners = np.array([[0, 0], [0, 10], [10, 0], [10, 10]])[np.arange(4000) % 4]
    cluster_widths = np.where(corners.any(axis=1, keepdims=True), 0.01, 3)
    return GHSOM(max_depth=2, random_state=0).fit(corners + UNIT_SQUARE[:4000] * cluster_widths)


def test_top_map_grows_along_longer_axis():
    shape = GHSOM(tau1=0.15, random_state=0).fit(UNIT_SQUARE * [10, 1]).shape_
    assert max(shape) >= 2 * min(shape)


def test_only_wide_cluster_gets_child_map(four_cluster_model):
    top_map, child_map = four_cluster_model.maps_
    assert four_cluster_model.shape_ == (2, 2)
    assert np.allclose(top_map.weights[child_map.parent[1]], 1.5, atol=0.2)
    assert top_map.hits.tolist() == [1000] * 4
    assert np.array_equal(four_cluster_model.weights_[child_map.leaves], child_map.weights)


def test_draw_shades_leaves_by_hits(four_cluster_model):
    shading = four_cluster_model.draw(Figure().subplots()).collections[-1]
    assert np.array_equal(shading.get_array(), four_cluster_model.hits_)


def test_max_neurons_limits_leaf_count():
    assert len(GHSOM(tau2=0.001, max_neurons=50).fit(UNIT_SQUARE).weights_) <= 50


def test_max_depth_limits_hierarchy():
    model = GHSOM(tau1=0.6, tau2=0.001, max_depth=2).fit(UNIT_SQUARE)
    assert max(node.depth for node in model.maps_) == 2


def test_growth_counts_duplicate_rows():
    # Only the smaller data set is deduplicated before training.
    ratings = np.random.default_rng(0).integers(1, 6, (4200, 3))
    deduplicated_size = len(GHSOM(random_state=0).fit(ratings[:4000]).weights_)
    assert deduplicated_size == pytest.approx(len(GHSOM(random_state=0).fit(ratings).weights_), rel=0.4)
