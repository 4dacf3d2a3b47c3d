"""Read the gridded variables of a NetCDF file as layers, by the CF conventions.

netCDF4 applies `_FillValue`, `missing_value`, the valid range, `scale_factor` and `add_offset`.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from somstream.core.errors import InputError
from somstream.fields.grid import Grid
from somstream.fields.projection import LON_LAT_CRS
from somstream.files.rasters.cf_conventions import Level, describe_levels, identify_axis, import_netcdf4, label_layer
from somstream.files.rasters.geotiff import SWATH_REMEDY
from somstream.files.rasters.layer import RasterLayer, Window, reverse_range

NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf")
# The NetCDF and HDF5 libraries are not thread-safe, even for different files.
NETCDF_LOCK = threading.RLock()

_MAX_SPACING_ERROR_CELLS = 0.02
# Published grids have cell sizes and edges such as 1/12° or 1/3600°.
_MAX_ROUND_DENOMINATOR = 3600


class _Axis(NamedTuple):
    """An evenly spaced coordinate. `lower_edge` is the outer edge of the cell with the lowest coordinate."""

    dimension: str
    lower_edge: float
    step: float
    size: int
    is_descending: bool


def list_netcdf_layers(path: Path) -> list[RasterLayer]:
    """Return a layer for each time of each variable that has both horizontal dimensions.

    Each level of a further dimension is a variable of its own, named like `temp_depth5`.
    """
    layers = []
    with _open_dataset(path) as dataset:
        coverage_start = str(getattr(dataset, "time_coverage_start", ""))
        variables = list(_iter_variables(dataset))
        for variable in variables:
            layers += _list_variable_layers(path, variable, coverage_start)
        if layers:
            return layers
        if any(variable.ndim > 1 and _identify_axis(variable) == "lat" for variable in variables):
            raise InputError(f"{path} is a swath or a curvilinear grid: its latitude is 2-dimensional. {SWATH_REMEDY}")
    raise InputError(f"{path} has no variable with dimensions of latitude and longitude, or of y and x.")


@contextmanager
def _open_dataset(path: Path) -> Iterator[Any]:
    netcdf4 = import_netcdf4(path)
    try:
        with NETCDF_LOCK, netcdf4.Dataset(path.absolute()) as dataset:
            yield dataset
    except (OSError, RuntimeError) as error:
        raise InputError(f"cannot read {path} as NetCDF: {getattr(error, 'strerror', error)}") from error


def _iter_variables(group: Any) -> Iterator[Any]:
    yield from group.variables.values()
    for subgroup in group.groups.values():
        yield from _iter_variables(subgroup)


def _identify_axis(coordinate: Any) -> str | None:
    identifiers = (getattr(coordinate, "units", ""), getattr(coordinate, "standard_name", ""), coordinate.name)
    return identify_axis(identifiers)


def _find_coordinate(dimension: Any) -> Any:
    """Return the variable that holds the coordinates of `dimension`, or None."""
    variables = dimension.group().variables
    candidates = [variable for variable in variables.values() if variable.dimensions == (dimension.name,)]
    named_candidates = [variable for variable in candidates if variable.name == dimension.name]
    return next(iter(named_candidates or filter(_identify_axis, candidates)), None)


def _list_variable_layers(path: Path, variable: Any, coverage_start: str) -> list[RasterLayer]:
    coordinates = {dimension.name: _find_coordinate(dimension) for dimension in variable.get_dims()}
    by_axis = {_identify_axis(coordinate): coordinate for coordinate in coordinates.values() if coordinate is not None}
    is_geographic = {"lon", "lat"} <= by_axis.keys()
    x_coordinate, y_coordinate = map(by_axis.get, ("lon", "lat") if is_geographic else ("x", "y"))
    if x_coordinate is None or y_coordinate is None or np.dtype(variable.dtype).kind not in "fiu":
        return []
    x_axis = _read_axis(path, x_coordinate)
    y_axis = _read_axis(path, y_coordinate)
    column_shift = 0
    if is_geographic:
        x_axis, column_shift = _wrap_longitudes(x_axis)
    crs = _read_crs(path, variable) or (LON_LAT_CRS if is_geographic else None)
    north = y_axis.lower_edge + y_axis.size * y_axis.step
    grid = Grid((y_axis.size, x_axis.size), x_axis.lower_edge, north, (x_axis.step, y_axis.step), crs)
    reader = _NetcdfReader(path, x_axis, y_axis, column_shift)

    chunking = variable.chunking()
    block_shape = (1, x_axis.size)
    if isinstance(chunking, list):
        chunk_sizes = dict(zip(variable.dimensions, chunking, strict=True))
        block_shape = (chunk_sizes[y_axis.dimension], chunk_sizes[x_axis.dimension])

    other_dimensions = [item for item in variable.get_dims() if item.name not in (x_axis.dimension, y_axis.dimension)]
    level_lists = [_describe_levels(path, dimension, coordinates[dimension.name]) for dimension in other_dimensions]
    variable_path = f"{variable.group().path.rstrip('/')}/{variable.name}"
    unit = str(getattr(variable, "units", ""))
    layers = []
    for levels in product(*level_lists):
        name, date = label_layer(path, variable.name, levels, coverage_start)
        key = (variable_path, tuple(level.position for level in levels))
        layers.append(RasterLayer(path, grid, reader, key, block_shape, name=name, unit=unit, date=date))
    return layers


def _describe_levels(path: Path, dimension: Any, coordinate: Any) -> list[Level]:
    values = range(1, dimension.size + 1) if coordinate is None else coordinate[:]
    unit = str(getattr(coordinate, "units", ""))
    return describe_levels(path, dimension.name, values, unit, getattr(coordinate, "calendar", ""))


def _read_axis(path: Path, coordinate: Any) -> _Axis:
    # Some files declare a valid range that excludes their own coordinates.
    coordinate.set_auto_mask(False)
    centers = np.asarray(coordinate[:], np.float64)
    if _identify_axis(coordinate) == "lon":
        centers = np.unwrap(centers, period=360)
    if getattr(coordinate, "units", "") == "km":
        centers = centers * 1000
    if len(centers) < 2:
        raise InputError(f'{path}: "{coordinate.name}" has fewer than two values, so the cell size is unknown.')
    step = abs(centers[-1] - centers[0]) / (len(centers) - 1)
    rounding_error = 2 * float(np.spacing(np.abs(centers).max().astype(np.promote_types(coordinate.dtype, "f"))))
    spacing_error = np.abs(centers - np.linspace(centers[0], centers[-1], len(centers))).max()
    if not (step > 0 and spacing_error <= _MAX_SPACING_ERROR_CELLS * step + rounding_error):
        steps = np.abs(np.diff(centers))
        raise InputError(
            f'{path}: "{coordinate.name}" is not evenly spaced: its steps range from {steps.min():g} to '
            f"{steps.max():g}. Resample it to a regular grid, such as with cdo remapbil."
        )
    step = _round_to_fraction(step, rounding_error / len(centers))
    lower_edge = _round_to_fraction(centers.min() - step / 2, rounding_error, _MAX_ROUND_DENOMINATOR // 100)
    return _Axis(coordinate.dimensions[0], lower_edge, step, len(centers), bool(centers[-1] < centers[0]))


def _round_to_fraction(value: float, tolerance: float, max_denominator: int = _MAX_ROUND_DENOMINATOR) -> float:
    """Return a simple fraction within `tolerance` of `value`, to undo float32 rounding, or else `value`."""
    fraction = float(Fraction(value).limit_denominator(max_denominator))
    return fraction if abs(fraction - value) <= tolerance else float(value)


def _wrap_longitudes(axis: _Axis) -> tuple[_Axis, int]:
    """Return the axis within ±180° where it stays contiguous, and the file's column that becomes the first."""
    if axis.lower_edge + axis.step / 2 >= 180:
        return axis._replace(lower_edge=axis.lower_edge - 360), 0
    is_global = abs(axis.size * axis.step - 360) < axis.step / 2
    column_shift = int(np.ceil((180 - axis.lower_edge) / axis.step - 0.5 - 1e-6))
    if is_global and column_shift < axis.size:
        return axis._replace(lower_edge=axis.lower_edge + column_shift * axis.step - 360), column_shift
    return axis, 0


def _read_crs(path: Path, variable: Any) -> str | None:
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    mapping = variable.group().variables.get(str(getattr(variable, "grid_mapping", "")))
    if mapping is None:
        return None
    try:
        return CRS.from_cf(mapping.__dict__).to_string()
    except (CRSError, KeyError) as error:
        raise InputError(f'{path}: the grid mapping "{mapping.name}" is not a coordinate system: {error}') from None


@dataclass(frozen=True)
class _NetcdfReader:
    path: Path
    x_axis: _Axis
    y_axis: _Axis
    column_shift: int

    def read_window(self, keys: Sequence[tuple[str, tuple[int, ...]]], window: Window) -> Sequence[np.ndarray]:
        rows, columns = window
        column_count = self.x_axis.size
        start = (columns.start + self.column_shift) % column_count
        stop = start + columns.stop - columns.start
        # A window that crosses the file's last longitude continues at its first.
        column_ranges = [slice(start, min(stop, column_count))]
        if stop > column_count:
            column_ranges.append(slice(0, stop - column_count))
        with _open_dataset(self.path) as dataset:
            return [
                np.hstack([self._read_block(dataset[name], levels, rows, part) for part in column_ranges])
                for name, levels in keys
            ]

    def _read_block(self, variable: Any, levels: tuple[int, ...], rows: slice, columns: slice) -> np.ndarray:
        is_south_up = not self.y_axis.is_descending
        is_mirrored = self.x_axis.is_descending
        slices = {
            self.y_axis.dimension: reverse_range(rows, self.y_axis.size) if is_south_up else rows,
            self.x_axis.dimension: reverse_range(columns, self.x_axis.size) if is_mirrored else columns,
        }
        level_indices = iter(levels)
        values = variable[
            tuple(slices[name] if name in slices else next(level_indices) for name in variable.dimensions)
        ]
        image = np.ma.filled(values.astype(np.promote_types(values.dtype, np.float32), copy=False), np.nan)
        if variable.dimensions.index(self.x_axis.dimension) < variable.dimensions.index(self.y_axis.dimension):
            image = image.T
        return image[:: -1 if is_south_up else 1, :: -1 if is_mirrored else 1]
