"""Bytes that the daemon writes to disk for a trickle of readings, and while idle. Linux only.

python -m benchmarks.disk_writes STATION_COUNT
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from somstream.runtime.mqtt.client import Publisher
from tests.support.servers import Daemon, build_embedded_broker_section
from tests.support.streams import generate_messages, send_messages, write_config

READING_COUNT = 50
READING_INTERVAL_S = 2
IDLE_MINUTE_COUNT = 3
WARMUP_STEP_COUNT = 10
STEP_S = 600


def get_written_bytes(daemon):
    process_ids = [daemon.process.pid, *daemon.get_worker_pids()]
    return sum(psutil.Process(process_id).io_counters().write_bytes for process_id in process_ids)


def measure_writes(directory, station_count):
    warmup_count = WARMUP_STEP_COUNT * station_count
    start_s = int(time.time()) - (WARMUP_STEP_COUNT + 2) * STEP_S
    messages = generate_messages(warmup_count + READING_COUNT, stations=station_count, start=start_s, step_s=STEP_S)
    with Daemon(write_config(directory, build_embedded_broker_section())) as daemon:
        send_messages(daemon.path, messages[:warmup_count])
        time.sleep(12)  # one retention pass
        initial_bytes = get_written_bytes(daemon)
        with Publisher(daemon.config) as publisher:
            for message in messages[warmup_count:]:
                publisher.send_message(message)
                time.sleep(READING_INTERVAL_S)
        print(f"per reading: {(get_written_bytes(daemon) - initial_bytes) / READING_COUNT / 1000:.1f} kB")
        time.sleep(12)
        initial_bytes = get_written_bytes(daemon)
        time.sleep(60 * IDLE_MINUTE_COUNT)
        print(f"idle minute: {(get_written_bytes(daemon) - initial_bytes) / IDLE_MINUTE_COUNT / 1000:.1f} kB")
        daemon.kill_process()
        daemon.start()
        worker_times = psutil.Process(daemon.get_worker_pids()[0]).cpu_times()
        print(f"worker's CPU time to restart after a kill: {worker_times.user + worker_times.system:.1f} s")


if __name__ == "__main__":
    with TemporaryDirectory() as directory_name:
        measure_writes(Path(directory_name), int(sys.argv[1]))
