"""`classify` on rasters as they are published, and the files that it writes."""

from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import rasterio
import rasterio.shutil
from rasterio.control import GroundControlPoint

from somstream.core.errors import SomstreamError
from somstream.offline import classify_rasters, raster_stack
from tests.offline.raster_files import (
    CHL,
    CLASS_CENTERS,
    LATITUDES,
    LONGITUDES,
    TN,
    TRUE_CLASSES,
    read_bands,
    write_geotiff,
    write_model,
    write_netcdf,
)

GRID_COORDINATES = {"lat": LATITUDES, "lon": LONGITUDES}


@pytest.fixture
def classify(run_cli, monkeypatch):
    """A function that classifies its arguments with the model of `raster_files`. It draws no maps, which are slow."""
    write_model()
    monkeypatch.setattr(classify_rasters.ClassPreview, "write_figure", lambda *_: None)
    return lambda *arguments: run_cli("classify", "model.som", *arguments)


@pytest.mark.parametrize(
    ("band_names", "arguments"),
    [
        (["tn", "other", "chl"], ["scene.tif"]),
        (["TN", "other", "Chlorophyll"], ["chl=scene.tif", "tn=scene.tif"]),
        (None, ["chl=scene.tif:3", "tn=scene.tif:1"]),
        (["b", "c", "a"], ["chl=scene.tif:a", "tn=scene.tif:b"]),
    ],
)
def test_bands_are_selected_by_name_or_number(classify, band_names, arguments):
    write_geotiff("scene.tif", TN, 0 * TN, CHL, names=band_names)
    classify(*arguments)
    np.testing.assert_equal(read_bands(), [TRUE_CLASSES])


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["chl=scene.tif", "tn=scene.tif"], r'bands have no names.*"chl=scene.tif:1"'),
        (["scene.tif"], r'raster for "chl".*chl=FILE:BAND.*scene.tif:1, scene.tif:2'),
        (["chl=scene.tif:3"], 'no band or variable "3"'),
        (["chl=scene.tif:1", "tn=scene.tif:1"], r'scene.tif:1 could be "chl" or "tn"'),
        (["chl=scene.tif:1", "tn=scene.tif:2", "--distances", "scene.tif"], "is an input"),
    ],
)
def test_ambiguous_band_is_rejected(classify, arguments, expected_message):
    write_geotiff("scene.tif", CHL, TN)
    with pytest.raises(SomstreamError, match=expected_message):
        classify(*arguments)


def test_each_date_is_a_band_and_an_undated_raster_applies_to_all(classify):
    write_geotiff("chl_2021-05-01.tif", CHL)
    write_geotiff("chl_20210409.tif", np.full(CHL.shape, np.nan))
    write_geotiff("tn.tif", TN)
    classify(".", "-o", "out")
    np.testing.assert_equal(read_bands("out/classes.tif"), [np.full(CHL.shape, -1), TRUE_CLASSES])
    legend = pd.read_csv("out/classes-legend.csv")
    assert legend["date"].tolist() == ["2021-04-09"] * 3 + ["2021-05-01"] * 3
    assert legend["cells"].tolist() == [0, 0, 0, *np.bincount(TRUE_CLASSES.ravel())]
    assert legend["area_km2"].tolist() == pytest.approx(legend["cells"] * 0.03**2)
    assert Path("out/classes-areas.png").exists()

    Path("tn.tif").rename("tn_2021-05-01.tif")
    with pytest.raises(SomstreamError, match='"chl" has a raster for 2021-04-09, but "tn" has none'):
        classify(".")


@pytest.mark.parametrize("band_names", [None, ["2021-04", "2021-05"]])
def test_bands_of_one_variable_are_dates(classify, band_names):
    write_geotiff("chl.tif", CHL, CHL[::-1], names=band_names)
    write_geotiff("tn.tif", TN, TN[::-1], names=band_names)
    classify("chl.tif", "tn.tif")
    np.testing.assert_equal(read_bands(), [TRUE_CLASSES, TRUE_CLASSES[::-1]])


def test_fill_values_nodata_scales_and_units_are_applied(classify):
    chl_mg_per_l = CHL / 1000
    chl_mg_per_l[0, :2] = [-9999, np.inf]
    packed_tn = TN * 100
    packed_tn[0, 2] = 255
    write_geotiff("chl.tif", chl_mg_per_l, units=["mg/L"])
    write_geotiff("tn.tif", packed_tn, units=["ug/L"], dtype="uint8", nodata=255, scale=10)
    classify("chl.tif", "tn.tif")
    assert read_bands().ravel().tolist() == [-1, -1, -1, *TRUE_CLASSES.ravel()[3:]]

    write_geotiff("chl.tif", CHL, units=["RFU"])
    with pytest.raises(SomstreamError, match=r"chl\.tif is in RFU, which cannot be converted to ug/L"):
        classify("chl.tif", "tn.tif")


@pytest.mark.parametrize(
    ("coordinates", "rearrange"),
    [
        (GRID_COORDINATES, lambda image: image),
        ({"lat": LATITUDES[::-1], "lon": LONGITUDES + 360}, lambda image: image[::-1]),
        ({"depth": [0], "longitude": LONGITUDES[::-1], "latitude": LATITUDES}, lambda image: image.T[None, ::-1]),
    ],
)
def test_netcdf_orientation_does_not_change_classes_or_coordinates(classify, coordinates, rearrange):
    write_netcdf("scene.nc", coordinates, {"chlor_a": rearrange(CHL), "tn": rearrange(TN)})
    classify("scene.nc")
    with rasterio.open("classes.tif") as dataset:
        assert (dataset.crs.to_epsg(), tuple(dataset.bounds)) == (4326, (-88, 22, -80, 28))
        np.testing.assert_equal(dataset.read(1), TRUE_CLASSES)


def test_global_grid_from_0_to_360_is_centered_and_has_area_of_earth(classify):
    coordinates = {"lat": 75 - 30 * np.arange(6), "lon": 22.5 + 45 * np.arange(8)}
    write_netcdf("scene.nc", coordinates, {"chl": CHL, "tn": TN})
    classify("scene.nc")
    with rasterio.open("classes.tif") as dataset:
        assert tuple(dataset.bounds) == (-180, -90, 180, 90)
        np.testing.assert_equal(dataset.read(1), np.roll(TRUE_CLASSES, 4, axis=1))
    assert pd.read_csv("classes-legend.csv")["area_km2"].sum() == pytest.approx(510_065_622)


def test_web_mercator_areas_are_true_areas(classify):
    # At 60° N, this projection doubles lengths.
    profile = {"crs": "EPSG:3857", "transform": rasterio.Affine(1000, 0, 0, 0, -1000, 8_402_738)}
    write_geotiff("scene.tif", CHL, TN, names=["chl", "tn"], **profile)
    classify("scene.tif")
    assert pd.read_csv("classes-legend.csv")["area_km2"].sum() == pytest.approx(48 / 4, rel=0.005)


def test_netcdf_output_has_times_flags_and_georeference(classify):
    chl = np.array([CHL, CHL[::-1]])
    chl[1, 0, 0] = 1000
    coordinates = {"time": [0, 31.5]} | GRID_COORDINATES
    write_netcdf("scene.nc", coordinates, {"chl": chl, "tn": [TN, TN[::-1]]}, valid_max=np.float32(100))
    classify("scene.nc", "-o", "classes.nc")
    expected_classes = np.array([TRUE_CLASSES, TRUE_CLASSES[::-1]])
    expected_classes[1, 0, 0] = -1
    with rasterio.open("classes.nc") as dataset:
        assert tuple(dataset.bounds) == (-88, 22, -80, 28)
        np.testing.assert_equal(dataset.read(), expected_classes)
    with netCDF4.Dataset("classes.nc") as dataset:
        assert dataset["map_class"].flag_meanings == "low mid very_high"
        assert str(netCDF4.num2date(dataset["time"][1], dataset["time"].units)) == "2021-02-01 12:00:00"


def test_swath_and_uneven_grid_are_rejected(classify):
    write_netcdf("swath.nc", {"line": range(6), "pixel": range(8)}, {"chl": CHL, "latitude": CHL, "longitude": CHL})
    control_points = [GroundControlPoint(row, column, column, -row) for row, column in [(0, 0), (0, 8), (6, 0)]]
    write_geotiff("swath.tif", CHL, transform=None, gcps=control_points)
    write_netcdf("uneven.nc", {"lat": LATITUDES**2 / 30, "lon": LONGITUDES}, {"chl": CHL})
    for name, expected_message in [("swath.nc", "swath"), ("swath.tif", "swath"), ("uneven.nc", "not evenly spaced")]:
        with pytest.raises(SomstreamError, match=f"{name}.* {expected_message}"):
            classify(name)


def test_geotiff_has_color_table_and_category_names(classify):
    write_geotiff("scene.tif", CHL, TN, names=["chl", "tn"])
    classify("scene.tif")
    with rasterio.open("classes.tif") as dataset:
        assert (dataset.dtypes, dataset.nodata) == (("int16",), -1)
        (_, _, low_blue, _), _, (high_red, _, high_blue, _) = dataset.colormap(1).values()
    assert min(low_blue, high_red) > 3 * high_blue
    assert "<Category>very high</Category>" in Path("classes.tif.aux.xml").read_text()


def test_distances_identify_cells_beyond_training(classify):
    chl = CHL.copy()
    chl[0, :2] = [np.nan, 300]
    write_geotiff("scene.tif", chl, TN, names=["chl", "tn"])
    output = classify("scene.tif", "--distances", "distances.tif")
    missing_distance, outlier_distance, *other_distances = read_bands("distances.tif").ravel()
    assert np.isnan(missing_distance)
    assert outlier_distance > 20 > 0.01 > max(other_distances)
    assert "(a distance above 0.5): 1 cells, 2.13%" in output


@pytest.mark.parametrize("layout", [{"tiled": True, "blockxsize": 48, "blockysize": 32}, {"blockysize": 7}])
def test_windows_cover_grid_exactly(classify, monkeypatch, layout):
    monkeypatch.setattr(raster_stack, "_WINDOW_VALUE_COUNT", 20_000)
    true_classes = np.random.default_rng(0).integers(-1, 3, (301, 601))
    bands = np.where(true_classes < 0, np.nan, CLASS_CENTERS[true_classes].transpose(2, 0, 1))
    south_up_transform = rasterio.Affine(30, 0, 500_000, 0, 30, 3e6)
    write_geotiff("scene.tif", *bands[:, ::-1], names=["chl", "tn"], transform=south_up_transform, **layout)
    classify("scene.tif")
    np.testing.assert_equal(read_bands(), [true_classes])
    assert pd.read_csv("classes-legend.csv")["cells"].tolist() == np.bincount(true_classes.ravel() + 1)[1:].tolist()


@pytest.mark.parametrize("output_name", ["classes.tif", "classes.nc", "classes.asc"])
def test_interrupted_run_keeps_previous_output(classify, monkeypatch, output_name):
    def interrupt_run(*_):
        raise SomstreamError("interrupted")

    write_geotiff("scene.tif", CHL, TN, names=["chl", "tn"])
    Path(output_name).write_text("previous")
    monkeypatch.setattr(classify_rasters.ClassPreview, "add_window", interrupt_run)
    with pytest.raises(SomstreamError, match="interrupted"):
        classify("scene.tif", "-o", output_name, "--distances", "distances.tif")
    assert Path(output_name).read_text() == "previous"
    assert {path.name for path in Path().iterdir()} == {"model.som", "scene.tif", output_name}


def test_gdal_copy_of_netcdf_keeps_dates_levels_and_areas(classify):
    coordinates = {"time": [0, 31], "depth": [1, 5], **GRID_COORDINATES}
    write_netcdf("scene.nc", coordinates, {"a": [[CHL, TN], [CHL[::-1], TN[::-1]]]})
    with netCDF4.Dataset("scene.nc", "a") as dataset:
        dataset["lat"].units = "degrees_north"
        dataset["lon"].units = "degrees_east"
    rasterio.shutil.copy("NETCDF:scene.nc:a", "scene.tif", driver="GTiff")
    for suffix in ("nc", "tif"):
        classify(f"chl=scene.{suffix}:a_depth1", f"tn=scene.{suffix}:a_depth5", "-o", f"{suffix}.tif")
    legend = pd.read_csv("tif-legend.csv")
    assert legend["date"].unique().tolist() == ["2021-01-01", "2021-02-01"]
    pd.testing.assert_frame_equal(legend, pd.read_csv("nc-legend.csv"))


def test_summary_gives_class_ranges_and_reason_for_missing_areas(classify):
    chlorophyll = CHL + np.arange(8) / 10
    write_geotiff("scene.tif", chlorophyll, TN, names=["chl", "tn"], crs=None)
    output = classify("scene.tif")
    mid_values = chlorophyll[TRUE_CLASSES == 1]
    assert f"cells  chl {mid_values.min():g} to {mid_values.max():g} ug/L, tn 0.6 to 0.6 mg/L" in output
    assert "no coordinate system, so area_km2 is empty" in output
