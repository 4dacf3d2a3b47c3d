"""Each class's average response on one channel, over a faint butterfly plot of other channels."""

import numpy as np

from somstream.console.model.data_source import DataSource
from somstream.console.model.export_tables import format_column_name
from somstream.console.model.formatting import format_number
from somstream.console.model.palette import LegendEntry, LegendItem
from somstream.console.model.view_models import get_trial_colors
from somstream.console.widgets.canvas import PlotView
from somstream.console.widgets.panel import Panel
from somstream.console.widgets.style import ScaledTheme
from somstream.core.table import Table
from somstream.core.view_schemas import TrialsView

BUTTERFLY_CHANNEL_COUNT = 12


class ClassAveragesPanel(Panel):
    layout_key = "AveragesPanel"
    title = "Class averages"
    placeholder_text = "Averages appear with the first trial.\nIf none comes, check trigger and classes in the config."
    watched_revisions = ("trials", "selection")

    def __init__(self, data_source: DataSource, scaled_theme: ScaledTheme) -> None:
        super().__init__(data_source, scaled_theme)
        self.plot = PlotView(scaled_theme, x_suffix=" ms")
        self.set_content_widget(self.plot)

    def refresh_content(self) -> bool:
        trials = self.state.trials
        if trials is None or not trials.counts.any():
            return False
        self._trials: TrialsView = trials
        self._channel_index, sample_index = self.state.get_focused_sample()
        axis_values = trials.axis_values
        butterfly_channels = np.argsort(-trials.contrast.max(axis=1))[:BUTTERFLY_CHANNEL_COUNT]

        plot = self.plot
        plot.clear_shapes()
        plot.x_axis.suffix = f" {trials.axis_unit}"
        plot.add_reference_line(axis_values[sample_index], self.theme.outline, is_vertical=True)
        legend_items: list[LegendItem] = []
        for class_name, trial_count, average, color in zip(
            trials.classes, trials.counts, trials.averages, get_trial_colors(trials), strict=True
        ):
            legend_items.append(LegendEntry(f"{class_name} ({trial_count:,})", color, "line"))
            if trial_count:
                self._add_butterfly_curves(axis_values, average[butterfly_channels], color)
                plot.add_curve(np.column_stack([axis_values, average[self._channel_index]]), color, 2.2)
        plot.fit_axes(axis_values, trials.averages[:, [*butterfly_channels, self._channel_index]])
        self.subtitle_label.setText(trials.channels[self._channel_index])
        reference = "" if trials.frequencies_hz is None else " from the mean of the classes"
        self.legend.set_items([*legend_items, f"in {trials.unit}{reference}; faint: other channels"])
        plot.get_tooltip = self._get_tooltip
        plot.on_click = self._on_click
        return True

    def build_export_table(self) -> Table:
        """Return one row per class and latency or frequency, with a column for each channel."""
        trials = self._trials
        axis_name = "time_ms" if trials.frequencies_hz is None else "frequency_hz"
        table = {
            "class": np.repeat(np.array(trials.classes, object), len(trials.axis_values)),
            axis_name: np.tile(trials.axis_values, len(trials.classes)),
        }
        for channel_index, channel in enumerate(trials.channels):
            table[format_column_name(channel, trials.unit)] = trials.averages[:, channel_index].ravel()
        return table

    def _add_butterfly_curves(self, axis_values: np.ndarray, channel_averages: np.ndarray, color: str) -> None:
        """Add all channels as one path, with a NaN between consecutive channels."""
        x = np.tile(np.append(axis_values, np.nan), len(channel_averages))
        y = np.pad(channel_averages, ((0, 0), (0, 1)), constant_values=np.nan).ravel()
        self.plot.add_curve(np.column_stack([x, y]), color, width=1, alpha=0.16)

    def _get_tooltip(self, x: float, y: float) -> str:
        trials = self._trials
        axis_values = trials.axis_values
        sample_index = np.abs(axis_values - x).argmin()
        lines = [
            f"{trials.channels[self._channel_index]} at {format_number(axis_values[sample_index], trials.axis_unit)}"
        ]
        values = trials.averages[:, self._channel_index, sample_index]
        for class_name, value in zip(trials.classes, values, strict=True):
            lines.append(f"{class_name}  {format_number(value, trials.unit)}")
        return "\n".join(lines)

    def _on_click(self, x: float, y: float, extend_selection: bool) -> None:
        self.state.select_sample(self.state.selected_channel, x)
