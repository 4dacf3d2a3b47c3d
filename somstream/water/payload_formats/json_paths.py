"""Convert payloads whose fields are at fixed JSON paths."""

from dataclasses import dataclass
from typing import Any

from somstream.core.errors import InputError
from somstream.water.payload_formats.records import InvalidRecord

ARRIVAL_TIME_PATH = "@arrival"

_RECORD_KEYS = ("time", "station", "replicate", "depth", "lat", "lon")
_REQUIRED_KEYS = ("time", "station")


@dataclass(frozen=True)
class JsonPathMapping:
    """A `PayloadConverter` that is defined by dotted paths.

    `readings` is the path of the list of readings in the payload, and `values` is the path of the object of values in
    a reading. Every other path is looked up in the reading and then in the payload, and may list alternatives, as in
    `a|b`. The path `@arrival` yields the arrival time.
    """

    readings: str | None = None
    values: str | None = None
    time: str | None = None
    station: str | None = None
    replicate: str | None = None
    depth: str | None = None
    lat: str | None = None
    lon: str | None = None

    def __call__(self, document: Any, arrival_time_s: float) -> list[Any]:
        readings = get_by_path(document, self.readings) if self.readings else document
        if readings is None:
            raise InputError(f'the payload has no value at "{self.readings}". Check payload.readings')
        if type(readings) is not list:
            readings = [readings]
        return [self._convert_reading(reading, document, arrival_time_s) for reading in readings]

    def _convert_reading(self, reading: Any, document: Any, arrival_time_s: float) -> dict[str, Any] | InvalidRecord:
        values = get_by_path(reading, self.values) if self.values else reading
        if type(values) is not dict:
            hint = f' at "{self.values}". Check that the sender decodes its sensor data' if self.values else ""
            return InvalidRecord(f"expected an object of values{hint}", reading)
        record = dict(values)
        for key in _RECORD_KEYS:
            if paths := getattr(self, key):
                value = arrival_time_s if paths == ARRIVAL_TIME_PATH else _get_first_value(paths, reading, document)
                if value is None and key in _REQUIRED_KEYS:
                    return InvalidRecord(f'{key}: the payload has no value at "{paths}"', reading)
                record[key] = value
        return record


def get_by_path(node: Any, path: str) -> Any:
    """Return the value at a path like `sensors.0.chl`, or None. A top-level key may itself contain periods."""
    if type(node) is dict and path in node:
        return node[path]
    for key in path.split("."):
        if type(node) is list and key.isdecimal() and int(key) < len(node):
            node = node[int(key)]
        elif type(node) is dict:
            node = node.get(key)
        else:
            return None
    return node


def _get_first_value(paths: str, reading: Any, document: Any) -> Any:
    for path in paths.split("|"):
        for root in (reading, document):
            if (value := get_by_path(root, path)) is not None:
                return value
    return None
