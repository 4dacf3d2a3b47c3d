"""The base of scorers that apply ridge regression to a feature vector. It needs more trials than features."""

from abc import abstractmethod

import numpy as np
from scipy.linalg import lapack

from somstream.meg.classification.scores.base import MAX_AVERAGED_TRIALS, ScoredTrial, Scorer
from somstream.meg.classification.whitening import REFIT_INTERVAL_TRIALS

MAX_FEATURE_COUNT = 400
# As a multiple of the total variance of one trial's features.
RIDGE_PENALTY = 3.0


class RidgeScorer(Scorer):
    """A subclass implements `compute_features`."""

    STATE = {
        "mean_features": "_mean_features",
        "mean_targets": "_mean_targets",
        "covariance": "_covariance",
        "cross_covariance": "_cross_covariance",
        "coefficients": "_coefficients",
        "trial_count": "_trial_count",
    }

    def __init__(self, feature_count: int, class_count: int) -> None:
        self._mean_features = np.zeros(feature_count, np.float32)
        self._mean_targets = np.zeros(class_count, np.float32)
        self._covariance = np.zeros((feature_count, feature_count), np.float32)
        self._cross_covariance = np.zeros((feature_count, class_count), np.float32)
        self._coefficients = self._cross_covariance.copy()
        self._trial_count = 0

    @abstractmethod
    def compute_features(self, data: np.ndarray) -> np.ndarray:
        """Return the float32 features of scaled `data` (sample_count, channel_count)."""

    def score_trial(self, data: np.ndarray, is_inactive_channel: np.ndarray) -> ScoredTrial:
        deviations = self.compute_features(data).ravel() - self._mean_features
        return ScoredTrial((deviations @ self._coefficients)[:, None], deviations)

    def learn_trial(self, features: np.ndarray, label: int) -> None:
        self._trial_count += 1
        averaged_count = min(self._trial_count, MAX_AVERAGED_TRIALS)
        rate = 1 / averaged_count
        target_deviations = (np.arange(len(self._mean_targets)) == label) - self._mean_targets
        self._mean_features += rate * features
        self._mean_targets += rate * target_deviations
        self._covariance += np.outer(rate * features, features)
        self._covariance *= 1 - rate
        self._cross_covariance += np.outer(rate * features, target_deviations)
        self._cross_covariance *= 1 - rate
        if self._trial_count % REFIT_INTERVAL_TRIALS == 0:
            penalty = RIDGE_PENALTY * float(np.trace(self._covariance)) / averaged_count + 1e-6
            regularized = self._covariance + penalty * np.eye(len(features), dtype=np.float32)
            self._coefficients[:] = lapack.sposv(regularized, self._cross_covariance)[1]
