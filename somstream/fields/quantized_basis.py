"""Basis functions stored in 16 bits per cell.

Summing large rows is limited by memory bandwidth, so half the bytes take half the time. Each block of cells in a row
has its own offset and step: `value = offset + step * code`.
"""

import math

import numpy as np

from somstream.core.jit import compile_kernel

_BLOCK_SIZE = 4096
_QUANTIZATION_STEPS = 65_000
# `_add_weighted_rows` is unrolled for this many rows.
_ROWS_PER_PASS = 4


class QuantizedBasisMatrix:
    """A replacement for `DenseBasisMatrix` that uses half the memory."""

    def __init__(self, rows: np.ndarray) -> None:
        row_count, cell_count = rows.shape
        padded_row_count = math.ceil(row_count / _ROWS_PER_PASS) * _ROWS_PER_PASS
        block_count = math.ceil(cell_count / _BLOCK_SIZE)
        self._codes = np.zeros((padded_row_count, block_count, _BLOCK_SIZE), np.int16)
        # The offset and step of each block. They are 0 in the padding rows.
        self._scales = np.zeros((padded_row_count, block_count, 2), np.float32)
        padding = block_count * _BLOCK_SIZE - cell_count
        for index, row in enumerate(rows):
            blocks = np.pad(row, (0, padding), "edge").reshape(-1, _BLOCK_SIZE)
            minima = blocks.min(axis=1, keepdims=True)
            maxima = blocks.max(axis=1, keepdims=True)
            offsets = (minima + maxima) / 2
            steps = np.maximum((maxima - minima) / _QUANTIZATION_STEPS, 1e-8)
            self._codes[index] = np.rint((blocks - offsets) / steps)
            self._scales[index] = np.hstack([offsets, steps])

    def add_weighted_rows(self, field: np.ndarray, weights: np.ndarray) -> None:
        """Compute `field += weights @ rows` in place."""
        padded_weights = np.resize(weights, (len(self._codes), 1, 1))
        _add_weighted_rows(field, self._codes, self._scales * padded_weights)

    def add_scaled_row(self, source: np.ndarray, target: np.ndarray, row: int, weight: float) -> None:
        """Compute `target[:] = source + weight * rows[row]`. `target` may be `source`."""
        _add_scaled_row(source, target, source is target, self._codes[row], self._scales[row], weight)


@compile_kernel(fastmath=True)
def _add_scaled_row(
    source: np.ndarray, target: np.ndarray, is_in_place: bool, codes: np.ndarray, scales: np.ndarray, weight: float
) -> None:
    for block in range(len(codes)):
        offset = np.float32(weight * scales[block, 0])
        step = np.float32(weight * scales[block, 1])
        source_block = source[block * _BLOCK_SIZE : (block + 1) * _BLOCK_SIZE]
        target_block = target[block * _BLOCK_SIZE : (block + 1) * _BLOCK_SIZE]
        # Two loops, because LLVM does not vectorize one loop over arrays that may alias.
        if is_in_place:
            for cell in range(len(target_block)):
                target_block[cell] += offset + step * np.float32(codes[block, cell])
        else:
            for cell in range(len(target_block)):
                target_block[cell] = source_block[cell] + (offset + step * np.float32(codes[block, cell]))


@compile_kernel(fastmath=True)
def _add_weighted_rows(field: np.ndarray, codes: np.ndarray, scales: np.ndarray) -> None:
    """Add four rows in each pass, which keeps four memory streams active. `scales` includes the weights."""
    for block in range(codes.shape[1]):
        field_block = field[block * _BLOCK_SIZE : (block + 1) * _BLOCK_SIZE]
        for row in range(0, len(codes), _ROWS_PER_PASS):
            offset = scales[row : row + _ROWS_PER_PASS, block, 0].sum()
            step_0, step_1, step_2, step_3 = scales[row : row + _ROWS_PER_PASS, block, 1]
            for cell in range(len(field_block)):
                field_block[cell] += (
                    offset
                    + step_0 * np.float32(codes[row, block, cell])
                    + step_1 * np.float32(codes[row + 1, block, cell])
                    + step_2 * np.float32(codes[row + 2, block, cell])
                    + step_3 * np.float32(codes[row + 3, block, cell])
                )
