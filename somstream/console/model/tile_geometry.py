"""Compute the positions and shapes of the tiles that display a lattice."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from somstream.models.lattice import Lattice

_MAX_UNFOLDED_CHAIN_LENGTH = 8


class _RegularPolygon(NamedTuple):
    corner_count: int
    radius: float
    rotation_degrees: float


_TILE_POLYGONS = {
    "rectangular": _RegularPolygon(4, 0.5**0.5, 45),
    "hexagonal": _RegularPolygon(6, 3**-0.5, 30),
    "chain": _RegularPolygon(32, 0.44, 0),
}


class TileGeometry(NamedTuple):
    """Tiles in coordinates in which adjacent centers are one unit apart.

    `centers` has shape (tiles, 2), `corners` are relative to a center, and `neuron_tiles` is each neuron's tile index.
    """

    lattice_kind: str
    centers: np.ndarray
    corners: np.ndarray
    neuron_tiles: np.ndarray

    def get_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the minimum and maximum (x, y) of all tiles."""
        # NumPy reduces contiguous rows many times faster than columns.
        coordinates = self.centers.T.copy()
        return coordinates.min(axis=1) + self.corners.min(axis=0), coordinates.max(axis=1) + self.corners.max(axis=0)

    def find_tile(self, x: float, y: float) -> int | None:
        distances = np.hypot(*(self.centers - (x, y)).T)
        tile_radius = np.hypot(*self.corners[0])
        return int(distances.argmin()) if distances.min() <= tile_radius else None

    def find_neuron(self, tile: int | None) -> int | None:
        """Return the neuron of `tile`, or None for a tile between neurons."""
        neurons = np.flatnonzero(self.neuron_tiles == tile)
        return int(neurons[0]) if neurons.size else None


@lru_cache(maxsize=8)
def get_lattice(shape: tuple[int, int], lattice_kind: str) -> Lattice:
    return Lattice(shape, lattice_kind)


@lru_cache(maxsize=8)
def get_tile_geometry(shape: tuple[int, int], lattice_kind: str, *, is_directional: bool = False) -> TileGeometry:
    """Return one tile per neuron and, if `is_directional`, one between each pair of adjacent neurons."""
    if min(shape) == 1:
        # Any lattice with one row or column has the neighbors of a chain.
        lattice_kind = "chain"
    row_count, column_count = shape
    if is_directional:
        row_count = 2 * row_count - 1
        column_count = 2 * column_count - 1
    tiles = np.arange(row_count * column_count)
    if lattice_kind == "chain":
        centers = _fold_chain(len(tiles))
    else:
        centers = Lattice((row_count, column_count), lattice_kind).positions
        if is_directional and lattice_kind == "hexagonal":
            # These tile rows hold the odd neuron rows, whose offset doubles with the neuron spacing.
            centers[tiles // column_count % 4 == 2, 0] += 1

    polygon = _TILE_POLYGONS[lattice_kind]
    angles = np.radians(polygon.rotation_degrees + np.arange(polygon.corner_count) * 360 / polygon.corner_count)
    corners = polygon.radius * np.column_stack([np.cos(angles), np.sin(angles)])
    neuron_tiles = tiles.reshape(row_count, column_count)[::2, ::2].ravel() if is_directional else tiles
    return TileGeometry(lattice_kind, centers, corners, neuron_tiles)


def _fold_chain(tile_count: int) -> np.ndarray:
    """Return the centers of a chain in rows of alternating direction. Unfolded, a long chain would be a thin line."""
    row_length = tile_count if tile_count <= _MAX_UNFOLDED_CHAIN_LENGTH else math.ceil(math.sqrt(2 * tile_count))
    rows, columns = np.divmod(np.arange(tile_count), row_length)
    return np.column_stack([np.where(rows % 2, row_length - 1 - columns, columns), rows * 1.15])


@lru_cache(maxsize=4)
def get_repeated_geometry(
    shape: tuple[int, int],
    lattice_kind: str,
    copy_count: int,
    size_px: tuple[int, int],
    caption_size_px: tuple[int, int],
) -> TileGeometry:
    """Return a grid of `copy_count` lattices, as large as fits in `size_px` with a caption under each."""
    geometry = get_tile_geometry(shape, lattice_kind)
    width_px, height_px = size_px
    caption_width_px, caption_height_px = caption_size_px
    copy_width, copy_height = np.ptp(geometry.get_bounds(), axis=0) * (1.1, 1)

    # Select the column count that gives the most pixels per unit.
    column_counts = np.arange(1, np.clip(width_px // caption_width_px, 1, copy_count) + 1)
    row_counts = np.ceil(copy_count / column_counts)
    horizontal_scales = width_px / (column_counts * copy_width)
    vertical_scales = (height_px / row_counts - caption_height_px) / copy_height
    scales = np.minimum(horizontal_scales, vertical_scales)
    column_count = column_counts[scales.argmax()]
    pixels_per_unit = max(scales.max(), 0.5)

    rows, columns = np.divmod(np.arange(copy_count), column_count)
    column_spacing = np.clip(width_px / pixels_per_unit / column_count, copy_width, 1.4 * copy_width)
    column_spacing = max(column_spacing, caption_width_px / pixels_per_unit)
    row_spacing = copy_height + caption_height_px / pixels_per_unit
    offsets = np.column_stack([columns * column_spacing, rows * row_spacing])
    return geometry._replace(centers=(offsets[:, None] + geometry.centers).reshape(-1, 2))
