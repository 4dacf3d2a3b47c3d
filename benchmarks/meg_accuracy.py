"""MEG and EEG: accuracy and calibration on real recordings for each paradigm, and the verdict's false positives."""

from collections.abc import Callable, Sequence

import numpy as np

from benchmarks import meg_channels
from benchmarks.meg_peers import compute_cca_auc, compute_evoked_peer_aucs, compute_motor_peer_aucs
from benchmarks.meg_recordings import (
    EVOKED_RECORDINGS,
    MOTOR_RECORDINGS,
    SSVEP_FREQUENCIES_HZ,
    SSVEP_RECORDINGS,
    Recording,
    get_default_result,
)
from benchmarks.meg_repetitions import measure_repetitions
from benchmarks.timing import ResultRow, print_table
from somstream.meg.classification.metrics import compute_calibration_bins
from tests.support.meg_tasks import LABEL_ORDERS, TaskResult, iter_summaries

PROTOCOL = (
    "Default settings through the stream's pipeline; first 20% unscored, no trial rejected, pooled AUC. Peers get the "
    "same trials, scaled and clipped alike, and are refitted before each of ten blocks"
)
MIN_CALIBRATION_TRIALS = 500
_SSVEP_SFREQ = 128
_HALF_NAMES = {False: "tuning", True: "held-out"}


def run(quick: bool = False) -> list[ResultRow]:
    return [
        *measure_rhythms(quick),
        *measure_evoked(quick),
        *([] if quick else measure_repetitions()),
        *measure_false_positives(2 if quick else 200),
        *meg_channels.run(quick),
    ]


def measure_rhythms(quick: bool) -> list[ResultRow]:
    def compute_ssvep_peer_aucs(recording: Recording, result: TaskResult) -> dict[str, float]:
        return {"CCA": compute_cca_auc(result, list(SSVEP_FREQUENCIES_HZ.values()), _SSVEP_SFREQ)}

    def compute_band_peer_aucs(recording: Recording, result: TaskResult) -> dict[str, float]:
        return compute_motor_peer_aucs(recording.classify(band_hz=(8, 30)))

    recording_count = 2 if quick else None
    return [
        *_measure_subjects("`ssvep_exo`", SSVEP_RECORDINGS[:recording_count], compute_ssvep_peer_aucs, 0.975),
        *_measure_subjects("`motor_physionet`", MOTOR_RECORDINGS[:recording_count], compute_band_peer_aucs, 0.91),
    ]


def _measure_subjects(
    task_name: str,
    recordings: Sequence[Recording],
    compute_peer_aucs: Callable[[Recording, TaskResult], dict[str, float]],
    target_auc: float,
) -> list[ResultRow]:
    aucs = []
    peer_aucs = []
    for recording in recordings:
        result = get_default_result(recording)
        aucs.append(result.auc)
        peer_aucs.append(compute_peer_aucs(recording, result))
    is_held_out = np.array([recording.is_held_out for recording in recordings])
    rows = []
    for subset_name, mask in {
        "all": np.ones_like(is_held_out),
        "tuning": ~is_held_out,
        "held-out": is_held_out,
    }.items():
        indices = np.flatnonzero(mask)
        mean_auc = np.mean(aucs, where=mask)
        peer_auc, peer_name = max(
            (np.mean([peer_aucs[index][name] for index in indices]), name) for name in peer_aucs[0]
        )
        rows.append(
            ResultRow(
                f"EEG, {task_name}, {subset_name} subjects: mean AUC",
                f"{mean_auc:.3f}",
                f"{peer_auc:.3f} ({peer_name})",
                target=str(target_auc),
                met=mean_auc >= target_auc,
                method="; ".join(f"{recordings[index].name}: {aucs[index]:.3f}" for index in indices),
            )
        )
    return rows


def measure_evoked(quick: bool) -> list[ResultRow]:
    rows = []
    auc_pairs: dict[str, list[tuple[float, float]]] = {}
    calibration_errors = []
    for recording in EVOKED_RECORDINGS[1:2] if quick else EVOKED_RECORDINGS:
        result = get_default_result(recording)
        peer_auc, peer_name = max((auc, name) for name, auc in compute_evoked_peer_aucs(result).items())
        half_name = _HALF_NAMES[recording.is_held_out]
        for subset_name in ("all", half_name):
            auc_pairs.setdefault(subset_name, []).append((result.auc, peer_auc))
        if len(result.labels) >= MIN_CALIBRATION_TRIALS:
            bins = compute_calibration_bins(result.probabilities, result.labels)
            calibration_errors.append(bins.compute_expected_error())
        rows.append(
            ResultRow(
                f"Evoked, {recording.name}, {half_name}: AUC",
                f"{result.auc:.3f}",
                f"{peer_auc:.3f} ({peer_name})",
                target="no more than 0.005 below",
                met=result.auc >= peer_auc - 0.005,
                method=f"{len(result.labels):,} trials, {result.trials.shape[2]} channels",
            )
        )
    for subset_name, pairs in auc_pairs.items():
        mean_auc, mean_peer_auc = np.mean(pairs, axis=0)
        rows.append(
            ResultRow(
                f"Evoked, {subset_name} tasks: mean AUC",
                f"{mean_auc:.3f}",
                f"{mean_peer_auc:.3f} (each task's best)",
                target="0.03 above",
                met=mean_auc >= mean_peer_auc + 0.03,
                method=PROTOCOL if subset_name == "all" else "",
            )
        )
    calibration_row = ResultRow(
        "Evoked: largest expected calibration error",
        f"{max(calibration_errors):.3f}",
        target="0.05",
        met=max(calibration_errors) <= 0.05,
        method=f"{len(calibration_errors)} tasks of {MIN_CALIBRATION_TRIALS} trials or more; every trial; ten bins",
    )
    return [*rows, calibration_row]


def measure_false_positives(seed_count: int) -> list[ResultRow]:
    trial_count = 100
    rows = []
    for order_name, generate_labels in LABEL_ORDERS.items():
        false_positive_count = 0
        for seed in range(seed_count):
            rng = np.random.default_rng(seed)
            summaries = iter_summaries(rng.normal(size=(trial_count, 16, 8)), generate_labels(rng, trial_count))
            false_positive_count += not all(summary["at_chance"] for summary in summaries)
        rows.append(
            ResultRow(
                f"White noise, {order_name} labels: sessions ever called better than guessing",
                f"{false_positive_count} of {seed_count}",
                target="2%",
                met=false_positive_count <= 0.02 * seed_count,
                method=f"{trial_count} trials of 8 channels and 16 samples; the verdict is read after every trial",
            )
        )
    return rows


if __name__ == "__main__":
    print_table(run())
