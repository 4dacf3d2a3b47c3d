"""One variable of several stations over time, with flags and estimates, on its class bands and limits."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPainterPath
from PySide6.QtWidgets import QGraphicsPathItem

from somstream.console.model import series_geometry
from somstream.console.model.field_layers import FLAG_FAILED, FLAG_SUSPECT
from somstream.console.model.formatting import format_number, format_unit, round_down_to_preferred_number
from somstream.console.model.history import MIN_SPAN_S, Period
from somstream.console.model.local_time import MAX_TIME_S, MIN_TIME_S
from somstream.console.model.series_geometry import ValueAxis, insert_gaps
from somstream.console.model.triage import HYPOXIA_RULE
from somstream.console.model.view_models import get_bay_colors, get_numeric_column, get_times_s
from somstream.console.widgets.date_axis import LocalDateAxis
from somstream.console.widgets.style import ALIGN_LEFT, NO_PEN, ScaledTheme, create_color, elide_text, get_pen
from somstream.core.history_schemas import SeriesView
from somstream.core.view_schemas import LimitView, ScaleView

AXIS_WIDTH = 42
_DATE_AXIS_HEIGHT = 30
_MAX_VALUE_TICKS = 8
# With at most this many readings, each has a marker.
MAX_MARKED_READINGS = 90
# Wide pens and antialiasing are slow, so a plot with more points than these has neither.
_MAX_WIDE_POINTS = 800
_MAX_ANTIALIASED_POINTS = 6000


class _ClassBand(NamedTuple):
    class_name: str
    color: str
    bottom: float
    top: float


class _ValueAxisItem(pg.AxisItem):
    def tickSpacing(self, minVal: float, maxVal: float, size: float) -> list[tuple[float, float]]:
        """Return one level of round values, whose labels do not touch even in a low plot."""
        if maxVal <= minVal:
            return []
        line_height = self.style["tickFont"].pixelSize()
        max_tick_count = min(max(size / (1.5 * line_height), 2), _MAX_VALUE_TICKS)
        # The next lower round number is at most 2.5 times smaller.
        return [(round_down_to_preferred_number(2.5 * (maxVal - minVal) / max_tick_count), 0)]


class TimeViewBox(pg.ViewBox):
    """The wheel zooms time and a drag pans it. A drag with Shift reports its period to `on_range_drag`."""

    def __init__(self) -> None:
        super().__init__(enableMenu=False)
        self.on_range_drag: Callable[[Period], None] = lambda period: None
        self.setMouseEnabled(x=True, y=False)
        self.disableAutoRange()

    def mouseDragEvent(self, event: Any, axis: int | None = None) -> None:
        if not event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            super().mouseDragEvent(event, axis)
            return
        event.accept()
        times_s = [self.mapSceneToView(point).x() for point in (event.buttonDownScenePos(), event.scenePos())]
        self.on_range_drag((min(times_s), max(times_s)))


class VariablePlot(pg.PlotItem):
    def __init__(self, variable: str, scaled_theme: ScaledTheme, *, shows_dates: bool) -> None:
        date_axis = LocalDateAxis()
        super().__init__(
            viewBox=TimeViewBox(), axisItems={"bottom": date_axis, "left": _ValueAxisItem("left")}, enableMenu=False
        )
        self.variable = variable
        self.date_axis = date_axis
        self.all_series: list[SeriesView] = []
        self.value_axis = ValueAxis(None)
        self.estimate_bands: list[QGraphicsPathItem] = []
        self._unit = ""
        self._empty_stations: list[str] = []
        self._scaled_theme = scaled_theme
        self._theme = scaled_theme.theme
        self._bands: list[_ClassBand] = []
        self._limits: list[LimitView] = []
        self._data_items: list[Any] = []
        self.hideButtons()
        # Stacked plots share the height equally, apart from the dates under the last.
        self.setPreferredHeight(scaled_theme.to_px(60 + (_DATE_AXIS_HEIGHT if shows_dates else 0)))
        self.vb.setLimits(xMin=MIN_TIME_S, xMax=MAX_TIME_S, minXRange=MIN_SPAN_S)
        self.layout.setContentsMargins(0, scaled_theme.to_px(17), 0, 0)
        for axis in (self.getAxis("left"), date_axis):
            axis.setPen(pg.mkPen(None))
            axis.setTickPen(get_pen(self._theme.muted))
            axis.setTextPen(self._theme.muted)
            axis.setStyle(tickFont=scaled_theme.get_font(10), maxTickLevel=0, tickAlpha=36)
            axis.setGrid(255)
        self.getAxis("left").setWidth(scaled_theme.to_px(AXIS_WIDTH))
        self.getAxis("left").enableAutoSIPrefix(False)
        date_axis.setStyle(showValues=shows_dates)
        date_axis.setHeight(scaled_theme.to_px(_DATE_AXIS_HEIGHT) if shows_dates else 0)

    def show_series(self, colors: Mapping[SeriesView, str], scale: ScaleView, unit: str, stations: list[str]) -> None:
        """Replace the content with those of the series in `colors` that are of this plot's variable."""
        for item in self._data_items:
            self.vb.removeItem(item)
        self._data_items = []
        self.estimate_bands = []
        self.all_series = [series for series in colors if series.variable == self.variable]
        self._unit = unit
        stations_with_readings = {series.station for series in self.all_series}
        self._empty_stations = [station for station in stations if station not in stations_with_readings]
        self._limits = series_geometry.get_limits(scale, self.variable)
        bounds = scale.bounds.get(self.variable, [])
        self.value_axis = ValueAxis.from_bounds(bounds)
        thresholds = [limit.threshold for limit in self._limits] + bounds[scale.alert_from - 1 : scale.alert_from]
        y_range = series_geometry.compute_axis_range(self.all_series, self.value_axis, thresholds)
        self.vb.setYRange(*y_range, padding=0)
        self._add_class_bands(scale, bounds, y_range)
        self._set_value_ticks(bounds, y_range)
        for position in self.value_axis.to_positions([limit.threshold for limit in self._limits]):
            self._add_item(pg.InfiniteLine(position, angle=0, pen=get_pen(self._theme.danger, dashed=True)))
        point_count = sum(len(series.table["time"]) for series in self.all_series)
        for series in self.all_series:
            self._add_estimate_band(series, colors[series])
            self._add_curve(series, colors[series], point_count)
            self._add_flag_markers(series, colors[series], y_range)

    def _add_item(self, item: Any) -> None:
        self.vb.addItem(item, ignoreBounds=True)
        self._data_items.append(item)

    def _add_class_bands(self, scale: ScaleView, bounds: list[float], y_range: tuple[float, float]) -> None:
        self._bands = []
        if bounds:
            is_rising = bounds[0] <= bounds[-1]
            first_edge, last_edge = y_range if is_rising else y_range[::-1]
            edges = np.array([first_edge, *self.value_axis.to_positions(bounds), last_edge]).clip(*y_range)
            for name, color, *band_edges in zip(
                scale.classes, get_bay_colors(scale), edges[:-1], edges[1:], strict=True
            ):
                self._bands.append(_ClassBand(name, color, min(band_edges), max(band_edges)))
        for band in self._bands:
            fill_color = create_color(band.color, 0.11)
            self._add_item(
                pg.LinearRegionItem((band.bottom, band.top), "horizontal", fill_color, pg.mkPen(None), movable=False)
            )

    def _set_value_ticks(self, bounds: list[float], y_range: tuple[float, float]) -> None:
        """On a logarithmic axis, put ticks at the class bounds and at the round values that are clear of them."""
        if self.value_axis.log_floor is None:
            self.getAxis("left").setTicks(None)
            return
        decades = 10.0 ** np.arange(np.floor(y_range[0]), y_range[1])
        span = np.ptp(y_range)
        candidates = np.outer(decades, [1, 1.5, 2, 3, 5, 7] if span < 0.7 else [1, 2, 5] if span < 1.5 else [1]).ravel()
        values = bounds + [value for value in candidates if np.abs(np.log10(value / np.array(bounds))).min() > span / 7]
        self.getAxis("left").setTicks([[(np.log10(value), format_number(value)) for value in values]])

    def _add_curve(self, series: SeriesView, color: str, point_count: int) -> None:
        points = insert_gaps(series, self.value_axis.to_positions(series_geometry.get_usable_values(series)))
        width = 1.5 * self._scaled_theme.scale if point_count <= _MAX_WIDE_POINTS else 1
        is_antialiased = point_count <= _MAX_ANTIALIASED_POINTS
        curve = pg.PlotCurveItem(*points.T, pen=get_pen(color, width), antialias=is_antialiased, connect="finite")
        curve.setSegmentedLineMode("off" if point_count <= MAX_MARKED_READINGS else "on")
        self._add_item(curve)
        # A reading between two gaps has no line.
        is_finite = np.pad(np.isfinite(points[:, 0]), 1)
        is_isolated = ~is_finite[:-2] & ~is_finite[2:]
        is_marked = is_finite[1:-1] & (is_isolated | (len(points) <= MAX_MARKED_READINGS))
        self._add_markers(points[is_marked], "o", color, size=4, is_filled=True)

    def _add_estimate_band(self, series: SeriesView, color: str) -> None:
        """Add a translucent band and a dashed line, so that estimates look unlike measurements."""
        columns = [get_numeric_column(series.table, name) for name in ("estimate", "estimate_low", "estimate_high")]
        points = insert_gaps(series, self.value_axis.to_positions(np.column_stack(columns)))
        if not len(points):
            return
        rows = np.flatnonzero(np.isfinite(points[:, 0]))
        path = QPainterPath()
        for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1):
            times_s, _, lows, highs = points[run].T
            path.addPath(pg.arrayToQPath(np.append(times_s, times_s[::-1]), np.append(lows, highs[::-1])))
        band = QGraphicsPathItem(path)
        band.setBrush(create_color(color, 0.22))
        # The outline keeps the interval of a single estimate visible.
        band.setPen(pg.mkPen(create_color(color, 0.3)))
        self.estimate_bands.append(band)
        self._add_item(band)
        self._add_item(pg.PlotCurveItem(*points.T[:2], pen=get_pen(color, dashed=True), connect="finite"))

    def _add_flag_markers(self, series: SeriesView, color: str, y_range: tuple[float, float]) -> None:
        # A flagged value outside the axis range is drawn just inside its edge.
        inset = 0.03 * np.ptp(y_range)
        positions = self.value_axis.to_positions(get_numeric_column(series.table, "value"))
        points = np.column_stack([get_times_s(series.table), positions.clip(y_range[0] + inset, y_range[1] - inset)])
        flags = np.where(np.isfinite(positions), series.table["flag"], 0)
        self._add_markers(points[flags == FLAG_SUSPECT], "o", color, size=6, is_filled=False)
        self._add_markers(points[flags == FLAG_FAILED], "x", self._theme.danger, size=6, is_filled=True)

    def _add_markers(self, points: np.ndarray, symbol: str, color: str, *, size: int, is_filled: bool) -> None:
        if len(points):
            pen = None if is_filled else get_pen(color)
            brush = color if is_filled else None
            self._add_item(
                pg.ScatterPlotItem(*points.T, symbol=symbol, size=self._scaled_theme.to_px(size), pen=pen, brush=brush)
            )

    def describe_value(self, series: SeriesView, row: int) -> str:
        is_oxygen = any(limit.name == HYPOXIA_RULE for limit in self._limits)
        return series_geometry.describe_value(series, row, self._unit, is_oxygen=is_oxygen)

    def to_scene_point(self, time_s: float, position: float) -> QPointF:
        point: QPointF = self.vb.mapViewToScene(QPointF(time_s, position))
        return point

    def draw_labels(self, painter: QPainter, margin_px: float) -> None:
        """Draw the title above the plot, and the names of the bands and limits in the margin at its right."""
        to_px = self._scaled_theme.to_px
        rect = self.vb.sceneBoundingRect()
        painter.setFont(self._scaled_theme.get_font(11, bold=True))
        painter.setPen(QColor(self._theme.text))
        title_rect = QRectF(rect.left(), rect.top() - to_px(17), rect.width(), to_px(16))
        painter.drawText(title_rect, ALIGN_LEFT, self.variable)
        title_rect.setLeft(rect.left() + painter.fontMetrics().horizontalAdvance(self.variable) + to_px(6))
        painter.setFont(self._scaled_theme.get_font(10))
        painter.setPen(QColor(self._theme.muted))
        notes = [format_unit(self._unit), "" if self.value_axis.log_floor is None else "log scale"]
        notes.append(f"no readings from {', '.join(self._empty_stations)}" if self._empty_stations else "")
        painter.drawText(title_rect, ALIGN_LEFT, " · ".join(filter(None, notes)))

        def draw_margin_text(text: str, y: float, color: str) -> None:
            painter.setPen(QColor(color))
            text_rect = QRectF(rect.right() + to_px(8), y - to_px(8), margin_px, to_px(16))
            painter.drawText(text_rect, ALIGN_LEFT, elide_text(painter, text, margin_px - to_px(8)))

        limit_ys = [
            self.to_scene_point(0, self.value_axis.to_positions([limit.threshold])[0]).y() for limit in self._limits
        ]
        for limit, y in zip(self._limits, limit_ys, strict=True):
            draw_margin_text(f"{limit.name} {format_number(limit.threshold)}", y, self._theme.danger)
        for band in self._bands:
            top, bottom = (self.to_scene_point(0, position).y() for position in (band.top, band.bottom))
            painter.setPen(NO_PEN)
            painter.fillRect(QRectF(rect.right(), top, 3, bottom - top), QColor(band.color))
            center = (top + bottom) / 2
            if bottom - top >= to_px(11) and all(abs(center - y) > to_px(12) for y in limit_ys):
                draw_margin_text(band.class_name, center, self._theme.muted)
