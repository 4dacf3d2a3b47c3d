"""The contract that SOM, KMER and GHSOM all satisfy."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator

from somstream import GHSOM, KMER, SOM
from somstream.core.errors import ConfigError, InputError

X = np.random.default_rng(0).normal(size=(600, 3))
PREPARATIONS = ["none", "max", "standardise", "log"]


@pytest.fixture(params=[SOM, KMER, GHSOM])
def create_model(request):
    return partial(request.param, random_state=0)


def compute_distances(model, rows):
    return np.sqrt(np.nansum(np.square(model.scale(rows)[:, None] - model.scaled_weights_), axis=2))


def add_missing_values(rows):
    """Replace about a fifth of the values with NaN, and drop the rows that become all NaN."""
    rows = np.where(np.random.default_rng(1).random(rows.shape) < 0.2, np.nan, rows)
    return rows[~np.isnan(rows).all(axis=1)]


def test_scikit_learn_estimator_checks_pass(create_model):
    results = check_estimator(create_model(), on_fail=None, on_skip=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []


@pytest.mark.parametrize("preparation", PREPARATIONS)
def test_results_are_consistent_with_weights(create_model, preparation):
    rows = add_missing_values(np.exp(X) * [1, 5, 20])
    model = create_model(preparation=preparation, feature_weights=[1, 4, 0.25]).fit(rows)
    expected_distances = compute_distances(model, rows)
    min_distances = expected_distances.min(axis=1)
    winners = model.predict(rows)
    assert np.allclose(model.transform(rows), expected_distances, atol=1e-4)
    assert np.allclose(expected_distances[np.arange(len(rows)), winners], min_distances, atol=1e-4)
    assert model.quantization_error(rows) == pytest.approx(min_distances.mean(), rel=1e-4)
    assert np.array_equal(model.impute(rows), np.where(np.isnan(rows), model.weights_[winners], rows))
    assert np.array_equal(model.hits_, np.bincount(winners, minlength=len(model.weights_)))
    assert model.error_curve_[-1, 1] < model.error_curve_[0, 1]


@pytest.mark.parametrize(
    ("preparation", "rows", "expected"),
    [
        pytest.param("max", np.exp(X), np.exp(X) / np.exp(X).max(axis=0), id="max"),
        pytest.param("standardise", X, (X - X.mean(axis=0)) / X.std(axis=0), id="standardise"),
        pytest.param("log", np.exp(X), (X - X.mean(axis=0)) / X.std(axis=0), id="log"),
        pytest.param("log", X, (X - X.mean(axis=0)) / X.std(axis=0), id="log skips signed features"),
    ],
)
def test_preparation_matches_definition(create_model, preparation, rows, expected):
    assert np.allclose(create_model(preparation=preparation).fit(rows).scale(rows), expected)


def test_result_depends_on_seed_but_not_thread_count(create_model):
    rows = np.random.default_rng(0).normal(size=(40_000, 16))
    single_threaded = create_model().fit(rows)
    multithreaded = create_model(n_jobs=2).fit(rows)
    assert np.array_equal(single_threaded.weights_, multithreaded.weights_)
    assert np.array_equal(single_threaded.labels_, multithreaded.labels_)
    assert not np.array_equal(single_threaded.weights_, create_model(random_state=1).fit(rows).weights_)


def test_queries_do_not_modify_model(create_model):
    model = create_model().fit(X)
    pickled_model = pickle.dumps(model)
    for query in (model.predict, model.transform, model.impute, model.score, model.topographic_error):
        query(X)
    assert pickle.dumps(model) == pickled_model


def test_model_shares_no_array_with_caller(create_model):
    rows = X.copy()
    model = create_model().fit(rows)
    assert np.array_equal(rows, X)
    pickled_model = pickle.dumps(model)
    rows[:] = 0
    model.weights_[:] = 0
    assert pickle.dumps(model) == pickled_model


@pytest.mark.parametrize(("unit", "offset"), [(1e-13, 0), (1e-30, 0), (1e25, 0), (1, 1e9), (1e-15, 3e-9)])
def test_accuracy_is_independent_of_unit_and_offset(create_model, unit, offset):
    rows = X * unit + offset
    model = create_model().fit(rows)
    expected_error = create_model().fit(X).quantization_error(X)
    assert model.quantization_error(rows) / unit == pytest.approx(expected_error, rel=0.2)
    assert np.array_equal(model.predict(rows), compute_distances(model, rows).argmin(axis=1))


def test_input_container_type_does_not_affect_weights(create_model):
    integers = (X * 100).astype(int)
    expected = create_model().fit(integers.astype(float)).weights_
    for rows in (integers, integers.tolist(), np.asfortranarray(integers), pd.DataFrame(integers, dtype="Int64")):
        assert np.array_equal(create_model().fit(rows).weights_, expected)


def test_masked_values_are_missing(create_model):
    integers = (X * 100).astype(int)
    model = create_model().fit(integers)
    masked = np.ma.masked_greater(integers, 150)
    assert np.array_equal(model.predict(masked), model.predict(np.where(masked.mask, np.nan, integers)))


def test_predict_rejects_reordered_columns(create_model):
    table = pd.DataFrame(X, columns=["chl", "no3", "po4"])
    with pytest.raises(InputError, match="same order"):
        create_model().fit(table).predict(table[["no3", "chl", "po4"]])


def test_weighted_samples_attract_more_neurons(create_model):
    rows = np.vstack([X, X[:30] + 8])

    def compute_outlying_fraction(sample_weight):
        model = create_model().fit(rows, sample_weight=sample_weight)
        return (model.weights_.mean(axis=1) > 6).mean()

    assert compute_outlying_fraction(np.where(np.arange(630) < 600, 1, 20)) > compute_outlying_fraction(None)


def test_zero_weight_feature_is_learned_but_not_matched(create_model):
    rows = np.column_stack([X[:, 0], 1000 * X[:, 0]])
    model = create_model(feature_weights=[1, 0]).fit(rows)
    assert np.array_equal(model.predict(rows), model.predict(rows * [1, -1]))
    assert np.corrcoef(model.impute(rows * [1, np.nan])[:, 1], rows[:, 1])[0, 1] > 0.9


@pytest.mark.parametrize("preparation", PREPARATIONS)
@pytest.mark.parametrize(
    "rows",
    [np.full((50, 3), 0.1), np.zeros((50, 3)), X[:1], X[:3], X * [1, 0, np.nan], np.vstack([X, [np.nan] * 3])],
    ids=["constant", "zeros", "one row", "three rows", "all-NaN column", "all-NaN row"],
)
@pytest.mark.filterwarnings("error")
def test_degenerate_data_gives_valid_map(create_model, rows, preparation):
    model = create_model(preparation=preparation).fit(rows)
    assert np.isfinite(model.weights_).all()
    assert np.array_equal(model.predict(rows) < 0, np.isnan(rows).all(axis=1))
    distances_from_first_row = np.sqrt(np.nansum(np.square(model.scale(rows) - model.scale(rows[:1])), axis=1))
    assert model.quantization_error(rows) <= distances_from_first_row.max() + 1e-12


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.empty((0, 3)), "0 sample"),
        ([[1, 2, 3], [1, np.inf, 3]], "row 1, column 1 is infinite"),
        (np.vstack([X, [0, 0, 9.97e36]]), "row 600, column 2 holds 9.97e.*NaN"),
        ([["a", "b", "c"]], "could not convert"),
        (np.zeros((2, 2, 3)), "dim 3"),
        (np.zeros(3), "Expected 2D"),
    ],
)
def test_invalid_input_raises_and_leaves_model_unchanged(create_model, rows, message):
    model = create_model().fit(X)
    pickled_model = pickle.dumps(model)
    for method_name in ("fit", "predict", "partial_fit"):
        if hasattr(model, method_name):
            with pytest.raises(InputError, match=message):
                getattr(model, method_name)(rows)
    assert pickle.dumps(model) == pickled_model


def test_predict_requires_fit(create_model):
    with pytest.raises(NotFittedError):
        create_model().predict(X)


def test_predict_rejects_wrong_feature_count(create_model):
    with pytest.raises(InputError, match=r"2 features.*expecting 3"):
        create_model().fit(X).predict(X[:, :2])


def test_fit_rejects_all_nan_input(create_model):
    with pytest.raises(InputError, match="every value is missing"):
        create_model().fit(X * np.nan)


def test_fit_rejects_wrong_feature_weight_count(create_model):
    with pytest.raises(ConfigError, match="feature_weights must be 3"):
        create_model(feature_weights=[1, 2]).fit(X)


def test_misspelled_option_gets_suggestion(create_model):
    with pytest.raises(ConfigError, match='Nearest: "standardise"'):
        create_model(preparation="standardize").fit(X)


def test_progress_increases_to_one(create_model):
    fractions_done = []
    create_model().fit(X, progress=fractions_done.append)
    assert fractions_done == sorted(fractions_done)
    assert fractions_done[-1] == 1


def test_row_and_column_order_does_not_affect_winners(create_model):
    rows = add_missing_values(X[:200] * [1, 3, 2])
    column_order = [2, 0, 1]
    reordered_model = create_model().fit(rows[::-1, column_order])
    assert np.array_equal(reordered_model.predict(rows[:, column_order]), create_model().fit(rows).predict(rows))


@pytest.mark.parametrize("time", ["2026-07-01", pd.Timestamp("2026-07-01")])
def test_error_names_the_non_numeric_columns(time):
    table = pd.DataFrame({"chl": [1, 2], "time": time, "sal": pd.array([3, None], "Int64")})
    with pytest.raises(InputError, match='not numeric: "time"'):
        SOM().fit(table)
