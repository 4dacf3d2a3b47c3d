"""A window on 200 stations in a bloom, of which six are hypoxic. The views come from a real pipeline."""

import csv
import io

import numpy as np
import pytest

pytest.importorskip("PySide6")

from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QApplication

from somstream.console.model.field_layers import build_layer
from somstream.console.model.triage import AlertRow
from somstream.console.model.view_models import parse_retained_view
from somstream.console.panels.bay import BayPanel
from somstream.console.panels.incidents import IncidentsPanel
from somstream.console.panels.stations import StationsPanel
from somstream.console.widgets.station_markers import HYPOXIA_COLOR
from somstream.core.colors import to_rgb
from somstream.core.packing import pack, unpack
from tests.console.scenarios import generate_bloom_readings, get_hypoxic_stations
from tests.console.test_panels import create_data_source, show_views
from tests.water.pipeline_harness import HOUR_S, START_S, PipelineHarness

STATION_COUNT = 200
HYPOXIC_STATIONS = get_hypoxic_stations(STATION_COUNT)


@pytest.fixture(scope="module")
def harness():
    harness = PipelineHarness(stations={"S001": {"name": "Old Mill Creek"}}, field={"method": "idw"})
    return harness.send_readings(*generate_bloom_readings(STATION_COUNT))


@pytest.fixture(scope="module")
def views(harness):
    render_views = harness.pipeline.create_view_renderer(include_unchanged=True)
    return harness.pipeline.get_changed_views(include_unchanged=True) | render_views()


@pytest.fixture
def driver(open_window, recordings, views):
    driver = open_window(create_data_source(recordings["water"]))
    driver.sent_commands = []
    driver.data_source.send_command = driver.sent_commands.append
    show_views(driver, views)
    return driver


def show_past_hour(driver, harness, hour):
    time_s = START_S + hour * HOUR_S
    views = unpack(pack(harness.pipeline.get_views_at(harness.history, np.datetime64(time_s, "s"))))
    driver.state.set_history_time(time_s)
    driver.state.set_historical_views(time_s, {key: parse_retained_view(key, view) for key, view in views.items()})
    driver.process_frames()


def test_hypoxic_stations_come_first_in_every_view(driver):
    list_view = driver.get_panel(IncidentsPanel).list_view
    incident, *alerts = list_view.rows[:7]
    assert incident.title == "Hypoxia"
    assert [alert.station for alert in alerts] == HYPOXIC_STATIONS
    assert list_view.viewport().rect().contains(list_view.visualRect(list_view.model().index(6)))
    assert driver.get_panel(StationsPanel).model.stations[:6] == HYPOXIC_STATIONS
    query = driver.state.build_series_query()
    assert (query.stations, query.variables) == (HYPOXIC_STATIONS[:1], ["do"])

    panel = driver.get_panel(BayPanel)
    assert set(panel.station_painter.label_rects) == set(HYPOXIC_STATIONS)
    pixels = driver.capture_pixels(panel.canvas)
    columns, rows = panel.canvas.to_pixels(driver.state.grid.stations_xy).astype(int).T
    is_marked = np.abs(pixels[rows, columns] - to_rgb([HYPOXIA_COLOR])).max(axis=1) < 3
    assert set(HYPOXIC_STATIONS) <= set(np.array(driver.state.grid.stations)[is_marked])


def test_worst_station_without_hypoxia_has_highest_value(driver, views):
    bay = views["bay"]
    alerts = {name: column[bay["alerts"]["family"] == "bloom"] for name, column in bay["alerts"].items()}
    show_views(driver, {"bay": bay | {"alerts": alerts}})
    assert driver.state.get_plotted_stations() == [bay["stations"]["station"][bay["stations"]["chl"].argmax()]]


def test_click_on_alert_plots_its_variable_and_onset(driver):
    list_view = driver.get_panel(IncidentsPanel).list_view
    driver.state.history.variables = ["chl"]
    driver.state.set_period((START_S - 99 * HOUR_S, START_S - 90 * HOUR_S))
    driver.click_row(list_view, 3)
    alert = list_view.rows[3]
    query = driver.state.build_series_query()
    assert (query.stations, query.variables) == ([HYPOXIC_STATIONS[2]], ["do"])
    assert query.start < alert.start_time_s < query.end
    assert driver.state.history.focused_alert == alert


def test_selected_alerts_are_acknowledged_with_one_comment(driver):
    panel = driver.get_panel(IncidentsPanel)
    driver.click_row(panel.list_view, 0)
    driver.click_row(panel.list_view, 2, Qt.KeyboardModifier.ControlModifier)
    driver.click_widget(panel.comment_field)
    driver.enter_text("boat sent")
    expected = [
        ("ack", station, "hypoxia", "boat sent") for station in HYPOXIC_STATIONS if station != HYPOXIC_STATIONS[1]
    ]
    assert [(item.action, item.station, item.rule, item.comment) for item in driver.sent_commands] == expected


def test_filter_limits_list_and_actions(driver):
    panel = driver.get_panel(IncidentsPanel)
    driver.click_widget(panel.search_field)
    driver.enter_text("old mill")
    assert {row.station for row in panel.list_view.rows if isinstance(row, AlertRow)} == {"S001"}
    driver.press_keys("Ctrl+A")
    driver.press_keys("A")
    assert {command.station for command in driver.sent_commands} == {"S001"}


def test_sonde_alert_offers_trust(driver, views):
    alerts = {name: column[:1].copy() for name, column in views["bay"]["alerts"].items()}
    alerts["rule"][0] = "moved_sonde"
    show_views(driver, {"bay": views["bay"] | {"alerts": alerts}})
    panel = driver.get_panel(IncidentsPanel)
    driver.click_row(panel.list_view, 1)
    driver.click_widget(panel.trust_button)
    assert [(command.action, command.station) for command in driver.sent_commands] == [("trust", alerts["station"][0])]


def test_station_table_sorts_searches_and_exports(driver):
    panel = driver.get_panel(StationsPanel)
    header = panel.table_view.horizontalHeader()
    driver.click_widget(header.viewport(), QPoint(header.sectionViewportPosition(2) + 20, 10))
    bay = driver.state.bay
    assert panel.model.stations == bay.stations["station"][bay.stations["chl"].argsort(kind="stable")].tolist()
    driver.press_keys("/")
    driver.enter_text("creek")
    panel.export_menu.copy_table()
    (row,) = csv.DictReader(io.StringIO(QApplication.clipboard().text()))
    assert (row["station"], row["name"]) == ("S001", "Old Mill Creek")


def test_looking_back_keeps_live_count_and_color_scales(driver, harness):
    def get_color_scales():
        state = driver.state
        return [
            build_layer(name, state, state.bay, driver.window.scaled_theme.theme).legend_items[0]
            for name in ("do", "temp")
        ]

    live_scales = get_color_scales()
    assert 2 in live_scales[0].ticks
    show_past_hour(driver, harness, 0)
    assert get_color_scales() == live_scales
    live_count = len(driver.state.live_bay.alerts["rule"])
    assert [metric[:2] for metric in driver.window.header.summary.metrics[:2]] == [
        (str(live_count), "open alerts now"),
        ("6", "hypoxic now"),
    ]
    assert f"Firing now: {live_count} alerts" in driver.get_panel(IncidentsPanel).placeholder_label.text()
