import time
import tomllib
from itertools import islice, takewhile

import numpy as np
import pytest
import shapely

from somstream.config import load_config
from somstream.core.pipeline import MessageBatch
from somstream.simulate import bay
from somstream.simulate.bay import UNITS, bay_readings, build_demo_config, generate_demo_messages
from somstream.water.stream import open_pipeline
from tests.support.in_memory_history import InMemoryHistory

STATION_COUNT = 34
ROUNDS_PER_DAY = 48


def list_demo_messages(message_count, seed=0):
    return list(islice(generate_demo_messages("bay", seed), message_count))


@pytest.mark.parametrize("seed", range(4))
def test_mask_has_one_island_and_contains_every_buoy(tmp_path, seed):
    stream_config = tomllib.loads(build_demo_config(tmp_path, seed))["streams"]["bay"]
    water = shapely.from_geojson((tmp_path / stream_config["field"]["mask"]).read_text())
    readings = bay_readings(STATION_COUNT, seed=seed)
    assert water.is_valid
    assert len(water.interiors) == 1
    assert shapely.contains_xy(water, readings["lon"], readings["lat"]).all()


@pytest.mark.parametrize(("reading_count", "station_count"), [(0, 34), (1, 1), (1001, 34), (5000, 700)])
def test_readings_are_valid_for_any_size(reading_count, station_count):
    readings = bay_readings(reading_count, station_count)
    assert {len(column) for column in readings.values()} == {reading_count}
    assert len(set(zip(readings["lat"], readings["lon"], strict=True))) == min(reading_count, station_count)
    assert (np.diff(readings["time"]) >= np.timedelta64(0, "us")).all()
    assert all((readings[name] > 0).all() for name in UNITS)


def test_seed_determines_messages():
    assert list_demo_messages(100, seed=1) == list_demo_messages(100, seed=1)
    assert list_demo_messages(100, seed=1) != list_demo_messages(100, seed=2)


@pytest.mark.parametrize("seed", range(4))
def test_demo_alerts_within_four_seconds_without_quality_flags(tmp_path, seed):
    config_path = tmp_path / "demo.toml"
    config_path.write_text(build_demo_config(tmp_path, seed))
    pipeline = open_pipeline(*load_config(config_path).get_stream(None))
    messages = list(takewhile(lambda message: message.time < 4, generate_demo_messages("bay", seed)))
    topics = [message.topic for message in messages]
    payloads = [message.payload for message in messages]
    batch = MessageBatch(topics, payloads, [time.time()] * len(messages))
    tables = pipeline.process_messages(batch, InMemoryHistory()).tables
    assert set(tables["alerts"]["rule"]) == {"eutrophic"}
    assert tables["results"]["qc"].tolist() == [""] * len(messages)


def test_blooms_spread_and_recur():
    chlorophyll = bay_readings(STATION_COUNT * ROUNDS_PER_DAY * 12)["chl"].reshape(-1, STATION_COUNT)
    bloom_station_counts = (chlorophyll > 20).sum(axis=1)
    onset_count = np.count_nonzero(np.diff((bloom_station_counts > 0).astype(int)) == 1)
    assert bloom_station_counts[0] <= 2
    assert bloom_station_counts.max() >= 10
    assert onset_count >= 2


def test_demo_slows_to_real_time_at_current_time(monkeypatch):
    monkeypatch.setattr(bay, "START_TIME", np.datetime64("now", "us") - np.timedelta64(2, "h"))
    last_message = list_demo_messages(STATION_COUNT * 7)[-1]
    assert last_message.time == pytest.approx(3600, abs=60)
