"""A seeded MEG scanner: correlated noise, alpha rhythm, line noise, blinks, and a visual response near 70 ms."""

import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np

from somstream.core.pipeline import OutgoingMessage
from somstream.meg.config import Paradigm
from somstream.meg.messages import MessageEncoder, RecordingInfo

TRIGGER_CHANNEL = "UPPT001"
_TESLA_PER_UNIT = 1e-13
_BACKGROUND_SOURCE_COUNT = 40
_RESPONSE_DURATION_S = 0.25
_ALPHA_FREQUENCY_HZ = 10.3
_MU_FREQUENCY_HZ = 11.5
SSVEP_FREQUENCIES_HZ = (13.0, 17.0, 21.0, 15.0, 19.0)
_LINE_FREQUENCY_HZ = 60
_BLINK_PROBABILITY = 0.06
_TRIGGER_PULSE_SAMPLES = 5
_DEMO_BLOCK_DURATION_S = 0.04


class Scanner:
    """A simulated MEG scanner with magnetometers and one trigger channel, "UPPT001".

    Each stimulus has a random code, and each code evokes a response in a different part of the visual cortex.

    Parameters
    ----------
    channels : int, default 151
        The number of magnetometers. The trigger channel is an additional, last column.
    sfreq : float, default 650.0
        The sampling rate in Hz.
    codes : tuple of int, default (1,)
        The trigger codes, which are equally likely.
    paradigm : {"evoked", "motor", "ssvep"}, default "evoked"
        The kind of response: a transient; the suppression of a mu rhythm; or a steady-state response at 13, 17, 21,
        15 or 19 Hz, in the order of `codes`. The last two persist until the next stimulus, so raise `interval_s`.
    interval_s : float, default 0.7
        The mean interval between stimuli in seconds. Each interval varies by up to 15%.
    response : float, default 1.0
        The relative amplitude of the evoked response. With 0, the signal is independent of the stimuli.
    seed : int, default 0
        The seed of the noise and of the stimulus sequence. The anatomy is the same for every seed, so a model that is
        trained with one seed applies to another.

    Attributes
    ----------
    sfreq : float
        The sampling rate in Hz.
    codes : tuple of int
        The trigger codes.
    interval_s : float
        The mean interval between stimuli in seconds.
    positions : ndarray of shape (channels, 2)
        The sensor positions seen from above, nose up, on a head of radius 1.

    Examples
    --------
    >>> import numpy as np
    >>> from somstream.simulate.scanner import Scanner
    >>> scanner = Scanner(channels=3, sfreq=250, codes=(1, 2))
    >>> scanner.info().channels
    ['MEG001', 'MEG002', 'MEG003', 'UPPT001']
    >>> samples = scanner.record(stimuli=20)
    >>> samples.shape[1]
    4
    >>> trigger = samples[:, -1]
    >>> np.unique(trigger).tolist()
    [0.0, 1.0, 2.0]
    >>> int((np.diff(trigger) > 0).sum())
    20
    """

    def __init__(
        self,
        channels: int = 151,
        sfreq: float = 650.0,
        *,
        codes: tuple[int, ...] = (1,),
        paradigm: Paradigm = "evoked",
        interval_s: float = 0.7,
        response: float = 1.0,
        seed: int = 0,
    ) -> None:
        self.sfreq = sfreq
        self.codes = codes
        self.interval_s = interval_s
        self._paradigm = paradigm
        self.positions = _compute_sensor_positions(channels)
        self._rng = np.random.default_rng(seed)

        anatomy_rng = np.random.default_rng(0)
        source_positions = anatomy_rng.uniform(-0.8, 0.8, (_BACKGROUND_SOURCE_COUNT, 2))
        self._background_patterns = np.array(
            [self._compute_dipole_field(x, y, angle) for angle, (x, y) in enumerate(source_positions)]
        )
        self._dc_offsets = anatomy_rng.normal(0, 30, channels)
        self._line_noise_pattern = anatomy_rng.normal(0, 1, channels)
        self._blink_pattern = self._compute_dipole_field(0, 1.0, 0)
        lateral_offsets = np.linspace(-0.4, 0.4, len(codes) + 2)[1:-1]
        self._response_patterns = {
            code: 2 * response * self._compute_dipole_field(2 * offset, -0.6, 4 * offset)
            for code, offset in zip(codes, lateral_offsets, strict=True)
        }

    def info(self, recording: str = "simulated", start: float = 1_780_000_000.0) -> RecordingInfo:
        """Return the description of a recording from this scanner.

        Parameters
        ----------
        recording : str, default "simulated"
            The recording's name.
        start : float, default 1_780_000_000.0
            The time of sample 0 in Unix seconds.

        Returns
        -------
        info : RecordingInfo
            `sfreq`, and the `channels`, `types`, `units` and `positions` of the columns that `record` returns.
        """
        sensor_count = len(self.positions)
        return RecordingInfo(
            recording=recording,
            start=start,
            sfreq=self.sfreq,
            channels=[*(f"MEG{number:03}" for number in range(1, sensor_count + 1)), TRIGGER_CHANNEL],
            types=["mag"] * sensor_count + ["stim"],
            units=["T"] * sensor_count + [""],
            positions=[*map(tuple, self.positions.round(3).tolist()), None],
        )

    def record(self, stimuli: int) -> np.ndarray:
        """Simulate a recording. Each call returns different samples.

        Parameters
        ----------
        stimuli : int
            The number of stimuli. The recording lasts about `stimuli * interval_s` seconds.

        Returns
        -------
        samples : float32 ndarray of shape (n_samples, channels + 1)
            The field at each sensor in tesla, then the trigger channel. The trigger is the code for 5 samples from
            each onset, and 0 otherwise.
        """
        segments = self.iter_segments()
        return np.vstack([next(segments) for _ in range(stimuli)])

    def iter_segments(self) -> Iterator[np.ndarray]:
        """Simulate an endless recording, one stimulus at a time.

        Yields
        ------
        samples : float32 ndarray of shape (n_samples, channels + 1)
            The next segment, which contains one stimulus. The columns are those of `record`.
        """
        # The background is white noise through an exponential low-pass kernel, continuous across segments.
        kernel = np.exp(-np.arange(round(0.1 * self.sfreq)) / (0.02 * self.sfreq))
        white_noise = self._rng.normal(size=(len(kernel) - 1, _BACKGROUND_SOURCE_COUNT))
        first_sample = 0
        while True:
            sample_count = round(self.interval_s * self._rng.uniform(0.85, 1.15) * self.sfreq)
            times_s = np.arange(sample_count) / self.sfreq
            new_noise = self._rng.normal(size=(sample_count, _BACKGROUND_SOURCE_COUNT))
            white_noise = np.vstack([white_noise[1 - len(kernel) :], new_noise])
            noise_windows = np.lib.stride_tricks.sliding_window_view(white_noise, len(kernel), 0)
            source_activity = noise_windows @ kernel[::-1] / np.linalg.norm(kernel)

            signal = self._simulate_background(source_activity, first_sample / self.sfreq + times_s)
            if self._rng.random() < _BLINK_PROBABILITY:
                signal += self._simulate_blink(times_s)
            onset = max(1, sample_count - round(_RESPONSE_DURATION_S * self.sfreq))
            if self._paradigm != "evoked":
                onset = 1
            code = int(self._rng.choice(self.codes))
            signal += self._simulate_response(times_s - times_s[onset], code)
            trigger = np.zeros(sample_count)
            trigger[onset : onset + _TRIGGER_PULSE_SAMPLES] = code
            first_sample += sample_count
            yield np.c_[signal * _TESLA_PER_UNIT, trigger].astype(np.float32)

    def _simulate_background(self, source_activity: np.ndarray, recording_times_s: np.ndarray) -> np.ndarray:
        source_activity[:, 0] += 2 * np.sin(2 * np.pi * _ALPHA_FREQUENCY_HZ * recording_times_s)
        sensor_noise = self._rng.normal(0, 0.6, (len(recording_times_s), len(self.positions)))
        line_noise = np.outer(np.sin(2 * np.pi * _LINE_FREQUENCY_HZ * recording_times_s), self._line_noise_pattern)
        return source_activity @ self._background_patterns + sensor_noise + self._dc_offsets + line_noise

    def _simulate_blink(self, times_s: np.ndarray) -> np.ndarray:
        peak_s = self._rng.uniform(0.3, 0.7) * times_s[-1]
        return np.outer(25 * _compute_gaussian_pulse(times_s, peak_s, 0.04), self._blink_pattern)

    def _simulate_response(self, times_from_onset_s: np.ndarray, code: int) -> np.ndarray:
        simulators = {"evoked": self._simulate_transient, "motor": self._simulate_mu, "ssvep": self._simulate_ssvep}
        return simulators[self._paradigm](times_from_onset_s, code)

    def _simulate_mu(self, times_from_onset_s: np.ndarray, code: int) -> np.ndarray:
        """Return a rhythm from the source of every code, at half of its amplitude for `code`."""
        amplitudes = self._rng.lognormal(-1, 0.2, len(self.codes)) * np.where(np.equal(self.codes, code), 0.5, 1)
        phases = self._rng.uniform(0, 2 * np.pi, len(self.codes))
        rhythms = amplitudes * np.sin(2 * np.pi * _MU_FREQUENCY_HZ * times_from_onset_s[:, None] + phases)
        return rhythms @ np.array(list(self._response_patterns.values()))

    def _simulate_ssvep(self, times_from_onset_s: np.ndarray, code: int) -> np.ndarray:
        """Return the code's frequency and its second harmonic, from one source for all codes."""
        frequency_hz = SSVEP_FREQUENCIES_HZ[self.codes.index(code)]
        phases = 2 * np.pi * (frequency_hz * times_from_onset_s + self._rng.random())
        waveform = self._rng.lognormal(-2.5, 0.3) * (np.sin(phases) + 0.4 * np.sin(2 * phases))
        return np.outer(waveform, self._response_patterns[self.codes[0]])

    def _simulate_transient(self, times_from_onset_s: np.ndarray, code: int) -> np.ndarray:
        """Return a peak at 70 ms and a trough at 115 ms, with a random latency and amplitude."""
        times_s = times_from_onset_s - self._rng.normal(0, 0.003)
        waveform = _compute_gaussian_pulse(times_s, 0.07, 0.012) - 0.6 * _compute_gaussian_pulse(times_s, 0.115, 0.02)
        return np.outer(self._rng.lognormal(0, 0.3) * waveform, self._response_patterns[code])

    def _compute_dipole_field(self, x: float, y: float, angle: float) -> np.ndarray:
        """Return the sensor field of a current dipole under (x, y): outward on one side, inward on the other."""
        displacements = self.positions - (x, y)
        signed_distances = displacements @ (np.cos(angle), np.sin(angle))
        return 0.3 * signed_distances / ((displacements**2).sum(axis=1) + 0.12) ** 1.5


def _compute_sensor_positions(sensor_count: int) -> np.ndarray:
    """Return points that cover the unit disk evenly, on a golden-angle spiral."""
    angles = np.arange(sensor_count) * np.pi * (3 - np.sqrt(5))
    radii = np.sqrt((np.arange(sensor_count) + 0.5) / sensor_count)
    return radii[:, None] * np.c_[np.cos(angles), np.sin(angles)]


def _compute_gaussian_pulse(times_s: np.ndarray, peak_s: float, width_s: float) -> np.ndarray:
    return np.exp(-0.5 * ((times_s - peak_s) / width_s) ** 2)


def build_demo_config(directory: Path) -> str:
    """Return the stream section of `demo meg`. Unlike the bay simulator, this one writes no file to `directory`."""
    return f"""\
[streams.lab]
kind = "meg"
trigger = "{TRIGGER_CHANNEL}"
classes = {{ stimulus = 1, rest = "baseline" }}
window_s = [-0.02, 0.12]
baseline_s = -0.2
band_hz = [1, 40]
notch_hz = [60]
"""


def generate_demo_messages(stream_name: str, seed: int = 0, channels: int = 151) -> Iterator[OutgoingMessage]:
    """Yield the messages of an endless recording that starts now."""
    scanner = Scanner(channels=channels, seed=seed)
    encoder = MessageEncoder(stream_name, scanner.info("demo", time.time()))
    yield encoder.encode_info()
    block_size = round(_DEMO_BLOCK_DURATION_S * scanner.sfreq)
    segments = scanner.iter_segments()
    pending_samples = next(segments)
    for first_sample in count(0, block_size):
        if len(pending_samples) < block_size:
            pending_samples = np.vstack([pending_samples, next(segments)])
        yield encoder.encode_block(first_sample, pending_samples[:block_size])
        pending_samples = pending_samples[block_size:]
