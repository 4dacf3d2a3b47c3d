"""Brute-force nearest-neighbor search that ignores missing values."""

import numpy as np

from somstream.core.jit import compile_kernel


class NearestNeighborIndex:
    """`points` has shape (points, variables). A NaN in a point or in a query adds nothing to their distance."""

    def __init__(self, points: np.ndarray) -> None:
        self._points_by_variable = np.array(points.T, np.float32, order="C")

    def find_nearest(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the index of each query's nearest point, and its distance, which is infinite without points."""
        indices = np.empty(len(queries), np.int64)
        distances = np.empty(len(queries))
        _find_nearest(self._points_by_variable, queries, indices, distances)
        return indices, distances


@compile_kernel
def _find_nearest(
    points_by_variable: np.ndarray, queries: np.ndarray, indices: np.ndarray, distances: np.ndarray
) -> None:
    squared_distances = np.empty(points_by_variable.shape[1], np.float32)
    zero = np.float32(0)
    for row in range(len(queries)):
        for point in range(len(squared_distances)):
            squared_distances[point] = zero
        for column in range(len(points_by_variable)):
            value = np.float32(queries[row, column])
            for point in range(len(squared_distances)):
                difference = points_by_variable[column, point] - value
                square = difference * difference
                # The comparison is false for NaN.
                squared_distances[point] += square if square > zero else zero
        nearest_point = 0
        min_squared_distance = np.float32(np.inf)
        for point in range(len(squared_distances)):
            if squared_distances[point] < min_squared_distance:
                nearest_point = point
                min_squared_distance = squared_distances[point]
        indices[row] = nearest_point
        distances[row] = np.sqrt(min_squared_distance)
