"""A strict parser for ESRI ASCII grids. GDAL reads the format too, but silently parses a malformed cell as 0."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from somstream.core.errors import InputError, format_suggestions
from somstream.fields.grid import Grid
from somstream.files.rasters.geotiff import import_rasterio
from somstream.files.tables.cell_parsing import parse_numbers, quote_cell
from somstream.files.tables.sources import open_sources

MAX_RASTER_CELLS = 100_000_000
_HEADER_KEYS = (
    "ncols", "nrows", "xllcorner", "xllcenter", "yllcorner", "yllcenter", "cellsize", "dx", "dy", "nodata_value",
)  # fmt: skip
_DEFAULT_NODATA = -9999

# The line number and the tokens of each line that is not blank.
_TokenizedLines = Iterator[tuple[int, list[str]]]


def read_esri_ascii(path: Path) -> tuple[Grid, np.ndarray]:
    """Return the grid, and its values with NaN for NODATA. The coordinate system comes from a `.prj` sidecar file."""
    header, data_lines = _parse_header(path, _iter_tokenized_lines(path))
    grid = _build_grid(path, header)
    row_count, column_count = grid.shape
    line_values = [_parse_tokens(path, line_number, tokens) for line_number, tokens in data_lines]
    values = np.concatenate(line_values) if line_values else np.empty(0)
    if len(values) != row_count * column_count:
        raise InputError(
            f"{path} contains {len(values):,} values, but its header declares {row_count:,} rows of {column_count:,}."
        )
    # Some programs print NODATA with fewer digits in the cells than in the header.
    values[np.isclose(values, header.get("nodata_value", _DEFAULT_NODATA), rtol=1e-6, atol=0)] = np.nan
    return grid, values.reshape(row_count, column_count)


def validate_cell_count(path: Path, row_count: int, column_count: int) -> None:
    if row_count * column_count > MAX_RASTER_CELLS:
        raise InputError(
            f"{path} has {row_count:,} × {column_count:,} cells. Crop it to at most {MAX_RASTER_CELLS:,} cells."
        )


def _iter_tokenized_lines(path: Path) -> _TokenizedLines:
    lines = chain.from_iterable(source.iter_lines() for source in open_sources(path))
    for line_number, line in enumerate(lines, 1):
        if tokens := line.split():
            yield line_number, tokens


def _parse_header(path: Path, lines: _TokenizedLines) -> tuple[dict[str, float], _TokenizedLines]:
    """Return the header values by lowercase key, and the remaining lines."""
    header: dict[str, float] = {}
    for line_number, tokens in lines:
        key = tokens[0].lower()
        if key in _HEADER_KEYS and len(tokens) == 2:
            header[key] = float(_parse_tokens(path, line_number, tokens[1:])[0])
        elif not header or (key[0].isalpha() and key not in ("nan", "null", "inf")):
            raise InputError(
                f"{path}, line {line_number}: {quote_cell(' '.join(tokens))} is not an ESRI ASCII header key "
                f"followed by one value.{format_suggestions(key[:40], _HEADER_KEYS)}"
            )
        else:
            return header, chain([(line_number, tokens)], lines)
    return header, lines


def _parse_tokens(path: Path, line_number: int, tokens: list[str]) -> np.ndarray:
    # The format has no thousands separators, so a comma is a decimal separator.
    numbers = parse_numbers([token.replace(",", ".") for token in tokens], ".")
    if numbers.errors:
        first_error = next(iter(numbers.errors.values()))
        raise InputError(f"{path}, line {line_number}: {first_error}.")
    return numbers.values


def _build_grid(path: Path, header: dict[str, float]) -> Grid:
    def require_value(*alternative_keys: str) -> float:
        for key in alternative_keys:
            if abs(header.get(key, np.nan)) < 1e15:
                return header[key]
        raise InputError(
            f"{path}: the header has no valid {' or '.join(alternative_keys)}, which an ESRI ASCII grid requires."
        )

    row_count = require_value("nrows")
    column_count = require_value("ncols")
    cell_width = require_value("cellsize", "dx")
    cell_height = require_value("cellsize", "dy")
    if min(row_count, column_count, cell_width, cell_height) <= 0 or row_count % 1 or column_count % 1:
        raise InputError(
            f"{path}: nrows={row_count:g}, ncols={column_count:g}, cell size {cell_width:g} × {cell_height:g}. "
            "nrows and ncols must be positive integers, and the cell size must be positive."
        )
    shape = (int(row_count), int(column_count))
    validate_cell_count(path, *shape)
    west = require_value("xllcorner", "xllcenter")
    if "xllcorner" not in header:
        west -= cell_width / 2
    south = require_value("yllcorner", "yllcenter")
    if "yllcorner" not in header:
        south -= cell_height / 2
    return Grid(shape, west, south + row_count * cell_height, (cell_width, cell_height), _read_sidecar_crs(path))


def _read_sidecar_crs(path: Path) -> str | None:
    sidecar_path = path.with_suffix(".PRJ" if path.suffix.isupper() else ".prj")
    if not sidecar_path.is_file():
        return None
    rasterio = import_rasterio(f"Reading {sidecar_path}")
    wkt = sidecar_path.read_text("utf-8-sig", "replace")
    try:
        return rasterio.CRS.from_wkt(wkt).to_string()
    except ValueError as error:
        raise InputError(f"{sidecar_path} is not a coordinate system in WKT. Export it again, or delete it.") from error
