"""The limits on single values that a water stream's config states."""

from typing import NamedTuple

from somstream.water.config.stream import WaterConfig


class Limit(NamedTuple):
    """A threshold in the variable's configured unit. With no `months`, it applies all year."""

    name: str
    variable: str
    threshold: float
    is_upper: bool
    months: tuple[int, ...] = ()


def find_limits(config: WaterConfig) -> list[Limit]:
    """Return the bounds of the scale's alerting classes, and the rules on single values."""
    scale = config.scale
    limits = []
    for variable, bounds in config.bounds.items():
        is_upper = not scale.is_lower_worse(variable)
        for class_index in range(scale.classes.index(scale.alert_from), len(scale.classes)):
            limits.append(Limit(scale.classes[class_index], variable, bounds[class_index - 1], is_upper))
    for rule in config.limit_rules:
        if not rule.has_window:
            limits.append(Limit(rule.name, rule.variable, rule.threshold, rule.sign > 0, rule.months))
    return limits
