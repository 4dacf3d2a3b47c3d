"""The wire format of a MEG stream: `info` and marker messages in JSON, and binary sample blocks.

A block is a little-endian header followed by float32 values in sample-major order. The header is:

| Bytes | Field |
|---|---|
| 4 | `SOMB` |
| 2 | The version, 1 |
| 2 | 1 in the last block of a recording, otherwise 0 |
| 4 | The tag: the CRC-32 of the `info` payload that describes the block |
| 8 | The number of the first sample, counted from the recording's `start` |

The tag lets a block be decoded whenever it arrives, even after the next recording's `info`.
"""

import struct
import zlib
from collections import Counter
from typing import Annotated, Any, NamedTuple, Self, TypeVar

import numpy as np
from pydantic import Field, StrictInt, ValidationError, model_validator

from somstream.core.config_base import ConfigSection
from somstream.core.errors import InputError
from somstream.core.pipeline import OutgoingMessage
from somstream.core.time_units import SECONDS_PER_DAY
from somstream.core.topics import build_topic
from somstream.meg.triggers import convert_to_unsigned

BLOCK_VERSION = 1
MAX_CHANNELS = 2048
MAX_PROJECTORS = 64
MAX_VALUES_PER_SECOND = 10_000_000
MAX_BLOCK_BYTES = 16 * 2**20
MAX_JSON_BYTES = 2**20
MAX_RECORDING_S = 366 * SECONDS_PER_DAY
MAX_TEXT_LENGTH = 256
_BLOCK_MAGIC = b"SOMB"
_BLOCK_HEADER = struct.Struct("<4sHHIq")

BoundedText = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]
UnixSeconds = Annotated[float, Field(ge=-(2**31), lt=2**33)]
ProjectorWeight = Annotated[float, Field(ge=-1e6, le=1e6)]
_JsonMessage = TypeVar("_JsonMessage", bound=ConfigSection)


class RecordingInfo(ConfigSection):
    """The description of a recording. `recording`, `start` and `id` together identify it.

    Attributes
    ----------
    recording : str
        The name that appears in the results.
    start : float or None
        The time of sample 0 in Unix seconds. Recordings without one are placed one after another, from 1970.
    id : str
        Distinguishes recordings that have the same name and start. Required if `start` is None.
    sfreq : float
        The sampling rate in Hz.
    channels : list of str
        Unique channel names, in the order of a block's columns.
    types, units : list of str or None
        Each channel's MNE type, such as "mag" or "stim", and its unit.
    positions : list of (float, float) or None
        Each sensor's position on the head seen from above, nose up, or None for a channel that has none.
    bad : list of str
        The names of channels to ignore.
    projectors : list of dict
        The spatial patterns of interference to project out (SSP), each as weights by channel name.
    """

    recording: Annotated[BoundedText, Field(min_length=1)]
    start: UnixSeconds | None
    id: BoundedText = ""
    sfreq: Annotated[float, Field(ge=1, le=100_000)]
    channels: Annotated[list[BoundedText], Field(min_length=1, max_length=MAX_CHANNELS)]
    types: list[BoundedText] | None = None
    units: list[BoundedText] | None = None
    positions: list[tuple[float, float] | None] | None = None
    bad: list[BoundedText] = []
    projectors: Annotated[list[dict[BoundedText, ProjectorWeight]], Field(max_length=MAX_PROJECTORS)] = []

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.start is None and not self.id:
            raise ValueError("start is null, so an id is required to identify the recording; set start or id")
        channel_count = len(self.channels)
        if self.sfreq * channel_count > MAX_VALUES_PER_SECOND:
            raise ValueError(
                f"sfreq × channels is {self.sfreq * channel_count:,.0f}, above the limit of "
                f"{MAX_VALUES_PER_SECOND:,}; decimate, or send fewer channels"
            )
        name, name_count = Counter(self.channels).most_common(1)[0]
        if name_count > 1:
            raise ValueError(f'{name_count} channels are named "{name}"; give each channel a unique name')
        for key in ("types", "units", "positions"):
            values = getattr(self, key)
            if values is not None and len(values) != channel_count:
                raise ValueError(f"{len(values)} {key} for {channel_count} channels; give one for each channel")
        return self


class EventMarker(ConfigSection):
    """An event at a sample number or at a Unix time. Without a `tag` it belongs to the latest `info`.

    A marker with a `bad_length` is no event: it marks that many samples as unusable.
    """

    code: StrictInt | BoundedText
    sample: Annotated[int, Field(ge=0, lt=2**48)] | None = None
    time: UnixSeconds | None = None
    tag: int | None = None
    bad_length: Annotated[int, Field(ge=1, lt=2**48)] | None = None

    @model_validator(mode="after")
    def _validate_position(self) -> Self:
        if (self.sample is None) == (self.time is None):
            raise ValueError("give either sample or time")
        return self


class SampleBlock(NamedTuple):
    """A parsed block. `values` is flat, because only the `info` with this `tag` gives the channel count."""

    tag: int
    first_sample: int
    is_last: bool
    values: np.ndarray


def compute_tag(info_payload: bytes) -> int:
    return zlib.crc32(info_payload)


def create_info(source: str, **fields: Any) -> RecordingInfo:
    """Return a validated `RecordingInfo`, or raise an `InputError` that names `source`."""
    try:
        return RecordingInfo(**fields)
    except ValidationError as error:
        raise InputError(f"{source}: {_format_first_error(error)}.") from None


def parse_info(payload: bytes) -> RecordingInfo:
    return _parse_json(RecordingInfo, "info", payload)


def parse_marker(payload: bytes) -> EventMarker:
    return _parse_json(EventMarker, "marker", payload)


def _parse_json(message_class: type[_JsonMessage], message_name: str, payload: bytes) -> _JsonMessage:
    if len(payload) > MAX_JSON_BYTES:
        raise InputError(f"the {message_name} has {len(payload):,} bytes; the limit is {MAX_JSON_BYTES:,}.")
    try:
        return message_class.model_validate_json(payload)
    except ValidationError as error:
        raise InputError(
            f"invalid {message_name}: {_format_first_error(error)}. See docs/reference/topics.md."
        ) from None


def _format_first_error(error: ValidationError) -> str:
    details = error.errors()[0]
    message = details["msg"].removeprefix("Value error, ").rstrip(".")
    return ": ".join([*map(str, details["loc"]), message])


def parse_block(payload: bytes) -> SampleBlock:
    if len(payload) < _BLOCK_HEADER.size or payload[:4] != _BLOCK_MAGIC:
        raise InputError(
            f"invalid block: a block starts with SOMB and a header of {_BLOCK_HEADER.size} bytes. "
            "See docs/reference/topics.md."
        )
    if len(payload) > MAX_BLOCK_BYTES:
        raise InputError(
            f"the block has {len(payload):,} bytes; the limit is {MAX_BLOCK_BYTES:,}. Send shorter blocks."
        )
    _, version, last_flag, tag, first_sample = _BLOCK_HEADER.unpack_from(payload)
    if version != BLOCK_VERSION:
        raise InputError(f"the block has version {version}; this somstream reads version {BLOCK_VERSION}.")
    data_size = len(payload) - _BLOCK_HEADER.size
    if data_size % 4:
        raise InputError(
            f"the block at sample {first_sample} is truncated: its {data_size} data bytes are not a multiple of 4, "
            "the size of a float32."
        )
    return SampleBlock(tag, first_sample, last_flag == 1, np.frombuffer(payload, "<f4", offset=_BLOCK_HEADER.size))


def get_block_samples(block: SampleBlock, info: RecordingInfo) -> np.ndarray:
    """Validate `block` against its `info`, and return its values with shape (sample_count, channel_count)."""
    channel_count = len(info.channels)
    if len(block.values) % channel_count:
        raise InputError(
            f"the block at sample {block.first_sample} has {len(block.values)} values, which is not a multiple of "
            f"the {channel_count} channels in its info. Send a new info when the channels change."
        )
    _validate_sample_number(block.first_sample, info)
    return block.values.reshape(-1, channel_count)


def get_marker_sample(marker: EventMarker, info: RecordingInfo) -> int:
    """Validate `marker` against its `info`, and return its sample number."""
    sample = marker.sample or 0
    if marker.time is not None:
        sample = round((marker.time - (info.start or 0)) * info.sfreq)
    _validate_sample_number(sample, info)
    return sample


def _validate_sample_number(sample: int, info: RecordingInfo) -> None:
    if not 0 <= sample <= MAX_RECORDING_S * info.sfreq:
        raise InputError(
            f"sample {sample} is not within a year after the start of {info.recording}. Count samples from 0 at the "
            "info's start. Both start and a marker's time are in Unix seconds."
        )


class MessageEncoder:
    """Encodes the messages of one recording.

    `time_offset_s` is added to each message's time, which controls the publishing rate. `trigger` is the trigger
    channel's index and mask. The mask is applied before the conversion to float32, in which a bit above the 24th would
    erase the lowest bits.
    """

    def __init__(
        self, stream_name: str, info: RecordingInfo, time_offset_s: float = 0.0, trigger: tuple[int, int] | None = None
    ) -> None:
        self._stream_name = stream_name
        self._sfreq = info.sfreq
        self._time_offset_s = time_offset_s
        self._trigger = trigger
        self._info_payload = info.model_dump_json(exclude_defaults=True).encode()
        self._tag = compute_tag(self._info_payload)

    def encode_info(self) -> OutgoingMessage:
        topic = build_topic(self._stream_name, "info")
        return OutgoingMessage(self._time_offset_s, topic, self._info_payload, retain=True)

    def encode_block(self, first_sample: int, samples: np.ndarray, *, is_last: bool = False) -> OutgoingMessage:
        """Encode `samples`, of shape (sample_count, channel_count)."""
        values = np.array(samples, "<f4")
        if self._trigger and len(values):
            trigger_index, trigger_mask = self._trigger
            values[:, trigger_index] = convert_to_unsigned(samples[:, trigger_index]) & trigger_mask
        header = _BLOCK_HEADER.pack(_BLOCK_MAGIC, BLOCK_VERSION, is_last, self._tag, first_sample)
        time_s = self._time_offset_s + (first_sample + len(samples)) / self._sfreq
        return OutgoingMessage(time_s, build_topic(self._stream_name, "in"), header + values.tobytes())

    def encode_end(self, sample_count: int) -> OutgoingMessage:
        """Encode an empty last block, which ends a recording of `sample_count` samples."""
        return self.encode_block(sample_count, np.empty(0), is_last=True)

    def encode_marker(self, sample: int, code: int | str, bad_length: int | None = None) -> OutgoingMessage:
        marker = EventMarker(code=str(code)[:MAX_TEXT_LENGTH], sample=sample, tag=self._tag, bad_length=bad_length)
        payload = marker.model_dump_json(exclude_none=True).encode()
        time_s = self._time_offset_s + sample / self._sfreq
        return OutgoingMessage(time_s, build_topic(self._stream_name, "markers"), payload)
