"""Run an LSL amplifier, a stimulus program and the bridge, and print the results as JSON.

liblsl binds every interface, so run this only in a network namespace that has loopback alone.
"""

import json
import threading

import psutil

from somstream.runtime.bridges.lsl import iter_lsl_messages
from tests.meg.pipeline_harness import (
    INFO,
    SFREQ,
    MegPipelineHarness,
    find_events,
    simulate_samples,
)
from tests.support.requirements import wait_until


def main():
    assert [name for name, interface in psutil.net_if_stats().items() if interface.isup] == ["lo"]
    import pylsl

    signal_info = pylsl.StreamInfo("amplifier", "MEG", len(INFO.channels), SFREQ, "float32", "a")
    signal_info.set_channel_labels(INFO.channels)
    signal_outlet = pylsl.StreamOutlet(signal_info)
    marker_outlet = pylsl.StreamOutlet(pylsl.StreamInfo("cues", "Markers", 1, 0, "string", "b"))
    harness = MegPipelineHarness(trigger=None, classes={"left": "cué 1", "right": "cué 2"})
    status_messages = []

    def run_bridge():
        for message in iter_lsl_messages("lab", harness.config, None, None, status_messages.append):
            harness.process_messages([message])

    threading.Thread(target=run_bridge, daemon=True).start()
    samples = simulate_samples()
    start_s = pylsl.local_clock()
    assert signal_outlet.wait_for_consumers(30)
    signal_outlet.push_chunk(samples[:10], start_s + 9 / SFREQ)
    assert marker_outlet.wait_for_consumers(30)
    for onset, code in find_events(samples):
        encoding = "utf-8" if code == 1 else "cp1252"
        marker_outlet.push_sample([f"cué {code}".encode(encoding)], start_s + onset / SFREQ)
    pipeline = harness.pipeline
    wait_until(lambda: pipeline.recording and len(pipeline.recording.epoch_extractor.onsets) == 30)
    signal_outlet.push_chunk(samples[10:], start_s + (len(samples) - 1) / SFREQ)
    wait_until(lambda: harness.counters["trials"] == 30)
    del signal_outlet
    wait_until(lambda: 'Lost "amplifier".' in status_messages)
    print(json.dumps({name: harness.results[name].tolist() for name in ("onset_s", "label", "p_left")}))


if __name__ == "__main__":
    main()
