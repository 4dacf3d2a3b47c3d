"""`reprocess` repairs the wrong results in a store of release 0.1.0."""

import gzip

import pandas as pd

from somstream.config import parse_config
from somstream.runtime.engine import PipelineRunner
from somstream.runtime.export import open_current_store
from somstream.runtime.reprocess import reprocess_stream
from somstream.runtime.storage.database import Database, get_store_path
from tests.compatibility.record_faulty_store import CONFIG_TEXT, STORE_PATH, generate_messages
from tests.runtime.helpers import process_messages

ALERT_COLUMNS = ["time", "station", "rule", "status", "reason"]


def create_config(directory):
    config = parse_config(CONFIG_TEXT, directory / "bay.toml")
    config.data_dir.mkdir(parents=True)
    return config


def read_results_and_alerts(config):
    store = open_current_store(config, "bay")
    results, alerts = (pd.DataFrame(store.get_rows_between(name)) for name in ("results", "alerts"))
    return results, alerts[ALERT_COLUMNS].sort_values(ALERT_COLUMNS, ignore_index=True)


def test_reprocess_gives_the_results_and_alerts_of_a_new_stream(tmp_path):
    new_config = create_config(tmp_path / "new")
    process_messages(
        PipelineRunner(new_config, "bay", Database(get_store_path(new_config, "bay"))), generate_messages()
    )
    expected_results, expected_alerts = read_results_and_alerts(new_config)
    config = create_config(tmp_path / "old")
    get_store_path(config, "bay").write_bytes(gzip.decompress(STORE_PATH.read_bytes()))
    results, alerts = read_results_and_alerts(config)
    assert "high" in results.query("station == 'no_fluorometer'")["state"].tolist()
    assert set(alerts["rule"]) == {"eutrophic", "silence"}

    reprocess_stream(config, "bay", lambda fraction_done: None)
    results, alerts = read_results_and_alerts(config)
    assert set(results.query("station == 'no_fluorometer'")["state"]) == {""}
    assert "hypoxia" in alerts["rule"].tolist()
    pd.testing.assert_frame_equal(results.filter(regex="^[^_]"), expected_results.filter(regex="^[^_]"))
    pd.testing.assert_frame_equal(alerts, expected_alerts)
    incidents = open_current_store(config, "bay").get_rows_between("incidents")
    assert sorted(incidents["family"]) == ["bloom", "hypoxia"]
