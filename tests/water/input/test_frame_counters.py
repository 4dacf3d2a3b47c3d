import json

import pytest

from somstream.core.pipeline import MessageBatch
from tests.water.pipeline_harness import PipelineHarness


@pytest.mark.parametrize(("payload_format", "counter_key"), [("tts", "f_cnt"), ("chirpstack", "fCnt")])
def test_jumps_in_frame_counters_are_counted_across_restarts(payload_format, counter_key):
    def count_missed_frames(device, *counters):
        payloads = [json.dumps({"uplink_message": {counter_key: counter}}).encode() for counter in counters]
        messages = MessageBatch([f"v3/app/devices/{device}/up"] * len(counters), payloads, [0] * len(counters))
        return harness.pipeline.process_messages(messages, harness.history).counts["missed_frames"]

    harness = PipelineHarness(payload=payload_format)
    assert count_missed_frames("a", 100, 101, 104) == 2
    assert count_missed_frames("b", 500) == 0
    harness.restart_pipeline()
    assert count_missed_frames("a", 110) == 5
    assert count_missed_frames("a", 104, 111) == 0  # a redelivery
    assert count_missed_frames("a", 1, 2, 4) == 1  # a new join
