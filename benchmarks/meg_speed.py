"""MEG: the processor time of a trial and of the signal, at 306 channels."""

import numpy as np

from benchmarks.meg_live import LIVE_SETUP, PARADIGM_SETTINGS, measure_real_time_factor
from benchmarks.meg_peers import (
    XDAWN_NAMES_BY_FILTER_COUNT,
    create_motor_peers,
    create_peers,
    prepare_peer_input,
)
from benchmarks.timing import ResultRow, measure_best_times, print_table
from somstream.meg.classification.classifier import TrialClassifier
from somstream.meg.config import MegConfig
from somstream.meg.epochs import EpochExtractor, compute_trial_times
from somstream.simulate.scanner import TRIGGER_CHANNEL, Scanner


def run(quick: bool = False) -> list[ResultRow]:
    real_time_factor = measure_real_time_factor(60 if quick else 200)
    return [
        *(measure_trial_speed(paradigm, quick) for paradigm in PARADIGM_SETTINGS),
        ResultRow(
            "Signal that one core handles",
            f"{real_time_factor:.0f}× real time",
            target="20×",
            met=real_time_factor >= 20,
            method=f"{LIVE_SETUP}; a trial a second; by the processor time of the stream's process",
        ),
    ]


def measure_trial_speed(paradigm: str, quick: bool) -> ResultRow:
    channel_count = 306
    sfreq = 1000
    timed_trial_count = 8 if quick else 64 if paradigm == "evoked" else 32
    # Rhythms come in longer trials, so a session has fewer.
    trial_count = 20 if quick else 300 if paradigm == "evoked" else 40
    config = MegConfig(classes={"left": 1, "right": 2}, trigger=TRIGGER_CHANNEL, **PARADIGM_SETTINGS[paradigm])
    times_s = compute_trial_times(config, sfreq)
    picks = list(range(channel_count))
    samples = Scanner(channel_count, sfreq, codes=(1, 2), interval_s=0.31).record(trial_count + 20)
    extractor = EpochExtractor(config, sfreq, times_s, picks, trigger_index=channel_count)
    trials = list(extractor.add_samples(0, samples))[:trial_count]
    labels = [trial.label for trial in trials]
    peer_input = prepare_peer_input(np.array([trial.data for trial in trials]))
    # CCA has nothing to refit, so the tangent space stands in for a trained SSVEP decoder too.
    peer_name = XDAWN_NAMES_BY_FILTER_COUNT[2] if paradigm == "evoked" else "tangent space"
    classifier = TrialClassifier(config, list(map(str, picks)), times_s)

    def learn_trials(stop: int = timed_trial_count) -> None:
        for trial in trials[:stop]:
            classifier.predict_trial(trial.data, "", trial.label)

    def refit_peer() -> None:
        (create_peers() | create_motor_peers())[peer_name].fit(peer_input, labels)

    learn_trials(len(trials))
    best_times_s = measure_best_times({"somstream": learn_trials, "peer": refit_peer}, 5 if paradigm == "evoked" else 1)
    trial_time_s = best_times_s["somstream"] / timed_trial_count
    speedup = best_times_s["peer"] / trial_time_s
    return ResultRow(
        f"Predict and learn one trial, {paradigm}, 306 channels",
        f"{trial_time_s * 1e3:.2f} ms",
        f"{best_times_s['peer'] * 1e3:.0f} ms (refitting {peer_name} on {trial_count} trials)",
        speedup,
        "100×",
        speedup >= 100,
        f"{len(times_s)} samples a trial; mean of {timed_trial_count} trials, periodic refits included",
    )


if __name__ == "__main__":
    print_table(run())
