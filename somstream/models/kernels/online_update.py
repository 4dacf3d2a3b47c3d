"""Sample-by-sample training loops. Results are bit-identical for any batch boundaries.

Each rule has its own entry kernels, so that a program compiles only the rule that it uses.

Optional arrays are passed as empty arrays. Empty `sample_weights` mean a weight of 1 for every row. Unless it is empty,
`match_details` (n_samples, 1 + n_features) receives each winner's distance and weights from before the update.
"""

import numpy as np

from somstream.models.kernels import memory_layout as layout
from somstream.models.kernels.bmu_search import find_row_winner, is_row_empty
from somstream.models.kernels.encoding import encode_float32, normalize_sample
from somstream.models.kernels.kmer_update import apply_kmer_update, compute_activations
from somstream.models.kernels.neighborhood import is_sigma_final, record_step
from somstream.models.kernels.simd import (
    broadcast,
    compile_in_place_entry_kernel,
    compile_inline_kernel,
    get_block_and_lane,
    store_vector,
)
from somstream.models.kernels.som_update import apply_som_update, fill_neighborhood_table

# Returned by the single-sample kernels instead of a winner. The map is unchanged.
SCALING_UPDATE_REQUIRED = -2


@compile_inline_kernel
def _count_feature_values(neuron_blocks: np.ndarray, feature_statistics: np.ndarray, Z: np.ndarray, row: int) -> None:
    """Count the values of `Z[row]`. A feature's first value initializes that weight of every neuron."""
    for feature in range(Z.shape[1]):
        value = Z[row, feature]
        feature_statistics[layout.VALUE_COUNT, feature] += not np.isnan(value)
        if feature_statistics[layout.VALUE_COUNT, feature] == 1 and not np.isnan(value):
            feature_statistics[layout.MEAN, feature] = value
            for block in range(len(neuron_blocks)):
                store_vector(neuron_blocks, block, feature, broadcast(value))


@compile_inline_kernel
def _write_match_details(
    neuron_blocks: np.ndarray, winner: int, distance: float, row: int, match_details: np.ndarray | None
) -> None:
    if match_details is not None and len(match_details):
        match_details[row, 0] = distance
        block, lane = get_block_and_lane(winner)
        for feature in range(match_details.shape[1] - 1):
            match_details[row, feature + 1] = neuron_blocks[block, feature, lane] if winner >= 0 else np.nan


@compile_inline_kernel
def _run_som_step(
    neuron_blocks: np.ndarray,
    feature_statistics: np.ndarray,
    parameters: np.ndarray,
    Z: np.ndarray,
    row: int,
    sample_weight: float,
    match_details: np.ndarray | None,
    neighborhood_table: np.ndarray | None,
) -> int:
    """Find the winner of `Z[row]`, then learn the row unless `sample_weight` is 0. Return -1 for an all-NaN row."""
    if is_row_empty(Z, row):
        _write_match_details(neuron_blocks, np.int64(-1), np.nan, row, match_details)
        return -1
    if sample_weight > 0:
        _count_feature_values(neuron_blocks, feature_statistics, Z, row)
    winner, distance = find_row_winner(neuron_blocks, Z, row, int(parameters[layout.DISTANCE]), np.int64(-1))
    _write_match_details(neuron_blocks, winner, np.float64(distance), row, match_details)
    if sample_weight > 0:
        apply_som_update(neuron_blocks, parameters, Z, row, winner, sample_weight, neighborhood_table)
        record_step(parameters, np.float64(distance))
    return winner


@compile_inline_kernel
def _run_kmer_step(
    neuron_blocks: np.ndarray,
    feature_statistics: np.ndarray,
    parameters: np.ndarray,
    Z: np.ndarray,
    row: int,
    sample_weight: float,
    match_details: np.ndarray | None,
    output_blocks: np.ndarray,
) -> int:
    """The kMER counterpart of `_run_som_step`. Updates are added to `output_blocks`."""
    if is_row_empty(Z, row):
        _write_match_details(neuron_blocks, np.int64(-1), np.nan, row, match_details)
        return -1
    if sample_weight > 0:
        _count_feature_values(neuron_blocks, feature_statistics, Z, row)
    winner, distance, active_count = compute_activations(neuron_blocks, Z, row)
    _write_match_details(neuron_blocks, winner, np.float64(distance), row, match_details)
    if sample_weight > 0:
        activation_rmse = apply_kmer_update(
            neuron_blocks, output_blocks, feature_statistics, parameters, Z, row, winner, active_count, sample_weight
        )
        record_step(parameters, activation_rmse)
    return winner


@compile_in_place_entry_kernel
def learn_som_rows(
    neuron_blocks: np.ndarray,
    feature_statistics: np.ndarray,
    parameters: np.ndarray,
    Z: np.ndarray,
    sample_weights: np.ndarray,
    match_details: np.ndarray,
    neighborhood_table: np.ndarray,
    winners: np.ndarray,
) -> None:
    """Learn the rows of `Z` in order by Kohonen's rule, and write their winners to `winners`.

    `neighborhood_table` (n_neurons, n_blocks, LANE_COUNT) is optional scratch space, which is used once sigma is final.
    """
    if not is_sigma_final(parameters):
        neighborhood_table = neighborhood_table[:0]
    fill_neighborhood_table(neuron_blocks, parameters, neighborhood_table)
    for row in range(len(Z)):
        sample_weight = sample_weights[row] if len(sample_weights) else 1.0
        winners[row] = _run_som_step(
            neuron_blocks, feature_statistics, parameters, Z, row, sample_weight, match_details, neighborhood_table
        )


@compile_in_place_entry_kernel
def learn_kmer_rows(
    neuron_blocks: np.ndarray,
    feature_statistics: np.ndarray,
    parameters: np.ndarray,
    Z: np.ndarray,
    sample_weights: np.ndarray,
    match_details: np.ndarray,
    output_blocks: np.ndarray,
    winners: np.ndarray,
) -> None:
    """Learn the rows of `Z` in order by kMER, and write their winners to `winners`.

    `output_blocks` receives the updates. It is `neuron_blocks` itself for the online rules, and a copy for the batch
    rule.
    """
    for row in range(len(Z)):
        sample_weight = sample_weights[row] if len(sample_weights) else 1.0
        winners[row] = _run_kmer_step(
            neuron_blocks, feature_statistics, parameters, Z, row, sample_weight, match_details, output_blocks
        )


@compile_inline_kernel
def _try_encode_sample(sample: np.ndarray, Z: np.ndarray, scaling_table: np.ndarray, parameters: np.ndarray) -> bool:
    """Encode `sample` into `Z[0]`. Return False if a scaling update is due or a value is unencodable."""
    if parameters[layout.STEP_COUNT] >= parameters[layout.NEXT_SCALING_UPDATE]:
        return False
    if encode_float32(sample, scaling_table, Z[0]) > 0:
        return False
    if parameters[layout.DISTANCE] == layout.DOT:
        normalize_sample(Z[0])
    return True


@compile_in_place_entry_kernel
def learn_som_sample(
    sample: np.ndarray,
    Z: np.ndarray,
    scaling_table: np.ndarray,
    neuron_blocks: np.ndarray,
    feature_statistics: np.ndarray,
    parameters: np.ndarray,
) -> int:
    """Encode `sample` into `Z` (1, n_features) and learn it. Return its winner or SCALING_UPDATE_REQUIRED."""
    if _try_encode_sample(sample, Z, scaling_table, parameters):
        return _run_som_step(neuron_blocks, feature_statistics, parameters, Z, np.int64(0), 1.0, None, None)
    return SCALING_UPDATE_REQUIRED


@compile_in_place_entry_kernel
def learn_kmer_sample(
    sample: np.ndarray,
    Z: np.ndarray,
    scaling_table: np.ndarray,
    neuron_blocks: np.ndarray,
    feature_statistics: np.ndarray,
    parameters: np.ndarray,
) -> int:
    """The kMER counterpart of `learn_som_sample`."""
    if _try_encode_sample(sample, Z, scaling_table, parameters):
        return _run_kmer_step(neuron_blocks, feature_statistics, parameters, Z, np.int64(0), 1.0, None, neuron_blocks)
    return SCALING_UPDATE_REQUIRED


@compile_in_place_entry_kernel
def count_hits(hits: np.ndarray, winners: np.ndarray, sample_weights: np.ndarray) -> None:
    """Increment `hits` for the winner of each row that was learned."""
    for row in range(len(winners)):
        if winners[row] >= 0 and sample_weights[row] > 0:
            hits[winners[row]] += 1
