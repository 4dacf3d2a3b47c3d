"""Project longitude and latitude to meters, correcting swapped coordinates and rejecting outliers."""

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from somstream.fields.grid import Grid

if TYPE_CHECKING:
    from pyproj import Transformer

LON_LAT_CRS = "EPSG:4326"
_EARTH_RADIUS_M = 6_371_000
_MIN_GRID_MARGIN_M = 5000
_MAX_NETWORK_RADIUS_M = 3_000_000


class ProjectedPositions(NamedTuple):
    """Positions in meters in `crs`.

    `xy` is NaN for an outlier. `is_swapped` marks the positions whose longitude and latitude were exchanged.
    """

    crs: str
    xy: np.ndarray
    is_swapped: np.ndarray


def project_points(points_xy: np.ndarray, source_crs: str, target_crs: str) -> np.ndarray:
    """Transform points of shape (n, 2). In a geographic coordinate system, longitude comes first."""
    x, y = points_xy.T.tolist()
    return np.array(_get_transformer(source_crs, target_crs).transform(x, y)).T


def get_local_crs(lon: float, lat: float) -> str:
    """Return the UTM zone of a position, or near a pole the polar stereographic projection."""
    zone = int((lon + 180) % 360 // 6) + 1 if -80 <= lat <= 84 else 61
    base_code = 32600 if lat >= 0 else 32700
    return f"EPSG:{base_code + zone}"


def project_onto_grid(grid: Grid, lon_lat: np.ndarray) -> ProjectedPositions:
    """Project positions to `grid.crs`. An outlier fails `is_near_grid` in both coordinate orders."""
    assert grid.crs is not None
    original_xy = project_points(lon_lat, LON_LAT_CRS, grid.crs)
    swapped_xy = project_points(lon_lat[:, ::-1], LON_LAT_CRS, grid.crs)
    is_near = is_near_grid(grid, original_xy)
    is_near_if_swapped = is_near_grid(grid, swapped_xy)
    fallback_xy = np.where(is_near_if_swapped[:, None], swapped_xy, np.nan)
    points_xy = np.where(is_near[:, None], original_xy, fallback_xy)
    return ProjectedPositions(grid.crs, points_xy, ~is_near & is_near_if_swapped)


def is_near_grid(grid: Grid, points_xy: np.ndarray) -> np.ndarray:
    """Return which points are within the grid's bounds, extended by its longer side and by at least 5 km."""
    west, south, east, north = grid.bounds
    margin_m = max(east - west, north - south, _MIN_GRID_MARGIN_M)
    x, y = points_xy.T
    return (west - margin_m < x) & (x < east + margin_m) & (south - margin_m < y) & (y < north + margin_m)


def project_to_local_crs(lon_lat: np.ndarray) -> ProjectedPositions:
    """Project positions to the local coordinate system of the most central one.

    An outlier is more than five times the 90th-percentile distance from that position, in both coordinate orders.
    """
    # There is no open water south of 79° S, whereas many bays are west of 79° W.
    has_invalid_latitude = (lon_lat[:, 1] > 90) | ((lon_lat[:, 1] < -79) & (np.abs(lon_lat[:, 0]) <= 90))
    lon_lat = _swap_coordinates(lon_lat, has_invalid_latitude)

    points_xyz = _convert_to_cartesian(lon_lat)
    # Rounding breaks the tie between two stations in favor of the first.
    central_index = np.linalg.norm(points_xyz - np.median(points_xyz, axis=0), axis=1).round().argmin()
    center_xyz = points_xyz[central_index]
    distances_m = np.linalg.norm(points_xyz - center_xyz, axis=1)
    swapped_distances_m = np.linalg.norm(_convert_to_cartesian(lon_lat[:, ::-1]) - center_xyz, axis=1)

    typical_distance_m = np.sort(distances_m)[int(0.9 * (len(distances_m) - 1))]
    min_radius_m = 50_000 if len(distances_m) > 2 else 300_000
    radius_m = min(max(5 * typical_distance_m, min_radius_m), _MAX_NETWORK_RADIUS_M)
    is_distant = distances_m > radius_m
    should_swap = is_distant & (swapped_distances_m <= radius_m)

    crs = get_local_crs(*lon_lat[central_index])
    points_xy = project_points(_swap_coordinates(lon_lat, should_swap), LON_LAT_CRS, crs)
    is_outlier = (is_distant & ~should_swap) | ~np.isfinite(points_xy).all(axis=1)
    points_xy[is_outlier] = np.nan
    return ProjectedPositions(crs, points_xy, has_invalid_latitude ^ should_swap)


@lru_cache(maxsize=16)
def _get_transformer(source_crs: str, target_crs: str) -> "Transformer":
    from pyproj import Transformer

    return Transformer.from_crs(source_crs, target_crs, always_xy=True)


def _swap_coordinates(lon_lat: np.ndarray, row_mask: np.ndarray) -> np.ndarray:
    return np.where(row_mask[:, None], lon_lat[:, ::-1], lon_lat)


def _convert_to_cartesian(lon_lat: np.ndarray) -> np.ndarray:
    """Return Earth-centered coordinates in meters on a sphere, of shape (n, 3)."""
    lon, lat = np.radians(lon_lat.T)
    return _EARTH_RADIUS_M * np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]).T
