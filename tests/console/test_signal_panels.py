"""The traces are in physical units, with a gain for each channel type, a pause and an adjustable window."""

import numpy as np
import pytest

pytest.importorskip("PySide6")

from PySide6.QtCore import QEvent, QPoint
from PySide6.QtGui import QHelpEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QToolTip

from somstream.console.panels.traces import TracesPanel
from tests.console.test_panels import create_data_source, show_views

SFREQ = 64
UNITS = ["T/m"] * 5 + ["V"] * 5
AMPLITUDES = np.array([15, 1, 1, 1, 1] * 2) * np.repeat([2.5e-12, 6e-6], 5)


def build_signal_view(end_s):
    """Each channel is a 2 Hz sine with an RMS of `AMPLITUDES`, which the view normalizes."""
    sample_numbers = np.arange((end_s - 2) * SFREQ, end_s * SFREQ)
    return {
        "channels": [f"C{index}" for index in range(len(UNITS))],
        "units": UNITS,
        "types": ["grad"] * 5 + ["eeg"] * 5,
        "classes": ["left"],
        "sfreq": SFREQ,
        "first_sample": int(sample_numbers[0]),
        "data": np.tile(2**0.5 * np.sin(4 * np.pi * sample_numbers / SFREQ), (len(UNITS), 1)).astype(np.float16),
        "scales": AMPLITUDES,
        "events": np.empty((0, 2), int),
        "bad": np.arange(len(UNITS)) == 0,
        "bad_channels": {"C0": "noisy"},
    }


def show_signal(driver, *end_times_s):
    for end_s in end_times_s:
        show_views(driver, {"signal": build_signal_view(end_s)})
    driver.window.update_frame(1)
    driver.process_frames()


@pytest.fixture
def driver(open_window, recordings):
    driver = open_window(create_data_source(recordings["meg"]))
    driver.window.frame_timer.stop()
    show_signal(driver, 2, 4)
    return driver


def test_channels_of_a_type_share_an_adjustable_gain(driver):
    panel = driver.get_panel(TracesPanel)
    grad_button, eeg_button = panel.controls.gain_buttons.values()
    assert (grad_button.text(), eeg_button.text()) == ("grad 200 fT/cm ▾", "eeg 50 µV ▾")
    np.testing.assert_allclose(panel.row_spacings, np.repeat([2e-11, 5e-5], 5))
    table = panel.build_export_table()
    assert table["C0 (fT/cm)"].std() == pytest.approx(375, rel=0.01)
    assert table["C6 (µV)"].std() == pytest.approx(6, rel=0.01)

    initial_pixels = driver.capture_pixels(panel.plot)
    eeg_button.menu().aboutToShow.emit()
    next(action for action in eeg_button.menu().actions() if action.text() == "500 µV").trigger()
    changed_rows = np.flatnonzero((driver.capture_pixels(panel.plot) != initial_pixels).any(axis=(1, 2)))
    assert changed_rows.min() > panel.plot.to_pixels([0, 3])[1]
    driver.press_keys("+")
    assert (grad_button.text(), eeg_button.text()) == ("grad 100 fT/cm ▾", "eeg 200 µV ▾")
    # This is last, because a tooltip covers part of the plot.
    assert "C0 (noisy)" in driver.read_tooltip(panel.plot, (-1, 0))


def test_pause_holds_samples_and_resuming_leaves_no_gap(driver):
    driver.press_keys("P")
    show_signal(driver, 6, 8, 10, 12)
    driver.press_keys("T")
    panel = driver.get_panel(TracesPanel)
    assert panel.buffer.playhead == 4 * SFREQ
    driver.click_widget(panel.controls.pause_button)
    driver.press_keys("]")
    assert panel.buffer.playhead == 12 * SFREQ
    assert panel.buffer.window_length == 10 * SFREQ
    assert np.isfinite(panel.buffer.get_window()).all()


def test_tooltip_stays_while_mouse_rests(driver):
    plot = driver.get_panel(TracesPanel).plot
    position = plot.rect().center()
    for offset in (QPoint(1, 0), QPoint()):
        QTest.mouseMove(driver.window.windowHandle(), plot.mapTo(driver.window, position) + offset)
    # Qt sends this event once the mouse has rested, and then hides an empty tooltip after 300 ms.
    QApplication.sendEvent(plot.viewport(), QHelpEvent(QEvent.Type.ToolTip, position, plot.mapToGlobal(position)))
    QTest.qWait(400)
    assert QToolTip.isVisible()
    QToolTip.hideText()
