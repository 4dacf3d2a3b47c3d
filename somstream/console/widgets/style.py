"""The style of Qt's widgets, and factories for the fonts, pens and images that all panels use."""

from functools import cache, lru_cache

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QColor, QFont, QGuiApplication, QImage, QPainter, QPalette, QPen, QPixmap, QPolygonF

from somstream.console.model.palette import Theme

ALIGN_CENTER = Qt.AlignmentFlag.AlignCenter
ALIGN_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
ALIGN_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
SLIDER_HANDLE_WIDTH = 14
NO_PEN = Qt.PenStyle.NoPen
NO_BRUSH = Qt.BrushStyle.NoBrush


class ScaledTheme:
    """A theme with a scale factor. Text grows with the window, so that a wall display is legible from a distance."""

    def __init__(self, theme: Theme, scale: float) -> None:
        self.theme = theme
        self.scale = scale

    def to_px(self, size: float) -> int:
        """Convert a size at scale 1 to pixels."""
        return round(size * self.scale)

    def get_font(self, size: float = 11, *, bold: bool = False) -> QFont:
        return _create_font(self.to_px(size), bold)

    def build_palette(self) -> QPalette:
        theme = self.theme
        role_colors = {
            QPalette.ColorRole.WindowText: theme.text,
            QPalette.ColorRole.Text: theme.text,
            QPalette.ColorRole.ButtonText: theme.text,
            QPalette.ColorRole.ToolTipText: theme.text,
            QPalette.ColorRole.Base: theme.card,
            QPalette.ColorRole.HighlightedText: theme.card,
            QPalette.ColorRole.Highlight: theme.accent,
            QPalette.ColorRole.PlaceholderText: theme.muted,
        }
        palette = QPalette(QColor(theme.raised), QColor(theme.window))
        for role, color in role_colors.items():
            palette.setColor(role, QColor(color))
        return palette

    def build_style_sheet(self) -> str:
        theme = self.theme
        px = self.to_px
        return f"""
        QWidget {{ color: {theme.text}; font-size: {px(12)}px; }}
        QMainWindow, QDockWidget, QDialog {{ background: {theme.window}; }}
        QMainWindow::separator {{ background: {theme.window}; width: {px(8)}px; height: {px(8)}px; }}
        #title_bar {{ background: {theme.card}; border-top-left-radius: 10px; border-top-right-radius: 10px; }}
        #body {{ background: {theme.card}; border-bottom-left-radius: 10px; border-bottom-right-radius: 10px; }}
        #title {{ font-size: {px(13)}px; font-weight: 600; }}
        #name, #figure {{ font-size: {px(22)}px; font-weight: 600; }}
        #subtitle, #placeholder {{ color: {theme.muted}; font-size: {px(11)}px; }}
        #placeholder {{ font-size: {px(13)}px; padding: {px(12)}px; }}
        QPushButton {{ background: {theme.raised}; border: 1px solid transparent; border-radius: 6px;
            padding: {px(3)}px {px(9)}px; font-size: {px(11)}px; outline: none; }}
        QPushButton:hover, QPushButton:focus {{ border-color: {theme.accent}; }}
        QPushButton:disabled {{ color: {theme.outline}; background: transparent; border-color: {theme.line}; }}
        QPushButton::menu-indicator {{ width: 0; }}
        QPushButton#export {{ background: transparent; padding: {px(3)}px {px(5)}px; }}
        #header QPushButton {{ background: {theme.card}; padding: {px(7)}px {px(11)}px; }}
        QPushButton#primary {{ background: {theme.accent}; color: {theme.card}; font-weight: 600; }}
        QLineEdit {{ background: {theme.raised}; border: 1px solid {theme.line}; border-radius: 6px;
            padding: {px(2)}px; }}
        QPushButton:checked, #header QPushButton:checked {{ background: {theme.accent}; color: {theme.card}; }}
        QPushButton#primary:disabled {{ background: transparent; color: {theme.outline}; }}
        QPushButton#compact {{ padding: {px(3)}px 0; }}
        #header QPushButton#stream, #header QPushButton#current_stream {{ padding: {px(3)}px {px(9)}px; }}
        #header QPushButton#current_stream {{ border-color: {theme.accent}; }}
        QLineEdit#search {{ font-size: {px(11)}px; padding: {px(2)}px {px(5)}px; }}
        #body QComboBox {{ background: {theme.raised}; border: none; border-radius: 6px;
            padding: {px(3)}px {px(8)}px; font-size: {px(11)}px; }}
        #body QComboBox::drop-down {{ border: none; width: 0; }}
        #body QComboBox QListView {{ background: {theme.card}; selection-background-color: {theme.accent}; }}
        #body QTableView {{ background: transparent; border: none; outline: none; font-size: {px(11)}px; }}
        #body QHeaderView {{ background: transparent; }}
        #body QHeaderView::section {{ background: {theme.card}; color: {theme.muted}; border: none;
            border-bottom: 1px solid {theme.line}; padding: {px(3)}px {px(4)}px; font-size: {px(10)}px; }}
        QScrollBar:horizontal {{ background: {theme.card}; height: 6px; }}
        QScrollBar::handle:horizontal {{ background: {theme.line}; border-radius: 3px; min-width: 24px; }}
        QLineEdit:focus {{ border-color: {theme.accent}; }}
        QMenu {{ background: {theme.card}; border: 1px solid {theme.outline}; padding: 4px; menu-scrollable: 1; }}
        QMenu::item {{ padding: {px(5)}px {px(16)}px; border-radius: 4px; }}
        QMenu::item:selected {{ background: {theme.raised}; }}
        QMenu::separator {{ height: 1px; background: {theme.line}; margin: 4px; }}
        QToolTip {{ background: {theme.raised}; color: {theme.text}; border: 1px solid {theme.outline}; padding: 6px; }}
        QListView {{ background: transparent; border: none; outline: none; }}
        QDialog QAbstractItemView, QDialog QComboBox, QDialog QHeaderView::section {{ background: {theme.card}; }}
        QDialog QAbstractItemView {{ selection-background-color: {theme.accent}; selection-color: {theme.card}; }}
        QDialog QToolButton {{ background: {theme.outline}; border-radius: 4px; padding: 3px; }}
        QScrollBar:vertical {{ background: {theme.card}; width: 6px; }}
        QScrollBar::handle:vertical {{ background: {theme.line}; border-radius: 3px; min-height: 24px; }}
        QScrollBar::add-line, QScrollBar::sub-line {{ height: 0; width: 0; }}
        QScrollBar::add-page, QScrollBar::sub-page {{ background: none; }}
        QSlider {{ min-height: 18px; }}
        QSlider::groove:horizontal {{ height: 4px; background: {theme.line}; border-radius: 2px; }}
        QSlider::sub-page:horizontal {{ background: {theme.outline}; border-radius: 2px; }}
        QSlider::handle:horizontal {{ background: {theme.accent}; width: {SLIDER_HANDLE_WIDTH}px;
            margin: -5px 0; border-radius: 7px; }}
        QTabBar {{ qproperty-drawBase: 0; qproperty-elideMode: ElideNone; font-size: {px(11)}px; }}
        QTabBar::tab {{ color: {theme.muted}; background: transparent; border: none; border-radius: 6px;
            padding: {px(3)}px {px(12)}px; margin-top: 3px; }}
        QTabBar::tab:selected {{ color: {theme.text}; background: {theme.line}; }}
        QAbstractScrollArea::corner {{ background: transparent; border: none; }}
        """


@cache
def _create_font(size_px: int, bold: bool) -> QFont:
    font = QFont()
    font.setPixelSize(size_px)
    font.setWeight(QFont.Weight.DemiBold if bold else QFont.Weight.Normal)
    return font


def create_color(hex_color: str, alpha: float = 1) -> QColor:
    color = QColor(hex_color)
    color.setAlphaF(alpha)
    return color


@lru_cache(maxsize=1024)
def get_pen(hex_color: str, width: float = 1, alpha: float = 1, *, dashed: bool = False) -> QPen:
    """Return a cached cosmetic pen."""
    line_style = Qt.PenStyle.DashLine if dashed else Qt.PenStyle.SolidLine
    # A cosmetic width is in device pixels. Width 1 is not scaled, because wider pens are many times slower.
    if width != 1:
        width *= QGuiApplication.primaryScreen().devicePixelRatio()
    pen = QPen(create_color(hex_color, alpha), width, line_style, Qt.PenCapStyle.RoundCap, Qt.PenJoinStyle.RoundJoin)
    pen.setCosmetic(True)
    return pen


def to_polygon(points: np.ndarray) -> QPolygonF:
    polygon: QPolygonF = pg.functions.create_qpolygonf(len(points))
    pg.functions.ndarray_from_qpolygonf(polygon)[:] = points
    return polygon


def create_transparent_pixmap(size: QSize) -> QPixmap:
    """Return a pixmap of `size` in logical pixels, at the resolution of the finest screen."""
    pixel_ratio = max(screen.devicePixelRatio() for screen in QGuiApplication.screens())
    pixmap = QPixmap(size * pixel_ratio)
    pixmap.setDevicePixelRatio(pixel_ratio)
    pixmap.fill(Qt.GlobalColor.transparent)
    return pixmap


def to_image(pixels: np.ndarray, image_format: QImage.Format = QImage.Format.Format_ARGB32_Premultiplied) -> QImage:
    """Return an image that shares the memory of `pixels`, a contiguous array of shape (rows, columns)."""
    return QImage(pixels.data, pixels.shape[1], pixels.shape[0], pixels.strides[0], image_format)


def elide_text(painter: QPainter, text: str, max_width_px: float) -> str:
    return painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, int(max_width_px))
