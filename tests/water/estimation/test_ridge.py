import numpy as np
import pytest

from somstream.water.estimation.ridge import RIDGE_FIELDS, add_sample, predict_target


@pytest.mark.parametrize("features", [[1, 2, 3], [1, 3]])
def test_prediction_equals_the_closed_form_on_the_selected_features(features):
    rng = np.random.default_rng(0)
    samples = (rng.normal(size=(60, 4)) @ rng.normal(size=(4, 4))).astype(np.float32)
    model = np.zeros(1, RIDGE_FIELDS).view(np.recarray)[0]
    for sample in samples:
        add_sample(model, sample, 1.0, np.inf)
    mean_squares = np.mean(samples**2, axis=0)
    inputs = samples[:, features]
    penalties = np.diag(10 * (mean_squares[features] + 0.2 * mean_squares[0]))
    expected = inputs[0] @ np.linalg.solve(inputs.T @ inputs + penalties, inputs.T @ samples[:, 0])
    assert predict_target(model, samples[0], sum(1 << index for index in features)) == pytest.approx(expected, rel=1e-3)
