"""The config keys that define how a water stream reads files and payloads: `columns`, `variables` and `payload`."""

import re
from datetime import tzinfo
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from somstream.core.config_base import ConfigSection
from somstream.core.estimate_columns import ESTIMATE_SUFFIXES
from somstream.core.service_config import MqttConfig
from somstream.core.topics import build_topic
from somstream.files.tables.timezones import find_timezone
from somstream.files.tables.unit_parsing import normalize_unit
from somstream.water import units
from somstream.water.flag_schemes import FlagMeaning, FlagSchemeName
from somstream.water.payload_formats.json_paths import JsonPathMapping
from somstream.water.payload_formats.registry import PAYLOAD_FORMATS
from somstream.water.variables import KNOWN_VARIABLES, RESERVED_COLUMN_NAMES, match_known_variable

MAX_VARIABLES = 64
STATION_LEVEL = "{station}"


def _ensure_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _validate_topic_filter(text: str) -> str:
    level_pattern = rf"(?:[^/+#{{}}\x00]*|\+|{re.escape(STATION_LEVEL)})"
    if not re.fullmatch(rf"(?:{level_pattern}/)*(?:{level_pattern}|#)", text):
        raise ValueError(
            f'"{text}" is not a topic filter: +, # and {STATION_LEVEL} must each fill a level, and # must be last.'
        )
    if text.split("/")[0] in ("#", "somstream"):
        raise ValueError(f'"{text}" matches topics that somstream itself publishes. Use a different first level.')
    return text


def _validate_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f'"{name}" is not an encoding. Use a name like "cp1251" or "shift_jis".') from None
    return name


def _validate_filename_pattern(pattern: str) -> str:
    try:
        group_count = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f'"{pattern}" is not a regular expression: {error}.') from None
    if not group_count:
        raise ValueError(f'"{pattern}" has no group. Put the station in parentheses, as in "sonde_(.+)_2026".')
    return pattern


def _validate_known_unit(unit: str) -> str:
    if normalize_unit(unit) is None:
        raise ValueError(f'"{unit}" is not a known unit. Use one like "mg/L as N" or "degC".')
    return unit


def _parse_flag_meaning(value: Any) -> Any:
    """Accept a QARTOD flag in place of its name."""
    meanings = {1: "good", 2: "good", 3: "suspect", 4: "fail", 9: "missing"}
    return meanings.get(value, value) if isinstance(value, int) else value


FlagTable = dict[str, Annotated[FlagMeaning, BeforeValidator(_parse_flag_meaning)]]
Name = Annotated[str, Field(min_length=1, max_length=256, coerce_numbers_to_str=True)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_ensure_list)]  # One name or a list.
TopicFilter = Annotated[Name, AfterValidator(_validate_topic_filter)]
DateOrder = Literal["mdy", "dmy", "ymd"]

if TYPE_CHECKING:  # A type checker cannot evaluate a computed Literal.
    PayloadFormatName = str
else:
    PayloadFormatName = Literal[tuple(PAYLOAD_FORMATS)]


class ColumnsConfig(ConfigSection):
    """The `columns` section. Each key defaults to its own name, and only `time` is required in a file.

    The cells of a list of columns are joined.
    """

    time: Names = Field(("time",), min_length=1)
    """A column, or a list that is joined, such as `["Date", "Time", "Zone"]` or `["Year", "DOY", "Time"]`."""
    station: Names = ("station",)
    """The station."""
    replicate: Names = ("replicate",)
    """The replicate, or a layer such as `surface` or `bottom`."""
    depth: Annotated[Names, Field(max_length=1)] = ("depth",)
    """The nominal sampling depth, in meters unless a unit is stated; `[]` for none. A sonde's measured depth is the
    variable `sonde_depth`."""
    depth_unit: Name = "depth_unit"
    """The unit of `depth`."""
    sample_type: Name = "sample_type"
    """The sample type. Rows of blanks, spikes and calibrations are counted and skipped."""
    lat: Name = "lat"
    """The latitude, such as `-41.5`, `41.5 S`, `S41 30.0` or `41°30'15"S`. Minutes, seconds and the letter may be in
    the next columns."""
    lon: Name = "lon"
    """The longitude, in the same forms."""
    variable: Names = ("variable",)
    """In a long table, which has one row for each result: the name of the quantity."""
    value: Name = "value"
    """In a long table: the value."""
    unit: Name = "unit"
    """In a long table: the value's unit."""
    speciation: Name = "speciation"
    """In a long table: what a mass counts, such as `as N`."""
    qualifier: Name = "qualifier"
    """In a long table: the mark of a non-detect."""
    limit: Name = "limit"
    """In a long table: the detection limit of a non-detect that has no value."""
    limit_unit: Name = "limit_unit"
    """The unit of `limit`."""
    date_order: DateOrder | None = None
    """The same as the stream's `date_order`."""

    def get_column_names(self, key: str) -> tuple[str, ...]:
        """Return the column names under `key`, whether it holds one name or a list."""
        names = getattr(self, key)
        return (names,) if isinstance(names, str) else names


class VariableConfig(ConfigSection):
    """One entry of `variables`. `sources` are its names in files, and `field` is its key or path in payloads."""

    unit: Annotated[str, Field(max_length=32)] = ""
    """The unit of results, bounds and alerts, and of input that states none. Required for every known variable but `ph`
    and `sal`."""
    sources: Names = Field((), alias="from")
    """Its column, or its name in a long table. Of a list, the first that has a value counts. The default is the
    variable's name."""
    field: Name | None = None
    """Its key or dotted path in a payload. `from` and the variable's name work too."""
    qualifier: Name | None = None
    """The column that marks its non-detects in a wide table."""
    flag_columns: Names = Field((), alias="flag_column")
    """The column of the provider's flags. The default is `<variable>_flag`."""
    flag_scheme: FlagSchemeName | FlagTable | None = None
    """The meaning of the provider's flags: a named scheme, or a table by code. By default `<0>` and negative codes are
    NERRS, and other numbers are QARTOD."""
    missing: Names = ()
    """Numbers or words that mean "no value" for this variable alone."""
    detection_limit: Annotated[float, Field(gt=0)] | None = None
    """The limit of a non-detect that states none, such as `ND`. Without it, that value is missing."""
    optional: bool = False
    """Whether the given files may all lack the variable."""


class PayloadConfig(ConfigSection):
    """The `payload` section: a source in addition to `in/<station>`. For the path keys, see `JsonPathMapping`."""

    format: PayloadFormatName = "json"
    """The sender's format. A vendor's format also subscribes to that vendor's usual topic."""
    topic: Annotated[tuple[TopicFilter, ...], BeforeValidator(_ensure_list)] = ()
    """The topic filters. `{station}`, or else the first wildcard, names the station."""
    readings: Name | None = None
    """The path of a list of readings in the payload."""
    values: Name | None = None
    """The path of the object that holds a reading's values."""
    time: Name | None = None
    """The path of the time, or `"@arrival"` for a sender with no clock."""
    station: Name | None = None
    """The path of the station."""
    replicate: Name | None = None
    """The path of the replicate."""
    depth: Name | None = None
    """The path of the nominal depth."""
    lat: Name | None = None
    """The path of the latitude."""
    lon: Name | None = None
    """The path of the longitude."""

    @property
    def topic_patterns(self) -> tuple[str, ...]:
        """The configured topic filters, or else the format's default. They may contain `{station}`."""
        default_topic = PAYLOAD_FORMATS[self.format].default_topic
        return self.topic or ((default_topic,) if default_topic else ())

    @property
    def paths(self) -> dict[str, str]:
        """The configured JSON paths by key."""
        return self.model_dump(exclude={"format", "topic"}, exclude_none=True)

    @model_validator(mode="after")
    def _check_paths(self) -> Self:
        if self.paths and not isinstance(PAYLOAD_FORMATS[self.format].convert, JsonPathMapping):
            raise ValueError(f'format "{self.format}" does not support paths. Remove {" and ".join(self.paths)}.')
        if self.paths and not self.topic_patterns:
            raise ValueError(f'paths apply only to a custom topic. Add one, like topic = "buoys/{STATION_LEVEL}".')
        return self


class WaterInputConfig(ConfigSection):
    """The input keys of a water stream. `WaterConfig` extends this class with the other sections."""

    variables: dict[str, VariableConfig] = Field(min_length=1, max_length=MAX_VARIABLES)
    """The variables by name. `temp = "degC"` is short for `temp = { unit = "degC" }`."""
    columns: ColumnsConfig = Field(default_factory=ColumnsConfig)
    """The names of a file's columns. Case, spaces, `_` and `-` do not matter, and a unit in brackets may be left
    out."""
    alternative_columns: tuple[ColumnsConfig, ...] = ()
    """Further `columns` sections. Each header uses the one that it matches best."""
    payload: PayloadConfig = Field(default_factory=PayloadConfig)
    """Input on other topics than `in/<station>`. `payload = "tts"` is short for `payload = { format = "tts" }`."""
    source: MqttConfig | None = None
    """A second broker, from which the stream only reads. Results, status and commands stay on the main broker."""
    station_override: bool = True
    """Whether a payload may name another station than its topic does. The default is `false` if `mqtt` has a login or a
    client certificate."""
    timezone: Name = "UTC"
    """The zone of times that state none, and of messages and reports: a name such as `America/New_York`, or an offset
    such as `-05:00`. If it is omitted, a zone stated above a file's header applies."""
    date_order: DateOrder | None = None
    """The order in dates such as `07/01/2026`. By default the file's other dates or its header must prove it."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. By default the file's other numbers must prove it."""
    encoding: Annotated[Name, AfterValidator(_validate_encoding)] | None = None
    """A text file's encoding, such as `"cp1251"`. UTF-8, UTF-16, UTF-32 and Windows-1252 are detected."""
    sheet: Names = ()
    """A workbook's sheets. The default is the one with the configured columns, or else with the most data."""
    station: Annotated[Name, Field(max_length=128)] | None = None
    """The station of input that names none. The default is the station above a file's header, or else the stream's
    name."""
    station_from_filename: Annotated[str, Field(max_length=1024), AfterValidator(_validate_filename_pattern)] | None = (
        None
    )
    """A regular expression whose first group is the station of a file with no station column. It is tried on the name,
    and then on `name#sheet`."""
    unit_aliases: dict[Name, Annotated[str, AfterValidator(_validate_known_unit)]] = {}
    """Unknown spellings of units, such as `{ "gamma/L" = "ug/L" }`."""
    missing: Names = ()
    """Further numbers or words that mean "no value"."""
    exclude_rows: dict[Name, Names] = {}
    """By column, the cells that mark a row to skip, such as `{ Matrix = ["Sediment"] }`."""
    hemispheres: Literal["NE", "NW", "SE", "SW"] | None = None
    """The hemispheres of coordinates that state none."""
    unresolved: tuple[str, ...] = ()
    """What `init` could not explain. The config is invalid until this key is removed."""
    non_detect: Names = ("<", "U", "ND", "BDL", "Not Detected", "Below Detection Limit", "Below Reporting Limit")
    """The qualifiers that mark a non-detect."""

    @property
    def zone(self) -> tzinfo:
        return find_timezone(self.timezone)

    @property
    def column_layouts(self) -> tuple[ColumnsConfig, ...]:
        """The `columns` sections, of which each header uses the one that it matches best."""
        return (self.columns, *self.alternative_columns)

    @property
    def effective_date_order(self) -> DateOrder | None:
        return self.date_order or self.columns.date_order

    @property
    def scale_variables(self) -> list[str]:
        """The variables that a reading's class may depend on. `WaterConfig` restricts them to those of its scale."""
        return list(self.variables)

    @property
    def has_nominal_depth(self) -> bool:
        """False if a variable reads the column or key `depth`, and no other is configured as the nominal depth."""
        if "depth" in self.columns.model_fields_set or self.payload.depth is not None:
            return True
        return self.get_depth_variable() is None

    def get_depth_variable(self) -> str | None:
        """Return the variable that reads the column or payload key `depth`. If several do, return the last."""
        for name, variable in reversed(self.variables.items()):
            if "depth" in map(str.lower, (*variable.sources, variable.field or "")):
                return name
        return None

    def get_canonical_name(self, variable: str) -> str:
        """Return the known variable that `variable` measures, such as `do` for `oxygen` in mg/L, or else `variable`."""
        variable_config = self.variables[variable]
        if variable in KNOWN_VARIABLES:
            return variable
        known_name = match_known_variable(variable, variable_config.sources)
        if known_name and normalize_unit(variable_config.unit) in units.get_allowed_units(known_name):
            return known_name
        return variable

    def find_variables_by_type(self, canonical_name: str) -> list[str]:
        """Return the variables that have `canonical_name`. The variable with exactly that name is first."""
        names = [name for name in self.variables if self.get_canonical_name(name) == canonical_name]
        return sorted(names, key=lambda name: name != canonical_name)

    def get_canonical_conversion(self, variable: str) -> units.UnitConversion | None:
        """Return the conversion from the configured unit to the canonical unit, or None, as for RFU.

        `units.format_conversion_error` explains a None result.
        """
        return units.get_canonical_conversion(self.get_canonical_name(variable), self.variables[variable].unit)

    def get_topic_filters(self, stream_name: str) -> list[str]:
        """Return the MQTT topic filters of this stream's input."""
        payload_filters = [pattern.replace(STATION_LEVEL, "+") for pattern in self.payload.topic_patterns]
        return [build_topic(stream_name, "in", "#"), *payload_filters]

    @field_validator("payload", mode="before")
    @classmethod
    def _expand_payload_shorthand(cls, payload: Any) -> Any:
        """Accept `payload = "tts"`."""
        return {"format": payload} if isinstance(payload, str) else payload

    @field_validator("variables", mode="before")
    @classmethod
    def _expand_variable_shorthands(cls, raw_variables: Any) -> Any:
        """Accept `variables.temp = "degC"`, and rename a variable `depth`, which is reserved for the nominal depth."""
        if not isinstance(raw_variables, dict):
            return raw_variables
        variables = {}
        for name, raw_value in raw_variables.items():
            value = {"unit": raw_value} if isinstance(raw_value, str) else raw_value
            if name.lower() == "depth" and "sonde_depth" not in raw_variables and isinstance(value, dict):
                variables["sonde_depth"] = {"from": name, "field": name} | value
            else:
                variables[name] = value
        return variables

    @field_validator("variables")
    @classmethod
    def _check_variables(cls, variables: dict[str, VariableConfig]) -> dict[str, VariableConfig]:
        for name, variable in variables.items():
            if error_message := get_variable_name_error(name):
                raise ValueError(error_message)
            if name in ("ph", "sal") and variable.unit in ("1", "-"):  # "Dimensionless" in CF and in many tables.
                variables[name] = variable.model_copy(update={"unit": ""})
            elif name in KNOWN_VARIABLES:
                _check_unit(name, variable.unit)
        return variables

    @field_validator("unresolved")
    @classmethod
    def _check_unresolved(cls, messages: tuple[str, ...]) -> tuple[str, ...]:
        if messages:
            items = "".join(f"\n- {message}" for message in messages)
            raise ValueError(f"the files may be misread. Settle each of these, then delete this key:{items}")
        return messages

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, name: str) -> str:
        find_timezone(name)
        return name

    @model_validator(mode="after")
    def _check_date_order(self) -> Self:
        if self.columns.date_order not in (None, self.effective_date_order):
            raise ValueError(
                f'date_order = "{self.date_order}" and columns.date_order = "{self.columns.date_order}" disagree. '
                "Remove one of them."
            )
        return self


def get_variable_name_error(name: str) -> str | None:
    """Return an error message if `name` is not a valid variable name, otherwise None."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        return f'"{name}" is not a valid variable name. Use letters, digits and _, with from = "{name}".'
    if name.lower() in RESERVED_COLUMN_NAMES or name.lower().endswith(("_flag", *ESTIMATE_SUFFIXES)):
        return f'"{name}" is reserved for a column of the results. Choose another name, with from = "{name}".'
    if name not in KNOWN_VARIABLES and name.lower() in KNOWN_VARIABLES:
        return f'"{name}" would be neither checked nor converted. Write "{name.lower()}", with from = "{name}".'
    return None


def _check_unit(known_name: str, unit: str) -> None:
    normalized_unit = normalize_unit(unit)
    allowed_units = units.get_allowed_units(known_name)
    if normalized_unit in allowed_units:
        return
    reason = f'"{unit}" is not a unit of {KNOWN_VARIABLES[known_name].title}' if unit else "the variable has no unit"
    if known_name == "do" and normalized_unit == "%":
        hint = "Name the variable do_sat"
    else:
        hint = f"Set unit to one of: {', '.join(filter(None, allowed_units))}"
    raise ValueError(f"{known_name}: {reason}. {hint}.")
