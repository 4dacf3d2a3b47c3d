"""The part of a water report that describes one station group, under that group's scale and limits."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from somstream.offline.reports.downsampling import SUSPECT_INDEX, DownsampledResults
from somstream.offline.reports.events import EditInterval, ReportEvents
from somstream.offline.reports.html import get_scale_colors
from somstream.offline.reports.period import ReportPeriod
from somstream.offline.reports.statistics import VariableStatistics
from somstream.offline.reports.time_charts import TimeChartBuilder
from somstream.offline.reports.trends import Change, compute_changes
from somstream.water.config.limits import Limit, find_limits
from somstream.water.config.stream import WaterConfig

_UNKNOWN_CLASS_COLOR = "#c3c8d0"


class StationSection(NamedTuple):
    identifier: str
    name: str
    reading_count: int
    flagged_count: int
    alert_count: int
    # (variables, qualities)
    flag_counts: np.ndarray
    class_fractions: np.ndarray
    class_timeline: Markup
    statistics: Sequence[VariableStatistics]
    series_charts: dict[str, Markup]
    edits: list[EditInterval]


class LimitSummary(NamedTuple):
    """How many of the stations that measured a limit's variable were past it, and the one with the most days."""

    limit: Limit
    measured_count: int
    exceeding_count: int
    worst_station: str
    worst_day_count: int


class GroupSection(NamedTuple):
    name: str
    station_count: int
    class_names: list[str]
    class_colors: list[str]
    class_fractions: np.ndarray
    class_fraction_chart: Markup
    limits: list[LimitSummary]
    changes: list[Change]
    stations: list[StationSection]


def build_group_section(
    name: str,
    config: WaterConfig,
    period: ReportPeriod,
    results: DownsampledResults,
    statistics: Mapping[str, Sequence[VariableStatistics]],
    earlier_means: np.ndarray,
    events: ReportEvents,
) -> GroupSection:
    """`results` has the group's stations, and the unknown class first. `earlier_means` has a row for each station."""
    stations = results.extent.stations
    scale = config.scale
    limits = find_limits(config)
    class_colors = [_UNKNOWN_CLASS_COLOR, *get_scale_colors(len(scale.classes), scale.classes.index(scale.alert_from))]
    charts = TimeChartBuilder(results, period, limits, class_colors)
    class_durations_s = results.compute_class_durations_s()
    station_sections = []
    for index, station in enumerate(stations[: results.plotted_count]):
        alerts = [alert for alert in events.alerts if alert.station == station]
        edits = [edit for edit in events.edits if edit.station in ("", station)]
        station_sections.append(
            StationSection(
                identifier=station,
                name=config.get_station_name(station),
                reading_count=results.reading_counts[index],
                flagged_count=results.flag_counts[index, :, SUSPECT_INDEX:].sum(),
                alert_count=len(alerts),
                flag_counts=results.flag_counts[index],
                class_fractions=_normalize_durations(class_durations_s[index]),
                class_timeline=charts.render_class_timeline(index),
                statistics=statistics[station],
                series_charts=charts.render_series_charts(index, alerts, edits),
                edits=edits,
            )
        )
    means = np.array([[row.mean for row in statistics[station]] for station in stations])
    rows = [row for station in stations for row in statistics[station]]
    return GroupSection(
        name=name,
        station_count=len(stations),
        class_names=["unknown", *scale.classes],
        class_colors=class_colors,
        class_fractions=_normalize_durations(class_durations_s.sum(axis=0)),
        class_fraction_chart=charts.render_class_fractions(
            class_durations_s.sum() / (results.reading_counts.sum() or 1)
        ),
        limits=[_summarize_limit(config, limit, rows) for limit in limits],
        changes=compute_changes(results.variables, means, earlier_means),
        stations=station_sections,
    )


def _normalize_durations(durations_s: np.ndarray) -> np.ndarray:
    return durations_s / (durations_s.sum() or 1)


def _summarize_limit(config: WaterConfig, limit: Limit, rows: Sequence[VariableStatistics]) -> LimitSummary:
    day_counts = {row.station: row.day_counts_by_limit[limit] for row in rows if limit in row.day_counts_by_limit}
    worst_station = max(day_counts, key=day_counts.__getitem__, default="")
    return LimitSummary(
        limit=limit,
        measured_count=len(day_counts),
        exceeding_count=sum(day_count > 0 for day_count in day_counts.values()),
        worst_station=config.get_station_name(worst_station),
        worst_day_count=day_counts.get(worst_station, 0),
    )
