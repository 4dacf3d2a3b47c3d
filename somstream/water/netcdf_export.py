"""Write water results as a CF time series: an indexed ragged array, appended one chunk at a time."""

from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from somstream.core.extras import import_extra
from somstream.core.table import Table, encode_categories, get_row_count
from somstream.water.cf_attributes import LATITUDE_ATTRIBUTES, LONGITUDE_ATTRIBUTES, build_column_attributes
from somstream.water.config.stream import WaterConfig
from somstream.water.station_positions import StationPositions

_ROWS_PER_STORAGE_CHUNK = 16_384
_CHARACTERS_PER_STORAGE_CHUNK = 16
_CACHE_BYTES_PER_VARIABLE = 2**20
# CF reserves `lat` and `lon` for the nominal position of a time series.
_VARIABLE_NAMES = {"station": "station_index", "lat": "precise_lat", "lon": "precise_lon"}
_COORDINATES = "time lat lon depth station_name"


def write_netcdf(
    path: Path, stream_name: str, config: WaterConfig, dtypes: Mapping[str, np.dtype], chunks: Iterable[Table]
) -> int:
    """Write the `chunks` of a results table with the columns of `dtypes`, and return the row count."""
    netcdf = import_extra("netCDF4", "formats", "Writing NetCDF")
    positions = StationPositions(config)
    index_by_station: dict[str, int] = {}
    row_count = 0
    with netcdf.Dataset(path, "w") as dataset:
        dataset.setncatts(
            {
                "Conventions": "CF-1.11",
                "featureType": "timeSeries",
                "title": f"Water quality results of {stream_name}",
                "history": f"Exported by somstream {version('somstream')}",
            }
        )
        dataset.createDimension("obs", None)
        attributes = build_column_attributes(config)
        variables = {
            name: _create_variable(dataset, name, dtype, attributes.get(name, {})) for name, dtype in dtypes.items()
        }
        for chunk in chunks:
            positions.add_chunk(chunk)
            stations, codes = encode_categories(chunk["station"])
            indices = [index_by_station.setdefault(station, len(index_by_station)) for station in stations]
            columns = chunk | {"station": np.array(indices, np.int32)[codes]}
            for name, variable in variables.items():
                _append_column(variable, row_count, columns[name])
            row_count += get_row_count(chunk)
        _write_stations(dataset, list(index_by_station), positions)
    return row_count


def _create_variable(dataset: Any, column_name: str, dtype: np.dtype, attributes: dict[str, Any]) -> Any:
    name = _VARIABLE_NAMES.get(column_name, column_name)
    options: dict[str, Any] = {"dimensions": ("obs",), "chunksizes": (_ROWS_PER_STORAGE_CHUNK,)}
    if column_name == "station":
        options["datatype"] = "i4"
        attributes = {"long_name": "index of the reading's station", "instance_dimension": "station"}
    elif dtype.kind == "M":
        # A float64 holds every microsecond within 285 years of 1970.
        options["datatype"] = "f8"
    elif dtype.kind == "O":
        # Characters compress, unlike variable-length strings. The second dimension grows to the longest text.
        options["datatype"] = "S1"
        options["dimensions"] += (dataset.createDimension(f"{name}_length", None),)
        options["chunksizes"] += (_CHARACTERS_PER_STORAGE_CHUNK,)
        attributes = attributes | {"_Encoding": "utf-8"}
    elif dtype.kind == "f":
        options |= {"datatype": dtype, "fill_value": np.nan}
    else:
        options |= {"datatype": "i1" if dtype.itemsize == 1 else "i4", "fill_value": -1}
    variable = dataset.createVariable(
        name, compression="zlib", complevel=1, chunk_cache=_CACHE_BYTES_PER_VARIABLE, **options
    )
    variable.set_auto_chartostring(False)
    variable.setncatts({"long_name": column_name.replace("_", " "), **attributes})
    if column_name not in ("time", "depth", *_VARIABLE_NAMES):
        variable.coordinates = _COORDINATES
    return variable


def _append_column(variable: Any, first_row: int, column: np.ndarray) -> None:
    rows = slice(first_row, first_row + len(column))
    if column.dtype.kind == "O":
        texts, codes = encode_categories(column)
        characters = _encode_characters(texts)[codes]
        variable[rows, : characters.shape[1]] = characters
    else:
        variable[rows] = column.view(np.int64) if column.dtype.kind == "M" else column


def _encode_characters(texts: list[str]) -> np.ndarray:
    """Return UTF-8 bytes of shape (texts, max_length), padded with zeros."""
    return np.array([text.encode() for text in texts], "S")[:, None].view("S1")


def _write_stations(dataset: Any, stations: list[str], positions: StationPositions) -> None:
    characters = _encode_characters(stations)
    dataset.createDimension("station", len(stations))
    dataset.createDimension("station_name_length", characters.shape[1])
    names = dataset.createVariable("station_name", "S1", ("station", "station_name_length"))
    names[:] = characters
    names.setncatts({"long_name": "station", "cf_role": "timeseries_id", "_Encoding": "utf-8"})
    lon, lat = positions.get_lon_lat(stations).T
    for name, degrees, attributes in (("lon", lon, LONGITUDE_ATTRIBUTES), ("lat", lat, LATITUDE_ATTRIBUTES)):
        variable = dataset.createVariable(name, "f8", ("station",), fill_value=np.nan)
        variable.setncatts({"long_name": f"station {attributes['standard_name']}", **attributes})
        variable[:] = degrees
