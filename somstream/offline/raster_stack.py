"""The layers of several variables on one grid, processed in windows so that memory does not depend on the grid."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from somstream.core.errors import InputError
from somstream.core.pipeline import ProgressCallback
from somstream.fields.grid import Grid
from somstream.files.rasters.layer import RasterLayer, Window, WindowReader
from somstream.files.tables.fill_values import is_fill_value
from somstream.offline.features import Feature
from somstream.offline.raster_inputs import LayersByName

_Result = TypeVar("_Result")

# The number of values in a window, over all variables, unless a file's blocks are larger.
_WINDOW_VALUE_COUNT = 2**20
# This bounds a single window too, and the thread count.
_MAX_VALUES_IN_PROGRESS = 2**24
_MIN_WINDOW_SIDE = 256
# Every fill value is negative or above this.
_MAX_PLAIN_VALUE = 1e30


class StackWindow(NamedTuple):
    """The cells of one window that have a value of every variable.

    Attributes
    ----------
    number : int
        The position of the window in the order of processing.
    is_complete : ndarray of shape (window rows, window columns)
    values : ndarray of shape (n_complete_cells, n_features)
        In the features' units. A feature without layers is NaN.
    """

    number: int
    date_index: int
    window: Window
    is_complete: np.ndarray
    values: np.ndarray


class RasterStack:
    """`dates` has a label for each date, or one label that may be empty. An undated layer applies to every date."""

    def __init__(self, layers_by_name: LayersByName, features: Sequence[Feature]) -> None:
        self.features = features
        self.variable_names = list(layers_by_name)
        self._layers_by_column = {
            column: layers_by_name[feature.name]
            for column, feature in enumerate(features)
            if feature.name in layers_by_name
        }
        self.column_indices = list(self._layers_by_column)
        all_layers = [layer for layers in layers_by_name.values() for layer in layers]
        self.grid = _find_common_grid(all_layers)
        self.dates = _find_common_dates(layers_by_name)
        self._conversions = {
            layer: features[column].require_conversion(layer.unit, str(layer))
            for column, layers in self._layers_by_column.items()
            for layer in layers
        }
        self._window_shape = _select_window_shape(all_layers, len(features))

    def map_windows(
        self, process_window: Callable[[StackWindow], _Result], progress: ProgressCallback
    ) -> Iterator[_Result]:
        """Read and process the windows on every core, and yield the results in order, one date after another."""
        row_ranges, column_ranges = map(_split_range, self.grid.shape, self._window_shape)
        windows = [(rows, columns) for rows in row_ranges for columns in column_ranges]
        task_count = len(self.dates) * len(windows)
        window_value_count = self._window_shape[0] * self._window_shape[1] * len(self.features)
        thread_count = int(np.clip(_MAX_VALUES_IN_PROGRESS // window_value_count, 1, _get_core_count()))

        def run_task(number: int) -> _Result:
            date_index, window_index = divmod(number, len(windows))
            return process_window(self._read_window(number, date_index, windows[window_index]))

        # `Executor.map` would submit every task at once, and retain the results that the caller has not yet taken.
        pending_results: deque[Future[_Result]] = deque()
        with ThreadPoolExecutor(thread_count) as executor:
            for number in range(task_count + thread_count):
                if number < task_count:
                    pending_results.append(executor.submit(run_task, number))
                if number >= thread_count:
                    yield pending_results.popleft().result()
                    progress((number - thread_count + 1) / task_count)

    def _read_window(self, number: int, date_index: int, window: Window) -> StackWindow:
        # The bands of one file are read together, since they may share compressed blocks.
        layers_by_reader: dict[WindowReader, dict[int, RasterLayer]] = defaultdict(dict)
        for column, layers in self._layers_by_column.items():
            layer = layers[date_index if len(layers) > 1 else 0]
            layers_by_reader[layer.reader][column] = layer
        images = {}
        is_complete = np.ones([part.stop - part.start for part in window], bool)
        for reader, layers_by_column in layers_by_reader.items():
            file_images = reader.read_window([layer.key for layer in layers_by_column.values()], window)
            for (column, layer), image in zip(layers_by_column.items(), file_images, strict=True):
                # Two reductions show that most images have no missing value, at a fraction of the cost of a mask.
                if not 0 <= image.min() <= image.max() < _MAX_PLAIN_VALUE:
                    is_complete &= np.isfinite(image) & ~is_fill_value(image)
                factor, offset = self._conversions[layer]
                images[column] = image if (factor, offset) == (1, 0) else image * np.float64(factor) + offset

        cell_count = np.count_nonzero(is_complete)
        values = np.empty((cell_count, len(self.features)), np.result_type(*images.values()))
        values[:, [column not in images for column in range(len(self.features))]] = np.nan
        for column, image in images.items():
            values[:, column] = image.ravel() if cell_count == image.size else image[is_complete]
        return StackWindow(number, date_index, window, is_complete, values)


def _get_core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _split_range(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def _select_window_shape(layers: Sequence[RasterLayer], feature_count: int) -> tuple[int, int]:
    """Return a shape that consists of whole blocks where memory allows, so that each block is decompressed once."""
    row_count, column_count = layers[0].grid.shape
    block_rows, block_columns = np.max([layer.block_shape for layer in layers], axis=0).tolist()
    width = min(block_columns * -(-_MIN_WINDOW_SIDE // block_columns), column_count)
    block_row_count = max(_WINDOW_VALUE_COUNT // (width * block_rows * feature_count), 1)
    if width < column_count:
        # Tiles are combined along a row, which keeps few tiles of the output incomplete.
        height = block_rows * -(-_MIN_WINDOW_SIDE // block_rows)
        width *= max(_WINDOW_VALUE_COUNT // (width * height * feature_count), 1)
    else:
        height = block_rows * block_row_count
    width = min(width, column_count)
    return min(height, row_count, max(_MAX_VALUES_IN_PROGRESS // (width * feature_count), 1)), width


def _find_common_grid(layers: Sequence[RasterLayer]) -> Grid:
    """Return the grid, with the first coordinate system that any layer declares."""
    grid = layers[0].grid
    for layer in layers[1:]:
        if difference := layer.grid.describe_difference(grid):
            raise InputError(
                f"{layer} is not on the grid of {layers[0]}: {difference}. "
                "Resample it to that grid, such as with gdalwarp."
            )
        grid = replace(grid, crs=grid.crs or layer.grid.crs)
    return grid


def _find_common_dates(layers_by_name: LayersByName) -> list[str]:
    dates_by_name = {name: [layer.date for layer in layers] for name, layers in layers_by_name.items()}
    longest_name = max(dates_by_name, key=lambda name: len(dates_by_name[name]))
    dates = dates_by_name[longest_name]
    if len(dates) == 1:
        distinct_dates = {date for (date,) in dates_by_name.values() if date}
        return list(distinct_dates) if len(distinct_dates) == 1 else [""]
    for name, other_dates in dates_by_name.items():
        if other_dates not in (dates, [""]):
            missing_date = next(date for date in dates if date not in other_dates)
            raise InputError(
                f'"{longest_name}" has a raster for {missing_date}, but "{name}" has none. '
                "Provide the same dates for every variable, or one undated raster for a constant variable."
            )
    return dates
