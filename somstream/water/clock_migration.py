"""The checkpoint migration that replaces the clocks of the rules and of the fields with one stream clock.

It describes past formats, so it imports no current record definition.
"""

from typing import Any

import numpy as np

from somstream.core.checkpoint import CheckpointState, create_state_record, encode_records

_DAY_S = 86_400.0


def add_stream_clock(state: CheckpointState) -> CheckpointState:
    """Start the stream clock from the stored watermarks, and give the new state of other stages its initial values."""
    tracker = state["event_time_tracker"]
    stream = _decode_records(tracker["stream_state"])[0]
    station_values = state["station_values"]
    no_data_rule = state["no_data_rule"]
    jump_fields = ("time_before_jump_s", "time_after_jump_s", "readings_since_jump", "unconfirmed_lead_s")
    clock_error_state = create_state_record(
        is_firing=False,
        is_oxygen_firing=False,
        reading_count=0,
        start_time_s=np.nan,
        elapsed_s=0.0,
        last_age_s=np.nan,
        last_time_s=np.nan,
        last_arrival_s=np.nan,
    )
    stream_state = create_state_record(
        watermark_s=float(stream["watermark_s"]),
        age_s=float(stream["age_s"]),
        confirmed_time_s=-np.inf,
        high_frequency_time_s=-np.inf,
        agreeing_row_count=0,
        dissenting_rows_until_vote=0,
    )
    watermark_us = float(np.rint(stream["watermark_s"] * 1e6)) if stream["watermark_s"] > -np.inf else np.nan
    return state | {
        "event_time_tracker": {"series_states": _update_table(tracker["series_states"], *jump_fields)},
        "series_registry": state["series_registry"] | {"lettered_stations": []},
        "stream_clock": {
            "station_states": _build_station_clocks(state["series_registry"]["stations"], tracker, stream),
            "stream_state": encode_records(stream_state),
        },
        "clock_rule": {"station_states": {"columns": [""], "rows": encode_records(clock_error_state[:0, np.newaxis])}},
        "value_checker": state["value_checker"]
        | {"sensor_states": _update_table(state["value_checker"]["sensor_states"], resolution=np.inf)},
        "no_data_rule": {
            "series_states": _update_table(no_data_rule["series_states"], is_muted=False, unconfirmed_time_s=np.nan),
            "sensor_states": _update_table(no_data_rule["sensor_states"], is_muted=False),
        },
        "station_values": station_values
        | {
            "station_states": _update_table(
                station_values["station_states"],
                "last_interval_us",
                "run_start_us",
                "arrival_number",
                upload_delay_us=0.0,
            ),
            "sampling_state": _update_fields(
                station_values["sampling_state"],
                "arrival_count",
                "last_time_us",
                watermark_us=watermark_us,
                last_sample_period=np.nan,
                last_check_time_us=np.nan,
            ),
        },
    }


def _build_station_clocks(stations: list[str], tracker: CheckpointState, stream: Any) -> CheckpointState:
    """Return each station's clock, at the newest time of its series, in the row of its first series."""
    initial_record = create_state_record(
        time_s=-np.inf,
        offset_s=0.0,
        time_before_jump_s=-np.inf,
        readings_since_jump=0,
        vote_time_s=-np.inf,
        expiry_age_s=-np.inf,
        age_s=float(stream["age_s"]),
        agreeing_row_count=0,
        arrival_s=np.nan,
        upload_delay_1_s=np.nan,
        upload_delay_2_s=np.nan,
        upload_delay_3_s=np.nan,
    )
    clocks = np.tile(initial_record, len(stations))
    station_ids: dict[str, int] = {}
    for index, (station, series) in enumerate(
        zip(stations, _decode_records(tracker["series_states"]["rows"])[:, 0], strict=True)
    ):
        clock = clocks[station_ids.setdefault(station, index)]
        if series["watermark_s"] > clock["time_s"]:
            clock["time_s"] = series["watermark_s"]
            clock["vote_time_s"] = series["watermark_s"]
            clock["offset_s"] = series["unconfirmed_lead_s"]
            if series["watermark_s"] > stream["watermark_s"] - _DAY_S:
                clock["expiry_age_s"] = stream["age_s"] + _DAY_S
    return {"columns": [""], "rows": encode_records(clocks[:, np.newaxis])}


def _decode_records(records: CheckpointState) -> np.ndarray:
    return records["data"].view([tuple(field) for field in records["fields"]])


def _update_fields(records: CheckpointState, *removed_names: str, **added_values: float) -> CheckpointState:
    stored = _decode_records(records)
    retained_fields = [field for field in stored.dtype.descr if field[0] not in removed_names]
    changed = np.empty(stored.shape, retained_fields + [(name, type(value)) for name, value in added_values.items()])
    for name in changed.dtype.names or ():
        changed[name] = added_values[name] if name in added_values else stored[name]
    return encode_records(changed)


def _update_table(table: CheckpointState, *removed_names: str, **added_values: float) -> CheckpointState:
    return table | {"rows": _update_fields(table["rows"], *removed_names, **added_values)}
