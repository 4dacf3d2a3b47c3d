"""Series queries against a real store, and the columns that the `bay` view has for triage."""

from contextlib import closing

import numpy as np
import pytest

from somstream.core.errors import InputError
from somstream.core.history_schemas import HistoryView, SeriesQuery
from somstream.core.packing import pack, unpack
from somstream.core.pipeline import PipelineOutput
from somstream.core.table import concatenate_tables
from somstream.core.view_schemas import BayView, parse_view
from somstream.runtime.storage.database import Database
from somstream.runtime.storage.store import ResultStore
from somstream.water.history import series
from somstream.water.history.query import answer_series_query
from tests.water.pipeline_harness import HOUR_S, START_S, PipelineHarness, format_hour, generate_series, make_reading


@pytest.fixture
def run_query(tmp_path):
    def query_store(harness, start_h, end_h, stations=("a",), variables=("do",), **options):
        query = SeriesQuery(
            stations=stations,
            variables=variables,
            start=START_S + start_h * HOUR_S,
            end=START_S + end_h * HOUR_S,
            **options,
        )
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.sqlite"
        with closing(Database(path)) as database:
            store = ResultStore(database)
            tables = {name: concatenate_tables(tables) for name, tables in harness.history.tables.items()}
            store.add_output(PipelineOutput(tables))
            store.commit(1, b"")
            return parse_view(HistoryView, unpack(pack(answer_series_query(harness.pipeline.config, store, query))))

    return query_store


def get_hypoxic_level(hour):
    return 1.0 if 10 <= hour < 20 else 6.0


def test_reduced_series_keeps_extremes_under_each_flag(run_query, monkeypatch):
    monkeypatch.setattr(series, "_MAX_BUFFERED_ROWS", 100)
    readings = generate_series(0, 400, do=6.0)
    readings[300]["do"] = 5.0
    readings[301]["do"] = 900.0
    readings[303]["do"] = 6.9
    harness = PipelineHarness().send_readings(*readings)
    (view,) = run_query(harness, 0, 400, bins=10).series
    assert (view.row_count, view.bin_s, view.interval_s) == (800, 40 * HOUR_S, HOUR_S / 2)
    assert len(view.table["time"]) < 40
    assert {5.0, 6.9, 900.0, readings[-1]["do"]} <= set(view.table["value"])


def test_depths_of_one_station_are_separate_series(run_query):
    readings = generate_series(0, 5, depth=1.0, do=7.0) + generate_series(0, 5, depth=9.0, do=1.0)
    harness = PipelineHarness().send_readings(*sorted(readings, key=lambda reading: reading["time"]))
    views = run_query(harness, 0, 5, variables=["do", "unknown"]).series
    assert [(view.layer, round(view.table["value"].mean()), view.bin_s) for view in views] == [
        ("1 m", 7, 0),
        ("9 m", 1, 0),
    ]


def test_query_with_too_many_series_is_rejected(run_query, monkeypatch):
    monkeypatch.setattr(series, "MAX_SERIES_COUNT", 1)
    harness = PipelineHarness().send_readings(make_reading(0, do=5, chl=3))
    with pytest.raises(InputError, match="too large"):
        run_query(harness, 0, 1, variables=["do", "chl"])


def test_alert_that_began_before_period_has_start_end_and_incident(run_query):
    harness = PipelineHarness().send_readings(*generate_series(0, 60, do=get_hypoxic_level))
    alerts = run_query(harness, 14, 15).alerts
    (row,) = np.flatnonzero(alerts["rule"] == "hypoxia")
    (firing, resolution) = harness.get_current_alerts("hypoxia")
    assert alerts["time"][row] == np.datetime64(format_hour(firing[0])[:-1])
    assert alerts["end_s"][row] == START_S + resolution[0] * HOUR_S
    assert alerts["severity"][row] == "critical"
    assert alerts["incident_id"][row] > 0
    assert "hypoxia" not in run_query(harness, 56, 60).alerts["rule"]


def test_edit_is_listed_until_it_is_undone(run_query):
    harness = PipelineHarness().send_readings(*generate_series(0, 60, do=get_hypoxic_level))
    period = {"start": format_hour(9), "end": format_hour(21)}
    harness.execute_command("flag", station="a", variable="do", flag="fail", reason="fouled", **period)
    history = run_query(harness.revise_results(), 0, 30)
    assert history.edits["reason"].tolist() == ["fouled"]
    assert history.edits["end_s"].tolist() == [START_S + 21 * HOUR_S]
    assert "hypoxia" not in history.alerts["rule"]
    harness.execute_command("undo", edit_id=int(history.edits["id"][0]))
    assert not len(run_query(harness.revise_results(), 0, 30).edits["id"])


def test_bay_view_classifies_station_by_scale_of_its_group():
    harness = PipelineHarness(groups={"lake": {"stations": ["b"], "scale": "carlson"}}, stations={"b": {"name": "Bee"}})
    harness.send_readings(make_reading(0, station="a", chl=10), make_reading(0, station="b", chl=10))
    bay = parse_view(BayView, unpack(pack(harness.get_view("bay"))))
    assert bay.stations["state"].tolist() == harness.results["state"].tolist() == ["medium", "eutrophic"]
    assert bay.stations["name"].tolist() == ["a", "Bee"]
    assert (bay.stations["excess"] > 0).tolist() == [False, True]


def test_bay_view_gives_alert_its_severity_and_current_value():
    harness = PipelineHarness().send_readings(*generate_series(0, 15, do=get_hypoxic_level), make_reading(15, do=0.7))
    harness.execute_command("ack", rule="hypoxia", by="ann", comment="boat sent")
    alerts = harness.get_view("bay")["alerts"]
    (row,) = np.flatnonzero(alerts["rule"] == "hypoxia")
    names = ("severity", "watched_variable", "current_value", "acknowledged_by", "comment")
    assert [alerts[name][row] for name in names] == ["critical", "do", 0.7, "ann", "boat sent"]
