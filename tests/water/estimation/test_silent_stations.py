import numpy as np
import pytest

from somstream.water.estimation.silent_stations import SilentStationEstimator
from tests.water.pipeline_harness import DAY_S, PipelineHarness, make_reading

STATION_COUNT = 12
NAMES = np.array([f"s{index:02}" for index in range(STATION_COUNT)], object)
GRID_POSITIONS = np.transpose(np.divmod(np.arange(STATION_COUNT), 4))
# An interior station has 4 times the chlorophyll of its neighbors, and varies more.
HOTSPOT = 5


def generate_surveys(survey_count):
    """Return log10 chlorophyll of shape (surveys, stations)."""
    rng = np.random.default_rng(0)
    is_hotspot = np.arange(STATION_COUNT) == HOTSPOT
    noise = np.where(is_hotspot, 0.1, 0.03) * rng.normal(size=(survey_count, STATION_COUNT))
    return 0.5 + 0.3 * rng.normal(size=(survey_count, 1)) + 0.6 * is_hotspot + noise


@pytest.mark.parametrize("station", [0, HOTSPOT])
def test_interval_holds_at_each_station(station):
    estimator = SilentStationEstimator(["chl"])
    scores = []
    for index, values in enumerate(generate_surveys(300)[..., np.newaxis]):
        others = np.where(NAMES[:, np.newaxis] == NAMES[station], np.nan, values)
        estimate, error = estimator.estimate_values(NAMES, 1e3 * GRID_POSITIONS, others, index * 30 * DAY_S)[station, 0]
        scores.append((estimate - values[station, 0]) / error)
        estimator.learn_sample(NAMES, 1e3 * GRID_POSITIONS, values, index * 30 * DAY_S)
    assert np.isnan(scores[:6]).all()
    assert 0.85 < np.mean(np.abs(scores[30:]) < 1.645) < 0.95


def test_anomaly_of_a_buoy_persists_into_its_silence():
    rng = np.random.default_rng(0)
    estimator = SilentStationEstimator(["chl"])
    values = np.zeros((STATION_COUNT, 1))
    errors = []
    for index in range(200):
        values = 0.9 * values + 0.1 * rng.normal(size=values.shape)
        others = np.where(NAMES[:, np.newaxis] == NAMES[0], np.nan, values)
        errors.append(
            estimator.estimate_values(NAMES, 1e3 * GRID_POSITIONS, others, index * DAY_S)[0, 0, 0] - values[0, 0]
        )
        estimator.learn_sample(NAMES, 1e3 * GRID_POSITIONS, values, index * DAY_S)
    # The values have a standard deviation of 0.23, of which 0.1 is new at each sample.
    assert np.std(errors[30:]) < 0.14


@pytest.mark.parametrize("is_enabled", [True, False])
def test_field_passes_through_the_estimate_of_a_silent_station(is_enabled):
    surveys = generate_surveys(40)
    harness = PipelineHarness(sampling="survey", field={"stale_h": 240}, estimates={"enabled": is_enabled})
    for index, values in enumerate(surveys):
        harness.send_readings(
            *(
                make_reading(index * 720, station=name, lat=27 + row / 100, lon=-82 + column / 100, chl=10**value)
                for name, (row, column), value in zip(NAMES, GRID_POSITIONS.tolist(), values.tolist(), strict=True)
                if name != NAMES[HOTSPOT] or index < len(surveys) - 1
            )
        )
    renderer = harness.restart_pipeline().pipeline.field_renderer
    snapshot, geometry = renderer.get_snapshot_at(harness.history, None)
    raster = renderer.build_raster(snapshot, geometry, 0)
    cells_xy = geometry.water_mask.grid.compute_cell_centers(np.ones(raster.image.shape, bool))
    cell = np.linalg.norm(cells_xy - geometry.stations_xy[HOTSPOT], axis=1).argmin()
    excess = raster.image.flat[cell] - np.delete(surveys[-1], HOTSPOT).mean()
    assert excess == pytest.approx(0.6 * is_enabled, abs=0.08)
    assert (0.07 < raster.compute_uncertainty().flat[cell] < 0.16) == is_enabled
    assert ("estimated from their history: 1." in raster.summary) == is_enabled
    assert not raster.is_fresh[HOTSPOT]


def test_values_of_the_previous_survey_do_not_enter_an_estimate():
    estimator = SilentStationEstimator(["chl"])
    surveys = generate_surveys(30)[..., np.newaxis]
    for index, values in enumerate(surveys):
        estimator.learn_sample(NAMES, 1e3 * GRID_POSITIONS, values, index * 30 * DAY_S)
    values = surveys[-1].copy()
    values[0] = np.nan
    values[-4:] += 1  # a tenfold bloom, at the only stations that were visited again
    estimate, _ = estimator.estimate_values(NAMES, 1e3 * GRID_POSITIONS, values, 900 * DAY_S)[0, 0]
    assert estimate == pytest.approx(surveys[-1, 0, 0] + 1, abs=0.15)
