from tests.water.incidents.live_stream import LiveStream
from tests.water.incidents.test_notifications import generate_oxygen
from tests.water.pipeline_harness import format_hour


def test_backlog_behind_the_newest_reading_is_announced_with_its_peak():
    readings = generate_oxygen(0, 50, (20, 99))
    readings[30]["do"] = 0.3
    stream = LiveStream().send_live(readings[:10]).wait_until_hour(49)
    stream.send_backlog([readings[-1], *readings[10:-1]]).finish_revisions()
    assert stream.get_kinds("hypoxia") == ["opened"]
    assert "lowest 0.3)" in next(item.body for item in stream.notifications if item.rules == "hypoxia")


def test_backfill_of_a_live_station_notifies_nobody(monkeypatch):
    monkeypatch.setattr("somstream.water.revisions.reviser.PAGE_ROW_COUNT", 24)
    stream = LiveStream(start_h=500).send_live(generate_oxygen(500, 503))
    stream.send_backlog(generate_oxygen(0, 150, (10, 100))).finish_revisions()
    assert "hypoxia" in stream.incidents["family"]
    assert stream.get_kinds("hypoxia") == []


def test_corrected_alert_is_retracted_and_leaves_no_incident():
    stream = LiveStream().send_live(generate_oxygen(0, 8, (3, 99)))
    stream.send_backlog([reading | {"correction": True} for reading in generate_oxygen(0, 8)]).finish_revisions()
    stream.send_live(generate_oxygen(8, 40))
    assert [(item.kind, item.severity) for item in stream.notifications] == [
        ("opened", "critical"),
        ("retracted", "critical"),
    ]
    assert stream.incidents["id"].tolist() == []


def flag_oxygen(stream, start_h, end_h):
    period = {"start": format_hour(start_h), "end": format_hour(end_h)}
    stream.execute_command("flag", stream.now_s, station="a", variable="do", flag="fail", reason="fouled", **period)
    return stream.finish_revisions()


def test_pruned_alert_is_retracted_and_changes_its_incident(monkeypatch):
    monkeypatch.setattr("somstream.water.incidents.grouping._MAX_RESOLVED_ALERTS", 1)
    stream = LiveStream(alerts={"hypoxia": {"clear_h": 1}, "silence": {"enabled": False}})
    for start_h, end_h in [(0, 10), (10, 50), (50, 90), (90, 100)]:
        stream.send_live(generate_oxygen(start_h, end_h, (start_h + 2, start_h + 6)))
    assert stream.incidents["id"].tolist() == [1, 2, 3]
    assert 1 not in stream.pipeline.incident_stage.registry.incidents
    flag_oxygen(stream.restart_daemon(100), 2, 5)
    assert stream.incidents["opened"][0] == format_hour(13)
    flag_oxygen(stream, 12, 15)
    assert stream.incidents["id"].tolist() == [2, 3]
    retractions = [(item.severity, item.incident_id) for item in stream.notifications if item.kind == "retracted"]
    assert retractions == [("critical", "1"), ("critical", "1")]


def test_flagged_peak_is_replaced_by_the_worst_remaining_value(monkeypatch):
    monkeypatch.setattr("somstream.water.revisions.reviser._ROWS_PER_SNAPSHOT", 4)
    readings = generate_oxygen(0, 27, (0, 99))
    readings[3]["do"] = 0.6
    readings[18]["do"] = 0.3
    stream = LiveStream().send_live(readings[:24])
    flag_oxygen(stream, 18, 18).send_live(readings[24:])
    assert stream.notifications[-1].kind == "reminder"
    assert "lowest 0.6)" in stream.notifications[-1].body


def test_alert_log_has_the_time_of_the_announcement():
    stream = LiveStream(start_h=20).send_backlog(generate_oxygen(0, 6, (0, 9)))
    assert stream.get_alerts("hypoxia", "announced") == [(1, "firing", format_hour(20))]
    stream.now_s += 36
    assert flag_oxygen(stream, 0, 6).get_alerts("hypoxia", "announced")[-1] == (1, "retracted", format_hour(20.01))
