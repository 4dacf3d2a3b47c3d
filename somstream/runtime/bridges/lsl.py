"""The bridge from a Lab Streaming Layer (LSL) signal stream and its marker stream."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import pairwise
from statistics import median
from typing import Any

import numpy as np

from somstream.core.errors import ConfigError, SomstreamError
from somstream.core.pipeline import OutgoingMessage
from somstream.meg.config import MegConfig
from somstream.meg.sources import create_live_encoder

MIN_GAP_S = 0.5
_PULL_TIMEOUT_S = 0.005
_CONNECT_TIMEOUT_S = 5
_MARKER_SEARCH_INTERVAL_S = 0.2
_CLOCK_WINDOW_CHUNKS = 200


class SampleClock:
    """Assigns sample numbers by counting, because LSL timestamps jitter and jump backward.

    Only a forward jump of more than `MIN_GAP_S` is a gap.
    """

    def __init__(self, sfreq: float) -> None:
        self.sfreq = sfreq
        self._next_sample = 0
        self._last_timestamp = np.inf
        # The timestamp of sample 0, as estimated from each recent chunk.
        self._start_estimates: deque[float] = deque(maxlen=_CLOCK_WINDOW_CHUNKS)

    def assign_sample_numbers(self, timestamps: np.ndarray) -> Iterator[tuple[int, slice]]:
        """Yield the first sample's number and the rows, for each run without a gap in a chunk."""
        intervals_s = np.diff(timestamps, prepend=self._last_timestamp)
        follows_gap = intervals_s > MIN_GAP_S + 1 / self.sfreq
        run_starts = sorted({0, *np.flatnonzero(follows_gap).tolist()})
        for start, stop in pairwise([*run_starts, len(timestamps)]):
            if follows_gap[start]:
                self._next_sample += round(intervals_s[start] * self.sfreq) - 1
                self._start_estimates.clear()
            first_sample = self._next_sample
            self._next_sample += stop - start
            self._start_estimates.append(timestamps[stop - 1] - (self._next_sample - 1) / self.sfreq)
            yield first_sample, slice(start, stop)
        self._last_timestamp = timestamps[-1]

    def get_sample_at(self, timestamp: float) -> int:
        """Convert a timestamp by the recent chunks only, since the amplifier's clock drifts against the computer's."""
        return round((timestamp - median(self._start_estimates)) * self.sfreq)


def import_pylsl() -> Any:
    try:
        import pylsl
    except (ImportError, RuntimeError) as error:
        raise SomstreamError(
            f"The LSL bridge requires pylsl and its liblsl ({str(error).splitlines()[0]}). "
            "Run: pip install 'somstream[meg]'"
        ) from None
    return pylsl


def iter_lsl_messages(
    stream_name: str,
    config: MegConfig,
    source_name: str | None,
    marker_source_name: str | None,
    report_status: Callable[[str], None],
) -> Iterator[OutgoingMessage]:
    """Yield messages indefinitely. Each appearance of the LSL signal stream starts a new recording."""
    pylsl = import_pylsl()
    resolver = pylsl.ContinuousResolver(forget_after=2)
    while True:
        lsl_streams = pylsl.resolve_streams(1.0)
        signal_stream = _select_stream(lsl_streams, source_name, ("eeg", "meg"), "--source")
        if not signal_stream:
            available = ", ".join(sorted(f'"{stream.name()}" ({stream.type()})' for stream in lsl_streams)) or "none"
            report_status(f"Waiting for the LSL stream {source_name or 'of type EEG or MEG'}. Available: {available}.")
            continue
        marker_reader = None if config.trigger else _MarkerReader(pylsl, resolver, marker_source_name, report_status)
        try:
            yield from _iter_recording_messages(stream_name, config, pylsl, signal_stream, marker_reader, report_status)
        except (pylsl.util.LostError, pylsl.util.TimeoutError):
            report_status(f'Lost "{signal_stream.name()}".')


def _select_stream(lsl_streams: list[Any], name: str | None, default_types: tuple[str, ...], option: str) -> Any:
    """Return the one matching stream, or None. Several matches are an error: one may be another lab's amplifier."""
    if name:
        matches = [stream for stream in lsl_streams if stream.name() == name]
    else:
        matches = [stream for stream in lsl_streams if stream.type().lower() in default_types]
    if len(matches) > 1:
        descriptions = ", ".join(f'"{stream.name()}" on {stream.hostname()}' for stream in matches)
        raise ConfigError(f"Several LSL streams match: {descriptions}. Name one with {option}.")
    return matches[0] if matches else None


def _decode_marker(value: bytes | float) -> str:
    """Return a marker's text. Stimulus programs on Windows may send a legacy encoding instead of UTF-8."""
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("cp1252", errors="replace")


class _MarkerReader:
    """Reads the marker stream, and finds it again when it is lost: stimulus programs often restart for each run."""

    def __init__(
        self, pylsl: Any, resolver: Any, source_name: str | None, report_status: Callable[[str], None]
    ) -> None:
        self._pylsl = pylsl
        self._resolver = resolver
        self._source_name = source_name
        self._report_status = report_status
        self._inlet: Any = None
        self._next_search_time = 0.0

    def try_connect(self) -> None:
        if self._inlet or time.monotonic() <= self._next_search_time:
            return
        self._next_search_time = time.monotonic() + _MARKER_SEARCH_INTERVAL_S
        marker_stream = _select_stream(self._resolver.results(), self._source_name, ("markers",), "--markers")
        if marker_stream:
            self._inlet = self._pylsl.StreamInlet(marker_stream, recover=False, as_numpy=True)
            self._report_status(f'Reading markers from "{marker_stream.name()}".')
        else:
            self._report_status("Waiting for an LSL stream of markers.")

    def read_markers(self) -> list[tuple[float, str]]:
        """Return the timestamp and code of each new marker, without blocking."""
        if not self._inlet:
            return []
        try:
            rows, timestamps = self._inlet.pull_chunk(0.0)
            # liblsl's own synchronization refreshes its offset only every 50 samples, which is rare for markers.
            clock_offset_s = self._inlet.time_correction(_CONNECT_TIMEOUT_S) if len(timestamps) else 0.0
        except (self._pylsl.util.LostError, self._pylsl.util.TimeoutError):
            self._inlet = None
            return []
        return [
            (timestamp + clock_offset_s, _decode_marker(rows[index][0])) for index, timestamp in enumerate(timestamps)
        ]


def _iter_recording_messages(
    stream_name: str,
    config: MegConfig,
    pylsl: Any,
    signal_stream: Any,
    marker_reader: _MarkerReader | None,
    report_status: Callable[[str], None],
) -> Iterator[OutgoingMessage]:
    source_name = signal_stream.name()
    sfreq = signal_stream.nominal_srate()
    if sfreq <= 0 or signal_stream.channel_format() == pylsl.cf_string:
        raise ConfigError(f'--source: "{source_name}" is not a sampled signal. Name the amplifier\'s stream.')
    inlet = pylsl.StreamInlet(signal_stream, recover=False, processing_flags=pylsl.proc_clocksync)
    channel_fields = _read_channel_fields(inlet.info(_CONNECT_TIMEOUT_S))
    inlet.time_correction(_CONNECT_TIMEOUT_S)
    clock = SampleClock(sfreq)
    # The first timestamp gives the recording's start, so the encoder is created with the first chunk.
    encoder = None
    while True:
        if marker_reader:
            marker_reader.try_connect()
        chunk, timestamps = inlet.pull_chunk(_PULL_TIMEOUT_S)
        if len(timestamps):
            if encoder is None:
                start_s = time.time() - pylsl.local_clock() + timestamps[0]
                encoder = create_live_encoder(stream_name, config, source_name, start_s, sfreq=sfreq, **channel_fields)
                channel_count = signal_stream.channel_count()
                report_status(f'Sending {channel_count} channels of "{source_name}" at {sfreq:g} Hz to {stream_name}.')
                yield encoder.encode_info()
            samples = np.array(chunk)
            for first_sample, rows in clock.assign_sample_numbers(np.array(timestamps)):
                yield encoder.encode_block(first_sample, samples[rows])
        if encoder and marker_reader:
            for timestamp, code in marker_reader.read_markers():
                sample = clock.get_sample_at(timestamp)
                if sample >= 0:
                    yield encoder.encode_marker(sample, code)


def _read_channel_fields(stream_info: Any) -> dict[str, list[str]]:
    """Return the `channels`, `types` and `units` of a `RecordingInfo`. A channel without a label gets its number."""
    fields: dict[str, list[str]] = {"channels": [], "types": [], "units": []}
    element = stream_info.desc().child("channels").child("channel")
    for number in range(1, stream_info.channel_count() + 1):
        fields["channels"].append(element.child_value("label") or str(number))
        fields["types"].append(element.child_value("type"))
        fields["units"].append(element.child_value("unit"))
        element = element.next_sibling("channel")
    return fields
