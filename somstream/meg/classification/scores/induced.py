"""Score the changes of power that a stimulus induces, which are not phase-locked and so cancel in an average."""

import numpy as np

from somstream.meg.classification.scores.base import TrialFormat
from somstream.meg.classification.scores.ridge import RidgeScorer

# Delta, theta, alpha and beta.
FREQUENCIES_HZ = (3, 6, 10, 16)
# The wavelets' centers and standard deviation, as fractions of the trial.
WAVELET_CENTERS = (1 / 6, 1 / 2, 5 / 6)
WAVELET_WIDTH = 2 / 15
# Added before the logarithm. White noise of unit variance has a power of 1.
POWER_FLOOR = 0.25


def count_features(trial_format: TrialFormat) -> int:
    return len(FREQUENCIES_HZ) * len(WAVELET_CENTERS) * trial_format.channel_count


class InducedPowerScorer(RidgeScorer):
    """The features are each channel's log power in Gabor wavelets."""

    def __init__(self, trial_format: TrialFormat) -> None:
        super().__init__(count_features(trial_format), trial_format.class_count)
        fractions = np.linspace(0, 1, trial_format.sample_count)
        envelopes = np.exp(-0.5 * (np.subtract.outer(WAVELET_CENTERS, fractions) / WAVELET_WIDTH) ** 2)
        envelopes /= np.linalg.norm(envelopes, axis=1, keepdims=True)
        times_s = np.arange(trial_format.sample_count) / trial_format.sfreq
        wavelets = np.exp(2j * np.pi * np.outer(FREQUENCIES_HZ, times_s))[:, None] * envelopes
        self._wavelets = wavelets.reshape(-1, trial_format.sample_count).astype(np.complex64)

    def compute_features(self, data: np.ndarray) -> np.ndarray:
        return np.log(np.square(np.abs(self._wavelets @ data)) + POWER_FLOOR)
