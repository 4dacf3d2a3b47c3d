"""The pipeline invariants at the level of the store, and the runner's recovery from failures."""

import hashlib
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from somstream.config import load_config, parse_config
from somstream.core.commands import Command
from somstream.core.errors import ConfigError, SomstreamError
from somstream.core.packing import pack
from somstream.core.pipeline import OutgoingMessage
from somstream.runtime.engine import PipelineRunner, reset_model
from somstream.runtime.export import open_current_store
from somstream.runtime.storage.backup import create_backup, restore_backup
from somstream.runtime.storage.journal import COMMAND, STARTUP_TICK_PAYLOAD, TICK, Journal
from tests.runtime.helpers import export_all_tables, open_runner, process_messages
from tests.support.streams import generate_messages, write_config

MESSAGES = generate_messages(900)


class Snapshot(NamedTuple):
    """The state is a digest, because pytest takes minutes to describe a difference between large byte strings."""

    tables_csv: bytes
    state_digest: str


def create_snapshot(runner):
    return Snapshot(export_all_tables(runner.store), hashlib.sha256(pack(runner.pipeline.get_state())).hexdigest())


@pytest.fixture(scope="module", autouse=True)
def constant_arrival_time():
    """Arrival times are part of the state, so they must be equal in the runs that are compared.

    The journal spaces the messages of a group 1 µs apart, and these runs group their messages differently.
    """
    read_messages = Journal.read_messages

    def read_with_rounded_times(*arguments, **options):
        topics, payloads, arrival_times = read_messages(*arguments, **options)
        return topics, payloads, [float(round(arrival_time)) for arrival_time in arrival_times]

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Journal, "read_messages", read_with_rounded_times)
        monkeypatch.setattr("time.time", lambda: 1_700_000_000.0)
        yield


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """The snapshot after an uninterrupted run over `MESSAGES`."""
    runner = open_runner(tmp_path_factory.mktemp("uninterrupted"))
    process_messages(runner, MESSAGES)
    snapshot = create_snapshot(runner)
    assert b"eutrophic,firing" in snapshot.tables_csv
    return snapshot


@settings(max_examples=10)
@given(st.dictionaries(st.integers(1, 899), st.tuples(st.booleans(), st.booleans()), max_size=6))
def test_output_is_independent_of_batch_boundaries_commits_and_crashes(tmp_path_factory, expected, events_by_index):
    directory = tmp_path_factory.mktemp("interrupted")
    runner = open_runner(directory)
    start = 0
    for stop, (should_commit, should_crash) in sorted(events_by_index.items()):
        process_messages(runner, MESSAGES[start:stop], commit=False)
        if should_commit:
            runner.commit_rows()
        if should_crash:
            runner = open_runner(directory)
        start = stop
    process_messages(runner, MESSAGES[start:])
    assert create_snapshot(runner) == expected


def test_trickle_commits_rows_without_state_and_resumes_exactly(tmp_path, expected):
    runner = open_runner(tmp_path)
    process_messages(runner, MESSAGES[:500])
    states_saved = []
    for index in range(500, 520):
        process_messages(runner, [MESSAGES[index]], commit=False)
        runner.commit_rows()
        states_saved.append(runner.store.read_checkpoints()[0][1] is not None)
        if index % 7 == 0:
            runner = open_runner(tmp_path)
    assert sum(states_saved) < 10
    runner = open_runner(tmp_path)
    process_messages(runner, MESSAGES[520:])
    assert create_snapshot(runner) == expected


def test_corrupt_checkpoint_falls_back_to_previous_checkpoint(tmp_path, expected):
    runner = open_runner(tmp_path)
    for start in (0, 200, 400):
        process_messages(runner, MESSAGES[start : start + 200])
    runner.store.database.execute("UPDATE checkpoints SET state = substr(state, 1, 500) WHERE position = 600")
    runner = open_runner(tmp_path)
    process_messages(runner, MESSAGES[600:])
    assert create_snapshot(runner) == expected
    assert runner.store.get_counters()["stored"] == 900


def test_model_reset_keeps_results_when_all_checkpoints_are_corrupt(tmp_path):
    runner = open_runner(tmp_path)
    process_messages(runner, MESSAGES[:100])
    runner.store.database.execute("UPDATE checkpoints SET state = x'00'")
    with pytest.raises(SomstreamError, match="model reset"):
        open_runner(tmp_path)
    reset_model(runner.config, "bay")
    runner = open_runner(tmp_path)
    process_messages(runner, MESSAGES[50:200])
    assert len(runner.store.get_rows_between("results")["time"]) == 200
    assert runner.store.get_counters()["stored"] == 200


def test_message_that_raises_in_pipeline_is_rejected(tmp_path, expected, monkeypatch):
    runner = open_runner(tmp_path)
    pipeline_class = type(runner.pipeline)
    original_method = pipeline_class.process_messages

    def process_then_raise(self, messages, history):
        output = original_method(self, messages, history)
        assert b"poison" not in messages.payloads
        return output

    monkeypatch.setattr(pipeline_class, "process_messages", process_then_raise)
    process_messages(runner, MESSAGES[:100], commit=False)
    process_messages(runner, [*MESSAGES[100:333], MESSAGES[0]._replace(payload=b"poison"), *MESSAGES[333:]])
    assert create_snapshot(runner) == expected
    assert [rejection.raw for _, rejection in runner.store.iter_rejections()] == [b"poison"]


def test_duplicate_command_is_executed_once(tmp_path):
    command = OutgoingMessage(0, COMMAND, Command(action="freeze", by="ops").model_dump_json().encode())
    process_messages(open_runner(tmp_path), [*MESSAGES[:10], command])
    runner = open_runner(tmp_path)
    process_messages(runner, [command])
    actions = runner.store.get_rows_between("actions")
    assert actions["action"].tolist() == ["freeze"]
    assert actions["by"].tolist() == ["ops"]


def test_export_processes_uncommitted_journal(tmp_path, expected):
    runner = open_runner(tmp_path)
    process_messages(runner, MESSAGES, commit=False)
    assert export_all_tables(open_current_store(runner.config, "bay")) == expected.tables_csv


def test_store_of_another_stream_type_raises_config_error(tmp_path):
    runner = open_runner(tmp_path)
    process_messages(runner, MESSAGES[:5])
    meg_section = '[streams.bay]\nkind = "meg"\ntrigger = "STI101"\nclasses = {a = 1, b = 2}'
    with pytest.raises(ConfigError, match=r"streams\.bay\.kind"):
        PipelineRunner(parse_config(meg_section, runner.config.path), "bay", runner.store.database)


def test_backup_is_single_file_that_restore_does_not_modify(tmp_path, expected):
    runner = open_runner(tmp_path / "old")
    process_messages(runner, MESSAGES)
    backup_path = create_backup(runner.config, "bay", tmp_path / "back up?")
    backup_content = backup_path.read_bytes()
    new_config = load_config(write_config(tmp_path / "new"))
    restore_backup(new_config, "bay", backup_path)
    assert list(backup_path.parent.iterdir()) == [backup_path]
    assert backup_path.read_bytes() == backup_content
    assert export_all_tables(open_current_store(new_config, "bay")) == expected.tables_csv


def test_startup_tick_does_not_fire_no_data_alert(tmp_path, monkeypatch):
    def is_firing_after_tick(elapsed_hours, payload=b""):
        monkeypatch.setattr("time.time", lambda: 1_700_000_000.0 + elapsed_hours * 3600)
        process_messages(runner, [OutgoingMessage(0, TICK, payload)])
        return b"silence,firing" in export_all_tables(runner.store)

    runner = open_runner(tmp_path)
    process_messages(runner, MESSAGES[:100])
    assert not is_firing_after_tick(0)
    assert not is_firing_after_tick(9, STARTUP_TICK_PAYLOAD)
    assert is_firing_after_tick(9.02)
