"""A control analysis: whether the channels nearest the eyes give a session's result on their own."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from somstream.core.pipeline import HistoryReader, ProgressCallback
from somstream.meg import stream
from somstream.meg.channels import BRAIN_SIGNAL_TYPES, infer_channel_types
from somstream.meg.config import MegConfig
from somstream.meg.messages import RecordingInfo
from somstream.meg.pipeline import MegPipeline

# The control explains a result if it reaches this fraction of the result's AUC above chance.
EXPLAINED_FRACTION = 0.75
# Without frontal names, this fraction of the sensors with a position is used.
_FRONTAL_SENSOR_FRACTION = 0.08
_FRONTAL_NAME_PATTERN = re.compile(r"(?<![a-z])(fp[12z]|af(7|8|9|10)|f(7|8|9|10))(?![a-z0-9])", re.IGNORECASE)


class EyeControl(NamedTuple):
    """The result with only `channels`. `warning` is empty unless they explain the session's result."""

    channels: list[str]
    verdict: str
    warning: str

    @property
    def summary(self) -> str:
        return f"{len(self.channels)} frontal or EOG channels alone: {self.verdict}"


def find_eye_channels(info: RecordingInfo) -> list[str]:
    """Return the EOG channels, and the frontal ones by their 10-10 names or else by their positions."""
    channel_types = infer_channel_types(info)
    brain_indices = [index for index, channel_type in enumerate(channel_types) if channel_type in BRAIN_SIGNAL_TYPES]
    indices = {index for index in brain_indices if _FRONTAL_NAME_PATTERN.search(info.channels[index])}
    positions = info.positions or [None] * len(info.channels)
    front_coordinates = {index: position[1] for index in brain_indices if (position := positions[index])}
    if not indices and front_coordinates:
        threshold = np.quantile(list(front_coordinates.values()), 1 - _FRONTAL_SENSOR_FRACTION)
        # The frontmost sensors of an occipital array are still behind the center of the head.
        indices = {index for index, coordinate in front_coordinates.items() if coordinate >= max(threshold, 0.3)}
    indices |= {
        index for index, name in enumerate(info.channels) if channel_types[index] == "eog" or "eog" in name.lower()
    }
    return [info.channels[index] for index in sorted(indices) if info.channels[index] not in info.bad]


def run_eye_control(
    config: MegConfig,
    pipeline: MegPipeline,
    files: Sequence[Path],
    event_paths: Sequence[Path],
    history: HistoryReader,
    progress: ProgressCallback,
) -> EyeControl | None:
    """Replay `files` again with a new model and the eye channels alone.

    Return None if `pipeline`, which has replayed them, is at chance, or if the recording has no such channel.
    """
    status = pipeline.get_status()
    channels = find_eye_channels(pipeline.recording.info) if pipeline.recording else []
    if status["at_chance"] or not channels:
        return None
    overrides = {
        "picks": [glob.escape(name) for name in channels],
        "model": config.model.model_copy(update={"file": None}),
        "freeze_after": None,
        "sliding_s": None,
    }
    control_config = config.model_copy(update=overrides)
    control_pipeline = stream.open_pipeline("control", control_config)
    for _ in stream.replay_files("control", control_config, files, progress, control_pipeline, history, event_paths):
        pass
    control_status = control_pipeline.get_status()
    return EyeControl(channels, control_status["verdict"], _format_warning(channels, status, control_status))


def _format_warning(channels: list[str], status: dict[str, Any], control_status: dict[str, Any]) -> str:
    if control_status["at_chance"] or control_status["auc"] - 0.5 < EXPLAINED_FRACTION * (status["auc"] - 0.5):
        return ""
    return (
        f"{len(channels)} frontal or EOG channels alone give AUC {control_status['auc']:.3f}, against "
        f"{status['auc']:.3f} for the model's channels. The result may come from eye movements, not from the brain."
    )
