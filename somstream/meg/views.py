"""The `signal`, `map` and `trials` views. They are sent several times a second, so data is decimated and float16."""

import numpy as np

from somstream.core.pipeline import View
from somstream.core.table import TIME_DTYPE, Table
from somstream.core.view_schemas import MapView, SignalView, TrialsView, build_view, nest_view
from somstream.meg.classification.classifier import TrialClassifier
from somstream.meg.classification.model_manager import ModelManager
from somstream.meg.config import NO_LABEL
from somstream.meg.epochs import SIGNAL_VIEW_DURATION_S
from somstream.meg.projection import apply_projection
from somstream.meg.recording import ActiveRecording

_MAX_SIGNAL_SAMPLES = 512
_MAX_SIGNAL_EVENTS = 100
# Scaled values are clipped to this, which is well within the range of float16.
_MAX_SCALED_VALUE = 1000


def build_signal_view(recording: ActiveRecording, manager: ModelManager) -> View:
    """Return the latest filtered samples, with each channel in units of its scale."""
    assert manager.classifier
    info = recording.info
    extractor = recording.epoch_extractor
    sample_count = round(SIGNAL_VIEW_DURATION_S * info.sfreq)
    decimation = max(1, round(info.sfreq / manager.config.trial_rate_hz), sample_count // _MAX_SIGNAL_SAMPLES)
    first_sample, samples = extractor.get_recent_samples(sample_count, decimation)
    is_left_out = recording.is_left_out
    projected = apply_projection(np.where(is_left_out, np.nan, samples), manager.classifier.projection_vectors)
    samples = np.where(is_left_out, samples, projected)
    scales = np.where(is_left_out, np.nan, manager.classifier.scaler.scales).astype(np.float32)
    with np.errstate(all="ignore"):
        if np.isnan(scales).any():
            # A channel has no scale before its first trial, or while it is left out.
            rms = np.sqrt(np.nansum(np.square(samples, dtype=float), 0) / len(samples))
            scales = np.where(np.isnan(scales), rms, scales)
        scaled_samples = (samples / scales).clip(-_MAX_SCALED_VALUE, _MAX_SCALED_VALUE)
    events = [
        [onset // decimation, label]
        for onset, label in extractor.onsets[-_MAX_SIGNAL_EVENTS:]
        if first_sample <= onset < extractor.next_sample
    ]
    return build_view(
        SignalView,
        channels=manager.classifier.channels,
        positions=recording.sensor_positions,
        recording=recording.name,
        units=[info.units[pick] if info.units else "" for pick in recording.picks],
        types=recording.channel_types,
        classes=manager.class_names,
        sfreq=info.sfreq / decimation,
        first_sample=first_sample // decimation,
        data=np.where(recording.is_missing, np.nan, scaled_samples).T.astype(np.float16),
        scales=scales,
        events=np.array(events, np.int64).reshape(-1, 2),
        bad=is_left_out | np.isnan(scaled_samples).all(axis=0),
        bad_channels=recording.get_bad_channels(),
    )


def build_model_views(
    manager: ModelManager, classifier: TrialClassifier, recording: ActiveRecording | None
) -> dict[str, View]:
    """Return the `map` and `trials` views. Both match the replay buffer's trials against the current map."""
    classifier.apply_pending_update()
    buffer = classifier.replay_buffer
    neuron_count = classifier.map.lattice.size
    feature_vectors = buffer.feature_vectors[buffer.filled_rows]
    # Indicator matrices, with a row for each trial.
    label_matrix = np.eye(len(manager.class_names))[buffer.labels[buffer.filled_rows]]
    winner_matrix = np.zeros((0, neuron_count))
    if len(feature_vectors):
        winner_matrix = np.eye(neuron_count)[classifier.map.find_winners(feature_vectors)]
    activation_matrix = winner_matrix
    is_active_neuron = np.zeros(neuron_count, bool)
    if classifier.map.kind == "kmer" and len(feature_vectors):
        activation_matrix = classifier.map.compute_activations(feature_vectors)
        if manager.latest_prediction:
            is_active_neuron = classifier.map.compute_activations(manager.latest_prediction["point"][None])[0]

    map_view = build_view(
        MapView,
        **classifier.map.build_view(),
        kind="meg",
        features=classifier.feature_names,
        units=["SD" if classifier.mode == "explore" else ""] * len(classifier.feature_names),
        weights=classifier.map.weights,
        classes=manager.class_names,
        labels=_compute_neuron_labels(winner_matrix, label_matrix),
        pinned=np.zeros(neuron_count, bool),
        frozen=manager.is_frozen,
        recent=_build_recent_trials_table(manager),
        active=is_active_neuron,
        learned=buffer.trial_count,
    )
    with np.errstate(invalid="ignore"):
        waveform_sums = winner_matrix.T @ buffer.waveforms[buffer.filled_rows].astype(float)
        mean_waveforms = waveform_sums / winner_matrix.sum(axis=0)[:, None]
    averages = classifier.class_averages
    has_spectra = len(classifier.frequencies_hz) > 0
    if has_spectra:
        mean_waveforms -= waveform_sums.sum(axis=0) / max(len(feature_vectors), 1)
        # Each class relative to the mean of the classes, because their common spectrum would hide the differences.
        is_learned = (classifier.class_counts > 0)[:, None, None]
        averages = (
            classifier.class_spectra - classifier.class_spectra.sum(axis=0) / max(is_learned.sum(), 1)
        ) * is_learned
    if recording:
        # What a channel contributed before it was left out must not be displayed as a response.
        averages = averages * ~recording.is_left_out
    trials_view = build_view(
        TrialsView,
        mode=classifier.mode,
        times_s=classifier.times_s,
        classes=manager.class_names,
        frequencies_hz=classifier.frequencies_hz if has_spectra else None,
        unit="dB" if has_spectra else "SD",
        averages=averages.transpose(0, 2, 1).astype(np.float16),
        counts=classifier.class_counts.copy(),
        waveforms=mean_waveforms.astype(np.float32),
        activations=(activation_matrix.T @ label_matrix).astype(np.int64),
        latest=nest_view(manager.latest_prediction or None),
        auc_curve=np.array(manager.metrics.auc_curve).reshape(-1, 2),
        confusion=manager.metrics.confusion_matrix.copy(),
        **manager.metrics.build_summary(),
        channels=classifier.channels,
        positions=recording.sensor_positions if recording else None,
    )
    return {"map": map_view, "trials": trials_view}


def _compute_neuron_labels(winner_matrix: np.ndarray, label_matrix: np.ndarray) -> np.ndarray:
    """Label each neuron by the fraction of each class's trials that it wins, so that a rare class gets neurons too."""
    win_counts = winner_matrix.T @ label_matrix
    win_fractions = win_counts / np.maximum(label_matrix.sum(axis=0), 1)
    return np.where(win_counts.any(axis=1), win_fractions.argmax(axis=1), NO_LABEL)


def _build_recent_trials_table(manager: ModelManager) -> Table:
    times_us, labels, neurons = np.array(manager.recent_trials, np.int64).reshape(-1, 3).T
    # `NO_LABEL` is -1, so it selects the final empty name.
    names_by_label = np.array([*manager.class_names, ""], object)
    return {"time": times_us.astype(TIME_DTYPE), "name": names_by_label[labels], "neuron": neurons}
