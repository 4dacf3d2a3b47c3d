"""The real recordings of the paradigm benchmark, and their split into a tuning half and a held-out half.

The split was fixed before any default was chosen. Only the tuning half may be used to choose a constant.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import mne
import numpy as np
from scipy.io import loadmat

from somstream.meg import stream
from somstream.meg.classification.classifier import TrialClassifier
from somstream.meg.config import MegConfig
from somstream.meg.messages import MessageEncoder, RecordingInfo
from tests.support.meg_tasks import ClassificationTask, TaskResult, compute_pooled_auc, load_real_task, run_task
from tests.support.requirements import DATA_DIRECTORY

_MEG_DIRECTORY = DATA_DIRECTORY / "meg"
_BLOCK_SAMPLES = 4096
SSVEP_FREQUENCIES_HZ = {"13 Hz": 13, "21 Hz": 21, "17 Hz": 17}


class Recording(NamedTuple):
    """`classify(**settings)` runs somstream with its defaults, apart from the events and `settings`."""

    name: str
    is_held_out: bool
    classify: Callable[..., TaskResult]


@cache
def get_default_result(recording: Recording) -> TaskResult:
    """Return the result with default settings, which several measurements share."""
    return recording.classify()


def _classify_files(config: MegConfig, paths: Sequence[Path], event_paths: Sequence[Path] = ()) -> TaskResult:
    messages = stream.read_messages("lab", config, paths, lambda _: None, paced=False, event_paths=event_paths)
    return run_task(ClassificationTask(config, list(messages)))


def _classify_ssvep(subject: int, **settings: Any) -> TaskResult:
    paths = sorted((_MEG_DIRECTORY / "ssvep_exo" / f"subject{subject:02}").glob("*_raw.fif"))
    classes = dict(zip(SSVEP_FREQUENCIES_HZ, (2, 3, 4), strict=True))
    config = MegConfig(classes=classes, paradigm="ssvep", frequencies_hz=SSVEP_FREQUENCIES_HZ, **settings)
    return _classify_files(config, paths, [path.with_name(path.name.replace("_raw", "-eve")) for path in paths])


def _classify_motor(subject: int, **settings: Any) -> TaskResult:
    paths = [_MEG_DIRECTORY / "motor_physionet" / f"S{subject:03}R{run:02}.edf" for run in (5, 6, 9, 10, 13, 14)]
    return _classify_files(MegConfig(classes={"hands": "T1", "feet": "T2"}, paradigm="motor", **settings), paths)


def _classify_arrays(runs: Sequence[tuple[np.ndarray, np.ndarray]], sfreq: float) -> TaskResult:
    """Each run is its samples and its trigger channel, which is 2 for a target and 1 for another stimulus."""
    messages = []
    for index, (samples, trigger) in enumerate(runs):
        channels = [*map(str, range(samples.shape[1])), "STI"]
        encoder = MessageEncoder(
            "lab", RecordingInfo(recording=str(index), start=index * 1e4, sfreq=sfreq, channels=channels)
        )
        messages.append(encoder.encode_info())
        columns = np.c_[samples, trigger]
        for start in range(0, len(columns), _BLOCK_SAMPLES):
            messages.append(encoder.encode_block(start, columns[start : start + _BLOCK_SAMPLES]))
    return run_task(ClassificationTask(MegConfig(classes={"other": 1, "target": 2}, trigger="STI"), messages))


def _classify_gtec(subject: int) -> TaskResult:
    variables = loadmat(_MEG_DIRECTORY / "p300_gtec" / f"S{subject}.mat")
    return _classify_arrays([(variables["y"], (variables["trig"] != 0) * 1 + (variables["trig"] > 0))], sfreq=250)


def load_speller_runs() -> list[dict[str, np.ndarray]]:
    return [loadmat(path) for path in sorted((_MEG_DIRECTORY / "p300_speller").glob("*.mat"))]


def _classify_speller() -> TaskResult:
    files = load_speller_runs()
    return _classify_arrays([(run["signal"], run["Flashing"] * (1 + run["StimulusType"])) for run in files], sfreq=240)


def _classify_meg_epochs(class_count: int) -> TaskResult:
    """These trials are already filtered and cut. The first two classes are the auditory ones."""
    epochs = mne.read_epochs(_MEG_DIRECTORY / "meg_sample_epochs" / "sample-epo.fif", verbose="error")
    epochs = epochs[epochs.events[:, 2] <= class_count].crop(0, None)
    trials = epochs.get_data().transpose(0, 2, 1).astype(np.float32, order="C")
    labels = epochs.events[:, 2] - 1
    config = MegConfig(classes={str(code): code for code in range(1, class_count + 1)})
    classifier = TrialClassifier(config, epochs.ch_names, epochs.times)
    predictions = [classifier.predict_trial(trial, "", label) for trial, label in zip(trials, labels, strict=True)]
    probabilities = np.array([prediction.probabilities for prediction in predictions])
    return TaskResult(compute_pooled_auc(labels, probabilities), {}, trials, labels, probabilities)


def _classify_dataset(dataset_name: str) -> TaskResult:
    return run_task(load_real_task(dataset_name))


SSVEP_RECORDINGS = [Recording(f"subject {n}", n % 2 == 0, partial(_classify_ssvep, n)) for n in range(1, 7)]
MOTOR_RECORDINGS = [Recording(f"subject {n}", n % 2 == 0, partial(_classify_motor, n)) for n in range(1, 5)]
SPELLER_RECORDING = Recording("`p300_speller`", False, _classify_speller)
EVOKED_RECORDINGS = [
    Recording("`eeg_eeglab`", False, partial(_classify_dataset, "eeg_eeglab")),
    Recording("`muse_p300_s1`", False, partial(_classify_dataset, "muse_p300_s1")),
    Recording("`muse_aud_s1`", False, partial(_classify_dataset, "muse_aud_s1")),
    Recording("`p300_gtec` 1", False, partial(_classify_gtec, 1)),
    SPELLER_RECORDING,
    Recording("`muse_n170_s1`", True, partial(_classify_dataset, "muse_n170_s1")),
    Recording("`muse_p300_s2`", True, partial(_classify_dataset, "muse_p300_s2")),
    Recording("`p300_gtec` 2", True, partial(_classify_gtec, 2)),
    Recording("`meg_sample_epochs`, four classes (MEG)", True, partial(_classify_meg_epochs, 4)),
    Recording("`meg_sample_epochs`, auditory left or right (MEG)", True, partial(_classify_meg_epochs, 2)),
]
