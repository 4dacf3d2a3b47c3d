"""The search indexes give bit-identical results to the exhaustive search."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from somstream import SOM
from somstream.core.errors import InputError
from somstream.models.codebook import Codebook
from somstream.models.lattice import Lattice
from somstream.models.search import dispatch
from somstream.models.search.grid_index import GridIndex
from somstream.models.search.projection_index import ProjectionIndex

ROW_COUNT = 300
TRANSFORMS = {
    "none": lambda points: points,
    "ties": np.round,
    "duplicates": np.sign,
    "single point": np.zeros_like,
    "heavy tails": lambda points: points**5,
    "large offset": lambda points: points + 1e4,
    "underflow": lambda points: points * 1e-21,
    "huge": lambda points: points * 1e14,
}


def generate_correlated_rows(row_count, feature_count, rank=3, noise=0.1):
    rng = np.random.default_rng(feature_count)
    mixing_matrix = rng.normal(size=(rank, feature_count))
    return rng.normal(size=(row_count, rank)) @ mixing_matrix + noise * rng.normal(size=(row_count, feature_count))


@given(
    st.integers(48, 200),
    st.one_of(st.integers(1, 9), st.integers(10, 140)),
    st.sampled_from([0, 0.1, 3]),
    st.sampled_from(list(TRANSFORMS)),
)
def test_index_matches_exhaustive_search(neuron_count, feature_count, noise, transform):
    points = TRANSFORMS[transform](generate_correlated_rows(neuron_count + ROW_COUNT, feature_count, noise=noise))
    codebook = Codebook(Lattice(neuron_count), feature_count)
    codebook.weights = points[:neuron_count]
    # The midpoint of two neurons is a tie, apart from rounding.
    Z = np.vstack([points[1:], (points[: neuron_count - 1] + points[1:neuron_count]) / 2]).astype(np.float32)
    index = GridIndex(codebook, Z, 20_000) if feature_count < 10 else ProjectionIndex(codebook, Z[-64:])
    Z[5, -1] = np.nan
    winners = np.empty(len(Z), np.int64)
    distances = np.empty(len(Z), np.float32)

    index.find_nearest(Z, winners, distances)

    expected_winners, expected_distances = codebook.find_nearest(Z)
    is_searched = winners >= 0
    assert not is_searched[5]
    assert is_searched.mean() > 0.9 or transform in ("single point", "duplicates", "ties")
    assert np.array_equal(winners[is_searched], expected_winners[is_searched])
    assert np.array_equal(distances[is_searched], expected_distances[is_searched])


@pytest.fixture(params=[(3, 60_000), (64, 8000)], ids=["grid", "projection"])
def indexed_model_and_rows(request):
    feature_count, row_count = request.param
    X = generate_correlated_rows(row_count, feature_count)
    model = SOM((30, 30), init="sample", epochs=1, sigma=0.3, random_state=0).fit(X[:1000])
    model.predict(X)
    assert dispatch._indexes[model._codebook].index is not None
    return model, X


def assert_equals_exhaustive_search(model, X):
    expected_winners, expected_distances = model._codebook.find_nearest(model._preprocessor.encode_rows(X))
    winners, distances = model.find_winners(X)
    assert np.array_equal(winners, expected_winners)
    assert np.array_equal(distances, expected_distances * model._preprocessor.unit, equal_nan=True)


def test_rows_outside_index_are_searched_exhaustively(indexed_model_and_rows):
    model, X = indexed_model_and_rows
    X[10] = np.nan
    X[11, 0] = np.nan
    X[12] *= 1000
    assert_equals_exhaustive_search(model.set_params(n_jobs=2), X)


def test_index_is_rebuilt_after_weights_change(indexed_model_and_rows):
    model, X = indexed_model_and_rows
    model.move_neuron(7, X[-1])
    assert model.predict(X)[-1] == 7
    assert_equals_exhaustive_search(model, X)


def test_repeated_small_batches_get_an_index():
    X = generate_correlated_rows(200, 64)
    model = SOM((30, 30), init="sample", epochs=1, sigma=0.3, random_state=0).fit(X)
    assert dispatch._indexes[model._codebook].index is None
    for _ in range(20):
        assert np.array_equal(model.predict(X), model.labels_)
    assert dispatch._indexes[model._codebook].index is not None


def test_error_names_row_of_input(indexed_model_and_rows):
    model, X = indexed_model_and_rows
    model.move_neuron(7, X[-1])
    X[5000:] = np.inf
    with pytest.raises(InputError, match="row 5000, column 0 is infinite"):
        model.predict(X)
