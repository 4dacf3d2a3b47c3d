"""Encode input that was rejected before it reached a pipeline as a message, so that it is journaled like any other."""

from collections.abc import Sequence

from pydantic import ConfigDict, TypeAdapter, ValidationError

from somstream.runtime.storage.journal import MAX_PAYLOAD_BYTES

# The source, reason and raw bytes of a `RejectedInput`, which cannot be imported without NumPy.
RejectionFields = tuple[str, str, bytes]

_OVERSIZE_PREFIX_BYTES = 1024
_REJECTIONS_ADAPTER = TypeAdapter(
    Sequence[RejectionFields], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", defer_build=True)
)


def encode_rejections(rejections: Sequence[RejectionFields]) -> bytes:
    return _REJECTIONS_ADAPTER.dump_json([(source, reason, raw) for source, reason, raw in rejections])


def encode_oversize_rejection(topic: str, size_bytes: int, payload_prefix: bytes) -> bytes:
    """Encode the rejection of a message that exceeds `MAX_PAYLOAD_BYTES`."""
    reason = f"{size_bytes:,} bytes is past the limit of {MAX_PAYLOAD_BYTES:,} for a message. Send less at once"
    return encode_rejections([(topic, reason, payload_prefix[:_OVERSIZE_PREFIX_BYTES])])


def decode_rejections(topic: str, payload: bytes) -> Sequence[RejectionFields]:
    """Decode `payload`. A malformed payload is itself returned as a rejection."""
    try:
        return _REJECTIONS_ADAPTER.validate_json(payload)
    except ValidationError:
        return [(topic, "this topic takes a JSON list of [source, reason, raw bytes in base64]", payload)]
