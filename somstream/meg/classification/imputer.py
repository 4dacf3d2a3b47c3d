"""Predict the channels that are left out from the others. Zeros would look like a change of spatial covariance."""

import numpy as np
from scipy.linalg import lapack

from somstream.core.checkpoint import Checkpointable
from somstream.meg.classification.whitening import TIME_CONSTANT_TRIALS

# As a fraction of a scaled channel's variance.
RIDGE_PENALTY = 0.02


class ChannelImputer(Checkpointable):
    """Ridge regression on the running covariance of scaled trials, which have shape (sample_count, channel_count)."""

    STATE = {"covariance": "_covariance", "trial_count": "_trial_count"}

    def __init__(self, channel_count: int) -> None:
        self._covariance = np.zeros((channel_count, channel_count), np.float32)
        self._trial_count = 0

    def impute_channels(self, data: np.ndarray, is_inactive_channel: np.ndarray) -> np.ndarray:
        """Return `data`, whose inactive channels are 0, with plausible values in them."""
        if is_inactive_channel.all() or not is_inactive_channel.any():
            return data
        is_active = ~is_inactive_channel
        # A zero row and column with the penalty on the diagonal give an inactive channel a coefficient of 0.
        covariance = self._covariance * np.outer(is_active, is_active)
        covariance.flat[:: len(covariance) + 1] += RIDGE_PENALTY
        cross_covariance = self._covariance[:, is_inactive_channel] * is_active[:, None]
        coefficients = lapack.sposv(covariance, cross_covariance)[1]
        predicted = data @ coefficients
        # A prediction alone would make the trial's covariance singular. Reversed in time, it is nearly uncorrelated
        # with itself and has a realistic spectrum, so it stands in for the unexplained part.
        explained_variances = (coefficients * cross_covariance).sum(axis=0)
        residual_variances = (self._covariance.diagonal()[is_inactive_channel] - explained_variances).clip(0)
        imputed = data.copy()
        imputed[:, is_inactive_channel] = predicted + predicted[::-1] * np.sqrt(
            residual_variances / (explained_variances.clip(0) + 1e-3)
        )
        return imputed

    def learn_trial(self, imputed_data: np.ndarray) -> None:
        self._trial_count += 1
        rate = 1 / min(self._trial_count, TIME_CONSTANT_TRIALS)
        self._covariance *= 1 - rate
        self._covariance += (rate / len(imputed_data) * imputed_data).T @ imputed_data
