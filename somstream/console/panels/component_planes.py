"""The component planes side by side: each feature's weights over the lattice."""

import numpy as np
from PySide6.QtCore import QRectF
from PySide6.QtGui import QFontMetrics, QPainter

from somstream.console.model.data_source import DataSource
from somstream.console.model.export_tables import build_neuron_table
from somstream.console.model.formatting import format_number, format_range, format_unit
from somstream.console.model.palette import VIRIDIS, ColorScale
from somstream.console.model.tile_geometry import get_repeated_geometry
from somstream.console.widgets.canvas import ImageCanvas
from somstream.console.widgets.panel import Panel
from somstream.console.widgets.style import NO_BRUSH, ScaledTheme, get_pen
from somstream.console.widgets.text_layout import draw_text
from somstream.console.widgets.tile_renderer import TileRenderer
from somstream.core.table import Table
from somstream.core.view_schemas import MapView

MAX_PLANES = 12
MAX_TILES = 20_000
MAX_OUTLINED_NEURONS = 50


class ComponentPlanesPanel(Panel):
    layout_key = "PlanesPanel"
    title = "Planes"
    placeholder_text = "The planes appear with the first sample."
    watched_revisions = ("map", "selection", "history")

    def __init__(self, data_source: DataSource, scaled_theme: ScaledTheme) -> None:
        super().__init__(data_source, scaled_theme)
        self.canvas = ImageCanvas(scaled_theme, invert_y=True)
        self.set_content_widget(self.canvas)
        self._caption_width_px = 0
        self._tile_renderer = TileRenderer(self.canvas)

    def get_refresh_key(self) -> object:
        return super().get_refresh_key(), self.canvas.size()

    def refresh_content(self) -> bool:
        map_view = self.state.map
        if map_view is None or not map_view.features:
            return False
        self._map_view: MapView = map_view
        max_plane_count = np.clip(MAX_TILES // map_view.neuron_count, 1, MAX_PLANES)
        planes = map_view.weights.T[:max_plane_count]
        subtitle = "brighter is higher"
        if len(planes) < len(map_view.features):
            subtitle += f", {len(planes)} of {len(map_view.features)} shown"
        self.subtitle_label.setText(subtitle)

        self._color_scales = [ColorScale.from_values(plane, VIRIDIS) for plane in planes]
        plane_colors = [
            color_scale.map_to_colors(plane, self.theme.raised)
            for color_scale, plane in zip(self._color_scales, planes, strict=True)
        ]
        self._tile_colors = np.vstack(plane_colors)
        self._update_geometry(len(planes))
        self.canvas.on_paint = self._draw_planes
        self.canvas.get_tooltip = self._get_tooltip
        self.canvas.on_click = self._on_click
        self.canvas.request_repaint()
        return True

    def build_export_table(self) -> Table:
        return build_neuron_table(self._map_view)

    def _update_geometry(self, plane_count: int) -> None:
        width_px = self.canvas.width()
        height_px = self.canvas.height()
        caption_height_px = self.scaled_theme.to_px(33)
        # The width never shrinks, because each change of the layout rasterizes all tiles again.
        self._caption_width_px = max(self._caption_width_px, self._measure_caption_width(plane_count))
        caption_size_px = (self._caption_width_px, caption_height_px)
        self.tile_geometry = get_repeated_geometry(
            self._map_view.shape, self._map_view.lattice, plane_count, (width_px, height_px), caption_size_px
        )
        minimum_xy, maximum_xy = self.tile_geometry.get_bounds()
        width, height = maximum_xy - minimum_xy
        pixels_per_unit = min(width_px / width, max(height_px - caption_height_px, 1) / height)
        # The captions of the last column and row extend beyond their tiles.
        last_column_left = self.tile_geometry.centers[:: self._map_view.neuron_count, 0].max() + minimum_xy[0]
        right = max(maximum_xy[0], last_column_left + caption_size_px[0] / pixels_per_unit)
        self.canvas.set_extent(minimum_xy, (right, maximum_xy[1] + caption_height_px / pixels_per_unit))

    def _measure_caption_width(self, plane_count: int) -> int:
        """Return a width that fits each plane's range. It is rounded up, so that the layout rarely changes."""
        font_metrics = QFontMetrics(self.scaled_theme.get_font(10))
        ranges = [self._format_caption(plane_index, [])[1] for plane_index in range(plane_count)]
        step_px = self.scaled_theme.to_px(12)
        return step_px * ((max(map(font_metrics.horizontalAdvance, ranges)) + 6) // step_px + 1)

    def _draw_planes(self, painter: QPainter) -> None:
        canvas = self.canvas
        self._tile_renderer.draw_tiles(painter, self.tile_geometry, self._tile_colors)
        plane_centers = canvas.to_pixels(self.tile_geometry.centers).reshape(-1, self._map_view.neuron_count, 2)
        outline = self._tile_renderer.build_outline(self.tile_geometry)
        selected_neurons = sorted(self.state.get_selected_neurons())
        tile_radius = canvas.pixels_per_unit * 0.55
        line_height = self.scaled_theme.to_px(13)
        column_lefts = np.unique(plane_centers[:, 0, 0])
        caption_width = column_lefts[1] - column_lefts[0] - 4 if len(column_lefts) > 1 else canvas.width()

        for plane_index, centers in enumerate(plane_centers):
            painter.setBrush(NO_BRUSH)
            painter.setPen(get_pen(self.theme.text, 2))
            for neuron in selected_neurons[:MAX_OUTLINED_NEURONS]:
                painter.drawPath(outline.translated(*centers[neuron]))
            left = centers[:, 0].min() - tile_radius
            top = centers[:, 1].max() + tile_radius + 1
            rect = QRectF(left, top, caption_width, line_height)
            name, values = self._format_caption(plane_index, selected_neurons)
            for text, color in ((name, self.theme.text), (values, self.theme.muted)):
                draw_text(painter, rect, text, self.scaled_theme.get_font(10), color)
                rect.translate(0, line_height)

    def _format_caption(self, plane_index: int, selected_neurons: list[int]) -> tuple[str, str]:
        """Return the feature's name, and its weight in the one selected neuron or else its range."""
        unit = self._map_view.units[plane_index]
        feature = self._map_view.features[plane_index].removesuffix(f" ({unit})")
        name = f"{feature}  {format_unit(unit)}"
        weights = self._map_view.weights[:, plane_index]
        if len(selected_neurons) == 1:
            return name, format_number(weights[selected_neurons[0]])
        if not np.isfinite(weights).any():
            return name, "no values yet"
        ticks = self._color_scales[plane_index].ticks
        return name, format_range(ticks[0], ticks[-1])

    def _get_tooltip(self, x: float, y: float) -> str:
        tile = self.tile_geometry.find_tile(x, y)
        if tile is None:
            return ""
        map_view = self._map_view
        plane_index, neuron = divmod(tile, map_view.neuron_count)
        value = format_number(map_view.weights[neuron, plane_index], map_view.units[plane_index])
        return f"Neuron {neuron}\n{map_view.features[plane_index]}  {value}"

    def _on_click(self, x: float, y: float, extend_selection: bool) -> None:
        tile = self.tile_geometry.find_tile(x, y)
        if tile is not None:
            self.state.select_neuron(tile % self._map_view.neuron_count, extend_selection=extend_selection)
