"""Detect events on a trigger channel, independently of block boundaries.

An event is a rising edge of any bit. The lines of a port do not switch simultaneously, so a value that lasts at most
`settle_samples` is a transient (16 before 17). The exception is a value between zeros, which is a real pulse.
"""

from typing import NamedTuple

import numpy as np

from somstream.core.checkpoint import Checkpointable

_UNKNOWN_VALUE = -1
_LOW_BYTE_MASK = 0xFF


class TriggerEvent(NamedTuple):
    """An event with its onset at `sample`, whose `code` was certain at `confirmed_sample`.

    `held_bits` are the bits of `code` above the low byte that were already set before the event.
    """

    sample: int
    code: int
    confirmed_sample: int
    held_bits: int


def convert_to_unsigned(values: np.ndarray) -> np.ndarray:
    """Return trigger values as unsigned integers. A 16-bit channel that was stored as signed has -32765 for 32771."""
    finite_values = np.nan_to_num(values.astype(float), posinf=0, neginf=0)
    integers = np.rint(finite_values.clip(-(2**31), 2**32 - 1)).astype(np.int64)
    is_negative_int16 = (integers < 0) & (integers >= -(2**15))
    return integers & np.where(is_negative_int16, 2**16 - 1, 2**32 - 1)


class TriggerDetector(Checkpointable):
    """Debounces the masked values of one trigger channel."""

    STATE = {
        "last_raw_value": "_last_raw_value",
        "value": "_value",
        "value_start_sample": "_value_start_sample",
        "settled_value": "_settled_value",
        "edge_sample": "_edge_sample",
    }

    def __init__(self, mask: int, settle_samples: int) -> None:
        self._mask = mask
        self._settle_samples = settle_samples
        self.restart_detection(0)

    @property
    def max_latency_samples(self) -> int:
        """The maximum number of samples between an event's onset and its confirmation."""
        return 4 * self._settle_samples

    def restart_detection(self, sample: int) -> None:
        """Reset the state, initially and after a gap. A code that is already set has no known onset, and is skipped."""
        self._last_raw_value = np.nan
        self._value = _UNKNOWN_VALUE
        self._value_start_sample = sample
        self._settled_value = _UNKNOWN_VALUE
        # The first sample of the transition in progress, if any.
        self._edge_sample: int | None = None

    def detect_events(self, raw_values: np.ndarray, first_sample: int) -> list[TriggerEvent]:
        """Return the events that `raw_values`, the channel's next samples, confirm."""
        if self._edge_sample is None and (raw_values == self._last_raw_value).all():
            return []
        events: list[TriggerEvent] = []
        values = convert_to_unsigned(raw_values) & self._mask
        for index in np.flatnonzero(np.diff(values, prepend=self._value)).tolist():
            self._confirm_settled_value(first_sample + index, events)
            self._record_value_change(first_sample + index, int(values[index]), events)
        self._confirm_settled_value(first_sample + len(values), events)
        self._last_raw_value = float(raw_values[-1])
        return events

    def _confirm_settled_value(self, end_sample: int, events: list[TriggerEvent]) -> None:
        """End the transition if the current value, which lasts until `end_sample`, has settled."""
        has_settled = self._value == 0 or end_sample - self._value_start_sample > self._settle_samples
        if self._edge_sample is None or not has_settled:
            return
        rising_bits = self._value & ~self._settled_value
        if rising_bits:
            events.append(self._create_event(self._edge_sample, self._value_start_sample + self._settle_samples))
        self._settled_value = self._value
        self._edge_sample = None

    def _record_value_change(self, sample: int, value: int, events: list[TriggerEvent]) -> None:
        if self._edge_sample is None:
            self._edge_sample = sample
        elif value == 0 and self._settled_value <= 0:
            # A short pulse between zeros.
            events.append(self._create_event(self._edge_sample, sample))
        self._value = value
        self._value_start_sample = sample

    def _create_event(self, edge_sample: int, confirmed_sample: int) -> TriggerEvent:
        onset = max(edge_sample, confirmed_sample - self.max_latency_samples)
        held_bits = self._value & max(self._settled_value, 0) & ~_LOW_BYTE_MASK
        return TriggerEvent(onset, self._value, confirmed_sample, held_bits)
