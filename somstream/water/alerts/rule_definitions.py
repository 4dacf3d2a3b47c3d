"""The class, value, novelty and sonde rules, with their messages.

A rule is a condition on one column of `rule_inputs`, and a function that describes a transition. The limits on
variables come from `WaterConfig.limit_rules`. Any other rule is yielded by a `_create_*_rules` method.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from somstream.core.time_units import SECONDS_PER_HOUR, format_duration
from somstream.water.alerts.rule_inputs import RuleInputBuilder, RuleInputState
from somstream.water.alerts.state_machine import ThresholdCondition, create_condition
from somstream.water.classification.trophic_scale import TrophicScale
from somstream.water.config.alerts import CustomRuleConfig, LimitRule, RuleTimingConfig
from somstream.water.config.stream import WaterConfig

# The threshold for an input that is 0 or 1.
_BOOLEAN_THRESHOLD = 0.5
_DIRECTION_SUFFIXES = {1: " (unusually high)", 0: "", -1: " (unusually low)"}


class TransitionContext(NamedTuple):
    """The reading at which a rule fired or resolved."""

    is_firing: bool
    is_discrete_sample: bool
    input_value: float
    usable_values: np.ndarray
    novelty_directions: np.ndarray


class ThresholdRule(NamedTuple):
    """`describe_transition` returns the `value` and the `reason` for the `alerts` table."""

    name: str
    variable: str
    condition: ThresholdCondition
    describe_transition: Callable[[TransitionContext], tuple[float, str]]


class RuleSet:
    """The rules of one station group, whose effective config is `config`. `rules` is keyed by name and variable."""

    def __init__(self, config: WaterConfig, input_state: RuleInputState) -> None:
        self._config = config
        self._variables = list(config.variables)
        self.scale = TrophicScale(config)
        self.inputs = RuleInputBuilder(config, self.scale, input_state)
        rules = [
            *self._create_class_rules(),
            *map(self._create_limit_rule, config.limit_rules),
            *self._create_novelty_rules(),
            *self._create_sonde_rules(),
        ]
        self.rules = {format_rule_key(rule.name, rule.variable): rule for rule in rules}

    def _create_class_rules(self) -> Iterator[ThresholdRule]:
        """Yield `eutrophic` for the class `scale.alert_from`, and `worsening` for each worse class."""
        scale = self.scale
        for class_index in range(scale.alert_from, len(scale.class_names)):
            if class_index == scale.alert_from:
                name = "eutrophic"
                rule_config = self._config.alerts.eutrophic
                variable = self._variables[scale.columns[0]] if len(scale.columns) == 1 else ""
            else:
                name = "worsening"
                rule_config = self._config.alerts.worsening
                variable = scale.class_names[class_index]
            if rule_config.enabled:
                column = self.inputs.get_excess_column(class_index)
                condition = create_condition(rule_config, column, 0.0, -rule_config.clear_margin)
                bounds = {variable: bounds[class_index - 1] for variable, bounds in self._config.bounds.items()}
                describe = partial(self._describe_class_transition, class_index, bounds, rule_config)
                yield ThresholdRule(name, variable, condition, describe)

    def _create_novelty_rules(self) -> Iterator[ThresholdRule]:
        rule_config = self._config.alerts.novelty
        if rule_config.enabled:
            clear_threshold = rule_config.above * (1 - rule_config.clear_margin)
            condition = create_condition(rule_config, self.inputs.novelty_column, rule_config.above, clear_threshold)
            condition = condition._replace(delays_discrete_samples=True, is_revised=False)
            yield ThresholdRule("novelty", "", condition, self._describe_novelty_transition)

    def _create_sonde_rules(self) -> Iterator[ThresholdRule]:
        alerts = self._config.alerts
        depth_variables = self._config.find_variables_by_type("sonde_depth")
        if alerts.moved_sonde.enabled and depth_variables:
            yield _create_sonde_rule(
                "moved_sonde",
                alerts.moved_sonde,
                self.inputs.moved_sonde_column,
                firing_text=f"The sonde has moved, going by {depth_variables[0]}",
                resolved_text="The sonde is back at its depth, or has settled",
            )
        immersion_variables = self._config.find_variables_by_type("sal") or depth_variables
        if alerts.out_of_water.enabled and immersion_variables:
            yield _create_sonde_rule(
                "out_of_water",
                alerts.out_of_water,
                self.inputs.out_of_water_column,
                firing_text=f"The sonde is out of the water, going by {immersion_variables[0]}",
                resolved_text="The sonde is back in the water",
            )

    def _create_limit_rule(self, rule: LimitRule) -> ThresholdRule:
        name, variable, fire_threshold, clear_threshold, sign, timing = rule
        column = self.inputs.get_value_column(variable)
        subject = variable
        if isinstance(timing, CustomRuleConfig):
            column = self.inputs.add_custom_column(timing)
            if timing.window_h:
                subject = (
                    f"The {timing.statistic} of {variable} over {format_duration(timing.window_h * SECONDS_PER_HOUR)}"
                )

        def describe_transition(context: TransitionContext) -> tuple[float, str]:
            if math.isinf(context.input_value):
                return math.nan, "The months of the rule are over."
            side = "above" if (sign > 0) == context.is_firing else "below"
            if context.is_firing:
                comparison = f"{side} {fire_threshold:.4g}"
            else:
                comparison = f"back at {clear_threshold:.4g} or {side}"
            quantity = self._format_quantity(variable, context.input_value, fire_threshold)
            return context.input_value, f"{subject} is {quantity}: {comparison}{_format_delay(context, timing)}."

        condition = create_condition(timing, column, fire_threshold, clear_threshold, sign)
        return ThresholdRule(name, variable, condition, describe_transition)

    def _describe_class_transition(
        self, class_index: int, bounds: dict[str, float], timing: RuleTimingConfig, context: TransitionContext
    ) -> tuple[float, str]:
        if self.scale.is_trix:
            value = float(self.scale.compute_trix(context.usable_values[np.newaxis])[0])
            trix_bound = self._config.scale.bounds["trix"][class_index - 1]
            comparisons = [f"TRIX is {value:.1f}, against a bound of {trix_bound:g}"]
        else:
            values = self._get_measured_values(context)
            measured_variables = [variable for variable in bounds if variable in values]
            value = values[measured_variables[0]]
            comparisons = [
                f"{name} is {self._format_quantity(name, values[name])}, against a bound of {bounds[name]:.3g}"
                for name in measured_variables
            ]
        direction = "In" if context.is_firing else "Out of"
        class_name = self.scale.class_names[class_index]
        return value, f'{direction} the class "{class_name}"{_format_delay(context, timing)}: {"; ".join(comparisons)}.'

    def _describe_novelty_transition(self, context: TransitionContext) -> tuple[float, str]:
        values = self._get_measured_values(context)
        directions = dict(zip(self._variables, context.novelty_directions.tolist(), strict=True))
        quantities = ", ".join(
            f"{name} {self._format_quantity(name, value)}{_DIRECTION_SUFFIXES[directions[name]]}"
            for name, value in sorted(values.items(), key=lambda item: not directions[item[0]])
        )
        comparison = "unlike" if context.is_firing else "again like"
        return context.input_value, f"The water is {comparison} the water of the past: {quantities}."

    def _get_measured_values(self, context: TransitionContext) -> dict[str, float]:
        values = zip(self._variables, context.usable_values.tolist(), strict=True)
        return {variable: value for variable, value in values if not math.isnan(value)}

    def _format_quantity(self, variable: str, value: float, threshold: float = math.nan) -> str:
        """Return `value` with its unit, to three significant digits, or to six if it would then equal `threshold`."""
        rounded_value = float(f"{value:.3g}")
        if rounded_value == threshold:
            rounded_value = value
        return f"{rounded_value:g} {self._config.variables[variable].unit}".rstrip()


def format_rule_key(rule_name: str, variable: str) -> str:
    """Return the name under which a rule's state is stored."""
    return f"{rule_name}/{variable}"


def _create_sonde_rule(
    name: str, timing: RuleTimingConfig, column: int, *, firing_text: str, resolved_text: str
) -> ThresholdRule:
    def describe_transition(context: TransitionContext) -> tuple[float, str]:
        if not context.is_firing:
            return context.input_value, f"{resolved_text}."
        return context.input_value, f"{firing_text}. Its values are flagged until it is back, or `alert trust` is run."

    condition = create_condition(timing, column, _BOOLEAN_THRESHOLD, _BOOLEAN_THRESHOLD)
    return ThresholdRule(name, "", condition, describe_transition)


def _format_delay(context: TransitionContext, timing: RuleTimingConfig) -> str:
    """Return how long the condition lasted before the transition, such as " for 3 h", or "" without a delay."""
    delay_h = timing.hold_h if context.is_firing else timing.clear_h
    if context.is_discrete_sample or not delay_h:
        return ""
    return f" for {format_duration(delay_h * SECONDS_PER_HOUR)}"
