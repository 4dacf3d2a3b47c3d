"""The scorers of each paradigm. To add a score, write a `Scorer` and list it here with the prior of its weight."""

from typing import NamedTuple

from somstream.meg.classification.scores import induced, waveform
from somstream.meg.classification.scores.base import ScorePrior, Scorer, TrialFormat
from somstream.meg.classification.scores.correlation import CorrelationScorer
from somstream.meg.classification.scores.harmonic import HarmonicScorer
from somstream.meg.classification.scores.ridge import MAX_FEATURE_COUNT
from somstream.meg.classification.scores.tangent import TangentScorer
from somstream.meg.classification.scores.template import TemplateScorer
from somstream.meg.config import MegConfig

# The lower bound of a paradigm's main score keeps it in use after uninformative first trials.
MAIN_PRIOR = ScorePrior(0.5, 0.6, lower_bound=0.1)
SUPPORTING_PRIOR = ScorePrior(0.25, 0.6)
OPTIONAL_PRIOR = ScorePrior(0.0, 0.15)

MOTOR_COMPONENT_COUNT = 64
MOTOR_TEMPLATE_RATE_HZ = 20
SSVEP_COMPONENT_COUNT = 16
SSVEP_HARMONIC_COUNT = 3
SSVEP_HALF_BANDWIDTH_HZ = 0.5


class ScorerEntry(NamedTuple):
    """A scorer, with the prior of each of its scores by name, in the order of its columns."""

    scorer: Scorer
    priors: dict[str, ScorePrior]


def create_scorers(config: MegConfig, trial_format: TrialFormat) -> dict[str, ScorerEntry]:
    """Return the scorers of `config.paradigm`, under their stored keys."""
    factories = {"evoked": _create_evoked_scorers, "motor": _create_motor_scorers, "ssvep": _create_ssvep_scorers}
    return factories[config.paradigm](config, trial_format)


def _create_evoked_scorers(config: MegConfig, trial_format: TrialFormat) -> dict[str, ScorerEntry]:
    priors = {"template": MAIN_PRIOR, "channel power": OPTIONAL_PRIOR}
    entries = {"template": ScorerEntry(TemplateScorer(trial_format), priors)}
    if waveform.count_features(trial_format) <= MAX_FEATURE_COUNT:
        entries["waveform"] = ScorerEntry(waveform.WaveformScorer(trial_format), {"waveform": OPTIONAL_PRIOR})
    if induced.count_features(trial_format) <= MAX_FEATURE_COUNT:
        entries["induced"] = ScorerEntry(induced.InducedPowerScorer(trial_format), {"induced power": OPTIONAL_PRIOR})
    return entries


def _create_motor_scorers(config: MegConfig, trial_format: TrialFormat) -> dict[str, ScorerEntry]:
    bands = {
        "mu and beta": ((8.0, 30.0), MAIN_PRIOR),
        "mu": ((8.0, 13.0), SUPPORTING_PRIOR),
        "delta and theta": ((1.0, 8.0), SUPPORTING_PRIOR),
    }
    decimation = max(1, round(trial_format.sfreq / MOTOR_TEMPLATE_RATE_HZ))
    priors = {"template": SUPPORTING_PRIOR, "channel power": OPTIONAL_PRIOR}
    entries = {"template": ScorerEntry(TemplateScorer(trial_format, decimation), priors)}
    for name, ((low_hz, high_hz), prior) in bands.items():
        if low_hz < config.band_hz[1] and high_hz > config.band_hz[0]:
            scorer = TangentScorer(trial_format, [(low_hz, high_hz)], MOTOR_COMPONENT_COUNT)
            entries[name] = ScorerEntry(scorer, {name: prior})
    return entries


def _create_ssvep_scorers(config: MegConfig, trial_format: TrialFormat) -> dict[str, ScorerEntry]:
    harmonics_hz = [_list_harmonics(config, class_name) for class_name in config.classes]
    bands_hz = [
        (frequency_hz - SSVEP_HALF_BANDWIDTH_HZ, frequency_hz + SSVEP_HALF_BANDWIDTH_HZ)
        for class_harmonics_hz in harmonics_hz
        for frequency_hz in class_harmonics_hz[:2]
    ]
    tangent_scorer = TangentScorer(trial_format, bands_hz, SSVEP_COMPONENT_COUNT)
    return {
        "correlation": ScorerEntry(CorrelationScorer(trial_format, harmonics_hz), {"correlation": MAIN_PRIOR}),
        "harmonics": ScorerEntry(HarmonicScorer(trial_format, harmonics_hz), {"harmonics": MAIN_PRIOR}),
        "filter bank": ScorerEntry(tangent_scorer, {"filter bank": MAIN_PRIOR}),
    }


def _list_harmonics(config: MegConfig, class_name: str) -> list[float]:
    if class_name not in config.frequencies_hz:
        return []
    harmonics_hz = [number * config.frequencies_hz[class_name] for number in range(1, SSVEP_HARMONIC_COUNT + 1)]
    return [frequency_hz for frequency_hz in harmonics_hz if frequency_hz <= config.band_hz[1]]
