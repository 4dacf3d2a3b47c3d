"""`init meg`: generate a commented config, with the trigger channel and event codes inferred from a recording."""

import json
import math
import tomllib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from somstream.core.errors import ConfigError
from somstream.files.events import apply_event_file
from somstream.files.recordings import RecordingFile, open_recording
from somstream.files.tables.cell_parsing import unify_spellings
from somstream.meg.channels import find_stim_indices
from somstream.meg.config import BASELINE_EVENT, FULL_TRIGGER_MASK, MAX_CLASSES, PARADIGM_DEFAULTS, normalize_event_code
from somstream.meg.sources import build_file_info
from somstream.meg.triggers import TriggerDetector, convert_to_unsigned

# A source with more distinct codes than this is probably not a source of events.
_MAX_CODES = 64
# A code becomes a class only if the most frequent code is at most this many times as frequent.
_MAX_CLASS_IMBALANCE = 20
_PROBE_SAMPLES = 5000
# A code that occurs once is left out if another occurs this often.
_MIN_REPEATED_COUNT = 3
# OpenViBE's codes from ExperimentStart to VisualSteadyStateStimulationStop, and GDF's for the parts of a trial.
_PROTOCOL_CODES = {str(code) for code in (*range(0x8001, 0x8013), 0x300, 0x30D, 0x311, 0x312, 0x320, 0x3FF, 0x7FFE)}
_NON_EVENT_PREFIXES = ("bad", "edge", "boundary", "new segment", "comment", "sync", "response/")

_TEMPLATE = """\
data_dir = "state"

[broker]                      # the embedded broker; for an existing one, write [mqtt] and its url instead
listen = "127.0.0.1:1883"

[streams.lab]
kind = "meg"
paradigm = "{paradigm}"           # evoked, motor or ssvep
{event_lines}
# unlabelled = [99]           # events that are predicted and never learned
window_s = [{start_s}, {end_s}]        # of each trial, relative to its event
band_hz = [{low_edge_hz:g}, {high_edge_hz:g}]             # a causal band-pass
# notch_hz = [50]             # useful when the band is near the mains frequency
# picks = ["meg"]             # types, names or patterns; the default is every MEG and EEG channel
# bad = ["MEG 2443"]          # in addition to those that the recording marks
# freeze_after = 200          # calibrate on this many trials, then only predict
# model = {{ file = "pilot/model.som" }}   # start from the model of `somstream replay CONFIG FILE --out pilot`
"""
_EXAMPLE_EVENT_LINES = """\
trigger = "STI101"            # omit it to read events from annotations or markers
classes = { standard = 1, target = 2 }   # or { stimulus = 1, rest = "baseline" }"""


class EventSource(NamedTuple):
    """A trigger channel, or the annotations if `channel` is None, with the number of events for each code."""

    channel: str | None
    mask: int
    code_counts: Counter[str]


def generate_config(file: Path | None, paradigm: str = "evoked", event_path: Path | None = None) -> str:
    """Return the text of a config for the recording `file`, or a generic example if `file` is None."""
    if paradigm not in PARADIGM_DEFAULTS:
        raise ConfigError(f'--paradigm: "{paradigm}" is not one of {", ".join(PARADIGM_DEFAULTS)}.')
    if file is None:
        frequency_lines = _format_frequency_lines(["standard", "target"]) if paradigm == "ssvep" else []
        return _format_config(paradigm, [_EXAMPLE_EVENT_LINES, *frequency_lines], math.inf)
    lines = []
    try:
        recording = open_recording(file)
    except ConfigError:
        recording = open_recording(file, sfreq_hz=256)
        lines.append("# sfreq_hz = 256             # THE FILE DOES NOT GIVE ITS SAMPLING RATE: set it here")
    if event_path:
        sources = [_scan_annotations(apply_event_file(recording, event_path))]
    else:
        sources = [*_scan_trigger_channels(recording), _scan_annotations(recording)]
    # On a tie `max` returns the first, and a combined trigger channel precedes the channels of its single bits.
    lines += _format_event_lines(max(sources, key=_score_source))
    if paradigm == "ssvep":
        lines += _format_frequency_lines(list(tomllib.loads(lines[-1])["classes"]))
    return _format_config(paradigm, lines, max_high_edge_hz=recording.sfreq // 2.5)


def _format_config(paradigm: str, event_lines: list[str], max_high_edge_hz: float) -> str:
    defaults = PARADIGM_DEFAULTS[paradigm]
    return _TEMPLATE.format(
        paradigm=paradigm,
        event_lines="\n".join(event_lines),
        start_s=defaults.window_s[0],
        end_s=defaults.window_s[1],
        low_edge_hz=defaults.band_hz[0],
        high_edge_hz=min(defaults.band_hz[1], max_high_edge_hz),
    )


def _format_frequency_lines(class_names: list[str]) -> list[str]:
    entries = [f"{_quote_string(name)} = 0" for name in class_names]
    return [
        "# A RECORDING DOES NOT GIVE THE STIMULUS FREQUENCIES: replace each 0, with the names that `classes` has.",
        "# Delete the entry of a class that does not flicker, such as rest.",
        f"frequencies_hz = {{ {', '.join(entries)} }}",
    ]


def _score_source(source: EventSource) -> int:
    return source.code_counts.total() if len(source.code_counts) <= _MAX_CODES else 0


def _scan_annotations(recording: RecordingFile) -> EventSource:
    texts = [annotation.text for annotation in recording.annotations]
    codes = [normalize_event_code(text) for text in texts if _is_event_annotation(text)]
    return EventSource(None, FULL_TRIGGER_MASK, Counter(unify_spellings(codes)))


def _is_event_annotation(text: str) -> bool:
    return bool(text.strip()) and not text.lower().startswith(_NON_EVENT_PREFIXES)


def _scan_trigger_channels(recording: RecordingFile) -> list[EventSource]:
    """Scan the channels with a trigger's type or name, or else those that contain integer pulses."""
    indices = find_stim_indices(build_file_info(recording)) or _find_pulse_channels(recording)
    if not indices:
        return []
    values = np.vstack([samples[:, indices] for _, samples in recording.iter_blocks(4096)])
    return [_scan_channel(recording.channels[index], column) for index, column in zip(indices, values.T, strict=True)]


def _find_pulse_channels(recording: RecordingFile) -> list[int]:
    samples = np.nan_to_num(recording.read_samples(0, min(recording.sample_count, _PROBE_SAMPLES)))
    is_integer = (samples == np.rint(samples)).all(axis=0)
    is_mostly_zero = (samples == 0).mean(axis=0) > 0.5
    return np.flatnonzero(is_integer & is_mostly_zero).tolist()


def _scan_channel(channel_name: str, raw_values: np.ndarray) -> EventSource:
    mask = _infer_trigger_mask(raw_values)
    events = TriggerDetector(mask, settle_samples=1).detect_events(raw_values, first_sample=0)
    return EventSource(channel_name, mask, Counter(str(event.code - event.held_bits) for event in events))


def _infer_trigger_mask(raw_values: np.ndarray) -> int:
    """A high bit that is mostly set belongs to the acquisition system. Mask out its byte and all higher bytes."""
    values, counts = np.unique(convert_to_unsigned(raw_values), return_counts=True)
    for bit in range(8, 32):
        is_set = (values >> bit) & 1 == 1
        if counts[is_set].sum() > 0.5 * len(raw_values):
            return 2 ** (bit // 8 * 8) - 1
    return FULL_TRIGGER_MASK


def _format_event_lines(source: EventSource) -> list[str]:
    lines = []
    if source.channel:
        lines.append(f"trigger = {_quote_string(source.channel)}")
    if source.mask != FULL_TRIGGER_MASK:
        lines.append(f"trigger_mask = {source.mask:#x}         # the higher bits are set between events")
    if not source.code_counts:
        lines.append("# NO EVENTS WERE FOUND in the file: correct these codes, or run `init` with --events FILE.")
        lines.append("classes = { standard = 1, target = 2 }")
        return lines

    code_counts = source.code_counts.most_common(_MAX_CODES)
    counts_text = ", ".join(f"{_quote_string(code)} ×{count}" for code, count in code_counts)
    class_codes, codes_by_reason = _select_class_codes(code_counts)
    class_entries = [_format_class_entry(code) for code in sorted(class_codes, key=lambda code: code.zfill(10))]
    if len(class_entries) < 2:
        class_entries.append('no_event = "baseline"')
    lines.append(f"# Found in {'that channel' if source.channel else 'the annotations'}: {counts_text}.")
    for reason, codes in codes_by_reason.items():
        lines.append(f"# Left out, {reason}: {', '.join(map(_quote_string, codes))}.")
    lines.append("# Rename the classes, and remove any that is not a stimulus, such as a button press.")
    lines.append(f"classes = {{ {', '.join(class_entries)} }}")
    return lines


def _select_class_codes(code_counts: list[tuple[str, int]]) -> tuple[list[str], dict[str, list[str]]]:
    """Return the codes that become classes, and the others by the reason. `code_counts` is most frequent first."""
    stimulus_counts = [count for code, count in code_counts if code not in _PROTOCOL_CODES]
    max_count = max(stimulus_counts, default=0)
    has_stimulus_codes = max_count >= _MIN_REPEATED_COUNT
    max_count = max_count if has_stimulus_codes else code_counts[0][1]
    class_codes: list[str] = []
    codes_by_reason: dict[str, list[str]] = {}
    for code, count in code_counts:
        if code == BASELINE_EVENT:
            reason = "as the name is reserved"
        elif code in _PROTOCOL_CODES and has_stimulus_codes:
            reason = "as OpenViBE's or GDF's start and stop codes"
        elif count == 1 and max_count >= _MIN_REPEATED_COUNT:
            reason = "as seen only once"
        elif count * _MAX_CLASS_IMBALANCE < max_count:
            reason = f"as over {_MAX_CLASS_IMBALANCE} times rarer than the most frequent code"
        elif len(class_codes) == MAX_CLASSES:
            reason = f"as a stream has at most {MAX_CLASSES} classes (one class may list several codes)"
        else:
            class_codes.append(code)
            continue
        codes_by_reason.setdefault(reason, []).append(code)
    return class_codes, codes_by_reason


def _format_class_entry(code: str) -> str:
    return f"event_{code} = {code}" if code.isdecimal() else f"{_quote_string(code)} = {_quote_string(code)}"


def _quote_string(text: str) -> str:
    """Return a TOML string in which `${` does not start an environment variable."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f").replace("${", "\\u0024{")
