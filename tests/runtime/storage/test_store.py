import sqlite3
import time
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from somstream.config import RetentionConfig
from somstream.core.pipeline import PipelineOutput, RejectedInput
from somstream.core.table import concatenate_tables, get_row_count
from somstream.runtime.storage import store as store_module
from somstream.runtime.storage.database import Database
from somstream.runtime.storage.retention import apply_retention
from somstream.runtime.storage.store import ResultStore
from somstream.water.traits import TRAITS
from tests.runtime.helpers import HOUR, START_TIME, build_hourly_results
from tests.support.in_memory_history import InMemoryHistory

HOUR_STATION_PAIRS = st.lists(st.tuples(st.integers(0, 90), st.sampled_from("ab")), min_size=1)


@given(st.lists(HOUR_STATION_PAIRS, min_size=1, max_size=40))
def test_store_matches_in_memory_history(tmp_path_factory, batches):
    store = ResultStore(Database(tmp_path_factory.mktemp("store") / "bay.sqlite", durable=False))
    reference = InMemoryHistory()
    times = START_TIME + np.array([0, 23, 24, 47, 48, 90]) * HOUR
    for batch_index, batch in enumerate(batches * 3):
        hours, stations = zip(*batch, strict=True)
        table = build_hourly_results(hours, stations, chl=batch_index)
        for history in (store, reference):
            history.add_output(PipelineOutput({"results": table, "alerts": table}))
        if batch_index % 3:
            store.commit(batch_index, b"")
            apply_retention(store.database, RetentionConfig(), TRAITS.rollup_columns, time.time())
        expected = reference.get_results_at(times)
        np.testing.assert_equal(store.get_results_at(times), expected if get_row_count(expected) else {})
    store.commit(10**6, b"")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store_module, "_READ_BATCH_ROWS", 7)
        for table_name in ("results", "alerts"):
            chunks = [chunk for chunk, _ in store.iter_chunks(table_name)]
            np.testing.assert_equal(concatenate_tables(chunks), reference.get_rows_between(table_name))


def test_failed_commit_stores_nothing_and_keeps_rows_pending(store):
    database = store.database
    tables = {"results": build_hourly_results(range(5000))}
    store.add_output(PipelineOutput(tables, [RejectedInput("topic", "reason", b"x")], Counter(stored=5000)))
    database.execute(f"PRAGMA max_page_count = {database.fetch_scalar('PRAGMA page_count') + 5}")
    with pytest.raises(sqlite3.OperationalError, match="full"):
        store.commit(1, b"state")
    assert database.get_committed_offset() == 0
    assert database.get_counters() == {}
    assert store.get_time_range("results") is None

    database.execute("PRAGMA max_page_count = 1000000")
    store.commit(1, b"state")
    assert get_row_count(store.get_rows_between("results")) == 5000
    assert store.get_counters() == {"stored": 5000, "rejected": 1}


def test_first_rejection_has_source_and_reason(store):
    assert store.get_first_rejection() is None
    store.add_output(PipelineOutput(rejected=[RejectedInput("a.csv:2", "first", b""), RejectedInput("b", "x", b"")]))
    store.commit(1, b"")
    assert store.get_first_rejection() == "a.csv:2: first"
