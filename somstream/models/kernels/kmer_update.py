"""Van Hulle's kernel-based maximum entropy rule (kMER).

A neuron is active when the sample lies within its radius. Weights move by the sign of each difference, and radii
converge to where each neuron is active for a fraction ρ/N of the samples. Step sizes are proportional to running
spreads, so the rule is independent of the unit of the data.
"""

import numpy as np

from somstream.models.kernels import memory_layout as layout
from somstream.models.kernels.bmu_search import compute_block_scores
from somstream.models.kernels.neighborhood import compute_neighborhood, evaluate_schedule
from somstream.models.kernels.simd import (
    LANE_COUNT,
    Vector,
    broadcast,
    compile_inline_kernel,
    enumerate_lanes,
    find_first_lane,
    load_vector,
    mask_less_equal,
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

# Running spreads are exponential moving averages with this time constant.
_SPREAD_WINDOW_SAMPLES = 500
# A deviation is clipped to this multiple of the running spread before it is averaged.
_MAX_DEVIATION_SPREADS = 5.0
# The time constant of the activation rate spans this many expected activations.
_RATE_WINDOW_ACTIVATIONS = 100


@compile_inline_kernel
def compute_activations(neuron_blocks: np.ndarray, Z: np.ndarray, row: int) -> tuple[int, float, float]:
    """Store each neuron's distance to `Z[row]` in its LATEST_DISTANCE row.

    Return the winner, its distance, and the number of active neurons.
    """
    feature_count = Z.shape[1]
    present_count = 0
    for feature in range(feature_count):
        present_count += not np.isnan(Z[row, feature])
    best_scores = broadcast(np.inf)
    best_neurons = broadcast(0)
    active_counts = broadcast(0)
    for block in range(len(neuron_blocks)):
        scores = compute_block_scores(neuron_blocks, block, Z, row, np.int64(layout.EUCLIDEAN))
        best_neurons = select_if_less(scores, best_scores, enumerate_lanes(block * LANE_COUNT), best_neurons)
        best_scores = minimum(scores, best_scores)
        # A radius spans all features, so a distance over a subset of them is scaled up to match.
        distances = sqrt(scores * (feature_count / present_count))
        store_vector(neuron_blocks, block, feature_count + layout.LATEST_DISTANCE, distances)
        radii = load_vector(neuron_blocks, block, feature_count + layout.RADIUS)
        active_counts = active_counts + select_if_less(distances, radii, 1, 0)
    best_score = reduce_min(best_scores)
    winner = int(reduce_min_where(best_neurons, best_scores, best_score))
    return winner, np.sqrt(best_score), reduce_sum(active_counts)


@compile_inline_kernel
def _get_block_activations(neuron_blocks: np.ndarray, block: int) -> Vector:
    """Return 1 for each neuron that the latest sample activated, and 0 for the others."""
    feature_count = neuron_blocks.shape[1] - layout.NEURON_ROW_COUNT
    distances = load_vector(neuron_blocks, block, feature_count + layout.LATEST_DISTANCE)
    radii = load_vector(neuron_blocks, block, feature_count + layout.RADIUS)
    return select_if_less(distances, radii, 1, 0)


@compile_inline_kernel
def _compute_neighborhood_weights(
    neuron_blocks: np.ndarray, block: int, winner: int, sigma: float, parameters: np.ndarray
) -> Vector:
    """Return each neuron's update weight, before division by the number of active neurons."""
    if parameters[layout.RULE] == layout.KMER_OPTIMIZED:
        activations = _get_block_activations(neuron_blocks, block)
        return maximum(activations, compute_neighborhood(neuron_blocks, block, winner, sigma, parameters))
    neighborhood_sums = broadcast(0)
    for active_block in range(len(neuron_blocks)):
        active_mask = mask_less_equal(1, _get_block_activations(neuron_blocks, active_block))
        while active_mask:
            neuron = active_block * LANE_COUNT + find_first_lane(active_mask)
            neighborhood_sums = neighborhood_sums + compute_neighborhood(
                neuron_blocks, block, neuron, sigma, parameters
            )
            active_mask &= active_mask - 1
    return neighborhood_sums


@compile_inline_kernel
def _update_feature_statistics(feature_statistics: np.ndarray, Z: np.ndarray, row: int) -> None:
    for feature in range(Z.shape[1]):
        deviation = Z[row, feature] - feature_statistics[layout.MEAN, feature]
        spread = feature_statistics[layout.SPREAD, feature]
        max_deviation = _MAX_DEVIATION_SPREADS * spread if spread > 0 else np.inf
        window_samples = min(feature_statistics[layout.VALUE_COUNT, feature], _SPREAD_WINDOW_SAMPLES)
        is_missing = np.isnan(deviation)
        rate = 0.0 if is_missing else 1 / window_samples
        deviation = 0.0 if is_missing else min(max(deviation, -max_deviation), max_deviation)
        feature_statistics[layout.MEAN, feature] += rate * deviation
        feature_statistics[layout.SPREAD, feature] += rate * (abs(deviation) - spread)


@compile_inline_kernel
def _update_block_radii(
    neuron_blocks: np.ndarray, output_blocks: np.ndarray, block: int, rate: float, parameters: np.ndarray
) -> Vector:
    """Add the radius updates to `output_blocks`. Return the squared difference of each activation rate from ρ/N."""
    feature_count = neuron_blocks.shape[1] - layout.NEURON_ROW_COUNT
    radius_row = feature_count + layout.RADIUS
    spread_row = feature_count + layout.RADIUS_SPREAD
    rate_row = feature_count + layout.ACTIVATION_RATE
    step_count = parameters[layout.STEP_COUNT]
    target_rate = parameters[layout.RHO] / parameters[layout.NEURON_COUNT]

    padding_distances = load_vector(neuron_blocks, block, feature_count + layout.PADDING_DISTANCE)
    is_lane_used = select_if_less(padding_distances, 1, 1, 0)
    activations = _get_block_activations(neuron_blocks, block)
    radii = load_vector(neuron_blocks, block, radius_row)
    spreads = load_vector(neuron_blocks, block, spread_row)
    activation_rates = load_vector(neuron_blocks, block, rate_row)

    # A spread that includes distances to far clusters would destabilize a small radius, so the radius bounds the step.
    step_sizes = minimum(spreads, maximum(radii, spreads * 0.05))
    directions = (1 - activations) * (target_rate / (1 - target_rate)) - activations
    radius_steps = step_sizes * directions * rate
    store_vector(output_blocks, block, radius_row, load_vector(output_blocks, block, radius_row) + radius_steps)

    distances = load_vector(neuron_blocks, block, feature_count + layout.LATEST_DISTANCE)
    deviations = select_if_less(0, is_lane_used, abs(distances - radii), 0)
    deviations = select_if_less(0, spreads, minimum(deviations, spreads * _MAX_DEVIATION_SPREADS), deviations)
    spread_window = min(step_count + 1, _SPREAD_WINDOW_SAMPLES)
    store_vector(neuron_blocks, block, spread_row, multiply_add(deviations - spreads, 1 / spread_window, spreads))

    rate_window = min(step_count + 1, _RATE_WINDOW_ACTIVATIONS / target_rate)
    activation_rates = multiply_add(activations - activation_rates, 1 / rate_window, activation_rates)
    store_vector(neuron_blocks, block, rate_row, activation_rates)
    rate_errors = activation_rates - target_rate
    return rate_errors * rate_errors * is_lane_used


@compile_inline_kernel
def apply_kmer_update(
    neuron_blocks: np.ndarray,
    output_blocks: np.ndarray,
    feature_statistics: np.ndarray,
    parameters: np.ndarray,
    Z: np.ndarray,
    row: int,
    winner: int,
    active_count: float,
    sample_weight: float,
) -> float:
    """Add the weight and radius updates for `Z[row]` to `output_blocks`. Return the RMSE of the activation rates.

    `compute_activations` must have been called for the same row.
    """
    sigma, rate = evaluate_schedule(parameters)
    rate *= sample_weight
    _update_feature_statistics(feature_statistics, Z, row)
    for block in range(len(neuron_blocks)):
        neighborhood_weights = _compute_neighborhood_weights(neuron_blocks, block, winner, sigma, parameters)
        gains = neighborhood_weights * (rate / max(active_count, 1))
        if reduce_sum(gains) > 0:
            for feature in range(Z.shape[1]):
                value = Z[row, feature]
                if not np.isnan(value):
                    weights = load_vector(neuron_blocks, block, feature)
                    signs = select_if_less(weights, value, 1, select_if_less(value, weights, -1, 0))
                    step_sizes = gains * feature_statistics[layout.SPREAD, feature]
                    output_weights = load_vector(output_blocks, block, feature)
                    store_vector(output_blocks, block, feature, multiply_add(step_sizes, signs, output_weights))
    squared_errors = broadcast(0)
    for block in range(len(neuron_blocks)):
        squared_errors = squared_errors + _update_block_radii(neuron_blocks, output_blocks, block, rate, parameters)
    return np.sqrt(reduce_sum(squared_errors) / parameters[layout.NEURON_COUNT])
