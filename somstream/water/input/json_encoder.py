"""Encode `Readings` as MQTT messages that `JsonDecoder` decodes to identical readings, in the same order.

Messages always use the native format on `in/`, which every stream accepts. A vendor format could not carry depths and
non-detects, and other subscribers to a vendor's topics would mistake archived data for live devices.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson

from somstream.core.pipeline import OutgoingMessage
from somstream.core.time_units import MICROSECONDS_PER_SECOND
from somstream.core.topics import build_topic, encode_topic_level
from somstream.water.batch import Readings
from somstream.water.config.input import WaterInputConfig

_READINGS_PER_MESSAGE = 250
MULTI_STATION_LEVEL = "batch"


def encode_readings(
    stream_name: str, config: WaterInputConfig, readings: Readings, one_per_message: bool
) -> Iterator[OutgoingMessage]:
    """Yield `readings` as lists of up to 250 records, or with `one_per_message` as single records."""
    for start in range(0, len(readings), _READINGS_PER_MESSAGE):
        chunk = readings.select_rows(slice(start, start + _READINGS_PER_MESSAGE))
        records = _create_records(config, chunk)
        times_s = (chunk.time.view(np.int64) / MICROSECONDS_PER_SECOND).tolist()
        if one_per_message:
            for time_s, record in zip(times_s, records, strict=True):
                topic = build_topic(stream_name, "in", encode_topic_level(record["station"]))
                yield OutgoingMessage(time_s, topic, orjson.dumps(record))
        else:
            stations = set(chunk.station.tolist())
            level = encode_topic_level(stations.pop()) if len(stations) == 1 else MULTI_STATION_LEVEL
            yield OutgoingMessage(times_s[0], build_topic(stream_name, "in", level), orjson.dumps(records))


def _create_records(config: WaterInputConfig, readings: Readings) -> list[dict[str, Any]]:
    has_subsecond_times = (readings.time.view(np.int64) % MICROSECONDS_PER_SECOND).any()
    times = np.datetime_as_string(readings.time, unit="us" if has_subsecond_times else "s", timezone="UTC").tolist()
    stations = readings.station.tolist()
    records = [{"time": time, "station": station} for time, station in zip(times, stations, strict=True)]

    def add_column(key: str, column: np.ndarray, is_present: np.ndarray) -> None:
        for row, value in zip(np.flatnonzero(is_present).tolist(), column[is_present].tolist(), strict=True):
            records[row][key] = value

    add_column("date_only", readings.date_only, readings.date_only)
    add_column("delivery", readings.delivery, readings.delivery != "")
    add_column("correction", readings.correction == 1, readings.correction == 1)
    add_column("correction", readings.correction, readings.correction > 1)
    add_column("replicate", readings.replicate, readings.replicate != "")
    for key, column in (("depth", readings.depth), ("lat", readings.lat), ("lon", readings.lon)):
        add_column(key, column, ~np.isnan(column))
    for variable, values, is_below_limit in zip(config.variables, readings.values.T, readings.below.T, strict=True):
        add_column(variable, values, ~np.isnan(values))
        for row in np.flatnonzero(is_below_limit).tolist():
            records[row][variable] = f"<{values[row]}"
    for variable, flags in zip(config.variables, readings.provider_flags.T, strict=True):
        add_column(f"{variable}_flag", flags, flags != 0)
    return records
