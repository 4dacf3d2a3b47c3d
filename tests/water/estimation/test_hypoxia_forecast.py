import numpy as np
import pandas as pd

from tests.water.estimation.estuary import OXYGEN, VARIABLES, generate_values, run_values, send_values


def find_events(oxygen, threshold):
    """Return whether oxygen is below `threshold` within the next 12 hours."""
    return (pd.Series(oxygen).rolling(12).min().shift(-12) < threshold).to_numpy()


def test_probability_is_calibrated_and_has_skill():
    values = generate_values(8000, mean_oxygen=4.3)
    probabilities = run_values(values).results["hypoxia_probability"]
    is_scored = (values[:, OXYGEN] >= 2) & (np.arange(8000) >= 720) & np.isfinite(probabilities)
    assert is_scored.sum() > 6000
    assert set(probabilities[values[:, OXYGEN] < 2]) == {1}
    is_event = find_events(values[:, OXYGEN], 2)[is_scored]
    probabilities = probabilities[is_scored]
    assert np.mean((probabilities - is_event) ** 2) < 0.55 * is_event.var()
    for low, high in ((0, 0.1), (0.1, 0.5), (0.5, 1)):
        is_in_bin = (probabilities >= low) & (probabilities <= high)
        assert abs(probabilities[is_in_bin].mean() - is_event[is_in_bin].mean()) < 0.07


def test_risk_alert_precedes_most_hypoxia_alerts():
    harness = run_values(generate_values(5000, mean_oxygen=4.8))
    risks = harness.get_alerts("hypoxia_risk", "reason")
    onsets = [hour for hour, status in harness.get_alerts("hypoxia") if status == "firing" and hour > 720]
    is_warned = [[status for hour, status, _ in risks if hour <= onset - 2][-1:] == ["firing"] for onset in onsets]
    assert len(onsets) >= 5
    assert np.mean(is_warned) > 0.6
    assert "falls below 2 mg/L within 12 h" in risks[0][2]


def test_risk_alert_does_not_span_data_gap():
    values = generate_values(2000, mean_oxygen=4.8)
    firing_hour = int(run_values(values).get_alerts("hypoxia_risk")[0][0])
    hours = np.arange(firing_hour + 2)
    hours[-1] += 30 * 24
    alerts = run_values(values[: len(hours)], hours).get_alerts("hypoxia_risk", "reason")
    assert [alert[:2] for alert in alerts] == [(firing_hour, "firing"), (firing_hour + 12, "resolved")]
    assert "expired" in alerts[1][2]


def test_well_oxygenated_station_keeps_a_low_probability():
    harness = run_values(generate_values(5000, mean_oxygen=9))
    assert harness.results["hypoxia_probability"][100:].max() < 0.02
    assert harness.pipeline.get_status()["scores"]["hypoxia_probability"]["brier_skill"] is None


def test_probability_does_not_depend_on_the_unit():
    values = generate_values(1500, mean_oxygen=4)
    in_mg_per_l = run_values(values).results["hypoxia_probability"]
    values[:, OXYGEN] *= 31.2512
    in_umol_per_l = run_values(values, variables=VARIABLES | {"do": "umol/L"}).results["hypoxia_probability"]
    np.testing.assert_allclose(in_umol_per_l, in_mg_per_l, atol=0.02)


def test_probability_uses_the_threshold_of_the_stations_group():
    values = generate_values(1500, mean_oxygen=8)
    groups = {"upper": {"stations": ["b"], "alerts": {"hypoxia": {"below": 6.0}}}}
    harness = send_values(run_values(values, groups=groups), values, station="b")
    assert {station for *_, station in harness.get_alerts("hypoxia_risk", "station")} == {"b"}
    assert "below 6 mg/L" in harness.get_alerts("hypoxia_risk", "reason")[0][2]


def test_group_can_disable_the_risk_rule():
    values = generate_values(1000, mean_oxygen=4)
    groups = {"upper": {"stations": ["a"], "alerts": {"hypoxia_risk": {"enabled": False}}}}
    harness = send_values(run_values(values, groups=groups), values, station="b")
    assert {station for *_, station in harness.get_alerts("hypoxia_risk", "station")} == {"b"}


def test_steep_fall_within_an_hour_far_above_the_threshold_is_no_risk():
    hours = np.arange(0, 1500, 0.25)
    values = generate_values(len(hours))
    values[:, OXYGEN] = 8 + 0.05 * np.sin(hours) + 3 * np.interp(hours % 24, [10, 16, 17], [0, 1, 0])
    assert np.nanmax(run_values(values, hours).results["hypoxia_probability"]) < 0.01
