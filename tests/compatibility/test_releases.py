"""Every file that a released version stored opens completely in this version."""

import csv
import gzip
import io
from pathlib import Path

import numpy as np
import pytest

from somstream.config import parse_config
from somstream.files.models import load_model
from somstream.runtime.engine import PipelineRunner
from somstream.runtime.export import write_table
from somstream.runtime.storage.database import get_store_path, open_existing_database
from somstream.runtime.stream_types import get_stream_type
from tests.compatibility.record_formats import SAMPLES, append_messages
from tests.support.streams import generate_messages

pytestmark = pytest.mark.parametrize(
    "release", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name
)


def parse_rows(data):
    return list(csv.DictReader(io.StringIO(data.decode())))


@pytest.mark.parametrize("name", ["bay", "lab"])
def test_store_opens_with_all_rows_and_model(release, name, tmp_path):
    config = parse_config((release / "somstream.toml").read_text(), tmp_path / "somstream.toml")
    config.data_dir.mkdir()
    get_store_path(config, name).write_bytes(gzip.decompress((release / f"{name}.sqlite.gz").read_bytes()))
    runner = PipelineRunner(config, name, open_existing_database(config, name))
    for path in release.glob(f"{name}.*.csv.gz"):
        write_table(runner.store, path.name.split(".")[1], file := io.BytesIO(), lambda fraction_done: None)
        for actual, expected in zip(
            parse_rows(file.getvalue()), parse_rows(gzip.decompress(path.read_bytes())), strict=True
        ):
            assert actual.items() >= expected.items()
    assert runner.pipeline.get_changed_views(include_unchanged=True)["map"]["learned"] > 0
    if name == "bay":
        append_messages(runner, generate_messages(700)[500:])
        runner.process_next_batch()
        assert (runner.store.get_counters()["stored"], runner.store.get_counters()["repeats"]) == (700, 100)


@pytest.mark.parametrize("name", ["bay", "lab"])
def test_exported_model_starts_stream(release, name):
    text = (
        (release / "somstream.toml")
        .read_text()
        .replace(f"[streams.{name}]", f'[streams.{name}]\nmodel.file = "{name}.som"')
    )
    stream_config = parse_config(text, release / "somstream.toml").streams[name]
    assert get_stream_type(stream_config).open_pipeline(name, stream_config).get_status()["problems"] == []


@pytest.mark.parametrize("name", ["SOM", "KMER", "GHSOM"])
def test_model_file_predictions_are_unchanged(release, name):
    predicted = load_model(release / f"{name}.som").model.predict(SAMPLES)
    np.testing.assert_array_equal(predicted, np.load(release / f"{name}.npy"))
