"""Limit a recurring background task to a bounded fraction of a worker's time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_MAX_INTERVAL_S = 30


class RateLimiter:
    """Spaces the runs of a task by at least `min_interval_s`, and limits them to `max_time_fraction` of the time.

    After an idle period the task may run immediately.
    """

    def __init__(self, min_interval_s: float, max_time_fraction: float) -> None:
        self._min_interval_s = min_interval_s
        self._max_time_fraction = max_time_fraction
        self._run_start_time = 0.0
        self._run_duration_s = 0.0
        self._next_run_time = 0.0

    def get_delay_s(self) -> float:
        """Return the time until the next run is allowed, or 0 if it is allowed now."""
        return max(self._next_run_time - time.monotonic(), 0)

    @contextmanager
    def measure_run(self, *, is_continuation: bool = False) -> Iterator[None]:
        """Time one run of the task or, with `is_continuation`, a further step of the last run. Schedule the next."""
        start_time = time.monotonic()
        if not is_continuation:
            self._run_start_time = start_time
            self._run_duration_s = 0.0
        try:
            yield
        finally:
            self._run_duration_s += time.monotonic() - start_time
            interval_s = max(self._min_interval_s, self._run_duration_s / self._max_time_fraction)
            self._next_run_time = self._run_start_time + min(interval_s, _MAX_INTERVAL_S)
