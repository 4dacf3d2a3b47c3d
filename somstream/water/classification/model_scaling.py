"""The feature space of a model file, in which a stream finds the same winners as `classify` does."""

from typing import NamedTuple

import numpy as np

from somstream.models.map_arrays import apply_log_transform

# An invalid value is clipped at this multiple of the largest weight, which limits its effect on the map.
_MAX_RELATIVE_MAGNITUDE = 50.0


class ModelScaling(NamedTuple):
    """Maps the stream's variables at `columns` to the model's prepared space. Arrays have one item for each of them.

    Attributes
    ----------
    factor, offset : ndarray
        The conversion from the model's units to the configured units.
    center, spread, log_floor : ndarray
        The prepared space, as `MapArrays` defines it.
    max_magnitude : ndarray
    """

    columns: np.ndarray
    factor: np.ndarray
    offset: np.ndarray
    center: np.ndarray
    spread: np.ndarray
    log_floor: np.ndarray
    max_magnitude: np.ndarray

    def center_on_weights(self, weights: np.ndarray) -> "ModelScaling":
        """Return a translation of the space to `weights` (rows, variables), so that float32 keeps their precision."""
        features = np.nan_to_num(self.transform_values(weights))
        extent = np.ptp(features, axis=0).max() or 1.0
        # No weight becomes exactly 0, which means untrained.
        origin = features.min(axis=0) - extent / 64
        max_magnitude = np.full(len(origin), _MAX_RELATIVE_MAGNITUDE * extent)
        return self._replace(center=self.center + origin * self.spread, max_magnitude=max_magnitude)

    def transform_values(self, values: np.ndarray) -> np.ndarray:
        """Return the features of `values` (rows, variables) for `columns`."""
        model_values = (values[:, self.columns] - self.offset) / self.factor
        features = (apply_log_transform(model_values, self.log_floor) - self.center) / self.spread
        return features.clip(-self.max_magnitude, self.max_magnitude)

    def invert_transform(self, features: np.ndarray) -> np.ndarray:
        """Return the values, in the configured units, of `features` (rows, variables) for `columns`."""
        model_values = features[:, self.columns] * self.spread + self.center
        return np.exp(model_values, out=model_values, where=self.log_floor > 0) * self.factor + self.offset
