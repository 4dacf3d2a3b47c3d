"""The `alerts` section of a water stream."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from somstream.core.config_base import ConfigSection
from somstream.core.service_config import Severity

Hours = Annotated[float, Field(ge=0, le=1e5)]
MarginFraction = Annotated[float, Field(ge=0, lt=1)]
RuleName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][\w-]{0,63}$")]


SENSOR_FAMILY = "sensor"
TELEMETRY_FAMILY = "telemetry"
# A rule that the config omits is validated like an empty table.
_DEFAULT_SETTINGS: Any = Field({}, validate_default=True)


class RuleSpec(NamedTuple):
    """The incident family and the default severity of a built-in rule.

    A rule with a `variable_type` is a limit on each variable of that type. Its `default_limit` is in the type's
    canonical unit, and its config key is `below` or `above`, whichever the rule's config class has.
    """

    family: str
    severity: Severity = "warning"
    variable_type: str = ""
    default_limit: float = 0.0

    @property
    def is_about_equipment(self) -> bool:
        return self.family in (SENSOR_FAMILY, TELEMETRY_FAMILY)


class RuleTimingConfig(ConfigSection):
    """A rule fires after its condition has held for `hold_h`, and resolves after it has been clear for `clear_h`."""

    enabled: bool = True
    """Whether the rule is evaluated."""
    severity: Severity | None = None
    """Replaces the rule's default severity."""
    hold_h: Hours = 3
    """The rule fires when its condition has lasted this long."""
    clear_h: Hours = 24
    """The rule resolves when its condition has been clear for this long."""


class HysteresisRuleConfig(RuleTimingConfig):
    clear_margin: MarginFraction = 0.2
    """The distance from the threshold at which the condition is clear, as a fraction of the threshold."""


class LowerLimitRuleConfig(HysteresisRuleConfig):
    below: Annotated[float, Field(gt=0)] | None = None
    """The limit, in the variable's unit. For `hypoxia` the default is the equivalent of 2 mg/L."""
    hold_h: Hours = 1


class HypoxiaRiskRuleConfig(HysteresisRuleConfig):
    above: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The threshold of `hypoxia_probability`."""
    hold_h: Hours = 0


class SensorFaultRuleConfig(RuleTimingConfig):
    hold_h: Hours = 0
    clear_h: Hours = 3


class NoveltyRuleConfig(HysteresisRuleConfig):
    above: Annotated[float, Field(gt=0)] = 1.25
    """The threshold of `novelty`."""
    hold_h: Hours = 12


class SondeRuleConfig(RuleTimingConfig):
    """The `moved_sonde` and `out_of_water` rules."""

    hold_h: Hours = 0.5
    clear_h: Hours = 3


class AreaFractionRuleConfig(HysteresisRuleConfig):
    """The `bay_share` rule. `above` is a fraction of the water area, or without a mask of the stations."""

    above: Annotated[float, Field(gt=0, lt=1)] = 0.25
    """The threshold: a fraction of the classified water or, without `field.mask`, of the stations."""
    hold_h: Hours = 6


class NoDataRuleConfig(ConfigSection):
    """The `silence` rule, which fires when a station or a sensor stops reporting."""

    enabled: bool = True
    """Whether the rule is evaluated."""
    severity: Severity | None = None
    """Replaces the rule's default severity. `"warning"` reports every outage immediately."""
    intervals: Annotated[float, Field(gt=1, le=1e5)] = 6
    """A station is overdue after this many of its usual intervals."""
    at_least_h: Annotated[Hours, Field(gt=0)] = 1
    """The minimum time before a station is overdue."""
    sensor_h: Annotated[Hours, Field(gt=0)] = 24
    """A sensor is overdue after this long without a usable value, and six of its intervals, while its station
    reports."""


class ClockRuleConfig(ConfigSection):
    """The `clock_error` rule."""

    enabled: bool = True
    """Whether the rule is evaluated."""
    hold_h: Hours = 1
    """How long a moderate offset must last before the rule fires."""
    behind_h: Annotated[Hours, Field(gt=0)] = 3
    """A reading that is this much older than those of the other stations is not current."""


class CustomRuleConfig(RuleTimingConfig):
    """A user-defined threshold on one variable, in its configured unit."""

    variable: str
    """The variable to watch."""
    above: float | None = None
    """An upper limit, in the variable's unit. Set either this or `below`."""
    below: float | None = None
    """A lower limit, in the variable's unit."""
    clear_at: float | None = None
    """The value at which the condition is clear. The default is the limit."""
    statistic: Literal["mean", "min", "max"] | None = None
    """Applies the limit to this statistic of the usable values in the trailing window. `hold_h` then defaults to 0."""
    window_h: Annotated[float, Field(gt=0, le=1e5)] | None = None
    """The length of the window. Its start is resolved to 1/96 of this."""
    min_coverage: Annotated[float, Field(ge=0, le=1)] = 0.75
    """The fraction of the window that must have usable values. With less, the rule neither fires nor resolves."""
    months: Annotated[list[Annotated[int, Field(ge=1, le=12)]], Field(min_length=1)] | None = None
    """The months in which the rule applies, in the stream's time zone. The default is all."""

    @property
    def sign(self) -> int:
        """1 if the rule fires above its threshold, and -1 if below it."""
        return 1 if self.below is None else -1

    @property
    def threshold(self) -> float:
        return self.above if self.above is not None else self.below or 0.0

    @model_validator(mode="before")
    @classmethod
    def _set_default_hold(cls, section: Any) -> Any:
        """A window already spans time, so a rule with a statistic has no hold by default."""
        return {"hold_h": 0} | section if isinstance(section, dict) and section.get("statistic") else section

    @model_validator(mode="after")
    def _validate_window(self) -> Self:
        if (self.statistic is None) != (self.window_h is None):
            raise ValueError('statistic and window_h need each other, as in statistic = "mean", window_h = 168.')
        if self.statistic is None and "min_coverage" in self.model_fields_set:
            raise ValueError("min_coverage applies to a window. Set statistic and window_h, or remove it.")
        return self

    @model_validator(mode="after")
    def _validate_threshold(self) -> Self:
        if (self.above is None) == (self.below is None):
            raise ValueError("set exactly one of above and below. For both, define two rules.")
        if self.clear_at is not None and (self.clear_at - self.threshold) * self.sign > 0:
            raise ValueError(
                f"clear_at={self.clear_at:g} must be on the safe side of the threshold {self.threshold:g}, "
                "or the alert would flap."
            )
        return self


class AlertsConfig(ConfigSection):
    """The table of built-in rules, and the custom rules by name in `rules`."""

    eutrophic: Annotated[HysteresisRuleConfig, RuleSpec("bloom")] = _DEFAULT_SETTINGS
    """Fires when `state` is the scale's `alert_from` or worse."""
    worsening: Annotated[HysteresisRuleConfig, RuleSpec("bloom")] = _DEFAULT_SETTINGS
    """Fires when `state` reaches a class that is worse than `alert_from`."""
    hypoxia: Annotated[LowerLimitRuleConfig, RuleSpec("hypoxia", "critical", "do", 2.0)] = _DEFAULT_SETTINGS
    """Fires when an oxygen concentration is under its limit."""
    hypoxia_risk: Annotated[HypoxiaRiskRuleConfig, RuleSpec("hypoxia")] = _DEFAULT_SETTINGS
    """Fires when hypoxia is likely within 12 hours."""
    sensor_fault: Annotated[SensorFaultRuleConfig, RuleSpec(SENSOR_FAMILY)] = _DEFAULT_SETTINGS
    """Fires when an oxygen sensor looks faulty. It never suppresses `hypoxia`."""
    novelty: Annotated[NoveltyRuleConfig, RuleSpec("novelty", "info")] = _DEFAULT_SETTINGS
    """Fires when the water is unlike the past, once the stream is three weeks old."""
    silence: Annotated[NoDataRuleConfig, RuleSpec(TELEMETRY_FAMILY, "info")] = _DEFAULT_SETTINGS
    """Fires when a station or a sensor stops reporting."""
    clock_error: Annotated[ClockRuleConfig, RuleSpec(TELEMETRY_FAMILY)] = _DEFAULT_SETTINGS
    """Fires when a station keeps sending times that cannot be current."""
    moved_sonde: Annotated[SondeRuleConfig, RuleSpec(SENSOR_FAMILY)] = _DEFAULT_SETTINGS
    """Fires when quality control finds that a sonde has moved."""
    out_of_water: Annotated[SondeRuleConfig, RuleSpec(SENSOR_FAMILY)] = _DEFAULT_SETTINGS
    """Fires when quality control finds that a sonde is out of the water."""
    bay_share: Annotated[AreaFractionRuleConfig, RuleSpec("bloom")] = _DEFAULT_SETTINGS
    """Fires when a large part of the bay is in the class `alert_from` or worse."""
    rules: dict[RuleName, CustomRuleConfig] = Field({}, max_length=64)
    """Custom rules by name."""

    @property
    def rule_names(self) -> list[str]:
        """The names of the built-in rules, followed by those of the custom rules."""
        return [*BUILT_IN_RULES, *self.rules]

    def get_severity(self, rule_name: str) -> Severity | None:
        """Return the configured severity of a rule, or None if it has its default."""
        return getattr(self.rules.get(rule_name) or vars(self).get(rule_name), "severity", None)

    @field_validator("rules")
    @classmethod
    def _validate_rule_names(cls, rules: dict[str, CustomRuleConfig]) -> dict[str, CustomRuleConfig]:
        for name in rules.keys() & {*cls.model_fields, "test"}:
            raise ValueError(f'"{name}" is the name of a built-in rule. Rename the custom rule.')
        return rules


BUILT_IN_RULES = {
    name: item
    for name, field in AlertsConfig.model_fields.items()
    for item in field.metadata
    if isinstance(item, RuleSpec)
}


class LimitRule(NamedTuple):
    """A built-in or custom limit on one variable, in its unit. `sign` is 1 to fire above `threshold`, and -1 below."""

    name: str
    variable: str
    threshold: float
    clear_threshold: float
    sign: int
    settings: RuleTimingConfig

    @property
    def has_window(self) -> bool:
        """Whether the limit applies to a statistic of a window, instead of to each value."""
        return isinstance(self.settings, CustomRuleConfig) and self.settings.statistic is not None

    @property
    def months(self) -> tuple[int, ...]:
        """The months in which the limit applies, or none if it applies all year."""
        return tuple(self.settings.months or ()) if isinstance(self.settings, CustomRuleConfig) else ()


def get_rule_spec(rule_name: str) -> RuleSpec:
    """Return the spec of a built-in rule. Any other rule is a warning, in a family of its own name."""
    return BUILT_IN_RULES.get(rule_name, RuleSpec(rule_name))
