"""Record a sample of each stored format: `python -m tests.compatibility.record_formats VERSION`.

Run it once for each release. Never rewrite a release's recording.
"""

import gzip
import itertools
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from somstream import GHSOM, KMER, SOM
from somstream.config import parse_config
from somstream.core.commands import Command
from somstream.files.models import ModelFile, save_model
from somstream.runtime.engine import PipelineRunner
from somstream.runtime.export import write_table
from somstream.runtime.storage.backup import create_backup
from somstream.runtime.storage.database import Database, get_store_path
from somstream.runtime.storage.journal import COMMAND, ReceivedMessages
from somstream.runtime.stream_types import get_stream_type
from somstream.simulate import scanner
from tests.support.streams import build_water_section, generate_messages

SAMPLES = np.random.default_rng(0).normal(size=(200, 3))


def append_messages(runner, messages):
    runner.journal.append_messages(
        ReceivedMessages(
            [message.topic for message in messages], [message.payload for message in messages], [0] * len(messages)
        )
    )


def record_formats(output_directory, scratch_directory):
    text = build_water_section() + scanner.build_demo_config(scratch_directory)
    (output_directory / "somstream.toml").write_text(text)
    config = parse_config(text, scratch_directory / "somstream.toml")
    config.data_dir.mkdir()
    bay = generate_messages(600)
    command = bay[0]._replace(topic=COMMAND, payload=Command(action="ack").model_dump_json().encode())
    inputs = {
        "bay": [*bay, bay[0]._replace(payload=b"bad"), command],
        "lab": list(itertools.islice(scanner.generate_demo_messages("lab", channels=6), 120)),
    }
    for name, messages in inputs.items():
        runner = PipelineRunner(config, name, Database(get_store_path(config, name)))
        append_messages(runner, messages)
        while runner.process_next_batch():
            pass
        runner.commit()
        for table in [*runner.store.get_table_names(), "rejected"]:
            with gzip.open(output_directory / f"{name}.{table}.csv.gz", "wb") as file:
                write_table(runner.store, table, file, lambda fraction_done: None)
        get_stream_type(config.streams[name]).save_model(runner.pipeline, output_directory / f"{name}.som")
        (output_directory / f"{name}.sqlite.gz").write_bytes(
            gzip.compress(create_backup(config, name, scratch_directory / "backup").read_bytes())
        )
    for model in (SOM((3, 3), random_state=0), KMER((2, 2), random_state=0), GHSOM(max_depth=2, random_state=0)):
        name = type(model).__name__
        save_model(output_directory / f"{name}.som", ModelFile(model.fit(SAMPLES), ["a", "b", "c"]))
        np.save(output_directory / f"{name}.npy", model.predict(SAMPLES).astype(np.int16))


if __name__ == "__main__":
    (release_directory := Path(__file__).parent / sys.argv[1]).mkdir()
    with TemporaryDirectory() as temporary_directory:
        record_formats(release_directory, Path(temporary_directory))
