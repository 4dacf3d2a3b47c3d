"""Infer channel types, and select the signal and trigger channels. Names match regardless of spaces and case."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from somstream.core.errors import ConfigError, format_suggestions
from somstream.meg.config import MegConfig
from somstream.meg.messages import RecordingInfo

_MEG_TYPES = ("mag", "grad", "meg")
BRAIN_SIGNAL_TYPES = (*_MEG_TYPES, "eeg", "ecog", "seeg", "dbs")
_NAME_PATTERNS_BY_TYPE = {
    "stim": r"sti(m.*| ?\d+)|uppt\d+|status|trig.*|marker.*|event.*",
    "grad": r"meg ?\d{3}[23]",
    "mag": r"meg ?\d{3}1|m[lrz][cfopt]\d\d.*",
    "misc": r".*(eog|ecg|ekg|emg|aux).*|(misc|sclk|hlc|u?[ad][ad]c|ias|sys|chpi|acc|gyro|counter|battery).*",
    "ref_meg": r"(b[gpr]|[gpqr]\d)\d-\d+",
}
# CTF files append the scanner's serial number to a sensor's name, and CTF's real-time interface does not.
_CTF_SENSOR_PATTERN = re.compile(r"(m[lrz][cfopt]\d\d)(-\d+)?", re.IGNORECASE)
_CTF_REFERENCE_PATTERN = re.compile(r"(b[gpr]|[gpqr]\d)\d", re.IGNORECASE)


def infer_channel_types(info: RecordingInfo) -> list[str]:
    """Return the declared types. Many formats declare every channel as EEG, so that type is inferred from the name."""
    declared_types = [channel_type.lower() for channel_type in info.types or [""] * len(info.channels)]
    is_ctf = any(map(_CTF_SENSOR_PATTERN.fullmatch, info.channels))
    return [
        _infer_type_from_name(name, is_ctf) if declared_type in ("", "eeg") else declared_type
        for name, declared_type in zip(info.channels, declared_types, strict=True)
    ]


def _infer_type_from_name(channel_name: str, is_ctf: bool) -> str:
    # Without the serial number, a name such as G11 is also that of an EEG electrode.
    if is_ctf and _CTF_REFERENCE_PATTERN.fullmatch(channel_name):
        return "ref_meg"
    for channel_type, pattern in _NAME_PATTERNS_BY_TYPE.items():
        if re.fullmatch(pattern, channel_name, re.IGNORECASE):
            return channel_type
    return "eeg"


def pick_channels(config: MegConfig, info: RecordingInfo) -> list[int]:
    """Return the indices of the signal channels: those that match `config.picks` by name, glob pattern or type.

    Bad channels are included, so that a model stays valid when the set of bad channels changes.
    """
    channel_types = infer_channel_types(info)
    trigger_name = _normalize_name(config.trigger or "")
    candidates = [index for index, name in enumerate(info.channels) if _normalize_name(name) != trigger_name]

    selected_indices: set[int] = set()
    for pick in config.picks:
        picked_types = _MEG_TYPES if pick == "meg" else (pick,)
        matching_indices = {
            index
            for index in candidates
            if channel_types[index] in picked_types or is_channel_selected(info.channels[index], [pick])
        }
        if not matching_indices:
            suggestions = format_suggestions(pick, info.channels)
            raise ConfigError(f'picks: no channel or type "{pick}" in {info.recording}.{suggestions}')
        selected_indices |= matching_indices

    if not selected_indices:
        selected_indices = {index for index in candidates if channel_types[index] in BRAIN_SIGNAL_TYPES}
    if not selected_indices:
        selected_indices = {index for index in candidates if channel_types[index] != "stim"}
    if not selected_indices:
        raise ConfigError(f"{info.recording} has only trigger channels. Send the signal channels too, or set picks.")
    return sorted(selected_indices)


def find_trigger_index(config: MegConfig, info: RecordingInfo) -> int | None:
    """Return the index of `config.trigger`, or None if it is not set. Raise `ConfigError` if the channel is missing."""
    if config.trigger is None:
        return None
    for index, name in enumerate(info.channels):
        if _normalize_name(name) == _normalize_name(config.trigger):
            return index
    stim_channels = [info.channels[index] for index in find_stim_indices(info)]
    suggestions = format_suggestions(config.trigger, stim_channels or info.channels)
    raise ConfigError(
        f'trigger: no channel "{config.trigger}" in {info.recording}.{suggestions}'
        " To read events from annotations or markers, omit trigger."
    )


def find_stim_indices(info: RecordingInfo) -> list[int]:
    """Return the indices of the channels whose type or name is that of a trigger channel."""
    return [index for index, channel_type in enumerate(infer_channel_types(info)) if channel_type == "stim"]


def is_channel_selected(channel_name: str, patterns: list[str]) -> bool:
    """Return whether one of `patterns` matches `channel_name`, literally or as a glob."""
    name = _normalize_name(channel_name)
    full_name = channel_name.replace(" ", "").casefold()
    return any(name == pattern or fnmatchcase(full_name, pattern) for pattern in map(_normalize_name, patterns))


def match_channel_names(recording_channels: Collection[str], model_channels: list[str]) -> list[str]:
    """Return `model_channels` as the recording spells them. A channel that the recording lacks keeps its name."""
    available_names = set(recording_channels)
    spellings = {_normalize_name(name): name for name in available_names - set(model_channels)}
    return [name if name in available_names else spellings.get(_normalize_name(name), name) for name in model_channels]


def _normalize_name(channel_name: str) -> str:
    """Remove spaces and case, because acquisition systems write both "STI 101" and "STI101"."""
    if match := _CTF_SENSOR_PATTERN.fullmatch(channel_name):
        return match[1].casefold()
    return channel_name.replace(" ", "").casefold()
