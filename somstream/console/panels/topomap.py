"""The scalp topography of an average response at one latency, viewed from above with the nose at the top."""

import numpy as np
from PySide6.QtCore import QPointF
from PySide6.QtGui import QBrush, QPainter, QTransform

from somstream.console.model.data_source import DataSource
from somstream.console.model.export_tables import format_column_name
from somstream.console.model.formatting import format_number
from somstream.console.model.palette import ColorScale, get_diverging_stops
from somstream.console.widgets.canvas import ImageCanvas
from somstream.console.widgets.panel import Panel
from somstream.console.widgets.style import NO_BRUSH, ScaledTheme, get_pen, to_image, to_polygon
from somstream.core.table import Table
from somstream.core.view_schemas import TrialsView
from somstream.meg.topography import combine_planar_pairs, has_planar_pairs

IMAGE_SIZE_PX = 48
MIN_SENSOR_COUNT = 3
DIFFERENCE_OPTION = "difference"
# The inverse squared distance, in head radii, at which the values of a partial array fade out.
_PARTIAL_ARRAY_PRECISION = 20
_MAX_WIDGET_SIZE_PX = 2**24 - 1
# The head is the unit circle.
_NOSE_POINTS = np.array([[-0.14, 0.99], [0, 1.13], [0.14, 0.99]])


class TopomapPanel(Panel):
    layout_key = "SensorsPanel"
    title = "Sensors"
    placeholder_text = "The sensor map needs channel positions and a first trial."
    watched_revisions = ("trials", "selection", "option")

    def __init__(self, data_source: DataSource, scaled_theme: ScaledTheme) -> None:
        super().__init__(data_source, scaled_theme)
        self.canvas = ImageCanvas(scaled_theme)
        self.canvas.set_extent((-1.03, -1.03), (1.03, 1.15))
        self.set_content_widget(self.canvas)
        self.selector = self.add_selector("Which response")
        self._source_positions = np.empty((0, 2))

    def refresh_content(self) -> bool:
        trials = self.state.trials
        if trials is not None and trials.positions is None:
            self.placeholder_text = "This recording has no channel positions."
            # The panel will never have content, so it leaves its space to the other panels.
            self.setMaximumHeight(self.minimumSizeHint().height())
            return False
        self.placeholder_text = TopomapPanel.placeholder_text
        self.setMaximumHeight(_MAX_WIDGET_SIZE_PX)
        if trials is None or trials.positions is None or not trials.counts.any():
            return False
        sensor_channels = np.flatnonzero(np.isfinite(trials.positions).all(axis=1))
        if len(sensor_channels) < MIN_SENSOR_COUNT:
            return False

        self._sensor_channels = sensor_channels
        self._trials: TrialsView = trials
        if not np.array_equal(trials.positions[sensor_channels], self._source_positions):
            self._set_positions(trials.positions[sensor_channels])
        self._render_topography(trials)
        self.canvas.on_paint = self._draw_head
        self.canvas.get_tooltip = self._get_tooltip
        self.canvas.on_click = self._on_click
        self.canvas.request_repaint()
        return True

    def build_export_table(self) -> Table:
        return {
            "channel": np.array(self._trials.channels, object)[self._sensor_channels],
            "x": self._source_positions[:, 0],
            "y": self._source_positions[:, 1],
            format_column_name(self._caption, self._trials.unit): self._sensor_values,
        }

    def _set_positions(self, positions: np.ndarray) -> None:
        """Scale `positions` to the head, and compute each pixel's Gaussian weights, as wide as the sensor spacing."""
        self._source_positions = positions
        centered = positions - (positions.min(axis=0) + positions.max(axis=0)) / 2
        # An array that lies to one side of the vertex, such as an occipital one, must not be stretched over the head.
        radii = np.hypot(*positions.T)
        is_partial_array = radii.max() < 1.5 and np.hypot(*positions.mean(axis=0)) > 0.5
        if is_partial_array:
            self._sensor_positions = 0.92 * positions / max(radii.max(), 1)
        else:
            self._sensor_positions = 0.92 * centered / (np.hypot(*centered.T).max() or 1)
        pixel_centers = np.linspace(-1, 1, IMAGE_SIZE_PX)
        x_offsets = pixel_centers[None, :, None] - self._sensor_positions[:, 0]
        y_offsets = -pixel_centers[:, None, None] - self._sensor_positions[:, 1]
        squared_distances = x_offsets**2 + y_offsets**2
        site_count = len(np.unique(positions, axis=0))
        nearest_squared_distances = squared_distances.min(axis=2, keepdims=True)
        precision = _PARTIAL_ARRAY_PRECISION if is_partial_array else site_count / 2.5
        weights = np.exp((nearest_squared_distances - squared_distances) * precision)
        weights /= weights.sum(axis=2, keepdims=True)
        if is_partial_array:
            weights *= np.exp(-nearest_squared_distances * precision)
        self._pixel_weights = weights.reshape(IMAGE_SIZE_PX**2, -1)

    def _render_topography(self, trials: TrialsView) -> None:
        self._focused_channel, sample_index = self.state.get_focused_sample()
        responses = dict(zip(trials.classes, np.nan_to_num(trials.averages), strict=True))
        classes_by_amplitude = sorted(responses, key=lambda name: -np.abs(responses[name]).max())
        if len(responses) == 2:
            stronger_class, weaker_class = classes_by_amplitude
            responses = {DIFFERENCE_OPTION: responses[stronger_class] - responses[weaker_class], **responses}
        else:
            responses = {name: responses[name] for name in classes_by_amplitude}
        option = self.selector.update_options(list(responses))
        self._sensor_values = responses[option][self._sensor_channels, sample_index]
        is_rms = trials.frequencies_hz is None and has_planar_pairs(self._source_positions)
        if is_rms:
            self._sensor_values = combine_planar_pairs(self._source_positions, self._sensor_values)

        pixel_values = self._pixel_weights @ self._sensor_values
        # The limit is rounded to two significant digits.
        limit = float(f"{np.abs(pixel_values).max():.2g}") or 1
        color_scale = ColorScale(get_diverging_stops(self.theme), (-limit, 0, limit), trials.unit)
        color_indices = (color_scale.normalize_values(pixel_values) * 254).astype(int)
        self._pixels = color_scale.get_pixel_table()[color_indices].reshape(IMAGE_SIZE_PX, IMAGE_SIZE_PX)
        caption = f"at {format_number(trials.axis_values[sample_index], trials.axis_unit)}"
        if option == DIFFERENCE_OPTION:
            caption = f"{' − '.join(classes_by_amplitude)} {caption}"
        self._caption = f"{caption}; RMS of each pair" if is_rms else caption
        self.legend.set_items([color_scale, self._caption])

    def _draw_head(self, painter: QPainter) -> None:
        canvas = self.canvas
        head_rect = canvas.to_pixel_rect([[-1, 1], [1, -1]])
        brush = QBrush(to_image(self._pixels).copy())
        scale = head_rect.width() / (IMAGE_SIZE_PX - 1)
        brush.setTransform(QTransform(scale, 0, 0, scale, head_rect.left() - scale / 2, head_rect.top() - scale / 2))
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.setPen(get_pen(self.theme.outline, 1.5))
        painter.drawPolyline(to_polygon(canvas.to_pixels(_NOSE_POINTS)))
        painter.setBrush(brush)
        painter.drawEllipse(head_rect)

        sensor_centers = canvas.to_pixels(self._sensor_positions)
        painter.setPen(get_pen(self.theme.text, self.scaled_theme.to_px(2), 0.45))
        painter.drawPoints(to_polygon(sensor_centers))
        painter.setBrush(NO_BRUSH)
        painter.setPen(get_pen(self.theme.text, 1.8))
        for center in sensor_centers[self._sensor_channels == self._focused_channel]:
            painter.drawEllipse(QPointF(*center), 5, 5)

    def _find_sensor(self, x: float, y: float) -> int | None:
        """Return the index of the nearest sensor, or None outside the head."""
        return int(np.hypot(*(self._sensor_positions - (x, y)).T).argmin()) if np.hypot(x, y) <= 1 else None

    def _get_channel_name(self, sensor: int) -> str:
        return self._trials.channels[self._sensor_channels[sensor]]

    def _get_tooltip(self, x: float, y: float) -> str:
        sensor = self._find_sensor(x, y)
        if sensor is None:
            return ""
        return f"{self._get_channel_name(sensor)}\n{format_number(self._sensor_values[sensor], self._trials.unit)}"

    def _on_click(self, x: float, y: float, extend_selection: bool) -> None:
        sensor = self._find_sensor(x, y)
        channel = None if sensor is None else self._get_channel_name(sensor)
        self.state.select_sample(channel, self.state.selected_axis_value)
