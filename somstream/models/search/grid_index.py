"""An index for few features: a grid along the principal axes, whose cells list the neurons that can win in them."""

import threading

import numpy as np

from somstream.models.codebook import Codebook
from somstream.models.kernels import grid_search
from somstream.models.kernels.candidates import compute_relative_tolerance
from somstream.models.kernels.simd import LANE_COUNT
from somstream.models.principal_axes import compute_principal_axes

# More cells have fewer candidates each, but leave more lanes unused. The best number grows as (neurons × rows)^(2/3).
_CELL_COUNT_FACTOR = 0.06
_MIN_ROWS_PER_CELL = 4
_MAX_BINS_PER_AXIS = 64
_MAX_CANDIDATE_COUNT = 2**23
# Outliers would widen the outer cells and multiply their candidates, so the grid leaves out the tails of each axis.
_TAIL_FRACTION = 0.003
# The grid then extends by this fraction of its range.
_MARGIN_FRACTION = 0.05


class GridIndex:
    """A grid sized for `row_count` rows that resemble the encoded `sample_rows`, which have no NaN.

    A cell's candidates are computed when the first row falls in it. Threads may share the index.
    """

    def __init__(self, codebook: Codebook, sample_rows: np.ndarray, row_count: int) -> None:
        feature_count = codebook.feature_count
        self._weights = codebook.weights
        axes = compute_principal_axes(self._weights, feature_count)
        self._axes = axes.astype(np.float32)
        rotated_codebook = Codebook(codebook.lattice, feature_count)
        rotated_codebook.weights = self._weights @ axes.T
        self._rotated_blocks = rotated_codebook.neuron_blocks

        best_cell_count = _CELL_COUNT_FACTOR * (codebook.lattice.size * row_count) ** (2 / 3)
        cell_count = min(best_cell_count, row_count / _MIN_ROWS_PER_CELL)
        self._bin_counts = _choose_bin_counts(rotated_codebook.weights.std(axis=0), cell_count)
        self._edges = _compute_edges(np.vstack([sample_rows, self._weights]) @ axes.T, self._bin_counts)

        # The last entry is for the rows off the grid, and stays empty.
        self._cell_ranges = np.zeros((np.prod(self._bin_counts) + 1, 2), np.uint32)
        max_candidate_count = len(self._cell_ranges) * len(self._rotated_blocks) * LANE_COUNT
        self._candidates = np.empty(min(max_candidate_count, _MAX_CANDIDATE_COUNT), np.uint32)
        self._candidate_count = 0
        self._lock = threading.Lock()

    @staticmethod
    def estimate_total_cost(row_count: int, neuron_count: int, feature_count: int) -> float:
        """Return the cost of building an index and searching `row_count` typical rows."""
        exhaustive_cost = neuron_count * (feature_count + 3)
        return 5e7 + (2000 + 0.4 * row_count) * exhaustive_cost + row_count * 120 * feature_count

    def estimate_cost(self, Z: np.ndarray) -> float:
        """Return the cost per row of searching rows like `Z`."""
        feature_count = Z.shape[1]
        _, cells, stops = self._sort_rows(Z)
        candidate_count = np.average(np.diff(self._cell_ranges[cells])[:, 0], weights=np.diff(stops, prepend=0))
        return 550 + 4 * feature_count**2 + 3 * candidate_count * (feature_count + 3)

    def find_nearest(self, Z: np.ndarray, winners: np.ndarray, distances: np.ndarray) -> None:
        """Write the winners and, unless `distances` is empty, the distances. -1 marks a row that was not searched."""
        order, cells, stops = self._sort_rows(Z)
        grid_search.find_cell_winners(
            self._weights, self._candidates, self._cell_ranges, Z, order, cells, stops, winners, distances
        )

    def _sort_rows(self, Z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the result of `sort_by_cell`, and compute the candidates of the cells that have none."""
        row_cells = grid_search.locate_cells(Z, self._axes, self._edges, self._bin_counts)
        order, cells, stops = grid_search.sort_by_cell(row_cells, self._cell_ranges)
        with self._lock:
            empty_cells = cells[(self._cell_ranges[:, 1].take(cells) == 0) & (cells < len(self._cell_ranges) - 1)]
            if len(empty_cells):
                self._fill_cells(empty_cells)
        return order, cells, stops

    def _fill_cells(self, cells: np.ndarray) -> None:
        bins = np.column_stack(np.unravel_index(cells, self._bin_counts))
        axis_indices = np.arange(len(self._axes))
        lower_edges = self._edges[axis_indices, bins]
        upper_edges = self._edges[axis_indices, bins + 1]
        self._candidate_count = grid_search.fill_cells(
            self._rotated_blocks,
            cells,
            (upper_edges + lower_edges) / 2,
            (upper_edges - lower_edges) / 2,
            compute_relative_tolerance(len(self._axes)),
            self._cell_ranges,
            self._candidates,
            self._candidate_count,
        )


def _choose_bin_counts(spreads: np.ndarray, cell_count: float) -> np.ndarray:
    """Return the number of bins along each axis, for about `cell_count` cells that are as near to cubes as possible."""
    bin_widths = spreads[:, None] / np.arange(1, _MAX_BINS_PER_AXIS)
    # Each step adds a bin to the axis whose bins are widest.
    step_axes, previous_counts = np.divmod(np.argsort(-bin_widths, axis=None, kind="stable"), _MAX_BINS_PER_AXIS - 1)
    log_cell_counts = np.cumsum(np.log1p(1 / (previous_counts + 1)))
    added_counts = np.bincount(step_axes[log_cell_counts <= np.log(cell_count)], minlength=len(spreads))
    return added_counts + 1


def _compute_edges(coordinates: np.ndarray, bin_counts: np.ndarray) -> np.ndarray:
    """Return the bin edges of each axis, one axis per row. Bins are narrower where `coordinates` are dense."""
    edges = np.zeros((len(bin_counts), max(bin_counts) + 1), np.float32)
    # Along an axis without variance, the coordinates are rounding errors.
    rounding_margin = compute_relative_tolerance(len(bin_counts)) * np.abs(coordinates).max()
    for axis, values in enumerate(np.sort(coordinates.T, axis=1)):
        fractions = np.linspace(_TAIL_FRACTION, 1 - _TAIL_FRACTION, bin_counts[axis] + 1)
        quantiles = values[(fractions * (len(values) - 1)).astype(np.intp)]
        margin = _MARGIN_FRACTION * (quantiles[-1] - quantiles[0]) + rounding_margin
        quantiles[0] -= margin
        quantiles[-1] += margin
        edges[axis, : len(quantiles)] = quantiles
    return edges
