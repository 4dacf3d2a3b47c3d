"""Field export, on a replay of the bloom that followed the 2021 Piney Point discharge."""

import numpy as np
import pytest
import rasterio
from rasterio.warp import transform

from somstream.config import load_config
from somstream.core.errors import SomstreamError
from somstream.runtime.replay import replay_files
from somstream.water.fields.export import export_field
from tests.support.requirements import require_real_data
from tests.support.servers import run_somstream

SAMPLES_FILE = "water/piney_point/response.csv.gz"
# Longitude and latitude. The outfall is at Port Manatee.
PORT_MANATEE = (-82.565, 27.64)
OFF_ST_PETERSBURG = (-82.58, 27.73)
OLD_TAMPA_BAY = (-82.63, 27.93)
PRE_BLOOM_TIME = np.datetime64("2021-03-31T23", "us")
PEAK_TIME = np.datetime64("2021-04-09T23", "us")


@pytest.fixture(scope="module")
def config_path(tmp_path_factory):
    water_directory = require_real_data("water")
    path = tmp_path_factory.mktemp("piney_point") / "bay.toml"
    path.write_text(f"""
        [streams.bay]
        kind = "water"
        scale = "estuary"
        sampling = "survey"
        columns = {{ time = "date", variable = "var", value = "val", unit = "uni", qualifier = "qual" }}
        variables.chl = {{ unit = "ug/L", from = "chla" }}
        variables.sal = {{ unit = "psu" }}
        field.stations = "{water_directory}/piney_point/response_stations.csv"
        field.mask = "{water_directory}/polygons/tampa_bay_water.geojson"
    """)
    return path


@pytest.fixture(scope="module")
def replayed_stream(config_path):
    """The pipeline and the history after the replay."""
    stream_name, stream_config = load_config(config_path).get_stream(None)
    input_paths = [require_real_data(SAMPLES_FILE)]
    with replay_files(stream_name, stream_config, input_paths, config_path.parent, lambda _: None) as stream:
        yield stream


def sample_raster(path, *positions):
    longitudes, latitudes = zip(*positions, strict=True)
    with rasterio.open(path) as dataset:
        x, y = transform("EPSG:4326", dataset.crs, longitudes, latitudes)
        return np.concatenate(list(dataset.sample(zip(x, y, strict=True))))


@pytest.mark.parametrize("suffix", [".tif", ".asc"])
def test_chlorophyll_peaks_at_outfall(replayed_stream, tmp_path, suffix):
    path = tmp_path / f"chl{suffix}"
    export_field(*replayed_stream, path, None, PEAK_TIME)
    with rasterio.open(path) as dataset:
        image = dataset.read(1, masked=True)
        x, y = dataset.xy(*np.unravel_index(image.argmax(), image.shape))
        peak_lon_lat = np.ravel(transform(dataset.crs, "EPSG:4326", [x], [y]))
    assert peak_lon_lat == pytest.approx(PORT_MANATEE, abs=0.015)
    assert image.min() > 0
    assert image.max() == pytest.approx(265, rel=0.5), "smoothing must not move the maximum into a lower class"
    assert sample_raster(path, PORT_MANATEE) > 20
    assert sample_raster(path, OFF_ST_PETERSBURG) < 5


def test_replay_writes_field_at_each_requested_time(config_path, tmp_path):
    time_options = ["--field-at", PRE_BLOOM_TIME, "--field-at", PEAK_TIME]
    run_somstream("replay", config_path, require_real_data(SAMPLES_FILE), "-o", tmp_path, *time_options)
    pre_bloom_path, peak_path = sorted(tmp_path.glob("field-*.tif"))
    assert sample_raster(pre_bloom_path, PORT_MANATEE) < 6
    assert sample_raster(peak_path, PORT_MANATEE) > 20
    image_names = sorted(path.name for path in tmp_path.glob("*.png"))
    assert image_names == ["field-2021-03-31T2300.png", "field-2021-04-09T2300.png"]


def test_trophic_raster_shows_bloom(replayed_stream, tmp_path):
    path = tmp_path / "classes.tif"
    export_field(*replayed_stream, path, "trophic", PEAK_TIME)
    assert sample_raster(path, PORT_MANATEE, OFF_ST_PETERSBURG, OLD_TAMPA_BAY).tolist() in ([2, 0, -1], [3, 0, -1])


def test_high_class_area_grows_during_bloom(replayed_stream):
    _, history = replayed_stream
    areas = history.get_rows_between("areas", end=PEAK_TIME)
    assert areas["high_km2"][0] == 0 < areas["high_km2"][-1]


def test_chlorophyll_is_low_before_bloom(replayed_stream, tmp_path):
    path = tmp_path / "chl.tif"
    export_field(*replayed_stream, path, "chl", PRE_BLOOM_TIME)
    assert sample_raster(path, PORT_MANATEE) < 6


def test_current_uncertainty_is_exported_as_factor(replayed_stream, tmp_path):
    path = tmp_path / "uncertainty.tif"
    export_field(*replayed_stream, path, "chl:uncertainty", None)
    with rasterio.open(path) as dataset:
        assert dataset.read(1, masked=True).min() > 1


@pytest.mark.parametrize(
    ("variable", "time", "expected_message"),
    [("chla", None, 'Nearest: "chl"'), (None, np.datetime64("2019-01-01", "us"), "Choose another time")],
)
def test_unavailable_field_error_names_remedy(replayed_stream, tmp_path, variable, time, expected_message):
    with pytest.raises(SomstreamError, match=expected_message):
        export_field(*replayed_stream, tmp_path / "field.tif", variable, time)
