from datetime import UTC, datetime

import numpy as np
import pytest

from tests.water.pipeline_harness import HOUR_S, START_S, PipelineHarness, generate_series, sort_by_time

WEEKLY_RULE = {"variable": "do", "below": 5, "statistic": "mean", "window_h": 168}


def create_harness(rule, **settings):
    return PipelineHarness(alerts={"rules": {"limit": rule}}, **settings)


def test_each_group_has_its_own_limits_scale_and_rules():
    alerts = {"hypoxia": {"below": 4}, "rules": {"warm": {"variable": "temp", "above": 20}}}
    harness = PipelineHarness(groups={"upper": {"stations": ["a"], "scale": "carlson", "alerts": alerts}})
    harness.send_readings(*sort_by_time(*(generate_series(0, 6, station=name, chl=12, do=3, temp=25) for name in "ab")))
    for rule in ("hypoxia", "eutrophic", "warm"):
        assert [row[1:] for row in harness.get_alerts(rule, "station")] == [("firing", "a")]
    assert harness.results["state"][:2].tolist() == ["eutrophic", "medium"]


def test_alert_continues_when_its_station_joins_a_group():
    harness = PipelineHarness().send_readings(*generate_series(0, 6, do=1))
    harness.restart_pipeline(groups={"upper": {"stations": ["a"], "alerts": {"hypoxia": {"below": 4}}}})
    harness.send_readings(*generate_series(6, 40, do=3), *generate_series(40, 70, do=6))
    assert harness.get_alerts("hypoxia") == [(1, "firing"), (64, "resolved")]


@pytest.mark.parametrize(("statistic", "function"), [("mean", np.mean), ("min", np.min), ("max", np.max)])
def test_windowed_rule_fires_within_one_bin_of_the_exact_statistic(statistic, function):
    readings = generate_series(0, 900, do=lambda hour: 9 - hour / 130 + np.sin(hour / 24 * 2 * np.pi))
    values = np.array([reading["do"] for reading in readings])
    expected_row = next(row for row in range(335, len(values)) if function(values[row - 335 : row + 1]) < 5)
    harness = create_harness(WEEKLY_RULE | {"statistic": statistic}).send_readings(*readings[:700])
    harness.restart_pipeline().send_readings(*readings[700:])
    [(hour, _, reason)] = harness.get_alerts("limit", "reason")
    assert hour == pytest.approx(expected_row / 2, abs=168 / 96)
    assert reason.startswith(f"The {statistic} of do over 7 days is")


def test_window_needs_its_coverage():
    harness = create_harness(WEEKLY_RULE)
    harness.send_readings(*generate_series(0, 48, do=4), *generate_series(150, 300, do=4))
    assert harness.get_alerts("limit") == [(150 + 0.75 * 168, "firing")]


def test_rule_applies_only_in_its_local_months():
    december_h = (datetime(2023, 12, 1, 8, tzinfo=UTC).timestamp() - START_S) / HOUR_S
    rule = {"variable": "do", "below": 5, "months": [12], "hold_h": 0, "clear_h": 0}
    harness = create_harness(rule, timezone="America/Los_Angeles").send_readings(*generate_series(0, 1300, 1, do=4))
    firing_h = np.ceil(december_h)
    assert harness.get_alerts("limit") == [(firing_h, "firing"), (firing_h + 31 * 24, "resolved")]
