import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from somstream.meg.classification.metrics import compute_auc


def test_auc_matches_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=300)
    probabilities = rng.dirichlet(np.ones(3), 300)
    expected = roc_auc_score(labels, probabilities, multi_class="ovr")
    assert compute_auc(probabilities, labels).value == pytest.approx(expected)


def test_auc_interval_rarely_excludes_chance_for_random_predictions():
    rng = np.random.default_rng(0)
    lower_bounds = []
    for _ in range(300):
        probabilities = rng.dirichlet([1, 1], 200)
        labels = (rng.random(200) < 0.2).astype(int)
        lower_bounds.append(compute_auc(probabilities, labels).lower_bound)
    assert np.mean(np.array(lower_bounds) > 0.5) < 0.02
