"""Freeze, save and load a stream's classifier, and swap it when a recording has different channels."""

import zlib
from typing import Any

import numpy as np

from somstream.core.checkpoint import Checkpointable, CheckpointState, get_format_version, migrate_state
from somstream.core.errors import ConfigError, InputError, SomstreamError
from somstream.core.packing import pack, unpack
from somstream.meg.channels import match_channel_names
from somstream.meg.classification.classifier import Prediction, TrialClassifier
from somstream.meg.classification.metrics import PrequentialMetrics
from somstream.meg.config import NO_LABEL, MegConfig
from somstream.meg.epochs import Trial
from somstream.meg.messages import MAX_CHANNELS, RecordingInfo
from somstream.meg.migrations import MIGRATIONS

MODEL_FILE_FORMAT = "somstream MEG model"
MIN_SHARED_CHANNEL_FRACTION = 0.75
_MAX_RECENT_TRIALS = 200


class ModelManager(Checkpointable):
    """Owns the active classifier and its metrics. `classifier` is None until a recording or file gives the channels."""

    STATE = {
        "metrics": "metrics",
        "file_checksum": "_file_checksum",
        "frozen_override": "_frozen_override",
        "learned_count": "_learned_count",
        "predicted_count": "predicted_count",
        "recent_trials": "recent_trials",
        "latest_prediction": "latest_prediction",
        "warning_message": "warning_message",
        "inactive_model": "_inactive_model",
    }

    def __init__(self, config: MegConfig) -> None:
        self.config = config
        self.class_names = list(config.classes)
        self.classifier: TrialClassifier | None = None
        self.metrics = PrequentialMetrics(len(self.class_names))
        # The CRC-32 of `model.file`, if the config names one.
        self._file_checksum: int | None = None
        # Set by the freeze and resume commands, which override `freeze_after`.
        self._frozen_override: bool | None = None
        self._learned_count = 0
        self.predicted_count = 0
        # [time_us, label, neuron] for each trial.
        self.recent_trials: list[list[int]] = []
        # The `latest` key of the `trials` view.
        self.latest_prediction: dict[str, Any] = {}
        self.warning_message = ""
        # The state of a classifier for other channels, with its `learned_count`.
        self._inactive_model: CheckpointState | None = None

    @property
    def is_frozen(self) -> bool:
        if self._frozen_override is not None:
            return self._frozen_override
        return self.config.freeze_after is not None and self._learned_count >= self.config.freeze_after

    def freeze_learning(self) -> str:
        """Stop learning, and return the reply to the command."""
        self._frozen_override = True
        return f"Frozen after {self._learned_count:,} trials: trials are predicted, and none is learned."

    def resume_learning(self) -> str:
        """Resume learning, and return the reply to the command."""
        self._frozen_override = False
        return "Learning from every labelled trial."

    def predict_trial(
        self, data: np.ndarray, trial: Trial, time_us: int, *, update_scales: bool
    ) -> tuple[Prediction, bool]:
        """Return the prediction for `data`, and whether the trial is learned."""
        assert self.classifier
        has_label = trial.label != NO_LABEL
        training_label = NO_LABEL if self.is_frozen else trial.label
        prediction = self.classifier.predict_trial(data, trial.flag, training_label, update_scales=update_scales)
        is_learned = training_label != NO_LABEL and not prediction.flag
        self._learned_count += is_learned
        self.predicted_count += 1
        if has_label and not trial.flag:
            self.metrics.add_prediction(prediction, trial.label)
        self.recent_trials = [*self.recent_trials[-_MAX_RECENT_TRIALS + 1 :], [time_us, trial.label, prediction.neuron]]
        self.latest_prediction = {
            "probabilities": prediction.probabilities,
            "neuron": prediction.neuron,
            "novelty": prediction.novelty,
            "flag": prediction.flag,
            "warming_up": prediction.is_warming_up,
            "point": prediction.feature_vector,
            "label": self.class_names[trial.label] if has_label else "",
            "predicted": self.class_names[prediction.probabilities.argmax()],
            "trial": self.predicted_count,
        }
        return prediction, is_learned

    def validate_channels(self, info: RecordingInfo, channels: list[str]) -> None:
        """Raise `ConfigError` if the classifier is incompatible with `channels` and may not be replaced."""
        if not self.classifier or self._is_replaceable or self._is_compatible(self.classifier.channels, channels):
            return
        model_channels = match_channel_names(channels, self.classifier.channels)
        missing_channels = [name for name in model_channels if name not in channels]
        raise ConfigError(
            f"{info.recording} lacks {len(missing_channels)} of the model's {len(model_channels)} channels, such as "
            f'"{missing_channels[0]}". Check picks; or, to train a new model, remove model.file and resume learning.'
        )

    def select_classifier(self, info: RecordingInfo, channels: list[str], times_s: np.ndarray) -> TrialClassifier:
        """Activate and return the first that is compatible: the active classifier, the inactive one, or a new one."""
        self.warning_message = ""
        if self.classifier and self._is_compatible(self.classifier.channels, channels):
            unused_channels = set(channels) - set(match_channel_names(channels, self.classifier.channels))
            if unused_channels:
                self.warning_message = (
                    f"{len(unused_channels)} channels of {info.recording} are not in the model, and are ignored."
                )
            return self.classifier

        replaced_model = self._get_model_state() | {"learned_count": self._learned_count}
        inactive_model = self._inactive_model
        if inactive_model and self._is_compatible(inactive_model["classifier"]["channels"], channels):
            self._inactive_model = None
            self._learned_count = inactive_model["learned_count"]
            self.classifier = self._restore_classifier(inactive_model["classifier"])
        else:
            if self._learned_count:
                self.warning_message = (
                    f"{info.recording} has different channels from the previous recording, so a new model was started."
                )
            self.classifier = TrialClassifier(self.config, channels, times_s)
            self._learned_count = 0
        # One wrong file must not discard a calibration, so retain the incompatible model that has learned most.
        inactive_learned_count = self._inactive_model["learned_count"] if self._inactive_model else 0
        if replaced_model["learned_count"] > inactive_learned_count:
            self._inactive_model = replaced_model
        self.metrics = PrequentialMetrics(len(self.class_names))
        self.recent_trials = []
        self.latest_prediction = {}
        return self.classifier

    def get_status(self) -> dict[str, Any]:
        return self.metrics.build_summary() | {
            "learned": self._learned_count,
            "frozen": self.is_frozen,
            "warming_up": self.latest_prediction.get("warming_up", not self._learned_count),
        }

    def encode_model_file(self) -> bytes:
        if not self._learned_count and self._file_checksum is None:
            raise InputError("no trial has been learned yet, so there is no model to save.")
        header = {"format": MODEL_FILE_FORMAT, "version": get_format_version(MIGRATIONS)}
        return pack(header | self._get_model_state(), compress=True)

    def load_model_file(self, content: bytes) -> None:
        """Load the output of `encode_model_file`, from this version or an earlier one."""
        state = unpack(content)
        if state.get("format") != MODEL_FILE_FORMAT:
            raise InputError("the file is not a MEG model. Write one with: somstream export CONFIG model")
        try:
            state = migrate_state(state, MIGRATIONS)
            self._load_model_state(state, remedy="Use the settings that the model was trained with.")
        except SomstreamError:
            raise
        except (KeyError, TypeError, IndexError, ValueError) as error:
            raise InputError(f"the model file is corrupt ({error!r})") from error
        self._file_checksum = zlib.crc32(content)

    def get_state(self) -> CheckpointState:
        return self._get_model_state() | super().get_state()

    def should_load_state(self, state: CheckpointState) -> bool:
        """Return False if `state` is superseded: by a new `model.file`, or by new settings while it is untrained."""
        if self._file_checksum not in (None, state["file_checksum"]):
            return False
        is_trained = state["learned_count"] > 0 or state["file_checksum"] is not None
        return is_trained or state["training_config"] == self._get_training_config()

    def load_state(self, state: CheckpointState) -> None:
        self._load_model_state(state, remedy="Change it back, or start a new model: somstream model reset CONFIG")
        # The checksum describes the current config, which may no longer name a model file.
        super().load_state(state | {"file_checksum": self._file_checksum})

    @property
    def _is_replaceable(self) -> bool:
        return not self.is_frozen and self._file_checksum is None

    def _is_compatible(self, model_channels: list[str], channels: list[str]) -> bool:
        shared_count = len(set(match_channel_names(channels, model_channels)) & set(channels))
        total_count = max(len(model_channels), len(channels)) if self._is_replaceable else len(model_channels)
        return shared_count >= MIN_SHARED_CHANNEL_FRACTION * total_count

    def _get_training_config(self) -> dict[str, Any]:
        """Return the settings that cannot change without invalidating a trained classifier."""
        keys = {"mode", "paradigm", "frequencies_hz", "window_s", "band_hz", "rate_hz"}
        return self.config.model_dump(mode="json", include=keys) | {"classes": self.class_names}

    def _get_model_state(self) -> CheckpointState:
        """Return the part of the state that a model file holds."""
        classifier_state = None
        if self.classifier:
            classifier_state = {
                "channels": self.classifier.channels,
                "times_s": self.classifier.times_s,
                "state": self.classifier.get_state(),
            }
        return {"training_config": self._get_training_config(), "classifier": classifier_state}

    def _load_model_state(self, state: CheckpointState, remedy: str) -> None:
        for key, configured_value in self._get_training_config().items():
            stored_value = state["training_config"][key]
            if stored_value != configured_value:
                raise ConfigError(
                    f"{key}: the model has {stored_value}, but the config has {configured_value}. {remedy}"
                )
        self.classifier = self._restore_classifier(state["classifier"]) if state["classifier"] else None

    def _restore_classifier(self, state: CheckpointState) -> TrialClassifier:
        channel_count = len(state["channels"])
        sample_count = len(state["times_s"])
        max_sample_count = 2 * self.config.max_window_samples
        if channel_count > MAX_CHANNELS or sample_count > max_sample_count:
            raise InputError(
                f"the model has {channel_count} channels and {sample_count} samples per trial; "
                f"the limits are {MAX_CHANNELS} and {max_sample_count}"
            )
        classifier = TrialClassifier(self.config, state["channels"], state["times_s"])
        classifier.load_state(state["state"])
        return classifier
