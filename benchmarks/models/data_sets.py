"""Data sets for the benchmarks of the maps. The loaders return up to `row_count` distinct float32 rows, shuffled."""

from functools import cache, partial

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.timing import DATA_DIRECTORY

HELD_OUT_ROW_COUNT = 20_000
CLUSTER_COUNT = 12


def generate_clusters(row_count: int, feature_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return training rows and held-out rows from overlapping Gaussian clusters."""
    rng = np.random.default_rng(0)
    total_row_count = row_count + HELD_OUT_ROW_COUNT
    centers = 2 * rng.normal(size=(CLUSTER_COUNT, feature_count))
    cluster_indices = rng.integers(CLUSTER_COUNT, size=total_row_count)
    X = centers[cluster_indices] + rng.normal(size=(total_row_count, feature_count))
    return X[:row_count], X[row_count:]


def split_rows(rows: np.ndarray, held_out_count: int = 10_000) -> tuple[np.ndarray, np.ndarray]:
    """Return training rows, and float64 held-out rows, which are at most a third of all."""
    held_out_count = min(held_out_count, len(rows) // 3)
    return rows[held_out_count:], rows[:held_out_count].astype(np.float64)


def generate_correlated_rows(row_count: int, feature_count: int) -> np.ndarray:
    """Return a linear mixture of up to 12 Gaussian sources, plus independent noise of a tenth of its amplitude."""
    rng = np.random.default_rng(feature_count)
    rank = min(12, (feature_count + 1) // 2)
    mixture = rng.normal(size=(row_count, rank)) @ rng.normal(size=(rank, feature_count)) / rank**0.5
    return mixture.astype(np.float32) + 0.1 * rng.standard_normal(mixture.shape, np.float32)


def generate_isotropic_rows(row_count: int, feature_count: int) -> np.ndarray:
    return np.random.default_rng(feature_count).standard_normal((row_count, feature_count), np.float32)


def load_landsat_patches(row_count: int, side_length: int, band_count: int = 6) -> np.ndarray:
    """Return square patches of a Landsat scene, with `side_length**2 * band_count` features."""
    import rasterio

    with rasterio.open(DATA_DIRECTORY / "rasters/L7_ETMs.tif") as scene:
        bands = scene.read()[:band_count]
    patches = sliding_window_view(bands, (band_count, side_length, side_length))[0]
    indices = _draw_indices(patches.shape[0] * patches.shape[1], row_count)
    return patches[np.divmod(indices, patches.shape[1])].reshape(len(indices), -1).astype(np.float32)


def load_water_readings(row_count: int) -> np.ndarray:
    """Return standardized hourly temperature, salinity, oxygen and pH at three estuary stations."""
    paths = sorted(DATA_DIRECTORY.glob("water/nerrs_hourly/*.csv.gz"))
    readings = pd.concat(pd.read_csv(path, usecols=["temp", "sal", "do", "ph"]) for path in paths).dropna()
    standardized = ((readings - readings.mean()) / readings.std()).to_numpy(np.float32)
    return standardized[_draw_indices(len(standardized), row_count)]


def load_eeg_samples(row_count: int, channel_count: int) -> np.ndarray:
    """Return unfiltered samples of evenly spaced EEG channels, in µV."""
    samples = _read_recordings("motor_physionet/S002*.edf", "eeg")
    return 1e6 * samples[:, :: samples.shape[1] // channel_count][_draw_indices(len(samples), row_count)]


def load_meg_samples(row_count: int) -> np.ndarray:
    """Return unfiltered samples of 204 gradiometers, in fT/cm."""
    samples = _read_recordings("meg_sample_raw/*.fif", "grad")
    return 1e13 * samples[_draw_indices(len(samples), row_count)]


@cache
def _read_recordings(pattern: str, channel_type: str) -> np.ndarray:
    import mne

    recordings = [mne.io.read_raw(path, verbose="error") for path in sorted(DATA_DIRECTORY.glob(f"meg/{pattern}"))]
    signals = [recording.pick(channel_type).get_data() for recording in recordings]
    return np.hstack(signals).T.astype(np.float32, order="C")


def _draw_indices(available_count: int, row_count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(available_count)[:row_count]


# Each name ends with the number of features.
DATA_SETS = {
    "Landsat, 3": partial(load_landsat_patches, side_length=1, band_count=3),
    "Landsat, 6": partial(load_landsat_patches, side_length=1),
    "Landsat, 54": partial(load_landsat_patches, side_length=3),
    "Landsat, 294": partial(load_landsat_patches, side_length=7),
    "Landsat, 150": partial(load_landsat_patches, side_length=5),
    "Landsat, 600": partial(load_landsat_patches, side_length=10),
    "Water, 4": load_water_readings,
    "EEG, 16": partial(load_eeg_samples, channel_count=16),
    "EEG, 64": partial(load_eeg_samples, channel_count=64),
    "MEG, 204": load_meg_samples,
    "Correlated, 8": partial(generate_correlated_rows, feature_count=8),
    "Correlated, 32": partial(generate_correlated_rows, feature_count=32),
    "Correlated, 1,000": partial(generate_correlated_rows, feature_count=1000),
    "Isotropic, 100": partial(generate_isotropic_rows, feature_count=100),
}
