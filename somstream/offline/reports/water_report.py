"""The report of a water stream, for `somstream report` and `somstream replay`: report.html and summary.csv."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from somstream.core.periods import convert_to_datetime
from somstream.core.pipeline import ProgressCallback
from somstream.core.score_text import format_score_lines
from somstream.core.table import select_rows
from somstream.core.time_units import SECONDS_PER_DAY, format_duration
from somstream.offline.reports.downsampling import (
    DownsampledResults,
    ResultsExtent,
    encode_names,
    find_results_extent,
)
from somstream.offline.reports.events import AlertInterval, iter_rows, read_events
from somstream.offline.reports.group_report import build_group_section
from somstream.offline.reports.html import write_html_page
from somstream.offline.reports.period import ReportPeriod, TableSource
from somstream.offline.reports.station_map import StationMap
from somstream.offline.reports.statistics import VariableStatistics, compute_statistics, write_summary_csv
from somstream.offline.reports.time_charts import CHART_WIDTH_PX
from somstream.offline.reports.trends import MAX_COMPARED_YEARS, MIN_TREND_YEARS, compute_earlier_means, compute_trends
from somstream.water.batch import convert_to_unix_seconds
from somstream.water.config.limits import find_limits
from somstream.water.config.stream import WaterConfig
from somstream.water.station_positions import StationPositions

# The page size is bounded by the number of time bins over all series, and by the number of listed rows.
MAX_TOTAL_BINS = 240_000
MIN_BINS_PER_SERIES = 100
MAX_LISTED_ROWS = 500

_MAX_MAPPED_VARIABLES = 4
_SECONDS_PER_MONTH = 30.44 * SECONDS_PER_DAY


class _RuleRow(NamedTuple):
    name: str
    alert_count: int
    alerts_per_month: float
    station_count: int
    median_duration: str
    unresolved_count: int


def write_water_report(
    stream_name: str,
    config: WaterConfig,
    source: TableSource,
    output_directory: Path,
    progress: ProgressCallback,
    start: np.datetime64 | None = None,
    end: np.datetime64 | None = None,
    *,
    replay_status: Mapping[str, Any] | None = None,
) -> None:
    """Write report.html and summary.csv. A bound that is None is that of the stored results.

    For a replay, `replay_status` is the pipeline's last status. The report then also has the notifications that would
    have been sent, and the scores of the learned outputs.
    """
    extent = find_results_extent(chunk for chunk, _ in source.iter_chunks("results", start, end))
    start_s = extent.start_s if start is None else float(convert_to_unix_seconds(start))
    # Readings that are not due yet must not lower the completeness.
    end_s = extent.end_s if end is None else min(float(convert_to_unix_seconds(end)), max(extent.end_s, time.time()))
    period = ReportPeriod(start_s, max(end_s, start_s + 1), config.zone)
    events = read_events(source, period)
    alert_counts = Counter(alert.station for alert in events.alerts)
    stations = sorted(extent.stations, key=lambda station: -alert_counts[station])
    variables = list(config.variables)
    progress(0.1)

    positions = StationPositions(config)
    results_by_group = _downsample_groups(
        source, config, period, stations, positions, lambda fraction_done: progress(0.1 + 0.3 * fraction_done)
    )
    row_counts = {
        station: int(row_count)
        for results in results_by_group.values()
        for station, row_count in zip(results.extent.stations, results.reading_counts, strict=True)
    }
    statistics = compute_statistics(source, config, period, row_counts)
    progress(0.6)
    earlier_means = compute_earlier_means(source, period, stations, variables)
    trends = compute_trends(source, period, stations, variables)
    progress(0.8)
    groups = []
    # The stations of no group, whose group name is empty, come last.
    for name, results in sorted(results_by_group.items(), key=lambda item: not item[0]):
        group_means = earlier_means[encode_names(np.array(results.extent.stations, object), stations)]
        group_config = config.group_configs[name]
        groups.append(build_group_section(name, group_config, period, results, statistics, group_means, events))

    expected_stations = filter(config.is_active, config.stations)
    write_summary_csv(output_directory / "summary.csv", statistics)
    write_html_page(
        "water.html",
        output_directory / "report.html",
        title=stream_name,
        is_replay=replay_status is not None,
        score_lines=format_score_lines((replay_status or {}).get("scores", {})),
        period=period,
        timezone=str(config.zone),
        reading_count=sum(row_counts.values()),
        excluded_count=extent.row_count - sum(row_counts.values()),
        is_pruned=any(source.iter_chunks("rollups", None, convert_to_datetime(period.end_s))),
        station_count=len(stations),
        absent_stations=[
            config.get_station_name(station) for station in expected_stations if station not in row_counts
        ],
        variable_titles={name: _get_variable_title(config, name) for name in variables},
        units={name: variable.unit for name, variable in config.variables.items()},
        flag_counts=sum(results.flag_counts.sum(axis=0) for results in results_by_group.values()),
        groups=groups,
        events=events,
        rules=_summarize_rules(
            [alert for alert in events.alerts if alert.start_s >= period.start_s], period.duration_s
        ),
        notifications=list(iter_rows(source, "notifications")) if replay_status else [],
        maps=_render_maps(config, stations, positions, statistics),
        trends=trends,
        max_listed_rows=MAX_LISTED_ROWS,
        max_compared_years=MAX_COMPARED_YEARS,
        min_trend_years=MIN_TREND_YEARS,
        format_duration=_format_duration,
        get_station_name=config.get_station_name,
        format_station_names=lambda stations: ", ".join(map(config.get_station_name, stations.split(", "))),
    )
    progress(1)


def _downsample_groups(
    source: TableSource,
    config: WaterConfig,
    period: ReportPeriod,
    stations: Sequence[str],
    positions: StationPositions,
    progress: ProgressCallback,
) -> dict[str, DownsampledResults]:
    """Bin the results of each group that has stations, and update `positions`. The first `stations` are plotted."""
    variables = list(config.variables)
    plotted_stations = set(stations[: MAX_TOTAL_BINS // MIN_BINS_PER_SERIES // len(variables)])
    bin_count = min(CHART_WIDTH_PX // 2, MAX_TOTAL_BINS // max(len(plotted_stations) * len(variables), 1))
    results_by_group = {}
    for name, group_config in config.group_configs.items():
        if members := [station for station in stations if config.get_station_group(station) == name]:
            results_by_group[name] = DownsampledResults(
                ResultsExtent(members, period.start_s, period.end_s),
                variables,
                class_names=["", *group_config.scale.classes],
                bin_count=bin_count,
                plotted_count=len(plotted_stations.intersection(members)),
            )
    for chunk, fraction_done in period.iter_results(source):
        positions.add_chunk(chunk)
        for results in results_by_group.values():
            is_member = encode_names(chunk["station"], results.extent.stations) >= 0
            if is_member.any():
                results.add_chunk(chunk if is_member.all() else select_rows(chunk, is_member))
        progress(fraction_done)
    return results_by_group


def _get_variable_title(config: WaterConfig, variable: str) -> str:
    unit = config.variables[variable].unit
    return f"{variable} ({unit})" if unit else variable


def _render_maps(
    config: WaterConfig,
    stations: Sequence[str],
    positions: StationPositions,
    statistics: Mapping[str, Sequence[VariableStatistics]],
) -> dict[str, Markup]:
    """Return, by heading, maps of the median and of the days past a limit, for the variables that have limits."""
    station_map = StationMap(config, stations, positions.get_lon_lat(stations))
    if station_map.station_count < 2:
        return {}
    maps = {}
    is_upper_by_variable = {limit.variable: limit.is_upper for limit in find_limits(config)}
    for variable in list(is_upper_by_variable or config.scale_variables)[:_MAX_MAPPED_VARIABLES]:
        rows = [statistics[station][list(config.variables).index(variable)] for station in stations]
        medians = np.array([row.median for row in rows])
        if np.isnan(medians).all():
            continue
        heading = f"Median of {_get_variable_title(config, variable)}"
        is_lower_worse = not is_upper_by_variable.get(variable, True)
        maps[heading] = station_map.render_values(medians, heading, is_lower_worse=is_lower_worse)
        day_counts = np.array([row.exceedance_day_count for row in rows], float)
        if (day_counts >= 0).any():
            heading = f"Days with {variable} past a limit"
            maps[heading] = station_map.render_values(np.where(day_counts < 0, np.nan, day_counts), heading)
    return maps


def _summarize_rules(alerts: list[AlertInterval], span_s: float) -> list[_RuleRow]:
    """Return one row per rule, most frequent first. The monthly rate is NaN if `span_s` is under half a month."""
    rows = []
    for rule, alert_count in Counter(alert.rule for alert in alerts).most_common():
        rule_alerts = [alert for alert in alerts if alert.rule == rule]
        durations_s = [alert.end_s - alert.start_s for alert in rule_alerts if alert.end_s < np.inf]
        has_monthly_rate = span_s >= _SECONDS_PER_MONTH / 2
        rows.append(
            _RuleRow(
                name=rule,
                alert_count=alert_count,
                alerts_per_month=alert_count * _SECONDS_PER_MONTH / span_s if has_monthly_rate else np.nan,
                station_count=len({alert.station for alert in rule_alerts}),
                median_duration=format_duration(float(np.median(durations_s))) if durations_s else "–",
                unresolved_count=alert_count - len(durations_s),
            )
        )
    return rows


def _format_duration(duration_s: float) -> str:
    return "not over" if duration_s == np.inf else format_duration(duration_s)
