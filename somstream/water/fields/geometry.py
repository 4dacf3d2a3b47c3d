"""Derive the grid, the maximum mapped distance and the projected station positions from longitude and latitude."""

from typing import NamedTuple

import numpy as np

from somstream.core.errors import ConfigError
from somstream.fields.projection import project_onto_grid, project_to_local_crs
from somstream.fields.water_mask import WaterMask, compute_default_max_distance
from somstream.water.batch import StationSnapshot
from somstream.water.config.field import FieldConfig

MAX_GRID_CELLS = 4_000_000
_MAX_LISTED_STATIONS = 5


class FieldGeometry(NamedTuple):
    """The spatial layout that the fields of all variables share.

    Attributes
    ----------
    water_mask : WaterMask or None
        None if there is neither a configured mask nor a station.
    stations_xy : ndarray of shape (n_stations, 2)
        Positions in meters, with NaN for a station that is excluded as an outlier.
    max_distance_m : float
        A cell that is farther than this from every station with a fresh value is unknown.
    warnings : list of str
        Messages for the operator about positions and the cell size.
    """

    water_mask: WaterMask | None
    stations_xy: np.ndarray
    max_distance_m: float
    warnings: list[str]


def compute_geometry(snapshot: StationSnapshot, mask: WaterMask | None, config: FieldConfig) -> FieldGeometry:
    """Project the stations onto `mask`, or without a mask onto a new grid that surrounds them."""
    if not len(snapshot.names):
        return FieldGeometry(mask, np.empty((0, 2)), 0.0, [])
    positions = project_onto_grid(mask.grid, snapshot.lon_lat) if mask else project_to_local_crs(snapshot.lon_lat)
    is_outlier = np.isnan(positions.xy[:, 0])
    warnings = []
    if positions.is_swapped.any():
        swapped_names = format_station_names(snapshot.names[positions.is_swapped])
        warnings.append(f"lat and lon look swapped at {swapped_names}, and were exchanged.")
    if is_outlier.any():
        outlier_names = format_station_names(snapshot.names[is_outlier])
        reference = "the mask" if mask else "the other stations"
        hint = "Check lat and lon." if mask else "Check lat and lon, or set field.mask."
        warnings.append(f"Stations far from {reference} are excluded from the fields: {outlier_names}. {hint}")

    valid_xy = positions.xy[~is_outlier]
    max_distance_m = config.reach_m or compute_default_max_distance(valid_xy, has_mask=mask is not None)
    if mask or not len(valid_xy):
        return FieldGeometry(mask, positions.xy, max_distance_m, warnings)
    margin_m = min(max_distance_m, compute_default_max_distance(valid_xy, has_mask=False)) / 2
    try:
        water_mask = WaterMask.create_around_points(valid_xy, margin_m, config.cell_m, positions.crs, MAX_GRID_CELLS)
    except ConfigError as error:
        warnings.append(f"field.cell_m: {error} The default cell size is used instead.")
        water_mask = WaterMask.create_around_points(valid_xy, margin_m, None, positions.crs, MAX_GRID_CELLS)
    return FieldGeometry(water_mask, positions.xy, max_distance_m, warnings)


def format_station_names(names: np.ndarray | list[str]) -> str:
    """Return the first few names, separated by commas, and the count of the others."""
    listing = ", ".join(names[:_MAX_LISTED_STATIONS])
    omitted_count = len(names) - _MAX_LISTED_STATIONS
    return f"{listing} and {omitted_count} more" if omitted_count > 0 else listing
