"""The fourth invariant: once revisions are done, the order of arrival has changed nothing that is measured."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from somstream.core.table import create_missing_column, get_row_count, select_rows
from somstream.water.revisions import reviser
from tests.water.pipeline_harness import DAY_S, HOUR_S, START_S, PipelineHarness, format_hour

VARIABLES = {"chl": "ug/L", "no3": "umol/L", "do": "mg/L", "sal": "psu", "sonde_depth": "m"}
TWO_VARIABLE_SCALE = {"classes": ["a", "b", "c"], "bounds": {"chl": [5, 20], "no3": [2, 6]}, "alert_from": "b"}
WINDOW_RULE = {"variable": "do", "below": 4, "statistic": "mean", "window_h": 24}
STREAM_CONFIGS = st.fixed_dictionaries(
    {
        "variables": st.just(VARIABLES),
        "scale": st.sampled_from(["estuary", TWO_VARIABLE_SCALE]),
        "sampling": st.sampled_from(["continuous", "continuous", "survey"]),
        "alerts": st.just({"rules": {"low_mean": WINDOW_RULE}}),
    }
)
MEASURED_COLUMNS = ["time", "station", "depth", "replicate", "state", "qc", "below_limit"] + [
    variable + suffix for variable in VARIABLES for suffix in ("", "_flag", "_raw")
]
REVISED_RULES = ["eutrophic", "worsening", "hypoxia", "low_mean", "moved_sonde", "out_of_water"]
HOUR_COUNT = 400


@pytest.fixture(autouse=True, scope="module")
def _shorten_pages_and_snapshot_intervals():
    """Short series then cross as many page boundaries and snapshots as long ones."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(reviser, "_ROWS_PER_SNAPSHOT", 100)
        monkeypatch.setattr(reviser, "PAGE_ROW_COUNT", 4096)
        yield


def generate_readings(rng):
    """Return readings in time order, with blooms, hypoxia, sonde faults, gaps, non-detects and partial readings."""
    readings = []
    time = START_S
    for cycle in range(HOUR_COUNT):
        time += int(rng.choice([HOUR_S, 9 * HOUR_S, 5 * DAY_S], p=[0.99, 0.008, 0.002]))
        for number, key in enumerate([{"station": "a"}, {"station": "b", "depth": 1}, {"station": "b", "depth": 8}]):
            is_lifted = number == 0 and 60 < cycle % 200 < 70
            values = {
                "chl": round(12 * np.exp(2 * np.sin(cycle / 22 + number) + rng.normal(0, 0.2)), 2),
                "no3": round(rng.lognormal(1, 0.6), 2) if rng.random() < 0.98 else "<0.5",
                "do": round(4 + 3.5 * np.sin(cycle / 25) + rng.normal(0, 0.1), 2),
                "sal": 0.0 if is_lifted and cycle > 200 else round(rng.normal(30), 2),
                "sonde_depth": round(rng.normal(0.3 if is_lifted else 1.5, 0.01), 3),
            }
            parts = [{name: value for name, value in values.items() if name == "sal" or rng.random() > 0.03}]
            if rng.random() < 0.01:
                parts = [{name: value} for name, value in parts[0].items()]
            readings += [key | {"time": time} | part for part in parts]
    return readings


def shuffle_blocks(rng, readings):
    """Return blocks of readings in any order, with a few single readings delayed and some blocks duplicated."""
    is_delayed = rng.random(len(readings)) < 0.003
    punctual_readings = [reading for reading, delayed in zip(readings, is_delayed, strict=True) if not delayed]
    boundaries = [0, *sorted(rng.integers(len(punctual_readings), size=rng.integers(1, 12))), len(punctual_readings)]
    blocks = [punctual_readings[start:stop] for start, stop in pairwise(boundaries)]
    if rng.random() < 0.7:
        blocks = [blocks[index][:: rng.choice([1, -1])] for index in rng.permutation(len(blocks))]
    extra_blocks = [[readings[row]] for row in np.flatnonzero(is_delayed)] + [blocks[0], blocks[-1]]
    for block in extra_blocks:
        blocks.insert(rng.integers(len(blocks) + 1), block)
    return blocks


def generate_edit(rng, reading):
    """Return a command whose period includes `reading`."""
    hour = (reading["time"] - START_S) / HOUR_S
    variable = str(rng.choice([name for name in VARIABLES if name in reading]))
    change = [
        {"action": "flag", "flag": str(rng.choice(["good", "suspect", "fail"]))},
        {"action": "flag", "flag": "fail", "variable": None},
        {"action": "correct", "offset": 2.5},
        {"action": "correct", "gain": 0.3},
        {"action": "correct", "drift": 4},
    ][rng.integers(5)]
    period = {"start": format_hour(hour - rng.integers(150)), "end": format_hour(hour + rng.integers(1, 150))}
    return {"station": reading["station"], "variable": variable, "reason": "test"} | period | change


def get_revised_alerts(harness):
    alerts = harness.history.get_rows_between("alerts")
    alerts = select_rows(alerts, np.isin(alerts["rule"], REVISED_RULES))
    columns = [
        alerts[name].astype(str) for name in ("time", "station", "depth", "rule", "variable", "status", "reason")
    ]
    return sorted(zip(*(column.tolist() for column in columns), strict=True))


def get_active_alerts(harness):
    alerts = harness.pipeline.alert_manager.active_alerts
    return {key: alert.time_s for key, alert in alerts.items() if key.rule in REVISED_RULES}


def assert_same_measured_output(actual, expected):
    tables = [actual.results, expected.results]
    for name in MEASURED_COLUMNS:
        missing_column = create_missing_column(get_row_count(tables[0]), np.dtype(float))
        np.testing.assert_array_equal(*(table.get(name, missing_column) for table in tables), name)
    assert get_revised_alerts(actual) == get_revised_alerts(expected)
    assert get_active_alerts(actual) == get_active_alerts(expected)


def assert_log_matches_record(harness):
    """Someone who has followed `alert_log` knows exactly the alerts that `alerts` holds."""
    announced = {}
    for table in harness.history.tables["alert_log"]:
        for alert_id, status, time in zip(table["alert_id"], table["status"], table["time"], strict=True):
            previous_times = announced.pop(alert_id, {})
            if status != "retracted":
                announced[alert_id] = ({} if status == "firing" else previous_times) | {status: time}
    recorded = {}
    alerts = harness.history.get_rows_between("alerts")
    for alert_id, status, time in zip(alerts["alert_id"], alerts["status"], alerts["time"], strict=True):
        assert status not in recorded.setdefault(alert_id, {})
        recorded[alert_id][status] = time
    assert announced == recorded


@settings(max_examples=8, phases=[Phase.generate])
@given(STREAM_CONFIGS, st.integers(0, 2**32 - 1))
def test_any_arrival_order_with_edits_and_restarts_equals_in_order_run(config, seed):
    rng = np.random.default_rng(seed)
    readings = generate_readings(rng)
    shuffled = PipelineHarness(**config)
    for block in filter(None, shuffle_blocks(rng, readings)):
        shuffled.send_readings(*block).revise_results(max_page_count=rng.choice([0, 1, 2, 100]))
        edit_ids = [edit.id for edit in shuffled.pipeline.edit_log.period_edits]
        if rng.random() < 0.3:
            shuffled.execute_command(**generate_edit(rng, block[rng.integers(len(block))]))
        elif edit_ids and rng.random() < 0.2:
            shuffled.execute_command("undo", edit_id=int(rng.choice(edit_ids)))
        if rng.random() < 0.2:
            shuffled.restart_pipeline()

    # The reference has the edits before its first reading, and complete readings in order, so it revises nothing.
    in_order = PipelineHarness(**config)
    in_order.pipeline.edit_log.period_edits = shuffled.pipeline.edit_log.period_edits
    complete_readings = {}
    for reading in readings:
        complete_readings.setdefault((reading["time"], reading["station"], reading.get("depth")), {}).update(reading)
    assert not in_order.send_readings(*complete_readings.values()).pipeline.has_stale_results()
    assert_same_measured_output(shuffled.revise_results(), in_order)
    assert_log_matches_record(shuffled)


@pytest.mark.parametrize("seed", [0])
def test_generated_readings_fire_every_revised_rule(seed):
    harness = PipelineHarness(variables=VARIABLES, alerts={"rules": {"low_mean": WINDOW_RULE}})
    harness.send_readings(*generate_readings(np.random.default_rng(seed))).revise_results()
    assert set(REVISED_RULES) <= set(harness.history.get_rows_between("alerts")["rule"])


@pytest.mark.parametrize("late_hours", [[300], range(300, 330)])
def test_revision_reads_only_the_period_near_late_readings(late_hours):
    def generate_reading(hour):
        oxygen = 1 if 310 < hour < 320 else 7 + hour % 5 / 10
        return {"time": START_S + hour * HOUR_S, "chl": 3 + hour % 7 / 10, "do": oxygen, "sal": 20 + hour % 3}

    harness = PipelineHarness()
    for start_hour in range(0, 5000, 500):
        hours = range(start_hour, start_hour + 500)
        harness.send_readings(*(generate_reading(hour) for hour in hours if hour not in late_hours))
    harness.send_readings(*map(generate_reading, late_hours)).revise_results(max_page_count=5)
    assert not harness.pipeline.has_stale_results()
