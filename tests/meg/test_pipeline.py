"""Blocks, info messages and markers that are duplicated, late, corrupt or lost."""

import json
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from somstream.core.commands import Command
from somstream.core.errors import InputError
from somstream.core.packing import pack
from somstream.core.pipeline import OutgoingMessage
from somstream.meg.messages import MessageEncoder, RecordingInfo
from tests.meg.pipeline_harness import (
    INFO,
    SFREQ,
    MegPipelineHarness,
    assert_tables_equal,
    encode_recording,
    find_events,
    run_pipeline,
    simulate_samples,
)

ENCODER = MessageEncoder("lab", INFO)
VALID_BLOCK = ENCODER.encode_block(1000, simulate_samples()[:5]).payload
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5), lambda items: st.lists(items)
)


def make_marker(**fields):
    return OutgoingMessage(0, "somstream/lab/markers", json.dumps(fields).encode())


def make_info(**overrides):
    return ENCODER.encode_info()._replace(payload=json.dumps(INFO.model_dump() | overrides).encode())


def make_block(payload):
    return OutgoingMessage(0, "somstream/lab/in", payload)


@pytest.mark.parametrize("is_reordered", [False, True], ids=["lost", "reordered"])
def test_missing_block_flags_only_overlapping_trial(is_reordered):
    samples = simulate_samples()
    messages = encode_recording(samples, block_size=10)
    onset, _ = find_events(samples)[20]
    index = 1 + (onset + 20) // 10
    missing_block = messages.pop(index)
    if is_reordered:
        messages.insert(index + 1, missing_block)
    harness = run_pipeline(messages)
    assert harness.find_flagged_rows("gap") == [20]
    assert harness.counters["gaps"] == 1
    assert harness.counters["lost_samples"] == 10
    assert harness.counters["reordered"] == is_reordered
    assert harness.counters["learned"] == 30 - harness.counters["flagged"]
    assert np.isfinite(harness.results["p_left"]).all()


@pytest.mark.parametrize("trigger", ["UPPT001", None])
def test_duplicate_messages_are_learned_once(trigger):
    def encode_run(seed, block_size):
        samples = simulate_samples(seed=seed)
        markers = () if trigger else find_events(samples)
        return encode_recording(samples, block_size, markers, recording=f"run {seed}")

    first_run = encode_run(seed=0, block_size=50)
    second_run = encode_run(seed=1, block_size=50)
    messages = [
        *first_run[:40],
        *first_run[30:40],  # Redelivery after a crash.
        *second_run[:1],  # The next info, retained too early.
        *first_run[:60],
        *encode_run(seed=0, block_size=33),  # The same file with other block boundaries.
        *second_run[:40],
        *first_run,  # An old run in the middle of a new one.
        *second_run,
        *second_run,
    ]
    harness = run_pipeline(messages, trigger=trigger)
    assert_tables_equal(harness.results, run_pipeline(first_run + second_run, trigger=trigger).results)
    assert harness.counters["repeats"] > 200
    assert not harness.rejected


def test_undated_recordings_with_same_name_are_consecutive():
    runs = [encode_recording(simulate_samples(seed=seed), start=None, id=str(seed)) for seed in (0, 1)]
    results = run_pipeline(runs[0] + runs[1] + runs[0]).results
    assert results["recording"].tolist() == ["simulated"] * 30 + ["simulated (2)"] * 30
    assert (np.diff(results["time"]) > np.timedelta64(0)).all()


def test_new_recording_flushes_pending_trials_and_retains_model():
    samples = simulate_samples()
    last_onset, _ = find_events(samples)[-1]
    truncated_run = encode_recording(samples, block_size=10)[: 3 + last_onset // 10]
    harness = run_pipeline(truncated_run + encode_recording(simulate_samples(seed=1), recording="next"))
    assert harness.find_flagged_rows("incomplete") == [29]
    assert harness.status["learned"] == harness.counters["learned"] > 50


def test_unconfirmed_sample_jump_is_rejected():
    samples = simulate_samples()
    messages = encode_recording(samples)
    harness = run_pipeline([*messages[:20], ENCODER.encode_block(10**8, samples[:50]), *messages[20:]])
    assert "far ahead" in harness.rejection_reasons[0]
    assert_tables_equal(harness.results, run_pipeline(messages).results)


def test_stream_resumes_after_long_gap():
    samples = simulate_samples(60)
    messages = encode_recording(samples)
    harness = run_pipeline(messages[:20] + messages[100:])
    last_onset, _ = find_events(samples)[-1]
    assert harness.counters["gaps"] == 1
    assert harness.results["onset_s"][-1] == last_onset / SFREQ


@pytest.mark.parametrize("delay_in_blocks", [-1000, -3, 0, 3])
def test_markers_may_precede_or_follow_their_samples(delay_in_blocks):
    samples = simulate_samples()
    info, *blocks = encode_recording(samples, block_size=50)
    arrivals = list(enumerate(blocks))
    for onset, code in find_events(samples):
        marker = make_marker(time=INFO.start + onset / SFREQ, code=code)
        arrivals.append((onset // 50 + delay_in_blocks + 0.5, marker))
    arrivals.sort(key=lambda arrival: arrival[0])
    harness = run_pipeline([info] + [message for _, message in arrivals], trigger=None)
    assert_tables_equal(harness.results, run_pipeline([info, *blocks]).results)


def test_marker_older_than_ring_buffer_is_flagged_late():
    harness = run_pipeline([*encode_recording(simulate_samples()), make_marker(sample=100, code="1")], trigger=None)
    assert harness.results["flag"].tolist() == ["late"]


@pytest.mark.parametrize(
    ("invalid_message", "expected_reason"),
    [
        (make_block(b""), "starts with SOMB"),
        (make_block(b'{"time": 1, "MEG001": 2.5}'), "starts with SOMB"),
        (make_block(VALID_BLOCK[:-1]), "truncated"),
        (make_block(VALID_BLOCK[:-4]), "not a multiple of the 13 channels"),
        (make_block(VALID_BLOCK[:4] + b"\x02" + VALID_BLOCK[5:]), "version 2"),
        (make_block(VALID_BLOCK[:8] + b"abcd" + VALID_BLOCK[12:]), "Publish the recording's info first"),
        (make_block(VALID_BLOCK[:12] + struct.pack("<q", -1) + VALID_BLOCK[20:]), "Count samples from 0"),
        (make_block(VALID_BLOCK + bytes(2**24)), "Send shorter blocks"),
        (make_info(sfreq=0), "sfreq"),
        (make_info(sfreq=10**5, channels=list(map(str, range(101)))), "send fewer channels"),
        (make_info(start=None), "an id"),
        (make_info(chanels=[]), 'Nearest: "channels"'),
        (make_info(channels=["a"] * 13), '13 channels are named "a"'),
        (make_info(types=["mag"]), "1 types for 13 channels"),
        (ENCODER.encode_info()._replace(payload=b"[" * 100_000), "JSON"),
        (make_marker(code=1), "either sample or time"),
        (make_marker(code=1, time=5.0), "Unix seconds"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_message_is_rejected_with_reason(invalid_message, expected_reason):
    messages = encode_recording(simulate_samples(5))
    harness = run_pipeline([*messages[:5], invalid_message, *messages[5:]])
    assert expected_reason in harness.rejection_reasons[0]
    assert harness.rejected[0].raw == invalid_message.payload
    assert_tables_equal(harness.results, run_pipeline(messages).results)
    assert not harness.status["problems"]


@pytest.mark.parametrize(
    ("info_overrides", "expected_reason"),
    [
        ({"channels": [*INFO.channels[:-1], "UPPT002"]}, 'no channel "UPPT001" in wrong. Nearest: "UPPT002"'),
        ({"sfreq": 50}, "band_hz: a signal sampled at 50 Hz"),
    ],
)
def test_incompatible_recording_is_reported_once_until_next_recording(info_overrides, expected_reason):
    harness = run_pipeline(encode_recording(simulate_samples(), recording="wrong", **info_overrides))
    assert len(harness.rejection_reasons) == 1
    assert expected_reason in harness.rejection_reasons[0]
    assert harness.status["problems"] == harness.rejection_reasons
    harness.process_messages(encode_recording(simulate_samples()))
    assert harness.counters["trials"] == 30
    assert harness.status["problems"] == []


def test_status_lists_unmatched_event_codes():
    harness = run_pipeline(encode_recording(simulate_samples()), classes={"a": 7, "b": 8})
    assert "the received codes are" in harness.status["problems"][0]
    assert sum(harness.status["other_events"].values()) == 30


def test_unsupported_command_error_lists_supported_commands():
    with pytest.raises(InputError, match="freeze, resume, mark and restore"):
        MegPipelineHarness().pipeline.execute_command(Command(action="rollback"), 0)


def test_state_size_is_bounded(monkeypatch):
    # With lower limits, 240 trials fill every buffer.
    monkeypatch.setattr("somstream.meg.epochs._MAX_HISTORY_LENGTH", 64)
    monkeypatch.setattr("somstream.meg.classification.classifier.REPLAY_BUFFER_TRIALS", 64)
    monkeypatch.setattr("somstream.meg.classification.metrics.WINDOW_TRIALS", 64)
    samples = simulate_samples()[:1200]
    samples[:, -1] = np.resize([0, 0, 1, 0, 0, 0, 0, 2, 0, 0], len(samples))
    harness = run_pipeline(encode_recording(samples))
    initial_size = len(pack(harness.pipeline.get_state()))
    harness.process_messages(encode_recording(samples, recording="again"))
    assert harness.counters["learned"] > 400
    # The AUC curve grows logarithmically.
    assert len(pack(harness.pipeline.get_state())) < initial_size + 1000 < 450_000


@given(st.data())
def test_corrupt_messages_do_not_affect_next_recording(data):
    messages = encode_recording(simulate_samples(6))
    for _ in range(8):
        index = data.draw(st.integers(0, len(messages) - 1))
        offset = data.draw(st.integers(0, 80))
        noise = data.draw(st.binary(max_size=8))
        payload = messages[index].payload
        messages[index] = messages[index]._replace(payload=payload[:offset] + noise + payload[offset + len(noise) :])
        info_key = data.draw(st.sampled_from(list(RecordingInfo.model_fields)))
        messages.insert(index, make_info(**{info_key: data.draw(JSON_VALUES)}))
        marker_fields = data.draw(st.dictionaries(st.sampled_from(["code", "sample", "time"]), JSON_VALUES))
        messages.insert(index, make_marker(**marker_fields))
    harness = run_pipeline(messages).restart_pipeline()
    harness.process_messages(encode_recording(simulate_samples(6), recording="after"))
    assert np.count_nonzero(harness.results["recording"] == "after") == 6
    assert np.isfinite(harness.results["p_left"]).all()


@given(st.floats(1, 100_000), st.integers(1, 4), st.lists(st.floats(width=32), min_size=1, max_size=8))
def test_probabilities_are_finite_for_any_rate_and_values(sfreq, channel_count, arbitrary_values):
    columns = slice(-channel_count - 1, None)
    samples = simulate_samples(10)[:, columns]
    rows = np.random.default_rng(0).integers(len(samples), size=len(arbitrary_values))
    samples[rows, 0] = arbitrary_values
    harness = run_pipeline(
        encode_recording(samples, sfreq=sfreq, channels=INFO.channels[columns], types=None, units=None, positions=None)
    )
    harness.get_views()
    assert np.isfinite(harness.results["p_left"]).all()
    assert harness.rejected or harness.counters["trials"] == 10
