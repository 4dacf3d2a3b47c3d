"""The window header: the stream's name and status, the summary metrics, and a banner for problems."""

import math
from collections.abc import Callable

from PySide6.QtCore import QRectF
from PySide6.QtGui import QColor, QFont, QPainter, QPaintEvent
from PySide6.QtWidgets import QHBoxLayout, QLabel, QVBoxLayout, QWidget

from somstream.console.model.connection_status import BannerStatus
from somstream.console.model.summary_metrics import SummaryMetric
from somstream.console.widgets.controls import create_label
from somstream.console.widgets.stream_bar import StreamBar
from somstream.console.widgets.style import NO_PEN, ScaledTheme
from somstream.console.widgets.text_layout import draw_text

# The background and text color of each status level that has a banner.
_BANNER_COLORS = {"danger": ("#c92f26", "#ffffff"), "warning": ("#f7b844", "#10151f")}


class HeaderWidget(QWidget):
    def __init__(self, source_name: str, scaled_theme: ScaledTheme, on_select_stream: Callable[[str], None]) -> None:
        super().__init__()
        self.setObjectName("header")
        self.stream_bar = StreamBar(scaled_theme, on_select_stream)
        self._scaled_theme = scaled_theme
        self._banner_level = ""
        self.summary = _SummaryMetricsWidget(source_name, scaled_theme)
        self.banner = create_label()
        self.banner.setWordWrap(True)
        self.banner.hide()

        to_px = scaled_theme.to_px
        self._top_row = QHBoxLayout()
        self._top_row.setSpacing(to_px(6))
        self._top_row.addWidget(self.summary, 1)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(to_px(8), to_px(5), to_px(8), to_px(4))
        layout.setSpacing(to_px(5))
        layout.addWidget(self.stream_bar)
        layout.addLayout(self._top_row)
        layout.addWidget(self.banner)

    def add_button(self, button: QWidget) -> None:
        self._top_row.addWidget(button)

    def show_status(self, status: BannerStatus, metrics: list[SummaryMetric]) -> None:
        if status != self.summary.status or metrics != self.summary.metrics:
            self.summary.status = status
            self.summary.metrics = metrics
            self.summary.update()
            self.banner.setText(status.message)
            self.banner.setVisible(bool(status.message))
        if status.level != self._banner_level and status.level in _BANNER_COLORS:
            self._banner_level = status.level
            apply_banner_style(self.banner, self._scaled_theme, *_BANNER_COLORS[status.level], font_size=15)


def apply_banner_style(
    label: QLabel, scaled_theme: ScaledTheme, background_color: str, text_color: str, font_size: int
) -> None:
    to_px = scaled_theme.to_px
    label.setStyleSheet(
        f"background: {background_color}; color: {text_color}; font-size: {to_px(font_size)}px; font-weight: 600; "
        f"border-radius: 8px; padding: {to_px(9)}px {to_px(12)}px;"
    )


class _SummaryMetricsWidget(QWidget):
    """A row of columns, each a large value above a caption. The first column is the source's name and status."""

    def __init__(self, source_name: str, scaled_theme: ScaledTheme) -> None:
        super().__init__()
        self.status = BannerStatus("muted", "")
        self.metrics: list[SummaryMetric] = []
        self._source_name = source_name
        self._scaled_theme = scaled_theme
        self.setFixedHeight(scaled_theme.to_px(48))

    def paintEvent(self, event: QPaintEvent) -> None:
        to_px = self._scaled_theme.to_px
        theme = self._scaled_theme.theme
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            status_color = getattr(theme, self.status.level)
            painter.setPen(NO_PEN)
            painter.setBrush(QColor(status_color))
            painter.drawEllipse(QRectF(to_px(13), to_px(35), to_px(8), to_px(8)))
            left = to_px(12)
            name_width = self._draw_value(painter, left, self._source_name, theme.text)
            status_width = to_px(14) + self._draw_caption(painter, left + to_px(14), self.status.label, status_color)
            left += self._get_column_width(max(name_width, status_width, to_px(170)))

            # Metrics are dimmed without a connection, so that they are not mistaken for current ones.
            is_current = self.status.level != "danger"
            for metric in self.metrics:
                painter.setFont(self._scaled_theme.get_font(24, bold=True))
                if self.width() - left < max(painter.fontMetrics().horizontalAdvance(metric.value), to_px(100)):
                    break
                painter.fillRect(QRectF(left - to_px(18), to_px(6), 1, to_px(37)), QColor(theme.line))
                value_color = getattr(theme, metric.color_role) if is_current else theme.outline
                value_width = self._draw_value(painter, left, metric.value, value_color)
                caption_width = self._draw_caption(painter, left, metric.caption, theme.muted)
                left += self._get_column_width(max(value_width, caption_width, to_px(70)))

    def _get_column_width(self, text_width: int) -> int:
        """Round `text_width` up in steps, so that changing digits do not shift the row, and add the spacing."""
        step = self._scaled_theme.to_px(10)
        return math.ceil(text_width / step) * step + self._scaled_theme.to_px(36)

    def _draw_value(self, painter: QPainter, left: int, text: str, color: str) -> int:
        return self._draw_line(painter, left, text, self._scaled_theme.get_font(24, bold=True), color, top=0, height=31)

    def _draw_caption(self, painter: QPainter, left: int, text: str, color: str) -> int:
        return self._draw_line(painter, left, text, self._scaled_theme.get_font(11), color, top=31, height=16)

    def _draw_line(
        self, painter: QPainter, left: int, text: str, font: QFont, color: str, top: int, height: int
    ) -> int:
        """Draw `text` and return its width in pixels. `top` and `height` are at scale 1."""
        to_px = self._scaled_theme.to_px
        rect = QRectF(left, to_px(top), min(self.width() - left, to_px(300)), to_px(height))
        return math.ceil(draw_text(painter, rect, text, font, color))
