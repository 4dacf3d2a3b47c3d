"""The time of `KMER.fit` relative to `SOM.fit`, and how equal its activation rates are."""

import numpy as np
from scipy.io import loadmat

from benchmarks.models.data_sets import DATA_SETS, split_rows
from benchmarks.timing import DATA_DIRECTORY, ResultRow, measure_best_times
from somstream import KMER, SOM

# The target activation rate ρ/N of a default KMER, and the relative error that is allowed.
ACTIVATION_RATE = 2 / 16
ACTIVATION_TOLERANCE = 0.2
MAX_SLOWDOWN = 5
FIT_CASES = [
    ("Water, 4", 4),
    ("Water, 4", 10),
    ("Water, 4", 50),
    ("Correlated, 32", 20),
    ("EEG, 64", 20),
    ("EEG, 64", 50),
    ("MEG, 204", 20),
]


def measure_fit(data_set: str, side_length: int) -> ResultRow:
    X, held_out = split_rows(DATA_SETS[data_set](30_000))
    kmer = KMER((side_length, side_length), random_state=0)
    som = SOM((side_length, side_length), random_state=0)
    times_s = measure_best_times({"KMER": lambda: kmer.fit(X), "SOM": lambda: som.fit(X)}, repeats=2)
    slowdown = times_s["KMER"] / times_s["SOM"]
    target_rate = kmer.rho_ / side_length**2
    relative_rates = kmer.activations(held_out).mean(axis=0) / target_rate
    sampling_error = np.sqrt((1 / len(X) + 1 / len(held_out)) / target_rate)
    return ResultRow(
        f"`KMER.fit`, {data_set} features, {side_length}×{side_length}",
        f"{times_s['KMER'] * 1e3:,.0f} ms",
        f"our SOM {times_s['SOM'] * 1e3:,.0f} ms",
        1 / slowdown,
        f"{1 / MAX_SLOWDOWN}×",
        bool(slowdown <= MAX_SLOWDOWN and abs(relative_rates.mean() - 1) <= ACTIVATION_TOLERANCE),
        f"{len(X):,} rows. Held-out rates over ρ/N: {relative_rates.mean():.2f} ± {relative_rates.std():.2f}; "
        f"sampling alone gives ± {sampling_error:.2f}",
    )


def measure_gaussian_activation_rates() -> list[ResultRow]:
    rng = np.random.default_rng(0)
    results = []
    for feature_count in (2, 100):
        X = rng.normal(size=(25_000, feature_count))
        relative_errors = []
        for unit in (1e-13, 100):
            activations = KMER(random_state=0).fit(X[:5000] * unit).activations(X[5000:] * unit)
            relative_errors.append(activations.mean(axis=0) / ACTIVATION_RATE - 1)
        max_error = float(np.abs(relative_errors).max())
        results.append(
            ResultRow(
                f"kMER, the worst neuron's miss of ρ/N, d = {feature_count}",
                f"{max_error:.0%}",
                target=f"{ACTIVATION_TOLERANCE:.0%}",
                met=max_error <= ACTIVATION_TOLERANCE,
                method="Defaults; 5,000 Gaussian samples learned and 20,000 fresh, in tesla and in femtotesla",
            )
        )
    return results


def measure_meg_activation_rates() -> ResultRow:
    mean_rates = []
    for path in sorted(DATA_DIRECTORY.glob("meg/meg_prestim_jones/*.mat")):
        trials = loadmat(path)["prestim_raw_yes_no"]
        training_windows = trials[::2].reshape(-1, 100)
        held_out_windows = trials[1::2].reshape(-1, 100)
        mean_rates.append(KMER(random_state=0).fit(training_windows).activations(held_out_windows).mean())
    is_target_met = None
    if mean_rates:
        is_target_met = bool(np.abs(np.divide(mean_rates, ACTIVATION_RATE) - 1).max() <= ACTIVATION_TOLERANCE)
    return ResultRow(
        "kMER, mean activation on real MEG (Jones lab)",
        ", ".join(f"{rate:.3f}" for rate in mean_rates) or "not run: no data",
        target=f"{ACTIVATION_RATE} ± {ACTIVATION_TOLERANCE:.0%}",
        met=is_target_met,
        method="Three subjects; 100-sample windows of the odd trials learned, and of the even ones tested",
    )


def measure_kmer() -> list[ResultRow]:
    results = [measure_fit(*case) for case in FIT_CASES]
    return [*results, *measure_gaussian_activation_rates(), measure_meg_activation_rates()]
