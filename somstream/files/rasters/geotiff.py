"""Read the bands of a GeoTIFF as layers."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from somstream.core.errors import InputError
from somstream.core.extras import import_extra
from somstream.fields.grid import Grid
from somstream.fields.projection import LON_LAT_CRS
from somstream.files.rasters.cf_conventions import Level, describe_levels, identify_axis, label_layer
from somstream.files.rasters.layer import RasterLayer, Window, reverse_range, split_date

TIFF_SUFFIXES = (".tif", ".tiff")
_DIMENSION_TAG_PREFIX = "NETCDF_DIM_"
SWATH_REMEDY = "Project it onto a regular grid first, such as with gdalwarp, or use a level 3 product."


def import_rasterio(purpose: str) -> Any:
    return import_extra("rasterio", "rasters", purpose)


@contextmanager
def load_rasterio(error_prefix: str) -> Iterator[Any]:
    """Yield the rasterio module, and convert its exceptions to an `InputError` that starts with `error_prefix`."""
    rasterio = import_rasterio(f"{error_prefix}: this format")
    from rasterio._err import CPLE_BaseError

    # Not `catch_warnings`, which is not thread-safe.
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    try:
        yield rasterio
    except (rasterio.errors.RasterioError, CPLE_BaseError) as error:
        raise InputError(f"{error_prefix}: {error.__cause__ or error}") from error


def list_geotiff_layers(path: Path) -> list[RasterLayer]:
    """Return a layer for each band but an alpha band. A date in a band's description becomes the layer's date."""
    with _open_dataset(path) as dataset:
        x_step, x_shear, west, y_shear, y_step, origin_y = tuple(dataset.transform)[:6]
        if dataset.transform.is_identity and (dataset.gcps[0] or dataset.rpcs):
            raise InputError(f"{path} is a swath: it has control points instead of a grid. {SWATH_REMEDY}")
        if x_shear or y_shear or x_step <= 0 or not y_step:
            raise InputError(f"{path} is rotated or mirrored. Resample it to a north-up grid, such as with gdalwarp.")
        north = max(origin_y, origin_y + y_step * dataset.height)
        grid = Grid(dataset.shape, west, north, (x_step, abs(y_step)), _read_crs(dataset))
        # A file without georeferencing has the identity transform, and its first row is the top one.
        reader = _GeoTiffReader(path, is_south_up=y_step > 0 and not dataset.transform.is_identity)
        bands = [band for band in dataset.indexes if dataset.colorinterp[band - 1].name != "alpha"]
        layers = []
        for band, (name, date) in zip(bands, _label_bands(path, dataset, bands), strict=True):
            layer = RasterLayer(
                path,
                grid,
                reader,
                key=band,
                block_shape=dataset.block_shapes[band - 1],
                band=band if len(bands) > 1 else None,
                name=name,
                unit=dataset.units[band - 1] or dataset.tags(band).get("units", ""),
                date=date,
            )
            layers.append(layer)
    return layers


def _read_crs(dataset: Any) -> str | None:
    """GDAL gives its copy of a NetCDF grid in degrees no coordinate system, but keeps the coordinates' attributes."""
    if dataset.crs:
        return dataset.crs.to_string()
    units = {key.removesuffix("#units"): value for key, value in dataset.tags().items() if key.endswith("#units")}
    return LON_LAT_CRS if {"lon", "lat"} <= {identify_axis([unit, name]) for name, unit in units.items()} else None


def _label_bands(path: Path, dataset: Any, bands: Sequence[int]) -> list[tuple[str, str]]:
    """Return each band's name and date, from its description or else from GDAL's copy of NetCDF attributes."""
    file_tags = dataset.tags()
    band_tags = [dataset.tags(band) for band in bands]
    levels_by_key: dict[str, dict[str, Level]] = {}
    for key in dict.fromkeys(key for tags in band_tags for key in tags if key.startswith(_DIMENSION_TAG_PREFIX)):
        dimension_name = key.removeprefix(_DIMENSION_TAG_PREFIX)
        texts = list(dict.fromkeys(tags[key] for tags in band_tags if key in tags))
        unit, calendar = (file_tags.get(f"{dimension_name}#{name}", "") for name in ("units", "calendar"))
        levels = describe_levels(path, dimension_name, list(map(_parse_coordinate, texts)), unit, calendar)
        levels_by_key[key] = dict(zip(texts, levels, strict=True))

    labels = []
    for band, tags in zip(bands, band_tags, strict=True):
        description = dataset.descriptions[band - 1] or ""
        date, name = split_date(description)
        # A number alone is a year only if it is not part of a name, such as the wavelength in `rhos_2010`.
        if name and len(date) == len("YYYY"):
            date = ""
            name = description
        if "NETCDF_VARNAME" in tags and not date:
            levels = [levels_by_key[key][text] for key, text in tags.items() if key in levels_by_key]
            coverage_start = file_tags.get("NC_GLOBAL#time_coverage_start", "")
            name, date = label_layer(path, name or tags["NETCDF_VARNAME"], levels, coverage_start)
        labels.append((name, date))
    return labels


def _parse_coordinate(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


@contextmanager
def _open_dataset(path: Path, **options: str) -> Iterator[Any]:
    with (
        load_rasterio(f"cannot read {path} as a GeoTIFF") as rasterio,
        rasterio.open(path.absolute(), driver="GTiff", **options) as dataset,
    ):
        yield dataset


@dataclass(frozen=True)
class _GeoTiffReader:
    """Opens the file for each window. Closing it frees GDAL's cached blocks, so memory does not grow with the file."""

    path: Path
    is_south_up: bool

    def read_window(self, keys: Sequence[int], window: Window) -> Sequence[np.ndarray]:
        rows, columns = window
        # Parsing the coordinate system would take most of the time to open the file.
        with _open_dataset(self.path, georef_sources="PAM") as dataset:
            if self.is_south_up:
                rows = reverse_range(rows, dataset.height)
            bounds = ((rows.start, rows.stop), (columns.start, columns.stop))
            if "complex" in dataset.dtypes[0]:
                raise InputError(f"{self.path} holds {dataset.dtypes[0]} values; expected real numbers.")
            images = []
            for band, raw_image in zip(keys, dataset.read(list(keys), window=bounds), strict=True):
                image = raw_image.astype(np.promote_types(raw_image.dtype, np.float32), copy=False)
                if dataset.nodata is not None:
                    with np.errstate(over="ignore"):
                        np.copyto(image, np.nan, where=image == dataset.nodata)
                # An alpha band or a stored mask. GDAL would derive a NODATA mask too, by reading the band again.
                if "per_dataset" in {flag.name for flag in dataset.mask_flag_enums[band - 1]}:
                    image[dataset.read_masks(band, window=bounds) == 0] = np.nan
                scale = dataset.scales[band - 1]
                offset = dataset.offsets[band - 1]
                images.append(image if (scale, offset) == (1, 0) else image * np.float64(scale) + offset)
        return [image[::-1] for image in images] if self.is_south_up else images
