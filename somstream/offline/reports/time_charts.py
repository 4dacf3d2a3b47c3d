"""The charts over time of a water report: values with their flags, estimates, alerts and edits, and classes."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from markupsafe import Markup

from somstream.offline.reports.downsampling import FAILED_INDEX, GOOD_INDEX, SUSPECT_INDEX, DownsampledResults
from somstream.offline.reports.events import AlertInterval, EditInterval
from somstream.offline.reports.period import ReportPeriod
from somstream.offline.reports.svg import SvgAxis, SvgChart, build_element, build_svg, create_linear_axis
from somstream.offline.reports.time_axis import create_time_axis
from somstream.water.config.limits import Limit

CHART_WIDTH_PX = 1070
_SERIES_HEIGHT_PX = 130
# The height of the strip that marks an edit, as a fraction of the value axis.
_EDIT_STRIP_FRACTION = 0.06
# Non-empty bins are not connected if they are more than this many median spacings apart.
_GAP_FACTOR = 4
# Quality index, SVG marker path (a triangle, a cross) and CSS class.
_FLAG_MARKERS = ((SUSPECT_INDEX, "m0 -4l4 7h-8z", "suspect"), (FAILED_INDEX, "m-3 -3l6 6m0 -6l-6 6", "failed"))


class TimeChartBuilder:
    """Render the report's charts on a shared time axis."""

    def __init__(
        self, results: DownsampledResults, period: ReportPeriod, limits: Sequence[Limit], class_colors: Sequence[str]
    ) -> None:
        self.class_colors = class_colors
        self._results = results
        self._limits = limits
        self._bin_centers_s = (results.bin_edges_s[:-1] + results.bin_edges_s[1:]) / 2
        self._time_axis = create_time_axis(period)

    def render_series_charts(
        self, station_index: int, alerts: Sequence[AlertInterval], edits: Sequence[EditInterval]
    ) -> dict[str, Markup]:
        """Return a chart of each variable that the station measured."""
        variables = self._results.variables
        charts: dict[str, Markup] = {}
        for index, variable in enumerate(variables):
            if np.isnan(self._results.minima[index, :, station_index]).all():
                continue
            chart_alerts = [alert for alert in alerts if alert.variable == variable]
            if not charts:
                # Alerts that are not specific to a variable are shown on the first chart.
                chart_alerts += [alert for alert in alerts if alert.variable not in variables]
            chart_edits = [edit for edit in edits if edit.variable in ("", variable)]
            charts[variable] = self._render_series(index, station_index, chart_alerts, chart_edits)
        return charts

    def _render_series(
        self, variable_index: int, station_index: int, alerts: list[AlertInterval], edits: list[EditInterval]
    ) -> Markup:
        variable = self._results.variables[variable_index]
        minima = self._results.minima[variable_index, :, station_index]
        maxima = self._results.maxima[variable_index, :, station_index]
        usable_minima = np.fmin(minima[GOOD_INDEX], minima[SUSPECT_INDEX])
        usable_maxima = np.fmax(maxima[GOOD_INDEX], maxima[SUSPECT_INDEX])
        filled_bins = np.flatnonzero(~np.isnan(usable_maxima))
        # A failed value such as -9999 would flatten the line, so it sets the axis only if no value is usable.
        axis_values = [usable_minima, usable_maxima] if len(filled_bins) else [minima, maxima]
        y_axis = create_linear_axis(np.array(axis_values), target_tick_count=3)
        chart = SvgChart(self._time_axis, y_axis, CHART_WIDTH_PX, _SERIES_HEIGHT_PX)

        for is_water_alert, css_class in ((False, "outage"), (True, "alert")):
            spans_s = [(alert.start_s, alert.end_s) for alert in alerts if alert.is_about_water == is_water_alert]
            _add_time_spans(chart, spans_s, y_axis.minimum, y_axis.maximum, css_class)
        strip_bottom = y_axis.maximum - _EDIT_STRIP_FRACTION * (y_axis.maximum - y_axis.minimum)
        _add_time_spans(chart, [(edit.start_s, edit.end_s) for edit in edits], strip_bottom, y_axis.maximum, "edit")
        self._add_estimates(chart, variable_index, station_index)
        if len(filled_bins):
            # Each bin contributes two points: its minimum, then its maximum.
            spacings = np.diff(filled_bins, prepend=filled_bins[0] - 1)
            is_segment_start = np.zeros(2 * len(filled_bins), bool)
            is_segment_start[::2] = spacings > _GAP_FACTOR * np.median(spacings)
            values = np.column_stack([usable_minima[filled_bins], usable_maxima[filled_bins]]).ravel()
            chart.add_line(self._bin_centers_s[filled_bins].repeat(2), values, is_segment_start, class_="line series")
        for quality, marker_path, css_class in _FLAG_MARKERS:
            flagged_bins = np.flatnonzero(~np.isnan(minima[quality]))
            if len(flagged_bins):
                values = np.concatenate([minima[quality, flagged_bins], maxima[quality, flagged_bins]])
                chart.add_points(np.tile(self._bin_centers_s[flagged_bins], 2), values, marker_path, class_=css_class)
        for limit in self._limits:
            if limit.variable == variable:
                chart.add_threshold_line(limit.threshold, limit.name)
        return chart.render_svg(f"{variable} over time")

    def _add_estimates(self, chart: SvgChart, variable_index: int, station_index: int) -> None:
        lows = self._results.estimate_minima[variable_index, station_index]
        highs = self._results.estimate_maxima[variable_index, station_index]
        bins = np.flatnonzero(~np.isnan(lows))
        edges_s = self._results.bin_edges_s
        chart.add_rectangles(edges_s[bins], edges_s[bins + 1], lows[bins], highs[bins], class_="estimate")

    def render_class_fractions(self, interval_s: float) -> Markup:
        """Render the fraction of readings in each class over time, as stacked bars.

        A bar spans at least `interval_s`, so that it holds a whole survey and not the stations of one day.
        """
        edges_s = self._results.bin_edges_s
        first_bins = np.arange(0, len(edges_s) - 1, int(interval_s / (edges_s[1] - edges_s[0])) + 1)
        edges_s = np.append(edges_s[first_bins], edges_s[-1])
        counts = np.add.reduceat(self._results.class_counts, first_bins, axis=1)
        filled_bins = np.flatnonzero(counts.any(axis=0))
        counts = counts[:, filled_bins]
        # The worst class is at the bottom, where its fraction is easiest to read.
        cumulative_fractions = counts[::-1].cumsum(axis=0)[::-1] / counts.sum(axis=0)
        starts_s = edges_s[filled_bins]
        ends_s = edges_s[_find_end_edges(filled_bins)]
        y_axis = SvgAxis(0, 1, [(0, "0%"), (0.5, "50%"), (1, "100%")])
        chart = SvgChart(self._time_axis, y_axis, CHART_WIDTH_PX, 120)
        for fractions, color in zip(cumulative_fractions, self.class_colors, strict=True):
            chart.add_rectangles(starts_s, ends_s, np.zeros(1), fractions, fill=color)
        return chart.render_svg("The fraction of readings in each class over time")

    def render_class_timeline(self, station_index: int) -> Markup:
        """Render one station's worst class in each bin, as a colored strip."""
        worst_class = self._results.worst_class[station_index]
        filled_bins = np.flatnonzero(worst_class >= 0)
        path_by_class: dict[int, str] = defaultdict(str)
        for start, end in zip(filled_bins.tolist(), _find_end_edges(filled_bins).tolist(), strict=True):
            path_by_class[worst_class[start]] += f"M{start} 0H{end}v1H{start}z"
        elements = [
            build_element("path", d=path, fill=self.class_colors[class_index])
            for class_index, path in path_by_class.items()
        ]
        return build_svg(len(worst_class), 1, "The worst class over time", elements, preserveAspectRatio="none")


def _add_time_spans(
    chart: SvgChart, spans_s: list[tuple[float, float]], bottom: float, top: float, css_class: str
) -> None:
    starts_s, ends_s = np.array(spans_s).reshape(-1, 2).T
    chart.add_rectangles(starts_s, ends_s, np.array([bottom]), np.array([top]), class_=css_class)


def _find_end_edges(filled_bins: np.ndarray) -> np.ndarray:
    """Return the edge index at which each non-empty bin ends: the next one's start, unless a data gap follows."""
    if not len(filled_bins):
        return filled_bins
    spacings = np.diff(filled_bins, append=filled_bins[-1:] + 1)
    return filled_bins + np.where(spacings > _GAP_FACTOR * np.median(spacings), 1, spacings)
