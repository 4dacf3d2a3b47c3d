"""Choose the interval between two batches of input. Each batch has a fixed cost, so larger ones save CPU time."""

# Above this many messages a second, the interval grows in proportion to the rate.
_MAX_LIGHT_RATE = 2000
# A batch of this many messages has a small fixed cost for each. A longer wait could fill the broker's window.
_MAX_AWAITED_MESSAGE_COUNT = 500
_RATE_WINDOW_S = 0.25


class BatchPacer:
    """Keeps `interval_s` at `base_interval_s` under a light load, and lengthens it under a heavy one."""

    def __init__(self, base_interval_s: float) -> None:
        self.interval_s = base_interval_s
        self._base_interval_s = base_interval_s
        self._window_start_time = 0.0
        self._window_message_count = 0

    def record_batch(self, message_count: int, now: float) -> None:
        """Count the messages that have been processed up to the monotonic time `now`."""
        self._window_message_count += message_count
        if now - self._window_start_time < _RATE_WINDOW_S:
            return
        rate = max(self._window_message_count / (now - self._window_start_time), _MAX_LIGHT_RATE)
        self.interval_s = min(self._base_interval_s * rate / _MAX_LIGHT_RATE, _MAX_AWAITED_MESSAGE_COUNT / rate)
        self._window_start_time = now
        self._window_message_count = 0
