"""Draw single lines of plain text from cached layouts, because eliding and shaping cost more than painting."""

from functools import lru_cache
from typing import NamedTuple

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QFont, QFontMetrics, QPainter, QPixmap, QStaticText, QTransform

from somstream.console.widgets.style import NO_PEN, ScaledTheme, create_color, create_transparent_pixmap, get_pen

# The position of a text within its rectangle, as a fraction of the unused width.
LEFT = 0.0
CENTER = 0.5
RIGHT = 1.0


class TextLayout(NamedTuple):
    static_text: QStaticText
    width: float
    height: float


class LabelColors(NamedTuple):
    text: str
    background: str
    background_alpha: float
    has_outline: bool


@lru_cache(maxsize=2048)
def get_text_layout(text: str, font: QFont, max_width_px: int) -> TextLayout:
    """Return the layout of `text` on one line, elided to `max_width_px`."""
    elided_text = QFontMetrics(font).elidedText(text.replace("\n", " "), Qt.TextElideMode.ElideRight, max_width_px)
    static_text = QStaticText(elided_text)
    static_text.setTextFormat(Qt.TextFormat.PlainText)
    static_text.prepare(QTransform(), font)
    size = static_text.size()
    return TextLayout(static_text, size.width(), size.height())


def draw_text(painter: QPainter, rect: QRectF, text: str, font: QFont, color: str, alignment: float = LEFT) -> float:
    """Draw `text` elided to `rect` and centered vertically, and return its width."""
    layout = get_text_layout(text, font, int(rect.width()))
    painter.setFont(font)
    painter.setPen(get_pen(color))
    left = rect.left() + alignment * (rect.width() - layout.width)
    top = rect.top() + (rect.height() - layout.height) / 2
    painter.drawStaticText(round(left), round(top), layout.static_text)
    return layout.width


def get_label_pixmap(
    text: str, scaled_theme: ScaledTheme, *, bold: bool = False, colors: LabelColors | None = None
) -> QPixmap:
    """Return `text` on a rounded background, elided in the middle if it is long."""
    colors = colors or LabelColors(scaled_theme.theme.text, scaled_theme.theme.card, 0.85, has_outline=False)
    font = scaled_theme.get_font(10, bold=bold)
    return _create_label_pixmap(text, font, scaled_theme.to_px(110), scaled_theme.to_px(14), colors)


@lru_cache(maxsize=512)
def _create_label_pixmap(text: str, font: QFont, max_width_px: int, height_px: int, colors: LabelColors) -> QPixmap:
    font_metrics = QFontMetrics(font)
    text = font_metrics.elidedText(text, Qt.TextElideMode.ElideMiddle, max_width_px)
    rect = QRectF(0, 0, font_metrics.horizontalAdvance(text) + 8, height_px)
    pixmap = create_transparent_pixmap(rect.size().toSize())
    with QPainter(pixmap) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(get_pen(colors.text) if colors.has_outline else NO_PEN)
        painter.setBrush(create_color(colors.background, colors.background_alpha))
        painter.drawRoundedRect(rect.adjusted(0.5, 0.5, -0.5, -0.5), 4, 4)
        draw_text(painter, rect, text, font, colors.text, CENTER)
    return pixmap
