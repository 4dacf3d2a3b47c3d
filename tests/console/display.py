"""An Xvfb server for the windows of tests and benchmarks."""

import os
import subprocess
from contextlib import contextmanager
from unittest.mock import patch

from tests.support.requirements import require_program


@contextmanager
def open_virtual_display():
    """Start Xvfb, and yield a Qt application that is connected to it."""
    from somstream.console.application import get_application

    command = [require_program("Xvfb", "xvfb"), "-displayfd", "1", "-screen", "0", "1920x1080x24", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            display_number = server.stdout.readline().strip()
            with patch.dict(os.environ, DISPLAY=f":{display_number}", QT_QPA_PLATFORM="xcb"):
                application = get_application()
                try:
                    yield application
                finally:
                    # Qt terminates the process if its X server exits first.
                    application.shutdown()
        finally:
            server.terminate()
