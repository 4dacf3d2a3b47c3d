"""The session report of a MEG stream: whether the classes can be told apart, how, and what was left out."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from somstream.core.table import Table
from somstream.meg.classification.classifier import TrialClassifier
from somstream.meg.classification.metrics import compute_calibration_bins
from somstream.meg.eye_control import EyeControl
from somstream.meg.pipeline import MegPipeline
from somstream.offline.reports import meg_charts
from somstream.offline.reports.html import get_class_colors, write_html_page
from somstream.offline.reports.lattice_charts import render_heat_map

PLOTTED_CHANNEL_COUNT = 3
MAX_LISTED_TRIALS = 200
_MIN_LOCATED_SENSORS = 3


class _ClassMeans(NamedTuple):
    """`values` has shape (class_count, len(x), channel_count): waveforms, or spectra for a rhythm."""

    values: np.ndarray
    x: np.ndarray
    x_unit: str
    unit: str
    is_waveform: bool


def write_meg_report(
    stream_name: str,
    pipeline: MegPipeline,
    results: Table,
    eye_control: EyeControl | None,
    output_path: Path,
    *,
    has_raw_signal: bool,
) -> None:
    """Write the report on `results`, which `pipeline` produced and which has at least one row.

    `has_raw_signal` is whether the recordings were available for `eye_control`.
    """
    manager = pipeline.model_manager
    classifier = manager.classifier
    assert classifier
    class_names = manager.class_names
    class_colors = get_class_colors(len(class_names))
    auc_curve = np.array(manager.metrics.auc_curve).reshape(-1, 2)
    activations = pipeline.get_changed_views(include_unchanged=True)["trials"]["activations"]
    confusion_matrix = manager.metrics.confusion_matrix
    recording = pipeline.recording
    positions = recording.sensor_positions if recording else None
    flagged_rows = np.flatnonzero(results["flag"] != "")
    listed_columns = [
        results[name][flagged_rows[:MAX_LISTED_TRIALS]] for name in ("recording", "onset_s", "label", "flag")
    ]
    write_html_page(
        "meg.html",
        output_path,
        title=stream_name,
        config=manager.config,
        status={"bad_channels": {}} | pipeline.get_status(),
        eye_control=eye_control,
        has_raw_signal=has_raw_signal,
        trial_count=len(results["flag"]),
        recording_count=len(set(results["recording"])),
        channel_count=len(classifier.channels),
        class_names=class_names,
        class_colors=class_colors,
        score_weights=classifier.score_weights,
        learning_curve=meg_charts.render_learning_curve(auc_curve) if len(auc_curve) else None,
        confusion_matrix=confusion_matrix.tolist(),
        accuracy=confusion_matrix.trace() / confusion_matrix.sum() if confusion_matrix.any() else None,
        mapped_types=recording.list_mapped_types() if recording else [],
        calibration=_build_calibration(results, class_names),
        responses=_build_responses(classifier, class_names, class_colors, positions),
        activation_maps=[
            render_heat_map(
                classifier.map.lattice,
                counts,
                f"Activations for {name}",
                "Blues",
                value_range=(0, max(activations.max(), 1)),
                cell_texts=[[str(count)] for count in counts],
            )
            for name, counts in zip(class_names, activations.T, strict=True)
        ],
        flag_counts=Counter(results["flag"][flagged_rows].tolist()),
        flagged_trials=list(zip(*listed_columns, strict=True)),
    )


def _build_calibration(results: Table, class_names: list[str]) -> dict[str, Any] | None:
    probabilities = np.column_stack([results[f"p_{name}"] for name in class_names])
    outcomes = results["label"][:, None] == np.array(class_names, object)
    is_scored = outcomes.any(axis=1) & (results["flag"] == "")
    if not is_scored.any():
        return None
    bins = compute_calibration_bins(probabilities[is_scored], outcomes[is_scored].argmax(axis=1))
    return {"chart": meg_charts.render_calibration(bins), "error": bins.compute_expected_error()}


def _get_class_means(classifier: TrialClassifier) -> _ClassMeans:
    if len(classifier.frequencies_hz):
        return _ClassMeans(classifier.class_spectra, classifier.frequencies_hz, "Hz", "dB", is_waveform=False)
    return _ClassMeans(classifier.class_averages, 1000 * classifier.times_s, "ms", "SD", is_waveform=True)


def _build_responses(
    classifier: TrialClassifier, class_names: list[str], class_colors: list[str], positions: np.ndarray | None
) -> dict[str, Any] | None:
    """Chart the channels on which the classes differ most, and each class where it differs most from the others."""
    labels = np.flatnonzero(classifier.class_counts)
    if not len(labels):
        return None
    means = _get_class_means(classifier)
    values = means.values[labels]
    deviations = values.copy()
    if len(labels) > 1:
        # The median, so that one class's response does not appear inverted in all of the others.
        deviations -= [np.median(np.delete(values, index, axis=0), axis=0) for index in range(len(labels))]
    best_channels = np.argsort(-np.square(deviations).max(axis=(0, 1)))[:PLOTTED_CHANNEL_COUNT]
    colors = [class_colors[label] for label in labels]
    curves = {
        classifier.channels[channel]: meg_charts.render_class_curves(
            means.x,
            values[..., channel],
            colors,
            means.x_unit,
            means.unit,
            f"Class averages at {classifier.channels[channel]}",
            # A scaled trial has an RMS of about 1.
            standard_errors=classifier.class_counts[labels] ** -0.5 if means.is_waveform else None,
        )
        for channel in best_channels
    }
    responses = {"is_waveform": means.is_waveform, "curves": curves, "heads": {}}
    if positions is not None and np.isfinite(positions).all(axis=1).sum() >= _MIN_LOCATED_SENSORS:
        peak_indices = np.square(deviations).sum(axis=2).argmax(axis=1)
        patterns = deviations[np.arange(len(labels)), peak_indices]
        heads, responses["color_bar"] = meg_charts.render_sensor_patterns(
            positions, classifier.channels, patterns, means.unit, is_signed_amplitude=means.is_waveform
        )
        responses["heads"] = {
            f"{class_names[label]}, at {means.x[index]:.4g} {means.x_unit}": head
            for label, index, head in zip(labels, peak_indices, heads, strict=True)
        }
    return responses
