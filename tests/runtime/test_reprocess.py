"""`reprocess`, `model reset` and revisions on a real store, with a runner in the role of the daemon."""

import numpy as np
import pytest

from somstream.config import load_config
from somstream.core.commands import Command
from somstream.core.pipeline import OutgoingMessage
from somstream.runtime.engine import PipelineRunner, reset_model
from somstream.runtime.reprocess import reprocess_stream
from somstream.runtime.storage.database import open_existing_database
from somstream.runtime.storage.journal import COMMAND, ReceivedMessages
from tests.runtime.helpers import export_all_tables, open_runner, process_messages
from tests.support.streams import generate_messages

MESSAGES = generate_messages(4000)
STRICTER_RULE = 'alerts.rules.dense = { variable = "chl", above = 25 }\nalerts.eutrophic.enabled = false\n'


def finish_revisions(runner):
    while runner.process_next_batch():
        runner.commit_rows()
    return runner


def create_stream(directory, messages, extra_config=""):
    runner = open_runner(directory)
    if extra_config:
        runner = restart_with_config(runner, extra_config)
    process_messages(runner, messages)
    return finish_revisions(runner)


def restart_with_config(runner, extra_config):
    path = runner.config.path
    path.write_text(path.read_text() + extra_config)
    config = load_config(path)
    return PipelineRunner(config, "bay", open_existing_database(config, "bay"))


def send_flag_command(runner):
    period = {"start": "2020-09-14T00:00:00Z", "end": "2020-09-15T00:00:00Z"}
    command = Command(action="flag", station="s1", flag="fail", reason="fouled", **period)
    process_messages(runner, [OutgoingMessage(0, COMMAND, command.model_dump_json().encode())])
    finish_revisions(runner)


def get_alerts(runner, start=None):
    alerts = runner.store.get_rows_between("alerts", start)
    return sorted(zip(*(alerts[name].tolist() for name in ("time", "station", "rule", "status")), strict=True))


def assert_same_columns(actual, expected, table_name, column_names):
    tables = [runner.store.get_rows_between(table_name) for runner in (actual, expected)]
    for name in column_names:
        np.testing.assert_array_equal(*(table[name] for table in tables), name)


def test_backfill_with_crashes_gives_the_results_and_areas_of_an_in_order_run(tmp_path):
    expected = create_stream(tmp_path / "in_order", MESSAGES)
    runner = open_runner(tmp_path / "newest_first")
    for start in range(3000, -1, -1000):
        process_messages(runner, MESSAGES[start : start + 1000])
        runner.process_next_batch()
        runner.commit_rows()
        runner.process_next_batch()
        runner = restart_with_config(runner, "")
    finish_revisions(runner)
    assert_same_columns(runner, expected, "results", ["time", "chl", "chl_flag", "temp_flag", "qc", "state"])
    assert_same_columns(runner, expected, "areas", ["time", "share"])
    class_alerts = [[row for row in get_alerts(item) if row[2] == "eutrophic"] for item in (runner, expected)]
    assert class_alerts[0] == class_alerts[1] != []


def test_new_maintenance_window_is_applied_after_a_crash_during_a_revision(tmp_path):
    window = 'maintenance = [{ stations = ["s1"], start = 2020-09-14T00:00:00Z, end = 2020-09-15T00:00:00Z }]\n'
    expected = create_stream(tmp_path / "new", MESSAGES, window)
    runner = create_stream(tmp_path / "crashed", MESSAGES)
    runner.commit()
    for _ in range(5):
        runner.journal.append_revision_step()
    runner.process_next_batch()
    runner.store.commit(runner.processed_offset, None)
    runner = finish_revisions(restart_with_config(runner, window))
    assert "maintenance" in " ".join(runner.store.get_rows_between("results")["qc"])
    assert_same_columns(runner, expected, "results", ["time", "chl_flag", "qc"])


def test_long_edit_is_counted_in_steps_and_survives_a_crash(tmp_path, monkeypatch):
    monkeypatch.setattr("somstream.water.revisions.edit_commands.PAGE_ROW_COUNT", 128)
    runner = create_stream(tmp_path, MESSAGES)
    period = {"start": "2019-01-01T00:00:00Z", "end": "2023-01-01T00:00:00Z"}
    flag = Command(action="flag", station="s1", variable="chl", flag="fail", reason="fouled", **period)
    commands = [flag, Command(action="undo", edit_id=1), Command(action="undo", edit_id=9)]
    payloads = [command.model_dump_json().encode() for command in commands]
    runner.journal.append_messages(ReceivedMessages([COMMAND] * 3, payloads, [0] * 3))
    runner.process_next_batch()
    runner.commit_rows()
    assert runner.pending_replies == []
    runner = finish_revisions(restart_with_config(runner, ""))
    value_count = np.count_nonzero(runner.store.get_rows_between("results")["station"] == "s1")
    flag_reply, undo_reply, refusal = (reply for _command_id, reply in runner.pending_replies)
    assert flag_reply["done"].startswith(f"Edit 1: flag fail, for {value_count} values")
    assert undo_reply["done"] == f"Edit 2: undid edit 1, for {value_count} values."
    assert refusal["error"].startswith("there is no edit 9")
    assert runner.store.get_rows_between("actions")["action"].tolist() == ["flag", "undo", "undo"]


def test_reprocess_under_new_config_equals_new_stream_while_input_and_edits_go_on(tmp_path):
    expected = create_stream(tmp_path / "new", MESSAGES, STRICTER_RULE)
    send_flag_command(expected)
    runner = restart_with_config(create_stream(tmp_path / "old", MESSAGES[:3000]), STRICTER_RULE)

    def continue_live_stream(fraction_done):
        if fraction_done < 1:
            process_messages(runner, MESSAGES[3000:3500])
            send_flag_command(runner)
            # These are processed but not committed when the switch happens.
            runner.store.add_output(runner.pipeline.handle_tick(1e9, is_starting=True))

    summary = reprocess_stream(runner.config, "bay", continue_live_stream)
    runner.commit()
    process_messages(runner, MESSAGES[3500:])
    finish_revisions(runner)
    assert_same_columns(runner, expected, "results", ["time", "chl_flag", "qc", "state", "neuron", "confidence"])
    assert_same_columns(runner, expected, "areas", ["time", "share"])
    assert_same_columns(runner, expected, "health", ["time", "learned"])
    assert get_alerts(runner) == get_alerts(expected)
    assert "Retracted: 0" not in summary.alert_changes
    assert runner.store.get_rows_between("notifications")["kind"].tolist().count("reprocessed") == 1
    assert runner.store.get_counters()["stored"] == len(MESSAGES)


def test_reprocess_from_a_start_day_keeps_earlier_results(tmp_path):
    runner = restart_with_config(create_stream(tmp_path, MESSAGES), STRICTER_RULE)
    start = np.datetime64("2020-09-16", "us")
    earlier_alerts = [row for row in get_alerts(runner) if row[0] < start]
    reprocess_stream(runner.config, "bay", lambda fraction_done: None, start)
    alerts = get_alerts(finish_revisions(runner))
    assert [row for row in alerts if row[0] < start] == earlier_alerts
    assert {rule for _, _, rule, status in get_alerts(runner, start) if status == "firing"} >= {"dense"}
    assert "eutrophic" not in {rule for _, _, rule, _ in get_alerts(runner, start + 1)}


def test_interrupted_switch_leaves_old_results(tmp_path, monkeypatch):
    runner = restart_with_config(create_stream(tmp_path, MESSAGES[:1000]), STRICTER_RULE)
    tables = export_all_tables(runner.store)

    def interrupt_switch(runner):
        raise KeyboardInterrupt

    monkeypatch.setattr(PipelineRunner, "start_generation", interrupt_switch)
    with pytest.raises(KeyboardInterrupt):
        reprocess_stream(runner.config, "bay", lambda fraction_done: None)
    assert export_all_tables(runner.store) == tables


def test_alerts_and_edits_survive_model_reset_with_new_map_shape(tmp_path):
    expected = create_stream(tmp_path / "kept", MESSAGES)
    send_flag_command(expected)
    runner = create_stream(tmp_path / "reset", MESSAGES[:2000])
    send_flag_command(runner)
    assert runner.pipeline.get_status()["firing"]
    runner.config.path.write_text(runner.config.path.read_text() + "model.shape = [3, 3]\n")
    reset_model(load_config(runner.config.path), "bay")
    runner = restart_with_config(runner, "")
    assert runner.pipeline.get_changed_views()["map"]["learned"] == 0
    process_messages(runner, MESSAGES[2000:])
    assert get_alerts(finish_revisions(runner)) == get_alerts(expected)
    assert len(runner.pipeline.edit_log.period_edits) == 1
