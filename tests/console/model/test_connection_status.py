import pytest

from somstream.console.model.connection_status import ConnectionInfo, get_banner_status
from somstream.console.model.view_models import StatusMessage

ONLINE = StatusMessage(state="online", time=1000, last_input=999)


@pytest.mark.parametrize(
    ("is_connected", "state_duration_s", "status_age_s", "status", "expected_level", "expected_label"),
    [
        (False, 0, 0, None, "muted", "Connecting"),
        (False, 9, 9, None, "danger", "No connection"),
        (False, 0, 1, ONLINE, "danger", "No connection"),
        (True, 9, 9, None, "danger", "No daemon"),
        (True, 9, 1, StatusMessage(state="offline"), "danger", "Offline"),
        (True, 9, 1, StatusMessage(state="starting"), "warning", "Starting"),
        (True, 99, 99, ONLINE, "danger", "Not responding"),
        (True, 9, 1, StatusMessage(state="online", time=1000, last_input=900), "warning", "Stale data"),
        (True, 9, 1, StatusMessage(state="online", problems=["the disk is full"]), "warning", "Live, no data yet"),
        (True, 9, 1, ONLINE, "good", "Live"),
    ],
)
def test_banner_status(is_connected, state_duration_s, status_age_s, status, expected_level, expected_label):
    connection = ConnectionInfo("mqtt://broker", is_connected, "", state_duration_s, status_age_s)
    banner_status = get_banner_status(connection, status, 60, "bay.toml")
    assert banner_status.level == expected_level
    assert banner_status.label == expected_label
    assert bool(banner_status.message) == (expected_level in ("danger", "warning"))


def test_old_readings_that_just_arrived_are_not_called_live():
    status = StatusMessage(state="online", time=245 * 86_400, last_input=245 * 86_400 - 240, newest_reading=0)
    banner_status = get_banner_status(ConnectionInfo("mqtt://broker", True, "", 9, 1), status, 3600, "bay.toml")
    assert banner_status[:2] == ("warning", "Readings are 8 months old")
