"""An operator's investigation on the Yolo sondes, with mouse and keys, under Xvfb and against a real daemon."""

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("PySide6")

from PIL import Image
from PySide6.QtCore import QPoint, Qt

from somstream.console.model.stream_directory import StreamDirectory
from somstream.console.panels.bay import BayPanel
from somstream.console.panels.history import HistoryPanel
from somstream.console.panels.stations import StationsPanel
from tests.support.requirements import require_real_data
from tests.support.servers import Daemon, build_embedded_broker_section, run_somstream
from tests.support.streams import build_water_section

STATIONS = ["RD22", "LIS"]
ZONE = "-08:00"


def get_time_s(local_time):
    return pd.Timestamp(local_time + ZONE).timestamp()


@pytest.fixture(scope="module")
def readings():
    frame = pd.read_csv(require_real_data("water/yolo/tidy.csv.gz"), usecols=["time", "station", "chl", "do"])
    is_selected = frame["time"].between("2019-09-18", "2019-09-30") & frame["station"].isin([*STATIONS, "I80"])
    return frame[is_selected].dropna()


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, readings):
    directory = tmp_path_factory.mktemp("yolo")
    station_lines = [
        f'stations.{row.station} = {{ name = "{row.name}", lat = {row.lat}, lon = {row.lon} }}\n'
        for row in pd.read_csv(require_real_data("water/yolo/stations.csv")).itertuples()
    ]
    config_path = directory / "yolo.toml"
    config_path.write_text(
        f'{build_embedded_broker_section()}[streams.yolo]\nkind = "water"\nscale = "estuary"\ntimezone = "{ZONE}"\n'
        f'variables = {{ chl = "ug/L", do = "mg/L" }}\n{"".join(station_lines)}{build_water_section("idle")}'
    )
    readings.to_csv(directory / "readings.csv", index=False)
    with Daemon(config_path, "yolo") as daemon:
        run_somstream("publish", config_path, directory / "readings.csv", "--stream", "yolo")
        yield daemon


@pytest.fixture
def driver(daemon, open_window):
    with StreamDirectory(daemon.config, "yolo") as streams:
        driver = open_window(streams.data_source, streams=streams)
        wait_for_history(driver)
        driver.wait_until(lambda: driver.state.grid)
        yield driver


def wait_for_history(driver):
    state = driver.window.state
    driver.wait_until(lambda: state.history.loaded and state.history.loaded.query == state.build_series_query())


def get_bars(panel, lane_title):
    return [bar for lane in panel.plot.lanes if lane.title == lane_title for bar in lane.bars]


def test_compare_flag_undo_and_save(driver, readings, tmp_path):
    driver.click_widget(driver.window.page_buttons["Investigate"])
    panel = driver.get_panel(HistoryPanel)
    stations_panel = driver.get_panel(StationsPanel)
    for station, modifier in zip(
        STATIONS, (Qt.KeyboardModifier.NoModifier, Qt.KeyboardModifier.ControlModifier), strict=True
    ):
        driver.click_row(stations_panel.table_view, stations_panel.model.stations.index(station), modifier)
    driver.choose_menu_item(panel.variable_button, "do")
    driver.press_keys("D")
    driver.enter_text("2019-09-21")
    driver.enter_text("2019-09-27")
    driver.activate_window()
    wait_for_history(driver)
    assert panel.plot.period == pytest.approx((get_time_s("2019-09-21T00:00"), get_time_s("2019-09-28T00:00")), abs=1)
    assert [(plot.variable, len(plot.all_series)) for plot in panel.plot.plots] == [("chl", 2), ("do", 2)]
    assert panel.period_button.text().startswith("Sep 21 – Sep 27, 2019")
    chl_y = round(panel.plot.plots[0].vb.sceneBoundingRect().center().y())
    tooltip = driver.read_tooltip(panel.plot, QPoint(panel.plot.width() // 2, chl_y))
    assert all(text in tooltip for text in ("UTC−08:00", "RD22 chl", "LIS chl", "RD22 do", "LIS do"))

    alert_bars = get_bars(panel, "RD22 bloom")
    assert alert_bars
    start_x, end_x = (
        round(panel.plot.to_pixels([get_time_s(time), 0])[0]) for time in ("2019-09-21T06:00", "2019-09-27T18:00")
    )
    driver.drag_mouse(panel.plot, QPoint(start_x, chl_y), QPoint(end_x, chl_y), Qt.KeyboardModifier.ShiftModifier)
    driver.enter_text("fouled sensor")
    driver.wait_until(lambda: get_bars(panel, "edits") and not get_bars(panel, "RD22 bloom"))
    driver.wait_until(lambda: not driver.state.history.is_updating)
    (edit_bar,) = get_bars(panel, "edits")
    assert (edit_bar.station, edit_bar.text) == ("RD22", "flag fail: fouled sensor")
    assert edit_bar.start_s == pytest.approx(get_time_s("2019-09-21T06:00"), abs=1800)
    flagged = pd.DataFrame(panel.build_export_table()).query("flag == 4")
    assert set(zip(flagged["station"], flagged["variable"], strict=True)) == {("RD22", "chl")}

    driver.press_keys("Ctrl+Z")
    panel.export_menu.copy_table()
    assert "still being applied" in driver.state.notification.text
    driver.wait_until(lambda: not driver.state.history.is_updating)
    assert 4 not in panel.build_export_table()["flag"]
    driver.wait_until(lambda: not get_bars(panel, "edits") and len(get_bars(panel, "RD22 bloom")) == len(alert_bars))
    assert [bar[:2] for bar in get_bars(panel, "RD22 bloom")] == [bar[:2] for bar in alert_bars]

    driver.choose_menu_item(panel.export_button, "Save the picture…", tmp_path / "week.png")
    driver.choose_menu_item(panel.export_button, "Save the data as CSV…", tmp_path / "week.csv")
    assert Image.open(tmp_path / "week.png").size == panel.size().toTuple()
    saved = pd.read_csv(tmp_path / "week.csv").pivot(
        index=["local_time", "station"], columns="variable", values="value"
    )
    is_in_week = readings["time"].between("2019-09-21", "2019-09-28T00:00:01") & readings["station"].isin(STATIONS)
    expected = readings[is_in_week].sort_values(["time", "station"])
    assert saved.index.tolist() == list(zip(expected["time"], expected["station"], strict=True))
    np.testing.assert_allclose(saved[["chl", "do"]], expected[["chl", "do"]])


def test_wheel_zooms_and_drag_pans_all_plots(driver):
    driver.state.history.variables = ["chl", "do"]
    wait_for_history(driver)
    plot = driver.get_panel(HistoryPanel).plot
    initial_span_s = np.ptp(plot.period)
    center = plot.plots[1].vb.sceneBoundingRect().center().toPoint()
    driver.turn_wheel(plot, center, 3)
    start_s, end_s = plot.period
    assert end_s - start_s < 0.6 * initial_span_s
    driver.drag_mouse(plot, center, center + QPoint(100, 0))
    wait_for_history(driver)
    assert start_s - plot.period[0] == pytest.approx(100 / plot.pixels_per_unit, rel=0.05)
    for variable_plot in plot.plots:
        assert variable_plot.vb.viewRange()[0] == pytest.approx(plot.period, abs=2 / plot.pixels_per_unit)


def test_slider_click_step_and_playback(driver):
    state = driver.state
    slider = driver.get_panel(BayPanel).time_slider.slider
    first_s, last_s = state.stored_time_range_s
    driver.click_widget(slider)
    assert state.history_time_s == pytest.approx((first_s + last_s) / 2, abs=0.02 * (last_s - first_s))
    driver.press_keys("Left")
    time_s = state.history_time_s
    driver.press_keys("Left")
    assert time_s - state.history_time_s == 15 * 60
    driver.press_keys("Space")
    driver.wait_until(lambda: (state.loaded_history_time_s or 0) > time_s + 3600)
    driver.press_keys("End")
    assert state.is_live
    assert not state.history.is_playing


def test_refused_request_is_reported_in_panel(driver, monkeypatch):
    panel = driver.get_panel(HistoryPanel)
    query = driver.state.build_series_query()
    monkeypatch.setattr(driver.state, "build_series_query", lambda: query.model_copy(update={"bins": 10**6}))
    driver.wait_until(panel.placeholder_label.isVisible)
    assert "bins: Input should be less than or equal to 5000" in panel.placeholder_label.text()


def test_window_names_state_of_each_stream_and_switches(driver):
    buttons = driver.window.header.stream_bar.buttons
    driver.wait_until(lambda: buttons["idle"].text() in ("idle: No daemon", "idle: Offline"))
    assert buttons["yolo"].text().endswith(("old", "alert", "alerts"))
    driver.click_widget(buttons["idle"])
    assert driver.window.state.source_name == "idle"
    driver.press_keys("Ctrl+Tab")
    wait_for_history(driver)
    assert driver.window.state.history.loaded.query.stations[0] in (*STATIONS, "I80")
