"""Read CF NetCDF, Parquet and Sea-Bird `.cnv` files as lines of CSV, each through its own library.

Every source has a header and a row of units. The libraries are in the extra `formats`.
"""

import io
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from somstream.core.errors import InputError
from somstream.core.extras import import_extra
from somstream.files.tables.line_source import ESTIMATED_CHARACTERS_PER_CELL, LineSource, format_csv_line
from somstream.files.tables.unit_parsing import normalize_unit

_ROWS_PER_BATCH = 10_000
_MODULES_BY_FORMAT = {
    "Parquet": ("pyarrow",),
    "NetCDF": ("pyarrow", "xarray", "netCDF4"),
    "Sea-Bird": ("pyarrow", "seabirdscientific"),
}
_COLUMNS_BY_CF_ROLE = {"timeseries_id": "station", "trajectory_id": "platform"}
_COLUMNS_BY_STANDARD_NAME = {"time": "time", "latitude": "lat", "longitude": "lon", "depth": "depth"}
# The epoch of each of Sea-Bird's time columns, which count seconds. None is the file's start time.
_SEABIRD_EPOCHS = {"timeY": "1970-01-01", "timeK": "2000-01-01", "timeQ": "2000-01-01", "timeS": None}
_SEABIRD_POSITION_PATTERN = re.compile(r"^\* NMEA (Latitude|Longitude) = (.+?)\s*$", re.MULTILINE)
_SEABIRD_STATION_PATTERN = re.compile(r"^\*\* ?(Station)\b[\w ]*[:=] *(\S.*?)\s*$", re.MULTILINE | re.IGNORECASE)

# The units by column name, the row count, and a function that yields the rows as Arrow batches or dicts of arrays.
_Table = tuple[dict[str, str], int, Callable[[], Iterator[Any]]]


def open_scientific_table(
    format_name: str, location: str, open_bytes: Callable[[], AbstractContextManager[IO[bytes]]]
) -> LineSource:
    """Return the table of the file at `location`, which may be compressed or a member of an archive."""
    for module_name in _MODULES_BY_FORMAT[format_name]:
        import_extra(module_name, "formats", f"Reading {location}, a {format_name} file,")
    # The libraries need a plain file, and Sea-Bird's also needs valid UTF-8.
    directory = Path(tempfile.mkdtemp(prefix="somstream-"))
    path = directory / "table"
    iter_lines = None
    try:
        with open_bytes() as file, path.open("wb") as copy:
            if format_name == "Sea-Bird":
                copy.write(file.read().decode("latin-1").encode("ascii", "replace"))
            else:
                shutil.copyfileobj(file, copy)
        open_table = {"Parquet": _open_parquet, "NetCDF": _open_netcdf, "Sea-Bird": _open_seabird}[format_name]
        units, row_count, iter_batches = open_table(path)
        iter_lines = partial(_iter_lines, location, units, iter_batches)
    except (OSError, ValueError, KeyError, IndexError) as error:
        raise InputError(f"cannot read {location} as {format_name}: {error}. Export the table as CSV.") from error
    finally:
        if iter_lines:
            weakref.finalize(iter_lines, shutil.rmtree, directory, ignore_errors=True)
        else:
            shutil.rmtree(directory, ignore_errors=True)
    return LineSource(None, iter_lines, row_count * len(units) * ESTIMATED_CHARACTERS_PER_CELL, has_fixed_layout=True)


def _iter_lines(location: str, units: dict[str, str], iter_batches: Callable[[], Iterator[Any]]) -> Iterator[str]:
    import pyarrow
    import pyarrow.csv

    yield format_csv_line(units)
    yield format_csv_line(units.values())
    try:
        for batch in iter_batches():
            if isinstance(batch, dict):
                batch = pyarrow.table({name: pyarrow.array(cells, from_pandas=True) for name, cells in batch.items()})
            text = io.BytesIO()
            pyarrow.csv.write_csv(batch, text, pyarrow.csv.WriteOptions(include_header=False))
            yield from io.StringIO(text.getvalue().decode(errors="replace"))
    except (pyarrow.ArrowException, OSError, RuntimeError) as error:
        raise InputError(f"cannot read {location}: {error}. Export the table as CSV.") from error


def _open_parquet(path: Path) -> _Table:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    fields = [field for field in file.schema_arrow if not pyarrow.types.is_nested(field.type)]
    fields = [field for field in fields if "binary" not in str(field.type)]
    units = {field.name: (field.metadata or {}).get(b"units", b"").decode() for field in fields}
    return units, file.metadata.num_rows, partial(file.iter_batches, _ROWS_PER_BATCH, columns=list(units))


def _open_netcdf(path: Path) -> _Table:
    """Flatten a discrete sampling geometry: orthogonal, incomplete, contiguous ragged or indexed ragged."""
    import xarray

    dataset = xarray.open_dataset(path, decode_timedelta=False, cache=False)
    variables: dict[Any, Any] = dict(dataset.variables)
    time_names = [name for name, variable in variables.items() if variable.dtype.kind == "M" and variable.ndim < 3]
    if not time_names:
        raise ValueError("it has no time variable with CF units and a standard calendar")

    # A ragged array maps each index of a child dimension to an index of its parent dimension.
    parents = {}
    for name, variable in list(variables.items()):
        if parent := variable.attrs.get("instance_dimension"):
            parents[variable.dims[0], parent] = partial(_read_indices, variables.pop(name))
        elif child := variable.attrs.get("sample_dimension"):
            row_ends = np.cumsum(np.nan_to_num(variables.pop(name).values))
            parents[child, variable.dims[0]] = partial(np.searchsorted, row_ends, side="right")
    bounds_names = {variable.attrs.get("bounds") for variable in variables.values()}
    variables = {name: variable for name, variable in variables.items() if name not in bounds_names}
    children = {child for child, _ in parents} - {parent for _, parent in parents}
    largest_variable = max(variables.values(), key=lambda item: (bool(children & set(item.dims)), item.size, item.ndim))
    dimensions = largest_variable.dims
    if sum(dataset.sizes[name] > 1 and str(name).lower().startswith(("lat", "lon")) for name in dimensions) > 1:
        raise ValueError("it is a grid, not a time series or a profile")

    def locate_rows(rows: np.ndarray) -> dict[Any, np.ndarray]:
        indices = dict(zip(dimensions, np.unravel_index(rows, largest_variable.shape), strict=True))
        for _ in parents:  # A profile's station is the parent of a parent.
            indices |= {parent: find(indices[child]) for (child, parent), find in parents.items() if child in indices}
        return {name: np.zeros(len(rows), int) for name, size in dataset.sizes.items() if size == 1} | indices

    row_dimensions = set(locate_rows(np.arange(0)))
    variables = {name: variable for name, variable in variables.items() if set(variable.dims) <= row_dimensions}
    columns = _assign_netcdf_names(variables)

    def iter_batches() -> Iterator[dict[str, np.ndarray]]:
        for start in range(0, largest_variable.size, _ROWS_PER_BATCH):
            rows = np.arange(start, min(start + _ROWS_PER_BATCH, largest_variable.size))
            indices = locate_rows(rows)
            yield {column: _read_cells(variable, indices, len(rows)) for column, variable in columns.items()}

    units = {
        column: "UTC" if variable.dtype.kind == "M" else _get_netcdf_unit(variable.attrs)
        for column, variable in columns.items()
    }
    return units, largest_variable.size, iter_batches


def _get_netcdf_unit(attributes: dict[str, Any]) -> str:
    """CF units cannot state a speciation or NTU, so a writer may keep the unit in `original_units`."""
    unit = str(attributes.get("units", ""))
    original_unit = str(attributes.get("original_units", ""))
    is_same_unit = (normalize_unit(original_unit) or "").partition(" as ")[0] == normalize_unit(unit)
    return original_unit if original_unit and (is_same_unit or normalize_unit(unit) in ("", "psu", None)) else unit


def _assign_netcdf_names(variables: dict[Any, Any]) -> dict[str, Any]:
    """Name each coordinate by its CF role. Any other variable keeps its name, followed by its standard name."""
    columns = {}
    # A position of each row takes precedence over its station's nominal one.
    variables = {name: variable for name, variable in variables.items() if f"precise_{name}" not in variables}
    for name, variable in variables.items():
        standard_name = str(variable.attrs.get("standard_name", ""))
        role = _COLUMNS_BY_CF_ROLE.get(variable.attrs.get("cf_role")) or _COLUMNS_BY_STANDARD_NAME.get(standard_name)
        is_free = role not in columns and (role not in variables or role == name or "cf_role" in variable.attrs)
        if role and is_free and (role != "depth" or name in ("z", "DEPTH", "DEPH", "Depth", "depth")):
            columns[role] = variable
        elif name not in columns:
            has_description = standard_name and standard_name != name and "flag_meanings" not in variable.attrs
            columns[f"{name} ({standard_name})" if has_description else str(name)] = variable
    return columns


def _read_indices(variable: Any, rows: np.ndarray) -> np.ndarray:
    return _read_cells(variable, {variable.dims[0]: rows}, len(rows)).astype(int)


def _read_cells(variable: Any, indices: dict[Any, np.ndarray], row_count: int) -> np.ndarray:
    """Return one cell per row. Only the block of `variable` that contains the rows is read from the file."""
    if not row_count:
        return np.empty(0)
    starts = {name: indices[name].min() for name in variable.dims}
    block = variable[tuple(slice(start, indices[name].max() + 1) for name, start in starts.items())].values
    cells = np.broadcast_to(block[tuple(indices[name] - start for name, start in starts.items())], row_count)
    if cells.dtype.kind == "M":  # A float time is not exact, so it is rounded to the millisecond.
        return (cells + np.timedelta64(500, "us")).astype("datetime64[ms]")
    meanings = str(variable.attrs.get("flag_meanings", "")).split()
    codes = np.atleast_1d(variable.attrs.get("flag_values", [])).tolist()
    if meanings and len(meanings) == len(codes):
        # The file defines its own codes, so their meanings are read instead.
        meanings_by_code = dict(zip(codes, meanings, strict=True))
        return np.array([str(meanings_by_code.get(cell, cell)) for cell in cells.tolist()])
    return np.char.decode(cells, errors="replace") if cells.dtype.kind == "S" else cells


def _open_seabird(path: Path) -> _Table:
    from seabirdscientific.instrument_data import read_cnv_file

    header = path.read_text("ascii").partition("*END*")[0]
    if "# name 0" not in header:
        raise ValueError("it holds raw data, which SBE Data Processing must first convert to .cnv")
    dataset = read_cnv_file(path, "seasoft")
    row_count = dataset.sizes["scan"]
    match = re.search(r"# bad_flag = (\S+)", header)
    bad_flag = float(match[1]) if match else np.nan
    is_bad_scan = dataset["flag"].values == bad_flag if "flag" in dataset else np.zeros(row_count, bool)

    columns = {"time": _compute_seabird_times(dataset)}
    units = {"time": "UTC" if re.search(r"start_time = .*(UTC|NMEA)", header) else ""}
    for name, text in (*_SEABIRD_STATION_PATTERN.findall(header)[:1], *_SEABIRD_POSITION_PATTERN.findall(header)[:2]):
        columns[name.lower()] = np.full(row_count, text)
        units[name.lower()] = ""
    for name, variable in dataset.data_vars.items():
        if not str(name).startswith("time") and name != "flag":
            column = f"{variable.attrs['long_name']} ({name})".replace("/", " ")
            columns[column] = np.where(is_bad_scan | (variable.values == bad_flag), np.nan, variable.values)
            units[column] = variable.attrs["units"]
    return units, row_count, lambda: iter([columns])


def _compute_seabird_times(dataset: Any) -> np.ndarray:
    """Return each scan's time. A cast without a time column has its start time in every row."""
    start_time = np.datetime64(dataset.attrs.get("start_time", "NaT"), "ms")
    for name, epoch in _SEABIRD_EPOCHS.items():
        if name in dataset:
            return (np.datetime64(epoch) if epoch else start_time) + _convert_seconds(dataset[name].values)
    for name in dataset.data_vars:
        if str(name).startswith("timeJ"):  # The day of the year, from 1.
            return start_time.astype("datetime64[Y]") + _convert_seconds(np.rint((dataset[name].values - 1) * 86_400))
    return np.full(dataset.sizes["scan"], start_time)


def _convert_seconds(seconds: np.ndarray) -> np.ndarray:
    return np.rint(seconds * 1000).astype("timedelta64[ms]")
