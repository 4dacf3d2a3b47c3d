import sys

import numpy as np
import pytest
import rasterio
from matplotlib import colormaps

from somstream.core.errors import ConfigError, InputError, SomstreamError
from somstream.fields.grid import Grid
from somstream.files.rasters.io import read_raster, validate_raster_path, write_raster
from somstream.files.rasters.metadata import RasterMetadata

GRID = Grid((3, 4), 340_000.0, 3_070_000.0, (30.0, 30.0), "EPSG:32617")
VALUES = np.array([[0, 1.5, np.nan, 3], [4, -5.25, 6, 7], [8, 9, 10, 1e-7]])


@pytest.mark.parametrize("suffix", [".tif", ".asc"])
def test_raster_round_trips(tmp_path, suffix):
    path = tmp_path / f"field{suffix}"
    write_raster(path, GRID, VALUES)
    grid, values = read_raster(path)
    assert grid == GRID
    np.testing.assert_allclose(values, VALUES, rtol=1e-6)


@pytest.mark.parametrize("suffix", [".tif", ".asc"])
def test_raster_is_georeferenced(tmp_path, suffix):
    path = tmp_path / f"field{suffix}"
    write_raster(path, GRID, VALUES)
    with rasterio.open(path) as dataset:
        assert dataset.crs.to_epsg() == 32617
        assert next(dataset.sample([(340_045, 3_069_955)])) == -5.25


@pytest.mark.parametrize("suffix", [".tif", ".asc"])
def test_negative_class_index_is_written_as_nodata(tmp_path, suffix):
    path = tmp_path / f"classes{suffix}"
    class_indices = np.arange(12).reshape(3, 4) % 3 - 1
    write_raster(path, GRID, class_indices, RasterMetadata(classes=["low", "high"]))
    _, values = read_raster(path)
    np.testing.assert_array_equal(values, np.where(class_indices < 0, np.nan, class_indices))


def test_png_is_georeferenced_and_title_is_not_parsed_as_math(tmp_path):
    path = tmp_path / "field.png"
    write_raster(path, GRID, VALUES, RasterMetadata(r"$\frac{$", "µg/L", water=np.ones((3, 4), bool)))
    # Two corners of the cell with the maximum value, and a point just outside that cell.
    points_xy = [(340_060.5, 3_069_939.5), (340_089.5, 3_069_910.5), (340_059.5, 3_069_925)]
    maximum_color = colormaps["viridis"](1.0, bytes=True)
    with rasterio.open(path) as dataset:
        assert dataset.crs.to_epsg() == 32617
        assert [tuple(color) == maximum_color for color in dataset.sample(points_xy)] == [True, True, False]


def test_read_rejects_corrupt_geotiff(tmp_path):
    path = tmp_path / "grid.tif"
    path.write_text("ncols 2\nnrows 2\nxllcorner 10\nyllcorner 20\ncellsize 5\n1 2\n3 4\n")
    with pytest.raises(InputError, match="as a GeoTIFF"):
        read_raster(path)


def test_write_rejects_unsupported_suffix(tmp_path):
    with pytest.raises(ConfigError, match=r'unsupported raster suffix "\.jpg". Use \.tif'):
        write_raster(tmp_path / "grid.jpg", GRID, VALUES)


def test_missing_rasters_extra_is_named_and_png_needs_none(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rasterio", None)
    validate_raster_path(tmp_path / "field.png")
    for use_path in (validate_raster_path, read_raster):
        with pytest.raises(SomstreamError, match=r'field.tif.* requires the "rasters" extra.*pip install'):
            use_path(tmp_path / "field.tif")
