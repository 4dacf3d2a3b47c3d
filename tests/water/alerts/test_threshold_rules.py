import pytest

from tests.water.pipeline_harness import PipelineHarness, generate_series, make_reading, sort_by_time


def test_eutrophic_fires_after_3_hours_and_resolves_after_1_day_at_80_percent():
    levels = [(0, 5, 10), (5, 7, 25), (7, 10, 10), (10, 20, 25), (20, 60, 18), (60, 100, 15)]
    harness = PipelineHarness().send_readings(
        *sort_by_time(*(generate_series(start, end, chl=level) for start, end, level in levels))
    )
    assert harness.get_alerts("eutrophic") == [(13, "firing"), (84, "resolved")]


def test_alert_reason_uses_configured_units():
    harness = PipelineHarness(variables={"chl": "mg/L"}).send_readings(*generate_series(0, 4, noise=0, chl=0.07))
    assert harness.get_alerts("eutrophic", "value", "reason") == [
        (3, "firing", 0.07, 'In the class "high" for 3 h: chl is 0.07 mg/L, against a bound of 0.02.')
    ]
    assert harness.get_alerts("worsening", "variable") == [(3, "firing", "hypereutrophic")]


def test_each_depth_has_separate_alerts():
    surface = generate_series(0, 60, depth=0.5, do=8)
    bottom = generate_series(0, 10, depth=6, do=1)
    harness = PipelineHarness().send_readings(*sort_by_time(surface, bottom))
    assert harness.get_alerts("hypoxia", "depth") == [(1, "firing", 6)]
    assert harness.get_alerts("silence", "depth") == [(12.5, "firing", 6)]


def test_custom_rule_fires_and_resolves():
    rules = {"warm": {"variable": "temp", "above": 30, "clear_at": 28, "hold_h": 1, "clear_h": 2}}
    harness = PipelineHarness(alerts={"rules": rules}).send_readings(
        *generate_series(0, 5, temp=32), *generate_series(5, 9, temp=29), *generate_series(9, 15, temp=27)
    )
    assert harness.get_alerts("warm") == [(1, "firing"), (11, "resolved")]


def test_missing_variable_neither_fires_nor_resolves():
    harness = PipelineHarness(
        scale={"preset": "aegean", "combine": "worst"}, variables={"chl": "ug/L", "po4": "umol/L", "temp": "degC"}
    )
    harness.send_readings(
        *generate_series(0, 30, chl=3, po4=0.05, temp=20), *generate_series(30, 90, po4=0.05, temp=20)
    )
    harness.send_readings(*generate_series(90, 99, station="b", po4=0.05, temp=20))
    assert harness.results["state"][-1] == "oligotrophic"
    assert harness.get_alerts("eutrophic", "station") == [(3, "firing", "a")]


@pytest.mark.parametrize(("sampling", "step_h"), [("continuous", 1), ("survey", 24)])
def test_partial_readings_fire_same_alerts_as_complete_readings(sampling, step_h):
    settings = {"scale": "aegean", "variables": {"chl": "ug/L", "po4": "umol/L", "no3": "umol/L"}, "sampling": sampling}
    # Another station trains the map to associate high chlorophyll with high nutrients.
    training_readings = generate_series(0, 10 * step_h, step_h, "b", chl=3, po4=2, no3=5)
    readings = [
        *generate_series(0, 10 * step_h, step_h, chl=0.05, po4=0.03, no3=0.3),
        *generate_series(10 * step_h, 20 * step_h, step_h, chl=3, po4=0.03, no3=0.3),
        *generate_series(20 * step_h, 30 * step_h, step_h, chl=3, po4=2, no3=0.3),
    ]
    parts = [{"time": reading["time"], name: reading[name]} for reading in readings for name in settings["variables"]]
    complete_alerts, partial_alerts = (
        PipelineHarness(**settings).send_readings(*training_readings, *payloads).get_alerts("eutrophic", "station")
        for payloads in (readings, parts)
    )
    assert partial_alerts == complete_alerts
    assert [hour for hour, _, station in complete_alerts if station == "a"] == [23 if sampling == "continuous" else 480]


def test_one_good_survey_sample_fires_without_hold():
    harness = PipelineHarness(sampling="survey", qc={"variables": {"chl": {"suspect_range": [0, 300]}}})
    harness.send_readings(
        make_reading(0, chl=20),
        make_reading(24, chl=400),
        make_reading(48, chl="<100"),
        make_reading(72, chl=265),
        make_reading(72, chl=2),
        make_reading(96, chl=3),
    )
    assert harness.get_alerts("eutrophic") == [(72, "firing"), (96, "resolved")]


def test_date_only_reading_fires_without_hold():
    assert len(PipelineHarness().send_readings({"time": "2021-04-09", "chl": 265}).get_alerts("eutrophic")) == 1
