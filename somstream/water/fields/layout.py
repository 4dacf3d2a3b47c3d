"""The sites of a stream, and the cells at which its rasters are evaluated. All variables share them."""

import math

import numpy as np

from somstream.fields.patches import DEFAULT_MAX_STORED_BYTES, CellPartition
from somstream.fields.sites import MergedSites, compute_site_spacing
from somstream.water.fields.geometry import FieldGeometry

# The limit for the matrices that a running stream keeps for one quantity of one variable.
MAX_STORED_BYTES = 4 * 2**20
# The approximate maximum cell count of a published uncertainty raster.
_MAX_UNCERTAINTY_CELLS = 10_000
_NODES_PER_SITE_SPACING = 16
_MAX_NODE_STRIDE = 8
# Within this many node spacings of a site, where the field has its peaks, every cell is evaluated.
_EXACT_RADIUS_STRIDES = 2.5


class RasterLayout:
    """Without `exact`, a grid that is much finer than the network is evaluated at nodes, and upsampled bilinearly.

    Attributes
    ----------
    has_position : ndarray of shape (n_stations,)
        True for the stations that form `sites`.
    near_site_counts : ndarray of shape (n_rows, n_columns)
        The result of `count_near_sites` for all sites.
    value_partition, error_partition : CellPartition
        The positions at which the value and the standard error are evaluated.
    error_block_mask : ndarray
        The blocks of `error_stride` × `error_stride` cells whose centers are the cells of `error_partition`.
    """

    def __init__(self, geometry: FieldGeometry, *, exact: bool) -> None:
        assert geometry.water_mask is not None
        grid = geometry.water_mask.grid
        self.grid = grid
        self.is_exact = exact
        self._max_distance_m = geometry.max_distance_m
        self.has_position = ~np.isnan(geometry.stations_xy[:, 0])
        self.sites = MergedSites(geometry.stations_xy[self.has_position])
        self.near_site_counts = self.count_near_sites(slice(None))
        self._is_mapped = geometry.water_mask.water & (self.near_site_counts > 0)

        site_spacing_cells = compute_site_spacing(self.sites.xy) / grid.cell[0]
        self._stride = 1 if exact else min(int(site_spacing_cells / _NODES_PER_SITE_SPACING), _MAX_NODE_STRIDE)
        self._is_evaluated = self._is_mapped
        self._nodes_xy = np.empty((0, 0, 2))
        if self._stride > 1:
            exact_radius_m = _EXACT_RADIUS_STRIDES * self._stride * grid.cell[0]
            self._is_evaluated = self._is_mapped & grid.find_cells_near(self.sites.xy, exact_radius_m)
            self._nodes_xy = self._compute_nodes()
        cells_xy = np.vstack([self._nodes_xy.reshape(-1, 2), grid.compute_cell_centers(self._is_evaluated)])
        max_stored_bytes = DEFAULT_MAX_STORED_BYTES if exact else MAX_STORED_BYTES
        self.value_partition = CellPartition(self.sites.xy, cells_xy, max_stored_bytes)

        self.error_stride = 1 if exact else math.ceil(math.sqrt(self._is_mapped.size / _MAX_UNCERTAINTY_CELLS))
        self.error_block_mask = self.find_error_blocks(self._is_mapped)
        blocks_xy = grid.create_coarser_grid(self.error_stride).compute_cell_centers(self.error_block_mask)
        self.error_partition = CellPartition(self.sites.xy, blocks_xy, max_stored_bytes)

    def count_near_sites(self, site_mask: np.ndarray | slice) -> np.ndarray:
        """Return, for each cell, how many of the selected sites are within the maximum distance."""
        return self.grid.count_points_near(self.sites.xy[site_mask], self._max_distance_m)

    def find_error_blocks(self, cell_mask: np.ndarray) -> np.ndarray:
        """Return a mask of the blocks that have a cell in `cell_mask`."""
        for axis, length in enumerate(cell_mask.shape):
            cell_mask = np.logical_or.reduceat(cell_mask, np.arange(0, length, self.error_stride), axis=axis)
        return cell_mask

    def build_image(self, cell_values: np.ndarray, is_known: np.ndarray) -> np.ndarray:
        """Return a float32 image from the values of `value_partition`. It is NaN on land and outside `is_known`."""
        row_count, column_count = self.grid.shape
        node_count = self._nodes_xy.size // 2
        if node_count:
            image = cell_values[:node_count].reshape(self._nodes_xy.shape[:2]).astype(np.float32)
            image = _interpolate_rows(image.T, self._stride)[:column_count]
            image = _interpolate_rows(image.T, self._stride)[:row_count]
        else:
            image = np.empty(self.grid.shape, np.float32)
        image[self._is_evaluated] = cell_values[node_count:]
        image[~(self._is_mapped & is_known)] = np.nan
        return image

    def _compute_nodes(self) -> np.ndarray:
        """Return the centers of every `_stride`-th row and column, and one beyond the grid: (rows, columns, 2)."""
        x, y = self.grid.compute_axes()
        node_x = x[0] + np.arange(len(x) // self._stride + 2) * self._stride * self.grid.cell[0]
        node_y = y[0] - np.arange(len(y) // self._stride + 2) * self._stride * self.grid.cell[1]
        return np.stack(np.meshgrid(node_x, node_y), axis=-1)


def _interpolate_rows(image: np.ndarray, stride: int) -> np.ndarray:
    """Upsample axis 0 linearly, with `stride` rows for each interval between two rows of `image`."""
    fractions = np.arange(stride, dtype=np.float32)[:, None] / stride
    upsampled = image[:-1, None] + fractions * np.diff(image, axis=0)[:, None]
    return upsampled.reshape(-1, image.shape[1])
