"""The stream's classifier as a scikit-learn estimator, for trials that are already cut."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError
from scipy.fft import dct, idct
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from somstream.core.checkpoint import CheckpointState
from somstream.meg.channels import BRAIN_SIGNAL_TYPES
from somstream.meg.classification.classifier import Prediction, TrialClassifier
from somstream.meg.classification.significance import is_blocked_design
from somstream.meg.config import MAX_CLASSES, NO_LABEL, PARADIGM_DEFAULTS, MegConfig

# Without a sampling rate, a longer evoked trial is resampled to this many samples.
MAX_SAMPLES_WITHOUT_SFREQ = 64
# Trials whose median amplitude differs from that of the learned trials by this factor have another gain or unit.
MAX_UNCORRECTED_GAIN = 1.5
# The offset and amplitude of a shorter trial cannot be told from its signal.
_MIN_SAMPLES_FOR_STATISTICS = 9


class _EpochsMetadata(NamedTuple):
    sfreq: float
    start_s: float
    channels: list[str]
    event_codes: np.ndarray


class EpochClassifier(ClassifierMixin, BaseEstimator):
    """Classify MEG or EEG trials, with the scores, map and calibration of a live stream.

    Trials are learned one at a time. Channels may have any units, and later trials other units. The whole of each
    trial is used, so crop it first, and filter the continuous signal as you would for any decoder: the estimator only
    removes a DC offset and lowers the sampling rate to suit `band_hz`.

    Parameters
    ----------
    paradigm : {"evoked", "motor", "ssvep"}, default "evoked"
        Selects the scores and the default band.
    sfreq : float, optional
        The sampling rate of arrays, in Hz. Required unless the paradigm is "evoked". `mne.Epochs` have their own.
    frequencies_hz : dict, optional
        For "ssvep": the stimulus frequency of each class that has one, keyed by its label in `y`.
    band_hz : (float, float), optional
        The band that holds the response. The default is that of the paradigm, below the Nyquist frequency.
    random_state : int, default 0
        The seed of the map, and of the order in which trials that are sorted by class are learned.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_features_in_ : int
        The number of channels.
    ch_names_ : list of str or None
        The channels that were used, if the estimator was fitted on `mne.Epochs`: MEG and EEG that is not marked bad.
    score_weights_ : dict
        The learned weight of each score, by name.
    n_trials_learned_ : int
        The number of trials learned. Artifacts are predicted but not learned.
    patterns_ : ndarray of shape (n_classes, n_channels, n_points)
        Each class's mean response minus the mean of the classes: a waveform in the units of the trials for "evoked",
        and otherwise a power spectrum in dB. The model is not linear, so it has no `coef_`.
    pattern_axis_ : ndarray of shape (n_points,)
        The position of each point of `patterns_`: its index among the samples of a trial, or its frequency in Hz.

    Examples
    --------
    >>> import numpy as np
    >>> from somstream import EpochClassifier
    >>> rng = np.random.default_rng(0)
    >>> y = rng.integers(2, size=120)
    >>> X = rng.normal(size=(120, 8, 40))
    >>> X[y == 1, :3, 15:25] += 1
    >>> EpochClassifier().fit(X[:80], y[:80]).score(X[80:], y[80:]) > 0.9
    True
    """

    def __init__(
        self,
        paradigm: str = "evoked",
        *,
        sfreq: float | None = None,
        frequencies_hz: dict[Any, float] | None = None,
        band_hz: tuple[float, float] | None = None,
        random_state: int = 0,
    ) -> None:
        self.paradigm = paradigm
        self.sfreq = sfreq
        self.frequencies_hz = frequencies_hz
        self.band_hz = band_hz
        self.random_state = random_state

    def fit(self, X: Any, y: ArrayLike | None = None) -> Self:
        """Learn a new model from trials.

        Parameters
        ----------
        X : array of shape (n_trials, n_channels, n_samples) or (n_trials, n_channels), or mne.Epochs
            The trials.
        y : array of shape (n_trials,), optional
            The class labels. For `mne.Epochs` the default is the event codes.

        Returns
        -------
        self : EpochClassifier
        """
        if self.__sklearn_is_fitted__():
            del self._classifier
        return self.partial_fit(X, y)

    def partial_fit(self, X: Any, y: ArrayLike | None = None, classes: ArrayLike | None = None) -> Self:
        """Learn further trials.

        Parameters
        ----------
        X : array of shape (n_trials, n_channels, n_samples) or (n_trials, n_channels), or mne.Epochs
            The trials.
        y : array of shape (n_trials,), optional
            The class labels. For `mne.Epochs` the default is the event codes.
        classes : array of shape (n_classes,), optional
            All class labels. Required in the first call if its `y` lacks some of them.

        Returns
        -------
        self : EpochClassifier
        """
        is_first_call = not self.__sklearn_is_fitted__()
        X, metadata = self._unpack_epochs(X, is_first_call=is_first_call)
        if y is None and metadata:
            y = metadata.event_codes
        X, y = validate_data(self, X, y, reset=is_first_call, allow_nd=True, dtype=np.float64)
        check_classification_targets(y)
        trials = _ensure_three_dimensions(X)
        if is_first_call:
            self._create_model(trials, np.unique(y if classes is None else classes), metadata)
        unknown_labels = np.setdiff1d(y, self.classes_)
        if len(unknown_labels):
            raise ValueError(f"y has the labels {unknown_labels}, which are not in classes_ {self.classes_}")

        labels = np.searchsorted(self.classes_, y)
        order = np.arange(len(labels))
        if is_blocked_design(labels):
            # Each trial is scored before it is learned, which calibrates nothing while only one class is known.
            np.random.default_rng(self.random_state).shuffle(order)
        prepared_trials = self._prepare_trials(trials)
        for index in order:
            self._classifier.predict_trial(prepared_trials[index], "", int(labels[index]))
        self._classifier.apply_pending_update()
        self.score_weights_ = self._classifier.score_weights
        self.n_trials_learned_ = int(self._classifier.class_counts.sum())
        self._update_patterns()
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return calibrated class probabilities. Nothing is learned. A flat trial gets the class frequencies.

        Parameters
        ----------
        X : array of shape (n_trials, n_channels, n_samples) or (n_trials, n_channels), or mne.Epochs
            Trials with the channels and samples of those that were learned.

        Returns
        -------
        probabilities : ndarray of shape (n_trials, n_classes)
            The columns are in the order of `classes_`.
        """
        predictions = self._predict_trials(X)
        smoothed_counts = self._classifier.class_counts + 1
        frequencies = smoothed_counts / smoothed_counts.sum()
        return np.array([frequencies if each.flag == "flat" else each.probabilities for each in predictions])

    def flag_trials(self, X: Any) -> np.ndarray:
        """Return why the prediction for each trial is unreliable, as the `flag` of a stream's results does.

        Parameters
        ----------
        X : array of shape (n_trials, n_channels, n_samples) or (n_trials, n_channels), or mne.Epochs
            The trials.

        Returns
        -------
        flags : ndarray of str, of shape (n_trials,)
            "artefact", "dropout" or "flat", or an empty string for a valid trial.
        """
        return np.array([prediction.flag for prediction in self._predict_trials(X)])

    def decision_function(self, X: Any) -> np.ndarray:
        """Return log odds.

        Parameters
        ----------
        X : array of shape (n_trials, n_channels, n_samples) or (n_trials, n_channels), or mne.Epochs
            The trials.

        Returns
        -------
        log_odds : ndarray of shape (n_trials,) or (n_trials, n_classes)
            With two classes, the log odds of `classes_[1]`. Otherwise the log probability of each class.
        """
        log_probabilities = np.log(self.predict_proba(X))
        return log_probabilities @ (-1, 1) if len(self.classes_) == 2 else log_probabilities

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each trial.

        Parameters
        ----------
        X : array of shape (n_trials, n_channels, n_samples) or (n_trials, n_channels), or mne.Epochs
            The trials.

        Returns
        -------
        y : ndarray of shape (n_trials,)
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def score(self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the fraction of trials that are predicted correctly.

        Parameters
        ----------
        X : array of shape (n_trials, n_channels, n_samples) or (n_trials, n_channels), or mne.Epochs
            The trials.
        y : array of shape (n_trials,), optional
            The true class labels. For `mne.Epochs` the default is the event codes.
        sample_weight : array of shape (n_trials,), optional
            The weight of each trial.

        Returns
        -------
        accuracy : float
        """
        check_is_fitted(self)
        X, metadata = self._unpack_epochs(X, is_first_call=False)
        return float(super().score(X, metadata.event_codes if y is None and metadata else y, sample_weight))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_classifier")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def __getstate__(self) -> CheckpointState:
        """Replace the classifier with its state, so that a copy in another process is rebuilt as a checkpoint is."""
        state = dict(super().__getstate__())
        if self.__sklearn_is_fitted__():
            state["_classifier"] = self._classifier.get_state()
        return state

    def __setstate__(self, state: CheckpointState) -> None:
        super().__setstate__(state)
        if "_classifier" in state:
            self._classifier = self._create_classifier()
            self._classifier.load_state(state["_classifier"])

    def _predict_trials(self, X: Any) -> list[Prediction]:
        check_is_fitted(self)
        X, _ = self._unpack_epochs(X, is_first_call=False)
        X = validate_data(self, X, reset=False, allow_nd=True, dtype=np.float64)
        trials = self._prepare_trials(_ensure_three_dimensions(X))
        return [self._classifier.predict_trial(trial, "", NO_LABEL, update_scales=False) for trial in trials]

    def _update_patterns(self) -> None:
        classifier = self._classifier
        if self.paradigm == "evoked":
            step = self._input_sample_count / len(self._times_s)
            # The cosine transform in `_prepare_trials` keeps the center of a trial, and its energy.
            self.pattern_axis_ = (np.arange(len(self._times_s)) + 0.5) * step - 0.5
            class_means = classifier.class_averages * np.nan_to_num(classifier.scaler.scales) / np.sqrt(step)
        else:
            self.pattern_axis_ = classifier.frequencies_hz
            class_means = classifier.class_spectra
        is_learned = classifier.class_counts[:, None, None] > 0
        mean = class_means.sum(axis=0) / max(is_learned.sum(), 1)
        self.patterns_ = ((class_means - mean) * is_learned).transpose(0, 2, 1)

    def _unpack_epochs(self, X: Any, *, is_first_call: bool) -> tuple[Any, _EpochsMetadata | None]:
        """Return the data and metadata of `mne.Epochs`, or any other `X` unchanged and None."""
        # scikit-learn's splitters index Epochs one trial at a time, which gives a list of them.
        parts = X if isinstance(X, list) else [X]
        if not parts or not hasattr(parts[0], "get_channel_types"):
            return X, None
        first_part = parts[0]
        sfreq = first_part.info["sfreq"]
        channels = None if is_first_call else self.ch_names_
        if channels is None:
            types_by_name = dict(zip(first_part.ch_names, first_part.get_channel_types(), strict=True))
            good_channels = [name for name in first_part.ch_names if name not in first_part.info["bads"]]
            channels = [name for name in good_channels if types_by_name[name] in BRAIN_SIGNAL_TYPES]
            channels = channels or [name for name in good_channels if types_by_name[name] != "stim"]
        elif not np.isclose(sfreq, self._input_sfreq or sfreq):
            raise ValueError(f"X is sampled at {sfreq:g} Hz, but the model was fitted at {self._input_sfreq:g} Hz")
        elif self._input_start_s is not None and abs(first_part.tmin - self._input_start_s) > 0.5 / sfreq:
            raise ValueError(
                f"X has tmin={first_part.tmin:g} s, but the model was fitted with tmin={self._input_start_s:g} s"
            )
        data = np.concatenate([part.get_data(picks=channels, verbose="error") for part in parts])
        # Loading the data drops bad epochs, so the events are read after it.
        event_codes = np.concatenate([part.events[:, 2] for part in parts])
        return data, _EpochsMetadata(sfreq, first_part.tmin, channels, event_codes)

    def _create_model(self, trials: np.ndarray, classes: np.ndarray, metadata: _EpochsMetadata | None) -> None:
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise ValueError(
                f"y has {len(classes)} class(es); 2 to {MAX_CLASSES} are required. In partial_fit, pass classes."
            )
        if self.paradigm not in PARADIGM_DEFAULTS:
            raise ValueError(f"paradigm is {self.paradigm!r}; expected one of {list(PARADIGM_DEFAULTS)}")
        self.classes_ = classes
        self.ch_names_ = metadata.channels if metadata else None
        self._input_start_s = metadata.start_s if metadata else None
        self._input_sfreq = metadata.sfreq if metadata else self.sfreq
        if self.paradigm != "evoked" and not self._input_sfreq:
            raise ValueError(f"paradigm={self.paradigm!r} requires sfreq, or mne.Epochs as X")

        defaults = PARADIGM_DEFAULTS[self.paradigm]
        low_hz, high_hz = self.band_hz or defaults.band_hz
        target_rate_hz = defaults.oversampling * high_hz
        self._input_sample_count = trials.shape[2]
        if self._input_sfreq:
            duration_s = self._input_sample_count / self._input_sfreq
            high_hz = min(high_hz, self._input_sfreq / 2)
        else:
            duration_s = min(self._input_sample_count, MAX_SAMPLES_WITHOUT_SFREQ) / target_rate_hz
        sample_count = int(np.clip(round(duration_s * target_rate_hz), 1, self._input_sample_count))
        if sample_count > defaults.max_window_samples:
            max_duration_s = defaults.max_window_samples / target_rate_hz
            raise ValueError(f"the trials last {duration_s:g} s; crop them to at most {max_duration_s:.3g} s")
        self._times_s = np.arange(sample_count) * duration_s / sample_count
        # In a high-pass filtered signal the mean of a trial is informative, and much smaller than its variation.
        is_offset_channel = np.square(trials.mean(axis=2)).mean(axis=0) > 4 * trials.var(axis=2).mean(axis=0)
        self._is_offset_channel = is_offset_channel & (sample_count >= _MIN_SAMPLES_FOR_STATISTICS)
        self._config = self._build_config((low_hz, high_hz))
        self._classifier = self._create_classifier()

    def _build_config(self, band_hz: tuple[float, float]) -> MegConfig:
        settings = {
            "classes": {str(label): index + 1 for index, label in enumerate(self.classes_)},
            "paradigm": self.paradigm,
            "frequencies_hz": {str(label): value for label, value in (self.frequencies_hz or {}).items()},
            "band_hz": band_hz,
            # The classifier does not read the window, which only has to be valid.
            "window_s": (0, min(10 / band_hz[1], 30)),
            "model": {"seed": self.random_state},
        }
        try:
            return MegConfig.model_validate(settings)
        except ValidationError as error:
            details = error.errors()[0]
            message = details["msg"].removeprefix("Value error, ")
            raise ValueError(": ".join([*map(str, details["loc"]), message])) from None

    def _create_classifier(self) -> TrialClassifier:
        return TrialClassifier(self._config, [str(index) for index in range(self.n_features_in_)], self._times_s)

    def _prepare_trials(self, trials: np.ndarray) -> np.ndarray:
        """Return float32 of shape (trial_count, sample_count, channel_count), resampled and without offsets."""
        if trials.shape[2] != self._input_sample_count:
            raise ValueError(
                f"X has {trials.shape[2]} samples per trial, but the model was fitted on {self._input_sample_count}"
            )
        if self._is_offset_channel.any():
            trials = trials - trials.mean(axis=2, keepdims=True) * self._is_offset_channel[:, None]
        if len(self._times_s) < self._input_sample_count:
            # Truncating the cosine transform is a low-pass filter that needs no padding at a trial's edges.
            trials = idct(dct(trials, norm="ortho")[..., : len(self._times_s)], norm="ortho")
        return np.ascontiguousarray(self._remove_gain(trials).transpose(0, 2, 1), np.float32)

    def _remove_gain(self, trials: np.ndarray) -> np.ndarray:
        """Return `trials` at the amplitude of the learned trials, if they have another gain or unit."""
        scaler = self._classifier.scaler
        gains = scaler.estimate_gains(np.median(np.sqrt(np.square(trials).mean(axis=2)), axis=0), scaler.scales)
        has_other_gain = abs(np.log(np.median(gains))) > np.log(MAX_UNCORRECTED_GAIN)
        return trials / gains[:, None] if has_other_gain and trials.shape[2] >= _MIN_SAMPLES_FOR_STATISTICS else trials


def _ensure_three_dimensions(X: np.ndarray) -> np.ndarray:
    if X.ndim > 3 or 0 in X.shape:
        raise ValueError(f"X has shape {X.shape}; expected (n_trials, n_channels, n_samples)")
    return np.atleast_3d(X)
