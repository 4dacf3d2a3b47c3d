"""SOM on data sets with a known structure."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.cluster.hierarchy import fcluster, ward
from scipy.optimize import linear_sum_assignment
from sklearn.datasets import load_iris

from somstream import SOM
from somstream.models.views import u_matrix
from tests.support.requirements import require_real_data

UNIT_SQUARE = np.random.default_rng(0).random((12_000, 2))


def assert_unfolded(model):
    """Assert that all cells of a 10×10 map over two features have the same orientation."""
    grid = (model.weights_ @ [1, 1j]).reshape(10, 10)
    row_edges = grid[1:, :-1] - grid[:-1, :-1]
    column_edges = grid[:-1, 1:] - grid[:-1, :-1]
    orientations = np.sign((row_edges / column_edges).imag)
    assert abs(orientations.sum()) == orientations.size


@pytest.mark.parametrize("lattice_kind", ["rectangular", "hexagonal"])
def test_u_matrix_ridge_separates_iris_setosa(lattice_kind):
    X, species = load_iris(return_X_y=True)
    model = SOM((10, 10), lattice=lattice_kind, random_state=0).fit(X)
    heights = u_matrix(model.lattice_, model.weights_)
    pairs = model.lattice_.pairs
    low_pairs = pairs[(heights[pairs] < np.quantile(heights, 0.8)).all(axis=1)]
    # Flood fill from the setosa neurons, without crossing the highest fifth of the U-matrix.
    is_reachable = np.isin(np.arange(100), model.labels_[species == 0])
    for _ in range(100):
        is_reachable[low_pairs[is_reachable[low_pairs].any(axis=1)]] = True
    assert not is_reachable[model.labels_[species > 0]].any()


@pytest.mark.parametrize("seed", range(3))
def test_lattice_distance_reflects_color_similarity(seed):
    colors = np.array(list(product([0, 1], repeat=3)))
    model = SOM((12, 12), random_state=seed).fit(colors)
    assert len(set(model.labels_)) == 8
    positions = model.lattice_.positions[model.labels_]
    lattice_distances = np.linalg.norm(positions[:, None] - positions, axis=2)
    hamming_distances = np.abs(colors[:, None] - colors).sum(axis=2)
    mean_distances = [lattice_distances[hamming_distances == distance].mean() for distance in (1, 2, 3)]
    assert mean_distances == sorted(mean_distances)
    # Yellow, magenta and cyan are nearer to their two primaries than to the third.
    secondary_to_primary = np.ix_(colors.sum(axis=1) == 2, colors.sum(axis=1) == 1)
    primary_distances = lattice_distances[secondary_to_primary]
    is_component = hamming_distances[secondary_to_primary] == 1
    assert primary_distances[is_component].mean() < primary_distances.mean()


@pytest.mark.parametrize(
    "parameters",
    [
        *(
            {"training": training, "init": init}
            for training in ("batch", "online", "minibatch")
            for init in ("pca", "sample", "random")
        ),
        {"lattice": "hexagonal"},
        {"distance": "manhattan"},
        {"distance": "chebyshev"},
        {"neighbourhood": "bubble", "sigma": (8, 1)},
    ],
    ids=str,
)
def test_fit_unfolds_uniform_square(parameters):
    model = SOM(random_state=0, **parameters).fit(UNIT_SQUARE)
    assert_unfolded(model)
    assert model.quantization_error(UNIT_SQUARE) < (0.055 if model.distance == "manhattan" else 0.046)


def test_partial_fit_unfolds_uniform_square():
    model = SOM(random_state=0).partial_fit(UNIT_SQUARE)
    assert_unfolded(model)
    assert model.quantization_error(UNIT_SQUARE) < 0.046


def test_chain_is_monotonic_on_one_feature():
    model = SOM(20, lattice="chain", random_state=0).partial_fit(UNIT_SQUARE[:, :1])
    assert abs(np.sign(np.diff(model.weights_[:, 0])).sum()) == 19


def test_minibatches_match_online_accuracy_on_large_map():
    rows = np.random.default_rng(0).normal(size=(12_800, 4)) @ np.random.default_rng(1).normal(size=(4, 60))
    online_model = SOM((15, 15), training="online", random_state=0)
    minibatch_model = SOM((15, 15), random_state=0)
    for batch in np.split(rows, 50):
        online_model.partial_fit(batch)
        minibatch_model.partial_fit(batch)
    assert not np.array_equal(online_model.weights_, minibatch_model.weights_)
    assert minibatch_model.quantization_error(rows) == pytest.approx(online_model.quantization_error(rows), rel=0.03)


def test_three_neurons_agree_with_ward_on_peconic_stations():
    table = pd.read_csv(require_real_data("water/peconic/tidy_chl_tn_secchi.csv.gz"))
    summer_rows = table[table.mo.between(6, 8) & table.yr.between(2000, 2020)]
    agreements = []
    for _, year_rows in summer_rows.groupby("yr"):
        medians = year_rows.pivot_table("value", "BayStation", "name", "median").dropna()
        model = SOM((1, 3), preparation="standardise", random_state=0).fit(medians)
        ward_clusters = fcluster(ward(model.scale(medians)), 3, "maxclust")
        contingency_table = pd.crosstab(model.labels_, ward_clusters).to_numpy()
        matched_count = contingency_table[linear_sum_assignment(contingency_table, maximize=True)].sum()
        agreements.append(matched_count / len(medians))
    assert np.mean(agreements) > 0.9


def test_score_is_in_units_of_input_for_every_preparation():
    X = np.random.default_rng(0).uniform(100, 200, (300, 2))
    scores = [SOM((4, 4), preparation=name, random_state=0).fit(X).score(X) for name in ("none", "max", "standardise")]
    assert scores == pytest.approx([-SOM((4, 4), random_state=0).fit(X).quantization_error(X)] * 3, rel=0.1)


@pytest.mark.parametrize("rank", [4, 60], ids=["complete subspace", "incomplete subspace"])
def test_training_in_subspace_matches_training_on_all_features(rank):
    rng = np.random.default_rng(0)
    X = 100 + rng.normal(size=(1500, rank)) @ rng.normal(size=(rank, 80)) + 0.3 * rng.normal(size=(1500, 80))
    # One missing value rules out the subspace.
    X_incomplete = X.copy()
    X_incomplete[0, 0] = np.nan
    model = SOM((7, 7), random_state=0).fit(X)
    reference = SOM((7, 7), random_state=0).fit(X_incomplete)
    assert model.quantization_error(X) == pytest.approx(reference.quantization_error(X), rel=0.02)
    assert model.error_curve_[-1] == pytest.approx(reference.error_curve_[-1], rel=0.03)
