"""The compiled search and update rules, compared with reference implementations in NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from somstream import SOM
from somstream.models.codebook import Codebook, DistanceMetric, LearningRule
from somstream.models.lattice import Lattice
from somstream.models.schedules import LearningSchedule

NORM_ORDERS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}
SHAPES = st.tuples(st.integers(1, 14), st.integers(1, 14))
LATTICES = st.builds(Lattice, SHAPES, st.sampled_from(["rectangular", "hexagonal"]))
FEATURE_COUNTS = st.integers(1, 9)
SIGMAS = st.sampled_from([0.3, 1.0, 2.5])
METRICS = st.sampled_from(list(NORM_ORDERS))


def generate_samples(row_count, feature_count, missing_fraction=0.0):
    """Return Gaussian samples. The first feature is never missing."""
    rng = np.random.default_rng([row_count, feature_count])
    X = rng.normal(size=(row_count, feature_count))
    is_missing = rng.random((row_count, feature_count - 1)) < missing_fraction
    X[:, 1:][is_missing] = np.nan
    return X


def compute_distances(X, weights, metric="euclidean"):
    return np.linalg.norm(np.nan_to_num(X[:, None] - weights), NORM_ORDERS[metric], axis=2)


def compute_neighborhoods(lattice, sigma, function="gaussian"):
    lattice_distances = compute_distances(lattice.positions, lattice.positions)
    if function == "gaussian":
        return np.exp(-(lattice_distances**2) / (2 * sigma**2))
    return lattice_distances <= sigma + 1e-6


def normalize_rows(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@given(LATTICES, FEATURE_COUNTS, st.integers(1, 200), METRICS, st.sampled_from([0, 0.01, 0.5]))
def test_search_matches_reference(lattice, feature_count, row_count, metric, missing_fraction):
    # Integer values are exact in float32, and produce many ties.
    weights = (3 * generate_samples(lattice.size, feature_count)).round()
    X = (3 * generate_samples(row_count, feature_count, missing_fraction)[::-1]).round().astype(np.float32)
    codebook = Codebook(lattice, feature_count, metric=DistanceMetric[metric.upper()])
    codebook.weights = weights
    expected_distances = compute_distances(X, weights, metric)

    winners, distances = codebook.find_nearest(X)

    assert np.array_equal(winners, expected_distances.argmin(axis=1))
    assert np.array_equal(winners, codebook.learn_rows(X, sample_weights=np.zeros(row_count)))
    assert np.allclose(distances, expected_distances.min(axis=1))
    assert np.allclose(codebook.compute_distances(X), expected_distances)


@given(LATTICES, FEATURE_COUNTS, SIGMAS, METRICS, st.sampled_from(["gaussian", "bubble"]))
def test_online_rule_matches_reference(lattice, feature_count, sigma, metric, function):
    weights = generate_samples(lattice.size, feature_count) * 1.1
    X = generate_samples(40, feature_count, missing_fraction=0.2)
    sample_weights = np.arange(40) % 3
    som = SOM(
        lattice.shape,
        lattice=lattice.kind,
        distance=metric,
        neighbourhood=function,
        init=weights.copy(),
        sigma=sigma,
        learning_rate=0.1,
    )

    som.partial_fit(X, sample_weight=sample_weights)

    neighborhoods = compute_neighborhoods(lattice, sigma, function)
    for x, sample_weight in zip(X, sample_weights, strict=True):
        winner = compute_distances(x[None], weights, metric).argmin()
        weights += 0.1 * sample_weight * neighborhoods[winner, :, None] * np.nan_to_num(x - weights)
    assert np.allclose(som.weights_, weights, atol=1e-4)


def test_dot_product_rule_matches_reference():
    weights = normalize_rows(generate_samples(12, 4))
    X = generate_samples(50, 4) * 1e-20
    neighborhoods = compute_neighborhoods(Lattice((3, 4)), 1)
    som = SOM((3, 4), distance="dot", sigma=1, learning_rate=0.1, init=weights.copy())
    for x, direction in zip(X, normalize_rows(X), strict=True):
        winner = (weights @ x).argmax()
        assert som.learn_one(x) == winner
        weights = normalize_rows(weights + 0.1 * neighborhoods[winner, :, None] * (direction - weights))
    assert np.allclose(som.weights_, weights, atol=1e-5)


def test_dot_product_fit_matches_by_direction():
    X = generate_samples(50, 4) * 1e-20
    som = SOM((3, 4), distance="dot", random_state=0).fit(X)
    assert np.allclose(np.linalg.norm(som.weights_, axis=1), 1)
    assert np.array_equal(som.predict(X), (X @ som.weights_.T).argmax(axis=1))


@given(LATTICES, FEATURE_COUNTS, SIGMAS, st.sampled_from([0, 0.2]))
def test_batch_rule_matches_reference(lattice, feature_count, sigma, missing_fraction):
    initial_weights = generate_samples(lattice.size, feature_count)
    X = generate_samples(500, feature_count, missing_fraction)
    sample_weights = 1 + np.arange(500) % 3
    som = SOM(lattice.shape, lattice=lattice.kind, sigma=sigma, epochs=1, init=initial_weights)

    som.fit(X, sample_weight=sample_weights)

    winners = compute_distances(X, initial_weights).argmin(axis=1)
    neighborhood_weights = compute_neighborhoods(lattice, sigma)[:, winners] * sample_weights
    sums = neighborhood_weights @ np.nan_to_num(X)
    masses = neighborhood_weights @ ~np.isnan(X)
    has_mass = masses > 0.01
    assert np.allclose(som.weights_[has_mass], sums[has_mass] / masses[has_mass], atol=1e-3)


def test_minibatch_rule_matches_reference():
    X = generate_samples(5000, 5)
    som = SOM((9, 9), training="minibatch", sigma=1, learning_rate=0.05, random_state=0).partial_fit(X[:4800])
    weights = som.weights_
    batch = X[4800:]

    som.partial_fit(batch)

    winners = compute_distances(batch, weights).argmin(axis=1)
    neighborhood_weights = compute_neighborhoods(som.lattice_, 1)[:, winners]
    masses = neighborhood_weights.sum(axis=1, keepdims=True)
    expected = weights + (1 - np.exp(-0.05 * masses)) * (neighborhood_weights @ batch / masses - weights)
    assert np.allclose(som.weights_, expected, atol=1e-5)


@pytest.mark.parametrize("rule", [LearningRule.KMER_OPTIMIZED, LearningRule.KMER_ONLINE, LearningRule.KMER_BATCH])
@pytest.mark.parametrize("shape", [(4, 4), (9, 11)])
def test_kmer_rule_matches_reference(rule, shape):
    rho = 2
    rate = 0.05
    lattice = Lattice(shape)
    neighborhoods = compute_neighborhoods(lattice, 1)
    codebook = Codebook(lattice, 3, rule, rho=rho)
    codebook.schedule = LearningSchedule((1, 1, 1), (rate, rate, rate), 0, 0)
    codebook.weights = generate_samples(lattice.size, 3)
    codebook.initialize_feature_statistics(generate_samples(500, 3))
    codebook.radii = np.full(lattice.size, 0.9)
    for x in generate_samples(40, 3).astype(np.float32):
        weights = codebook.weights
        radii = codebook.radii
        radius_spreads = codebook.radius_spreads

        codebook.learn_rows(x[None])

        distances = compute_distances(x[None], weights)[0]
        is_active = distances < radii
        if rule == LearningRule.KMER_OPTIMIZED:
            neighborhood_weights = np.where(is_active, 1, neighborhoods[distances.argmin()])
        else:
            neighborhood_weights = neighborhoods @ is_active
        gains = neighborhood_weights / max(is_active.sum(), 1)
        weight_steps = rate * codebook.feature_spreads * gains[:, None] * np.sign(x - weights)
        assert np.allclose(codebook.weights, weights + weight_steps, atol=1e-5)
        directions = np.where(is_active, -1, rho / (lattice.size - rho))
        radius_steps = rate * np.clip(radii, radius_spreads / 20, radius_spreads) * directions
        assert np.allclose(codebook.radii, radii + radius_steps, atol=1e-5)


@pytest.mark.parametrize("lattice_kind", ["rectangular", "hexagonal"])
def test_topographic_error_matches_reference_on_non_square_map(lattice_kind):
    X = generate_samples(1000, 4)
    som = SOM((3, 8), lattice=lattice_kind, random_state=0).fit(X)
    nearest_pairs = compute_distances(X, som.weights_).argsort(axis=1)[:, :2]
    rows, columns = np.divmod(nearest_pairs, 8)
    if lattice_kind == "hexagonal":
        columns = columns + rows % 2 / 2
    expected = ((abs(np.diff(rows)) > 1) | (abs(np.diff(columns)) > 1)).mean()
    assert 0 < som.topographic_error(X) == expected
