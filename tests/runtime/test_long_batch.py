"""A worker keeps reporting its status while its pipeline is in one long batch."""

import json
import time
from contextvars import copy_context

from somstream.config import load_config
from somstream.core.heartbeat import heartbeat_handler
from somstream.runtime import worker as worker_module
from tests.runtime.helpers import open_runner, process_messages
from tests.support.servers import build_embedded_broker_section
from tests.support.streams import generate_messages, write_config


def test_area_samples_of_one_batch_let_the_worker_journal_and_report(tmp_path, monkeypatch, capfd):
    runner = open_runner(tmp_path)
    config = load_config(write_config(tmp_path, build_embedded_broker_section()))
    worker = worker_module.Worker(config, "bay")
    monkeypatch.setattr(worker_module, "_STATUS_INTERVAL_S", 0)
    monkeypatch.setattr(worker._connection, "service_connection", lambda: None)
    worker._publish_status()
    start_time_s = time.time()

    context = copy_context()
    context.run(heartbeat_handler.set, worker._serve_during_long_batch)
    context.run(process_messages, runner, generate_messages(100, step_s=6 * 3600))
    statuses = list(map(json.loads, capfd.readouterr().out.splitlines()))[1:]
    assert len(statuses) >= 15
    assert all("busy_s" in status and status["time"] >= start_time_s for status in statuses)
    assert runner.journal.read_messages(100, 1)[0] == ["#tick"]
