"""An index for many features, which bounds each distance from a few principal coordinates."""

import numpy as np

from somstream.models.codebook import Codebook
from somstream.models.kernels import projected_search
from somstream.models.kernels.candidates import compute_relative_tolerance
from somstream.models.kernels.simd import LANE_COUNT, SHORT_LANE_COUNT, allocate_blocks
from somstream.models.principal_axes import compute_principal_axes

_AXIS_COUNTS = (4, 8, 12, 16, 24, 32, 48, 64)


class ProjectionIndex:
    """An index with the number of axes that is cheapest for the encoded `sample_rows`, which have no NaN."""

    _axis_blocks: np.ndarray
    _bound_blocks: np.ndarray

    def __init__(self, codebook: Codebook, sample_rows: np.ndarray) -> None:
        neuron_count = codebook.lattice.size
        feature_count = codebook.feature_count
        weights = codebook.weights
        self._neuron_blocks = codebook.neuron_blocks.copy()
        self._tolerance = compute_relative_tolerance(feature_count)
        feature_block_count = (feature_count + LANE_COUNT - 1) // LANE_COUNT
        self._padded_weights = allocate_blocks(neuron_count * LANE_COUNT, feature_block_count)
        self._padded_weights.reshape(neuron_count, -1)[:, :feature_count] = weights
        self._squared_norms = np.einsum("nf,nf->n", weights, weights, dtype=np.float64)

        max_axis_count = min(_AXIS_COUNTS[-1], feature_count // 2, neuron_count // 2)
        axes = compute_principal_axes(weights, max_axis_count).astype(np.float32)
        coordinates = weights @ axes.T

        # Without axes, the bound is the distance itself. That is the fastest method for isotropic data.
        best_cost = self._compute_cost(axis_lane_count=0, term_count=feature_count + 2, candidate_count=1)
        best_axis_count = 0
        # From more axes to fewer, the cost falls until the number of candidates starts to dominate it.
        for axis_count in reversed([count for count in _AXIS_COUNTS if count <= max_axis_count]):
            self._set_axes(axes[:axis_count], coordinates[:, :axis_count])
            cost = self.estimate_cost(sample_rows)
            if cost < best_cost:
                best_cost = cost
                best_axis_count = axis_count
            elif cost > 2 * self._compute_cost(*self._get_block_sizes(), candidate_count=1):
                break
        self._set_axes(axes[:best_axis_count], coordinates[:, :best_axis_count] if best_axis_count else weights)

    @staticmethod
    def estimate_total_cost(row_count: int, neuron_count: int, feature_count: int) -> float:
        """Return the cost of building an index and searching `row_count` typical rows."""
        build_cost = 1e8 + (500 * neuron_count + 300_000) * feature_count
        return build_cost + row_count * (1500 + 22 * neuron_count + 20 * feature_count)

    def estimate_cost(self, Z: np.ndarray) -> float:
        """Return the cost per row of searching rows like `Z`."""
        return self._compute_cost(*self._get_block_sizes(), self._find_winners(Z, np.empty(len(Z), np.int64)) / len(Z))

    def find_nearest(self, Z: np.ndarray, winners: np.ndarray, distances: np.ndarray) -> None:
        """Write the winners and, unless `distances` is empty, the distances. -1 marks a row that was not searched."""
        self._find_winners(Z, winners)
        if len(distances):
            projected_search.compute_winner_distances(self._padded_weights, Z, winners, distances)

    def _find_winners(self, Z: np.ndarray, winners: np.ndarray) -> int:
        return projected_search.find_projected_winners(
            self._neuron_blocks,
            self._padded_weights,
            self._axis_blocks,
            self._bound_blocks,
            Z,
            self._tolerance,
            winners,
        )

    def _get_block_sizes(self) -> tuple[int, int]:
        """Return the number of lanes that the axes occupy, and the number of terms in a bound."""
        return len(self._axis_blocks) * SHORT_LANE_COUNT, self._bound_blocks.shape[1]

    def _compute_cost(self, axis_lane_count: int, term_count: int, candidate_count: float) -> float:
        neuron_count = len(self._padded_weights)
        padded_feature_count = self._padded_weights[0].size
        bound_cost = (term_count + 14) * neuron_count
        candidate_cost = 150 + 3 * padded_feature_count
        return 1200 + axis_lane_count * padded_feature_count + bound_cost + candidate_count * candidate_cost

    def _set_axes(self, axes: np.ndarray, coordinates: np.ndarray) -> None:
        """Use the orthonormal `axes` (n_axes, n_features), on which the neurons have the given `coordinates`."""
        projected_norms = np.einsum("na,na->n", coordinates, coordinates, dtype=np.float64)
        residuals = np.sqrt(np.abs(self._squared_norms * (1 + self._tolerance) - projected_norms))
        constant_terms = self._squared_norms * (1 - self._tolerance)
        self._axis_blocks = _pack_short_blocks(axes)
        self._bound_blocks = _pack_short_blocks(np.c_[-2 * coordinates, -2 * residuals, constant_terms])
        self._bound_blocks[-1, -1, (len(coordinates) - 1) % SHORT_LANE_COUNT + 1 :] = np.inf


def _pack_short_blocks(matrix: np.ndarray) -> np.ndarray:
    """Return blocks (n_blocks, n_columns, SHORT_LANE_COUNT) with one row of `matrix` per lane, padded with zeros."""
    blocks = allocate_blocks(len(matrix), matrix.shape[1], SHORT_LANE_COUNT)
    block_indices, lanes = np.divmod(np.arange(len(matrix)), SHORT_LANE_COUNT)
    blocks[block_indices, :, lanes] = matrix
    return blocks
