"""The scrolling signal: one page of channels as traces, and all channels as an image."""

import math
from abc import abstractmethod

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QLineF, QRectF
from PySide6.QtGui import QColor, QImage, QPainter

from somstream.console.model.data_source import DataSource
from somstream.console.model.export_tables import format_column_name
from somstream.console.model.formatting import (
    format_count,
    format_signal_value,
    get_signal_display_unit,
    round_down_to_preferred_number,
)
from somstream.console.model.palette import (
    ColorScale,
    LegendEntry,
    LegendItem,
    get_class_colors,
    get_diverging_stops,
    to_argb,
)
from somstream.console.model.signal_buffer import SignalBuffer
from somstream.console.widgets.canvas import PlotView
from somstream.console.widgets.panel import Panel
from somstream.console.widgets.signal_controls import SignalControls
from somstream.console.widgets.style import ScaledTheme, create_color, get_pen, to_image
from somstream.console.widgets.text_layout import RIGHT, draw_text
from somstream.core.colors import to_rgb
from somstream.core.table import Table
from somstream.core.view_schemas import SignalView

MAX_CHANNELS_PER_PAGE = 32
# A trace is clipped at this many rows from its own.
MAX_DEFLECTION_ROWS = 1.5
MAX_LISTED_BAD_CHANNELS = 4
BAD_CHANNEL_PREFIX = "✕ "
_MAX_TIME_TICKS = 6


class _ScrollingPanel(Panel):
    """A plot with one row per channel, and the newest sample at the right edge."""

    placeholder_text = "Waiting for samples.\nStart a bridge, or send a recording with somstream publish."
    watched_revisions = ("signal", "selection", "option")

    def __init__(self, data_source: DataSource, scaled_theme: ScaledTheme) -> None:
        super().__init__(data_source, scaled_theme)
        self.plot = PlotView(scaled_theme)
        self.plot.view_box.invertY()
        self.plot.y_axis.setTicks([])
        self.set_content_widget(self.plot)
        self.visible_channels = range(0)
        self.display = self.state.signal_display
        self._buffer: SignalBuffer | None = None
        self._drawn_playhead = 0
        self._tick_duration_s = 0
        self._axis_ranges: tuple[list[float], list[float]] | None = None

    @property
    def buffer(self) -> SignalBuffer:
        """The buffered samples. Available once `refresh_content` has returned True."""
        assert self._buffer is not None
        return self._buffer

    @abstractmethod
    def select_visible_channels(self) -> range:
        """Return the channel indices to display, and set the subtitle and the legend for them."""

    @abstractmethod
    def draw_samples(self, painter: QPainter) -> None:
        """Paint `visible_channels`."""

    def refresh_content(self) -> bool:
        buffer = self.display.buffer
        if buffer is None or self.state.signal is None:
            return False
        if buffer is not self._buffer:
            self._buffer = buffer
            self.plot.y_axis.setWidth(self._measure_label_width(buffer.signal.channels))
        # During a pause these are newer than the samples, so that marking a channel has a visible effect.
        self.bad_channels = self.state.signal.bad_channels
        self.row_spacings = self.display.compute_row_spacings(buffer.signal)
        self._set_time_ticks(self.display.window_duration_s)
        self.visible_channels = self.select_visible_channels()
        self._fit_axes()
        self.plot.on_paint = self._draw_signal
        self.plot.get_tooltip = self._get_tooltip
        self.plot.on_click = self._on_click
        self.plot.request_repaint()
        return True

    def advance_animation(self, elapsed_s: float) -> None:
        if self.buffer.playhead != self._drawn_playhead:
            self._fit_axes()
            self.plot.request_repaint()

    def build_export_table(self) -> Table:
        """Return the displayed samples, with a column for each displayed channel."""
        buffer = self.buffer
        signal = buffer.signal
        samples = buffer.get_window()
        table = {"time_s": np.arange(buffer.playhead - buffer.window_length, buffer.playhead) / signal.sfreq}
        for index in self.visible_channels:
            factor, unit = get_signal_display_unit(signal.units[index])
            table[format_column_name(signal.channels[index], unit)] = samples[index] * np.float32(factor)
        return table

    def _set_time_ticks(self, duration_s: int) -> None:
        if duration_s != self._tick_duration_s:
            self._tick_duration_s = duration_s
            interval_s = round_down_to_preferred_number(2 * duration_s / _MAX_TIME_TICKS)
            ages_s = np.arange(interval_s, duration_s - interval_s / 2, interval_s)
            self.plot.x_axis.setTicks([[(-age_s, f"−{age_s:g} s") for age_s in ages_s]])

    def _fit_axes(self) -> None:
        self._drawn_playhead = self.buffer.playhead
        self.window_duration_s = self.buffer.window_length / self.buffer.signal.sfreq
        row_range = [self.visible_channels.start - 0.5, self.visible_channels.stop - 0.5]
        axis_ranges = ([-self.window_duration_s, 0], row_range)
        # Setting a range lays out the axes again, even if it is unchanged.
        if axis_ranges != self._axis_ranges:
            self._axis_ranges = axis_ranges
            self.plot.fit_axes(*axis_ranges, y_padding=0)

    def _measure_label_width(self, channels: list[str]) -> int:
        self.plot.setFont(self.scaled_theme.get_font(10))
        text_width = self.plot.fontMetrics().horizontalAdvance(BAD_CHANNEL_PREFIX + max(channels, key=len))
        return min(text_width, self.scaled_theme.to_px(80)) + 4

    def _draw_signal(self, painter: QPainter) -> None:
        plot_rect = self.plot.get_plot_rect()
        self._draw_channel_labels(painter, plot_rect)
        painter.setClipRect(plot_rect)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        self.draw_samples(painter)
        self._draw_events(painter, plot_rect)

    def _draw_events(self, painter: QPainter, plot_rect: QRectF) -> None:
        class_colors = get_class_colors(len(self.buffer.signal.classes))
        times_s = self.buffer.to_relative_times_s(np.fromiter(self.buffer.events, int))
        event_xs = plot_rect.right() + times_s * plot_rect.width() / self.window_duration_s
        for x, class_index in zip(event_xs.tolist(), self.buffer.events.values(), strict=True):
            if x < plot_rect.left():
                continue
            color = class_colors[class_index] if class_index >= 0 else self.theme.muted
            painter.setPen(get_pen(color, alpha=0.8))
            painter.drawLine(QLineF(x, plot_rect.top(), x, plot_rect.bottom()))
            painter.fillRect(QRectF(x - 2, plot_rect.top(), 5, 6), QColor(color))

    def _draw_channel_labels(self, painter: QPainter, plot_rect: QRectF) -> None:
        signal = self.buffer.signal
        row_height = max(plot_rect.height(), 1) / len(self.visible_channels)
        line_height = self.scaled_theme.to_px(10)
        row_step = 1 if row_height >= line_height else math.ceil(1.8 * line_height / row_height)
        font = self.scaled_theme.get_font(9.5)
        for row in range(row_step // 2, len(self.visible_channels), row_step):
            channel_index = self.visible_channels[row]
            channel = signal.channels[channel_index]
            if channel == self.state.selected_channel:
                color = self.theme.text
            elif channel in self.bad_channels:
                color = self.theme.danger
            else:
                color = self.theme.muted
            y = plot_rect.top() + (row + 0.5) * row_height
            text = BAD_CHANNEL_PREFIX + channel if channel in self.bad_channels else channel
            draw_text(painter, QRectF(0, y, plot_rect.left() - 4, 0), text, font, color, RIGHT)

    def _find_channel_index(self, y: float) -> int | None:
        return round(y) if round(y) in self.visible_channels else None

    def _get_tooltip(self, x: float, y: float) -> str:
        channel_index = self._find_channel_index(y)
        if channel_index is None:
            return ""
        signal = self.buffer.signal
        samples = self.buffer.get_window()[channel_index]
        sample_index = np.clip(round(len(samples) + x * signal.sfreq), 0, len(samples) - 1)
        value = format_signal_value(float(samples[sample_index]), signal.units[channel_index])
        return f"{self.format_channel(signal.channels[channel_index])}\n{value}"

    def format_channel(self, channel: str) -> str:
        """Return the channel's name, and the cause if it is left out."""
        return f"{channel} ({self.bad_channels[channel]})" if channel in self.bad_channels else channel

    def _on_click(self, x: float, y: float, extend_selection: bool) -> None:
        channel_index = self._find_channel_index(y)
        if channel_index is not None:
            self.state.select_sample(self.buffer.signal.channels[channel_index], self.state.selected_axis_value)


class TracesPanel(_ScrollingPanel):
    layout_key = "TracesPanel"
    title = "Signal"

    def __init__(self, data_source: DataSource, scaled_theme: ScaledTheme) -> None:
        super().__init__(data_source, scaled_theme)
        self.selector = self.add_selector("Which channels (Page Up and Page Down)")
        self.controls = SignalControls(data_source)
        self.set_toolbar(self.controls)
        self._previous_selected_channel: str | None = None

    def update_frame(self, elapsed_s: float) -> None:
        # `ChannelsPanel` displays the same buffer, so only this panel advances it.
        if self.state.signal:
            self.display.update_frame(self.state.signal, elapsed_s)
        super().update_frame(elapsed_s)

    def select_visible_channels(self) -> range:
        signal = self.buffer.signal
        channel_count = len(signal.channels)
        page_count = math.ceil(channel_count / MAX_CHANNELS_PER_PAGE)
        page_size = math.ceil(channel_count / page_count)
        pages = [range(start, min(start + page_size, channel_count)) for start in range(0, channel_count, page_size)]
        page_names = [f"{page.start + 1}–{page.stop} of {channel_count}" for page in pages]

        # Switch to the page of a newly selected channel.
        channel = self.state.selected_channel
        if channel != self._previous_selected_channel and channel in signal.channels:
            self.state.select_option(self.layout_key, page_names[signal.channels.index(channel) // page_size])
        self._previous_selected_channel = channel

        page = pages[page_names.index(self.selector.update_options(page_names))]
        self.controls.update_buttons(self.display.get_gains(signal, page))
        self.subtitle_label.setText(f"paused: {signal.recording}" if self.display.is_paused else signal.recording)
        self.legend.set_items(self._build_legend_items(signal))
        return page

    def _build_legend_items(self, signal: SignalView) -> list[LegendItem]:
        class_colors = zip(signal.classes, get_class_colors(len(signal.classes)), strict=True)
        items: list[LegendItem] = [LegendEntry(name, color, "line") for name, color in class_colors]
        # Noisy channels are first: unlike marked ones, they are news to the operator.
        bad_channels = sorted(self.bad_channels, key=lambda channel: self.bad_channels[channel] != "noisy")
        for channel in bad_channels[:MAX_LISTED_BAD_CHANNELS]:
            items.append(LegendEntry(BAD_CHANNEL_PREFIX + self.format_channel(channel), self.theme.danger, "line"))
        if len(bad_channels) > MAX_LISTED_BAD_CHANNELS:
            items.append(f"and {len(bad_channels) - MAX_LISTED_BAD_CHANNELS} more left out")
        return items

    def draw_samples(self, painter: QPainter) -> None:
        signal = self.buffer.signal
        channels = self.visible_channels
        plot_rect = self.plot.get_plot_rect()
        point_count = max(int(plot_rect.width()), 16)
        times_s, values = self.buffer.decimate_window(slice(channels.start, channels.stop), point_count)
        deflections = values / self.row_spacings[channels.start : channels.stop, None]
        deflections = deflections.clip(-MAX_DEFLECTION_ROWS, MAX_DEFLECTION_ROWS)
        row_positions = np.arange(0.5, len(channels))[:, None] - deflections
        x = plot_rect.right() + times_s * plot_rect.width() / self.window_duration_s
        y = plot_rect.top() + row_positions * plot_rect.height() / len(channels)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for channel_index, channel_y in zip(channels, y, strict=True):
            channel = signal.channels[channel_index]
            if channel == self.state.selected_channel:
                painter.setPen(get_pen(self.theme.accent))
            else:
                color = self.theme.danger if channel in self.bad_channels else self.theme.text
                painter.setPen(get_pen(color, alpha=0.62))
            painter.drawPath(pg.arrayToQPath(x, channel_y, connect="finite"))


class ChannelsPanel(_ScrollingPanel):
    layout_key = "ChannelsPanel"
    title = "All channels"

    def __init__(self, data_source: DataSource, scaled_theme: ScaledTheme) -> None:
        super().__init__(data_source, scaled_theme)
        self._color_scale = ColorScale(get_diverging_stops(self.theme), (-0.5, 0, 0.5), "× the row spacing of Signal")
        # Index 0 is for missing samples.
        self._color_table = to_argb(to_rgb([self.theme.card])).tolist() + self._color_scale.get_pixel_table().tolist()

    def select_visible_channels(self) -> range:
        signal = self.buffer.signal
        subtitle = format_count(len(signal.channels), "channel")
        if self.bad_channels:
            subtitle += f", {len(self.bad_channels)} left out"
        self.subtitle_label.setText(subtitle)
        bad_entries = [LegendEntry("left out", self.theme.text, "line")] if self.bad_channels else []
        self.legend.set_items([self._color_scale, *bad_entries])
        return range(len(signal.channels))

    def draw_samples(self, painter: QPainter) -> None:
        buffer = self.buffer
        plot_rect = self.plot.get_plot_rect()
        # The displayed samples are multiples of `step`, so that the image does not flicker as it scrolls.
        step = max(1, round(buffer.window_length / max(plot_rect.width(), 1)))
        start = (buffer.window_length - buffer.playhead) % step
        levels_per_unit = (254 / self.row_spacings[:, None]).astype(np.float32)
        levels = (buffer.get_window()[:, start::step] * levels_per_unit + 128).clip(1, 255)
        # `fmax` replaces NaN by 0.
        color_indices = np.fmax(levels, 0).astype(np.uint8)
        image = to_image(color_indices, QImage.Format.Format_Indexed8)
        image.setColorTable(self._color_table)
        painter.drawImage(plot_rect, image.convertToFormat(QImage.Format.Format_RGB32))
        for index, channel in enumerate(buffer.signal.channels):
            if channel in self.bad_channels:
                y = self.plot.to_pixels([0, index])[1]
                painter.fillRect(QRectF(plot_rect.left(), y - 2, 14, 4), QColor(self.theme.text))
        if self.state.selected_channel in buffer.signal.channels:
            y = self.plot.to_pixels([0, buffer.signal.channels.index(self.state.selected_channel)])[1]
            painter.fillRect(QRectF(plot_rect.left(), y - 1, plot_rect.width(), 2), create_color(self.theme.text, 0.7))
