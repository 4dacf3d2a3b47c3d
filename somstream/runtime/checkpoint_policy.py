"""Decide when a live stream saves its state, which is far larger than the rows of one commit."""

import time

# Rows of these tables are announced to people. A commit that has any always saves the state, so a replay yields none
# of them unless the config or the program has changed.
ANNOUNCED_TABLES = ("alerts", "alert_log", "incidents", "notifications", "actions")

# A restart repeats at most this much processing.
_MAX_REPLAY_CPU_S = 1.0
# Retention cannot pass the oldest saved state.
_MAX_STATE_AGE_S = 6 * 3600


class CheckpointPolicy:
    """A state is due once a replay would take too long, or the input since the last state is as large as that state."""

    def __init__(self) -> None:
        self.record_checkpoint(state_bytes=0)

    def record_checkpoint(self, state_bytes: int) -> None:
        self._remaining_input_bytes = state_bytes
        self._remaining_cpu_s = _MAX_REPLAY_CPU_S
        self._deadline = time.monotonic() + _MAX_STATE_AGE_S

    def record_batch(self, input_bytes: int, cpu_s: float) -> None:
        self._remaining_input_bytes -= input_bytes
        self._remaining_cpu_s -= cpu_s

    def is_checkpoint_due(self) -> bool:
        return self._remaining_input_bytes <= 0 or self._remaining_cpu_s <= 0 or time.monotonic() >= self._deadline
