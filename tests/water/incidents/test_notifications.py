import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from somstream.core.errors import InputError
from tests.water.incidents.live_stream import LiveStream
from tests.water.pipeline_harness import DAY_S, HOUR_S, START_S, generate_series, make_reading, sort_by_time


def generate_oxygen(start_h, end_h, hypoxic_h=(0, 0), station="a", step_h=1):
    def get_oxygen(hour):
        return 1 if hypoxic_h[0] <= hour < hypoxic_h[1] else 7

    return generate_series(start_h, end_h, step_h, station, chl=3, do=get_oxygen)


def get_hour(notification):
    return round((notification.time_s - START_S) / HOUR_S, 2)


def test_hypoxia_is_announced_at_once_repeated_daily_and_closed():
    stream = LiveStream().send_live(generate_oxygen(0, 90, (10, 40)))
    assert [(get_hour(item), item.kind, item.severity) for item in stream.notifications] == [
        (11, "opened", "critical"),
        (35, "reminder", "critical"),
        (59, "reminder", "critical"),
        (64, "closed", "critical"),
    ]
    incidents = stream.incidents
    assert [incidents[name].tolist() for name in ("family", "opened", "closed", "stations")] == [
        ["hypoxia"],
        ["2023-11-15T09:13:20Z"],
        ["2023-11-17T14:13:20Z"],
        ["a"],
    ]


def test_message_has_name_local_time_present_value_peak_neighbors_flag_and_command():
    stations = {name: {"lat": 38, "lon": -121 + index / 10} for index, name in enumerate("abcde")}
    stations["a"]["name"] = "Road 22"
    stream = LiveStream(stations=stations, timezone="America/Los_Angeles")
    readings = [generate_series(0, 27, 1, name, noise=0.001, do=7) for name in "cde"]
    readings.append(generate_series(0, 27, 1, "b", noise=0.001, do=lambda hour: 1.9 if hour == 25 else 4))
    readings.append(generate_series(0, 27, 1, "a", noise=0, do=lambda hour: 0.5 if hour == 9 else 1 + hour / 100))
    reminder = stream.send_live(sort_by_time(*readings)).notifications[1]
    assert reminder.title == "hypoxia at Road 22: reminder (critical)"
    assert reminder.body == (
        "Road 22 (a): hypoxia since 2023-11-14 15:13 PST. do is 1.25 mg/L at 2023-11-15 15:13 PST "
        "(limit 2, lowest 0.5). Latest flag: good. Neighbors past their limit: 1 of 3. They read: b 1.9, c 7, d 7.\n"
        "To acknowledge: somstream alert ack CONFIG --stream bay --incident 1"
    )
    assert json.loads(reminder.plot)["labels"] == {"a": "Road 22"}


def test_acknowledgement_ends_reminders_until_the_next_critical_firing():
    readings = sort_by_time(generate_oxygen(0, 80, (2, 99)), generate_oxygen(0, 80, (50, 99), "b"))
    stream = LiveStream().send_live(readings[:10])
    with pytest.raises(InputError, match="nothing is firing in incident 9"):
        stream.send_command("ack", incident=9)
    assert stream.send_command("ack", incident=1, comment="Boat sent") == "Acknowledged 1 alert in incident 1."
    stream.send_live(readings[10:])
    assert [(get_hour(item), item.kind) for item in stream.notifications] == [
        (3, "opened"),
        (51, "escalated"),
        (75, "reminder"),
    ]


def test_warning_escalates_when_its_stations_double_and_others_go_to_the_digest():
    def generate_bloom(index):
        return generate_series(0, 44, 1, f"s{index}", chl=lambda hour: 30 if hour >= 5 * index else 15)

    stream = LiveStream().send_live(sort_by_time(*map(generate_bloom, range(5))))
    assert [(get_hour(item), item.kind) for item in stream.notifications if item.kind != "digest"] == [
        (3, "opened"),
        (8, "escalated"),
        (18, "escalated"),
    ]
    [digest] = [item for item in stream.notifications if item.kind == "digest"]
    assert digest.body.startswith("s4: ")


def test_flapping_rule_sends_four_messages():
    rule = {"variable": "temp", "above": 30, "hold_h": 0, "clear_h": 0}
    stream = LiveStream(alerts={"rules": {"warm": rule}})
    stream.send_live(generate_series(0, 70, 1, temp=lambda hour: 32 if hour < 40 and hour % 4 < 2 else 28))
    assert stream.get_kinds("warm") == ["opened", "closed", "escalated", "closed"]


def test_archive_notifies_nobody_but_has_incidents():
    stream = LiveStream(start_h=9000).send_backlog(
        generate_oxygen(0, 100, (10, 20)) + generate_oxygen(100, 200, (150, 200))
    )
    stream.wait_until_hour(9050)
    assert stream.incidents["family"].tolist() == ["hypoxia", "hypoxia", "telemetry"]
    assert stream.notifications == []


def test_archive_that_ends_in_a_bloom_hides_no_later_bloom():
    stream = LiveStream(start_h=9000).send_backlog(generate_series(0, 9, 1, "old", chl=30))
    stream.send_live(generate_series(9000, 9080, 1, chl=lambda hour: 30 if hour < 9010 or hour > 9070 else 3))
    assert stream.get_kinds("eutrophic") == ["opened", "closed", "opened"]


def test_hypoxia_is_announced_after_the_wall_clock_is_set_back():
    stream = LiveStream(start_h=9000).restart_daemon(0).send_live(generate_oxygen(0, 4, (0, 9)))
    assert stream.get_kinds("hypoxia") == ["opened"]


def test_outage_is_detected_after_the_wall_clock_is_set_back():
    stream = LiveStream().send_live(generate_oxygen(0, 5)).wait_until_hour(5)
    stream.send_backlog(generate_oxygen(5, 6)).restart_daemon(9000).wait_until_hour(9001)
    stream.restart_daemon(6).wait_until_hour(14)
    assert stream.get_alerts("silence") == [(11, "firing")]


def test_silence_keeps_its_duration_when_the_wall_clock_is_set_back():
    stream = LiveStream(start_h=9000)
    stream.send_command("silence", hours=3)
    stream.restart_daemon(0).send_live(generate_oxygen(0, 6, (0, 9)))
    assert [(int(get_hour(item)), item.kind) for item in stream.notifications] == [(3, "opened")]


def test_reminders_pause_while_the_data_are_not_current():
    stream = LiveStream().send_live(generate_oxygen(0, 4, (0, 999))).send_live(generate_oxygen(200, 202, (0, 999)))
    hypoxia_messages = [(int(get_hour(item)), item.kind) for item in stream.notifications if item.rules == "hypoxia"]
    assert hypoxia_messages == [(1, "opened"), (25, "reminder"), (200, "reminder")]


@pytest.mark.parametrize("metadata", [{"status": "inactive"}, {"inactive_variables": ["do"]}])
def test_alert_of_inactive_station_is_only_in_the_digest_until_it_is_active(metadata):
    stream = LiveStream(stations={"a": metadata}).send_live(generate_oxygen(0, 30, (0, 99)))
    assert {item.kind for item in stream.notifications} == {"digest"}
    assert "a: hypoxia since" in stream.notifications[0].body
    stream.restart_daemon(30, stations={}).send_live(generate_oxygen(30, 33, (0, 99)))
    assert [(item.kind, item.severity) for item in stream.notifications][-1] == ("opened", "critical")


def test_hypoxia_at_a_wrong_time_is_critical_and_routed_as_hypoxia():
    stream = LiveStream(groups={"upper": {"stations": ["a"], "alerts": {"hypoxia": {"below": 4}}}})
    stream.send_live(generate_oxygen(0, 55))
    for reading in generate_series(55, 59, 1, chl=3, do=3):
        stream.wait_until_hour((reading["time"] - START_S) / HOUR_S)
        stream.send_backlog([reading | {"time": reading["time"] - 1024 * 7 * DAY_S}]).finish_revisions()
    [message] = [item for item in stream.wait_until_hour(59).notifications if "hypoxia" in item.rules.split()]
    assert message.title == "hypoxia at a wrong time at a in upper: opened (critical)"


def test_message_omits_implied_alerts_and_compares_each_neighbor_with_its_own_limit():
    scale = {"classes": ["low", "high", "hypereutrophic"], "bounds": {"chl": [200, 500]}, "alert_from": "high"}
    stream = LiveStream(
        groups={"lagoon": {"stations": ["b"], "scale": scale}}, alerts={"bay_share": {"enabled": False}}
    )
    readings = sort_by_time(*(generate_series(0, 5, 1, name, chl=99) for name in "ab"))
    stream.send_live([reading | {"lat": 38, "lon": -121} for reading in readings])
    [message] = stream.notifications
    assert message.rules == "eutrophic worsening"
    assert message.body.count("a: class") == 1
    assert "Neighbors past their limit: 0 of 1." in message.body


def test_reminder_says_that_the_station_has_recovered():
    stream = LiveStream().send_live(generate_oxygen(0, 27, (0, 9)))
    assert "within the limit again" in stream.notifications[-1].body


def test_revision_leaves_the_alert_of_an_inactive_station_resolved():
    stream = LiveStream().send_live(generate_oxygen(0, 6, (0, 9)))
    stream.restart_daemon(6, stations={"a": {"status": "inactive"}}).wait_until_hour(7)
    stream.send_backlog([make_reading(2.5, station="a", do=1)]).finish_revisions().wait_until_hour(8)
    assert stream.get_current_alerts("hypoxia") == [(1, "firing"), (5, "resolved")]
    assert stream.get_kinds("hypoxia") == ["opened", "closed"]


def test_command_accepts_a_display_name_and_lists_the_open_incidents():
    stream = LiveStream(stations={"a": {"name": "Road 22"}}).send_live(generate_oxygen(0, 3, (0, 9)))
    with pytest.raises(InputError, match=r"in incident 7. Open incidents: 1 \(hypoxia\)"):
        stream.send_command("ack", incident=7)
    assert stream.send_command("ack", station="Road 22") == "Acknowledged 1 alert at a."


def test_slow_backlog_is_judged_once_it_has_arrived():
    stream = LiveStream(start_h=50)
    for reading in generate_oxygen(0, 50, (1, 10)):
        stream.send_backlog([reading]).wait_until_hour((stream.now_s + 2 - START_S) / HOUR_S)
    assert stream.get_kinds("hypoxia") == ["closed"]


@pytest.mark.parametrize(("age_days", "expected_kinds"), [(1.5, ["opened"]), (13, ["opened"]), (15, [])])
def test_survey_sample_is_current_for_two_weeks(age_days, expected_kinds):
    stream = LiveStream(start_h=24 * age_days, sampling="survey").send_backlog([make_reading(0, station="a", do=1)])
    assert stream.wait_until_hour(24 * age_days + 0.1).get_kinds("hypoxia") == expected_kinds


def test_alert_that_outlasts_its_silence_is_announced_then():
    stream = LiveStream().send_live(generate_oxygen(0, 2))
    stream.send_command("silence", hours=8)
    stream.send_live(generate_oxygen(2, 12, (2, 99)))
    assert [(int(get_hour(item)), item.kind) for item in stream.notifications] == [(9, "opened")]


@pytest.mark.parametrize("groups", [{}, {"upper": {"stations": ["s1", "s2"]}}])
def test_outage_of_200_stations_is_one_incident_and_one_message(groups):
    stream = LiveStream(groups=groups)
    for hour in range(4):
        stream.wait_until_hour(hour)
        stream.send_backlog([make_reading(hour - index / 400, station=f"s{index}", chl=3) for index in range(200)])
    stream.wait_until_hour(60)
    [message] = [item for item in stream.notifications if item.kind != "digest"]
    assert (message.title, message.group) == ("no data at 200 stations: opened (warning)", "*" if groups else "")
    assert stream.incidents["family"].tolist() == ["telemetry"]


def test_groups_have_separate_incidents():
    stream = LiveStream(groups={"upper": {"stations": ["a"]}})
    stream.send_live(sort_by_time(*(generate_oxygen(0, 4, (0, 9), name) for name in "ab")))
    assert [(item.kind, item.group) for item in stream.notifications] == [("opened", "upper"), ("opened", "")]


def test_station_that_moves_to_another_group_is_announced_there():
    stream = LiveStream().send_live(generate_oxygen(0, 4, (0, 9)))
    stream.restart_daemon(4, groups={"upper": {"stations": ["a"]}}).send_live(generate_oxygen(4, 6, (0, 9)))
    assert [(item.kind, item.group) for item in stream.notifications] == [("opened", ""), ("opened", "upper")]
    assert stream.incidents["group"].tolist() == ["upper"]


@pytest.mark.parametrize("metadata", [{"status": "retired"}, {"inactive_variables": ["chl"]}])
def test_inactive_station_or_sensor_ends_its_alerts_and_fires_again_when_active(metadata):
    stream = LiveStream().send_live(generate_series(0, 6, 1, chl=30, do=7))
    stream.restart_daemon(6, stations={"a": metadata})
    if "status" not in metadata:
        stream.send_live(generate_series(6, 60, 1, do=7))
    stream.wait_until_hour(60)
    assert stream.get_alerts("eutrophic") == [(3, "firing"), (5, "resolved")]
    assert stream.get_alerts("silence") == []
    stream.restart_daemon(60, stations={}).send_live(generate_series(60, 66, 1, chl=30, do=7))
    assert stream.get_kinds("eutrophic") == ["opened", "closed", "opened"]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    onset_h=st.integers(2, 70),
    duration_h=st.integers(3, 80),
    outage_start_h=st.integers(4, 40),
    outage_duration_h=st.integers(1, 70),
    is_daemon_down=st.booleans(),
)
def test_hypoxia_is_announced_exactly_once_whatever_the_outage(
    onset_h, duration_h, outage_start_h, outage_duration_h, is_daemon_down
):
    outage_end_h = outage_start_h + outage_duration_h
    readings = generate_oxygen(0, max(outage_end_h, onset_h) + 3, (onset_h, onset_h + duration_h))
    stream = LiveStream().send_live(readings[:outage_start_h])
    if is_daemon_down:
        stream.restart_daemon(outage_end_h)
    stream.wait_until_hour(outage_end_h).send_backlog(readings[outage_start_h:outage_end_h])
    stream.send_live(readings[outage_end_h:])

    hours = [hour for hour, _status in stream.get_alerts("hypoxia")]
    if len(hours) == 1:
        expected_kinds = ["opened"]
    elif outage_start_h <= hours[0] and hours[1] < outage_end_h:
        expected_kinds = ["closed"]
    else:
        expected_kinds = ["opened", "closed"]
    assert stream.get_kinds("hypoxia") == expected_kinds
