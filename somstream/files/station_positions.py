"""Read a table of station positions."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from somstream.core.errors import InputError
from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.column_roles import ColumnRole, find_columns_with_role
from somstream.files.tables.layout_detection import TableHeader
from somstream.files.tables.reader import read_table

# A station may have several rows if their positions agree to within this tolerance.
_DUPLICATE_TOLERANCE_DEGREES = 0.01
_EXPECTED_NAMES = ("station", "site", "lon", "longitude", "long", "lng", "lat", "latitude")
_FALLBACK_STATION_NAMES = ("id", "code", "name")
_TITLE_NAMES = ("name", "station name", "site name", "station nm", "description")


class StationEntry(NamedTuple):
    name: str
    lat: float
    lon: float


def is_station_table(header: TableHeader) -> bool:
    """Return whether `header` has a station, a latitude and a longitude."""
    has_position = all(
        find_columns_with_role(header.names, role) for role in (ColumnRole.LATITUDE, ColumnRole.LONGITUDE)
    )
    return has_position and bool(_find_station_columns(header))


def read_station_positions(
    path: Path, station_columns: Sequence[str], lon_column: str, lat_column: str
) -> dict[str, tuple[float, float]]:
    """Return (longitude, latitude) by station name. If a named column is absent, it is recognized by its role."""
    table = read_table(path, [*station_columns, lon_column, lat_column, *_EXPECTED_NAMES])
    stations = read_station_table(table, station_columns, lon_column, lat_column)
    return {station: (entry.lon, entry.lat) for station, entry in stations.items()}


def read_station_table(
    table: TableChunk, station_columns: Sequence[str] = ("station",), lon_column: str = "lon", lat_column: str = "lat"
) -> dict[str, StationEntry]:
    """Return the stations of `table` that have a position."""
    if table.rejected_rows:
        rejected_row = table.rejected_rows[0]
        raise InputError(f"{rejected_row.source}: {rejected_row.reason}")

    if not all(table.find_column(name) for name in station_columns):
        station_columns = _find_station_columns(table.header)[:1] or ["station"]
    stations = table.get_names(*station_columns)
    title_column = next(filter(None, map(table.find_column, _TITLE_NAMES)), None)
    titles = table.get_names(title_column) if title_column else stations
    longitudes = table.require_degrees(_select_column(table, lon_column, ColumnRole.LONGITUDE), "lon")
    latitudes = table.require_degrees(_select_column(table, lat_column, ColumnRole.LATITUDE), "lat")

    entries: dict[str, StationEntry] = {}
    for row, (station, lon, lat) in enumerate(zip(stations, longitudes.tolist(), latitudes.tolist(), strict=True)):
        if not station or np.isnan(lon) or np.isnan(lat):
            continue
        # Either order is accepted here, because the projection corrects swapped coordinates.
        if max(abs(lon), abs(lat)) > 360 or min(abs(lon), abs(lat)) > 90:
            raise InputError(
                f"{table.format_location(row)}: station {station} has lat={lat:g}, lon={lon:g}, which is out of "
                "range. Specify lat and lon in degrees."
            )
        entry = entries.setdefault(station, StationEntry("" if titles[row] == station else titles[row], lat, lon))
        if not np.allclose((entry.lon, entry.lat), (lon, lat), rtol=0, atol=_DUPLICATE_TOLERANCE_DEGREES):
            raise InputError(
                f"{table.format_location(row)}: station {station} is listed twice with different positions. "
                "Remove one of the rows."
            )
    if not entries:
        raise InputError(f"{table.source} contains no station positions. Add rows with station, lat and lon.")
    return entries


def _find_station_columns(header: TableHeader) -> list[str]:
    fallback_columns = filter(None, map(header.find_column, _FALLBACK_STATION_NAMES))
    return [*find_columns_with_role(header.names, ColumnRole.STATION), *fallback_columns]


def _select_column(table: TableChunk, name: str, role: ColumnRole) -> str:
    return table.find_column(name) or next(iter(find_columns_with_role(table.column_names, role)), name)
