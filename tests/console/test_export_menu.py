"""Each panel copies and saves its picture and its data."""

import io

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("PySide6")

from PySide6.QtGui import QGuiApplication, QImage
from PySide6.QtWidgets import QWidget

from somstream.console.panels.class_averages import ClassAveragesPanel
from somstream.console.panels.prediction import PredictionPanel
from tests.console.file_dialogs import save_through_dialog
from tests.console.test_panels import create_data_source, open_recording, show_views


def copy_table(panel):
    QGuiApplication.clipboard().clear()
    panel.export_menu.copy_table()
    return pd.read_csv(io.StringIO(QGuiApplication.clipboard().text()))


def test_each_meg_panel_copies_picture_and_data(open_window, recordings):
    driver = open_recording(open_window, recordings["meg"])
    for panel in driver.window.panels.values():
        panel.export_menu.copy_picture()
        assert QGuiApplication.clipboard().pixmap().size() == panel.size()
        assert min(copy_table(panel).dropna(axis=1, how="all").shape) >= 2, panel.title

    trials = driver.state.trials
    averages = copy_table(driver.get_panel(ClassAveragesPanel))
    exported = averages[averages["class"] == trials.classes[1]][f"{trials.channels[3]} ({trials.unit})"]
    np.testing.assert_allclose(exported, trials.averages[1, 3], rtol=1e-6)


def test_saved_files_get_extension_and_formulas_stay_text(open_window, recordings, tmp_path):
    driver = open_recording(open_window, recordings["meg"])
    trials = recordings["meg"].updates[0]["trials"]
    show_views(driver, {"trials": trials | {"classes": ["=1+1", "a,b"]}})
    panel = driver.get_panel(PredictionPanel)

    save_through_dialog(panel.export_menu.save_table, tmp_path / "confusion")
    table = pd.read_csv(tmp_path / "confusion.csv", index_col="label")
    assert list(table.index) == ["'=1+1", "a,b"]
    np.testing.assert_array_equal(table, trials["confusion"])

    save_through_dialog(panel.export_menu.save_picture, tmp_path / "confusion")
    assert QImage(str(tmp_path / "confusion.png")).size() == panel.size()


@pytest.mark.parametrize("theme_name", ["dark", "light"])
def test_file_dialog_text_contrasts_with_background(open_window, recordings, tmp_path, theme_name):
    driver = open_window(create_data_source(recordings["meg"]), theme_name=theme_name)
    contrasts = []

    def measure_contrasts(dialog):
        for name in ("sidebar", "lookInCombo", "stackedWidget", "fileNameEdit", "fileTypeCombo"):
            widget = dialog.findChild(QWidget, name)
            position = widget.mapTo(dialog, widget.rect().bottomRight() * 0.8)
            background = dialog.grab().toImage().pixelColor(position)
            contrasts.append(abs(background.lightness() - widget.palette().text().color().lightness()))

    menu = driver.get_panel(PredictionPanel).export_menu
    save_through_dialog(menu.save_picture, tmp_path / "picture.png", measure_contrasts)
    assert min(contrasts) > 128


def test_empty_panel_reports_no_data(open_window, recordings):
    driver = open_window(create_data_source(recordings["meg"]))
    driver.get_panel(PredictionPanel).export_menu.save_table()
    assert driver.state.notification == ("Decision has no data to export.", True)
