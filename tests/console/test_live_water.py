"""A window under Xvfb, connected to a daemon that runs a water stream."""

from html import escape
from itertools import islice

import numpy as np
import pytest

pytest.importorskip("PySide6")

from PIL import Image
from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QFileDialog

from somstream.console.model.mqtt_source import MqttDataSource
from somstream.console.model.view_models import get_bay_colors
from somstream.console.panels.bay import BayPanel
from somstream.console.panels.history import HistoryPanel
from somstream.console.panels.incidents import IncidentsPanel
from somstream.console.panels.lattice import MapPanel
from somstream.core.colors import to_rgb
from somstream.core.pipeline import OutgoingMessage
from somstream.runtime.mqtt.client import Publisher
from somstream.simulate.bay import generate_demo_messages
from tests.console.recorded_views import DEMO_STATION_COUNT, write_bay_config
from tests.support.servers import Daemon, build_embedded_broker_section, run_somstream
from tests.support.streams import export_table, send_messages

HTML_STATION_NAME = "<h1>B&07<img src=x>"
READINGS_PER_STATION = 40
DANGER_BANNER_COLOR = "#c92f26"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    config_path = write_bay_config(tmp_path_factory.mktemp("water"), build_embedded_broker_section())
    messages = [
        message._replace(topic=message.topic.replace("B07", HTML_STATION_NAME))
        for message in islice(generate_demo_messages("bay"), DEMO_STATION_COUNT * READINGS_PER_STATION)
    ]
    with Daemon(config_path) as daemon:
        send_messages(config_path, messages)
        yield daemon


@pytest.fixture
def driver(daemon, open_window):
    with MqttDataSource(daemon.config, "bay") as data_source:
        driver = open_window(data_source)
        state = driver.state
        driver.wait_until(lambda: data_source.is_loading_finished() and state.history.loaded and state.trophic)
        driver.wait_until(lambda: state.bay.time == state.trophic.time == state.stored_time_range_s[1])
        yield driver


def locate_station(driver, station):
    """Return the bay canvas, and the position of `station` on it."""
    grid = driver.state.grid
    return driver.get_panel(BayPanel).canvas, grid.stations_xy[grid.stations.index(station)]


def locate_neuron(driver, neuron):
    """Return the map canvas, and the position of `neuron` on it."""
    panel = driver.get_panel(MapPanel)
    return panel.canvas, panel.tile_geometry.centers[neuron]


def test_station_markers_have_class_color_on_connect(driver):
    bay = driver.state.bay
    assert len(set(bay.class_indices)) > 2
    canvas = driver.get_panel(BayPanel).canvas
    columns, rows = canvas.to_pixels([locate_station(driver, name)[1] for name in bay.station_rows]).astype(int).T
    expected_colors = to_rgb(get_bay_colors(bay))[bay.class_indices]
    np.testing.assert_allclose(driver.capture_pixels(canvas)[rows, columns], expected_colors, atol=3)
    assert driver.window.header.summary.status.label.endswith("years old")


def test_trophic_layer_matches_reported_areas(driver):
    panel = driver.get_panel(BayPanel)
    driver.press_keys("B")
    assert panel.selector.current_option == "Trophic map"
    class_colors = get_bay_colors(driver.state.bay)
    fractions = np.array([driver.measure_color_fraction(color, panel.canvas) for color in class_colors])
    areas_km2 = np.array(driver.state.trophic.areas_km2)
    np.testing.assert_allclose(fractions / fractions.sum(), areas_km2 / areas_km2.sum(), atol=0.1)


def test_station_click_selects_station_in_all_panels(driver):
    station = next(filter(None, driver.state.bay.alerts["station"]))
    map_canvas = driver.get_panel(MapPanel).canvas
    initial_pixels = driver.capture_pixels(map_canvas)
    driver.click_widget(*locate_station(driver, station))
    driver.wait_until(lambda: driver.state.history.loaded.query.stations == [station])
    assert driver.state.get_selected_neurons() == {driver.state.get_station_neurons()[station]}
    assert {alert.station for alert in driver.get_panel(IncidentsPanel).selected_alerts} == {station}
    assert (driver.capture_pixels(map_canvas) != initial_pixels).any()
    driver.press_keys("Esc")
    assert not driver.state.get_selected_stations()


def test_neuron_click_selects_its_stations(driver):
    station, neuron = next(iter(driver.state.get_station_neurons().items()))
    driver.click_widget(*locate_neuron(driver, neuron))
    assert station in driver.state.get_selected_stations()
    driver.wait_until(lambda: station in driver.state.history.loaded.query.stations)
    assert {series.row_count for series in driver.state.history.series} == {READINGS_PER_STATION}


def test_tooltip_escapes_html(driver):
    tooltip = driver.read_tooltip(*locate_station(driver, HTML_STATION_NAME))
    assert escape(HTML_STATION_NAME) in tooltip
    assert "<h1>" not in tooltip


def test_tooltips_show_values_with_units(driver):
    bay = driver.state.bay
    chl = bay.stations["chl"][bay.station_rows[HTML_STATION_NAME]]
    assert f"chl  {chl:.3g} µg/L" in driver.read_tooltip(*locate_station(driver, HTML_STATION_NAME))
    assert "°C" in driver.read_tooltip(*locate_neuron(driver, 0))
    assert "UTC" in driver.read_tooltip(driver.get_panel(HistoryPanel).plot)


def test_daemon_records_acknowledgement_and_silence(driver, daemon):
    panel = driver.get_panel(IncidentsPanel)
    first_alert = panel.list_view.rows[1]
    driver.click_row(panel.list_view, 1)
    assert driver.state.selected_station == first_alert.station
    driver.click_widget(panel.acknowledge_button)
    driver.wait_until(lambda: panel.selected_alerts[0].is_acknowledged)
    driver.press_keys("S")
    driver.wait_until(lambda: panel.selected_alerts[0].is_silenced)
    assert sum(not alert.is_open for alert in panel.alerts) == 1
    assert [row["action"] for row in export_table(daemon.path, "actions")][-2:] == ["ack", "silence"]


def test_freeze_button_and_key_toggle_learning(driver):
    driver.click_widget(driver.window.freeze_button)
    driver.wait_until(lambda: driver.state.map.frozen)
    assert driver.window.freeze_button.text() == "Resume learning"
    assert driver.window.notification_label.isVisible()
    driver.press_keys("F")
    driver.wait_until(lambda: not driver.state.map.frozen)


def test_entered_label_pins_neurons_in_daemon(driver):
    neurons = np.flatnonzero(driver.state.map.labels == 0)[:2]
    driver.press_keys("M")
    for neuron in neurons:
        driver.click_widget(*locate_neuron(driver, neuron), Qt.KeyboardModifier.ControlModifier)
    driver.press_keys("N")
    driver.enter_text("hypereutrophic")
    driver.wait_until(lambda: driver.state.map.pinned[neurons].all())
    canvas, center = locate_neuron(driver, neurons[0])
    tile_color = driver.get_pixel_color(canvas, np.add(center, (-0.1, 0.38)))
    np.testing.assert_allclose(tile_color, to_rgb(get_bay_colors(driver.state.bay))[3], atol=3)


def test_time_slider_shows_historical_views(driver):
    state = driver.state
    panel = driver.get_panel(BayPanel)
    live_field = state.get_field("chl")
    live_pixels = driver.capture_pixels(panel.canvas)
    driver.click_widget(panel.time_slider.slider, QPoint(panel.time_slider.slider.width() // 3, 9))
    driver.wait_until(lambda: state.bay and state.history_time_s - 3600 < state.bay.time <= state.history_time_s)
    assert state.get_field("chl").high != live_field.high
    assert (driver.capture_pixels(panel.canvas) != live_pixels).any(axis=-1).mean() > 0.02
    driver.click_widget(panel.time_slider.live_button)
    assert state.is_live
    assert state.get_field("chl").high == live_field.high


def test_malformed_messages_are_rejected(driver, daemon):
    initial_shape = driver.state.map.shape
    malformed_payloads = {"map": b"SOMS\x01\x00junk", "field/chl": b"{}", "status": b"[1]"}
    with Publisher(daemon.config) as publisher:
        for topic_suffix, payload in malformed_payloads.items():
            publisher.send_message(OutgoingMessage(0, f"somstream/bay/{topic_suffix}", payload))
    driver.wait_until(lambda: driver.data_source.rejected_count >= 2)
    assert driver.state.map.shape == initial_shape
    assert not driver.data_source.get_banner_status().message


def test_screenshot_key_saves_window_image(driver, tmp_path, monkeypatch):
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "now.png"), ""))
    driver.press_keys("Ctrl+P")
    assert Image.open(tmp_path / "now.png").size == (1366, 768)


def test_screenshot_option_works_without_display(daemon, tmp_path, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    result = run_somstream("console", daemon.path, "--screenshot", tmp_path / "bay.png", "--size", "1200x700")
    pixels = np.asarray(Image.open(tmp_path / "bay.png").convert("RGB"), int)
    assert not result.stderr
    assert pixels.shape == (700, 1200, 3)
    is_saturated = np.ptp(pixels[:, :400], axis=-1) > 80
    assert is_saturated.mean() > 0.05


def test_disconnect_shows_banner_and_blocks_commands_until_reconnect(driver, daemon):
    header = driver.window.header
    assert driver.measure_color_fraction(DANGER_BANNER_COLOR, header) == 0
    daemon.kill_process()
    try:
        driver.wait_until(lambda: driver.measure_color_fraction(DANGER_BANNER_COLOR, header) > 0.25)
        driver.press_keys("F")
        assert "Nothing was sent" in driver.window.notification_label.text()
    finally:
        daemon.start()
    driver.wait_until(lambda: not driver.data_source.get_banner_status().message)
    assert driver.measure_color_fraction(DANGER_BANNER_COLOR, header) == 0
    assert not driver.state.map.frozen
