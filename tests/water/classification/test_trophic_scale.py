import math

import pytest

from somstream.water.classification.trophic_scale import compute_oxygen_solubility
from tests.water.pipeline_harness import UNITS, PipelineHarness, make_reading

NUTRIENT_UNITS = {"chl": "ug/L", "po4": "umol/L", "no3": "mg/L as N"}
CUSTOM_SCALE = {"classes": ["fine", "poor", "dead"], "bounds": {"do": [5, 2]}, "alert_from": "poor"}


def classify_readings(scale, variables, *readings):
    harness = PipelineHarness(scale=scale, variables=variables, sampling="survey")
    return (
        harness.send_readings(*(make_reading(hour, **values) for hour, values in enumerate(readings)))
        .results["state"]
        .tolist()
    )


def test_value_on_bound_is_in_better_class():
    assert classify_readings("estuary", UNITS, *({"chl": value} for value in (5, 5.01, 20, 60, 61))) == [
        "low", "medium", "medium", "high", "hypereutrophic",
    ]  # fmt: skip
    assert classify_readings(CUSTOM_SCALE, UNITS, *({"do": value} for value in (5, 4.9, 2, 1))) == [
        "fine",
        "poor",
        "poor",
        "dead",
    ]


def test_carlson_preset_classifies_by_trophic_state_index():
    readings = ({"chl": math.exp((index - 30.6) / 9.81)} for index in (39.9, 40.1, 50.1, 70.1))
    assert classify_readings("carlson", UNITS, *readings) == [
        "oligotrophic",
        "mesotrophic",
        "eutrophic",
        "hypereutrophic",
    ]


def test_variables_combine_to_median_or_worst_class():
    reading = {"chl": 2, "po4": 0.1, "no3": 0.3 * 14.0067 / 1000}
    assert classify_readings("aegean", NUTRIENT_UNITS, reading) == ["lower mesotrophic"]
    assert classify_readings({"preset": "aegean", "combine": "worst"}, NUTRIENT_UNITS, reading) == ["eutrophic"]


@pytest.mark.parametrize(("trix", "state"), [(3.95, "high"), (4.05, "good"), (5.05, "moderate"), (6.05, "poor")])
def test_trix_preset_classifies_and_alerts_by_index(trix, state):
    variables = {"chl": "ug/L", "no3": "ug/L as N", "nh4": "ug/L as N", "tp": "ug/L as P"}
    reading = {"chl": 10 ** (1.2 * trix - 1.5) / (20 * 100 * 30), "no3": 70, "nh4": 30, "tp": 30}
    assert classify_readings("trix", variables | {"do_sat": "%"}, reading | {"do_sat": 120}) == [state]
    harness = PipelineHarness(scale="trix", variables=variables | UNITS, sampling="survey")
    harness.send_readings(make_reading(0, **reading, do=0.8 * compute_oxygen_solubility(20.0, 35.0), temp=20, sal=35))
    assert [value for _, _, value in harness.get_alerts("eutrophic", "value")] == (
        [pytest.approx(trix)] if trix > 5 else []
    )


def test_incomplete_trix_has_no_class_in_results_or_fields():
    variables = {"chl": "ug/L", "no3": "ug/L as N", "tp": "ug/L as P", "do_sat": "%"}
    harness = PipelineHarness(scale="trix", variables=variables, sampling="survey").send_readings(
        make_reading(0, chl=50, no3=70, tp=30, do_sat=120), make_reading(24, chl=50, no3=70, do_sat=120)
    )
    assert harness.results["state"].tolist() == ["poor", ""]
    assert harness.results["map_class"].tolist() == ["poor", ""]
    assert harness.pipeline.classify_values([[50, 70, 30, 120], [50, 70, math.nan, 120]]).tolist() == [3, -1]


def test_oxygen_solubility_matches_reference_values():
    assert [compute_oxygen_solubility(20.0, 0.0), compute_oxygen_solubility(10.0, 35.0)] == pytest.approx(
        [9.08, 9.03], abs=0.02
    )
