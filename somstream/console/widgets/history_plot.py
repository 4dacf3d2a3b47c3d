"""Variables stacked on one time axis and under one cursor, below the lanes of alerts and edits."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, tzinfo
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QBrush, QColor, QMouseEvent, QPainter

from somstream.console.model import series_geometry
from somstream.console.model.event_lanes import EventBar, EventLane
from somstream.console.model.history import PendingEdit, Period
from somstream.console.model.local_time import format_local_time
from somstream.console.model.view_models import get_times_s
from somstream.console.widgets.canvas import InteractiveView
from somstream.console.widgets.severity import draw_severity_symbol, get_severity_color
from somstream.console.widgets.style import (
    ALIGN_CENTER,
    ALIGN_LEFT,
    NO_PEN,
    ScaledTheme,
    create_color,
    elide_text,
    get_pen,
)
from somstream.console.widgets.variable_plot import AXIS_WIDTH, TimeViewBox, VariablePlot
from somstream.core.history_schemas import SeriesView

_LANE_HEIGHT = 17
_THIN_LANE_HEIGHT = 6
_MIN_PLOT_HEIGHT = 70
_MAX_WINDOW_FRACTION = 0.35
_RIGHT_MARGIN = 92
_CURSOR_TOLERANCE_PX = 12
_MIN_BAR_WIDTH_PX = 3


class HistoryPlot(InteractiveView):
    """`view_box` holds the lanes, and every plot is linked to its time range.

    Attributes
    ----------
    on_period_change
        Called with the period after the user has zoomed or panned, or with None after a double click.
    on_range_select
        Called with a variable and a period while the user selects a range or moves its edges.
    time_markers
        The labels of vertical lines, by time.
    """

    def __init__(self, scaled_theme: ScaledTheme) -> None:
        layout = pg.GraphicsLayout()
        super().__init__(scaled_theme, TimeViewBox(), layout)
        self.plots: list[VariablePlot] = []
        self.lanes: list[EventLane] = []
        self.zone: tzinfo = UTC
        self.time_markers: dict[float, str] = {}
        self.on_period_change: Callable[[Period | None], None] = lambda period: None
        self.on_range_select: Callable[[str, Period], None] = lambda variable, period: None
        self.on_paint = self._draw_overlay
        self.get_tooltip = self._get_tooltip
        self.edit_region = pg.LinearRegionItem(
            brush=create_color(scaled_theme.theme.accent, 0.2), pen=get_pen(scaled_theme.theme.accent, 2)
        )
        self.edit_region.setZValue(10)
        self.edit_region.sigRegionChanged.connect(self._report_edit_region)
        self._layout = layout
        self._colors: Mapping[SeriesView, str] = {}
        self._cursor_x: float | None = None
        self._edited_plot: VariablePlot | None = None
        layout.setContentsMargins(0, 0, scaled_theme.to_px(_RIGHT_MARGIN), 0)
        layout.setSpacing(scaled_theme.to_px(3))
        # The lanes start where the plots do, to the right of their value axes.
        self._lane_layout = layout.addLayout(row=0, col=0)
        self._lane_layout.setContentsMargins(scaled_theme.to_px(AXIS_WIDTH), 0, 0, 0)
        self._lane_layout.addItem(self.view_box)
        self.view_box.sigRangeChangedManually.connect(self._report_period)

    @property
    def period(self) -> Period:
        start_s, end_s = self.view_box.viewRange()[0]
        return start_s, end_s

    def set_period(self, period: Period) -> None:
        if math.dist(period, self.period) > 1e-3:
            self.view_box.setXRange(*period, padding=0)

    def set_variables(self, variables: Sequence[str]) -> None:
        if [plot.variable for plot in self.plots] == list(variables):
            return
        self.show_pending_edit(None)
        for plot in self.plots:
            plot.setXLink(None)
            self._layout.removeItem(plot)
        self.plots = []
        for row, variable in enumerate(variables, start=1):
            plot = VariablePlot(variable, self.scaled_theme, shows_dates=row == len(variables))
            plot.setXLink(self.view_box)
            plot.vb.on_range_drag = partial(self.on_range_select, variable)
            plot.vb.sigRangeChangedManually.connect(self._report_period)
            self._layout.addItem(plot, row=row, col=0)
            self.plots.append(plot)

    def show_events(self, lanes: list[EventLane], colors: Mapping[SeriesView, str], zone: tzinfo) -> None:
        self.lanes = lanes
        self.zone = zone
        self._colors = colors
        for plot in self.plots:
            plot.date_axis.zone = zone
        self._update_heights()
        self.view_box.setYRange(-max(len(lanes), 1), 0, padding=0)
        self.request_repaint()

    def resizeEvent(self, event: Any) -> None:
        super().resizeEvent(event)
        if event is not None:
            self._update_heights()

    def _update_heights(self) -> None:
        """Ask for room for the plots, within a part of the window. In a low panel the lanes are thin, without text."""
        to_px = self.scaled_theme.to_px
        plots_height = to_px(_MIN_PLOT_HEIGHT * (len(self.plots) + 0.5))
        self.setMinimumHeight(min(plots_height, round(_MAX_WINDOW_FRACTION * self.window().height())))
        lanes_height = len(self.lanes) * to_px(_LANE_HEIGHT)
        if lanes_height > max(self.height() - plots_height, 0.2 * self.height()):
            lanes_height = len(self.lanes) * to_px(_THIN_LANE_HEIGHT)
        self._lane_layout.setFixedHeight(max(lanes_height, 1))

    def show_pending_edit(self, edit: PendingEdit | None) -> None:
        """Show the movable region of `edit` in the plot of its variable, or else in the first plot."""
        plot = None
        if edit and self.plots:
            plot = next((plot for plot in self.plots if plot.variable == edit.variable), self.plots[0])
            self.edit_region.blockSignals(True)
            self.edit_region.setRegion(edit.period)
            self.edit_region.blockSignals(False)
        if plot is not self._edited_plot:
            if self._edited_plot:
                self._edited_plot.vb.removeItem(self.edit_region)
            if plot:
                plot.vb.addItem(self.edit_region, ignoreBounds=True)
            self._edited_plot = plot

    def find_bar(self, time_s: float, y: float) -> EventBar | None:
        """Return the topmost bar at a position in `view_box`."""
        if not 0 <= -y < len(self.lanes):
            return None
        tolerance_s = _MIN_BAR_WIDTH_PX / self.pixels_per_unit
        bars = reversed(self.lanes[int(-y)].bars)
        return next((bar for bar in bars if bar.start_s - tolerance_s <= time_s <= bar.end_s + tolerance_s), None)

    # Mouse input

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        self._cursor_x = None if event.buttons() else event.position().x()
        self.request_repaint()

    def leaveEvent(self, event: QEvent) -> None:
        super().leaveEvent(event)
        self._cursor_x = None
        self.request_repaint()

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.on_period_change(None)

    def _report_period(self, _: object) -> None:
        self.on_period_change(self.period)

    def _report_edit_region(self) -> None:
        if self._edited_plot:
            self.on_range_select(self._edited_plot.variable, self.edit_region.getRegion())

    def _find_cursor_rows(self, time_s: float) -> list[tuple[VariablePlot, SeriesView, int]]:
        tolerance_s = _CURSOR_TOLERANCE_PX / self.pixels_per_unit
        return [
            (plot, series, row)
            for plot in self.plots
            for series in plot.all_series
            if (row := series_geometry.find_nearest_row(series, time_s, tolerance_s)) is not None
        ]

    def _get_tooltip(self, time_s: float, y: float) -> str:
        if bar := self.find_bar(time_s, y):
            return bar.format_tooltip(self.zone)
        lines: list[str] = []
        previous_time_text = ""
        for plot, series, row in self._find_cursor_rows(time_s):
            time_text = format_local_time(get_times_s(series.table)[row], self.zone, with_zone=True)
            name = " ".join(filter(None, (series.station, series.layer, series.variable)))
            line = f"{name}  {plot.describe_value(series, row)}"
            if not lines:
                lines.append(time_text)
                previous_time_text = time_text
            lines.append(line if time_text == previous_time_text else f"{line}, at {time_text}")
        return "\n".join(lines)

    # Painting

    def _draw_overlay(self, painter: QPainter) -> None:
        if not self.plots:
            return
        for plot in self.plots:
            plot.draw_labels(painter, self.scaled_theme.to_px(_RIGHT_MARGIN))
        for lane_index, lane in enumerate(self.lanes):
            self._draw_lane(painter, lane, lane_index)
        for time_s, label in self.time_markers.items():
            self._draw_time_marker(painter, time_s, label)
        if self._cursor_x is not None:
            self._draw_cursor(painter, self._cursor_x)

    def _get_plot_area(self) -> QRectF:
        area: QRectF = self.plots[0].vb.sceneBoundingRect().united(self.plots[-1].vb.sceneBoundingRect())
        return area

    def _draw_lane(self, painter: QPainter, lane: EventLane, lane_index: int) -> None:
        to_px = self.scaled_theme.to_px
        theme = self.scaled_theme.theme
        start_s, end_s = self.period
        lane_rect = self.to_pixel_rect([[start_s, -lane_index], [end_s, -lane_index - 1]]).adjusted(0, 1, 0, -1)
        painter.fillRect(lane_rect, create_color(theme.raised, 0.55))
        painter.setFont(self.scaled_theme.get_font(10))
        painter.setPen(QColor(theme.muted))
        title_rect = lane_rect.translated(lane_rect.width() + to_px(8), 0)
        if lane_rect.height() > to_px(_THIN_LANE_HEIGHT):
            painter.drawText(title_rect, ALIGN_LEFT, elide_text(painter, lane.title, to_px(_RIGHT_MARGIN - 8)))
        pixels_per_second = self.pixels_per_unit
        left = lane_rect.left()
        top = lane_rect.top()
        height = lane_rect.height()
        min_labeled_width = to_px(16) if height > to_px(_THIN_LANE_HEIGHT) else np.inf
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        for level, bars in groupby(lane.bars, attrgetter("level")):
            color = theme.accent if level is None else get_severity_color(level, theme)
            # A long period has hundreds of narrow bars, which are drawn in one call.
            narrow_rects = []
            for bar in bars:
                offset_s = max(bar.start_s, start_s) - start_s
                width = (min(bar.end_s, end_s) - start_s - offset_s) * pixels_per_second
                rect = QRectF(left + offset_s * pixels_per_second, top, max(width, _MIN_BAR_WIDTH_PX), height)
                if width >= min_labeled_width:
                    self._draw_labeled_bar(painter, bar, rect, color)
                elif width >= 0:
                    narrow_rects.append(rect)
            painter.setPen(NO_PEN)
            painter.setBrush(QColor(color))
            painter.drawRects(narrow_rects)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)

    def _draw_labeled_bar(self, painter: QPainter, bar: EventBar, rect: QRectF, color: str) -> None:
        to_px = self.scaled_theme.to_px
        theme = self.scaled_theme.theme
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.fillRect(rect, QColor(theme.card))
        painter.fillRect(rect, create_color(color, 0.3))
        text_rect = rect.adjusted(to_px(5), 0, -2, 0)
        if bar.level is None:
            painter.fillRect(rect, QBrush(create_color(color, 0.35), Qt.BrushStyle.BDiagPattern))
        else:
            draw_severity_symbol(
                painter, bar.level, QPointF(rect.left() + to_px(9), rect.center().y()), to_px(4), color
            )
            text_rect.setLeft(rect.left() + to_px(17))
        painter.fillRect(QRectF(rect.left(), rect.top(), 2, rect.height()), QColor(color))
        if text_rect.width() > to_px(30):
            painter.setPen(QColor(theme.text))
            painter.drawText(text_rect, ALIGN_LEFT, elide_text(painter, bar.text, text_rect.width()))

    def _draw_time_marker(self, painter: QPainter, time_s: float, label: str) -> None:
        to_px = self.scaled_theme.to_px
        theme = self.scaled_theme.theme
        area = self._get_plot_area()
        x = self.to_pixels([time_s, 0])[0]
        if not area.left() <= x <= area.right():
            return
        painter.setPen(get_pen(theme.text, dashed=True))
        painter.drawLine(QLineF(x, area.top(), x, area.bottom()))
        painter.setFont(self.scaled_theme.get_font(10, bold=True))
        rect = QRectF(x, area.top() - to_px(15), painter.fontMetrics().horizontalAdvance(label) + to_px(10), to_px(15))
        if rect.right() > area.right():
            rect.moveRight(x)
        painter.setPen(NO_PEN)
        painter.setBrush(QColor(theme.text))
        painter.drawRoundedRect(rect, 3, 3)
        painter.setPen(QColor(theme.card))
        painter.drawText(rect, ALIGN_CENTER, label)

    def _draw_cursor(self, painter: QPainter, x: float) -> None:
        theme = self.scaled_theme.theme
        area = self._get_plot_area()
        if not area.left() <= x <= area.right():
            return
        painter.setPen(get_pen(theme.muted))
        painter.drawLine(QLineF(x, 0, x, area.bottom()))
        radius = 3.5 * self.scaled_theme.scale
        for plot, series, row in self._find_cursor_rows(self.view_box.mapSceneToView(QPointF(x, 0)).x()):
            position = plot.value_axis.to_positions(series.table["value"][row : row + 1])[0]
            center = plot.to_scene_point(get_times_s(series.table)[row], position)
            if np.isfinite(position) and plot.vb.sceneBoundingRect().contains(center):
                painter.setPen(get_pen(theme.card, 1.5))
                painter.setBrush(QColor(self._colors[series]))
                painter.drawEllipse(center, radius, radius)
