"""Live equals replay; batch boundaries change nothing; loading a state equals an uninterrupted run."""

import csv
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from somstream.core.errors import InputError
from somstream.core.packing import pack
from somstream.core.pipeline import MessageBatch
from somstream.core.table import concatenate_tables
from somstream.water import stream
from somstream.water.revisions.series_states import SNAPSHOT_TABLE
from tests.water.pipeline_harness import DAY_S, HOUR_S, START_S, PipelineHarness

VARIABLES = {"chl": "ug/L", "no3": "umol/L", "do": "mg/L", "sal": "psu", "sonde_depth": "m"}
CUSTOM_SCALE = {"classes": ["a", "b", "c"], "bounds": {"chl": [5, 20], "no3": [2, 6]}, "alert_from": "b"}
STREAM_CONFIGS = st.fixed_dictionaries(
    {
        "variables": st.just(VARIABLES),
        "scale": st.sampled_from(["estuary", CUSTOM_SCALE]),
        "sampling": st.sampled_from(["continuous", "continuous", "survey"]),
        "model": st.sampled_from([{"kind": "som"}, {"kind": "kmer", "shape": [5, 5]}]),
        "map": st.sampled_from([{"lag_days": 2}, {"labels": "votes"}]),
        "field": st.just({"cell_m": 400}),
    }
)  # fmt: skip
SEEDS = st.integers(0, 2**32 - 1)
COMMANDS = [
    ("freeze", {}), ("resume", {}), ("resume", {}), ("rollback", {"days": 1}), ("ack", {}), ("test", {}),
    ("ack", {"rule": "moved_sonde"}), ("silence", {"station": "s1"}), ("label", {"neurons": [3, 4], "label": "plume"}),
]  # fmt: skip


def generate_irregular_events(seed, cycle_count=130):
    """Return commands, ticks and readings with duplicates, parts, replicates, late rows, gaps and faults."""
    rng = np.random.default_rng(seed)
    events = []
    delayed_rows = []
    time = START_S
    for cycle in range(cycle_count):
        time += int(rng.choice([HOUR_S, 9 * HOUR_S, 20 * DAY_S], p=[0.96, 0.025, 0.015]))
        for station in range(4):
            if station == 3 and 40 < cycle < 70:
                continue
            key = {"time": time, "station": f"s{station}", "lat": 27 + station / 50, "lon": -82 + station % 2 / 50}
            key |= {"depth": float(rng.choice([1, 8, 10]))} if station == 2 else {}
            key |= {"replicate": str(rng.choice(["surface", "bottom"]))} if station == 3 else {}
            values = {
                "chl": round(12 * np.exp(2 * np.sin(cycle / 12 + station) + rng.normal(0, 0.2)), 2),
                "no3": round(rng.lognormal(1, 0.6), 2),
                "do": round(4 + 3.5 * np.sin(cycle / 15) + rng.normal(0, 0.1), 2),
                "sal": 0.0 if station == 1 and 90 < cycle < 96 else round(rng.normal(30), 2),
                "sonde_depth": round(rng.normal(0.3 if station == 0 and 60 < cycle < 70 else 1.5, 0.01), 3),
            }
            values["sonde_depth"] *= values["sal"] > 0
            values = {name: value for name, value in values.items() if name == "sal" or rng.random() > 0.05}
            random_value = rng.random()
            rows = [key | {name: value} for name, value in values.items()] if random_value < 0.15 else [key | values]
            if 0.1 < random_value < 0.2:
                delayed_rows.append(rows.pop())
            events += rows
            if random_value > 0.95:
                events.append(key | {"chl": [77.0, "<0.5", -9999][rng.integers(3)]})
            if random_value > 0.995:
                events.append(key | values | {"time": time + 3000 * DAY_S})
        if delayed_rows and rng.random() < 0.3:
            events.append(delayed_rows.pop(rng.integers(len(delayed_rows))))
        if rng.random() < 0.3:
            events += [event for event in [events[rng.integers(len(events))]] if isinstance(event, dict)]
        if rng.random() < 0.06:
            events.append(COMMANDS[rng.integers(len(COMMANDS))] if rng.random() < 0.7 else ("tick", time))
    return events


def apply_events(harness, events, should_split=lambda: False, after_batch=lambda harness: None):
    for is_reading, run in groupby(events, lambda event: isinstance(event, dict)):
        batch = []
        for event in run:
            if is_reading:
                batch.append(event)
            elif event[0] == "tick":
                harness.handle_tick(event[1])
            else:
                with suppress(InputError):
                    harness.execute_command(event[0], **event[1])
            if batch and should_split():
                after_batch(harness.send_readings(*batch))
                batch = []
        harness.send_readings(*batch)
    return harness


def assert_same_output_and_state(first, second):
    """Where snapshots are taken, and how stale periods are grouped, may depend on the batches."""
    table_names = first.history.tables.keys() - {SNAPSHOT_TABLE}
    assert table_names == second.history.tables.keys() - {SNAPSHOT_TABLE}
    for name in table_names:
        first_items, second_items = (
            # Each batch rewrites the incidents that it has changed.
            history.get_rows_between(name) if name == "incidents" else concatenate_tables(history.tables[name])
            for history in (first.history, second.history)
        )
        for column in first_items:
            np.testing.assert_array_equal(first_items[column], second_items[column], f"{name}.{column}", strict=True)
    assert first.history.totals == second.history.totals
    first_items = first.pipeline.get_state()
    second_items = second.pipeline.get_state()
    del first_items["reviser"]
    assert [part for part in first_items if pack({"": first_items[part]}) != pack({"": second_items[part]})] == []


@settings(max_examples=10, phases=[Phase.generate])
@given(STREAM_CONFIGS, SEEDS, st.sampled_from([0.02, 0.2, 1]))
def test_batch_boundaries_do_not_change_results(config, seed, fraction):
    rng = np.random.default_rng(seed)
    events = generate_irregular_events(seed)
    assert_same_output_and_state(
        apply_events(PipelineHarness(**config), events),
        apply_events(PipelineHarness(**config), events, lambda: rng.random() < fraction),
    )


@settings(max_examples=12, phases=[Phase.generate])
@given(STREAM_CONFIGS, SEEDS)
def test_restarts_and_views_equal_uninterrupted_run(config, seed):
    rng = np.random.default_rng(seed)
    events = generate_irregular_events(seed)
    restarted = apply_events(
        PipelineHarness(**config),
        events,
        lambda: rng.random() < 0.01,
        lambda harness: harness.restart_pipeline().get_view("map"),
    )
    assert_same_output_and_state(apply_events(PipelineHarness(**config), events), restarted)


@settings(max_examples=4, phases=[Phase.generate])
@given(STREAM_CONFIGS, SEEDS)
def test_live_equals_replay(tmp_path_factory, config, seed):
    path = tmp_path_factory.mktemp("replay") / "bay.csv"
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, ["time", "station", "depth", "replicate", "lat", "lon", *VARIABLES])
        writer.writeheader()
        for event in generate_irregular_events(seed):
            if isinstance(event, dict):
                writer.writerow(event | {"time": datetime.fromtimestamp(event["time"], UTC).isoformat()})
    replayed = PipelineHarness(**config)
    live = PipelineHarness(**config)
    source = ("bay", live.pipeline.config, [path], lambda fraction: None)
    for output in stream.replay_files(*source, replayed.pipeline, replayed.history):
        replayed.history.add_output(output)
    for number, message in enumerate(stream.read_messages(*source, paced=True)):
        live.history.add_output(
            live.pipeline.process_messages(MessageBatch([message.topic], [message.payload], [number]), live.history)
        )
    live.revise_results().history.add_output(live.pipeline.finish_replay())
    assert_same_output_and_state(replayed, live)


@settings(max_examples=8, phases=[Phase.generate])
@given(STREAM_CONFIGS, SEEDS)
def test_resending_all_readings_changes_only_duplicate_count(config, seed):
    events = generate_irregular_events(seed)
    readings = [event for event in events if isinstance(event, dict)]
    sent_once = apply_events(PipelineHarness(**config), events)
    sent_twice = apply_events(PipelineHarness(**config), events).restart_pipeline().send_readings(*reversed(readings))
    counts = sent_once.history.totals
    assert counts["stored"] + counts["merged"] + counts["repeats"] == len(readings)
    counts["repeats"] += len(readings)
    assert_same_output_and_state(sent_once, sent_twice)


@pytest.mark.parametrize("seed", [0, 3])
def test_generated_events_cover_all_code_paths(seed):
    harness = apply_events(PipelineHarness(variables=VARIABLES), generate_irregular_events(seed)).revise_results()
    history = harness.history
    assert all(history.totals[name] for name in ("stored", "merged", "repeats", "late"))
    assert {"eutrophic", "hypoxia", "silence", "moved_sonde", "out_of_water"} <= set(
        history.get_rows_between("alerts")["rule"]
    )
    assert {8, 10} <= set(harness.pipeline.series_registry.depths)
    assert "2" in history.get_rows_between("results")["replicate"]
    assert history.tables.keys() >= {"results", "alerts", "alert_log", "areas", "health"}
