"""Merge the rows of long tables, which have one value each, into readings."""

import numpy as np

from somstream.core.table import encode_categories
from somstream.water.batch import Readings

# Two statements of one result in different units agree to within their rounding.
_RESTATEMENT_TOLERANCE = 0.1


def merge_long_results(
    results: Readings, table_indices: np.ndarray, is_converted: np.ndarray
) -> tuple[Readings, np.ndarray]:
    """Return one reading per time, table, station, depth and replicate, and the first row of each in `results`.

    A second result for the same variable starts a second reading, unless it restates the first in another unit.
    """
    row_count, variable_count = results.values.shape
    variable_indices = np.isnan(results.values).argmin(axis=1)
    values = results.values[np.arange(row_count), variable_indices]

    _, station_codes = encode_categories(results.station)
    _, replicate_codes = encode_categories(results.replicate)
    sample_ids = np.zeros(row_count, np.int64)
    for key_column in (results.time, table_indices, station_codes, results.depth, replicate_codes):
        _, codes = np.unique(key_column, return_inverse=True)
        _, sample_ids = np.unique(sample_ids * (codes.max() + 1) + codes, return_inverse=True)
    group_ids = sample_ids * variable_count + variable_indices

    unconverted_values = np.full(group_ids.max() + 1, np.nan)
    unconverted_values[group_ids[~is_converted]] = values[~is_converted]
    is_restated = is_converted & np.isclose(values, unconverted_values[group_ids], _RESTATEMENT_TOLERANCE, 0)
    rows = np.flatnonzero(~is_restated)
    group_ids = group_ids[rows]

    # Number the results of each sample and variable from 0, in row order.
    order = np.argsort(group_ids, kind="stable")
    sorted_group_ids = group_ids[order]
    occurrences = np.empty_like(group_ids)
    occurrences[order] = np.arange(len(rows)) - np.searchsorted(sorted_group_ids, sorted_group_ids)

    reading_ids = sample_ids[rows] * (occurrences.max() + 1) + occurrences
    _, first_indices, reading_indices = np.unique(reading_ids, return_index=True, return_inverse=True)
    merged = results.select_rows(rows[first_indices])
    columns = variable_indices[rows]
    for name in ("values", "below", "provider_flags"):
        getattr(merged, name)[reading_indices, columns] = getattr(results, name)[rows, columns]
    has_position = ~np.isnan(results.lat[rows])
    for name in ("lat", "lon"):  # In reverse, so that the first position of a reading takes precedence.
        getattr(merged, name)[reading_indices[has_position][::-1]] = getattr(results, name)[rows[has_position][::-1]]
    return merged, rows[first_indices]
