"""`learn_one` and `partial_fit` of SOM and KMER, starting from the first sample."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from somstream import KMER, SOM
from somstream.core.errors import InputError
from somstream.core.packing import pack

X = np.random.default_rng(0).normal(size=(6000, 3))
X_WITH_MISSING = np.where(np.random.default_rng(1).random(X.shape) < 0.3, np.nan, X)
X_WITH_MISSING[:700, 2] = np.nan
BATCH_BOUNDARIES = st.lists(st.integers(1, 1499), unique=True).map(sorted)
PREPARATIONS = st.sampled_from(["none", "max", "standardise", "log"])

pytestmark = pytest.mark.parametrize("estimator_class", [SOM, KMER])


@given(BATCH_BOUNDARIES, PREPARATIONS)
def test_batch_boundaries_do_not_affect_weights(estimator_class, boundaries, preparation):
    rows = np.exp(X_WITH_MISSING[:1500]) + 1e6
    expected = estimator_class(preparation=preparation, random_state=0).partial_fit(rows).weights_
    model = estimator_class(preparation=preparation, random_state=0)
    for batch in np.split(rows, boundaries):
        if len(batch) == 1:
            model.learn_one(batch[0])
        else:
            model.partial_fit(batch)
    assert np.array_equal(model.weights_, expected)


@pytest.mark.parametrize("preparation", ["none", "log"])
def test_learn_one_equals_predict_then_partial_fit(estimator_class, preparation):
    rows = np.exp(X_WITH_MISSING)
    model = estimator_class(preparation=preparation, random_state=0)
    model.learn_one(rows[0])
    for index, x in enumerate(rows[1:]):
        expected_winner = model.predict([x])[0]
        winner = model.learn_one(x)
        # During a warm-up, a scaling update can change the winner. The last one starts at row 700.
        is_warming_up = preparation != "none" and index < 1800
        assert winner == expected_winner or is_warming_up
    batch_model = estimator_class(preparation=preparation, random_state=0).partial_fit(rows)
    assert np.array_equal(model.weights_, batch_model.weights_)


@pytest.mark.parametrize(("unit", "offset"), [(1e-13, 0), (1e-30, 0), (1e25, 0), (1, 1e9), (1e-15, 3e-9)])
@pytest.mark.parametrize("constant_row_count", [0, 100])
def test_accuracy_is_independent_of_unit_and_offset(estimator_class, unit, offset, constant_row_count):
    def compute_relative_error(unit, offset):
        model = estimator_class(random_state=0)
        for x in np.vstack([np.zeros((constant_row_count, 3)), X]) * unit + offset:
            model.learn_one(x)
        return model.quantization_error(X * unit + offset) / unit

    assert compute_relative_error(unit, offset) == pytest.approx(compute_relative_error(1, 0), rel=0.05)


@pytest.mark.parametrize(("outlier", "unit", "offset"), [(0, 1, 1e9), (-9999, 1, 0), (1, 1e-13, 0)])
def test_initial_outlier_does_not_degrade_map(estimator_class, outlier, unit, offset):
    rows = X * unit + offset
    reference = estimator_class(random_state=0).partial_fit(X)
    model = estimator_class(random_state=0).partial_fit(np.vstack([[outlier] * 3, rows]))
    assert model.quantization_error(rows) / unit == pytest.approx(reference.quantization_error(X), rel=0.15)
    assert model.topographic_error(rows) < reference.topographic_error(X) + 0.1


def test_standardization_is_fitted_from_stream(estimator_class):
    rows = X * [1e-9, 1, 1e6] + [0, 1e6, 0]
    model = estimator_class(preparation="standardise", random_state=0).partial_fit(rows)
    reference = estimator_class(random_state=0).partial_fit(X)
    assert np.allclose(model.scale(rows).std(axis=0), 1, atol=0.1)
    assert model.quantization_error(rows) < 1.1 * reference.quantization_error(X)


def test_late_feature_does_not_rescale_other_features(estimator_class):
    rows = X * [1, 50, 1e-9]
    model = estimator_class(preparation="standardise", random_state=0).fit(rows * [1, 1, np.nan])
    scaled_before = model.scale(rows)
    scaled_after = model.partial_fit(rows).scale(rows)
    assert np.array_equal(scaled_after[:, :2], scaled_before[:, :2])
    assert scaled_after[:, 2].std() == pytest.approx(1, abs=0.1)


def test_sample_container_type_does_not_affect_weights(estimator_class):
    def create_strided_view(x):
        return np.repeat(x, 2)[::2]

    integers = (X[:50] * 100).astype(int)
    expected = estimator_class(random_state=0).partial_fit(integers).weights_
    for convert in (list, tuple, np.float32, pd.Series, np.ma.array, create_strided_view):
        model = estimator_class(random_state=0)
        assert all(type(model.learn_one(convert(x))) is int for x in integers)
        assert np.array_equal(model.weights_, expected)


@pytest.mark.parametrize("learned_count", [3, 2000])
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_invalid_sample_leaves_model_unchanged(estimator_class, learned_count):
    model = estimator_class(random_state=0).partial_fit(pd.DataFrame(X[:learned_count], columns=["a", "b", "c"]))
    packed_state = pack(model.get_state())
    reordered_series = pd.Series(X[0], ["b", "a", "c"])
    for invalid_sample in ([1, 2], [1, np.inf, 2], [1e30, 0, 0], X[:2], {"a": 1}, "abc", 5, reordered_series):
        with pytest.raises(InputError):
            model.learn_one(invalid_sample)
    with pytest.raises(InputError, match="row 6000"):
        model.partial_fit(np.vstack([X, [1e30, 0, 0]]))
    assert model.learn_one([None] * 3) == -1
    assert pack(model.get_state()) == packed_state


def test_learning_continues_in_bounded_memory(estimator_class):
    model = estimator_class((4, 4), random_state=0).fit(X)
    initial_size = len(pickle.dumps(model))
    for _ in range(30):
        model.partial_fit(X + np.array([4, 0, 0]))
    assert model.weights_[:, 0].mean() == pytest.approx(4, abs=0.6)
    assert len(pickle.dumps(model)) < initial_size + 100
    assert model.error_curve_[-1, 0] == model.n_samples_seen_
