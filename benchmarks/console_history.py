"""The console's History panel against a running daemon, with three years of 34 buoys stored. Requires Xvfb."""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QApplication

from benchmarks.console import TARGET_FPS, WINDOW_SIZE, run_event_loop
from benchmarks.reports import METHOD, YEAR, build_store
from benchmarks.timing import ResultRow, print_table
from somstream import read_results
from somstream.console.default_layout import HISTORY_PAGE
from somstream.console.main_window import MainWindow
from somstream.console.model.mqtt_source import MqttDataSource
from somstream.console.panels.history import HistoryPanel
from somstream.core.periods import parse_period
from somstream.core.time_units import SECONDS_PER_DAY
from tests.console.display import open_virtual_display
from tests.support.servers import Daemon, build_embedded_broker_section

STATIONS = ("B03", "B07", "B12", "B20", "B31")
YEAR_PERIOD_S = tuple(bound.astype("datetime64[s]").astype(float) for bound in parse_period(**YEAR))
ZOOM_FRAME_COUNT = 160
TIMEOUT_S = 60


def wait_until_drawn(window: MainWindow) -> None:
    """Run the window's own frame timer until the reply to the present query is on the screen."""
    state = window.state
    deadline_s = time.monotonic() + TIMEOUT_S
    while not state.history.loaded or state.history.loaded.query != state.build_series_query():
        assert time.monotonic() < deadline_s, state.history.error_message
        run_event_loop(0.002)
    window.get_panel(HistoryPanel).plot.viewport().repaint()


def measure_year(window: MainWindow, config_path: Path) -> ResultRow:
    state = window.state
    state.history.variables = ["chl"]
    durations_s = []
    has_all_peaks = True
    for station in STATIONS:
        start_time_s = time.perf_counter()
        state.select_station(station)
        state.set_period(YEAR_PERIOD_S)
        wait_until_drawn(window)
        durations_s.append(time.perf_counter() - start_time_s)
        stored_values = read_results(config_path, station=station, **YEAR).query("chl_flag != 4")["chl"]
        (series,) = state.history.series
        has_all_peaks &= {stored_values.min(), stored_values.max()} <= set(series.table["value"])
    return ResultRow(
        f"Console: a year of one station ({series.row_count:,} readings), from the selection to the screen",
        f"median {np.median(durations_s):.2f} s, slowest {max(durations_s):.2f} s; "
        f"extremes {'kept' if has_all_peaks else 'lost'}",
        target="1 s",
        met=max(durations_s) < 1 and has_all_peaks,
        method=f"{METHOD}; five stations, through the daemon and its broker; wall time",
    )


def measure_zoom(window: MainWindow, stations: tuple[str, ...], variables: list[str]) -> ResultRow:
    state = window.state
    state.set_selection()
    for index, station in enumerate(stations):
        state.select_station(station, extend_selection=index > 0)
    state.history.variables = variables
    state.set_period(YEAR_PERIOD_S)
    wait_until_drawn(window)
    plot = window.get_panel(HistoryPanel).plot
    position = plot.plots[0].vb.sceneBoundingRect().center()
    window.frame_timer.stop()
    durations_s = []
    spans_s = []
    for frame_index in range(ZOOM_FRAME_COUNT):
        start_time_s = time.perf_counter()
        is_zooming_in = frame_index < ZOOM_FRAME_COUNT // 2
        # `QTest.wheelEvent` would paint a frame of its own.
        wheel_event = QWheelEvent(
            position,
            plot.mapToGlobal(position),
            QPoint(),
            QPoint(0, 20 if is_zooming_in else -20),
            Qt.MouseButton.NoButton,
            Qt.KeyboardModifier.NoModifier,
            Qt.ScrollPhase.NoScrollPhase,
            False,
        )
        QApplication.sendEvent(plot.viewport(), wheel_event)
        window.update_frame(1 / TARGET_FPS)
        QApplication.processEvents()
        durations_s.append(time.perf_counter() - start_time_s)
        spans_s.append(np.ptp(plot.period))
        time.sleep(max(1 / TARGET_FPS - durations_s[-1], 0))
    window.frame_timer.start()
    fps = 1 / np.mean(durations_s)
    return ResultRow(
        f"Console: zooming with {len(stations)} × {len(variables)} curves",
        f"{fps:.0f} frames/s; 95% of frames within {1000 * np.quantile(durations_s, 0.95):.0f} ms",
        target="30 frames/s",
        met=bool(fps >= TARGET_FPS),
        method=f"A wheel event each frame, from a year to {min(spans_s) / SECONDS_PER_DAY:.0f} days and back, while "
        "replies arrive; 1920×1080 under Xvfb, no GPU; wall time",
    )


def measure_history(stored_config_path: Path) -> list[ResultRow]:
    config_path = stored_config_path.with_name("console.toml")
    config_path.write_text(build_embedded_broker_section() + stored_config_path.read_text())
    with Daemon(config_path) as daemon, open_virtual_display(), MqttDataSource(daemon.config, "bay") as data_source:
        window = MainWindow(data_source, WINDOW_SIZE)
        window.show_page(HISTORY_PAGE)
        window.show()
        wait_until_drawn(window)
        rows = [
            measure_year(window, config_path),
            measure_zoom(window, STATIONS[:1], ["chl"]),
            measure_zoom(window, STATIONS[:2], ["chl", "do"]),
        ]
        window.close()
    return rows


def run() -> list[ResultRow]:
    with TemporaryDirectory() as directory:
        return measure_history(build_store(Path(directory)))


if __name__ == "__main__":
    # An argument names the config of a store that `build_store` has already built.
    print_table(measure_history(Path(sys.argv[1])) if len(sys.argv) > 1 else run())
