"""The numbers that loggers and databases write in place of a missing value."""

import numpy as np

# Sea-Bird's bad flag is within every variable's range, so no range test would catch it.
SEABIRD_BAD_FLAG = -9.99e-29
FILL_VALUES = (-888.88, -999.0, -999.9, -999.99, -9999.0, -9999.9, -9999.99, -99999.0, -999999.0, SEABIRD_BAD_FLAG)
# These may be measurements. `find_isolated_fill_values` requires evidence from the other values.
POSSIBLE_FILL_VALUES = (-99.99, -99.9, -99.0, -88.0, -9.0, 99.0, 99.9, 99.99, 999.0, 999.9, 999.99, 9999.0, 99999.0)

_MIN_NETCDF_DEFAULT_FILL = 9.9e36
_FLOAT32_TOLERANCE = 1e-7


def is_fill_value(values: np.ndarray) -> np.ndarray:
    """Return a mask of the `values` that mean "missing" in any file, also after rounding to float32."""
    mask = np.abs(values) >= _MIN_NETCDF_DEFAULT_FILL
    is_negative = values < 0
    negative_values = np.asarray(values[is_negative], float)
    is_listed = np.zeros(len(negative_values), bool)
    for fill_value in FILL_VALUES:
        is_listed |= np.abs(negative_values - fill_value) <= -fill_value * _FLOAT32_TOLERANCE
    mask[is_negative] |= is_listed
    return mask


def find_isolated_fill_values(values: np.ndarray) -> list[float]:
    """Return the `POSSIBLE_FILL_VALUES` that differ by over a factor of 1.5 from every other number in `values`."""
    distinct_values = np.unique(values)
    isolated_values = []
    for fill_value in POSSIBLE_FILL_VALUES:
        ratios = distinct_values[distinct_values != fill_value] / fill_value
        if not ((ratios > 1 / 1.5) & (ratios < 1.5)).any():
            isolated_values.append(fill_value)
    return isolated_values
