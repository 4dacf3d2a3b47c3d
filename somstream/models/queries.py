"""The methods and attributes that read a fitted map. None of them changes the estimator."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from somstream.core.errors import InputError
from somstream.models.codebook import Codebook
from somstream.models.frozen_map import FrozenMap
from somstream.models.preprocessing import FeaturePreprocessor
from somstream.models.search.dispatch import find_winners
from somstream.models.validation import ValidatingEstimator


class QueryableMap(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ValidatingEstimator):
    """Base class that answers queries from a codebook and its preprocessor."""

    _codebook: Codebook
    _preprocessor: FeaturePreprocessor

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the index of the best-matching neuron for each sample.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input samples. NaN features are excluded from the distance.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Row indices into `weights_`, or -1 where every feature is NaN.
        """
        return self._find_winners(self._validate_rows(X))

    def find_winners(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the best-matching neuron for each sample, and the distance to it.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input samples. NaN features are excluded from the distance.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The result of `predict`.
        distances : ndarray of shape (n_samples,)
            Distances in the prepared space, or NaN where every feature is NaN.
        """
        X = self._validate_rows(X)
        return FrozenMap(self._codebook, self._preprocessor).find_winners(X, self._get_thread_count())

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return the distance from each sample to each neuron.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input samples. NaN features are excluded from the distance.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_neurons)
            Distances in the prepared space, or NaN where every feature is NaN.
        """
        Z = self._validate_and_encode(X)
        return np.multiply(self._codebook.compute_distances(Z), self._preprocessor.unit, dtype=np.float64)

    def impute(self, X: ArrayLike) -> np.ndarray:
        """Replace missing values with the weights of the best-matching neuron.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input samples, with NaN for missing values.

        Returns
        -------
        X_imputed : ndarray of shape (n_samples, n_features)
            A copy of `X`, in the same units. A row in which every feature is NaN is unchanged.
        """
        X = self._validate_rows(X)
        weights = self._preprocessor.decode_rows(self._codebook.weights)
        # The winner -1 selects the appended row of NaN.
        padded_weights = np.vstack([weights, np.full(X.shape[1], np.nan)])
        return np.where(np.isnan(X), padded_weights[self._find_winners(X)], X)

    def scale(self, X: ArrayLike) -> np.ndarray:
        """Convert samples to the prepared space, in which distances are measured.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input samples.

        Returns
        -------
        X_scaled : ndarray of shape (n_samples, n_features)
            `X` after `preparation` and `feature_weights` are applied, comparable with `scaled_weights_`.
        """
        X = self._validate_rows(X)
        return self._preprocessor.prepare_rows(X)

    def quantization_error(self, X: ArrayLike) -> float:
        """Return the mean distance from a sample to its best-matching neuron.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input samples. Rows in which every feature is NaN are skipped.

        Returns
        -------
        error : float
            The mean distance in the prepared space.
        """
        winners, distances = self.find_winners(X)
        return float(distances[_find_matched_rows(winners)].mean())

    def topographic_error(self, X: ArrayLike) -> float:
        """Return the fraction of samples whose two nearest neurons share neither a side nor a corner on the lattice.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input samples. Rows in which every feature is NaN are skipped.

        Returns
        -------
        error : float
            A fraction from 0 to 1. Lower values mean a better-ordered map.
        """
        Z = self._validate_and_encode(X)
        winners = find_winners(self._codebook, Z, self._get_thread_count())
        is_matched = _find_matched_rows(winners)
        return float(self._find_topographic_errors(Z[is_matched], winners[is_matched]).mean())

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Return the negative mean Euclidean distance from a sample to its best-matching neuron, in the units of `X`.

        The measure does not depend on `preparation`, `feature_weights` or `distance`, so a search can compare them.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input samples.
        y : ignored
            Present for compatibility with scikit-learn.

        Returns
        -------
        score : float
            Higher is better. With those three parameters at their defaults, it is `-quantization_error(X)`.
        """
        X = self._validate_rows(X)
        winners = self._find_winners(X)
        is_matched = _find_matched_rows(winners)
        differences = X[is_matched] - self._preprocessor.decode_rows(self._codebook.weights)[winners[is_matched]]
        differences[np.isnan(differences)] = 0
        # Squares in the units of `X` could overflow or underflow.
        unit = max(differences.max(), -differences.min()) or 1.0
        differences /= unit
        return -float(unit * np.sqrt(np.einsum("nf,nf->n", differences, differences)).mean())

    @property
    def weights_(self) -> np.ndarray:
        """A copy of the weights (n_neurons, n_features) in the units of `X`. A feature that never had a value is 0."""
        self._require_fitted()
        return np.nan_to_num(self._preprocessor.decode_rows(self._codebook.weights))

    @property
    def scaled_weights_(self) -> np.ndarray:
        """The weights (n_neurons, n_features) in the prepared space. Use them for clustering and for U-matrices."""
        self._require_fitted()
        return self._preprocessor.prepare_rows(self.weights_) * self._preprocessor.is_feature_known

    def _find_topographic_errors(self, Z: np.ndarray, winners: np.ndarray) -> np.ndarray:
        return self._codebook.find_topographic_errors(Z, winners)

    def _validate_and_encode(self, X: ArrayLike) -> np.ndarray:
        rows = self._validate_rows(X)
        return self._preprocessor.encode_rows(rows)

    def _find_winners(self, X: np.ndarray) -> np.ndarray:
        """Return the winners of the validated rows `X`."""
        return find_winners(self._codebook, X, self._get_thread_count(), encode_rows=self._preprocessor.encode_rows)

    @property
    def _n_features_out(self) -> int:
        """The number of neurons, under the name that scikit-learn's mixin requires."""
        return self._codebook.lattice.size


def _find_matched_rows(winners: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that have a winner. Raise InputError if none has."""
    if winners.max() < 0:
        raise InputError("X has no row to evaluate: every value is missing")
    return winners >= 0
