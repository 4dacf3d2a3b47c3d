"""The config of a MEG or EEG stream. Field names are TOML keys."""

import re
import unicodedata
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, StrictInt, model_validator

from somstream.core.config_base import ConfigSection
from somstream.core.errors import format_suggestions
from somstream.core.topics import build_topic
from somstream.models.config import ModelConfig

# The event code that stands for a window before each stimulus.
BASELINE_EVENT = "baseline"
SLIDING_EVENT = "sliding"
# The label of a trial that is predicted but not learned. Other labels are indices into `classes`.
NO_LABEL = -1
FULL_TRIGGER_MASK = 2**32 - 1
MAX_CLASSES = 16

Name = Annotated[str, Field(min_length=1, max_length=256)]
EventCode = StrictInt | Name
Seconds = Annotated[float, Field(ge=-30, le=30)]
Hertz = Annotated[float, Field(gt=0, le=100_000)]

Paradigm = Literal["evoked", "motor", "ssvep"]


class ParadigmDefaults(NamedTuple):
    """`oversampling` is the default rate of a trial's samples, as a multiple of the band's high edge."""

    window_s: tuple[float, float]
    band_hz: tuple[float, float]
    oversampling: float
    max_window_samples: int


PARADIGM_DEFAULTS: dict[str, ParadigmDefaults] = {
    "evoked": ParadigmDefaults((0.0, 0.75), (1.0, 20.0), oversampling=3.2, max_window_samples=512),
    # The windows start after the response to the cue, and after the gaze has moved.
    "motor": ParadigmDefaults((0.5, 3.5), (1.0, 30.0), oversampling=3.2, max_window_samples=1024),
    "ssvep": ParadigmDefaults((1.0, 5.0), (4.0, 45.0), oversampling=2.8, max_window_samples=2048),
}


def normalize_event_code(code: float | str) -> str:
    """Return the canonical text of an event code: 1, 1.0, "1" and BrainVision's "Stimulus/S  1" all give "1"."""
    text = unicodedata.normalize("NFC", str(code)).strip()
    match = re.fullmatch(r"(?:Stimulus/S *|S +)?([0-9]+)(?:\.0)?", text)
    return str(int(match[1])) if match else text


class MegModelConfig(ModelConfig):
    kind: Literal["som", "kmer"] = "kmer"


class MegConfig(ConfigSection):
    """A `[streams.NAME]` section with `kind = "meg"`."""

    kind: Literal["meg"] = "meg"
    """The stream type. It must be given."""
    mode: Literal["classify", "explore"] = "classify"
    """With `"explore"`, the map learns each trial's waveform instead of its scores, and one class is enough."""
    paradigm: Paradigm = "evoked"
    """Selects the scores, and the defaults of `window_s` and `band_hz`."""
    frequencies_hz: dict[Name, Hertz] = {}
    """For `ssvep`: each class's stimulus frequency. Omit a class that has none, such as rest."""
    model: MegModelConfig = Field(default_factory=MegModelConfig)
    """The map. A `file` is loaded once, and again if it has changed when the stream restarts."""

    classes: Annotated[dict[Name, EventCode | list[EventCode]], Field(min_length=1, max_length=MAX_CLASSES)]
    """Each class's event: a code, an annotation, a list of them, or `"baseline"` for a window before each stimulus."""
    unlabelled: list[EventCode] = []
    """Events whose trials are predicted and never learned. Events in neither list are only counted."""
    trigger: Name | None = None
    """The trigger channel; spaces and case are ignored. Without it, events are annotations or markers."""
    trigger_mask: Annotated[int, Field(gt=0, lt=2**32)] = FULL_TRIGGER_MASK
    """The bits that carry the event code, such as `0xff`."""
    trigger_settle_samples: Annotated[int, Field(ge=0, le=100)] = 1
    """A value that lasts no longer than this is a transition to the next. A lone pulse always counts."""
    delay_s: Annotated[float, Field(ge=-1, le=1)] = 0
    """The time from the event to the stimulus, such as a projector's lag."""
    marker_wait_s: Annotated[float, Field(ge=0, le=30)] = 1
    """How long after the start of its window a marker may arrive."""
    baseline_s: Annotated[float, Field(ge=-30, lt=0)] | None = None
    """The onset of a baseline trial, relative to its stimulus. The default is -1, or one window earlier if that is
    longer."""
    sliding_s: Annotated[float, Field(ge=0.01, le=60)] | None = None
    """Also score a window at this interval, regardless of events."""

    # `_apply_paradigm_defaults` replaces these two defaults for the other paradigms.
    window_s: tuple[Seconds, Seconds] = PARADIGM_DEFAULTS["evoked"].window_s
    """A trial's start and end, from its onset. The default is `[0.5, 3.5]` for `motor` and `[1, 5]` for `ssvep`. After
    decimation it may have 512 samples; 1,024 for `motor`, and 2,048 for `ssvep`."""
    band_hz: tuple[Annotated[float, Field(ge=0)], Hertz] = PARADIGM_DEFAULTS["evoked"].band_hz
    """A causal Butterworth band-pass of order 4; a low edge of 0 gives a low-pass. The default is `[1, 30]` for `motor`
    and `[4, 45]` for `ssvep`."""
    notch_hz: Annotated[list[Hertz], Field(max_length=16)] = []
    """Frequencies to remove, each with a quality factor of 30."""
    rate_hz: Hertz | None = None
    """Trials are decimated by the integer factor that comes nearest to this rate. The default is 3.2 times the band's
    high edge, or 2.8 times for `ssvep`."""
    sfreq_hz: Hertz | None = None
    """The sampling rate of a table. By default it is derived from the table's times."""
    picks: list[Name] = []
    """The channels to use: types (`meg`, `mag`, `grad`, `eeg`), names or patterns (`"MLO*"`). The default is MEG and
    EEG."""
    bad: list[Name] = []
    """Names or patterns of channels to leave out, besides those that the recording marks as bad."""
    artefact_ratio: Annotated[float, Field(gt=1)] = 8
    """Flags a trial in which any channel's RMS is this many times its usual one."""

    freeze_after: Annotated[int, Field(ge=0)] | None = None
    """Stop learning after this many trials, not counting those in `model.file`. `model freeze` and `model resume`
    override it."""

    def get_topic_filters(self, stream_name: str) -> list[str]:
        return [build_topic(stream_name, level) for level in ("info", "in", "markers")]

    @property
    def labels_by_code(self) -> dict[str, int]:
        """The label of each configured event code, which is `NO_LABEL` for those in `unlabelled`."""
        return {code: label for code, label in self._list_codes_and_labels() if code != BASELINE_EVENT}

    @property
    def baseline_label(self) -> int | None:
        return dict(self._list_codes_and_labels()).get(BASELINE_EVENT)

    @property
    def trial_rate_hz(self) -> float:
        """The target rate of a trial's samples. The actual rate results from an integer decimation factor."""
        return self.rate_hz or PARADIGM_DEFAULTS[self.paradigm].oversampling * self.band_hz[1]

    @property
    def max_window_samples(self) -> int:
        return PARADIGM_DEFAULTS[self.paradigm].max_window_samples

    def _list_codes_and_labels(self) -> list[tuple[str, int]]:
        pairs = []
        for label, class_codes in enumerate(self.classes.values()):
            codes = class_codes if isinstance(class_codes, list) else [class_codes]
            pairs += [(normalize_event_code(code), label) for code in codes]
        return pairs + [(normalize_event_code(code), NO_LABEL) for code in self.unlabelled]

    @model_validator(mode="before")
    @classmethod
    def _apply_paradigm_defaults(cls, values: Any) -> Any:
        defaults = PARADIGM_DEFAULTS.get(str(values.get("paradigm"))) if isinstance(values, dict) else None
        return {"window_s": defaults.window_s, "band_hz": defaults.band_hz} | values if defaults else values

    @model_validator(mode="after")
    def _validate_frequencies(self) -> Self:
        if self.paradigm != "ssvep" and self.frequencies_hz:
            raise ValueError(f'frequencies_hz: the paradigm is "{self.paradigm}". Set paradigm = "ssvep", or omit it.')
        if self.paradigm == "ssvep" and not self.frequencies_hz:
            raise ValueError(
                'frequencies_hz: paradigm = "ssvep" requires the stimulus frequency of each class that has one, '
                "such as { left = 13, right = 17 }."
            )
        low_hz, high_hz = self.band_hz
        for name, frequency_hz in self.frequencies_hz.items():
            if name not in self.classes:
                raise ValueError(f'frequencies_hz: no class "{name}".{format_suggestions(name, list(self.classes))}')
            if not low_hz <= frequency_hz <= high_hz:
                raise ValueError(
                    f"frequencies_hz: {name} is at {frequency_hz:g} Hz, outside band_hz = [{low_hz:g}, {high_hz:g}]. "
                    "Widen band_hz."
                )
        return self

    @model_validator(mode="after")
    def _validate_events(self) -> Self:
        if self.mode == "classify" and len(self.classes) < 2:
            raise ValueError('classes: give two or more, such as { stimulus = 1, rest = "baseline" }.')
        codes = [code for code, _ in self._list_codes_and_labels()]
        for code in codes:
            if codes.count(code) > 1:
                raise ValueError(f"classes: the event {code} is listed twice. Give each event one class.")
            if not self.trigger or code == BASELINE_EVENT:
                continue
            if not code.isdecimal() or int(code) == 0:
                raise ValueError(
                    f'classes: the codes of a trigger channel are positive integers, not "{code}". '
                    "To read events from annotations or markers, omit trigger."
                )
            if int(code) & ~self.trigger_mask:
                raise ValueError(
                    f"trigger_mask: {self.trigger_mask:#x} clears bits of the event {code}. Widen the mask."
                )
        return self

    @model_validator(mode="after")
    def _validate_signal(self) -> Self:
        start_s, end_s = self.window_s
        low_hz, high_hz = self.band_hz
        if low_hz >= high_hz:
            raise ValueError(
                f"band_hz: the low edge, {low_hz:g} Hz, must be below the high edge, {high_hz:g} Hz, as in [1, 20]."
            )
        if self.trial_rate_hz < 2 * high_hz:
            raise ValueError(
                f"rate_hz: a band up to {high_hz:g} Hz needs {2 * high_hz:g} Hz or more, not {self.trial_rate_hz:g}. "
                "Raise rate_hz, or lower band_hz."
            )
        if not 2 <= (end_s - start_s) * self.trial_rate_hz <= self.max_window_samples:
            raise ValueError(
                f"window_s: {start_s:g} to {end_s:g} s at {self.trial_rate_hz:g} Hz must contain 2 to "
                f"{self.max_window_samples} samples. Give its start and then its end in seconds, such as [0, 0.75]."
            )
        if self.baseline_s is not None and -self.baseline_s < end_s - start_s:
            raise ValueError(
                f"baseline_s: a baseline at {self.baseline_s:g} s would overlap its stimulus. "
                f"Use {start_s - end_s:g} or earlier."
            )
        if self.freeze_after == 0 and self.model.file is None:
            raise ValueError("freeze_after: with 0, no trial is ever learned. Set model.file too.")
        return self
