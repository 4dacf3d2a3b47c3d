import numpy as np
import pytest

from somstream.meg.classification.imputer import ChannelImputer


def test_imputed_channel_follows_its_neighbors_and_keeps_its_variance():
    rng = np.random.default_rng(0)
    trials = (rng.normal(size=(21, 500, 1)) + 0.5 * rng.normal(size=(21, 500, 8))).astype(np.float32)
    imputer = ChannelImputer(channel_count=8)
    for trial in trials[1:]:
        imputer.learn_trial(trial)
    is_inactive = np.arange(8) == 3
    imputed = imputer.impute_channels(trials[0] * ~is_inactive, is_inactive)
    np.testing.assert_array_equal(imputed[:, ~is_inactive], trials[0][:, ~is_inactive])
    np.testing.assert_allclose(np.corrcoef(imputed.T), np.corrcoef(trials[0].T), atol=0.06)
    assert imputed[:, 3].std() == pytest.approx(trials[0, :, 3].std(), rel=0.1)
