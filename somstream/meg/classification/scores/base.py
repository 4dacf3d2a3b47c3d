"""The interface of a scorer, and the dimensions of the trials that it receives."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from somstream.core.checkpoint import Checkpointable

# Means are cumulative up to this many trials, and exponentially weighted after that.
MAX_AVERAGED_TRIALS = 2000


class TrialFormat(NamedTuple):
    """Trials have shape (sample_count, channel_count), with evenly spaced samples at `sfreq` Hz."""

    class_count: int
    sample_count: int
    channel_count: int
    sfreq: float

    def build_fourier_basis(self, low_hz: float, high_hz: float) -> np.ndarray:
        """Return the sines and cosines of a band as rows, at its center and at each resolvable step from there."""
        high_hz = max(min(high_hz, self.sfreq / 2), low_hz)
        resolution_hz = self.sfreq / self.sample_count
        step_count = int((high_hz - low_hz) / 2 / resolution_hz + 0.1)
        return self.build_sinusoids((low_hz + high_hz) / 2 + resolution_hz * np.arange(-step_count, step_count + 1))

    def build_sinusoids(self, frequencies_hz: np.ndarray) -> np.ndarray:
        """Return a cosine and a sine for each frequency, with shape (2 * len(frequencies_hz), sample_count)."""
        phases = 2 * np.pi * np.outer(frequencies_hz, np.arange(self.sample_count) / self.sfreq)
        return (np.vstack([np.cos(phases), np.sin(phases)]) * np.sqrt(2 / self.sample_count)).astype(np.float32)


class ScoredTrial(NamedTuple):
    """A scorer's output for one trial.

    `scores` has shape (class_count, score_count), at any scale. `features` is whatever the scorer needs to learn the
    trial. `whitened_power` is the trial's power relative to the scorer's noise model, if it has one.
    """

    scores: np.ndarray
    features: Any
    whitened_power: float | None = None


class ScorePrior(NamedTuple):
    """The mean and standard deviation of a score's weight before any trial, and the weight's lower bound."""

    mean: float
    standard_deviation: float
    lower_bound: float = 0.0


class Scorer(Checkpointable, ABC):
    """Scores a trial for each class, from earlier trials only.

    A score depends on the signal alone: it has no term for the class frequencies. The calibrator adds that.
    """

    @abstractmethod
    def score_trial(self, data: np.ndarray, is_inactive_channel: np.ndarray) -> ScoredTrial:
        """Score scaled `data` of shape (sample_count, channel_count), without changing any state."""

    @abstractmethod
    def learn_trial(self, features: Any, label: int) -> None:
        """Learn the trial for which `score_trial` has just returned `features`."""
