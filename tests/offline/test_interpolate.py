"""The `interpolate` subcommand."""

import numpy as np
import pandas as pd
import pytest
import rasterio
from rasterio.warp import transform
from typer.testing import CliRunner

from somstream.cli.app import app
from somstream.core.errors import SomstreamError
from tests.fields.fixtures import generate_readings, write_square_mask


def run_interpolate(directory, table, *options):
    """Interpolate `table` to `out.tif` in `directory`."""
    table.to_csv(directory / "survey.csv", index=False)
    arguments = ["interpolate", directory / "survey.csv", "-o", directory / "out.tif", *options]
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def sample_at_stations(path, table):
    with rasterio.open(path) as dataset:
        x, y = transform("EPSG:4326", dataset.crs, table["lon"].tolist(), table["lat"].tolist())
        return np.concatenate(list(dataset.sample(zip(x, y, strict=True))))


@pytest.fixture
def survey():
    return pd.DataFrame(generate_readings(1))[["station", "lon", "lat", "chl"]]


def test_rasters_match_survey_at_station_positions(tmp_path, survey):
    result = run_interpolate(tmp_path, survey, "--uncertainty", tmp_path / "error.asc", "-o", tmp_path / "out.png")
    assert result.stdout.startswith("20 stations; ")
    assert sample_at_stations(tmp_path / "out.tif", survey) == pytest.approx(survey["chl"], rel=0.1)
    assert (sample_at_stations(tmp_path / "error.asc", survey) >= 1).all()


def test_coordinates_accept_hemisphere_suffix(tmp_path, survey):
    table = survey.assign(lon=(-survey["lon"]).map("{:.6f} W".format), lat=survey["lat"].map("{:.6f}°N".format))
    run_interpolate(tmp_path, table)
    assert sample_at_stations(tmp_path / "out.tif", survey) == pytest.approx(survey["chl"], rel=0.1)


def test_projected_and_swapped_coordinates_give_same_raster(tmp_path, survey):
    def interpolate_with_mask(table, *options):
        run_interpolate(tmp_path, table, "--mask", write_square_mask(tmp_path), "--cell-m", 500, *options)
        return sample_at_stations(tmp_path / "out.tif", survey)

    x_feet, y_feet = transform("EPSG:4326", "EPSG:2237", survey["lon"].tolist(), survey["lat"].tolist())
    projected_survey = pd.DataFrame({"x": x_feet, "y": y_feet, "chl": survey["chl"]})
    swapped_survey = survey.rename(columns={"lon": "lat", "lat": "lon"})
    expected = interpolate_with_mask(survey)
    assert np.isnan(expected).any()
    np.testing.assert_allclose(interpolate_with_mask(swapped_survey), expected, rtol=1e-3)
    np.testing.assert_allclose(interpolate_with_mask(projected_survey, "--crs", "EPSG:2237"), expected, rtol=1e-3)


def test_swapped_coordinates_are_corrected_without_mask(tmp_path, survey):
    result = run_interpolate(tmp_path, survey, "--x", "lat", "--y", "lon", "--crs", "EPSG:4326")
    assert "look swapped" in result.stderr
    assert sample_at_stations(tmp_path / "out.tif", survey) == pytest.approx(survey["chl"], rel=0.1)


def test_where_filters_rows_and_excluded_rows_are_reported(tmp_path, survey):
    june = survey.assign(date="2020-06-03")
    june.loc[0, ["lon", "lat"]] = 0
    june.loc[1, "chl"] = np.nan
    july = survey.assign(date="2020-07-01")
    result = run_interpolate(tmp_path, pd.concat([june, july]), "--where", "date=2020-06*")
    assert result.stdout.startswith("18 stations")
    assert "Left out 1 of 20 rows" in result.stderr
    assert "far from the others: 1, the first at" in result.stderr


@pytest.mark.parametrize(
    ("column_overrides", "options", "expected_message"),
    [
        ({"temp": 20}, [], 'name the column to map with --value. Choose from: "chl", "temp"'),
        ({}, ["--value", "chla"], 'Nearest: "chl"'),
        ({"chl": np.nan}, [], "no row has a position and a value"),
        ({"lat": 3e6}, [], "line 2: the position is not in degrees"),
        ({}, ["--cell-m", 0.5], "the limit is 25,000,000 cells"),
        ({}, ["--cell-m", 0], "--cell-m is 0"),
        ({}, ["--crs", "EPSG:1"], "is not a coordinate system"),
        ({}, ["--where", "station=x"], "fits no row"),
    ],
)
def test_invalid_input_error_names_cause(tmp_path, survey, column_overrides, options, expected_message):
    with pytest.raises(SomstreamError, match=expected_message):
        run_interpolate(tmp_path, survey.assign(**column_overrides), *options)


def test_fill_value_is_excluded(tmp_path, survey):
    survey = survey.rename(columns={"chl": "temp"})
    survey.loc[0, "temp"] = -9999
    assert run_interpolate(tmp_path, survey).stdout.startswith("19 stations")
    assert sample_at_stations(tmp_path / "out.tif", survey[1:]) == pytest.approx(survey["temp"][1:], rel=0.1)


def test_output_path_equal_to_mask_is_rejected(tmp_path, survey):
    run_interpolate(tmp_path, survey)
    with pytest.raises(SomstreamError, match="is the mask"):
        run_interpolate(tmp_path, survey, "--mask", tmp_path / "out.tif")


def test_replicates_use_arithmetic_mean(tmp_path, survey):
    replicates = pd.concat([survey[:1].assign(chl=1), survey[:1].assign(chl=100), survey[1:]])
    run_interpolate(tmp_path, replicates, "--smoothing", 0, "--cell-m", 25)
    assert sample_at_stations(tmp_path / "out.tif", survey[:1]) == pytest.approx([50.5], rel=0.1)


def test_x_and_y_that_may_be_degrees_require_crs(tmp_path, survey):
    table = survey.rename(columns={"lon": "X", "lat": "Y"})
    with pytest.raises(SomstreamError, match=r"may be degrees or meters.*--crs EPSG:4326.*--crs local"):
        run_interpolate(tmp_path, table)
    run_interpolate(tmp_path, table, "--crs", "EPSG:4326")
    assert sample_at_stations(tmp_path / "out.tif", survey) == pytest.approx(survey["chl"], rel=0.1)
    run_interpolate(tmp_path, table, "--crs", "local")
    with rasterio.open(tmp_path / "out.tif") as dataset:
        assert dataset.crs is None
        assert dataset.bounds.left < survey["lon"].min() < survey["lon"].max() < dataset.bounds.right


def test_variables_of_one_table_share_grid_despite_missing_stations(tmp_path, survey):
    table = survey.assign(no3=survey["chl"].where(survey["lon"] > survey["lon"].median()))
    grids = []
    for variable in ("chl", "no3"):
        run_interpolate(tmp_path, table, "--value", variable)
        with rasterio.open(tmp_path / "out.tif") as dataset:
            grids.append((dataset.shape, dataset.transform, dataset.crs))
    assert grids[0] == grids[1]
