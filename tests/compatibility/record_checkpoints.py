"""Record stores with a checkpoint in mid-stream, and the tables that follow from them.

Run `python -m tests.compatibility.record_checkpoints VERSION` once for each release.
Never rewrite a release's recording.

Each store's journal holds unprocessed messages after its checkpoint. The generated data puts the checkpoint inside
a pending bloom, a firing hypoxia alert, a flat line, a dry period, a partial reading and a data gap, so that the later
results depend on the state of every stage.
"""

import gzip
import itertools
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

from somstream.config import parse_config
from somstream.core.commands import Command
from somstream.runtime.engine import PipelineRunner
from somstream.runtime.export import write_table
from somstream.runtime.storage.backup import create_backup
from somstream.runtime.storage.database import Database, get_store_path
from somstream.runtime.storage.journal import COMMAND, TICK, ReceivedMessages
from somstream.simulate import scanner

START_S = 1_780_000_000
CHECKPOINT_HOUR = 24 * 24
END_HOUR = CHECKPOINT_HOUR + 5 * 24
MEG_CHECKPOINT_BLOCK = 1013
MEG_BLOCK_COUNT = 1400

WATER_CONFIG = """\
[streams.bay]
kind = "water"
scale = "estuary"
variables = { chl = "ug/L", do = "mg/L", sal = "psu", sonde_depth = "m" }
model.shape = [4, 4]
alerts.rules.fresh = { variable = "sal", below = 20, hold_h = 4, clear_h = 6 }

"""

# By hours from the checkpoint.
COMMANDS = {
    -30: {"action": "label", "neurons": [3], "label": "plume"},
    -2: {"action": "ack", "station": "hypoxic"},
    -1: {"action": "silence", "station": "bloom", "hours": 10},
    60: {"action": "rollback", "days": 5},
}
STATIONS = ["bloom", "hypoxic", "flat", "dry", "silent", "partial", "moved"]


def generate_readings(station, hour, rng):
    """Return the payloads that `station` sends at `hour`."""
    offset_h = hour - CHECKPOINT_HOUR
    index = STATIONS.index(station)
    key = {"time": START_S + 3600 * hour, "lat": 27.5 + 0.02 * index, "lon": -82.5 + 0.03 * (index % 3)}
    values = {
        "chl": 9 * np.exp(0.6 * np.sin(hour / 70 + index) + rng.normal(0, 0.05)),
        "do": 7 + np.sin(hour / 3.8) + rng.normal(0, 0.1),
        "sal": 24 + 5 * np.sin(hour / 40 + index) + rng.normal(0, 0.1),
        "sonde_depth": 1.5 + rng.normal(0, 0.01),
    }
    if (station == "bloom" and -2 <= offset_h < 30) or (index < 5 and 40 <= offset_h < 70):
        values["chl"] += 30
    if station == "hypoxic" and -40 <= offset_h < -8:
        values["do"] /= 6
    if station == "flat" and -4 <= offset_h < 20:
        values["chl"] = 7.5
    if station == "flat" and -15 <= offset_h < 25:
        del values["do"]
    if station == "dry" and -5 <= offset_h < 6:
        values |= {"sal": 0.01, "sonde_depth": 0.0}
    if station == "moved" and offset_h >= -10:
        values["sonde_depth"] += 1
    if station == "silent" and -12 <= offset_h < 12:
        return []
    values = {name: round(float(value), 3) for name, value in values.items()}
    if station == "partial":
        return [key | {name: value} for name, value in values.items()]
    if station == "hypoxic":
        return [key | values | {"depth": 5.0}, key | values | {"depth": 0.5, "do": round(7 + hour % 5 / 10, 1)}]
    return [key | values]


def generate_water_batches():
    """Return the (arrival time, messages) batches before and after the checkpoint."""
    rng = np.random.default_rng(0)
    batches = []
    for hour in range(END_HOUR):
        messages = [
            (f"somstream/bay/in/{station}", json.dumps(reading).encode())
            for station in STATIONS
            for reading in generate_readings(station, hour, rng)
        ]
        if command := COMMANDS.get(hour - CHECKPOINT_HOUR):
            messages.append((COMMAND, Command(id=f"command-{hour}", **command).model_dump_json().encode()))
        batches.append((START_S + 3600 * hour + 5, [*messages, (TICK, b"")]))
    # The checkpoint falls between two parts of one reading. Duplicates of older readings follow it.
    arrival_s, messages = batches[CHECKPOINT_HOUR]
    split_index = [topic for topic, _ in messages].index("somstream/bay/in/partial") + 2
    duplicates = batches[CHECKPOINT_HOUR - 50][1][:-1]
    before = [*batches[:CHECKPOINT_HOUR], (arrival_s, messages[:split_index])]
    return before, [(arrival_s, messages[split_index:] + duplicates), *batches[CHECKPOINT_HOUR + 1 :]]


def generate_meg_batches():
    """Return the (arrival time, messages) batches before and after the checkpoint."""
    with patch("time.time", return_value=START_S):
        blocks = itertools.islice(scanner.generate_demo_messages("lab", channels=3), MEG_BLOCK_COUNT)
        messages = [(block.topic, block.payload) for block in blocks]
    return [(START_S, messages[:MEG_CHECKPOINT_BLOCK])], [(START_S + 60, messages[MEG_CHECKPOINT_BLOCK:])]


def append_batches(runner, batches):
    for arrival_s, messages in batches:
        topics, payloads = map(list, zip(*messages, strict=True))
        runner.journal.append_messages(ReceivedMessages(topics, payloads, [0] * len(topics)), arrival_s)


def process_journal(runner):
    while runner.process_next_batch():
        pass
    runner.commit()


def record_streams(output_directory, scratch_directory):
    config_text = WATER_CONFIG + scanner.build_demo_config(scratch_directory)
    (output_directory / "somstream.toml").write_text(config_text)
    config = parse_config(config_text, scratch_directory / "somstream.toml")
    config.data_dir.mkdir()
    for stream_name, (before, after) in {"bay": generate_water_batches(), "lab": generate_meg_batches()}.items():
        database = Database(get_store_path(config, stream_name))
        runner = PipelineRunner(config, stream_name, database)
        append_batches(runner, before)
        process_journal(runner)
        append_batches(runner, after)
        if stream_name == "lab":
            # Retention would prune these processed blocks too. They do not compress.
            with database.begin_transaction():
                database.execute("DELETE FROM journal WHERE last <= ?", (MEG_CHECKPOINT_BLOCK,))
        backup_path = create_backup(config, stream_name, scratch_directory / "backup")
        (output_directory / f"{stream_name}.sqlite.gz").write_bytes(gzip.compress(backup_path.read_bytes()))
        process_journal(runner)
        for table_name in runner.store.get_table_names():
            with gzip.open(output_directory / f"{stream_name}.{table_name}.csv.gz", "wb") as file:
                write_table(runner.store, table_name, file, lambda fraction_done: None)


if __name__ == "__main__":
    release_directory = Path(__file__).parent / sys.argv[1] / "mid_stream"
    release_directory.mkdir(parents=True)
    with TemporaryDirectory() as temporary_directory:
        record_streams(release_directory, Path(temporary_directory))
