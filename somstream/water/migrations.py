"""Migrations of water checkpoints. `MIGRATIONS[i]` converts format version `i + 1` to version `i + 2`.

To change a stored key or a record field, append a migration. Never edit an existing one, and never import the current
record definitions here: a migration describes a past format.

Version 1 stored records as unnamed bytes, and some state as tuples and as columns of float arrays. The `_V1_*` layouts
give their frozen order and types, under the field names of version 2.
"""

from typing import Any

import numpy as np

from somstream.core.checkpoint import CheckpointState, Migration, encode_records
from somstream.water.clock_migration import add_stream_clock

_FLOAT = "<f8"
_INT = "<i8"
_BOOL = "|b1"
_Layout = dict[str, str]

_V1_INTERVAL_ESTIMATE = {
    "typical_interval_s": _FLOAT,
    "interval_count": _INT,
    "steady_interval_s": _FLOAT,
    "previous_interval_s": _FLOAT,
    "pause_s": _FLOAT,
    "run_duration_s": _FLOAT,
    "max_burst_duration_s": _FLOAT,
}
_V1_PARTITION = {"max_time_s": _FLOAT}
_V1_SERIES_TIME = {
    "watermark_s": _FLOAT,
    "time_before_jump_s": _FLOAT,
    "time_after_jump_s": _FLOAT,
    "readings_since_jump": _INT,
    "unconfirmed_lead_s": _FLOAT,
    **_V1_INTERVAL_ESTIMATE,
}
_V1_STREAM_TIME = {
    "watermark_s": _FLOAT,
    "age_s": _FLOAT,
    "max_time_s": _FLOAT,
    "leading_station_id": _INT,
    "has_multiple_stations": _BOOL,
    "wall_time_s": _FLOAT,
}
_V1_SONDE = {
    "is_out_of_water": _BOOL,
    "salinity": _FLOAT,
    "salinity_time_s": _FLOAT,
    "depth_m": _FLOAT,
    "depth_time_s": _FLOAT,
    "typical_depth_interval_s": _FLOAT,
    "typical_depth_change_m": _FLOAT,
    "depth_change_count": _INT,
    "is_moved": _BOOL,
    "move_time_s": _FLOAT,
    "depth_before_move_m": _FLOAT,
    "move_distance_m": _FLOAT,
    "lat": _FLOAT,
    "lon": _FLOAT,
}
_V1_QC_SENSOR = {
    "last_time_s": _FLOAT,
    "last_value": _FLOAT,
    "baseline": _FLOAT,
    "flat_start_s": _FLOAT,
    "flat_count": _INT,
    "flat_min": _FLOAT,
    "flat_max": _FLOAT,
}
_V1_SCALER_PARAMETERS = {
    "log_floor": _FLOAT,
    "center": _FLOAT,
    "spread": _FLOAT,
    "min_value": _FLOAT,
    "is_lower_worse": _BOOL,
}
_V1_TRAINING_SLOT = {"buffered_value": _FLOAT, "time_s": _FLOAT, "is_present": _BOOL, "is_expected": _BOOL}
_V1_HEALTH_SUMS = {
    "total_count": _INT,
    "reading_count": _INT,
    "distance_sum": _FLOAT,
    "novelty_sum": _FLOAT,
    "measured_count": _INT,
    "agreement_count": _INT,
}
_V1_RULE = {
    "is_firing": _BOOL,
    "pending_since_s": _FLOAT,
    "previous_pending_since_s": _FLOAT,
    "last_exceeded_time_s": _FLOAT,
    "last_time_s": _FLOAT,
    **_V1_INTERVAL_ESTIMATE,
}
_V1_RULE_LAST_VALUE = {"value": _FLOAT, "time_s": _FLOAT, "is_from_partial_reading": _BOOL}
_V1_NO_DATA_SERIES = {
    "is_firing": _BOOL,
    "last_time_s": _FLOAT,
    "arrival_watermark_s": _FLOAT,
    "first_tick_time_s": _FLOAT,
    "timeout_s": _FLOAT,
    **_V1_INTERVAL_ESTIMATE,
}
_V1_NO_DATA_SENSOR = {
    "is_firing": _BOOL,
    "last_time_s": _FLOAT,
    "missing_duration_s": _FLOAT,
    "failure_count": _INT,
    **_V1_INTERVAL_ESTIMATE,
}
_V1_LATEST_RESULT = {"time_s": _FLOAT, "neuron": _INT, "trophic_class": _INT, "map_class": _INT}
_V1_LATEST_VALUE = {"value": _FLOAT, "flag": _INT}
_V1_WINNER = {"time_s": _FLOAT, "series_index": _INT, "neuron": _INT}

# These three were the last axis of float arrays.
_V1_STATION = {
    "lon": _FLOAT,
    "lat": _FLOAT,
    "unconfirmed_lon": _FLOAT,
    "unconfirmed_lat": _FLOAT,
    "last_time_us": _FLOAT,
    "last_interval_us": _FLOAT,
    "run_start_us": _FLOAT,
    "arrival_number": _FLOAT,
    "sample_number": _FLOAT,
}
_V1_STATION_VALUE = {
    "value": _FLOAT,
    "time_us": _FLOAT,
    "depth_m": _FLOAT,
    "interval_1_us": _FLOAT,
    "interval_2_us": _FLOAT,
    "interval_3_us": _FLOAT,
}
_V1_AREA_SAMPLING = {
    "arrival_count": _INT,
    "sample_count": _INT,
    "last_sample_time_us": _FLOAT,
    "last_time_us": _FLOAT,
    "is_sample_due": _BOOL,
}

# These were tuples.
_V1_DEPTH_MOVE = ("elapsed_s", "start_m", "end_m")
_V1_ALERT_KEY = ("station", "depth", "rule", "variable", "layer")
_V1_ACTIVE_ALERT = ("time_s", "value", "reason", "is_notified", "is_acknowledged")


def _migrate_version_1(state: CheckpointState) -> CheckpointState:
    return {
        "units": state["units"],
        "class_names": state["classes"],
        "deduplicator": _convert_v1_deduplicator(state["ledger"]),
        "series_registry": _convert_v1_series(state["series"]),
        "event_time_tracker": {
            "series_states": _convert_v1_table(state["clocks"]["series"], _V1_SERIES_TIME),
            "stream_state": _convert_v1_records(state["clocks"]["stream"], _V1_STREAM_TIME),
        },
        "sonde_checker": {"sonde_states": _convert_v1_table(state["sondes"], _V1_SONDE)},
        "value_checker": {"sensor_states": _convert_v1_table(state["sensors"], _V1_QC_SENSOR)},
        "station_values": _convert_v1_station_values(state["fields"]),
        "classifier": _convert_v1_classifier(state["classifier"]),
        "area_rule": {"state_machine": {"rule_states": _convert_v1_table(state["bay_share"], _V1_RULE)}},
        "no_data_rule": {
            "series_states": _convert_v1_table(state["silence"]["stations"], _V1_NO_DATA_SERIES),
            "sensor_states": _convert_v1_table(state["silence"]["sensors"], _V1_NO_DATA_SENSOR),
        },
        "threshold_rules": {
            "inputs": {"last_values": _convert_v1_table(state["last_values"], _V1_RULE_LAST_VALUE)},
            "state_machine": {"rule_states": _convert_v1_table(state["holds"], _V1_RULE)},
        },
        "alert_manager": _convert_v1_alert_manager(state["book"]),
        "latest_results": {
            "results": _convert_v1_table(state["present"]["results"], _V1_LATEST_RESULT),
            "values": _convert_v1_table(state["present"]["values"], _V1_LATEST_VALUE),
            "winners": _convert_v1_records(state["present"]["wins"], _V1_WINNER),
            "row_count": state["present"]["count"],
        },
    }


def _convert_v1_deduplicator(state: CheckpointState) -> CheckpointState:
    return {
        "partitions": {"stations": state["tracks"]["stations"], "depth_bands": state["tracks"]["bands"]},
        "partition_states": _convert_v1_table(state["marks"], _V1_PARTITION),
        "preexisting_max_time_s": state["inherited"],
    }


def _convert_v1_series(state: CheckpointState) -> CheckpointState:
    return {
        "stations": state["stations"],
        "layers": state["layers"],
        "depths": state["depths"],
        "depth_histories": [history and _convert_v1_depth_history(history) for history in state["trails"]],
    }


def _convert_v1_depth_history(state: CheckpointState) -> CheckpointState:
    return {
        "center_m": state["centre"],
        "depth_m": state["depth"],
        "arrival_time_s": state["since"],
        "last_time_s": state["newest"],
        "elapsed_s": state["elapsed"],
        "moves": [_convert_v1_tuple(move, _V1_DEPTH_MOVE) for move in state["moves"]],
    }


def _convert_v1_station_values(state: CheckpointState) -> CheckpointState:
    return {
        "station_names": state["names"],
        "station_states": {"columns": [""], "rows": _convert_v1_floats(state["stations"][:, np.newaxis], _V1_STATION)},
        "value_states": {
            "columns": state["variables"],
            "rows": _convert_v1_floats(state["readings"], _V1_STATION_VALUE),
        },
        "sampling_state": _convert_v1_floats(state["counters"][np.newaxis], _V1_AREA_SAMPLING),
    }


def _convert_v1_classifier(state: CheckpointState) -> CheckpointState:
    variables = state["variables"]
    last_snapshot_age_s, rows_since_snapshot = state["copied"]
    return {
        "map": state["map"],
        "weights": state["weights"],
        "scaler_signature": _convert_v1_scaler_signature(state["space"], variables),
        "scale_class_names": state["classes"],
        "labeler": {
            "variables": variables,
            "pin_weights": state["labels"]["values"],
            "pin_labels": state["labels"]["names"],
            "custom_class_names": state["labels"]["own"],
        },
        "snapshot_history": {
            "variables": variables,
            "snapshots": [_convert_v1_snapshot(snapshot) for snapshot in state["memory"]["copies"]],
            "last_pending_age_s": state["memory"]["last_waiting"],
            "reference_vectors": state["memory"]["kinds"],
            "reference_ages_s": state["memory"]["seen_at"],
        },
        "training_buffer": {"slots": _convert_v1_table(state["waiting"], _V1_TRAINING_SLOT)},
        "statistics": {
            "votes": state["tally"]["votes"],
            "class_frequencies": state["tally"]["mix"],
            "row_count": state["tally"]["rows"],
            "last_win_numbers": state["tally"]["last_win"],
            "health_sums": _convert_v1_records(state["tally"]["sums"], _V1_HEALTH_SUMS),
        },
        "is_frozen": state["frozen"],
        "last_snapshot_age_s": last_snapshot_age_s,
        "rows_since_snapshot": rows_since_snapshot,
    }


def _convert_v1_scaler_signature(signature: bytes, variables: list[str]) -> CheckpointState:
    """The signature was the bytes of one parameter record per variable, followed by those of the bounds."""
    parameters = np.frombuffer(signature, list(_V1_SCALER_PARAMETERS.items()), count=len(variables))
    bounds = np.frombuffer(signature, _FLOAT, offset=parameters.nbytes).reshape(len(variables), -1)
    return {"variables": variables, "parameters": encode_records(parameters), "bounds": bounds}


def _convert_v1_snapshot(state: CheckpointState) -> CheckpointState:
    return {
        "stream_age_s": state["age"],
        "time_s": state["time"],
        "weights": state["weights"],
        "radii": state["radii"],
        "is_neuron_in_use": state["used"],
        "is_pending": state["waiting"],
    }


def _convert_v1_alert_manager(state: CheckpointState) -> CheckpointState:
    return {
        "active_alerts": [
            _convert_v1_tuple(key, _V1_ALERT_KEY) | _convert_v1_tuple(alert, _V1_ACTIVE_ALERT)
            for key, alert in state["firing"]
        ],
        "silences": [
            {"station": station, "rule": rule, "end_time_s": end_time_s}
            for (station, rule), end_time_s in state["silences"]
        ],
    }


def _convert_v1_table(state: CheckpointState, layout: _Layout) -> CheckpointState:
    return {"columns": state["columns"], "rows": _convert_v1_records(state["rows"], layout)}


def _convert_v1_records(raw_records: np.ndarray, layout: _Layout) -> CheckpointState:
    return encode_records(raw_records.view(list(layout.items())))


def _convert_v1_floats(array: np.ndarray, layout: _Layout) -> CheckpointState:
    """Convert the last axis of `array` to the fields of `layout`."""
    records = np.empty(array.shape[:-1], list(layout.items()))
    for index, name in enumerate(layout):
        records[name] = array[..., index]
    return encode_records(records)


def _convert_v1_tuple(values: list[Any], names: tuple[str, ...]) -> CheckpointState:
    return dict(zip(names, values, strict=True))


def _add_estimation_state(state: CheckpointState) -> CheckpointState:
    """Start the estimation stage, its rules and the variability of the novelty measure untrained."""
    classifier = state["classifier"]
    classifier = classifier | {"snapshot_history": classifier["snapshot_history"] | {"variability": None}}
    return state | {"classifier": classifier, "estimator": None, "learned_rules": None}


def _add_alert_ids(state: CheckpointState) -> CheckpointState:
    manager = state["alert_manager"]
    alerts = [
        alert | {"alert_id": alert_id, "fault_evidence": ""}
        for alert_id, alert in enumerate(manager["active_alerts"], 1)
    ]
    return state | {"alert_manager": manager | {"active_alerts": alerts, "last_alert_id": len(alerts)}}


def _add_incidents(state: CheckpointState) -> CheckpointState:
    """Start without incidents and rule windows. The first tick groups the active alerts."""
    rules = state["threshold_rules"]
    return state | {"incidents": None, "threshold_rules": rules | {"inputs": {"windows": None} | rules["inputs"]}}


def _add_revision_state(state: CheckpointState) -> CheckpointState:
    """Start without edits or snapshots. The first stored time of each series is unknown, so it is the minimum."""
    watermarks_s = _decode_watermarks_s(state["event_time_tracker"]["series_states"]["rows"])
    extents = np.zeros(watermarks_s.shape, [(name, _INT) for name in ("first_time_us", "last_time_us", "row_count")])
    extents["first_time_us"] = -(2**61)
    extents["last_time_us"] = np.rint(np.maximum(watermarks_s * 1e6, -(2**61)))
    edit_log = {
        "period_edits": [],
        "maintenance_windows": [],
        "undone_ids": [],
        "last_id": 0,
        "last_time_us": 0,
        "ids_by_delivery": {},
    }
    reviser = {
        "series_states": {"layouts": {}},
        "extents": {"columns": [""], "rows": encode_records(extents)},
        "stale_series": [],
        "page_count": 0,
    }
    return state | {"edit_log": edit_log, "reviser": reviser, "edit_commands": {"queue": []}}


def _decode_watermarks_s(records: CheckpointState) -> np.ndarray:
    return records["data"].view([tuple(field) for field in records["fields"]])["watermark_s"]


def _add_area_revisions(state: CheckpointState) -> CheckpointState:
    sonde_checker = state["sonde_checker"] | {"accepted_placements": []}
    return state | {"area_reviser": {"stale_periods": [], "run": None}, "sonde_checker": sonde_checker}


def _add_silent_station_state(state: CheckpointState) -> CheckpointState:
    return state | {"silent_stations": None}


def _add_input_monitoring(state: CheckpointState) -> CheckpointState:
    deduplicator = state["deduplicator"]
    station_limit = {
        "admission_times_s": dict.fromkeys(deduplicator["partitions"]["stations"], -np.inf),
        "last_notification_s": -np.inf,
    }
    return state | {
        "deduplicator": deduplicator | {"station_limit": station_limit},
        "frame_counters": {"counters_by_topic": {}},
    }


MIGRATIONS: list[Migration] = [
    _migrate_version_1,
    _add_estimation_state,
    _add_alert_ids,
    add_stream_clock,
    _add_incidents,
    _add_revision_state,
    _add_area_revisions,
    _add_silent_station_state,
    _add_input_monitoring,
]
