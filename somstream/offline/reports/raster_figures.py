"""The figures of a classified raster: a map for each date, and the area of each class over time."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from somstream.fields.grid import Grid
from somstream.files.atomic_write import create_atomic_path
from somstream.files.rasters.layer import Window
from somstream.files.rasters.metadata import RasterMetadata
from somstream.files.rasters.png import MAX_LEGEND_ROWS, write_class_panels, write_png
from somstream.offline.reports.html import MATPLOTLIB_STYLE

MAX_PANEL_COUNT = 24
_MAX_SINGLE_SIDE_PX = 1200
_MAX_PANEL_SIDE_PX = 500


class ClassPreview:
    """Every n-th cell of the class raster, at up to `MAX_PANEL_COUNT` evenly spaced dates."""

    def __init__(self, grid: Grid, dates: Sequence[str]) -> None:
        max_side_px = _MAX_SINGLE_SIDE_PX if len(dates) == 1 else _MAX_PANEL_SIDE_PX
        self._stride = -(-max(grid.shape) // max_side_px)
        self._grid = grid.create_coarser_grid(self._stride)
        self._dates = dates
        date_indices = np.linspace(0, len(dates) - 1, min(len(dates), MAX_PANEL_COUNT)).round().astype(int).tolist()
        self._images = {index: np.full(self._grid.shape, -1, np.int16) for index in date_indices}

    @property
    def last_image(self) -> np.ndarray:
        return self._images[len(self._dates) - 1]

    def add_window(self, date_index: int, window: Window, classes: np.ndarray) -> None:
        if date_index in self._images:
            stride = self._stride
            target = tuple(slice(-(-part.start // stride), -(-part.stop // stride)) for part in window)
            source = tuple(slice(-part.start % stride, None, stride) for part in window)
            self._images[date_index][target] = classes[source]

    def write_figure(self, path: Path, metadata: RasterMetadata) -> None:
        if len(self._dates) == 1:
            title = ", ".join(filter(None, [metadata.title, self._dates[0]]))
            image = np.where(self._images[0] < 0, np.float32(np.nan), self._images[0])
            # Land cannot be told from cloud, so every cell without a class is drawn as having no data.
            write_png(path, self._grid, image, metadata._replace(title=title, water=np.ones(image.shape, bool)))
            return
        if len(self._images) < len(self._dates):
            metadata = metadata._replace(note=f"{metadata.note} {len(self._images)} of {len(self._dates):,} dates.")
        images_by_date = {self._dates[index]: image for index, image in self._images.items()}
        write_class_panels(path, self._grid, images_by_date, metadata)


@mpl.rc_context(MATPLOTLIB_STYLE)
def write_area_figure(path: Path, dates: Sequence[str], areas: np.ndarray, unit: str, metadata: RasterMetadata) -> None:
    """Plot `areas`, of shape (n_dates, n_classes), as a line for each class, and their total."""
    figure = Figure((9, 4.6), layout="constrained")
    axes = figure.add_subplot()
    try:
        times = np.array(dates, "datetime64[m]")
        locator = AutoDateLocator()
        axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    except ValueError:
        times = np.arange(len(dates)) + 1
        axes.set_xlabel("Band")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    marker = "o" if len(dates) <= 60 else ""
    lines = [
        axes.plot(times, class_areas, color=color, marker=marker, markersize=4)[0]
        for class_areas, color in zip(areas.T[:MAX_LEGEND_ROWS], metadata.colors or (), strict=False)
    ]
    labels = [*(metadata.classes or ())[: len(lines)], "all cells with data"]
    lines += axes.plot(times, areas.sum(axis=1), color="#5a6780", linestyle="--", linewidth=1)
    axes.set(title="Area of each class", ylabel=unit, ylim=(0, None))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axes.legend(lines, labels, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    with create_atomic_path(path) as temporary_path:
        figure.savefig(temporary_path, dpi=130, format="png")
