"""Wrong clocks and upload schedules, through the whole pipeline.

Each scenario runs in real time, where a message arrives at its true time, and accelerated, where all arrive at its end.
"""

import json
from itertools import groupby

import numpy as np
import pytest

from somstream.core.pipeline import MessageBatch
from somstream.water.stream_clock import _select_by_rank
from tests.water.pipeline_harness import HOUR_S, START_S, PipelineHarness, generate_series, sort_by_time

GPS_ROLLOVER_H = 1024 * 7 * 24
YEAR_H = 8766

for_each_arrival_mode = pytest.mark.parametrize("is_accelerated", [False, True], ids=["real_time", "accelerated"])


def generate_network(station_count, end_h, **levels):
    """Return readings every 15 minutes, each with its true time as `sent`."""
    readings = sort_by_time(*(generate_series(0, end_h, 0.25, f"s{index}", **levels) for index in range(station_count)))
    for reading in readings:
        index = int(reading["station"][1:])
        reading |= {"sent": reading["time"], "lat": 27 + index / 50, "lon": -82 + index % 3 / 50}
    return readings


def shift_clocks(readings, stations, shift_h, start_h=0, end_h=np.inf):
    for reading in readings:
        if reading["station"] in stations and start_h <= (reading["sent"] - START_S) / HOUR_S < end_h:
            reading["time"] += shift_h * HOUR_S
    return readings


def send_live(readings, is_accelerated, harness=None):
    """Send `readings` in the order of `sent`, with a tick every two hours in real time."""
    harness = harness or PipelineHarness()
    readings = sorted(readings, key=lambda reading: reading["sent"])
    for _, group in groupby(readings, lambda reading: reading["sent"] // (2 * HOUR_S)):
        group = list(group)
        arrival_times_s = [readings[-1]["sent"] if is_accelerated else reading["sent"] for reading in group]
        payloads = [json.dumps(reading).encode() for reading in group]
        messages = MessageBatch(["somstream/bay/in"] * len(group), payloads, arrival_times_s)
        harness.history.add_output(harness.pipeline.process_messages(messages, harness.history))
        harness.revise_results().handle_tick(arrival_times_s[-1])
    return harness


def get_firing_stations(harness, rule):
    return sorted(station for _, status, station in harness.get_alerts(rule, "station") if status == "firing")


def get_field_stations(harness):
    snapshot = harness.pipeline.station_values.create_snapshot()
    return set(snapshot.names[~np.isnan(snapshot.values[:, 0])])


@for_each_arrival_mode
def test_upload_interval_is_learned(is_accelerated):
    readings = generate_network(2, 48, chl=3)
    for reading in readings[::2]:
        reading["sent"] += (START_S - 900 - reading["time"]) % (4 * HOUR_S)
    harness = send_live([reading for reading in readings if reading["sent"] < START_S + 47.6 * HOUR_S], is_accelerated)
    assert harness.get_alerts("silence") == []
    assert harness.get_alerts("clock_error") == []
    assert get_field_stations(harness) == {"s0", "s1"}

    later_readings = [reading for reading in generate_network(2, 60, chl=3)[2 * 191 :] if reading["station"] == "s1"]
    assert get_firing_stations(send_live(later_readings, is_accelerated, harness), "silence") == ["s0"]


def test_one_backlog_does_not_lengthen_timeout():
    readings = [reading for reading in generate_network(2, 30, chl=3) if reading["station"] == "s1"]
    for reading in generate_network(1, 20, chl=3):
        is_buffered = START_S + 10 * HOUR_S <= reading["time"] < START_S + 19.5 * HOUR_S
        readings.append(reading | {"sent": START_S + 19.5 * HOUR_S - 1} if is_buffered else reading)
    alerts = send_live(readings, is_accelerated=False).get_alerts("silence")
    assert [hour for hour, status in alerts if status == "firing"] == [11.25, 21.25]


@for_each_arrival_mode
@pytest.mark.parametrize("station_count", [1, 3])
@pytest.mark.parametrize("shift_h", [20, 60 * YEAR_H])
def test_one_future_timestamp_neither_hides_hypoxia_nor_fires_silence(is_accelerated, station_count, shift_h):
    readings = generate_network(station_count, 40, chl=3, do=lambda hour: 7 if hour < 11 else 0.8)
    harness = send_live(shift_clocks(readings, ["s0"], shift_h + 0.1, 10, 10.1), is_accelerated)
    assert (12, "firing", "s0") in harness.get_alerts("hypoxia", "station")
    assert harness.get_alerts("silence") == []
    assert harness.get_alerts("clock_error") == []
    assert harness.get_view("bay")["time"] == START_S + 39.75 * HOUR_S


@for_each_arrival_mode
@pytest.mark.parametrize("station_count", [1, 3])
def test_clock_rollover_fires_clock_error_with_values(is_accelerated, station_count):
    readings = generate_network(station_count, 30, noise=0, do=lambda hour: 7 + hour / 100 if hour < 12 else 0.8)
    harness = send_live(shift_clocks(readings, ["s0"], -GPS_ROLLOVER_H, 10, 28), is_accelerated)
    alerts = harness.get_alerts("clock_error", "station", "variable", "reason")
    assert [alert[1:4] for alert in alerts] == [
        (status, "s0", variable) for status in ("firing", "resolved") for variable in ("", "do")
    ]
    assert "reads 2004-03-31T08:43:20Z" in alerts[0][-1]
    assert "do 0.8 mg/L" in alerts[1][-1]


@for_each_arrival_mode
@pytest.mark.parametrize("start_h", [0, 10])
@pytest.mark.parametrize("shift_h", [10, 53 * YEAR_H, -8])
@pytest.mark.parametrize("stations", [["s0", "s1"], ["s4", "s5"]])
def test_minority_of_wrong_clocks_fires_only_clock_error(is_accelerated, start_h, shift_h, stations):
    readings = generate_network(6, 24, chl=3)
    harness = send_live(shift_clocks(readings, stations, shift_h + 0.1, start_h), is_accelerated)
    assert get_firing_stations(harness, "clock_error") == stations
    assert not set(get_firing_stations(harness, "silence")) - set(stations)
    assert harness.pipeline.stream_clock.watermark_s == START_S + 23.75 * HOUR_S


@for_each_arrival_mode
@pytest.mark.parametrize("start_h", [0, 5])
@pytest.mark.parametrize("station", ["s0", "s11"])
def test_one_wrong_clock_leaves_other_stations_in_field(is_accelerated, start_h, station):
    readings = generate_network(12, 24, chl=lambda hour: 3 if hour < 8 else 40)
    harness = send_live(shift_clocks(readings, [station], 4, start_h), is_accelerated)
    assert get_field_stations(harness) == {f"s{index}" for index in range(12)} - {station}
    assert get_firing_stations(harness, "bay_share") == [""]


@pytest.mark.parametrize("station_count", [1, 3])
def test_rules_and_field_both_follow_a_corrected_clock(station_count):
    readings = generate_network(station_count, 20, chl=lambda hour: 3 if hour < 11 else 40)
    for reading in shift_clocks(readings, ["s0"], 240, 10, 11):
        reading["sent"] += 1000 * HOUR_S
    harness = send_live(readings, is_accelerated=True)
    assert (14, "firing", "s0") in harness.get_alerts("eutrophic", "station")
    assert harness.pipeline.station_values.create_snapshot().values[0, 0] == pytest.approx(40, rel=0.1)


def test_lone_station_that_stays_a_year_behind_fires_clock_error():
    harness = send_live(shift_clocks(generate_network(1, 4, chl=3), ["s0"], -YEAR_H), is_accelerated=False)
    assert harness.get_alerts("clock_error") == [(1, "firing")]


@pytest.mark.parametrize("direction", [1, -1])
def test_slow_backlog_does_not_fire_clock_error(direction):
    backlog = shift_clocks(generate_network(1, 48, chl=3), ["s0"], -200)[::direction]
    for index, reading in enumerate(backlog):
        reading["sent"] = START_S + 60 * index
    other_readings = generate_network(2, 4, chl=3)[1::2]
    assert send_live(backlog + other_readings, is_accelerated=False).get_alerts("clock_error") == []


def test_watermark_never_passes_arrival_time():
    harness = send_live(shift_clocks(generate_network(3, 8, chl=3), ["s0", "s1", "s2"], 2, 4), is_accelerated=False)
    assert harness.pipeline.stream_clock.watermark_s <= START_S + 7.75 * HOUR_S
    assert get_firing_stations(harness, "clock_error") == ["s0", "s1", "s2"]


def test_select_by_rank_equals_sorting():
    rng = np.random.default_rng(0)
    for count in range(1, 30):
        values = rng.choice([-np.inf, *rng.normal(size=count)], count + 2)
        selected = [_select_by_rank(values.copy(), count, rank) for rank in range(count)]
        assert selected == sorted(values[:count])
