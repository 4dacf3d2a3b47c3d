import re
from pathlib import Path

import pandas as pd

from somstream.simulate.bay import bay_readings, build_demo_config

STATION_COUNT = 34


def replay_readings(run_cli, readings):
    """Replay `readings` into the directory `out`, and return the report's HTML."""
    Path("bay.toml").write_text(build_demo_config(Path()))
    readings.to_csv("bay.csv", index=False)
    run_cli("replay", "bay.toml", "bay.csv", "--out", "out")
    return Path("out/report.html").read_text(encoding="utf-8")


def test_report_matches_replayed_alerts_and_flags(run_cli):
    readings = pd.DataFrame(bay_readings(STATION_COUNT * 48 * 2))
    readings.loc[1000, "temp"] = 900
    report = replay_readings(run_cli, readings)
    alerts = pd.read_csv("out/alerts.csv")
    fired_alerts = alerts[(alerts["status"] == "firing") & (alerts["rule"] == "eutrophic")]
    assert len(fired_alerts) > 5
    assert f"<td>eutrophic<td>{len(fired_alerts)}<td>" in report
    assert report.count('<summary class="row">') == STATION_COUNT
    assert report.count('class="alert"') >= fired_alerts["station"].nunique()
    assert re.search(r"temp \(degC\)<td>3,264<td>\d+<td>1<td>0", report)
    assert 'class="failed"' in report


def test_report_escapes_station_names(run_cli):
    readings = pd.DataFrame(bay_readings(STATION_COUNT * 48 * 2)).replace("B01", "<script>")
    report = replay_readings(run_cli, readings)
    assert "<script>" not in report
    assert "&lt;script&gt;" in report


def test_report_is_written_for_single_reading(run_cli):
    assert "No rule fired" in replay_readings(run_cli, pd.DataFrame(bay_readings(1)))
