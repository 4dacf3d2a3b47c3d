"""The one recognizer of the columns that are not variables, for `init`, `train` and `interpolate`."""

import re
from collections.abc import Sequence
from enum import StrEnum

from somstream.files.tables.column_names import parse_column_name


class ColumnRole(StrEnum):
    """The role of a column that is not a variable. The value is shown to the user."""

    FLAG = "a flag"
    LATITUDE = "a latitude"
    LONGITUDE = "a longitude"
    TIME = "a date or time"
    STATION = "a station"
    LABEL = "a label"
    IDENTIFIER = "an id"
    RESULT = "a map's result"
    # `infer_column_role` never returns the remaining roles, because their names alone are no evidence.
    DEPTH = "a sampling depth"
    DEPTH_UNIT = "the unit of a sampling depth"
    REPLICATE = "a replicate"
    SAMPLE_TYPE = "a sample type"
    VARIABLE = "a long table's variable"
    FRACTION = "a sample fraction"
    VALUE = "a long table's value"
    UNIT = "a unit"
    SPECIATION = "a speciation"
    QUALIFIER = "a qualifier"
    LIMIT = "a detection limit"
    LIMIT_UNIT = "the unit of a detection limit"


FLAG_WORD = "(flags?|qc|qa|qaqc|qf|qv|qual|qualifiers?|quality|qartod|qflag)"
_ID = "(id|identifier|no|number|code|key|notation)"
_SITE = "(station|site|locator|buoy|mooring|monitoring location|(monitoring|sampl(e|ing)) ?point)"
_NOT_AN_ATTRIBUTE = r"(?!.*\b(type|class\w*|categor\w*|status|flag|qc|qa|quality|depth|county|state|visit|scheme)\b)"
_TIME_WORD = "(time|stamp|year|yr|month|mon|mo|week|day|doy|julian|hour|hr|minute|second|epoch|unix|utc|gmt|zone|tz)"
_TIME_QUALIFIER = "(sample|sampling|collection|start|end|local|decimal|elapsed|of|s|ms|h)"
_PARAMETER = "(var|variable|parameter|parm|analyte|characteristic|determinand|constituent|observed property)"
_LIMIT = "(detection|quantitation|quantification|reporting)"

# Each role's patterns in order of priority. They match the whole `quantity` of a parsed column name.
_PATTERNS_BY_ROLE = {
    ColumnRole.FLAG: (rf"(.* )?{FLAG_WORD}( (agg|code|tests?|\d+))?|{FLAG_WORD} .*|.* q|.*\d code",),
    ColumnRole.LATITUDE: (
        r"lat(itude)?( .*)?",
        r".* lat(itude)?( .*)?|.*coordinate (north|south)",
        r"(.* )?(northing|utm [yn])( .*)?",
    ),
    ColumnRole.LONGITUDE: (
        r"(lon|lng|longitude)( .*)?|long( (dd|deg\w*|va|dec\w*|[ew]|°))*",
        r".* (lon|lng|longitude)( .*)?|.* long( (dd|deg|va))?|.*coordinate (east|west)",
        r"(.* )?(easting|utm [xe])( .*)?",
    ),
    ColumnRole.TIME: (
        r"(.* )?(date|datetime|timestamp)( .*)?",
        rf"({_TIME_QUALIFIER} )*{_TIME_WORD}( ({_TIME_WORD}|{_TIME_QUALIFIER}))*",
    ),
    ColumnRole.STATION: (
        rf"{_SITE} ?{_ID}?|{_ID} {_SITE}",
        rf"(.* )?{_SITE} ?{_ID}?|location ?{_ID}",
        rf"{_NOT_AN_ATTRIBUTE}(?=.*\b{_ID}\b).*\b{_SITE}\b.*",
        rf"(.* )?{_SITE} ?name|name {_SITE}",
        r"(.* )?location( ?name)?",
        rf"{_NOT_AN_ATTRIBUTE}(?=.*\b(name|label)\b).*\b{_SITE}\b.*",
        rf"(device|platform|sonde)( ({_ID}|name))?",
    ),
    ColumnRole.LABEL: (r"(true )?(class|label|species|target|category|cluster|group|variety)( (id|name))?",),
    ColumnRole.IDENTIFIER: (
        r"(.* )?(id|identifier|code|name)|.* (no|number)|unnamed \d+",
        r"(sample|record|rec|row|index|idx|serial|replicate|rep|trial|cast|cruise|object) ?(id|number)?",
    ),
    ColumnRole.RESULT: (r"neuron|map class|map distance|confidence|novelty",),
    ColumnRole.DEPTH: (
        r"(parameter )?(sampl(e|ing)|collection|nominal|activity) ?depth(?! ?unit| height| altitude)( .*)?"
        r"|depth (\w+ )?(sample|measurement)",
        r"activity depth height measure( .*value)?|z",
    ),
    ColumnRole.DEPTH_UNIT: (r"(?!.*\b(top|surface|bottom|total|result|well)\b)(?=.*\bunit\b).*\bdepth\b.*",),
    ColumnRole.REPLICATE: (r"rep(licate)?( (no|number))?",),
    ColumnRole.SAMPLE_TYPE: (r"(.* )?(activity|sample|samp|qc|qa) ?(type|purpose|category)( (code|name))?",),
    ColumnRole.VARIABLE: (
        rf"(result )?{_PARAMETER}( ?name| label| description| definition)?|name {_PARAMETER}",
        rf"(.* )?{_PARAMETER} ?(name|{_ID})?|code {_PARAMETER}|pcode",
        r"name",
    ),
    ColumnRole.FRACTION: (r"(.* )?sample fraction( .*)?",),
    ColumnRole.VALUE: (
        r"value|result( ?value( no)?| measure| va)?|result measure value",
        r"(result )?(measured?|measurement|numeri\w+|reported|data|obs\w*) ?(value|result)|measurement|observation",
    ),
    ColumnRole.UNIT: (
        r"unit|result ?unit|result measure unit( code)?",
        rf"(?!.*({_LIMIT}|depth|limit|time|code))(.* )?unit( (of measure(ment)?|name|label|symbol))?|unit code",
    ),
    ColumnRole.SPECIATION: (r"(.* )?speciation( name)?",),
    ColumnRole.QUALIFIER: (
        r"(result )?((lab|data|value) )?qual(ifier)?( notation)?|(result )*detection condition( text)?"
        r"|res(ult)? qual code",
        r".*\bbelow (loq|lod|mdl|detection)( .*)?",
        r"(?!code).* remark|remark( code)?|status",
    ),
    ColumnRole.LIMIT: (
        rf"(mdl|lod)( amt)?|(method )?{_LIMIT} limit( measure a)?|limit (de )?{_LIMIT}",
        r"(result )?detection quantitation limit measure( value)?|.*\b(lod|loq) value",
    ),
    ColumnRole.LIMIT_UNIT: (
        r"detection limit measure unit a|detection quantitation limit measure unit code",
        r"result detection quantitation limit unit",
    ),
}
_ROLES_EVIDENT_FROM_NAME = list(ColumnRole)[: list(ColumnRole).index(ColumnRole.DEPTH)]


def has_role(column_name: str, role: ColumnRole) -> bool:
    """Return whether `column_name` matches a pattern of `role`."""
    return find_role_priority(column_name, role) is not None


def find_role_priority(column_name: str, role: ColumnRole) -> int | None:
    """Return the index of the first pattern of `role` that `column_name` matches. The most specific one has index 0."""
    quantity = parse_column_name(column_name).quantity
    return next((index for index, text in enumerate(_PATTERNS_BY_ROLE[role]) if re.fullmatch(text, quantity)), None)


def find_columns_with_role(column_names: Sequence[str], role: ColumnRole) -> list[str]:
    """Return the `column_names` that indicate `role`, with the most specific name first."""
    priorities = {name: index for name in column_names if (index := find_role_priority(name, role)) is not None}
    return sorted(priorities, key=priorities.__getitem__)


def infer_column_role(column_name: str) -> ColumnRole | None:
    """Return the role that `column_name` indicates, or None if the column may be a variable."""
    # "No." abbreviates "number", whereas "NO" is nitric oxide.
    if column_name.casefold() in ("no.", "nr", "nr."):
        return ColumnRole.IDENTIFIER
    return next((role for role in _ROLES_EVIDENT_FROM_NAME if has_role(column_name, role)), None)
