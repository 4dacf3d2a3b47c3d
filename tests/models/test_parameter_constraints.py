"""Validation of estimator parameters, which uses private members of scikit-learn."""

import numpy as np
import pytest

from somstream import GHSOM, KMER, SOM
from somstream.core.errors import ConfigError

X = np.random.default_rng(0).normal(size=(50, 2))


@pytest.mark.parametrize(
    ("estimator_class", "name", "value"),
    [
        (SOM, "distance", "cosine"),
        (SOM, "neighbourhood", None),
        (SOM, "training", "offline"),
        (SOM, "init", "zeros"),
        (SOM, "epochs", 1.5),
        (SOM, "sigma", (2, 0)),
        (SOM, "learning_rate", np.nan),
        (SOM, "n_jobs", -2),
        (KMER, "rho", np.inf),
        (KMER, "rule", "fast"),
        (KMER, "steps", 0),
        (GHSOM, "tau1", 0),
        (GHSOM, "tau2", "0.1"),
        (GHSOM, "max_depth", 0),
        (GHSOM, "max_neurons", 3),
    ],
)
def test_invalid_parameter_raises_config_error_with_name(estimator_class, name, value):
    model = estimator_class(**{name: value})
    for method_name in ("fit", "partial_fit"):
        if hasattr(model, method_name):
            with pytest.raises(ConfigError, match=name):
                getattr(model, method_name)(X)


def test_predict_rejects_invalid_thread_count_set_after_fit():
    model = SOM((2, 2)).fit(X).set_params(n_jobs=-2)
    with pytest.raises(ConfigError, match=r"n_jobs must be.*not -2"):
        model.predict(X)
