"""An exact Euclidean search for few features, which scores only the neurons that can win in a sample's grid cell.

A cell is a box in rotated coordinates. Its candidates are found as in the filtering algorithm of Kanungo and others: a
neuron is excluded if the whole box is nearer to the neuron that wins at the box's center.

`cell_ranges[cell]` is the start and the stop of the cell's neurons in `candidates`, where they are in ascending order.
The rows of a cell are scored together, one per lane, and with the same operations as in `bmu_search`. The results are
therefore bit-identical to those of the exhaustive search.
"""

import numpy as np

from somstream.models.kernels import memory_layout as layout
from somstream.models.kernels.bmu_search import compute_block_scores, fill_tile
from somstream.models.kernels.candidates import UNDERFLOW_TOLERANCE, collect_candidates, find_lowest_score
from somstream.models.kernels.simd import (
    LANE_COUNT,
    SHORT_LANE_COUNT,
    broadcast,
    broadcast_short,
    compile_entry_kernel,
    compile_inline_kernel,
    get_block_and_lane,
    load_short_vector,
    load_vector,
    minimum,
    multiply_add,
    select_if_less,
    sqrt,
    store_vector,
)


@compile_entry_kernel
def locate_cells(Z: np.ndarray, axes: np.ndarray, edges: np.ndarray, bin_counts: np.ndarray) -> np.ndarray:
    """Return each row's cell in row-major order, or the number of cells for a row that has a NaN or is off the grid.

    The coordinate along `axes[axis]` is binned by the ascending `edges[axis, : bin_counts[axis] + 1]`.
    """
    feature_count = Z.shape[1]
    tile = np.zeros((1, feature_count, LANE_COUNT), np.float32)
    lane_cells = np.empty((1, 1, LANE_COUNT), np.float32)
    cells = np.empty(len(Z) + LANE_COUNT, np.uint32)
    cell_count = 1
    for bin_count in bin_counts:
        cell_count *= bin_count
    for start in range(0, len(Z), LANE_COUNT):
        fill_tile(tile, Z[start : start + LANE_COUNT])
        tile_cells = broadcast(0)
        for axis in range(feature_count):
            coordinates = broadcast(0)
            for feature in range(feature_count):
                coordinates = multiply_add(load_vector(tile, 0, feature), axes[axis, feature], coordinates)
            bin_count = bin_counts[axis]
            tile_cells = tile_cells * bin_count
            for edge in range(1, bin_count):
                tile_cells = tile_cells + select_if_less(edges[axis, edge], coordinates, 1, 0)
            tile_cells = select_if_less(edges[axis, 0], coordinates, tile_cells, cell_count)
            tile_cells = select_if_less(coordinates, edges[axis, bin_count], tile_cells, cell_count)
        store_vector(lane_cells, 0, 0, minimum(tile_cells, cell_count))
        for lane in range(LANE_COUNT):
            cells[np.uint64(start + lane)] = np.int32(lane_cells[0, 0, lane])
    return cells[: len(Z)]


@compile_entry_kernel
def sort_by_cell(row_cells: np.ndarray, cell_ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row indices sorted by cell, the cells that have rows, and the stop of each of those in that order.

    The row indices are padded to a whole short vector after any row.
    """
    offsets = np.zeros(len(cell_ranges), np.uint32)
    for row in range(len(row_cells)):
        offsets[row_cells[row]] += 1
    cells = np.empty(len(offsets) + 1, np.int64)
    stops = np.empty(len(offsets) + 1, np.int64)
    cell_count = np.uint64(0)
    stop = 0
    for cell in range(len(offsets)):
        row_count = offsets[cell]
        offsets[cell] = stop
        stop += row_count
        cells[cell_count] = cell
        stops[cell_count] = stop
        cell_count += np.uint64(row_count > 0)
    order = np.zeros(len(row_cells) + SHORT_LANE_COUNT, np.uint32)
    for row in range(len(row_cells)):
        cell = row_cells[row]
        offset = offsets[cell]
        offsets[cell] = offset + 1
        order[offset] = row
    return order, cells[:cell_count], stops[:cell_count]


@compile_inline_kernel
def _compute_box_scores(
    rotated_blocks: np.ndarray,
    centers: np.ndarray,
    half_widths: np.ndarray,
    box: int,
    tolerance: float,
    scores: np.ndarray,
) -> float:
    """Fill `scores[0]`, and return the value in it above which a neuron wins nowhere in the box.

    Between the center and any point of the box, the difference of two neurons' scores changes by at most
    2 Σ half_width × |difference of their coordinates|.
    """
    for block in range(len(rotated_blocks)):
        store_vector(
            scores, 0, block, compute_block_scores(rotated_blocks, block, centers, box, np.int64(layout.EUCLIDEAN))
        )
    nearest_neuron, lowest_score = find_lowest_score(scores, np.int64(0))
    nearest_block, nearest_lane = get_block_and_lane(nearest_neuron)
    for block in range(len(rotated_blocks)):
        max_changes = broadcast(0)
        for axis in range(centers.shape[1]):
            differences = load_vector(rotated_blocks, block, axis) - rotated_blocks[nearest_block, axis, nearest_lane]
            max_changes = multiply_add(abs(differences), half_widths[box, axis], max_changes)
        store_vector(scores, 0, block, load_vector(scores, 0, block) * (1 - tolerance) - max_changes * 2)

    # The rounding errors of the rotation are proportional to the distance from the origin.
    error_scale = lowest_score
    for axis in range(centers.shape[1]):
        error_scale += (abs(centers[box, axis]) + half_widths[box, axis]) ** 2
    return lowest_score + tolerance * error_scale + UNDERFLOW_TOLERANCE


@compile_entry_kernel
def fill_cells(
    rotated_blocks: np.ndarray,
    cells: np.ndarray,
    centers: np.ndarray,
    half_widths: np.ndarray,
    tolerance: float,
    cell_ranges: np.ndarray,
    candidates: np.ndarray,
    candidate_count: int,
) -> int:
    """Append the candidates of `cells` to the first `candidate_count` candidates, and return their new number.

    `rotated_blocks` are neuron blocks in the grid's coordinates. Once `candidates` is full, cells stay empty.
    """
    scores = np.empty((1, len(rotated_blocks), LANE_COUNT), np.float32)
    masks = np.empty((len(rotated_blocks), 2), np.int64)
    for box in range(len(cells)):
        if candidate_count + scores.size > len(candidates):
            break
        max_score = _compute_box_scores(rotated_blocks, centers, half_widths, box, tolerance, scores)
        cell_ranges[cells[box], 0] = candidate_count
        candidate_count += collect_candidates(scores, np.int64(0), max_score, masks, candidates[candidate_count:])
        cell_ranges[cells[box], 1] = candidate_count
    return candidate_count


@compile_entry_kernel
def find_cell_winners(
    weights: np.ndarray,
    candidates: np.ndarray,
    cell_ranges: np.ndarray,
    Z: np.ndarray,
    order: np.ndarray,
    cells: np.ndarray,
    stops: np.ndarray,
    winners: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Search the result of `sort_by_cell`. The winner is -1 in a cell without candidates. `distances` may be empty."""
    feature_count = Z.shape[1]
    tile = np.empty((1, feature_count, SHORT_LANE_COUNT), np.float32)
    results = np.empty((1, 2, SHORT_LANE_COUNT), np.float32)
    start = 0
    index = 0
    while index < len(cells):
        # A full tile is faster than a partial one. The extra rows belong to later cells, which overwrite their results.
        rows = order[start:]
        for feature in range(feature_count):
            for lane in range(SHORT_LANE_COUNT):
                tile[0, feature, lane] = Z[rows[lane], feature]

        best_scores = broadcast_short(np.inf)
        best_neurons = broadcast_short(-1)
        for candidate in range(cell_ranges[cells[index], 0], cell_ranges[cells[index], 1]):
            neuron = candidates[candidate]
            scores = broadcast_short(0)
            for feature in range(feature_count):
                differences = load_short_vector(tile, 0, feature) - weights[neuron, feature]
                scores = multiply_add(differences, differences, scores)
            best_neurons = select_if_less(scores, best_scores, neuron, best_neurons)
            best_scores = minimum(scores, best_scores)

        store_vector(results, 0, 0, best_neurons)
        lane_count = min(len(Z) - start, SHORT_LANE_COUNT)
        for lane in range(lane_count):
            winners[rows[lane]] = int(results[0, 0, lane])
        if len(distances):
            store_vector(results, 0, 1, sqrt(best_scores))
            for lane in range(lane_count):
                distances[rows[lane]] = results[0, 1, lane]
        start = min(start + SHORT_LANE_COUNT, stops[index])
        index += start == stops[index]
