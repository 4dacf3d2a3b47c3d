"""Record a store with the wrong results of release 0.1.0, for `reprocess` to repair.

Run `python -m tests.compatibility.record_faulty_store CHECKOUT`, where CHECKOUT is the source tree of that release.
"""

import gzip
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from somstream.core.pipeline import OutgoingMessage
from somstream.runtime.storage.database import get_store_path
from tests.support.servers import Daemon, build_embedded_broker_section
from tests.support.streams import send_messages

STORE_PATH = Path(__file__).parent / "0.1.0" / "faulty.sqlite.gz"
CONFIG_TEXT = """
[streams.bay]
kind = "water"
scale = "estuary"
variables = { chl = "ug/L", do = "mg/L", temp = "degC" }
model.shape = [4, 4]
"""
START_S = 1_780_000_000
HOUR_COUNT = 200
BACKLOG_HOURS = range(100, 150)
HYPOXIC_HOURS = range(110, 118)


def generate_messages() -> list[OutgoingMessage]:
    """Return hourly readings in time order. `backlog` has hypoxia, and `no_fluorometer` resembles `bloom`."""
    rng = np.random.default_rng(0)
    messages = []
    for hour in range(HOUR_COUNT):
        for station, levels in {
            "backlog": {"chl": 3, "do": 0.5 if hour in HYPOXIC_HOURS else 7, "temp": 15},
            "bloom": {"chl": 40, "do": 11, "temp": 25},
            "no_fluorometer": {"do": 11, "temp": 25},
        }.items():
            values = {name: round(level * rng.normal(1, 0.02), 2) for name, level in levels.items()}
            payload = json.dumps({"time": START_S + 3600 * hour, **values}).encode()
            messages.append(OutgoingMessage(hour, f"somstream/bay/in/{station}", payload))
    return messages


def record_store(checkout: Path) -> None:
    # One buoy sends its backlog after its newer readings.
    messages = sorted(
        generate_messages(), key=lambda item: item.topic.endswith("backlog") and item.time in BACKLOG_HOURS
    )
    with TemporaryDirectory() as directory:
        config_path = Path(directory, "bay.toml")
        config_path.write_text(build_embedded_broker_section() + CONFIG_TEXT)
        with Daemon(config_path, environment={"PYTHONPATH": str(checkout), "PYTHONSAFEPATH": "1"}) as daemon:
            send_messages(config_path, messages)
        STORE_PATH.write_bytes(gzip.compress(get_store_path(daemon.config, "bay").read_bytes(), mtime=0))


if __name__ == "__main__":
    record_store(Path(sys.argv[1]))
