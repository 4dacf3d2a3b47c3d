"""The encoded and weighted rows that a map is trained on, and random draws from them."""

from typing import NamedTuple

import numpy as np

from somstream.core.errors import InputError
from somstream.models.preprocessing import FeaturePreprocessor

# A data set of up to this many rows is deduplicated and sorted before training.
_MAX_SORTED_ROWS = 4096


class TrainingSet(NamedTuple):
    """Encoded rows `Z`, none of which is all NaN.

    `sample_weights` are positive with a mean of 1, or None if all are equal. A row of weight 1 represents
    `samples_per_row` samples.
    """

    Z: np.ndarray
    sample_weights: np.ndarray | None = None
    samples_per_row: float = 1.0

    @property
    def row_count(self) -> int:
        return len(self.Z)

    @property
    def sample_count(self) -> int:
        """The number of samples that the rows represent, including duplicates."""
        total_weight = self.row_count if self.sample_weights is None else self.sample_weights.sum()
        return round(self.samples_per_row * total_weight)

    def select_rows(self, row_mask: np.ndarray) -> "TrainingSet":
        sample_weights = None if self.sample_weights is None else self.sample_weights[row_mask]
        return TrainingSet(self.Z[row_mask], sample_weights, self.samples_per_row)

    def draw_indices(self, draw_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return shuffled row indices by stratified sampling: each row's frequency is proportional to its weight."""
        return rng.permutation(self._draw_ascending_indices(draw_count, rng))

    def _draw_ascending_indices(self, draw_count: int, rng: np.random.Generator) -> np.ndarray:
        offsets = rng.random(draw_count if draw_count < self.row_count else 1)
        quantiles = (np.arange(draw_count) + offsets) / draw_count
        if self.sample_weights is None:
            indices = (quantiles * self.row_count).astype(np.int64)
        else:
            cumulative_weights = np.cumsum(self.sample_weights)
            indices = np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1])
        return np.minimum(indices, self.row_count - 1)

    def draw_rows(self, draw_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the rows of `Z` that `draw_indices` selects."""
        return self.Z.take(self.draw_indices(draw_count, rng), axis=0)

    def limit_rows(self, max_row_count: int, rng: np.random.Generator) -> "TrainingSet":
        """Return this set if it has at most `max_row_count` rows, and otherwise a random sample of that size."""
        if self.row_count <= max_row_count:
            return self
        return TrainingSet(self.Z.take(self._draw_ascending_indices(max_row_count, rng), axis=0))


def build_training_set(
    X: np.ndarray, sample_weights: np.ndarray | None, preprocessor: FeaturePreprocessor
) -> TrainingSet:
    """Fit `preprocessor` to the rows that have a positive weight, and return them encoded."""
    rows = X
    if sample_weights is not None:
        if not sample_weights.any():
            raise InputError("every sample_weight is zero: at least one must be positive")
        rows = X[sample_weights > 0]
        sample_weights = sample_weights[sample_weights > 0]

    # Integer weights count as repetitions. Other weights are only relative.
    sample_count = len(rows)
    if sample_weights is not None and not (sample_weights % 1).any():
        sample_count = sample_weights.sum()
    if len(rows) <= _MAX_SORTED_ROWS:
        rows, sample_weights = _deduplicate_and_sort_rows(rows, sample_weights)
    if sample_weights is not None:
        sample_weights = None if np.ptp(sample_weights) == 0 else sample_weights / sample_weights.mean()

    preprocessor.fit_preparation(rows, sample_weights)
    preprocessor.fit_encoding(rows)
    # `X` is always encoded, so that an error gives the caller's row index.
    Z = preprocessor.encode_rows(X)
    if rows is not X:
        Z = preprocessor.encode_rows(rows)

    training_set = TrainingSet(Z, sample_weights, sample_count / len(rows))
    # A row can be all NaN only if its first value is, which is cheaper to test.
    if np.isnan(Z[:, 0]).any():
        training_set = training_set.select_rows(~np.isnan(Z).all(axis=1))
    if not training_set.row_count:
        raise InputError('X has no row to learn from: every value is missing or, with distance="dot", zero')
    return training_set


def _deduplicate_and_sort_rows(X: np.ndarray, sample_weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows and their summed weights, in an order independent of the row and column order of `X`."""
    _, first_indices, group_indices = np.unique(_cast_rows_to_bytes(X), return_index=True, return_inverse=True)
    sort_keys = _cast_rows_to_bytes(np.sort(X[first_indices], axis=1))
    order = np.argsort(sort_keys, kind="stable")
    return X[first_indices[order]], np.bincount(group_indices, sample_weights)[order]


def _cast_rows_to_bytes(X: np.ndarray) -> np.ndarray:
    """Return a view of `X` with one opaque, sortable element per row."""
    return X.view(np.dtype((np.void, X.itemsize * X.shape[1]))).ravel()
