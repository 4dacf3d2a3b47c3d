"""Search for the best-matching unit (BMU), also called the winner.

NaN features are excluded from the distance, ties go to the lower neuron index, and all kernels give bit-identical
results. A *score* orders neurons as the distance does: it is the squared distance for the Euclidean metric, and the
distance itself otherwise. The dot-product metric uses the Euclidean search, since its vectors have unit length.
"""

import numpy as np

from somstream.models.kernels import memory_layout as layout
from somstream.models.kernels.simd import (
    LANE_COUNT,
    Vector,
    broadcast,
    compile_entry_kernel,
    compile_inline_kernel,
    enumerate_lanes,
    get_block_and_lane,
    load_vector,
    maximum,
    minimum,
    multiply_add,
    reduce_min,
    reduce_min_where,
    reduce_sum,
    select_if_less,
    sqrt,
    store_vector,
)

# Up to this many rows are searched one at a time instead of as a tile, as are rows with a missing value.
_MAX_UNTILED_ROWS = 8

# Rows of the buffer through which `find_winners` reads single lanes.
_WINNER_ROW = 0
_DISTANCE_ROW = 1
_UNTILED_MARKER_ROW = 2


@compile_inline_kernel
def _is_score_squared(metric: int) -> bool:
    return metric != layout.MANHATTAN and metric != layout.CHEBYSHEV


@compile_inline_kernel
def _accumulate_scores(scores: Vector, differences: Vector, metric: int) -> Vector:
    if _is_score_squared(metric):
        return multiply_add(differences, differences, scores)
    if metric == layout.MANHATTAN:
        return scores + abs(differences)
    return maximum(scores, abs(differences))


@compile_inline_kernel
def compute_block_scores(neuron_blocks: np.ndarray, block: int, Z: np.ndarray, row: int, metric: int) -> Vector:
    """Return the scores of sample `Z[row]` for one block of neurons. Unused lanes are infinite."""
    feature_count = Z.shape[1]
    scores = load_vector(neuron_blocks, block, feature_count + layout.PADDING_DISTANCE)
    for feature in range(feature_count):
        value = Z[row, feature]
        if not np.isnan(value):
            scores = _accumulate_scores(scores, value - load_vector(neuron_blocks, block, feature), metric)
    return scores


@compile_inline_kernel
def is_row_empty(Z: np.ndarray, row: int) -> bool:
    """Return whether every feature of `Z[row]` is NaN."""
    feature = 0
    while feature < Z.shape[1] and np.isnan(Z[row, feature]):
        feature += 1
    return feature == Z.shape[1]


@compile_inline_kernel
def find_row_winner(
    neuron_blocks: np.ndarray, Z: np.ndarray, row: int, metric: int, excluded_neuron: int
) -> tuple[int, float]:
    """Return the neuron nearest to `Z[row]` and its distance. An `excluded_neuron` of -1 excludes none."""
    best_scores = broadcast(np.inf)
    best_block_starts = broadcast(0)
    for block in range(len(neuron_blocks)):
        scores = compute_block_scores(neuron_blocks, block, Z, row, metric)
        if excluded_neuron >= 0:
            offsets_from_excluded = abs(enumerate_lanes(block * LANE_COUNT - excluded_neuron))
            scores = select_if_less(offsets_from_excluded, 0.5, np.inf, scores)
        best_block_starts = select_if_less(scores, best_scores, block * LANE_COUNT, best_block_starts)
        best_scores = minimum(scores, best_scores)
    best_score = reduce_min(best_scores)
    winner = int(reduce_min_where(enumerate_lanes(best_block_starts), best_scores, best_score))
    distance = np.sqrt(best_score) if _is_score_squared(metric) else best_score
    return winner, distance


@compile_inline_kernel
def _find_tile_winners(
    neuron_blocks: np.ndarray, neuron_count: int, tile: np.ndarray, metric: int
) -> tuple[Vector, Vector]:
    """Return the winners and their distances for `tile`, which holds one sample per lane.

    Each pass scores two neurons, which share the loads from `tile`. If `neuron_count` is odd, the last is scored twice.
    """
    best_scores = broadcast(np.inf)
    winners = broadcast(0)
    for first_neuron in range(0, neuron_count, 2):
        second_neuron = min(first_neuron + 1, neuron_count - 1)
        block, first_lane = get_block_and_lane(first_neuron)
        _, second_lane = get_block_and_lane(second_neuron)
        first_scores = broadcast(0)
        second_scores = broadcast(0)
        for feature in range(tile.shape[1]):
            values = load_vector(tile, 0, feature)
            first_differences = values - neuron_blocks[block, feature, first_lane]
            first_scores = _accumulate_scores(first_scores, first_differences, metric)
            second_differences = values - neuron_blocks[block, feature, second_lane]
            second_scores = _accumulate_scores(second_scores, second_differences, metric)
        pair_scores = minimum(second_scores, first_scores)
        pair_winners = select_if_less(second_scores, first_scores, second_neuron, first_neuron)
        winners = select_if_less(pair_scores, best_scores, pair_winners, winners)
        best_scores = minimum(pair_scores, best_scores)
    distances = sqrt(best_scores) if _is_score_squared(metric) else best_scores
    return winners, distances


@compile_inline_kernel
def fill_tile(tile: np.ndarray, rows: np.ndarray) -> Vector:
    """Transpose `rows` into the lanes of `tile`. Return NaN in the lanes with a missing value, and 0 in the others."""
    missing_markers = broadcast(0)
    for feature in range(rows.shape[1]):
        for lane in range(len(rows)):
            tile[0, feature, lane] = rows[lane, feature]
    for feature in range(rows.shape[1]):
        missing_markers = multiply_add(load_vector(tile, 0, feature), 0, missing_markers)
    return missing_markers


@compile_entry_kernel
def find_winners(
    neuron_blocks: np.ndarray, neuron_count: int, Z: np.ndarray, metric: int, winners: np.ndarray, distances: np.ndarray
) -> None:
    """Write each row's winner to `winners` and its distance to `distances`: -1 and NaN for an all-NaN row."""
    tile = np.zeros((1, Z.shape[1], LANE_COUNT), np.float32)
    lane_buffer = np.empty((1, 3, LANE_COUNT), np.float32)
    for start in range(0, len(Z), LANE_COUNT):
        rows = Z[start : start + LANE_COUNT]
        row_winners = winners[start:]
        row_distances = distances[start:]

        # NaN marks the rows that are searched one at a time.
        untiled_markers = fill_tile(tile, rows) if len(rows) > _MAX_UNTILED_ROWS else broadcast(np.nan)
        store_vector(lane_buffer, 0, _UNTILED_MARKER_ROW, untiled_markers)

        has_tiled_rows = reduce_min(abs(untiled_markers)) == 0
        if has_tiled_rows:
            if _is_score_squared(metric):
                # With a constant metric, the compiler removes the branch on the metric from the inner loop.
                euclidean = np.int64(layout.EUCLIDEAN)
                tile_winners, tile_distances = _find_tile_winners(neuron_blocks, neuron_count, tile, euclidean)
            else:
                tile_winners, tile_distances = _find_tile_winners(neuron_blocks, neuron_count, tile, metric)
            store_vector(lane_buffer, 0, _WINNER_ROW, tile_winners)
            store_vector(lane_buffer, 0, _DISTANCE_ROW, tile_distances)
            for lane in range(len(rows)):
                row_winners[lane] = int(lane_buffer[0, _WINNER_ROW, lane])
                row_distances[lane] = lane_buffer[0, _DISTANCE_ROW, lane]

        has_untiled_rows = np.isnan(reduce_sum(untiled_markers))
        if has_untiled_rows:
            for lane in range(len(rows)):
                if is_row_empty(rows, lane):
                    row_winners[lane] = -1
                    row_distances[lane] = np.nan
                elif np.isnan(lane_buffer[0, _UNTILED_MARKER_ROW, lane]):
                    winner, distance = find_row_winner(neuron_blocks, rows, lane, metric, np.int64(-1))
                    row_winners[lane] = winner
                    row_distances[lane] = distance


@compile_entry_kernel
def find_second_nearest(neuron_blocks: np.ndarray, Z: np.ndarray, metric: int, winners: np.ndarray) -> np.ndarray:
    """Return each row's nearest neuron other than its winner."""
    second_nearest = np.empty(len(Z), np.int64)
    for row in range(len(Z)):
        second_nearest[row] = find_row_winner(neuron_blocks, Z, row, metric, winners[row])[0]
    return second_nearest


@compile_entry_kernel
def compute_all_distances(neuron_blocks: np.ndarray, Z: np.ndarray, metric: int) -> np.ndarray:
    """Return distances of shape (n_samples, n_blocks, LANE_COUNT), which are NaN for an all-NaN row."""
    distances = np.empty((len(Z), len(neuron_blocks), LANE_COUNT), np.float32)
    for row in range(len(Z)):
        for block in range(len(neuron_blocks)):
            if is_row_empty(Z, row):
                scores = broadcast(np.nan)
            else:
                scores = compute_block_scores(neuron_blocks, block, Z, row, metric)
            store_vector(distances, row, block, sqrt(scores) if _is_score_squared(metric) else scores)
    return distances
