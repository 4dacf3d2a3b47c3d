"""Score changes of band power and connectivity: ridge regression on tangent vectors of spatial covariances."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import lapack

from somstream.meg.classification.scores.base import ScoredTrial, Scorer, TrialFormat
from somstream.meg.classification.scores.subspace import PrincipalSubspace
from somstream.meg.classification.whitening import TIME_CONSTANT_TRIALS

REFERENCE_SHRINKAGE = 0.02
# Added to each whitened eigenvalue before the logarithm, because one trial's covariance may be singular.
EIGENVALUE_FLOOR = 0.2
# As a multiple of the mean squared norm of a centered tangent vector.
RIDGE_PENALTY = 0.3
STORED_TRIALS = 256


class TangentScorer(Scorer):
    """The regression is solved in its dual form on the latest `STORED_TRIALS`, which are fewer than its features."""

    STATE = {
        "subspace": "_subspace",
        "mean_covariances": "_mean_covariances",
        "whiteners": "_whiteners",
        "vectors": "_vectors",
        "gram_matrix": "_gram_matrix",
        "labels": "_labels",
        "trial_count": "_trial_count",
        "mean_vector": "_mean_vector",
        "coefficients": "_coefficients",
    }

    def __init__(
        self, trial_format: TrialFormat, bands_hz: Sequence[tuple[float, float]], max_component_count: int
    ) -> None:
        band_bases = [trial_format.build_fourier_basis(*band_hz) for band_hz in bands_hz]
        # Each band is padded to the same number of rows, and scaled so that its Gram matrix is a covariance.
        row_count = max(map(len, band_bases))
        self._fourier_basis = np.vstack(
            [
                np.pad(basis / np.float32(np.sqrt(len(basis))), ((0, row_count - len(basis)), (0, 0)))
                for basis in band_bases
            ]
        )
        self._subspace = PrincipalSubspace(trial_format.channel_count, max_component_count)
        self._identity = np.eye(self._subspace.component_count, dtype=np.float32)
        self._mean_covariances = np.zeros((len(bands_hz), *self._identity.shape), np.float32)
        self._whiteners = self._mean_covariances.copy()
        self._rows, self._columns = np.triu_indices(len(self._identity))
        # An off-diagonal element stands for two, so that the dot product of vectors is that of their matrices.
        self._element_weights = np.where(self._rows == self._columns, 1, np.sqrt(2)).astype(np.float32)

        feature_count = len(bands_hz) * len(self._rows)
        self._vectors = np.zeros((STORED_TRIALS, feature_count), np.float32)
        self._gram_matrix = np.zeros((STORED_TRIALS, STORED_TRIALS), np.float32)
        self._labels = np.zeros(STORED_TRIALS, np.int8)
        self._trial_count = 0
        self._mean_vector = np.zeros(feature_count, np.float32)
        self._coefficients = np.zeros((trial_format.class_count, feature_count), np.float32)

    def score_trial(self, data: np.ndarray, is_inactive_channel: np.ndarray) -> ScoredTrial:
        vector = self._compute_tangent_vector(self._compute_spectra(data))
        return ScoredTrial((self._coefficients @ (vector - self._mean_vector))[:, None], data)

    def learn_trial(self, features: np.ndarray, label: int) -> None:
        self._subspace.update_basis(self._fourier_basis @ features)
        spectra = self._compute_spectra(features)
        row = self._trial_count % STORED_TRIALS
        self._trial_count += 1
        self._update_reference(spectra.mT @ spectra)
        self._vectors[row] = self._compute_tangent_vector(spectra)
        self._labels[row] = label
        self._gram_matrix[row] = self._vectors @ self._vectors[row]
        self._gram_matrix[:, row] = self._gram_matrix[row]
        self._fit_coefficients(min(self._trial_count, STORED_TRIALS))

    def _compute_spectra(self, data: np.ndarray) -> np.ndarray:
        """Return Fourier coefficients of shape (band_count, row_count, component_count)."""
        spectra = np.linalg.multi_dot([self._fourier_basis, data, self._subspace.basis])
        return spectra.reshape(len(self._whiteners), -1, spectra.shape[1])

    def _compute_tangent_vector(self, spectra: np.ndarray) -> np.ndarray:
        """Return the matrix logarithm of each whitened covariance plus the floor, less that of the floor."""
        whitened = spectra @ self._whiteners
        if whitened.shape[1] < whitened.shape[2]:
            # A narrow band's covariance has a low rank, and the smaller Gram matrix has the same nonzero eigenvalues.
            factors = _apply_to_eigenvalues(
                whitened @ whitened.mT, lambda values: _compute_logs(values) / values.clip(1e-6)
            )
            logarithms = whitened.mT @ factors @ whitened
        else:
            logarithms = _apply_to_eigenvalues(whitened.mT @ whitened, _compute_logs)
        return (logarithms[:, self._rows, self._columns] * self._element_weights).ravel()

    def _update_reference(self, covariances: np.ndarray) -> None:
        """Update each band's running mean covariance, at which the tangent space touches, and its whitener."""
        if self._trial_count > 1:
            # A trial of more than twice the mean power counts as twice, so that an artifact cannot dominate the mean.
            power_ratios = _compute_mean_variances(covariances) / _compute_mean_variances(self._mean_covariances)
            covariances = covariances / np.maximum(power_ratios / 2, 1)
        rate = 1 / min(self._trial_count, TIME_CONSTANT_TRIALS)
        self._mean_covariances += rate * (covariances - self._mean_covariances)
        # Shrink more while the mean rests on fewer samples than it has dimensions.
        sample_count = self._trial_count * len(self._fourier_basis) / len(covariances)
        shrinkage = REFERENCE_SHRINKAGE + (len(self._identity) / sample_count) ** 2 / 10
        diagonals = shrinkage * _compute_mean_variances(self._mean_covariances) * self._identity
        self._whiteners[:] = _apply_to_eigenvalues(self._mean_covariances + diagonals, lambda values: values**-0.5)

    def _fit_coefficients(self, row_count: int) -> None:
        vectors = self._vectors[:row_count]
        gram_matrix = self._gram_matrix[:row_count, :row_count].astype(float)
        gram_matrix -= gram_matrix.mean(axis=0)
        gram_matrix -= gram_matrix.mean(axis=1, keepdims=True)
        gram_matrix.flat[:: row_count + 1] += RIDGE_PENALTY * abs(np.trace(gram_matrix)) / row_count + 1e-3
        targets = np.eye(len(self._coefficients))[self._labels[:row_count]]
        dual_coefficients = lapack.dposv(gram_matrix, targets - targets.mean(axis=0))[1]
        self._coefficients[:] = dual_coefficients.T.astype(np.float32) @ vectors
        self._mean_vector[:] = vectors.mean(axis=0)


def _compute_logs(eigenvalues: np.ndarray) -> np.ndarray:
    return np.log1p(eigenvalues.clip(1e-6) / EIGENVALUE_FLOOR)


def _compute_mean_variances(covariances: np.ndarray) -> np.ndarray:
    """Return shape (band_count, 1, 1)."""
    return np.einsum("bii->b", covariances)[:, None, None] / covariances.shape[1] + 1e-12


def _apply_to_eigenvalues(matrices: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    eigenvalues, eigenvectors = np.linalg.eigh(matrices)
    return (eigenvectors * function(eigenvalues)[:, None]) @ eigenvectors.transpose(0, 2, 1)
