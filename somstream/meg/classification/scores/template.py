"""Reduce a trial to two scores for each class: one from its evoked response, and one from its channels' power."""

from typing import NamedTuple

import numpy as np

from somstream.meg.classification.scores.base import MAX_AVERAGED_TRIALS, ScoredTrial, Scorer, TrialFormat
from somstream.meg.classification.whitening import REFIT_INTERVAL_TRIALS, NoiseWhitener, WhitenedTrial

SMOOTHING_WIDTH_SAMPLES = 3
BLUR_WIDTH_SAMPLES = 0.7
# The local signal-to-noise ratio at which a component gets half of its weight.
HALF_GAIN_SNR = 3
COMMON_RESPONSE_WEIGHT = 0.5
_MIN_GAIN = 0.05


class _TrialFeatures(NamedTuple):
    whitened_trial: WhitenedTrial
    centered_log_powers: np.ndarray


class TemplateScorer(Scorer):
    """A matched filter for each class, fitted to the running class means in whitened space.

    Each `decimation` consecutive samples are averaged first.
    """

    STATE = {
        "whitener": "_whitener",
        "mean_response": "_mean_response",
        "total_weight": "_total_weight",
        "class_counts": "_class_counts",
        "class_responses": "_class_responses",
        "templates": "_templates",
        "class_log_powers": "_class_log_powers",
        "log_power_mean": "_log_power_mean",
        "log_power_variance": "_log_power_variance",
    }

    def __init__(self, trial_format: TrialFormat, decimation: int = 1) -> None:
        self._decimation = min(decimation, trial_format.sample_count)
        class_count = trial_format.class_count
        sample_count = trial_format.sample_count // self._decimation
        channel_count = trial_format.channel_count
        self._whitener = NoiseWhitener(sample_count, channel_count)
        self._mean_response = np.zeros((sample_count, channel_count), np.float32)
        self._total_weight = 0.0
        self._class_counts = np.zeros(class_count, np.int64)
        self._class_responses = np.zeros((class_count, sample_count, channel_count), np.float32)
        self._templates = np.zeros((class_count, sample_count, channel_count), np.float32)
        self._class_log_powers = np.zeros((class_count, channel_count))
        self._log_power_mean = np.zeros(channel_count)
        self._log_power_variance = np.ones(channel_count)
        self._smoothing_matrix = _build_gaussian_smoother(sample_count, SMOOTHING_WIDTH_SAMPLES)
        self._blur_matrix = _build_gaussian_smoother(sample_count, BLUR_WIDTH_SAMPLES)

    def score_trial(self, data: np.ndarray, is_inactive_channel: np.ndarray) -> ScoredTrial:
        log_powers = np.log(np.square(data).mean(axis=0) + 1e-3)
        if self._decimation > 1:
            sample_count = len(self._mean_response)
            data = data[: sample_count * self._decimation].reshape(sample_count, self._decimation, -1).mean(axis=1)
        whitened_trial = self._whitener.whiten_trial(data - self._mean_response, is_inactive_channel)
        evoked_scores = self._templates.reshape(len(self._class_counts), -1) @ whitened_trial.whitened.ravel()
        centered_log_powers = np.where(is_inactive_channel, 0, log_powers - self._log_power_mean)
        scores = np.column_stack([evoked_scores, self._compute_power_scores(centered_log_powers)])
        return ScoredTrial(scores, _TrialFeatures(whitened_trial, centered_log_powers), whitened_trial.power)

    def learn_trial(self, features: _TrialFeatures, label: int) -> None:
        residual = features.whitened_trial.residual
        weight = 1 / max(1.0, float(np.square(residual).mean()))
        self._total_weight = min(self._total_weight + weight, MAX_AVERAGED_TRIALS)
        self._mean_response += weight / self._total_weight * residual
        self._whitener.update_covariances(residual, weight)

        self._class_counts[label] += 1
        overall_rate = 1 / min(self._class_counts.sum(), MAX_AVERAGED_TRIALS)
        class_rate = 1 / min(self._class_counts[label], MAX_AVERAGED_TRIALS)
        denoised = features.whitened_trial.denoised
        self._class_responses[label] += float(class_rate) * (denoised - self._class_responses[label])

        log_powers = features.centered_log_powers
        self._log_power_mean += overall_rate * log_powers
        if self._class_counts.sum() > 1:
            self._log_power_variance += overall_rate * (log_powers**2 - self._log_power_variance)
            self._class_log_powers[label] += class_rate * (log_powers - self._class_log_powers[label])

        # Refit whenever the whitening has changed. After the first trials, one more changes a template very little.
        trial_count = self._whitener.trial_count
        is_refit_due = trial_count < 8 * REFIT_INTERVAL_TRIALS or trial_count % (REFIT_INTERVAL_TRIALS // 2) == 0
        if is_refit_due and np.count_nonzero(self._class_counts) > 1:
            self._fit_templates()

    def _compute_contrast_matrices(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the matrix from class means to `class_count - 1` contrasts, and the matrix back to centered means.

        Each contrast has the noise variance of a single trial.
        """
        root_counts = np.sqrt(np.minimum(self._class_counts, MAX_AVERAGED_TRIALS))
        basis = np.linalg.qr(root_counts[:, None], mode="complete")[0][:, 1:]
        to_classes = basis / np.maximum(root_counts, 1)[:, None]
        return basis.T * root_counts, to_classes - to_classes.mean(axis=0)

    def _fit_templates(self) -> None:
        """Retain the class contrasts where they exceed the noise, and also where the common response does."""
        class_count, sample_count, channel_count = self._class_responses.shape
        to_contrasts, to_classes = self._compute_contrast_matrices()
        contrasts = to_contrasts.astype(np.float32) @ self._class_responses.reshape(class_count, -1)
        contrasts = self._whitener.apply_whitening(contrasts.reshape(-1, sample_count, channel_count))
        common_response = self._whitener.apply_whitening(self._mean_response[None]) * self._total_weight**0.5
        shrunk_by_contrasts = self._shrink_contrasts(contrasts, reference=contrasts)
        shrunk_by_common_response = self._shrink_contrasts(contrasts, reference=common_response)
        shrunk_contrasts = shrunk_by_contrasts + COMMON_RESPONSE_WEIGHT * shrunk_by_common_response
        templates = self._blur_matrix @ np.tensordot(to_classes.astype(np.float32), shrunk_contrasts, 1)
        self._templates[:] = templates / max(_compute_rms_separation(templates), 1e-30)

    def _shrink_contrasts(self, contrasts: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Weight each spatial component of `reference`, and each sample in it, by its power relative to unit noise."""
        reference_count, sample_count, channel_count = reference.shape
        # Responses are smoother than whitened noise, so their patterns emerge after fewer trials in a blurred copy.
        patterns = _compute_principal_axes((self._blur_matrix @ reference).reshape(-1, channel_count))
        powers = np.square(reference @ patterns.T)
        noise_energy = reference_count * sample_count + channel_count
        component_gains = np.maximum(1 - noise_energy / powers.sum(axis=(0, 1)).clip(1e-6), _MIN_GAIN)
        local_powers = self._smoothing_matrix @ powers
        # The gain is squared because a component near the noise level has both an inflated size and a wrong direction.
        gains = component_gains**2 * local_powers / (local_powers + HALF_GAIN_SNR)
        return (contrasts @ patterns.T * gains) @ patterns

    def _compute_power_scores(self, centered_log_powers: np.ndarray) -> np.ndarray:
        to_contrasts, to_classes = self._compute_contrast_matrices()
        standard_deviations = np.sqrt(self._log_power_variance + 1e-3)
        contrasts = to_contrasts @ self._class_log_powers / standard_deviations
        templates = to_classes @ (contrasts * contrasts**2 / (contrasts**2 + HALF_GAIN_SNR))
        z_scores = (centered_log_powers / standard_deviations).clip(-3, 3)
        return templates @ z_scores / max(_compute_rms_separation(templates), 1e-30)


def _build_gaussian_smoother(sample_count: int, width_samples: float) -> np.ndarray:
    lags = np.subtract.outer(np.arange(sample_count), np.arange(sample_count))
    weights = np.exp(-0.5 * (lags / width_samples) ** 2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _compute_principal_axes(rows: np.ndarray) -> np.ndarray:
    """Return the right singular vectors. Using the smaller Gram matrix is several times faster than an SVD."""
    if len(rows) >= rows.shape[1]:
        return np.linalg.eigh(rows.T @ rows)[1].T
    eigenvalues, eigenvectors = np.linalg.eigh(rows @ rows.T)
    singular_values = np.sqrt(eigenvalues.clip(1e-5 * eigenvalues[-1] + 1e-12))
    return eigenvectors.T @ rows / singular_values[:, None]


def _compute_rms_separation(templates: np.ndarray) -> float:
    """Return the RMS distance between the templates of two classes."""
    return float(np.sqrt(2 * np.square(templates).sum() / max(1, len(templates) - 1)))
