"""The batch map: each neuron moves to the mean of the samples, weighted by its neighborhood of their winners.

The update needs only the sum and the mass (total sample weight) of each winner's samples. A mini-batch update moves
each neuron part of the way, approximately as far as the same samples would under the online rule.

An empty `sample_weights` array means a weight of 1 for every row.
"""

import numpy as np

from somstream.models.kernels import memory_layout as layout
from somstream.models.kernels.neighborhood import (
    compute_max_index_offset,
    compute_neighborhood,
    evaluate_schedule,
    record_step,
)
from somstream.models.kernels.simd import (
    LANE_COUNT,
    Vector,
    broadcast,
    compile_entry_kernel,
    compile_inline_kernel,
    compute_exp2_negative,
    load_vector,
    minimum,
    multiply_add,
    select_if_less,
    store_vector,
)
from somstream.models.kernels.som_update import normalize_block_weights


@compile_entry_kernel
def sum_by_winner(
    Z: np.ndarray, sample_weights: np.ndarray, winners: np.ndarray, neuron_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Group the rows by winner. Return each group's neuron, in ascending order, its weighted sum and its mass.

    The masses have one column per feature if any value is missing, and a single column otherwise.
    """
    is_winner = np.zeros(neuron_count, np.bool_)
    for winner in winners:
        if winner >= 0:
            is_winner[winner] = True
    group_by_neuron = np.empty(neuron_count, np.int64)
    group_neurons = np.empty(neuron_count, np.int64)
    group_count = 0
    for neuron in range(neuron_count):
        if is_winner[neuron]:
            group_neurons[group_count] = neuron
            group_by_neuron[neuron] = group_count
            group_count += 1

    missing_count = 0
    for value in Z.reshape(-1):
        missing_count += np.isnan(value)

    sums = np.zeros((group_count, Z.shape[1]))
    masses = np.zeros((group_count, Z.shape[1] if missing_count else 1))
    for row in range(len(Z)):
        if winners[row] >= 0:
            group = group_by_neuron[winners[row]]
            sample_weight = sample_weights[row] if len(sample_weights) else 1.0
            for feature in range(Z.shape[1]):
                sums[group, feature] += 0.0 if np.isnan(Z[row, feature]) else sample_weight * Z[row, feature]
            for feature in range(masses.shape[1]):
                masses[group, feature] += 0.0 if np.isnan(Z[row, feature]) else sample_weight
    return group_neurons[:group_count], sums.astype(np.float32), masses.astype(np.float32)


@compile_inline_kernel
def _sum_column_pair(
    neighborhoods: np.ndarray,
    values: np.ndarray,
    start_group: int,
    stop_group: int,
    first_column: int,
    second_column: int,
) -> tuple[Vector, Vector]:
    """Sum two columns of `values` over a range of groups, weighted by each group's neighborhood over one block."""
    first_sums = broadcast(0)
    second_sums = broadcast(0)
    for group in range(start_group, stop_group):
        neighborhood = load_vector(neighborhoods, 0, group)
        first_sums = multiply_add(neighborhood, values[group, first_column], first_sums)
        second_sums = multiply_add(neighborhood, values[group, second_column], second_sums)
    return first_sums, second_sums


@compile_inline_kernel
def _compute_step_sizes(masses: Vector, rate: float) -> Vector:
    """Return the factor on Σ h (x − w) that moves a neuron the fraction 1 − exp(−rate × mass) of the way."""
    exponents = minimum(masses * rate, 40)
    fractions = 1 - compute_exp2_negative(exponents / np.log(2))
    # For a small exponent the subtraction above loses precision, and fraction / mass tends to `rate`.
    step_sizes = select_if_less(exponents, 1e-3, rate, fractions / masses)
    return select_if_less(0, masses, step_sizes, 0)


@compile_inline_kernel
def _update_feature_weights(
    neuron_blocks: np.ndarray, block: int, feature: int, sums: Vector, masses: Vector, step_sizes: Vector
) -> None:
    weights = load_vector(neuron_blocks, block, feature)
    store_vector(neuron_blocks, block, feature, multiply_add(step_sizes, sums - masses * weights, weights))


@compile_entry_kernel
def apply_batch_update(
    neuron_blocks: np.ndarray,
    parameters: np.ndarray,
    group_neurons: np.ndarray,
    sums: np.ndarray,
    masses: np.ndarray,
    sigma: float,
    rate: float,
) -> None:
    """Update the weights from the result of `sum_by_winner`."""
    feature_count = sums.shape[1]
    group_count = len(group_neurons)
    max_offset = compute_max_index_offset(parameters, sigma)
    neighborhoods = np.empty((1, group_count, LANE_COUNT), np.float32)

    # A sliding window over the groups whose neighborhood overlaps the current block.
    start_group = 0
    stop_group = 0
    for block in range(len(neuron_blocks)):
        while start_group < group_count and group_neurons[start_group] < block * LANE_COUNT - max_offset:
            start_group += 1
        while stop_group < group_count and group_neurons[stop_group] < (block + 1) * LANE_COUNT + max_offset:
            stop_group += 1
        for group in range(start_group, stop_group):
            neighborhood = compute_neighborhood(neuron_blocks, block, group_neurons[group], sigma, parameters)
            store_vector(neighborhoods, 0, group, neighborhood)

        # Features are updated in pairs, which share the loads from `neighborhoods`. If `masses` has a single column,
        # the masses and step sizes of the first pair apply to all pairs.
        first_masses = broadcast(0)
        second_masses = broadcast(0)
        first_steps = broadcast(0)
        second_steps = broadcast(0)
        for first_feature in range(0, feature_count, 2):
            second_feature = min(first_feature + 1, feature_count - 1)
            if first_feature < masses.shape[1]:
                second_mass_column = min(second_feature, masses.shape[1] - 1)
                first_masses, second_masses = _sum_column_pair(
                    neighborhoods, masses, start_group, stop_group, first_feature, second_mass_column
                )
                first_steps = _compute_step_sizes(first_masses, rate)
                second_steps = _compute_step_sizes(second_masses, rate)
            first_sums, second_sums = _sum_column_pair(
                neighborhoods, sums, start_group, stop_group, first_feature, second_feature
            )
            _update_feature_weights(neuron_blocks, block, first_feature, first_sums, first_masses, first_steps)
            if second_feature > first_feature:
                _update_feature_weights(neuron_blocks, block, second_feature, second_sums, second_masses, second_steps)
        if parameters[layout.DISTANCE] == layout.DOT:
            normalize_block_weights(neuron_blocks, block)


@compile_entry_kernel
def advance_schedule(parameters: np.ndarray, distances: np.ndarray, sample_weights: np.ndarray) -> tuple[float, float]:
    """Record one step per sample of a mini-batch. Return the neighborhood width and learning rate at its start."""
    sigma, rate = evaluate_schedule(parameters)
    for row in range(len(distances)):
        if not np.isnan(distances[row]) and (len(sample_weights) == 0 or sample_weights[row] > 0):
            record_step(parameters, np.float64(distances[row]))
    return sigma, rate
