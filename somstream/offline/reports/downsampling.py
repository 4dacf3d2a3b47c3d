"""Downsample results of any length, chunk by chunk, for the charts of a report. Times are Unix seconds."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from somstream.core.table import Table, get_row_count
from somstream.core.time_units import SECONDS_PER_DAY, SECONDS_PER_HOUR
from somstream.water.batch import convert_to_unix_seconds

# Indices along the quality axis of the arrays in DownsampledResults.
GOOD_INDEX = 0
SUSPECT_INDEX = 1
FAILED_INDEX = 2
_QUALITY_COUNT = 3
_QARTOD_SUSPECT = 3
_QARTOD_FAIL = 4
# Intervals between readings are counted in a histogram over log2 of their length in seconds.
_OCTAVE_COUNT = 40
# An interval more than this many octaves above the station's median is a data gap.
_GAP_OCTAVES = 3
_MAX_SAMPLED_TIMES_PER_CHUNK = 2000


class ResultsExtent(NamedTuple):
    """The stations, the time range and the number of rows of a results table."""

    stations: list[str]
    start_s: float
    end_s: float
    row_count: int = 0


def find_results_extent(chunks: Iterable[Table]) -> ResultsExtent:
    """Return the stations and the time range, excluding outlier timestamps such as those of a misconfigured clock."""
    stations: set[str] = set()
    sampled_times_s = [np.empty(0)]
    total_row_count = 0
    for chunk in chunks:
        stations.update(chunk["station"].tolist())
        row_count = get_row_count(chunk)
        total_row_count += row_count
        row_indices = np.linspace(0, row_count - 1, min(row_count, _MAX_SAMPLED_TIMES_PER_CHUNK), dtype=int)
        sampled_times_s.append(convert_to_unix_seconds(chunk["time"][row_indices]))
    times_s = np.concatenate(sampled_times_s)
    if not len(times_s):
        return ResultsExtent([], 0.0, SECONDS_PER_HOUR)
    low_quantile_s, high_quantile_s = np.quantile(times_s, [0.01, 0.99], method="nearest")
    margin_s = max(3 * (high_quantile_s - low_quantile_s), 30 * SECONDS_PER_DAY)
    times_s = times_s[(times_s >= low_quantile_s - margin_s) & (times_s <= high_quantile_s + margin_s)]
    start_s = times_s.min()
    return ResultsExtent(sorted(stations), start_s, max(times_s.max(), start_s + SECONDS_PER_HOUR), total_row_count)


class DownsampledResults:
    """The minimum and maximum in each time bin, which preserves every peak, with flag and class counts.

    The first `plotted_count` stations each have a row of bins. All other stations share one additional row.

    Attributes
    ----------
    bin_edges_s : ndarray of shape (bins + 1,)
    minima, maxima : ndarray of shape (variables, qualities, plotted_count + 1, bins)
        NaN for an empty bin.
    worst_class : ndarray of shape (plotted_count + 1, bins)
        The highest class index, or -1 for an empty bin.
    class_counts : ndarray of shape (classes, bins)
    flag_counts : ndarray of shape (stations, variables, qualities)
    reading_counts : ndarray of shape (stations,)
    estimate_minima, estimate_maxima : ndarray of shape (variables, plotted_count + 1, bins)
        The envelope of the estimates' intervals.
    """

    def __init__(
        self,
        extent: ResultsExtent,
        variables: Sequence[str],
        class_names: Sequence[str],
        bin_count: int,
        plotted_count: int,
    ) -> None:
        station_count = len(extent.stations)
        self.extent = extent
        self.variables = variables
        self.class_names = class_names
        self.plotted_count = plotted_count
        self.bin_edges_s = np.linspace(extent.start_s, extent.end_s, bin_count + 1)
        self.minima = np.full((len(variables), _QUALITY_COUNT, plotted_count + 1, bin_count), np.nan)
        self.maxima = self.minima.copy()
        self.worst_class = np.full((plotted_count + 1, bin_count), -1)
        self.class_counts = np.zeros((len(class_names), bin_count), np.int64)
        self.flag_counts = np.zeros((station_count, len(variables), _QUALITY_COUNT), np.int64)
        self.reading_counts = np.zeros(station_count, np.int64)
        self.estimate_minima = self.minima[:, GOOD_INDEX].copy()
        self.estimate_maxima = self.estimate_minima.copy()
        self._interval_counts = np.zeros((station_count, len(class_names), _OCTAVE_COUNT), np.int64)
        self._interval_sums_s = np.zeros(self._interval_counts.shape)
        self._last_time_s = np.zeros(station_count)
        self._last_class = np.full(station_count, -1)

    def add_chunk(self, chunk: Table) -> None:
        """Accumulate a chunk of the results table. Chunks must be in time order, and within `extent`."""
        times_s = convert_to_unix_seconds(chunk["time"])
        stations = encode_names(chunk["station"], self.extent.stations)
        classes = encode_names(chunk["state"], self.class_names)
        station_count = len(self.reading_counts)
        bin_count = len(self.bin_edges_s) - 1
        bin_width_s = self.bin_edges_s[1] - self.bin_edges_s[0]
        bins = np.clip((times_s - self.extent.start_s) // bin_width_s, 0, bin_count - 1).astype(int)
        # Flat indices into an array of shape (plotted_count + 1, bins).
        station_bins = np.minimum(stations, self.plotted_count) * bin_count + bins
        self.reading_counts += np.bincount(stations, minlength=station_count)

        for variable_index, variable in enumerate(self.variables):
            if variable not in chunk:
                continue
            values = chunk[variable]
            flags = chunk[f"{variable}_flag"]
            qualities = SUSPECT_INDEX * (flags == _QARTOD_SUSPECT) + FAILED_INDEX * (flags == _QARTOD_FAIL)
            counts = np.bincount(
                _QUALITY_COUNT * stations + qualities,
                weights=~np.isnan(values),
                minlength=_QUALITY_COUNT * station_count,
            )
            self.flag_counts[:, variable_index] += counts.reshape(-1, _QUALITY_COUNT).astype(np.int64)
            flat_indices = qualities * self.worst_class.size + station_bins
            np.fmin.at(self.minima[variable_index].ravel(), flat_indices, values)
            np.fmax.at(self.maxima[variable_index].ravel(), flat_indices, values)
            if (lows := chunk.get(f"{variable}_estimate_low")) is not None:
                rows = np.flatnonzero(~np.isnan(lows))
                highs = chunk[f"{variable}_estimate_high"]
                np.fmin.at(self.estimate_minima[variable_index].ravel(), station_bins[rows], lows[rows])
                np.fmax.at(self.estimate_maxima[variable_index].ravel(), station_bins[rows], highs[rows])

        has_class = classes >= 0
        np.maximum.at(self.worst_class.ravel(), station_bins[has_class], classes[has_class])
        np.add.at(self.class_counts.ravel(), (classes * bin_count + bins)[has_class], 1)
        self._add_intervals(stations[has_class], times_s[has_class], classes[has_class])

    def compute_class_durations_s(self) -> np.ndarray:
        """Return the seconds spent in each class, with shape (stations, classes).

        A reading's class lasts until the station's next reading. Before a data gap, and after the last reading,
        it lasts for the station's typical interval.
        """
        octave_counts = self._interval_counts.sum(axis=1)
        octave_sums_s = self._interval_sums_s.sum(axis=1)
        cumulative_counts = octave_counts.cumsum(axis=1)
        median_octaves = (2 * cumulative_counts >= cumulative_counts[:, -1:]).argmax(axis=1)
        median_index = (np.arange(len(octave_counts)), median_octaves)
        median_interval_s = octave_sums_s[median_index] / np.maximum(octave_counts[median_index], 1)
        typical_interval_s = np.where(cumulative_counts[:, -1] > 0, median_interval_s, 1)

        is_gap = np.arange(_OCTAVE_COUNT) > median_octaves[:, None, None] + _GAP_OCTAVES
        gap_durations_s = self._interval_counts * typical_interval_s[:, None, None]
        durations_s = np.where(is_gap, gap_durations_s, self._interval_sums_s).sum(axis=2)
        seen_stations = np.flatnonzero(self._last_class >= 0)
        durations_s[seen_stations, self._last_class[seen_stations]] += typical_interval_s[seen_stations]
        return durations_s

    def _add_intervals(self, stations: np.ndarray, times_s: np.ndarray, classes: np.ndarray) -> None:
        """Add the intervals between each station's consecutive readings to the histogram."""
        # Prepend each station's last reading from earlier chunks, then group by station.
        seen_stations = np.flatnonzero(self._last_class >= 0)
        stations = np.concatenate([seen_stations, stations])
        order = np.argsort(stations.astype(np.min_scalar_type(len(self.reading_counts))), kind="stable")
        stations = stations[order]
        times_s = np.concatenate([self._last_time_s[seen_stations], times_s])[order]
        classes = np.concatenate([self._last_class[seen_stations], classes])[order]

        # Depths and replicates that share a timestamp count once, with their worst class.
        is_group_start = (np.diff(stations, prepend=-1) != 0) | (np.diff(times_s, prepend=-np.inf) != 0)
        group_starts = np.flatnonzero(is_group_start)
        stations = stations[group_starts]
        times_s = times_s[group_starts]
        classes = np.maximum.reduceat(classes, group_starts)

        is_last = np.diff(stations, append=-1) != 0
        self._last_time_s[stations[is_last]] = times_s[is_last]
        self._last_class[stations[is_last]] = classes[is_last]

        intervals_s = np.diff(times_s, append=0)[~is_last]
        octaves = np.clip(np.log2(intervals_s), 0, _OCTAVE_COUNT - 1).astype(int)
        histogram_index = (stations[~is_last], classes[~is_last], octaves)
        flat_indices = np.ravel_multi_index(histogram_index, self._interval_counts.shape)
        np.add.at(self._interval_counts.ravel(), flat_indices, 1)
        np.add.at(self._interval_sums_s.ravel(), flat_indices, intervals_s)


def encode_names(column: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Return the index in `names` of each cell of `column`, or -1 where it is not in `names`."""
    index_by_name = {name: index for index, name in enumerate(names)}
    return np.fromiter(map(index_by_name.get, column.tolist(), repeat(-1)), np.int64, len(column))
