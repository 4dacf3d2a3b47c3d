"""The pipeline invariants, for each source of events and with corrupt input."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from somstream.core.packing import pack
from somstream.meg import stream
from tests.meg.pipeline_harness import (
    SFREQ,
    MegPipelineHarness,
    assert_tables_equal,
    encode_recording,
    find_events,
    make_config,
    read_file_messages,
    run_pipeline,
    simulate_samples,
    write_fif,
)

CONFIGS = {
    "trigger": make_config(),
    "markers": make_config(trigger=None, classes={"any": [1, 2], "rest": "baseline"}, window_s=(-0.02, 0.12)),
    "sliding": make_config(sliding_s=0.3, model={"kind": "som"}, notch_hz=[60], delay_s=0.01),
    "explore": make_config(mode="explore", classes={"any": [1, 2], "rest": "baseline"}, baseline_s=-0.3),
}


def encode_two_recordings(config_name, block_size):
    """The first recording has a channel dropout, and the second ends within a trial."""
    first_samples = simulate_samples(20)
    first_samples[900:1000, 3] = np.nan
    second_samples = simulate_samples(8, seed=1)
    first_markers = find_events(first_samples) if config_name == "markers" else ()
    second_markers = find_events(second_samples) if config_name == "markers" else ()
    return [
        *encode_recording(first_samples, block_size, first_markers),
        *encode_recording(second_samples[:-30], block_size, second_markers, recording="next"),
    ]


@cache
def run_irregular_delivery(config_name):
    """Return irregularly delivered messages, and a harness that has processed them as one batch."""
    original = encode_two_recordings(config_name, block_size=40)
    messages = [
        *original[:12],
        *original[13:30],  # Message 12 is lost.
        original[31],  # Two messages are swapped.
        original[30],
        *original[32:50],
        original[45],  # A duplicate.
        original[0],  # The first info again.
        original[7]._replace(payload=b"?"),
        *original[50:],
    ]
    return messages, run_pipeline(messages, CONFIGS[config_name])


@given(st.sampled_from(list(CONFIGS)), st.sets(st.integers(1, 100), max_size=6), st.booleans())
def test_output_is_independent_of_batches_restarts_views_and_arrival_times(config_name, boundaries, should_restart):
    messages, expected = run_irregular_delivery(config_name)
    harness = MegPipelineHarness(CONFIGS[config_name])
    for start, stop in pairwise([0, *sorted(boundaries), len(messages)]):
        harness.process_messages(messages[start:stop], received_time=1e9 - start)
        for view in harness.get_views().values():
            pack(view)
        if should_restart:
            harness.restart_pipeline()
    assert len(expected.results["time"]) >= 26
    assert_tables_equal(harness.results, expected.results)
    assert harness.rejected == expected.rejected
    assert harness.counters == expected.counters
    assert harness.status == expected.status
    assert pack(harness.pipeline.get_state()) == pack(expected.pipeline.get_state())


@pytest.mark.parametrize("config_name", CONFIGS)
@pytest.mark.parametrize("block_size", [1, 7, 513, 5000])
def test_results_are_independent_of_block_size(config_name, block_size):
    results = run_pipeline(encode_two_recordings(config_name, block_size), CONFIGS[config_name]).results
    expected = run_pipeline(encode_two_recordings(config_name, 100), CONFIGS[config_name]).results
    assert_tables_equal(results, expected)
    row_keys = set(zip(results["recording"], results["time"], strict=True))
    assert len(row_keys) == len(results["time"])


@pytest.mark.parametrize("config_name", CONFIGS)
def test_live_equals_replay(config_name, tmp_path):
    import mne

    config = CONFIGS[config_name]
    samples = simulate_samples()
    onsets, codes = np.array(find_events(samples)).T
    path = write_fif(tmp_path / "a_raw.fif", samples, mne.Annotations(onsets / SFREQ, 0, codes.astype(str)))
    live = run_pipeline(read_file_messages(config, path, paced=True), config)
    replay = MegPipelineHarness(config)
    for output in stream.replay_files("lab", config, [path], lambda fraction_done: None, replay.pipeline, replay):
        replay.add_output(output)
    assert live.counters["trials"] >= 30
    assert_tables_equal(live.results, replay.results)
