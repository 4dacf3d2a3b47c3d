import json
from contextlib import suppress

import numpy as np
import pyogrio
import pytest
import shapely
from hypothesis import example, given, settings
from hypothesis import strategies as st

from somstream.core.errors import SomstreamError
from somstream.fields.grid import Grid
from somstream.fields.projection import LON_LAT_CRS, project_points
from somstream.files.rasters.io import write_raster
from somstream.files.rasters.masks import read_mask
from tests.fields.fixtures import make_ring, write_square_mask

MAX_CELLS = 10**6


def write_geojson(directory, document, name="bay.geojson"):
    path = directory / name
    path.write_text(json.dumps(document))
    return path


def is_water(mask, lon, lat):
    grid = mask.grid
    x, y = project_points(np.array([[lon, lat]]), LON_LAT_CRS, grid.crs)[0]
    return mask.water[int((grid.north - y) / grid.cell[1]), int((x - grid.west) / grid.cell[0])]


def count_coast_rings(mask):
    return np.isnan(mask.coast[:, 0]).sum()


def test_polygon_and_raster_masks_agree(tmp_path):
    polygon_mask = read_mask(write_square_mask(tmp_path), 200, None, MAX_CELLS)
    write_raster(tmp_path / "meters.asc", polygon_mask.grid, polygon_mask.water.astype(float))
    cells = np.ones((4, 4))
    cells[1, 2] = np.nan
    write_raster(tmp_path / "degrees.asc", Grid((4, 4), -82.6, 27.8, (0.05, 0.05)), cells)
    metric_mask = read_mask(tmp_path / "meters.asc", None, None, MAX_CELLS)
    geographic_mask = read_mask(tmp_path / "degrees.asc", None, None, MAX_CELLS)

    assert metric_mask.grid == polygon_mask.grid
    for mask in (polygon_mask, metric_mask, geographic_mask):
        assert mask.water_cell_count * mask.cell_area_km2 == pytest.approx(410, rel=0.01)
        assert not is_water(mask, -82.48, 27.72)
        assert is_water(mask, -82.52, 27.72)
        assert count_coast_rings(mask) == 2


def test_web_mercator_is_reprojected_to_true_meters(tmp_path):
    ring = project_points(np.array(make_ring(20, 60, 20.2, 60.1)), LON_LAT_CRS, "EPSG:3857").tolist()
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::3857"}}
    path = write_geojson(tmp_path, {"type": "Polygon", "coordinates": [ring], "crs": crs}, "bay.json")
    mask = read_mask(path, None, None, MAX_CELLS)
    assert mask.water_cell_count * mask.cell_area_km2 == pytest.approx(124, rel=0.01)


@pytest.mark.parametrize("longitude_ranges", [[(179.9, 180), (-180, -179.9)], [(179.9, -179.9)], [(179.9, 180.1)]])
def test_mask_across_antimeridian_is_contiguous(tmp_path, longitude_ranges):
    polygons = [[make_ring(west, -17, east, -16.9)] for west, east in longitude_ranges]
    mask = read_mask(write_geojson(tmp_path, {"type": "MultiPolygon", "coordinates": polygons}), 200, None, MAX_CELLS)
    assert mask.water.sum() * 0.04 == pytest.approx(21.3 * 11.07, rel=0.02)
    assert count_coast_rings(mask) == 1


NUMBERS = st.one_of(st.integers(-3, 3), st.floats(-200, 200), st.floats())
SCALARS = st.one_of(NUMBERS, st.none(), st.text(max_size=2))
NESTED_LISTS = st.recursive(SCALARS, lambda children: st.lists(children, max_size=5))
POINTS = st.lists(NUMBERS, min_size=2, max_size=2)
RINGS = st.lists(st.lists(POINTS, min_size=3, max_size=5), min_size=1, max_size=2)
GEOMETRY_TYPES = st.sampled_from(["Polygon", "Polygon", "MultiPolygon", "Point", "Feature", 3])


@settings(max_examples=200)
@given(GEOMETRY_TYPES, st.one_of(RINGS, NESTED_LISTS))
@example("Polygon", [make_ring(0, 0, 1e-200, 1e-100)])
@example("Polygon", [[[0, 0], [0, 1e-141], [1, 1]]])
@example("Polygon", [make_ring(-180, -90, 180, 90)])
def test_arbitrary_geojson_is_parsed_or_raises_user_error(tmp_path, geometry_type, coordinates):
    path = write_geojson(tmp_path, {"type": geometry_type, "coordinates": coordinates})
    with suppress(SomstreamError):
        assert read_mask(path, 20_000, None, 10_000).water.any()


def write_vector_layer(path, geometry, layer_name="water"):
    geometries = np.array([geometry.wkb], object)
    pyogrio.raw.write(path, geometries, [], [], layer=layer_name, geometry_type=geometry.geom_type, crs="EPSG:4326")


@pytest.mark.parametrize("suffix", [".shp", ".gpkg"])
def test_vector_mask_equals_geojson_mask(tmp_path, suffix):
    geojson_path = write_square_mask(tmp_path)
    write_vector_layer(tmp_path / f"bay{suffix}", shapely.union_all(shapely.from_geojson(geojson_path.read_text())))
    mask = read_mask(tmp_path / f"bay{suffix}", 200, None, MAX_CELLS)
    expected_mask = read_mask(geojson_path, 200, None, MAX_CELLS)
    assert mask.grid == expected_mask.grid
    assert np.array_equal(mask.water, expected_mask.water)


def test_geopackage_with_two_polygon_layers_or_other_content_is_rejected(tmp_path):
    path = tmp_path / "bay.gpkg"
    for layer_name in ("water", "land"):
        write_vector_layer(path, shapely.box(-82.6, 27.6, -82.4, 27.8), layer_name)
    with pytest.raises(SomstreamError, match=r"2 polygon layers \(water, land\)"):
        read_mask(path, 200, None, MAX_CELLS)
    path.write_text("<OGRVRTDataSource/>")
    with pytest.raises(SomstreamError, match=r"not a valid \.gpkg file"):
        read_mask(path, 200, None, MAX_CELLS)
