"""Partition of unity for large networks: overlapping patches of cells, each interpolated from nearby sites.

The patch weights sum to 1 in every cell and vary smoothly across each split, so the field has no discontinuities.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from somstream.fields.sites import build_kd_tree

# A single patch covers all cells up to this many sites and site-cell pairs.
_MAX_UNPARTITIONED_SITES = 1000
_MAX_UNPARTITIONED_PAIRS = 32_000_000
_MAX_PATCH_SITES = 112
# A patch includes the nearest sites of a sample of its cells.
_NEIGHBOR_COUNT = 16
_PROBE_COUNT = 256
_INVERSE_GOLDEN_RATIO = 0.6180339887
# With several patches, the cells are partitioned again if a smaller fraction of any patch's sites is active.
_MIN_ACTIVE_FRACTION = 0.7
DEFAULT_MAX_STORED_BYTES = 2 * 2**30
# A basis has a float32 for each site and cell, and a solver two float64 for each two sites.
_BASIS_BYTES_PER_PAIR = 4
_SOLVER_BYTES_PER_PAIR = 16


class Patch(NamedTuple):
    """A set of cells, the sites from which they are interpolated, and the patch's blending weight in each cell."""

    site_indices: np.ndarray
    cell_indices: np.ndarray | slice
    weights: np.ndarray | float


class CellPartition:
    """The patches that cover `cells_xy`. A small problem has one, with every site and weight 1.

    It does not depend on the values, so several variables may share it. `max_stored_bytes` limits the matrices that
    one quantity keeps between evaluations. Only the sites in `is_included` belong to patches.
    """

    def __init__(
        self,
        sites_xy: np.ndarray,
        cells_xy: np.ndarray,
        max_stored_bytes: int = DEFAULT_MAX_STORED_BYTES,
        is_included: np.ndarray | None = None,
    ) -> None:
        self.sites_xy = sites_xy
        self.cells_xy = cells_xy
        self._max_stored_bytes = max_stored_bytes
        self._is_included = np.ones(len(sites_xy), bool) if is_included is None else is_included
        self._included_sites = np.flatnonzero(self._is_included)
        site_count = len(self._included_sites)
        max_pair_count = min(_MAX_UNPARTITIONED_PAIRS, max_stored_bytes // _BASIS_BYTES_PER_PAIR)
        is_small = site_count <= _MAX_UNPARTITIONED_SITES and site_count * len(cells_xy) <= max_pair_count
        self.is_single_patch = is_small or site_count <= _MAX_PATCH_SITES

    @cached_property
    def patches(self) -> list[Patch]:
        if self.is_single_patch:
            return [Patch(self._included_sites, slice(None), 1.0)]
        patches = _split_cells(
            build_kd_tree(self.sites_xy[self._included_sites]),
            candidate_sites=np.arange(len(self._included_sites)),
            coordinates=np.ascontiguousarray(self.cells_xy.T),
            cell_indices=np.arange(len(self.cells_xy)),
            weights=np.ones(len(self.cells_xy)),
        )
        return [patch._replace(site_indices=self._included_sites[patch.site_indices]) for patch in patches]

    @cached_property
    def concatenated_cells(self) -> np.ndarray:
        """The cell indices of all patches, if there are several. Every cell occurs at least once."""
        return np.concatenate([np.asarray(patch.cell_indices) for patch in self.patches])

    @cached_property
    def can_store_basis(self) -> bool:
        pair_count = sum(len(patch.site_indices) * len(self.cells_xy[patch.cell_indices]) for patch in self.patches)
        return _BASIS_BYTES_PER_PAIR * pair_count <= self._max_stored_bytes

    @cached_property
    def can_store_solvers(self) -> bool:
        """The solver of a single patch is always stored, since it may take long to create."""
        pair_count = sum(len(patch.site_indices) ** 2 for patch in self.patches)
        return self.is_single_patch or _SOLVER_BYTES_PER_PAIR * pair_count <= self._max_stored_bytes

    def find_patches(self, site_mask: np.ndarray) -> list[int]:
        """Return the indices of the patches that have a site in `site_mask`."""
        if self.is_single_patch:
            return [0] if site_mask.any() else []
        return np.flatnonzero(self._compute_site_fractions(site_mask)).tolist()

    def adapt_to_active_sites(self, is_active: np.ndarray) -> "CellPartition":
        """Return `self` if it suits the active sites, and otherwise a partition that does."""
        partition = self
        if (is_active & ~self._is_included).any():
            # The inactive sites stay included if possible, so that their return requires no further partition.
            partition = self._create_partition(is_active | self._is_included)
        return partition if partition._has_enough_sites(is_active) else self._create_partition(is_active)

    def _create_partition(self, is_included: np.ndarray) -> "CellPartition":
        return CellPartition(self.sites_xy, self.cells_xy, self._max_stored_bytes, is_included)

    def _has_enough_sites(self, is_active: np.ndarray) -> bool:
        if self.is_single_patch:
            return True
        # The overall fraction is tested first, because it does not require the patches.
        return bool(
            np.count_nonzero(is_active) >= _MIN_ACTIVE_FRACTION * len(self._included_sites)
            and self._compute_site_fractions(is_active).min() >= _MIN_ACTIVE_FRACTION
        )

    def _compute_site_fractions(self, site_mask: np.ndarray) -> np.ndarray:
        """Return the fraction of each patch's sites that is in `site_mask`."""
        site_indices, site_counts = self._concatenated_sites
        return (
            np.add.reduceat(site_mask.take(site_indices), site_counts.cumsum() - site_counts, dtype=int) / site_counts
        )

    @cached_property
    def _concatenated_sites(self) -> tuple[np.ndarray, np.ndarray]:
        site_lists = [patch.site_indices for patch in self.patches]
        return np.concatenate(site_lists), np.array(list(map(len, site_lists)))


def _split_cells(
    site_tree: Any, candidate_sites: np.ndarray, coordinates: np.ndarray, cell_indices: np.ndarray, weights: np.ndarray
) -> Iterator[Patch]:
    """Bisect the cells recursively until each patch needs at most `_MAX_PATCH_SITES` sites.

    `coordinates` has shape (2, n_cells). `candidate_sites` includes every site within the cells' bounding box.
    """
    lower_corner = coordinates.min(axis=1)
    upper_corner = coordinates.max(axis=1)
    probes_xy = coordinates[:, _select_probe_cells(len(cell_indices))].T
    neighbor_distances, neighbor_sites = site_tree.query(probes_xy, _NEIGHBOR_COUNT)
    candidates_xy = site_tree.data[candidate_sites]
    enclosed_sites = candidate_sites[((candidates_xy >= lower_corner) & (candidates_xy <= upper_corner)).all(axis=1)]
    site_indices = np.union1d(neighbor_sites, enclosed_sites)
    if len(site_indices) <= _MAX_PATCH_SITES:
        yield Patch(site_indices, cell_indices, weights)
        return

    # Split the longer axis, and blend the two halves with a smoothstep across their overlap.
    extent = upper_corner - lower_corner
    axis = extent.argmax()
    midpoint = (lower_corner + upper_corner)[axis] / 2
    half_overlap = min(0.15 * extent[axis], np.median(neighbor_distances[:, 1]))
    ramp = np.clip((coordinates[axis] - midpoint) / (2 * half_overlap) + 0.5, 0, 1)
    upper_weights = ramp * ramp * (3 - 2 * ramp)
    for half_weights in (1 - upper_weights, upper_weights):
        selected = np.flatnonzero(half_weights)
        yield from _split_cells(
            site_tree,
            enclosed_sites,
            coordinates[:, selected],
            cell_indices[selected],
            weights[selected] * half_weights[selected],
        )


def _select_probe_cells(cell_count: int) -> np.ndarray | slice:
    if cell_count <= _PROBE_COUNT:
        return slice(None)
    # An irrational stride does not alias with the rows of a grid.
    return (np.arange(_PROBE_COUNT) * _INVERSE_GOLDEN_RATIO % 1 * cell_count).astype(int)
