"""A north-up raster grid."""

import math
from dataclasses import dataclass

import numpy as np

from somstream.core.errors import ConfigError

# The approximate cell count of a grid whose cell size is not configured.
_DEFAULT_CELL_COUNT = 100_000
_ROUND_MANTISSAS = (1, 1.5, 2, 3, 5, 7.5, 10)

# West, south, east, north.
Bounds = tuple[float, float, float, float]


@dataclass(frozen=True)
class Grid:
    """The geometry of a raster. Lengths are in the unit of `crs`.

    Attributes
    ----------
    shape : tuple of int
        The row count and the column count. Row 0 is the northernmost.
    west, north : float
        The coordinates of the outer edges.
    cell : tuple of float
        The width and height of a cell.
    crs : str or None
        The coordinate reference system, if known.
    """

    shape: tuple[int, int]
    west: float
    north: float
    cell: tuple[float, float]
    crs: str | None = None

    @classmethod
    def create_from_bounds(cls, bounds: Bounds, cell_m: float | None, crs: str | None, max_cells: int) -> "Grid":
        """Return a grid of square cells that covers `bounds`, with its edges on multiples of the cell size.

        `cell_m` defaults to a round size that gives about 100,000 cells.
        """
        west, south, east, north = bounds
        if not cell_m:
            cell_area = (east - west) * (north - south) / _DEFAULT_CELL_COUNT
            cell_m = _round_length(max(math.sqrt(cell_area), 1e-9))
        west_index = math.floor(west / cell_m)
        north_index = math.ceil(north / cell_m)
        row_count = max(north_index - math.floor(south / cell_m), 1)
        column_count = max(math.ceil(east / cell_m) - west_index, 1)
        grid = cls((row_count, column_count), west_index * cell_m, north_index * cell_m, (cell_m, cell_m), crs)
        grid.check_size(max_cells)
        return grid

    @property
    def bounds(self) -> Bounds:
        row_count, column_count = self.shape
        south = self.north - row_count * self.cell[1]
        east = self.west + column_count * self.cell[0]
        return self.west, south, east, self.north

    def check_size(self, max_cells: int) -> None:
        """Raise `ConfigError`, with a suggested cell size, if the grid has more than `max_cells` cells."""
        row_count, column_count = self.shape
        if row_count * column_count > max_cells:
            suggested_cell_m = _round_length(1.3 * self.cell[0] * math.sqrt(row_count * column_count / max_cells))
            raise ConfigError(
                f"cells of {self.cell[0]:g} m produce a grid of {row_count:,} × {column_count:,}; "
                f"the limit is {max_cells:,} cells. Use cells of {suggested_cell_m:g} m or more."
            )

    def compute_axes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the x of each column's center and the y of each row's center."""
        row_count, column_count = self.shape
        x = self.west + (np.arange(column_count) + 0.5) * self.cell[0]
        y = self.north - (np.arange(row_count) + 0.5) * self.cell[1]
        return x, y

    def compute_cell_centers(self, cell_mask: np.ndarray | None = None) -> np.ndarray:
        """Return the centers of all cells, or of those in `cell_mask`, in row-major order with shape (n_cells, 2)."""
        x, y = np.broadcast_arrays(*np.meshgrid(*self.compute_axes(), sparse=True))
        if cell_mask is None:
            return np.array([x.ravel(), y.ravel()]).T
        return np.array([x[cell_mask], y[cell_mask]]).T

    def find_cells_near(self, points_xy: np.ndarray, max_distance: float) -> np.ndarray:
        """Return a mask of the cells whose centers are within `max_distance` of any of `points_xy`."""
        return self.count_points_near(points_xy, max_distance) > 0

    def count_points_near(self, points_xy: np.ndarray, max_distance: float) -> np.ndarray:
        """Return the number of `points_xy` within `max_distance` of each cell's center."""
        x, y = self.compute_axes()
        counts = np.zeros(self.shape, np.int32)
        for point_x, point_y in points_xy:
            columns = slice(*np.searchsorted(x, [point_x - max_distance, point_x + max_distance]))
            # y decreases with the row, and searchsorted requires ascending order.
            rows = slice(*np.searchsorted(-y, [-point_y - max_distance, -point_y + max_distance]))
            counts[rows, columns] += (x[columns] - point_x) ** 2 <= max_distance**2 - (y[rows, None] - point_y) ** 2
        return counts

    def create_coarser_grid(self, stride: int) -> "Grid":
        """Return a grid in which each cell covers `stride` × `stride` cells of this grid."""
        shape = (math.ceil(self.shape[0] / stride), math.ceil(self.shape[1] / stride))
        return Grid(shape, self.west, self.north, (self.cell[0] * stride, self.cell[1] * stride), self.crs)

    def describe_difference(self, expected: "Grid") -> str | None:
        """Return how this grid differs from `expected`, or None if they are aligned to within 1% of a cell."""
        if self.shape != expected.shape:
            return "the shape is {} × {} cells, expected {} × {}".format(*self.shape, *expected.shape)
        if self.crs and expected.crs and self.crs != expected.crs:
            from pyproj import CRS

            actual_crs = CRS(self.crs)
            expected_crs = CRS(expected.crs)
            if not actual_crs.equals(expected_crs, ignore_axis_order=True):
                return f"the coordinate system is {actual_crs.name}, expected {expected_crs.name}"
        if np.abs(np.subtract(self.bounds, expected.bounds)).max() <= 0.01 * min(self.cell):
            return None
        if not np.allclose(self.cell, expected.cell, rtol=1e-6, atol=0):
            return "the cell size is {:.10g} × {:.10g}, expected {:.10g} × {:.10g}".format(*self.cell, *expected.cell)
        return (
            f"the northwest corner is ({self.west:.10g}, {self.north:.10g}), "
            f"expected ({expected.west:.10g}, {expected.north:.10g})"
        )


def _round_length(length: float) -> float:
    """Return the nearest, on a log scale, of 1, 1.5, 2, 3, 5 and 7.5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(length))
    return power * min(_ROUND_MANTISSAS, key=lambda mantissa: abs(math.log(mantissa * power / length)))
