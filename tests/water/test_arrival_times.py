"""A sender without a clock, whose readings take their time from the journal."""

from somstream.config import parse_config
from somstream.runtime.engine import PipelineRunner
from somstream.runtime.storage.database import Database, get_store_path
from somstream.runtime.storage.journal import ReceivedMessages

CONFIG = """
[streams.bay]
kind = "water"
scale = "estuary"
variables = { chl = "ug/L" }
payload = { topic = "buoys/{station}", time = "@arrival" }
"""


def test_queued_readings_are_all_stored_and_marked(tmp_path):
    config = parse_config(CONFIG, tmp_path / "somstream.toml")
    config.data_dir.mkdir()
    runner = PipelineRunner(config, "bay", Database(get_store_path(config, "bay")))
    payloads = [b'{"chl": %d}' % (3 + index % 5) for index in range(288)]
    runner.journal.append_messages(ReceivedMessages(["buoys/a"] * 288, payloads, [0] * 288))
    while runner.process_next_batch():
        pass
    runner.commit_rows()
    results = runner.store.get_rows_between("results", None, None)
    assert results["chl"].tolist() == [3 + index % 5 for index in range(288)]
    assert set(results["replicate"]) == {""}
    assert set(results["qc"][1:]) == {"chl:queued"}
    assert set(results["chl_flag"][1:]) == {3}
