import sys

import pytest

from tests.support.requirements import report_missing_dependency
from tests.support.servers import build_embedded_broker_section


@pytest.fixture(scope="session")
def display():
    from somstream.console.launch import get_gui_error
    from tests.console.display import open_virtual_display

    if error_message := get_gui_error(offscreen=True):
        report_missing_dependency(error_message)
    with open_virtual_display() as application:
        yield application


@pytest.fixture(autouse=True)
def isolated_settings(tmp_path, monkeypatch):
    """Redirect the settings of consoles in subprocesses. Windows in this process get theirs as an argument."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))


@pytest.fixture
def uncaught_exceptions(monkeypatch):
    """Fail the test on an exception in a timer or paint event, which Qt would only print."""
    exceptions = []
    monkeypatch.setattr(sys, "excepthook", lambda exception_type, exception, traceback: exceptions.append(exception))
    yield exceptions
    if exceptions:
        raise exceptions[0]


@pytest.fixture
def open_window(display, uncaught_exceptions):
    """A function that opens a main window on a data source and returns its `GuiDriver`."""
    from somstream.console.main_window import MainWindow
    from tests.console.gui_driver import GuiDriver

    windows = []

    def create_driver(data_source, size=(1366, 768), **options):
        windows.append(MainWindow(data_source, size, **options))
        return GuiDriver(windows[-1])

    yield create_driver
    for window in windows:
        window.close()
        window.deleteLater()


@pytest.fixture(scope="session")
def recordings(tmp_path_factory):
    """The `RecordedViews` of each stream kind."""
    from tests.console.recorded_views import record_bay_views, record_scanner_views

    directory = tmp_path_factory.mktemp("recordings")
    return {
        "water": record_bay_views(directory / "bay", build_embedded_broker_section()),
        "meg": record_scanner_views(directory / "lab", build_embedded_broker_section()),
    }
