"""The `interpolate` subcommand: read points from a table, and write the interpolated raster."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import numpy as np

from somstream.core.errors import ConfigError, InputError, format_suggestions
from somstream.core.pipeline import ProgressCallback
from somstream.fields.interpolator import Interpolator, convert_to_log10, format_interpolation_summary
from somstream.fields.method_selection import MethodConstraints, MethodSelector
from somstream.fields.projection import (
    LON_LAT_CRS,
    is_near_grid,
    project_onto_grid,
    project_points,
    project_to_local_crs,
)
from somstream.fields.sites import MergedSites
from somstream.fields.water_mask import WaterMask, compute_default_max_distance
from somstream.files.rasters.io import write_raster
from somstream.files.rasters.masks import read_mask, select_metric_crs
from somstream.files.rasters.metadata import RasterMetadata
from somstream.files.tables.cell_parsing import clean_name, normalize_name
from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.column_roles import ColumnRole, find_columns_with_role, has_role
from somstream.files.tables.fill_values import is_fill_value
from somstream.files.tables.reader import read_table
from somstream.water.variables import KNOWN_VARIABLES

MAX_CELL_COUNT = 25_000_000
# The value of --crs for x and y in meters without a coordinate system.
LOCAL_METERS = "local"

_MAX_LISTED_REJECTIONS = 5
_MAX_SPAN_DEGREES = 60
_MAX_ABSOLUTE_VALUE = 1e30
_MAX_ABSOLUTE_COORDINATE = 1e9
# These help to find the header below a preamble.
_POSITION_COLUMN_NAMES = ("lon", "longitude", "lat", "latitude", "x", "y", "easting", "northing")
_KEY_COLUMN_NAMES = ("x", "y", "time", "date", "year", "index", "#", "column 1", "name", "id")
_KEY_ROLES = (ColumnRole.STATION, ColumnRole.LONGITUDE, ColumnRole.LATITUDE)
_PROJECTED_NAME_PATTERN = re.compile("easting|northing|utm", re.IGNORECASE)
# A column whose name starts with one of these words is interpolated in log space by default.
_CONCENTRATION_NAMES = {
    *(name for name, spec in KNOWN_VARIABLES.items() if spec.is_concentration),
    *("chla", "chlorophyll", "turbidity", "nitrate", "phosphate", "ammonium"),
}


class PointTable(NamedTuple):
    """The usable points of a table.

    Attributes
    ----------
    row_indices : ndarray of shape (n_points,)
        Each point's row in `table`.
    xy : ndarray of shape (n_points, 2)
        Positions in `crs`, which is None if unknown.
    values : ndarray of shape (n_points,)
        NaN where a row has no value. Such a row still extends the grid, so that all variables of a table share one.
    notes : list of str
        Messages for the user. `interpolate_points` appends to them.
    """

    table: TableChunk
    row_indices: np.ndarray
    xy: np.ndarray
    crs: str | None
    values: np.ndarray
    value_column: str
    notes: list[str]


class InterpolationOptions(NamedTuple):
    """The options of `interpolate`. A value of None is derived from the data."""

    mask_path: Path | None = None
    cell_size_m: float | None = None
    max_distance_m: float | None = None
    use_log: bool | None = None
    constraints: MethodConstraints = MethodConstraints()

    def validate_values(self) -> "InterpolationOptions":
        """Return the options with validated `constraints`. Raise `ConfigError` for an invalid value."""
        distances_m = {
            "--cell-m": self.cell_size_m,
            "--reach-m": self.max_distance_m,
            "--width-m": self.constraints.width,
        }
        for option_name, distance_m in distances_m.items():
            if distance_m is not None and not 1e-6 < distance_m < 1e9:
                raise ConfigError(f"{option_name} is {distance_m:g}; expected a distance in meters, above 0.")
        return self._replace(constraints=self.constraints.validate_values())


def read_points(
    path: Path,
    value_column: str | None,
    x_column: str | None,
    y_column: str | None,
    conditions: Sequence[str],
    crs: str | None,
    progress: ProgressCallback | None = None,
) -> PointTable:
    """Read the rows that have a position and a value, and that match every COLUMN=PATTERN in `conditions`.

    A column given as None is detected by its name.
    """
    requested_columns = [name for name in (value_column, x_column, y_column) if name]
    table = read_table(path, [*requested_columns, *_POSITION_COLUMN_NAMES], progress)
    notes = [f"Skipped {row.source}: {row.reason}." for row in table.rejected_rows[:_MAX_LISTED_REJECTIONS]]
    if len(table.rejected_rows) > _MAX_LISTED_REJECTIONS:
        notes.append(f"Skipped {len(table.rejected_rows) - _MAX_LISTED_REJECTIONS:,} more rows.")
    x_column = _find_coordinate_column(table, x_column, ColumnRole.LONGITUDE, "x", crs)
    y_column = _find_coordinate_column(table, y_column, ColumnRole.LATITUDE, "y", crs)
    if x_column is None or y_column is None:
        raise ConfigError(
            f"{path} has no columns lon and lat, or x and y. Specify them with --x and --y."
            f"{format_suggestions('', table.column_names)}"
        )
    if value_column:
        value_column = table.require_column(value_column)
    else:
        value_column = _detect_value_column(table, path, {x_column, y_column})

    xy = np.column_stack([table.require_degrees(x_column, "lon"), table.require_degrees(y_column, "lat")])
    values = table.require_numbers(value_column)
    is_selected = _match_conditions(table, conditions)
    has_position = is_selected & (np.abs(xy) <= _MAX_ABSOLUTE_COORDINATE).all(axis=1) & ~is_fill_value(xy).any(axis=1)
    is_usable = is_selected & ~np.isnan(values + xy.sum(axis=1)) & ~is_fill_value(values)
    if not is_usable.any():
        subject = "no row that matches --where" if conditions else "no row"
        raise InputError(f'{path}: {subject} has a position and a value of "{value_column}".')
    if incomplete_count := np.count_nonzero(is_selected & ~is_usable):
        notes.append(f"Left out {incomplete_count:,} of {is_selected.sum():,} rows with a missing position or value.")
    is_too_large = (np.abs(values) > _MAX_ABSOLUTE_VALUE) | (np.abs(xy).max(axis=1) > _MAX_ABSOLUTE_COORDINATE)
    if len(invalid_rows := np.flatnonzero(is_usable & is_too_large)):
        raise InputError(
            f"{table.format_location(invalid_rows[0])}: the value exceeds {_MAX_ABSOLUTE_VALUE:g}, or a coordinate "
            f"exceeds {_MAX_ABSOLUTE_COORDINATE:g}. Leave the cell empty if it is missing."
        )
    if not crs and has_role(x_column, ColumnRole.LONGITUDE) and not _PROJECTED_NAME_PATTERN.search(x_column):
        crs = LON_LAT_CRS
    row_indices = np.flatnonzero(is_usable | has_position)
    values = np.where(is_usable, values, np.nan)[row_indices]
    return PointTable(table, row_indices, xy[row_indices], crs, values, value_column, notes)


def _find_coordinate_column(
    table: TableChunk, requested_name: str | None, role: ColumnRole, axis_name: str, crs: str | None
) -> str | None:
    """Return the requested column, or detect one. Degrees take priority unless `crs` is given."""
    if requested_name:
        return table.require_column(requested_name)
    role_columns = find_columns_with_role(table.column_names, role)
    projected_columns = [table.find_column(axis_name), *filter(_PROJECTED_NAME_PATTERN.search, role_columns)]
    candidates = [*projected_columns, *role_columns] if crs else [*role_columns, *projected_columns]
    return next(filter(None, candidates), None)


def _detect_value_column(table: TableChunk, path: Path, coordinate_columns: set[str]) -> str:
    """Return the only column that can hold the values, preferring numeric columns."""
    excluded_columns = {*coordinate_columns, *map(table.find_column, _KEY_COLUMN_NAMES)}
    excluded_columns |= {name for role in _KEY_ROLES for name in find_columns_with_role(table.column_names, role)}
    candidates = [name for name in table.column_names if name not in excluded_columns]
    candidates = [name for name in candidates if table.is_numeric(name)] or candidates
    if len(candidates) != 1:
        suggestions = format_suggestions("", candidates or table.column_names)
        raise ConfigError(f"{path}: name the column to map with --value.{suggestions}")
    return candidates[0]


def _match_conditions(table: TableChunk, conditions: Sequence[str]) -> np.ndarray:
    """Return a mask of the rows that match every --where condition."""
    row_mask = np.ones(len(table), bool)
    for condition in conditions:
        column_name, separator, pattern = condition.partition("=")
        if not separator:
            raise ConfigError(f'--where "{condition}": expected COLUMN=TEXT, as in date=2021-04-*.')
        cells = table.get_names(table.require_column(column_name.strip()))
        # Escape "[", which fnmatch would read as the start of a character class.
        glob_pattern = normalize_name(clean_name(pattern)).replace("[", "[[]")
        distinct_cells = dict.fromkeys(cells)
        matching_cells = {cell for cell in distinct_cells if fnmatchcase(normalize_name(cell), glob_pattern)}
        if not matching_cells:
            raise ConfigError(f'--where "{condition}" fits no row.{format_suggestions(pattern, distinct_cells)}')
        row_mask &= [cell in matching_cells for cell in cells]
    return row_mask


def interpolate_points(
    points: PointTable,
    options: InterpolationOptions,
    output_paths: Sequence[Path],
    uncertainty_path: Path | None,
    progress: ProgressCallback | None = None,
) -> str:
    """Write the field to each of `output_paths`, and its standard error to `uncertainty_path`.

    Return a sentence that describes the selected method and its error.
    """
    mask = read_mask(options.mask_path, options.cell_size_m, None, MAX_CELL_COUNT) if options.mask_path else None
    xy, crs = _project_to_meters(points, mask)
    is_valid = _validate_positions(points, xy, options.mask_path)
    has_value = is_valid & ~np.isnan(points.values)
    sites = MergedSites(xy[has_value])
    values = points.values[has_value]
    use_log = _is_concentration(points.value_column) if options.use_log is None else options.use_log
    if len(sites.xy) < len(values):
        points.notes.append(f"{len(values):,} rows are at {len(sites.xy):,} positions; each position uses its mean.")
    site_means = sites.compute_site_means(values)
    if use_log:
        if nonpositive_count := np.count_nonzero(site_means <= 0):
            points.notes.append(
                f"Values of 0 or less, replaced by half the smallest positive one: {nonpositive_count:,}."
            )
        site_means = convert_to_log10(site_means)
    interpolator = Interpolator(sites.xy, site_means, MethodSelector(options.constraints))

    default_distance_m = compute_default_max_distance(sites.xy, has_mask=mask is not None)
    if mask is None:
        all_sites_xy = MergedSites(xy[is_valid]).xy
        margin_m = compute_default_max_distance(all_sites_xy, has_mask=False) / 2
        mask = WaterMask.create_around_points(all_sites_xy, margin_m, options.cell_size_m, crs, MAX_CELL_COUNT)
    max_distance_m = options.max_distance_m or default_distance_m
    cell_mask = mask.water & mask.grid.find_cells_near(sites.xy, max_distance_m)
    if not cell_mask.any():
        raise InputError(
            f"No cell is within {max_distance_m:g} m of a station. Check the positions, or increase --reach-m."
        )
    cells_xy = mask.grid.compute_cell_centers(cell_mask)
    image = np.full(cell_mask.shape, np.nan, np.float32)
    image[cell_mask] = interpolator.predict_values(cells_xy, progress)
    if use_log:
        image = 10 ** image.clip(float(site_means.min()), float(site_means.max()))
    elif values.min() >= 0:
        image = np.maximum(image, 0)

    unit = points.table.get_unit(points.value_column)
    summary = format_interpolation_summary(interpolator, unit, log=use_log)
    metadata = RasterMetadata(points.value_column, unit, use_log, None, summary, sites.xy, mask.water)
    grid = replace(mask.grid, crs=crs)
    for path in output_paths:
        write_raster(path, grid, image, metadata)
    if uncertainty_path:
        errors = interpolator.compute_standard_error(cells_xy, progress)
        image[cell_mask] = 10 ** np.minimum(errors, 6) if use_log else errors
        error_title = f"standard error of {points.value_column}"
        error_metadata = metadata._replace(title=error_title, unit="factor" if use_log else unit)
        write_raster(uncertainty_path, grid, image, error_metadata)
    return summary


def _is_concentration(column_name: str) -> bool:
    first_word = re.split(r"[\W_]", column_name.lower())[0]
    return first_word in _CONCENTRATION_NAMES


def _validate_positions(points: PointTable, projected_xy: np.ndarray, mask_path: Path | None) -> np.ndarray:
    """Return a mask of the points that are not outliers, and add a note on the others."""
    is_valid = ~np.isnan(projected_xy[:, 0])
    reference = f"the mask {mask_path}" if mask_path else "the others"
    if np.isnan(points.values[is_valid]).all():
        raise InputError(f"Every position is far from {reference}. Check --x and --y, and pass --crs if required.")
    if outlier_count := np.count_nonzero(~is_valid):
        location = points.table.format_location(points.row_indices[is_valid.argmin()])
        points.notes.append(f"Left out positions far from {reference}: {outlier_count:,}, the first at {location}.")
    return is_valid


def _project_to_meters(points: PointTable, mask: WaterMask | None) -> tuple[np.ndarray, str | None]:
    """Return the positions in meters, with NaN for outliers, and their coordinate system."""
    xy = points.xy
    source_crs = points.crs
    target_crs = mask.grid.crs if mask else None
    # Coordinates without a CRS are taken as degrees if they are small enough and do not fall near the mask.
    if source_crs is None and mask and target_crs and np.abs(xy).max() <= 360 and not is_near_grid(mask.grid, xy).any():
        source_crs = LON_LAT_CRS
    if source_crs is None and mask is None and _is_plausibly_degrees(xy):
        raise ConfigError(
            f"{points.table.source}: the positions may be degrees or meters: they span {np.ptp(xy[:, 0]):.3g} by "
            f"{np.ptp(xy[:, 1]):.3g} units near ({xy[0, 0]:g}, {xy[0, 1]:g}). Pass --crs EPSG:4326 for longitude and "
            f"latitude, or --crs {LOCAL_METERS} for meters on a local grid."
        )
    if source_crs == LOCAL_METERS:
        source_crs = None
    if source_crs == LON_LAT_CRS:
        return _project_degrees(points, mask)
    if source_crs:
        metric_crs = select_metric_crs(source_crs, (*xy.min(axis=0), *xy.max(axis=0)), "--crs")
        target_crs = target_crs or (source_crs if mask else metric_crs)
        if target_crs != source_crs:
            xy = project_points(xy, source_crs, target_crs)
    if mask:
        xy = np.where(is_near_grid(mask.grid, xy)[:, None], xy, np.nan)
    return xy, target_crs


def _is_plausibly_degrees(xy: np.ndarray) -> bool:
    """Return whether the points are valid longitudes and latitudes, in either order, that span no more than a sea."""
    smaller_magnitude, larger_magnitude = np.sort(np.abs(xy).max(axis=0))
    return bool(larger_magnitude <= 360 and smaller_magnitude <= 90 and np.ptp(xy, axis=0).max() <= _MAX_SPAN_DEGREES)


def _project_degrees(points: PointTable, mask: WaterMask | None) -> tuple[np.ndarray, str | None]:
    magnitudes = np.abs(points.xy)
    invalid_rows = points.row_indices[(magnitudes.max(axis=1) > 360) | (magnitudes.min(axis=1) > 90)]
    if len(invalid_rows):
        location = points.table.format_location(invalid_rows[0])
        raise InputError(f"{location}: the position is not in degrees. Correct it, or pass --crs.")
    if mask and not mask.grid.crs:
        raise ConfigError(
            "--mask has no coordinate system, so positions in degrees cannot be projected onto it. Add its .prj file."
        )
    projected = project_onto_grid(mask.grid, points.xy) if mask else project_to_local_crs(points.xy)
    if swapped_count := np.count_nonzero(projected.is_swapped):
        points.notes.append(f"Latitude and longitude look swapped, and were exchanged: {swapped_count:,} rows.")
    return projected.xy, projected.crs
