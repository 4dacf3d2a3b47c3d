"""What the signal panels share: the buffered samples, the window's duration, the gains and the pause."""

import math
from copy import deepcopy
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from somstream.console.model.formatting import format_signal_value, get_signal_display_unit
from somstream.console.model.signal_buffer import SignalBuffer
from somstream.core.view_schemas import SignalView

WINDOW_DURATIONS_S = (1, 2, 4, 10, 20, 30)
DEFAULT_WINDOW_DURATION_S = 4
# The automatic distance between rows, as a multiple of the median RMS of a channel type.
AUTOMATIC_SPACING_RMS = 8
# The operator's gain is within this many steps of the automatic one. Three steps are a factor of 10.
MAX_GAIN_STEPS = 6
_MANTISSAS = (1, 2, 5)


class ChannelGroup(NamedTuple):
    """The channels of one type and unit, which share a gain."""

    channel_type: str
    unit: str


class Gain:
    """The signal amplitude between adjacent rows: a step of the series 1, 2, 5, 10, ... in the displayed unit."""

    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._automatic_step: int | None = None
        self.manual_step: int | None = None

    @property
    def step(self) -> int:
        return self.automatic_step if self.manual_step is None else self.manual_step

    @property
    def automatic_step(self) -> int:
        return self._automatic_step or 0

    def compute_spacing(self, step: int) -> float:
        """Return the spacing of `step` in the signal's own unit."""
        exponent, mantissa_index = divmod(step, len(_MANTISSAS))
        return float(_MANTISSAS[mantissa_index] * 10.0**exponent / get_signal_display_unit(self._unit)[0])

    def format_spacing(self, step: int) -> str:
        return format_signal_value(self.compute_spacing(step), self._unit)

    def track_amplitude(self, rms: float) -> None:
        """Follow `rms` with hysteresis, so that the automatic gain does not alternate between two steps."""
        exact_step = len(_MANTISSAS) * math.log10(AUTOMATIC_SPACING_RMS * rms * get_signal_display_unit(self._unit)[0])
        if self._automatic_step is None or abs(exact_step - self._automatic_step) > 1:
            self._automatic_step = round(exact_step)

    def set_manual_step(self, step: int | None) -> None:
        """Fix the gain at `step`, or return to the automatic gain if it is None."""
        self.manual_step = step

    def shift_step(self, step_count: int) -> None:
        offset = np.clip(self.step + step_count - self.automatic_step, -MAX_GAIN_STEPS, MAX_GAIN_STEPS)
        self.manual_step = self.automatic_step + int(offset)


class SignalDisplay:
    """Outlives the panels, which are rebuilt when the theme or the window's size changes."""

    def __init__(self) -> None:
        self.window_duration_s = DEFAULT_WINDOW_DURATION_S
        self._gains: dict[ChannelGroup, Gain] = {}
        self._live_buffer: SignalBuffer | None = None
        self._paused_buffer: SignalBuffer | None = None

    @property
    def buffer(self) -> SignalBuffer | None:
        """The displayed samples. During a pause, new samples go to another buffer, so that resuming leaves no gap."""
        return self._paused_buffer or self._live_buffer

    @property
    def is_paused(self) -> bool:
        return self._paused_buffer is not None

    def toggle_pause(self) -> None:
        self._paused_buffer = None if self.is_paused else deepcopy(self._live_buffer)

    def set_window_duration(self, duration_s: int) -> None:
        self.window_duration_s = duration_s
        for buffer in filter(None, (self._live_buffer, self._paused_buffer)):
            buffer.window_duration_s = duration_s

    def shift_window_duration(self, step_count: int) -> None:
        index = WINDOW_DURATIONS_S.index(self.window_duration_s) + step_count
        self.set_window_duration(WINDOW_DURATIONS_S[np.clip(index, 0, len(WINDOW_DURATIONS_S) - 1)])

    def get_gains(self, signal: SignalView, channels: range) -> dict[ChannelGroup, Gain]:
        """Return the gain of each group that has one of the `channels` of `signal`, in the order of the channels."""
        groups, group_indices = _group_channels(signal)
        shown_indices = dict.fromkeys(group_indices[channels.start : channels.stop].tolist())
        return {groups[index]: self._get_gain(groups[index]) for index in shown_indices}

    def compute_row_spacings(self, signal: SignalView) -> np.ndarray:
        """Return the amplitude between adjacent rows for each channel of `signal`, in the channel's unit."""
        groups, group_indices = _group_channels(signal)
        return np.take([gain.compute_spacing(gain.step) for gain in map(self._get_gain, groups)], group_indices)

    def update_frame(self, signal: SignalView, elapsed_s: float) -> None:
        """Buffer `signal` if it is new, and scroll. Called once per frame, also while the panels are hidden."""
        buffer = self._live_buffer
        if buffer is None or buffer.signal is not signal:
            if buffer and buffer.can_append(signal):
                buffer.append_block(signal)
            else:
                buffer = SignalBuffer(signal, self.window_duration_s, max(WINDOW_DURATIONS_S))
                self._live_buffer = buffer
            if not self.is_paused:
                self._track_amplitudes(signal)
        buffer.advance_playhead(elapsed_s)

    def _get_gain(self, group: ChannelGroup) -> Gain:
        return self._gains.setdefault(group, Gain(group.unit))

    def _track_amplitudes(self, signal: SignalView) -> None:
        groups, group_indices = _group_channels(signal)
        is_usable = ~signal.bad & np.isfinite(signal.scales) & (signal.scales > 0)
        for index, group in enumerate(groups):
            scales = signal.scales[is_usable & (group_indices == index)]
            if scales.size:
                self._get_gain(group).track_amplitude(float(np.median(scales)))


def _group_channels(signal: SignalView) -> tuple[list[ChannelGroup], np.ndarray]:
    """Return the distinct groups, and each channel's index into them."""
    return _compute_groups(tuple(signal.types or [""] * len(signal.units)), tuple(signal.units))


@lru_cache(maxsize=8)
def _compute_groups(types: tuple[str, ...], units: tuple[str, ...]) -> tuple[list[ChannelGroup], np.ndarray]:
    channel_groups = list(map(ChannelGroup, types, units))
    indices_by_group = {group: index for index, group in enumerate(dict.fromkeys(channel_groups))}
    return list(indices_by_group), np.array([indices_by_group[group] for group in channel_groups])
