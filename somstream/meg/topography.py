"""Sensor values for a topographic map."""

import numpy as np


def has_planar_pairs(positions: np.ndarray) -> bool:
    """Return whether most of the sensors at `positions` (sensor_count, 2) share their position with another."""
    return len(np.unique(positions, axis=0)) < 0.75 * len(positions)


def combine_planar_pairs(positions: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Give both planar gradiometers of a pair their RMS. They measure orthogonal gradients, so a mean has no meaning.

    The values of other sensor arrays are returned unchanged.
    """
    if not has_planar_pairs(positions):
        return values
    site_indices = np.unique(positions, axis=0, return_inverse=True)[1].ravel()
    return np.sqrt(np.bincount(site_indices, np.square(values, dtype=float)) / np.bincount(site_indices))[site_indices]
