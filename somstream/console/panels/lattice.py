"""The map: the lattice in the colors of the selected layer, with neuron activity and stations drawn on top."""

from collections import defaultdict
from functools import lru_cache

import numpy as np
from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPixmap, QRadialGradient

from somstream.console.model import map_layers
from somstream.console.model.activation_decay import BASELINE_LEVEL, ActivationDecay
from somstream.console.model.data_source import DataSource
from somstream.console.model.export_tables import build_neuron_table
from somstream.console.model.formatting import format_number
from somstream.console.model.palette import (
    LegendEntry,
    LegendItem,
    apply_highlight,
    get_contrast_color,
    is_light_color,
    to_argb,
)
from somstream.console.model.tile_geometry import get_tile_geometry
from somstream.console.model.view_models import get_trial_colors
from somstream.console.widgets.canvas import CachedOverlay, ImageCanvas, LabelPlacer
from somstream.console.widgets.label_menu import LabelMenu
from somstream.console.widgets.panel import Panel
from somstream.console.widgets.style import (
    NO_BRUSH,
    NO_PEN,
    ScaledTheme,
    create_color,
    get_pen,
    to_polygon,
)
from somstream.console.widgets.text_layout import CENTER, draw_text
from somstream.console.widgets.tile_renderer import TileRenderer
from somstream.core.table import Table
from somstream.core.view_schemas import MapView, TrialsView

MAX_HALOS = 12
MAX_MARKED_NEURONS = 200
MAX_STATION_LABELS = 50
MAX_TRAILS = 4
MAX_TRAIL_LENGTH = 12
MIN_WAVEFORM_TILE_SIZE_PX = 24
MIN_RADIUS_TILE_SIZE_PX = 16
MIN_CLASS_NAME_TILE_SIZE_PX = 22

# A larger halo is scaled up.
_MAX_HALO_RADIUS_PX = 160
_MODEL_NAMES = {"som": "SOM", "kmer": "kMER"}
_LAYERS_WITH_STATIONS = (map_layers.ACTIVATION, map_layers.CLASS, map_layers.HITS)
_LAYERS_WITH_WAVEFORMS = (map_layers.ACTIVATION, map_layers.WAVEFORMS)
_LAYERS_COLORED_BY_CLASS = (map_layers.ACTIVATION, map_layers.CLASS, map_layers.WAVEFORMS)
_LAYERS_WITH_PINS = (map_layers.ACTIVATION, map_layers.CLASS)


@lru_cache(maxsize=64)
def _create_halo_pixmap(rgb: int, radius_px: int) -> QPixmap:
    """Return a radial gradient from the color `rgb` to transparent."""
    pixmap = QPixmap(2 * radius_px, 2 * radius_px)
    pixmap.fill(QColor(0, 0, 0, 0))
    gradient = QRadialGradient(radius_px, radius_px, radius_px)
    gradient.setColorAt(0.35, QColor(rgb))
    gradient.setColorAt(1, create_color(QColor(rgb).name(), 0))
    with QPainter(pixmap) as painter:
        painter.fillRect(pixmap.rect(), gradient)
    return pixmap


class MapPanel(Panel):
    layout_key = "MapPanel"
    title = "Map"
    placeholder_text = "The map appears with the first sample."
    watched_revisions = ("map", "bay", "trials", "selection", "option", "history")

    def __init__(self, data_source: DataSource, scaled_theme: ScaledTheme) -> None:
        super().__init__(data_source, scaled_theme)
        self.canvas = ImageCanvas(scaled_theme, invert_y=True)
        self.set_content_widget(self.canvas)
        self.label_button = self.add_button("Name…", "Name the class of the selected neurons (N)")
        self.label_button.setMenu(LabelMenu(data_source, self))
        self.label_button.hide()
        self.selector = self.add_selector("What the map is colored by (M)")
        self._annotation_overlay = CachedOverlay(self.canvas)
        self._tile_renderer = TileRenderer(self.canvas)
        self._activation_decay = ActivationDecay()

    def refresh_content(self) -> bool:
        state = self.state
        map_view = state.map
        if map_view is None:
            return False
        self._map_view: MapView = map_view
        self._layer_name = self.selector.update_options(map_layers.get_layer_names(state, map_view))
        self._layer = map_layers.build_layer(self._layer_name, state, map_view, self.theme)
        is_directional = self._layer_name == map_layers.DIRECTIONAL_U_MATRIX
        self.tile_geometry = get_tile_geometry(map_view.shape, map_view.lattice, is_directional=is_directional)
        self._station_neurons = state.get_station_neurons()
        self._selected_neurons = state.get_selected_neurons()
        self._trials = state.trials if state.trials and len(state.trials.waveforms) == map_view.neuron_count else None
        self._activation_decay.record_wins(map_view)

        self.label_button.setVisible(bool(self._selected_neurons) and state.source_kind != "meg")
        self.subtitle_label.setText(self._format_subtitle())
        self.legend.set_items(self._layer.legend_items + self._build_overlay_legend_items())
        self.canvas.on_paint = self._draw_map
        self.canvas.get_tooltip = self._get_tooltip
        self.canvas.on_click = self._on_click
        minimum_xy, maximum_xy = self.tile_geometry.get_bounds()
        self.canvas.set_extent(minimum_xy - 0.12, maximum_xy + 0.12)
        self.canvas.request_repaint()
        return True

    def advance_animation(self, elapsed_s: float) -> None:
        has_changed = self._activation_decay.apply_decay(elapsed_s)
        if has_changed and self._layer_name == map_layers.ACTIVATION:
            self.canvas.request_repaint()

    def build_export_table(self) -> Table:
        table = build_neuron_table(self._map_view)
        if self._layer.values is not None:
            table[self._layer_name] = self._layer.values[self.tile_geometry.neuron_tiles]
        return table

    def show_label_menu(self) -> None:
        if self.label_button.isVisible():
            self.label_button.menu().popup(self.label_button.mapToGlobal(self.label_button.rect().bottomLeft()))
        else:
            self.state.show_notification("Click a neuron first. Ctrl-click adds more.", is_error=True)

    def _format_subtitle(self) -> str:
        map_view = self._map_view
        if map_view.frozen:
            status = "frozen"
        elif self.state.source_kind == "model":
            status = "click neurons to name a class"
        else:
            status = "learning"
        model_name = _MODEL_NAMES.get(map_view.model, map_view.model)
        return f"{map_view.shape[0]}×{map_view.shape[1]} {model_name}, {status}"

    def _build_overlay_legend_items(self) -> list[LegendItem]:
        items: list[LegendItem] = []
        if self._layer_name == map_layers.ACTIVATION and self._map_view.active is not None:
            items.append(LegendEntry("active", self.theme.text, "ring"))
        if self._layer_name in _LAYERS_WITH_WAVEFORMS and self._trials:
            label = "mean waveform" if self._trials.frequencies_hz is None else "relative spectrum"
            items.append(LegendEntry(label, self.theme.text, "line"))
        if self._layer_name in _LAYERS_WITH_STATIONS and self._station_neurons and self.state.is_live:
            items.append(LegendEntry("trail", self.theme.text, "line"))
        if self._layer_name in _LAYERS_WITH_PINS and self._map_view.pinned.any():
            items.append("corner dot: pinned")
        return items

    # Painting

    def _draw_map(self, painter: QPainter) -> None:
        map_view = self._map_view
        geometry = self.tile_geometry
        layer_name = self._layer_name
        levels = np.zeros(map_view.neuron_count)
        if layer_name == map_layers.ACTIVATION:
            station_neurons = list(self._station_neurons.values())
            levels = self._activation_decay.get_levels(map_view, station_neurons, is_live=self.state.is_live)
        tile_colors = self._layer.colors
        if layer_name in _LAYERS_WITH_WAVEFORMS:
            tile_colors = apply_highlight(tile_colors, levels, self.theme)

        # The methods below read these four.
        self._neuron_centers = self.canvas.to_pixels(geometry.centers[geometry.neuron_tiles])
        self._neuron_colors = tile_colors[geometry.neuron_tiles]
        self._tile_size_px = self.canvas.pixels_per_unit
        # The corners of a square do not fit in the round tile of a chain.
        self._content_size_px = self._tile_size_px * (0.75 if geometry.lattice_kind == "chain" else 1)

        if geometry.lattice_kind == "chain":
            painter.setPen(get_pen(self.theme.line, max(self._tile_size_px / 14, 1)))
            painter.drawPolyline(to_polygon(self.canvas.to_pixels(geometry.centers)))
        self._tile_renderer.draw_tiles(painter, geometry, tile_colors)
        if layer_name == map_layers.ACTIVATION:
            self._draw_halos(painter, levels)
            if map_view.active is not None:
                self._draw_outlines(painter, np.flatnonzero(map_view.active).tolist(), pen_width=1.2)
        # The annotations change only with the state, or when a tile fades so far that its text changes color.
        annotated_colors = self._neuron_colors
        if map_view.neuron_count > MAX_MARKED_NEURONS:
            annotated_colors = annotated_colors[[*self._station_neurons.values(), *np.flatnonzero(map_view.pinned)]]
        overlay_key = (self._last_refresh_key, is_light_color(annotated_colors).tobytes())
        painter.drawPixmap(0, 0, self._annotation_overlay.get_pixmap(overlay_key, self._draw_annotations))

    def _draw_annotations(self, painter: QPainter) -> None:
        map_view = self._map_view
        layer_name = self._layer_name
        if layer_name in _LAYERS_WITH_WAVEFORMS and self._trials:
            self._draw_waveforms(painter, self._trials)
        if layer_name == map_layers.RADII and map_view.radii is not None:
            self._draw_radii(painter, map_view.radii)
        if layer_name in _LAYERS_COLORED_BY_CLASS:
            self._draw_class_names(painter)
        if layer_name in _LAYERS_WITH_PINS:
            self._draw_pins(painter)
        self._draw_outlines(painter, sorted(self._selected_neurons), pen_width=2.6)
        if layer_name in _LAYERS_WITH_STATIONS and self._station_neurons:
            self._draw_trails(painter)
            self._draw_station_labels(painter)

    def _draw_halos(self, painter: QPainter, levels: np.ndarray) -> None:
        """Draw a radial gradient around the most recent winners."""
        centers = self._neuron_centers
        highlighted_neurons = np.flatnonzero(levels > BASELINE_LEVEL + 0.02)
        brightest_neurons = highlighted_neurons[np.argsort(-levels[highlighted_neurons])][:MAX_HALOS]
        # A halo must end before the edge of the canvas, which would clip it visibly.
        edge_distances = np.minimum(centers, np.subtract(self.canvas.size().toTuple(), centers)).min(axis=1)
        default_radius = max(self._tile_size_px * 0.95, 12)
        radii = edge_distances[brightest_neurons].clip(1, default_radius).astype(int)
        corners = (centers[brightest_neurons] - radii[:, None]).round().astype(int)
        opacities = 0.45 * (levels[brightest_neurons] - BASELINE_LEVEL) / (1 - BASELINE_LEVEL)
        colors = to_argb(self._layer.colors[brightest_neurons])
        for (x, y), radius, opacity, color in zip(
            corners.tolist(), radii.tolist(), opacities, colors.tolist(), strict=True
        ):
            painter.setOpacity(opacity)
            painter.drawPixmap(
                x, y, 2 * radius, 2 * radius, _create_halo_pixmap(color, min(radius, _MAX_HALO_RADIUS_PX))
            )
        painter.setOpacity(1)

    def _draw_outlines(self, painter: QPainter, neurons: list[int], pen_width: float) -> None:
        painter.setBrush(NO_BRUSH)
        painter.setPen(get_pen(self.theme.text, pen_width))
        outline = self._tile_renderer.build_outline(self.tile_geometry)
        for neuron in neurons[:MAX_MARKED_NEURONS]:
            painter.drawPath(outline.translated(*self._neuron_centers[neuron]))

    def _draw_class_names(self, painter: QPainter) -> None:
        """Write the start of each neuron's class name on its tile, for those who cannot tell the colors apart."""
        map_view = self._map_view
        tile_size_px = self._content_size_px
        if tile_size_px < MIN_CLASS_NAME_TILE_SIZE_PX or map_view.neuron_count > MAX_MARKED_NEURONS:
            return
        font = self.scaled_theme.get_font(8)
        painter.setFont(font)
        character_count = max(int(0.7 * tile_size_px / painter.fontMetrics().averageCharWidth()), 3)
        names = map_view.classes
        if len({name.partition(" ")[0] for name in names}) == 1:
            # Names such as "class 1" differ only after their first word.
            names = [name.partition(" ")[2] or name for name in names]
        names = [name if len(name) <= character_count else f"{name[: character_count - 2]}." for name in names]
        # A waveform fills the center of its tile, and so does a station's label.
        offset_px = -0.36 * tile_size_px if self._trials and self._layer_name in _LAYERS_WITH_WAVEFORMS else 0
        labels = map_view.labels.copy()
        labels[list(self._station_neurons.values())] = -1
        for neuron in np.flatnonzero(labels >= 0):
            x, y = self._neuron_centers[neuron]
            rect = QRectF(x - self._tile_size_px / 2, y + offset_px, self._tile_size_px, 0)
            color = get_contrast_color(self._neuron_colors[neuron])
            draw_text(painter, rect, names[labels[neuron]], font, color, CENTER)

    def _draw_pins(self, painter: QPainter) -> None:
        painter.setPen(NO_PEN)
        radius = min(self._tile_size_px / 12, 3.5)
        offset = self._tile_size_px * np.array([0.24, -0.26])
        for neuron in np.flatnonzero(self._map_view.pinned)[:MAX_MARKED_NEURONS]:
            painter.setBrush(QColor(get_contrast_color(self._neuron_colors[neuron])))
            painter.drawEllipse(QPointF(*(self._neuron_centers[neuron] + offset)), radius, radius)

    def _draw_radii(self, painter: QPainter, radii: np.ndarray) -> None:
        if self._tile_size_px < MIN_RADIUS_TILE_SIZE_PX:
            return
        radii = np.nan_to_num(radii).clip(0)
        radii_px = 0.38 * self._tile_size_px * radii / (radii.max() or 1)
        painter.setBrush(NO_BRUSH)
        for center, radius_px, tile_color in zip(self._neuron_centers, radii_px, self._neuron_colors, strict=True):
            painter.setPen(get_pen(get_contrast_color(tile_color)))
            painter.drawEllipse(QPointF(*center), radius_px, radius_px)

    def _draw_waveforms(self, painter: QPainter, trials: TrialsView) -> None:
        tile_size_px = self._content_size_px
        if tile_size_px < MIN_WAVEFORM_TILE_SIZE_PX:
            return
        neurons = np.flatnonzero(np.isfinite(trials.waveforms).all(axis=1))[:MAX_MARKED_NEURONS]
        if not neurons.size:
            return
        # A spectrum's peak may be one point wide.
        sample_step = 1 if trials.frequencies_hz is not None else max(1, int(trials.waveforms.shape[1] / tile_size_px))
        waveforms = trials.waveforms[neurons, ::sample_step]
        x_offsets = np.linspace(-0.36, 0.36, waveforms.shape[1]) * tile_size_px
        y_offsets = waveforms * (-0.3 * tile_size_px / (np.abs(waveforms).max() or 1))
        for neuron, neuron_y_offsets in zip(neurons, y_offsets, strict=True):
            center = self._neuron_centers[neuron]
            painter.setPen(get_pen(get_contrast_color(self._neuron_colors[neuron]), alpha=0.9))
            painter.drawPolyline(to_polygon(center + np.column_stack([x_offsets, neuron_y_offsets])))
            if self._layer_name == map_layers.WAVEFORMS:
                self._draw_class_bar(painter, center, trials.activations[neuron], get_trial_colors(trials))

    def _draw_class_bar(
        self, painter: QPainter, center: np.ndarray, trial_counts: np.ndarray, class_colors: tuple[str, ...]
    ) -> None:
        """Draw a stacked bar under a waveform, with each class's fraction of the trials that activated the neuron."""
        trial_counts = np.nan_to_num(trial_counts).clip(0)
        widths = 0.6 * self._content_size_px * trial_counts / (trial_counts.sum() or 1)
        height = max(self._tile_size_px / 20, 2)
        left, top = center + self._content_size_px * np.array([-0.3, 0.31])
        for width, color in zip(widths, class_colors, strict=True):
            painter.fillRect(QRectF(left, top, width, height), QColor(color))
            left += width

    def _draw_trails(self, painter: QPainter) -> None:
        """Connect the recent winners of the selected stations, or else of the focused station."""
        if not self.state.is_live:
            return
        recent = self._map_view.recent
        stations = self.state.get_plotted_stations()[:MAX_TRAILS]
        painter.setBrush(NO_BRUSH)
        for station in stations:
            winners = recent["neuron"][(recent["name"] == station) & (recent["neuron"] >= 0)]
            is_change = np.diff(winners, prepend=-1) != 0
            points = self._neuron_centers[winners[is_change][-MAX_TRAIL_LENGTH:]][::-1]
            for age in range(len(points) - 1):
                painter.setPen(get_pen(self.theme.text, 1.6 * self.scaled_theme.scale, 0.65 * 0.75**age))
                painter.drawPath(self._build_arc(points[age + 1], points[age]))

    def _build_arc(self, start: np.ndarray, end: np.ndarray) -> QPainterPath:
        """Return a curved path, so that a move and its reverse do not overlap."""
        normal = (end - start)[::-1] * (1, -1)
        control_point = (start + end) / 2 + 0.22 * normal

        def shift_endpoint(point: np.ndarray) -> QPointF:
            """Move `point` away from the tile center, where the station label is."""
            direction = control_point - point
            return QPointF(*(point + direction * 0.3 * self._tile_size_px / np.hypot(*direction)))

        arc = QPainterPath(shift_endpoint(start))
        arc.quadTo(QPointF(*control_point), shift_endpoint(end))
        return arc

    def _draw_station_labels(self, painter: QPainter) -> None:
        """Label each occupied neuron with one station and the count of its other stations."""
        selected_stations = set(self.state.get_selected_stations())
        stations_by_neuron = defaultdict(list)
        for station in sorted(self._station_neurons, key=lambda station: station not in selected_stations):
            stations_by_neuron[self._station_neurons[station]].append(station)

        def get_priority(neuron: int) -> tuple[bool, int]:
            """Sort the neurons of selected stations first, and then by descending class."""
            return stations_by_neuron[neuron][0] not in selected_stations, -self._map_view.labels[neuron]

        to_px = self.scaled_theme.to_px
        label_placer = LabelPlacer(painter, self.canvas)
        painter.setFont(self.scaled_theme.get_font(10, bold=True))
        font_metrics = painter.fontMetrics()
        half_line_height = to_px(5.5)
        for neuron in sorted(stations_by_neuron, key=get_priority)[:MAX_STATION_LABELS]:
            station, *other_stations = stations_by_neuron[neuron]
            x, y = self._neuron_centers[neuron]
            if font_metrics.horizontalAdvance(station) > self._tile_size_px * 0.92:
                # The name does not fit in the tile, so it goes above the center on a background.
                text = f"{station} +{len(other_stations)}" if other_stations else station
                center = QPointF(x, y - min(self._tile_size_px / 2 + to_px(5), to_px(12)))
                label_placer.try_draw_label(text, center, bold=station in selected_stations)
                continue
            color = get_contrast_color(self._neuron_colors[neuron])
            if other_stations and self._tile_size_px > 5 * half_line_height:
                label_placer.draw_text(station, QPointF(x, y - half_line_height), color, bold=True)
                label_placer.draw_text(f"+{len(other_stations)}", QPointF(x, y + half_line_height), color)
            else:
                label_placer.draw_text(station, QPointF(x, y), color, bold=True)

    # Mouse input

    def _get_tooltip(self, x: float, y: float) -> str:
        tile = self.tile_geometry.find_tile(x, y)
        if tile is None:
            return ""
        neuron = self.tile_geometry.find_neuron(tile)
        if neuron is None:
            lines = ["Between neurons"]
        else:
            lines = map_layers.describe_neuron(self.state, self._map_view, neuron)
        is_u_matrix = self._layer_name in (map_layers.U_MATRIX, map_layers.DIRECTIONAL_U_MATRIX)
        if is_u_matrix and self._layer.values is not None:
            lines.append(f"Distance {format_number(self._layer.values[tile])}")
        return "\n".join(lines)

    def _on_click(self, x: float, y: float, extend_selection: bool) -> None:
        neuron = self.tile_geometry.find_neuron(self.tile_geometry.find_tile(x, y))
        if neuron is not None:
            self.state.select_neuron(neuron, extend_selection=extend_selection)
        elif not extend_selection:
            self.state.set_selection()
