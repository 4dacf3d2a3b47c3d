import numpy as np
import pytest

from somstream.core.errors import InputError
from somstream.core.pipeline import PipelineOutput
from somstream.runtime import query_server
from somstream.runtime.query_server import HistoryQuery, select_query_rows
from tests.runtime.helpers import build_hourly_results


@pytest.fixture
def filled_store(store):
    store.add_output(PipelineOutput({"results": build_hourly_results(range(60_000), "ab", chl=np.arange(60_000))}))
    store.commit(1, b"")
    return store


def test_query_without_start_returns_newest_rows(filled_store):
    rows = select_query_rows(filled_store, HistoryQuery(id="q", station="a", limit=3))
    assert rows["chl"].tolist() == [59_994, 59_996, 59_998]


def test_query_with_start_is_downsampled_to_limit(filled_store):
    rows = select_query_rows(filled_store, HistoryQuery(id="q", station="b", start=-1e9, limit=1000))
    assert rows["chl"].tolist() == list(range(1, 60_000, 64))


def test_read_past_time_limit_is_rejected(filled_store, monkeypatch):
    monkeypatch.setattr(query_server, "MAX_SERIES_READ_S", -1)
    with pytest.raises(InputError, match="too large"):
        list(query_server._TimeLimitedStore(filled_store.database).iter_chunks("results"))
