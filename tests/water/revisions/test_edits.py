import numpy as np
import pytest

from somstream.core.errors import InputError
from somstream.core.packing import pack
from tests.water.pipeline_harness import PipelineHarness, format_hour, generate_series, make_reading

EDIT = {"station": "a", "variable": "chl", "start": format_hour(10), "end": format_hour(30), "reason": "fouled"}


def create_fouled_stream():
    """Return a stream whose fluorometer has read 30 µg/L since hour 10."""
    readings = generate_series(0, 30, noise=0.03, chl=lambda hour: 30 if hour >= 10 else 3, do=8)
    return PipelineHarness().send_readings(*readings)


def test_flag_retracts_alert_and_undo_restores_it():
    harness = create_fouled_stream()
    original = harness.results
    assert "Edit 1: flag fail, for 40 values of chl at a" in harness.execute_command("flag", flag="fail", **EDIT)
    results = harness.restart_pipeline().revise_results().results
    assert set(results["chl_flag"][20:]) == {4}
    assert set(results["qc"][20:]) == {"chl:operator"}
    assert set(results["state"][20:]) == {""}
    np.testing.assert_array_equal(results["chl"], original["chl"])
    assert harness.get_current_alerts("eutrophic") == []
    assert [row[1:] for row in harness.get_alerts("eutrophic", "notify")] == [("firing", 1), ("retracted", 1)]
    bay_view = harness.get_view("bay")
    assert bay_view["stations"]["state"].tolist() == [""]
    assert not len(bay_view["alerts"]["rule"])

    assert harness.execute_command("undo", edit_id=1) == "Edit 2: undid edit 1, for 40 values."
    for name in ("chl_flag", "qc", "state"):
        np.testing.assert_array_equal(harness.revise_results().results[name], original[name])
    assert harness.get_view("bay")["alerts"]["rule"].tolist() == ["eutrophic"]
    edits = harness.history.get_rows_between("edits")
    assert edits["change"].tolist() == ["flag fail", "undo 1"]
    assert edits["reason"][0] == "fouled"


def test_good_flag_overrides_failed_test():
    harness = PipelineHarness().send_readings(make_reading(10, chl=5000))
    assert harness.results["chl_flag"].tolist() == [4]
    harness.execute_command("flag", flag="good", **EDIT)
    assert harness.revise_results().results["state"].tolist() == ["hypereutrophic"]


@pytest.mark.parametrize(
    ("correction", "expected"),
    [({"offset": -1}, [4, 3, 3, 3, 4]), ({"gain": 0.5}, [4, 2, 2, 2, 4]), ({"drift": 2}, [4, 4, 5, 6, 4])],
)
def test_correction_keeps_received_value_and_recognizes_its_duplicate(correction, expected):
    readings = [make_reading(hour, chl=4) for hour in (0, 10, 20, 30, 40)]
    harness = PipelineHarness().send_readings(*readings[:2], *readings[3:])
    harness.execute_command("correct", **EDIT, **correction)
    results = harness.send_readings(*readings).revise_results().results
    assert results["chl"].tolist() == expected
    np.testing.assert_array_equal(results["chl_raw"], np.where(np.equal(expected, 4), np.nan, 4))
    harness.execute_command("undo", edit_id=1)
    assert harness.revise_results().results["chl"].tolist() == [4] * 5
    assert np.isnan(harness.results["chl_raw"]).all()


@pytest.mark.parametrize(
    ("action", "arguments", "message"),
    [
        ("flag", {"station": "aa"}, 'no station "aa"'),
        ("flag", {"variable": "chla"}, 'no variable "chla".*chl'),
        ("flag", {"variable": "sal"}, "no stored value of sal at a"),
        ("flag", {"start": format_hour(40), "end": format_hour(50)}, "no stored value"),
        ("flag", {"end": format_hour(9)}, "must be after start"),
        ("flag", {"reason": " "}, "reason is empty"),
        ("flag", {"start": format_hour(-200)}, "daily rollups"),
        ("correct", {}, "exactly one of"),
        ("correct", {"offset": 1, "gain": 2}, "exactly one of"),
        ("correct", {"gain": 0}, "gain is 0"),
        ("correct", {"offset": 1, "variable": None}, "no variable"),
        ("undo", {"edit_id": 7}, "no edit 7"),
    ],
)
def test_invalid_edit_is_refused_and_changes_nothing(action, arguments, message):
    harness = create_fouled_stream()
    day = np.array([format_hour(-100)[:10]], "datetime64[us]")
    harness.history.tables["rollups"] = [{"time": day, "station": np.array(["a"], object)}]
    state = pack(harness.pipeline.get_state())
    with pytest.raises(InputError, match=message):
        harness.execute_command(action, **EDIT | {"flag": "fail"} | arguments)
    assert pack(harness.pipeline.get_state()) == state


@pytest.mark.parametrize(("variables", "expected_oxygen_flags"), [([], {4}), (["chl"], {1})])
def test_maintenance_window_applies_to_stored_readings_until_it_is_removed(variables, expected_oxygen_flags):
    harness = create_fouled_stream()
    original_flags = harness.results["chl_flag"]
    window = {"start": format_hour(10), "end": format_hour(30), "variables": variables}
    results = harness.restart_pipeline(maintenance=[window]).revise_results().results
    assert results["chl_flag"].tolist() == [*original_flags[:20], *[4] * 40]
    assert set(results["do_flag"][20:]) == expected_oxygen_flags
    assert harness.get_current_alerts("eutrophic") == []
    assert not harness.restart_pipeline().pipeline.has_stale_results()
    results = harness.restart_pipeline(maintenance=[]).revise_results().results
    np.testing.assert_array_equal(results["chl_flag"], original_flags)
