"""Read the channels and projectors of a FIF header in memory.

MNE reads only big-endian files, but a Neuromag scanner's real-time interface sends its header little-endian.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from somstream.files.recordings import UNITS_BY_TYPE, project_sensor_positions

# Tag kinds and constants, from the FIF dictionary.
_FILE_ID_TAG = 100
_BLOCK_END_TAG = 105
_CHANNEL_INFO_TAG = 203
_PROJECTOR_VECTORS_TAG = 3415
_PROJECTOR_CHANNELS_TAG = 3417
_MEG_CHANNEL_KIND = 1
_TESLA_PER_METER_UNIT = 201
_TYPES_BY_CHANNEL_KIND = {1: "mag", 2: "eeg", 3: "stim", 202: "eog", 301: "ref_meg", 302: "emg", 402: "ecg"}
_TAG_HEADER_BYTES = 16


class FifHeader(NamedTuple):
    """The fields are those of a stream's `info` message."""

    channels: list[str]
    types: list[str]
    units: list[str]
    positions: list[tuple[float, float] | None]
    projectors: list[dict[str, float]]


def parse_fif_header(content: bytes) -> FifHeader:
    """Parse a FIF file of either byte order. Raise `ValueError` or `struct.error` if it is corrupt."""
    byte_order = "<" if content[:4] == struct.pack("<i", _FILE_ID_TAG) else ">"
    channels = []
    types = []
    locations = []
    projectors = []
    projector_tags: dict[int, bytes] = {}
    for tag_kind, data in _iter_tags(content, byte_order):
        if tag_kind == _CHANNEL_INFO_TAG:
            channel_kind, *location, unit, name = struct.unpack(f"{byte_order}8xi12x3f36xi4x16s", data)
            is_gradiometer = channel_kind == _MEG_CHANNEL_KIND and unit == _TESLA_PER_METER_UNIT
            channels.append(name.partition(b"\0")[0].decode("latin-1"))
            types.append("grad" if is_gradiometer else _TYPES_BY_CHANNEL_KIND.get(channel_kind, "misc"))
            locations.append(location)
        elif tag_kind in (_PROJECTOR_VECTORS_TAG, _PROJECTOR_CHANNELS_TAG):
            projector_tags[tag_kind] = data
        elif tag_kind == _BLOCK_END_TAG and len(projector_tags) == 2:
            projectors += _parse_projectors(projector_tags, byte_order)
            projector_tags = {}
    if not channels:
        raise ValueError("it describes no channel")
    units = [UNITS_BY_TYPE.get(channel_type, "") for channel_type in types]
    return FifHeader(channels, types, units, project_sensor_positions(np.nan_to_num(locations)), projectors)


def _iter_tags(content: bytes, byte_order: str) -> Iterator[tuple[int, bytes]]:
    """Yield the kind and data of each tag, in file order."""
    offset = 0
    while offset + _TAG_HEADER_BYTES <= len(content):
        tag_kind, size = struct.unpack_from(f"{byte_order}i4xI", content, offset)
        offset += _TAG_HEADER_BYTES + size
        if offset > len(content):
            raise ValueError(f"a tag of kind {tag_kind} ends at byte {offset:,} of {len(content):,}")
        yield tag_kind, content[offset - size : offset]


def _parse_projectors(tags: dict[int, bytes], byte_order: str) -> list[dict[str, float]]:
    names = tags[_PROJECTOR_CHANNELS_TAG].rstrip(b"\0").decode("latin-1").split(":")
    # A matrix ends with three integers: its two dimensions, and their count.
    vectors = np.frombuffer(tags[_PROJECTOR_VECTORS_TAG][:-12], f"{byte_order}f4").reshape(-1, len(names))
    return [dict(zip(names, vector, strict=True)) for vector in vectors.tolist()]
