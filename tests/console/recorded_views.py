"""Test configs, and the views that real pipelines produce from simulated input without a daemon."""

import re
import time
from dataclasses import replace
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from somstream.config import load_config
from somstream.core.packing import pack, unpack
from somstream.core.pipeline import MessageBatch
from somstream.files.rasters.io import write_raster
from somstream.files.rasters.masks import read_mask
from somstream.meg.messages import MessageEncoder
from somstream.simulate import bay, scanner
from tests.support.in_memory_history import InMemoryHistory

DEMO_STATION_COUNT = 34
BLOCKS_PER_SECOND = 10
_SOURCE_MASK_CELL_M = 15


class RecordedViews(NamedTuple):
    """The first of the `updates` has every view, and each later one has the views that changed."""

    config_path: Path
    stream_name: str
    updates: list[dict]


def write_bay_config(directory, broker_section, extra_settings="", grid_shape=(60, 100)):
    """Write the demo's config, with its mask resampled to a raster of `grid_shape`."""
    directory.mkdir(exist_ok=True)
    stream_section = re.sub(r"(?m)^(field|model) = .*\n", "", bay.build_demo_config(directory))
    source_mask = read_mask(directory / "bay.geojson", _SOURCE_MASK_CELL_M, None, 10**7)
    step = max(np.divide(source_mask.water.shape, grid_shape))
    rows, columns = (
        (np.arange(length) * step).astype(int).clip(max=source_length)
        for length, source_length in zip(grid_shape, source_mask.water.shape, strict=True)
    )
    cell_m = _SOURCE_MASK_CELL_M * step
    grid = replace(source_mask.grid, shape=grid_shape, cell=(cell_m, cell_m))
    is_water = np.pad(source_mask.water, (0, 1))[np.ix_(rows, columns)]
    write_raster(directory / "mask.tif", grid, is_water.astype(float))
    config_path = directory / "bay.toml"
    config_path.write_text(f'{broker_section}\n{stream_section}field = {{ mask = "mask.tif" }}\n{extra_settings}\n')
    return config_path


def write_scanner_config(directory, broker_section):
    directory.mkdir(exist_ok=True)
    config_path = directory / "lab.toml"
    config_path.write_text(f"{broker_section}\n{scanner.build_demo_config(directory)}")
    return config_path


def generate_scanner_messages(channel_count, sfreq, duration_s):
    """Return the info message, followed by `BLOCKS_PER_SECOND` blocks for each second."""
    source = scanner.Scanner(channel_count, sfreq)
    encoder = MessageEncoder("lab", source.info())
    block_length = round(sfreq / BLOCKS_PER_SECOND)
    sample_count = block_length * BLOCKS_PER_SECOND * duration_s
    samples = np.vstack(list(islice(source.iter_segments(), 2 * duration_s)))[:sample_count]
    messages = [encoder.encode_info()]
    for start in range(0, len(samples), block_length):
        messages.append(encoder.encode_block(start, samples[start : start + block_length]))
    return messages


def record_bay_views(directory, broker_section="", extra_settings="", grid_shape=(60, 100), update_count=3):
    """The first update follows 61 readings of each station, and each later update follows one more."""
    messages = list(islice(bay.generate_demo_messages("bay"), DEMO_STATION_COUNT * (60 + update_count)))
    initial_count = DEMO_STATION_COUNT * 61
    batches = [messages[:initial_count]]
    for start in range(initial_count, len(messages), DEMO_STATION_COUNT):
        batches.append(messages[start : start + DEMO_STATION_COUNT])
    return _record_views(write_bay_config(directory, broker_section, extra_settings, grid_shape), "bay", batches)


def record_scanner_views(directory, broker_section="", channel_count=40, sfreq=250, update_count=3):
    """The first update follows about 25 s of signal, and each later update follows one more block."""
    messages = generate_scanner_messages(channel_count, sfreq, 25 + update_count // BLOCKS_PER_SECOND)
    initial_count = len(messages) - (update_count - 1)
    batches = [messages[:initial_count], *([message] for message in messages[initial_count:])]
    return _record_views(write_scanner_config(directory, broker_section), "lab", batches)


def _record_views(config_path, stream_name, batches):
    _, stream_config = load_config(config_path).get_stream(stream_name)
    pipeline = import_module(f"somstream.{stream_config.kind}.stream").open_pipeline(stream_name, stream_config)
    history = InMemoryHistory()
    updates = []
    for batch in batches:
        _, topics, payloads, _ = zip(*batch, strict=True)
        messages = MessageBatch(topics, payloads, [time.time()] * len(batch))
        history.add_output(pipeline.process_messages(messages, history))
        is_first_update = not updates
        render_views = pipeline.create_view_renderer(include_unchanged=is_first_update)
        views = pipeline.get_changed_views(include_unchanged=is_first_update)
        if render_views:
            views |= render_views()
        updates.append(unpack(pack(views)))
    return RecordedViews(config_path, stream_name, updates)
