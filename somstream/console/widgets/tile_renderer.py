"""Draw a lattice by lookup: the tiles are rasterized once into an image of tile indices, which each frame colors."""

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPainterPath

from somstream.console.model.palette import to_argb
from somstream.console.model.tile_geometry import TileGeometry
from somstream.console.widgets.canvas import ImageCanvas
from somstream.console.widgets.style import to_image, to_polygon

# Tiles of this size or less are drawn without gaps between them.
MAX_GAPLESS_TILE_SIZE_PX = 7
_RGB_MASK = 0x00FFFFFF
_ALPHA_MASK = 0xFF000000


class TileRenderer:
    def __init__(self, canvas: ImageCanvas) -> None:
        self._canvas = canvas
        self._geometry: TileGeometry | None = None
        self._transform_key: tuple[float, ...] = ()

    def build_outline(self, geometry: TileGeometry) -> QPainterPath:
        """Return the rounded outline of a tile in pixels, centered on the origin."""
        tile_size_px = self._canvas.pixels_per_unit
        gap_px = min(0.07 * tile_size_px, 4)
        corners = geometry.corners * (tile_size_px - gap_px)
        curve_starts = (0.86 * corners + 0.14 * np.roll(corners, 1, axis=0)).tolist()
        curve_ends = (0.86 * corners + 0.14 * np.roll(corners, -1, axis=0)).tolist()
        path = QPainterPath(QPointF(*curve_ends[-1]))
        for start, corner, end in zip(curve_starts, corners.tolist(), curve_ends, strict=True):
            path.lineTo(*start)
            path.quadTo(*corner, *end)
        path.closeSubpath()
        return path

    def draw_tiles(self, painter: QPainter, geometry: TileGeometry, rgb_colors: np.ndarray) -> None:
        if geometry is not self._geometry or self._canvas.get_transform_key() != self._transform_key:
            self._rasterize_tiles(geometry)
        if self._tile_indices.size:
            pixels = (to_argb(rgb_colors) & _RGB_MASK).take(self._tile_indices, mode="clip")
            pixels |= self._alpha
            image = to_image(pixels, QImage.Format.Format_ARGB32)
            image.setDevicePixelRatio(self._canvas.devicePixelRatioF())
            painter.drawImage(self._top_left, image)

    def _rasterize_tiles(self, geometry: TileGeometry) -> None:
        """Compute the tile index and the alpha of every visible pixel."""
        canvas = self._canvas
        self._geometry = geometry
        self._transform_key = canvas.get_transform_key()
        top_left, bottom_right = canvas.to_pixels(geometry.get_bounds()).clip(-1e6, 1e6)
        visible_rect = QRectF(QPointF(*top_left), QPointF(*bottom_right)).toAlignedRect() & canvas.rect()
        self._top_left = QPointF(visible_rect.topLeft())

        pixel_ratio = canvas.devicePixelRatioF()
        has_gaps = canvas.pixels_per_unit > MAX_GAPLESS_TILE_SIZE_PX
        shape = (round(visible_rect.height() * pixel_ratio), round(visible_rect.width() * pixel_ratio))
        index_pixels = np.zeros(shape, np.uint32)
        coverage_pixels = np.zeros(shape, np.uint32)
        if index_pixels.size:
            polygon = to_polygon(geometry.corners * canvas.pixels_per_unit)
            outline = self.build_outline(geometry)
            centers = canvas.to_pixels(geometry.centers) - (visible_rect.left(), visible_rect.top())
            index_image = to_image(index_pixels)
            coverage_image = to_image(coverage_pixels)
            with QPainter(index_image) as index_painter, QPainter(coverage_image) as coverage_painter:
                index_painter.scale(pixel_ratio, pixel_ratio)
                coverage_painter.scale(pixel_ratio, pixel_ratio)
                coverage_painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                for tile, (x, y) in enumerate(centers.tolist()):
                    # The tile index is painted as an RGB value.
                    index_painter.setPen(QColor(tile))
                    index_painter.setBrush(QColor(tile))
                    index_painter.drawConvexPolygon(polygon.translated(x, y))
                    if has_gaps:
                        coverage_painter.fillPath(outline.translated(x, y), Qt.GlobalColor.white)
        self._tile_indices = (index_pixels & _RGB_MASK).astype(np.intp)
        self._alpha = (coverage_pixels if has_gaps else index_pixels) & _ALPHA_MASK
