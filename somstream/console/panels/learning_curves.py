"""Learning progress: the running AUC, the map's error, and each kMER neuron's share of activations."""

import numpy as np

from somstream.console.model.data_source import DataSource
from somstream.console.model.formatting import format_number
from somstream.console.model.palette import LegendEntry
from somstream.console.widgets.canvas import PlotView
from somstream.console.widgets.panel import Panel
from somstream.console.widgets.style import ScaledTheme
from somstream.core.table import Table

AUC_CURVE = "AUC"
ERROR_CURVE = "Map error"
ACTIVATION_SHARES = "Activations"
MAX_ERROR_CURVE_POINTS = 40
CHANCE_AUC = 0.5
# These turn a point (neuron, height) into the four corners of its bar.
_BAR_CORNER_FACTORS = np.array([[1, 0], [1, 1], [1, 1], [1, 0]])
_BAR_CORNER_OFFSETS = np.array([[-1, 0], [-1, 0], [1, 0], [1, 0]]) * 0.375


class LearningCurvesPanel(Panel):
    layout_key = "LearningPanel"
    title = "Learning"
    placeholder_text = "The curve starts after a few samples."
    watched_revisions = ("map", "trials", "option", "selection")

    def __init__(self, data_source: DataSource, scaled_theme: ScaledTheme) -> None:
        super().__init__(data_source, scaled_theme)
        self.plot = PlotView(scaled_theme)
        self.plot.get_tooltip = self._get_tooltip
        self.plot.on_click = self._on_click
        self.set_content_widget(self.plot)
        self.selector = self.add_selector("Which curve (C)")
        self._points = np.empty((0, 2))
        self._axis_names = ("", "")

    def refresh_content(self) -> bool:
        curves = self._get_available_curves()
        if not curves:
            return False
        curve_name = self.selector.update_options(list(curves))
        points = curves[curve_name]
        self._points = points[np.isfinite(points).all(axis=1)]
        self.plot.clear_shapes()
        map_view = self.state.map
        if curve_name == AUC_CURVE:
            self._plot_auc()
        elif map_view and curve_name == ERROR_CURVE:
            self._plot_error("RMSE from ρ/N" if map_view.model == "kmer" else "quantization error")
        elif map_view and map_view.rho is not None:
            self._plot_activation_shares(target_percent=100 * map_view.rho / map_view.neuron_count)
        return True

    def build_export_table(self) -> Table:
        return dict(zip(self._axis_names, self._points.T, strict=True))

    def _get_available_curves(self) -> dict[str, np.ndarray]:
        """Return the points, of shape (n, 2), of each curve that has data."""
        map_view = self.state.map
        trials = self.state.trials
        curves = {}
        if trials and len(trials.auc_curve) > 1:
            curves[AUC_CURVE] = trials.auc_curve
        if map_view and len(map_view.curve) > 1:
            curves[ERROR_CURVE] = _smooth_curve(map_view.curve)
        if map_view and map_view.share is not None and map_view.rho is not None:
            curves[ACTIVATION_SHARES] = np.column_stack([np.arange(map_view.neuron_count), 100 * map_view.share])
        return curves

    def _plot_auc(self) -> None:
        theme = self.theme
        self._axis_names = ("Trial", "AUC")
        self.plot.add_reference_line(CHANCE_AUC, theme.outline)
        self.plot.fit_axes(self._points[:, 0], [0.4, 1, *self._points[:, 1]])
        self.legend.set_items(
            [LegendEntry("AUC by trial", theme.accent, "line"), LegendEntry("chance", theme.outline, "dash")]
        )
        self._add_filled_curve(fill_level=CHANCE_AUC)

    def _plot_error(self, error_name: str) -> None:
        self._axis_names = ("Sample", error_name)
        self.plot.fit_axes(self._points[:, 0], [0, *self._points[:, 1]])
        self.legend.set_items([LegendEntry(f"{error_name} by sample", self.theme.accent, "line")])
        self._add_filled_curve(fill_level=0)

    def _add_filled_curve(self, fill_level: float) -> None:
        baseline = [(x, fill_level) for x in self._points[[-1, 0], 0]] if len(self._points) else []
        self.plot.add_polygon(np.vstack([self._points, *baseline]), self.theme.accent, alpha=0.12)
        self.plot.add_curve(self._points, self.theme.accent)

    def _plot_activation_shares(self, target_percent: float) -> None:
        theme = self.theme
        points = self._points
        self._axis_names = ("Neuron", "% of samples")
        is_selected = np.isin(points[:, 0], list(self.state.get_selected_neurons()))
        for row_mask, color in ((~is_selected, theme.accent), (is_selected, theme.text)):
            if row_mask.any():
                # One polygon, whose edges between the bars enclose no area.
                corners = points[row_mask, None] * _BAR_CORNER_FACTORS + _BAR_CORNER_OFFSETS
                self.plot.add_polygon(corners.reshape(-1, 2), color)
        self.plot.add_reference_line(target_percent, theme.warning)
        self.plot.fit_axes([-0.5, len(points) - 0.5], [0, 1.5 * target_percent, *points[:, 1]], y_padding=0)
        target_entry = LegendEntry(f"ρ/N = {format_number(target_percent)}%", theme.warning, "dash")
        self.legend.set_items([LegendEntry("% active, by neuron", theme.accent), target_entry])

    def _get_tooltip(self, x: float, y: float) -> str:
        if len(self._points) == 0:
            return ""
        x_value, y_value = self._points[np.abs(self._points[:, 0] - x).argmin()]
        x_name, y_name = self._axis_names
        return f"{x_name} {x_value:,.0f}\n{format_number(y_value)} {y_name}"

    def _on_click(self, x: float, y: float, extend_selection: bool) -> None:
        if self.selector.current_option == ACTIVATION_SHARES and x > -0.5:
            self.state.select_neuron(round(x), extend_selection=extend_selection)


def _smooth_curve(curve: np.ndarray) -> np.ndarray:
    """Average consecutive points. The raw error oscillates, because stations report in rotation."""
    chunks = np.array_split(curve, min(len(curve), MAX_ERROR_CURVE_POINTS))
    return np.array([chunk.mean(axis=0) for chunk in chunks])
