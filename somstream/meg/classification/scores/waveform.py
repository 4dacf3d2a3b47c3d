"""Score an evoked response by ridge regression on all of its samples.

Unlike the template score, this does not assume that the noise separates into a spatial and a temporal covariance. It
needs more trials than features, so it suits only a few channels.
"""

import numpy as np
from scipy.fft import dct

from somstream.meg.classification.scores.base import TrialFormat
from somstream.meg.classification.scores.ridge import RidgeScorer

MAX_COSINE_COUNT = 32


def count_features(trial_format: TrialFormat) -> int:
    return min(trial_format.sample_count, MAX_COSINE_COUNT) * trial_format.channel_count


class WaveformScorer(RidgeScorer):
    """The features are each channel's lowest cosine coefficients. A trial of above-average power is scaled down."""

    def __init__(self, trial_format: TrialFormat) -> None:
        super().__init__(count_features(trial_format), trial_format.class_count)
        identity = np.eye(trial_format.sample_count, dtype=np.float32)
        self._cosine_basis = dct(identity, axis=0, norm="ortho")[:MAX_COSINE_COUNT]

    def compute_features(self, data: np.ndarray) -> np.ndarray:
        rms = float(np.sqrt(np.square(data).mean()))
        return self._cosine_basis @ data / max(rms, 1.0)
