"""A window under Xvfb, connected to a daemon that runs an MEG stream."""

import numpy as np
import pytest

pytest.importorskip("PySide6")

from somstream.console.model.mqtt_source import MqttDataSource
from somstream.console.model.view_models import get_trial_colors
from somstream.console.panels.class_averages import ClassAveragesPanel
from somstream.console.panels.lattice import MapPanel
from somstream.console.panels.prediction import PredictionPanel
from somstream.console.panels.topomap import TopomapPanel
from somstream.console.panels.traces import ChannelsPanel, TracesPanel
from tests.console.recorded_views import BLOCKS_PER_SECOND, generate_scanner_messages, write_scanner_config
from tests.support.servers import Daemon, build_embedded_broker_section
from tests.support.streams import send_messages

WARNING_BANNER_COLOR = "#f7b844"


@pytest.fixture(scope="module")
def messages():
    return generate_scanner_messages(channel_count=70, sfreq=250, duration_s=32)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, messages):
    """A daemon that has received all but the last second of `messages`."""
    with Daemon(write_scanner_config(tmp_path_factory.mktemp("meg"), build_embedded_broker_section())) as daemon:
        send_messages(daemon.path, messages[:-BLOCKS_PER_SECOND], "lab")
        yield daemon


@pytest.fixture
def driver(daemon, open_window):
    with MqttDataSource(daemon.config, "lab") as data_source:
        driver = open_window(data_source)
        state = driver.state
        driver.wait_until(lambda: state.map and state.signal and state.trials and state.trials.auc)
        yield driver


def test_retained_views_are_displayed_on_connect(driver):
    trials = driver.state.trials
    class_colors = get_trial_colors(trials)
    assert driver.window.header.summary.metrics[0].caption.startswith("AUC")
    for color in class_colors:
        assert driver.measure_color_fraction(color, driver.get_panel(ClassAveragesPanel).plot) > 0.001
    predicted_color = class_colors[trials.latest.probabilities.argmax()]
    assert driver.measure_color_fraction(predicted_color, driver.get_panel(PredictionPanel).prediction_widget) > 0.01
    map_panel = driver.get_panel(MapPanel)
    assert "Trials:" in driver.read_tooltip(map_panel.canvas, map_panel.tile_geometry.centers[5])


def test_traces_scroll_when_samples_arrive(driver, daemon, messages):
    panel = driver.get_panel(TracesPanel)
    initial_playhead = panel.buffer.playhead
    initial_pixels = driver.capture_pixels(panel.plot)
    send_messages(daemon.path, messages[-BLOCKS_PER_SECOND:], "lab")
    driver.wait_until(lambda: panel.buffer.playhead >= initial_playhead + 0.9 * driver.state.signal.sfreq)
    assert (driver.capture_pixels(panel.plot) != initial_pixels).any(axis=-1).mean() > 0.1


def test_channel_click_selects_channel_in_all_panels(driver):
    traces_panel = driver.get_panel(TracesPanel)
    assert len(traces_panel.visible_channels) <= 32
    assert 60 not in traces_panel.visible_channels
    driver.click_widget(driver.get_panel(ChannelsPanel).plot, (-1, 60))
    driver.process_frames()
    channel_index = driver.state.signal.channels.index(driver.state.selected_channel)
    assert abs(channel_index - 60) <= 1
    assert channel_index in traces_panel.visible_channels
    assert driver.get_panel(ClassAveragesPanel).subtitle_label.text() == driver.state.selected_channel
    assert "fT" in driver.read_tooltip(traces_panel.plot, (-1, channel_index))
    driver.press_keys("PgUp")
    assert channel_index not in traces_panel.visible_channels


def test_averages_click_sets_topomap_latency(driver):
    averages_plot = driver.get_panel(ClassAveragesPanel).plot
    topomap_canvas = driver.get_panel(TopomapPanel).canvas
    driver.click_widget(averages_plot, (70, 0))
    pixels_at_70_ms = driver.capture_pixels(topomap_canvas)
    peak_at_70_ms = np.abs(driver.get_panel(TopomapPanel)._sensor_values).max()
    driver.click_widget(averages_plot, (0, 0))
    assert driver.state.selected_axis_value == pytest.approx(0, abs=2)
    # The legend may wrap at one latency and not at the other, which resizes the canvas.
    assert not np.array_equal(driver.capture_pixels(topomap_canvas), pixels_at_70_ms)
    assert np.abs(driver.get_panel(TopomapPanel)._sensor_values).max() < peak_at_70_ms


def test_banner_reports_stale_signal(driver):
    driver.wait_until(lambda: driver.window.header.summary.status.label == "Stale data")
    assert driver.measure_color_fraction(WARNING_BANNER_COLOR, driver.window.header) > 0.25


def test_operator_marks_and_restores_channel(driver):
    panel = driver.get_panel(TracesPanel)
    driver.click_widget(panel.plot, (-1, 3))
    driver.click_widget(panel.controls.mark_button)
    driver.wait_until(lambda: driver.state.signal.bad_channels == {"MEG004": "marked"})
    assert panel.controls.mark_button.text() == "Restore"
    driver.press_keys("X")
    driver.wait_until(lambda: not driver.state.signal.bad_channels)
