import numpy as np

from tests.water.pipeline_harness import HOUR_S, START_S, UNITS, PipelineHarness, generate_series


def test_historical_bay_view_shows_past_stations_and_alerts():
    harness = PipelineHarness(variables=UNITS).send_readings(
        *generate_series(0, 10, chl=30), *generate_series(10, 50, chl=3)
    )
    past_view = harness.pipeline.get_views_at(harness.history, np.datetime64(START_S + 5 * HOUR_S, "s"))["bay"]
    assert past_view["stations"]["state"].tolist() == ["high"]
    assert past_view["alerts"]["rule"].tolist() == ["eutrophic"]
    assert past_view["stations"].keys() == harness.get_view("bay")["stations"].keys()
