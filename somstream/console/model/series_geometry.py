"""The axis, points and texts of the plotted series. Nothing here needs Qt."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from somstream.console.model.field_layers import FLAG_FAILED, FLAG_NAMES
from somstream.console.model.formatting import format_number
from somstream.console.model.view_models import get_numeric_column, get_times_s
from somstream.core.history_schemas import SERIES_VALUE_COLUMNS, SeriesView
from somstream.core.view_schemas import LimitView, ScaleView

# A curve is interrupted where an interval exceeds this multiple of the typical interval.
GAP_INTERVAL_FACTOR = 6
# Failed values extend the axis by at most this multiple of the range of the usable values.
_MAX_FAILED_EXTENSION = 3


class ValueAxis(NamedTuple):
    """The class bands span orders of magnitude, so their variables get a logarithmic axis, with a floor for zeros."""

    log_floor: float | None

    @classmethod
    def from_bounds(cls, bounds: Sequence[float]) -> "ValueAxis":
        return cls(min(bounds) / 20 if bounds and min(bounds) > 0 else None)

    def to_positions(self, values: np.ndarray | Sequence[float]) -> np.ndarray:
        values = np.asarray(values, float)
        return values if self.log_floor is None else np.log10(np.maximum(values, self.log_floor))


def get_limits(scale: ScaleView, variable: str) -> list[LimitView]:
    return [limit for limit in scale.limits if limit.variable == variable]


def get_usable_values(series: SeriesView) -> np.ndarray:
    return np.where(series.table["flag"] == FLAG_FAILED, np.nan, get_numeric_column(series.table, "value"))


def compute_axis_range(
    all_series: Sequence[SeriesView], axis: ValueAxis, thresholds: Sequence[float]
) -> tuple[float, float]:
    """Return the range of the usable values, estimates and `thresholds`, and of the failed values that are near it."""
    usable_values = [np.array(thresholds, float)]
    all_values = [np.empty(0)]
    for series in all_series:
        usable_values += [get_usable_values(series), get_numeric_column(series.table, "estimate")]
        all_values += [get_numeric_column(series.table, name) for name in ("value", "estimate_low", "estimate_high")]
    usable_positions, positions = (axis.to_positions(np.concatenate(values)) for values in (usable_values, all_values))
    usable_positions = usable_positions[np.isfinite(usable_positions)]
    positions = positions[np.isfinite(positions)]
    if len(usable_positions) > len(thresholds):
        margin = _MAX_FAILED_EXTENSION * np.ptp(usable_positions)
        positions = positions[
            (positions >= usable_positions.min() - margin) & (positions <= usable_positions.max() + margin)
        ]
    positions = np.append(positions, usable_positions)
    if not len(positions):
        return 0, 1
    padding = 0.1 * (np.ptp(positions) or abs(positions[0]) or 1)
    return float(positions.min() - padding), float(positions.max() + padding)


def get_max_interval_s(series: SeriesView) -> float:
    """Return the longest interval that is not a gap. The extremes of adjacent bins are up to two bins apart."""
    return max(GAP_INTERVAL_FACTOR * series.interval_s, 2 * series.bin_s)


def insert_gaps(series: SeriesView, positions: np.ndarray) -> np.ndarray:
    """Return rows of a time and its `positions`, with a NaN row in each gap so that no line crosses it.

    Rows with a NaN are left out. In a reduced series they are the extremes of another flag, and otherwise gaps.
    """
    points = np.column_stack([get_times_s(series.table), positions])
    rows = np.flatnonzero(np.isfinite(points).all(axis=1))
    is_gap = np.diff(points[rows, 0]) > get_max_interval_s(series)
    if not series.bin_s:
        is_gap |= np.diff(rows) > 1
    return np.insert(points[rows], np.flatnonzero(is_gap) + 1, np.nan, axis=0)


def find_nearest_row(series: SeriesView, time_s: float, tolerance_s: float) -> int | None:
    """Return the row nearest to `time_s`, or None if that time is in a gap and further than `tolerance_s` from it."""
    distances_s = np.abs(get_times_s(series.table) - time_s)
    if len(distances_s) and distances_s.min() <= max(tolerance_s, series.interval_s, series.bin_s):
        return int(distances_s.argmin())
    return None


def describe_value(series: SeriesView, row: int, unit: str, *, is_oxygen: bool) -> str:
    """Return the value of `row` with its flag, the received value if it was corrected, and its estimate."""
    value, raw, estimate, low, high, probability = (float(series.table[name][row]) for name in SERIES_VALUE_COLUMNS)
    texts = []
    if np.isfinite(value):
        flag_name = FLAG_NAMES.get(int(series.table["flag"][row]))
        texts.append(format_number(value, unit) + (f" ({flag_name})" if flag_name else ""))
    if np.isfinite(raw):
        texts.append(f"received as {format_number(raw)}")
    if np.isfinite(estimate):
        texts.append(f"estimated {format_number(estimate, unit)} ({format_number(low)} to {format_number(high)})")
    if is_oxygen and np.isfinite(probability):
        texts.append(f"hypoxia within 12 h {probability:.0%}")
    return ", ".join(texts)
