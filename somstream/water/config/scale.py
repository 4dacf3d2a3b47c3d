"""The `scale` section of a water stream, and the four preset trophic scales."""

import math
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from somstream.core.config_base import ConfigSection
from somstream.core.errors import format_suggestions

ClassName = Annotated[str, Field(min_length=1, max_length=64)]

# Bounds and references are in the canonical units of `variables.KNOWN_VARIABLES`.
SCALE_PRESETS: dict[str, dict[str, Any]] = {
    "estuary": {
        "classes": ["low", "medium", "high", "hypereutrophic"],
        "bounds": {"chl": [5.0, 20.0, 60.0]},
        "alert_from": "high",
    },
    "aegean": {
        "classes": ["oligotrophic", "lower mesotrophic", "upper mesotrophic", "eutrophic"],
        "bounds": {"chl": [0.084, 0.359, 0.793], "po4": [0.07, 0.14, 0.68], "no3": [0.62, 0.65, 1.19]},
        "alert_from": "eutrophic",
    },
    "carlson": {
        "classes": ["oligotrophic", "mesotrophic", "eutrophic", "hypereutrophic"],
        "bounds": {"chl": [math.exp((index - 30.6) / 9.81) for index in (40, 50, 70)]},
        "alert_from": "eutrophic",
    },
    "trix": {
        "classes": ["high", "good", "moderate", "poor"],
        "bounds": {"trix": [4.0, 5.0, 6.0]},
        "alert_from": "moderate",
    },
}

AEGEAN_REFERENCES = {
    "oligotrophic": {"chl": 0.042, "po4": 0.035, "no3": 0.31},
    "mesotrophic": {"chl": 0.359, "po4": 0.14, "no3": 0.65},
    "eutrophic": {"chl": 1.9, "po4": 0.852, "no3": 2.90},
}


class ScaleConfig(ConfigSection):
    """Trophic classes from best to worst, and the bounds between them.

    A value equal to a bound is in the better class. Decreasing bounds mean that lower values are worse.
    """

    preset: str | None = None
    """`"estuary"`, `"aegean"`, `"carlson"` or `"trix"`. It sets `classes`, `bounds` and `alert_from`."""
    classes: list[ClassName] = Field(min_length=2, max_length=16)
    """The names of the classes, from best to worst."""
    bounds: dict[str, list[float]] = Field(min_length=1)
    """For each variable, the bounds between the classes, in its unit. Decreasing bounds mean that lower is worse. A
    value on a bound is in the better class."""
    alert_from: ClassName
    """The first class that raises an alert."""
    combine: Literal["median", "worst"] = "median"
    """How variables that disagree give one class. The median of an even number is the worse of the middle two."""
    lower_is_worse: list[str] = []
    """The variables with a single bound for which lower is worse."""

    def is_lower_worse(self, variable: str) -> bool:
        return variable in self.lower_is_worse or self.bounds[variable][0] > self.bounds[variable][-1]

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, section: Any) -> Any:
        section = {"preset": section} if isinstance(section, str) else section
        if not isinstance(section, dict) or section.get("preset") is None:
            return section
        name = str(section["preset"])
        if name not in SCALE_PRESETS:
            raise ValueError(f'unknown scale "{name}".{format_suggestions(name, SCALE_PRESETS)}')
        if section.get("bounds", SCALE_PRESETS[name]["bounds"]) != SCALE_PRESETS[name]["bounds"]:
            raise ValueError(
                f'preset "{name}" has fixed bounds. Remove preset, and set classes, bounds and alert_from.'
            )
        return SCALE_PRESETS[name] | section

    @model_validator(mode="after")
    def _validate_classes_and_bounds(self) -> Self:
        if len(set(self.classes)) < len(self.classes):
            raise ValueError(f"classes contains a duplicate: {self.classes}. Use unique names.")
        if self.alert_from not in self.classes[1:]:
            hint = format_suggestions(self.alert_from, self.classes[1:])
            raise ValueError(f'alert_from must be a class after the first, and "{self.alert_from}" is not.{hint}')
        for name in set(self.lower_is_worse) - set(self.bounds):
            raise ValueError(
                f'lower_is_worse names "{name}", which has no bounds.{format_suggestions(name, self.bounds)}'
            )
        bound_count = len(self.classes) - 1
        for name, bounds in self.bounds.items():
            if len(bounds) != bound_count:
                raise ValueError(
                    f"bounds.{name} needs {bound_count} values, one between each pair of adjacent classes, "
                    f"but has {len(bounds)}."
                )
            ascending_bounds = bounds[::-1] if self.is_lower_worse(name) else bounds
            if any(lower >= upper for lower, upper in pairwise(ascending_bounds)):
                raise ValueError(
                    f"bounds.{name} must rise strictly, or fall strictly if lower is worse, but is {bounds}."
                )
        return self
