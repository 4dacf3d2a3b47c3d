import numpy as np

from somstream.water.deduplication import MAX_REPLICATES
from tests.water.pipeline_harness import PipelineHarness, generate_series, make_reading


def test_readings_with_one_key_are_duplicates_parts_or_replicates():
    harness = PipelineHarness().send_readings(
        make_reading(0, chl=3),
        make_reading(0, chl=3),
        make_reading(0, temp=20),
        make_reading(0, chl=4),
        make_reading(0, chl=4, temp=21),
        make_reading(0, temp=21),
    )
    assert harness.results["replicate"].tolist() == ["", "2"]
    assert harness.results["chl"].tolist() == [3, 4]
    assert harness.results["temp"].tolist() == [20, 21]
    assert harness.history.totals == {"stored": 2, "merged": 2, "repeats": 2, "late": 0}


def test_depths_and_named_replicates_are_separate_readings():
    harness = PipelineHarness().send_readings(
        *(make_reading(0, chl=3, **key) for key in ({}, {"depth": 1}, {"depth": 1.1}, {"replicate": "B"}))
    )
    harness.send_readings(make_reading(0, chl=5, replicate="B"))
    assert sorted(harness.results["replicate"]) == ["", "", "", "B", "B-2"]


def test_merge_into_stored_reading_keeps_flags_and_non_detects():
    harness = (
        PipelineHarness()
        .send_readings(make_reading(0, chl="<0.5", temp=99), *generate_series(1, 50, chl=3))
        .restart_pipeline()
        .send_readings(make_reading(0, do=7))
    )
    first = {name: column[0] for name, column in harness.results.items()}
    assert first["chl"] == 0.5
    assert first["do"] == 7
    assert first["temp_flag"] == 4
    assert first["below_limit"] == "chl"
    assert first["qc"] == "temp:gross_range"


def test_partial_readings_are_learned_once_as_complete_sample():
    readings = generate_series(0, 20, chl=3, do=7, sal=30, temp=20)
    long_harness = PipelineHarness()
    wide_harness = PipelineHarness()
    for reading in readings:
        for name in ("temp", "do", "chl", "sal"):
            long_harness.send_readings({"time": reading["time"], name: reading[name]})
    assert long_harness.get_view("map")["learned"] == len(readings)
    np.testing.assert_array_equal(
        long_harness.get_view("map")["weights"], wide_harness.send_readings(*readings).get_view("map")["weights"]
    )


def test_new_readings_do_not_query_history():
    harness = PipelineHarness().send_readings(make_reading(0, chl=3))
    harness.history.get_results_at = harness.history.iter_chunks = None
    assert (
        len(harness.send_readings(*generate_series(1, 9, chl=3), make_reading(0, chl=3, station="b")).results["time"])
        == 18
    )


def test_duplicates_are_recognized_after_model_reset():
    old = PipelineHarness().send_readings(*generate_series(0, 5, chl=3))
    new = PipelineHarness()
    new.history = old.history
    assert new.send_readings(*generate_series(0, 1, chl=3)).get_view("bay")["time"] is None
    assert new.send_readings(*generate_series(0, 6, chl=3)).history.totals == {"stored": 12, "repeats": 12, "late": 0}


def test_stations_and_replicates_beyond_limits_are_rejected():
    harness = PipelineHarness(max_stations=2).send_readings(*(make_reading(0, chl=3, station=name) for name in "abc"))
    harness.send_readings(*(make_reading(1, chl=number / 100) for number in range(MAX_REPLICATES + 1)))
    too_many_stations, too_many_replicates = harness.history.rejected
    assert "max_stations" in too_many_stations.reason
    assert b'"chl":3.0' in too_many_stations.raw
    assert "clock" in too_many_replicates.reason
    assert harness.history.totals["stored"] == 2 + MAX_REPLICATES
