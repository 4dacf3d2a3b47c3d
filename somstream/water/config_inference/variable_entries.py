"""Generate the `variables` lines of `init water` from the selected columns of one or more tables."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from somstream.files.tables.cell_parsing import quote_cell
from somstream.files.tables.column_vocabulary import split_words
from somstream.files.tables.fill_values import POSSIBLE_FILL_VALUES, find_isolated_fill_values
from somstream.files.tables.unit_parsing import normalize_unit
from somstream.water import units
from somstream.water.config_inference.flag_meanings import infer_flag_scheme
from somstream.water.config_inference.variable_columns import CandidateColumn
from somstream.water.config_inference.variable_names import find_unread_unit
from somstream.water.variables import KNOWN_VARIABLES

# For these variables, each of `POSSIBLE_FILL_VALUES` is impossible.
_VARIABLES_BELOW_99 = ("ph", "sal")
_MIN_FILL_VALUE_COUNT = 2
_MAX_NITRATE_NITROGEN = 20  # In mg/L. Surface water rarely has more.


class VariableEntry(NamedTuple):
    """The keys of one entry of `variables`, the comments on any guesses, and what the user must settle."""

    keys: dict[str, Any]
    guesses: list[str]
    values: np.ndarray  # In the entry's unit.
    unresolved_messages: list[str]


def create_variable_entries(
    columns_by_variable: dict[str, list[CandidateColumn]], sources_by_table: list[set[str]], preamble: str
) -> dict[str, VariableEntry]:
    """Return an entry for each variable, given its columns. One that a table lacks is optional."""
    all_columns = [column for columns in columns_by_variable.values() for column in columns]
    proven_fill_values = {value for column in all_columns for value in _find_evident_fill_values(column)}
    entries = {}
    for name, columns in columns_by_variable.items():
        unit, guesses = _select_unit(columns)
        unresolved_messages = [
            f'"{column.source}" may state a unit that is unknown: "{word}". Check the unit of variables.{name}.'
            for column in columns
            if column.variable and (word := find_unread_unit(column.source, column.unit))
        ]
        unresolved_messages += _list_nutrient_ambiguities(name, unit, columns)
        keys: dict[str, Any] = {"unit": unit, "from": list(dict.fromkeys(column.source for column in columns))}
        if qualifier := next(filter(None, (column.qualifier for column in columns)), None):
            keys["qualifier"] = qualifier
        code_counts: dict[str, Counter[str]] = {}
        for column in columns:
            for flag_column, counts in column.flag_code_counts.items():
                code_counts.setdefault(flag_column, Counter()).update(counts)
        if code_counts:
            keys["flag_column"] = list(code_counts)
            scheme, evidence, unknown_codes = infer_flag_scheme(code_counts, preamble)
            if unknown_codes:
                unresolved_messages.append(
                    f"The flags {_format_names(unknown_codes[:10])} in {_format_names(code_counts)} are unknown. "
                    'In each flag_scheme, set them to "good", "suspect", "fail", "missing" or "non_detect".'
                )
            keys |= {"flag_scheme": scheme} if scheme else {}
            guesses += filter(None, [evidence])

        values = np.concatenate([_convert_values(column, unit) for column in columns])
        fill_values = [
            value
            for value in find_isolated_fill_values(np.concatenate([column.values for column in columns]))
            if value in proven_fill_values and not _is_typical_value(columns[0], value)
        ]
        if fill_values:
            keys["missing"] = fill_values
            guesses.append("missing lists a fill value of the file, far from every value of this variable")
        if any(set(keys["from"]).isdisjoint(sources) for sources in sources_by_table):
            keys["optional"] = True
        entries[name] = VariableEntry(keys, guesses, values[~np.isin(values, fill_values)], unresolved_messages)
    return entries


def _list_nutrient_ambiguities(name: str, unit: str, columns: list[CandidateColumn]) -> list[str]:
    """Return a message if a mass with no species is probably that of the ion, and one for negative detection limits."""
    column = columns[0]
    messages = []
    if column.is_unit_ambiguous:
        messages.append(
            f'"{column.source}" states no unit, and may be in mg/L or umol/L. Set the unit of variables.{name}.'
        )
    if name in ("no3", "po4") and " as " in unit and " as " not in (normalize_unit(column.unit) or ""):
        # In English, the mass is usually that of the element. In other languages it is usually that of the ion.
        is_translated = bool(
            re.search(r"\b(nitraa?t([oi]s?|es)?|\w*fosfa\w+|phosphat)\b", " ".join(split_words(column.source)))
        )
        is_high = name == "no3" and len(column.values) and _convert_values(column, "mg/L").max() > _MAX_NITRATE_NITROGEN
        if is_translated or is_high:
            ion_unit = f"{unit.partition(' as ')[0]} as {name.upper()}"
            messages.append(
                f'"{column.source}" may be in "{unit}" or in "{ion_unit}". Set the unit of variables.{name}.'
            )
    values, counts = np.unique(column.values[(column.values < 0) & (column.values > -5)], return_counts=True)
    if (
        name in ("no3", "nh4", "po4", "tn", "tp")
        and 0 < len(values) <= 3
        and counts.max() > 2 + len(column.values) / 10
    ):
        messages.append(
            f'"{column.source}" repeats the negative value {values[counts.argmax()]:g}, which may be a limit. '
            f"Write it as <{-values[counts.argmax()]:g} in the file, or add it to variables.{name}.missing."
        )
    return messages


def _format_names(names: Iterable[str]) -> str:
    return ", ".join(map(quote_cell, names))


def _select_unit(columns: list[CandidateColumn]) -> tuple[str, list[str]]:
    """Return the unit to configure, and the comments on any guesses. A column that states no unit determines it."""
    column = min(columns, key=lambda item: (bool(item.unit), not (normalize_unit(item.unit) or "").endswith("g/L")))
    variable = column.variable
    unit = normalize_unit(column.unit)
    if variable is None:
        return unit or column.unit[:32], []
    if variable == "ph":
        return "pH", []
    guesses = []
    if not unit:
        unit = column.inferred_unit
        guesses.append(f"the file states no unit, and {column.unit_evidence}")
    if units.get_canonical_conversion(variable, unit):
        return unit, guesses
    if unit.endswith("g/L"):
        element = "P" if variable == "po4" else "N"
        return f"{unit} as {element}", [
            *guesses,
            f'the file states no species. It may be "{unit} as {variable.upper()}"',
        ]
    return unit, guesses


def _convert_values(column: CandidateColumn, unit: str) -> np.ndarray:
    factor, offset = units.get_conversion(column.variable or "", column.unit, unit) or units.UnitConversion()
    return column.values * factor + offset


def _is_typical_value(column: CandidateColumn, value: float) -> bool:
    """Return whether a column could plausibly stay at `value`, as oxygen saturation can at 99."""
    unit = normalize_unit(column.unit) or column.inferred_unit
    return 0 < value < 100 and (column.variable not in KNOWN_VARIABLES or unit in ("%", "umol/L", "umol/kg"))


def _find_evident_fill_values(column: CandidateColumn) -> list[float]:
    """Return the possible fill values that are impossible in `column`, or that it repeats far from its other values."""
    counts = {value: np.count_nonzero(column.values == value) for value in POSSIBLE_FILL_VALUES}
    has_other_values = sum(counts.values()) < len(column.values)
    return [
        value
        for value in find_isolated_fill_values(column.values)
        if counts[value]
        and value > 0  # A negative one fails the range test, and keeps its provider's flag.
        and not _is_typical_value(column, value)
        and (column.variable in _VARIABLES_BELOW_99 or (has_other_values and counts[value] >= _MIN_FILL_VALUE_COUNT))
    ]
