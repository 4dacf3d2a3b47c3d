"""Kohonen's update rule: `w_j += rate × h(j, winner) × (x − w_j)`, where `h` is the neighborhood function."""

import numpy as np

from somstream.models.kernels import memory_layout as layout
from somstream.models.kernels.neighborhood import compute_block_range, compute_neighborhood, evaluate_schedule
from somstream.models.kernels.simd import (
    Vector,
    broadcast,
    compile_inline_kernel,
    load_vector,
    minimum,
    multiply_add,
    select_if_less,
    sqrt,
    store_vector,
)


@compile_inline_kernel
def normalize_block_weights(neuron_blocks: np.ndarray, block: int) -> None:
    """Scale the non-zero weight vectors of one block to unit length."""
    feature_count = neuron_blocks.shape[1] - layout.NEURON_ROW_COUNT
    squared_norms: Vector = broadcast(0)
    for feature in range(feature_count):
        weights = load_vector(neuron_blocks, block, feature)
        squared_norms = multiply_add(weights, weights, squared_norms)
    factors = select_if_less(0, squared_norms, 1 / sqrt(squared_norms), 1)
    for feature in range(feature_count):
        store_vector(neuron_blocks, block, feature, load_vector(neuron_blocks, block, feature) * factors)


@compile_inline_kernel
def fill_neighborhood_table(neuron_blocks: np.ndarray, parameters: np.ndarray, neighborhood_table: np.ndarray) -> None:
    """Fill `neighborhood_table` (n_neurons, n_blocks, LANE_COUNT) for the current neighborhood width."""
    for center in range(len(neighborhood_table)):
        for block in range(len(neuron_blocks)):
            sigma = parameters[layout.CURRENT_SIGMA]
            neighborhood = compute_neighborhood(neuron_blocks, block, center, sigma, parameters)
            store_vector(neighborhood_table, center, block, neighborhood)


@compile_inline_kernel
def apply_som_update(
    neuron_blocks: np.ndarray,
    parameters: np.ndarray,
    Z: np.ndarray,
    row: int,
    winner: int,
    sample_weight: float,
    neighborhood_table: np.ndarray | None,
) -> None:
    """Move the weights toward `Z[row]`. If `neighborhood_table` is None or empty, the neighborhood is computed."""
    sigma, rate = evaluate_schedule(parameters)
    rate *= sample_weight

    # All neurons are initialized to the first sample, so they tie for the second. The seeded center breaks the tie.
    center = winner
    if parameters[layout.STEP_COUNT] == 1 and parameters[layout.INITIAL_CENTER] >= 0:
        center = int(parameters[layout.INITIAL_CENTER])

    start_block, stop_block = compute_block_range(parameters, center, sigma)
    for block in range(start_block, stop_block):
        if neighborhood_table is not None and len(neighborhood_table):
            neighborhood = load_vector(neighborhood_table, center, block)
        else:
            neighborhood = compute_neighborhood(neuron_blocks, block, center, sigma, parameters)
        gains = minimum(neighborhood * rate, 1)
        for feature in range(Z.shape[1]):
            value = Z[row, feature]
            if not np.isnan(value):
                weights = load_vector(neuron_blocks, block, feature)
                store_vector(neuron_blocks, block, feature, multiply_add(gains, value - weights, weights))
        if parameters[layout.DISTANCE] == layout.DOT:
            normalize_block_weights(neuron_blocks, block)
