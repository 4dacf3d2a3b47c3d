import numpy as np
import pytest

from tests.water.pipeline_harness import HOUR_S, START_S, PipelineHarness, generate_series, make_reading, sort_by_time


@pytest.mark.parametrize("ahead_h", [5, 24 * 9000])
def test_one_wrong_clock_does_not_fire_for_other_stations(ahead_h):
    readings = sort_by_time(*(generate_series(0, 50, 1 / 6, station, chl=3) for station in "abc"))
    for reading in readings[60:]:
        reading["time"] += ahead_h * HOUR_S * (reading["station"] == "a")
    assert {
        station for _, _, station in PipelineHarness().send_readings(*readings).get_alerts("silence", "station")
    } <= {"a"}


@pytest.mark.parametrize("other_station_count", [0, 1, 5])
@pytest.mark.parametrize(("step_h", "timeout_h"), [(1 / 60, 1), (0.5, 3), (24, 144)])
def test_timeout_is_six_intervals_and_at_least_one_hour(other_station_count, step_h, timeout_h):
    last = 70 * step_h
    return_h = last + 2 * timeout_h
    other_series = [
        generate_series(0, return_h + step_h / 2, step_h, f"s{number}", chl=3) for number in range(other_station_count)
    ]
    harness = PipelineHarness().send_readings(
        *sort_by_time(generate_series(0, last + step_h / 2, step_h, chl=3), *other_series)
    )
    fired = [(round(last + timeout_h, 2), "firing")]
    assert harness.get_alerts("silence") == (fired if other_station_count else [])
    harness.send_readings(make_reading(return_h + step_h, chl=3), make_reading(return_h + 2 * step_h, chl=3))
    assert harness.get_alerts("silence") == [
        *fired,
        (round(return_h + step_h, 2), "resolved"),
    ]


def test_ticks_fire_when_no_readings_arrive():
    harness = PipelineHarness().send_readings(*generate_series(0, 5, chl=30))
    for hour in (5, 7, 8.5, 9):
        harness.handle_tick(START_S + hour * HOUR_S)
        assert harness.get_alerts("silence") == ([(7.5, "firing")] if hour > 8 else [])
    assert harness.get_view("bay")["stations"]["silent"].tolist() == [True]
    assert sorted(harness.restart_pipeline().get_view("bay")["alerts"]["rule"]) == ["eutrophic", "silence"]


def test_archives_sent_station_by_station_do_not_fire():
    assert (
        PipelineHarness()
        .send_readings(*generate_series(0, 99, chl=3), *generate_series(0, 99, station="b", chl=3))
        .get_alerts("silence")
        == []
    )


def test_stopped_sensor_fires_but_lab_variable_does_not():
    lab_samples = [make_reading(hour + 0.1, do=7) for hour in (5, 170)]
    harness = PipelineHarness().send_readings(
        *sort_by_time(
            generate_series(0, 10, chl=3, temp=20),
            generate_series(10, 200, temp=20),
            lab_samples,
            [make_reading(200, chl=3)],
        )
    )
    assert harness.get_alerts("silence", "variable") == [(33.5, "firing", "chl"), (200, "resolved", "chl")]


@pytest.mark.parametrize(("ahead_days", "has_wall_time"), [(27_000, False), (30, True)])
def test_future_timestamps_do_not_fire(ahead_days, has_wall_time):
    harness = PipelineHarness().send_readings(
        *sort_by_time(*(generate_series(0, 8, station=name, chl=3) for name in "abc"))
    )
    if has_wall_time:
        harness.handle_tick(START_S + 8 * HOUR_S)
    harness.send_readings(*(make_reading(ahead_days * 24, station=name, chl=3) for name in "ab"))
    harness.send_readings(*sort_by_time(*(generate_series(8, 16, station=name, chl=30) for name in "abc")))
    assert harness.get_alerts("silence") == []
    assert harness.revise_results().get_alerts("eutrophic") == [(11, "firing")] * 3


@pytest.mark.parametrize("outage_h", [2, 6, 24, 15_000])
def test_each_station_fires_once_per_outage(outage_h):
    before, after = (
        sort_by_time(
            *(generate_series(start + index / 60, start + 8, 0.25, name, chl=3) for index, name in enumerate("abc"))
        )
        for start in (0, 8 + outage_h)
    )
    alerts = PipelineHarness().send_readings(*before, *after).get_alerts("silence", "station")
    assert sorted(row[1:] for row in alerts) == [(status, name) for status in ("firing", "resolved") for name in "abc"]


def test_live_data_after_archive_fires_only_for_archived_stations():
    harness = PipelineHarness().send_readings(
        *sort_by_time(*(generate_series(0, 8, station=name, chl=3) for name in "ab"))
    )
    harness.send_readings(*generate_series(9000, 9004, 0.25, "new", chl=3))
    assert harness.get_alerts("silence", "station") == [(10.5, "firing", "a"), (10.5, "firing", "b")]


@pytest.mark.parametrize(("reading_count", "spacing_s"), [(30, 1), (2, 10), (5, 30), (300, 1), (99, 9), (30, 60)])
def test_burst_sampling_pauses_are_not_data_gaps(reading_count, spacing_s):
    rng = np.random.default_rng(0)
    bursts = [
        make_reading(4 * cycle + index * spacing_s / HOUR_S, chl=(40 if cycle >= 20 else 4) + rng.random())
        for cycle in range(30)
        for index in range(reading_count)
    ]
    harness = PipelineHarness().send_readings(*bursts)
    assert harness.get_alerts("eutrophic") == [(84, "firing")]
    assert harness.get_alerts("silence") == []
    (fired, _), _ = harness.send_readings(*generate_series(200, 200.01, 0.005, chl=40)).get_alerts("silence")
    assert fired == pytest.approx(116 + 24, abs=4)


def test_bench_test_does_not_set_interval_of_deployment():
    harness = PipelineHarness().send_readings(
        *generate_series(0, 1 / 60, 1 / HOUR_S, chl=3),
        *generate_series(240, 250, 0.25, chl=3),
        *generate_series(260, 261, 0.25, chl=3),
    )
    assert [hour for hour, status in harness.get_alerts("silence") if status == "firing"] == pytest.approx(
        [24, 251], abs=0.3
    )


@pytest.mark.parametrize(("value", "hour"), [(-9999, 24), (0, 71.5)])
def test_sensor_that_fails_from_start_fires(value, hour):
    harness = PipelineHarness().send_readings(
        *generate_series(0, 80, noise=0, chl=value, temp=lambda hour: 20 + hour / 100)
    )
    assert harness.get_alerts("silence", "variable") == [(hour, "firing", "chl")]


@pytest.mark.parametrize(
    "exemption",
    [
        {"stations": {"a": {"status": "inactive"}}},
        {"groups": {"seasonal": {"stations": ["a"], "alerts": {"silence": {"enabled": False}}}}},
    ],
)
def test_exempt_station_fires_only_once_it_is_monitored_again(exemption):
    harness = PipelineHarness(**exemption).send_readings(
        *sort_by_time(generate_series(0, 5, chl=3), generate_series(0, 20, station="b", chl=3))
    )
    assert harness.get_alerts("silence") == []
    harness.restart_pipeline(stations={}, groups={}).send_readings(*generate_series(20, 21, station="b", chl=3))
    assert harness.get_alerts("silence", "station") == [(7.5, "firing", "a")]
