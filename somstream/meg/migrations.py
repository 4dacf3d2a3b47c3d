"""The migrations of MEG checkpoints and model files, which share one format version.

To change a stored key, append a function to `MIGRATIONS`. Never edit a released migration. A model file has a `format`
key, and holds only the `training_config` and `classifier` of a checkpoint's `model`.
"""

import numpy as np

from somstream.core.checkpoint import CheckpointState, Migration
from somstream.meg.channel_monitor import ChannelMonitor

# For each class, its version 1 keys and their names in version 2.
_PIPELINE_KEYS = {
    "settings": "signal_config",
    "infos": "info_payloads",
    "payload": "active_info_payload",
    "problem": "error_message",
    "refused_tag": "rejected_tag",
    "ledger": "recording_offsets",
}
_RECORDING_KEYS = {"epochs": "epoch_extractor", "doubted": "unconfirmed_jump_sample"}
_EPOCH_EXTRACTOR_KEYS = {
    "trigger": "trigger_detector",
    "position": "next_sample",
    "began": "first_sample",
    "other_events": "other_event_counts",
    "recent": "lookback_samples",
    "waiting": "pending_trials",
}
_TRIAL_KEYS = {"due": "due_sample", "filled": "filled_count"}
_FILTER_KEYS = {
    "memory": "delay_states",
    "offsets": "dc_offsets",
    "held": "previous_values",
    "held_for": "flat_run_lengths",
}
_TRIGGER_DETECTOR_KEYS = {
    "reading": "last_raw_value",
    "since": "value_start_sample",
    "settled": "settled_value",
    "edge": "edge_sample",
}
_MODEL_MANAGER_KEYS = {
    "source": "file_checksum",
    "frozen_by_command": "frozen_override",
    "learned": "learned_count",
    "decided": "predicted_count",
    "recent": "recent_trials",
    "latest": "latest_prediction",
    "problem": "warning_message",
    "set_aside": "inactive_model",
}
_METRICS_KEYS = {"count": "trial_count", "confusion": "confusion_matrix", "curve": "auc_curve"}
_CLASSIFIER_KEYS = {
    "evidence": "scorer",
    "calibration": "calibrator",
    "memory": "replay_buffer",
    "averages": "class_averages",
    "pattern": "spatial_pattern",
    "corrections": "vote_corrections",
    "width": "kernel_width",
}
_SCALER_KEYS = {
    "sizes": "rms_history",
    "unusual_for": "outlier_run_lengths",
    "dead": "is_inactive_channel",
    "count": "trial_count",
}
_SCORER_KEYS = {
    "noise": "whitener",
    "mean": "mean_response",
    "weight": "total_weight",
    "counts": "class_counts",
    "responses": "class_responses",
    "powers": "class_log_powers",
    "power_mean": "log_power_mean",
    "power_spread": "log_power_variance",
}
_WHITENER_KEYS = {
    "covariance": "spatial_covariance",
    "lags": "autocovariance",
    "spatial": "spatial_whitener",
    "temporal": "temporal_whitener",
    "colour": "coloring_matrix",
    "weight": "total_weight",
    "count": "trial_count",
}
_CALIBRATOR_KEYS = {"offsets": "intercepts"}
_REPLAY_BUFFER_KEYS = {"points": "feature_vectors", "count": "trial_count"}


def _rename_keys(state: CheckpointState, new_keys: dict[str, str]) -> CheckpointState:
    """Return a shallow copy of `state` with keys renamed. Raise `KeyError` if one of the old keys is missing."""
    renamed_state = dict(state)
    for old_key, new_key in new_keys.items():
        renamed_state[new_key] = renamed_state.pop(old_key)
    return renamed_state


def _migrate_to_version_2(state: CheckpointState) -> CheckpointState:
    """Replace the keys of version 1, which were attribute names. No value changes."""
    if "format" in state:
        return _rename_model_keys(state)
    state = _rename_keys(state, _PIPELINE_KEYS)
    state["model"] = _rename_model_manager_keys(state["model"])
    state["recording_offsets"] = _rename_recording_offsets_keys(state["recording_offsets"])
    if state["recording"]:
        state["recording"] = _rename_recording_keys(state["recording"])
    return state


def _rename_recording_offsets_keys(state: CheckpointState) -> CheckpointState:
    entries = {key: _rename_keys(entry, {"position": "next_sample"}) for key, entry in state["entries"].items()}
    return {"entries": entries, "undated_end_s": state["undated_end"]}


def _rename_recording_keys(state: CheckpointState) -> CheckpointState:
    state = _rename_keys(state, _RECORDING_KEYS)
    extractor = _rename_keys(state["epoch_extractor"], _EPOCH_EXTRACTOR_KEYS)
    extractor["filter"] = _rename_keys(extractor["filter"], _FILTER_KEYS)
    extractor["trigger_detector"] = _rename_keys(extractor["trigger_detector"], _TRIGGER_DETECTOR_KEYS)
    extractor["pending_trials"] = [_rename_keys(trial, _TRIAL_KEYS) for trial in extractor["pending_trials"]]
    return state | {"epoch_extractor": extractor}


def _rename_model_manager_keys(state: CheckpointState) -> CheckpointState:
    state = _rename_model_keys(state)
    state |= _rename_keys(state.pop("kept"), _MODEL_MANAGER_KEYS)
    state["metrics"] = _rename_keys(state.pop("scoreboard"), _METRICS_KEYS)
    if state["inactive_model"]:
        inactive_model = _rename_model_keys(state["inactive_model"])
        state["inactive_model"] = _rename_keys(inactive_model, {"learned": "learned_count"})
    return state


def _rename_model_keys(state: CheckpointState) -> CheckpointState:
    state = _rename_keys(state, {"settings": "training_config"})
    if state["classifier"]:
        classifier = _rename_keys(state["classifier"], {"times": "times_s"})
        state["classifier"] = classifier | {"state": _rename_classifier_keys(classifier["state"])}
    return state


def _rename_classifier_keys(state: CheckpointState) -> CheckpointState:
    state = _rename_keys(state, _CLASSIFIER_KEYS)
    state["scaler"] = _rename_keys(state["scaler"], _SCALER_KEYS)
    state["scorer"] = _rename_keys(state["scorer"], _SCORER_KEYS)
    state["scorer"]["whitener"] = _rename_keys(state["scorer"]["whitener"], _WHITENER_KEYS)
    state["calibrator"] = _rename_keys(state["calibrator"], _CALIBRATOR_KEYS)
    state["replay_buffer"] = _rename_keys(state["replay_buffer"], _REPLAY_BUFFER_KEYS)
    return state


def _migrate_to_version_3(state: CheckpointState) -> CheckpointState:
    """Add the paradigm, and express the calibration in normalized scores. A frozen model predicts as before."""
    if "format" in state:
        return _add_paradigm(state)
    model = _add_paradigm(state["model"])
    if model["inactive_model"]:
        model["inactive_model"] = _add_paradigm(model["inactive_model"])
    # The evidence of earlier trials was not stored, and their log probabilities are the nearest substitute.
    metrics = _rename_keys(model["metrics"], {"probabilities": "evidence"})
    model["metrics"] = metrics | {"evidence": np.log(metrics["evidence"].clip(1e-30))}
    if model["latest_prediction"]:
        model["latest_prediction"] = model["latest_prediction"] | {"warming_up": False}
    if recording := state["recording"]:
        channel_count = len(model["classifier"]["channels"])
        state = state | {
            "recording": recording
            | {
                "epoch_extractor": recording["epoch_extractor"] | {"bad_spans": []},
                "channel_monitor": ChannelMonitor([""] * channel_count).get_state(),
                "segment": np.zeros((0, channel_count), np.float32),
            }
        }
    return state | {"model": model, "marked_channels": []}


def _add_paradigm(state: CheckpointState) -> CheckpointState:
    state = state | {"training_config": state["training_config"] | {"paradigm": "evoked", "frequencies_hz": {}}}
    if state["classifier"]:
        state["classifier"] = state["classifier"] | {"state": _normalize_stored_scores(state["classifier"]["state"])}
    return state


def _normalize_stored_scores(state: CheckpointState) -> CheckpointState:
    state = dict(state)
    scorers = {"template": state.pop("scorer")}
    class_count, sample_count, channel_count = state["class_averages"].shape
    buffer = state["replay_buffer"]
    scores = buffer["scores"] - buffer["scores"].mean(axis=1, keepdims=True)
    squared_differences = 2 * np.square(scores[: max(buffer["trial_count"], 1)]).sum(axis=1) / max(class_count - 1, 1)
    # The scores had an RMS near 1 in noise. The median disregards the erratic scores of the first trials.
    scales = np.sqrt(np.maximum(np.median(squared_differences, axis=0), 1, dtype=float))
    scores = (scores / scales).clip(-5, 5).astype(np.float32)
    weights = state["calibrator"]["slopes"] * scales
    # With this many trials behind it, a scale changes slowly.
    normalizer = {"mean_squares": scales**2, "trial_counts": np.full(2, 400)}

    new_feature_counts = {"waveform": min(sample_count, 32) * channel_count, "induced": 12 * channel_count}
    for scorer_key, feature_count in new_feature_counts.items():
        if feature_count > 400:
            continue
        scorers[scorer_key] = {
            "mean_features": np.zeros(feature_count, np.float32),
            "mean_targets": np.zeros(class_count, np.float32),
            "covariance": np.zeros((feature_count, feature_count), np.float32),
            "cross_covariance": np.zeros((feature_count, class_count), np.float32),
            "coefficients": np.zeros((feature_count, class_count), np.float32),
            "trial_count": 0,
        }
        scores = np.pad(scores, ((0, 0), (0, 0), (0, 1)))
        weights = np.pad(weights, (0, 1))
        normalizer = {key: np.pad(values, (0, 1)) for key, values in normalizer.items()}
    return state | {
        "scorers": scorers,
        "imputer": {"covariance": np.zeros((channel_count, channel_count), np.float32), "trial_count": 0},
        "scaler": state["scaler"]
        | {"prior_scales": np.full(channel_count, np.nan, np.float32), "recording_trial_count": 0},
        "class_counts": scorers["template"]["class_counts"],
        "class_spectra": np.zeros((class_count, 0, channel_count), np.float32),
        "projection_vectors": np.zeros((0, channel_count), np.float32),
        "normalizer": normalizer,
        "calibrator": {"weights": weights, "intercepts": state["calibrator"]["intercepts"]},
        "map_score_scale": float(scales[0]),
        "replay_buffer": buffer | {"scores": scores},
    }


MIGRATIONS: list[Migration] = [_migrate_to_version_2, _migrate_to_version_3]
