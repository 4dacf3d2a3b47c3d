"""Classification tasks, and the protocol that scores both somstream and its peers.

The first 20% of a task's trials are not scored. The rest are predicted from earlier trials only, none is rejected,
and the AUC is pooled. Peers are refitted before each of ten blocks; somstream learns after every trial.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import signal
from sklearn.metrics import roc_auc_score

from somstream.core.pipeline import MessageBatch, OutgoingMessage
from somstream.core.table import Table, concatenate_tables
from somstream.meg import stream
from somstream.meg.classification.classifier import TrialClassifier
from somstream.meg.classification.metrics import PrequentialMetrics
from somstream.meg.config import MegConfig
from somstream.meg.epochs import Trial
from somstream.meg.messages import MessageEncoder, RecordingInfo
from somstream.meg.pipeline import MegPipeline
from tests.support.requirements import DATA_DIRECTORY

REAL_DATASETS = ("eeg_eeglab", "muse_n170_s1", "muse_p300_s1", "muse_p300_s2", "muse_aud_s1")
_BLOCK_COUNT = 10
LABEL_ORDERS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "blocked": lambda rng, trial_count: 2 * np.arange(trial_count) // trial_count,
    "alternating": lambda rng, trial_count: np.arange(trial_count) % 2,
    "random": lambda rng, trial_count: rng.integers(2, size=trial_count),
}


class ClassificationTask(NamedTuple):
    config: MegConfig
    messages: list[OutgoingMessage]


class TaskResult(NamedTuple):
    """`trials` has shape (trial_count, sample_count, channel_count), as the pipeline extracted them."""

    auc: float
    status: dict[str, Any]
    trials: np.ndarray
    labels: np.ndarray
    probabilities: np.ndarray
    # The stream's results table, and the channels that its status ever called noisy.
    results: Table | None = None
    noisy_channels: frozenset[str] = frozenset()


def load_real_task(dataset_name: str) -> ClassificationTask:
    """The config has default settings apart from the events and, for EEGLAB, the protocol's window."""
    directory = DATA_DIRECTORY / "meg" / dataset_name
    if dataset_name == "eeg_eeglab":
        paths = [directory / "eeglab_data.set"]
        config = MegConfig(classes={"rest": "baseline", "stimulus": "square"}, window_s=(0, 0.5))
    else:
        paths = sorted(directory.glob("*.csv.gz"))
        trigger = "Marker" if dataset_name in ("muse_p300_s1", "muse_p300_s2") else "Marker0"
        config = MegConfig(classes={"one": 1, "two": 2}, trigger=trigger)
    messages = stream.read_messages("lab", config, paths, lambda fraction_done: None, paced=False)
    return ClassificationTask(config, list(messages))


def generate_semi_synthetic_task(
    is_detection: bool, trial_counts: tuple[int, int], seed: int = 0
) -> ClassificationTask:
    """Add real averaged responses, reduced to two components and scaled by 0.15, to noise with a real covariance.

    The classes are a left stimulus and either no stimulus, if `is_detection`, or a right one. The noise has the real
    covariance after the 1-40 Hz filter, and the responses pass through that filter too.
    """
    import mne

    directory = DATA_DIRECTORY / "meg" / "meg_sample_evoked_cov"
    conditions = ["Left visual", "Right visual"]
    evokeds = mne.read_evokeds(directory / "test-ave.fif.gz", conditions, baseline=(None, 0), verbose="error")
    left, right = (evoked.pick("meg").crop(0, 0.3) for evoked in evokeds)
    sfreq = left.info["sfreq"]
    covariance = mne.read_cov(directory / "test-cov.fif.gz", verbose="error").pick_channels(left.ch_names).data
    noise_scales = np.sqrt(np.diag(covariance))
    mixing_matrix = _compute_mixing_matrix(covariance / np.outer(noise_scales, noise_scales), sfreq)
    responses_by_code = {
        1: _reduce_response(right.data.T / noise_scales) * (0 if is_detection else 1),
        2: _reduce_response(left.data.T / noise_scales),
    }

    rng = np.random.default_rng(seed)
    info = RecordingInfo(recording="semi-synthetic", start=0, sfreq=sfreq, channels=[*left.ch_names, "STI101"])
    encoder = MessageEncoder("lab", info)
    messages = [encoder.encode_info()]
    block_size = round(0.5 * sfreq)
    onset = round(0.1 * sfreq)
    for trial_index, code in enumerate(rng.permutation([2] * trial_counts[0] + [1] * trial_counts[1])):
        samples = rng.normal(size=(block_size, len(noise_scales))) @ mixing_matrix
        response = responses_by_code[code]
        response_start = onset + round(rng.uniform(-0.01, 0.01) * sfreq)
        samples[response_start : response_start + len(response)] += rng.lognormal(0, 0.3) * response
        trigger = np.zeros(block_size)
        trigger[onset : onset + 5] = code
        messages.append(encoder.encode_block(trial_index * block_size, np.c_[samples * noise_scales, trigger]))
    config = MegConfig(classes={"one": 1, "two": 2}, trigger="STI101", window_s=(0, 0.3), band_hz=(1, 40))
    return ClassificationTask(config, messages)


def _compute_mixing_matrix(correlation: np.ndarray, sfreq: float) -> np.ndarray:
    """Return the matrix that gives white noise the covariance `correlation` after the 1-40 Hz filter."""
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    sections = signal.butter(4, (1, 40), "band", fs=sfreq, output="sos")
    impulse_response = signal.sosfilt(sections, signal.unit_impulse(20_000))
    # Projection left three directions without noise, in which rounding errors alone would reveal the responses.
    eigenvalues = eigenvalues.clip(eigenvalues[3])
    return (eigenvectors * np.sqrt(eigenvalues)).T / np.linalg.norm(impulse_response)


def _reduce_response(response: np.ndarray) -> np.ndarray:
    u, s, vt = np.linalg.svd(response, full_matrices=False)
    return 0.15 * (u[:, :2] * s[:2]) @ vt[:2]


def run_task(task: ClassificationTask, replacement_labels: Iterable[int] | None = None) -> TaskResult:
    """Run `task` through the stream's pipeline. `replacement_labels` is for the control with shuffled labels."""
    pipeline = stream.open_pipeline("lab", task.config)
    trials = _capture_trials(pipeline, replacement_labels)
    tables = []
    noisy_channels = frozenset()
    for message in task.messages:
        output = pipeline.process_messages(MessageBatch([message.topic], [message.payload], [0.0]), None)
        tables.append(output.tables["results"])
        if pipeline.recording:
            causes = pipeline.recording.get_bad_channels()
            noisy_channels |= {channel for channel, cause in causes.items() if cause == "noisy"}
    results = concatenate_tables(tables)
    class_names = list(task.config.classes)
    labels = np.array([class_names.index(name) for name in results["label"]])
    probabilities = np.column_stack([results[f"p_{name}"] for name in class_names])
    auc = compute_pooled_auc(labels, probabilities)
    return TaskResult(auc, pipeline.get_status(), np.nan_to_num(trials), labels, probabilities, results, noisy_channels)


def _capture_trials(pipeline: MegPipeline, replacement_labels: Iterable[int] | None) -> list[np.ndarray]:
    """Patch `pipeline` so that it appends each trial's data to the returned list."""
    trials = []
    predict_trial = pipeline.model_manager.predict_trial
    labels = None if replacement_labels is None else iter(replacement_labels)

    def capture_and_predict(data: np.ndarray, trial: Trial, *args: Any, **kwargs: Any) -> Any:
        trials.append(data)
        if labels is not None:
            trial.label = int(next(labels))
        return predict_trial(data, trial, *args, **kwargs)

    pipeline.model_manager.predict_trial = capture_and_predict
    return trials


def iter_summaries(trials: np.ndarray, labels: np.ndarray) -> Iterator[dict[str, Any]]:
    """Classify `trials` (trial_count, sample_count, channel_count), and yield the verdict's keys after each."""
    config = MegConfig(classes={"one": 1, "two": 2})
    classifier = TrialClassifier(config, [""] * trials.shape[2], np.arange(trials.shape[1]) / config.trial_rate_hz)
    metrics = PrequentialMetrics(class_count=2)
    for trial, label in zip(trials.astype(np.float32), labels, strict=True):
        metrics.add_prediction(classifier.predict_trial(trial, "", label), label)
        yield metrics.build_summary()


def count_unscored_trials(trial_count: int) -> int:
    return trial_count // 5


def compute_pooled_auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """`scores` has a column for each class. The AUC is the mean of each class against the rest."""
    scored = np.s_[count_unscored_trials(len(labels)) :]
    return float(roc_auc_score(np.eye(scores.shape[1])[labels[scored]], scores[scored]))


def compute_blockwise_auc(result: TaskResult, predict_block: Callable[[int, int], np.ndarray]) -> float:
    """`predict_block(start, stop)` must score those trials using only the trials before `start`."""
    trial_count = len(result.labels)
    scores = np.zeros_like(result.probabilities)
    boundaries = np.linspace(count_unscored_trials(trial_count), trial_count, _BLOCK_COUNT + 1).astype(int)
    for start, stop in pairwise(boundaries):
        scores[start:stop] = predict_block(start, stop)
    return compute_pooled_auc(result.labels, scores)
