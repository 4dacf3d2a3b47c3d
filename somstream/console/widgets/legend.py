"""The legend under a panel: markers, color scales and short texts, wrapped to the panel's width."""

from collections.abc import Iterator, Sequence

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFontMetrics, QLinearGradient, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QWidget

from somstream.console.model.formatting import format_number, format_unit
from somstream.console.model.palette import ColorScale, LegendEntry, LegendItem
from somstream.console.widgets.severity import DIAMOND, TRIANGLE
from somstream.console.widgets.style import (
    ALIGN_CENTER,
    ALIGN_LEFT,
    NO_BRUSH,
    NO_PEN,
    ScaledTheme,
    create_color,
    get_pen,
    to_polygon,
)

MAX_LINE_COUNT = 3
_FONT_SIZE = 10.5


class LegendWidget(QWidget):
    def __init__(self, scaled_theme: ScaledTheme) -> None:
        super().__init__()
        self.items: list[LegendItem] = []
        self._scaled_theme = scaled_theme
        self._font_metrics = QFontMetrics(scaled_theme.get_font(_FONT_SIZE))
        self._line_height = scaled_theme.to_px(18)
        self.setFixedHeight(0)

    def set_items(self, items: Sequence[LegendItem]) -> None:
        if list(items) != self.items:
            self.items = list(items)
            self._update_height()
            self.update()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._update_height()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setFont(self._scaled_theme.get_font(_FONT_SIZE))
            for item, rect in self._iter_item_rects():
                if isinstance(item, ColorScale):
                    self._draw_color_scale(painter, item, rect)
                elif isinstance(item, LegendEntry):
                    self._draw_marker(painter, item, QPointF(rect.left() + self._line_height / 3, rect.center().y()))
                    self._draw_text(painter, item.label, rect.adjusted(self._line_height * 0.9, 0, 0, 0))
                else:
                    self._draw_text(painter, item, rect)

    def _update_height(self) -> None:
        self.setFixedHeight(round(max((rect.bottom() for _, rect in self._iter_item_rects()), default=0)))

    def _iter_item_rects(self) -> Iterator[tuple[LegendItem, QRectF]]:
        """Lay out the items from left to right, and omit those after `MAX_LINE_COUNT` lines."""
        left = 0.0
        top = 0.0
        bottom = 0.0
        line_count = 1
        for item in self.items:
            width = min(self._measure_width(item), self.width())
            height = self._line_height * (1.4 if isinstance(item, ColorScale) else 1)
            if left + width > self.width():
                left = 0
                top = bottom
                line_count += 1
            if line_count > MAX_LINE_COUNT:
                return
            bottom = max(bottom, top + height)
            yield item, QRectF(left, top, width, bottom - top)
            left += width + self._scaled_theme.to_px(11)

    def _measure_width(self, item: LegendItem) -> float:
        if isinstance(item, ColorScale):
            bar_width = self._scaled_theme.to_px(max(150, 38 * len(item.ticks)))
            return bar_width + self._measure_width(format_unit(item.unit)) + 8
        if isinstance(item, LegendEntry):
            return self._line_height * 0.9 + self._measure_width(item.label)
        return self._font_metrics.horizontalAdvance(item) + 2

    def _draw_text(self, painter: QPainter, text: str, rect: QRectF) -> None:
        painter.setPen(QColor(self._scaled_theme.theme.muted))
        elided_text = self._font_metrics.elidedText(text, Qt.TextElideMode.ElideRight, int(rect.width()))
        painter.drawText(rect, ALIGN_LEFT, elided_text)

    def _draw_marker(self, painter: QPainter, entry: LegendEntry, center: QPointF) -> None:
        radius = self._line_height / 4
        if entry.marker in ("dot", "wedge"):
            painter.setBrush(QColor(entry.color))
            painter.setPen(NO_PEN)
        else:
            painter.setBrush(NO_BRUSH)
            painter.setPen(get_pen(entry.color, 1.5, dashed=entry.marker == "dash"))

        if entry.marker in ("dot", "ring"):
            painter.drawEllipse(center, radius, radius)
        elif entry.marker == "target":
            for ring_radius in (radius * 1.15, radius * 0.35):
                painter.drawEllipse(center, ring_radius, ring_radius)
        elif entry.marker in ("diamond", "wedge"):
            vertices = DIAMOND if entry.marker == "diamond" else -TRIANGLE
            painter.drawPolygon(to_polygon(vertices * radius * 1.15 + center.toTuple()))
        elif entry.marker == "band":
            corner = QPointF(radius * 1.4, radius)
            painter.fillRect(QRectF(center - corner, center + corner), create_color(entry.color, 0.45))
        elif entry.marker == "cross":
            diagonals = (QPointF(radius, radius), QPointF(radius, -radius))
            painter.drawLines([QLineF(center - diagonal, center + diagonal) for diagonal in diagonals])
        else:
            painter.drawLine(center - QPointF(radius * 1.3, 0), center + QPointF(radius * 1.6, 0))

    def _draw_color_scale(self, painter: QPainter, color_scale: ColorScale, rect: QRectF) -> None:
        unit = format_unit(color_scale.unit)
        bar_width = rect.width() - self._measure_width(unit) - 8
        bar = QRectF(rect.left(), rect.top() + 3, bar_width, self._scaled_theme.to_px(7))
        gradient = QLinearGradient(bar.topLeft(), bar.topRight())
        for position, color in zip(np.linspace(0, 1, len(color_scale.stops)), color_scale.stops, strict=True):
            gradient.setColorAt(position, QColor(color))
        painter.setPen(NO_PEN)
        painter.setBrush(gradient)
        painter.drawRoundedRect(bar, 3, 3)
        self._draw_text(painter, unit, rect.adjusted(bar.width() + 7, 0, 0, 0))

        tick_positions = np.linspace(bar.left(), bar.right(), len(color_scale.ticks))
        ticks = list(zip(tick_positions, color_scale.ticks, strict=True))
        if color_scale.is_open_ended:
            ticks = ticks[1:-1]
        for x, value in ticks:
            text = format_number(value)
            width = self._measure_width(text)
            left = min(max(x - width / 2, bar.left()), bar.right() - width)
            painter.drawText(QRectF(left, bar.bottom(), width, rect.bottom() - bar.bottom() + 1), ALIGN_CENTER, text)
