"""Generate the commented TOML of `init water`. Each value that the file does not declare is marked GUESS.

What is unexplained and could change a reading's meaning is listed under `unresolved`, which makes the config invalid.
"""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from somstream.core.errors import InputError
from somstream.files.tables.column_roles import ColumnRole, has_role
from somstream.files.tables.unit_parsing import normalize_unit
from somstream.water import units
from somstream.water.config.input import WaterInputConfig
from somstream.water.config_inference.row_keys import ColumnsByRole
from somstream.water.config_inference.station_names import infer_filename_pattern
from somstream.water.config_inference.table_profile import (
    NO_DATE_ORDER_EVIDENCE,
    InputProfile,
    TableProfile,
    create_input_profile,
)
from somstream.water.config_inference.trial_run import find_trial_errors
from somstream.water.config_inference.variable_columns import select_variables
from somstream.water.config_inference.variable_entries import VariableEntry, create_variable_entries
from somstream.water.config_inference.variable_names import is_possible_oxygen

_MAX_COMMENT_WIDTH = 118
_MISSING_VALUE_PATTERN = re.compile(
    r"(?i)\b(?:missing|no.?data|fill|dummy)[a-z_ ]{0,30}[=:,;\t ]+(-\d+(?:\.\d+)?|9{2,}(?:\.9+)?)(?![\w.])"
)
_SCALE_VARIABLES_BY_PRIORITY = ("chl", "tn", "tp", "no3", "po4", "nh4", "turb")

_HEADER_TEXT = """\
# Check this file with `somstream check`. Paths are relative to it.
data_dir = "state"

[broker]  # the embedded broker. To use an external one instead: [mqtt] with url = "mqtt://host:1883"
listen = "127.0.0.1:1883"

# [influxdb]  # optional. 2.x and 3.x: bucket, org, token. 1.x: database
# url = "http://127.0.0.1:8086"
# database = "somstream"

[streams.bay]
kind = "water"
model = { kind = "som" }  # or "kmer"
"""
_DEFAULT_STREAM_TEXT = """\
scale = "estuary"  # or "aegean", "carlson" (lakes), "trix", or a custom scale:
# scale = { classes = ["clear", "bloom"], bounds = { chl = [5.0] }, alert_from = "bloom" }
timezone = "UTC"  # for timestamps without a zone: a name like "America/New_York", or "-05:00"
sampling = "continuous"  # "survey" for boat and lab samples, whose alerts have no hold time
# For files. Each key defaults to its own name, and time may be a list of columns.
# columns = { time = "SampleTime", station = "Site", lat = "Latitude", lon = "Longitude" }

# Known names: chl, no3, po4, nh4, tn, tp, do, do_sat, sal, temp, ph, turb, sonde_depth. Others are allowed.
variables.chl = { unit = "ug/L" }  # from = "Chlorophyll" names its column in a file
variables.do = { unit = "mg/L" }
variables.temp = { unit = "degC" }
"""
_FOOTER_TEXT = """
# Readings arrive on somstream/bay/in/<station>, like {"time": "2026-07-01T12:00:00Z", "chl": 3.1}.
# payload = "tts"  # also subscribe to The Things Stack's uplinks; or "chirpstack", "campbell"
# field = { mask = "bay.geojson", cell_m = 100, stations = "stations.csv" }
"""
_SATURATION_RULES_TEXT = """
# hypoxia needs an oxygen concentration. This file has only saturation, so a custom rule substitutes for it.
# GUESS: 2 mg/L is about 30% in seawater at 25 °C, and 18% in fresh water at 10 °C.
"""


def generate_config(*paths: Path) -> str:
    """Return a config that is inferred from the files at `paths`, or a generic config if there are none."""
    if not paths:
        return _HEADER_TEXT + _DEFAULT_STREAM_TEXT + _FOOTER_TEXT

    profile = create_input_profile(paths)
    tables = profile.tables
    is_survey = sum(table.row_count if table.is_survey else -table.row_count for table in tables) > 0
    _remove_measured_depths(tables)
    layouts = _merge_layouts(tables)
    depth_columns = {name for layout in layouts for name in layout.get("depth", [])}
    candidates = [[item for item in table.candidates if item.source not in depth_columns] for table in tables]
    sources_by_table = [{item.source for item in table.candidates} for table in tables]
    preamble = "\n".join(dict.fromkeys(table.notes for table in tables))
    variables = create_variable_entries(select_variables(candidates, is_survey=is_survey), sources_by_table, preamble)
    if not variables:
        raise InputError(f"{paths[0]} has no column of measurements. Choose another file.")

    lines = [
        _format_scale(variables),
        _format_key("sampling", "survey" if is_survey else "continuous", "from the intervals between rows"),
        _format_timezone(tables),
        *_format_date_order(tables),
        *_format_station_source(profile),
        *_format_columns(layouts, tables),
        *_format_excluded_rows(tables),
        *_format_missing_values(preamble),
        *_format_variables(variables),
        *_format_unused_input(profile, layouts, variables),
        *_format_stations(profile),
    ]
    messages = [
        *_list_unresolved_input(tables, layouts, variables),
        *find_trial_errors(_parse_input_keys(lines), paths),
    ]
    text = "\n".join([*_format_unresolved(messages), *lines])
    return f"{_HEADER_TEXT}{text}\n{_FOOTER_TEXT}{_format_saturation_rules(variables)}"


def _parse_input_keys(lines: list[str]) -> WaterInputConfig:
    keys = tomllib.loads("\n".join(lines).replace("$${", "${"))
    return WaterInputConfig.model_validate({key: keys[key] for key in keys.keys() & WaterInputConfig.model_fields})


def _list_used_names(layouts: list[ColumnsByRole], variables: dict[str, VariableEntry]) -> set[str]:
    used_names = {name for layout in layouts for names in layout.values() for name in names}
    for entry in variables.values():
        used_names.update(entry.keys["from"], entry.keys.get("flag_column", []), [entry.keys.get("qualifier", "")])
    return used_names


def _list_unresolved_input(
    tables: list[TableProfile], layouts: list[ColumnsByRole], variables: dict[str, VariableEntry]
) -> list[str]:
    used_names = _list_used_names(layouts, variables)
    messages_by_column = {name: text for table in tables for name, text in table.unexplained_columns.items()}
    messages = [text for name, text in messages_by_column.items() if name not in used_names]
    messages += [text for table in tables for text in table.contradictions]
    messages += [table.stated_timezone.unresolved_message for table in tables]
    messages += [text for entry in variables.values() for text in entry.unresolved_messages]
    if any(NO_DATE_ORDER_EVIDENCE in line for line in _format_date_order(tables)):
        messages.append('The dates may have the month or the day first. Set date_order to "mdy" or "dmy".')
    for item in (item for table in tables for item in table.candidates):
        if item.variable and item.variable not in variables and len(item.values) and normalize_unit(item.unit) is None:
            messages.append(
                f'"{item.source}" is left out, because its unit "{item.unit}" is unknown. Define that in unit_aliases, '
                f"and add variables.{item.variable}."
            )
        elif not variables.keys() & {"do", "do_sat"} and len(item.values) and is_possible_oxygen(item.source):
            messages.append(f'"{item.source}" may be oxygen, without which hypoxia cannot fire. Add variables.do.')
    return messages


def _format_unresolved(messages: list[str]) -> list[str]:
    items = [f"  {_to_toml(text)}," for text in dict.fromkeys(messages) if text]
    return ["# Settle each of these below, then delete this key.", "unresolved = [", *items, "]"] if items else []


def _format_missing_values(preamble: str) -> list[str]:
    numbers = list(dict.fromkeys(_MISSING_VALUE_PATTERN.findall(preamble)))
    return [f"missing = {_to_toml(numbers)}  # as stated above the file's header"] if numbers else []


def _format_excluded_rows(tables: list[TableProfile]) -> list[str]:
    cells_by_column: dict[str, dict[str, None]] = {}
    for table in tables:
        for name, cells in table.excluded_rows.items():
            cells_by_column.setdefault(name, {}).update(dict.fromkeys(cells))
    guess = "these rows are blanks, or hold another medium or statistic"
    return [
        _format_key(f"exclude_rows.{_to_toml_key(name)}", list(cells), guess) for name, cells in cells_by_column.items()
    ]


def _remove_measured_depths(tables: list[TableProfile]) -> None:
    """Remove a nominal depth that is a moored sonde's depth in most tables, such as that of one stuck sensor."""
    for table in tables:
        for name in table.columns.get("depth", []):
            others = [other for other in tables if name in other.column_names]
            measured_count = sum(not other.is_survey and not other.columns.get("depth") for other in others)
            if table.has_constant_depth and measured_count >= len(others) / 2:
                del table.columns["depth"]


def _merge_layouts(tables: list[TableProfile]) -> list[ColumnsByRole]:
    """Return as few `columns` sections as possible. Tables share one unless a role has different columns in them."""
    layouts: list[ColumnsByRole] = []
    for table in tables:
        for layout in layouts:
            has_same_shape = ("variable" in layout) == ("variable" in table.columns)
            if has_same_shape and all(layout.get(role, names) == names for role, names in table.columns.items()):
                layout |= table.columns
                break
        else:
            layouts.append(dict(table.columns))
    return layouts


def _format_key(key: str, value: Any, guess: str = "") -> str:
    printable_guess = "".join(filter(str.isprintable, guess))
    return f"{key} = {_to_toml(value)}" + (f"  # GUESS: {printable_guess}" if guess else "")


def _format_scale(variables: dict[str, VariableEntry]) -> str:
    if "chl" in variables and units.get_canonical_conversion("chl", variables["chl"].keys["unit"]):
        return 'scale = "estuary"  # GUESS: or "aegean" for the open sea, "carlson" for lakes, "trix"'
    name = next(name for name in (*_SCALE_VARIABLES_BY_PRIORITY, *variables) if name in variables)
    values = variables[name].values
    is_oxygen = name in ("do", "do_sat")
    alert_class = "low" if is_oxygen else "high"
    direction = f', lower_is_worse = ["{name}"]' if is_oxygen else ""
    bound = float(f"{np.percentile(values, 10 if is_oxygen else 90):.3g}") if len(values) else 1.0
    return (
        "# GUESS: the presets need chlorophyll in ug/L. Adjust this bound: 10% of the file's values are beyond it.\n"
        f'scale = {{ classes = ["usual", "{alert_class}"], bounds = {{ {name} = [{bound}] }}, '
        f'alert_from = "{alert_class}"{direction} }}\n'
        'alerts.eutrophic.severity = "info"  # This bound is a percentile, and is no evidence of a bloom.\n'
        'alerts.bay_share.severity = "info"'
    )


def _format_timezone(tables: list[TableProfile]) -> str:
    zones = {table.stated_timezone.name for table in tables if table.has_local_times}
    if not zones:
        return 'timezone = "UTC"  # for timestamps without a zone; those in this file have one'
    if zones == {None}:
        return _format_key(
            "timezone", "UTC", 'the timestamps have no zone. Use "America/New_York", or a fixed "-05:00"'
        )
    if len(zones) == 1:
        location = next(table.stated_timezone.location for table in tables if table.stated_timezone.name)
        return f"timezone = {_to_toml(zones.pop())}  # as stated {location}"
    guess = " GUESS: a file that states none is in UTC." if None in zones else ""
    return f"# timezone is not set, so each file has the zone that it states above its header.{guess}"


def _format_date_order(tables: list[TableProfile]) -> list[str]:
    """An order that one table proves applies to the tables that are ambiguous."""
    proven_orders = {table.date_order for table in tables if table.date_order and not table.date_order_evidence}
    if proven_orders:
        return [_format_key("date_order", proven_orders.pop())] if len(proven_orders) == 1 else []
    largest_table = max(tables, key=lambda table: (bool(table.date_order), table.row_count))
    if not largest_table.date_order:
        return []
    return [_format_key("date_order", largest_table.date_order, largest_table.date_order_evidence)]


def _format_station_source(profile: InputProfile) -> list[str]:
    lines = [_format_key("sheet", profile.sheets, "these sheets have the same columns")] if profile.sheets else []
    names = [
        f"{table.file_name}#{table.sheet}" if table.sheet in profile.sheets else table.file_name
        for table in profile.tables
        if not table.has_station
    ]
    if not names:
        return lines
    pattern = infer_filename_pattern(names, profile.stations)
    if pattern and (match := re.search(pattern, names[0])):
        return [*lines, _format_key("station_from_filename", pattern, f'"{names[0]}" is the station "{match[1]}"')]
    station = "".join(filter(str.isprintable, names[0].split(".")[0][:128])).strip() or "bay"
    guess = "one station. For several, use columns.station or station_from_filename"
    return [*lines, _format_key("station", station, guess)]


def _format_columns(layouts: list[ColumnsByRole], tables: list[TableProfile]) -> list[str]:
    columns, *alternative_layouts = layouts
    guesses = {"time": tables[0].time_example}
    if "station" in columns and not has_role(columns["station"][0], ColumnRole.STATION):
        guesses["station"] = "these labels distinguish the places that are sampled"
    if columns.get("depth") == []:
        guesses["depth"] = "the column named depth is that of the bottom, not of a sample"
    if columns.get("depth") and not has_role(columns["depth"][0], ColumnRole.DEPTH):
        guesses["depth"] = "each depth is monitored separately. For one moored sonde, use variables.sonde_depth"
    if any(table.is_depth_unit_assumed for table in tables):
        guesses["depth"] = f"{guesses.get('depth', 'a sampling depth')}. It is read as meters, unless depth_unit is set"
    lines = [_format_key(f"columns.{role}", names, guesses.get(role, "")) for role, names in columns.items()]
    if alternative_layouts:
        lines += ["alternative_columns = [", *(f"  {_to_toml(layout)}," for layout in alternative_layouts), "]"]
    duplicate_count = sum(table.duplicate_count for table in tables)
    row_count = sum(table.row_count for table in tables)
    if duplicate_count > row_count / 10:
        lines += [
            f"# GUESS: {duplicate_count:,} of {row_count:,} rows count as duplicates or replicates of others.",
            "# If a column distinguishes them, add it to columns.time, .station, .depth or .replicate.",
        ]
    return lines


def _format_variables(variables: dict[str, VariableEntry]) -> list[str]:
    lines = ["", "# GUESS: which column is which variable. Every reading's class is learned from all of these."]
    for name, entry in variables.items():
        if name == "sonde_depth":
            lines.append("# GUESS: a moored sonde's depth. If it samples at several depths, use columns.depth instead.")
        lines.append(_format_key(f"variables.{name}", entry.keys, "; ".join(entry.guesses)))
    return lines


def _format_unused_input(
    profile: InputProfile, layouts: list[ColumnsByRole], variables: dict[str, VariableEntry]
) -> list[str]:
    used_names = _list_used_names(layouts, variables).union(*(table.excluded_rows for table in profile.tables))
    column_names = [name for table in profile.tables for name in table.column_names if name not in used_names]
    unused_candidates = [item for table in profile.tables for item in table.candidates if item.source not in used_names]
    unknown_units = [item.unit for item in unused_candidates if item.variable and normalize_unit(item.unit) is None]
    lines = [
        *_format_name_list("Columns left out:", column_names),
        *_format_name_list("Variables left out:", (item.source for item in unused_candidates if item.is_long_table)),
        *_format_name_list("Their units that are unknown, and need an entry in unit_aliases:", unknown_units),
        *_format_name_list("Files left out:", profile.skipped_files),
    ]
    if not variables.keys() & {"do", "do_sat"}:
        lines.append("# No oxygen was found, so hypoxia cannot fire. If the file has it, add variables.do.")
    return lines


def _format_stations(profile: InputProfile) -> list[str]:
    lines = [""] if profile.stations else []
    for station, entry in profile.stations.items():
        keys = {key: value for key, value in entry._asdict().items() if value not in ("", None)}
        lines.append(_format_key(f"stations.{_to_toml_key(station)}", keys))
    return lines


def _format_name_list(title: str, names: Iterable[str]) -> list[str]:
    """Return `names` as wrapped comment lines."""
    lines = [f"# {title}"]
    for quoted_name in map(_to_toml, dict.fromkeys(names)):
        if len(lines[-1]) + len(quoted_name) > _MAX_COMMENT_WIDTH:
            lines.append("#  ")
        lines[-1] += f" {quoted_name},"
    return [*lines[:-1], lines[-1].removesuffix(",")] if lines[-1].endswith(",") else []


def _format_saturation_rules(variables: dict[str, VariableEntry]) -> str:
    """Return low-oxygen rules if oxygen is available only as saturation, which `hypoxia` does not monitor."""
    if "do" in variables or "do_sat" not in variables:
        return ""
    text = _SATURATION_RULES_TEXT
    for name in variables:
        if name.startswith("do_sat"):
            rule_name = name.replace("do_sat", "low_oxygen")
            text += f'alerts.rules.{rule_name} = {{ variable = "{name}", below = 30, clear_at = 36, hold_h = 1 }}\n'
    return text


def _to_toml(value: Any) -> str:
    """Format `value`, and a list of one item as that item.

    Text from a file is quoted so that it can neither end the TOML string nor expand an environment variable.
    """
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{_to_toml_key(key)} = {_to_toml(item)}' for key, item in value.items())} }}"
    if isinstance(value, Sequence) and not isinstance(value, str):
        return _to_toml(value[0]) if len(value) == 1 else f"[{', '.join(map(_to_toml, value))}]"
    quoted_value = json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return re.sub(r"\$(?=\{\w+\})", "$$", quoted_value)


def _to_toml_key(key: str) -> str:
    return key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _to_toml(key)
