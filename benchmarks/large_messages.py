"""Small messages that cause much work, on a real daemon whose worker has 1 GiB of address space. Linux only.

python -m benchmarks.large_messages SCALE [CASE]...
"""

import json
import re
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks import revisions
from somstream.config import load_config
from somstream.core.pipeline import OutgoingMessage
from somstream.runtime.engine import PipelineRunner
from somstream.runtime.mqtt.client import Publisher
from somstream.runtime.storage.database import Database, get_store_path
from tests.support.requirements import wait_until
from tests.support.servers import Daemon, build_embedded_broker_section
from tests.support.streams import send_messages, write_config

ADDRESS_SPACE_BYTES = 2**30
START_S = 1_577_836_800  # 2020-01-01, where the store of `revisions` starts
DAY_S = 86_400
DAY_COUNT = 3 * 365
TIMEOUT_S = 7200


def build_message(readings):
    return OutgoingMessage(0, "somstream/bay/in/batch", json.dumps(readings, separators=(",", ":")).encode())


def prepare_backfill(directory, scale):
    """Three years of 34 buoys are stored. The message has one value a day for `scale` buoys."""
    config_path = write_config(directory, build_embedded_broker_section(), revisions.CONFIG_TEXT, streams=[])
    config = load_config(config_path)
    config.data_dir.mkdir()
    runner = PipelineRunner(config, "bay", Database(get_store_path(config, "bay"), durable=False))
    revisions.fill_store(runner, DAY_COUNT)
    runner.store.database.close()
    readings = [
        {"time": START_S + day * DAY_S + 420, "station": f"b{index}", "chl": 8.5}
        for index in range(scale)
        for day in range(DAY_COUNT)
    ]
    return config_path, [], readings


def prepare_new_stations(directory, scale):
    """The stream has 50 variables. The message names 9,000 new stations for each `scale`."""
    variables = "\n".join(f'variables.v{index} = "mg/L"' for index in range(48))
    config_path = write_config(directory, build_embedded_broker_section())
    config_path.write_text(f"{config_path.read_text()}\n{variables}")
    readings = [{"time": START_S, "station": f"s{index}", "chl": 8} for index in range(9000 * scale)]
    return config_path, [], readings


def prepare_archive(directory, scale, is_past=True):
    """The stream has a mask and 2,000 stations. The message has two years of a ship for each `scale`."""
    corners = [[-82.6, 27.4], [-82.0, 27.4], [-82.0, 28.0], [-82.6, 28.0], [-82.6, 27.4]]
    (directory / "bay.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [corners]}))
    config_path = write_config(directory, build_embedded_broker_section())
    config_path.write_text(f'{config_path.read_text()}\nfield.mask = "bay.geojson"\nfield.stale_h = 20000')
    rng = np.random.default_rng(0)

    def build_reading(time_s, station):
        lat, lon = rng.uniform([27.45, -82.55], [27.95, -82.05]).round(4)
        return {"time": time_s, "station": station, "lat": lat, "lon": lon, "chl": round(rng.lognormal(2, 0.2), 1)}

    archive_start_s = START_S - scale * 730 * DAY_S
    archive = [build_reading(time_s, "ship") for time_s in range(archive_start_s, START_S, DAY_S // 4)]
    stations_s = START_S if is_past else archive_start_s
    return config_path, [build_reading(stations_s, f"s{index}") for index in range(2000)], archive


def prepare_newer_archive(directory, scale):
    """Like `prepare_archive`, but the archive follows the stations' readings, so all its work is in one message."""
    return prepare_archive(directory, scale, is_past=False)


CASES = {
    "backfill": prepare_backfill,
    "new_stations": prepare_new_stations,
    "archive": prepare_archive,
    "newer_archive": prepare_newer_archive,
}


def measure_case(directory, case_name, scale):
    config_path, initial_readings, readings = CASES[case_name](directory, scale)
    message = build_message(readings)
    with Daemon(config_path) as daemon:
        worker = psutil.Process(daemon.get_worker_pids()[0])
        worker.rlimit(psutil.RLIMIT_AS, (ADDRESS_SPACE_BYTES, ADDRESS_SPACE_BYTES))
        send_messages(config_path, [build_message(initial_readings)] if initial_readings else [])
        initial_status = daemon.get_status()
        initial_cpu_s = sum(worker.cpu_times()[:2])
        with Publisher(daemon.config) as publisher:
            publisher.send_message(message)

        def is_finished():
            time.sleep(2)
            status = daemon.get_status()
            has_processed = status.get("last_input") not in (None, initial_status["last_input"])
            return not worker.is_running() or (has_processed and not status["backlog"] and not status["revising"])

        wait_until(is_finished, TIMEOUT_S)
        assert worker.is_running(), daemon.log
        peak_kb = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{worker.pid}/status").read_text())[1])
        print(
            f"{case_name}: {len(message.payload) / 1000:,.0f} kB, {len(readings):,} readings; "
            f"worker CPU {sum(worker.cpu_times()[:2]) - initial_cpu_s:.1f} s, peak memory {peak_kb / 1024:.0f} MiB; "
            f"{daemon.get_status()['counts']}",
            flush=True,
        )
    print(*(line for line in daemon.log.splitlines() if " info " not in line), sep="\n", flush=True)


if __name__ == "__main__":
    for name in sys.argv[2:] or CASES:
        with TemporaryDirectory() as directory_name:
            measure_case(Path(directory_name), name, int(sys.argv[1]))
