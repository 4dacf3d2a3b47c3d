"""The console's frame rate, its field rendering against matplotlib, and its lag under a high message rate.

Requires Xvfb and Mosquitto. The views come from real pipelines, and are recorded first so that only the console is
timed.
"""

import json
import multiprocessing
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from PySide6.QtCore import QEventLoop, QTimer
from PySide6.QtWidgets import QApplication

from benchmarks.timing import ResultRow, measure_best_times, print_table
from somstream.config import load_config
from somstream.console.main_window import MainWindow
from somstream.console.model.mqtt_source import MqttDataSource
from somstream.console.panels.bay import BayPanel
from somstream.core.packing import pack, unpack
from somstream.core.pipeline import OutgoingMessage
from somstream.core.topics import build_topic
from somstream.fields.wire import field_image
from somstream.runtime.mqtt.client import Publisher
from tests.console.display import open_virtual_display
from tests.console.recorded_views import RecordedViews, record_bay_views, record_scanner_views
from tests.support.servers import Mosquitto

WINDOW_SIZE = (1920, 1080)
UPDATES_PER_SECOND = 10
TARGET_FPS = 30
BYTES_PER_MB = 2**20

PackedUpdate = dict[str, bytes]


def pack_updates(recording: RecordedViews) -> list[PackedUpdate]:
    return [{key: pack(view, compress=True) for key, view in views.items()} for views in recording.updates]


def open_window(recording: RecordedViews) -> tuple[MqttDataSource, MainWindow]:
    data_source = MqttDataSource(load_config(recording.config_path), recording.stream_name)
    window = MainWindow(data_source, WINDOW_SIZE)
    window.show()
    return data_source, window


def run_event_loop(duration_s: float) -> None:
    event_loop = QEventLoop()
    QTimer.singleShot(round(duration_s * 1000), event_loop.quit)
    event_loop.exec()


def measure_frame_rate(title: str, recording: RecordedViews, repeat_count: int) -> ResultRow:
    data_source, window = open_window(recording)
    window.frame_timer.stop()
    updates = cycle(pack_updates(recording))

    def render_one_second() -> None:
        for frame_index in range(TARGET_FPS):
            if frame_index % (TARGET_FPS // UPDATES_PER_SECOND) == 0:
                for view_key, payload in next(updates).items():
                    data_source.receive_message(view_key, payload)
            window.update_frame(1 / TARGET_FPS)
            QApplication.processEvents()

    # Warm up the caches, and fill the signal buffer.
    for _ in range(4):
        render_one_second()
    fps = TARGET_FPS / measure_best_times({"window": render_one_second}, repeat_count)["window"]
    window.close()
    method = "1920×1080 under Xvfb, no GPU; every view decoded anew 10 times in 30 frames; frames a CPU second"
    return ResultRow(title, f"{fps:.0f} frames/s", target="30 frames/s", met=fps >= TARGET_FPS, method=method)


def create_matplotlib_renderer(
    recording: RecordedViews, size: tuple[int, int]
) -> tuple[Callable[[bytes], None], Callable[[], object]]:
    """Return functions that draw a field with blitting, under the coast and the stations, and close the canvas."""
    from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure

    grid = recording.updates[0]["grid"]
    field = recording.updates[0]["field/chl"]
    west, north = grid["origin"]
    row_count, column_count = grid["shape"]
    extent = (west, west + column_count * grid["cell_m"], north - row_count * grid["cell_m"], north)
    canvas = FigureCanvasQTAgg(Figure())
    axes = canvas.figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    artists = [
        axes.imshow(field_image(field), norm=LogNorm(1, 180), extent=extent, animated=True),
        *axes.plot(*grid["coast"].T, linewidth=0.7, animated=True),
        axes.scatter(*grid["stations_xy"].T, animated=True),
    ]
    canvas.resize(*size)
    canvas.show()
    run_event_loop(0.3)
    canvas.draw()
    background = canvas.copy_from_bbox(canvas.figure.bbox)

    def draw_field(payload: bytes) -> None:
        artists[0].set_data(field_image(unpack(payload)))
        canvas.restore_region(background)
        for artist in artists:
            axes.draw_artist(artist)
        canvas.blit(axes.bbox)

    return draw_field, canvas.close


def measure_field_rendering(recording: RecordedViews, repeat_count: int) -> ResultRow:
    updates = pack_updates(recording)
    field_payloads = [update["field/chl"] for update in updates]
    data_source, window = open_window(recording)
    for view_key, payload in updates[0].items():
        data_source.receive_message(view_key, payload)
    run_event_loop(0.5)
    window.frame_timer.stop()
    panel = window.get_panel(BayPanel)
    width, height = panel.canvas.size().toTuple()
    draw_with_matplotlib, close_matplotlib = create_matplotlib_renderer(recording, (width, height))

    def draw_with_console(payload: bytes) -> None:
        data_source.receive_message("field/chl", payload)
        data_source.update_state()
        panel.update_frame(0)

    def draw_all_fields(draw_field: Callable[[bytes], None]) -> None:
        for payload in field_payloads:
            draw_field(payload)
            QApplication.processEvents()

    cases = {
        "console": lambda: draw_all_fields(draw_with_console),
        "matplotlib": lambda: draw_all_fields(draw_with_matplotlib),
    }
    durations_s = measure_best_times(cases, repeat_count)
    close_matplotlib()
    window.close()
    speedup = durations_s["matplotlib"] / durations_s["console"]
    row_count, column_count = recording.updates[0]["grid"]["shape"]
    return ResultRow(
        f"Console: a new {row_count}×{column_count} field, decoded and drawn",
        f"{len(field_payloads) / durations_s['console']:.0f} frames/s",
        f"matplotlib with blitting, {len(field_payloads) / durations_s['matplotlib']:.0f} frames/s",
        speedup,
        "5×",
        speedup >= 5,
        f"With coast and stations, {width}×{height} pixels under Xvfb; CPU time",
    )


def publish_updates(
    config_path: Path, stream_name: str, updates: list[PackedUpdate], rate_hz: int, duration_s: float
) -> None:
    """Publish `updates` cyclically. Each is followed by a status whose time is the update's scheduled time."""
    with Publisher(load_config(config_path)) as publisher:
        start_time_s = time.time()
        for update_index, update in enumerate(islice(cycle(updates), round(rate_hz * duration_s))):
            scheduled_time_s = start_time_s + update_index / rate_hz
            time.sleep(max(scheduled_time_s - time.time(), 0))
            status = json.dumps({"state": "online", "time": scheduled_time_s}).encode()
            for topic_suffix, payload in (update | {"status": status}).items():
                publisher.send_message(OutgoingMessage(0, build_topic(stream_name, topic_suffix), payload))


def measure_high_load(title: str, recording: RecordedViews, duration_s: float) -> ResultRow:
    data_source, window = open_window(recording)
    updates = pack_updates(recording)
    rate_hz = 10 * UPDATES_PER_SECOND
    console_process = psutil.Process()
    samples = []

    def record_sample() -> None:
        status = data_source.state.status
        if status and status.time:
            samples.append((time.time(), time.time() - status.time, console_process.memory_info().rss / BYTES_PER_MB))

    window.frame_timer.timeout.connect(record_sample)
    arguments = (recording.config_path, recording.stream_name, updates, rate_hz, duration_s + 1)
    publisher_process = multiprocessing.get_context("spawn").Process(target=publish_updates, args=arguments)
    with data_source:
        publisher_process.start()
        while not samples and publisher_process.is_alive():
            run_event_loop(0.05)
        run_event_loop(duration_s)
        window.close()
        publisher_process.join()

    times_s, lags_s, memory_mb = np.array(samples).T
    quarters = ((times_s - times_s[0]) / duration_s * 4).astype(int)
    lag_s = np.median(lags_s[quarters == 3])
    memory_growth_mb = np.median(memory_mb[quarters == 3]) - np.median(memory_mb[quarters == 1])
    mb_per_second = rate_hz * np.mean([sum(map(len, update.values())) for update in updates]) / BYTES_PER_MB
    return ResultRow(
        title,
        f"{lag_s * 1000:.0f} ms behind, {len(times_s) / duration_s:.0f} frames/s, memory {memory_growth_mb:+.1f} MB",
        target="under 0.5 s behind, under +10 MB",
        met=bool(lag_s < 0.5 and memory_growth_mb < 10),
        method=f"Every view 100 times a second ({mb_per_second:.0f} MB/s) through Mosquitto for {duration_s:.0f} s; "
        "median lag in the last quarter, and memory there against the second quarter; wall time",
    )


def run(quick: bool = False) -> list[ResultRow]:
    repeat_count = 2 if quick else 5
    duration_s = 8 if quick else 40
    with TemporaryDirectory() as directory, Mosquitto(Path(directory)) as broker, open_virtual_display():
        model_settings = 'model = { shape = [40, 40], lattice = "hexagonal" }'
        bay = record_bay_views(
            Path(directory, "bay"), broker.config_section, model_settings, grid_shape=(371, 620), update_count=30
        )
        scanner = record_scanner_views(
            Path(directory, "lab"), broker.config_section, channel_count=306, sfreq=1000, update_count=100
        )
        row_count, column_count = bay.updates[0]["grid"]["shape"]
        bay_description = f"a 40×40 map and {row_count}×{column_count} fields"
        return [
            measure_frame_rate(f"Console: the whole window with {bay_description}", bay, repeat_count),
            measure_frame_rate("Console: the whole window with 306 channels", scanner, repeat_count),
            measure_field_rendering(bay, repeat_count),
            measure_high_load(f"Console: ten times the message rate, {bay_description}", bay, duration_s),
            measure_high_load("Console: ten times the message rate, 306 channels", scanner, duration_s),
        ]


if __name__ == "__main__":
    print_table(run())
