"""Inline kernels that the pruned searches share. `scores[row]` (n_blocks, LANE_COUNT) holds one value per neuron."""

import numpy as np

from somstream.models.kernels.simd import (
    LANE_COUNT,
    broadcast,
    compile_inline_kernel,
    find_first_lane,
    load_vector,
    mask_less_equal,
    minimum,
    reduce_max,
)

# Covers the absolute error of squares that underflow float32.
UNDERFLOW_TOLERANCE = 1e-30


def compute_relative_tolerance(feature_count: int) -> float:
    """Return four times the worst-case relative rounding error of a float32 sum of `feature_count` products."""
    return 2.0**-22 * (feature_count + 16)


@compile_inline_kernel
def find_lowest_score(scores: np.ndarray, row: int) -> tuple[int, float]:
    """Return a neuron with the lowest score, and that score."""
    lane_minima = broadcast(np.inf)
    for block in range(scores.shape[1]):
        lane_minima = minimum(load_vector(scores, row, block), lane_minima)
    lowest_score = -reduce_max(0 - lane_minima)
    lane = find_first_lane(mask_less_equal(lane_minima, lowest_score))
    lowest_block = 0
    for block in range(scores.shape[1]):
        lowest_block = block if scores[row, block, lane] == lowest_score else lowest_block
    return lowest_block * LANE_COUNT + lane, lowest_score


@compile_inline_kernel
def collect_candidates(scores: np.ndarray, row: int, max_score: float, masks: np.ndarray, neurons: np.ndarray) -> int:
    """Write the neurons that score at most `max_score` to `neurons`, in ascending order, and return their number.

    `masks` (n_blocks, 2) is scratch space. Listing the non-empty blocks first avoids an unpredictable branch per block.
    """
    mask_count = 0
    for block in range(scores.shape[1]):
        mask = mask_less_equal(load_vector(scores, row, block), max_score)
        masks[np.uint64(mask_count), 0] = mask
        masks[np.uint64(mask_count), 1] = block * LANE_COUNT
        mask_count += mask != 0
    candidate_count = 0
    index = 0
    while index < mask_count:
        mask = masks[np.uint64(index), 0]
        neurons[np.uint64(candidate_count)] = masks[np.uint64(index), 1] + find_first_lane(mask)
        candidate_count += 1
        mask &= mask - 1
        masks[np.uint64(index), 0] = mask
        index += mask == 0
    return candidate_count
