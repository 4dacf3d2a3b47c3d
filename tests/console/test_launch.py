"""Starting the console, and its errors when it cannot start."""

import pkgutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from somstream.console import model
from somstream.console.launch import get_gui_error
from tests.support.requirements import wait_until
from tests.support.servers import Mosquitto, build_embedded_broker_section, run_somstream
from tests.support.streams import write_config


def has_sigterm_handler(pid):
    handler_mask = Path(f"/proc/{pid}/status").read_text().partition("SigCgt:")[2].split()[0]
    return int(handler_mask, 16) >> (signal.SIGTERM - 1) & 1


def test_launch_and_view_model_do_not_import_qt():
    modules = [module.name for module in pkgutil.iter_modules(model.__path__, f"{model.__name__}.")]
    script = f"""
import sys, somstream.console.launch, {", ".join(modules)}
print([name for name in ("PySide6", "pyqtgraph") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("exception", "expected_text"),
    [
        ("ModuleNotFoundError('PySide6')", "pip install 'somstream[console]'"),
        ("ImportError('libEGL.so.1: cannot open shared object file')", "libEGL.so.1"),
    ],
)
def test_gui_error_names_missing_library(tmp_path, monkeypatch, exception, expected_text):
    (tmp_path / "PySide6.py").write_text(f"raise {exception}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert expected_text in get_gui_error()


def test_gui_error_is_none_with_display(display):
    assert get_gui_error() is None


def test_missing_display_error_suggests_screenshot(tmp_path, monkeypatch, display):
    for variable in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM", "XDG_SESSION_TYPE"):
        monkeypatch.delenv(variable, raising=False)
    result = run_somstream("console", write_config(tmp_path, build_embedded_broker_section()), check=False)
    assert result.returncode == 1
    assert "no display" in result.stderr
    assert "--screenshot" in result.stderr


def test_screenshot_fails_without_daemon(tmp_path, display):
    def check_screenshot_fails(directory, broker_section):
        directory.mkdir()
        config_path = write_config(directory, broker_section)
        result = run_somstream("console", config_path, "--screenshot", directory / "out.png", check=False)
        assert result.returncode == 1
        assert "no daemon answers" in result.stderr
        assert f"run {config_path}" in result.stderr
        assert not (directory / "out.png").exists()

    # Each case waits for a timeout, so they run concurrently.
    with Mosquitto(tmp_path) as broker, ThreadPoolExecutor() as executor:
        directories = [tmp_path / "embedded", tmp_path / "external"]
        list(
            executor.map(check_screenshot_fails, directories, [build_embedded_broker_section(), broker.config_section])
        )


def test_invalid_size_is_usage_error(tmp_path):
    result = run_somstream("console", write_config(tmp_path), "--size", "huge", check=False)
    assert result.returncode == 2
    assert "1920x1080" in result.stderr


@pytest.mark.parametrize("stop_signal", [None, signal.SIGINT, signal.SIGTERM])
def test_open_console_returns_and_saves_layout(tmp_path, display, stop_signal):
    duration_s = 60 if stop_signal else 0.2
    script = f"""
import pathlib, sys
from somstream.config import load_config
from somstream.console.launch import open_console
open_console(load_config(pathlib.Path(sys.argv[1])), "bay", {duration_s})
print("returned")
"""
    command = [sys.executable, "-c", script, write_config(tmp_path, build_embedded_broker_section())]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        if stop_signal:
            wait_until(lambda: has_sigterm_handler(process.pid))
            process.send_signal(stop_signal)
        assert process.communicate(timeout=50)[0] == "returned\n"
        assert process.returncode == 0
    assert "layout" in (tmp_path / "settings" / "somstream" / "console.ini").read_text()
