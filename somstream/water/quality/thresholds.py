"""The thresholds of the value tests: defaults for the known variables, overridden by the config.

A default fails only physically impossible values. Anything that a bloom or anoxia could explain is at worst suspect.
"""

from typing import Any, NamedTuple

import numpy as np

from somstream.core.checkpoint import create_state_record
from somstream.core.time_units import SECONDS_PER_HOUR
from somstream.water.config.quality import (
    FlatLineTestConfig,
    RateOfChangeTestConfig,
    SpikeTestConfig,
    VariableTestsConfig,
)
from somstream.water.config.stream import WaterConfig
from somstream.water.payload_formats.json_paths import ARRIVAL_TIME_PATH


class _DefaultThresholds(NamedTuple):
    """In the variable's canonical unit. At or below `flat_line_floor`, a constant value is natural.

    The flat-line durations suit a sensor that resolves `resolution` or less.
    """

    valid_range: tuple[float, float]
    min_spike: float
    max_rate_per_h: float | None = None
    flat_line_floor: float | None = None
    resolution: float = 0.1


_DEFAULTS = {
    "chl": _DefaultThresholds((-0.25, 2000), min_spike=10),
    "no3": _DefaultThresholds((-2, 20_000), min_spike=20, flat_line_floor=0.5),
    "nh4": _DefaultThresholds((-2, 50_000), min_spike=20, flat_line_floor=0.5),
    "po4": _DefaultThresholds((-0.5, 10_000), min_spike=3, flat_line_floor=0.1),
    "tn": _DefaultThresholds((0, 50_000), min_spike=100, flat_line_floor=1),
    "tp": _DefaultThresholds((0, 10_000), min_spike=5, flat_line_floor=0.1),
    "do": _DefaultThresholds((-0.5, 40), min_spike=4, max_rate_per_h=12, flat_line_floor=2),
    "do_sat": _DefaultThresholds((-5, 500), min_spike=50, max_rate_per_h=150, flat_line_floor=25, resolution=1),
    "sal": _DefaultThresholds((-0.1, 70), min_spike=10, max_rate_per_h=40, flat_line_floor=1),
    "temp": _DefaultThresholds((-5, 45), min_spike=5, max_rate_per_h=12, flat_line_floor=4.5),
    "ph": _DefaultThresholds((2, 12), min_spike=1, max_rate_per_h=3, resolution=0.01),
    "turb": _DefaultThresholds((-2, 10_000), min_spike=50, flat_line_floor=0.5, resolution=1),
}
# Concentrations change by factors, so a spike must also be this multiple of the baseline.
_RELATIVE_SPIKE_THRESHOLDS = dict.fromkeys(("chl", "no3", "nh4", "po4", "tn", "tp", "turb"), 2.0)
# These vary so slowly that a sound sensor can repeat one value for many hours.
_SLOW_VARIABLES = ("ph", "sal", "temp")

# With arrival times, two values of one sensor that are closer than this waited in a queue.
_QUEUED_INTERVAL_S = 0.25

_DISABLED_THRESHOLDS = create_state_record(
    is_tested=False,
    fail_min=-np.inf,
    fail_max=np.inf,
    suspect_min=-np.inf,
    suspect_max=np.inf,
    spike_suspect=np.inf,
    spike_fail=np.inf,
    spike_relative=0.0,
    rate_suspect_per_s=np.inf,
    rate_fail_per_s=np.inf,
    rate_min_interval_s=0.0,
    flat_suspect_s=np.inf,
    flat_fail_s=np.inf,
    flat_tolerance=0.0,
    flat_floor=-np.inf,
    flat_resolution=np.inf,
    queued_interval_s=0.0,
)


def build_thresholds(config: WaterConfig) -> np.ndarray:
    """Return one record of thresholds for each variable, in the configured unit."""
    all_thresholds = np.tile(_DISABLED_THRESHOLDS, len(config.variables))
    for variable, thresholds in zip(config.variables, all_thresholds, strict=True):
        configured_tests = config.qc.variables.get(variable, VariableTestsConfig())
        overrides = {key: getattr(configured_tests, key) for key in configured_tests.model_fields_set}
        _set_thresholds(thresholds, _build_default_tests(config, variable).model_copy(update=overrides))
    if config.payload.time == ARRIVAL_TIME_PATH:
        all_thresholds["queued_interval_s"] = _QUEUED_INTERVAL_S
    return all_thresholds


def build_climatology_ranges(config: WaterConfig) -> np.ndarray:
    """Return the ranges outside which a value is suspect, with shape (12 months, variables, 2)."""
    ranges = np.tile([-np.inf, np.inf], (12, len(config.variables), 1))
    for variable, tests in config.qc.variables.items():
        for season in tests.climatology:
            ranges[np.array(season.months) - 1, list(config.variables).index(variable)] = season.range
    return ranges


def _build_default_tests(config: WaterConfig, variable: str) -> VariableTestsConfig:
    canonical_name = config.get_canonical_name(variable)
    if canonical_name not in _DEFAULTS:
        return VariableTestsConfig(range=(-100, 11_000) if canonical_name == "sonde_depth" else None)
    conversion = config.get_canonical_conversion(variable)
    if conversion is None:
        # In a relative unit such as RFU, only the sign can be tested.
        return VariableTestsConfig(range=(-1, 1e6))

    defaults = _DEFAULTS[canonical_name]
    minimum, maximum = (config.convert_from_canonical(variable, limit) for limit in defaults.valid_range)
    if config.sampling == "survey":
        return VariableTestsConfig(range=(minimum, maximum))
    rate_test = None
    if defaults.max_rate_per_h:
        rate_test = RateOfChangeTestConfig(suspect=defaults.max_rate_per_h / conversion.factor, over_h=0.25)
    is_slow = canonical_name in _SLOW_VARIABLES
    return VariableTestsConfig(
        range=(minimum, maximum),
        spike=SpikeTestConfig(
            suspect=defaults.min_spike / conversion.factor, relative=_RELATIVE_SPIKE_THRESHOLDS.get(canonical_name, 0)
        ),
        rate_per_h=rate_test,
        flat_line=FlatLineTestConfig(
            suspect_h=12 if is_slow else 6,
            fail_h=168 if is_slow else 48,
            resolution=defaults.resolution / conversion.factor,
            ignore_below=defaults.flat_line_floor and config.convert_from_canonical(variable, defaults.flat_line_floor),
        ),
    )


def _set_thresholds(thresholds: Any, tests: VariableTestsConfig) -> None:
    thresholds["is_tested"] = any(vars(tests).values())
    if tests.range:
        thresholds["fail_min"], thresholds["fail_max"] = tests.range
    if tests.suspect_range:
        thresholds["suspect_min"], thresholds["suspect_max"] = tests.suspect_range
    if spike := tests.spike:
        thresholds["spike_suspect"] = spike.suspect or np.inf
        thresholds["spike_fail"] = spike.fail or np.inf
        thresholds["spike_relative"] = spike.relative
    if rate := tests.rate_per_h:
        thresholds["rate_suspect_per_s"] = (rate.suspect or np.inf) / SECONDS_PER_HOUR
        thresholds["rate_fail_per_s"] = (rate.fail or np.inf) / SECONDS_PER_HOUR
        thresholds["rate_min_interval_s"] = rate.over_h * SECONDS_PER_HOUR
    if flat_line := tests.flat_line:
        thresholds["flat_suspect_s"] = flat_line.suspect_h * SECONDS_PER_HOUR
        thresholds["flat_fail_s"] = (flat_line.fail_h or np.inf) * SECONDS_PER_HOUR
        thresholds["flat_resolution"] = flat_line.resolution or np.inf
        thresholds["flat_tolerance"] = flat_line.tolerance
        thresholds["flat_floor"] = -np.inf if flat_line.ignore_below is None else flat_line.ignore_below
