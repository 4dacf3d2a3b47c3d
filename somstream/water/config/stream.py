"""`WaterConfig`, which combines the sections of a water stream and validates them jointly, and the `map` section."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from somstream.core.config_base import ConfigSection
from somstream.core.errors import format_suggestions
from somstream.models.config import ModelConfig
from somstream.water import units
from somstream.water.config.alerts import BUILT_IN_RULES, AlertsConfig, LimitRule
from somstream.water.config.estimates import EstimatesConfig
from somstream.water.config.field import FieldConfig
from somstream.water.config.input import Name, WaterInputConfig
from somstream.water.config.quality import MaintenanceWindow, PositiveFloat, QualityConfig
from somstream.water.config.scale import AEGEAN_REFERENCES, ClassName, ScaleConfig
from somstream.water.config.stations import DEFAULT_GROUP, GroupConfig, GroupName, StationConfig, merge_settings


class MapConfig(ConfigSection):
    """Feature scaling and neuron labeling for the self-organizing map."""

    labels: Literal["scale", "references", "votes", "file"] = "scale"
    """A neuron's class is that of its weights on the scale, of the nearest of `references`, the commonest among its
    recent readings (`"votes"`), or that in `model.file`."""
    references: dict[ClassName, Annotated[dict[str, float], Field(min_length=1)]] = Field({}, max_length=64)
    """The reference vector of each class, such as `{ marine = { sal = 35 }, plume = { sal = 5 } }`. The `aegean` scale
    has its own."""
    spread: dict[str, PositiveFloat] = {}
    """For each variable, the difference that counts as large. An unknown variable without one is log-transformed."""
    lag_days: Annotated[float, Field(ge=1, le=3660)] = 90
    """How old a snapshot of the map must be to count as the past, for `novelty`. A younger stream uses half its age."""


class WaterConfig(WaterInputConfig):
    """A `[streams.<name>]` table with `kind = "water"`."""

    kind: Literal["water"] = "water"
    """The stream type. It must be given."""
    scale: ScaleConfig
    """The trophic scale: a preset's name, or a table. There is no default, because scales differ so much."""
    sampling: Literal["continuous", "survey"] = "continuous"
    """`"survey"` is for boat and lab samples: one sample can alert, and no default test compares it with the previous
    one."""
    model: ModelConfig = Field(default_factory=ModelConfig)
    """The map. A `file` is used at the first start and after `model reset`; its features are matched by variable or
    column name, and converted to the stream's units."""
    map: MapConfig = Field(default_factory=MapConfig)
    """The scaling of the variables and the labels of the neurons."""
    qc: QualityConfig = Field(default_factory=QualityConfig)
    """Quality control."""
    maintenance: list[MaintenanceWindow] = Field([], max_length=10_000)
    """Periods whose values are flagged 4, in stored readings too, and whose alerts are not notified."""
    alerts: AlertsConfig = Field(default_factory=AlertsConfig)
    """The alert rules."""
    estimates: EstimatesConfig = Field(default_factory=EstimatesConfig)
    """Estimates of missing values, and the hypoxia forecast."""
    field: FieldConfig = Field(default_factory=FieldConfig)
    """Spatial interpolation."""
    max_stations: Annotated[int, Field(ge=1, le=1_000_000)] = 10_000
    """Readings from further stations are rejected. A station that has sent nothing for a year does not count."""
    stations: dict[Name, StationConfig] = {}
    """The stations' names, positions and status. A station needs no entry to be monitored."""
    groups: dict[GroupName, GroupConfig] = Field({}, max_length=256)
    """Groups of stations with their own limits, incidents and recipients."""

    @cached_property
    def group_configs(self) -> dict[str, "WaterConfig"]:
        """The effective config of each group: this config with the group's `scale`, `qc` and `alerts` applied.

        The first entry is `DEFAULT_GROUP`, with the stream's own settings.
        """
        return {DEFAULT_GROUP: self} | {name: self._build_group_config(name) for name in self.groups}

    @cached_property
    def _group_by_station(self) -> dict[str, str]:
        return {station: name for name, group in self.groups.items() for station in group.stations}

    def get_station_group(self, station: str) -> str:
        """Return the group that lists `station`, or `DEFAULT_GROUP`."""
        return self._group_by_station.get(station, DEFAULT_GROUP)

    def get_station_config(self, station: str) -> "WaterConfig":
        """Return the effective config of the group of `station`."""
        return self.group_configs[self.get_station_group(station)]

    def get_station_name(self, station: str) -> str:
        """Return the display name of `station`, which defaults to its identifier."""
        return (self.stations[station].name if station in self.stations else None) or station

    def is_active(self, station: str, variable: str = "") -> bool:
        """Return whether `station`, and its sensor of `variable` if one is given, is expected to report."""
        metadata = self.stations.get(station)
        return metadata is None or (metadata.status == "active" and variable not in metadata.inactive_variables)

    @property
    def station_positions(self) -> dict[str, tuple[float, float]]:
        """The (lon, lat) of each entry of `stations` that has a position."""
        return {
            station: (metadata.lon, metadata.lat)
            for station, metadata in self.stations.items()
            if metadata.lon is not None and metadata.lat is not None
        }

    @property
    def rule_names(self) -> list[str]:
        """The names of the alert rules of the stream and of all its groups."""
        return list(dict.fromkeys(name for config in self.group_configs.values() for name in config.alerts.rule_names))

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        # The cached values describe the original.
        for name in ("group_configs", "_group_by_station"):
            vars(copy).pop(name, None)
        return copy

    @property
    def scale_variables(self) -> list[str]:
        """The configured variables from which a reading's trophic class is computed."""
        if self.scale.preset != "trix":
            return [name for name in self.scale.bounds if name in self.variables]
        oxygen_variables = ["do_sat"] if "do_sat" in self.variables else ["do", "temp", "sal"]
        return [name for name in ("chl", "no3", "nh4", "tp", *oxygen_variables) if name in self.variables]

    @property
    def bounds(self) -> dict[str, list[float]]:
        """The scale's bounds by variable, in the configured units. TRIX has no bounds on individual variables."""
        bounds_by_variable = {name: bounds for name, bounds in self.scale.bounds.items() if name in self.variables}
        if self.scale.preset is None:
            return bounds_by_variable
        return {
            name: [self.convert_from_canonical(name, bound) for bound in bounds]
            for name, bounds in bounds_by_variable.items()
        }

    @property
    def references(self) -> dict[str, dict[str, float]]:
        """The reference vector of each class, in the configured units."""
        if self.map.references or self.scale.preset != "aegean":
            return self.map.references
        return {
            label: {name: self.convert_from_canonical(name, values[name]) for name in self.scale_variables}
            for label, values in AEGEAN_REFERENCES.items()
        }

    @property
    def has_estimates(self) -> bool:
        return self.estimates.enabled and self.sampling == "continuous"

    @property
    def limit_rules(self) -> list[LimitRule]:
        """The enabled limits on variables: the built-in rules, and then the custom rules."""
        rules = [
            self._build_limit_rule(name, variable)
            for name, spec in BUILT_IN_RULES.items()
            if spec.variable_type
            for variable in self.find_variables_by_type(spec.variable_type)
        ]
        for name, rule in self.alerts.rules.items():
            clear_threshold = rule.threshold if rule.clear_at is None else rule.clear_at
            rules.append(LimitRule(name, rule.variable, rule.threshold, clear_threshold, rule.sign, rule))
        return [rule for rule in rules if rule.settings.enabled]

    def get_hypoxia_threshold(self, variable: str) -> float:
        """Return the threshold of the `hypoxia` rule, in the unit of `variable`."""
        return self._build_limit_rule("hypoxia", variable).threshold

    def _build_limit_rule(self, name: str, variable: str) -> LimitRule:
        settings = getattr(self.alerts, name)
        sign = 1 if hasattr(settings, "above") else -1
        threshold = settings.above if sign > 0 else settings.below
        if threshold is None:
            threshold = self.convert_from_canonical(variable, BUILT_IN_RULES[name].default_limit)
        return LimitRule(name, variable, threshold, threshold * (1 - sign * settings.clear_margin), sign, settings)

    def convert_from_canonical(self, variable: str, canonical_value: float) -> float:
        """Convert a value from the canonical unit of `variable` to its configured unit."""
        factor, offset = self.get_canonical_conversion(variable) or units.UnitConversion()
        return (canonical_value - offset) / factor

    @model_validator(mode="after")
    def _validate_scale(self) -> Self:
        preset = self.scale.preset
        if preset is None:
            self._require_variables("scale.bounds", self.scale.bounds)
            return self
        if preset == "trix" and not self._has_trix_variables():
            raise ValueError("scale: trix needs the variables chl, tp, no3 or nh4, and do_sat (or do with temp).")
        if not self.scale_variables:
            raise ValueError(
                f"scale: {preset} needs the variable {' or '.join(self.scale.bounds)}. Add it to variables."
            )
        for name in self.scale_variables:
            if self.get_canonical_conversion(name) is None:
                reason = units.format_conversion_error(name, self.variables[name].unit)
                raise ValueError(f"variables.{name}: {reason} Or write a scale of your own, with bounds in this unit.")
        return self

    @model_validator(mode="after")
    def _validate_section_references(self) -> Self:
        self._require_section_variables()
        self._require_variables("map.spread", self.map.spread)
        for label, values in self.map.references.items():
            self._require_variables(f"map.references.{label}", values)
        if self.map.labels == "references" and not self.references:
            raise ValueError('map: labels = "references" needs references, such as { clear = { chl = 2 }, ... }.')
        if self.map.references and self.map.labels != "references":
            raise ValueError(
                'map: references are used only with labels = "references". Set labels, or remove references.'
            )
        if self.map.labels == "file" and self.model.file is None:
            raise ValueError('map: labels = "file" needs model.file.')
        return self

    @model_validator(mode="after")
    def _validate_stations_and_groups(self) -> Self:
        for station, metadata in self.stations.items():
            self._require_variables(f"stations.{station}.inactive_variables", metadata.inactive_variables)
        for name, group in self.groups.items():
            for station in group.stations:
                if (other_name := self.get_station_group(station)) != name:
                    raise ValueError(
                        f'groups.{name}.stations: "{station}" is also in groups.{other_name}. Keep it in one group.'
                    )
            self._build_group_config(name)
        return self

    def _build_group_config(self, name: str) -> "WaterConfig":
        group = self.groups[name]
        for key in group.alerts.keys() & {"bay_share", "clock_error"}:
            raise ValueError(f"groups.{name}.alerts.{key}: this rule applies to the whole stream. Set it in alerts.")
        sections: dict[str, Any] = {"scale": group.scale or self.scale, "groups": {}}
        for key in ("qc", "alerts"):
            inherited = getattr(self, key)
            settings = merge_settings(inherited.model_dump(exclude_unset=True), getattr(group, key))
            try:
                sections[key] = type(inherited).model_validate(settings)
            except ValidationError as error:
                details = error.errors()[0]
                key_path = ".".join(map(str, ("groups", name, key, *details["loc"])))
                raise ValueError(f"{key_path}: {details['msg'].removeprefix('Value error, ')}") from None
        config = self.model_copy(update=sections)
        try:
            config._validate_scale()  # type: ignore[operator]
            config._require_section_variables()
        except ValueError as error:
            raise ValueError(f"groups.{name}.{error}") from None
        return config

    def _require_section_variables(self) -> None:
        self._require_variables("qc.variables", self.qc.variables)
        for name, rule in self.alerts.rules.items():
            self._require_variables(f"alerts.rules.{name}", [rule.variable])
        for name, spec in BUILT_IN_RULES.items():
            has_limit = spec.variable_type and getattr(self.alerts, name).model_fields_set & {"above", "below"}
            if has_limit and not self.find_variables_by_type(spec.variable_type):
                self._require_variables(f"alerts.{name}", [spec.variable_type])

    def _has_trix_variables(self) -> bool:
        names = set(self.variables)
        has_nitrogen = "no3" in names or "nh4" in names
        has_oxygen_saturation = "do_sat" in names or {"do", "temp"} <= names
        return {"chl", "tp"} <= names and has_nitrogen and has_oxygen_saturation

    def _require_variables(self, key_path: str, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.variables:
                raise ValueError(
                    f'{key_path}: "{name}" is not a configured variable.{format_suggestions(name, self.variables)}'
                )
