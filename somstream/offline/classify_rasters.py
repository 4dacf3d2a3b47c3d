"""Classify every cell of a raster stack, and write the class raster, its legend and its figures."""

from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from somstream.core.errors import ConfigError
from somstream.core.pipeline import ProgressCallback
from somstream.files.atomic_write import open_atomic_write
from somstream.files.rasters.cell_areas import CellAreas
from somstream.files.rasters.layer import Window
from somstream.files.rasters.metadata import RasterMetadata
from somstream.files.rasters.window_writer import OutputLayout, open_window_writer
from somstream.files.tables.serializers import serialize_csv, serialize_csv_line
from somstream.offline.class_ranges import ClassRanges
from somstream.offline.raster_stack import RasterStack, StackWindow
from somstream.offline.reports.raster_figures import ClassPreview, write_area_figure
from somstream.offline.sample_classifier import SampleClassifier

_MAX_CLASS_COUNT = np.iinfo(np.int16).max
# The temporary arrays of this many cells fit in the processor's cache.
_CHUNK_CELL_COUNT = 2**15


class RasterSummary(NamedTuple):
    """`cell_counts` and `areas_km2` have the shape (n_dates, 1 + n_classes), with NODATA in the first column.

    `preview_image` holds the classes at the last date, subsampled to the size of a screen.
    """

    cell_counts: np.ndarray
    areas_km2: np.ndarray
    ranges: ClassRanges
    outlier_count: int
    preview_image: np.ndarray
    written_paths: list[Path]


class _WindowResult(NamedTuple):
    date_index: int
    window: Window
    classes: np.ndarray
    distances: np.ndarray | None
    cell_counts: np.ndarray
    areas_km2: np.ndarray
    ranges: ClassRanges
    outlier_count: int


def classify_rasters(
    classifier: SampleClassifier,
    stack: RasterStack,
    output_path: Path,
    distance_path: Path | None,
    progress: ProgressCallback,
) -> RasterSummary:
    """Write the classes to `output_path`, and the legend and the figures to files with the same stem.

    A cell that lacks any variable of the stack is NODATA.
    """
    class_count = len(classifier.class_names)
    if class_count > _MAX_CLASS_COUNT:
        raise ConfigError(f"The model has {class_count:,} classes; a class raster holds at most {_MAX_CLASS_COUNT:,}.")
    note = f"Classified by {', '.join(stack.variable_names)}."
    metadata = RasterMetadata("Classes", classes=classifier.class_names, colors=classifier.class_colors, note=note)
    cell_areas = CellAreas(stack.grid)
    preview = ClassPreview(stack.grid, stack.dates)
    cell_counts = np.zeros((len(stack.dates), class_count + 1), np.int64)
    areas_km2 = np.zeros(cell_counts.shape)
    ranges = ClassRanges(class_count, stack.column_indices)
    outlier_count = 0

    def classify_window(window: StackWindow) -> _WindowResult:
        return _classify_window(classifier, stack, window, cell_areas, should_keep_distances=distance_path is not None)

    with ExitStack() as outputs:
        layout = OutputLayout(stack.grid, stack.dates, metadata)
        write_classes = outputs.enter_context(open_window_writer(output_path, layout))
        if distance_path:
            distance_layout = layout._replace(metadata=RasterMetadata("Distance to the nearest neuron", note=note))
            write_distances = outputs.enter_context(open_window_writer(distance_path, distance_layout))
        for result in stack.map_windows(classify_window, progress):
            write_classes(result.date_index, result.window, result.classes)
            if result.distances is not None:
                write_distances(result.date_index, result.window, result.distances)
            preview.add_window(result.date_index, result.window, result.classes)
            cell_counts[result.date_index] += result.cell_counts
            areas_km2[result.date_index] += result.areas_km2
            ranges.add_ranges(result.ranges)
            outlier_count += result.outlier_count

    figure_path = output_path.with_suffix(".png")
    legend_path = output_path.with_name(f"{output_path.stem}-legend.csv")
    written_paths = [output_path, *filter(None, [distance_path]), legend_path, figure_path]
    _write_legend(legend_path, classifier.class_names, stack.dates, cell_counts[:, 1:], areas_km2[:, 1:])
    preview.write_figure(figure_path, metadata)
    if len(stack.dates) > 1:
        written_paths.append(output_path.with_name(f"{output_path.stem}-areas.png"))
        totals, unit = (areas_km2, "km²") if stack.grid.crs else (cell_counts, "cells")
        write_area_figure(written_paths[-1], stack.dates, totals[:, 1:], unit, metadata)
    return RasterSummary(cell_counts, areas_km2, ranges, outlier_count, preview.last_image, written_paths)


def _classify_window(
    classifier: SampleClassifier,
    stack: RasterStack,
    window: StackWindow,
    cell_areas: CellAreas,
    *,
    should_keep_distances: bool,
) -> _WindowResult:
    classes = np.empty(len(window.values), np.int16)
    distances = np.empty(len(window.values), np.float32)
    ranges = ClassRanges(len(classifier.class_names), stack.column_indices)
    for start in range(0, len(window.values), _CHUNK_CELL_COUNT):
        cells = slice(start, start + _CHUNK_CELL_COUNT)
        _, classes[cells], distances[cells] = classifier.classify_values(window.values[cells])
        ranges.add_samples(window.values[cells], classes[cells])
    class_image = _scatter_cells(classes, window.is_complete, -1)
    cell_counts, areas_km2 = cell_areas.sum_by_class(window.window, class_image, len(classifier.class_names))
    return _WindowResult(
        window.date_index,
        window.window,
        class_image,
        _scatter_cells(distances, window.is_complete, np.nan) if should_keep_distances else None,
        cell_counts,
        areas_km2,
        ranges,
        classifier.count_outliers(distances),
    )


def _scatter_cells(values: np.ndarray, cell_mask: np.ndarray, nodata: float) -> np.ndarray:
    """Return an image that has `values` in the cells of `cell_mask`, and `nodata` in the others."""
    if len(values) == cell_mask.size:
        return values.reshape(cell_mask.shape)
    image = np.full(cell_mask.shape, nodata, values.dtype)
    image[cell_mask] = values
    return image


def _write_legend(
    path: Path, class_names: list[str], dates: list[str], cell_counts: np.ndarray, areas_km2: np.ndarray
) -> None:
    date_indices, class_indices = np.indices(cell_counts.shape).reshape(2, -1)
    legend = {
        "value": class_indices,
        "map_class": np.array(class_names, object)[class_indices],
        "cells": cell_counts.ravel(),
        "date": np.array(dates, object)[date_indices],
        "area_km2": areas_km2.ravel().round(9),
    }
    with open_atomic_write(path) as file:
        file.write(serialize_csv_line(list(legend)) + serialize_csv(legend))
