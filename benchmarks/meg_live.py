"""Latency and throughput for 306 channels at 1 kHz, through Mosquitto and the daemon with its journal enabled."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil

from benchmarks.timing import ResultRow, print_table
from somstream.core.pipeline import OutgoingMessage
from somstream.meg.epochs import compute_trial_times
from somstream.meg.messages import MessageEncoder
from somstream.runtime.bridges.decisions import DecisionClient
from somstream.runtime.mqtt.client import Publisher
from somstream.runtime.mqtt.file_publisher import FilePublisher
from somstream.simulate.scanner import TRIGGER_CHANNEL, Scanner
from tests.support.servers import Daemon, Mosquitto

CHANNEL_COUNT = 306
SFREQ = 1000
BLOCK_SIZE = 10
PARADIGM_SETTINGS: dict[str, dict[str, Any]] = {
    "evoked": {},
    "motor": {"paradigm": "motor"},
    "ssvep": {"paradigm": "ssvep", "frequencies_hz": {"left": 13, "right": 17}},
}
LIVE_SETUP = "306 channels at 1 kHz in 10 ms blocks over Mosquitto (`set_tcp_nodelay`), journal on"
_SIMULATED_STIMULI = 20
_STREAM_SECTION = f"""\
[streams.lab]
kind = "meg"
trigger = "{TRIGGER_CHANNEL}"
classes = {{ left = 1, right = 2 }}
"""


def run(quick: bool = False) -> list[ResultRow]:
    return [_measure_decision_latency(paradigm, 30 if quick else 150) for paradigm in PARADIGM_SETTINGS]


def _measure_decision_latency(paradigm: str, trial_count: int) -> ResultRow:
    median_ms, p99_ms = np.percentile(measure_latencies_s(paradigm, trial_count), [50, 99]) * 1e3
    return ResultRow(
        f"From a trial's last block to its decision at `DecisionClient`, {paradigm}",
        f"{p99_ms:.1f} ms at the 99th percentile; median {median_ms:.1f} ms",
        target="under 10 ms",
        met=p99_ms < 10,
        method=f"{LIVE_SETUP}; {trial_count} trials in real time. Wall clock, so it needs an otherwise idle machine",
    )


@contextmanager
def start_daemon(paradigm: str = "evoked") -> Iterator[Daemon]:
    frequencies_hz = PARADIGM_SETTINGS[paradigm].get("frequencies_hz", {})
    paradigm_lines = [
        f'paradigm = "{paradigm}"',
        *(f"frequencies_hz.{name} = {value}" for name, value in frequencies_hz.items()),
    ]
    with (
        TemporaryDirectory() as directory,
        Mosquitto(Path(directory), "allow_anonymous true\nset_tcp_nodelay true") as broker,
    ):
        config_path = Path(directory, "lab.toml")
        config_path.write_text(
            f'data_dir = "state"\n{broker.config_section}{_STREAM_SECTION}' + "\n".join(paradigm_lines)
        )
        with Daemon(config_path) as daemon:
            yield daemon


def generate_messages(stimulus_count: int, interval_s: float) -> Iterator[OutgoingMessage]:
    """Repeat a short simulated recording, so that the measurement includes no simulation time."""
    scanner = Scanner(CHANNEL_COUNT, SFREQ, codes=(1, 2), interval_s=interval_s)
    samples = scanner.record(_SIMULATED_STIMULI)
    period = len(samples) // BLOCK_SIZE * BLOCK_SIZE
    encoder = MessageEncoder("lab", scanner.info())
    yield encoder.encode_info()
    for first_sample in range(0, period * stimulus_count // _SIMULATED_STIMULI, BLOCK_SIZE):
        row = first_sample % period
        yield encoder.encode_block(first_sample, samples[row : row + BLOCK_SIZE])


def measure_latencies_s(paradigm: str, trial_count: int) -> np.ndarray:
    """Publish in real time. Return the delay from publishing each trial's last block to receiving its decision."""
    send_times: list[float] = []
    with (
        start_daemon(paradigm) as daemon,
        DecisionClient(daemon.config.path) as client,
        Publisher(daemon.config) as publisher,
        ThreadPoolExecutor(1) as executor,
    ):
        last_sample_offset = round(compute_trial_times(daemon.config.streams["lab"], SFREQ)[-1] * SFREQ)
        receipts = executor.submit(
            lambda: [(client.wait_for_decision(timeout_s=60), time.perf_counter()) for _ in range(trial_count)]
        )
        start_time = time.perf_counter() + 1
        for message in generate_messages(trial_count + 20, interval_s=0.31):
            time.sleep(max(0, start_time + message.time - time.perf_counter()))
            send_times.append(time.perf_counter())
            publisher.send_message(message)
        decisions, receive_times = zip(*receipts.result(), strict=True)
    last_samples = np.array([round(decision.onset_s * SFREQ) + last_sample_offset for decision in decisions])
    return receive_times - np.array(send_times[1:])[last_samples // BLOCK_SIZE]


def measure_real_time_factor(duration_s: int) -> float:
    """Publish at full speed. Return the seconds of signal processed per second of the worker's CPU time."""
    with start_daemon() as daemon:
        worker_process = psutil.Process(daemon.get_worker_pids()[0])
        initial_cpu_s = _get_cpu_time_s(worker_process)
        FilePublisher(daemon.config, "lab").send_all(generate_messages(duration_s, interval_s=1.0), None)
        used_cpu_s = _get_cpu_time_s(worker_process) - initial_cpu_s
        return daemon.get_counter("blocks") * BLOCK_SIZE / SFREQ / used_cpu_s


def _get_cpu_time_s(process: psutil.Process) -> float:
    cpu_times = process.cpu_times()
    return cpu_times.user + cpu_times.system


if __name__ == "__main__":
    print_table(run())
