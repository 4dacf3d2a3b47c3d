"""Conversion of input values to the float32 samples that the other kernels take."""

import numpy as np

from somstream.models.kernels import memory_layout as layout
from somstream.models.kernels.simd import compile_entry_kernel, compile_in_place_entry_kernel, compile_inline_kernel

# Above this magnitude, a sum of squares could overflow float32.
MAX_ENCODED_MAGNITUDE = 1e16


@compile_inline_kernel
def encode_float32(values: np.ndarray, scaling_table: np.ndarray, output: np.ndarray) -> int:
    """Write the encoded `values` to `output`, and return the number of unencodable values.

    Any log transform must already have been applied. A value is unencodable if it is infinite, if its encoding reaches
    MAX_ENCODED_MAGNITUDE, or if its feature has no center yet.
    """
    # A 32-bit count fills twice as many lanes as a 64-bit one.
    unencodable_count = np.int32(0)
    for index in range(len(values)):
        encoded = (values[index] - scaling_table[layout.CENTER, index]) * scaling_table[layout.FACTOR, index]
        is_unencodable = (not abs(encoded) < MAX_ENCODED_MAGNITUDE) & (not np.isnan(values[index]))
        unencodable_count = np.int32(unencodable_count + np.int32(is_unencodable))
        output[index] = encoded
    return int(unencodable_count)


@compile_inline_kernel
def normalize_sample(sample: np.ndarray) -> None:
    """Scale `sample` to unit length in place. A zero vector has no direction, and becomes NaN."""
    squared_norm = 0.0
    for value in sample:
        squared_norm += 0.0 if np.isnan(value) else np.float64(value) * value
    for feature in range(len(sample)):
        sample[feature] = sample[feature] / np.sqrt(squared_norm)


@compile_entry_kernel
def encode_rows(X: np.ndarray, scaling_table: np.ndarray, is_unit_length: bool, Z: np.ndarray) -> int:
    """Apply `encode_float32` to every row of `X`, writing to `Z`. Return the number of unencodable values."""
    # To fill the vector registers, short rows are encoded several at a time against a tiled scaling table.
    feature_count = X.shape[1]
    rows_per_chunk = 1 if feature_count >= 64 else min(len(X) // 16 + 1, 64)
    chunk_size = feature_count * rows_per_chunk
    tiled_table = np.empty((2, chunk_size))
    for table_row in (layout.CENTER, layout.FACTOR):
        for index in range(chunk_size):
            if index < feature_count:
                tiled_table[table_row, index] = scaling_table[table_row, index]
            else:
                tiled_table[table_row, index] = tiled_table[table_row, index - feature_count]

    values = X.reshape(-1)
    output = Z.reshape(-1)
    unencodable_count = 0
    for start in range(0, len(values), chunk_size):
        stop = start + chunk_size
        unencodable_count += encode_float32(values[start:stop], tiled_table, output[start:stop])
    if is_unit_length:
        for row in range(len(Z)):
            normalize_sample(Z[row])
    return unencodable_count


@compile_in_place_entry_kernel
def cast_rows_to_float32(X: np.ndarray, Z: np.ndarray) -> None:
    """Copy `X` to `Z` without scaling. Values whose magnitude reaches MAX_ENCODED_MAGNITUDE become NaN."""
    for row in range(X.shape[0]):
        for feature in range(X.shape[1]):
            value = X[row, feature]
            Z[row, feature] = value if abs(value) < MAX_ENCODED_MAGNITUDE else np.nan
