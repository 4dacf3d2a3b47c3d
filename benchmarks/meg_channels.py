"""MEG and EEG: how soon a noisy channel is named, and how many channels of clean recordings are."""

from unittest.mock import patch

import numpy as np

from benchmarks.meg_recordings import EVOKED_RECORDINGS, MOTOR_RECORDINGS, SSVEP_RECORDINGS, get_default_result
from benchmarks.timing import ResultRow, print_table
from somstream.core.pipeline import MessageBatch
from somstream.files.recordings import open_recording
from somstream.meg import channel_monitor, stream
from somstream.meg.channels import pick_channels
from somstream.meg.config import MegConfig
from somstream.meg.messages import MessageEncoder, RecordingInfo
from tests.support.requirements import DATA_DIRECTORY

NOISE_RATIO = 10
DETECTION_LIMIT_S = 10
_CLEAN_DURATION_S = 12
_RAW_FILE_PATTERNS = {
    "meg_sample_raw": "*.fif",
    "eeg_eeglab": "*.set",
    "motor_physionet": "S001R05.edf",
    "ssvep_exo": "subject01/*_raw.fif",
    "muse_p300_s1": "*.csv.gz",
}
# No event has these codes, so the monitor has no trials to rely on.
_CONFIG = MegConfig(classes={"one": "unused 1", "two": "unused 2"})


def run(quick: bool = False) -> list[ResultRow]:
    dataset_names = list(_RAW_FILE_PATTERNS)[-1:] if quick else _RAW_FILE_PATTERNS
    return [*map(measure_detection, dataset_names), *measure_false_detections(quick)]


def measure_detection(dataset_name: str) -> ResultRow:
    recording = open_recording(min((DATA_DIRECTORY / "meg" / dataset_name).glob(_RAW_FILE_PATTERNS[dataset_name])))
    info = RecordingInfo(
        recording=dataset_name,
        start=0,
        sfreq=recording.sfreq,
        channels=recording.channels,
        types=recording.channel_types,
        projectors=recording.projectors,
    )
    samples = recording.read_samples(0, round((_CLEAN_DURATION_S + DETECTION_LIMIT_S) * info.sfreq))
    clean_bad_channels = _list_bad_channels_by_second(info, samples)[-1]
    candidates = [index for index in pick_channels(_CONFIG, info) if info.channels[index] not in clean_bad_channels]
    rng = np.random.default_rng(0)
    summaries = []
    is_met = True
    for start_s in (_CLEAN_DURATION_S, 0):
        delays_s = np.array(
            [_measure_delay_s(info, samples, channel, start_s, rng) for channel in rng.permutation(candidates)[:16]]
        )
        is_in_time = delays_s <= DETECTION_LIMIT_S
        is_met &= bool(is_in_time.all())
        summaries.append(f"{is_in_time.sum()} of {len(delays_s)} within {delays_s[is_in_time].max(initial=0):.0f} s")
    return ResultRow(
        f"`{dataset_name}`: channels named, after turning noisy; noisy from the start",
        "; ".join(summaries),
        target=f"all, within {DETECTION_LIMIT_S} s",
        met=is_met,
        method=f"Unchanged, it has {len(clean_bad_channels)} of {len(candidates) + len(clean_bad_channels)} named. "
        f"One channel at a time gets {NOISE_RATIO} times its own signal added, with random phases",
    )


def _measure_delay_s(
    info: RecordingInfo, samples: np.ndarray, channel_index: int, start_s: int, rng: np.random.Generator
) -> float:
    """Add noise with the channel's own spectrum from `start_s`, and return how much later the channel is named."""
    spectrum = np.fft.rfft(samples[:, channel_index] - samples[:, channel_index].mean())
    noise = NOISE_RATIO * np.fft.irfft(spectrum * np.exp(2j * np.pi * rng.random(len(spectrum))), len(samples))
    start = round(start_s * info.sfreq)
    noisy_samples = samples.copy()
    noisy_samples[start:, channel_index] += noise[start:]
    is_named = [info.channels[channel_index] in names for names in _list_bad_channels_by_second(info, noisy_samples)]
    return is_named.index(True) + 1 - start_s if any(is_named) else np.inf


def _list_bad_channels_by_second(info: RecordingInfo, samples: np.ndarray) -> list[dict[str, str]]:
    pipeline = stream.open_pipeline("lab", _CONFIG)
    encoder = MessageEncoder("lab", info)
    block_size = int(info.sfreq)
    messages = [encoder.encode_info()]
    messages += [
        encoder.encode_block(row, samples[row : row + block_size]) for row in range(0, len(samples), block_size)
    ]
    bad_channels = []
    for message in messages:
        pipeline.process_messages(MessageBatch([message.topic], [message.payload], [0.0]), None)
        bad_channels.append(pipeline.get_status().get("bad_channels", {}))
    return bad_channels[1:]


def measure_false_detections(quick: bool) -> list[ResultRow]:
    fractions = []
    auc_losses = [0.0]
    recordings = SSVEP_RECORDINGS[:1] if quick else [*SSVEP_RECORDINGS, *MOTOR_RECORDINGS, *EVOKED_RECORDINGS]
    for recording in recordings:
        result = get_default_result(recording)
        fractions.append(len(result.noisy_channels) / result.trials.shape[2])
        if result.noisy_channels:
            with patch.object(channel_monitor, "NOISY_OUTLIER_COUNT", np.inf):
                auc_losses.append(recording.classify().auc - result.auc)
    return [
        ResultRow(
            "Accuracy tasks: largest fraction of channels ever named noisy",
            f"{max(fractions):.1%}",
            target="3%",
            met=max(fractions) <= 0.03,
            method=f"{np.count_nonzero(fractions)} of {len(recordings)} tasks have any. The thresholds were chosen "
            "with these recordings in view",
        ),
        ResultRow(
            "Accuracy tasks: largest loss of AUC from leaving them out",
            f"{max(auc_losses):.3f}",
            target="0.005",
            met=max(auc_losses) <= 0.005,
            method="Against the same task with detection turned off",
        ),
    ]


if __name__ == "__main__":
    print_table(run())
