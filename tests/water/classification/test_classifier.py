import numpy as np
import pytest

from tests.water.pipeline_harness import PipelineHarness, for_each_model_kind, generate_sea_and_river, generate_series


@for_each_model_kind
def test_first_reading_has_complete_result(kind):
    results = PipelineHarness(model={"kind": kind}).send_readings(*generate_series(0, 0.5, chl=30)).results
    assert results["map_class"][0] == "high"
    assert results["state"][0] == "high"
    assert results["neuron"][0] >= 0
    assert np.isfinite([results["confidence"], results["novelty"]]).all()


@for_each_model_kind
@pytest.mark.parametrize("labels", ["scale", "votes"])
def test_reading_without_scale_variable_has_no_class(kind, labels):
    harness = PipelineHarness(model={"kind": kind}, map={"labels": labels}).send_readings(*generate_sea_and_river())
    harness.send_readings(
        *generate_series(300, 310, 1, "no_fluorometer", sal=8, do=11, temp=22),
        *generate_series(300, 310, 1, "failed_fluorometer", chl=-9999, sal=8, do=11, temp=22),
    )
    results = harness.results
    assert {*results["state"][-20:], *results["map_class"][-20:]} == {""}
    assert np.isnan(results["confidence"][-20:]).all()
    assert (results["neuron"][-20:] >= 0).all()
    assert harness.get_view("bay")["stations"]["state"].tolist() == ["low", "high", "", ""]
    assert harness.get_alerts("eutrophic", "station") == [(3, "firing", "river")]


@for_each_model_kind
def test_new_class_is_detected_immediately(kind):
    harness = PipelineHarness(model={"kind": kind}).send_readings(
        *generate_sea_and_river(0, 600), *generate_series(600, 605, 1, "sea", chl=65, sal=34)
    )
    assert set(harness.results["map_class"][-5:]) == {"hypereutrophic"}


def test_novelty_is_measured_against_lagged_reference_set():
    def compute_seasonal_temperature(hour):
        return 20 + 8 * np.sin(hour / 8766 * 2 * np.pi)

    harness = PipelineHarness().send_readings(
        *generate_series(0, 9000, 2, noise=0.05, chl=3, sal=33, temp=compute_seasonal_temperature)
    )
    assert harness.get_alerts("novelty") == []
    harness.send_readings(
        *generate_series(9000, 14000, 2, noise=0.05, chl=3, sal=15, temp=compute_seasonal_temperature)
    )
    (fired, _), (resolved, _) = harness.get_alerts("novelty")
    assert fired == 9012
    assert 90 < (resolved - fired) / 24 < 120
