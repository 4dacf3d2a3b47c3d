"""The noise model: a spatial covariance times a stationary temporal covariance, plus each trial's own noise.

Every trial array has shape (sample_count, channel_count).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack, toeplitz

from somstream.core.checkpoint import Checkpointable

SPATIAL_SHRINKAGE = 0.1
TEMPORAL_SHRINKAGE = 0.4
MAX_TRIAL_COVARIANCE_WEIGHT = 0.5
TIME_CONSTANT_TRIALS = 300
REFIT_INTERVAL_TRIALS = 8


class WhitenedTrial(NamedTuple):
    """`whitened` and `denoised` have the trial's own noise removed. `denoised` is in the units of `residual`."""

    residual: np.ndarray
    whitened: np.ndarray
    denoised: np.ndarray
    power: float


class NoiseWhitener(Checkpointable):
    """Exponentially weighted noise covariances, and the whitening matrices that are periodically fitted to them."""

    STATE = {
        "spatial_covariance": "_spatial_covariance",
        "autocovariance": "_autocovariance",
        "spatial_whitener": "_spatial_whitener",
        "temporal_whitener": "_temporal_whitener",
        "coloring_matrix": "_coloring_matrix",
        "total_weight": "_total_weight",
        "trial_count": "trial_count",
    }

    def __init__(self, sample_count: int, channel_count: int) -> None:
        self._spatial_covariance = np.zeros((channel_count, channel_count), np.float32, order="F")
        self._autocovariance = np.zeros(sample_count)
        self._spatial_whitener = np.eye(channel_count, dtype=np.float32, order="F")
        self._temporal_whitener = np.eye(sample_count, dtype=np.float32)
        # The inverse of the temporal whitener.
        self._coloring_matrix = np.eye(sample_count, dtype=np.float32)
        self._total_weight = 0.0
        self.trial_count = 0
        self._lag_indices = toeplitz(np.arange(sample_count))

    def apply_whitening(self, trials: np.ndarray) -> np.ndarray:
        """Whiten one trial, or a stack of trials, by the fitted covariances alone."""
        return self._temporal_whitener @ trials @ self._spatial_whitener.T

    def whiten_trial(self, residual: np.ndarray, is_inactive_channel: np.ndarray) -> WhitenedTrial:
        """Whiten a trial by the fitted covariance mixed with up to half of its own, as a matrix t distribution does.

        A blink, an alpha burst or a loose sensor then suppresses only the direction that it occupies, not the trial.
        """
        if is_inactive_channel.any():
            residual = self._impute_channels(residual, is_inactive_channel)
        whitened = self.apply_whitening(residual)
        covariance = whitened @ whitened.T / max(whitened.shape)
        trial_weight = MAX_TRIAL_COVARIANCE_WEIGHT * _compute_shrinkage_weight(covariance, whitened.shape)
        # Mix with the identity matrix, in place.
        covariance *= trial_weight
        covariance.flat[:: len(covariance) + 1] += 1 - trial_weight
        precision = lapack.sposv(covariance, np.eye(len(covariance), dtype=np.float32))[1]
        denoised = (self._coloring_matrix @ precision @ self._temporal_whitener) @ residual
        return WhitenedTrial(residual, precision @ whitened, denoised, float(np.square(whitened).mean()))

    def update_covariances(self, residual: np.ndarray, weight: float) -> None:
        decay = 1 - 1 / TIME_CONSTANT_TRIALS
        self.trial_count += 1
        self._total_weight = decay * self._total_weight + weight
        blas.ssyrk(weight / len(residual), residual.T, decay, self._spatial_covariance, lower=1, overwrite_c=1)

        decorrelated = residual @ self._spatial_whitener.T
        lag_sums = np.bincount(self._lag_indices.ravel(), (decorrelated @ decorrelated.T).ravel())
        # Every lag but 0 occurs on both sides of the diagonal.
        lag_sums = np.r_[lag_sums[0], lag_sums[1:] / 2]
        self._autocovariance = decay * self._autocovariance + weight * lag_sums / max(lag_sums[0], 1e-30)

        if self.trial_count < 2 * REFIT_INTERVAL_TRIALS or self.trial_count % REFIT_INTERVAL_TRIALS == 0:
            self._fit_whiteners()

    def _impute_channels(self, residual: np.ndarray, is_inactive_channel: np.ndarray) -> np.ndarray:
        """Predict inactive channels from the active ones. Zeros would prevent shared noise from canceling."""
        imputed = residual * ~is_inactive_channel
        columns = self._spatial_whitener[:, is_inactive_channel]
        projection = (columns.T @ self._spatial_whitener) @ imputed.T
        imputed[:, is_inactive_channel] = -np.linalg.solve(columns.T @ columns, projection).T
        return imputed

    def _fit_whiteners(self) -> None:
        mean_variance = float(np.trace(self._spatial_covariance)) / len(self._spatial_covariance)
        if mean_variance < 1e-12:
            return
        self._fit_spatial_whitener(mean_variance)
        self._fit_temporal_whitener()

    def _fit_spatial_whitener(self, mean_variance: float) -> None:
        channel_count = len(self._spatial_covariance)
        sample_count = len(self._autocovariance)
        shrinkage = min(1, SPATIAL_SHRINKAGE + channel_count / (self._total_weight * sample_count))
        covariance = self._spatial_covariance * np.float32((1 - shrinkage) / mean_variance)
        covariance[np.diag_indices(channel_count)] += shrinkage
        cholesky_factor = lapack.spotrf(covariance, lower=1, overwrite_a=1)[0]
        whitener = lapack.strtri(cholesky_factor, lower=1, overwrite_c=1)[0]
        # The whitened variance follows from whitener @ covariance @ whitener.T being the identity.
        whitened_variance = 1
        if shrinkage < 1:
            whitened_variance = (1 - shrinkage * np.square(whitener).sum() / channel_count) / (1 - shrinkage)
        gain = np.sqrt(self._total_weight / mean_variance / max(whitened_variance, 1e-3))
        self._spatial_whitener = whitener * np.float32(gain)

    def _fit_temporal_whitener(self) -> None:
        eigenvalues, eigenvectors = np.linalg.eigh(self._autocovariance[self._lag_indices] / self._autocovariance[0])
        gains = 1 / ((1 - TEMPORAL_SHRINKAGE) * eigenvalues + TEMPORAL_SHRINKAGE)
        gains = np.sqrt(gains / (gains * eigenvalues).mean())
        self._temporal_whitener = ((eigenvectors * gains) @ eigenvectors.T).astype(np.float32)
        self._coloring_matrix = ((eigenvectors / gains) @ eigenvectors.T).astype(np.float32)


def _compute_shrinkage_weight(covariance: np.ndarray, trial_shape: tuple[int, ...]) -> float:
    """Return the fraction of the eigenvalue dispersion that sampling error does not explain, after Ledoit and Wolf."""
    rank = min(trial_shape)
    dispersion = rank * float(np.square(covariance).sum()) / max(float(np.trace(covariance)) ** 2, 1e-20) - 1
    sampling_dispersion = (rank + 1) / max(trial_shape)
    return 1 - sampling_dispersion / max(dispersion, sampling_dispersion)
