"""Write a class raster or a distance raster in windows, with a band for each date. The suffix selects the format.

The file appears under its name only when it is complete.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from somstream.core.errors import ConfigError
from somstream.fields.grid import Grid
from somstream.files.atomic_write import create_atomic_path, open_atomic_write
from somstream.files.rasters.cf_conventions import import_netcdf4
from somstream.files.rasters.geotiff import TIFF_SUFFIXES, load_rasterio
from somstream.files.rasters.layer import Window
from somstream.files.rasters.metadata import RasterMetadata
from somstream.files.rasters.netcdf import NETCDF_LOCK, NETCDF_SUFFIXES

# Takes the index of the date, the window, and its image.
WindowWriter = Callable[[int, Window, np.ndarray], None]

_TILE_SIZE = 256
_GDAL_CACHE_BYTES = 32 * 2**20


class OutputLayout(NamedTuple):
    """What a raster will hold.

    With `metadata.classes`, images are int16 with -1 for NODATA. Otherwise they are float32 with NaN. `dates` has one
    label for each band, which may be empty.
    """

    grid: Grid
    dates: Sequence[str]
    metadata: RasterMetadata

    @property
    def dtype(self) -> str:
        return "float32" if self.metadata.classes is None else "int16"

    @property
    def nodata(self) -> float:
        return np.nan if self.metadata.classes is None else -1


@contextmanager
def open_window_writer(path: Path, layout: OutputLayout) -> Iterator[WindowWriter]:
    """Yield a function that writes one window. Only the calling thread may use it."""
    suffix = path.suffix.lower()
    if suffix not in (*TIFF_SUFFIXES, *NETCDF_SUFFIXES, ".asc"):
        raise ConfigError(f'{path}: unsupported raster suffix "{path.suffix}". Use .tif, .nc or .asc.')
    if suffix == ".asc" and len(layout.dates) > 1:
        raise ConfigError(
            f"{path}: ESRI ASCII holds one band, but there are {len(layout.dates)} dates. Use .tif or .nc."
        )
    with create_atomic_path(path) as temporary_path:
        open_writer = _open_netcdf if suffix in NETCDF_SUFFIXES else _open_geotiff
        with open_writer(temporary_path, layout) as write_window:
            yield write_window
        if suffix == ".asc":
            _convert_to_esri_ascii(temporary_path, path.with_suffix(".prj"))
    # Overviews and statistics that a GIS computed for an earlier output would be shown in place of the new values.
    for sidecar_suffix in (".ovr", ".aux.xml"):
        path.with_name(path.name + sidecar_suffix).unlink(missing_ok=True)
    if layout.metadata.classes is not None:
        _write_category_sidecar(path.with_name(f"{path.name}.aux.xml"), layout)


@contextmanager
def _open_geotiff(path: Path, layout: OutputLayout) -> Iterator[WindowWriter]:
    grid, dates, metadata = layout
    with load_rasterio(f"cannot write {path}") as rasterio, rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES):
        options = {
            "driver": "GTiff",
            "height": grid.shape[0],
            "width": grid.shape[1],
            "count": len(dates),
            "crs": grid.crs,
            "transform": rasterio.Affine(grid.cell[0], 0, grid.west, 0, -grid.cell[1], grid.north),
            "dtype": layout.dtype,
            "nodata": layout.nodata,
            "tiled": True,
            "blockxsize": _TILE_SIZE,
            "blockysize": _TILE_SIZE,
            "interleave": "band",
            "compress": "deflate",
            "zlevel": 1,
            "bigtiff": "if_safer",
        }
        with rasterio.open(path, "w", **options) as dataset:
            dataset.descriptions = tuple(date or metadata.title for date in dates)
            dataset.update_tags(**metadata.build_tiff_tags())

            def write_window(date_index: int, window: Window, image: np.ndarray) -> None:
                dataset.write(image, date_index + 1, window=tuple((part.start, part.stop) for part in window))

            yield write_window


def _convert_to_esri_ascii(path: Path, projection_path: Path) -> None:
    """Replace the GeoTIFF at `path` with an ESRI ASCII grid, and write its coordinate system to `projection_path`."""
    with (
        load_rasterio(f"cannot write {path}") as rasterio,
        TemporaryDirectory(dir=path.parent, prefix=".") as directory,
    ):
        from rasterio.shutil import copy

        grid_path = Path(directory, "grid.asc")
        with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES):
            copy(path, grid_path, driver="AAIGrid", significant_digits=8)
        grid_path.replace(path)
        projection_path.unlink(missing_ok=True)
        if grid_path.with_suffix(".prj").exists():
            grid_path.with_suffix(".prj").replace(projection_path)


def _write_category_sidecar(path: Path, layout: OutputLayout) -> None:
    """Write GDAL's sidecar file with the class names and colors, which a TIFF of signed integers cannot hold."""
    dataset = ElementTree.Element("PAMDataset")
    for band_number in range(1, len(layout.dates) + 1):
        band = ElementTree.SubElement(dataset, "PAMRasterBand", band=str(band_number))
        ElementTree.SubElement(band, "ColorInterp").text = "Palette"
        category_names = ElementTree.SubElement(band, "CategoryNames")
        color_table = ElementTree.SubElement(band, "ColorTable")
        for name, color in zip(layout.metadata.classes or (), layout.metadata.colors or (), strict=True):
            ElementTree.SubElement(category_names, "Category").text = name
            red, green, blue = map(str, bytes.fromhex(color.removeprefix("#")))
            ElementTree.SubElement(color_table, "Entry", c1=red, c2=green, c3=blue, c4="255")
    with open_atomic_write(path) as file:
        ElementTree.ElementTree(dataset).write(file, encoding="utf-8")


@contextmanager
def _open_netcdf(path: Path, layout: OutputLayout) -> Iterator[WindowWriter]:
    with NETCDF_LOCK:
        dataset = import_netcdf4(path).Dataset(path, "w")
    try:
        with NETCDF_LOCK:
            variable = _define_netcdf_variable(dataset, layout)

        def write_window(date_index: int, window: Window, image: np.ndarray) -> None:
            with NETCDF_LOCK:
                variable[(date_index, *window)[-variable.ndim :]] = image

        yield write_window
    finally:
        with NETCDF_LOCK:
            dataset.close()


def _define_netcdf_variable(dataset: Any, layout: OutputLayout) -> Any:
    """Write the CF coordinates and attributes, and return the empty data variable."""
    from pyproj import CRS

    def add_coordinate(name: str, values: np.ndarray, attributes: dict[str, str]) -> str:
        dataset.createDimension(name, len(values))
        coordinate = dataset.createVariable(name, "f8", (name,))
        coordinate.setncatts(attributes)
        coordinate[:] = values
        return name

    grid, dates, metadata = layout
    dataset.setncatts({"Conventions": "CF-1.8", "title": metadata.title, "comment": metadata.note})
    dimensions = []
    if all(date[:1].isdigit() for date in dates):
        attributes = {"standard_name": "time", "units": "minutes since 1970-01-01", "calendar": "proleptic_gregorian"}
        dimensions.append(add_coordinate("time", _convert_to_minutes(dates), attributes | {"axis": "T"}))
    elif len(dates) > 1:
        dimensions.append(add_coordinate("time", np.arange(len(dates)) + 1, {"long_name": "band number"}))

    crs = CRS(grid.crs) if grid.crs else None
    attributes_by_axis = {attributes["axis"]: attributes for attributes in crs.cs_to_cf()} if crs else {}
    x_name, y_name = ("lon", "lat") if crs and crs.is_geographic else ("x", "y")
    x, y = grid.compute_axes()
    dimensions.append(add_coordinate(y_name, y, attributes_by_axis.get("Y", {"axis": "Y"})))
    dimensions.append(add_coordinate(x_name, x, attributes_by_axis.get("X", {"axis": "X"})))

    chunk_shape = (1, *np.minimum(grid.shape, _TILE_SIZE))[-len(dimensions) :]
    name = "distance" if metadata.classes is None else "map_class"
    variable = dataset.createVariable(
        name, layout.dtype, dimensions, "zlib", complevel=1, chunksizes=chunk_shape, fill_value=layout.nodata
    )
    variable.long_name = metadata.title
    if crs:
        dataset.createVariable("crs", "i4").setncatts(crs.to_cf())
        variable.grid_mapping = "crs"
    if metadata.classes is not None:
        variable.flag_values = np.arange(len(metadata.classes), dtype=layout.dtype)
        variable.flag_meanings = " ".join("_".join(class_name.split()) for class_name in metadata.classes)
    return variable


def _convert_to_minutes(dates: Sequence[str]) -> np.ndarray:
    try:
        return np.array(dates, "datetime64[m]").astype(np.int64)
    except ValueError as error:
        raise ConfigError(f"NetCDF output requires dates of the Gregorian calendar ({error}). Use .tif.") from None
