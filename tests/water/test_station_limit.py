import pytest

from tests.water.pipeline_harness import START_S, PipelineHarness, make_reading

DAY_S = 86_400


def send_stations(harness, day, names, reading_day=None, is_batched=True):
    reading_day = day if reading_day is None else reading_day
    readings = [make_reading(24 * reading_day, chl=3, station=name) for name in names]
    for batch in [readings] if is_batched else [[reading] for reading in readings]:
        harness.send_readings(*batch, arrival_s=START_S + day * DAY_S)


def get_problem_bodies(harness):
    notifications = harness.history.get_rows_between("notifications")
    return notifications["body"][notifications["kind"] == "problem"].tolist()


@pytest.mark.parametrize("is_batched", [True, False])
def test_unused_stations_expire_and_rejections_are_notified_daily(is_batched):
    harness = PipelineHarness(max_stations=3)
    send_stations(harness, 0, "abcde", is_batched=is_batched)
    send_stations(harness, 300, "af", is_batched=is_batched)
    send_stations(harness.restart_pipeline(), 400, "bghi", is_batched=is_batched)
    assert "".join(harness.results["station"]) == "abc" + "a" + "bg"
    assert [body.split('"')[1] for body in get_problem_bodies(harness)] == ["d", "f", "h"]


def test_old_timestamps_do_not_raise_the_limit():
    harness = PipelineHarness(max_stations=2)
    for name, reading_day in zip("abc", (0, 400, 800), strict=True):
        send_stations(harness, 900, name, reading_day)
    assert "".join(harness.results["station"]) == "ab"
