"""The symbol of each alert severity. Each has its own shape, so that none is told apart by color alone."""

from functools import lru_cache

import numpy as np
from PySide6.QtCore import QPointF, QSize
from PySide6.QtGui import QColor, QPainter, QPixmap

from somstream.console.model.palette import Theme
from somstream.console.model.triage import CRITICAL, WARNING
from somstream.console.widgets.style import NO_PEN, create_transparent_pixmap, to_polygon

# Vertices for a radius of 1, with y pointing down.
DIAMOND = np.array([[0, -1.15], [1.15, 0], [0, 1.15], [-1.15, 0]])
TRIANGLE = np.array([[0, -1], [1.05, 0.85], [-1.05, 0.85]])
# A symbol's radius, as a fraction of the size of its pixmap.
_RADIUS_FRACTION = 0.42


def get_severity_color(level: int, theme: Theme) -> str:
    return {CRITICAL: theme.danger, WARNING: theme.warning}.get(level, theme.accent)


def draw_severity_symbol(painter: QPainter, level: int, center: QPointF, radius: float, color: str) -> None:
    """Draw a diamond for critical, a triangle for warning, and a circle for info."""
    pixmap = create_severity_pixmap(level, color, round(radius / _RADIUS_FRACTION))
    half_size = pixmap.deviceIndependentSize().width() / 2
    painter.drawPixmap(round(center.x() - half_size), round(center.y() - half_size), pixmap)


@lru_cache(maxsize=64)
def create_severity_pixmap(level: int, color: str, size_px: int) -> QPixmap:
    pixmap = create_transparent_pixmap(QSize(size_px, size_px))
    radius = _RADIUS_FRACTION * size_px
    with QPainter(pixmap) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(NO_PEN)
        painter.setBrush(QColor(color))
        painter.translate(size_px / 2, size_px / 2)
        if level in (CRITICAL, WARNING):
            painter.drawPolygon(to_polygon((DIAMOND if level == CRITICAL else TRIANGLE) * radius))
        else:
            painter.drawEllipse(QPointF(), 0.8 * radius, 0.8 * radius)
    return pixmap
