"""Decode MQTT messages to `Readings`.

Each payload is parsed as JSON and converted to flat records (`payload_formats`). The records of a whole batch are then
parsed as columns (`record_parser`). Batch boundaries do not affect the result, and no payload raises an exception.
"""

import json
from bisect import bisect_left, bisect_right
from collections import Counter
from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np
import orjson
from paho.mqtt.client import topic_matches_sub
from pydantic_core import from_json

from somstream.core.errors import InputError
from somstream.core.pipeline import MessageBatch, RejectedInput
from somstream.core.table import TIME_DTYPE
from somstream.core.time_units import MICROSECONDS_PER_SECOND
from somstream.core.topics import build_topic, decode_topic_level
from somstream.files.tables.cell_parsing import clean_name
from somstream.files.tables.timestamps import resolve_ambiguous_times
from somstream.water.batch import Readings
from somstream.water.config.input import STATION_LEVEL, WaterInputConfig
from somstream.water.input.json_encoder import MULTI_STATION_LEVEL
from somstream.water.input.record_parser import RecordParser
from somstream.water.input.validation import get_default_station
from somstream.water.payload_formats.records import InvalidRecord
from somstream.water.payload_formats.registry import NON_NATIVE_KEYS, create_converters, detect_format

MAX_PAYLOAD_BYTES = 16 * 2**20
MAX_READINGS = 100_000
MAX_CONTAINERS = 2**19

# orjson is the faster parser, but it allocates about 12 times the payload's size before it validates anything.
_MAX_ORJSON_BYTES = 2**20
_OVERSIZED_PAYLOAD_PREFIX_BYTES = 2**15  # The store retains no more of a rejected payload.
_MAX_REJECTION_SIZE_RATIO = 10
# An arrival time before 2020 comes from a host whose clock is not set.
_MIN_ARRIVAL_TIME_S = 1_577_836_800
_MAX_CLOCK_LEAD_US = 120 * MICROSECONDS_PER_SECOND


class JsonDecoder:
    """Decode the messages of one water stream."""

    def __init__(self, stream_name: str, config: WaterInputConfig) -> None:
        self._config = config
        self._native_topic_prefix = build_topic(stream_name, "in") + "/"
        self._default_station = get_default_station(stream_name, config)
        self._converters = create_converters(config.payload.format, config.payload.paths)
        self._record_parser = RecordParser(config)
        self._depth_variable = None if config.payload.depth else config.get_depth_variable()
        self._resolve_topic_cached = lru_cache(maxsize=65_536)(self._resolve_topic)

    def decode_messages(self, messages: MessageBatch) -> tuple[Readings, list[RejectedInput]]:
        """Return the valid readings in arrival order, and the rejected payloads, readings and values."""
        records, default_stations, message_indices = self._extract_records(messages)
        if not records:
            return Readings.from_columns(np.empty(0, TIME_DTYPE), [], np.empty((0, len(self._config.variables)))), []

        # An empty dict substitutes for each item that is not a record, so that row indices stay aligned.
        non_records = {}
        if set(map(type, records)) != {dict}:
            non_records = {row: _to_invalid_record(item) for row, item in enumerate(records) if type(item) is not dict}
            records = [{} if row in non_records else record for row, record in enumerate(records)]

        readings, ambiguous_shifts_us, errors, value_errors = self._record_parser.parse_records(
            records, default_stations
        )
        arrival_times_s = np.array(messages.received, float)[message_indices]
        readings.arrival_s = np.where(arrival_times_s > _MIN_ARRIVAL_TIME_S, arrival_times_s, np.nan)
        if ambiguous_shifts_us:
            _resolve_times_by_arrival(readings, ambiguous_shifts_us, message_indices, messages)
        if not self._config.station_override:
            errors = self._find_foreign_stations(readings, default_stations, message_indices, messages) | errors
        if not errors and not value_errors:
            return readings, []
        invalid_records = {row: InvalidRecord(reason, records[row]) for row, reason in errors.items()} | non_records
        is_valid = np.ones(len(readings), bool)
        is_valid[list(invalid_records)] = False
        partial_records = {
            row: InvalidRecord(f"one value only; the others are stored. {reason}", records[row])
            for row, reason in value_errors.items()
        }
        return readings.select_rows(is_valid), _create_rejections(
            partial_records | invalid_records, message_indices, messages
        )

    def get_topic_station(self, topic: str) -> str:
        """Return the station of a reading on `topic` that names none."""
        return self._resolve_topic_cached(topic)[0]

    def _find_foreign_stations(
        self, readings: Readings, default_stations: list[str], message_indices: list[int], messages: MessageBatch
    ) -> dict[int, str]:
        """Return an error for each row whose station differs from the one that its topic is reserved for."""
        return {
            row: f'the topic is that of station "{default_stations[row]}", and the payload names "{station}". '
            f"Publish on that station's topic or on in/{MULTI_STATION_LEVEL}, or set station_override = true"
            for row, station in enumerate(readings.station.tolist())
            if station != default_stations[row] and self._is_station_topic(messages.topics[message_indices[row]])
        }

    def _is_station_topic(self, topic: str) -> bool:
        if f"{topic}/".startswith(self._native_topic_prefix):
            return topic[len(self._native_topic_prefix) :] not in ("", MULTI_STATION_LEVEL)
        return any(
            STATION_LEVEL in pattern and topic_matches_sub(pattern.replace(STATION_LEVEL, "+"), topic)
            for pattern in self._config.payload.topic_patterns
        )

    def _extract_records(self, messages: MessageBatch) -> tuple[list[Any], list[str], list[int]]:
        """Return the records of all messages, with each record's default station and message index."""
        records: list[Any] = []
        default_stations: list[str] = []
        message_indices: list[int] = []
        resolve_topic = self._resolve_topic_cached
        for index, (topic, payload) in enumerate(zip(messages.topics, messages.payloads, strict=True)):
            station, format_name = resolve_topic(topic)
            try:
                document = _parse_json(payload)
                if format_name is None and type(document) is dict and "time" in document:
                    # The fast path for one native reading: `detect_format`, inlined.
                    for key in NON_NATIVE_KEYS:
                        if key in document:
                            break
                    else:
                        records.append(document)
                        default_stations.append(station)
                        message_indices.append(index)
                        continue
                message_records = self._convert_document(document, format_name, messages.received[index])
            except InputError as error:
                message_records = [InvalidRecord(str(error), None)]
            records += message_records
            default_stations += repeat(station, len(message_records))
            message_indices += repeat(index, len(message_records))
        return records, default_stations, message_indices

    def _convert_document(self, document: Any, format_name: str | None, arrival_time_s: float) -> list[Any]:
        """Return the records of one parsed payload. If `format_name` is None, the format is detected."""
        records = document if type(document) is list else [document]
        _check_record_count(records)
        if format_name is None and records and type(records[0]) is dict:
            format_name = detect_format(records[0])
        if format_name:
            records = self._converters[format_name](document, arrival_time_s)
            _check_record_count(records)
            if self._depth_variable:
                records = [_rename_depth_key(record, self._depth_variable) for record in records]
        if not records:
            raise InputError("the payload holds no reading")
        return records

    def _resolve_topic(self, topic: str) -> tuple[str, str | None]:
        """Return the default station of `topic`, and its configured format, which is None for `in/<station>`."""
        if f"{topic}/".startswith(self._native_topic_prefix):
            station = clean_name(decode_topic_level(topic[len(self._native_topic_prefix) :]))
            return station or self._default_station, None
        return self._get_custom_topic_station(topic), self._config.payload.format

    def _get_custom_topic_station(self, topic: str) -> str:
        levels = topic.split("/")
        for pattern in self._config.payload.topic_patterns:
            level_pairs = list(zip(pattern.split("/"), levels, strict=False))
            if not all(pattern_level in (level, "+", "#", STATION_LEVEL) for pattern_level, level in level_pairs):
                continue
            if STATION_LEVEL not in pattern and self._config.station:
                break
            # Without `{station}` or a configured station, only the first wildcard distinguishes the senders.
            for wildcard in (STATION_LEVEL, "+"):
                for pattern_level, level in level_pairs:
                    if pattern_level == wildcard:
                        return clean_name(level)
            if pattern.endswith("#"):
                return clean_name("/".join(levels[len(level_pairs) - 1 :]))
            break
        return self._default_station


def _parse_json(payload: bytes) -> Any:
    if len(payload) <= _MAX_ORJSON_BYTES:
        try:
            return orjson.loads(payload)
        except ValueError:
            pass
    elif len(payload) > MAX_PAYLOAD_BYTES:
        raise InputError(f"the payload is over {MAX_PAYLOAD_BYTES >> 20} MiB. Split it into several messages")
    elif payload.count(b"{") + payload.count(b"[") > MAX_CONTAINERS:
        raise InputError(f"the payload holds over {MAX_CONTAINERS:,} objects and lists. Split it into several messages")
    try:
        # Unlike orjson, this accepts an unquoted NaN for a failed measurement, and Windows tools' byte-order mark.
        return from_json(payload.decode(json.detect_encoding(payload)), allow_inf_nan=True)
    except ValueError as error:
        raise InputError(f"the payload is not JSON: {error}" if payload else "the payload is empty") from None


def _check_record_count(records: list[Any]) -> None:
    if len(records) > MAX_READINGS:
        raise InputError(f"the payload holds over {MAX_READINGS:,} readings. Split it into several messages")


def _rename_depth_key(record: Any, depth_variable: str) -> Any:
    """Assign a vendor record's `depth` to the variable that reads it, so that it is not taken as the nominal depth."""
    if type(record) is not dict:
        return record
    return {depth_variable if key.lower() == "depth" else key: value for key, value in record.items()}


def _to_invalid_record(item: Any) -> InvalidRecord:
    if type(item) is InvalidRecord:
        return item
    return InvalidRecord('a reading must be an object, like {"time": "2026-07-01T12:00:00Z", "chl": 3.1}', item)


def _resolve_times_by_arrival(
    readings: Readings, ambiguous_shifts_us: dict[int, int], message_indices: list[int], messages: MessageBatch
) -> None:
    """Move an ambiguous local time to its second occurrence, in place, if the reading arrived at about that time.

    Backfilled readings are resolved by their order within their message.
    """
    times_us = readings.time.view(np.int64)
    backfilled_shifts_us = {}
    for row, shift_us in ambiguous_shifts_us.items():
        arrival_time_us = messages.received[message_indices[row]] * MICROSECONDS_PER_SECOND
        delay_us = arrival_time_us - (times_us[row] + shift_us)
        if -_MAX_CLOCK_LEAD_US <= delay_us < shift_us / 2:
            times_us[row] += shift_us
        else:
            backfilled_shifts_us[row] = shift_us
    resolve_ambiguous_times(
        times_us, backfilled_shifts_us, lambda row: (message_indices[row], *readings.get_series_key(row))
    )


def _create_rejections(
    invalid_records: dict[int, InvalidRecord], message_indices: list[int], messages: MessageBatch
) -> list[RejectedInput]:
    """Return one rejection per invalid record.

    A record from a list is stored individually. Once a message's stored records exceed `_MAX_REJECTION_SIZE_RATIO`
    times its size, the whole payload is stored once, and further rejections of that message store no content.
    """
    rejections = []
    stored_byte_counts: Counter[int] = Counter()
    for row, (reason, content) in sorted(invalid_records.items()):
        message_index = message_indices[row]
        first_row = bisect_left(message_indices, message_index)
        record_count = bisect_right(message_indices, message_index) - first_row
        payload = messages.payloads[message_index]
        stored_content = payload
        if len(payload) > MAX_PAYLOAD_BYTES:
            stored_content = payload[:_OVERSIZED_PAYLOAD_PREFIX_BYTES]
        elif record_count > 1:
            reason = f"reading {row - first_row + 1} of {record_count}: {reason}"
            max_byte_count = _MAX_REJECTION_SIZE_RATIO * len(payload)
            if stored_byte_counts[message_index] > max_byte_count:
                stored_content = b""
            else:
                record_json = _serialize_record(content)
                stored_byte_counts[message_index] += len(record_json)
                stored_content = record_json if stored_byte_counts[message_index] <= max_byte_count else payload
        rejections.append(RejectedInput(messages.topics[message_index], reason, stored_content))
    return rejections


def _serialize_record(content: Any) -> bytes:
    try:
        return json.dumps(content, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
    except RecursionError:
        return b"(nested too deeply to serialize)"
