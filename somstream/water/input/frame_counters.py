"""Count the LoRaWAN uplinks that never arrived, from the frame counter that each device increments."""

import re

from somstream.core.checkpoint import Checkpointable
from somstream.core.pipeline import MessageBatch
from somstream.water.config.input import WaterInputConfig

_COUNTER_PATTERNS = {
    "tts": re.compile(rb'"f_cnt":\s*(\d{1,10})'),
    "chirpstack": re.compile(rb'"fCnt":\s*(\d{1,10})'),
}
_NATIVE_TOPIC_PREFIX = "somstream/"
_MAX_DEVICE_COUNT = 100_000
# A lower counter is a redelivery unless it is below this, which means that the device has joined again.
_MAX_COUNTER_AFTER_JOIN = 16


class FrameCounterTracker(Checkpointable):
    """Both network servers publish each device on a topic of its own."""

    STATE = {"counters_by_topic": "_counters_by_topic"}

    def __init__(self, config: WaterInputConfig) -> None:
        self._pattern = _COUNTER_PATTERNS.get(config.payload.format)
        self._counters_by_topic: dict[str, int] = {}

    def count_missed_frames(self, messages: MessageBatch) -> int:
        if self._pattern is None:
            return 0
        missed_count = 0
        for topic, payload in zip(messages.topics, messages.payloads, strict=True):
            match = self._pattern.search(payload)
            if not match or topic.startswith(_NATIVE_TOPIC_PREFIX):
                continue
            counter = int(match[1])
            previous_counter = self._counters_by_topic.get(topic)
            if previous_counter is None:
                if len(self._counters_by_topic) < _MAX_DEVICE_COUNT:
                    self._counters_by_topic[topic] = counter
            elif counter > previous_counter or counter < _MAX_COUNTER_AFTER_JOIN:
                missed_count += max(counter - previous_counter - 1, 0)
                self._counters_by_topic[topic] = counter
        return missed_count
