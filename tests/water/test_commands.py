import numpy as np
import pytest

from somstream.core.errors import InputError
from tests.water.pipeline_harness import (
    DAY_S,
    START_S,
    PipelineHarness,
    generate_sea_and_river,
    generate_series,
    sort_by_time,
)


def create_frozen_harness():
    """Return a harness with a trained, frozen map, and that map's weights."""
    harness = PipelineHarness().send_readings(*generate_sea_and_river())
    weights = harness.get_view("map")["weights"]
    harness.execute_command("freeze")
    return harness, weights


def generate_fouled_readings():
    return generate_series(300, 500, 1, "sea", 0.1, chl=400, sal=60, do=20, temp=40)


def test_ack_marks_only_matching_alerts_and_survives_restart():
    harness = PipelineHarness().send_readings(*generate_series(0, 5, chl=30, do=1))
    assert harness.execute_command("ack", rule="hypoxia") == "Acknowledged 1 alert of the rule hypoxia."
    alerts = harness.restart_pipeline().get_view("bay")["alerts"]
    assert dict(zip(alerts["rule"], alerts["acknowledged"], strict=True)) == {"hypoxia": True, "eutrophic": False}


def test_test_command_notifies_only_firing():
    harness = PipelineHarness()
    harness.execute_command("test", now=START_S + DAY_S)
    assert harness.get_alerts("test", "notify") == [(24, "firing", 1), (24, "resolved", 0)]


@pytest.mark.parametrize(
    ("target", "message"), [({"rule": "hypoxya"}, 'Nearest: "hypoxia"'), ({"station": "z"}, 'no station "z"')]
)
def test_unknown_rule_or_station_is_rejected(target, message):
    harness = PipelineHarness().send_readings(*generate_series(0, 5, chl=30, do=1))
    with pytest.raises(InputError, match=message):
        harness.execute_command("silence", **target)


def test_frozen_map_classifies_without_learning():
    harness, initial_weights = create_frozen_harness()
    harness.restart_pipeline().send_readings(*generate_fouled_readings()[:100])
    np.testing.assert_array_equal(harness.get_view("map")["weights"], initial_weights)
    assert harness.results["state"][-1] == "hypereutrophic"


def test_rollback_restores_weights_from_before_resume():
    harness, initial_weights = create_frozen_harness()
    readings = generate_fouled_readings()
    harness.restart_pipeline().send_readings(*readings[:100])
    harness.execute_command("resume")
    assert harness.send_readings(*readings[100:]).get_view("map")["weights"][:, 0].max() > 300
    harness.execute_command("rollback", days=5)
    np.testing.assert_allclose(harness.get_view("map")["weights"], initial_weights, rtol=1e-4)


def test_rollback_beyond_oldest_snapshot_is_rejected():
    harness = PipelineHarness().send_readings(*generate_sea_and_river())
    with pytest.raises(InputError, match="no snapshot"):
        harness.execute_command("rollback", days=100)


@pytest.mark.parametrize("station", ["a", "new"])
@pytest.mark.parametrize("days", [1, 100])
def test_rollback_age_includes_long_data_gap(station, days):
    archive = sort_by_time(generate_series(0, 100, chl=3), generate_series(0, 100, station="b", chl=3))
    harness = (
        PipelineHarness()
        .send_readings(*archive, *generate_series(640 * 24, 640 * 24 + 2, station=station, chl=3))
        .restart_pipeline()
    )
    with pytest.raises(InputError, match=r"The oldest is 639\.\d days old"):
        harness.execute_command("rollback", days=700)
    outcome = harness.execute_command("rollback", days=days)
    assert outcome == "The map is as it was on 2023-11-18, 636.1 days before the newest reading."
