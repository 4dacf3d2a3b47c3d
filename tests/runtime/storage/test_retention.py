import time

import numpy as np
import pandas as pd

from somstream.config import RetentionConfig
from somstream.core.pipeline import PipelineOutput, RejectedInput
from somstream.core.table import get_row_count
from somstream.core.time_units import SECONDS_PER_DAY
from somstream.meg import traits as meg_traits
from somstream.runtime.storage.journal import Journal, ReceivedMessages
from somstream.runtime.storage.retention import apply_retention
from somstream.water import traits as water_traits
from somstream.water.quality.flags import FLAG_FAIL
from somstream.water.revisions.series_states import SNAPSHOT_TABLE
from tests.runtime.helpers import build_hourly_results


def run_retention(store, days_later=0, traits=water_traits.TRAITS, **settings):
    now = time.time() + days_later * SECONDS_PER_DAY
    apply_retention(store.database, RetentionConfig(**settings), traits.rollup_columns, now)


def commit_results(store, results):
    store.add_output(PipelineOutput({"results": results}))
    store.commit(1, b"")


def test_journal_is_pruned_only_up_to_oldest_checkpoint(store):
    journal = Journal(store.database)
    for _ in range(200):
        journal.append_messages(ReceivedMessages(["topic"], [bytes(10_000)], [0]))
    store.commit(50, b"")
    store.commit(120, b"")
    run_retention(store, journal_mb=0.1)
    assert store.database.fetch_scalar("SELECT min(last) FROM journal") == 51

    store.commit(199, b"")
    store.commit(200, b"")
    run_retention(store, journal_mb=0.1)
    assert store.database.fetch_scalar("SELECT count(*) FROM journal") == 11
    assert store.database.get_journal_end_offset() == 200


def test_oldest_rejections_are_deleted_and_counted(store):
    rejections = [RejectedInput("topic", str(index), b"") for index in range(29)]
    rejections.append(RejectedInput("topic", "29", bytes(40_000)))
    store.add_output(PipelineOutput(rejected=rejections))
    store.commit(1, b"")
    run_retention(store, rejected=2)
    reasons = [rejection.reason for _, rejection in store.iter_rejections()]
    assert reasons == ["28", "29 (the first 32,768 of 40,000 bytes are kept)"]
    assert store.get_counters() == {"rejected": 30, "rejected_expired": 28}


def test_results_are_rolled_up_only_when_expired_and_delivered(store):
    commit_results(store, build_hourly_results(range(48), "ab", chl=np.arange(48)))
    store.database.execute("INSERT INTO outbox VALUES ('influx', 0)")
    run_retention(store, days_later=31, results_days=30)  # not delivered
    store.database.execute("UPDATE outbox SET delivered = 2")
    run_retention(store, results_days=30)  # written too recently
    run_retention(store, days_later=31)  # no retention period
    assert get_row_count(store.get_rows_between("results")) == 48

    run_retention(store, days_later=31, results_days=30)
    rollups = store.get_rows_between("rollups")
    assert store.get_rows_between("results") == {}
    assert rollups["station"].tolist() == ["a", "b", "a", "b"]
    assert rollups["chl_mean"].tolist() == [11, 12, 35, 36]
    assert rollups["count"].sum() == rollups["state_low"].sum() == store.get_counters()["rolled_up"] == 48


def test_last_snapshot_of_each_series_before_the_oldest_result_is_kept(store):
    snapshots = build_hourly_results([0, 24, 48, 72, 96, 120], "abaaaa")
    store.add_output(PipelineOutput({SNAPSHOT_TABLE: snapshots}))
    commit_results(store, build_hourly_results(range(97)))
    # The last day is not delivered, so it is not rolled up.
    store.database.execute("INSERT INTO outbox SELECT 'influx', max(id) - 1 FROM chunks")
    run_retention(store, days_later=31, results_days=30)
    assert store.get_rows_between(SNAPSHOT_TABLE)["time"].tolist() == snapshots["time"][[1, 3, 4, 5]].tolist()


def test_water_rollup_excludes_failed_values(store):
    results = build_hourly_results(range(3), chl=np.array([1, 3, 900]))
    commit_results(store, results | {"chl_flag": np.array([1, 1, FLAG_FAIL])})
    run_retention(store, days_later=31, results_days=30)
    assert store.get_rows_between("rollups")["chl_max"].tolist() == [3]


def test_rollup_equals_pandas_with_missing_depths_and_values(store):
    rng = np.random.default_rng(0)
    results = build_hourly_results([0] * 200, "ab", chl=rng.choice([1, 2, 4, np.nan], 200))
    results["time"] += np.arange(200) * np.timedelta64(1, "m")
    results["depth"] = rng.choice([1, 2, np.nan], 200)
    results["chl"][results["depth"] == 2] = np.nan
    commit_results(store, results)
    run_retention(store, days_later=31, results_days=30)
    rollups = pd.DataFrame(store.get_rows_between("rollups")).sort_values(["station", "depth"])
    expected = pd.DataFrame(results).groupby(["station", "depth"], dropna=False).chl.agg(["size", "min", "mean", "max"])
    np.testing.assert_allclose(rollups[["count", "chl_min", "chl_mean", "chl_max"]], expected)


def test_meg_rollup_counts_predictions_by_recording(store):
    results = {
        "time": build_hourly_results(range(3))["time"],
        "recording": np.array(["first", "first", "second"], object),
        "predicted": np.array(["left", "right", "left"], object),
    }
    commit_results(store, results)
    run_retention(store, days_later=31, traits=meg_traits.TRAITS, results_days=30)
    rollups = store.get_rows_between("rollups")
    assert rollups["recording"].tolist() == ["first", "second"]
    assert rollups["predicted_right"].tolist() == [1, 0]
