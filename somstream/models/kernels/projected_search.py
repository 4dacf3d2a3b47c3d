"""An exact Euclidean search for many features, which scores only the neurons that a lower bound cannot exclude.

With p and q the coordinates of a sample x and a neuron w on some orthonormal axes, and r and s the lengths of what the
axes leave out, |x − w|² ≥ |x|² + |w|² − 2 p·q − 2 r s. The bound is tight if the axes span most of the weights.

`bound_blocks` (n_blocks, n_axes + 2, SHORT_LANE_COUNT) holds −2 q, −2 s and |w|² of each neuron, so the bound less |x|²
is the dot product with a sample's *terms*: p, r and 1. `padded_weights` (n_neurons, n_feature_blocks, LANE_COUNT) holds
each neuron's weights, padded with zeros.

Every comparison allows for rounding, and `bmu_search` scores near ties, so the results are bit-identical to those of
the exhaustive search.
"""

import numpy as np

from somstream.models.kernels import memory_layout as layout
from somstream.models.kernels.bmu_search import compute_block_scores
from somstream.models.kernels.candidates import UNDERFLOW_TOLERANCE, collect_candidates, find_lowest_score
from somstream.models.kernels.simd import (
    LANE_COUNT,
    SHORT_LANE_COUNT,
    broadcast,
    broadcast_short,
    compile_entry_kernel,
    compile_inline_kernel,
    enumerate_lanes,
    get_block_and_lane,
    load_short_vector,
    load_vector,
    multiply_add,
    reduce_sum,
    select_if_less,
    sqrt,
    store_vector,
)

# This many rows share each block of a matrix while it is in the L1 cache.
_BATCH_ROW_COUNT = 8


@compile_inline_kernel
def _multiply_rows(rows: np.ndarray, matrix_blocks: np.ndarray, products: np.ndarray) -> None:
    """Set `products[row, block]` to the sum over `index` of `rows[row, index] × matrix_blocks[block, index]`.

    Blocks are short vectors, so that the sums of four rows fit in registers. `len(rows)` is a multiple of 4.
    """
    for block in range(len(matrix_blocks)):
        for quartet in range(len(rows) // 4):
            row = 4 * quartet
            first_sums = second_sums = third_sums = fourth_sums = broadcast_short(0)
            for index in range(matrix_blocks.shape[1]):
                factors = load_short_vector(matrix_blocks, block, index)
                first_sums = multiply_add(factors, rows[row, index], first_sums)
                second_sums = multiply_add(factors, rows[row + 1, index], second_sums)
                third_sums = multiply_add(factors, rows[row + 2, index], third_sums)
                fourth_sums = multiply_add(factors, rows[row + 3, index], fourth_sums)
            store_vector(products, row, block, first_sums)
            store_vector(products, row + 1, block, second_sums)
            store_vector(products, row + 2, block, third_sums)
            store_vector(products, row + 3, block, fourth_sums)


@compile_inline_kernel
def _sum_squares(vectors: np.ndarray, row: int, value_count: int) -> float:
    """Return the sum of squares of the first `value_count` values of `vectors[row]`."""
    sums = broadcast(0)
    for block in range((value_count + LANE_COUNT - 1) // LANE_COUNT):
        values = select_if_less(
            enumerate_lanes(0), value_count - block * LANE_COUNT, load_vector(vectors, row, block), 0
        )
        sums = multiply_add(values, values, sums)
    return reduce_sum(sums)


@compile_inline_kernel
def _estimate_score(padded_rows: np.ndarray, row: int, padded_weights: np.ndarray, neuron: int) -> float:
    """Return the squared distance, summed in another order than in `bmu_search`."""
    sums = broadcast(0)
    for block in range(padded_rows.shape[1]):
        differences = load_vector(padded_rows, row, block) - load_vector(padded_weights, neuron, block)
        sums = multiply_add(differences, differences, sums)
    return reduce_sum(sums)


@compile_inline_kernel
def _compute_score(neuron_blocks: np.ndarray, Z: np.ndarray, row: int, neuron: int) -> float:
    block, lane = get_block_and_lane(neuron)
    scores = compute_block_scores(neuron_blocks, block, Z, row, np.int64(layout.EUCLIDEAN))
    return reduce_sum(select_if_less(abs(enumerate_lanes(-lane)), 0.5, scores, 0))


@compile_entry_kernel
def find_projected_winners(
    neuron_blocks: np.ndarray,
    padded_weights: np.ndarray,
    axis_blocks: np.ndarray,
    bound_blocks: np.ndarray,
    Z: np.ndarray,
    tolerance: float,
    winners: np.ndarray,
) -> int:
    """Write each row's winner to `winners`, or -1 for a row with a NaN. Return the number of candidates.

    `axis_blocks` (n_axis_blocks, n_features, SHORT_LANE_COUNT) holds one axis per lane. If it is empty, the axes are
    the features.
    """
    feature_count = Z.shape[1]
    axis_count = bound_blocks.shape[1] - 2
    padded_rows = np.zeros((_BATCH_ROW_COUNT, padded_weights.shape[1], LANE_COUNT), np.float32)
    terms = np.zeros((_BATCH_ROW_COUNT, (axis_count + 1) // LANE_COUNT + 1, LANE_COUNT), np.float32)
    flat_rows = padded_rows.reshape(_BATCH_ROW_COUNT, -1)
    flat_terms = terms.reshape(_BATCH_ROW_COUNT, -1)
    short_terms = terms.reshape(_BATCH_ROW_COUNT, -1, SHORT_LANE_COUNT)
    bounds = np.full((_BATCH_ROW_COUNT, len(neuron_blocks), LANE_COUNT), np.inf, np.float32)
    short_bounds = bounds.reshape(_BATCH_ROW_COUNT, -1, SHORT_LANE_COUNT)
    squared_norms = np.empty(_BATCH_ROW_COUNT, np.float32)
    first_scores = np.empty(_BATCH_ROW_COUNT, np.float32)
    masks = np.empty((len(neuron_blocks), 2), np.int64)
    neurons = np.empty(len(neuron_blocks) * LANE_COUNT, np.int64)
    total_candidate_count = 0
    for start in range(0, len(Z), _BATCH_ROW_COUNT):
        rows = Z[start : start + _BATCH_ROW_COUNT]
        batch_winners = winners[start:]
        for row in range(len(rows)):
            for feature in range(feature_count):
                flat_rows[row, feature] = rows[row, feature]

        _multiply_rows(flat_rows, axis_blocks, short_terms)
        for row in range(len(rows)):
            if len(axis_blocks) == 0:
                for block in range(padded_rows.shape[1]):
                    store_vector(terms, row, block, load_vector(padded_rows, row, block))
            squared_norm = _sum_squares(padded_rows, row, feature_count)
            squared_residual = squared_norm * (1 + tolerance) - _sum_squares(terms, row, axis_count)
            squared_norms[row] = squared_norm
            flat_terms[row, axis_count] = np.sqrt(np.float32(abs(squared_residual)))
            flat_terms[row, axis_count + 1] = 1
        _multiply_rows(flat_terms, bound_blocks, short_bounds)

        # The neuron with the lowest bound is the first guess.
        for row in range(len(rows)):
            batch_winners[row] = -1
            if not np.isnan(squared_norms[row]):
                batch_winners[row] = find_lowest_score(bounds, row)[0]
        for row in range(len(rows)):
            first_scores[row] = _estimate_score(padded_rows, row, padded_weights, max(batch_winners[row], 0))

        for row in range(len(rows)):
            first_guess = batch_winners[row]
            best_score = first_scores[row]
            max_bound = best_score * (1 + tolerance) - squared_norms[row] * (1 - tolerance) + UNDERFLOW_TOLERANCE
            candidate_count = collect_candidates(bounds, row, max_bound, masks, neurons)
            total_candidate_count += candidate_count
            if candidate_count <= 1:
                continue
            winner = first_guess
            for index in range(candidate_count):
                neuron = neurons[index]
                score = _estimate_score(padded_rows, row, padded_weights, neuron)
                is_better = score < best_score
                is_near_tie = abs(score - best_score) <= tolerance * best_score + UNDERFLOW_TOLERANCE
                if is_near_tie & (neuron != winner):
                    margin = _compute_score(neuron_blocks, rows, row, winner)
                    margin -= _compute_score(neuron_blocks, rows, row, neuron)
                    is_better = margin > 0 or (margin == 0 and neuron < winner)
                winner = neuron if is_better else winner
                best_score = score if is_better else best_score
            batch_winners[row] = winner
    return total_candidate_count


@compile_entry_kernel
def compute_winner_distances(
    padded_weights: np.ndarray, Z: np.ndarray, winners: np.ndarray, distances: np.ndarray
) -> None:
    """Write each row's distance from its winner to `distances`, summing in the same order as `bmu_search`."""
    weights = padded_weights.reshape(len(padded_weights), -1)
    tile = np.zeros((1, Z.shape[1], LANE_COUNT), np.float32)
    for start in range(0, len(Z), LANE_COUNT):
        rows = Z[start : start + LANE_COUNT]
        for lane in range(len(rows)):
            winner = max(winners[start + lane], 0)
            for feature in range(Z.shape[1]):
                tile[0, feature, lane] = rows[lane, feature] - weights[winner, feature]
        scores = broadcast(0)
        for feature in range(Z.shape[1]):
            differences = load_vector(tile, 0, feature)
            scores = multiply_add(differences, differences, scores)
        store_vector(tile, 0, 0, sqrt(scores))
        for lane in range(len(rows)):
            distances[start + lane] = tile[0, 0, lane]
