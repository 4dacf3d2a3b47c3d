import threading

import numpy as np
import pytest

from somstream.runtime.bridges.fieldtrip import iter_fieldtrip_messages
from tests.meg.pipeline_harness import (
    INFO,
    SFREQ,
    MegPipelineHarness,
    encode_recording,
    find_events,
    run_pipeline,
    simulate_samples,
)
from tests.runtime.bridges.mock_fieldtrip_buffer import MockFieldTripBuffer


def process_until(bridge, harness, condition):
    while not condition():
        harness.process_messages([next(bridge)])


@pytest.mark.parametrize("event_source", ["trigger channel", "text events", "numeric events"])
def test_bridge_results_equal_direct_results(event_source):
    samples = simulate_samples()
    harness = MegPipelineHarness(trigger="UPPT001" if event_source == "trigger channel" else None)
    value_type = str if event_source == "text events" else int
    cue_events = [(onset, "cue", value_type(code)) for onset, code in find_events(samples)]
    status_messages = []
    with MockFieldTripBuffer() as buffer:

        def start_acquisition_on_first_status(message):
            status_messages.append(message)
            if buffer.header is None:
                buffer.put_header(INFO.channels, SFREQ)
                buffer.put_data(samples, [*cue_events, (500, "button", 1)])

        address = buffer.server_address
        bridge = iter_fieldtrip_messages("lab", harness.config, address, "cue", start_acquisition_on_first_status)
        process_until(bridge, harness, lambda: harness.counters["trials"] == 30)
    assert status_messages == ["Waiting for the acquisition to start.", "Sending 13 channels at 200 Hz to lab."]
    expected = run_pipeline(encode_recording(samples)).results
    for name in ("onset_s", "label", "p_left"):
        np.testing.assert_array_equal(harness.results[name], expected[name])


@pytest.fixture
def running_bridge():
    """A bridge that connected after sample 1000, and has sent the samples up to 1400 from a buffer of 500."""
    samples = simulate_samples()
    harness = MegPipelineHarness()
    with MockFieldTripBuffer(capacity=500) as buffer:
        buffer.put_header(INFO.channels, SFREQ)
        buffer.put_data(samples[:1000])
        bridge = iter_fieldtrip_messages("lab", harness.config, buffer.server_address, None, lambda message: None)
        harness.process_messages([next(bridge)])
        buffer.put_data(samples[1000:1400])
        harness.process_messages([next(bridge)])
        yield buffer, bridge, harness


def test_samples_before_connection_are_skipped(running_bridge):
    _, _, harness = running_bridge
    assert harness.results["onset_s"].min() > 1000 / SFREQ


def test_buffer_overrun_becomes_gap(running_bridge):
    buffer, bridge, harness = running_bridge
    samples = simulate_samples()
    buffer.put_data(samples[1400:2000])
    threading.Timer(0.2, buffer.put_data, [samples[2000:2010]]).start()
    harness.process_messages([next(bridge)])
    assert harness.counters["lost_samples"] >= 100
    assert not harness.rejected


def test_new_header_starts_new_recording(running_bridge):
    buffer, bridge, harness = running_bridge
    buffer.put_header(INFO.channels, 2 * SFREQ)
    buffer.put_data(simulate_samples()[: 2 * SFREQ])
    process_until(bridge, harness, lambda: harness.status["seconds"] == 1)
    assert not harness.rejected
