"""The bay: an interpolated field inside the coastline, with the station markers on top."""

import numpy as np
from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QColor, QImage, QPainter, QPainterPath

from somstream.console.model import field_layers
from somstream.console.model.data_source import DataSource
from somstream.console.model.export_tables import build_field_table, format_column_name
from somstream.console.model.formatting import format_number, format_tooltip, round_down_to_preferred_number
from somstream.console.model.palette import ColorScale, LegendEntry, LegendItem, create_legend_entries
from somstream.console.model.state import get_field_view_key
from somstream.console.model.triage import CRITICAL, AlertRow, get_worst_alerts
from somstream.console.model.view_models import get_bay_colors, get_station_colors
from somstream.console.widgets import station_markers
from somstream.console.widgets.canvas import CachedOverlay, ImageCanvas
from somstream.console.widgets.panel import Panel
from somstream.console.widgets.station_markers import StationMarker, StationPainter
from somstream.console.widgets.style import ALIGN_LEFT, NO_PEN, ScaledTheme, create_color, get_pen, to_image, to_polygon
from somstream.console.widgets.time_slider import TimeSlider
from somstream.core.table import Table
from somstream.core.topics import build_topic
from somstream.core.view_schemas import TROPHIC_VIEW_KEY, BayView, GridView


class BayPanel(Panel):
    layout_key = "BayPanel"
    title = "Bay"
    placeholder_text = (
        "The bay appears once a station has a position.\nSend lat and lon, or name a file in field.stations."
    )
    watched_revisions = ("bay", "grid", "selection", "option", "history", TROPHIC_VIEW_KEY)

    def __init__(self, data_source: DataSource, scaled_theme: ScaledTheme) -> None:
        super().__init__(data_source, scaled_theme)
        self.canvas = ImageCanvas(scaled_theme)
        self.set_content_widget(self.canvas)
        self.time_slider = TimeSlider(self.state, scaled_theme)
        self.body_layout.addWidget(self.time_slider)
        self.selector = self.add_selector("What the bay is colored by (B)")
        self._layer: field_layers.FieldLayer | None = None
        self._grid: GridView | None = None
        self._land_overlay = CachedOverlay(self.canvas)
        self._marker_overlay = CachedOverlay(self.canvas)

    def update_frame(self, elapsed_s: float) -> None:
        super().update_frame(elapsed_s)
        self.time_slider.update_from_state()

    def get_refresh_key(self) -> object:
        variable = self.selector.current_option.removesuffix(field_layers.UNCERTAINTY_SUFFIX)
        return super().get_refresh_key(), self.state.revisions[get_field_view_key(variable)]

    def refresh_content(self) -> bool:
        state = self.state
        bay = state.bay or state.live_bay
        grid = state.grid
        if bay is None or grid is None:
            self.placeholder_text = self._get_placeholder_text(bay)
            return False
        if grid is not self._grid:
            self._set_grid(grid)

        layer_name = self.selector.update_options(field_layers.get_layer_names(bay))
        layer = field_layers.build_layer(layer_name, state, bay, self.theme)
        self._layer = layer if layer and layer.cells.shape == grid.shape else None
        if self._layer:
            self._field_image = self._render_layer(self._layer)
        self.subtitle_label.setText(self._layer.subtitle if self._layer else "too few recent stations for this layer")
        self.subtitle_label.setToolTip(format_tooltip(self._layer.method_summary if self._layer else ""))
        self._marker_styles = self._get_marker_styles()
        self.legend.set_items(self._build_legend_items(bay, layer_name))
        self.canvas.on_paint = self._draw_bay
        self.canvas.get_tooltip = self._get_tooltip
        self.canvas.on_click = self._on_click
        self.canvas.request_repaint()
        return True

    def build_export_table(self) -> Table:
        if self._layer is None or self._grid is None:
            return {}
        unit = next((item.unit for item in self._layer.legend_items if isinstance(item, ColorScale)), "")
        return build_field_table(self._grid, self._layer, format_column_name(self.selector.current_option, unit))

    def _get_placeholder_text(self, bay: BayView | None) -> str:
        if bay and bay.station_rows:
            return BayPanel.placeholder_text
        input_topic = build_topic(self.state.source_name, "in", "STATION")
        return f"Waiting for the first reading.\nSend JSON to {input_topic}, or a file with somstream publish."

    def _set_grid(self, grid: GridView) -> None:
        self._grid = grid
        self._stations = grid.stations
        self._station_positions = grid.stations_xy
        west, north = grid.origin
        row_count, column_count = grid.shape
        east = west + column_count * grid.cell_m
        south = north - row_count * grid.cell_m
        self._corners = np.array([[west, north], [east, south]])
        self._coast_rings = _split_rings(grid.coast)
        self._shore_cells, self._shore_source_cells = field_layers.find_shore_cells(
            grid.water, max_distance_cells=2 if self._coast_rings else 0
        )
        # The scale bar goes in the bottom corner that has less water.
        bottom_rows = grid.water[row_count * 7 // 8 :]
        corner_width = column_count // 6 + 1
        self._is_scale_bar_at_right = bottom_rows[:, -corner_width:].sum() < bottom_rows[:, :corner_width].sum()
        self.canvas.set_extent(self._corners.min(axis=0), self._corners.max(axis=0))

    def _render_layer(self, layer: field_layers.FieldLayer) -> QImage:
        cells = layer.cells.copy()
        cells.ravel()[self._shore_cells] = cells.ravel()[self._shore_source_cells]
        color_table = layer.pixel_table.tolist()
        if not self._coast_rings:
            # No coastline clips the field, so its unknown cells are transparent.
            color_table[0] = 0
        image = to_image(cells, QImage.Format.Format_Indexed8)
        image.setColorTable(color_table)
        image.convertTo(QImage.Format.Format_ARGB32_Premultiplied)
        return image

    def _build_legend_items(self, bay: BayView, layer_name: str) -> list[LegendItem]:
        items = list(self._layer.legend_items) if self._layer else []
        layer_shows_classes = self._layer and (layer_name == field_layers.TROPHIC_LAYER or layer_name in bay.bounds)
        if not layer_shows_classes:
            items += create_legend_entries(bay.classes, get_bay_colors(bay))
        if (bay.class_indices < 0).any():
            items.append(LegendEntry("unknown", self.theme.muted))
        shapes = {shape for _, shape in self._marker_styles}
        shape_entries = {
            station_markers.HYPOXIC: LegendEntry("hypoxia", self.theme.text, "wedge"),
            station_markers.CRITICAL: LegendEntry("critical", self.theme.text, "diamond"),
            station_markers.ALERTING: LegendEntry("alerting", self.theme.text, "target"),
        }
        items += [entry for shape, entry in shape_entries.items() if shape in shapes]
        if any(color is None for color, _ in self._marker_styles):
            items.append(LegendEntry("silent", self.theme.muted, "cross"))
        if any(scale.classes != bay.classes or scale.bounds != bay.bounds for scale in bay.groups.values()):
            items.append("stations by their group's scale")
        return items

    # Painting

    def _draw_bay(self, painter: QPainter) -> None:
        if self._layer:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.drawImage(self.canvas.to_pixel_rect(self._corners), self._field_image)
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, False)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        land_key = (id(self._grid), self.state.revisions["grid"], bool(self._layer))
        land_pixmap = self._land_overlay.get_pixmap(land_key, self._draw_land)

        def draw_land_and_stations(overlay_painter: QPainter) -> None:
            overlay_painter.drawPixmap(0, 0, land_pixmap)
            self._draw_stations(overlay_painter)

        marker_key = (
            land_pixmap.cacheKey(),
            self._stations,
            self._marker_styles,
            self.state.get_selected_stations(),
        )
        painter.drawPixmap(0, 0, self._marker_overlay.get_pixmap(marker_key, draw_land_and_stations))

    def _draw_land(self, painter: QPainter) -> None:
        if self._coast_rings:
            water_path = QPainterPath()
            for ring in self._coast_rings:
                water_path.addPolygon(to_polygon(self.canvas.to_pixels(ring)))
            # Under the even-odd fill rule, an enclosing rectangle inverts the path.
            land_path = QPainterPath(water_path)
            land_path.addRect(QRectF(self.canvas.rect()).adjusted(-1e5, -1e5, 1e5, 1e5))
            painter.fillPath(land_path, QColor(self.theme.card))
            if not self._layer:
                painter.fillPath(water_path, QColor(self.theme.raised))
            painter.setPen(get_pen(self.theme.outline, alpha=0.8))
            painter.drawPath(water_path)
        self._draw_scale_bar(painter)

    def _draw_scale_bar(self, painter: QPainter) -> None:
        to_px = self.scaled_theme.to_px
        pixels_per_meter = self.canvas.pixels_per_unit
        length_m = round_down_to_preferred_number(to_px(100) / pixels_per_meter)
        length_px = length_m * pixels_per_meter
        background = QRectF(0, self.canvas.height() - to_px(28), max(length_px, to_px(60)) + to_px(8), to_px(28))
        if self._is_scale_bar_at_right:
            background.moveRight(self.canvas.width())
        painter.setPen(NO_PEN)
        painter.setBrush(create_color(self.theme.card, 0.85))
        painter.drawRoundedRect(background, 4, 4)

        left = background.left() + to_px(4)
        right = left + length_px
        y = background.bottom() - to_px(5)
        painter.setPen(get_pen(self.theme.muted, 1.3))
        painter.drawPolyline(to_polygon(np.array([[left, y - 4], [left, y], [right, y], [right, y - 4]])))
        painter.setFont(self.scaled_theme.get_font(10))
        length_text = format_number(length_m / 1000, "km") if length_m >= 1000 else format_number(length_m, "m")
        painter.drawText(background.adjusted(to_px(4), 0, to_px(40), -to_px(10)), ALIGN_LEFT, f"{length_text}  N↑")

    def _get_marker_styles(self) -> list[tuple[str | None, int]]:
        """Return the color and the shape of each station of the grid. The color is None if it is silent."""
        bay = self.state.bay
        if bay is None:
            return [(None, station_markers.PLAIN)] * len(self._stations)
        colors = np.array(get_station_colors(bay, self.theme.muted), object)
        colors[bay.stations["silent"] != 0] = None
        colors_by_station = dict(zip(bay.stations["station"].tolist(), colors.tolist(), strict=True))
        shapes = {station: _get_marker_shape(alert) for station, alert in get_worst_alerts(bay).items()}
        return [(colors_by_station.get(name), shapes.get(name, station_markers.PLAIN)) for name in self._stations]

    def _draw_stations(self, painter: QPainter) -> None:
        selected_stations = set(self.state.get_selected_stations())
        centers = self.canvas.to_pixels(self._station_positions)
        is_visible = np.all((centers >= 0) & (centers <= self.canvas.size().toTuple()), axis=1)
        markers = []
        for index in np.flatnonzero(is_visible):
            station = self._stations[index]
            color, shape = self._marker_styles[index]
            markers.append(StationMarker(station, QPointF(*centers[index]), color, shape, station in selected_stations))
        self.station_painter = StationPainter(markers, self.scaled_theme, QRectF(self.canvas.rect()))
        self.station_painter.draw_stations(painter, is_zoomed_in=self.canvas.is_zoomed_in())

    # Mouse input

    def _find_station(self, x: float, y: float) -> str | None:
        distances_m = np.nan_to_num(np.hypot(*(self._station_positions - (x, y)).T), nan=np.inf)
        distances_px = distances_m * self.canvas.pixels_per_unit
        if distances_px.size and distances_px.min() < self.scaled_theme.to_px(12):
            return self._stations[distances_px.argmin()]
        return None

    def _get_tooltip(self, x: float, y: float) -> str:
        station = self._find_station(x, y)
        if station is not None:
            return (
                "\n".join(field_layers.describe_station(self.state.bay, station, self.state.zone))
                if self.state.bay
                else station
            )
        if self._layer is None:
            return ""
        top_left, bottom_right = self._corners
        x_fraction, y_fraction = ((x, y) - top_left) / (bottom_right - top_left)
        if not (0 <= x_fraction < 1 and 0 <= y_fraction < 1):
            return ""
        row_count, column_count = self._layer.cells.shape
        byte = self._layer.cells[int(y_fraction * row_count), int(x_fraction * column_count)]
        return self._layer.describe_byte(int(byte))

    def _on_click(self, x: float, y: float, extend_selection: bool) -> None:
        self.state.select_station(self._find_station(x, y), extend_selection=extend_selection)


def _get_marker_shape(alert: AlertRow) -> int:
    if alert.is_hypoxia:
        return station_markers.HYPOXIC
    return station_markers.CRITICAL if alert.level == CRITICAL else station_markers.ALERTING


def _split_rings(coast: np.ndarray) -> list[np.ndarray]:
    """Split `coast` of shape (points, 2) at its NaN rows, and return the rings that have at least three points."""
    chunks = np.split(coast, np.flatnonzero(np.isnan(coast).any(axis=1)))
    rings = [chunk[np.isfinite(chunk).all(axis=1)] for chunk in chunks]
    return [ring for ring in rings if len(ring) > 2]
