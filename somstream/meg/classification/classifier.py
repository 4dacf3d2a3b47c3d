"""Predict a trial's class, then learn from the trial.

In `classify` mode the map's input is the trial's combined scores and power, and the neurons' votes correct the
calibrated probabilities. In `explore` mode the input is the waveform, and the votes alone give the probabilities.
"""

from typing import NamedTuple

import numpy as np

from somstream.core.checkpoint import RESIZABLE, Checkpointable, CheckpointState, Stored
from somstream.meg.classification.calibration import LogisticCalibrator, ScoreNormalizer
from somstream.meg.classification.imputer import ChannelImputer
from somstream.meg.classification.scaler import ChannelScaler
from somstream.meg.classification.scores.base import ScoredTrial, TrialFormat
from somstream.meg.classification.scores.registry import create_scorers
from somstream.meg.classification.spectrum import WelchSpectrum
from somstream.meg.config import NO_LABEL, MegConfig
from somstream.models.online_map import OnlineMap

DEFAULT_MAP_SHAPE = (4, 4)
REPLAY_BUFFER_TRIALS = 1024
REPLAYED_TRIALS_BY_MODE = {"classify": 8, "explore": 30}
# The strength of the prior on each neuron's votes.
PRIOR_TRIALS_BY_MODE = {"classify": 200, "explore": 5}
# The classifier is warming up until two classes have this many learned trials.
WARM_UP_TRIALS_PER_CLASS = 5
# A trial's weight in the calibration rises linearly to 1 over this many trials: the first scores are the least typical.
CALIBRATION_RAMP_TRIALS = 20


class Prediction(NamedTuple):
    """The result for one trial.

    `evidence` is each class's log likelihood, up to a constant: unlike `probabilities`, it excludes the class
    frequencies. `feature_vector` is the map's input, and `novelty` is its distance from the winning `neuron`.
    """

    probabilities: np.ndarray
    evidence: np.ndarray
    neuron: int
    novelty: float
    flag: str
    is_warming_up: bool
    feature_vector: np.ndarray


class _TrainingSample(NamedTuple):
    """A labeled trial, with the values that were computed to predict it."""

    scaled_data: np.ndarray
    imputed_data: np.ndarray
    scored_trials: list[ScoredTrial]
    feature_vector: np.ndarray
    calibration_scores: np.ndarray
    waveform: np.ndarray
    label: int


class ReplayBuffer(Checkpointable):
    """A ring buffer of the latest learned trials, each with the features and scores that it had before learning.

    `waveforms` are for display. For a rhythm they are power spectra in dB, averaged over the channels.
    """

    STATE = {
        "feature_vectors": "feature_vectors",
        "scores": "scores",
        "waveforms": "waveforms",
        "labels": "labels",
        "trial_count": "trial_count",
    }

    def __init__(self, feature_count: int, class_count: int, score_count: int, point_count: int) -> None:
        self.feature_vectors = np.zeros((REPLAY_BUFFER_TRIALS, feature_count), np.float32)
        self.scores = np.zeros((REPLAY_BUFFER_TRIALS, class_count, score_count), np.float32)
        self.waveforms = np.zeros((REPLAY_BUFFER_TRIALS, point_count), np.float16)
        self.labels = np.zeros(REPLAY_BUFFER_TRIALS, np.int8)
        self.trial_count = 0

    @property
    def filled_rows(self) -> slice:
        return slice(min(self.trial_count, REPLAY_BUFFER_TRIALS))

    def compute_trial_weights(self) -> np.ndarray:
        """Return the calibration weight of each filled row."""
        if self.trial_count > REPLAY_BUFFER_TRIALS:
            return np.ones(REPLAY_BUFFER_TRIALS)
        return np.minimum(np.arange(1, self.trial_count + 1) / CALIBRATION_RAMP_TRIALS, 1)

    def add_sample(self, sample: _TrainingSample, waveform: np.ndarray) -> None:
        row = self.trial_count % REPLAY_BUFFER_TRIALS
        self.feature_vectors[row] = sample.feature_vector
        self.scores[row] = sample.calibration_scores
        self.waveforms[row] = waveform
        self.labels[row] = sample.label
        self.trial_count += 1


class TrialClassifier(Checkpointable):
    """The classifier for one set of `channels`, whose trials have samples at `times_s` from their onset."""

    # `get_state` adds the scorers.
    STATE = {
        "scaler": "scaler",
        "imputer": "_imputer",
        "class_counts": "class_counts",
        "normalizer": "_normalizer",
        "calibrator": "_calibrator",
        "map": "map",
        "map_score_scale": "_map_score_scale",
        "replay_buffer": "replay_buffer",
        "class_averages": "class_averages",
        "class_spectra": "class_spectra",
        "projection_vectors": Stored("projection_vectors", RESIZABLE),
        "spatial_pattern": "_spatial_pattern",
        "vote_corrections": "_vote_corrections",
        "kernel_width": "_kernel_width",
    }

    def __init__(self, config: MegConfig, channels: list[str], times_s: np.ndarray) -> None:
        self.mode = config.mode
        self.channels = channels
        self.times_s = times_s
        self._seed = config.model.seed
        class_names = list(config.classes)
        if self.mode == "explore":
            self.feature_names = [f"{1000 * time_s:.0f} ms" for time_s in times_s]
        else:
            self.feature_names = [*(f"{name} score" for name in class_names[1:]), "log power"]

        class_count = len(class_names)
        channel_count = len(channels)
        sample_count = len(times_s)
        self.scaler = ChannelScaler(channel_count, config.artefact_ratio)
        self._imputer = ChannelImputer(channel_count)
        self.class_counts = np.zeros(class_count, np.int64)
        sfreq = (sample_count - 1) / (times_s[-1] - times_s[0]) if sample_count > 1 else 1.0
        entries = create_scorers(config, TrialFormat(class_count, sample_count, channel_count, sfreq))
        self._scorers = {key: entry.scorer for key, entry in entries.items()}
        self._priors = {name: prior for entry in entries.values() for name, prior in entry.priors.items()}
        self._normalizer = ScoreNormalizer(len(self._priors))
        self._calibrator = LogisticCalibrator(class_count, list(self._priors.values()))
        self.map = OnlineMap(config.model, len(self.feature_names), DEFAULT_MAP_SHAPE)
        # 1 unless the map was trained on scores that were not normalized, as in a migrated model.
        self._map_score_scale = 1.0
        self.class_averages = np.zeros((class_count, sample_count, channel_count), np.float32)
        # A rhythm is not phase-locked to its event, so it cancels in an average. Its class mean is of log power in dB.
        self._spectrum = None if config.paradigm == "evoked" else WelchSpectrum(sample_count, sfreq, config.band_hz)
        self.frequencies_hz = self._spectrum.frequencies_hz if self._spectrum else np.zeros(0)
        point_count = len(self.frequencies_hz) or sample_count
        self.replay_buffer = ReplayBuffer(len(self.feature_names), class_count, len(self._priors), point_count)
        self.class_spectra = np.zeros((class_count, len(self.frequencies_hz), channel_count), np.float32)
        # The SSP vectors of the last recording that had any. The stream also applies them to a source that has none.
        self.projection_vectors = np.zeros((0, channel_count), np.float32)
        # The channel weights that reduce a trial to one waveform.
        self._spatial_pattern = np.full(channel_count, 1 / np.sqrt(channel_count), np.float32)
        self._vote_corrections = np.ones((self.map.lattice.size, class_count))
        self._kernel_width = 1.0
        self._pending_sample: _TrainingSample | None = None

    @property
    def is_warming_up(self) -> bool:
        trained_class_count = np.count_nonzero(self.class_counts >= WARM_UP_TRIALS_PER_CLASS)
        return bool(trained_class_count < min(2, len(self.class_counts)))

    @property
    def score_weights(self) -> dict[str, float]:
        """The learned weight of each score, by name."""
        return dict(zip(self._priors, self._calibrator.weights.tolist(), strict=True))

    def predict_trial(
        self, data: np.ndarray, flag: str, training_label: int, *, update_scales: bool = True
    ) -> Prediction:
        """Predict `data`, of shape (sample_count, channel_count), and queue it to be learned as `training_label`.

        The trial is not learned if it is flagged, or if `training_label` is `NO_LABEL`.
        """
        self.apply_pending_update()
        if flag:
            data = np.nan_to_num(data)
        scaled = self.scaler.scale_trial(data, update_scales=update_scales and not flag)
        imputed_data = self._imputer.impute_channels(scaled.data, scaled.is_inactive_channel)
        scored_trials = [
            scorer.score_trial(imputed_data, scaled.is_inactive_channel) for scorer in self._scorers.values()
        ]
        scores = self._normalizer.normalize_scores(np.hstack([scored.scores for scored in scored_trials]))
        scores *= self.mode == "classify" and not scaled.is_inactive_channel.all()
        evidence = self._calibrator.compute_evidence(scores)
        waveform = scaled.data @ self._spatial_pattern / np.abs(self._spatial_pattern).sum()
        feature_vector = waveform
        if self.mode == "classify":
            # Unit-length weights keep the map's input on one scale while the calibration changes.
            combined_scores = self._map_score_scale * evidence / (np.linalg.norm(self._calibrator.weights) + 1e-12)
            power = scored_trials[0].whitened_power or np.square(scaled.data).mean()
            feature_vector = np.r_[combined_scores[1:] - combined_scores[0], np.log(power + 1e-3)].astype(np.float32)

        squared_distances = self._compute_squared_distances(feature_vector[None])
        corrections = self._compute_memberships(squared_distances)[0] @ self._vote_corrections
        odds = self._calibrator.predict_probabilities(scores) * corrections
        flag = flag or scaled.flag
        if training_label != NO_LABEL and not flag:
            self._pending_sample = _TrainingSample(
                scaled.data, imputed_data, scored_trials, feature_vector, scores, waveform, training_label
            )
        return Prediction(
            probabilities=odds / odds.sum(),
            evidence=evidence if self.mode == "classify" else np.log(corrections),
            neuron=int(squared_distances.argmin()),
            novelty=float(np.sqrt(squared_distances.min())),
            flag=flag,
            is_warming_up=self.is_warming_up,
            feature_vector=feature_vector,
        )

    def apply_pending_update(self) -> None:
        """Learn the last predicted trial. Call this before reading anything that is learned.

        Learning is deferred so that the prediction can be published first.
        """
        sample = self._pending_sample
        if sample is None:
            return
        self._pending_sample = None
        self._imputer.learn_trial(sample.imputed_data)
        for scorer, scored in zip(self._scorers.values(), sample.scored_trials, strict=True):
            scorer.learn_trial(scored.features, sample.label)
        self._normalizer.update_scales(np.hstack([scored.scores for scored in sample.scored_trials]))
        self.class_counts[sample.label] += 1
        power_db = self._update_class_average(sample.scaled_data, sample.label)
        self._update_spatial_pattern()
        self.replay_buffer.add_sample(sample, power_db.mean(axis=1) if power_db.size else sample.waveform)
        self._update_map(sample.feature_vector)
        self._update_calibration()

    def get_state(self) -> CheckpointState:
        self.apply_pending_update()
        return super().get_state() | {"scorers": {key: scorer.get_state() for key, scorer in self._scorers.items()}}

    def load_state(self, state: CheckpointState) -> None:
        super().load_state(state)
        for key, scorer in self._scorers.items():
            scorer.load_state(state["scorers"][key])

    def _compute_squared_distances(self, feature_vectors: np.ndarray) -> np.ndarray:
        """Return shape (trial_count, neuron_count)."""
        weights = self.map.weights
        squared_norms = np.square(feature_vectors).sum(axis=1)[:, None]
        squared_distances = squared_norms - 2 * feature_vectors @ weights.T + np.square(weights).sum(axis=1)
        return squared_distances.clip(0)

    def _compute_memberships(self, squared_distances: np.ndarray) -> np.ndarray:
        """Return Gaussian weights of shape (trial_count, neuron_count). Each row sums to 1."""
        weights = np.exp((squared_distances.min(axis=1, keepdims=True) - squared_distances) / self._kernel_width)
        return weights / weights.sum(axis=1, keepdims=True)

    def _update_class_average(self, scaled_data: np.ndarray, label: int) -> np.ndarray:
        """Return the trial's power in dB, of shape (frequency_count, channel_count). It is empty if evoked."""
        class_trial_count = int(self.class_counts[label])
        self.class_averages[label] += (scaled_data - self.class_averages[label]) / class_trial_count
        power_db = self._spectrum.compute_power_db(scaled_data) if self._spectrum else self.class_spectra[label]
        self.class_spectra[label] += (power_db - self.class_spectra[label]) / class_trial_count
        return power_db

    def _update_spatial_pattern(self) -> None:
        """Take one step of power iteration toward the principal spatial component of the mean response."""
        mean_response = np.tensordot(
            (self.class_counts / self.class_counts.sum()).astype(np.float32), self.class_averages, 1
        )
        pattern = mean_response @ self._spatial_pattern @ mean_response
        norm = np.linalg.norm(pattern)
        if norm > 1e-12:
            self._spatial_pattern = pattern / norm

    def _update_map(self, feature_vector: np.ndarray) -> None:
        """Train the map on the new trial and on random trials from the replay buffer."""
        buffer = self.replay_buffer
        buffered_vectors = buffer.feature_vectors[buffer.filled_rows]
        rng = np.random.default_rng([self._seed, buffer.trial_count])
        replayed_rows = rng.integers(len(buffered_vectors), size=REPLAYED_TRIALS_BY_MODE[self.mode])
        self.map.predict_and_learn(np.vstack([feature_vector, buffered_vectors[replayed_rows]]))

    def _update_calibration(self) -> None:
        """Refit the calibrator, the kernel width and the neurons' vote corrections to the replay buffer."""
        buffer = self.replay_buffer
        feature_vectors = buffer.feature_vectors[buffer.filled_rows]
        scores = buffer.scores[buffer.filled_rows]
        labels = buffer.labels[buffer.filled_rows]
        self._calibrator.run_newton_step(scores, labels, buffer.compute_trial_weights())

        squared_distances = self._compute_squared_distances(feature_vectors)
        median_squared_distance = float(np.median(squared_distances.min(axis=1)))
        self._kernel_width = median_squared_distance / np.sqrt(feature_vectors.shape[1] / 2) * 2 + 1e-6

        memberships = self._compute_memberships(squared_distances)
        probabilities = self._calibrator.predict_probabilities(scores)
        expected_votes = memberships.T @ probabilities
        observed_votes = memberships.T @ np.eye(probabilities.shape[1])[labels]
        # A correction is the ratio of a neuron's observed votes to those that the calibrator expects, shrunk toward 1.
        smoothed_votes = expected_votes + 0.01
        prior_votes = PRIOR_TRIALS_BY_MODE[self.mode] * smoothed_votes / smoothed_votes.sum(axis=1, keepdims=True) + 1
        self._vote_corrections = (observed_votes + prior_votes) / (expected_votes + prior_votes)


def warm_up_classifier(config: MegConfig) -> None:
    """Load the map's compiled kernels, which would otherwise delay the first trials."""
    classifier = TrialClassifier(config, ["a", "b"], np.arange(4) / config.trial_rate_hz)
    data = np.arange(8, dtype=np.float32).reshape(4, 2)
    feature_vectors = classifier.predict_trial(data, flag="", training_label=0).feature_vector[None]
    classifier.apply_pending_update()
    classifier.map.find_winners(feature_vectors)
    if config.model.kind == "kmer":
        classifier.map.compute_activations(feature_vectors)
