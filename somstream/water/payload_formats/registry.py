"""The supported payload formats.

To add a format, add one entry to `PAYLOAD_FORMATS`. Config validation, subscriptions and format detection all read it.
For payloads like `{"acme_id": "b1", "ts": 1782907200, "sensors": {"chl": 3.1}}`, the entry is:

    "acme": PayloadFormat(
        convert=JsonPathMapping(station="acme_id", time="ts", values="sensors"),
        marker_keys=("acme_id",),
        default_topic="acme/+/up",
    ),

Where fixed paths cannot describe a payload, pass a function as `convert`; `csijson` is a short example.
`tests/water/input/test_json_decoder.py` needs an example payload of each format.
"""

from dataclasses import replace
from typing import Any, NamedTuple

from somstream.water.payload_formats.csijson import convert_csijson
from somstream.water.payload_formats.json_paths import JsonPathMapping
from somstream.water.payload_formats.records import PayloadConverter
from somstream.water.payload_formats.senml import convert_senml


class PayloadFormat(NamedTuple):
    """One value of the `payload.format` config key.

    Attributes
    ----------
    convert : PayloadConverter
        Converts a parsed payload to flat records. The config may override the paths of a `JsonPathMapping`.
    marker_keys : tuple of str
        Top-level keys of the payload, or of its first item, that identify this format on `in/<station>`.
    default_topic : str or None
        The topic filter to subscribe to if the config sets no `payload.topic`.
    has_time_key : bool
        Whether the payload has a top-level `time` key, which otherwise identifies the native format.
    """

    convert: PayloadConverter
    marker_keys: tuple[str, ...] = ()
    default_topic: str | None = None
    has_time_key: bool = False


_TTS_VALUES = "uplink_message.decoded_payload"
_TTS_LOCATION = "uplink_message.locations.user"

PAYLOAD_FORMATS = {
    "json": PayloadFormat(convert=JsonPathMapping()),
    "tts": PayloadFormat(  # The Things Stack
        convert=JsonPathMapping(
            values=_TTS_VALUES,
            time="received_at|uplink_message.received_at",
            station="end_device_ids.device_id",
            lat=f"{_TTS_VALUES}.lat|{_TTS_VALUES}.latitude|{_TTS_LOCATION}.latitude",
            lon=f"{_TTS_VALUES}.lon|{_TTS_VALUES}.longitude|{_TTS_LOCATION}.longitude",
        ),
        marker_keys=("end_device_ids",),
        default_topic="v3/+/devices/+/up",
    ),
    "chirpstack": PayloadFormat(
        convert=JsonPathMapping(
            values="object",
            time="time",
            station="deviceInfo.devEui",
            lat="object.lat|object.latitude",
            lon="object.lon|object.longitude",
        ),
        marker_keys=("deviceInfo",),
        default_topic="application/+/device/+/event/up",
        has_time_key=True,
    ),
    "senml": PayloadFormat(convert=convert_senml, marker_keys=("bn", "n")),
    "campbell": PayloadFormat(
        convert=convert_csijson, marker_keys=("head", "properties", "Properties"), default_topic="cs/v1/data/#"
    ),
}

# An object that has a `time` key and none of these keys is in the native format.
NON_NATIVE_KEYS = tuple(key for entry in PAYLOAD_FORMATS.values() if entry.has_time_key for key in entry.marker_keys)


def create_converters(configured_format: str, path_overrides: dict[str, str]) -> dict[str, PayloadConverter]:
    """Return the converter of every format by name, with `path_overrides` applied to `configured_format`."""
    converters = {name: payload_format.convert for name, payload_format in PAYLOAD_FORMATS.items()}
    converter = converters[configured_format]
    if isinstance(converter, JsonPathMapping):
        converters[configured_format] = replace(converter, **path_overrides)
    return converters


def detect_format(first_object: dict[str, Any]) -> str | None:
    """Return the format of a payload on `in/<station>` from its first object, or None for the native format."""
    keys = first_object.keys()
    if "time" in keys and keys.isdisjoint(NON_NATIVE_KEYS):
        return None
    for name, payload_format in PAYLOAD_FORMATS.items():
        if not keys.isdisjoint(payload_format.marker_keys):
            return name
    return None
