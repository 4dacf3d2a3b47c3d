"""A released version's store resumes from its checkpoint with the results that the release itself produced."""

import gzip
import io
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from somstream.config import parse_config
from somstream.core.packing import pack, unpack
from somstream.runtime.export import open_current_store, write_table
from somstream.runtime.storage.database import get_store_path

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*/mid_stream"))
# Sentences for people, which a later version may reword.
PROSE_COLUMNS = ["reason", "outcome", "title", "body", "plot"]
# Since 0.1.0, water novelty discounts variables that swing within hours, and `estimated` names the regressions' output.
# The MEG calibration now learns from normalized scores; tests/meg/test_migrations.py checks a frozen model.
CHANGED_COLUMNS = {"bay": ["novelty", "estimated"], "lab": ["predicted", "p_stimulus", "p_rest", "neuron", "novelty"]}
# 0.1.0 did not have the first two rules, and resolved `novelty` after 72 h instead of 24 h.
CHANGED_RULES = ["hypoxia_risk", "sensor_fault", "novelty"]
# The recorded stream has no mask, so it now has no areas, and its share is one of stations.
MASKLESS_COLUMNS = ["low_km2", "medium_km2", "high_km2", "hypereutrophic_km2", "unknown_km2", "share"]
# The values of a sonde that moved deeper are now suspect instead of failed, so they are classified and learned.
SHIFTED_SONDE_COLUMNS = {
    "bay.results": [
        "chl_flag",
        "do_flag",
        "sal_flag",
        "sonde_depth_flag",
        "neuron",
        "map_class",
        "confidence",
        "state",
    ],
    "bay.health": ["readings", "quantization_error", "agreement", "learned"],
}


def install_store(release_directory, stream_name, directory):
    config = parse_config((release_directory / "somstream.toml").read_text(), directory / "somstream.toml")
    config.data_dir.mkdir()
    compressed = (release_directory / f"{stream_name}.sqlite.gz").read_bytes()
    get_store_path(config, stream_name).write_bytes(gzip.decompress(compressed))
    return config


def remove_changes_since_first_release(table, name):
    """Return the part of a table that is meant to be the same in 0.1.0 and in later versions."""
    table = table.drop(columns=CHANGED_COLUMNS[name.split(".")[0]], errors="ignore")
    if "rule" in table:
        # The notification at the end of a silence is now in `alert_log` only.
        is_changed = table["rule"].isin(CHANGED_RULES) | table["reason"].str.startswith("Still firing")
        table = table[~is_changed].reset_index(drop=True)
    if name == "bay.areas":
        table[MASKLESS_COLUMNS] = 0
    elif name == "bay.alerts":
        table.loc[table["rule"] == "bay_share", "value"] = 0
    elif name in SHIFTED_SONDE_COLUMNS:
        is_changed = (
            table["qc"].str.contains("moved_sonde", na=False) if "qc" in table else table["time"] > "2026-06-21"
        )
        for column in SHIFTED_SONDE_COLUMNS[name]:
            table[column] = table[column].mask(is_changed)
    return table


def assert_recorded_tables(release_directory, config, stream_name):
    store = open_current_store(config, stream_name)
    paths = sorted(release_directory.glob(f"{stream_name}.*.csv.gz"))
    assert paths
    for path in paths:
        name = path.name.removesuffix(".csv.gz")
        exported = io.BytesIO()
        write_table(store, name.split(".")[1], exported, lambda fraction_done: None)
        expected = pd.read_csv(path)
        actual = pd.read_csv(io.BytesIO(exported.getvalue()))[expected.columns]
        if release_directory == RELEASES[0]:
            actual, expected = (remove_changes_since_first_release(table, name) for table in (actual, expected))
        actual, expected = (table.drop(columns=PROSE_COLUMNS, errors="ignore") for table in (actual, expected))
        # Times are text and compare exactly. The tolerance allows for another processor's float32 rounding.
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-3, atol=2e-3, obj=path.name)


def update_checkpoint(config, stream_name, edit_state):
    with closing(sqlite3.connect(get_store_path(config, stream_name))) as connection, connection:
        offset, packed = connection.execute("SELECT position, state FROM checkpoints ORDER BY position DESC").fetchone()
        state = unpack(packed)
        edit_state(state["pipeline"])
        packed = pack(state)
        connection.execute(
            "UPDATE checkpoints SET checksum = ?, state = ? WHERE position = ?", (zlib.crc32(packed), packed, offset)
        )


def swap_record_fields(records, first_byte, second_byte):
    """Exchange two 8-byte fields of version 1 records, which is what reordering their declaration would do."""
    raw = records.reshape(-1, 1).view(np.uint8)
    first = slice(first_byte, first_byte + 8)
    second = slice(second_byte, second_byte + 8)
    first_values = raw[:, first].copy()
    raw[:, first] = raw[:, second]
    raw[:, second] = first_values


@pytest.mark.parametrize("stream_name", ["bay", "lab"])
@pytest.mark.parametrize("release_directory", RELEASES, ids=lambda path: path.parent.name)
def test_resumed_store_reproduces_recorded_tables(release_directory, stream_name, tmp_path):
    config = install_store(release_directory, stream_name, tmp_path)
    assert_recorded_tables(release_directory, config, stream_name)


@pytest.mark.parametrize(
    ("stage_key", "first_byte", "second_byte"), [("holds", 1, 17), ("sensors", 0, 24), ("sondes", 1, 17)]
)
def test_comparison_detects_swapped_state_fields(stage_key, first_byte, second_byte, tmp_path):
    config = install_store(RELEASES[0], "bay", tmp_path)
    update_checkpoint(
        config, "bay", lambda state: swap_record_fields(state[stage_key]["rows"], first_byte, second_byte)
    )
    with pytest.raises(AssertionError, match="are different"):
        assert_recorded_tables(RELEASES[0], config, "bay")
