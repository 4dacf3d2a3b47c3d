"""pyqtgraph views that report hovers and clicks in data coordinates, and helpers that paint over them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, QLineF, QPointF, QRect, QRectF, Qt
from PySide6.QtGui import QBrush, QMouseEvent, QPainter, QPainterPath, QPaintEvent, QPen, QPixmap
from PySide6.QtWidgets import QToolTip

from somstream.console.model.formatting import format_tick, format_tooltip
from somstream.console.widgets.style import NO_PEN, ScaledTheme, create_color, get_pen
from somstream.console.widgets.text_layout import CENTER, draw_text, get_label_pixmap

_MAX_WIDE_CURVE_POINTS = 400
_MAX_LABEL_WIDTH_PX = 400
_TOOLTIP_DURATION_MS = 600_000
EXTEND_SELECTION_MODIFIERS = Qt.KeyboardModifier.ControlModifier | Qt.KeyboardModifier.ShiftModifier


class InteractiveView(pg.GraphicsView):
    """A graphics view with three callbacks. A panel sets them once it has data, and until then they do nothing.

    Attributes
    ----------
    on_paint
        Paints over the pyqtgraph items, in widget pixels.
    get_tooltip
        Returns the tooltip text for data coordinates (x, y).
    on_click
        Receives data coordinates (x, y), and whether Ctrl or Shift is pressed.
    """

    def __init__(self, scaled_theme: ScaledTheme, view_box: pg.ViewBox, central_item: pg.GraphicsWidget) -> None:
        super().__init__(background=scaled_theme.theme.card)
        self.scaled_theme = scaled_theme
        self.view_box = view_box
        self.on_paint: Callable[[QPainter], None] = lambda painter: None
        self.get_tooltip: Callable[[float, float], str] = lambda x, y: ""
        self.on_click: Callable[[float, float, bool], None] = lambda x, y, extend_selection: None
        self.setCentralItem(central_item)
        self.setViewportUpdateMode(self.ViewportUpdateMode.FullViewportUpdate)
        # The scene fills the viewport, so Qt can skip the backgrounds of the panel and the window.
        self.viewport().setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setMinimumSize(60, 40)
        self.scene().sigMouseClicked.connect(self._handle_click)

    @property
    def pixels_per_unit(self) -> float:
        return float(abs(self.view_box.childGroup.sceneTransform().m11()))

    def to_pixels(self, points: Any) -> np.ndarray:
        """Convert data coordinates of shape (..., 2) to widget coordinates."""
        transform = self.view_box.childGroup.sceneTransform()
        return np.asarray(points, float) * (transform.m11(), transform.m22()) + (transform.dx(), transform.dy())

    def to_pixel_rect(self, corners: Any) -> QRectF:
        """Convert the top left and bottom right `corners` from data coordinates to a rectangle in the widget."""
        top_left, bottom_right = self.to_pixels(corners)
        return QRectF(QPointF(*top_left), QPointF(*bottom_right))

    def request_repaint(self) -> None:
        self.viewport().update()

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        with QPainter(self.viewport()) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setFont(self.scaled_theme.get_font(10))
            self.on_paint(painter)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        position = self.view_box.mapSceneToView(event.position())
        text = "" if event.buttons() else self.get_tooltip(position.x(), position.y())
        QToolTip.showText(event.globalPosition().toPoint(), format_tooltip(text), self, QRect(), _TOOLTIP_DURATION_MS)

    def viewportEvent(self, event: QEvent) -> bool:
        # Once the mouse rests, the scene would replace the tooltip by that of its items, which is empty.
        return event.type() == QEvent.Type.ToolTip or super().viewportEvent(event)

    def _handle_click(self, event: Any) -> None:
        if event.button() == Qt.MouseButton.LeftButton and not event.double():
            position = self.view_box.mapSceneToView(event.scenePos())
            self.on_click(position.x(), position.y(), bool(event.modifiers() & EXTEND_SELECTION_MODIFIERS))


class ImageCanvas(InteractiveView):
    """A view with equal axis scales. The wheel zooms, a drag pans, and a double click resets the zoom."""

    def __init__(self, scaled_theme: ScaledTheme, *, invert_y: bool = False) -> None:
        view_box = pg.ViewBox(lockAspect=True, enableMenu=False, invertY=invert_y)
        super().__init__(scaled_theme, view_box, view_box)
        self._extent = QRectF(0, 0, 1, 1)
        view_box.sigTransformChanged.connect(self.request_repaint)

    def set_extent(self, minimum_xy: Any, maximum_xy: Any) -> None:
        """Fit the view to a new extent. If the extent is unchanged, the user's zoom is kept."""
        extent = QRectF(QPointF(*minimum_xy), QPointF(*maximum_xy))
        if extent != self._extent:
            self._extent = extent
            self._reset_zoom()

    def get_transform_key(self) -> tuple[float, ...]:
        """Return a value that changes whenever an image that is cached in pixels becomes invalid."""
        return (self.width(), self.height(), self.devicePixelRatioF(), *self.to_pixels([[0, 0], [1, 1]]).flat)

    def is_zoomed_in(self) -> bool:
        visible = self.view_box.viewRect()
        return bool(visible.width() < 0.8 * self._extent.width() or visible.height() < 0.8 * self._extent.height())

    def resizeEvent(self, event: Any) -> None:
        super().resizeEvent(event)
        if event is not None:
            self._reset_zoom()

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self._reset_zoom()

    def _reset_zoom(self) -> None:
        self.view_box.setRange(self._extent, padding=0.01)


class CachedOverlay:
    """A transparent pixmap of the size of a canvas."""

    def __init__(self, canvas: ImageCanvas) -> None:
        self._canvas = canvas
        self._cache_key: object = None

    def get_pixmap(self, content_key: object, draw_content: Callable[[QPainter], None]) -> QPixmap:
        """Return the pixmap. `draw_content` is called only if `content_key` or the canvas's transform changed."""
        canvas = self._canvas
        cache_key = (content_key, canvas.get_transform_key())
        if cache_key != self._cache_key:
            self._cache_key = cache_key
            self._pixmap = QPixmap(canvas.size() * canvas.devicePixelRatioF())
            self._pixmap.setDevicePixelRatio(canvas.devicePixelRatioF())
            self._pixmap.fill(Qt.GlobalColor.transparent)
            with QPainter(self._pixmap) as painter:
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                draw_content(painter)
        return self._pixmap


class _NumericAxis(pg.AxisItem):
    suffix = ""

    def tickStrings(self, values: list[float], scale: float, spacing: float) -> list[str]:
        return [format_tick(value, self.range[1]) + self.suffix for value in values]


class _Shape(NamedTuple):
    """`path` is in data coordinates."""

    path: QPainterPath
    pen: QPen
    brush: QBrush


class PlotView(InteractiveView):
    """A plot with fixed axes. Units belong in the legend, because pyqtgraph parses an axis label as HTML.

    Its curves are plain paths, because adding and removing pyqtgraph items costs more than painting them.
    """

    def __init__(self, scaled_theme: ScaledTheme, *, x_suffix: str = "") -> None:
        x_axis = _NumericAxis("bottom", maxTickLength=0)
        x_axis.suffix = x_suffix
        y_axis = _NumericAxis("left")
        self.plot_item = pg.PlotItem(axisItems={"bottom": x_axis, "left": y_axis}, enableMenu=False)
        super().__init__(scaled_theme, self.plot_item.vb, self.plot_item)
        self.x_axis = x_axis
        self.y_axis = y_axis
        self._shapes: list[_Shape] = []
        self._reference_lines: list[tuple[float, bool, QPen]] = []
        self.on_paint = self._draw_shapes
        self.plot_item.hideButtons()
        self.plot_item.layout.setContentsMargins(0, 6, 8, 0)
        self.view_box.setMouseEnabled(False, False)
        self.view_box.disableAutoRange()
        y_axis.setPen(pg.mkPen(None))
        x_axis.setPen(get_pen(scaled_theme.theme.line))
        for axis in (y_axis, x_axis):
            axis.setCacheMode(axis.CacheMode.DeviceCoordinateCache)
            axis.setTextPen(scaled_theme.theme.muted)
            axis.setStyle(
                tickFont=scaled_theme.get_font(10),
                tickLength=0,
                tickAlpha=0,
                maxTickLevel=1,
                hideOverlappingLabels=axis is x_axis,
            )
        y_axis.setWidth(scaled_theme.to_px(38))
        x_axis.setHeight(scaled_theme.to_px(19))

    def fit_axes(self, x_values: Any, y_values: Any, y_padding: float = 0.06) -> None:
        """Set each axis to the range of its finite values."""
        if x_range := _get_finite_range(x_values):
            self.view_box.setXRange(*x_range, padding=0)
        if y_range := _get_finite_range(y_values):
            self.view_box.setYRange(*y_range, padding=y_padding)

    def get_plot_rect(self) -> QRectF:
        """Return the area inside the axes, in widget pixels."""
        plot_rect: QRectF = self.view_box.sceneBoundingRect()
        return plot_rect

    def clear_shapes(self) -> None:
        self._shapes.clear()
        self._reference_lines.clear()
        self.request_repaint()

    def add_curve(self, points: np.ndarray, color: str, width: float = 1.6, alpha: float = 1) -> None:
        """Add a curve through `points` of shape (n, 2), with a break at each NaN.

        A long curve has width 1, because wide pens are slow.
        """
        is_wide = width > 1 and len(points) <= _MAX_WIDE_CURVE_POINTS
        pen = get_pen(color, width * self.scaled_theme.scale if is_wide else 1, alpha)
        self._shapes.append(_Shape(pg.arrayToQPath(*points.T, connect="finite"), pen, QBrush()))

    def add_polygon(self, points: np.ndarray, color: str, alpha: float = 1) -> None:
        """Add a filled polygon with the vertices `points` of shape (n, 2)."""
        self._shapes.append(_Shape(pg.arrayToQPath(*points.T), QPen(NO_PEN), QBrush(create_color(color, alpha))))

    def add_reference_line(self, value: float, color: str, *, is_vertical: bool = False) -> None:
        self._reference_lines.append((value, is_vertical, get_pen(color, dashed=True)))

    def _draw_shapes(self, painter: QPainter) -> None:
        plot_rect = self.get_plot_rect()
        painter.setClipRect(plot_rect)
        transform = self.view_box.childGroup.sceneTransform()
        for shape in self._shapes:
            painter.setPen(shape.pen)
            painter.setBrush(shape.brush)
            painter.drawPath(transform.map(shape.path))
        for value, is_vertical, pen in self._reference_lines:
            x, y = self.to_pixels([value, value])
            painter.setPen(pen)
            if is_vertical:
                painter.drawLine(QLineF(x, plot_rect.top(), x, plot_rect.bottom()))
            else:
                painter.drawLine(QLineF(plot_rect.left(), y, plot_rect.right(), y))


def _get_finite_range(values: Any) -> tuple[float, float] | None:
    values = np.asarray(values, float)
    finite_values = values[np.isfinite(values)]
    return (finite_values.min(), finite_values.max()) if finite_values.size else None


class LabelPlacer:
    """Draws labels without overlap during one paint. An omitted label is still available as a tooltip."""

    def __init__(self, painter: QPainter, view: InteractiveView) -> None:
        self._painter = painter
        self._scaled_theme = view.scaled_theme
        self._view_rect = QRectF(view.rect())
        self._occupied_rects: list[QRectF] = []

    def try_draw_label(self, text: str, center: QPointF, *, bold: bool = False) -> bool:
        """Draw `text` on a background, unless it is outside the view or overlaps a label. Return whether it did."""
        if not self._view_rect.contains(center):
            return False
        pixmap = get_label_pixmap(text, self._scaled_theme, bold=bold)
        rect = QRectF(QPointF(), pixmap.deviceIndependentSize())
        rect.moveCenter(center)
        rect.moveLeft(min(max(rect.left(), 0), self._view_rect.right() - rect.width()))
        rect.moveTop(max(rect.top(), 0))
        if any(map(rect.intersects, self._occupied_rects)):
            return False
        self._occupied_rects.append(rect)
        self._painter.drawPixmap(rect.topLeft().toPoint(), pixmap)
        return True

    def draw_text(self, text: str, center: QPointF, color: str, *, bold: bool = False) -> None:
        """Draw `text` with no background and no overlap check."""
        rect = QRectF(center.x() - _MAX_LABEL_WIDTH_PX / 2, center.y(), _MAX_LABEL_WIDTH_PX, 0)
        draw_text(self._painter, rect, text, self._scaled_theme.get_font(10, bold=bold), color, CENTER)
