"""A state that is larger than one block, and a commit that is written in steps."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from somstream.core.pipeline import PipelineOutput
from somstream.core.table import TIME_DTYPE
from somstream.runtime.storage.checkpoints import BLOCK_BYTES
from somstream.runtime.storage.database import Database
from somstream.runtime.storage.store import GenerationChangedError, ResultStore
from somstream.runtime.storage.verification import verify_store


def generate_state(seed, block_count=3.5):
    return np.random.default_rng(seed).bytes(int(block_count * BLOCK_BYTES))


def add_row(store, time_us):
    store.add_output(PipelineOutput({"health": {"time": np.array([time_us], TIME_DTYPE)}}))


def read_row_times(store):
    return store.get_rows_between("health")["time"].view(np.int64).tolist()


@pytest.fixture
def store(tmp_path):
    with closing(Database(tmp_path / "store", durable=False)) as database:
        yield ResultStore(database)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from([0.5, 1, 2, 3.5]), st.integers(0, 6)), min_size=1, max_size=6))
def test_crash_after_any_step_keeps_last_finished_commit(tmp_path_factory, commits):
    with closing(Database(tmp_path_factory.mktemp("steps") / "store", durable=False)) as database:
        store = ResultStore(database)
        add_row(store, 0)
        store.commit(0, b"")
        expected_checkpoint = (0, b"")
        expected_times = [0]
        for offset, (block_count, step_count) in enumerate(commits, 1):
            state = generate_state(offset, block_count)
            add_row(store, offset)
            store.begin_commit(offset, state)
            add_row(store, 100)
            for _ in range(step_count):
                if store.has_open_commit:
                    store.continue_commit()
            assert read_row_times(store) == [*expected_times, offset, 100]
            if not store.has_open_commit:
                expected_checkpoint = (offset, state)
                expected_times.append(offset)
            store = ResultStore(database)
            assert store.read_checkpoints()[0] == expected_checkpoint
            assert read_row_times(store) == expected_times
            assert not verify_store(database.path).problems


def test_damaged_block_is_reported_and_previous_state_is_intact(store):
    for offset in (1, 2, 3):
        store.commit(offset, generate_state(offset))
    store.database.execute("UPDATE state_blocks SET data = zeroblob(length(data)) WHERE id = 2")
    assert store.read_checkpoints() == [(3, None), (2, generate_state(2))]
    assert verify_store(store.database.path).problems == ["wrong checksums in checkpoints: 1"]


def test_commit_is_repeated_after_write_error(store):
    add_row(store, 1)
    store.begin_commit(1, generate_state(1))
    store.continue_commit()
    store.continue_commit()
    store.database.execute("CREATE TEMP TRIGGER fail BEFORE INSERT ON checkpoints BEGIN SELECT raise(ABORT, ''); END")
    with pytest.raises(sqlite3.Error):
        store.finish_commit()
    store.database.execute("DROP TRIGGER fail")
    store.finish_commit()
    assert store.read_checkpoints() == [(1, generate_state(1))]
    assert read_row_times(store) == [1]


def test_open_commit_does_not_overwrite_new_generation(store):
    store.expected_generation = 0
    store.begin_commit(1, generate_state(1))
    store.continue_commit()
    with store.database.begin_transaction():
        ResultStore(store.database).start_generation(0, generate_state(2))
    with pytest.raises(GenerationChangedError):
        store.continue_commit()
    assert store.read_checkpoints() == [(0, generate_state(2))]


def test_only_changed_pages_of_state_are_written(store):
    state = generate_state(0)
    for offset in (1, 2):
        store.commit(offset, state)
    store.database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    store.commit(3, b"x" + state[1:])
    assert store.database.path.with_name("store-wal").stat().st_size < len(state) / 20
