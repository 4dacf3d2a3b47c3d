import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

from somstream import RBFNetwork

KERNEL_NAMES = ["gaussian", "multiquadric", "inverse_multiquadric"]


def generate_samples(sample_count, noise=0.0, seed=0):
    """Return two features of very different scales, and a smooth function of them plus Gaussian noise."""
    rng = np.random.default_rng(seed)
    X = rng.random((sample_count, 2)) * [5000, 0.01] + [3e6, 0]
    y = np.sin((X[:, 0] - 3e6) / 900) * np.cos(X[:, 1] * 400)
    return X, y + rng.normal(0, noise, sample_count)


def test_network_passes_scikit_learn_checks():
    results = check_estimator(RBFNetwork(random_state=0), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("kernel", KERNEL_NAMES)
@pytest.mark.parametrize(("center_algorithm", "training"), [("kmeans", "ridge"), ("competitive", "momentum")])
def test_each_variant_fits_unscaled_features(kernel, center_algorithm, training):
    network = RBFNetwork(30, kernel=kernel, centres=center_algorithm, training=training, random_state=0)
    network.fit(*generate_samples(300, noise=0.05))
    assert network.score(*generate_samples(500, seed=1)) > 0.99
    assert (network.centres_[:, 0] > 3e6).all()


@pytest.mark.parametrize("kernel", KERNEL_NAMES)
def test_one_center_per_sample_interpolates_exactly(kernel):
    X, y = generate_samples(80, noise=0.3)
    assert RBFNetwork(80, kernel=kernel).fit(X, y).predict(X) == pytest.approx(y, abs=1e-6)


def test_auto_selects_fewer_centers_for_noisy_data():
    clean_network = RBFNetwork(random_state=0).fit(*generate_samples(300))
    noisy_network = RBFNetwork(random_state=0).fit(*generate_samples(300, noise=0.5))
    assert noisy_network.n_centres_ < clean_network.n_centres_
    assert noisy_network.n_centres_ in noisy_network.holdout_errors_[:, 0]


def test_online_learning_starts_unfitted_and_tracks_drift():
    X, y = generate_samples(2500, noise=0.05)
    X_test, y_test = generate_samples(300, seed=1)
    network = RBFNetwork(25, random_state=0)
    for row in range(1100):
        network.learn_one(X[row], y[row])
    assert network.score(X_test, y_test) > 0.98
    network.partial_fit(X[1100:], 2 - y[1100:])
    assert network.score(X_test, 2 - y_test) > 0.98


@pytest.mark.parametrize(
    ("features", "target", "expected_message"),
    [([np.nan, 0], 1, "NaN"), ([1, 2, 3], 1, "features"), ([3e6, 0], np.inf, "infinity"), ([3e6, 0], 1e300, "exceeds")],
)
def test_invalid_sample_raises_and_leaves_network_unchanged(features, target, expected_message):
    X, y = generate_samples(50)
    network = RBFNetwork(10, random_state=0).fit(X, y)
    original_predictions = network.predict(X)
    with pytest.raises(ValueError, match=expected_message):
        network.learn_one(features, target)
    assert np.array_equal(network.predict(X), original_predictions)


def test_masked_samples_are_left_out():
    X, y = generate_samples(200)
    is_masked = np.arange(200) % 5 == 0
    masked_y = np.ma.masked_equal(np.where(is_masked, -9999, y), -9999)
    expected = RBFNetwork(20, random_state=0).fit(X[~is_masked], y[~is_masked]).predict(X)
    network = RBFNetwork(20, random_state=0).fit(X, masked_y)
    network.learn_one(X[0], masked_y[0])
    network.partial_fit(X[:1], masked_y[:1])
    assert np.array_equal(network.predict(X), expected)
    masked_X = np.ma.array(X, mask=np.column_stack([is_masked, np.zeros(200, bool)]))
    np.testing.assert_allclose(network.predict(masked_X), np.where(is_masked, np.nan, expected))


@pytest.mark.parametrize("kernel", ["gaussian", "thin_plate"])
def test_exact_network_averages_duplicates_and_keeps_learning(kernel):
    X, y = generate_samples(40)
    network = RBFNetwork(41, kernel=kernel).fit(np.vstack([X, X[:1]]), np.append(y, y[0] + 2))
    assert network.predict(X) == pytest.approx(y + (np.arange(40) == 0), abs=1e-6)
    network.learn_one(X[1], y[1] + 1)
    assert network.predict(X[1:2])[0] > y[1] + 0.01
