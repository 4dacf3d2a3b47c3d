"""Read GeoTIFF, NetCDF and ESRI ASCII rasters, and write small rasters and PNG images, by the file suffix."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from somstream.core.errors import ConfigError, InputError
from somstream.core.extras import require_analysis_extra
from somstream.fields.grid import Grid
from somstream.files.rasters.esri_ascii import read_esri_ascii, validate_cell_count
from somstream.files.rasters.geotiff import TIFF_SUFFIXES, import_rasterio, list_geotiff_layers, load_rasterio
from somstream.files.rasters.layer import RasterLayer, Window, split_date
from somstream.files.rasters.metadata import RasterMetadata
from somstream.files.rasters.netcdf import NETCDF_SUFFIXES, list_netcdf_layers

RASTER_SUFFIXES = (*TIFF_SUFFIXES, ".asc", *NETCDF_SUFFIXES)
_WRITABLE_SUFFIXES = (*TIFF_SUFFIXES, ".asc", ".png")


class _ArrayReader:
    """Serves windows of an image that is in memory."""

    def __init__(self, image: np.ndarray) -> None:
        self._image = image

    def read_window(self, keys: Sequence[int], window: Window) -> Sequence[np.ndarray]:
        return [self._image[window].copy() for _ in keys]


def list_layers(path: Path) -> list[RasterLayer]:
    """Return the layers of a file. If the file declares no date, its layers have the date in its name, if any."""
    if path.suffix.lower() in NETCDF_SUFFIXES:
        return list_netcdf_layers(path)
    if path.suffix.lower() in TIFF_SUFFIXES:
        layers = list_geotiff_layers(path)
    else:
        grid, image = read_esri_ascii(path)
        layers = [RasterLayer(path, grid, _ArrayReader(image), key=1, block_shape=(1, 1))]
    file_date, _ = split_date(path.stem)
    return [replace(layer, date=layer.date or file_date) for layer in layers]


def read_raster(path: Path) -> tuple[Grid, np.ndarray]:
    """Return the grid of a file that has one layer, and all its values as float64 with NaN for NODATA."""
    layer, *other_layers = list_layers(path)
    if other_layers:
        raise InputError(
            f"{path} has {len(other_layers) + 1} bands, variables or dates; expected one. "
            "Extract it, such as with gdal_translate -b."
        )
    row_count, column_count = layer.grid.shape
    validate_cell_count(path, row_count, column_count)
    (image,) = layer.reader.read_window([layer.key], (slice(0, row_count), slice(0, column_count)))
    return layer.grid, np.where(np.isinf(image), np.nan, image.astype(np.float64))


def validate_raster_path(path: Path) -> None:
    """Raise an error if the format of `path` cannot be written. Call it before a long computation, to fail early."""
    if path.suffix.lower() not in _WRITABLE_SUFFIXES:
        raise ConfigError(
            f'{path}: unsupported raster suffix "{path.suffix}". Use .tif (GeoTIFF), .asc (ESRI ASCII) or .png (image).'
        )
    if path.suffix.lower() == ".png":
        require_analysis_extra(f"Writing {path}")
    else:
        import_rasterio(f"Writing {path}")


def write_raster(path: Path, grid: Grid, values: np.ndarray, metadata: RasterMetadata | None = None) -> None:
    """Write `values`, of shape `grid.shape`. NaN is NODATA, and so is -1 if `metadata.classes` is set."""
    validate_raster_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = metadata or RasterMetadata()
    if metadata.classes is not None:
        values = np.where(values >= 0, values, np.nan)
    if path.suffix.lower() == ".png":
        # Imported lazily, because it loads matplotlib.
        from somstream.files.rasters.png import write_png

        write_png(path, grid, values, metadata)
    else:
        _write_with_rasterio(path, grid, values, metadata)


def _write_with_rasterio(path: Path, grid: Grid, values: np.ndarray, metadata: RasterMetadata) -> None:
    is_tiff = path.suffix.lower() in TIFF_SUFFIXES
    options: dict[str, Any] = {"driver": "GTiff", "compress": "deflate"} if is_tiff else {"driver": "AAIGrid"}
    if metadata.classes is not None:
        options |= {"dtype": "int16", "nodata": -1}
    elif is_tiff:
        options |= {"dtype": "float32", "nodata": np.nan}
    else:
        nodata = -3e38 if (values <= -9999).any() else -9999
        options |= {"dtype": "float32", "nodata": nodata, "significant_digits": 8}
    row_count, column_count = grid.shape
    options |= {"height": row_count, "width": column_count, "count": 1, "crs": grid.crs}

    with load_rasterio(f"cannot write {path}") as rasterio:
        transform = rasterio.Affine(grid.cell[0], 0, grid.west, 0, -grid.cell[1], grid.north)
        with rasterio.open(path.absolute(), "w", transform=transform, **options) as dataset:
            dataset.write(np.where(np.isnan(values), options["nodata"], values).astype(options["dtype"]), 1)
            if is_tiff:
                dataset.descriptions = (metadata.title,)
                dataset.units = (metadata.unit,)
                dataset.update_tags(**metadata.build_tiff_tags())
