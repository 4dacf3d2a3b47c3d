"""The water cells of a grid."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from somstream.fields.grid import Grid
from somstream.fields.sites import compute_uniform_spacing

SAMPLE_CELL_COUNT = 1024
# The lower limit of the default maximum distance, if there is a mask or only one station.
_MIN_DEFAULT_DISTANCE_M = 1000.0


@dataclass(frozen=True, eq=False)
class WaterMask:
    """The cells of a grid that are water.

    Attributes
    ----------
    grid : Grid
        The grid, in meters.
    water : ndarray of shape (n_rows, n_columns)
        True for water.
    coast : ndarray of shape (n_points, 2)
        The vertices of the coastline, with a row of NaN after each ring.
    """

    grid: Grid
    water: np.ndarray
    coast: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))

    @classmethod
    def create_around_points(
        cls, points_xy: np.ndarray, margin_m: float, cell_m: float | None, crs: str | None, max_cells: int
    ) -> "WaterMask":
        """Return an all-water rectangle around `points_xy`, for use when no mask is configured."""
        west, south = points_xy.min(axis=0) - margin_m
        east, north = points_xy.max(axis=0) + margin_m
        grid = Grid.create_from_bounds((west, south, east, north), cell_m, crs, max_cells)
        return cls(grid, np.broadcast_to(True, grid.shape))

    @cached_property
    def cell_area_km2(self) -> float:
        return self.grid.cell[0] * self.grid.cell[1] / 1e6

    @cached_property
    def water_cell_count(self) -> int:
        return int(np.count_nonzero(self.water))

    @cached_property
    def sample_cells_xy(self) -> np.ndarray:
        """The centers of about `SAMPLE_CELL_COUNT` water cells at most, spread evenly by a golden-ratio lattice."""
        if self.water_cell_count <= SAMPLE_CELL_COUNT:
            return self.grid.compute_cell_centers(self.water)
        row_count, column_count = self.grid.shape
        point_count = SAMPLE_CELL_COUNT * row_count * column_count // self.water_cell_count
        sequence = np.arange(point_count) + 0.5
        rows = (sequence / point_count * row_count).astype(int)
        columns = (sequence * (math.sqrt(5) - 1) / 2 % 1 * column_count).astype(int)
        is_water = self.water[rows, columns]
        x, y = self.grid.compute_axes()
        return np.column_stack([x[columns[is_water]], y[rows[is_water]]])


def compute_default_max_distance(stations_xy: np.ndarray, *, has_mask: bool) -> float:
    """Return the distance in meters from a station up to which cells are mapped. A full network leaves no gaps."""
    distance_m = 1.5 * compute_uniform_spacing(stations_xy)
    if has_mask or distance_m < 1:
        return max(distance_m, _MIN_DEFAULT_DISTANCE_M)
    return distance_m
