"""Create the Qt application, and either run the main window or render it once to a file."""

import logging
import os
import signal
import time
from pathlib import Path

from PySide6.QtCore import QSettings, QTimer, qInstallMessageHandler
from PySide6.QtWidgets import QApplication

from somstream.console.main_window import MainWindow
from somstream.console.model.data_source import DataSource
from somstream.console.model.stream_directory import StreamDirectory
from somstream.core.errors import SomstreamError

SCREENSHOT_TIMEOUT_S = 15
# The window manager adds its title bar to the size of the window.
_TITLE_BAR_HEIGHT_PX = 40
_MAX_TIMER_INTERVAL_MS = 2**31 - 1

logger = logging.getLogger(__name__)


def get_application(*, offscreen: bool = False) -> QApplication:
    """Return the process's Qt application, and create it on the first call."""
    existing_application = QApplication.instance()
    if isinstance(existing_application, QApplication):
        return existing_application
    # Qt's threads for large fills cost more CPU time than they save, and compete with a daemon on the same machine.
    os.environ.setdefault("QT_NO_GUI_THREADPOOL", "1")
    arguments = ["somstream"]
    if offscreen:
        arguments += ["-platform", "offscreen"]
        # The offscreen platform prints a warning for each window manager request that it does not support.
        qInstallMessageHandler(lambda message_type, context, text: logger.debug("Qt: %s", text))
    application = QApplication(arguments)
    application.setStyle("Fusion")
    return application


def _create_window(
    source: DataSource | StreamDirectory, size: tuple[int, int], settings: QSettings | None, theme: str
) -> MainWindow:
    if isinstance(source, StreamDirectory):
        return MainWindow(source.data_source, size, settings, theme, source)
    return MainWindow(source, size, settings, theme)


def run_console(
    source: DataSource | StreamDirectory,
    duration_s: float | None = None,
    size: tuple[int, int] | None = None,
    theme: str = "",
) -> None:
    """Show the main window until it closes, `duration_s` elapses, or SIGINT or SIGTERM arrives."""
    application = get_application()
    screen = application.primaryScreen().availableGeometry()
    default_size = (min(screen.width(), 1760), min(screen.height() - _TITLE_BAR_HEIGHT_PX, 990))
    settings = QSettings(QSettings.Format.IniFormat, QSettings.Scope.UserScope, "somstream", "console")
    window = _create_window(source, default_size, settings, theme)
    if size:
        window.resize(*size)
    window.show()
    if duration_s is not None:
        QTimer.singleShot(min(round(duration_s * 1000), _MAX_TIMER_INTERVAL_MS), window, window.close)

    def request_close(*signal_arguments: object) -> None:
        QTimer.singleShot(0, window, window.close)

    # Python runs a signal handler when the frame timer next enters the interpreter.
    previous_handlers = {number: signal.signal(number, request_close) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        application.exec()
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def save_screenshot(source: DataSource | StreamDirectory, path: Path, size: tuple[int, int], theme: str = "") -> None:
    """Render the window to `path`. Raise if no daemon responds, since old data could be mistaken for current data."""
    application = get_application(offscreen=True)
    window = _create_window(source, size, None, theme)
    data_source = window.data_source
    window.show()
    deadline_s = time.monotonic() + SCREENSHOT_TIMEOUT_S
    while not data_source.is_loading_finished() and time.monotonic() < deadline_s:
        application.processEvents()
        time.sleep(0.01)
    status = data_source.get_banner_status()
    if status.level == "danger":
        raise SomstreamError(f"{path} was not saved: no daemon answers. {status.message}")
    # Views arrive in a burst, and a legend's height depends on its width. Both are final after a few more frames.
    for _ in range(6):
        time.sleep(0.03)
        application.processEvents()
    window.save_screenshot(path)
    window.close()
