"""MEG and EEG: accuracy on semi-synthetic MEG, and controls on real EEG."""

import numpy as np

from benchmarks.meg_peers import (
    XDAWN_NAMES_BY_FILTER_COUNT,
    compute_peer_auc,
    create_peers,
)
from benchmarks.timing import ResultRow, print_table
from somstream.meg.classification.classifier import TrialClassifier
from somstream.meg.config import NO_LABEL
from tests.support.meg_tasks import (
    REAL_DATASETS,
    ClassificationTask,
    TaskResult,
    compute_blockwise_auc,
    generate_semi_synthetic_task,
    load_real_task,
    run_task,
)

SEMI_SYNTHETIC_METHOD = (
    "Real averaged responses ×0.15 in Gaussian noise of a real covariance; 306 channels, 1–40 Hz, "
    "0–300 ms. 4 filters is pyRiemann's default, and 2 the best that was tried"
)
# (is_detection, trial_counts). The longer sessions show how much the peers gain from more data.
SEMI_SYNTHETIC_TASKS = ((True, (99, 98)), (False, (72, 72)), (True, (197, 144)), (False, (197, 144)))


def run(quick: bool = False) -> list[ResultRow]:
    return [
        *measure_controls(REAL_DATASETS[1:2] if quick else REAL_DATASETS),
        *measure_semi_synthetic_accuracy(quick),
    ]


def measure_controls(dataset_names: tuple[str, ...]) -> list[ResultRow]:
    aucs_by_dataset = []
    for dataset_name in dataset_names:
        task = load_real_task(dataset_name)
        result = run_task(task)
        shuffled_labels = [np.random.default_rng(seed).permutation(result.labels) for seed in range(3)]
        shuffled_auc = np.mean([run_task(task, labels).auc for labels in shuffled_labels])
        aucs_by_dataset.append((result.auc, _compute_frozen_blockwise_auc(task, result), shuffled_auc))
    mean_auc, mean_blockwise_auc, mean_shuffled_auc = np.mean(aucs_by_dataset, axis=0)
    no_response_status = run_task(load_real_task("muse_p300_s3")).status
    return [
        ResultRow(
            "EEG: mean AUC, learning only between blocks",
            f"{mean_blockwise_auc:.3f}, against {mean_auc:.3f} after every trial",
            method="As the peers must; the EEGLAB and Muse tasks",
        ),
        ResultRow(
            "EEG: mean AUC, labels shuffled",
            f"{mean_shuffled_auc:.3f}",
            target="0.5 ± 0.03",
            met=abs(mean_shuffled_auc - 0.5) <= 0.03,
            method="Three shuffles of each task",
        ),
        ResultRow(
            "EEG, `muse_p300_s3`: status",
            no_response_status["verdict"],
            target="at chance",
            met=no_response_status["at_chance"],
        ),
    ]


def _compute_frozen_blockwise_auc(task: ClassificationTask, result: TaskResult) -> float:
    """Score somstream under the peers' constraint: it learns only between blocks."""
    _, sample_count, channel_count = result.trials.shape
    classifier = TrialClassifier(task.config, [""] * channel_count, np.arange(sample_count))
    learned_count = 0

    def predict_block(start: int, stop: int) -> np.ndarray:
        nonlocal learned_count
        for index in range(learned_count, start):
            classifier.predict_trial(result.trials[index], "", result.labels[index])
        learned_count = start
        predictions = [
            classifier.predict_trial(trial, "", NO_LABEL, update_scales=False) for trial in result.trials[start:stop]
        ]
        return np.array([prediction.probabilities for prediction in predictions])

    return compute_blockwise_auc(result, predict_block)


def measure_semi_synthetic_accuracy(quick: bool) -> list[ResultRow]:
    rows = []
    seed_count = 1 if quick else 3
    peer_names = list(XDAWN_NAMES_BY_FILTER_COUNT.values())
    for is_detection, trial_counts in SEMI_SYNTHETIC_TASKS[:2] if quick else SEMI_SYNTHETIC_TASKS:
        task_name = f"{'stimulus or none' if is_detection else 'left or right'}, {sum(trial_counts)} trials"
        aucs_by_seed = []
        for seed in range(seed_count):
            result = run_task(generate_semi_synthetic_task(is_detection, trial_counts, seed))
            aucs_by_seed.append([result.auc, *(compute_peer_auc(create_peers()[name], result) for name in peer_names)])
        mean_auc, *mean_peer_aucs = np.mean(aucs_by_seed, axis=0)
        for peer_name, peer_auc in zip(peer_names, mean_peer_aucs, strict=True):
            rows.append(
                ResultRow(
                    f"Semi-synthetic MEG, {task_name}: AUC",
                    f"{mean_auc:.3f}",
                    f"{peer_auc:.3f} ({peer_name})",
                    target="0.05 above",
                    met=mean_auc >= peer_auc + 0.05,
                    method="As above" if rows else f"{SEMI_SYNTHETIC_METHOD}; mean of {seed_count} seeds",
                )
            )
    return rows


if __name__ == "__main__":
    print_table(run())
