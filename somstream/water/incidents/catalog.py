"""What each alert rule means for an incident: its family, its severity, and the variable and limit that it watches."""

from functools import lru_cache
from typing import NamedTuple

from somstream.core.service_config import SEVERITIES
from somstream.water.alerts.clock_rule import CLOCK_RULE_NAME
from somstream.water.alerts.no_data_rule import NO_DATA_RULE_NAME
from somstream.water.config.alerts import SENSOR_FAMILY, get_rule_spec
from somstream.water.config.stream import WaterConfig
from somstream.water.incidents.records import CRITICAL, INFO, WARNING
from somstream.water.transitions import AlertKey

# The family of all alerts of inactive stations and sensors, which therefore keep no other incident open.
_INACTIVE_FAMILY = "inactive station"


class WatchedLimit(NamedTuple):
    """`sign` is 1 if values of `variable` above `limit` are bad, and -1 if those below it are."""

    variable: str
    column: int
    limit: float
    sign: int
    # The rule fires on a statistic or a forecast of the variable, so the alert's value is not a measurement.
    is_derived: bool = False


class RuleTraits(NamedTuple):
    family: str
    level: int
    # The rule's name in messages.
    label: str
    watched: WatchedLimit | None

    @property
    def is_active(self) -> bool:
        """Whether the config expects the alert's station and sensor to be in the water."""
        return self.family != _INACTIVE_FAMILY


def is_outage(key: AlertKey) -> bool:
    """Return whether `key` is the no-data alert of a whole series."""
    return key.rule == NO_DATA_RULE_NAME and not key.variable


def get_routed_rules(key: AlertKey) -> list[str]:
    """Return the rules by which a notifier selects the alert `key`."""
    return [key.rule, "hypoxia"] if key.rule == CLOCK_RULE_NAME and key.variable else [key.rule]


class RuleCatalog:
    def __init__(self, config: WaterConfig) -> None:
        self._config = config
        self._get_group_traits = lru_cache(maxsize=None)(self._build_traits)

    def get_traits(self, key: AlertKey) -> RuleTraits:
        traits = self._get_group_traits(self._config.get_station_group(key.station), key.rule, key.variable)
        if self._config.is_active(key.station, traits.watched.variable if traits.watched else key.variable):
            return traits
        return traits._replace(family=_INACTIVE_FAMILY, level=INFO)

    def _build_traits(self, group: str, rule: str, variable: str) -> RuleTraits:
        config = self._config.group_configs[group]
        spec = get_rule_spec(rule)
        family = spec.family
        level = SEVERITIES.index(spec.severity)
        label = rule if rule in config.alerts.rules else rule.replace("_", " ")
        watched = None
        if rule in ("eutrophic", "worsening"):
            class_name = config.scale.alert_from if rule == "eutrophic" else variable
            label = f'class "{class_name}"'
            level = CRITICAL if class_name == config.scale.classes[-1] else level
            watched = _get_class_limit(config, class_name)
        elif rule == NO_DATA_RULE_NAME:
            label = f"no usable {variable}" if variable else "no data"
            family, level = (SENSOR_FAMILY, WARNING) if variable else (family, level)
        elif rule == CLOCK_RULE_NAME and variable:
            # The `hypoxia` alert of these readings has their wrong time, so it notifies nobody.
            label = "hypoxia at a wrong time"
            return self._build_traits(group, "hypoxia", variable)._replace(label=label, watched=None)
        elif rule == "hypoxia_risk" and variable in config.variables:
            threshold = config.get_hypoxia_threshold(variable)
            watched = _create_limit(config, variable, threshold, -1)._replace(is_derived=True)
        for limit_rule in config.limit_rules:
            if (limit_rule.name, limit_rule.variable) == (rule, variable):
                watched = _create_limit(config, variable, limit_rule.threshold, limit_rule.sign)
                watched = watched._replace(is_derived=limit_rule.has_window)
        if severity := config.alerts.get_severity(rule):
            level = SEVERITIES.index(severity)
        return RuleTraits(family, level, label, watched)


def _get_class_limit(config: WaterConfig, class_name: str) -> WatchedLimit | None:
    """Return the bound at which `class_name` begins, if the scale reads exactly one variable."""
    if len(config.bounds) != 1 or class_name not in config.scale.classes[1:]:
        return None
    [(variable, bounds)] = config.bounds.items()
    sign = -1 if config.scale.is_lower_worse(variable) else 1
    return _create_limit(config, variable, bounds[config.scale.classes.index(class_name) - 1], sign)


def _create_limit(config: WaterConfig, variable: str, limit: float, sign: int) -> WatchedLimit:
    return WatchedLimit(variable, list(config.variables).index(variable), limit, sign)
