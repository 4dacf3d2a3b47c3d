"""Validate station positions, merge them into sites, and measure their spacing.

Stations that nearly coincide form one site. Otherwise the differences between their values make the field oscillate.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from somstream.core.errors import InputError

# Stations are merged if their distance is below this fraction of the median neighbor distance.
_MERGE_DISTANCE_FRACTION = 0.02
_MAX_COORDINATE_M = 1e12


class MergedSites:
    """The sites that remain after merging nearly coincident stations.

    Attributes
    ----------
    xy : ndarray of shape (n_sites, 2)
        Site positions in meters.
    site_indices : ndarray of shape (n_stations,)
        Each station's row in `xy`.
    """

    def __init__(self, stations_xy: np.ndarray) -> None:
        distinct_xy, distinct_indices = np.unique(stations_xy, axis=0, return_inverse=True)
        representatives, site_indices = np.unique(_find_representatives(distinct_xy), return_inverse=True)
        self.xy = distinct_xy[representatives]
        self.site_indices = site_indices[distinct_indices.ravel()]
        # If no stations were merged, the site means are a permutation of the station values.
        self._station_order = np.argsort(self.site_indices) if len(self.xy) == len(stations_xy) else None

    def compute_site_means(self, station_values: np.ndarray) -> np.ndarray:
        """Return each site's mean over its stations, ignoring NaN. A site without a value is NaN."""
        if self._station_order is not None:
            return station_values[self._station_order]
        has_value = ~np.isnan(station_values)
        sums = np.bincount(self.site_indices[has_value], station_values[has_value], len(self.xy))
        counts = np.bincount(self.site_indices[has_value], minlength=len(self.xy))
        return sums / np.where(counts, counts, np.nan)


def compute_uniform_spacing(points_xy: np.ndarray) -> float:
    """Return the neighbor distance that the points would have if they filled their bounding box uniformly.

    The box may be degenerate, as for a transect. The result is 0 for fewer than two points.
    """
    if len(points_xy) < 2:
        return 0.0
    width, height = np.ptp(points_xy, axis=0)
    gap_count = len(points_xy) - 1
    # The positive root of (width / spacing + 1) * (height / spacing + 1) = len(points_xy).
    discriminant = (width + height) ** 2 + 4 * gap_count * width * height
    return float((width + height + np.sqrt(discriminant)) / (2 * gap_count))


def compute_site_spacing(sites_xy: np.ndarray) -> float:
    """Return the length in meters to which kernel widths are relative. It is robust to one outlying site."""
    if len(sites_xy) < 2:
        return 1.0
    return min(compute_uniform_spacing(sites_xy), 3 * _compute_neighbor_distance(build_kd_tree(sites_xy)))


def convert_to_floats(values: ArrayLike, parameter_name: str) -> np.ndarray:
    """Return a float64 copy of `values`, with NaN for masked elements."""
    try:
        floats = np.array(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{parameter_name} must contain only numbers: {error}.") from None
    return np.where(values.mask, np.nan, floats) if isinstance(values, np.ma.MaskedArray) else floats


def validate_points(points: ArrayLike, parameter_name: str) -> np.ndarray:
    """Return a float64 copy of `points`. Raise `InputError` unless it has one or more rows of finite x and y."""
    points_xy = convert_to_floats(points, parameter_name)
    if points_xy.ndim != 2 or points_xy.shape[1] != 2 or not len(points_xy):
        raise InputError(
            f"{parameter_name} has shape {points_xy.shape}; expected (n, 2) with n >= 1. "
            "Pass one row of x and y in meters for each point."
        )
    is_invalid = ~(np.abs(points_xy) < _MAX_COORDINATE_M).all(axis=1)
    if is_invalid.any():
        row = is_invalid.argmax()
        raise InputError(
            f"{parameter_name}, row {row}: {points_xy[row].tolist()} is not a valid position. "
            f"Pass x and y in meters, within ±{_MAX_COORDINATE_M:g}."
        )
    return points_xy


def build_kd_tree(points_xy: np.ndarray) -> Any:
    # Imported lazily: scipy.spatial takes 20 MB, and a stream without positions never needs it.
    from scipy.spatial import KDTree

    return KDTree(points_xy)


def _find_representatives(distinct_xy: np.ndarray) -> np.ndarray:
    """Return, for each point, the index of the point that it is merged into: its own index, or a lower one."""
    representatives = np.arange(len(distinct_xy))
    if len(distinct_xy) < 2:
        return representatives
    tree = build_kd_tree(distinct_xy)
    merge_distance_m = max(_MERGE_DISTANCE_FRACTION * _compute_neighbor_distance(tree), 1e-9)
    nearest_distances_m = tree.query(distinct_xy, [2])[0]
    for index in np.flatnonzero(nearest_distances_m < merge_distance_m):
        if representatives[index] == index:
            neighbors = np.array(tree.query_ball_point(distinct_xy[index], merge_distance_m))
            is_unmerged = representatives[neighbors] == neighbors
            representatives[neighbors[is_unmerged & (neighbors > index)]] = index
    return representatives


def _compute_neighbor_distance(tree: Any) -> float:
    """Return the median distance to the third-nearest neighbor, so that pairs and triples do not set the scale."""
    # Each point is its own nearest neighbor.
    distances = tree.query(tree.data, [min(4, tree.n)])[0]
    return float(np.median(distances))
