import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from somstream.core.table import get_row_count, select_rows
from somstream.core.time_units import SECONDS_PER_HOUR
from somstream.offline.reports.downsampling import (
    FAILED_INDEX,
    GOOD_INDEX,
    DownsampledResults,
    find_results_extent,
)
from somstream.offline.reports.events import find_alert_intervals

CLASS_NAMES = ["clear", "bloom"]


def make_results(hours, chl, station="a", flag=1):
    chl = np.array(chl, float)
    return {
        "time": np.datetime64("2024-01-01", "us") + (np.array(hours) * SECONDS_PER_HOUR).astype("timedelta64[s]"),
        "station": np.broadcast_to(np.array(station, object), chl.shape),
        "chl": chl,
        "chl_flag": np.broadcast_to(flag, chl.shape),
        "state": np.where(np.isnan(chl), "", np.where(chl > 5, "bloom", "clear")).astype(object),
    }


def downsample_table(table, chunk_size=10**9, bin_count=20, plotted_count=None):
    chunk_starts = range(0, get_row_count(table), chunk_size)
    chunks = [select_rows(table, slice(start, start + chunk_size)) for start in chunk_starts]
    extent = find_results_extent(chunks)
    results = DownsampledResults(extent, ["chl"], CLASS_NAMES, bin_count, plotted_count or len(extent.stations))
    for chunk in chunks:
        results.add_chunk(chunk)
    return results


def test_single_peak_is_preserved_and_failed_value_is_binned_separately():
    chl = np.ones(5000)
    chl[1234] = 90
    chl[4000] = -9999
    flags = np.where(chl == -9999, 4, 1)
    results = downsample_table(make_results(np.arange(5000), chl, flag=flags), chunk_size=700)
    assert np.flatnonzero(results.maxima[0, GOOD_INDEX, 0] == 90).tolist() == [4]
    assert np.nanmin(results.minima[0, GOOD_INDEX]) == 1
    assert np.nanmin(results.minima[0, FAILED_INDEX]) == -9999
    assert results.flag_counts[0, 0].tolist() == [4999, 0, 1]


def test_class_duration_measures_time_and_excludes_data_gaps():
    hours = [*np.arange(10), *np.arange(10, 12, 0.5), *np.arange(1000, 1008)]
    results = downsample_table(make_results(hours, [1] * 10 + [9] * 4 + [1] * 8))
    assert (results.compute_class_durations_s() / SECONDS_PER_HOUR).tolist() == [[18, 2.5]]


def test_class_duration_uses_worst_class_per_timestamp_and_skips_unclassified_rows():
    results = downsample_table(make_results([0, 0, 0.5, 1, 1], [9, 1, np.nan, 1, 1]))
    assert (results.compute_class_durations_s() / SECONDS_PER_HOUR).tolist() == [[1, 1]]


@given(st.integers(1, 60), st.integers(0, 99))
def test_chunk_boundaries_do_not_affect_downsampling(chunk_size, seed):
    rng = np.random.default_rng(seed)
    table = make_results(np.sort(rng.integers(0, 40, 60)), rng.exponential(5, 60), rng.choice(list("abc"), 60))
    expected = downsample_table(table, plotted_count=2)
    actual = downsample_table(table, chunk_size, plotted_count=2)
    np.testing.assert_allclose(actual.compute_class_durations_s(), expected.compute_class_durations_s())
    np.testing.assert_equal([actual.minima, actual.maxima], [expected.minima, expected.maxima])
    assert np.nanmax(actual.maxima) == table["chl"].max()


def test_outlier_timestamps_are_excluded_from_time_range():
    extent = find_results_extent([make_results([-400_000, *range(200), 900_000], np.ones(202))])
    assert extent.end_s - extent.start_s == 199 * SECONDS_PER_HOUR
    assert extent.row_count == 202


def test_alert_rows_are_paired_by_station_rule_depth_and_layer():
    alerts = make_results(range(5), np.ones(5), list("aaaaa")) | {
        "status": np.array(["firing", "firing", "resolved", "resolved", "firing"], object),
        "depth": np.array([np.nan, 4, np.nan, np.nan, np.nan]),
        "replicate": np.array(["", "", "", "bottom", ""], object),
        **{name: np.full(5, name, object) for name in ("rule", "variable", "reason")},
    }
    intervals = find_alert_intervals([select_rows(alerts, slice(2)), select_rows(alerts, slice(2, None))])
    durations_s = [interval.end_s - interval.start_s for interval in intervals]
    assert durations_s == [2 * SECONDS_PER_HOUR, np.inf, np.inf]
