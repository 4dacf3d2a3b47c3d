"""Saved layouts and themes."""

import pytest

pytest.importorskip("PySide6")

from PySide6.QtCore import QSettings

from somstream.config import load_config
from somstream.console.model.mqtt_source import MqttDataSource
from somstream.console.model.palette import DARK_THEME, LIGHT_THEME
from somstream.console.panels.learning_curves import LearningCurvesPanel

# Users' console.ini files identify each dock by these object names.
STORED_OBJECT_NAMES = {
    "water": {"BayPanel", "SeriesPanel", "MapPanel", "PlanesPanel", "AlertsPanel", "StationsPanel", "LearningPanel"},
    "meg": {
        "TracesPanel",
        "ChannelsPanel",
        "MapPanel",
        "AveragesPanel",
        "DecisionPanel",
        "LearningPanel",
        "SensorsPanel",
    },
}


@pytest.mark.parametrize("stream_kind", ["water", "meg"])
def test_panel_object_names_match_saved_layouts(open_window, recordings, stream_kind):
    recording = recordings[stream_kind]
    driver = open_window(MqttDataSource(load_config(recording.config_path), recording.stream_name))
    assert {panel.objectName() for panel in driver.window.panels.values()} == STORED_OBJECT_NAMES[stream_kind]


def test_layout_and_theme_persist_until_reset(open_window, recordings, tmp_path):
    config = load_config(recordings["water"].config_path)
    settings = QSettings(str(tmp_path / "console.ini"), QSettings.Format.IniFormat)
    driver = open_window(MqttDataSource(config, "bay"), settings=settings)
    assert driver.measure_color_fraction(DARK_THEME.card) > 0.5
    driver.get_panel(LearningCurvesPanel).toggleViewAction().trigger()
    driver.press_keys("T")
    driver.window.close()

    driver = open_window(MqttDataSource(config, "bay"), settings=settings)
    assert driver.measure_color_fraction(LIGHT_THEME.card) > 0.5
    assert not driver.get_panel(LearningCurvesPanel).isVisible()
    driver.press_keys("Ctrl+0")
    assert driver.get_panel(LearningCurvesPanel).isVisible()
