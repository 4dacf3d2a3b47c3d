"""Drive a window as a user does: input goes through Qt's window system, and pixels are read from the X server."""

from functools import partial

import numpy as np
from PySide6.QtCore import QEvent, QPoint, Qt, QTimer
from PySide6.QtGui import QImage, QKeySequence, QMouseEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QToolTip

from somstream.core.colors import to_rgb
from tests.console.file_dialogs import save_through_dialog
from tests.support.requirements import wait_until

_COLOR_TOLERANCE = 6


class GuiDriver:
    """A `position` is in data coordinates, or is a `QPoint` in the widget. None is the widget's center."""

    def __init__(self, window):
        self.window = window
        self.state = window.state
        self.data_source = window.data_source
        self.get_panel = window.get_panel
        window.show()
        assert QTest.qWaitForWindowExposed(window)
        self.activate_window()

    def activate_window(self):
        self.window.activateWindow()
        assert QTest.qWaitForWindowActive(self.window)

    def process_frames(self):
        for _ in range(2):
            self.window.update_frame(0)
            QApplication.processEvents()

    def wait_until(self, condition):
        """Return once `condition` holds and the window has drawn the resulting state."""

        def check_condition():
            self.process_frames()
            return condition()

        wait_until(check_condition)
        self.process_frames()

    def _to_window_point(self, widget, position):
        if position is None:
            position = widget.rect().center()
        elif not isinstance(position, QPoint):
            position = QPoint(*np.round(widget.to_pixels(position)).astype(int).tolist())
        return widget.mapTo(widget.window(), position)

    def click_widget(self, widget, position=None, modifier=Qt.KeyboardModifier.NoModifier):
        point = self._to_window_point(widget, position)
        QTest.mouseClick(widget.window().windowHandle(), Qt.MouseButton.LeftButton, modifier, point)
        self.process_frames()

    def click_row(self, item_view, row, modifier=Qt.KeyboardModifier.NoModifier):
        self.click_widget(
            item_view.viewport(), item_view.visualRect(item_view.model().index(row, 0)).center(), modifier
        )

    def choose_menu_item(self, button, text, save_path=None):
        """Click `button`, and then the item `text` of its menu. If that opens a file dialog, enter `save_path`."""
        menu = button.menu()

        def click_item():
            action = next(action for action in menu.actions() if action.text() == text)
            position = menu.actionGeometry(action).center()
            QTest.mouseMove(menu, position)
            click = partial(QTest.mouseClick, menu, Qt.MouseButton.LeftButton, pos=position)
            if save_path:
                save_through_dialog(click, save_path)
            else:
                click()

        # Depending on the Qt version, a button's menu runs an event loop of its own.
        menu.aboutToShow.connect(lambda: QTimer.singleShot(0, click_item), Qt.ConnectionType.SingleShotConnection)
        self.click_widget(button)
        self.wait_until(lambda: not menu.isVisible())
        self.activate_window()

    def drag_mouse(self, widget, start, end, modifier=Qt.KeyboardModifier.NoModifier):
        handle = self.window.windowHandle()
        start, end = (self._to_window_point(widget, position) for position in (start, end))
        QTest.mouseMove(handle, start)
        QTest.mousePress(handle, Qt.MouseButton.LeftButton, modifier, start)
        for point in ((start + end) / 2, end):
            # pyqtgraph ignores moves that follow each other within 10 ms.
            QTest.qWait(15)
            event = QMouseEvent(
                QEvent.Type.MouseMove,
                point,
                handle.mapToGlobal(point),
                Qt.MouseButton.NoButton,
                Qt.MouseButton.LeftButton,
                modifier,
            )
            QApplication.sendEvent(handle, event)
        QTest.mouseRelease(handle, Qt.MouseButton.LeftButton, modifier, end)
        self.process_frames()

    def turn_wheel(self, widget, position, step_count):
        point = self._to_window_point(widget, position)
        QTest.wheelEvent(self.window.windowHandle(), point, QPoint(0, 120 * step_count))
        self.process_frames()

    def read_tooltip(self, widget, position=None):
        QToolTip.hideText()
        for offset in (QPoint(1, 0), QPoint()):
            QTest.mouseMove(self.window.windowHandle(), self._to_window_point(widget, position) + offset)
        text = QToolTip.text()
        for top_level_widget in QApplication.topLevelWidgets():
            if top_level_widget.windowType() == Qt.WindowType.ToolTip:
                top_level_widget.hide()
        return text

    def press_keys(self, key_sequence):
        QTest.keySequence(self.window.windowHandle(), QKeySequence(key_sequence))
        self.process_frames()

    def enter_text(self, text):
        """Type `text` into the focused widget, and press Enter."""
        widget = QApplication.focusWidget()
        QTest.keyClicks(widget, text)
        QTest.keyClick(widget, Qt.Key.Key_Return)
        self.process_frames()

    def capture_pixels(self, widget=None):
        """Return the RGB pixels of `widget`, or of the window, with shape (rows, columns, 3)."""
        self.process_frames()
        widget = widget or self.window
        top_left = widget.mapTo(self.window, QPoint())
        pixmap = self.window.screen().grabWindow(self.window.winId(), *top_left.toTuple(), *widget.size().toTuple())
        image = pixmap.toImage().convertToFormat(QImage.Format.Format_RGBX8888)
        return np.array(image.constBits()).reshape(image.height(), -1, 4)[..., :3].astype(int)

    def get_pixel_color(self, view, position):
        x, y = view.to_pixels(position).astype(int)
        return self.capture_pixels(view)[y, x]

    def measure_color_fraction(self, hex_color, widget=None):
        """Return the fraction of the pixels of `widget` that have `hex_color`."""
        differences = np.abs(self.capture_pixels(widget) - to_rgb([hex_color]))
        return np.mean(differences.max(axis=-1) <= _COLOR_TOLERANCE)
