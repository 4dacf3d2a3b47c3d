"""A thematic map: one raster per variable, classified by the open model file."""

from pathlib import Path

import numpy as np
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QFileDialog

from somstream.console.model.data_source import DataSource
from somstream.console.model.file_source import ClassifiedRaster, ModelFileDataSource
from somstream.console.model.palette import apply_highlight, create_legend_entries, get_class_colors, to_argb
from somstream.console.widgets.canvas import ImageCanvas
from somstream.console.widgets.panel import Panel
from somstream.console.widgets.style import ScaledTheme, to_image
from somstream.core.colors import to_rgb
from somstream.core.table import Table
from somstream.core.view_schemas import MapView

_FILE_FILTER = "Rasters (*.tif *.tiff *.asc)"
_MAX_LISTED_FEATURES = 8


class RastersPanel(Panel):
    layout_key = "RastersPanel"
    title = "Thematic map"
    watched_revisions = ("rasters", "map", "selection")

    def __init__(self, data_source: DataSource, scaled_theme: ScaledTheme) -> None:
        super().__init__(data_source, scaled_theme)
        assert isinstance(data_source, ModelFileDataSource)
        self.file_source = data_source
        self.canvas = ImageCanvas(scaled_theme, invert_y=True)
        self.set_content_widget(self.canvas)
        self.classify_button = self.add_button(
            "Classify rasters…", "One raster for each variable (Ctrl+O)", self.show_classify_dialog
        )
        features = data_source.model_file.features
        ellipsis = "…" if len(features) > _MAX_LISTED_FEATURES else ""
        self.placeholder_text = (
            "Classify one raster for each variable to see a map of the classes.\n\n"
            f"Name the files after: {', '.join(features[:_MAX_LISTED_FEATURES])}{ellipsis}"
        )

    def show_classify_dialog(self) -> None:
        input_paths, _ = QFileDialog.getOpenFileNames(self, "One raster for each variable", "", _FILE_FILTER)
        if not input_paths:
            return
        default_path = Path(input_paths[0]).with_stem("classes")
        output_path, _ = QFileDialog.getSaveFileName(self, "Save the classes as", str(default_path), _FILE_FILTER)
        if output_path:
            self.file_source.start_classification([Path(path) for path in input_paths], Path(output_path))

    def get_refresh_key(self) -> object:
        return super().get_refresh_key(), self.file_source.fraction_done

    def refresh_content(self) -> bool:
        raster = self.file_source.classified_raster
        fraction_done = self.file_source.fraction_done
        self.classify_button.setEnabled(fraction_done is None)
        if fraction_done is not None:
            self.subtitle_label.setText(f"classifying, {fraction_done:.0%}")
        else:
            self.subtitle_label.setText(raster.path.name if raster else "")
        if raster is None or self.state.map is None:
            return False

        self._raster: ClassifiedRaster = raster
        self._pixels = self._render_raster(raster, self.state.map)
        class_count = len(raster.classes)
        self._cell_counts = np.bincount(raster.cells.ravel() + 1, minlength=class_count + 1)[1:]
        fractions = self._cell_counts / max(self._cell_counts.sum(), 1)
        labels = [f"{name} {fraction:.0%}" for name, fraction in zip(raster.classes, fractions, strict=True)]
        self.legend.set_items(create_legend_entries(labels, get_class_colors(class_count)))
        self.canvas.on_paint = self._draw_raster
        self.canvas.get_tooltip = self._get_tooltip
        self.canvas.on_click = self._on_click
        self.canvas.set_extent((0, 0), raster.cells.shape[::-1])
        self.canvas.request_repaint()
        return True

    def build_export_table(self) -> Table:
        """Return the number of cells of each class. The cells themselves are in the saved raster."""
        return {"class": np.array(self._raster.classes, object), "cell_count": self._cell_counts}

    def _render_raster(self, raster: ClassifiedRaster, map_view: MapView) -> np.ndarray:
        """Return ARGB pixels. If labeled neurons are selected, the other classes are dimmed."""
        selected_labels = map_view.labels[list(self.state.get_selected_neurons())]
        selected_classes = {map_view.classes[label] for label in selected_labels if label >= 0}
        levels = np.array([not selected_classes or name in selected_classes for name in raster.classes], float)
        class_colors = apply_highlight(to_rgb(get_class_colors(len(raster.classes))), levels, self.theme)
        # The class index -1 selects the last color.
        return to_argb(np.vstack([class_colors, to_rgb([self.theme.card])]))[raster.cells]

    def _draw_raster(self, painter: QPainter) -> None:
        painter.drawImage(self.canvas.to_pixel_rect([(0, 0), self._pixels.shape[::-1]]), to_image(self._pixels))

    def _find_class_name(self, x: float, y: float) -> str:
        """Return the class of the cell at (x, y), or "" if there is none."""
        row_count, column_count = self._raster.cells.shape
        if not (0 <= y < row_count and 0 <= x < column_count):
            return ""
        class_index = self._raster.cells[int(y), int(x)]
        return self._raster.classes[class_index] if class_index >= 0 else ""

    def _get_tooltip(self, x: float, y: float) -> str:
        class_name = self._find_class_name(x, y)
        return f"{class_name}\nrow {int(y)}, column {int(x)}" if class_name else ""

    def _on_click(self, x: float, y: float, extend_selection: bool) -> None:
        if map_view := self.state.map:
            neuron_classes = np.array([*map_view.classes, None], object)[map_view.labels]
            self.state.set_selection(neurons=np.flatnonzero(neuron_classes == self._find_class_name(x, y)).tolist())
