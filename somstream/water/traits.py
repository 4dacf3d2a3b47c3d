"""The `StreamTraits` of water. The supervising process loads this module, so heavy imports are deferred."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from somstream.core.stream_type import RollupColumns, RowSelector, StationReader, StreamTraits
from somstream.water.config.stream import WaterConfig

if TYPE_CHECKING:
    import numpy as np

    from somstream.core.pipeline import HistoryReader, MessageBatch, OutgoingMessage

# Equal to `quality.flags.FLAG_FAIL`, which cannot be imported without NumPy.
_FLAG_FAIL = 4
# Likewise equal to `revisions.series_states.SNAPSHOT_TABLE`.
_SNAPSHOT_TABLE = "_series_states"


def _create_station_reader(stream_name: str, config: WaterConfig) -> StationReader:
    from somstream.core.pipeline import MessageBatch
    from somstream.water.input.json_decoder import JsonDecoder

    decoder = JsonDecoder(stream_name, config)

    def read_stations(topic: str, payload: bytes) -> set[str]:
        # The payload is decoded because it may name a station other than the topic's.
        readings, _ = decoder.decode_messages(MessageBatch([topic], [payload], [time.time()]))
        return set(readings.station) or {decoder.get_topic_station(topic)}

    return read_stations


def _extract_input(
    stream_name: str, config: WaterConfig, messages: "MessageBatch", select_rows: RowSelector
) -> list["OutgoingMessage"]:
    from somstream.water.input.json_decoder import JsonDecoder
    from somstream.water.input.json_encoder import encode_readings

    readings, _ = JsonDecoder(stream_name, config).decode_messages(messages)
    keys = {"time": readings.time, "station": readings.station, "depth": readings.depth}
    readings = readings.select_rows(select_rows(keys))
    # Like the rows of a file, these say nothing about their station's clock or upload delay.
    readings.delivery[readings.delivery == ""] = "journal"
    return list(encode_readings(stream_name, config, readings, one_per_message=False))


def _export_field(
    pipeline: Any, history: "HistoryReader", path: Path, variable: str | None, field_time: "np.datetime64 | None"
) -> None:
    from somstream.water.fields.export import export_field

    export_field(pipeline, history, path, variable, field_time)


def _read_series(config: WaterConfig, store: Any, query: Any) -> dict[str, Any]:
    from somstream.water.history.query import answer_series_query

    return answer_series_query(config, store, query)


TRAITS = StreamTraits(
    rollup_columns=RollupColumns(
        group_columns=("station", "depth"),
        class_column="state",
        flag_suffix="_flag",
        failed_flag=_FLAG_FAIL,
        snapshot_table=_SNAPSHOT_TABLE,
    ),
    create_station_reader=_create_station_reader,
    export_field=_export_field,
    read_series=_read_series,
    extract_input=_extract_input,
    batch_interval_s=0.010,
)
