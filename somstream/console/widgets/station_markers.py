"""The markers and labels of the stations on the bay. A marker's color is its class, and its shape its worst alert."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QColor, QPainter

from somstream.console.widgets.severity import DIAMOND, TRIANGLE
from somstream.console.widgets.style import (
    NO_PEN,
    ScaledTheme,
    create_color,
    get_pen,
    to_polygon,
)
from somstream.console.widgets.text_layout import LabelColors, get_label_pixmap

# The shapes of markers, from the least urgent to the most.
PLAIN, ALERTING, CRITICAL, HYPOXIC = range(4)
HYPOXIA_COLOR = "#17082e"
_HYPOXIC_LABEL_COLORS = LabelColors("#ffffff", HYPOXIA_COLOR, background_alpha=1, has_outline=True)
# With more visible stations than this, markers are small, and only the hypoxic and selected ones are labeled.
MAX_FULL_MARKERS = 60
# With more than this, the small markers have no outline.
_MAX_OUTLINED_MARKERS = 500
# With more visible stations than this, only selected and alerting ones are labeled until the user zooms in.
MAX_LABELED_STATIONS = 12
_MAX_LABELS = 60
_RADIUS = 4.6
# The extent of each shape, and of the selection ring, as a multiple of the radius.
_EXTENT_BY_SHAPE = {PLAIN: 1.2, ALERTING: 1.95, CRITICAL: 2.3, HYPOXIC: 2.3}
_SELECTED_EXTENT = 2.9
# Above, below, right and left, and then the diagonals.
_LABEL_DIRECTIONS = ((0, -1), (0, 1), (1, 0), (-1, 0), (1, -1), (-1, -1), (1, 1), (-1, 1))
_LABEL_GAPS = (1, 14, 30)


class StationMarker(NamedTuple):
    """`color` is None for a station that is silent."""

    station: str
    center: QPointF
    color: str | None
    shape: int
    is_selected: bool


class StationPainter:
    """Paints the markers of one frame. `label_rects` then holds the labels that fitted."""

    def __init__(self, markers: Sequence[StationMarker], scaled_theme: ScaledTheme, view_rect: QRectF) -> None:
        self.label_rects: dict[str, QRectF] = {}
        self._markers = sorted(markers, key=lambda marker: (marker.is_selected, marker.shape))
        self._is_dense = len(markers) > MAX_FULL_MARKERS
        self._scaled_theme = scaled_theme
        self._theme = scaled_theme.theme
        self._view_rect = view_rect

    def draw_stations(self, painter: QPainter, *, is_zoomed_in: bool) -> None:
        for marker in self._markers:
            self._draw_marker(painter, marker)
        labels_all = len(self._markers) <= MAX_LABELED_STATIONS or is_zoomed_in
        min_shape = HYPOXIC if self._is_dense else PLAIN if labels_all else ALERTING
        # The most urgent stations are labeled first, so that no other label displaces theirs.
        labeled_markers = [marker for marker in self._markers[::-1] if marker.is_selected or marker.shape >= min_shape]
        obstacles = [self._get_marker_rect(marker) for marker in (labeled_markers if self._is_dense else self._markers)]
        for marker in labeled_markers[:_MAX_LABELS]:
            self._draw_label(painter, marker, obstacles)

    def _is_small(self, marker: StationMarker) -> bool:
        return self._is_dense and not marker.is_selected and marker.shape != HYPOXIC

    def _get_radius(self, marker: StationMarker) -> float:
        return _RADIUS * self._scaled_theme.scale * (0.55 if self._is_small(marker) else 1)

    def _get_marker_rect(self, marker: StationMarker) -> QRectF:
        extent = self._get_radius(marker) * (_SELECTED_EXTENT if marker.is_selected else _EXTENT_BY_SHAPE[marker.shape])
        return QRectF(marker.center - QPointF(extent, extent), marker.center + QPointF(extent, extent))

    def _draw_marker(self, painter: QPainter, marker: StationMarker) -> None:
        theme = self._theme
        center = marker.center
        radius = self._get_radius(marker)
        is_small = self._is_small(marker)
        if is_small and len(self._markers) > _MAX_OUTLINED_MARKERS:
            painter.setPen(get_pen(theme.text, 3) if marker.shape else get_pen(theme.card, 2, 0.6))
            painter.drawPoint(center)
            return
        if marker.is_selected:
            painter.setPen(get_pen(theme.text, 2.6))
            painter.setBrush(create_color(theme.card, 0.55))
            painter.drawEllipse(center, radius * _SELECTED_EXTENT, radius * _SELECTED_EXTENT)
        if marker.shape == HYPOXIC:
            painter.setPen(get_pen("#ffffff", 2))
            painter.setBrush(QColor(HYPOXIA_COLOR))
            painter.drawPolygon(to_polygon(-TRIANGLE * 2.1 * radius + center.toTuple() + (0, 0.3 * radius)))
            return
        painter.setPen(get_pen(theme.text, 1 if is_small else 1.5))
        painter.setBrush(create_color(theme.card, 0.55))
        if marker.shape == CRITICAL:
            painter.drawPolygon(to_polygon(DIAMOND * 2 * radius + center.toTuple()))
        elif marker.shape == ALERTING:
            painter.drawEllipse(center, radius * _EXTENT_BY_SHAPE[ALERTING], radius * _EXTENT_BY_SHAPE[ALERTING])
        if marker.color:
            painter.setPen(NO_PEN if is_small and marker.shape else get_pen("#ffffff", 1 if is_small else 1.4))
            painter.setBrush(QColor(marker.color))
            painter.drawEllipse(center, radius, radius)
            return
        # A cross, drawn over a wider one in the background color.
        arm_length = _RADIUS * self._scaled_theme.scale * 0.6
        for color, width in ((theme.card, 3.5), (theme.muted, 1.5)):
            painter.setPen(get_pen(color, width))
            for diagonal in (QPointF(arm_length, arm_length), QPointF(arm_length, -arm_length)):
                painter.drawLine(center - diagonal, center + diagonal)

    def _iter_label_rects(self, marker: StationMarker, width: float, height: float) -> Iterator[tuple[QRectF, int]]:
        """Yield the candidate positions of a label, nearest first, each with its gap from the marker."""
        extent = self._get_marker_rect(marker).width() / 2
        for gap in _LABEL_GAPS:
            distance = extent + gap * self._scaled_theme.scale
            for x, y in _LABEL_DIRECTIONS:
                rect = QRectF(0, 0, width, height)
                rect.moveCenter(marker.center + QPointF(x * (width / 2 + distance), y * (height / 2 + distance)))
                yield rect, gap

    def _draw_label(self, painter: QPainter, marker: StationMarker, obstacles: list[QRectF]) -> None:
        """Draw the label where it covers no marker or label, if there is such a position."""
        is_hypoxic = marker.shape == HYPOXIC
        colors = _HYPOXIC_LABEL_COLORS if is_hypoxic else None
        pixmap = get_label_pixmap(
            marker.station, self._scaled_theme, bold=marker.is_selected or is_hypoxic, colors=colors
        )
        size = pixmap.deviceIndependentSize()
        for rect, gap in self._iter_label_rects(marker, size.width(), size.height()):
            if not self._view_rect.contains(rect) or any(map(rect.intersects, obstacles)):
                continue
            obstacles.append(rect)
            self.label_rects[marker.station] = rect
            if gap > _LABEL_GAPS[0]:
                painter.setPen(get_pen(self._theme.text))
                nearest_point = np.clip(marker.center.toTuple(), rect.topLeft().toTuple(), rect.bottomRight().toTuple())
                painter.drawLine(marker.center, QPointF(*nearest_point))
            painter.drawPixmap(rect.topLeft().toPoint(), pixmap)
            return
