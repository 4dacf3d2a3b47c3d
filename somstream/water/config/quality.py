"""The `qc` and `maintenance` sections of a water stream. Limits are in the configured units."""

from datetime import date, datetime, time, tzinfo
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from somstream.core.config_base import ConfigSection
from somstream.water.config.input import Names


def _validate_range(limits: tuple[float, float]) -> tuple[float, float]:
    lower, upper = limits
    if lower >= upper:
        raise ValueError(f"[{lower:g}, {upper:g}] is not an increasing range. Put the lower limit first.")
    return limits


def _convert_date_to_datetime(value: Any) -> Any:
    return datetime.combine(value, time()) if type(value) is date else value


def _validate_longitude_range(limits: tuple[float, float]) -> tuple[float, float]:
    """Validate (west, east), and unwrap a range that crosses the antimeridian."""
    west, east = limits
    return (west, east + 360) if west - east > 180 else _validate_range(limits)


ValueRange = Annotated[tuple[float, float], AfterValidator(_validate_range)]
PositiveFloat = Annotated[float, Field(gt=0)]
Disabled = Literal[False]
ConfigDateTime = Annotated[datetime, BeforeValidator(_convert_date_to_datetime)]


class ClimatologyConfig(ConfigSection):
    """The expected range of a variable in the listed months."""

    months: list[Annotated[int, Field(ge=1, le=12)]] = Field(min_length=1)
    """The months, in UTC."""
    range: ValueRange
    """The expected range in those months."""


class FlagThresholdsConfig(ConfigSection):
    """The thresholds above which a test flags a value as suspect or failed."""

    suspect: PositiveFloat | None = None
    """A larger change is flagged 3."""
    fail: PositiveFloat | None = None
    """A larger change is flagged 4."""

    @model_validator(mode="after")
    def _validate_thresholds(self) -> Self:
        if not (self.suspect or self.fail):
            raise ValueError("give suspect, fail or both. To disable the test, set it to false.")
        return self


class SpikeTestConfig(FlagThresholdsConfig):
    relative: Annotated[float, Field(ge=0)] = 0
    """A spike must also be at least this multiple of the smaller of the two values."""


class RateOfChangeTestConfig(FlagThresholdsConfig):
    over_h: Annotated[float, Field(ge=0)] = 0
    """The minimum interval used to compute a rate, so that noise in high-frequency data is not flagged."""


class FlatLineTestConfig(ConfigSection):
    suspect_h: PositiveFloat = 6
    """A flat line of this duration is flagged 3."""
    fail_h: PositiveFloat | Disabled = 48
    """A flat line of this duration is flagged 4."""
    tolerance: PositiveFloat = 1e-9
    """The largest difference between values that count as equal."""
    resolution: PositiveFloat | None = None
    """A coarse sensor repeats values for longer. If its smallest step is a multiple of this, `suspect_h` is multiplied
    by that factor, up to 10, and `fail_h` is at least twice the result."""
    ignore_below: float | None = None
    """Values at or below this can be constant naturally, as in anoxic, fresh, clear or ice-covered water."""


class VariableTestsConfig(ConfigSection):
    """The tests of one variable. An omitted test keeps its default, and `false` disables it."""

    range: ValueRange | Disabled | None = None
    """A value outside is flagged 4. The default excludes only what no water can be, such as oxygen above 40 mg/L."""
    suspect_range: ValueRange | Disabled | None = None
    """A value outside is flagged 3."""
    climatology: list[ClimatologyConfig] = []
    """A value outside its month's range is flagged 3."""
    spike: SpikeTestConfig | Disabled | None = None
    """A jump from both the last value and the level before it. The default flags only as suspect: for chlorophyll, over
    10 µg/L and twice the level."""
    rate_per_h: RateOfChangeTestConfig | Disabled | None = None
    """The change in an hour. The default flags only as suspect, for `do`, `do_sat`, `sal`, `temp` and `ph`."""
    flat_line: FlatLineTestConfig | Disabled | None = None
    """Four or more equal values. The default durations are 12 and 168 h for `ph`, `sal` and `temp`."""


class LocationTestConfig(ConfigSection):
    lat: ValueRange = (-90, 90)
    """The southern and northern limits. A reading outside is flagged 4."""
    lon: Annotated[tuple[float, float], AfterValidator(_validate_longitude_range)] = (-180, 180)
    """The western and eastern limits."""
    step_m: PositiveFloat | Disabled = 1000
    """A reading that is farther than this from the previous one is flagged 3."""


class SondeTestConfig(ConfigSection):
    out_of_water: bool = True
    """Flags 4 from when `sal` drops in one step from 3 or more to under 0.2 and `sonde_depth` does not show the sonde
    submerged, or from when it reads neither, until it is wet again."""
    moved_m: PositiveFloat | Disabled = 0.3
    """A step in `sonde_depth` above this, and six times the usual step, is a move. It is flagged 4 if the sonde is now
    above 0.5 m or 60% of its former depth, and otherwise 3, until the sonde is back."""
    settle_h: PositiveFloat = 24
    """A moved sonde that is at least 0.5 m deep is trusted again after this long. Both tests also expire after this
    long without the depth or salinity that they need."""


class QualityConfig(ConfigSection):
    """The `qc` section."""

    variables: dict[str, VariableTestsConfig] = {}
    """The tests of each variable, in its unit. An omitted test keeps its default, and `false` disables it."""
    location: LocationTestConfig = Field(default_factory=LocationTestConfig)
    """The test of a reading's position."""
    sonde: SondeTestConfig = Field(default_factory=SondeTestConfig)
    """The tests for a sonde that has moved or is out of the water. They flag every value of a reading."""


class MaintenanceWindow(ConfigSection):
    """The interval from `start` (inclusive) to `end` (exclusive), at `stations` or by default at every station."""

    start: ConfigDateTime
    """The start, inclusive. A time without an offset is in the stream's `timezone`."""
    end: ConfigDateTime
    """The end, exclusive. A date means 00:00."""
    stations: Names = ()
    """The stations. The default is all."""
    variables: Names = ()
    """If given, only the values of these variables fail, and alerts are not silenced."""

    def get_time_range_s(self, default_timezone: tzinfo) -> tuple[float, float]:
        """Return `start` and `end` as Unix times. `default_timezone` applies if they have no UTC offset."""
        start = self.start.replace(tzinfo=self.start.tzinfo or default_timezone)
        end = self.end.replace(tzinfo=self.end.tzinfo or default_timezone)
        return start.timestamp(), end.timestamp()

    @model_validator(mode="after")
    def _validate_interval(self) -> Self:
        if (self.start.tzinfo is None) != (self.end.tzinfo is None):
            raise ValueError("only one of start and end has a UTC offset. Specify it on both or on neither.")
        if self.start >= self.end:
            raise ValueError(
                f"end must be after start, but start is {self.start} and end is {self.end}. "
                "A date without a time means 00:00."
            )
        return self
