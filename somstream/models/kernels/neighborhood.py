"""Inline kernels that all learning rules share: the schedule, the neighborhood function and the error curve."""

import numpy as np

from somstream.models.kernels import memory_layout as layout
from somstream.models.kernels.simd import (
    LANE_COUNT,
    Vector,
    compile_inline_kernel,
    compute_exp2_negative,
    get_block_and_lane,
    load_vector,
    minimum,
    multiply_add,
    select_if_less,
)

SMALL_MAP_MAX_NEURONS = 128

# The Gaussian is evaluated as 2**-exponent. float32 has 24 significant bits, so truncating it there changes no result.
_MAX_EXPONENT = 24.0
_EXPONENT_AT_ONE_SIGMA = 0.5 / np.log(2)
_TRUNCATION_RADIUS_SIGMAS = (_MAX_EXPONENT / _EXPONENT_AT_ONE_SIGMA) ** 0.5

# Evaluating the schedule takes two `pow` calls, which cost a third of a small map's training step.
_SCHEDULE_UPDATE_INTERVAL_STEPS = 16


@compile_inline_kernel
def _interpolate_schedule(parameters: np.ndarray, schedule_index: int) -> float:
    """Return the current value of the schedule at `schedule_index`: SIGMA_SCHEDULE or RATE_SCHEDULE.

    The value decays exponentially in the ordering phase, again in the convergence phase, and is then constant.
    """
    step_count = parameters[layout.STEP_COUNT]
    ordering_steps = parameters[layout.ORDERING_STEPS]
    if step_count < ordering_steps:
        start_value = parameters[schedule_index]
        end_value = parameters[schedule_index + 1]
        phase_fraction = step_count / ordering_steps
    elif step_count < ordering_steps + parameters[layout.CONVERGENCE_STEPS]:
        start_value = parameters[schedule_index + 1]
        end_value = parameters[schedule_index + 2]
        phase_fraction = (step_count - ordering_steps) / parameters[layout.CONVERGENCE_STEPS]
    else:
        return parameters[schedule_index + 2]
    return start_value * (end_value / start_value) ** phase_fraction


@compile_inline_kernel
def evaluate_schedule(parameters: np.ndarray) -> tuple[float, float]:
    """Return the current neighborhood width and learning rate, which are cached in `parameters`."""
    if parameters[layout.STEP_COUNT] >= parameters[layout.NEXT_SCHEDULE_UPDATE]:
        parameters[layout.CURRENT_SIGMA] = _interpolate_schedule(parameters, np.int64(layout.SIGMA_SCHEDULE))
        parameters[layout.CURRENT_RATE] = _interpolate_schedule(parameters, np.int64(layout.RATE_SCHEDULE))
        parameters[layout.NEXT_SCHEDULE_UPDATE] = parameters[layout.STEP_COUNT] + _SCHEDULE_UPDATE_INTERVAL_STEPS
    return parameters[layout.CURRENT_SIGMA], parameters[layout.CURRENT_RATE]


@compile_inline_kernel
def is_sigma_final(parameters: np.ndarray) -> bool:
    """Return whether the cached neighborhood width has reached its final value."""
    schedule_steps = parameters[layout.ORDERING_STEPS] + parameters[layout.CONVERGENCE_STEPS]
    is_schedule_finished = parameters[layout.STEP_COUNT] >= schedule_steps
    return is_schedule_finished and parameters[layout.CURRENT_SIGMA] == parameters[layout.SIGMA_SCHEDULE + 2]


@compile_inline_kernel
def compute_neighborhood(
    neuron_blocks: np.ndarray, block: int, center: int, sigma: float, parameters: np.ndarray
) -> Vector:
    """Return the neighborhood function of neuron `center` for one block of neurons."""
    feature_count = neuron_blocks.shape[1] - layout.NEURON_ROW_COUNT
    x_row = feature_count + layout.POSITION_X
    y_row = feature_count + layout.POSITION_Y
    center_block, center_lane = get_block_and_lane(center)
    x_offsets = load_vector(neuron_blocks, block, x_row) - neuron_blocks[center_block, x_row, center_lane]
    y_offsets = load_vector(neuron_blocks, block, y_row) - neuron_blocks[center_block, y_row, center_lane]
    squared_distances = multiply_add(x_offsets, x_offsets, y_offsets * y_offsets)
    if parameters[layout.IS_BUBBLE]:
        return select_if_less(squared_distances, sigma * sigma + 1e-3, 1, 0)
    exponents = squared_distances * (_EXPONENT_AT_ONE_SIGMA / (sigma * sigma))
    gaussian = compute_exp2_negative(minimum(exponents, _MAX_EXPONENT))
    return select_if_less(exponents, _MAX_EXPONENT, gaussian, 0)


@compile_inline_kernel
def compute_max_index_offset(parameters: np.ndarray, sigma: float) -> int:
    """Return the difference between two neuron indices beyond which the neighborhood function is 0."""
    radius = sigma * _TRUNCATION_RADIUS_SIGMAS
    row_count = np.floor(radius / parameters[layout.LATTICE_ROW_HEIGHT])
    max_offset = row_count * parameters[layout.LATTICE_COLUMN_COUNT] + radius + 1
    return int(min(max_offset, parameters[layout.NEURON_COUNT]))


@compile_inline_kernel
def compute_block_range(parameters: np.ndarray, center: int, sigma: float) -> tuple[int, int]:
    """Return the (start, stop) range of blocks outside which the neighborhood function of `center` is 0."""
    last_neuron = int(parameters[layout.NEURON_COUNT]) - 1
    # On a small map, a mispredicted branch costs more than the block that it would skip.
    if parameters[layout.NEURON_COUNT] <= SMALL_MAP_MAX_NEURONS:
        return 0, last_neuron // LANE_COUNT + 1
    max_offset = compute_max_index_offset(parameters, sigma)
    start_block = max(center - max_offset, 0) // LANE_COUNT
    stop_block = min(center + max_offset, last_neuron) // LANE_COUNT + 1
    return start_block, stop_block


@compile_inline_kernel
def record_step(parameters: np.ndarray, error: float) -> None:
    """Increment the step count and add `error` to the error curve.

    When the curve is full, adjacent points are merged, so that it always spans the whole training history.
    """
    point_end_step = (parameters[layout.CURRENT_CURVE_POINT] + 1) * parameters[layout.STEPS_PER_CURVE_POINT]
    if parameters[layout.STEP_COUNT] >= point_end_step:
        parameters[layout.CURRENT_CURVE_POINT] += 1
        if parameters[layout.CURRENT_CURVE_POINT] == layout.CURVE_POINT_COUNT:
            for point in range(layout.CURVE_POINT_COUNT // 2):
                pair_start = layout.CURVE + 2 * point
                parameters[layout.CURVE + point] = parameters[pair_start] + parameters[pair_start + 1]
            parameters[layout.CURRENT_CURVE_POINT] = layout.CURVE_POINT_COUNT // 2
            parameters[layout.STEPS_PER_CURVE_POINT] *= 2
        parameters[layout.CURVE + int(parameters[layout.CURRENT_CURVE_POINT])] = 0
    parameters[layout.CURVE + int(parameters[layout.CURRENT_CURVE_POINT])] += error
    parameters[layout.STEP_COUNT] += 1
