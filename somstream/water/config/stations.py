"""The `stations` and `groups` sections of a water stream."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from somstream.core.config_base import ConfigSection
from somstream.water.config.input import Name, Names
from somstream.water.config.scale import ScaleConfig

GroupName = Annotated[str, StringConstraints(pattern=r"^\w[\w .-]{0,63}$")]
# The group of every station that no configured group lists.
DEFAULT_GROUP = ""


class StationConfig(ConfigSection):
    """One entry of `stations`. A station needs no entry to be monitored."""

    name: Name | None = None
    """The name that messages and reports show."""
    lat: Annotated[float, Field(ge=-90, le=90)] | None = None
    """The latitude in degrees."""
    lon: Annotated[float, Field(ge=-180, le=180)] | None = None
    """The longitude in degrees."""
    status: Literal["active", "inactive", "retired"] = "active"
    """A station that is not active raises no `silence`, and its alerts go only to the digest."""
    inactive_variables: Names = ()
    """The sensors that were removed or laid up. They are treated like an inactive station."""

    @model_validator(mode="after")
    def _validate_position(self) -> Self:
        if (self.lat is None) != (self.lon is None):
            raise ValueError("only one of lat and lon is set. Set both or neither.")
        return self


class GroupConfig(ConfigSection):
    """One entry of `groups`. `qc` and `alerts` hold only the keys that differ from those of the stream."""

    stations: Names = Field(min_length=1)
    """The group's stations. A station is in one group at most."""
    scale: ScaleConfig | None = None
    """Replaces the stream's scale for these stations' `state` and class alerts."""
    qc: dict[str, Any] = {}
    """The keys that differ from the stream's `qc`."""
    alerts: dict[str, Any] = {}
    """The keys that differ from the stream's `alerts`."""


# Setting one key of such a set replaces the inherited values of all of them.
_EXCLUSIVE_KEYS = {"above", "below"}


def merge_settings(inherited: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Return `inherited` with the keys of `overrides` replaced. Nested tables are merged, and lists are replaced."""
    merged = dict(inherited)
    if _EXCLUSIVE_KEYS & overrides.keys():
        merged = {key: value for key, value in inherited.items() if key not in (*_EXCLUSIVE_KEYS, "clear_at")}
    for key, value in overrides.items():
        is_nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge_settings(merged[key], value) if is_nested else value
    return merged
