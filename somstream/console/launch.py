"""Check that Qt and a display are available, and open the console. Importing this module does not import Qt."""

import os
import subprocess
import sys
from typing import TYPE_CHECKING

from somstream.core.errors import SomstreamError

if TYPE_CHECKING:
    from somstream.config import Config

_QT_PACKAGES = "libglib2.0-0 libgl1 libegl1 libfontconfig1 libdbus-1-3 libxkbcommon0 fonts-dejavu-core"
_X11_PACKAGES = "libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0 libxkbcommon-x11-0"
# PySide6 is imported first, because pyqtgraph hides the name of a missing library.
_PROBE_SCRIPT = """
import importlib.util, os
from PySide6.QtWidgets import QApplication
if not importlib.util.find_spec("pyqtgraph"):
    import pyqtgraph
QApplication([])
os._exit(0)
"""


def get_gui_error(*, offscreen: bool = False) -> str | None:
    """Return the reason and the remedy if a window cannot open, or else None.

    The check runs in a subprocess, because Qt aborts the process when it fails to start.
    """
    environment = dict(os.environ)
    if offscreen:
        environment["QT_QPA_PLATFORM"] = "offscreen"
    command = [sys.executable, "-P", "-c", _PROBE_SCRIPT]
    probe = subprocess.run(command, capture_output=True, encoding="locale", errors="replace", env=environment)
    if probe.returncode == 0:
        return None
    exception_type, _, reason = probe.stderr.strip().rpartition("\n")[2].partition(": ")
    if exception_type == "ModuleNotFoundError":
        return "The console needs Qt, which is not installed. Add it with: pip install 'somstream[console]'"
    if exception_type == "ImportError":
        return f"Qt is missing a system library ({reason}). On Debian: apt-get install {_QT_PACKAGES}"
    if sys.platform != "linux":
        return f"Qt cannot open a window: {probe.stderr.strip()}"
    display = environment.get("DISPLAY") or environment.get("WAYLAND_DISPLAY")
    if not display:
        return (
            "There is no display for the console. Run it on a desktop that reaches the same broker, "
            "use ssh -X, or save a screenshot with: somstream console CONFIG --screenshot FILE.png"
        )
    return f"Qt cannot open the display {display}. If it is running, then on Debian: apt-get install {_X11_PACKAGES}"


def require_gui(*, offscreen: bool = False) -> None:
    """Raise `SomstreamError` if a window cannot open."""
    if error_message := get_gui_error(offscreen=offscreen):
        raise SomstreamError(error_message)


def open_console(config: "Config", stream_name: str, duration_s: float | None = None) -> None:
    """Block until the window closes, `duration_s` elapses, or SIGINT or SIGTERM arrives. Call `get_gui_error` first."""
    from somstream.console.application import run_console
    from somstream.console.model.stream_directory import StreamDirectory

    with StreamDirectory(config, stream_name) as streams:
        run_console(streams, duration_s)
