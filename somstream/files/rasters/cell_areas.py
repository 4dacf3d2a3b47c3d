"""The true area of a grid's cells, on the ellipsoid of its coordinate system."""

import numpy as np
from pyproj import CRS, Proj

from somstream.core.jit import compile_kernel
from somstream.fields.grid import Grid
from somstream.files.rasters.layer import Window

# A projection's scale factor is evaluated at up to this many rows and columns, and is interpolated between the rows.
_NODE_SHAPE = (257, 128)
# Within this distortion, as in a UTM zone, areas are measured in the plane, which is what a GIS reports.
_MAX_IGNORED_DISTORTION = 0.005


class CellAreas:
    """Areas in km². They are NaN if the grid has no coordinate system, and 0 for cells that are off the Earth."""

    def __init__(self, grid: Grid) -> None:
        row_count, column_count = grid.shape
        crs = CRS(grid.crs) if grid.crs else None
        self._node_rows = np.arange(row_count, dtype=float)
        if crs and crs.is_geographic:
            self._node_areas = _compute_geographic_areas(grid, crs)[:, None]
        elif crs and crs.is_projected:
            self._node_rows = np.linspace(0, row_count - 1, min(row_count, _NODE_SHAPE[0]))
            self._node_areas = _compute_projected_areas(grid, crs, self._node_rows, min(column_count, _NODE_SHAPE[1]))
        else:
            self._node_areas = np.full((row_count, 1), np.nan)
        # Each column uses the node at the center of its group of columns.
        self._column_nodes = (2 * np.arange(column_count) + 1) * self._node_areas.shape[1] // (2 * column_count)

    def sum_by_class(self, window: Window, class_image: np.ndarray, class_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the cell count and the area of NODATA (-1) and of each class in the image of `window`."""
        rows, columns = window
        row_indices = np.arange(rows.start, rows.stop)
        cell_counts = np.zeros(class_count + 1, np.int64)
        areas_km2 = np.zeros(class_count + 1)
        nodes, column_counts = np.unique(self._column_nodes[columns], return_counts=True)
        for node, node_image in zip(nodes, np.hsplit(class_image, column_counts.cumsum()[:-1]), strict=True):
            row_areas = np.interp(row_indices, self._node_rows, self._node_areas[:, node])
            _accumulate_classes(np.ascontiguousarray(node_image), row_areas, cell_counts, areas_km2)
        return cell_counts, areas_km2


@compile_kernel(nogil=True)
def _accumulate_classes(image: np.ndarray, row_areas: np.ndarray, cell_counts: np.ndarray, areas: np.ndarray) -> None:
    row_counts = np.zeros(len(cell_counts), np.int64)
    for row in range(len(image)):
        for class_index in image[row]:
            row_counts[class_index + 1] += 1
        for index in range(len(row_counts)):
            cell_counts[index] += row_counts[index]
            areas[index] += row_counts[index] * row_areas[row]
            row_counts[index] = 0


def _compute_geographic_areas(grid: Grid, crs: CRS) -> np.ndarray:
    """Return the area of one cell in each row, from the exact area of the zone between the equator and a parallel."""
    assert crs.ellipsoid is not None
    radians_per_unit = crs.axis_info[0].unit_conversion_factor
    edge_latitudes = (grid.north - np.arange(grid.shape[0] + 1) * grid.cell[1]) * radians_per_unit
    sines = np.sin(edge_latitudes.clip(-np.pi / 2, np.pi / 2))
    polar_radius_km = crs.ellipsoid.semi_minor_metre / 1000
    # The lower limit makes the formula valid for a sphere.
    eccentricity = max(np.sqrt(1 - (crs.ellipsoid.semi_minor_metre / crs.ellipsoid.semi_major_metre) ** 2), 1e-9)
    zone_factors = sines / (1 - (eccentricity * sines) ** 2) + np.arctanh(eccentricity * sines) / eccentricity
    return -np.diff(zone_factors) * polar_radius_km**2 / 2 * grid.cell[0] * radians_per_unit


def _compute_projected_areas(grid: Grid, crs: CRS, node_rows: np.ndarray, node_column_count: int) -> np.ndarray:
    west, _, east, north = grid.bounds
    x = west + (np.arange(node_column_count) + 0.5) * (east - west) / node_column_count
    y = north - (node_rows + 0.5) * grid.cell[1]
    projection = Proj(crs)
    node_x, node_y = np.meshgrid(x, y)
    areal_scales = projection.get_factors(*projection(node_x, node_y, inverse=True)).areal_scale
    nominal_area_km2 = grid.cell[0] * grid.cell[1] * (crs.axis_info[0].unit_conversion_factor / 1000) ** 2
    if (np.abs(areal_scales - 1) < _MAX_IGNORED_DISTORTION).all():
        return np.full((len(node_rows), 1), nominal_area_km2)
    return np.nan_to_num(nominal_area_km2 / areal_scales, posinf=0)
