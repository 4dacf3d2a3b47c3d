"""Reduce many channels to their leading principal components, so that a score's cost does not grow with them."""

import numpy as np

from somstream.core.checkpoint import Checkpointable
from somstream.meg.classification.whitening import TIME_CONSTANT_TRIALS


class PrincipalSubspace(Checkpointable):
    """An orthonormal `basis` of shape (channel_count, component_count), or the identity if there are few channels."""

    STATE = {"basis": "basis", "covariance": "_covariance", "trial_count": "_trial_count"}

    def __init__(self, channel_count: int, max_component_count: int) -> None:
        self.component_count = min(channel_count, max_component_count)
        self._is_reducing = channel_count > max_component_count
        self.basis = np.eye(channel_count, self.component_count, dtype=np.float32)
        if self._is_reducing:
            random_matrix = np.random.default_rng(0).normal(size=self.basis.shape)
            self.basis[:] = np.linalg.qr(random_matrix)[0]
        self._covariance = np.zeros((channel_count, channel_count), np.float32)
        self._trial_count = 0

    def update_basis(self, samples: np.ndarray) -> None:
        """Add `samples` (sample_count, channel_count) to the covariance, and take one step of subspace iteration."""
        if not self._is_reducing:
            return
        self._trial_count += 1
        covariance = samples.T @ samples
        covariance *= len(covariance) / max(float(np.trace(covariance)), 1e-20)
        self._covariance += (covariance - self._covariance) / min(self._trial_count, TIME_CONSTANT_TRIALS)
        new_basis = np.linalg.qr(self._covariance @ self.basis + 1e-3 * self.basis)[0]
        # Rotate to the nearest match of the previous basis, so that the features of earlier trials stay comparable.
        left_vectors, _, right_vectors = np.linalg.svd(new_basis.T @ self.basis)
        self.basis[:] = new_basis @ (left_vectors @ right_vectors)
