"""A causal IIR filter whose state persists between blocks.

The sections equal those of SciPy's `butter` and `iirnotch`. They are computed here because importing `scipy.signal`
takes a second, which would delay a recording's first trials.
"""

import numpy as np

from somstream.core.checkpoint import Checkpointable
from somstream.core.errors import ConfigError
from somstream.core.jit import compile_kernel

BUTTERWORTH_ORDER = 4
NOTCH_QUALITY_FACTOR = 30
FLAT_TIMEOUT_S = 0.25
_MIN_FLAT_SAMPLES = 16


def validate_band(sfreq: float, band_hz: tuple[float, float]) -> None:
    if band_hz[1] >= sfreq / 2:
        raise ConfigError(
            f"band_hz: a signal sampled at {sfreq:g} Hz has a Nyquist frequency of {sfreq / 2:g} Hz, but the high "
            f"edge is {band_hz[1]:g} Hz. Lower the high edge."
        )


def design_filter(sfreq: float, band_hz: tuple[float, float], notch_hz: list[float]) -> np.ndarray:
    """Return second-order sections of shape (section_count, 6): a Butterworth filter, then the notches.

    The Butterworth filter is a band-pass, or a low-pass if the low edge is 0.
    """
    notches = [_design_notch(sfreq, frequency_hz) for frequency_hz in notch_hz if frequency_hz < sfreq / 2]
    return np.array(_design_butterworth(sfreq, band_hz) + notches)


def _design_butterworth(sfreq: float, band_hz: tuple[float, float]) -> list[list[float]]:
    # Prewarp the edges for the bilinear transform.
    low, high = np.tan(np.pi * np.array(band_hz) / sfreq)
    pole_numbers = BUTTERWORTH_ORDER + 1 + 2 * np.arange(BUTTERWORTH_ORDER // 2)
    prototype_poles = np.exp(1j * np.pi * pole_numbers / (2 * BUTTERWORTH_ORDER))
    if low:
        centers = prototype_poles * (high - low) / 2
        offsets = np.sqrt(centers**2 - low * high)
        analog_poles = np.concatenate([centers + offsets, centers - offsets])
        numerator = (high - low) * np.array([1.0, 0, -1])
    else:
        analog_poles = prototype_poles * high
        numerator = high**2 * np.array([1.0, 2, 1])
    digital_poles = (1 + analog_poles) / (1 - analog_poles)
    return [
        [*numerator / abs(1 - analog_pole) ** 2, 1, -2 * digital_pole.real, abs(digital_pole) ** 2]
        for analog_pole, digital_pole in zip(analog_poles, digital_poles, strict=True)
    ]


def _design_notch(sfreq: float, frequency_hz: float) -> list[float]:
    angle = 2 * np.pi * frequency_hz / sfreq
    gain = 1 / (1 + np.tan(angle / NOTCH_QUALITY_FACTOR / 2))
    middle_coefficient = -2 * gain * np.cos(angle)
    return [gain, middle_coefficient, gain, 1, middle_coefficient, 2 * gain - 1]


class StreamingIirFilter(Checkpointable):
    """Filters each channel relative to its first value, so that a DC offset causes no transient.

    The output is NaN where a value is not finite or has been constant for `FLAT_TIMEOUT_S`. That channel then restarts.
    """

    STATE = {
        "delay_states": "_delay_states",
        "dc_offsets": "_dc_offsets",
        "previous_values": "_previous_values",
        "flat_run_lengths": "_flat_run_lengths",
    }

    def __init__(self, sections: np.ndarray, picks: list[int], sfreq: float) -> None:
        self._sections = sections
        self._picks = np.array(picks, np.int64)
        self._flat_run_limit = max(_MIN_FLAT_SAMPLES, round(FLAT_TIMEOUT_S * sfreq))
        self._delay_states = np.zeros((len(sections), 2, len(picks)))
        # NaN marks a channel that restarts at its next valid value.
        self._dc_offsets = np.full(len(picks), np.nan)
        self._previous_values = np.zeros(len(picks), np.float32)
        self._flat_run_lengths = np.zeros(len(picks), np.int64)

    def restart_channels(self) -> None:
        self._dc_offsets[:] = np.nan

    def filter_samples(self, samples: np.ndarray, ring_buffer: np.ndarray, first_sample: int) -> None:
        """Filter the picked columns of `samples`, and write sample `n` to row `n % len(ring_buffer)`."""
        # Samples from a message are read-only. Making all input read-only avoids compiling a second signature.
        readonly_samples = samples.view()
        readonly_samples.flags.writeable = False
        _apply_sections(
            readonly_samples,
            self._picks,
            self._sections,
            self._flat_run_limit,
            self._delay_states,
            self._dc_offsets,
            self._previous_values,
            self._flat_run_lengths,
            ring_buffer,
            first_sample,
        )


def warm_up_filter() -> None:
    """Load the compiled kernel, which would otherwise delay the first block."""
    samples = np.arange(8, dtype=np.float32).reshape(4, 2)
    iir_filter = StreamingIirFilter(design_filter(100, (1, 20), []), picks=[0, 1], sfreq=100)
    iir_filter.filter_samples(samples, samples.copy(), first_sample=0)


@compile_kernel
def _apply_sections(
    samples: np.ndarray,
    picks: np.ndarray,
    sections: np.ndarray,
    flat_run_limit: int,
    delay_states: np.ndarray,
    dc_offsets: np.ndarray,
    previous_values: np.ndarray,
    flat_run_lengths: np.ndarray,
    ring_buffer: np.ndarray,
    first_sample: int,
) -> None:
    """Run the sections in transposed direct form II. The inner loops are over channels, so that they vectorize."""
    values = np.empty(len(picks))
    for row in range(len(samples)):
        for channel in range(len(picks)):
            value = samples[row, picks[channel]]
            flat_run_lengths[channel] = flat_run_lengths[channel] + 1 if value == previous_values[channel] else 0
            previous_values[channel] = value
            if not np.isfinite(value) or flat_run_lengths[channel] >= flat_run_limit:
                dc_offsets[channel] = np.nan
            elif np.isnan(dc_offsets[channel]):
                dc_offsets[channel] = value
                for section in range(len(sections)):
                    delay_states[section, 0, channel] = 0.0
                    delay_states[section, 1, channel] = 0.0
            values[channel] = value - dc_offsets[channel]
        for section in range(len(sections)):
            b0 = sections[section, 0]
            b1 = sections[section, 1]
            b2 = sections[section, 2]
            a1 = sections[section, 4]
            a2 = sections[section, 5]
            first_delay = delay_states[section, 0]
            second_delay = delay_states[section, 1]
            for channel in range(len(picks)):
                x = values[channel]
                y = b0 * x + first_delay[channel]
                first_delay[channel] = b1 * x - a1 * y + second_delay[channel]
                second_delay[channel] = b2 * x - a2 * y
                values[channel] = y
        output_row = ring_buffer[(first_sample + row) % len(ring_buffer)]
        for channel in range(len(picks)):
            output_row[channel] = values[channel]
