"""The CF conventions' axes, times and levels, as a NetCDF file or GDAL's GeoTIFF copy of one declares them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from somstream.core.errors import InputError
from somstream.core.extras import import_extra
from somstream.files.rasters.layer import split_date

# A coordinate variable is recognized by its name, `standard_name` or `units`, in lowercase and without underscores.
_AXES_BY_IDENTIFIER = {
    **dict.fromkeys(("lon", "longitude", "degreeseast", "degreeeast", "degreese", "degreee"), "lon"),
    **dict.fromkeys(("lat", "latitude", "degreesnorth", "degreenorth", "degreesn", "degreen"), "lat"),
    **dict.fromkeys(("x", "easting", "projectionxcoordinate"), "x"),
    **dict.fromkeys(("y", "northing", "projectionycoordinate"), "y"),
}


class Level(NamedTuple):
    """One position along a dimension that is not horizontal."""

    position: int
    date: str = ""
    name_suffix: str = ""


def import_netcdf4(path: Path) -> Any:
    return import_extra("netCDF4", "rasters", f"{path}: NetCDF")


def identify_axis(identifiers: Iterable[object]) -> str | None:
    """Return "lon", "lat", "x" or "y" for the first of a coordinate's `identifiers` that denotes one."""
    keys = (str(identifier).lower().replace("_", "") for identifier in identifiers)
    return next((_AXES_BY_IDENTIFIER[key] for key in keys if key in _AXES_BY_IDENTIFIER), None)


def describe_levels(path: Path, dimension_name: str, values: Sequence[Any], unit: str, calendar: str) -> list[Level]:
    """Return the date, or else the suffix of the variable's name, for each of a dimension's coordinate `values`."""
    if " since " in unit:
        try:
            times = import_netcdf4(path).num2date(values, unit, calendar or "standard")
            dates = [time.isoformat(timespec="minutes").removesuffix("T00:00") for time in times]
        except (ValueError, OverflowError, AttributeError) as error:
            raise InputError(f'{path}: "{dimension_name}" has invalid times in "{unit}": {error}') from None
        return [Level(index, date) for index, date in enumerate(dates)]
    if len(values) == 1 or dimension_name.lower() == "time":
        return [Level(index) for index in range(len(values))]
    return [
        Level(index, name_suffix=f"_{dimension_name}{value if isinstance(value, str) else format(value, 'g')}")
        for index, value in enumerate(values)
    ]


def label_layer(path: Path, variable_name: str, levels: Sequence[Level], coverage_start: str) -> tuple[str, str]:
    """Return a layer's name and date. Without a time dimension, the date is the file name's, or `coverage_start`."""
    file_date = split_date(path.stem)[0] or split_date(coverage_start[: len("YYYY-MM-DD")])[0]
    name = variable_name + "".join(level.name_suffix for level in levels)
    return name, next((level.date for level in levels if level.date), file_date)
