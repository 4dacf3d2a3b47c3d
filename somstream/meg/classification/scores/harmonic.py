"""Score a steady-state response by the power of each harmonic, through spatial filters that are learned for it.

A harmonic's Fourier coefficients are modeled as complex Gaussian noise, whose covariance the adjacent frequencies give,
plus a response of unknown phase. The filters are complex, because a response reaches each sensor with its own delay.
"""

from collections.abc import Sequence

import numpy as np

from somstream.meg.classification.scores.base import MAX_AVERAGED_TRIALS, ScoredTrial, Scorer, TrialFormat
from somstream.meg.classification.scores.subspace import PrincipalSubspace

MAX_COMPONENT_COUNT = 16
# A display's refresh rate and an amplifier's clock shift the response slightly from its nominal frequency.
FREQUENCY_OFFSETS_HZ = (-0.15, 0.0, 0.15)
NOISE_HALF_BANDWIDTH_HZ = 3.0
MIN_NOISE_BINS_PER_SIDE = 3
NOISE_SHRINKAGE = 0.01
# Until a class has trials, its response is assumed to have this signal-to-noise ratio in every direction.
PRIOR_SNR = 0.5
PRIOR_TRIALS = 2
# Added to a harmonic's power before the logarithm, in units of the noise in one direction.
POWER_FLOOR = 5.0


class HarmonicScorer(Scorer):
    """`harmonics_hz` holds the frequencies of each class. The first axis of each state array is the harmonic."""

    STATE = {
        "subspace": "_subspace",
        "noise_covariances": "_noise_covariances",
        "response_covariances": "_response_covariances",
        "filters": "_filters",
        "gains": "_gains",
        "baselines": "_baselines",
        "response_counts": "_response_counts",
        "trial_count": "_trial_count",
    }

    def __init__(self, trial_format: TrialFormat, harmonics_hz: Sequence[Sequence[float]]) -> None:
        self._class_count = trial_format.class_count
        self._labels = np.repeat(np.arange(len(harmonics_hz)), list(map(len, harmonics_hz)))
        resolution_hz = trial_format.sfreq / trial_format.sample_count
        noise_bins = 2 + np.arange(max(int(NOISE_HALF_BANDWIDTH_HZ / resolution_hz), MIN_NOISE_BINS_PER_SIDE))
        offsets_hz = np.r_[FREQUENCY_OFFSETS_HZ, resolution_hz * noise_bins, -resolution_hz * noise_bins]
        frequencies_hz = np.add.outer(np.concatenate(harmonics_hz), offsets_hz)
        self._sinusoids = trial_format.build_sinusoids(frequencies_hz.ravel())
        is_response = np.arange(len(offsets_hz)) < len(FREQUENCY_OFFSETS_HZ)
        self._response_sinusoids = trial_format.build_sinusoids(frequencies_hz[:, is_response].ravel())
        self._subspace = PrincipalSubspace(trial_format.channel_count, MAX_COMPONENT_COUNT)

        harmonic_count = len(self._labels)
        self._identity = np.eye(self._subspace.component_count)
        # Complex matrices are stored with their real and imaginary parts in adjacent columns.
        self._noise_covariances = np.zeros((harmonic_count, len(self._identity), 2 * len(self._identity)))
        self._response_covariances = self._noise_covariances.copy()
        self._filters = self._noise_covariances.copy()
        self._gains = np.zeros((harmonic_count, len(self._identity)))
        self._baselines = np.zeros(harmonic_count)
        self._response_counts = np.zeros(harmonic_count, np.int64)
        self._trial_count = 0

    def score_trial(self, data: np.ndarray, is_inactive_channel: np.ndarray) -> ScoredTrial:
        response, noise = self._compute_coefficients(data)
        filters = self._filters.view(complex)
        # A filter passes unit noise, so this is the trial's noise level near each harmonic.
        noise_levels = np.square(np.abs(noise @ filters)).mean(axis=(1, 2)) + 1e-12
        powers = np.square(np.abs(response @ filters)).mean(axis=1) / noise_levels[:, None]
        log_ratios = np.log(
            ((self._gains * powers).sum(axis=1) + POWER_FLOOR) / (self._gains.sum(axis=1) + POWER_FLOOR)
        )
        scores = np.bincount(self._labels, log_ratios - self._baselines, self._class_count)
        return ScoredTrial(scores[:, None], (data, noise_levels, log_ratios))

    def learn_trial(self, features: tuple[np.ndarray, np.ndarray, np.ndarray], label: int) -> None:
        data, noise_levels, log_ratios = features
        self._subspace.update_basis(self._response_sinusoids @ data)
        response, noise = self._compute_coefficients(data)
        noise_levels = noise_levels[:, None, None] if self._trial_count else np.ones((len(noise), 1, 1))
        self._trial_count += 1
        # A trial of above-average noise is scaled down, so that an artifact cannot dominate the mean.
        noise_covariances = _compute_covariances(noise) / np.maximum(noise_levels, 1)
        rate = 1 / min(self._trial_count, MAX_AVERAGED_TRIALS)
        self._noise_covariances += rate * (noise_covariances.view(float) - self._noise_covariances)

        is_stimulated = self._labels == label
        self._response_counts += is_stimulated
        rates = is_stimulated / self._response_counts.clip(1, MAX_AVERAGED_TRIALS)
        response_covariances = (_compute_covariances(response) / noise_levels).view(float)
        self._response_covariances += rates[:, None, None] * (response_covariances - self._response_covariances)

        # A baseline is the mean score in trials of other classes, shrunk toward 0.
        baseline_counts = np.minimum(self._trial_count - self._response_counts, MAX_AVERAGED_TRIALS)
        self._baselines += ~is_stimulated / (baseline_counts + PRIOR_TRIALS) * (log_ratios - self._baselines)
        self._fit_filters()

    def _compute_coefficients(self, data: np.ndarray) -> list[np.ndarray]:
        """Return those at and around the harmonics, with shape (harmonic_count, frequency_count, component_count)."""
        parts = self._sinusoids @ (data @ self._subspace.basis)
        real, imaginary = parts.astype(float).reshape(2, len(self._labels), -1, parts.shape[1])
        return np.split(real + 1j * imaginary, [len(FREQUENCY_OFFSETS_HZ)], axis=1)

    def _fit_filters(self) -> None:
        """Whiten the noise, and give each principal direction of the response its Wiener gain."""
        component_count = len(self._identity)
        noise_covariances = self._noise_covariances.view(complex)
        mean_variances = np.einsum("hii->h", noise_covariances).real[:, None, None] / component_count
        regularized = noise_covariances + (NOISE_SHRINKAGE * mean_variances + 1e-12) * self._identity
        whiteners = np.linalg.inv(np.linalg.cholesky(regularized))
        whitened_covariances = whiteners @ self._response_covariances.view(complex) @ whiteners.conj().mT
        eigenvalues, eigenvectors = np.linalg.eigh(whitened_covariances)
        self._filters.view(complex)[:] = whiteners.conj().mT @ eigenvectors

        counts = self._response_counts.clip(max=MAX_AVERAGED_TRIALS)[:, None]
        # The largest eigenvalue that noise alone would give, after Marchenko and Pastur.
        noise_eigenvalues = (1 + np.sqrt(component_count / (1.5 * counts.clip(1)))) ** 2
        snrs = (counts * (eigenvalues - noise_eigenvalues).clip(0) + PRIOR_TRIALS * PRIOR_SNR) / (counts + PRIOR_TRIALS)
        self._gains[:] = snrs / (1 + snrs)


def _compute_covariances(coefficients: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(coefficients.conj().mT @ coefficients) / coefficients.shape[1]
