import numpy as np
import pytest

from tests.fields.fixtures import write_square_mask
from tests.water.pipeline_harness import PipelineHarness, format_hour, generate_series, sort_by_time

POSITIONS = {"a": (27.65, -82.55), "b": (27.76, -82.55), "c": (27.65, -82.44), "d": (27.76, -82.44)}


@pytest.fixture(params=["mask", "no_mask"])
def harness(request, tmp_path):
    return PipelineHarness(field={"mask": write_square_mask(tmp_path)} if request.param == "mask" else {})


def generate_bay(end_h, chl, stations="abcd", other_levels=None):
    """Return readings with `chl` at `stations`, and `other_levels` at the others."""
    series = (
        generate_series(0, end_h, 0.5, name, **({"chl": chl} if name in stations else other_levels))
        for name in POSITIONS
    )
    return [
        reading | dict(zip(("lat", "lon"), POSITIONS[reading["station"]], strict=True))
        for reading in sort_by_time(*series)
    ]


def test_bay_share_fires_and_resolves(harness):
    harness.send_readings(*generate_bay(120, lambda hour: 40 if 24 < hour < 60 else 3))
    assert harness.get_alerts("bay_share") == [(31.5, "firing"), (85.5, "resolved")]
    areas = harness.history.get_rows_between("areas")
    assert set(areas["share"]) == {0, 1}
    assert set(np.diff(areas["time"])) == {np.timedelta64(6, "h")}


def test_excursions_at_two_samples_do_not_satisfy_hold(harness):
    harness.send_readings(*generate_bay(48, lambda hour: 40 if hour > 20 and 1 <= hour % 6 < 2 else 12))
    assert (harness.history.get_rows_between("areas")["share"][-3:] == 1).all()
    assert harness.get_alerts("bay_share") == []


@pytest.mark.parametrize("other_levels", [{"chl": 18}, {"temp": 20}])
def test_one_station_does_not_fire(harness, other_levels):
    harness.send_readings(*generate_bay(30, 200, "a", other_levels))
    assert harness.history.get_rows_between("areas")["share"][-1] >= 0.25
    assert harness.get_alerts("bay_share") == []


def test_no_area_is_stated_without_mask():
    harness = PipelineHarness().send_readings(*generate_bay(30, 40, "abc", {"chl": 3}))
    areas = harness.history.get_rows_between("areas")
    assert np.isnan([column for name, column in areas.items() if name.endswith("_km2")]).all()
    assert set(areas["share"]) == {0.75}
    [(_, _, reason)] = harness.get_alerts("bay_share", "reason")
    assert reason.startswith("75% of the stations with a class (3 of 4)")
    assert harness.pipeline.create_view_renderer()()["field/trophic"]["areas_km2"] is None


def test_old_readings_do_not_repeat_present_area_row(harness):
    harness.send_readings(*generate_bay(30, 3))
    old_readings = generate_series(-2000, -800, 6, "boat", chl=3)
    harness.send_readings(
        *(reading | {"lat": 27.62 + row / 2000, "lon": -82.52} for row, reading in enumerate(old_readings))
    )
    periods = harness.history.get_rows_between("areas")["time"].astype("datetime64[6h]")
    assert len(set(periods)) == len(periods) >= 5


@pytest.mark.parametrize("late_h", [(22, 40), (50, 70), (80, 90), (20, 119)])
def test_late_readings_give_the_alerts_of_an_in_order_run(harness, late_h):
    readings = generate_bay(150, lambda hour: 40 if 24 < hour < 60 else 3)
    late_readings = readings[8 * late_h[0] : 8 * late_h[1]]
    harness.send_readings(*readings[: 8 * late_h[0]], *readings[8 * late_h[1] :], *late_readings)
    harness.revise_results(8).restart_pipeline().revise_results()
    assert harness.get_current_alerts("bay_share") == [(31.5, "firing"), (85.5, "resolved")]


def test_flagged_bloom_is_retracted_and_undo_restores_it(harness):
    readings = generate_bay(120, lambda hour: 40 if 24 < hour < 60 else 3)
    harness.send_readings(*readings[:400])
    period = {"start": format_hour(24), "end": format_hour(49.5)}
    for station in "abc":
        harness.execute_command("flag", station=station, flag="fail", reason="fouled", **period)
    assert harness.revise_results().get_current_alerts("bay_share") == []
    for edit_id in (1, 2, 3):
        harness.execute_command("undo", edit_id=edit_id)
    harness.revise_results().send_readings(*readings[400:])
    assert harness.get_current_alerts("bay_share") == [(31.5, "firing"), (85.5, "resolved")]


def test_station_counts_by_the_scale_of_its_group():
    scale = {"classes": ["clear", "bloom"], "bounds": {"chl": [100]}, "alert_from": "bloom"}
    harness = PipelineHarness(groups={"lagoon": {"stations": ["a", "b", "c"], "scale": scale}})
    harness.send_readings(*generate_bay(30, 40))
    assert set(harness.history.get_rows_between("areas")["share"]) == {0.25}
    assert harness.get_alerts("bay_share") == []
