"""Complete a header with what is stated above it: a parameter, units, and a station, position, depth or date."""

import re
from itertools import pairwise

from somstream.files.tables.column_names import PREAMBLE_PREFIX, parse_column_name
from somstream.files.tables.column_roles import ColumnRole, find_columns_with_role, has_role, infer_column_role
from somstream.files.tables.layout_detection import TableHeader, is_data_cell
from somstream.files.tables.unit_parsing import normalize_unit

_ENTRY_PATTERN = r'(?im)^[#"\s]*(?:{key})["\s]*[:,;=\t]["\s]*([^",;\t\r\n]+)'
_PARAMETER_PATTERN = re.compile(
    _ENTRY_PATTERN.format(key=r"(?:value |station)?(?:param[eè]t(?:er|re)|variable)(?:[ _]?type)?(?:[ _]?name)?")
)
_UNIT_PATTERN = re.compile(
    _ENTRY_PATTERN.format(key=r"(?:value |ts_)?(?:units?|einheit|unité)(?:[ _]?(?:name|symbol))?")
)
# A key and a value that fill a line, or a cell of it.
_KEY_VALUE_PATTERN = re.compile(
    r'(?:^[#%*/!"\s]*|[\t*;] *)([^\W\d][^:=,;\t"*]{1,40}?)"? *(?:[:=]"?[,;\t]?|[,;\t])[ "]*'
    r'((?:-?\d+,\d+(?=[;\t]|$))|(?:(?! / )[^,;\t"*\[]){1,128})'
)
# The keys that apply to every row, by the role that the table must lack.
_KEY_PATTERNS_BY_ROLE = {
    ColumnRole.STATION: r"(station|site|location|buoy|sampling point)( ?(id|identifier|no|number|code|name))?",
    ColumnRole.LATITUDE: r"((start|gps|nmea|site|station|north) )?lat(itude)?( \w+)?",
    ColumnRole.LONGITUDE: r"((start|gps|nmea|site|station|east) )?lon(g|gitude)?( \w+)?",
    ColumnRole.DEPTH: r"(sample|sampling|measurement|sensor|instrument|deployment) depth",
    ColumnRole.TIME: r"((cast|start|sample|sampling|profile) )?(date|time|date time)( (utc|gmt))?",
}
_MAX_LINE_LENGTH = 1000


def add_preamble_metadata(header: TableHeader, preamble: str) -> TableHeader:
    """Return `header` with what `preamble` says about its columns.

    An export of one series names its column `Value`, which becomes `Value (Water Temperature)`. A legend may give a
    column's unit after its name, or on the next line.
    """
    names = list(header.raw_names)
    units = [*header.unit_row, *[""] * (len(names) - len(header.unit_row))]
    for index, name in enumerate(names):  # A column of flags may be named only in the row of units.
        if not name.strip() and has_role(units[index], ColumnRole.FLAG):
            names[index] = units[index]
    value_columns = find_columns_with_role(header.names, ColumnRole.VALUE)
    parameters = _PARAMETER_PATTERN.findall(preamble)
    if len(value_columns) == 1 and preamble and not find_columns_with_role(header.names, ColumnRole.VARIABLE):
        index = header.names.index(value_columns[0])
        # Without a key, the parameter is the cell above the column's name.
        cells_above = re.split("[,;\t]", preamble.splitlines()[-1])[index : index + 1] if index else []
        cells_above = [cell for cell in cells_above if not is_data_cell(cell)]
        for parameter in filter(None, (text.strip(' "') for text in (parameters or cells_above)[:1])):
            names[index] += f" ({parameter})"
        stated_units = [unit.strip() for unit in _UNIT_PATTERN.findall(preamble)]
        units[index] = units[index] or max(stated_units, key=lambda unit: bool(normalize_unit(unit)), default="")
    lines = [line.strip()[:_MAX_LINE_LENGTH] for line in preamble.splitlines()]
    for line, next_line in pairwise(lines):
        if line and line in names and (match := _UNIT_PATTERN.match(next_line)):
            index = names.index(line)
            units[index] = units[index] or match[1].strip()
    for index, name in enumerate(header.names if lines else ()):
        if not units[index] and not parse_column_name(name).unit and not infer_column_role(name):
            units[index] = _find_legend_unit(name, lines)
    constants = _find_constants(header, lines)
    return TableHeader(names, units, constants) if names != header.raw_names or any(units) or constants else header


def _find_legend_unit(name: str, lines: list[str]) -> str:
    """Return the known unit on a line like `# DO: dissolved oxygen, in mL/L`, if all such lines agree."""
    pattern = re.compile(rf'[#%*/!"\s\d.]*(?i:(?:column|col|name) ?\d*\W+)?{re.escape(name)}(?!\w)(.+)')
    descriptions = [re.sub(r"\s+", " ", match[1]) for line in lines if (match := pattern.match(line))]
    # After a number, the unit is that of a setting or a calibration.
    descriptions = [text for text in descriptions if not re.match(r"\W*\d+\.?\d* ", text)]
    units = {parse_column_name(f"{name} {description}").unit for description in descriptions}
    known_units = [unit for unit in units if normalize_unit(unit)]
    return known_units[0] if len(known_units) == 1 else ""


def _find_constants(header: TableHeader, lines: list[str]) -> dict[str, str]:
    """Return the entries of `lines` whose role no column of `header` has, by their names as columns."""
    entries = [(key.strip(), value.strip()) for line in lines for key, value in _KEY_VALUE_PATTERN.findall(line)]
    constants: dict[str, str] = {}
    for role, pattern in _KEY_PATTERNS_BY_ROLE.items() if entries else ():
        column_names = find_columns_with_role(header.names, role)
        if role is ColumnRole.TIME:  # A cast may have a column of elapsed seconds or of times of day.
            column_names = [
                name for name in column_names if re.search("date|stamp|year", parse_column_name(name).quantity)
            ]
        for key, value in [] if column_names else entries:
            is_valid = role is ColumnRole.STATION or is_data_cell(value) or re.match(r"[NSEW]? ?-?\d|\w{3} \d", value)
            if value and is_valid and re.fullmatch(pattern, parse_column_name(key).quantity):
                constants.setdefault(PREAMBLE_PREFIX + key, value)
    return constants
